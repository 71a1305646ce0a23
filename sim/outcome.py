"""What a simulation reports."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from rackfit.cluster.settings import REMEDIES
from rackfit.sim.fault_traces import DAY_S
from rackfit.sim.replay import Replay
from rackfit.sim.scenario import Part


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Shares are of all GPU-hours."""

    goodput: float  # work kept, borrowers' too
    lent: float  # the borrowers' part of that
    idle_reserved: float
    gpu_hours: dict[str, float]  # by bucket
    wait_p50_s: float
    wait_p99_s: float
    largest_degraded: float  # the share of the largest jobs' time that they spent short of nodes after a fault
    repairs: dict[str, int]
    preemptions: int
    plan_steps: int
    jobs: int
    finished: int
    days: float
    tenant_gpu_hours: dict[str, float] = field(default_factory=dict)  # what their jobs held while they ran
    value: float = 0.0  # as goodput, with borrowers' work at the scenario's `borrower_worth`
    largest_ettr: float = 0.0  # the largest jobs' kept work, over their time since they first started
    faults_replayed: dict[str, int] = field(default_factory=dict)  # of nodes, racks and switches
    faults_a_day: float = 0.0  # in the whole cluster, as the settings or the trace imply
    implied_mtbf_s: float | None = None  # of a node, likewise. None if no node fails by itself.


def outcome_of(replay: Replay, borrower_worth: float) -> Outcome:
    total = sum(replay.buckets.values()) or 1.0
    from_s = replay.warmup_s
    runs = {job_id: run for job_id, run in replay.runs.items() if run.ended_s is None or run.ended_s >= from_s}
    ordinary = {job_id: run for job_id, run in runs.items() if not run.borrow}
    waited_until = ((replay.now if run.first_start_s is None else run.first_start_s, run) for run in ordinary.values())
    waits = [until_s - run.arrived_s for until_s, run in waited_until if until_s >= from_s]
    started = {job_id: run for job_id, run in ordinary.items() if run.first_start_s is not None}
    most = max((run.nodes for run in started.values()), default=0)
    largest = [job_id for job_id, run in started.items() if 2 * run.nodes >= most]
    broken_s = sum(replay.broken_s[job_id] for job_id in largest)
    kept_s = sum(started[job_id].counted_kept_s for job_id in largest)
    since_start_s = sum(started[job_id].since_first_start_s(replay.now) for job_id in largest)
    faults, (faults_a_day, mtbf_s) = replay.faults.replayed(replay.now), replay.faults.rates(replay.now)
    p50, p99 = np.percentile(waits or [0], [50, 99]).tolist()
    by_tenant: dict[str, float] = defaultdict(float)
    for run in runs.values():
        by_tenant[run.tenant] += run.gpu_s / 3600
    return Outcome(
        goodput=(replay.buckets["useful"] + replay.buckets["lent"]) / total,
        lent=replay.buckets["lent"] / total,
        idle_reserved=replay.buckets["held_back"] / total,
        gpu_hours={name: gpu_s / 3600 for name, gpu_s in replay.buckets.items()},
        wait_p50_s=p50,
        wait_p99_s=p99,
        largest_degraded=broken_s / (broken_s + sum(started[job_id].ran_s for job_id in largest) or 1),
        repairs={action: replay.repairs[action] for action in (*REMEDIES, "degraded")},
        preemptions=replay.counts["preemptions"],
        plan_steps=replay.counts["plan_steps"],
        jobs=len(runs),
        finished=replay.counts["finished"],
        days=(replay.now - from_s) / DAY_S,
        tenant_gpu_hours=dict(sorted(by_tenant.items())) if any(by_tenant) else {},
        value=(replay.buckets["useful"] + borrower_worth * replay.buckets["lent"]) / total,
        largest_ettr=kept_s / (since_start_s or 1),
        faults_replayed={part: faults.get(part, 0) for part in get_args(Part)},
        faults_a_day=faults_a_day,
        implied_mtbf_s=mtbf_s,
    )
