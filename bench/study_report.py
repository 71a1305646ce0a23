"""The study's plot, tables and targets, from the runs in FOLDER. It writes study.svg and study.csv there."""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from matplotlib import rc_context
from matplotlib.figure import Figure
from study import FIXED, WORKLOADS

from rackfit.sim.comparisons import interval

POLICIES = ("auto", *FIXED)
MARKS = {"auto": ("o", "#0072b2"), "none": ("X", "#000000"), "per-rack:2": ("s", "#d55e00"), "pooled": ("^", "#009e73")}
MEASURES = {"value": "value", "largest_ettr": "largest jobs' effective time"}
LEAD_ON_MIXED = 2.5  # points

Runs = dict[str, dict[str, dict[int, dict]]]  # by workload, policy and seed: the outcome


def read_runs(folder: Path) -> Runs:
    runs: Runs = defaultdict(lambda: defaultdict(dict))
    for entry in map(json.loads, (folder / "runs.jsonl").read_text().splitlines()):
        settings = entry["settings"]
        runs[settings["jobs"]][settings["spares"]][settings["seed"]] = entry["outcome"]
    return {jobs: {policy: runs[jobs][policy] for policy in POLICIES} for jobs in WORKLOADS if jobs in runs}


def less_auto(policies: dict, policy: str, measure: str) -> tuple[float, float]:
    """In points: the mean of the paired differences, and half of its 95% interval."""
    return interval([100 * (run[measure] - policies["auto"][seed][measure]) for seed, run in policies[policy].items()])


def print_table(runs: Runs) -> None:
    for measure, label in MEASURES.items():
        print(f"| {label} | " + " | ".join(f"`{policy}`" for policy in POLICIES) + " |\n" + "|---" * 5 + "|")
        for jobs, policies in runs.items():
            cells = [f"`{jobs}`", f"{100 * mean(run[measure] for run in policies['auto'].values()):.1f}%"]
            for policy in FIXED:
                seeds = f" ({len(policies[policy])})" if measure == "value" else ""
                cells.append("{:+.1f} ± {:.1f}".format(*less_auto(policies, policy, measure)) + seeds)
            print("|", " | ".join(cells), "|")
        print()


def print_targets(runs: Runs) -> None:
    for jobs, policies in runs.items():
        gaps = {policy: less_auto(policies, policy, "value") for policy in FIXED}
        best, faults = max(gaps, key=gaps.get), sum(run["faults_replayed"]["node"] for run in policies["auto"].values())
        (gap, half), widest = gaps[best], max(half for _, half in gaps.values())
        verdict = "met" if gap <= half else "MISSED"
        print(f"{jobs}, {faults} faults: the best fixed policy is {best}, at {gap:+.2f} ± {half:.2f}: {verdict}")
        print(f"{jobs}: the widest interval is ± {widest:.2f}: {'met' if widest <= 0.5 else 'MISSED'}")
        if jobs == "mixed":
            lead = -gaps["per-rack:2"][0]
            print(f"mixed: auto leads per-rack:2 by {lead:.2f}: {'met' if lead >= LEAD_ON_MIXED else 'MISSED'}")


def plot(runs: Runs, path: Path) -> None:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    grid = figure.subplots(len(MEASURES), len(runs), sharex="row", sharey=True, squeeze=False)
    for row, (measure, label) in zip(grid, MEASURES.items(), strict=True):
        for axes, (jobs, policies) in zip(row, runs.items(), strict=True):
            axes.axvline(0, color="#bbbbbb", linewidth=1)
            for place, policy in enumerate(POLICIES):
                (gap, half), (marker, colour) = less_auto(policies, policy, measure), MARKS[policy]
                axes.errorbar(gap, place, xerr=half, marker=marker, color=colour, capsize=3)
            axes.set(title=jobs if measure == "value" else "", xlabel=label, ylim=(len(POLICIES) - 0.5, -0.5))
            axes.set_yticks(range(len(POLICIES)), POLICIES)
    figure.suptitle("Points ahead of auto on 100,000 GPUs, with 95% intervals of paired differences")
    with rc_context({"svg.hashsalt": "rackfit", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def write_runs(runs: Runs, path: Path) -> None:
    figures = ("value", "largest_ettr", "goodput", "lent", "idle_reserved", "largest_degraded")
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("jobs", "spares", "seed", *figures, "faults"))
        for jobs, policies in runs.items():
            for policy, by_seed in policies.items():
                for seed, run in sorted(by_seed.items()):
                    shares = (f"{run[name]:.5f}" for name in figures)
                    writer.writerow((jobs, policy, seed, *shares, run["faults_replayed"]["node"]))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    all_runs = read_runs(folder)
    print_table(all_runs)
    print_targets(all_runs)
    plot(all_runs, folder / "study.svg")
    write_runs(all_runs, folder / "study.csv")
