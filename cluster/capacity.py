"""From a job to the kernel's Requests, and from those to room. The rules themselves are in kernel/capacity.py."""

from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import NO_NODES, Bools, Int32s, Int64s, ranges
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.job import BesideSpec, PodNeeds, Spec
from rackfit.cluster.kernel import capacity as kernel
from rackfit.cluster.kernel.capacity import ANY_TYPE, Outlook, Request
from rackfit.cluster.kernel.capacity import allowance as allowance
from rackfit.cluster.kernel.tables import NO_JOB
from rackfit.cluster.state import State

AS_IT_IS = Outlook(kernel.NOW)
IF_EMPTY = Outlook(kernel.EMPTY)
IF_EMPTY_AND_HEALTHY = Outlook(kernel.PERFECT)
NO_AMOUNTS = NO_NODES


class NodeFilter(NamedTuple):
    """The nodes that a selector and `exclude` leave, as in a Request."""

    allowed: Bools
    allowed_in: Int32s


_NO_FILTER = NodeFilter(np.empty(0, np.bool_), np.empty(0, np.int32))


def filter_for(state: State, pod: PodNeeds | Spec) -> NodeFilter:
    if not pod.selector and not pod.exclude:
        return _NO_FILTER
    topology, fleet = state.topology, state.fleet
    labelled = state.labels().matching(pod.selector) if pod.selector else None
    if labelled is not None and len(labelled) < topology.size:
        found = NodeFilter(np.zeros(len(topology.rack_of), np.bool_), np.zeros(len(topology.racks), np.int32))
        kernel.mark_nodes(fleet, np.frombuffer(labelled.to_array(), np.int32), True, *found)
    elif pod.exclude:
        found = NodeFilter(np.ones(len(topology.rack_of), np.bool_), topology.width.astype(np.int32))
    else:
        return _NO_FILTER
    if pod.exclude:
        kernel.mark_nodes(fleet, topology.nodes_among(pod.exclude).astype(np.int32), False, *found)
    return found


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
    left = NodeFilter(np.zeros(len(topology.rack_of), np.bool_), np.zeros(len(topology.racks), np.int32))
    nodes = nodes[found.allowed[nodes]] if len(found.allowed) else nodes
    kernel.mark_nodes(state.fleet, nodes.astype(np.int32), True, *left)
    return left


def requests_for(
    state: State, spec: Spec, holds: int = 0, types: list[int] | None = None, owner: int = NO_JOB
) -> list[Request]:
    """For a job without roles: one for each GPU type that it may use, since it never mixes them."""
    assert not spec.roles
    topology, nodes = state.topology, filter_for(state, spec)
    if spec.beside:
        nodes = only_beside(state, spec.beside, nodes, owner != NO_JOB)
    if (amounts := state.amounts.asked(spec.resources) if spec.resources else NO_AMOUNTS) is None:
        return []
    if types is None:
        types = [topology.type_codes[name] for name in topology.gpu_types if spec.gpu_type in (None, name)]
    return [request_for(state, spec, code, holds, owner, nodes, amounts) for code in types]


def request_for(
    state: State,
    spec: Spec,
    gpu_type: int,
    holds: int,
    owner: int,
    nodes: NodeFilter = _NO_FILTER,
    amounts: Int64s = NO_AMOUNTS,
) -> Request:
    """It respects `holds`; and also the standbys and the spares, unless it is a borrower."""
    return Request(
        gpu_type=gpu_type,
        node_gpus=spec.node_gpus,
        shared_gpus=spec.gpus_per_node,
        spares=0 if spec.borrow else state.settings.spares.per_rack,
        holds=holds if spec.borrow else holds | FOR_STANDBY,
        exclusive=spec.exclusive,
        owner=owner,
        allowed=nodes.allowed,
        allowed_in=nodes.allowed_in,
        amounts=amounts,
    )


def plain_request(state: State, gpu_type: str | None = None, holds: int = FOR_STANDBY) -> Request:
    """That of an ordinary job on whole nodes. Without a type, all types count together."""
    code = ANY_TYPE if gpu_type is None else state.topology.type_codes[gpu_type]
    return Request(code, 0, 0, state.settings.spares.per_rack, holds, False, NO_JOB, *_NO_FILTER, NO_AMOUNTS)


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
    """The same for the whole cluster."""
    topology = state.topology
    found = np.zeros(len(topology.rack_of), np.bool_)
    if pod.gpu_type is None or pod.gpu_type in topology.gpu_types:
        allowed, allowed_in = filter_for(state, pod)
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
