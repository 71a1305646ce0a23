"""The running jobs that a plan may touch, each cut into pieces, and what touching each one costs."""

import math
from collections import Counter
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Bools, Int64s
from rackfit.cluster.closures import starts_on
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import DRAINED
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.heuristics.defrag.cutting import Cut, Ranks, cut_up, excluded_names, homes_among, needs_of_nodes, ranks_by
from rackfit.heuristics.defrag.goal import Footprint, Goal, Part, Rules
from rackfit.heuristics.defrag.needs import Needs, closure_in_a_move
from rackfit.heuristics.steps import move_cost, why_it_does_not_shrink, why_it_is_not_evicted, why_it_stays

TRIFLE = 1e-3  # GPU-seconds added to each job, so that even a free move or a wait is no gain
SOON_S = 300  # a job that ends within this time, or within its own restart time, is waited for
NOWHERE = -1  # the reach of a piece that needs no destination
NO_GROUP = -1

_ASKS = attrgetter("selector", "gpus_per_node", "node_gpus", "resources", "beside", "reservation")


class Fate(Enum):
    """What becomes of a job whose pieces leave."""

    MOVES = auto()  # or shrinks
    IS_EVICTED = auto()
    ENDS = auto()


class Reach(NamedTuple):
    """Where a piece may go."""

    needs: Needs
    racks: range


class Piece(NamedTuple):
    number: int
    job: int  # an index into Pieces.records
    rack: int
    ranks: Ranks
    size: int  # the room that it takes where it goes: nodes, or GPUs if it `shares`. 0: it takes none.
    reach: int  # an index into Pieces.reaches, or NOWHERE
    shares: bool = False  # it is a job on a part of one node
    group: int = NO_GROUP
    slices: int = 1


class Group(NamedTuple):
    """Pieces that move inside their domain, or else all to another."""

    pieces: list[Piece]
    footprint: Footprint


class Drop(NamedTuple):
    """A piece by which its job could shrink."""

    cost: float  # besides the job's restart
    role: int
    ranks: int


def is_ending(state: State, record: Record, by: float) -> bool:
    if record.spec.duration_s == math.inf:
        return False
    soon = state.now <= record.ends_at <= max(by, state.now + max(SOON_S, record.spec.restart_s))
    return soon and record.status == "placed" and not (record.held and record.held.has_lost)


