"""Keeping room for the job at the head of the queue, so that smaller ones can't starve it.

The head is given the nodes that will be free soonest. They are chosen only when another job is about to pass it.
"""

import dataclasses
import math

import numpy as np

from rackfit.cluster.arrays import NO_NODES, Int64s
from rackfit.cluster.holds import FOR_QUEUE_HEAD, racks_have_hold
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import PREEMPTING, Outlook
from rackfit.cluster.record import Gathering, Record
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.demand import demand_of
from rackfit.heuristics.kernel.prices import WAITING_TIME
from rackfit.heuristics.rights import companion_of
from rackfit.heuristics.victims import Preemption, cheapest_victims


def head_before(ledger: Ledger, job_id: str, spec: Spec) -> Record | None:
    """The head of the queue, if this job must leave room for it."""
    head, ranks = ledger.queue.head(), ledger.quotas.share_ranks
    if head is None or head.id == job_id or not ledger.policy.keeps_room:
        return None
    goes_first = (-spec.priority, ranks[spec.tenant]) < (-head.spec.priority, ranks[head.spec.tenant])
    return None if goes_first else head


def is_gathering_for(ledger: Ledger, job_id: str) -> bool:
    return ledger.state.gathering is not None and ledger.state.gathering.job == job_id


def room_for_head(ledger: Ledger, head: Record) -> Gathering:
    state, topology = ledger.state, ledger.state.topology
    demand = demand_of(state, head.spec, dataclasses.replace(ledger.policy, choose_victims=cheapest_victims))
    nodes, until = NO_NODES, state.now
    when_all_have_ended = Outlook(PREEMPTING, state.now, everybody=True, companion=companion_of(state, head.spec))
    if free := demand.on_free_room(least=True):
        nodes = free.nodes
    elif isinstance(found := demand.victims(when_all_have_ended, WAITING_TIME, math.inf), Preemption):
        nodes = found.allocation.nodes
        # A job of unknown length may end at any moment, so only the known ends are sure to be waited for.
        ends = (record.ends_at for record in found.evicts if not record.spec.borrow)
        until = max((at for at in ends if at < math.inf), default=state.now)
    nodes = np.unique(nodes) if head.spec.roles else nodes
    nodes = topology.nodes_in(topology.racks_of(nodes)) if head.spec.exclusive else topology.in_order(nodes)
    return Gathering(head.id, nodes, until)


def give_up_if_taken(ledger: Ledger, nodes: Int64s) -> None:
    """Room is chosen afresh if a node in one of its racks fails, or goes to a more important job."""
    if ledger.state.gathering and racks_have_hold(ledger.state.fleet, FOR_QUEUE_HEAD, nodes):
        ledger.gather(None)
