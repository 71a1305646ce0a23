"""Where the pods of a job with roles are, as a snapshot says it: a list of runs of ranks, each of one role.

When one is read, so has the topology just been, and a node's id is also its place.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rackfit.cluster import checks, hostlist
from rackfit.cluster.allocation import LOST, NO_GPU, Allocation, gpu_columns
from rackfit.cluster.arrays import Int64s, Ints
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.formats.schema import RanksEntry
from rackfit.cluster.limits import MAX_PODS, MAX_PODS_PER_NODE
from rackfit.cluster.roles import RoleSpec, level_name
from rackfit.cluster.topology import Topology


def rank_entries(topology: Topology, roles: Sequence[RoleSpec], pods: Allocation) -> Iterator[dict[str, Any]]:
    assert pods.roles is not None
    for start, end in pairwise(_run_bounds(2 * pods.roles + (pods.nodes == LOST))):
        run, role = pods.only(slice(start, end)), roles[pods.roles[start]]
        if run.has_lost:
            yield {"role": role.name, "lost": end - start}
            continue
        per_node = int(np.gcd.reduce(_run_bounds(run.nodes)))
        entry: dict[str, Any] = {"role": role.name, "nodes": topology.hostlist(run.nodes[::per_node])}
        if per_node > 1:
            entry["per_node"] = per_node
        if role.gpus:
            entry["gpu_indices"] = run.gpu_lists()
        yield entry


def _run_bounds(values: Ints) -> list[int]:
    """Where each run of equal values starts, and then where the last ends."""
    return [0, *(np.diff(values).nonzero()[0] + 1).tolist(), len(values)] if len(values) else []


def read_ranks(topology: Topology, roles: Sequence[RoleSpec], entries: Sequence[RanksEntry], taken: Ints) -> Allocation:
    """The pods, in the order written. `taken` is by node and GPU: a pod that does not name its GPUs avoids those."""
    index_of = {role.name: index for index, role in enumerate(roles)}
    runs, pods = [], 0
    for i, entry in enumerate(entries):
        with inside(f"ranks[{i}]", "ranks", i):
            if entry["role"] not in index_of:
                name = entry["role"]
                raise InputError(f"role: the job has no role {quote(name)}. {suggest(name, index_of)}", "role")
            runs.append(_nodes_of(topology, entry, MAX_PODS - pods))
            pods += len(runs[-1])
    rows: list[list[list[int]]] = [[] for _ in entries]
    own: dict[int, set[int]] = defaultdict(set)  # by node: the GPUs that the job's pods have so far
    for i in sorted(range(len(entries)), key=lambda i: "gpu_indices" not in entries[i]):
        with inside(f"ranks[{i}]", "ranks", i):
            gpus = roles[index_of[entries[i]["role"]]].gpus
            rows[i] = _gpus_of(topology, runs[i].tolist(), gpus, entries[i].get("gpu_indices"), taken, own)
    nodes, columns = np.concatenate([np.empty(0, np.int64), *runs]), gpu_columns(roles)
    padded = [row + [NO_GPU] * (columns - len(row)) for run in rows for row in run]
    role_of = np.array([index_of[entry["role"]] for entry in entries], np.int64).repeat(list(map(len, runs)))
    return Allocation(nodes, (pods,), np.array(padded, np.int64).reshape(pods, columns), LOST in nodes, role_of)


def _nodes_of(topology: Topology, entry: RanksEntry, most: int) -> Int64s:
    if "lost" in entry:
        if stray := entry.keys() - {"role", "lost"}:
            raise InputError(f"{min(stray)} does not go with lost", min(stray))
        return np.full(checks.whole("lost", entry["lost"], 1, most), LOST)
    if "nodes" not in entry:
        raise InputError("nodes is missing")
    per_node = checks.whole("per_node", entry.get("per_node", 1), 1, MAX_PODS_PER_NODE)
    with inside("nodes", "nodes"):
        names = hostlist.expand(entry["nodes"], most // per_node)
        nodes = list(map(topology.node_named, names))
        if None in nodes:
            raise InputError(f"there is no node {quote(names[nodes.index(None)])}")
    return np.array(nodes, np.int64).repeat(per_node)


def _gpus_of(
    topology: Topology,
    nodes: list[int],
    gpus: int,
    indices: list[list[int]] | None,
    taken: Ints,
    own: dict[int, set[int]],
) -> list[list[int]]:
    if indices is not None and len(indices) != len(nodes):
        raise InputError(f"gpu_indices must have one list for each of its {len(nodes)} pods", "gpu_indices")
    rows = []
    for rank, node in enumerate(nodes):
        if node == LOST:
            rows.append(list(range(gpus)))
            continue
        left = [gpu for gpu in range(topology.gpus[node]) if gpu not in own[node]]
        if len(left) < gpus:
            name, count = quote(topology.names[node]), topology.gpus[node]
            raise InputError(f"the job's pods on {name} need more than its {count} GPUs", "nodes")
        # The free ones first: if they are too few, the clash is reported as any other.
        row = sorted(sorted(left, key=lambda gpu: taken[node, gpu] != 0)[:gpus]) if indices is None else indices[rank]
        if len(row) != gpus or len(set(row).intersection(left)) != gpus:
            name = quote(topology.names[node])
            raise InputError(f"gpu_indices: a pod on {name} needs {gpus} of the GPUs {left}, not {row}", "gpu_indices")
        own[node].update(row)
        rows.append(row)
    return rows


def check_roles(topology: Topology, roles: Sequence[RoleSpec], held: Allocation) -> None:
    """Each role has all its pods, and each of its slices sits in one domain."""
    for index, role in enumerate(roles):
        nodes = held.nodes[held.ranks_of_role(index)]
        with inside(f"role {quote(role.name)}", "ranks"):
            if not role.min_pods <= len(nodes) <= role.pods or len(nodes) % role.step:
                wanted = f"{role.min_pods} to {role.pods}, in slices of {role.step}" if role.elastic else role.pods
                raise InputError(f"ranks lists {len(nodes)} of its pods, but it asks for {wanted}")
            for level, size in ((role.within, len(nodes)), *role.layers):
                if level >= 0:
                    _check_slices(topology, nodes.reshape(-1, size), level)


def _check_slices(topology: Topology, slices: Ints, level: int) -> None:
    """`slices` has a row of nodes for each."""
    lasts = slices.max(axis=1)
    firsts = np.where(slices == LOST, lasts[:, None], slices).min(axis=1)
    for index in (firsts != lasts).nonzero()[0].tolist():
        one, other = ((*topology.path_of(n), topology.names[n])[: level + 1] for n in (firsts[index], lasts[index]))
        if one != other:
            size = slices.shape[1]
            raise InputError(
                f"ranks {index * size} to {(index + 1) * size - 1} are in both {'/'.join(one)} and {'/'.join(other)}, "
                f"but must sit in one {level_name(topology, level)}"
            )
