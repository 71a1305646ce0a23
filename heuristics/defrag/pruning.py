"""Taking back the moves that a solution does not need, and what its budget does not cover."""

from collections import defaultdict
from collections.abc import Iterable

from rackfit.heuristics.defrag.pieces import Piece
from rackfit.heuristics.defrag.solution import Solution


def prune(solution: Solution, racks: Iterable[int] | None = None) -> None:
    """Send back each piece that there is room for where it was, the dearest first. That may make room for others.

    With `racks`, it starts from those alone.
    """
    pieces, stuck = solution.pieces, set(solution.stuck)
    forced = {piece.number for job, own in pieces.must_leave.items() if job not in stuck for piece in own}
    to_try = dict.fromkeys((piece.rack for piece in solution.gone.values()) if racks is None else racks)
    bundles = solution.problem.bundles
    while to_try:
        rack, _ = to_try.popitem()
        left = (
            piece
            for bundle in bundles.in_rack(rack)
            for piece in bundles.pieces[bundle]
            if piece.number in solution.gone
        )
        for piece in sorted(left, key=lambda piece: -pieces.costs[piece.job]):
            together = pieces.groups[piece.group].pieces if piece.group in solution.homes else [piece]
            if piece.number in solution.gone and not any(one.number in forced for one in together):
                to_try.update(dict.fromkeys(_send_back(solution, together)))


def _send_back(solution: Solution, together: list[Piece]) -> list[int]:
    """Returns the racks that have more room for it; none, if they can't go back."""
    bins, first = solution.problem.bins.all, together[0]
    used = solution.used_bin.get(first.rack)
    is_usual = len(together) == 1 and used is not None and solution.bin_of.get(first.number) != used
    if (
        is_usual
        and used is not None
        and first.size
        and not first.shares
        and solution.room(used) == 0
        and _frees_room(solution, first, used)
    ):
        return []
    mark = solution.mark()
    relieved = [bins[solution.bin_of[p.number]].rack for p in together if p.number in solution.bin_of]
    relieved += [solution.shared[solution.node_of[p.number]].rack for p in together if p.number in solution.node_of]
    for piece in together:
        solution.unsettle(piece)
    if first.group in solution.homes:
        solution.set_home(first.group, None)
    is_spread = first.job not in solution.pieces.slices_in or _stays_spread(solution, together)
    for piece in together:
        solution.leave(piece, -1)
    in_use = (solution.used_bin[piece.rack] for piece in together if piece.rack in solution.used_bin)
    if is_spread and all(solution.room(one) >= 0 for one in in_use):
        return relieved
    solution.undo(mark)
    return []


def _frees_room(solution: Solution, piece: Piece, number: int) -> bool:
    """Whether a bin that is full would be over full with the piece back. This spares most of the trials."""
    bundles, one = solution.problem.bundles, solution.problem.bins.all[number]
    bundle = bundles.of_piece[piece.number]
    index = bundle - bundles.first[piece.rack]
    return not solution.staying[bundle] and one.frees[index] > 0 and one.allows[index] > 0 and one.nodes is None


def _stays_spread(solution: Solution, together: list[Piece]) -> bool:
    """No other piece of the job may have come to the racks that these go back to."""
    bins, own = solution.problem.bins.all, solution.pieces.of_job[together[0].job]
    come_to = {bins[solution.bin_of[piece.number]].rack for piece in own if piece.number in solution.bin_of}
    return come_to.isdisjoint(piece.rack for piece in together)


def trim(solution: Solution) -> None:
    """Give up the goal's dearest room until the cost is within the budget, if that is enough."""
    if solution.is_within_budget:
        return
    bins, cost_in = solution.problem.bins.all, cost_by_rack(solution)
    racks = {number: [bins[seat.bin].rack for seat in grant.seats] for number, grant in solution.grants.items()}
    for number in sorted(racks, key=lambda number: -sum(cost_in[rack] for rack in racks[number])):
        if solution.is_within_budget:
            return
        solution.revoke(number)
        prune(solution, racks[number])


def cost_by_rack(solution: Solution) -> dict[int, float]:
    """Of the pieces that leave each. A gang's is shared among those of its pieces."""
    costs: dict[int, float] = defaultdict(float)
    for piece in solution.gone.values():
        costs[piece.rack] += solution.pieces.costs[piece.job] / solution.gone_of_job[piece.job]
    return costs
