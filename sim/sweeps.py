"""Many simulations, on local processes or a Dask cluster. Each result is kept as it comes, so a sweep can resume."""

import dataclasses
import hashlib
import importlib
import json
import multiprocessing
import operator
import os
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from rackfit.cluster import Cluster, InputError
from rackfit.cluster.errors import counted, inside
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.formats.text import read_text, write_text
from rackfit.sim.outcome import figures_of, outcome_of
from rackfit.sim.policies import fingerprint
from rackfit.sim.result_files import make_folder, write_csv
from rackfit.sim.scenario import Scenario, checked, traces_of
from rackfit.sim.simulation import replayed

VERSION = 2  # of runs.jsonl. Version 1 has no warnings, and its runs had another model of faults and notices.
MAX_RUNS = 100_000

Row = dict[str, Any]
_Task = tuple[str, Scenario, dict[str, str]]  # its key, and the text of its traces by field


class _Result(NamedTuple):
    outcome: Row
    warnings: list[str]


def sweep(
    cluster: Cluster,
    scenarios: Iterable[Scenario],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    dask: str | None = None,
    progress: Callable[[int, int], object] | None = None,
    warn: Callable[[str], object] = warnings.warn,
) -> list[Row]:
    """Run the scenarios that the folder `out` has no result for, and write `runs.csv` and `report.html` there.

    `dask` is the address of a scheduler, whose workers need rackfit but not the traces. Without it, `workers` local
    processes are spawned, so a script must call this under `if __name__ == "__main__"`. Returns the rows of the CSV.
    """
    from rackfit.sim.report import write_report

    tasks, folder = _tasks(cluster, list(map(checked, scenarios))), Path(out)
    make_folder(folder)
    done, outdated = _earlier_runs(folder / "runs.jsonl")
    waiting, warned = [task for task in tasks if task[0] not in done], set[str]()
    if outdated and not done:
        warn(
            f"{folder / 'runs.jsonl'} has {counted(outdated, 'run')} from a rackfit that modelled faults and notices "
            "otherwise. They stay in the file, but can't be compared with new runs, so all are run again."
        )

    def warn_once(notes: list[str]) -> None:
        for note in sorted(set(notes) - warned):
            warn(note)
        warned.update(notes)

    warn_once([note for key, _, _ in tasks if key in done for note in done[key].warnings])
    if progress:
        progress(len(tasks) - len(waiting), len(tasks))
    results = (_on_dask(cluster, waiting, dask) if dask else _locally(cluster, waiting, workers)) if waiting else ()
    for count, (key, outcome, notes) in enumerate(results, len(tasks) - len(waiting) + 1):
        done[key] = _Result(outcome, notes)
        with (folder / "runs.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps({"version": VERSION, "key": key, "outcome": outcome, "warnings": notes}) + "\n")
        warn_once(notes)
        if progress:
            progress(count, len(tasks))
    rows = [_row(cluster, scenario, done[key].outcome) for key, scenario, _ in tasks]
    write_csv(folder / "runs.csv", rows[0], rows)
    write_report(rows, cluster.topology.total_gpus, folder)
    return rows


def _tasks(cluster: Cluster, scenarios: list[Scenario]) -> list[_Task]:
    """A key covers all that a result depends on: the release, the cluster, the settings and the traces' content."""
    if not 1 <= len(scenarios) <= MAX_RUNS:
        raise InputError(f"a sweep has 1 to {MAX_RUNS:,} runs, not {len(scenarios):,}")
    texts = {}
    for path in {path for scenario in scenarios for path in traces_of(scenario).values()}:
        with inside(path):
            texts[path] = read_text(Path(path))
    digests = {path: hashlib.sha256(text.encode()).hexdigest() for path, text in texts.items()}
    base, tasks = hashlib.sha256(json.dumps([version("rackfit"), snapshot_of(cluster)]).encode()).hexdigest(), {}
    policies = {one: fingerprint(one) for one in {scenario.policy for scenario in scenarios} - {Scenario.policy}}
    for scenario in scenarios:
        traces = traces_of(scenario)
        fields = {name: value for name, value in vars(scenario).items() if value != getattr(Scenario, name)}
        fields |= {field: digests[path] for field, path in traces.items()}
        fields |= {"policy": policies[scenario.policy]} if "policy" in fields else {}
        key = hashlib.sha256(json.dumps([base, fields]).encode()).hexdigest()[:24]
        tasks[key] = (key, scenario, {field: texts[path] for field, path in traces.items()})
    return list(tasks.values())


def _earlier_runs(path: Path) -> tuple[dict[str, _Result], int]:
    """By key, and how many more are of an earlier version. A last line that was cut off by a crash is dropped."""
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    whole, done, outdated = text[: text.rfind("\n") + 1], {}, 0
    for number, line in enumerate(whole.splitlines(), 1):
        try:
            entry = json.loads(line)
            if entry["version"] > VERSION:
                raise InputError(f"{path}: line {number} is of version {entry['version']}. Use a newer rackfit.")
            if entry["version"] == VERSION:
                done[entry["key"]] = _Result(entry["outcome"], entry["warnings"])
            else:
                outdated += 1
        except (json.JSONDecodeError, KeyError, TypeError):
            raise InputError(f"{path}: line {number} is damaged. Delete that line to run it again.") from None
    if whole != text:
        write_text(path, whole)
    return done, outdated


def _run(cluster: Cluster, task: _Task) -> tuple[str, Row, list[str]]:
    key, scenario, texts = task
    notes: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        copies: dict[str, Any] = {field: str(Path(folder, field)) for field in texts}
        for field, text in texts.items():
            Path(copies[field]).write_text(text, encoding="utf-8")

        def by_own_name(message: object) -> str:
            text = str(message)
            for field, copy in copies.items():
                text = text.replace(copy, os.fspath(getattr(scenario, field)))
            return text

        try:
            replay = replayed(cluster, dataclasses.replace(scenario, **copies), notes.append)
        except InputError as error:
            raise InputError(by_own_name(error)) from None
    return key, figures_of(outcome_of(replay, scenario.borrower_worth)), list(map(by_own_name, notes))


def _locally(cluster: Cluster, tasks: list[_Task], workers: int | None) -> Iterator[tuple[str, Row, list[str]]]:
    pool = ProcessPoolExecutor(min(workers or os.cpu_count() or 1, len(tasks)), multiprocessing.get_context("spawn"))
    try:
        yield from (future.result() for future in as_completed([pool.submit(_run, cluster, task) for task in tasks]))
    finally:
        pool.shutdown(cancel_futures=True)


def _on_dask(cluster: Cluster, tasks: list[_Task], address: str) -> Iterator[tuple[str, Row, list[str]]]:
    try:
        distributed: Any = importlib.import_module("distributed")
    except ImportError:
        raise InputError('a Dask sweep needs an extra: pip install ".[dask]" in the checkout') from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        futures = [_submit(client, task[0], partial(_run, cluster, task)) for task in tasks]
        try:
            yield from (future.result() for future in distributed.as_completed(futures, loop=client.loop))
        except ImportError as error:
            raise InputError(
                f"a Dask worker can't run rackfit: {error}. Install this release of it on every worker."
            ) from None
        except (distributed.KilledWorker, CancelledError) as error:
            raise InputError(f"Dask gave up a run: {error}. The same command resumes the sweep.") from None


def _submit(client: Any, key: str, run: Callable[[], object]) -> Any:
    """Dask's scheduler unpickles each task, so it gets the run as bytes that only a worker opens."""
    opened = client.submit(pickle.loads, pickle.dumps(run), key=f"rackfit-open-{key}")
    return client.submit(operator.call, opened, key=f"rackfit-{key}")


def _row(cluster: Cluster, scenario: Scenario, outcome: Row) -> Row:
    settings = vars(scenario) | {field: Path(path).name for field, path in traces_of(scenario).items()}
    settings["spares"] = scenario.spares or str(cluster.settings.spares)
    figures = {name: value for name, value in outcome.items() if not isinstance(value, dict)}
    figures["jobs_submitted"], figures["days_simulated"] = figures.pop("jobs"), figures.pop("days")
    groups = ("gpu_hours", "repairs", "faults_replayed")
    nested = {f"{name}_{key}": value for name in groups for key, value in outcome[name].items()}
    return settings | figures | nested
