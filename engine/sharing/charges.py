"""What a job counts for against its tenant's quota and limit, and which of its slices are the extra ones."""

import math
from functools import lru_cache

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.job import Spec
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology


def gpus_per_node(state: State, spec: Spec) -> int:
    """At most."""
    known = spec.gpus_per_node or spec.node_gpus or state.topology.even_gpus
    return known or max(state.specs.node_sizes(spec.gpu_type, spec.selector), default=0)


def least_gpus(state: State, spec: Spec) -> int:
    if spec.roles:
        return sum(role.min_pods * role.gpus for role in spec.roles)
    return spec.min_nodes * gpus_per_node(state, spec)


def asked_gpus(state: State, spec: Spec) -> tuple[int, int]:
    """At its least size, and for its extra slices. An exclusive job asks for the fewest racks that could hold it."""
    least = least_gpus(state, spec)
    if spec.exclusive:
        return _in_whole_racks(state, least), 0
    most = sum(role.pods * role.gpus for role in spec.roles) if spec.roles else spec.nodes * gpus_per_node(state, spec)
    return least, most - least


def _in_whole_racks(state: State, gpus: int) -> int:
    """The smallest rack is taken for all, so this is never more than the job could shut."""
    least, most = _gpus_in_a_rack(state.topology)
    return max(gpus, math.ceil(gpus / most) * least) if most else gpus


@lru_cache(2)
def _gpus_in_a_rack(topology: Topology) -> tuple[int, int]:
    """The least and the most, among the racks that have any."""
    if not topology.total_gpus:
        return 0, 0
    by_rack = np.add.reduceat(topology.gpus[topology.members], topology.first_place[:-1], dtype=np.int64)
    return int(by_rack[by_rack > 0].min()), int(by_rack.max())


def sizes_of(topology: Topology) -> object:
    """All of a topology that `asked_gpus` and `asked_type` depend on, its labels aside."""
    return set(+topology.hardware), _gpus_in_a_rack(topology)


def gpus_of_next_slice(state: State, spec: Spec, held: Allocation) -> int:
    """The least that an elastic job could grow by."""
    if spec.exclusive:  # it may have room in its own racks
        return 0
    if held.roles is None:
        return spec.slice * gpus_per_node(state, spec)
    pods = np.bincount(held.roles)
    return min(
        (role.step * role.gpus for role, has in zip(spec.roles, pods, strict=True) if has < role.pods), default=0
    )


def extra_slices(topology: Topology, spec: Spec, held: Allocation) -> list[tuple[int, int]]:
    """The index and the GPUs of each slice that lies beyond the job's least size, in order."""
    if len(held.nodes) <= spec.min_nodes:
        return []
    if held.roles is None:
        each = held.gpu_count(topology) // len(held.sizes)
        return [(index, each) for index in range(spec.min_nodes // spec.slice, len(held.sizes))]
    found, first = [], 0
    for role, pods in zip(spec.roles, np.bincount(held.roles).tolist(), strict=True):
        size = role.step if role.elastic else role.pods
        found += [(first + index, size * role.gpus) for index in range(role.min_pods // size, pods // size)]
        first += pods // size
    return found


def asked_type(topology: Topology, spec: Spec) -> str:
    """The one GPU type that the job can run on, or else ""."""
    types = {role.gpu_type for role in spec.roles if role.gpus} if spec.roles else {spec.gpu_type}
    if types == {None}:
        types = set(topology.gpu_types)
    return (types.pop() or "") if len(types) == 1 else ""


def held_type(topology: Topology, held: Allocation) -> str:
    """The one type of the GPUs that it has, or else ""."""
    held = held.present()
    nodes = held.nodes[:1] if held.roles is None or held.gpus is None else held.nodes[held.gpus[:, 0] >= 0]
    codes = set(topology.type_of[nodes].tolist())
    return list(topology.type_codes)[codes.pop()] if len(codes) == 1 else ""
