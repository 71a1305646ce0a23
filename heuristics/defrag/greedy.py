"""The greedy planner: whatever needs room takes the tightest hole, or else the option that makes one most cheaply.

The pieces that such an option sends away need room in turn. `depth` says for how many more turns room may be made
for them, rather than found. The whole goal is tried at depth 0 first, so chains are a last resort.

A *reach* is where a piece may go, a *bin* is the room in a rack, an *option* is a set of pieces that could leave a
rack, and a *home* is a domain that must hold all the pieces of something.
"""

from collections import Counter, defaultdict
from operator import mul
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats, run_lengths, run_starts
from rackfit.heuristics.defrag.goal import Footprint
from rackfit.heuristics.defrag.pieces import NO_GROUP, NOWHERE, TRIFLE, Fate, Piece
from rackfit.heuristics.defrag.problem import Problem
from rackfit.heuristics.defrag.pruning import prune
from rackfit.heuristics.defrag.solution import Grant, Seat, Solution

_DEPTHS = 5
_ANY_SIZE = 1 << 20
_HOMES_TRIED = 4
_OPTIONS_TRIED = 2  # for each rack and amount of room
# So many options are tried beyond depth 0, and one more for every few racks. The solver is better at chains.
_LEAST_CHAINS, _RACKS_FOR_A_CHAIN = 200, 5
_CHAINS_FOR_A_LOOK = 0.02  # an option that is passed over counts so much


class _Search(NamedTuple):
    """For room of some size in a reach."""

    reach: int
    size: int
    below: int  # the pieces that leave must be smaller than this. With 1, they are only evicted.
    depth: int  # that is left for those


def greedy(problem: Problem) -> Solution:
    """If the goal may take several racks of one gang, it is run again with that gang's restart shared among them."""
    solutions = [complete(Solution(problem))]
    seats = sum(
        want.times * sum(part.pieces for part in want.ways[0].parts) for want in problem.goal.wants if want.ways
    )
    if seats > 1 and solutions[0].gone and any(len(own) > 1 for own in problem.pieces.of_job):
        solutions.append(complete(Solution(problem), racks_sharing=seats))
    return min(solutions, key=lambda solution: solution.score)


def complete(solution: Solution, racks_sharing: int = 1) -> Solution:
    """Take it as far towards its goal as greed gets."""
    planner = Greedy(solution, racks_sharing)
    for depth in range(_DEPTHS):
        if solution.short and (not depth or planner.has_chains_left):
            planner.meet_goal(depth)
    prune(solution)
    return solution


