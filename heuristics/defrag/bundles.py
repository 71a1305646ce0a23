"""What must leave for a node to be free. A bundle is one piece, or else pieces that share nodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import NO_GPU
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.state import State
from rackfit.heuristics.defrag.cutting import nodes_with_gpus
from rackfit.heuristics.defrag.pieces import Piece, Pieces

NO_BUNDLE = -1


class Bundles(NamedTuple):
    """They are numbered rack after rack."""

    pieces: list[tuple[Piece, ...]]  # by bundle
    first: list[int]  # by rack, and then the total
    of_piece: list[int]
    freed_by: Int64s  # by node id: the bundle whose leaving frees all its GPUs, or NO_BUNDLE

    def in_rack(self, rack: int) -> range:
        return range(self.first[rack], self.first[rack + 1])


def bundles_of(pieces: Pieces) -> Bundles:
    state = pieces.state
    in_rack: list[list[Piece]] = [[] for _ in pieces.everywhere]
    for piece in pieces.all:
        in_rack[piece.rack].append(piece)
    helds = [record.held for record in pieces.records if record.held]
    claims = _claims_with_gpus(state) if any(held.gpus is not None for held in helds) else []
    members: list[tuple[Piece, ...]] = []
    freed: list[Int64s] = []
    first = [0]
    for of_rack in in_rack:
        sharing = []
        for piece in of_rack:
            held = helds[piece.job]
            if held.gpus is None:
                members.append((piece,))
                freed.append(held.nodes[piece.ranks])
            else:
                sharing.append(piece)
        for together, nodes in _sharing_nodes(pieces, sharing, claims) if sharing else ():
            members.append(together)
            freed.append(np.array(nodes, np.int64))
        first.append(len(members))
    of_piece = [0] * len(pieces.all)
    for number, together in enumerate(members):
        for piece in together:
            of_piece[piece.number] = number
    freed_by = np.full(len(state.health), NO_BUNDLE, np.int64)
    if freed:
        freed_by[np.concatenate(freed)] = np.arange(len(freed)).repeat(list(map(len, freed)))
    return Bundles(members, first, of_piece, freed_by)


def _claims_with_gpus(state: State) -> list[int]:
    """By node id. Pods with no GPU are in nobody's way but an exclusive job's."""
    claims = state.column("claims").astype(np.int64)
    for record in state.jobs.values():
        if record.spec.roles:
            leaving = record.handover.leaving if record.handover else None
            for pods in filter(None, (record.held, leaving)):
                assert pods.gpus is not None
                np.subtract.at(claims, pods.only(pods.gpus[:, 0] == NO_GPU).present().nodes, 1)
    counts: list[int] = claims.tolist()
    return counts


def _sharing_nodes(
    pieces: Pieces, sharing: list[Piece], claims: list[int]
) -> Iterator[tuple[tuple[Piece, ...], list[int]]]:
    """Pieces that are joined by the nodes which they could free, with those nodes."""
    on: dict[int, list[Piece]] = {}  # once for each rank
    nodes_of = {piece.number: nodes_with_gpus(pieces.part_of(piece)).tolist() for piece in sharing}
    for piece in sharing:
        for node in nodes_of[piece.number]:
            on.setdefault(node, []).append(piece)
    on = {node: there for node, there in on.items() if len(there) == claims[node]}
    seen: set[int] = set()
    for start in sharing:
        if start.number in seen:
            continue
        together, nodes = [start], []
        seen.add(start.number)
        for piece in together:  # it grows
            for node in nodes_of[piece.number]:
                for other in on.pop(node, ()):
                    nodes.append(node)
                    if other.number not in seen:
                        seen.add(other.number)
                        together.append(other)
        yield tuple(together), nodes
