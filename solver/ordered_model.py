"""For a few racks, a CP-SAT model that names every destination and gives every job its turn.

The flow model knows nothing of order, `exclude` or `max_slices_per_rack`. This one is used where those spoil its plan.
Pieces that share nodes stay where they are.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from ortools.sat.python import cp_model

from rackfit.heuristics.defrag.goal import Footprint
from rackfit.heuristics.defrag.ordering import Ordered, in_order
from rackfit.heuristics.defrag.pieces import NO_GROUP, Piece
from rackfit.heuristics.defrag.solution import Grant, Seat, Solution
from rackfit.solver.effort import Effort

_MOST_RACKS, _MOST_PIECES = 20, 60
_ROOMIEST = 4
_COST_SCALE = 1000

_Var = cp_model.IntVar


def few_racks(known: Solution, likeliest: Iterable[int]) -> tuple[list[int], bool]:
    """Those that `known` changes, the roomiest, and the `likeliest`; and whether those are all that could matter.

    There are none if `known` changes too many.
    """
    problem, bins = known.problem, known.problem.bins.all
    changed = {piece.rack for piece in known.gone.values()} | {bins[one].rack for one in known.bin_of.values()}
    with_room = sorted(
        (one for one in bins if one.room >= problem.least_size and one.serves), key=lambda one: -one.room
    )
    racks = dict.fromkeys(
        chain(sorted(changed), (one.rack for one in with_room[:_ROOMIEST]), likeliest, (one.rack for one in with_room))
    )
    chosen, pieces = list[int](), 0
    for rack in racks:
        pieces += len(problem.bundles.in_rack(rack))
        if len(chosen) == _MOST_RACKS or pieces > _MOST_PIECES:
            break
        chosen.append(rack)
    is_whole = (
        len(chosen) == len(racks)
        and not any(piece.shares for piece in problem.pieces.all)
        and len(problem.bundles.pieces) == len(problem.pieces.all)
    )
    return (sorted(chosen), is_whole) if changed.issubset(chosen) else ([], False)


class OrderedModel:
    """It starts afresh in `racks`. The room that `known` has found elsewhere, without any move, is kept."""

    def __init__(self, known: Solution, racks: list[int]) -> None:
        self.problem, self.pieces, self.model = known.problem, known.pieces, cp_model.CpModel()
        bundles, bins, new = self.problem.bundles, self.problem.bins, self.model.new_bool_var
        self.bins = {number: bins.all[number] for rack in racks for number in bins.in_rack[rack]}
        self.kept = [grant for grant in known.grants.values() if not any(seat.bin in self.bins for seat in grant.seats)]
        alone = (bundles.pieces[bundle] for rack in racks for bundle in bundles.in_rack(rack))
        self.movable = [together[0] for together in alone if len(together) == 1 and not together[0].shares]
        jobs = list(dict.fromkeys(piece.job for piece in self.movable))
        self.end = len(jobs) + 1
        self.moved = {job: new("") for job in jobs}
        self.turn = {job: self.model.new_int_var(1, len(jobs), "") for job in jobs}
        self.leaves = {piece.number: new("") for piece in self.movable}
        self.dropped = {number: new("") for number in self.leaves if number in self.pieces.drops}
        self.homes: dict[int, dict[range, _Var]] = {}  # by group
        self.enters: dict[int, dict[int, _Var]] = defaultdict(dict)  # by piece and bin
        self.granted: dict[tuple[int, Footprint, range], _Var] = {}
        self.seats: dict[tuple[int, int], dict[int, _Var]] = {}  # by reach and size, then bin

        self._a_group_may_move_whole()
        self._a_leaving_piece_arrives_once()
        self._a_job_shrinks_or_moves()
        self._slices_stay_spread()
        short = self._the_goal_is_met_or_counted_short()
        self._a_bin_is_not_over_full_in_the_end()
        if not self.problem.rules.exchanges:
            self._a_bin_is_never_over_full()
        self._least_short_for_least_cost(short)

    def _a_group_may_move_whole(self) -> None:
        racks = {one.rack for one in self.bins.values()}
        for number in {piece.group for piece in self.movable} - {NO_GROUP}:
            own, (_, level, among) = self.pieces.groups[number]
            if all(piece.number in self.leaves for piece in own):
                others = (
                    home
                    for home in self.pieces.homes(level, among)
                    if own[0].rack not in home and any(rack in home for rack in racks)
                )
                self.homes[number] = {home: self.model.new_bool_var("") for home in others}
                for piece in own:
                    self.model.add(
                        sum(self.homes[number].values()) + self.dropped.get(piece.number, 0)
                        <= self.leaves[piece.number]
                    )

    def _a_leaving_piece_arrives_once(self) -> None:
        pieces, model = self.pieces, self.model
        for piece in self.movable:
            model.add_implication(self.leaves[piece.number], self.moved[piece.job])
            if not piece.size:
                continue
            homes, enters = self.homes.get(piece.group, {}), self.enters[piece.number]
            reaches = {pieces.reach(pieces.reaches[piece.reach].needs, home): goes for home, goes in homes.items()}
            for reach, may in {piece.reach: 1 - sum(homes.values()), **reaches}.items():
                for number, one in self.bins.items():
                    if (
                        reach in one.serves
                        and one.free + sum(one.frees) >= piece.size
                        and one.rack not in pieces.barred_racks.get(piece.job, ())
                    ):
                        enters[number] = model.new_bool_var("")
                        model.add(enters[number] <= may)
            model.add(sum(enters.values()) + self.dropped.get(piece.number, 0) == self.leaves[piece.number])

    def _a_job_shrinks_or_moves(self) -> None:
        for job in self.moved.keys() & self.pieces.ranks_to_spare.keys():
            shrinks, drops = self.model.new_bool_var(""), self.pieces.drops
            own = [piece.number for piece in self.pieces.of_job[job] if piece.number in self.leaves]
            for number in own:
                self.model.add(self.leaves[number] == self.dropped.get(number, 0)).only_enforce_if(shrinks)
            for role, spare in enumerate(self.pieces.ranks_to_spare[job]):
                self.model.add(
                    sum(drops[n].ranks * self.dropped[n] for n in own if n in drops and drops[n].role == role)
                    <= spare * shrinks
                )

    def _slices_stay_spread(self) -> None:
        for job in self.moved.keys() & self.pieces.slices_in.keys():
            own, limit = self.pieces.of_job[job], self.pieces.records[job].spec.max_slices_per_rack
            for number, one in self.bins.items():
                arrivals = [(p.slices, self.enters[p.number][number]) for p in own if number in self.enters[p.number]]
                staying = sum(p.slices * (1 - self.leaves.get(p.number, 0)) for p in own if p.rack == one.rack)
                for _, arrives in arrivals:
                    self.model.add(
                        staying + sum(slices * other for slices, other in arrivals) <= limit
                    ).only_enforce_if(arrives)

    def _the_goal_is_met_or_counted_short(self) -> cp_model.LinearExprT:
        model, pieces, goal = self.model, self.pieces, self.problem.goal
        racks, arrivals, short = {one.rack for one in self.bins.values()}, defaultdict(list), []
        for number, want in enumerate(goal.wants):
            times, counts = want.times - sum(grant.want == number for grant in self.kept), []
            for way in want.ways:
                for home in (
                    home for home in pieces.homes(way.level, way.racks) if any(rack in home for rack in racks)
                ):
                    count = self.granted[number, way, home] = model.new_int_var(0, times, "")
                    counts.append(count)
                    for needs, size, each in way.parts:
                        arrivals[pieces.reach(needs, home), size].append(each * count)
            model.add(sum(counts) <= times)
            short.append(want.weight * (times - sum(counts)))
        for (reach, size), coming in arrivals.items():
            serving = {number: one for number, one in self.bins.items() if reach in one.serves}
            self.seats[reach, size] = {
                number: model.new_int_var(0, (one.free + sum(one.frees)) // size, "") for number, one in serving.items()
            }
            model.add(sum(self.seats[reach, size].values()) == sum(coming))
        for leavers in pieces.must_leave.values():
            stuck = model.new_bool_var("")
            for piece in leavers:
                model.add(stuck + self.leaves.get(piece.number, 0) >= 1)
            short.append(goal.stuck_weight * stuck)
        return sum(short)

    def _arrivals(self, number: int) -> list[tuple[Piece, _Var]]:
        return [
            (piece, self.enters[piece.number][number]) for piece in self.movable if number in self.enters[piece.number]
        ]

    def _limits(self, number: int) -> list[tuple[int, list[tuple[Piece, int]]]]:
        """Each of a bin's limits at the start, with what each piece that leaves adds to it."""
        one, bundles = self.bins[number], self.problem.bundles
        own = [
            (piece, bundles.of_piece[piece.number] - bundles.first[one.rack])
            for piece in self.movable
            if piece.rack == one.rack
        ]
        limits = [
            (one.free, [(piece, one.frees[i]) for piece, i in own]),
            (one.allowed, [(piece, one.allows[i]) for piece, i in own]),
        ]
        return limits[:1] if one.allowed >= one.free and all(one.allows[i] >= one.frees[i] for _, i in own) else limits

    def _a_bin_is_not_over_full_in_the_end(self) -> None:
        model, used_in = self.model, defaultdict(list)
        for number, one in self.bins.items():
            moving_in = [piece.size * enters for piece, enters in self._arrivals(number)]
            seated = [size * seats[number] for (_, size), seats in self.seats.items() if number in seats]
            taken = cp_model.LinearExpr.sum([*moving_in, *seated])
            used_in[one.rack].append(used := model.new_bool_var(""))
            model.add(taken <= min(one.most, one.free + sum(one.frees)) * used)
            for start, gains in self._limits(number):
                fits = model.add(taken <= start + sum(gain * self.leaves[piece.number] for piece, gain in gains))
                if start < 0:  # it is over the limit, and may stay so if nobody comes
                    fits.only_enforce_if(used)
        for bins in used_in.values():
            model.add_at_most_one(bins)

    def _a_bin_is_never_over_full(self) -> None:
        """Jobs go one at a time. A piece that leaves is there until its job's turn, and one that comes from then on."""
        model, end = self.model, self.end
        model.add_all_different(self.turn.values())
        for number in self.bins:
            if not (arrivals := self._arrivals(number)):
                continue
            for start, gains in self._limits(number):
                if (most := start + sum(gain for _, gain in gains)) <= 0:
                    continue
                since = model.new_int_var(0, end if start < 0 else 0, "")  # the limit holds from the first arrival on
                stays, demands = [], []
                for piece, enters in arrivals:
                    turn = self.turn[piece.job]
                    model.add(since <= turn).only_enforce_if(enters)
                    stays.append(model.new_optional_interval_var(turn, end - turn, end, enters, ""))
                    demands.append(piece.size)
                for piece, gain in gains:
                    until = model.new_int_var(0, end, "")
                    model.add(until >= self.turn[piece.job])
                    model.add(until == end).only_enforce_if(~self.leaves[piece.number])
                    stays.append(model.new_interval_var(since, model.new_int_var(0, end, ""), until, ""))
                    demands.append(gain)
                model.add_cumulative(stays, demands, most)

    def _least_short_for_least_cost(self, short: cp_model.LinearExprT) -> None:
        priced = [(self.pieces.costs[job], moved) for job, moved in self.moved.items()]
        priced += [(self.pieces.drops[number].cost, dropped) for number, dropped in self.dropped.items()]
        total, budget = sum(cost for cost, _ in priced), self.problem.goal.budget_gpu_s
        scale = min(_COST_SCALE, 1e11 / max(total, 1))
        cost = cp_model.LinearExpr.weighted_sum([one for _, one in priced], [round(cost * scale) for cost, _ in priced])
        if budget < total:
            self.model.add(cost <= round(budget * scale) + len(priced))
        self.model.minimize(
            cp_model.LinearExpr.weighted_sum([cost, short], [1, round(total * scale) + len(priced) + 1])
        )

    def solve(self, effort: Effort, work: float) -> tuple[Ordered | None, bool]:
        """The best found, and whether it is the best in these racks."""
        solver, solved, optimal = effort.solve(self.model, work)
        if not solved:
            return None, False
        solution = Solution(self.problem)
        leavers = sorted(
            (p for p in self.movable if solver.value(self.leaves[p.number])),
            key=lambda p: solver.value(self.turn[p.job]),
        )
        for group, homes in self.homes.items():
            solution.set_home(group, next((home for home, goes in homes.items() if solver.value(goes)), None))
        for piece in leavers:
            solution.leave(piece)
            if piece.number in self.dropped and solver.value(self.dropped[piece.number]):
                solution.drop(piece)
            for number in (number for number, enters in self.enters[piece.number].items() if solver.value(enters)):
                solution.enter(piece, number)
        free = {
            sort: [number for number, count in seats.items() for _ in range(solver.value(count))]
            for sort, seats in self.seats.items()
        }
        grants = list(self.kept)
        for (want, way, home), count in self.granted.items():
            sorts = [(self.pieces.reach(needs, home), size) for needs, size, each in way.parts for _ in range(each)]
            grants += [
                Grant(want, way, home, tuple(Seat(free[sort].pop(), *sort) for sort in sorts))
                for _ in range(solver.value(count))
            ]
        for grant in grants:
            for seat in grant.seats:
                solution.take(seat.bin, seat.size)
            solution.grant(grant)
        if self.problem.rules.exchanges:
            ordered = in_order(solution)
            return ordered, optimal and ordered.score <= solution.score
        return Ordered(solution, [[job] for job in dict.fromkeys(piece.job for piece in leavers)]), optimal
