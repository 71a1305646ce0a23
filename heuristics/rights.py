"""Who must give way to a job: by priority, to a repair or the head of the queue, and under quotas."""

import math
from collections import defaultdict

import numpy as np

from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import NO_QUOTA, OVER_QUOTA, PREEMPTING, WITHIN_QUOTA, Outlook
from rackfit.cluster.kernel.tables import NO_JOB, NO_TENANT
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.demand import Demand
from rackfit.heuristics.kernel.prices import LOST_WORK, QUOTA_TAKEN_BACK
from rackfit.heuristics.victims import Preemption, Shortfall


def gpus_per_node(state: State, spec: Spec) -> int:
    """At most."""
    known = spec.gpus_per_node or spec.node_gpus or state.topology.even_gpus
    return known or max(state.specs.node_sizes(spec.gpu_type, spec.selector), default=0)


def least_gpus(state: State, spec: Spec) -> int:
    """What the job takes at its least size, at most."""
    if spec.roles:
        return sum(role.min_pods * role.gpus for role in spec.roles)
    return spec.min_nodes * gpus_per_node(state, spec)


def quota_standing(state: State, spec: Spec, *, running: bool = False) -> int:
    """How the job's tenant stands with it running."""
    quota = state.settings.quota_gpus.get(spec.tenant)
    if quota is None:
        return NO_QUOTA
    more = 0 if running else least_gpus(state, spec)
    return WITHIN_QUOTA if state.used_gpus(spec.tenant) + more <= quota else OVER_QUOTA


def rights_of(
    state: State, spec: Spec, *, running: bool = False, repairing: bool = False, head: bool = False
) -> Outlook:
    quota = NO_QUOTA if spec.borrow else quota_standing(state, spec, running=running)
    return Outlook(
        kind=PREEMPTING,
        now=state.now,
        preempts_below=spec.preempts_below,
        repairing=repairing,
        head_of_queue=head,
        borrowers_only=not spec.may_preempt,
        tenant=NO_TENANT if quota == NO_QUOTA else state.tenant_numbers[spec.tenant],
        quota=quota,
        companion=companion_of(state, spec),
    )


def companion_of(state: State, spec: Spec) -> int:
    """The number of the job that it must be beside."""
    return state.number_of.get(spec.beside.job, NO_JOB) if spec.beside else NO_JOB


def _quotas_matter(state: State, rights: Outlook) -> bool:
    return rights.quota != NO_QUOTA and bool(state.fleet.totals["tenants_over_quota"].item())


def sparing_quotas(state: State, rights: Outlook) -> Outlook:
    """Narrower rights, under which no choice of victims takes back more than a tenant is over its quota."""
    if not _quotas_matter(state, rights):
        return rights
    _mark_excess(state)
    return rights._replace(only_excess=True)


def preempt(state: State, demand: Demand, rights: Outlook, ceiling: float = math.inf) -> Preemption | Shortfall:
    """The cheapest victims that are found, such that no tenant gives back more than it is over its quota.

    Whether there are any does not depend on what they would lose. That changes with time, which wakes nobody.
    """
    if not _quotas_matter(state, rights):
        return demand.victims(rights, LOST_WORK, ceiling)
    if not demand.fits(rights):
        return Shortfall(demand.most_slices(rights))
    safe = demand.victims(sparing_quotas(state, rights), LOST_WORK, math.inf)
    if rights.quota == OVER_QUOTA:
        return safe if isinstance(safe, Preemption) else Shortfall(blocked_by_quota=True)
    if isinstance(safe, Shortfall):  # perhaps the excess is in the wrong place, and other jobs can stand in for it
        safe = demand.victims(rights, QUOTA_TAKEN_BACK, math.inf)
        if isinstance(safe, Shortfall) or _takes_back_too_much(state, rights, safe):
            return Shortfall(blocked_by_quota=True)
    cheaper = demand.victims(rights, LOST_WORK, safe.loss_gpu_s)
    return safe if isinstance(cheaper, Shortfall) or _takes_back_too_much(state, rights, cheaper) else cheaper


def _mark_excess(state: State) -> None:
    """In each tenant over its quota, mark the least important jobs, last started first, that cover the excess."""
    fleet = state.fleet
    tenants, jobs = fleet.tenants, fleet.jobs
    excess = tenants["used_gpus"] - tenants["quota_gpus"]
    stale = (excess > 0) & (tenants["changed_at"] > tenants["excess_marked_at"])
    if not stale.any():
        return
    tenants["excess_marked_at"][stale] = tenants["changed_at"][stale]
    theirs = stale[jobs["tenant"]].nonzero()[0]
    fleet.chains["in_excess"][theirs] = False
    theirs = theirs[jobs["yields_above"][theirs] < math.inf]
    keys = (jobs["order"][theirs], -jobs["started_at"][theirs], jobs["priority"][theirs], jobs["tenant"][theirs])
    theirs = theirs[np.lexsort(keys)]
    tenant_of, gpus = jobs["tenant"][theirs], jobs["gpus"][theirs]
    before = gpus.cumsum() - gpus
    before -= before[tenant_of.searchsorted(tenant_of)]  # start again with each tenant
    fleet.chains["in_excess"][theirs] = before < excess[tenant_of]


def _takes_back_too_much(state: State, rights: Outlook, found: Preemption) -> bool:
    """Whether some tenant would be within its quota before the last of its victims had gone."""
    taken: dict[str, list[float]] = defaultdict(list)
    for record, slices in [*((record, None) for record in found.evicts), *found.shrinks]:
        if state.fleet.jobs["yields_above"][state.number_of[record.id]] >= rights.preempts_below:
            taken[record.spec.tenant] += (
                [state.held_gpus(record)] if slices is None else _gpus_of(state, record, slices)
            )
    quotas = state.settings.quota_gpus
    excess = {tenant: state.used_gpus(tenant) - quotas[tenant] for tenant in taken if tenant in quotas}
    return any(0 < over <= sum(taken[tenant]) - max(taken[tenant]) for tenant, over in excess.items())


def _gpus_of(state: State, record: Record, slices: list[int]) -> list[float]:
    held, spec = record.held, record.spec
    assert held
    if held.roles is None:
        return [state.held_gpus(record) * spec.slice / len(held.nodes)] * len(slices)
    return [spec.roles[role].step * spec.roles[role].gpus for role in held.roles[held.starts()[slices]].tolist()]
