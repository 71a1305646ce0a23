"""The remedy for one damaged slice: that which loses least, and on a tie the first in the order of Action."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.arrays import Bools, Ints
from rackfit.cluster.occupancy import DOWN
from rackfit.cluster.record import Record
from rackfit.cluster.room import NOBODY
from rackfit.cluster.state import State
from rackfit.heuristics.ask import Ask
from rackfit.heuristics.extend import ask_beside, place_near, rooms_beside
from rackfit.heuristics.place import place_best
from rackfit.heuristics.victims import Preemption, preempt_for

Action = Literal["swap", "reclaim", "move", "preempt", "shrink", "degraded"]


class Remedy(NamedTuple):
    action: Action
    ranks: Ints | None = None  # of the job: those that get other nodes
    nodes: Allocation | None = None
    preemption: Preemption | None = None


def failed_ranks(state: State, record: Record) -> Bools:
    """Ranks whose node is down or lost, or is promised by a job that never left it."""
    held, occupancy = record.held, state.occupancy
    assert held
    if not state.topology.size:
        return np.ones(len(held.nodes), np.bool_)
    failed: Bools = (occupancy.health[held.nodes] & DOWN).view(np.bool_)
    if record.awaiting:
        failed |= state.columns().stuck[state.awaited(record.id, record.spec, held)].any(axis=1)
    return failed | (held.nodes == LOST) if held.has_lost else failed


def remedy(state: State, record: Record, index: int, failed: Bools, spare_nodes: int) -> Remedy:
    """`failed` is indexed by the job's rank. By shrinking, the job can give up `spare_nodes`."""
    held, spec, topology = record.held, record.spec, state.topology
    assert held
    span, allowed = held.ranks(index), state.settings.remedies
    ranks = failed[span].nonzero()[0] + span.start
    present = held.only(span).present().nodes if held.has_lost else held.nodes[span]
    stand_ins = None
    if len(present):
        spare_rooms = rooms_beside(state, spec, held, NOBODY, use_spares=True, use_standbys=True)
        racks = topology.racks_around(topology.rack_of[present[0]], spec.slice_level)
        stand_ins = Ask(1, len(ranks), 0, spec.slice_level, racks=racks)
        if "swap" in allowed and (nodes := place_best(spare_rooms, stand_ins)):
            return Remedy("swap", ranks, nodes)

    whole = np.arange(span.start, span.stop)
    others = held.only_slices(np.arange(len(held.sizes)) != index) if len(held.sizes) > 1 else None
    rooms, slot = rooms_beside(state, spec, held, NOBODY), ask_beside(state, spec, others, 1, len(whole))
    options: list[tuple[float, int, Remedy]] = []
    nodes = place_near(rooms, slot, present) if "move" in allowed else None
    if state.standbys.held and not nodes:
        rooms = rooms_beside(state, spec, held, NOBODY, use_standbys=True)
        nodes = place_near(rooms, slot, present) if "move" in allowed else None
    if nodes:
        return Remedy("move", whole, nodes)
    # Where preempting is not allowed, it asks as a job that outranks nobody.
    asker = spec if "preempt" in allowed else dataclasses.replace(spec, priority=-(2**40), tenant="")
    reclaims = "reclaim" in allowed and not spec.borrow
    if stand_ins and (found := preempt_for(state, asker, 0, spare_rooms, stand_ins, repair=reclaims)):
        options.append(_by_preemption(state, record, found, ranks, in_place=True))
    if {"move", "preempt"}.intersection(allowed) and (
        found := preempt_for(state, asker, 0, rooms, slot, repair=reclaims)
    ):
        options.append(_by_preemption(state, record, found, whole, in_place=False))
    if len(whole) <= spare_nodes:
        gpus = state.held_gpus(record)
        loss = gpus * len(whole) / len(held.nodes) * state.settings.timing.regrow_s + gpus * spec.restart_s
        options.append((loss, 5, Remedy("shrink", whole)))
    options = [option for option in options if option[2].action in allowed]
    return min(options, key=lambda option: option[:2])[2] if options else Remedy("degraded")


def _by_preemption(
    state: State, record: Record, found: Preemption, ranks: Ints, *, in_place: bool
) -> tuple[float, int, Remedy]:
    """Its loss is the victims' work, and the damaged gang's wait for the slowest of them."""
    jobs, victims = state.columns(), [*found.evicts, *found.shrinks]
    awaited = state.occupancy.owners(state.occupancy.leaving, found.allocation)
    wait_s = max(jobs.grace_s[victims].max(initial=0), jobs.grace_s[awaited].max())
    loss = round(found.cost_gpu_s + state.held_gpus(record) * wait_s)
    action: Action
    if victims and not jobs.borrow[victims].all():
        action, order = "preempt", 3 if in_place else 4
    elif in_place:
        action, order = "reclaim" if victims else "swap", 1
    else:
        action, order = "move", 2
    return loss, order, Remedy(action, ranks, found.allocation, found)


def damaged_jobs(state: State) -> list[Record]:
    """The jobs that sit on a node which is down or lost."""
    occupancy = state.occupancy
    on_down_nodes = state.records_of(occupancy.held[occupancy.health & DOWN != 0])
    return on_down_nodes + [record for record in state.jobs.values() if record.held and record.held.has_lost]
