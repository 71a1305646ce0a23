"""The nodes of a job, in rank order and cut into slices.

The ranks of a job with roles are its pods, role after role, so a node may stand at several. An elastic role is cut into
the slices by which it shrinks, and any other role is one piece.
"""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from rackfit.cluster.arrays import Bools, Int64s, Ints, offsets
from rackfit.cluster.roles import RoleSpec
from rackfit.cluster.topology import Topology

LOST = -1  # stands at a rank whose node has left the cluster or its rack
NO_GPU = -1  # fills up the row of a pod that has fewer GPUs than those of another role


class Allocation(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Never changed in place. Compare with `is`."""

    nodes: Int64s  # ids, by rank
    sizes: tuple[int, ...]  # by slice
    gpus: Int64s | None = None  # where nodes are shared: a row of GPU indices for each rank
    has_lost: bool = False
    roles: Int64s | None = None  # for a job with roles: the index of each rank's

    def starts(self) -> Int64s:
        """The first rank of each slice."""
        return offsets(np.array(self.sizes, np.intp))

    def slice_of(self) -> Int64s:
        """The slice of each rank."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def ranks(self, index: int) -> slice:
        start = sum(self.sizes[:index])
        return slice(start, start + self.sizes[index])

    def ranks_of_role(self, role: int) -> slice:
        """For a job's `held`, whose roles are in order."""
        assert self.roles is not None
        return slice(*self.roles.searchsorted((role, role + 1)).tolist())

    def ranks_by_name(self, roles: Sequence[RoleSpec]) -> dict[str, slice]:
        """The same for each of the job's roles. If it has none, all its ranks come under an empty name."""
        return {role.name: self.ranks_of_role(i) for i, role in enumerate(roles)} or {"": slice(0, len(self.nodes))}

    def gpu_lists(self) -> list[list[int]]:
        """The GPU indices of each rank; or no lists at all, for whole nodes."""
        rows: list[list[int]] = [] if self.gpus is None else self.gpus.tolist()
        return rows if self.roles is None else [[gpu for gpu in row if gpu != NO_GPU] for row in rows]

    def gpu_count(self, topology: Topology) -> int:
        if self.has_lost:
            return self.present().gpu_count(topology)
        if self.gpus is not None:
            return self.gpus.size if self.roles is None else int(np.count_nonzero(self.gpus != NO_GPU))
        return len(self.nodes) * topology.even_gpus or int(topology.gpus[self.nodes].sum())

    def shut_gpus(self, topology: Topology) -> int:
        """All that its racks have."""
        return int(topology.gpus[topology.nodes_in(topology.racks_of(self.present().nodes))].sum())

    def present(self) -> "Allocation":
        return self.only(self.nodes != LOST) if self.has_lost else self

    def only(self, keep: Bools | Ints | slice) -> "Allocation":
        """Some of the ranks, as one piece."""
        nodes, gpus = self.nodes[keep], None if self.gpus is None else self.gpus[keep]
        roles = None if self.roles is None else self.roles[keep]
        return Allocation(nodes, (len(nodes),), gpus, self.has_lost and LOST in nodes, roles)

    def only_slices(self, keep: Bools) -> "Allocation":
        sizes = np.array(self.sizes)
        return replace(self.only(keep.repeat(sizes)), sizes=tuple(sizes[keep].tolist()))

    def replaced(self, ranks: Ints | slice, new: "Allocation") -> "Allocation":
        """The same slices, with `new` standing at `ranks`."""
        nodes, gpus = self.nodes.copy(), None if self.gpus is None else self.gpus.copy()
        nodes[ranks] = new.nodes
        if gpus is not None and new.gpus is not None:
            gpus[ranks] = new.gpus
        return Allocation(nodes, self.sizes, gpus, self.has_lost and LOST in nodes, self.roles)

    def differing(self, other: "Allocation") -> Bools:
        """The ranks at which two allocations of one length differ."""
        differ: Bools = self.nodes != other.nodes
        if self.gpus is not None:
            differ |= (self.gpus != other.gpus).any(axis=1)
        return differ

    def with_gpus(self) -> "Allocation":
        """The ranks that have any."""
        return self if self.gpus is None else self.only(self.gpus[:, 0] != NO_GPU)

    def with_columns(self, columns: int) -> "Allocation":
        """With rows of GPU indices of another length, which must be enough for each pod."""
        if self.gpus is None or self.gpus.shape[1] == columns:
            return self
        padding = np.full((len(self.nodes), columns), NO_GPU)
        return replace(self, gpus=np.hstack([self.gpus, padding])[:, :columns].copy())

    def having_lost(self, nodes: Ints) -> "Allocation":
        """The same slices, with LOST in place of these nodes."""
        return self.having_lost_ranks(np.isin(self.nodes, nodes))

    def having_lost_ranks(self, is_lost: Bools) -> "Allocation":
        """A lost rank's GPUs are numbered from 0, as they are when a snapshot is read."""
        nodes, gpus = np.where(is_lost, LOST, self.nodes), self.gpus
        if gpus is not None:
            gpus = np.where(is_lost[:, None] & (gpus != NO_GPU), np.arange(gpus.shape[1]), gpus)
        return Allocation(nodes, self.sizes, gpus, LOST in nodes, self.roles)


def joined(parts: Sequence[Allocation]) -> Allocation:
    """The slices of all the parts, one after another."""
    if len(parts) == 1:
        return parts[0]
    gpus = [part.gpus for part in parts if part.gpus is not None]
    roles = [part.roles for part in parts if part.roles is not None]
    return Allocation(
        np.concatenate([part.nodes for part in parts]),
        tuple(size for part in parts for size in part.sizes),
        np.concatenate(gpus) if gpus else None,
        any(part.has_lost for part in parts),
        np.concatenate(roles) if roles else None,
    )


def some(parts: Iterable[Allocation | None]) -> Allocation | None:
    """Join the parts that have nodes; None if none has."""
    filled = [part for part in parts if part is not None and len(part.nodes)]
    return joined(filled) if filled else None


def cut(nodes: int, size: int) -> tuple[int, ...]:
    """The sizes of the slices of a job: whole ones, then what remains."""
    full, rest = divmod(nodes, size)
    return (size,) * full + ((rest,) if rest else ())


def gpu_columns(roles: Sequence[RoleSpec]) -> int:
    """The length of each rank's row of GPU indices."""
    return max(1, *(role.gpus for role in roles))


def renumbered(pods: Allocation, old: Sequence[RoleSpec], new: Sequence[RoleSpec]) -> Allocation:
    """The same pods under another list of roles, which has the name of each one's."""
    index_of = {role.name: index for index, role in enumerate(new)}
    roles = np.array([index_of.get(role.name, -1) for role in old])[pods.roles]
    return replace(pods, roles=roles).with_columns(gpu_columns(new))


def in_role_order(roles: Sequence[RoleSpec], pods: Allocation) -> Allocation:
    """The pods as a job's `held`: role after role, each in the order given, and cut into slices."""
    assert pods.roles is not None
    if (pods.roles[1:] < pods.roles[:-1]).any():
        pods = pods.only(pods.roles.argsort(kind="stable"))
    assert pods.roles is not None
    sizes: tuple[int, ...] = ()
    for role, count in zip(roles, np.bincount(pods.roles, minlength=len(roles)).tolist(), strict=True):
        sizes += cut(count, role.step) if role.elastic else (count,)
    return replace(pods, sizes=sizes)
