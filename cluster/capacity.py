"""From a job to the kernel's Requests, and from those to room. The rules themselves are in kernel/capacity.py."""

from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import NO_NODES, Bools, Int64s
from rackfit.cluster.closures import Closure, hard_closure
from rackfit.cluster.filters import NodeFilter, filter_for, selected_by, unbooked, without_booked
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.job import PodNeeds, Spec
from rackfit.cluster.kernel import capacity as kernel
from rackfit.cluster.kernel.capacity import ANY_TYPE, Outlook, Request
from rackfit.cluster.kernel.capacity import allowance as allowance
from rackfit.cluster.kernel.tables import NO_JOB
from rackfit.cluster.state import State

AS_IT_IS = Outlook(kernel.NOW)
IF_EMPTY = Outlook(kernel.EMPTY)
IF_EMPTY_AND_HEALTHY = Outlook(kernel.PERFECT)
NO_AMOUNTS = NO_NODES


def requests_for(
    state: State,
    spec: Spec,
    holds: int = 0,
    types: list[int] | None = None,
    owner: int = NO_JOB,
    closure: Closure | None = None,
) -> list[Request]:
    """For a job without roles: one for each GPU type that it may use, since it never mixes them.

    The closure is by default the hard one of a job that starts now.
    """
    assert not spec.roles
    topology = state.topology
    if (amounts := state.amounts.asked(spec.resources) if spec.resources else NO_AMOUNTS) is None:
        return []
    if types is None:
        types = [topology.type_codes[name] for name in topology.gpu_types if spec.gpu_type in (None, name)]
    closure = closure or hard_closure(state, spec)
    nodes = filter_for(state, spec, spec, closure, owner != NO_JOB)
    return [request_for(state, spec, code, holds, owner, closure, nodes, amounts) for code in types]


def request_for(
    state: State,
    spec: Spec,
    gpu_type: int,
    holds: int,
    owner: int,
    closure: Closure,
    nodes: NodeFilter,
    amounts: Int64s = NO_AMOUNTS,
) -> Request:
    """It respects `holds`; and also the standbys and the spares, unless it is a borrower."""
    may_take_spares = spec.borrow or (closure.only_own and state.reservations[spec.reservation].start <= state.now)
    return Request(
        gpu_type=gpu_type,
        node_gpus=spec.node_gpus,
        shared_gpus=spec.gpus_per_node,
        spares=0 if may_take_spares else state.settings.spares.per_rack,
        holds=holds if spec.borrow else holds | FOR_STANDBY,
        exclusive=spec.exclusive,
        owner=owner,
        allowed=nodes.allowed,
        allowed_in=nodes.allowed_in,
        amounts=amounts,
    )


def plain_request(state: State, gpu_type: str | None = None, holds: int = FOR_STANDBY) -> Request:
    """That of a short, ordinary job on whole nodes. Without a type, all types count together."""
    code = ANY_TYPE if gpu_type is None else state.topology.type_codes[gpu_type]
    nodes = unbooked(state, state.calendar.begun(state.now))
    return Request(code, 0, 0, state.settings.spares.per_rack, holds, False, NO_JOB, *nodes, NO_AMOUNTS)


class Capacity(NamedTuple):
    """By rack."""

    room: Int64s  # the nodes that it can give
    open: Int64s  # the nodes that would do, before the spare rule and exclusive jobs


def capacity_of(state: State, request: Request, outlook: Outlook = AS_IT_IS, racks: range | None = None) -> Capacity:
    racks = range(len(state.topology.racks)) if racks is None else racks
    found = Capacity(np.empty(len(racks), np.int64), np.empty(len(racks), np.int64))
    kernel.count_rooms(state.fleet, request, outlook, racks.start, *found)
    return found


def suited(state: State, request: Request, nodes: Int64s) -> Bools:
    """Which of the nodes have the GPUs and labels for the request, and are not excluded."""
    found = np.empty(len(nodes), np.bool_)
    kernel.check_nodes(state.fleet, request, nodes, found)
    return found


def suited_by_id(state: State, pod: PodNeeds) -> Bools:
    """The same for the whole cluster, less the nodes that are reserved now."""
    topology = state.topology
    found = np.zeros(len(topology.rack_of), np.bool_)
    if pod.gpu_type is None or pod.gpu_type in topology.gpu_types:
        allowed, allowed_in = without_booked(state, selected_by(state, pod), state.calendar.begun(state.now))
        request = plain_request(state, pod.gpu_type)._replace(
            node_gpus=pod.node_gpus, shared_gpus=pod.gpus_per_node, allowed=allowed, allowed_in=allowed_in
        )
        found[topology.members] = suited(state, request, topology.members.astype(np.int64))
    return found


def of_type(state: State, gpu_type: str) -> Bools:
    """By id."""
    return suited_by_id(state, PodNeeds(gpu_type, (), frozenset(), 0, 0))


def counts_as_used(state: State) -> Bools:
    """By id: the nodes that count against the spares, for an ordinary job."""
    used: Bools = (state.column("guaranteed_claims") > 0) | (state.column("holds") & FOR_STANDBY != 0)
    return used


def allowances(state: State) -> Int64s:
    """By rack: how many more nodes the spare rule lets ordinary jobs use. Negative where repairs have taken spares."""
    topology = state.topology
    used = topology.count_by_rack(counts_as_used(state))
    return allowance(topology.width, state.settings.spares.per_rack, used)


def due_as_spares(state: State, nodes: Int64s) -> Bools:
    """Which of them only leavers and movers keep in use, in a rack that lacks spares. No ordinary job joins those."""
    due = np.empty(len(nodes), np.bool_)
    kernel.find_due_spares(state.fleet, nodes, due)
    return due