class Pieces:
    def __init__(self, state: State, goal: Goal, rules: Rules) -> None:
        self.state, self.topology = state, state.topology
        self.everywhere = range(len(state.topology.racks))
        self.all: list[Piece] = []
        self.groups: list[Group] = []
        self.reaches: list[Reach] = []
        self.reach_numbers: dict[Reach, int] = {}
        # By job:
        self.records: list[Record] = []
        self.fates: list[Fate] = []
        self.costs: list[float] = []
        self.of_job: list[list[Piece]] = []
        # For the few jobs that have them:
        self.barred_racks: dict[int, set[int]] = {}  # those with a node that it excludes
        self.slices_in: dict[int, Counter[int]] = {}  # by rack, if it has a max_slices_per_rack
        self.ranks_to_spare: dict[int, list[int]] = {}  # by role, if it may shrink
        self.must_leave: dict[int, list[Piece]] = {}
        self.drops: dict[int, Drop] = {}  # by piece
        self.is_exact = True  # false if some job could move in ways that its pieces can't
        self._usual_reaches: dict[object, int] = {}
        self._homes: dict[tuple[int, range], list[range]] = {}
        for record in state.jobs.values():
            if record.held and record.id not in rules.pinned and (fate := self._fate_of(record, rules)):
                self._add(record, record.held, fate, rules)
        self._find_those_that_must_leave(goal)

    def reach(self, needs: Needs, racks: range) -> int:
        reach = Reach(needs, racks)
        if reach not in self.reach_numbers:
            self.reach_numbers[reach] = len(self.reaches)
            self.reaches.append(reach)
        return self.reach_numbers[reach]

    def homes(self, level: int, racks: range) -> list[range]:
        if (level, racks) not in self._homes:
            self._homes[level, racks] = homes_among(self.topology, level, racks)
        return self._homes[level, racks]

    def part_of(self, piece: Piece) -> Allocation:
        held = self.records[piece.job].held
        assert held
        return held.only(piece.ranks)

    def is_picky(self, job: int) -> bool:
        """Whether some racks in the reach of its pieces won't do."""
        return job in self.barred_racks or job in self.slices_in

    def _fate_of(self, record: Record, rules: Rules) -> Fate | None:
        state = self.state
        if is_ending(state, record, rules.by):
            return Fate.ENDS if rules.waits else None
        if record.id in rules.keep:
            return None
        if record.spec.borrow and rules.evicts:
            is_too_dear = 0 < state.settings.planning.cost_per_hour_gpu_s < move_cost(state, record)
            return None if is_too_dear or why_it_is_not_evicted(state, record) else Fate.IS_EVICTED
        return None if why_it_stays(state, record, assume_movable=rules.assume_movable) else Fate.MOVES

    def _add(self, record: Record, held: Allocation, fate: Fate, rules: Rules) -> None:
        state, topology, spec, job, first = self.state, self.topology, record.spec, len(self.records), len(self.all)
        if fate is not Fate.MOVES:
            for ranks in ranks_by(topology.rack_of[held.nodes]):
                self.all.append(
                    Piece(len(self.all), job, topology.rack_of.item(held.nodes[ranks[0]]), ranks, 0, NOWHERE)
                )
        elif _is_one_slice(topology, spec, held):
            self._add_one_piece(job, record, held, len(held.nodes), shares=False)
        elif _is_part_of_one_node(topology, spec, held):
            self._add_one_piece(job, record, held, held.gpu_count(topology), shares=True)
            self.is_exact = False
        elif spec.within >= 0 and np.ptp(
            topology.domain_of[min(spec.within, topology.rack_level)][topology.rack_of[held.nodes]]
        ):
            self.is_exact = False
            return  # it is not within one domain now, and no step may leave it so
        else:
            self._add_gang(job, record, held, rules)
        self.records.append(record)
        self.fates.append(fate)
        self.costs.append(TRIFLE if fate is Fate.ENDS else TRIFLE + move_cost(state, record))
        self.of_job.append(self.all[first:])
        if fate is Fate.MOVES:
            if (spec.exclude or spec.roles) and (names := excluded_names(spec)):
                self.barred_racks[job] = set(topology.rack_of[topology.nodes_among(names)].tolist())
                self.is_exact = False
            if spec.max_slices_per_rack and len(held.sizes) > 1:
                self.slices_in[job] = Counter(topology.rack_of[held.nodes[held.starts()]].tolist())
            if len(held.nodes) > spec.min_nodes and rules.evicts and record.id not in rules.keep_whole:
                self._add_drops(job, record, held, rules)

    def _add_one_piece(self, job: int, record: Record, held: Allocation, size: int, *, shares: bool) -> None:
        """The usual job: one slice, or a part of one node. It is as `_add_gang` would have it, but far quicker."""
        state, spec, node = self.state, record.spec, held.nodes.item(0)
        closure = closure_in_a_move(state, spec, record.started_at)
        key = _ASKS(spec), self.topology.type_of.item(node), closure, spec.reservation and spec.tenant
        if (reach := self._usual_reaches.get(key)) is None:
            reach = self._usual_reaches[key] = self.reach(needs_of_nodes(state, spec, node, closure), self.everywhere)
        self.all.append(Piece(len(self.all), job, self.topology.rack_of.item(node), slice(None), size, reach, shares))

    def _add_gang(self, job: int, record: Record, held: Allocation, rules: Rules) -> None:
        state, topology, spec = self.state, self.topology, record.spec
        groups, level, racks = cut_up(state, spec, held, closure_in_a_move(state, spec, record.started_at))
        if not rules.heeds_domains:
            level, racks = -1, self.everywhere
        node, gpus = held.nodes.item(0), held.gpu_count(topology)
        if (
            held.gpus is not None
            and not spec.exclusive
            and (held.nodes == node).all()
            and 0 < gpus < topology.gpus[node]
        ):
            ((cut,),) = groups
            self.all.append(Piece(len(self.all), job, cut.rack, cut.ranks, gpus, self.reach(cut.needs, racks), True))
            self.is_exact = False
            return
        self.is_exact &= held.gpus is None and not spec.exclusive and racks == self.everywhere
        is_first = np.zeros(len(held.nodes), np.bool_)  # of its slice
        is_first[held.starts()] = True
        for cuts in groups:
            is_group = level >= 0 and len(cuts) > 1
            home = topology.racks_around(cuts[0].rack, level) if is_group else racks
            group, first = len(self.groups) if is_group else NO_GROUP, len(self.all)
            for ranks, rack, size, needs in cuts:
                slices = int(is_first[ranks].sum()) if spec.max_slices_per_rack else 1
                self.all.append(
                    Piece(len(self.all), job, rack, ranks, size, self.reach(needs, home), False, group, slices)
                )
            if is_group:
                self.groups.append(Group(self.all[first:], footprint_of(cuts, level, racks)))

    def _add_drops(self, job: int, record: Record, held: Allocation, rules: Rules) -> None:
        """A job can shrink by a piece that is whole slices of one role."""
        state, spec = self.state, record.spec
        if why_it_does_not_shrink(state, record, assume_movable=rules.assume_movable):
            return
        roles = np.zeros_like(held.nodes) if held.roles is None else held.roles
        spare = (np.bincount(roles) - ([role.min_pods for role in spec.roles] or [spec.min_nodes])).tolist()
        slice_of, sizes = held.slice_of(), np.array(held.sizes)
        for piece in self.of_job[job]:
            of_ranks = roles[piece.ranks]
            is_whole = sizes[np.unique(slice_of[piece.ranks])].sum() == len(of_ranks)
            if is_whole and not np.ptp(of_ranks) and len(of_ranks) <= spare[of_ranks[0]]:
                cost = self.part_of(piece).gpu_count(self.topology) * state.settings.timing.regrow_s
                self.drops[piece.number] = Drop(cost + TRIFLE, int(of_ranks[0]), len(of_ranks))
                self.ranks_to_spare[job] = spare
            else:
                self.is_exact = False

    def _find_those_that_must_leave(self, goal: Goal) -> None:
        state = self.state
        drained: Bools = (state.health & DRAINED != 0) & goal.off_drained
        booked = [one.nodes for one in state.calendar.bookings if state.now < one.start <= goal.off_reserved_by]
        nodes: Int64s = np.concatenate([drained.nonzero()[0], *booked])
        ids = {record.id for record in state.jobs_on(nodes)}
        for job in (job for job, record in enumerate(self.records) if record.id in ids) if ids else ():
            record = self.records[job]
            for piece in self.of_job[job]:
                nodes = self.part_of(piece).nodes
                if drained[nodes].any() or (self.fates[job] is Fate.MOVES and _goes_first(state, record, nodes, goal)):
                    self.must_leave.setdefault(job, []).append(piece)


def _is_one_slice(topology: Topology, spec: Spec, held: Allocation) -> bool:
    """Of whole nodes, which must share a rack."""
    return held.gpus is None and len(held.sizes) == 1 and spec.slice_level == topology.rack_level and not spec.exclusive


def _is_part_of_one_node(topology: Topology, spec: Spec, held: Allocation) -> bool:
    if held.gpus is None or len(held.nodes) > 1 or spec.roles or spec.exclusive:
        return False
    return bool(held.gpus.size < topology.gpus.item(held.nodes.item(0)))


def _goes_first(state: State, record: Record, nodes: Int64s, goal: Goal) -> bool:
    """Whether a reservation that the goal is about takes any of the nodes before the job ends."""
    start = float(starts_on(state, record.spec, nodes).min())
    return start <= goal.off_reserved_by and start < record.ends_at


def footprint_of(cuts: list[Cut], level: int, racks: range) -> Footprint:
    counts = Counter((cut.needs, cut.size) for cut in cuts if cut.size)
    parts = sorted((Part(needs, size, pieces) for (needs, size), pieces in counts.items()), key=lambda part: -part.size)
    return Footprint(tuple(parts), level, racks)
