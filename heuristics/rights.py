"""Who must give way to a job, and which of them do. `may_take`, in cluster/kernel/capacity.py, has the rules."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from rackfit.cluster import hostlist
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import NO_QUOTA, OVER_QUOTA, PREEMPTING, UNGUARANTEED, WITHIN_QUOTA, Outlook
from rackfit.cluster.kernel.tables import NO_JOB, NO_OWNER
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.demand import Demand
from rackfit.heuristics.kernel.prices import LOST_WORK
from rackfit.heuristics.victims import Preemption, Shortfall

_WORTH_A_SEARCH = 0.1  # the part of the whole loss that a shorter wait must be able to save
_MOST_SEARCHES = 8


def rights_by_priority(state: State, spec: Spec) -> Outlook:
    """Those of a job whose tenant has no quota."""
    companion = companion_of(state, spec)
    return Outlook(PREEMPTING, state.now, spec.preempts_below, borrowers_only=not spec.may_preempt, companion=companion)


def rights_while_running(state: State, record: Record) -> Outlook:
    rights, number, standings = (
        rights_by_priority(state, record.spec),
        state.number_of[record.id],
        state.fleet.standings,
    )
    if (owner := standings["owner"].item(number)) == NO_OWNER or record.spec.borrow:
        return rights._replace(quota=NO_QUOTA)
    quota = UNGUARANTEED if standings["unguaranteed"][number] else WITHIN_QUOTA
    is_over = quota == WITHIN_QUOTA and standings["has_excess"][number]
    return rights._replace(owner=owner, quota=OVER_QUOTA if is_over else quota)


def companion_of(state: State, spec: Spec) -> int:
    """The number of the job that it must be beside."""
    return state.number_of.get(spec.beside.job, NO_JOB) if spec.beside else NO_JOB


@contextmanager
def taking_nodes_back(state: State, record: Record, rights: Outlook) -> Iterator[Outlook]:
    """A gang that an outage evicted also outranks the younger jobs of its priority that have taken its nodes."""
    topology, marks = state.topology, state.fleet.standings["took_its_nodes"]
    nodes = topology.nodes_among(*_names_in(record.evicted_from, topology.most_names))
    takers = [
        state.number_of[other.id]
        for other in state.jobs_on(nodes)
        if other.order > record.order and other.generation > record.generation
    ]
    marks[takers] = True
    try:
        yield rights._replace(takes_nodes_back=True)
    finally:
        marks[takers] = False


@lru_cache(4)
def _names_in(nodes: str, most: int) -> tuple[frozenset[str], list[str]]:
    """Kept, as an evicted gang is tried many times, and expanding and finding its names would be much of each try."""
    names = hostlist.expand(nodes, most)
    return frozenset(names), names


def tiers_of(state: State, rights: Outlook) -> tuple[Outlook, ...]:
    """The rights to try, in order. While a tenant has an excess, that goes before any guaranteed job."""
    return (rights._replace(only_lesser=True), rights) if state.fleet.totals["jobs_in_excess"].item() else (rights,)


def preempt(
    state: State, demand: Demand, rights: Outlook, waiting_gpus: int, ceiling: float = math.inf
) -> Preemption | Shortfall:
    """The victims for the least loss: their work, and the time that `waiting_gpus` stand idle during their grace.

    Whether there are any does not depend on what they would lose. That changes with time, which wakes nobody.
    """
    for tier in tiers_of(state, rights):
        if isinstance(found := demand.victims(tier, LOST_WORK, ceiling), Preemption):
            return _with_a_shorter_wait(state, demand, tier, waiting_gpus, found)
    return found


def _with_a_shorter_wait(state: State, demand: Demand, rights: Outlook, gpus: int, best: Preemption) -> Preemption:
    """The wait is for the slowest victim alone, so it is no part of each one's price. Search again without the slow."""
    if len(state.graces) < 2:
        return best
    shortest_s, wait_s = min(state.graces), _wait_s(best)
    least = best.loss_gpu_s + gpus * wait_s
    for _ in range(_MOST_SEARCHES):
        if gpus * (wait_s - shortest_s) <= _WORTH_A_SEARCH * least:
            break
        quicker = rights._replace(most_grace_s=(wait_s + shortest_s) / 2)
        if not isinstance(found := demand.victims(quicker, LOST_WORK, least - gpus * shortest_s), Preemption):
            break
        wait_s = _wait_s(found)
        if found.loss_gpu_s + gpus * wait_s < least:
            best, least = found, found.loss_gpu_s + gpus * wait_s
    return best


def _wait_s(found: Preemption) -> float:
    return max([record.spec.grace_s for record in found.victims], default=0.0)
