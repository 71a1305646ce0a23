"""Cutting a job into pieces that can move apart, so that wherever they go its rules of placement still hold.

Nodes that must share a rack are one piece, and it moves node for node. Pieces that must share a wider domain are a
group: each may move inside that domain, or all may go to another.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import NO_GPU, Allocation
from rackfit.cluster.arrays import Int32s, Int64s
from rackfit.cluster.closures import Closure
from rackfit.cluster.job import Spec
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.heuristics.defrag.needs import Needs, needs_of
from rackfit.heuristics.roles.parts import Tie, job_tie

Ranks = slice | Int64s


class Cut(NamedTuple):
    """One piece, as it is in its job."""

    ranks: Ranks
    rack: int
    size: int  # its nodes on which it has GPUs; 1 if it must be alone in its rack
    needs: Needs


class Grouping(NamedTuple):
    groups: list[list[Cut]]
    level: int  # each group sits in one domain of this level; -1 if its pieces may be anywhere
    racks: range  # where the groups may go


def cut_up(state: State, spec: Spec, held: Allocation, closure: Closure) -> Grouping:
    topology = state.topology
    ties = list(_ties(spec, held))
    by_rack = spec.exclusive or any(
        level >= topology.rack_level and len(ranks) == len(held.nodes) for level, ranks in ties
    )
    if by_rack:
        pieces = ranks_by(topology.rack_of[held.nodes])
    elif not spec.roles and spec.slice_level == topology.rack_level:
        pieces = [ranks for _, ranks in ties[1:]]
    else:
        pieces = _sharing_racks(held, [ranks for level, ranks in ties if level == topology.rack_level])
    *_, outer, level = -1, -1, *sorted({level for level, _ in ties if 0 <= level < topology.rack_level})
    slices_apart = not spec.roles and not by_rack and spec.within < spec.slice_level < topology.rack_level
    slice_of = held.slice_of() if slices_apart else None
    groups: dict[int, list[Cut]] = defaultdict(list)
    for ranks in pieces:
        cut = _cut(state, spec, held.only(ranks), ranks, closure)
        domain = topology.domain_of[level].item(cut.rack) if level >= 0 else 0
        groups[domain if slice_of is None else slice_of.item(ranks[0])].append(cut)
    racks = topology.racks_around(topology.rack_of.item(held.nodes[0]), outer if len(groups) > 1 else -1)
    return Grouping(list(groups.values()), level, racks)


def ranks_by(keys: Int32s | Int64s) -> list[Int64s]:
    """The indices at which each key stands."""
    found = defaultdict(list)
    for rank, key in enumerate(keys.tolist()):
        found[key].append(rank)
    return list(map(np.array, found.values()))


def _ties(spec: Spec, held: Allocation) -> Iterator[tuple[int, Int64s]]:
    """Each set of ranks that must sit in one domain, with its level. The whole job comes first."""
    ranks = np.arange(len(held.nodes))
    if not spec.roles:
        yield spec.within, ranks
        yield from (
            (spec.slice_level, ranks[end - size : end])
            for size, end in zip(held.sizes, np.cumsum(held.sizes), strict=True)
        )
        return

    def under(tie: Tie) -> Iterator[tuple[int, Int64s]]:
        yield tie.level, np.concatenate([ranks[held.ranks_of_role(role)] for role in tie.roles])
        for inner in tie.inner:
            yield from under(inner)

    yield from under(job_tie(spec))
    for index, role in enumerate(spec.roles):
        for level, size in role.layers:
            yield from ((level, run) for run in ranks[held.ranks_of_role(index)].reshape(-1, size))


def _sharing_racks(held: Allocation, ties: list[Int64s]) -> list[Int64s]:
    """The ranks of each set of nodes that the ties join, directly or through one another."""
    label = {node: node for node in held.nodes.tolist()}
    members = {node: [node] for node in label}
    for ranks in ties:
        first, *others = sorted({label[node] for node in held.nodes[ranks].tolist()})
        for other in others:
            label.update(dict.fromkeys(members[other], first))
            members[first] += members.pop(other)
    return ranks_by(np.array([label[node] for node in held.nodes.tolist()]))


def _cut(state: State, spec: Spec, piece: Allocation, ranks: Int64s, closure: Closure) -> Cut:
    rack = state.topology.rack_of.item(piece.nodes[0])
    if spec.roles:
        with_gpus = piece.only(np.isin(piece.nodes, nodes_with_gpus(piece)))
        size, needs = len(set(with_gpus.nodes.tolist())), needs_of_pods(state, spec, with_gpus, closure)
    else:
        size, needs = len(piece.nodes), needs_of_nodes(state, spec, piece.nodes.item(0), closure)
    if spec.exclusive:
        return Cut(ranks, rack, 1, needs._replace(alone=True, alone_nodes=size))
    return Cut(ranks, rack, size, needs)


def nodes_with_gpus(piece: Allocation) -> Int64s:
    """Those on which it has any, once for each rank."""
    return piece.nodes if piece.gpus is None else piece.nodes[piece.gpus[:, 0] != NO_GPU]


def needs_of_nodes(state: State, spec: Spec, like: int, closure: Closure) -> Needs:
    """For a job without roles, on the GPU type of the node `like`. Its `exclude` is left out."""
    pod = spec.pod._replace(gpu_type=state.topology.gpu_type_of(like), exclude=frozenset())
    asked = state.amounts.asked(spec.resources) if spec.resources else None
    return needs_of(state, spec, pod, () if asked is None else tuple(asked.tolist()), closure)


def needs_of_pods(state: State, spec: Spec, pods: Allocation, closure: Closure) -> Needs:
    """What would do for the pods of any one of their nodes. What they exclude is left out."""
    assert pods.roles is not None and pods.gpus is not None
    roles = [spec.roles[index] for index in np.unique(pods.roles).tolist()]
    nodes, index = np.unique(pods.nodes, return_inverse=True)
    gpus = np.bincount(index, (pods.gpus != NO_GPU).sum(axis=1)).max(initial=0)
    gpu_type = (
        state.topology.gpu_type_of(nodes.item(0)) if gpus else next((r.gpu_type for r in roles if r.gpu_type), None)
    )
    selector = tuple(sorted({*spec.selector, *(label for role in roles for label in role.selector)}))
    pod = spec.pod._replace(gpu_type=gpu_type, selector=selector, exclude=frozenset(), gpus_per_node=int(gpus))
    on_nodes = np.zeros((len(nodes), len(state.amounts.number_of) + 1), np.int64)
    np.add.at(on_nodes, index, amounts_by_rank(state, spec, pods))
    return needs_of(state, spec, pod, tuple(on_nodes.max(axis=0, initial=0).tolist()), closure)


def amounts_by_rank(state: State, spec: Spec, ranks: Allocation) -> Int64s:
    """For a job that takes resources: a row for each rank."""
    asked = np.array([state.amounts.asked(asker.resources) for asker in spec.roles or (spec,)])
    return asked[np.zeros_like(ranks.nodes) if ranks.roles is None else ranks.roles]


def excluded_names(spec: Spec) -> frozenset[str]:
    return spec.exclude.union(*(role.exclude for role in spec.roles))


def homes_among(topology: Topology, level: int, racks: range) -> list[range]:
    """The domains of a level that lie among the racks; or for the level -1, all those racks as one."""
    if level < 0:
        return [racks]
    bounds = topology.first_rack[level].tolist()
    return [home for home in map(range, bounds, bounds[1:]) if home.start in racks]
