"""The nodes of a job, in rank order and cut into slices."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from rackfit.cluster.arrays import Bools, Int64s, Ints, offsets
from rackfit.cluster.topology import Topology

LOST = -1  # stands at a rank whose node has left the cluster or its rack


class Allocation(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Never changed in place. Compare with `is`."""

    nodes: Int64s  # ids, by rank
    sizes: tuple[int, ...]  # by slice
    gpus: Int64s | None = None  # where nodes are shared: a row of GPU indices for each rank
    has_lost: bool = False

    def starts(self) -> Int64s:
        """The first rank of each slice."""
        return offsets(np.array(self.sizes, np.intp))

    def slice_of(self) -> Int64s:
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
        sizes = np.array(self.sizes)
        return replace(self.only(keep.repeat(sizes)), sizes=tuple(sizes[keep].tolist()))

    def replaced(self, ranks: Ints | slice, new: "Allocation") -> "Allocation":
        """The same slices, with `new` standing at `ranks`."""
        nodes, gpus = self.nodes.copy(), None if self.gpus is None else self.gpus.copy()
        nodes[ranks] = new.nodes
        if gpus is not None and new.gpus is not None:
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

    def having_lost(self, nodes: Ints) -> "Allocation":
        """The same slices, with LOST in place of these nodes."""
        left = np.where(np.isin(self.nodes, nodes), LOST, self.nodes)
        return Allocation(left, self.sizes, self.gpus, LOST in left)

    def _with(self, nodes: Int64s, sizes: tuple[int, ...], gpus: Int64s | None) -> "Allocation":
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
