"""Keeping room for the job at the head of the queue, so that smaller ones can't starve it.

The head is given the nodes that will be free soonest. They are chosen only when another job is about to pass it.
"""

import math

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import NONE, Ints
from rackfit.cluster.job import Spec
from rackfit.cluster.occupancy import GATHERED
from rackfit.cluster.record import Gathering, Record
from rackfit.cluster.room import NOBODY
from rackfit.cluster.state import State
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.ask import ask_of, rooms_of
from rackfit.heuristics.place import place_best
from rackfit.heuristics.prices import stays_in_quota, waits
from rackfit.heuristics.victims import preempt


def head_before(ledger: Ledger, job_id: str, spec: Spec) -> Record | None:
    """The head of the queue, if this job must leave room for it."""
    state, head = ledger.state, ledger.waiters.head()
    if head is None or head.id == job_id or spec.priority > head.spec.priority:
        return None
    if stays_in_quota(state, spec, spec.min_nodes) and stays_in_quota(state, head.spec, head.spec.min_nodes) is False:
        return None
    return head


def missing_gathering(state: State, head: Record | None) -> Gathering | None:
    """The room to gather for `head`, unless that is being done already."""
    if head is None or (state.gathering and state.gathering.job == head.id):
        return None
    rooms, ask = rooms_of(state, head.spec, NOBODY), ask_of(head.spec, head.spec.min_nodes)
    nodes, until = NONE, state.now
    if free := place_best(rooms, ask):
        nodes = free.nodes
    elif found := preempt(rooms, ask, waits(state)):
        nodes, jobs = found.allocation.nodes, state.columns()
        ends_at = jobs.ends_at[found.evicts]
        # A job of unknown length may end at any moment, so only the known ends are sure to be waited for.
        until = float(ends_at[(ends_at < math.inf) & (jobs.borrow[found.evicts] == 0)].max(initial=state.now))
    if head.spec.exclusive:
        nodes = state.topology.nodes_in(state.occupancy.racks_of(nodes))
    return Gathering(head.id, Allocation(np.sort(nodes), (len(nodes),)), until)


def intrudes(state: State, nodes: Ints) -> bool:
    """Whether any of the nodes is in a rack where room is being gathered."""
    if state.gathering is None:
        return False
    occupancy = state.occupancy
    return bool((occupancy.kept[state.topology.nodes_in(occupancy.racks_of(nodes))] & GATHERED).any())


def give_up_if_taken(ledger: Ledger, nodes: Ints) -> None:
    """Room that fails, or that a more important job takes, is chosen afresh."""
    if intrudes(ledger.state, nodes):
        ledger.gather(None)
