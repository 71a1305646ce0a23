"""Many simulations, compared. Each result is kept as it comes, so a sweep can resume."""

import dataclasses
import hashlib
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rackfit.cluster import Cluster, InputError, checks
from rackfit.cluster.errors import counted, inside
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.formats.text import read_text
from rackfit.sim.answers import USUAL_PRICE
from rackfit.sim.comparisons import grouped, reference_of, seeds_wanted, settings_text, shared_seeds, widest_interval
from rackfit.sim.policies import fingerprint
from rackfit.sim.result_files import make_folder, refuse_to_replace, write_csv
from rackfit.sim.run_log import RunLog
from rackfit.sim.scenario import Scenario, checked, traces_of
from rackfit.sim.workers import Task, locally, on_dask

MAX_RUNS = 100_000
_OLD_FILES = ("runs.csv", "report.html", "goodput.svg")  # those that a sweep of version 1 wrote

Row = dict[str, Any]


def sweep(
    cluster: Cluster,
    scenarios: Iterable[Scenario],
    out: str | os.PathLike[str],
    *,
    precision: float | None = None,
    max_seeds: int = 100,
    against: str | None = None,
    price: float = USUAL_PRICE,
    workers: int | None = None,
    dask: str | None = None,
    progress: Callable[[int, int], object] | None = None,
    warn: Callable[[str], object] = warnings.warn,
) -> list[Row]:
    """Run the scenarios that the folder `out` has no result for, and write `runs.csv` and `report.html` there.

    With `precision`, in percentage points, each case gets more seeds, up to `max_seeds`, until the differences in value
    between its policies are known that closely. The report compares them `against` one, at `price` dollars a GPU-hour.

    `dask` is the address of a scheduler, whose workers need rackfit but not the traces. Without it, `workers` local
    processes are spawned, so a script must call this under `if __name__ == "__main__"`. Returns the rows of the CSV.
    """
    from rackfit.sim.report import REPORT_FILES, write_report

    planned, folder = list(dict.fromkeys(map(checked, scenarios))), Path(out)
    _check_size(planned, precision, max_seeds)
    if checks.finite("price", price) < 0:
        raise InputError(f"price must be 0 or more, not {price}")
    inputs = _Inputs(cluster, planned)
    for policies in grouped(list(map(inputs.settings_of, planned))).values():
        reference_of(policies, against)  # so that a wrong name is refused before the runs
    refuse_to_replace(inputs.names, folder, ("runs.csv", "runs.jsonl", *REPORT_FILES))
    make_folder(folder)
    log, warned = RunLog(folder / "runs.jsonl"), set[str]()
    _keep_outdated(log, warn)

    def tell(notes: list[str], done: int, total: int) -> None:
        for note in sorted(set(notes) - warned):
            warn(note)
        warned.update(notes)
        if progress:
            progress(done, total)

    while True:
        in_order = list(map(inputs.task_of, planned))
        tasks = {task.key: task for task in in_order}
        waiting = [task for key, task in tasks.items() if key not in log.results]
        earlier = [note for key in tasks if key in log.results for note in log.results[key].warnings]
        tell(earlier, len(tasks) - len(waiting), len(tasks))
        if waiting:
            with closing(on_dask(cluster, waiting, dask) if dask else locally(cluster, waiting, workers)) as results:
                for done, (key, result) in enumerate(results, len(tasks) - len(waiting) + 1):
                    log.add(key, inputs.settings_of(tasks[key].scenario), result)
                    tell(result.warnings, done, len(tasks))
        rows = [inputs.settings_of(task.scenario) | _columns(log.results[task.key].outcome) for task in in_order]
        more, too_wide = _more_seeds(planned, rows, precision, max_seeds) if precision else ([], [])
        write_csv(folder / "runs.csv", rows[0], rows)
        of_runs = Counter(note for task in in_order for note in log.results[task.key].warnings)
        write_report(rows, of_runs, too_wide, folder, against, price)
        if not more:
            for note in too_wide:
                warn(note)
            return rows
        planned += more


