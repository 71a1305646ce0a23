"""Who may be made to leave for a job, and what each would lose."""

import math
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Floats
from rackfit.cluster.job import Spec
from rackfit.cluster.job_table import Columns
from rackfit.cluster.state import State

# Shrinking loses no finished work, so it is priced far under any eviction, yet in proportion to what is dropped.
SHRINK_DISCOUNT = 1e-6
_UNKNOWN_WAIT_S = 7 * 86400.0


class Prices(NamedTuple):
    """Arrays are indexed by job number."""

    evictable: Bools
    awaitable: Bools  # its nodes under notice may be promised
    cost_gpu_s: Floats
    shrinks: bool
    # An outlook in which all of these are gone, and whether no others are.
    outlook: float | str
    reclaims: bool
    exact: bool


def lost_work(state: State, jobs: Columns) -> Floats:
    """What each job loses by a restart."""
    lost: Floats = jobs.gpus * (jobs.restart_s + np.maximum(state.now - jobs.checkpoint_at, 0)) + jobs.tiebreak
    return lost


def over_quota(state: State) -> dict[str, int]:
    """The GPUs by which each tenant is over its quota."""
    quota = state.settings.quota_gpus
    return {tenant: gpus - quota[tenant] for tenant, gpus in state.tenant_gpus.items() if gpus > quota[tenant]}


def stays_in_quota(state: State, spec: Spec, nodes: int) -> bool | None:
    """Whether the tenant is within its quota with `nodes` more. None if it has no quota."""
    quota = state.settings.quota_gpus.get(spec.tenant)
    if quota is None:
        return None
    return state.tenant_gpus[spec.tenant] + nodes * _gpus_per_node(state, spec) <= quota


def _gpus_per_node(state: State, spec: Spec) -> int:
    topology = state.topology
    if known := spec.gpus_per_node or spec.node_gpus or topology.even_gpus:
        return known
    kinds = topology.matching(spec.gpu_type, spec.selector).nonzero()[0]
    return max((topology.kinds[kind].gpus for kind in kinds), default=0)


def prices_for(
    state: State, spec: Spec, nodes: int, *, repair: bool = False, head: bool = False, strict: bool = False
) -> Prices | None:
    """The prices for a job that wants `nodes` more, or None if nobody would give way.

    A `repair` may evict borrowers, and the `head` of the queue its guests. With `strict`, a tenant over its quota
    offers only its least important jobs, enough to cover the excess; otherwise it offers all.
    """
    jobs, everyone = state.columns(), slice(None)
    evictable = jobs.outranked(everyone, spec.clout, repair)
    outlook: float | str = spec.clout
    exact = True
    if not spec.borrow and (in_quota := stays_in_quota(state, spec, nodes)) is not None:
        excess = {tenant: gpus for tenant, gpus in over_quota(state).items() if tenant != spec.tenant}
        if in_quota and excess:
            evictable |= _beyond_quota(state, jobs, excess, strict)
            outlook, exact = math.inf, False
        elif not in_quota:  # it may not take what the others would be entitled to take back
            protected = [state.table.tenants.get(t, -1) for t in state.settings.quota_gpus if t != spec.tenant]
            safe = np.isin(jobs.tenant, protected) & ~_beyond_quota(state, jobs, excess, True)
            evictable &= ~safe | (repair & (jobs.borrow > 0))
            exact = False
    reclaims = repair or outlook == math.inf
    if head:
        guests = (jobs.guest * jobs.steady > 0) & ((jobs.borrow > 0) | (jobs.ends_at <= state.now))
        if (guests & ~evictable).any():
            evictable |= guests
            outlook, exact = "idle", False
    if not spec.may_preempt:
        evictable &= jobs.borrow > 0
        exact = False
    if not state.occupancy.leaving_nodes and not evictable.any():
        return None
    awaitable = jobs.awaitable(everyone, spec.clout, reclaims)
    return Prices(evictable, awaitable, lost_work(state, jobs), True, outlook, reclaims, exact)


def _beyond_quota(state: State, jobs: Columns, excess: dict[str, int], strict: bool) -> Bools:
    beyond = np.zeros(len(jobs.rank), np.bool_)
    for tenant, gpus in excess.items():
        theirs = ((jobs.tenant == state.table.tenants[tenant]) & (jobs.rank < math.inf)).nonzero()[0]
        if strict:
            theirs = theirs[np.lexsort((-jobs.started_at[theirs], jobs.priority[theirs]))]
            theirs = theirs[: jobs.gpus[theirs].cumsum().searchsorted(gpus) + 1]
        beyond[theirs] = True
    return beyond


def waits(state: State) -> Prices:
    """Prices for finding the nodes that will be free soonest: everybody leaves in the end."""
    jobs = state.columns()
    left_s = jobs.ends_at - state.now
    wait_s = np.where((left_s > 0) & (left_s < math.inf), left_s, _UNKNOWN_WAIT_S)
    wait_s[(jobs.guest > 0) & ((jobs.borrow > 0) | (left_s <= 0))] = 0
    # The last job to end sets the wait, so long waits weigh more than their share.
    cost = (wait_s / 3600) ** 2 + 1e-9
    return Prices(np.ones(len(cost), np.bool_), jobs.stuck == 0, cost, False, "idle", True, True)
