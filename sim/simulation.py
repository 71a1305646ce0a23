"""Setting up one simulation: its cluster, its jobs and its faults."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from pathlib import Path

from rackfit.cluster import Cluster, InputError, Plan, Reservation, checks
from rackfit.cluster.capacity import IF_EMPTY
from rackfit.cluster.errors import counted, inside, quote
from rackfit.cluster.job import Spec, Specs
from rackfit.cluster.reservations import worded
from rackfit.cluster.settings import REMEDIES, Settings, Spares
from rackfit.cluster.state import State
from rackfit.cluster.tenants import lineage
from rackfit.engine.api import with_standbys
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import refusal_now
from rackfit.heuristics.demand import can_fit
from rackfit.heuristics.policy import Policy
from rackfit.sim.fault_traces import DAY_S
from rackfit.sim.faults import faults_of
from rackfit.sim.job_traces import Arrival, read_jobs
from rackfit.sim.outcome import Outcome, outcome_of, with_tables
from rackfit.sim.policies import for_engine, policy_of
from rackfit.sim.replay import Replay
from rackfit.sim.result_files import RUN_FILES, make_folder, refuse_to_replace, write_run
from rackfit.sim.runs import Checkpoints
from rackfit.sim.scenario import Scenario, checked, chosen_columns, traces_of
from rackfit.sim.timeline import step_for
from rackfit.sim.workloads import WORKLOADS, Workload, shared_out
from rackfit.solver.requests import Wish
from rackfit.solver.wishes import plan_for_wish

_GENERATED_DAYS = 7
_GIVE_UP_DAYS = 365  # after the last job of a trace could have ended
_FAULT_DAYS = 30  # without a set length, faults go on for twice as long as the jobs should take, and this
_STEP_S = 3600.0  # of the timeline
_ESTIMATE = 1.05  # a job's duration_s, as a multiple of its true run time


def simulate(
    cluster: Cluster,
    scenario: Scenario,
    *,
    out: str | os.PathLike[str] | None = None,
    timeline_step_s: float = _STEP_S,
    warn: Callable[[str], object] = warnings.warn,
) -> Outcome:
    """The same arguments give the same outcome. The cluster starts without its jobs; its down nodes stay down.

    The simulation's time 0 is the cluster's `now`. The folder `out` gets jobs.csv, timeline.csv and snapshot.yaml.
    """
    checked(scenario)
    if not checks.seconds("timeline_step_s", timeline_step_s):
        raise InputError("timeline_step_s must be over 0")
    if out is not None:
        refuse_to_replace(traces_of(scenario).values(), Path(out), RUN_FILES)
        make_folder(Path(out))
    replay = replayed(cluster, scenario, warn, timeline_step_s)
    outcome = with_tables(outcome_of(replay, scenario.borrower_worth), replay)
    if out is not None:
        write_run(Path(out), outcome, replay.engine.snapshot())
    return outcome


def replayed(cluster: Cluster, scenario: Scenario, warn: Callable[[str], object], step_s: float = _STEP_S) -> Replay:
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
    counted_days = scenario.days or (_GENERATED_DAYS if scenario.jobs in WORKLOADS else None)
    days = counted_days and scenario.warmup_days + counted_days
    arrivals = _runnable(cluster, scenario, _arrivals(cluster, scenario, (days or 0) * DAY_S, warn), warn)
    last_s = (
        days * DAY_S if days else max((a.at_s + _checkpoints(scenario).time_for(a.run_s) for a in arrivals), default=0)
    )

    def planner(cluster: Cluster, wish: Wish) -> Plan:
        return plan_for_wish(cluster, wish | {"work_limit": scenario.plan_work, "seed": scenario.seed})

    end_s = last_s if days else 2 * last_s + _GIVE_UP_DAYS * DAY_S
    faults_end_s = min(end_s, 2 * last_s + _FAULT_DAYS * DAY_S)
    faults = faults_of(cluster, scenario, faults_end_s, warn)
    replay = Replay(
        cluster,
        faults,
        _checkpoints(scenario),
        scenario.swap_s,
        planner if scenario.defrag else None,
        scenario.plan_every_s,
        scenario.warmup_days * DAY_S,
        for_engine(policy_of(scenario.policy), cluster.topology),
        step_for(step_s, end_s),
    )
    replay.play(arrivals, last_s if days else None, end_s)
    if replay.warmup_s and replay.now <= replay.warmup_s:
        raise InputError(
            f"warmup_days is {scenario.warmup_days:g}, but the last job ended after {replay.now / DAY_S:.3g} days"
        )
    faults.warn_if_few(replay.now, warn)
    if not faults.starts_s and settings.spares != Spares():
        warn("the run replayed no faults, so spares could only cost. Give mtbf_s or a fault trace.")
    if faults.expected_a_day and replay.now > faults_end_s:
        warn(
            f"the jobs took {replay.now / DAY_S:,.0f} days, but faults were drawn only for the first "
            f"{faults_end_s / DAY_S:,.0f}. Give days, and they are drawn for all of those."
        )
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


def _checkpoints(scenario: Scenario) -> Checkpoints:
    return Checkpoints(scenario.checkpoint_s or 0.0, scenario.checkpoint_cost_s or 0.0)


def _left_out(jobs: int) -> str:
    return f"{counted(jobs, 'job')} {'is' if jobs == 1 else 'are'} left out"


def _settings(settings: Settings, scenario: Scenario) -> Settings:
    defaults = {"movable": True, **settings.defaults} | (
        {} if scenario.restart_s is None else {"restart_s": scenario.restart_s}
    )
    settings = dataclasses.replace(settings, defaults=defaults)
    if scenario.spares:
        settings = dataclasses.replace(settings, spares=Spares.parse(scenario.spares))
    if scenario.spares == "auto":  # it weighs its choices as the outcome will be weighed
        spares = Spares(auto=True, borrower_worth=scenario.borrower_worth, swap_s=scenario.swap_s)
        settings = dataclasses.replace(settings, spares=spares)
    if scenario.swap_only:
        settings = dataclasses.replace(
            settings, remedies=REMEDIES[:2], timing=dataclasses.replace(settings.timing, degraded_s=0)
        )
    return settings


def _arrivals(cluster: Cluster, scenario: Scenario, horizon_s: float, warn: Callable[[str], object]) -> list[Arrival]:
    gpus, chosen = cluster.settings.gpus_per_node, chosen_columns(scenario)
    if scenario.jobs not in WORKLOADS:
        return [a for a in read_jobs(Path(scenario.jobs), gpus, warn, chosen) if not horizon_s or a.at_s < horizon_s]
    small = read_jobs(Path(scenario.small_jobs), gpus, warn, chosen) if scenario.small_jobs else ()
    specs = Specs(cluster.topology, cluster.settings)
    on_gpus = [arrival for arrival in small if not arrival.job.roles or _has_gpus(specs, scenario, arrival)]
    if small and not any(arrival.run_s for arrival in on_gpus):
        raise InputError(f"{scenario.small_jobs}: no job in it runs for any time on a GPU")
    workload = Workload(cluster.topology, cluster.settings.slice, horizon_s, scenario.load, scenario.seed)
    arrivals = workload.arrivals(str(scenario.jobs), scenario.gang_slices, small)
    return shared_out(arrivals, cluster.settings.tenants, scenario.seed)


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
            duration_s = _checkpoints(scenario).time_for(arrival.run_s) * _ESTIMATE + spec.restart_s
            job = dataclasses.replace(arrival.job, duration_s=duration_s)
            if not (spec.saves_on_notice or scenario.checkpoint_s):  # all its work is saved, and no checkpoint comes
                job = dataclasses.replace(job, saves_on_notice=True)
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
