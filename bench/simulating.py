"""The simulator's own speed."""

import tempfile
import time
import warnings
from pathlib import Path
from random import Random
from statistics import mean

from harness import duration, heading, row
from mode import QUICK

from rackfit.cluster import generate
from rackfit.sim import Scenario
from rackfit.sim.simulation import replayed


def _simulated(folder: str, days: int, jobs: int) -> tuple[float, float]:
    """100,000 GPUs at 90% load: the seconds in all, and those inside the engine and the planner."""
    random, sizes = Random(0), [1] * 12 + [4] * 4 + [8] * 4 + [32, 64, 256]
    mean_s = 0.9 * 100_008 * days * 86_400 / jobs / mean(sizes)
    lines = (
        f"{random.uniform(0, days * 86_400)},{random.expovariate(1 / mean_s)},{random.choice(sizes)}"
        for _ in range(jobs)
    )
    (trace := Path(folder, "jobs.csv")).write_text("\n".join(["submit_s,duration_s,gpus", *lines]))
    cluster, start = generate(1389), time.perf_counter()
    scenario = Scenario(jobs=trace, days=days, spares="pooled", down_fraction=0.0116, repair_s=2.8 * 86_400)
    replay = replayed(cluster, scenario, warnings.warn)
    return time.perf_counter() - start, replay.engine_s


def run() -> None:
    heading("Simulating")
    days, jobs = (1, 3333) if QUICK else (30, 100_000)
    with tempfile.TemporaryDirectory() as folder:
        (total, engine), (longer, _) = _simulated(folder, days, jobs), _simulated(folder, 10 * days, 10 * jobs)
    ratio = total / engine
    row(
        f"{days} days of {jobs:,} jobs",
        duration(total),
        f"the engine's part, {duration(engine)}",
        f"{ratio:.1f}×",
        "≤ 3×",
        ratio <= 3,
    )
    row(
        f"{10 * days} days of {10 * jobs:,} jobs",
        duration(longer),
        f"{days} days",
        f"{longer / total:.1f}×",
        "linear",
        longer / total <= 12.5,
    )
