"""Pooled spares in simulation, and the pooling plan."""

import tempfile
import time
from pathlib import Path
from random import Random
from statistics import mean

from clusters import RACKS, SIZE
from harness import duration, heading, row
from mode import QUICK, rounds

from rackfit.cluster import Cluster, Job, generate
from rackfit.engine import Engine
from rackfit.sim import Scenario, sweep
from rackfit.solver import plan_spares

FAULTS = Path(__file__).parents[2] / "shared" / "data" / "faults" / "infinitehbd.json"


def _policies() -> None:
    faults = {"faults": FAULTS} if FAULTS.exists() else {"down_fraction": 0.0116}
    cases = [
        {"spares": "pooled", "lending": False},
        {"spares": "per-rack:2", "lending": False},
        {"spares": "pooled"},
        {"spares": "per-rack:2", "swap_only": True, "defrag": False},
    ]
    racks, days, seeds = (128, 1, 1) if QUICK else (1024, 4, 3)
    scenarios = [Scenario(days=days, seed=seed + 1, **faults, **case) for case in cases for seed in range(seeds)]
    with tempfile.TemporaryDirectory() as folder:
        runs = sweep(generate(racks), scenarios, folder)
    figures = ("goodput", "idle_reserved", "largest_degraded")
    pooled, per_rack, lent, baseline = (
        {f: mean(r[f] for r in runs[i : i + seeds]) for f in figures} for i in range(0, len(runs), seeds)
    )
    idle = pooled["idle_reserved"]
    row(
        "held idle by `pooled`, no lending",
        f"{idle:.2%}",
        f"`per-rack:2`, {per_rack['idle_reserved']:.2%}",
        "",
        "≤ 2%",
        idle <= 0.02,
    )
    points = 100 * (pooled["goodput"] - per_rack["goodput"])
    row(
        "goodput, no lending",
        f"{pooled['goodput']:.1%}",
        f"`per-rack:2`, {per_rack['goodput']:.1%}",
        f"{points:+.1f} points",
        "> 5",
        points > 5,
    )
    for name, ours, other, theirs in (
        ("no lending", pooled, "`per-rack:2`", per_rack),
        ("lending", lent, "the baseline", baseline),
    ):
        ours, theirs = ours["largest_degraded"], theirs["largest_degraded"]
        row(f"largest jobs degraded, {name}", f"{ours:.3%}", f"{other}, {theirs:.3%}", "", "no more", ours <= theirs)


def _busy() -> Cluster:
    """Gangs on 75% of the racks, a third of them `within` a block; small jobs, half unmovable, beside them."""
    random, engine, slices = Random(0), Engine(generate(RACKS)), 0
    while slices < 0.75 * RACKS:
        size, within = random.choice([1, 2, 4, 8, 16, 32]), "block" if random.random() < 1 / 3 else None
        # Blocks are filled in order, so a filler after each gang leaves every block some racks for small jobs.
        engine.place_batch(
            [
                Job(id=f"gang{slices}", nodes=16 * size, within=within),
                Job(id=f"gap{slices}", nodes=16 * (size // 3 or 1)),
            ][: 1 + (size > 2)]
        )
        slices += size
    engine.release_batch([job.id for job in engine.jobs() if job.id.startswith("gap")])
    small = [
        Job(id=f"small{i}", nodes=random.choice([1, 1, 2, 2, 4, 8]), movable=random.random() < 0.5)
        for i in range(2600 if QUICK else 26_000)
    ]
    engine.place_batch(small)
    engine.release_batch([job.id for job in small if random.random() < 0.4])
    return engine.snapshot()


def _pooling_plan() -> None:
    cluster, start = _busy(), time.perf_counter()
    plan = plan_spares(cluster, time_limit_s=rounds(25))
    seconds, total = time.perf_counter() - start, plan.cost + plan.held_cost
    beside = f"the greedy plan: {1 - total / plan.greedy_cost:.1%} cheaper" + (
        "" if plan.reached else "; some blocks are too full for the target"
    )
    gap = total / plan.bound - 1
    row(
        f"the pooling plan, {SIZE}",
        duration(seconds),
        beside,
        f"{gap:.2%} over the bound",
        "≤ 5% in 30 s",
        gap <= 0.05 and seconds <= 30,
    )


def run() -> None:
    heading("Pooling" if FAULTS.exists() else "Pooling, with independent faults: the trace is absent")
    _policies()
    _pooling_plan()
