"""Putting a solution's moves in an order in which each finds its room free.

The solution gives each moving piece a seat in a bin. Like pieces may swap seats, and that is what makes an order
possible: one hole can start a chain whose moves open more holes than they fill. So the jobs whose leaving opens seats
go first, and those that only clear room for the goal go last. When no job can go alone, some go together in an
exchange. If exchanges are not allowed, those jobs stay.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from rackfit.heuristics.defrag.pieces import Piece
from rackfit.heuristics.defrag.pruning import cost_by_rack
from rackfit.heuristics.defrag.solution import Grant, Solution

_RETRIES = 6
_OPENS_NO_SEAT = 1 << 30  # the turn of such a job
_HEAD_START = 64  # turns, for each time that a job was blocked
_SEATS_COMPARED = 64


class Ordered(NamedTuple):
    solution: Solution  # not to be changed
    units: list[list[int]]  # the jobs that go together, in turn. Several are an exchange.

    @property
    def score(self) -> tuple[int, float]:
        return self.solution.score


def in_order(wanted: Solution) -> Ordered:
    """As much of `wanted` as can be carried out. Pieces that have left it and have no place are allowed."""
    if _needs_no_order(wanted):
        return Ordered(wanted, [[job] for job in dict.fromkeys(piece.job for piece in wanted.gone.values())])
    head_start, best = Counter[int](), None
    for _ in range(1 + _RETRIES * (len(wanted.gone) < 2000)):
        sequence = _Sequence(wanted, head_start)
        merit = (
            sequence.solution.short,
            len(sequence.pending),
            sum(len(unit) for unit in sequence.units if len(unit) > 1),
        )
        if best is None or merit < best[0]:
            best = merit, Ordered(sequence.solution, sequence.units)
        if not sequence.blocked:
            break
        head_start.update(sequence.blocked)
    assert best
    return best[1]


def _needs_no_order(wanted: Solution) -> bool:
    """Whether every piece has a place, in room that is free from the start."""
    bins, arrivals = wanted.problem.bins.all, list(wanted.taken)
    for grant in wanted.grants.values():
        for seat in grant.seats:
            arrivals[seat.bin] -= seat.size
    placed = len(wanted.bin_of) + len(wanted.node_of) + sum(piece.size > 0 for piece in wanted.dropped.values())
    is_settled = placed == sum(piece.size > 0 for piece in wanted.gone.values())
    return is_settled and all(
        arrivals[one] <= bins[one].room and wanted.room(one) >= 0 for one in wanted.used_bin.values()
    )


class _Sequence:
    """Carries out `wanted` on a new solution, job by job."""

    def __init__(self, wanted: Solution, head_start: Counter[int]) -> None:
        self.wanted, self.solution, self.bins = wanted, Solution(wanted.problem), wanted.problem.bins.all
        self.units: list[list[int]] = []
        self.blocked: list[int] = []  # the jobs that would open seats, and could not go when they first all failed to
        self.pending: dict[int, list[Piece]] = defaultdict(list)  # by job
        self._leavers: dict[int, list[Piece]] = defaultdict(list)  # by rack
        self._kind: dict[int, Hashable] = {}  # by piece that needs a seat: those of one kind may swap seats
        self._seats: dict[Hashable, Counter[int]] = defaultdict(Counter)  # by kind and bin: how many are left
        self._seats_in: dict[int, dict[Hashable, tuple[int, int]]] = defaultdict(dict)  # by rack and kind: bin and size
        self._open: dict[Hashable, dict[int, None]] = defaultdict(dict)  # by kind: bins that may have the room
        self._waiting: dict[Hashable, list[tuple[float, ...]]] = defaultdict(list)  # by kind: a heap of turns
        self._ready: list[tuple[float, ...]] = []  # another
        self._nodes: dict[int, int] = {}  # the fresh shared nodes, by their numbers in `wanted`
        self._take_stock()
        self._turn = self._turns(head_start)
        self._run()
        for grant in wanted.grants.values():
            self._keep_if_free(grant)

    def _take_stock(self) -> None:
        wanted = self.wanted
        for piece in wanted.gone.values():
            self.pending[piece.job].append(piece)
            self._leavers[piece.rack].append(piece)
            one, size = wanted.bin_of.get(piece.number), piece.size
            if not size or piece.number in wanted.dropped:
                continue
            kind: Hashable = (wanted.reach_of(piece), size)
            if piece.shares or wanted.pieces.is_picky(piece.job):
                kind = piece.number
            if (node := wanted.node_of.get(piece.number)) is not None:
                if wanted.shared[node].node >= 0:
                    continue
                kind, one, size = ("node", node), wanted.shared[node].bin, 1
            self._kind[piece.number] = kind
            if one is not None:
                self._seats[kind][one] += 1
                self._seats_in[self.bins[one].rack][kind] = one, size
        for rack in self._seats_in:
            self._announce(rack)

    def _turns(self, head_start: Counter[int]) -> dict[int, tuple[float, ...]]:
        """The more seats a job's rack opens, over those that its leavers take, the sooner. Each ends in its job."""
        by_rack, costs = {}, cost_by_rack(self.wanted)
        for rack, leavers in self._leavers.items():
            seats = [
                (one, size)
                for kind, (one, size) in self._seats_in.get(rack, {}).items()
                for _ in range(self._seats[kind][one])
            ]
            opens_any = bool(seats) and sum(size for _, size in seats) > self.bins[seats[0][0]].room
            by_rack[rack] = (
                sum(piece.number in self._kind for piece in leavers) - len(seats) if opens_any else _OPENS_NO_SEAT
            )
        turns: dict[int, tuple[float, ...]] = {}
        for job, own in self.pending.items():
            turn, rack = min((by_rack[piece.rack], piece.rack) for piece in own)
            turns[job] = (turn - _HEAD_START * head_start[job] * (turn < _OPENS_NO_SEAT), costs[rack], rack, job)
        return turns

    def _run(self) -> None:
        """Those that open no seat wait until the rest are through, as the holes that they fill could start chains."""
        openers = [job for job, turn in self._turn.items() if turn[0] < _OPENS_NO_SEAT]
        self._go_alone(openers)
        self.blocked = [job for job in openers if job in self.pending]
        for job in sorted(self.blocked, key=self._turn.__getitem__) if self.wanted.problem.rules.exchanges else ():
            if job in self.pending and self._go(job, may_exchange=True):
                self._drain()
        self._go_alone(list(self.pending))

    def _go_alone(self, jobs: list[int]) -> None:
        """Waking is only a short cut: when nobody is ready, all are tried once more."""
        done = -1
        while done < len(self.units):
            done = len(self.units)
            self._waiting.clear()
            self._ready = sorted(self._turn[job] for job in jobs if job in self.pending)
            self._drain()

    def _drain(self) -> None:
        while self._ready:
            if (job := int(heapq.heappop(self._ready)[-1])) in self.pending:
                self._go(job, may_exchange=False)

    def _go(self, job: int, *, may_exchange: bool) -> bool:
        """Move the job, with whoever must leave for it if it may exchange. Or else change nothing, and let it wait."""
        solution, mark, nodes = self.solution, self.solution.mark(), len(self._nodes)
        members, seated = [job], list[tuple[Hashable, int]]()
        to_seat = self._leave(job)
        for piece in to_seat:  # it grows with the members
            kind = self._kind[piece.number]
            if self.wanted.node_of.get(piece.number) in self._nodes:
                solution.join(piece, self._nodes[self.wanted.node_of[piece.number]])
                continue
            one = self._open_seat(kind, piece, members)
            if one is None and may_exchange:
                one = self._open_by_exchange(kind, members, to_seat)
            if one is None:
                solution.undo(mark)
                self._nodes = dict(list(self._nodes.items())[:nodes]) if len(self._nodes) > nodes else self._nodes
                for taken, where in seated:
                    self._seats[taken][where] += 1
                    self._open[taken][where] = None
                heapq.heappush(self._waiting[kind], self._turn[job])
                return False
            self._seats[kind][one] -= 1
            seated.append((kind, one))
            if piece.shares:
                node = self._nodes[self.wanted.node_of[piece.number]] = solution.new_node(one)
                solution.join(piece, node)
            else:
                solution.enter(piece, one)
        self.units.append(members)
        for rack in {piece.rack: None for member in members for piece in self.pending.pop(member)}:
            self._announce(rack)
        return True

    def _leave(self, job: int) -> list[Piece]:
        """Returns its pieces that need seats."""
        solution, wanted = self.solution, self.wanted
        for piece in self.pending[job]:
            solution.leave(piece)
            if piece.group in wanted.homes:
                solution.set_home(piece.group, wanted.homes[piece.group])
            if piece.number in wanted.dropped:
                solution.drop(piece)
            elif piece.number in wanted.node_of and piece.number not in self._kind:
                solution.join(piece, wanted.node_of[piece.number])
        return sorted(
            (piece for piece in self.pending[job] if piece.number in self._kind), key=lambda piece: -piece.size
        )

    def _open_seat(self, kind: Hashable, piece: Piece, members: list[int]) -> int | None:
        """Best of all is one in a rack that the members are leaving, as no other job could have had it."""
        for rack in (own.rack for member in members for own in self.pending[member]):
            if (seat := self._seats_in.get(rack, {}).get(kind)) and self._is_open(kind, *seat):
                return seat[0]
        bins = self._open[kind]
        while bins:
            one = next(reversed(bins))
            if self._is_open(kind, one, 1 if piece.shares else piece.size):
                return one
            del bins[one]
        return None

    def _is_open(self, kind: Hashable, one: int, size: int) -> bool:
        return self._seats[kind][one] > 0 and self.solution.room(one) >= size

    def _open_by_exchange(self, kind: Hashable, members: list[int], to_seat: list[Piece]) -> int | None:
        """Take more jobs into the exchange: the leavers of the rack that has fewest, until its seat is open."""
        solution, dropped = self.solution, self.wanted.dropped

        def leavers(one: int) -> list[int]:
            left = (piece for piece in self._leavers.get(self.bins[one].rack, ()) if piece.number not in solution.gone)
            return list(
                dict.fromkeys(
                    piece.job for piece in sorted(left, key=lambda piece: -piece.size) if piece.number not in dropped
                )
            )

        seats = self._seats[kind] = +self._seats[kind]  # without the bins that have none left
        some = (one for one, _ in zip(seats, range(_SEATS_COMPARED), strict=False))
        if (one := min(some, key=lambda one: len(leavers(one)) or _OPENS_NO_SEAT, default=None)) is None:
            return None
        size = self._seats_in[self.bins[one].rack][kind][1]
        for job in leavers(one):
            if solution.room(one) < size:
                members.append(job)
                to_seat += self._leave(job)
        return one if solution.room(one) >= size else None

    def _announce(self, rack: int) -> None:
        """Wake a job for each seat that is open there."""
        for kind, (one, size) in self._seats_in.get(rack, {}).items():
            if self._is_open(kind, one, size):
                self._open[kind][one] = None
                waiting = self._waiting[kind]
                for _ in range(min(self._seats[kind][one], len(waiting))):
                    heapq.heappush(self._ready, heapq.heappop(waiting))

    def _keep_if_free(self, grant: Grant) -> None:
        solution, mark = self.solution, self.solution.mark()
        for seat in grant.seats:
            if solution.room(seat.bin) < seat.size:
                solution.undo(mark)
                return
            solution.take(seat.bin, seat.size)
        solution.grant(grant)


