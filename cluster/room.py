"""How many nodes each rack can give to one sort of job.

A decision reads racks, not nodes. A Room holds the counts for one Access (GPU type, labels, share of a node and so on),
and when it is asked for again it recounts only the racks that have changed.
"""

import copy
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Ints, offsets
from rackfit.cluster.job import Spec
from rackfit.cluster.occupancy import ANY_FIRM, GATHERED, SEALED, STANDBY
from rackfit.cluster.state import State
from rackfit.cluster.topology import Labels

# Whose claims on room a job must heed, beyond those of running jobs.
NOBODY, PLANS, QUEUE = 0, 1, 2

BARRED = 255  # more GPUs than any node has
NO_NODE = np.iinfo(np.int64).max
_MAX_ROOMS = 96
_FIELD = 0xFFFF
_LOW_BITS = np.array([(1 << bits) - 1 for bits in range(64)], np.uint64)


class Access(NamedTuple):
    gpu_type: str
    selector: Labels = ()
    gpus_per_node: int = 0
    node_gpus: int = 0
    spares: int = 0  # nodes in each rack that it must leave
    exclusive: bool = False
    heeds: int = NOBODY
    # None: room now. A priority: room once notices are answered and lower priorities are gone.
    # "idle": room with no job at all. "ideal": the same, with every node healthy.
    outlook: float | str | None = None
    avoids: int = 0  # the kept nodes that it must leave: GATHERED, STANDBY or both
    reclaims: bool = False  # with a priority: borrowers go too, and every notice is answered


def access_of(state: State, spec: Spec, gpu_type: str, heeds: int) -> Access:
    if heeds == QUEUE and not state.gathering:
        heeds = PLANS
    if heeds == PLANS and not state.occupancy.fences:
        heeds = NOBODY
    spares = 0 if spec.borrow else state.settings.spares.per_rack
    avoids = GATHERED * (heeds == QUEUE) | STANDBY * (bool(state.standbys.held) and not spec.borrow)
    return Access(
        gpu_type, spec.selector, spec.gpus_per_node, spec.node_gpus, spares, spec.exclusive, heeds, None, avoids
    )


def room_for(state: State, access: Access) -> "Room":
    """The counts for `access`, up to date. They are valid until the state changes."""
    rooms: dict[Access, Room] = state.cache.get(Room) or state.cache.setdefault(Room, {})
    room = rooms.pop(access, None)
    if room is None:
        room = Room(state, access)
        if len(rooms) >= _MAX_ROOMS:
            del rooms[next(iter(rooms))]
    elif room.version != state.occupancy.version:
        room.catch_up()
    rooms[access] = room
    return room


def needs(state: State, access: Access) -> Ints:
    """The idle GPUs that each node must have to be of use."""
    known: dict[object, Ints] = state.cache.setdefault(needs, {})
    if (key := access[:4]) not in known:
        topology = state.topology
        gpus = np.array([kind.gpus for kind in topology.kinds], np.uint8)
        fits = topology.matching(access.gpu_type, access.selector) & (gpus >= access.gpus_per_node)
        if access.node_gpus:
            fits &= gpus == access.node_gpus
        if len(known) >= _MAX_ROOMS:
            known.clear()
        known[key] = np.where(fits, access.gpus_per_node or gpus, BARRED).astype(np.uint8)[topology.kind_of]
    return known[key]


