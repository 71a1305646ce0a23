"""Runs one case of the worst day, on whichever version of rackfit this Python imports.

    python bench/worst_day_cases.py storm --racks 13889 --folder clusters --profile

The same code runs on the first release, so a case may use only what docs/api.md calls public, and the snapshot format.
"""

import argparse
import cProfile
import dataclasses
import json
import pstats
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import mean, median

import worst_day_faults
import worst_day_placing
import worst_day_queues
import worst_day_reading
from clusters import RACKS_TENTH
from harness import duration
from mode import QUICK
from trial import Measure, Trial, started
from worst_day_clusters import GPUS_PER_NODE, NODES_PER_RACK, Fleet

from rackfit.cluster import generate


def simulating(trial: Trial) -> None:
    """30 days of a tenth of the fleet at 90% load, with faults and pooled spares: 100,000 jobs on 100,000 GPUs."""
    from rackfit.sim import Scenario, simulate  # it brings in the solver, which the other cases need not wait for

    racks, days = round(trial.fleet.racks / 10), 2 if QUICK else 30
    jobs, span_s = round(100_000 * racks / RACKS_TENTH * days / 30), days * 86_400
    random, sizes = Random(0), [1] * 12 + [4] * 4 + [8] * 4 + [32, 64, 256]
    mean_s = 0.9 * racks * NODES_PER_RACK * GPUS_PER_NODE * span_s / jobs / mean(sizes)
    lines = [
        f"{random.uniform(0, span_s)},{random.expovariate(1 / mean_s)},{random.choice(sizes)}" for _ in range(jobs)
    ]
    with tempfile.TemporaryDirectory() as folder:
        (trace := Path(folder, "jobs.csv")).write_text("\n".join(["submit_s,duration_s,gpus", *lines]))
        scenario = Scenario(jobs=trace, days=days, spares="pooled", down_fraction=0.0116, repair_s=2.8 * 86_400)
        started(cluster := generate(racks))
        outcome = trial.time("simulating", simulate, cluster, scenario)
    assert outcome.jobs == jobs and outcome.finished and any(outcome.repairs.values()), outcome
    trial.measures["simulating"].note = f"{days} days, {jobs:,} jobs, goodput {outcome.goodput:.1%}"


CASES = {
    "storm": worst_day_faults.storm,
    "gang-fault": worst_day_faults.gang_fault,
    "node-updates": worst_day_faults.node_updates,
    "queue-selectors": worst_day_queues.queue_selectors,
    "queue-excludes": worst_day_queues.queue_excludes,
    "queue-priorities": worst_day_queues.queue_priorities,
    "queue-tenants": worst_day_queues.queue_tenants,
    "hostnames": worst_day_placing.hostnames,
    "excluding": worst_day_placing.excluding,
    "preempt-slice": worst_day_placing.preempt_slice,
    "preempt-gang": worst_day_placing.preempt_gang,
    "reading": worst_day_reading.reading,
    "placing": worst_day_placing.placing,
    "swap": worst_day_faults.swap,
    "simulating": simulating,
}


def _summary(measure: Measure) -> str:
    seconds = measure.seconds
    parts = [f"p50 {duration(median(seconds))}, worst {duration(max(seconds))} of {len(seconds)}"]
    if measure.victims_gpu_s:
        parts.append(f"victims lose {mean(measure.victims_gpu_s):,.0f} GPU-s")
    if measure.note:
        parts.append(measure.note)
    return "; ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--racks", type=int, default=RACKS_TENTH, help="at least 1000; 13889 are 1M GPUs")
    parser.add_argument("--folder", type=Path, required=True, help="keeps the clusters; those not in it are built")
    parser.add_argument("--cpu-time", action="store_true", help="time by this process's CPU, on a busy machine")
    parser.add_argument("--profile", action="store_true", help="profile the timed calls, unless a server takes them")
    parser.add_argument("--json", type=Path, help="write the measures to this file, and print nothing")
    options = parser.parse_args()
    trial = Trial(
        fleet=Fleet(options.racks, options.folder),
        clock=time.process_time if options.cpu_time else time.perf_counter,
        profile=cProfile.Profile() if options.profile else None,
    )
    CASES[options.case](trial)
    if options.json:
        options.json.write_text(json.dumps({name: dataclasses.asdict(m) for name, m in trial.measures.items()}))
        return
    for name, measure in trial.measures.items():
        print(f"{name}: {_summary(measure)}")
    if trial.profile and trial.profile.getstats():
        pstats.Stats(trial.profile).sort_stats("cumulative").print_stats(40)


if __name__ == "__main__":
    main()
