"""More slices for a job that already runs: under all of its constraints, and near what it has."""

from collections.abc import Sequence

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.capacity import requests_for
from rackfit.cluster.closures import Closure, leeway_in_repair
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import Request
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.fit import NONE_THERE, inside
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.policy import Placement


def any_node(held: Allocation | None, but: slice = slice(0, 0)) -> int:
    """The first of its nodes that is still in the cluster, outside some ranks. LOST if there is none."""
    if held is None:
        return LOST
    for nodes in (held.nodes[: but.start], held.nodes[but.stop :]):
        if len(present := nodes[nodes != LOST] if held.has_lost else nodes):
            return int(present[0])
    return LOST


def requests_beside(
    state: State, record: Record, node: int, holds: int = 0, closure: Closure | None = None
) -> list[Request]:
    """For a job that has `node`: on its GPU type, off its own nodes, and in its own racks though it is exclusive.

    The closure is by default the hard one of a repair.
    """
    closure = closure or Closure(leeway_in_repair(state, record).hard)
    types = None if node == LOST else [state.topology.type_of.item(node)]
    return requests_for(state, record.spec, holds, types, state.number_of[record.id], closure)


def shape_beside(
    state: State, spec: Spec, held: Allocation | None, slices: int, size: int, but: slice = slice(0, 0)
) -> Shape:
    """For slices that join those which are `held`. The slice with the ranks `but` is left out of account."""
    topology, node, there = state.topology, any_node(held, but), NONE_THERE
    racks = (
        topology.racks_around(topology.rack_of.item(node), spec.within) if node != LOST else range(len(topology.racks))
    )
    if held and node != LOST and spec.max_slices_per_rack:
        nodes = held.nodes.copy()
        nodes[but] = LOST
        one_each = np.maximum.reduceat(nodes, held.starts())  # any node of each slice that is not lost
        there = np.bincount(topology.rack_of[one_each[one_each != LOST]], minlength=len(topology.racks)).astype(
            np.int32
        )
    return Shape(
        slices=slices,
        size=size,
        remainder=0,
        level=spec.slice_level,
        within=spec.within,
        compact=spec.compact,
        per_rack=spec.max_slices_per_rack,
        slices_there=there,
        first_rack=racks.start,
        end_rack=racks.stop,
    )


def stand_ins_for(state: State, spec: Spec, node: int, count: int) -> Shape:
    """For nodes that join a slice, of which `node` is one."""
    racks = state.topology.racks_around(state.topology.rack_of.item(node), spec.slice_level)
    return Shape(
        slices=1,
        size=count,
        remainder=0,
        level=spec.slice_level,
        within=-1,
        compact=True,
        per_rack=0,
        slices_there=NONE_THERE,
        first_rack=racks.start,
        end_rack=racks.stop,
    )


def place_near(
    state: State, place: Placement, requests: Sequence[Request], shape: Shape, node: int
) -> Allocation | None:
    """Try the domains around `node`, from the smallest to the largest allowed."""
    if node != LOST and shape.compact:
        rack = state.topology.rack_of.item(node)
        for level in range(shape.level, shape.within, -1):
            if found := place(state, requests, inside(shape, state.topology.racks_around(rack, level))):
                return found
    return place(state, requests, shape)
