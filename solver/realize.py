"""From a solution of the flow model, whole or fractional, to a board: destinations get their names here."""

from collections import defaultdict

from rackfit.cluster.arrays import Floats
from rackfit.heuristics.defrag.board import Board
from rackfit.heuristics.defrag.greedy import complete
from rackfit.heuristics.defrag.options import Options
from rackfit.heuristics.defrag.scene import Piece
from rackfit.solver.flow_model import FlowModel

_TOLERANCE = 1e-6


def realize(model: FlowModel, options: Options, x: Floats) -> Board:
    """What the model leaves out, such as `exclude`, the board enforces; what then fails is made up for greedily."""
    scene, board = model.scene, Board(model.scene, model.goal)
    for column in (x[: len(model.options)] > 0.5 + _TOLERANCE).nonzero()[0].tolist():
        board.reserve(model.options[column].rack, model.options[column])
    holes = _holes(model, board, x)
    pieces = [piece for option in board.chosen.values() for piece in option.pieces if piece.reach >= 0]
    pieces.sort(key=lambda piece: (len(model.pools_of[piece.reach]), piece.reach, -piece.size))
    pools: dict[tuple[int, int], list[int]] = {}
    homeless = []
    for piece in pieces:
        open_pools = pools.get((piece.reach, piece.size))
        if open_pools is None:
            open_pools = pools[piece.reach, piece.size] = list(model.pools_of[piece.reach])
        if piece.share or not _into_a_hole(board, piece, open_pools, holes):
            homeless.append(piece)
    homeless.sort(key=lambda piece: (piece.share > 0, len(model.pools_of[piece.reach]) > 1, -piece.size))
    for piece in homeless:
        if piece.rack in board.chosen and not board.send(piece):
            board.switch(piece.rack, None)
    assert all(scene.pieces[number].rack in board.chosen for number in board.where)
    return complete(board, options)


def _holes(model: FlowModel, board: Board, x: Floats) -> dict[tuple[int, int], list[int]]:
    """Follow the arcs down from the roomiest racks. By pool and size: a rack for each piece that may enter."""
    racks = defaultdict(list)
    for rack in range(model.scene.racks):
        racks[model.pool_of[rack], board.left[rack]].append(rack)
    holes: dict[tuple[int, int], list[int]] = defaultdict(list)
    flows = ((arc, int(x[column] + _TOLERANCE)) for arc, column in model.arcs.items() if not arc.in_gpus)
    for (pool, _, room, size), count in sorted((flow for flow in flows if flow[1]), key=lambda flow: -flow[0].room):
        taken, racks[pool, room] = racks[pool, room][:count], racks[pool, room][count:]
        holes[pool, size] += taken
        racks[pool, room - size] += taken
    return holes


def _into_a_hole(board: Board, piece: Piece, pools: list[int], holes: dict[tuple[int, int], list[int]]) -> bool:
    while pools and not holes[pools[-1], piece.size]:
        pools.pop()
    for pool in reversed(pools):
        racks = holes[pool, piece.size]
        for i in reversed(range(len(racks))):
            if board.left[racks[i]] >= piece.size and board.may_take(racks[i], piece):
                return board.send(piece, racks.pop(i))
    return False
