"""One simulation: what it is given, and what it reports."""

import dataclasses
import os
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rackfit.cluster import Cluster, InputError, Plan, Reservation, checks
from rackfit.cluster.capacity import IF_EMPTY
from rackfit.cluster.errors import counted, inside, quote
from rackfit.cluster.job import Spec, Specs
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.reservations import worded
from rackfit.cluster.settings import REMEDIES, Settings, Spares
from rackfit.cluster.state import State
from rackfit.cluster.tenants import lineage
from rackfit.engine.api import with_standbys
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import refusal_now
from rackfit.heuristics.demand import can_fit
from rackfit.heuristics.policy import Policy
from rackfit.sim import faults
from rackfit.sim.faults import DAY_S, Outage
from rackfit.sim.job_traces import Arrival, read_jobs
from rackfit.sim.replay import Replay
from rackfit.sim.workloads import WORKLOADS, generated, shared_out
from rackfit.solver.requests import Wish
from rackfit.solver.wishes import plan_for_wish

_GENERATED_DAYS = 7
_GIVE_UP_DAYS = 365  # after the last job of a trace could have ended
_ESTIMATE = 1.05  # a job's duration_s, as a multiple of its true run time


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Everything about a simulation but the cluster. docs/simulating.md explains each field."""

    jobs: str | os.PathLike[str] = "mixed"
    faults: str | os.PathLike[str] | None = None
    spares: str | None = None
    lending: bool = True
    defrag: bool = True
    swap_only: bool = False
    seed: int = 0
    days: float | None = None
    load: float = 1.2
    gang_slices: int | None = None
    small_jobs: str | os.PathLike[str] | None = None
    down_fraction: float = 0.0
    trace_servers: int | None = None
    repair_s: float | None = None
    checkpoint_s: float = 1800.0
    restart_s: float | None = None
    plan_every_s: float = 3600.0
    plan_work: float = 0.0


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


def simulate(cluster: Cluster, scenario: Scenario, *, warn: Callable[[str], object] = warnings.warn) -> Outcome:
    """The same arguments give the same outcome. The cluster starts without its jobs; its down nodes stay down.

    The simulation's time 0 is the cluster's `now`.
    """
    return outcome_of(replayed(cluster, scenario, warn))


def checked(scenario: Scenario) -> Scenario:
    checks.whole("seed", scenario.seed, 0, 2**63)
    checks.whole("gang_slices", 1 if scenario.gang_slices is None else scenario.gang_slices, 1, MAX_NODES)
    checks.whole("trace_servers", 1 if scenario.trace_servers is None else scenario.trace_servers, 1, MAX_NODES)
    for name in ("repair_s", "checkpoint_s", "restart_s", "plan_every_s", "plan_work"):
        checks.seconds(name, getattr(scenario, name) or 0)
    bounds = {"days": (0, 3650), "load": (0, 10), "plan_every_s": (0, 1e11), "repair_s": (0, 1e11)}
    for name, (low, high) in bounds.items():
        if (value := getattr(scenario, name)) is not None and not low < value <= high:
            raise InputError(f"{name} must be over {low} and at most {high:g}, not {value}")
    if scenario.down_fraction:
        checks.fraction("down_fraction", scenario.down_fraction)
        if scenario.faults:
            raise InputError("give a fault trace or a down fraction, not both")
    Spares.parse(scenario.spares or "none")
    return scenario


def replayed(cluster: Cluster, scenario: Scenario, warn: Callable[[str], object]) -> Replay:
    checked(scenario)
    if not cluster.topology.size:
        raise InputError("the cluster has no nodes")
    if cluster.records:
        warn(f"the cluster's {_left_out(len(cluster.records))}: a simulation starts empty")
    began_at, settings = cluster.now, _settings(cluster.settings, scenario)
    reservations = tuple(
        dataclasses.replace(one, start=max(one.start - began_at, 0), end=one.end - began_at)
        for one in cluster.reservations
        if one.end > began_at
    )
    cluster = Cluster(topology=cluster.topology, settings=settings, health=cluster.health, reservations=reservations)
    days = scenario.days or (_GENERATED_DAYS if scenario.jobs in WORKLOADS else None)
    arrivals = _runnable(cluster, scenario, _arrivals(cluster, scenario, (days or 0) * DAY_S, warn), warn)
    last_s = days * DAY_S if days else max((a.at_s + a.run_s for a in arrivals), default=0)

    def planner(cluster: Cluster, wish: Wish) -> Plan:
        return plan_for_wish(cluster, wish | {"work_limit": scenario.plan_work, "seed": scenario.seed})

    replay = Replay(cluster, scenario.checkpoint_s, planner if scenario.defrag else None, scenario.plan_every_s)
    end_s = last_s if days else 2 * last_s + _GIVE_UP_DAYS * DAY_S
    replay.play(arrivals, _outages(cluster, scenario, last_s, end_s), last_s if days else None, end_s)
    if not days and replay.now >= end_s:
        warn(f"some jobs had not ended after {end_s / DAY_S:,.0f} days, when the simulation stopped")
    elif not days and (left := list(replay.engine.view.state.jobs)):
        warn(f"{counted(len(left), 'job')} would wait for ever, and so did not finish. The first is {quote(left[0])}.")
    if unseen := [one for one in reservations if one.start > replay.now]:
        warn(
            f"{counted(len(unseen), 'reservation')} had not begun by the end, such as {quote(unseen[0].id)}. "
            f"The simulation starts at the snapshot's `now`, which is {worded(began_at)}."
        )
    return replay


def _left_out(jobs: int) -> str:
    return f"{counted(jobs, 'job')} {'is' if jobs == 1 else 'are'} left out"


def _settings(settings: Settings, scenario: Scenario) -> Settings:
    defaults = {"movable": True, **settings.defaults} | (
        {} if scenario.restart_s is None else {"restart_s": scenario.restart_s}
    )
    settings = dataclasses.replace(settings, defaults=defaults)
    if scenario.spares:
        settings = dataclasses.replace(settings, spares=Spares.parse(scenario.spares))
    if scenario.swap_only:
        settings = dataclasses.replace(
            settings, remedies=REMEDIES[:2], timing=dataclasses.replace(settings.timing, degraded_s=0)
        )
    return settings


def _arrivals(cluster: Cluster, scenario: Scenario, horizon_s: float, warn: Callable[[str], object]) -> list[Arrival]:
    gpus = cluster.settings.gpus_per_node
    if scenario.jobs not in WORKLOADS:
        return [a for a in read_jobs(Path(scenario.jobs), gpus, warn) if not horizon_s or a.at_s < horizon_s]
    small = read_jobs(Path(scenario.small_jobs), gpus, warn) if scenario.small_jobs else ()
    specs = Specs(cluster.topology, cluster.settings)
    on_gpus = [arrival for arrival in small if not arrival.job.roles or _has_gpus(specs, scenario, arrival)]
    if small and not any(arrival.run_s for arrival in on_gpus):
        raise InputError(f"{scenario.small_jobs}: no job in it runs for any time on a GPU")
    size, seed = cluster.settings.slice, scenario.seed
    arrivals = generated(
        str(scenario.jobs), cluster.topology, size, horizon_s, scenario.load, scenario.gang_slices, seed, small
    )
    return shared_out(arrivals, cluster.settings.tenants, seed)


def _has_gpus(specs: Specs, scenario: Scenario, small_job: Arrival) -> bool:
    with inside(f"{scenario.small_jobs}: line {small_job.line}"):
        return any(role.gpus for role in specs.of(small_job.job).roles)


def _runnable(
    cluster: Cluster, scenario: Scenario, arrivals: list[Arrival], warn: Callable[[str], object]
) -> list[Arrival]:
    """Checked against the cluster, and told their run times."""
    ledger = Ledger(State(with_standbys(dataclasses.replace(cluster, reservations=()))), Policy())
    state, runnable, reservations = ledger.state, [], {one.id: one for one in cluster.reservations}
    never: list[tuple[Arrival, Spec]] = []
    fits: dict[Spec, bool] = {}
    for arrival in arrivals:
        with inside(f"{scenario.jobs}: line {arrival.line}"):
            spec = state.specs.of(arrival.job)
            if spec.reservation:
                _check_reservation(cluster.settings, reservations.get(spec.reservation), spec)
        if spec.beside:  # the cluster is empty, so the other job is not there yet
            spec = dataclasses.replace(spec, beside=None)
        if spec not in fits:
            terms = ledger.quotas.terms_of(spec)
            may_take_spares = bool(spec.reservation)  # so whether it fits is left to the engine
            fits[spec] = terms.least_gpus <= terms.ceiling() and (may_take_spares or can_fit(state, spec, IF_EMPTY))
        if not fits[spec]:
            never.append((arrival, spec))
        elif scenario.lending or not spec.borrow:
            job = dataclasses.replace(arrival.job, duration_s=arrival.run_s * _ESTIMATE + spec.restart_s)
            runnable.append(arrival._replace(job=job))
    if never:
        lines = ", ".join(str(arrival.line) for arrival, _ in never[:10] if arrival.line)
        where = f" (line {lines}{' and more' if len(never) > 10 else ''})" if lines else ""
        why = refusal_now(ledger, never[0][1]).reason
        warn(f"{scenario.jobs}: {_left_out(len(never))}{where}. The first {why}")
    return runnable


def _check_reservation(settings: Settings, reservation: Reservation | None, spec: Spec) -> None:
    if not reservation or all(name != reservation.tenant for name, _ in lineage(settings.tenants, spec.tenant)):
        whose = f"tenant {quote(spec.tenant)}" if spec.tenant else "a job with no tenant"
        raise InputError(f"the cluster has no reservation {quote(spec.reservation)} for {whose}")


def _outages(cluster: Cluster, scenario: Scenario, last_s: float, end_s: float) -> list[Outage]:
    """Without a set length, faults go on for twice as long as the trace of jobs, and a month."""
    topology, horizon_s = cluster.topology, min(end_s, 2 * last_s + 30 * DAY_S)
    outages: list[Outage] = []
    if scenario.faults:
        outages = faults.scaled(
            faults.read_faults(Path(scenario.faults), scenario.trace_servers), topology, horizon_s, scenario.seed
        )
        if scenario.repair_s:
            outages = [outage._replace(end_s=outage.start_s + scenario.repair_s) for outage in outages]
    elif scenario.down_fraction:
        outages = faults.drawn(topology, scenario.down_fraction, scenario.repair_s or DAY_S, horizon_s, scenario.seed)
    return [outage for outage in outages if not cluster.health[topology.ids.id_of[outage.node]]]


def outcome_of(replay: Replay) -> Outcome:
    total = sum(replay.buckets.values()) or 1.0
    ordinary = {job_id: run for job_id, run in replay.runs.items() if not run.borrow}
    waits = [
        (replay.now if run.first_start_s is None else run.first_start_s) - run.arrived_s for run in ordinary.values()
    ]
    started = {job_id: run for job_id, run in ordinary.items() if run.first_start_s is not None}
    most = max((run.nodes for run in started.values()), default=0)
    largest = [job_id for job_id, run in started.items() if 2 * run.nodes >= most]
    broken_s = sum(replay.broken_s[job_id] for job_id in largest)
    p50, p99 = np.percentile(waits or [0], [50, 99]).tolist()
    by_tenant: dict[str, float] = defaultdict(float)
    for run in replay.runs.values():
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
        jobs=len(replay.runs),
        finished=replay.counts["finished"],
        days=replay.now / DAY_S,
        tenant_gpu_hours=dict(sorted(by_tenant.items())) if any(by_tenant) else {},
    )
