"""What a simulation reports."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, get_args

import numpy as np

from rackfit.cluster.settings import REMEDIES
from rackfit.sim.fault_traces import DAY_S
from rackfit.sim.replay import Replay
from rackfit.sim.runs import Run
from rackfit.sim.scenario import Part
from rackfit.sim.timeline import Step, steps_between


class JobRow(TypedDict):
    """A row of jobs.csv. docs/simulating.md explains each column."""

    id: str
    tenant: str
    priority: int
    borrow: bool
    nodes: float
    gpus: int
    duration_s: float
    status: str
    submit_s: float
    start_s: float | None
    end_s: float | None
    wait_s: float
    gpu_hours: float
    kept_gpu_hours: float
    ettr: float | None
    degraded_s: float
    repairs: int
    preemptions: int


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
    per_job: list[JobRow] = field(default_factory=list, repr=False)  # in order of arrival
    timeline: list[Step] = field(default_factory=list, repr=False)


def figures_of(outcome: Outcome) -> dict[str, Any]:
    """All but its two tables."""
    return {name: value for name, value in vars(outcome).items() if name not in ("per_job", "timeline")}


def with_tables(outcome: Outcome, replay: Replay) -> Outcome:
    per_job = [_job_row(replay, job_id, run) for job_id, run in _counted_runs(replay).items()]
    return replace(outcome, per_job=per_job, timeline=steps_between(replay.readings, replay.faults))


def _counted_runs(replay: Replay) -> dict[str, Run]:
    return {job_id: run for job_id, run in replay.runs.items() if run.ended_s is None or run.ended_s >= replay.warmup_s}


def _job_row(replay: Replay, job_id: str, run: Run) -> JobRow:
    record, since_start_s = replay.engine.view.state.jobs.get(job_id), run.since_first_start_s(replay.now)
    return JobRow(
        id=job_id,
        tenant=run.tenant,
        priority=run.priority,
        borrow=run.borrow,
        nodes=run.nodes,
        gpus=run.full_gpus,
        duration_s=run.run_s,
        status=record.status if record else "finished",
        submit_s=run.arrived_s,
        start_s=run.first_start_s,
        end_s=run.ended_s,
        wait_s=(replay.now if run.first_start_s is None else run.first_start_s) - run.arrived_s,
        gpu_hours=run.gpu_s / 3600,
        kept_gpu_hours=run.kept_gpu_s / 3600,
        ettr=run.counted_kept_s / since_start_s if since_start_s else None,
        degraded_s=replay.broken_s.get(job_id, 0.0),
        repairs=run.repairs,
        preemptions=run.preemptions,
    )


def outcome_of(replay: Replay, borrower_worth: float) -> Outcome:
    """Without its tables, which a sweep has no use for."""
    total = sum(replay.buckets.values()) or 1.0
    from_s, runs = replay.warmup_s, _counted_runs(replay)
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
