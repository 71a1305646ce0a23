"""The nodes that a job may use at all: by its selector, `exclude` and `beside`, and as reservations allow."""

from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import NO_NODES, Bools, Int32s, Int64s, ranges
from rackfit.cluster.calendar import Booking
from rackfit.cluster.closures import Closure, own_booking
from rackfit.cluster.job import BesideSpec, PodNeeds, Spec
from rackfit.cluster.kernel.capacity import mark_nodes
from rackfit.cluster.state import State

_REMEMBERED_BYTES = 1 << 26  # of the filters for closures


class NodeFilter(NamedTuple):
    """As in a Request."""

    allowed: Bools
    allowed_in: Int32s


NO_FILTER = NodeFilter(np.empty(0, np.bool_), np.empty(0, np.int32))


def filter_for(state: State, spec: Spec, pod: PodNeeds | Spec, closure: Closure, is_running: bool) -> NodeFilter:
    """For the job, or for the pods of one of its roles. Don't change the answer."""
    found = selected_by(state, pod)
    if spec.beside:
        found = only_beside(state, spec.beside, found, is_running)
    own = own_booking(state, spec) if spec.reservation else None
    if own and closure.only_own:
        found = only(state, own.nodes, found)
    if closure.only_gathered and state.gathering:
        found = only(state, state.gathering.nodes, found)
    return without_booked(state, found, closure.bookings, own, spec.exclusive)


def selected_by(state: State, pod: PodNeeds | Spec) -> NodeFilter:
    if not pod.selector and not pod.exclude:
        return NO_FILTER
    topology, found = state.topology, NO_FILTER
    if pod.selector and len(labelled := state.labels().matching(pod.selector)) < topology.size:
        found = only(state, np.frombuffer(labelled.to_array(), np.int32), found)
    return without(state, topology.nodes_among(pod.exclude), found) if pod.exclude else found


def only(state: State, nodes: Int32s | Int64s, among: NodeFilter) -> NodeFilter:
    topology = state.topology
    found = NodeFilter(np.zeros(len(topology.rack_of), np.bool_), np.zeros(len(topology.racks), np.int32))
    nodes = nodes[among.allowed[nodes]] if len(among.allowed) else nodes
    mark_nodes(state.fleet, nodes.astype(np.int32, copy=False), True, *found)
    return found


def without(state: State, nodes: Int32s | Int64s, found: NodeFilter) -> NodeFilter:
    """`found` is changed in place, unless it is NO_FILTER."""
    if not len(found.allowed):
        found = NodeFilter(np.ones(len(state.topology.rack_of), np.bool_), state.topology.width.astype(np.int32))
    mark_nodes(state.fleet, nodes.astype(np.int32, copy=False), False, *found)
    return found


def unbooked(state: State, bookings: int) -> NodeFilter:
    return without_booked(state, NO_FILTER, bookings)


def without_booked(
    state: State, found: NodeFilter, bookings: int, own: Booking | None = None, exclusive: bool = False
) -> NodeFilter:
    """Less the nodes of the calendar's first so many bookings. Many jobs ask for the same, so answers are kept."""
    if not bookings:
        return found
    known, key = state.calendar.filters, (bookings, own, exclusive)
    if key not in known:
        topology, closed = state.topology, [one for one in state.calendar.bookings[:bookings] if one is not own]
        pieces = [
            topology.nodes_in(topology.racks_of(one.nodes)) if exclusive and one.reservation.tenant else one.nodes
            for one in closed
        ]
        nodes = np.concatenate([NO_NODES, *pieces]).astype(np.int32)
        if len(known) * (len(topology.rack_of) + nodes.nbytes + 1024) > _REMEMBERED_BYTES:
            del known[next(iter(known))]
        known[key] = nodes, without(state, nodes, NO_FILTER) if len(nodes) else NO_FILTER
    nodes, alone = known[key]
    return without(state, nodes, found) if len(found.allowed) else NodeFilter(*alone)


def only_beside(state: State, beside: BesideSpec, found: NodeFilter, is_running: bool) -> NodeFilter:
    """Leave the domains in which the other job has nodes. If it has none, only a job that runs may go on without it."""
    topology, other = state.topology, state.jobs.get(beside.job)
    nodes = other.held.present().nodes if other and other.held else NO_NODES
    if is_running and not len(nodes):
        return found
    if beside.level <= topology.rack_level:
        first_rack = topology.first_rack[beside.level]
        domains = np.unique(topology.domain_of[beside.level][topology.racks_of(nodes)])
        nodes = topology.nodes_in(ranges(first_rack[domains], first_rack[domains + 1] - first_rack[domains]))
    return only(state, nodes, found)
