"""The study in docs/spares.md. It keeps each run in FOLDER as it ends, so the same command resumes it."""

import argparse
from pathlib import Path

from rackfit.cluster import generate
from rackfit.sim import Scenario, compare, sweep

RACKS, RACKS_PER_BLOCK = 1389, 32  # 100,008 GPUs
WORKLOADS = ("mixed", "slices", "giant", "blocks")
FIXED = ("none", "per-rack:2", "pooled")
PRECISION = 0.005
DAY_S = 86_400


def scenario(workload: str, policy: str, seed: int) -> Scenario:
    """Nodes fail and return at the mean rates of the InfiniteHBD trace, for a node of 4 GPUs."""
    return Scenario(
        jobs=workload,
        spares=policy,
        seed=seed,
        defrag=False,  # as on a server by default
        warmup_days=0.5,
        days=1,
        mtbf_s=478 * DAY_S,
        repair_s=5.6 * DAY_S,
        checkpoint_s=600 if workload == "giant" else 1800,  # a gang that is hit every 40 minutes saves more often
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--seeds", type=int, default=4, help="for every policy")
    parser.add_argument("--max-seeds", type=int, default=10, help="for one whose interval is still too wide")
    parser.add_argument("--workers", type=int)
    flags = parser.parse_args()

    cluster, scenarios = generate(RACKS, racks_per_block=RACKS_PER_BLOCK), list[Scenario]()
    unsure = {workload: list(FIXED) for workload in flags.jobs}
    for seed in range(1, flags.max_seeds + 1):
        scenarios += [scenario(jobs, policy, seed) for jobs, fixed in unsure.items() for policy in ("auto", *fixed)]
        rows = sweep(cluster, scenarios, flags.folder, workers=flags.workers, warn=print)
        print(f"seed {seed}: {len(rows)} runs in all", flush=True)
        if seed >= flags.seeds:
            unsure = {}
            for one in compare(rows, against="auto, no defrag"):
                if not one.half_width <= PRECISION:
                    unsure.setdefault(one.case["jobs"], []).append(one.policy.partition(",")[0])
        if not unsure:
            break


if __name__ == "__main__":
    main()
