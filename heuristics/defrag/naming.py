"""From moves between racks to steps that name nodes and GPUs."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.claims import idle_gpu_indices
from rackfit.cluster.formats.snapshot_writer import hostlists
from rackfit.cluster.plan import Step
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.defrag.board import Move, Outcome
from rackfit.heuristics.defrag.scene import Scene
from rackfit.heuristics.steps import move_cost


def step_of(state: State, record: Record, target: Allocation, clears: Iterable[int]) -> Step:
    topology = state.topology
    assert record.held
    return Step(
        job=record.id,
        cost=move_cost(state, record),
        before=hostlists(topology, record.held),
        slices=hostlists(topology, target),
        gpu_indices=() if target.gpus is None else target.gpus.tolist(),
        clears=[topology.racks[rack].path for rack in sorted(clears)],
    )


def name_nodes(scene: Scene, outcome: Outcome) -> list[tuple[Step, Record]]:
    """Each step, with the record of its job afterwards."""
    by_job: dict[int, list[Move]] = {}
    for move in outcome.moves:
        by_job.setdefault(move.piece.job, []).append(move)
    namer, cleared = _Namer(scene, outcome.chained), set(outcome.racks)
    named = []
    for job, moves in by_job.items():
        record = scene.records[job]
        target = namer.target(record, moves)
        step = step_of(scene.state, record, target, cleared.intersection(move.piece.rack for move in moves))
        named.append((step, replace(record, held=target)))
    return named


class _Namer:
    def __init__(self, scene: Scene, chained: bool) -> None:
        self.scene, self.chained = scene, chained
        self.free: dict[int, list[int]] = {}  # by rack: those free at the start come first
        self.shared: dict[int, tuple[int, list[int]]] = {}  # by bin: its node and its idle GPUs

    def _free(self, rack: int) -> list[int]:
        if rack not in self.free:
            nodes = self.scene.topology.nodes_of(rack)
            self.free[rack] = nodes[self.scene.free[nodes]].tolist()
        return self.free[rack]

    def _take(self, rack: int, count: int) -> list[int]:
        free = self._free(rack)
        taken, free[:] = free[:count], free[count:]
        return sorted(taken, key=self.scene.topology.place_of.item)

    def target(self, record: Record, moves: list[Move]) -> Allocation:
        held, scene = record.held, self.scene
        assert held
        nodes, gpus = held.nodes.copy(), None if held.gpus is None else held.gpus.copy()
        if self.chained:  # its nodes are for a later step, or for another of its own slices
            for piece, _, _ in moves:
                self._free(piece.rack).extend(scene.nodes_of(piece).tolist())
        for piece, rack, one in moves:
            if gpus is not None and piece.share:
                if one not in self.shared:
                    node = scene.bin_node[one] if one < len(scene.capacity) else self._take(rack, 1)[0]
                    self.shared[one] = node, idle_gpu_indices(scene.state.fleet, np.array([node]))[0]
                nodes[0], idle = self.shared[one]
                gpus[0], idle[:] = idle[: piece.share], idle[piece.share :]
                continue
            nodes[piece.ranks] = self._take(rack, piece.nodes)
            if gpus is not None:
                gpus[piece.ranks] = range(gpus.shape[1])
        return Allocation(nodes, held.sizes, gpus)
