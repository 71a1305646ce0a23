"""The jobs of one simulation: read or generated, checked against the cluster, and told their run times."""

import dataclasses
from pathlib import Path

from rackfit.cluster import Cluster, InputError, Job, Reservation
from rackfit.cluster.capacity import IF_EMPTY
from rackfit.cluster.errors import counted, inside, quote
from rackfit.cluster.job import Spec, Specs
from rackfit.cluster.settings import Settings
from rackfit.cluster.state import State
from rackfit.cluster.tenants import lineage
from rackfit.engine.api import with_standbys
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import refusal_now
from rackfit.heuristics.demand import can_fit
from rackfit.heuristics.policy import Policy
from rackfit.sim.fault_traces import DAY_S
from rackfit.sim.faults import Warn
from rackfit.sim.job_traces import Arrival, read_jobs
from rackfit.sim.scenario import Scenario, checkpoints_of, chosen_columns
from rackfit.sim.workloads import WORKLOADS, Workload, shared_out

_ESTIMATE = 1.05  # a job's duration_s, as a multiple of its true run time


def arrivals_of(cluster: Cluster, scenario: Scenario, horizon_s: float | None, warn: Warn) -> list[Arrival]:
    """In order of time. The cluster must be empty. Only a trace may be without a horizon."""
    if scenario.jobs in WORKLOADS:
        assert horizon_s
        arrivals = _generated(cluster, scenario, horizon_s, warn)
    else:
        arrivals = _of_trace(cluster, scenario, horizon_s, warn)
    return _runnable(cluster, scenario, arrivals, warn)


def left_out(jobs: int) -> str:
    return f"{counted(jobs, 'job')} {'is' if jobs == 1 else 'are'} left out"


def _of_trace(cluster: Cluster, scenario: Scenario, horizon_s: float | None, warn: Warn) -> list[Arrival]:
    arrivals = read_jobs(Path(scenario.jobs), cluster.settings.gpus_per_node, warn, chosen_columns(scenario))
    in_time = [arrival for arrival in arrivals if horizon_s is None or arrival.at_s < horizon_s]
    if len(in_time) < len(arrivals):
        warn(
            f"{scenario.jobs}: the simulation ends before {len(arrivals) - len(in_time):,} of its "
            f"{counted(len(arrivals), 'job')} arrive. The last does after {arrivals[-1].at_s / DAY_S:,.1f} days."
        )
    return in_time


def _generated(cluster: Cluster, scenario: Scenario, horizon_s: float, warn: Warn) -> list[Arrival]:
    small = _small_jobs(cluster, scenario, warn) if scenario.small_jobs else []
    workload = Workload(cluster.topology, cluster.settings.slice, horizon_s, scenario.load, scenario.seed)
    arrivals = workload.arrivals(str(scenario.jobs), scenario.gang_slices, small)
    return shared_out(arrivals, cluster.settings.tenants, scenario.seed)


def _small_jobs(cluster: Cluster, scenario: Scenario, warn: Warn) -> list[Arrival]:
    """Some must take GPU-hours, or no number of them would make up a workload's demand."""
    path, specs = Path(scenario.small_jobs or ""), Specs(cluster.topology, cluster.settings)

    def has_gpus(arrival: Arrival) -> bool:
        with inside(f"{scenario.small_jobs}: line {arrival.line}"):
            return not arrival.job.roles or any(role.gpus for role in specs.of(arrival.job).roles)

    small = read_jobs(path, cluster.settings.gpus_per_node, warn, chosen_columns(scenario))
    on_gpus = list(filter(has_gpus, small))
    if not any(arrival.run_s for arrival in on_gpus):
        raise InputError(f"{scenario.small_jobs}: no job in it runs for any time on a GPU")
    return small


def _runnable(cluster: Cluster, scenario: Scenario, arrivals: list[Arrival], warn: Warn) -> list[Arrival]:
    """Without those that could never start, nor borrowers if there is no lending."""
    ledger = Ledger(State(with_standbys(dataclasses.replace(cluster, reservations=()))), Policy())
    reservations = {one.id: one for one in cluster.reservations}
    runnable, never, fits = list[Arrival](), list[tuple[Arrival, Spec]](), dict[Spec, bool]()
    for arrival in arrivals:
        with inside(f"{scenario.jobs}: line {arrival.line}"):
            spec = ledger.state.specs.of(arrival.job)
            if spec.reservation:
                _check_reservation(cluster.settings, reservations.get(spec.reservation), spec)
        if spec.beside:  # the cluster is empty, so the other job is not there yet
            spec = dataclasses.replace(spec, beside=None)
        if spec not in fits:
            fits[spec] = _could_start(ledger, spec)
        if not fits[spec]:
            never.append((arrival, spec))
        elif scenario.lending or not spec.borrow:
            runnable.append(arrival._replace(job=_as_submitted(arrival, spec, scenario)))
    if never:
        lines = ", ".join(str(arrival.line) for arrival, _ in never[:10] if arrival.line)
        where = f" (line {lines}{' and more' if len(never) > 10 else ''})" if lines else ""
        why = refusal_now(ledger, never[0][1]).reason
        warn(f"{scenario.jobs}: {left_out(len(never))}{where}. The first {why}")
    return runnable


def _could_start(ledger: Ledger, spec: Spec) -> bool:
    terms = ledger.quotas.terms_of(spec)
    may_take_spares = bool(spec.reservation)  # so whether it fits is left to the engine
    return terms.least_gpus <= terms.ceiling() and (may_take_spares or can_fit(ledger.state, spec, IF_EMPTY))


def _as_submitted(arrival: Arrival, spec: Spec, scenario: Scenario) -> Job:
    """With the run time that it tells the engine."""
    duration_s = checkpoints_of(scenario).time_for(arrival.run_s) * _ESTIMATE + spec.restart_s
    job = dataclasses.replace(arrival.job, duration_s=duration_s)
    if not (spec.saves_on_notice or scenario.checkpoint_s):  # all its work is saved, and no checkpoint comes
        return dataclasses.replace(job, saves_on_notice=True)
    return job


def _check_reservation(settings: Settings, reservation: Reservation | None, spec: Spec) -> None:
    if not reservation or all(name != reservation.tenant for name, _ in lineage(settings.tenants, spec.tenant)):
        whose = f"tenant {quote(spec.tenant)}" if spec.tenant else "a job with no tenant"
        raise InputError(f"the cluster has no reservation {quote(spec.reservation)} for {whose}")
