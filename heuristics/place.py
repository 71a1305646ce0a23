"""From room to an allocation: racks first, then nodes, then GPUs. docs/placement.md walks through it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rackfit.cluster.allocation import Allocation, cut
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.capacity import AS_IT_IS, capacity_of
from rackfit.cluster.kernel.capacity import Outlook, Request
from rackfit.cluster.kernel.tables import NO_RACK
from rackfit.cluster.state import State
from rackfit.heuristics.domains import choose_racks
from rackfit.heuristics.kernel import pick
from rackfit.heuristics.kernel.descend import tightest_rack
from rackfit.heuristics.kernel.shape import Shape


def place_best(state: State, requests: Sequence[Request], shape: Shape) -> Allocation | None:
    """The best placement on free room, on any one GPU type."""
    if len(requests) == 1:
        return _on_free_room(state, requests[0], shape)
    found = [(request, held) for request in requests if (held := _on_free_room(state, request, shape))]
    return min(found, key=lambda pair: _looseness(state, pair[0], pair[1], shape))[1] if found else None


def _looseness(state: State, request: Request, held: Allocation, shape: Shape) -> list[int]:
    """For comparing GPU types: the fewest domains, then the fullest nodes, then the tightest racks, then the first."""
    racks = state.topology.racks_of(held.nodes)
    domains = [len(np.unique(domain_of[racks])) for domain_of in state.topology.domain_of] if shape.compact else []
    idle = 0 if held.gpus is None else int(state.column("idle_gpus")[held.nodes].sum())
    room = capacity_of(state, request, AS_IT_IS, range(racks[0], racks[-1] + 1)).room[racks - racks[0]]
    return [*domains, idle, int(room.sum()) * 1024 // len(racks), int(racks[0])]


def _is_one_slice_in_a_rack(state: State, shape: Shape) -> bool:
    is_one = shape.slices == 1 and not shape.remainder
    return is_one and shape.level == state.topology.rack_level and not len(shape.slices_there)


def _on_free_room(state: State, request: Request, shape: Shape) -> Allocation | None:
    if request.shared_gpus and shape.size == 1 and _is_one_slice_in_a_rack(state, shape):
        return pack(state, request, shape.racks, 1)
    racks = _counting(len(state.topology.racks))[shape.first_rack : shape.end_rack]
    return place(state, request, AS_IT_IS, shape, racks)


@lru_cache(4)
def _counting(end: int) -> Int64s:
    return np.arange(end)


def place(state: State, request: Request, outlook: Outlook, shape: Shape, racks: Int64s) -> Allocation | None:
    """Where the slices go among `racks`, which are in order, or None if they don't fit."""
    if _is_one_slice_in_a_rack(state, shape):
        rack = tightest_rack(state.fleet, request, outlook, racks, shape.size)
        if rack == NO_RACK:
            return None
        nodes = _pick_nodes(state, request, outlook, np.array([rack]), np.array([shape.size]), shape.size)
    elif choice := choose_racks(state, request, outlook, shape, racks):
        nodes = _pick_nodes(state, request, outlook, choice.racks, choice.nodes, shape.nodes)
        if shape.remainder:  # the smaller slice takes the last ranks, so that rank // slice is always the slice's index
            start, end = choice.remainder_ends - shape.remainder, choice.remainder_ends
            nodes = np.concatenate((nodes[:start], nodes[end:], nodes[start:end]))
    else:
        return None
    gpus = _pick_gpus(state, outlook, nodes, request.shared_gpus) if request.shared_gpus else None
    return Allocation(nodes, cut(len(nodes), shape.size), gpus)


def _pick_nodes(state: State, request: Request, outlook: Outlook, racks: Int64s, counts: Int64s, total: int) -> Int64s:
    picked = np.empty(total, np.int64)
    if not request.shared_gpus:
        pick.pick_whole_nodes(state.fleet, request, outlook, racks, counts, picked)
        return picked
    pick.pick_shared_nodes(state.fleet, request, outlook, racks, counts, 0, picked)
    return state.topology.members[np.sort(picked)].astype(np.int64)


def _pick_gpus(state: State, outlook: Outlook, nodes: Int64s, count: int) -> Int64s:
    indices = np.empty(len(nodes) * count, np.int64)
    pick.pick_gpus(state.fleet, outlook, nodes, count, indices)
    return indices.reshape(len(nodes), count)


def pack(state: State, request: Request, racks: range, jobs: int) -> Allocation | None:
    """Places for up to so many like jobs, each on a part of one node: a rank for each job.

    They take the fullest nodes, in the racks with the fewest unused nodes. It gives what placing them one at a time
    would, but stops when the nodes of that fullness are used up.
    """
    fullest, unused = np.empty(len(racks), np.int64), np.empty(len(racks), np.int64)
    count, idle = pick.find_fullest_racks(
        state.fleet, request, AS_IT_IS, racks.start, racks.stop, jobs, fullest, unused
    )
    if not count:
        return None
    best = fullest[unused[:count].astype(np.int16).argsort(kind="stable")[:jobs]]
    share = request.shared_gpus
    jobs_per_node = min(idle // share, jobs)
    places = np.empty(-(-jobs // jobs_per_node), np.int64)
    count = pick.pick_shared_nodes(state.fleet, request, AS_IT_IS, best, np.full(len(best), jobs), idle, places)
    nodes = state.topology.members[places[:count]].astype(np.int64)
    gpus = _pick_gpus(state, AS_IT_IS, nodes, jobs_per_node * share).reshape(-1, share)[:jobs]
    return Allocation(nodes.repeat(jobs_per_node)[:jobs], (1,) * len(gpus), gpus)
