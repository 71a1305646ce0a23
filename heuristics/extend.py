"""More slices for a job that already runs: under all of its constraints, and near what it has."""

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Ints
from rackfit.cluster.job import Spec
from rackfit.cluster.occupancy import STANDBY
from rackfit.cluster.room import Room, access_of, room_for
from rackfit.cluster.state import State
from rackfit.heuristics.ask import Ask, best_worth, excluded, rooms_of
from rackfit.heuristics.place import place_best


def rooms_beside(
    state: State, spec: Spec, held: Allocation, heeds: int, *, use_spares: bool = False, use_standbys: bool = False
) -> list[Room]:
    """The room for a job that holds `held`: on its GPU type, off its own nodes, and in its own racks."""
    topology, nodes = state.topology, held.present().nodes
    if not len(nodes):
        return rooms_of(state, spec, heeds, use_standbys=use_standbys)
    access = access_of(state, spec, topology.kinds[topology.kind_of[nodes[0]]].gpu_type, heeds)
    if use_standbys and access.avoids:
        access = access._replace(avoids=access.avoids & ~STANDBY)
    room = room_for(state, access._replace(spares=0) if use_spares and access.spares else access)
    barred = [excluded(topology, spec)] * bool(spec.exclude) + [nodes] * bool(spec.gpus_per_node)
    if barred or spec.exclusive:
        home = state.occupancy.racks_of(nodes) if spec.exclusive else None
        room = room.variant(np.concatenate(barred) if barred else None, home)
    return [room]


def ask_beside(state: State, spec: Spec, others: Allocation | None, slices: int, size: int) -> Ask:
    """An ask for slices that join the `others`."""
    topology = state.topology
    ask = Ask(slices, size, 0, spec.slice_level, spec.within, spec.compact, spec.max_slices_per_rack or None)
    if others is None or not len(nodes := others.present().nodes):
        return ask
    if spec.within >= 0:
        ask = ask._replace(racks=topology.racks_around(topology.rack_of[nodes[0]], spec.within))
    if spec.max_slices_per_rack:
        first = np.maximum.reduceat(others.nodes, others.starts())  # any node of each slice that is not lost
        there = np.bincount(topology.rack_of[first[first >= 0]], minlength=len(topology.racks))
        ask = ask._replace(limit=np.maximum(spec.max_slices_per_rack - there, 0))
    return ask


def place_near(rooms: list[Room], ask: Ask, nodes: Ints) -> Allocation | None:
    """Try the domains around the last of `nodes`, from the smallest to the largest allowed."""
    if len(nodes) and ask.compact and rooms:
        topology = rooms[0].topology
        for level in range(ask.level, ask.within, -1):
            racks = topology.racks_around(topology.rack_of[nodes[-1]], level)
            if found := place_best(rooms, ask._replace(racks=racks)):
                return found
    return place_best(rooms, ask)


def most_slices(rooms: list[Room], ask: Ask) -> int:
    """How many of the ask's whole slices fit."""
    return min(ask.slices, max((int(best_worth(r.topology, ask, r.nodes).max()) >> 1 for r in rooms), default=0))
