"""A job with roles in outline: slices of nodes that it can't do without, as a job without roles would ask for them.

They are quick to count, and the queue can tell which racks could give more. A job whose outline does not fit can't.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import Request
from rackfit.cluster.roles import RoleSpec
from rackfit.cluster.topology import Topology
from rackfit.heuristics.fit import shape_of
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.roles.parts import Roles, job_tie, levels_of, pods_per_node


class Outline(NamedTuple):
    role: int  # whose GPUs it stands for
    slices: int
    size: int  # nodes, in one rack
    shared_gpus: int  # of each node, as in a Request
    within: int


def _outline(topology: Topology, index: int, role: RoleSpec, pods: int, within: int) -> Outline:
    in_a_rack = [size for level, size in ((within, pods), *role.layers) if level >= topology.rack_level]
    each, together = pods_per_node(topology, role.gpus, role.max_per_node), max(in_a_rack, default=1)
    # Rounded down, as the slices of one rack may share a node.
    slices, size = (pods // together, together // each) if together >= each else (math.ceil(pods / each), 1)
    shared_gpus = 0 if role.gpus == topology.even_gpus else role.gpus
    return Outline(index, slices, size, shared_gpus, min(within, topology.rack_level))


def outline_of(topology: Topology, spec: Spec, levels: list[int] | None = None) -> Outline | None:
    """That of the role which needs most nodes at its least size. None if no role has GPUs."""
    levels = levels or levels_of(job_tie(spec))
    outlines = (_outline(topology, i, role, role.min_pods, levels[i]) for i, role in enumerate(spec.roles) if role.gpus)
    return max(outlines, key=lambda outline: outline.slices * outline.size, default=None)


def outline_of_growth(topology: Topology, lacking: Iterable[RoleSpec]) -> Outline | None:
    """One slice, without which none of these roles can grow. None if one of them needs no GPUs."""
    roles = list(lacking)
    if not all(role.gpus for role in roles):
        return None
    outlines = [_outline(topology, 0, role, role.step, -1) for role in roles]
    shared_gpus = min((one.shared_gpus for one in outlines if one.shared_gpus), default=0)
    return Outline(0, 1, min(one.size for one in outlines), shared_gpus, -1)


def requests_and_shape(roles: Roles, outline: Outline) -> tuple[list[Request], Shape]:
    state = roles.state
    requests = [pod.request._replace(shared_gpus=outline.shared_gpus) for pod in roles.kinds[outline.role]]
    shape = shape_of(state, roles.spec, 1)
    return requests, shape._replace(
        slices=outline.slices, size=outline.size, level=state.topology.rack_level, within=outline.within
    )
