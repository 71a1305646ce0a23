"""A plan in the making: the option taken in each rack, and the bin that each leaving piece goes to.

The board enforces every constraint, whoever chooses the options. So whatever stands on it is a valid plan.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from rackfit.heuristics.defrag.options import Goal, Option
from rackfit.heuristics.defrag.scene import Piece, Scene

_NODES = attrgetter("nodes")


class Move(NamedTuple):
    piece: Piece
    rack: int
    shared: int = -1  # the bin of a shared node; from len(Scene.capacity) up, one that the plan opens


class Outcome(NamedTuple):
    progress: int
    cost: float
    moves: list[Move]  # jobs move in the order of their first piece here
    waits: list[Piece]
    racks: list[int]  # where the slots are
    chained: bool = False  # a move may use nodes that an earlier one frees

    @property
    def merit(self) -> tuple[int, float]:
        """Higher is better."""
        return self.progress, -round(self.cost, 6)


class Board:
    def __init__(self, scene: Scene, goal: Goal) -> None:
        self.scene, self.goal = scene, goal
        self.chosen: dict[int, Option] = {}  # by rack
        self.where: dict[int, int] = {}  # by piece: its bin
        self.slots = self.odd = 0
        self.cost = 0.0
        self._outcome: Outcome | None = None
        self.paid: dict[int, int] = defaultdict(int)  # by gang: the options that move it
        self.left = [0] * len(scene.capacity)  # by bin
        self.rack_of, self.serves = list(scene.bin_rack), list(scene.serves)
        self._slices_sent: dict[tuple[int, int], int] = defaultdict(int)
        widest = max(scene.topology.widest, scene.topology.most_gpus)
        # By reach and whether the bins are shared nodes, then by the room left: the bins, oldest first.
        self._bins: dict[int, list[dict[int, None]]] = defaultdict(lambda: [{} for _ in range(widest + 1)])
        for one in reversed(range(len(scene.capacity))):
            self._add_room(one, scene.capacity[one])

    @property
    def progress(self) -> int:
        return self.goal.progress(self.slots, self.odd)

    def _add_room(self, one: int, room: int) -> None:
        if room:
            before, is_node = self.left[one], one >= self.scene.racks
            self.left[one] = after = before + room
            for reach in self.serves[one]:
                by_room = self._bins[2 * reach + is_node]
                by_room[before].pop(one, None)
                if after:
                    by_room[after][one] = None

    def gain(self, option: Option) -> int:
        old, wanted = self.chosen.get(option.rack), self.goal.slots
        slots, odd = (option.slots - old.slots, option.odd - old.odd) if old else (option.slots, option.odd)
        if not odd and 0 <= slots <= wanted - self.slots:
            return slots
        return self.goal.progress(self.slots + slots, self.odd + odd) - self.progress

    def price(self, option: Option) -> float:
        """What taking it would add to the cost, or a little more."""
        old, cost = self.chosen.get(option.rack), self.scene.cost
        gangs = sum([cost[job] for job in option.gangs if not self.paid[job]]) if option.gangs else 0
        return option.cost - (old.cost if old else 0) + gangs

    def reserve(self, rack: int, option: Option | None) -> bool:
        """Take an option in place of the rack's present one, without yet finding room for its pieces."""
        scene, old = self.scene, self.chosen.get(rack)
        room = (option.bin if option else scene.capacity[rack]) - (old.bin if old else scene.capacity[rack])
        closed = old.closes if old else ()
        if self.left[rack] + room < 0:
            return False
        if option and any(self.left[one] < scene.capacity[one] for one in option.closes if one not in closed):
            return False
        self._add_room(rack, room)
        self._outcome = None
        for change, sign in ((old, -1), (option, 1)):
            if change:
                self.slots, self.odd = self.slots + sign * change.slots, self.odd + sign * change.odd
                self.cost += sign * change.cost
                for one in change.closes:
                    self._add_room(one, -sign * scene.capacity[one])
                for job in change.gangs:
                    self.paid[job] += sign
                    self.cost += sign * scene.cost[job] * (self.paid[job] == (sign > 0))
        if option:
            self.chosen[rack] = option
        elif old:
            del self.chosen[rack]
        return True

    def switch(self, rack: int, option: Option | None) -> bool:
        """Take an option and find room for its pieces, or change nothing."""
        old = self.chosen.get(rack)
        if option and option.pieces and not old and not self._has_hole_for(max(option.pieces, key=_NODES)):
            return False
        if not self.reserve(rack, option):
            return False
        sent: list[Piece] = []
        for piece in sorted(option.pieces, key=_NODES, reverse=True) if option else ():
            if piece.reach >= 0 and piece.number not in self.where:
                if not self.send(piece):
                    self.recall(sent)
                    self.reserve(rack, old)
                    return False
                sent.append(piece)
        if old:
            kept = {piece.number for piece in option.pieces} if option else ()
            self.recall(piece for piece in old.pieces if piece.number not in kept)
        return True

    def _has_hole_for(self, piece: Piece) -> bool:
        """A quick look, which spares most of the failing switches."""
        return piece.reach < 0 or piece.share > 0 or any(self._bins[2 * piece.reach][piece.nodes :])

    def may_take(self, one: int, piece: Piece) -> bool:
        scene, rack, job = self.scene, self.rack_of[one], piece.job
        if job in scene.shut and rack in scene.shut[job]:
            return False
        if job in scene.slices_in:
            there = scene.slices_in[job][rack] + self._slices_sent[job, rack]
            if there + piece.slices > scene.records[job].spec.max_slices_per_rack:
                return False
        return not scene.reaches[piece.reach].exclusive or self.left[one] == scene.capacity[one]

    def _tightest(self, piece: Piece, is_node: bool, size: int) -> int | None:
        for bins in self._bins[2 * piece.reach + is_node][size:]:
            for one in reversed(bins):
                if self.may_take(one, piece):
                    return one
        return None

    def send(self, piece: Piece, one: int | None = None) -> bool:
        """To the tightest bin that takes it, unless one is named."""
        if one is None:
            one = self._tightest(piece, bool(piece.share), piece.size)
        if one is None and piece.share and (rack := self._tightest(piece, False, 1)) is not None:
            self._add_room(rack, -1)
            one = len(self.left)
            self.left.append(0)
            self.rack_of.append(rack)
            self.serves.append(self.serves[rack])
            self._add_room(one, self.scene.fresh_gpus[rack])
        if one is None:
            return False
        self.where[piece.number] = one
        self._account(piece, one, -1)
        return True

    def recall(self, pieces: Iterable[Piece]) -> None:
        scene = self.scene
        for piece in pieces:
            if (one := self.where.pop(piece.number, None)) is not None:
                self._account(piece, one, 1)
                if one >= len(scene.capacity) and self.left[one] == scene.fresh_gpus[self.rack_of[one]]:
                    self._add_room(one, -self.left[one])
                    self._add_room(self.rack_of[one], 1)

    def _account(self, piece: Piece, one: int, sign: int) -> None:
        scene = self.scene
        self._add_room(one, sign * (scene.capacity[one] if scene.reaches[piece.reach].exclusive else piece.size))
        if piece.job in scene.slices_in:
            self._slices_sent[piece.job, self.rack_of[one]] -= sign * piece.slices

    def outcome(self) -> Outcome:
        """The cheapest racks come first, so that a plan that is stopped early has still done the best part."""
        self._outcome = self._outcome or self._read()
        return self._outcome

    def _read(self) -> Outcome:
        options = sorted(self.chosen.values(), key=lambda option: (option.cost / (option.slots or 1), option.rack))
        pieces = [piece for option in options for piece in option.pieces]
        bins = ((piece, self.where[piece.number]) for piece in pieces if piece.reach >= 0)
        moves = [Move(piece, self.rack_of[one], one if piece.share else -1) for piece, one in bins]
        cost = sum(self.scene.cost[job] for job in {piece.job for piece in pieces})
        return Outcome(self.progress, cost, moves, [piece for piece in pieces if piece.reach < 0], sorted(self.chosen))