class Room:
    """`need`, `idle` and `tally` are indexed by node; `nodes`, `score` and `snug` by rack."""

    def __init__(self, state: State, access: Access) -> None:
        self.state, self.access = state, access
        self.topology, self.occupancy = state.topology, state.occupancy
        self.need = needs(state, access)
        self.idle, self.tally = self.occupancy.idle, self.occupancy.tally
        self.home: Bools | None = None  # by rack: those of the exclusive job that is asking
        self.step = access.spares + 1
        racks, small = len(self.topology.racks), (self.topology.widest + 1) * self.step < 2**15
        self.nodes: Ints = np.zeros(racks, np.int32)
        self.score: Ints = np.zeros(racks, np.uint16 if small else np.uint32)  # least room, then most spares
        # For a job on a part of one node: least idle GPUs on a node, then fewest unused nodes.
        self.snug: Ints | None = np.zeros(racks, np.int64) if access.gpus_per_node and access.outlook is None else None
        self._slots: Ints | None = None
        self.version = self.occupancy.version
        self.recount(None)

    def catch_up(self) -> None:
        racks = self.occupancy.racks_changed_since(self.version)
        self.version, self._slots = self.occupancy.version, None
        if not isinstance(racks, set):
            self.recount(racks if racks is not None and 4 * len(racks) < 3 * len(self.nodes) else None)
        elif self.access.outlook is None and not self.access.exclusive and not self.occupancy.exclusive_jobs:
            for rack in racks:
                self._recount_one(rack)
        else:
            self.recount(np.array(sorted(racks), np.intp))

    def slots_by_size(self) -> Ints:
        """How many slices of each size fit in all racks together. Indexed by size, up to the widest rack plus one."""
        if self._slots is None:
            racks = np.bincount(self.nodes, minlength=self.topology.widest + 2)
            room = racks.nonzero()[0]
            self._slots = (room // np.arange(len(racks)).clip(1)[:, None]) @ racks[room]
        return self._slots

    def variant(self, barred: Ints | None = None, home: Ints | None = None) -> "Room":
        """A copy for one job, without the `barred` nodes, and with its `home` racks open though it is exclusive."""
        room = self._copy()
        if barred is not None:
            room.need = self.need.copy()
            room.need[barred] = BARRED
            room.recount(self.occupancy.racks_of(barred))
        if home is not None:
            room.home = np.zeros(len(self.nodes), np.bool_)
            room.home[home] = True
            room.recount(home)
        return room

    def supposing(self, racks: Ints, nodes: Ints, idle: Ints, tally: Ints, totals: Ints) -> "Room":
        """A copy in which `nodes`, which fill `racks`, have other idle GPUs and tallies, with these total marks."""
        room = self._copy()
        room.idle, room.snug = self.idle.copy(), None
        room.idle[nodes] = idle
        if self.access.gpus_per_node:  # only then are tallies read in picking nodes
            room.tally = self.tally.copy()
            room.tally[nodes] = tally
        room._store(racks, totals)
        return room

    def _copy(self) -> "Room":
        room = copy.copy(self)
        room.nodes, room.score, room._slots = self.nodes.copy(), self.score.copy(), None
        room.snug = None if self.snug is None else self.snug.copy()
        return room

    def open(self, nodes: Ints | slice, idle: Ints | None = None) -> Bools:
        """Which of the nodes suit the job and have the GPUs, before any rule about their racks."""
        if isinstance(nodes, slice):
            suits: Bools = (self.idle[nodes] if idle is None else idle) >= self.need[nodes]
        else:
            suits = (self.idle.take(nodes) if idle is None else idle) >= self.need.take(nodes)
        if self.access.avoids:
            suits &= self.occupancy.kept[nodes] & self.access.avoids == 0
        return suits

    def marks(self, nodes: Ints | slice, idle: Ints, tally: Ints) -> Ints:
        """Four counts for each node, packed 16 bits each so that one sum serves for a rack.

        From the lowest: it is open; it counts against the spares; it is both; it shuts the rack.
        """
        access = self.access
        is_open = self.open(nodes, idle)
        flags = np.zeros((*is_open.shape, 4), "<u2")
        flags[..., 0] = is_open
        kept = self.occupancy.kept[nodes] & access.avoids != 0 if access.avoids else None
        if access.spares:
            firm = tally & ANY_FIRM != 0
            flags[..., 1] = firm if kept is None else firm | kept
            if access.gpus_per_node:
                flags[..., 2] = is_open & firm
        if access.exclusive:
            flags[..., 3] = tally != 0 if kept is None else (tally != 0) | kept
        elif self.occupancy.exclusive_jobs:
            flags[..., 3] = tally >= SEALED
        return flags.view("<i8")[..., 0]

    def room(self, racks: Ints | slice, totals: Ints) -> Ints:
        """The nodes that each rack can give, from the sum of its marks."""
        room: Ints = totals & _FIELD
        if self.access.spares:
            joinable = totals >> 32 & _FIELD
            allowed = np.maximum(self.topology.width[racks] - self.access.spares - (totals >> 16 & _FIELD), 0)
            room = joinable + np.minimum(room - joinable, allowed)
        if self.access.exclusive or self.occupancy.exclusive_jobs:
            room *= (totals >> 48 == 0) if self.home is None else (totals >> 48 == 0) | self.home[racks]
        if self.access.heeds:
            room *= self.occupancy.fenced[racks] == 0
        return room

    def recount(self, racks: Ints | None) -> None:
        """Count these racks again, or all of them."""
        topology = self.topology
        if not len(self.nodes if racks is None else racks):
            return
        which = slice(None) if racks is None else racks
        plain = not (self.access.spares or self.access.exclusive or self.occupancy.exclusive_jobs)
        if plain and self.snug is None and self.access.outlook is None and (racks is None or len(racks) > 256):
            self._store(which, self._open_in(which))
            return
        nodes = slice(None) if racks is None else topology.nodes_in(racks)
        starts = offsets(topology.width[which])
        idle, tally = self._seen(nodes)
        if plain:
            totals = np.add.reduceat(self.open(nodes, idle), starts, dtype=np.int64)
        else:
            totals = np.add.reduceat(self.marks(nodes, idle, self.tally[nodes] if tally is None else tally), starts)
        self._store(which, totals)
        if self.snug is not None:
            self._recount_snug(which, nodes, starts, totals)

    def _open_in(self, racks: Ints | slice) -> Ints:
        """The open nodes of many racks. Counting the whole cluster in bits is quicker than finding their nodes."""
        bits = np.packbits(self.open(slice(None)), bitorder="little")
        words = np.concatenate((bits, np.zeros(8 - len(bits) % 8, np.uint8))).view("<u8")
        before = offsets(np.bitwise_count(words).astype(np.int64))
        edges = np.stack((self.topology.first_node[:-1][racks], self.topology.first_node[1:][racks]))
        word = edges >> 6
        up_to: Ints = before.take(word) + np.bitwise_count(words.take(word) & _LOW_BITS.take(edges & 63))
        is_open: Ints = up_to[1] - up_to[0]
        return is_open

    def _store(self, racks: Ints | slice, totals: Ints) -> None:
        self.nodes[racks] = room = self.room(racks, totals)
        spares = self.access.spares
        self.score[racks] = room * self.step + np.maximum(spares - (totals & _FIELD) + room, 0) if spares else room

    def _recount_snug(self, racks: Ints | slice, nodes: Ints | slice, starts: Ints, totals: Ints) -> None:
        assert self.snug is not None
        room, tally, takeable = self.nodes[racks], self.tally[nodes], self.open(nodes)
        unused = np.add.reduceat(takeable & (tally == 0), starts, dtype=np.int64)
        if self.access.spares:
            fresh = room - (totals >> 32 & _FIELD)
            takeable &= (tally & ANY_FIRM != 0) | (fresh > 0).repeat(self.topology.width[racks])
            unused = np.minimum(unused, fresh)
        least = np.minimum.reduceat(np.where(takeable, self.idle[nodes], BARRED), starts).astype(np.int64)
        self.snug[racks] = np.where(room > 0, least << 16 | unused, NO_NODE)

    def _recount_one(self, rack: int) -> None:
        """`recount` for the usual case, without the fixed cost of arrays indexed by rack."""
        if self.snug is not None:
            return self.recount(np.array([rack]))
        nodes = slice(*self.topology.bounds[rack : rack + 2])
        room = is_open = self.open(nodes).tobytes().count(1)
        if spares := self.access.spares:
            firm = self.tally[nodes] & ANY_FIRM
            if self.access.avoids:
                firm |= self.occupancy.kept[nodes] & self.access.avoids
            room = max(0, min(room, nodes.stop - nodes.start - spares - int(np.count_nonzero(firm))))
        if self.access.heeds and self.occupancy.fenced[rack]:
            room = 0
        self.nodes[rack] = room
        self.score[rack] = room * self.step + max(0, spares - is_open + room)
        return None

    def _seen(self, nodes: Ints | slice) -> tuple[Ints, Ints | None]:
        """Idle GPUs and tallies under this outlook. None stands for the present tallies."""
        outlook, occupancy = self.access.outlook, self.occupancy
        if outlook is None:
            return self.idle[nodes], None
        if isinstance(outlook, str):
            idle = (self.topology.gpus if outlook == "ideal" else occupancy.usable)[nodes]
            return idle, np.zeros(len(idle), np.int32)
        jobs, reclaims = self.state.columns(), self.access.reclaims

        def staying(layer: Ints, goes: Callable[[Ints | slice, float, bool], Bools]) -> Ints:
            """By node and GPU: the tally weight of a job that would still be there."""
            who = layer[nodes] if isinstance(nodes, slice) else layer.take(nodes, axis=0)
            if who.size < len(jobs.weight):
                return (jobs.weight[who] * ~goes(who, outlook, reclaims)).astype(np.int32)
            return (jobs.weight * ~goes(slice(None), outlook, reclaims)).astype(np.int32).take(who)

        stays = staying(occupancy.held, jobs.outranked)
        if occupancy.leaving_nodes:
            stays |= staying(occupancy.leaving, jobs.awaitable)
        return occupancy.idle_beside(nodes, stays != 0), reduce(np.bitwise_or, stays.T)
