"""From free room to an allocation: domains first, then nodes, then GPUs. docs/placement.md walks through it."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from rackfit.cluster.allocation import Allocation, cut
from rackfit.cluster.arrays import Bools, Ints, offsets, ranges, run_lengths, run_starts, running_totals
from rackfit.cluster.occupancy import ANY_FIRM
from rackfit.cluster.room import NO_NODE, Room
from rackfit.heuristics.ask import Ask
from rackfit.heuristics.domains import choose, spread

Staying = Callable[[Ints], Bools]  # for some nodes, the GPUs that stay busy once victims have left


def place_best(rooms: Sequence[Room], ask: Ask) -> Allocation | None:
    """The best placement on any one GPU type."""
    if len(rooms) == 1:
        return place(rooms[0], ask)
    found = [(room, allocation) for room in rooms if (allocation := place(room, ask))]
    return min(found, key=lambda pair: _looseness(pair[0], pair[1], ask))[1] if found else None


def _looseness(room: Room, allocation: Allocation, ask: Ask) -> list[int]:
    racks = np.unique(room.topology.rack_of[allocation.nodes])
    domains = [len(np.unique(domain_of[racks])) for domain_of in room.topology.domain_of] if ask.compact else []
    idle = 0 if allocation.gpus is None else int(room.idle[allocation.nodes].sum())
    return [*domains, idle, int(room.nodes[racks].sum()) * 1024 // len(racks), int(racks[0])]


def place(room: Room, ask: Ask, staying: Staying | None = None) -> Allocation | None:
    """Where the slices go, or None if they don't fit. `staying` is for a room that supposes some jobs have left."""
    plain = not ask.rest and ask.level == room.topology.rack_level
    if plain and ask.slices == 1 and not _by_rack(ask.limit):
        nodes = _one_slice(room, ask, ask.size)
    else:  # if one rack holds them all, the search by levels would end in that rack too
        together = plain and ask.compact and ask.limit is None
        nodes = _one_slice(room, ask, ask.nodes) if together else None
        nodes = _many_slices(room, ask) if nodes is None else nodes
    if nodes is None:
        return None
    share = room.access.gpus_per_node
    return Allocation(nodes, cut(len(nodes), ask.size), _first_gpus(room, nodes, share, staying) if share else None)


def _by_rack(limit: int | Ints | None) -> bool:
    return limit is not None and not isinstance(limit, int)


def _one_slice(room: Room, ask: Ask, size: int) -> Ints | None:
    first, end = ask.racks or (0, len(room.nodes))
    if size > room.topology.widest:
        return None
    if room.snug is not None and size == 1:
        rack = first + int(room.snug[first:end].argmin())
    else:  # the subtraction is unsigned, so racks with too little room wrap round to the top
        rack = first + int((room.score[first:end] - size * room.step).argmin())
    if room.nodes.item(rack) < size:
        return None
    if room.access.gpus_per_node:
        return _snuggest_nodes(room, np.array([rack]), np.array([size]))
    start, stop = room.topology.bounds[rack : rack + 2]
    return room.open(slice(start, stop)).nonzero()[0][:size] + start


def _many_slices(room: Room, ask: Ask) -> Ints | None:
    choice = choose(room, ask)
    if choice is None:
        return None
    counts = choice.slices.astype(np.intp) * ask.size + (choice.domains == choice.rest_in) * ask.rest
    pick = _snuggest_nodes if room.access.gpus_per_node else _first_nodes
    nodes = pick(room, *spread(room, ask, choice.domains, counts))
    if ask.rest:  # the smaller slice takes the last ranks, so that rank // slice is always the slice's index
        end = int(counts[choice.domains <= choice.rest_in].sum())
        nodes = np.concatenate((nodes[: end - ask.rest], nodes[end:], nodes[end - ask.rest : end]))
    return nodes


def _first_nodes(room: Room, racks: Ints, counts: Ints) -> Ints:
    """The first `counts` open nodes of each rack."""
    topology = room.topology
    nodes = ranges(topology.first_node[racks], counts)
    shut = ~room.open(nodes)
    if shut.any():  # in some racks the first nodes won't do
        again = np.logical_or.reduceat(shut, starts := offsets(counts))
        racks, counts = racks[again], counts[again]
        candidates = topology.nodes_in(racks)
        candidates = candidates.compress(room.open(candidates))
        nodes[ranges(starts[again], counts)] = candidates[
            ranges(candidates.searchsorted(topology.first_node[racks]), counts)
        ]
    return nodes


def _takeable(room: Room, racks: Ints) -> Ints:
    """The open nodes of the racks, by rack and then fullest first, less those that the spare policy keeps back."""
    topology = room.topology
    nodes = topology.nodes_in(racks)
    nodes = nodes[room.open(nodes)]
    rack_of = topology.rack_of[nodes]
    nodes = nodes[(rack_of.astype(np.int64) << 8 | room.idle[nodes]).argsort(kind="stable")]
    if not room.access.spares:
        return cast(Ints, nodes)
    starts = run_starts(rack_of)
    counts = run_lengths(starts, len(nodes))
    fresh = (room.tally[nodes] & ANY_FIRM == 0).astype(np.intp)
    allowed = room.nodes[rack_of[starts]] - counts + np.add.reduceat(fresh, starts)
    return cast(Ints, nodes[(fresh == 0) | (running_totals(fresh, starts, counts) <= allowed.repeat(counts))])


def _snuggest_nodes(room: Room, racks: Ints, counts: Ints) -> Ints:
    """For a job that shares nodes: the `counts` fullest nodes of each rack that still have its GPUs."""
    nodes = _takeable(room, racks)
    return np.sort(nodes[ranges(room.topology.rack_of[nodes].searchsorted(racks), counts)])


def _busy(room: Room, nodes: Ints) -> Bools:
    occupancy = room.occupancy
    busy: Bools = occupancy.held.take(nodes, axis=0) != 0
    return busy | (occupancy.leaving.take(nodes, axis=0) != 0) if occupancy.leaving_nodes else busy


def _first_gpus(room: Room, nodes: Ints, share: int, staying: Staying | None) -> Ints:
    """The lowest free GPU indices on each node. Those that are free now come before those still to be vacated."""
    wait = _busy(room, nodes).astype(np.uint8)
    if staying is not None:
        wait[staying(nodes)] = 2
    wait[np.arange(wait.shape[1]) >= room.topology.gpus[nodes][:, None]] = 2
    return np.sort(wait.argsort(axis=1, kind="stable")[:, :share], axis=1)


def pack(room: Room, count: int) -> Allocation | None:
    """Places for up to `count` like jobs, each on a part of one node: a rank for each job.

    It gives what placing them one at a time would, but stops when the fullest class of nodes is used up.
    """
    assert room.snug is not None
    best = room.snug.min(initial=NO_NODE)
    if best == NO_NODE:
        return None
    idle, share = int(best >> 16), room.access.gpus_per_node
    racks = (room.snug >> 16 == idle).nonzero()[0]
    racks = racks[room.snug[racks].astype(np.uint16).argsort(kind="stable")[:count]]
    nodes = _takeable(room, np.sort(racks))
    nodes = nodes[room.idle[nodes] == idle]
    nodes = nodes[room.snug[room.topology.rack_of[nodes]].argsort(kind="stable")[: -(-count // (idle // share))]]
    gpus = _first_gpus(room, nodes, idle // share * share, None).reshape(-1, share)[:count]
    return Allocation(nodes.repeat(idle // share)[:count], (1,) * len(gpus), gpus)
