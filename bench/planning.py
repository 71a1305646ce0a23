"""Defragmentation plans beside the greedy plan and the bound, and placing while the planner solves."""

import dataclasses
import tempfile
import time
from pathlib import Path
from random import Random

import grpc
import numpy as np
from clusters import RACKS, SIZE
from harness import Case, Timing, duration, heading, measure, row
from mode import QUICK, rounds
from serving import memory_mb, placing

from rackfit.cluster import Cluster, Job, Plan, generate, save
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.job import Specs
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.steps import rehearse
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service.planner_process import PlannerProcess
from rackfit.service.process import running_server
from rackfit.solver import defrag


def churned(racks: int, gang_share: float = 0, seed: int = 0) -> Cluster:
    """Racks filled with jobs of 1 to 12 nodes, of which a fifth have ended and 8% are unmovable.

    With `gang_share`, that share of the nodes in use is in movable gangs of 2 to 8 like slices on different racks.
    Every other gang is `within` its block.
    """
    random, cluster = Random(seed), generate(racks)
    slices = []
    for rack in range(racks):
        used = 0
        while used < 18:
            size = random.randint(1, min(12, 18 - used))
            if random.random() >= 0.2:
                slices.append((rack * 18 + used, size))
            used += size
    random.shuffle(slices)
    wanted, jobs, forming = gang_share * sum(size for _, size in slices), [], {}
    for i, (first, size) in enumerate(slices):
        within = i % 2 == 0
        gang, count = forming.setdefault((size, first // (18 * 64) if within else -1), ([], random.randint(2, 8)))
        if wanted <= 0 or any(other // 18 == first // 18 for other in gang):
            jobs.append(([first], size, None))
            continue
        gang.append(first)
        wanted -= size
        if len(gang) == count:
            jobs.append(
                (forming.pop((size, first // (18 * 64) if within else -1))[0], size, "block" if within else None)
            )
    jobs += [(gang, size, "block" if block >= 0 else None) for (size, block), (gang, _) in forming.items() if gang]
    specs, records = Specs(cluster.topology, cluster.settings), []
    for i, (firsts, size, within) in enumerate(jobs):
        movable, restart_s = len(firsts) > 1 or random.random() >= 0.08, random.randint(30, 900)
        job = Job(
            id=f"job{i}", nodes=size * len(firsts), slice=size, within=within, movable=movable, restart_s=restart_s
        )
        held = Allocation((np.sort(firsts)[:, None] + np.arange(size)).ravel(), (size,) * len(firsts))
        records.append(Record(id=job.id, spec=specs.of(job), submitted_at=0.0, order=i + 1, held=held, started_at=0.0))
    return dataclasses.replace(cluster, records=tuple(records))


def solved(cluster: Cluster, slots: int, time_limit_s: float, exchanges: bool = False) -> tuple[Plan, float, float]:
    """In the planner's own process, started beforehand. Gives the plan, the seconds and the peak memory."""
    with PlannerProcess() as process:
        start = time.perf_counter()
        *_, plan = (
            (plan, memory_mb(process._process.pid))
            for plan in process.plans(cluster, {"slots": slots, "time_limit_s": time_limit_s, "exchanges": exchanges})
        )
        return plan[0](), time.perf_counter() - start, plan[1]


def _plans() -> None:
    cases = (
        ("512 racks", 512, 0, 106, 5, 0.005),
        (SIZE, RACKS, 0, 290 if QUICK else 2989, 20, 0.01),
        (f"{SIZE} with gangs", RACKS, 1 / 3, 290 if QUICK else 2985, rounds(60), 0.05),
    )
    for name, racks, gang_share, slots, time_limit_s, most in cases:
        cluster = churned(racks, gang_share)
        if racks == RACKS and not gang_share:
            greedy = defrag(cluster, slots=slots, time_limit_s=0)
            (timing,) = measure(
                Case(lambda cluster=cluster, slots=slots: defrag(cluster, slots=slots, time_limit_s=0), 5)
            )
            row(f"the greedy plan, {name}", timing, "", f"{len(greedy.steps):,} steps", "≤ 1 s", timing.p50 <= 1)
        plan, seconds, peak = solved(cluster, slots, time_limit_s)
        rehearse(State(cluster), plan)
        gap = plan.cost / plan.bound - 1
        row(
            f"{plan.slots_before:,} to {plan.slots_after:,} slots, {name}",
            f"{duration(seconds)}, {peak:,.0f} MB",
            f"the greedy plan: {1 - plan.cost / plan.greedy_cost:.0%} cheaper" if plan.greedy_cost else "",
            f"{gap:.2%} over the bound",
            f"≤ {most:.1%} in {time_limit_s} s",
            plan.reached and gap <= most and seconds <= time_limit_s and peak < 2000,
        )


def _placing_meanwhile() -> None:
    with tempfile.TemporaryDirectory() as folder:
        save(churned(RACKS, 1 / 3), path := Path(folder, "cluster.json"))
        with running_server(path, "--planner", "off") as (address, _), grpc.insecure_channel(address) as channel:
            stub = SchedulerStub(channel)
            case = placing(stub, 16, 0)
            quiet = [case.once() for _ in range(rounds(8000))]
            planning, busy = stub.Plan.future(pb.PlanRequest(time_limit_s=15)), []
            for _ in range(rounds(16_000)):
                if not planning.done():
                    busy.append(case.once())
            planning.cancel()
    quiet, busy = Timing.of(quiet), Timing.of(busy)
    ratio = busy.p99 / quiet.p99
    row("`Place` while the planner solves", busy, f"without it, {quiet}", f"p99 {ratio:.1f}×", "≤ 2×", ratio <= 2)


def run() -> None:
    heading("Defragmenting")
    _plans()
    _placing_meanwhile()
