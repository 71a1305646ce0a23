"""From the hostlists of a step to what its job holds afterwards. Whether there is room for that is not looked at."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.allocation import NO_GPU, Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.job import Spec
from rackfit.cluster.plan import Step
from rackfit.cluster.topology import Topology

_Slice = tuple[list[int], list[list[int]]]  # its nodes, and their rows of GPUs


def _nodes(topology: Topology, held: Allocation, slices: Sequence[str]) -> Int64s:
    """A job's pods may be more than the cluster's nodes."""
    names = hostlist.expand(slices, max(topology.most_names, len(held.nodes)))
    nodes = list(map(topology.node_named, names))
    if None in nodes:
        raise InputError(f"there is no node {quote(names[nodes.index(None)])}")
    return np.array(nodes, np.int64)


def check_before(topology: Topology, held: Allocation, step: Step) -> None:
    if not np.array_equal(_nodes(topology, held, step.before), held.nodes):
        raise InputError(f"it is on {quote(topology.hostlist(held.nodes))}, not where the plan found it")


def moved(topology: Topology, spec: Spec, held: Allocation, step: Step) -> Allocation:
    if tuple(map(hostlist.count, step.slices)) != held.sizes:
        raise InputError("its slices would not have the sizes that they have now")
    nodes = _nodes(topology, held, step.slices)
    if not spec.roles and len(set(nodes.tolist())) < len(nodes):
        raise InputError("a node is listed twice")
    target = Allocation(nodes, held.sizes, _gpus(topology, spec, held, nodes, step.gpu_indices), roles=held.roles)
    if not held.differing(target).any():
        raise InputError("nothing would move")
    return target


def _gpus(
    topology: Topology, spec: Spec, held: Allocation, nodes: Int64s, rows: Sequence[Sequence[int]]
) -> Int64s | None:
    counts = list(map(len, held.gpu_lists()))
    if len(rows) != len(counts) or any(
        len(row) != count or len(set(row).intersection(range(gpus))) != count
        for row, count, gpus in zip(rows, counts, topology.gpus[nodes].tolist(), strict=False)
    ):
        wanted = "as many distinct GPUs of each pod's node as its role takes"
        raise InputError(
            f"gpu_indices must name {wanted if spec.roles else f'{spec.gpus_per_node} distinct GPUs of each node'}"
        )
    if held.gpus is None:
        return None
    return np.array([[*row, *[NO_GPU] * (held.gpus.shape[1] - len(row))] for row in rows], np.int64)


def dropped_slices(topology: Topology, spec: Spec, held: Allocation, step: Step) -> list[int]:
    """For a step that shrinks its job: the indices of those that it leaves out."""
    has = _cut(held.nodes.tolist(), held.gpu_lists(), held.sizes)
    nodes, sizes = _nodes(topology, held, step.slices).tolist(), list(map(hostlist.count, step.slices))
    if len(step.gpu_indices) != (0 if held.gpus is None else len(nodes)):
        raise InputError("gpu_indices must name the GPUs of each rank that it keeps, and only if it shares nodes")
    keeps = _cut(nodes, list(map(list, step.gpu_indices)), sizes)
    if len(_matching(has, range(len(has)), keeps, 0)) < len(keeps) or len(keeps) >= len(has):
        raise InputError("a step that shrinks a job must leave out whole slices, and keep the rest as they are")
    # The slices of each role, and how many of them it can't do without.
    if held.roles is None:
        parts = [(range(len(has)), spec.min_nodes // spec.slice)]
    else:
        ends = accumulate(np.bincount(held.roles[held.starts()]).tolist(), initial=0)
        least = (role.min_pods // role.step if role.elastic else 1 for role in spec.roles)
        parts = [(range(*span), count) for span, count in zip(pairwise(ends), least, strict=True)]

    @cache
    def kept_from(part: int, position: int) -> list[int] | None:
        """Pods without GPUs may look alike from role to role, so the first match need not be the one that is meant."""
        if part == len(parts):
            return [] if position == len(keeps) else None
        found = _matching(has, parts[part][0], keeps, position)
        for count in range(len(found), parts[part][1] - 1, -1):
            if (rest := kept_from(part + 1, position + count)) is not None:
                return found[:count] + rest
        return None

    if (kept := kept_from(0, 0)) is None:
        raise InputError("a role would be under its min_pods" if spec.roles else "it would be under its min_nodes")
    return sorted(set(range(len(has))).difference(kept))


def _cut(nodes: list[int], rows: list[list[int]], sizes: Sequence[int]) -> list[_Slice]:
    return [(nodes[start:end], rows[start:end]) for start, end in pairwise(accumulate(sizes, initial=0))]


def _matching(has: list[_Slice], among: range, keeps: list[_Slice], position: int) -> list[int]:
    """The indices of slices that equal those of `keeps` from `position` on, for as long as there are any."""
    found: list[int] = []
    for index in among:
        if position + len(found) < len(keeps) and has[index] == keeps[position + len(found)]:
            found.append(index)
    return found