def _check_size(scenarios: list[Scenario], precision: float | None, max_seeds: int) -> None:
    if not 1 <= len(scenarios) <= MAX_RUNS:
        raise InputError(f"a sweep has 1 to {MAX_RUNS:,} runs, not {len(scenarios):,}")
    if precision is None:
        return
    if not 1e-6 <= checks.finite("precision", precision) <= 100:
        raise InputError(f"precision must be from 0.000001 to 100 percentage points, not {precision}")
    each_seed = len({dataclasses.replace(scenario, seed=0) for scenario in scenarios})
    if each_seed * checks.whole("max_seeds", max_seeds, 2, MAX_RUNS) > MAX_RUNS:
        raise InputError(
            f"that could come to {each_seed:,} × {max_seeds:,} seeds = {each_seed * max_seeds:,} runs; "
            f"the limit is {MAX_RUNS:,}. Lower max_seeds."
        )


class _Inputs:
    """What the runs depend on besides their settings: the release, the cluster, the traces and the policies' code."""

    def __init__(self, cluster: Cluster, scenarios: list[Scenario]) -> None:
        self._spares, self._texts = str(cluster.settings.spares), dict[str, str]()
        self._base = _digest(json.dumps([version("rackfit"), snapshot_of(cluster)]))
        self._policies = {policy: fingerprint(policy) for policy in {scenario.policy for scenario in scenarios}}
        for path in {path for scenario in scenarios for path in traces_of(scenario).values()}:
            with inside(path):
                self._texts[path] = read_text(Path(path))
        self._digests = {path: _digest(text) for path, text in self._texts.items()}
        uses = Counter(Path(path).name for path in self._texts)
        self.names = {path: Path(path).name if uses[Path(path).name] == 1 else path for path in self._texts}

    def task_of(self, scenario: Scenario) -> Task:
        """Its key leaves out settings at their defaults, so that a new setting does not outdate the runs."""
        traces = traces_of(scenario)
        fields = {name: value for name, value in vars(scenario).items() if value != getattr(Scenario, name)}
        fields |= {field: self._digests[path] for field, path in traces.items()}
        if "policy" in fields:
            fields["policy"] = self._policies[scenario.policy]
        key = _digest(json.dumps([self._base, fields]))[:24]
        return Task(key, scenario, {field: self._texts[path] for field, path in traces.items()})

    def settings_of(self, scenario: Scenario) -> Row:
        traces = {field: self.names[path] for field, path in traces_of(scenario).items()}
        return vars(scenario) | traces | {"spares": scenario.spares or self._spares}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _keep_outdated(log: RunLog, warn: Callable[[str], object]) -> None:
    """Version 1 has the settings of its runs only in runs.csv, which is about to be written anew."""
    if not log.outdated or log.results:
        return
    kept = log.path.parent / "version-1"
    for name in _OLD_FILES:
        if (log.path.parent / name).exists() and not (kept / name).exists():
            make_folder(kept)
            (log.path.parent / name).rename(kept / name)
    warn(
        f"{log.path} has {counted(log.outdated, 'run')} from a rackfit that modelled faults and notices otherwise. "
        "They stay in the file, but can't be compared with new runs, so all are run again."
        + (f" Their table and report are now in {kept}." if kept.exists() else "")
    )


def _columns(outcome: Row) -> Row:
    figures = {name: value for name, value in outcome.items() if not isinstance(value, dict)}
    figures["jobs_submitted"], figures["days_simulated"] = figures.pop("jobs"), figures.pop("days")
    groups = ("gpu_hours", "repairs", "faults_replayed")
    return figures | {f"{name}_{key}": value for name in groups for key, value in outcome[name].items()}


def _more_seeds(
    scenarios: list[Scenario], rows: list[Row], precision: float, max_seeds: int
) -> tuple[list[Scenario], list[str]]:
    """The scenarios to run next, and a warning for each case that is not yet as precise as asked."""
    more, too_wide = list[Scenario](), list[str]()
    rows = [row | {"scenario": scenario} for row, scenario in zip(rows, scenarios, strict=True)]
    for case, policies in grouped(rows).items():
        seeds, widest = len(shared_seeds(policies)), 100 * widest_interval(policies)
        first = max(run["seed"] for runs in policies.values() for run in runs) + 1
        added = range(first, first + min(seeds_wanted(seeds, widest, precision), max_seeds) - seeds)
        more += (dataclasses.replace(runs[0]["scenario"], seed=seed) for seed in added for runs in policies.values())
        if seeds > 1 and widest > precision:
            needed = seeds * (widest / precision) ** 2 + 1
            too_wide.append(
                f"{settings_text(case)}: after {seeds:,} seeds the widest interval is ± {widest:.2f} points, not "
                f"± {precision:g}. That would take about {needed:,.0f} seeds, or more days."
            )
    return more, too_wide
