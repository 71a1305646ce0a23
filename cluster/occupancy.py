"""Who has each GPU, as arrays.

There are two layers. `held` says who has a GPU once every notice is answered; `leaving` says who has been told to
leave it and has not yet answered. A GPU that is in both is promised. Each layer has one owner for each GPU, so it is
impossible to record two. Jobs appear by number, and 0 is nobody.

Every change is logged by node, so that cached counts can catch up when they are next read.
"""

from collections.abc import Sequence

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Bools, Ints, distinct, per_row, run_starts
from rackfit.cluster.topology import Topology

DOWN, DRAINED = 1, 2
GATHERED, STANDBY = 1, 2  # what a node is kept for

# A node's tally counts its claims in three bytes: all, those that count against the spares, and exclusive ones.
CLAIM, FIRM, SEALED = 1, 1 << 8, 1 << 16
ANY_FIRM = 0xFF * FIRM

Claim = tuple[int, int, Allocation]  # the job's number, what it adds to a tally, and where

_MAX_LOG = 4096
_WEIGHTS = {w: np.int32(w) for w in (CLAIM, CLAIM + FIRM, CLAIM + SEALED, CLAIM + FIRM + SEALED)}  # of a tally's type


class Occupancy:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        # Rows are padded to a power of two. A job on a whole node fills the whole row.
        shape = (topology.size, 1 << (topology.most_gpus - 1).bit_length())
        self.held: Ints = np.zeros(shape, np.int32)
        self.leaving: Ints = np.zeros(shape, np.int32)
        self.part: Ints = np.zeros(shape, np.int32)  # 1 + the slice, under `held` GPUs of jobs that can shrink
        self.tally: Ints = np.zeros(topology.size, np.int32)
        self.health: Ints = np.zeros(topology.size, np.uint8)
        self.usable: Ints = topology.gpus.copy()  # 0 on down and drained nodes
        self.idle: Ints = topology.gpus.copy()  # GPUs that can be handed out now
        self.kept: Ints = np.zeros(topology.size, np.uint8)
        self.fenced: Ints = np.zeros(len(topology.racks), np.int32)  # by rack: the claims that a plan has on it
        self.leaving_nodes = 0
        self.labelled = 0  # allocations that have their slices marked in `part`
        self.exclusive_jobs = 0
        self.fences = 0
        self.version = 0
        self._row = np.dtype((np.void, 4 * shape[1]))
        self._log: list[Ints] = []
        self._logged_nodes = 0

    def take(self, layer: Ints, claims: Sequence[Claim]) -> None:
        for nodes, gpus, numbers, weights in _merged(claims):
            self._write(layer, nodes, gpus, numbers)
            np.add.at(self.tally, nodes, weights)
            self.leaving_nodes += len(nodes) if layer is self.leaving else 0
            if gpus is None:
                self.idle[nodes] = 0
                self.touch(nodes)
            else:
                self._refresh(nodes)

    def drop(self, layer: Ints, claims: Sequence[Claim]) -> None:
        for nodes, gpus, _, weights in _merged(claims):
            self._write(layer, nodes, gpus, 0)
            np.subtract.at(self.tally, nodes, weights)
            self.leaving_nodes -= len(nodes) if layer is self.leaving else 0
            if gpus is None and layer is self.held and not self.leaving_nodes:
                self.idle[nodes] = self.usable[nodes]
                self.touch(nodes)
            else:
                self._refresh(nodes)

    def give_notice(self, claims: Sequence[Claim]) -> None:
        """Move claims from `held` to `leaving`. No count changes."""
        for nodes, gpus, numbers, _ in _merged(claims):
            self._write(self.held, nodes, gpus, 0)
            self._write(self.leaving, nodes, gpus, numbers)
            self.leaving_nodes += len(nodes)
            self.touch(nodes)

    def label_parts(self, allocation: Allocation, shown: bool) -> None:
        present = allocation.present()
        parts = (allocation.slice_of()[allocation.nodes >= 0] + 1).astype(np.int32) if shown else 0
        self.labelled += 1 if shown else -1
        self._write(self.part, present.nodes, present.gpus, parts)
        self.touch(present.nodes)

    def set_health(self, nodes: Ints, health: Ints | int) -> None:
        self.health[nodes] = health
        self.usable[nodes] = self.topology.gpus[nodes] * (self.health[nodes] == 0)
        self._refresh(nodes)

    def keep(self, nodes: Ints, purpose: int, kept: bool) -> None:
        self.kept[nodes] = self.kept[nodes] | purpose if kept else self.kept[nodes] & (0xFF ^ purpose)
        self.touch(nodes)

    def fence(self, racks: Ints, change: int) -> None:
        np.add.at(self.fenced, racks, change)
        self.fences += change * len(racks)
        self.touch(self.topology.first_node[racks])

    def owners(self, layer: Ints, allocation: Allocation) -> Ints:
        """Who has the allocation's GPUs in `layer`: a row for each rank."""
        if allocation.gpus is None:
            return layer.take(allocation.nodes, axis=0)
        # A lost rank may name GPUs that no node has any more.
        gpus = allocation.gpus * (allocation.nodes >= 0)[:, None] if allocation.has_lost else allocation.gpus
        owners: Ints = layer[allocation.nodes[:, None], gpus]
        return owners

    def idle_beside(self, nodes: Ints | slice, busy: Bools) -> Ints:
        usable = self.usable[nodes]
        idle: Ints = usable - np.minimum(usable, per_row(busy))
        return idle

    def _refresh(self, nodes: Ints) -> None:
        busy = self.held.take(nodes, axis=0)
        if self.leaving_nodes:
            busy |= self.leaving.take(nodes, axis=0)
        self.idle[nodes] = self.idle_beside(nodes, busy != 0)
        self.touch(nodes)

    def _write(self, layer: Ints, nodes: Ints, gpus: Ints | None, values: Ints | int) -> None:
        if gpus is not None:
            layer[nodes[:, None], gpus] = values if isinstance(values, int) else values[:, None]
        elif len(nodes) <= 64 and isinstance(values, int):
            layer[nodes] = values
        else:  # numpy copies a row seen as one item several times faster
            rows = np.asarray(values, np.int32).repeat(layer.shape[1]).view(self._row)
            layer.view(self._row)[:, 0][nodes] = rows[0] if isinstance(values, int) else rows

    def touch(self, nodes: Ints) -> None:
        self._log.append(nodes)
        self.version += 1
        self._logged_nodes += len(nodes)
        while len(self._log) > _MAX_LOG or self._logged_nodes > 2 * self.topology.size + _MAX_LOG:
            del self._log[: len(self._log) // 2 + 1]
            self._logged_nodes = sum(map(len, self._log))

    def racks_changed_since(self, version: int) -> set[int] | Ints | None:
        """A set if they are few, else an ascending array. None if the log no longer reaches back that far."""
        behind, rack_of = self.version - version, self.topology.rack_of
        if behind > len(self._log):
            return None
        changes = self._log[len(self._log) - behind :]
        if behind > 8 or sum(map(len, changes)) > 256:
            seen = np.zeros(len(self.fenced), np.bool_)
            for nodes in [np.concatenate(changes)] if behind > 8 else {id(c): c for c in changes}.values():
                racks_of = rack_of.take(nodes)
                seen[racks_of[run_starts(racks_of)]] = True
            return seen.nonzero()[0]
        racks: set[int] = set()
        for nodes in changes:
            racks.update(rack_of[nodes].tolist())
        return racks if len(racks) <= 6 else np.array(sorted(racks))

    def racks_of(self, nodes: Ints) -> Ints:
        return distinct(self.topology.rack_of[nodes], len(self.fenced))


def _merged(claims: Sequence[Claim]) -> list[tuple[Ints, Ints | None, Ints | int, Ints | np.int32]]:
    """Claims as a few large writes of nodes, GPU indices, job numbers and tally weights."""
    if len(claims) == 1:
        number, weight, allocation = claims[0]
        allocation = allocation.present()
        return [(allocation.nodes, allocation.gpus, number, _WEIGHTS[weight])]
    by_share: dict[int, list[Claim]] = {}
    for claim in claims:
        if claim[2].has_lost:
            claim = (claim[0], claim[1], claim[2].present())
        by_share.setdefault(0 if claim[2].gpus is None else claim[2].gpus.shape[1], []).append(claim)
    writes: list[tuple[Ints, Ints | None, Ints | int, Ints | np.int32]] = []
    for share, alike in by_share.items():
        numbers, weights, allocations = zip(*alike, strict=True)
        nodes = [allocation.nodes for allocation in allocations]
        counts = np.fromiter(map(len, nodes), np.intp, len(nodes))
        gpus = np.concatenate([allocation.gpus for allocation in allocations]) if share else None
        by_node = np.array((numbers, weights), np.int32).repeat(counts, axis=1)
        writes.append((np.concatenate(nodes), gpus, by_node[0], by_node[1]))
    return writes
