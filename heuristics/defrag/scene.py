"""What could move, and where to.

A piece is what moves as one: a slice, or the part of a wide slice that is in one rack. A bin is where pieces can go:
a rack, measured in nodes, or a shared node, measured in GPUs. Bins offer only what is free at the start, so moves
never depend on one another, and any order of them is valid.

A job with roles is never a piece. Its pods with no GPU are in nobody's way but an exclusive job's.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import NO_GPU
from rackfit.cluster.arrays import NO_NODES, Bools, Int64s, Ints
from rackfit.cluster.capacity import allowances, capacity_of, plain_request, suited_by_id
from rackfit.cluster.closures import leeway_in_repair
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.job import PodNeeds
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.steps import why_it_stays

_ASKS = attrgetter(
    "selector", "gpus_per_node", "node_gpus", "exclusive", "exclude", "max_slices_per_rack", "slice_level"
)
TRIFLE = 1e-3  # GPU-seconds added to each job, so that even a free move or a wait is no gain
SOON_S = 300  # a job that ends within this time, or within its own restart time, is waited for


def is_ending(state: State, record: Record) -> bool:
    if record.spec.duration_s == math.inf:
        return False
    soon = 0 <= record.ends_at - state.now <= max(SOON_S, record.spec.restart_s)
    return soon and record.status == "placed" and not (record.held and record.held.has_lost)


def companions(state: State) -> set[str]:
    """The jobs that others are beside, or wait to be. No plan moves them."""
    return {record.spec.beside.job for record in state.jobs.values() if record.spec.beside}


def _claims_with_gpus(state: State) -> Ints:
    """By node id."""
    claims: Ints = state.column("claims").astype(np.int64)
    for record in state.jobs.values():
        if record.spec.roles:
            leaving = record.handover.leaving if record.handover else None
            for pods in filter(None, (record.held, leaving)):
                assert pods.gpus is not None
                np.subtract.at(claims, pods.only(pods.gpus[:, 0] == NO_GPU).present().nodes, 1)
    return claims


class Reach(NamedTuple):
    """The bins that a piece may go to."""

    pod: PodNeeds  # without the job's `exclude`
    exclusive: bool
    racks: range


class Piece(NamedTuple):
    number: int
    job: int  # an index into Scene.records
    ranks: slice | Ints
    rack: int
    nodes: int
    reach: int  # an index into Scene.reaches; -1 for a job that is waited for, not moved
    share: int  # for a job on a part of one node: its GPUs, which is then its size
    slices: int = 1

    @property
    def size(self) -> int:
        return self.share or self.nodes


class Scene:
    def __init__(
        self, state: State, *, assume_movable: bool = False, pinned: Collection[str] = (), waits: bool = True
    ) -> None:
        self.state, self.topology = state, state.topology
        self.by_rack = state.topology.count_by_rack
        self.racks = len(state.topology.racks)
        self.records: list[Record] = []
        self.cost: list[float] = []  # by job
        self.gang: list[bool] = []  # by job: it has several pieces, which share one restart
        self.pieces: list[Piece] = []
        self.pieces_in: list[list[Piece]] = [[] for _ in range(self.racks)]
        self.reaches: list[Reach] = []
        self._like: dict[object, Piece] = {}
        self.cache: dict[object, object] = {}
        self._reach_numbers: dict[Reach, int] = {}
        self.shut: dict[int, set[int]] = {}  # by job: racks that have a node which it excludes, or that is booked
        self._racks_booked: dict[tuple[int, int], set[int]] = {}
        self.slices_in: dict[int, dict[int, int]] = {}  # by job with a limit, then rack
        stay_beside = companions(state)
        for record in state.jobs.values():
            if record.held and record.id not in pinned and not record.spec.roles:
                if is_ending(state, record):
                    if waits:
                        self._add(record, ending=True)
                elif record.id not in stay_beside and not why_it_stays(state, record, assume_movable=assume_movable):
                    self._add(record, ending=False)
        self._find_bins()

    def _add(self, record: Record, *, ending: bool) -> None:
        topology, spec, held, job = self.topology, record.spec, record.held, len(self.records)
        assert held
        count, first = len(held.nodes), held.nodes.item(0)
        everywhere = range(self.racks)
        self.records.append(record)
        self.cost.append(TRIFLE if ending else TRIFLE + held.gpu_count(topology) * spec.restart_s)
        if booked := self._booked_racks(record):
            self.shut[job] = booked
        like = (_ASKS(spec), topology.type_of.item(first), held.sizes, ending)
        if model := self._like.get(like):  # the usual case: one piece, as for an earlier job that asks alike
            rack = topology.rack_of.item(first)
            self.pieces.append(piece := Piece(len(self.pieces), job, model.ranks, rack, *model[4:]))
            self.pieces_in[rack].append(piece)
            self.gang.append(False)
            return
        parts: list[tuple[slice | Ints, int, int, range, int]] = []
        if spec.slice_level == topology.rack_level and (len(held.sizes) == 1 or spec.within == topology.rack_level):
            parts.append((slice(0, count), topology.rack_of.item(first), count, everywhere, len(held.sizes)))
        else:
            racks, start = topology.rack_of[held.nodes].tolist(), 0
            home = topology.racks_around(racks[0], spec.within) if len(held.sizes) > 1 else everywhere
            for size in held.sizes:
                own = racks[start : start + size]
                if own.count(own[0]) == size:
                    parts.append((slice(start, start + size), own[0], size, home, 1))
                else:
                    domain = topology.racks_around(own[0], spec.slice_level)
                    for rack in dict.fromkeys(own):
                        parts.append((np.flatnonzero(np.array(own) == rack) + start, rack, own.count(rack), domain, 1))
                start += size
        pod = spec.pod._replace(gpu_type=topology.gpu_type_of(first), exclude=frozenset())
        share = spec.gpus_per_node if count == 1 and not spec.exclusive else 0
        for ranks, rack, nodes, home, slices in parts:
            reach = (
                -1 if ending else self._reach_numbers.setdefault(Reach(pod, spec.exclusive, home), len(self.reaches))
            )
            if reach == len(self.reaches):
                self.reaches.append(Reach(pod, spec.exclusive, home))
            piece = Piece(len(self.pieces), job, ranks, rack, nodes, reach, share, slices)
            self.pieces.append(piece)
            self.pieces_in[rack].append(piece)
        if spec.exclude:
            self.shut[job] = booked.union(topology.rack_of[topology.nodes_among(spec.exclude)].tolist())
        if spec.max_slices_per_rack:
            self.slices_in[job] = defaultdict(int)
            for _, rack, _, _, slices in parts:
                self.slices_in[job][rack] += slices
        elif not spec.exclude and spec.slice_level == topology.rack_level and len(held.sizes) == 1:
            self._like[like] = piece
        self.gang.append(len(parts) > 1)

    def _booked_racks(self, record: Record) -> set[int]:
        """Those with a reservation that is yet to start and would evict the job, or that it would shut."""
        state = self.state
        if not state.calendar.bookings:
            return set()
        span = 0 if record.spec.exclusive else state.calendar.begun(state.now), leeway_in_repair(state, record).wary
        if span not in self._racks_booked:
            racks = (self.topology.racks_of(one.nodes).tolist() for one in state.calendar.bookings[slice(*span)])
            self._racks_booked[span] = set().union(*racks)
        return self._racks_booked[span]

    def _find_bins(self) -> None:
        state, topology = self.state, self.topology
        claims, standby = state.column("claims"), state.column("holds") & FOR_STANDBY != 0
        idle = state.column("idle_gpus")
        # By node id. A node is whole if it has GPUs, none is used outside rackfit, and it is not reserved now.
        self.whole: Bools = (topology.rack_of >= 0) & (topology.gpus > 0) & (state.column("outside_gpus") == 0)
        for booking in state.calendar.bookings[: state.calendar.begun(state.now)]:
            self.whole[booking.nodes] = False
        usable = self.whole & (state.health == 0) & ~standby
        self.free: Bools = usable & (idle == topology.gpus)
        self.claims_with_gpus = _claims_with_gpus(state)
        # By rack:
        self.claims: Ints = self.by_rack(claims + standby)  # a standby is in the way as a job would be
        self.has_exclusive: Bools = state.fleet.racks["exclusive_nodes"] > 0
        self.allowed: Ints = allowances(state)
        room = capacity_of(state, plain_request(state)).room
        shared = NO_NODES
        if any(piece.share for piece in self.pieces):
            shared = topology.in_order((usable & (state.column("guaranteed_claims") > 0) & (idle > 0)).nonzero()[0])
            shared = shared[~self.has_exclusive[topology.rack_of[shared]]]
        # Bins are numbered racks first, then shared nodes.
        self.bin_node: list[int] = [-1] * self.racks + shared.tolist()
        self.bin_of_node = {node: self.racks + i for i, node in enumerate(shared.tolist())}
        self.bin_rack: list[int] = [*range(self.racks), *topology.rack_of[shared].tolist()]
        self.capacity: list[int] = room.tolist() + idle[shared].tolist()
        least = np.full(self.racks, 255, np.uint8)
        np.minimum.at(least, topology.rack_of[self.free], topology.gpus[self.free])
        self.fresh_gpus: list[int] = least.tolist()  # by rack: of a free node that is opened for sharing

        serves: list[list[int]] = [[] for _ in self.capacity]
        suited: dict[tuple[PodNeeds, bool], Bools] = {}
        bin_rack = np.array(self.bin_rack, np.intp)
        for number, (pod, exclusive, home) in enumerate(self.reaches):
            if (pod, exclusive) not in suited:
                suits = suited_by_id(state, pod)
                racks = (self.by_rack(self.free & ~suits) == 0) & ((self.claims == 0) | (not exclusive))
                suited[pod, exclusive] = np.concatenate((racks, suits[shared] & bool(pod.gpus_per_node)))
            for one in (
                (suited[pod, exclusive] & (bin_rack >= home.start) & (bin_rack < home.stop)).nonzero()[0].tolist()
            ):
                serves[one].append(number)
        self.serves = list(map(tuple, serves))  # by bin: the reaches that it is in

    def nodes_of(self, piece: Piece) -> Int64s:
        held = self.records[piece.job].held
        assert held
        return held.nodes[piece.ranks]
