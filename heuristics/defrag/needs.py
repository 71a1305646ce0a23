"""Which nodes will do for a piece, and on what terms it takes room in a rack."""

from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Int64Grid
from rackfit.cluster.capacity import NO_AMOUNTS, suited
from rackfit.cluster.closures import Closure, leeway_of, own_booking
from rackfit.cluster.filters import only_beside, selected_by, without_booked
from rackfit.cluster.job import BesideSpec, PodNeeds, Spec
from rackfit.cluster.kernel.capacity import ANY_TYPE, Request
from rackfit.cluster.kernel.tables import NO_JOB
from rackfit.cluster.state import State

ANY_POD = PodNeeds(None, (), frozenset(), 0, 0)
_MOST_CLOSURES = 8  # each is a sort of piece in the model, so with more reservations they are rounded up


class Needs(NamedTuple):
    pod: PodNeeds
    amounts: tuple[int, ...] = ()  # on each node, by the state's number for the resource
    bookings: int = 0  # how many of the calendar's reservations are closed to it, from the first
    reservation: str = ""  # but for this one
    beside: BesideSpec | None = None
    takes_spares: bool = False
    can_wait: bool = False  # it arrives after the plan, so the nodes of jobs that are waited for will do
    alone: bool = False  # nobody else may be in its rack
    alone_nodes: int = 0  # and it takes this many nodes there
    most_in_rack: int = 0  # nodes; 0 for any number


def needs_of(state: State, spec: Spec, pod: PodNeeds, amounts: tuple[int, ...], closure: Closure) -> Needs:
    own = own_booking(state, spec) if spec.reservation else None
    return Needs(pod, amounts, closure.bookings, own.reservation.id if own else "", spec.beside)


def closure_in_a_move(state: State, spec: Spec, started_at: float | None) -> Closure:
    """No job is moved to where a reservation would evict it."""
    count = len(state.calendar.bookings)
    if not count:
        return Closure(0)
    wary = max(leeway_of(state, spec, started_at).wary, state.calendar.begun(state.now))
    step = -(-count // _MOST_CLOSURES)
    return Closure(min(-(-wary // step) * step, count))


def suited_nodes(state: State, needs: Needs, idle_amounts: Int64Grid) -> Bools:
    """By node id, whoever is on its GPUs. `idle_amounts` is by resource and node."""
    topology, pod = state.topology, needs.pod
    found = np.zeros(len(topology.rack_of), np.bool_)
    if pod.gpu_type is not None and pod.gpu_type not in topology.gpu_types:
        return found
    allowed = selected_by(state, pod)
    if needs.beside:
        allowed = only_beside(state, needs.beside, allowed, not needs.can_wait)
    allowed = without_booked(state, allowed, needs.bookings, state.calendar.by_id.get(needs.reservation), needs.alone)
    gpu_type = ANY_TYPE if pod.gpu_type is None else topology.type_codes[pod.gpu_type]
    request = Request(gpu_type, pod.node_gpus, pod.gpus_per_node, 0, 0, False, NO_JOB, *allowed, NO_AMOUNTS)
    found[topology.members] = suited(state, request, topology.members.astype(np.int64))
    for resource, amount in enumerate(needs.amounts):
        if amount:
            found &= idle_amounts[resource, : len(found)] >= amount
    return found