class Greedy:
    def __init__(self, solution: Solution, racks_sharing: int = 1) -> None:
        self.solution, self.problem, self.pieces = solution, solution.problem, solution.pieces
        self._racks_sharing = racks_sharing
        self._busy: set[int] = set()  # racks in which room is being made. Sending a piece there could be a cycle.
        self._may_evict = Fate.IS_EVICTED in self.pieces.fates
        self._chains_left: float = _LEAST_CHAINS + len(self.pieces.everywhere) // _RACKS_FOR_A_CHAIN
        self._least_nodes = [min((way.nodes for way in want.ways), default=0) for want in self.problem.goal.wants]
        self._prices: Floats | None = None
        self._candidates: dict[tuple[int, int, int, bool], list[int]] = {}
        self._failed = Counter[_Search]()  # how many of its candidates, from the first, have failed

    @property
    def has_chains_left(self) -> bool:
        return self._chains_left > 0

    def meet_goal(self, depth: int) -> None:
        solution, pieces = self.solution, self.pieces
        for job in sorted(solution.stuck, key=lambda job: self._bulk(pieces.must_leave[job]), reverse=True):
            mark = solution.mark()
            if not (self._send_away(pieces.must_leave[job], depth) and solution.is_within_budget):
                solution.undo(mark)
        for number, want in enumerate(self.problem.goal.wants):
            while solution.granted[number] < want.times and self._grant(number, depth):
                pass
            if solution.granted[number] < want.times and want.times > 1 and not depth:
                self._spend_free_room(number)

    def _bulk(self, leavers: list[Piece]) -> tuple[bool, int, int]:
        """Groups are hardest to find room for, and then large pieces."""
        sizes = [0 if piece.shares else piece.size for piece in leavers]
        return leavers[0].group != NO_GROUP, max(sizes), sum(sizes)

    # What the goal wants

    def grant_free_slots(self, number: int) -> None:
        """For a want of single slots: all that need no move."""
        for way in self.problem.goal.wants[number].ways:
            while self._seat(number, way, way.racks, -1):
                pass

    def grant_by(self, option: int, number: int) -> bool:
        """For a want of single slots that has one way: the slot that this option makes, if its pieces find holes."""
        solution, (way,) = self.solution, self.problem.goal.wants[number].ways
        ((needs, size, _),), mark, one = way.parts, solution.mark(), self.problem.options.bin.item(option)
        if not self._clear(option, size, 0):
            solution.undo(mark)
            return False
        solution.take(one, size)
        solution.grant(Grant(number, way, way.racks, (Seat(one, self.pieces.reach(needs, way.racks), size),)))
        return True

    def _grant(self, number: int, depth: int) -> bool:
        """Room for one more, in the cheapest of the likeliest homes."""
        solution, want = self.solution, self.problem.goal.wants[number]
        if sum(map(mul, solution.granted, self._least_nodes)) + self._least_nodes[number] > self.problem.most_room:
            return False
        places = [(way, home) for way in want.ways for home in self.pieces.homes(way.level, way.racks)]
        if len(places) > 1:
            places = self._likeliest(places, depth + 1)
        if len(places) > 1:
            costs = {}
            for index, (way, home) in enumerate(places):
                mark = solution.mark()
                if self._seat(number, way, home, depth):
                    costs[index] = solution.cost
                solution.undo(mark)
            places = [places[min(costs, key=costs.__getitem__)]] if costs else []
        mark, most = solution.mark(), solution.cost + want.worth_gpu_s
        if places and self._seat(number, *places[0], depth) and solution.cost <= most:
            return True
        solution.undo(mark)
        return False

    def _seat(self, number: int, way: Footprint, home: range, depth: int) -> bool:
        solution, seats = self.solution, []
        for needs, size, count in way.parts:
            reach = self.pieces.reach(needs, home)
            for _ in range(count):
                if (one := self._room_for(reach, size, None, depth + 1)) is None:
                    return False
                solution.take(one, size)
                seats.append(Seat(one, reach, size))
        solution.grant(Grant(number, way, home, tuple(seats)))
        return True

    def _likeliest(self, places: list[tuple[Footprint, range]], depth: int) -> list[tuple[Footprint, range]]:
        """By the price of room for the largest pieces, and then the tightest. One is enough if it is sure to do."""
        ranks = {index: self._price_and_holes(*place, depth) for index, place in enumerate(places)}
        best = sorted((index for index in ranks if ranks[index][0] < np.inf), key=ranks.__getitem__)
        is_sure = bool(best) and ranks[best[0]][0] == 0 and len(places[best[0]][0].parts) <= 1
        return [places[index] for index in best[: 1 if is_sure else _HOMES_TRIED]]

    def _price_and_holes(self, way: Footprint, home: range, depth: int) -> tuple[float, int]:
        if not way.parts:
            return 0, 0
        needs, size, count = way.parts[0]
        reach = self.pieces.reach(needs, home)
        by_room = self.solution.holes.by_reach[reach]
        holes = sum(len(bins) * (room // size) for room, bins in enumerate(by_room[size:], size))
        if holes >= count:
            return 0, holes
        return self._price_of_more(reach, size, count - holes) if depth else np.inf, holes

    def _price_of_more(self, reach: int, size: int, count: int) -> float:
        """Of the options that would give so many more holes, if all who leave found room. It is over 0."""
        options, seats_in, price = self.problem.options, dict[int, int](), 0.0
        for option in self._options_for(reach, size, _ANY_SIZE):
            rack, one = options.rack.item(option), options.bin.item(option)
            had = seats_in.get(rack, max(self.solution.room(one), 0) // size)
            if (more := (options.room.item(option) - self.solution.taken[one]) // size - had) > 0:
                assert self._prices is not None
                seats_in[rack], count, price = had + more, count - more, price + self._prices.item(option)
                if count <= 0:
                    return price + TRIFLE
        return np.inf

    def _spend_free_room(self, number: int) -> None:
        """One free slot, given up, may hold the pieces of several racks. Whatever does not pay is undone."""
        solution, options, want = self.solution, self.problem.options, self.problem.goal.wants[number]
        touched, bins = {piece.rack for piece in solution.gone.values()}, self.problem.bins.all
        free = [
            key
            for key, grant in solution.grants.items()
            if grant.want == number and len(grant.seats) == 1 and bins[grant.seats[0].bin].rack not in touched
        ]
        best, best_mark = solution.granted[number], solution.mark()
        alike = defaultdict(list)
        for key in free:
            alike[solution.grants[key].seats[0][1:]].append(key)
        for (reach, size), own in alike.items():
            like = solution.grants[own[0]]
            for option in self._options_for(reach, size, size):
                one, mark = options.bin.item(option), solution.mark()
                if solution.granted[number] == want.times or options.room.item(option) - solution.taken[one] < size:
                    continue
                if not (cleared := self._may_find_a_hole(option) and self._clear(option, size, 0)):
                    solution.undo(mark)
                    if own and sum(0 if piece.shares else piece.size for piece in options.pieces_of(option)) < size:
                        solution.revoke(own[-1])
                        if cleared := self._clear(option, size, 0) and solution.is_within_budget:
                            own.pop()
                if not (cleared and solution.is_within_budget):
                    solution.undo(mark)
                    continue
                solution.take(one, size)
                solution.grant(like._replace(seats=(Seat(one, reach, size),)))
                if solution.granted[number] > best:
                    best, best_mark = solution.granted[number], solution.mark()
            solution.undo(best_mark)

    # Finding and making room

    def _room_for(self, reach: int, size: int, piece: Piece | None, depth: int) -> int | None:
        """A bin that now has the room. `piece` is None for the goal's own. Evicting makes no chain any longer."""
        one = self.solution.hole_for(reach, size, piece, self._busy)
        if one is None and piece and not piece.shares and self._may_evict:
            one = self._make_room(_Search(reach, size, 1, 0), piece)
        if one is None and depth > 0:
            # A piece sends only smaller ones away, or a chain would get nowhere.
            one = self._make_room(_Search(reach, size, size if piece else _ANY_SIZE, depth - 1), piece)
        return one

    def _make_room(self, search: _Search, piece: Piece | None) -> int | None:
        """An option that has failed is not tried again, as room only gets scarcer, unless that is undone."""
        solution, options, candidates = (
            self.solution,
            self.problem.options,
            self._options_for(*search[:3], search.depth > 0),
        )
        is_chain = search.below > 1 and (search.depth > 0 or bool(self._busy))
        first, found = self._failed[search], None
        failed = first
        for index in range(first, len(candidates)):
            option = candidates[index]
            rack = options.rack.item(option)
            if rack in self._busy or (piece and not solution.may_enter(piece, rack)):
                continue
            if is_chain and not self.has_chains_left:
                break
            if search.depth or self._may_find_a_hole(option):
                self._chains_left -= is_chain
                mark = solution.mark()
                if self._clear(option, search.size, search.depth) and solution.is_within_budget:
                    found = options.bin.item(option)
                    break
                solution.undo(mark)
            else:
                self._chains_left -= is_chain * _CHAINS_FOR_A_LOOK
            failed += index == failed
        if failed > first:
            self._failed[search] = failed
            solution.on_undo(self._failed.__setitem__, search, first)
        return found

    def _may_find_a_hole(self, option: int) -> bool:
        """For its largest piece. This quick look spares most of the trials that would fail."""
        piece, solution = self._largest[self._largest_in[option]], self.solution
        if piece is None or piece.number in solution.gone or any(solution.holes.by_reach[piece.reach][piece.size :]):
            return True
        by_evicting = _Search(piece.reach, piece.size, 1, 0)
        return self._may_evict and self._failed[by_evicting] < len(self._options_for(*by_evicting[:3]))

    def _clear(self, option: int, size: int, depth: int) -> bool:
        solution, options = self.solution, self.problem.options
        one, rack = options.bin.item(option), options.rack.item(option)
        if solution.used_bin.get(rack, one) != one:
            return False
        leavers = [piece for piece in options.pieces_of(option) if piece.number not in solution.gone]
        for piece in leavers:
            solution.leave(piece)
        if solution.room(one) < size:
            return False
        self._busy.add(rack)
        done = all(self._settle(piece, depth) for piece in sorted(leavers, key=_largest_first))
        self._busy.remove(rack)
        return done and solution.room(one) >= size

    def _send_away(self, leavers: list[Piece], depth: int) -> bool:
        """A piece that has lost only some nodes stays in its rack if it can."""
        solution = self.solution
        leavers = sorted((piece for piece in leavers if piece.number not in solution.gone), key=_largest_first)
        for piece in leavers:
            solution.leave(piece)
        for piece in leavers:
            for one in self.problem.bins.in_rack[piece.rack] if piece.size and not piece.shares else ():
                fits = piece.reach in self.problem.bins.all[one].serves and solution.room(one) >= piece.size
                if fits and piece.number not in solution.bin_of and solution.may_enter(piece, piece.rack):
                    solution.enter(piece, one)
        return all(self._settle(piece, depth) for piece in leavers)

    def _settle(self, piece: Piece, depth: int) -> bool:
        """Find a place for a piece that has left: where it may go now, with its group elsewhere, or nowhere."""
        solution = self.solution
        if piece.reach == NOWHERE or piece.number in solution.bin_of:
            return True
        if not solution.dropped_of_job[piece.job]:
            if self._move(piece, depth):
                return True
            if piece.group != NO_GROUP and piece.group not in solution.homes and self._move_group(piece.group, depth):
                return True
        if may_drop := solution.may_drop(piece):
            solution.drop(piece)
        return may_drop

    def _move(self, piece: Piece, depth: int) -> bool:
        solution = self.solution
        if not piece.size:
            return True
        if piece.shares and (node := solution.node_for(piece, self._busy)) is not None:
            solution.join(piece, node)
            return True
        if (one := self._room_for(solution.reach_of(piece), 1 if piece.shares else piece.size, piece, depth)) is None:
            return False
        if piece.shares:
            solution.join(piece, solution.new_node(one))
        else:
            solution.enter(piece, one)
        return True

    def _move_group(self, number: int, depth: int) -> bool:
        solution, group = self.solution, self.pieces.groups[number]
        way, here = group.footprint, group.pieces[0].rack
        places = [(way, home) for home in self.pieces.homes(way.level, way.racks) if here not in home]
        if self._busy and not (self.has_chains_left and places):
            return False
        self._chains_left -= bool(self._busy) * (1 + len(places) // 16)
        for _, home in self._likeliest(places, depth):
            mark = solution.mark()
            for piece in group.pieces:
                (solution.unsettle if piece.number in solution.gone else solution.leave)(piece)
            solution.set_home(number, home)
            if all(self._move(piece, depth) for piece in sorted(group.pieces, key=_largest_first)):
                return True
            solution.undo(mark)
        return False

    # Prices

    def _options_for(self, reach: int, size: int, below: int, for_chains: bool = False) -> list[int]:
        """Those that give room for more pieces of this sort, by their price for each.

        For chains, those that send only small pieces away come first, as room is likelier to be made for them.
        """
        if (key := (reach, size, below, for_chains)) not in self._candidates:
            options, bins = self.problem.options, self.problem.bins
            if self._prices is None:
                self._prices = self._price_options()
            span = options.in_racks(self.pieces.reaches[reach].racks)
            in_bins, index = np.unique(options.bin[span], return_inverse=True)
            serves = np.array([reach in bins.all[one].serves for one in in_bins.tolist()], np.bool_)
            gain = options.room[span] // size
            useful = serves[index] & (gain > 0) & (self._largest_size[span] < below)
            found = useful.nonzero()[0] + span.start
            gain, price = gain[useful], self._prices[found] + 1e-6 * options.room[found]
            largest = self._largest_size[found] * for_chains
            order = np.lexsort((price, largest, gain, options.bin[found]))
            starts = run_starts((options.bin[found] * (gain.max(initial=0) + 1) + gain)[order])  # of each bin and gain
            order = order[np.arange(len(order)) - starts.repeat(run_lengths(starts, len(order))) < _OPTIONS_TRIED]
            self._candidates[key] = found[order[np.lexsort(((price / gain)[order], largest[order]))]].tolist()
        return self._candidates[key]

    def _price_options(self) -> Floats:
        """What each would add to the cost as the solution stands, if all its pieces found holes."""
        solution, pieces, bundles, options = self.solution, self.pieces, self.problem.bundles, self.problem.options
        shares = np.minimum([len(own) for own in pieces.of_job], self._racks_sharing)
        costs = np.array(pieces.costs) / shares
        costs[[job for job, gone in solution.gone_of_job.items() if gone]] = 0
        of_piece, jobs = np.array(bundles.of_piece, np.int64), np.array([piece.job for piece in pieces.all], np.int64)
        # For `_may_find_a_hole`: the pieces that have no way out but a hole, the largest last, after a None.
        plain = [
            p for p in pieces.all if p.size and not p.shares and p.group == NO_GROUP and p.number not in pieces.drops
        ]
        self._largest: list[Piece | None] = [None, *sorted(plain, key=lambda piece: piece.size)]
        by_bundle = np.zeros(len(bundles.pieces), np.int64)
        by_bundle[of_piece[[piece.number for piece in self._largest if piece]]] = range(1, len(self._largest))
        self._largest_in: list[int] = options.most_of(by_bundle).tolist()
        by_bundle = np.zeros(len(bundles.pieces), np.int64)
        np.maximum.at(by_bundle, of_piece, [0 if piece.shares else piece.size for piece in pieces.all])
        self._largest_size = options.most_of(by_bundle)
        prices: Floats = options.leaves @ np.bincount(of_piece, costs[jobs], len(bundles.pieces))
        return prices


def _largest_first(piece: Piece) -> tuple[bool, int]:
    return piece.shares, -piece.size
