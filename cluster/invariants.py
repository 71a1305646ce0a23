"""A slow, plain recount of everything that State keeps up to date. Tests run it after each command."""

from collections import Counter

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.job_table import tally_weight
from rackfit.cluster.occupancy import STANDBY
from rackfit.cluster.record import Record
from rackfit.cluster.room import Room
from rackfit.cluster.state import State

_Gpu = tuple[int, int]


def check(state: State) -> None:
    """Raise AssertionError unless records, arrays and cached counts all agree."""
    topology, occupancy = state.topology, state.occupancy
    held: dict[_Gpu, int] = {}
    leaving: dict[_Gpu, int] = {}
    tally = np.zeros(topology.size, np.int32)
    for record in state.jobs.values():
        number, handover = state.number_of[record.id], record.handover
        assert state.records[number] is record
        mine = record.held.united(handover.target) if record.held and handover and handover.target else record.held
        for layer, allocation in ((held, mine), (leaving, handover.leaving if handover else None)):
            for gpu in _gpus(state, allocation):
                assert gpu not in layer, f"GPU {gpu} has two owners"
                layer[gpu] = number
            if allocation:
                np.add.at(tally, allocation.present().nodes, tally_weight(record.spec))
        _check_shape(state, record)
    for array, layer in ((occupancy.held, held), (occupancy.leaving, leaving)):
        found = {(n, g): int(array[n, g]) for n in range(topology.size) for g in range(topology.gpus[n]) if array[n, g]}
        assert found == layer, "the owner arrays differ from the records"
    for record in state.jobs.values():
        assert record.awaiting == state.must_wait(record.id, record.spec, record.held), f"{record.id}: awaiting"
        assert record.awaiting or leaving.keys().isdisjoint(_gpus(state, record.held)), f"{record.id} did not wait"
    busy = Counter(node for node, _ in held.keys() | leaving.keys())
    idle = [0 if occupancy.health[n] else topology.gpus[n] - busy[n] for n in range(topology.size)]
    assert occupancy.idle.tolist() == idle, "idle GPUs"
    assert (occupancy.tally == tally).all(), "tallies"
    standbys = [node for standby in state.standbys.held.values() for node in standby.nodes.tolist()]
    assert sorted(standbys) == (occupancy.kept & STANDBY).nonzero()[0].tolist(), "standbys"
    assert not occupancy.health[standbys].any(), "a standby is unwell"
    assert all(record.spec.borrow for record in state.records_of(occupancy.held[standbys])), "a standby is in use"
    plan = state.applying
    fenced = [*plan.keeps, *(path for step in plan.pending + plan.moving for path in step.clears)] if plan else []
    assert occupancy.fenced.tolist() == [fenced.count(rack.path) for rack in topology.racks], "fences"
    for tenant in state.settings.quota_gpus:
        theirs = (record for record in state.jobs.values() if record.spec.tenant == tenant)
        assert state.tenant_gpus[tenant] == sum(len(_gpus(state, record.held)) for record in theirs), "quota use"
    for access, room in state.cache.get(Room, {}).items():
        room.catch_up()
        fresh = Room(state, access)
        for name in ("nodes", "score", "snug"):
            assert np.array_equal(getattr(room, name), getattr(fresh, name)), f"cached {name} of {access}"


def _gpus(state: State, allocation: Allocation | None) -> list[_Gpu]:
    if allocation is None:
        return []
    return [
        (node, int(gpu))
        for rank, node in enumerate(allocation.nodes.tolist())
        if node != LOST
        for gpu in (range(state.topology.gpus[node]) if allocation.gpus is None else allocation.gpus[rank])
    ]


def _check_shape(state: State, record: Record) -> None:
    if not (held := record.held):
        return
    topology, spec = state.topology, record.spec
    assert sum(held.sizes) == len(held.nodes) and held.has_lost == (LOST in held.nodes)
    assert spec.min_nodes <= len(held.nodes) <= spec.nodes, f"{record.id} is a partial gang"
    nodes = held.present().nodes.tolist()
    assert len(set(nodes)) == len(nodes), f"{record.id} has a node twice"
    for index in range(len(held.sizes)):
        paths = {topology.path_of(n)[: spec.slice_level + 1] for n in held.only(held.ranks(index)).present().nodes}
        assert len(paths) <= 1, f"slice {index} of {record.id} has left its domain"
