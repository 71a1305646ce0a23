"""The study in docs/spares.md. It adds each run to a CSV file as it ends, so the same command resumes it.

The next run is always for the comparison whose interval is widest. So it can be stopped at any time, and one process
for each workload can share a file.
"""

import argparse
import csv
import gc
import itertools
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rackfit.cluster import generate
from rackfit.sim import Scenario, simulate
from rackfit.sim.comparisons import interval

RACKS, RACKS_PER_BLOCK = 1389, 32  # 100,008 GPUs
WORKLOADS = ("mixed", "slices", "giant", "blocks")
FIXED = ("none", "per-rack:2", "pooled")
PRECISION = 0.5  # points
LEAST_SEEDS = 8  # before an interval is believed to be narrow
SHARES = ("value", "largest_ettr", "goodput", "lent", "idle_reserved", "largest_degraded")
PUBLISHED = Path(__file__).parent.parent / "docs" / "study.csv"
DAY_S = 86_400


class Run(NamedTuple):
    jobs: str
    spares: str
    seed: int


Results = dict[Run, dict[str, float]]  # the shares, and `faults`


def scenario(run: Run) -> Scenario:
    """Nodes fail and return at the mean rates of the InfiniteHBD trace, for a node of 4 GPUs."""
    return Scenario(
        jobs=run.jobs,
        spares=run.spares,
        seed=run.seed,
        defrag=False,  # as on a server by default
        warmup_days=0.5,
        days=1,
        mtbf_s=478 * DAY_S,
        repair_s=5.6 * DAY_S,
        checkpoint_s=600 if run.jobs == "giant" else 1800,  # a gang that is hit every 40 minutes saves more often
    )


def figures_of(run: Run) -> dict[str, float]:
    outcome = simulate(generate(RACKS, racks_per_block=RACKS_PER_BLOCK), scenario(run), warn=print)
    return {name: round(getattr(outcome, name), 5) for name in SHARES} | {"faults": outcome.faults_replayed["node"]}


def read_results(path: Path) -> Results:
    with path.open(newline="") as file:
        return {
            Run(row.pop("jobs"), row.pop("spares"), int(row.pop("seed"))): {name: float(row[name]) for name in row}
            for row in csv.DictReader(file)
        }


def add_result(path: Path, run: Run, figures: dict[str, float]) -> None:
    with path.open("a") as file:
        file.write(",".join(map(str, (*run, *(f"{figures[name]:.5f}" for name in SHARES), figures["faults"]))) + "\n")


def less_auto(results: Results, jobs: str, spares: str, measure: str) -> list[float]:
    """In points, for each seed that both policies have."""
    return [
        100 * (figures[measure] - results[auto][measure])
        for run, figures in results.items()
        if run[:2] == (jobs, spares) and (auto := run._replace(spares="auto")) in results
    ]


def next_run(results: Results, workloads: Iterable[str]) -> Run | None:
    """None once every comparison has enough seeds and a narrow interval."""
    unsure = {}
    for jobs, spares in itertools.product(workloads, FIXED):
        gaps = less_auto(results, jobs, spares, "value")
        half_width = interval(gaps)[1] if len(gaps) > 1 else math.inf
        if len(gaps) < LEAST_SEEDS or half_width > PRECISION:
            unsure[jobs, spares] = half_width
    if not unsure:
        return None
    jobs, spares = max(unsure, key=unsure.__getitem__)
    in_order = (Run(jobs, policy, seed) for seed in itertools.count(1) for policy in ("auto", spares))
    return next(run for run in in_order if run not in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=PUBLISHED, help="a new one starts afresh")
    parser.add_argument("--jobs", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--check", type=int, metavar="SEED", help="only see if this seed's runs still give the same")
    flags = parser.parse_args()
    gc.set_threshold(50_000, 50, 100)  # a run makes many objects and little garbage

    if flags.check is not None:
        results = read_results(flags.file)
        runs = [run for run in results if run.seed == flags.check and run.jobs in flags.jobs]
        if not runs:
            sys.exit(f"{flags.file} has no run of seed {flags.check}")
        for run in runs:
            if (figures := figures_of(run)) != results[run]:
                sys.exit(f"{run} now gives {figures}, not {results[run]}. Start afresh, in a new file.")
            print(*run, "gives the same", flush=True)
        return
    if not flags.file.exists():
        flags.file.write_text(",".join((*Run._fields, *SHARES, "faults")) + "\n")
    while run := next_run(read_results(flags.file), flags.jobs):
        add_result(flags.file, run, figures_of(run))
        print(*run, flush=True)


if __name__ == "__main__":
    main()
