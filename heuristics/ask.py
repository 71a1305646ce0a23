"""A request for slices, and what a domain is worth to it.

A domain's worth is twice the whole slices that it can take, plus one if it can take the job's smaller last slice as
well. Worths of several domains add their slices and keep at most one odd bit, and a job fits where the worth reaches
its own. So one comparison decides exactly, whatever the remainder.
"""

from typing import NamedTuple, cast

import numpy as np

from rackfit.cluster.arrays import Ints
from rackfit.cluster.job import Spec
from rackfit.cluster.occupancy import STANDBY
from rackfit.cluster.room import Room, access_of, room_for
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology


class Ask(NamedTuple):
    slices: int  # whole ones; at least 1
    size: int
    rest: int  # nodes in a smaller last slice, or 0
    level: int  # of the domain that each slice sits in
    within: int = -1
    compact: bool = True
    limit: int | Ints | None = None  # slices that a rack may take: for all, or by rack
    racks: tuple[int, int] | None = None  # the range of racks to stay in

    @property
    def worth(self) -> int:
        return 2 * self.slices + (self.rest > 0)

    @property
    def nodes(self) -> int:
        return self.slices * self.size + self.rest


def ask_of(spec: Spec, nodes: int) -> Ask:
    size = min(spec.slice, nodes)
    slices, rest = divmod(nodes, size)
    return Ask(slices, size, rest, spec.slice_level, spec.within, spec.compact, spec.max_slices_per_rack or None)


def rooms_of(
    state: State, spec: Spec, heeds: int, outlook: float | str | None = None, *, use_standbys: bool = False
) -> list[Room]:
    """A job's room on each GPU type that it may use."""
    types = state.topology.gpu_types
    rooms = []
    for gpu_type in types if spec.gpu_type is None else [spec.gpu_type] * (spec.gpu_type in types):
        access = access_of(state, spec, gpu_type, heeds)
        if use_standbys:
            access = access._replace(avoids=access.avoids & ~STANDBY)
        room = room_for(state, access if outlook is None else access._replace(outlook=outlook))
        rooms.append(room.variant(excluded(state.topology, spec)) if spec.exclude else room)
    return rooms


def excluded(topology: Topology, spec: Spec) -> Ints:
    return np.array([topology.number_of[name] for name in spec.exclude if name in topology.number_of], np.intp)


def allowed(ask: Ask, by_rack: Ints) -> Ints:
    """Counts by rack, with those outside the ask's range set to 0."""
    if ask.racks is None:
        return by_rack
    inside = np.zeros_like(by_rack)
    inside[slice(*ask.racks)] = by_rack[slice(*ask.racks)]
    return inside


def worth_of(ask: Ask, nodes: Ints, domains: Ints | slice = slice(None)) -> Ints:
    """The worth of domains of the slice level that have room for `nodes`."""
    slots = nodes // ask.size
    limit = ask.limit if ask.limit is None or isinstance(ask.limit, int) else ask.limit[domains]
    if limit is not None:
        slots = np.minimum(slots, limit)
    if not ask.rest:
        return cast(Ints, slots << 1)
    extra = nodes - slots * ask.size >= ask.rest
    worth: Ints = slots << 1 | (extra if limit is None else extra & (slots < limit))
    return worth


def added(ask: Ask, worth: Ints, starts: Ints) -> Ints:
    """The worth of each run of domains together."""
    if not ask.rest:  # there are no odd bits
        return np.add.reduceat(worth, starts, dtype=worth.dtype)
    total: Ints = np.add.reduceat(worth >> 1, starts, axis=-1, dtype=worth.dtype) << 1
    return cast(Ints, total | np.bitwise_or.reduceat(worth, starts, axis=-1) & 1)


def worth_above(topology: Topology, ask: Ask, worth: Ints, level: int) -> Ints:
    """From the worth of each slice domain, that of each domain of a higher level. Level -1 is the whole cluster."""
    if level >= ask.level:
        return worth
    return added(ask, worth, first_domains(topology, level, ask.level))


def first_domains(topology: Topology, upper: int, lower: int) -> Ints:
    """For each domain of the `upper` level, its first domain of the `lower` one."""
    return np.zeros(1, np.intp) if upper < 0 else topology.domain_of[lower][topology.first_rack[upper][:-1]]


def best_worth(topology: Topology, ask: Ask, by_rack: Ints) -> Ints:
    """The worth of each domain that the whole job could sit in, given each rack's room."""
    return worth_above(topology, ask, worth_of(ask, topology.totals(allowed(ask, by_rack), ask.level)), ask.within)


def fits(room: Room, ask: Ask) -> bool:
    return bool(best_worth(room.topology, ask, room.nodes).max() >= ask.worth)
