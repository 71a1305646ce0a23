"""The nodes of a job, in rank order and cut into slices."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Ints, offsets
from rackfit.cluster.topology import Topology

LOST = -1  # stands at a rank whose node has left the cluster or its rack


class Allocation(NamedTuple):
    """Never changed in place. Compare with `is`."""

    nodes: Ints  # by rank
    sizes: tuple[int, ...]  # by slice
    gpus: Ints | None = None  # GPU indices by rank, where nodes are shared
    has_lost: bool = False

    def starts(self) -> Ints:
        """The first rank of each slice."""
        return offsets(np.array(self.sizes, np.intp))

    def slice_of(self) -> Ints:
        """The slice of each rank."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def ranks(self, index: int) -> slice:
        start = sum(self.sizes[:index])
        return slice(start, start + self.sizes[index])

    def gpu_count(self, topology: Topology) -> int:
        if self.has_lost:
            return self.present().gpu_count(topology)
        if self.gpus is not None:
            return self.gpus.size
        return len(self.nodes) * topology.even_gpus or int(topology.gpus[self.nodes].sum())

    def present(self) -> "Allocation":
        return self.only(self.nodes != LOST) if self.has_lost else self

    def only(self, keep: Bools | Ints | slice) -> "Allocation":
        """Some of the ranks, as one piece."""
        nodes = self.nodes[keep]
        return self._with(nodes, (len(nodes),), None if self.gpus is None else self.gpus[keep])

    def only_slices(self, keep: Bools) -> "Allocation":
        ranks = keep.repeat(self.sizes)
        return self.only(ranks)._replace(sizes=tuple(np.array(self.sizes)[keep].tolist()))

    def replaced(self, ranks: Ints | slice, new: "Allocation") -> "Allocation":
        """The same slices, with `new` standing at `ranks`."""
        nodes, gpus = self.nodes.copy(), None if self.gpus is None else self.gpus.copy()
        nodes[ranks] = new.nodes
        if gpus is not None:
            gpus[ranks] = new.gpus
        return self._with(nodes, self.sizes, gpus)

    def differing(self, other: "Allocation") -> Bools:
        """The ranks at which two allocations of one length differ."""
        differ: Bools = self.nodes != other.nodes
        if self.gpus is not None:
            differ |= (self.gpus != other.gpus).any(axis=1)
        return differ

    def united(self, other: "Allocation") -> "Allocation":
        """These nodes, and those of `other` that are not among them."""
        return joined([self, other.only(~np.isin(other.nodes, self.nodes))])

    def renumbered(self, new_number: Ints) -> "Allocation":
        """`new_number` is indexed by old node, and ends with LOST so that a lost rank stays lost."""
        nodes = new_number[self.nodes]
        return Allocation(nodes, self.sizes, self.gpus, LOST in nodes)

    def _with(self, nodes: Ints, sizes: tuple[int, ...], gpus: Ints | None) -> "Allocation":
        return Allocation(nodes, sizes, gpus, self.has_lost and LOST in nodes)


def joined(parts: Sequence[Allocation]) -> Allocation:
    """The slices of all the parts, one after another."""
    if len(parts) == 1:
        return parts[0]
    gpus = [part.gpus for part in parts if part.gpus is not None]
    return Allocation(
        np.concatenate([part.nodes for part in parts]),
        tuple(size for part in parts for size in part.sizes),
        np.concatenate(gpus) if gpus else None,
        any(part.has_lost for part in parts),
    )


def some(parts: Iterable[Allocation | None]) -> Allocation | None:
    """Join the parts that have nodes; None if none has."""
    filled = [part for part in parts if part is not None and len(part.nodes)]
    return joined(filled) if filled else None


def cut(nodes: int, size: int) -> tuple[int, ...]:
    """The sizes of the slices of a job: whole ones, then what remains."""
    full, rest = divmod(nodes, size)
    return (size,) * full + ((rest,) if rest else ())
