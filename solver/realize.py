"""From values of the flow model, whole or fractional, to moves in order: destinations get their names here."""

from collections import defaultdict
from collections.abc import Iterator

from rackfit.cluster.arrays import Floats
from rackfit.heuristics.defrag.goal import Footprint
from rackfit.heuristics.defrag.greedy import complete
from rackfit.heuristics.defrag.ordering import Ordered, in_order
from rackfit.heuristics.defrag.pieces import Piece
from rackfit.heuristics.defrag.pruning import prune, trim
from rackfit.heuristics.defrag.solution import Grant, Seat, Solution
from rackfit.solver.flow_model import FlowModel

_TOLERANCE = 1e-6


def realize(model: FlowModel, x: Floats) -> Ordered:
    """Rounding, the order of moves and `exclude` can each cost some of what `x` has. Greed makes up for what it can."""
    first = in_order(_Seating(model, x).solution)
    solution, mark = first.solution, first.solution.mark()
    if solution.short > model.short_of(x) or not solution.is_within_budget:
        prune(solution)
        trim(solution)
        complete(solution)
    else:
        prune(solution)
    if solution.mark() == mark:
        return first
    second = tidy(in_order(solution))
    if second.solution is solution:
        return second
    solution.undo(mark)
    return min(second, first, key=lambda one: (not one.solution.is_within_budget, one.score))


def tidy(ordered: Ordered) -> Ordered:
    """Without the moves that were for the sake of others which found no place in the order."""
    solution, mark = ordered.solution, ordered.solution.mark()
    prune(solution)
    if solution.mark() == mark:
        return ordered
    if (again := in_order(solution)).score <= solution.score:
        return again
    solution.undo(mark)
    return ordered


