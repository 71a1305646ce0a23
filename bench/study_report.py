"""The study's tables and targets, from the runs in a CSV file. It writes their plot beside that file, as SVG."""

import math
import sys
from pathlib import Path
from statistics import mean

from matplotlib import rc_context
from matplotlib.figure import Figure
from study import FIXED, LEAST_SEEDS, PRECISION, PUBLISHED, WORKLOADS, Results, less_auto, read_results

from rackfit.sim.comparisons import interval

POLICIES = ("auto", *FIXED)
MARKS = {"auto": ("o", "#0072b2"), "none": ("X", "#000000"), "per-rack:2": ("s", "#d55e00"), "pooled": ("^", "#009e73")}
MEASURES = {"value": "value", "largest_ettr": "largest jobs' effective time"}
LEAD_ON_MIXED = 2.5  # points


def of_auto(results: Results, jobs: str, measure: str) -> list[float]:
    return [figures[measure] for run, figures in results.items() if run[:2] == (jobs, "auto")]


def print_tables(results: Results, workloads: list[str]) -> None:
    for measure, label in MEASURES.items():
        print(f"| {label} | " + " | ".join(f"`{policy}`" for policy in POLICIES) + " |\n" + "|---" * 5 + "|")
        for jobs in workloads:
            cells = [f"`{jobs}`", f"{mean(of_auto(results, jobs, measure)):.1%}"]
            for policy in FIXED:
                gaps = less_auto(results, jobs, policy, measure)
                cell = "{:+.2f} ± {:.2f}".format(*interval(gaps)).replace("-", "−")
                cells.append(f"{cell} ({len(gaps)})" if measure == "value" else cell)
            print("|", " | ".join(cells), "|")
        print()


def print_targets(results: Results, workloads: list[str]) -> None:
    def verdict(is_met: bool) -> str:
        return "met" if is_met else "MISSED"

    for jobs in workloads:
        gaps = {policy: less_auto(results, jobs, policy, "value") for policy in FIXED}
        best, faults = max(gaps, key=lambda policy: mean(gaps[policy])), sum(of_auto(results, jobs, "faults"))
        gap, half = interval(gaps[best])
        print(f"{jobs}, {faults:.0f} faults: the best fixed policy is {best}, at {gap:+.2f}: {verdict(gap <= half)}")
        for policy, points in gaps.items():
            half = interval(points)[1]
            wanted = max(LEAST_SEEDS, math.ceil(len(points) * (half / PRECISION) ** 2))
            more = f"; it takes about {wanted} seeds" if wanted > len(points) else ""
            print(f"  {policy}: ± {half:.2f} from {len(points)} seeds: {verdict(half <= PRECISION)}{more}")
        if jobs == "mixed":
            lead = -mean(gaps["per-rack:2"])
            print(f"  auto leads per-rack:2 by {lead:.2f}: {verdict(lead >= LEAD_ON_MIXED)}")


def plot(results: Results, workloads: list[str], path: Path) -> None:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    grid = figure.subplots(len(MEASURES), len(workloads), sharex="row", sharey=True, squeeze=False)
    for row, (measure, label) in zip(grid, MEASURES.items(), strict=True):
        for axes, jobs in zip(row, workloads, strict=True):
            axes.axvline(0, color="#bbbbbb", linewidth=1)
            for place, policy in enumerate(POLICIES):
                (gap, half), (marker, colour) = interval(less_auto(results, jobs, policy, measure)), MARKS[policy]
                axes.errorbar(gap, place, xerr=half, marker=marker, color=colour, capsize=3)
            axes.set(title=jobs if measure == "value" else "", xlabel=label, ylim=(len(POLICIES) - 0.5, -0.5))
            axes.set_yticks(range(len(POLICIES)), POLICIES)
    figure.suptitle("Points ahead of auto on 100,000 GPUs, with 95% intervals of paired differences")
    with rc_context({"svg.hashsalt": "rackfit", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> None:
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else PUBLISHED
    results = read_results(path)
    workloads = [jobs for jobs in WORKLOADS if all(len(less_auto(results, jobs, one, "value")) > 1 for one in FIXED)]
    if not workloads:
        sys.exit(f"{path}: no workload has two seeds of every policy yet")
    print_tables(results, workloads)
    print_targets(results, workloads)
    plot(results, workloads, path.with_suffix(".svg"))


if __name__ == "__main__":
    main()
