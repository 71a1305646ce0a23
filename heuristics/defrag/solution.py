"""Where everything ends up: which pieces leave, where each goes, and where the goal's room is.

It counts room and cost as it is changed, and any change can be undone. It says nothing of the order of the moves.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from rackfit.heuristics.defrag.bins import SharedNode
from rackfit.heuristics.defrag.bundles import NO_BUNDLE
from rackfit.heuristics.defrag.goal import Footprint
from rackfit.heuristics.defrag.pieces import TRIFLE, Piece
from rackfit.heuristics.defrag.problem import Problem


class Seat(NamedTuple):
    bin: int
    reach: int
    size: int


class Grant(NamedTuple):
    """The room for one of the things that the goal wants."""

    want: int
    way: Footprint
    home: range
    seats: tuple[Seat, ...]


class _Holes:
    """Bins, or shared nodes, by the reaches that they serve and the room that they have."""

    def __init__(self, widest: int) -> None:
        self.room: dict[int, int] = defaultdict(int)
        self.by_reach: dict[int, list[dict[int, None]]] = defaultdict(lambda: [{} for _ in range(widest + 1)])

    def set(self, one: int, serves: tuple[int, ...], room: int) -> None:
        if (before := self.room[one]) != room:
            self.room[one] = room
            for reach in serves:
                by_room = self.by_reach[reach]
                by_room[before].pop(one, None)
                if room:
                    by_room[room][one] = None

    def tightest(self, reach: int, size: int, will_do: Callable[[int], bool]) -> int | None:
        for some in self.by_reach[reach][size:]:
            for one in reversed(some):
                if will_do(one):
                    return one
        return None


class Solution:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.pieces, bins = problem, problem.pieces, problem.bins
        self.cost = 0.0
        self.gone: dict[int, Piece] = {}  # by number
        self.bin_of: dict[int, int] = {}  # by piece
        self.node_of: dict[int, int] = {}  # by piece that shares: an index into `shared`
        self.dropped: dict[int, Piece] = {}  # those of the gone by which their jobs shrink
        self.homes: dict[int, range] = {}  # by group that leaves its domain
        self.grants: dict[int, Grant] = {}  # by a number of no meaning
        self.granted = [0] * len(problem.goal.wants)
        self.gone_of_job = Counter[int]()
        self.dropped_of_job = Counter[int]()
        self.staying = [len(together) for together in problem.bundles.pieces]  # by bundle, with any who joined it
        self.used_bin: dict[int, int] = {}  # by rack, if any of its room is taken
        self.shared = list(bins.shared)
        self.taken = [0] * len(bins.all)
        self._free, self._allowed = [one.free for one in bins.all], [one.allowed for one in bins.all]
        self._taken_gpus = Counter[int]()
        self._taken_amounts: dict[int, Any] = defaultdict(int)
        self._slices_in = {job: counts.copy() for job, counts in self.pieces.slices_in.items()}
        self._log: list[tuple[Any, ...]] = []  # for each change: a function that undoes it, and its arguments
        self._grant_numbers = 0
        self.holes, self._gpu_holes = _Holes(problem.state.topology.widest), _Holes(problem.state.topology.most_gpus)
        for number in reversed(range(len(bins.all))):
            self.holes.set(number, bins.all[number].serves, bins.all[number].room)
        for number in reversed(range(len(self.shared))):
            self._gpu_holes.set(number, self.shared[number].serves, self.shared[number].gpus)

    # Reading

    @property
    def stuck(self) -> list[int]:
        """The jobs that are still where they must not be."""
        return [job for job, own in self.pieces.must_leave.items() if any(p.number not in self.gone for p in own)]

    @property
    def short(self) -> int:
        """How much of the goal is missed, by its weights."""
        goal = self.problem.goal
        missing = sum(want.weight * (want.times - got) for want, got in zip(goal.wants, self.granted, strict=True))
        return missing + goal.stuck_weight * len(self.stuck)

    @property
    def score(self) -> tuple[int, float]:
        """The lower the better."""
        return self.short, round(self.cost, 4)

    @property
    def is_within_budget(self) -> bool:
        """The trifles must not break a budget that is met exactly."""
        return self.cost <= self.problem.goal.budget_gpu_s + TRIFLE * (len(self.gone) + len(self.dropped)) + 1e-6

    def room(self, number: int) -> int:
        """What a bin has left. It is negative if more has been taken than is there."""
        one = self.problem.bins.all[number]
        if self.used_bin.get(one.rack, number) != number:
            return 0
        return max(min(self._free[number], self._allowed[number], one.most), 0) - self.taken[number]

    def reach_of(self, piece: Piece) -> int:
        if piece.group in self.homes:
            return self.pieces.reach(self.pieces.reaches[piece.reach].needs, self.homes[piece.group])
        return piece.reach

    def may_enter(self, piece: Piece, rack: int) -> bool:
        pieces, job = self.pieces, piece.job
        if job in pieces.barred_racks and rack in pieces.barred_racks[job]:
            return False
        return (
            job not in self._slices_in
            or self._slices_in[job][rack] + piece.slices <= pieces.records[job].spec.max_slices_per_rack
        )

    def may_drop(self, piece: Piece) -> bool:
        """For a piece that has left. In one step a job shrinks or moves, not both."""
        pieces, job = self.pieces, piece.job
        if not (drop := pieces.drops.get(piece.number)) or piece.group in self.homes:
            return False
        own = pieces.of_job[job]
        others = (pieces.drops[p.number] for p in own if p.number in self.dropped)
        has_moved = any(p.number in self.bin_of for p in own)
        return (
            not has_moved
            and drop.ranks + sum(d.ranks for d in others if d.role == drop.role)
            <= pieces.ranks_to_spare[job][drop.role]
        )

    def hole_for(self, reach: int, size: int, piece: Piece | None = None, but: Collection[int] = ()) -> int | None:
        """The tightest bin with the room, in none of the racks `but`."""
        bins = self.problem.bins.all
        return self.holes.tightest(
            reach, size, lambda one: bins[one].rack not in but and (not piece or self.may_enter(piece, bins[one].rack))
        )

    def node_for(self, piece: Piece, but: Collection[int] = ()) -> int | None:
        """The fullest shared node that takes it, other than one that is being freed."""
        asked = self.pieces.reaches[piece.reach].needs.amounts

        def will_do(number: int) -> bool:
            node = self.shared[number]
            if node.rack in but or not self.may_enter(piece, node.rack):
                return False
            if node.bundle != NO_BUNDLE and any(
                p.number in self.gone for p in self.problem.bundles.pieces[node.bundle]
            ):
                return False
            return not asked or bool((node.amounts - self._taken_amounts[number] >= asked).all())

        return self._gpu_holes.tightest(piece.reach, piece.size, will_do)

    # Changing

    def mark(self) -> int:
        return len(self._log)

    def undo(self, mark: int) -> None:
        """Back to how it was at the mark."""
        log, self._log = self._log, []  # what undoing logs is thrown away
        while len(log) > mark:
            function, *arguments = log.pop()
            function(*arguments)
        self._log = log

    def on_undo(self, function: Callable[..., object], *arguments: object) -> None:
        """For a caller's own change that must be undone with the solution's."""
        self._log.append((function, *arguments))

    def leave(self, piece: Piece, sign: int = 1) -> None:
        """With the sign -1, here and below, the change is taken back."""
        job = piece.job
        if sign > 0:
            self.gone[piece.number] = piece
        else:
            del self.gone[piece.number]
        self.gone_of_job[job] += sign
        if self.gone_of_job[job] == (sign > 0):
            self.cost += sign * self.pieces.costs[job]
        if job in self._slices_in:
            self._slices_in[job][piece.rack] -= sign * piece.slices
        self._count_out(self.problem.bundles.of_piece[piece.number], piece.rack, sign)
        self._log.append((self.leave, piece, -sign))

    def take(self, number: int, size: int) -> None:
        """Some of a bin's room; or if the size is negative, give that back."""
        rack = self.problem.bins.all[number].rack
        self.taken[number] += size
        if self.taken[number]:
            self.used_bin[rack] = number
        else:
            del self.used_bin[rack]
        self._recount(rack)
        self._log.append((self.take, number, -size))

    def enter(self, piece: Piece, number: int, sign: int = 1) -> None:
        self.take(number, sign * piece.size)
        if sign > 0:
            self.bin_of[piece.number] = number
        else:
            del self.bin_of[piece.number]
        if piece.job in self._slices_in:
            self._slices_in[piece.job][self.problem.bins.all[number].rack] += sign * piece.slices
        self._log[-1] = (self.enter, piece, number, -sign)

    def new_node(self, number: int) -> int:
        """A node of a bin, for sharing. It takes the bin's room while any piece is on it."""
        self.shared.append(self.problem.bins.fresh_node(number))
        return len(self.shared) - 1

    def join(self, piece: Piece, number: int, sign: int = 1) -> None:
        """Onto a shared node."""
        node: SharedNode = self.shared[number]
        before, mark = self._taken_gpus[number], self.mark()
        self._taken_gpus[number] = after = before + sign * piece.size
        if asked := self.pieces.reaches[piece.reach].needs.amounts:
            self._taken_amounts[number] = self._taken_amounts[number] + sign * np.array(asked)
        is_fresh = node.node < 0
        if is_fresh and not (before and after):
            self.take(node.bin, sign)
        if node.bundle != NO_BUNDLE:
            self._count_out(node.bundle, node.rack, -sign)
        self._gpu_holes.set(number, node.serves, 0 if is_fresh and not after else node.gpus - after)
        if sign > 0:
            self.node_of[piece.number] = number
        else:
            del self.node_of[piece.number]
        self._log[mark:] = [(self.join, piece, number, -sign)]

    def drop(self, piece: Piece, sign: int = 1) -> None:
        if sign > 0:
            self.dropped[piece.number] = piece
        else:
            del self.dropped[piece.number]
        self.dropped_of_job[piece.job] += sign
        self.cost += sign * self.pieces.drops[piece.number].cost
        self._log.append((self.drop, piece, -sign))

    def set_home(self, group: int, home: range | None) -> None:
        self._log.append((self.set_home, group, self.homes.pop(group, None)))
        if home is not None:
            self.homes[group] = home

    def unsettle(self, piece: Piece) -> None:
        """It has left, and now has no place to go."""
        if piece.number in self.bin_of:
            self.enter(piece, self.bin_of[piece.number], -1)
        elif piece.number in self.node_of:
            self.join(piece, self.node_of[piece.number], -1)
        elif piece.number in self.dropped:
            self.drop(piece, -1)

    def grant(self, grant: Grant) -> None:
        """The caller has taken its seats."""
        self._grant_numbers += 1
        self._set_grant(self._grant_numbers, grant, 1)

    def revoke(self, number: int) -> None:
        grant = self.grants[number]
        self._set_grant(number, grant, -1)
        for seat in grant.seats:
            self.take(seat.bin, -seat.size)

    def _set_grant(self, number: int, grant: Grant, sign: int) -> None:
        if sign > 0:
            self.grants[number] = grant
        else:
            del self.grants[number]
        self.granted[grant.want] += sign
        self._log.append((self._set_grant, number, grant, -sign))

    def _count_out(self, bundle: int, rack: int, sign: int) -> None:
        """One fewer, or one more, stays in the bundle. Its nodes are free while none does."""
        self.staying[bundle] -= sign
        if self.staying[bundle] == (sign < 0):
            bins, index = self.problem.bins, bundle - self.problem.bundles.first[rack]
            for number in bins.in_rack[rack]:
                self._free[number] += sign * bins.all[number].frees[index]
                self._allowed[number] += sign * bins.all[number].allows[index]
            self._recount(rack)

    def _recount(self, rack: int) -> None:
        bins = self.problem.bins
        for number in bins.in_rack[rack]:
            self.holes.set(number, bins.all[number].serves, max(self.room(number), 0))