def by_payoff(ordered: Ordered) -> list[list[int]]:
    """The units again, with the cheapest room won first, so that a plan that is stopped early has done the best part.

    A unit still comes after those that made room for it.
    """
    solution, units = ordered
    bins, costs = solution.problem.bins.all, cost_by_rack(solution)
    left: dict[int, list[int]] = defaultdict(list)  # by rack: the units that have left it so far
    arrived, opened, needs = Counter[int](), set[int](), list[list[int]]()
    for number, unit in enumerate(units):
        own = [piece for job in unit for piece in solution.pieces.of_job[job] if piece.number in solution.gone]
        needs.append([])
        for piece in own:
            one, node = solution.bin_of.get(piece.number), solution.node_of.get(piece.number)
            if one is not None:
                arrived[one] += piece.size
            elif node is not None and solution.shared[node].node < 0:
                one = solution.shared[node].bin
                arrived[one] += node not in opened
                opened.add(node)
            if one is not None and arrived[one] > bins[one].room:
                needs[number] += left[bins[one].rack]
        for rack in {piece.rack for piece in own}:
            left[rack].append(number)
    racks = sorted(
        {bins[seat.bin].rack for grant in solution.grants.values() for seat in grant.seats},
        key=lambda rack: (costs[rack], rack),
    )
    return [
        units[number]
        for number in _after_their_needs([*(n for rack in racks for n in left[rack]), *range(len(units))], needs)
    ]


def _after_their_needs(wanted: Iterable[int], needs: list[list[int]]) -> list[int]:
    done: dict[int, None] = {}
    for start in wanted:
        stack = [start]
        while stack:
            if missing := [one for one in needs[stack[-1]] if one not in done]:
                stack += reversed(missing)
            else:
                done[stack.pop()] = None
    return list(done)