class _Seating:
    """Makes a solution in which some pieces may have left and found no place."""

    def __init__(self, model: FlowModel, x: Floats) -> None:
        self.model, self.x, self.solution = model, x, Solution(model.problem)
        solution, pieces, bundles = self.solution, model.pieces, model.problem.bundles
        self._bin_in = list(pieces.everywhere)  # by rack
        taken = (model.padded(x) > 0.5 + _TOLERANCE) & (model.rack >= 0)
        for column in taken.nonzero()[0].tolist():
            self._bin_in[model.rack[column]] = model.bin.item(column)
        for bundle in (model.leaves @ taken.astype(float)).nonzero()[0].tolist():
            for piece in bundles.pieces[bundle]:
                solution.leave(piece)
        self._rehome_groups()
        for number in pieces.drops.keys() & solution.gone.keys():
            if x[model.column["dropped", number]] > 0.5 and solution.may_drop(pieces.all[number]):
                solution.drop(pieces.all[number])
        self._holes = self._planned_holes()
        movers = [piece for piece in solution.gone.values() if piece.size and not solution.dropped_of_job[piece.job]]
        self._seat_all([piece for piece in movers if not piece.shares])
        for piece in sorted((piece for piece in movers if piece.shares), key=lambda piece: -piece.size):
            self._share(piece)

    def _homes_chosen(self, want: int | None, footprint: Footprint) -> Iterator[range]:
        """Each as often as it is chosen; and then, once more, those that are chosen in part."""
        homes = self.model.pieces.homes(footprint.level, footprint.racks)
        counts = [self.x[self.model.column["home", want, footprint, home]] + _TOLERANCE for home in homes]
        for home, count in zip(homes, counts, strict=True):
            yield from [home] * int(count)
        parts = sorted(range(len(homes)), key=lambda index: -(counts[index] % 1))
        yield from (homes[index] for index in parts if counts[index] % 1 > 0.01)

    def _rehome_groups(self) -> None:
        solution, homes = self.solution, dict[Footprint, Iterator[range]]()
        for number, (own, footprint) in enumerate(self.model.pieces.groups):
            if self.x[self.model.column["whole", number]] > 0.5 and all(piece.number in solution.gone for piece in own):
                chosen = homes.setdefault(footprint, self._homes_chosen(None, footprint))
                solution.set_home(number, next(chosen, None))

    def _planned_holes(self) -> dict[tuple[int, int], list[int]]:
        """Follow the arcs down from the roomiest bins. By pool and size: a bin for each piece that may enter."""
        model, bins = self.model, defaultdict(list)
        for one in self._bin_in:
            bins[model.pool_of_bin[one], self.solution.room(one)].append(one)
        holes: dict[tuple[int, int], list[int]] = defaultdict(list)
        flows = ((arc, int(self.x[column] + _TOLERANCE)) for arc, column in model.arcs.items())
        for (pool, room, size), count in sorted((flow for flow in flows if flow[1]), key=lambda flow: -flow[0].room):
            taken, bins[pool, room] = bins[pool, room][:count], bins[pool, room][count:]
            holes[pool, size] += taken
            bins[pool, room - size] += taken
        return holes

    def _seat_all(self, movers: list[Piece]) -> None:
        """First in the planned holes, as many of each sort in each pool as were sent there. Then in any other."""
        model, solution, pieces = self.model, self.solution, self.model.pieces
        grants = [
            Grant(
                number,
                way,
                home,
                tuple(
                    Seat(-1, pieces.reach(needs, home), size) for needs, size, count in way.parts for _ in range(count)
                ),
            )
            for number, want in enumerate(model.goal.wants)
            for (way, home), _ in zip(
                ((way, home) for way in want.ways for home in self._homes_chosen(number, way)),
                range(want.times),
                strict=False,
            )
        ]
        wanted = [
            *((seat.reach, seat.size, None) for grant in grants for seat in grant.seats),
            *((solution.reach_of(p), p.size, p) for p in movers),
        ]
        found: list[int | None] = [None] * len(wanted)
        self._pools: dict[tuple[int, int], list[int]] = {}
        order = sorted(range(len(wanted)), key=lambda i: (-wanted[i][1], len(model.pools_of[wanted[i][0], False])))
        # With no plan to go by, those that can go to the fewest pools must choose first.
        fussiest_first = sorted(order, key=lambda i: len(model.pools_of[wanted[i][0], False]))
        for find, turns in ((self._planned_hole, order), (solution.hole_for, fussiest_first)):
            for index in (index for index in turns if found[index] is None):
                _, size, piece = wanted[index]
                if (one := find(*wanted[index])) is not None:
                    found[index] = one
                    solution.enter(piece, one) if piece else solution.take(one, size)
        bins = iter(found)
        for grant in grants:
            seats = tuple(
                seat._replace(bin=one) for seat, one in zip(grant.seats, bins, strict=False) if one is not None
            )
            if len(seats) == len(grant.seats):
                solution.grant(grant._replace(seats=seats))
            else:
                for seat in seats:
                    solution.take(seat.bin, -seat.size)

    def _planned_hole(self, reach: int, size: int, piece: Piece | None) -> int | None:
        model, solution = self.model, self.solution
        if (reach, size) not in self._pools:
            sent = (
                (pool, self.x[model.column["sent", (reach, size, False), pool]])
                for pool in model.pools_of[reach, False]
            )
            self._pools[reach, size] = [
                pool for pool, count in sent for _ in range(min(int(count + _TOLERANCE), len(self._holes[pool, size])))
            ]
        pools = self._pools[reach, size]
        for turn in reversed(range(len(pools))):
            holes = self._holes[pools[turn], size]
            for index in reversed(range(len(holes))):
                one = holes[index]
                if solution.room(one) >= size and (
                    not piece or solution.may_enter(piece, model.problem.bins.all[one].rack)
                ):
                    del pools[turn]
                    return holes.pop(index)
        return None

    def _share(self, piece: Piece) -> None:
        solution = self.solution
        if (node := solution.node_for(piece)) is None and (one := solution.hole_for(piece.reach, 1, piece)) is not None:
            node = solution.new_node(one)
        if node is not None:
            solution.join(piece, node)
