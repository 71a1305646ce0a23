"""Choosing the domains for a job's slices: the fewest at each level from the top, then the tightest."""

from typing import NamedTuple, cast

import numpy as np

from rackfit.cluster.arrays import Ints, offsets, ranges, run_starts, running_totals
from rackfit.cluster.room import Room
from rackfit.cluster.topology import Topology
from rackfit.heuristics.ask import Ask, added, allowed, first_domains, worth_above, worth_of


class Choice(NamedTuple):
    domains: Ints  # of the slice level, ascending
    slices: Ints  # whole slices in each
    rest_in: int  # the domain of the smaller last slice, or -1


def choose(room: Room, ask: Ask) -> Choice | None:
    topology = room.topology
    nodes = topology.totals(allowed(ask, room.nodes), ask.level)
    tightness = room.score if ask.level == topology.rack_level else nodes
    worth = worth_of(ask, nodes)
    if not ask.compact:
        return _smallest_holes(topology, ask, worth, tightness)
    worths = {ask.level: worth}
    level = ask.level
    while level > max(ask.within, 0) and worths[level].max() < ask.worth:
        level -= 1
        worths[level] = added(ask, worths[level + 1], topology.first_child[level])
    candidates = (worths[level] >= ask.worth).nonzero()[0]
    if not len(candidates):
        if ask.within >= 0 or added(ask, worths[0], np.zeros(1, np.intp))[0] < ask.worth:
            return None
        candidates = worths[0].nonzero()[0]
    for upper in range(level, ask.level):
        chosen = _fewest_parents(topology, upper, candidates, worths, ask.worth)
        candidates = ranges(topology.first_child[upper][chosen], topology.children[upper][chosen])
        candidates = candidates[worths[upper + 1][candidates] > 0]
    return _fewest_slice_domains(ask, candidates, worth, tightness)


def _largest_first(candidates: Ints, worth: Ints, tightness: Ints | None = None) -> Ints:
    worths = worth[candidates]
    key = worths.max() - worths
    if tightness is not None:
        tight = tightness[candidates]
        key = key.astype(np.int64) * (int(tight.max()) + 1) + tight
    # numpy sorts 16-bit keys by radix, in linear time.
    return cast(Ints, candidates[(key.astype(np.uint16) if key.max() < 2**16 else key).argsort(kind="stable")])


def _all_but_last(worths: Ints, need: int) -> tuple[int, int]:
    """How many domains, in this order, fall just short of `need`; and the worth that one more must then bring."""
    slices = (worths >> 1).cumsum()
    total = slices << 1 | np.maximum.accumulate(worths & 1) if need & 1 else slices << 1
    count = int(total.searchsorted(need))
    return count, need - int(total[count - 1]) if count else need


def _fewest_parents(topology: Topology, level: int, candidates: Ints, worths: dict[int, Ints], need: int) -> Ints:
    """The largest domains, and as the last one that which needs fewest children, then the tightest."""
    worth, below = worths[level], worths[level + 1]
    order = _largest_first(candidates, worth)
    count, left = _all_but_last(worth[order], need)
    able = order[count:]
    able = able[worth[able] >= left]
    if len(able) > 1 and (below.max() > 2 or left & 1):
        children = _children_needed(topology, level, able, below, left)
        able = able[children == children.min()]
    return np.sort(np.append(order[:count], able[worth[able].argmin()]))


def _children_needed(topology: Topology, level: int, parents: Ints, worth: Ints, need: int) -> Ints:
    """For each parent, how many of its largest children fall just short of `need`."""
    counts = topology.children[level][parents]
    starts = offsets(counts)
    children = worth[ranges(topology.first_child[level][parents], counts)]
    base = np.arange(len(parents)).repeat(counts) * (int(children.max()) + 1)
    descending = base - np.sort(base - children)
    total = running_totals(descending >> 1, starts, counts) << 1
    if need & 1:
        total |= running_totals(descending & 1, starts, counts) > 0
    return np.add.reduceat(total < need, starts, dtype=np.intp)


def _fewest_slice_domains(ask: Ask, candidates: Ints, worth: Ints, tightness: Ints) -> Choice:
    order = _largest_first(candidates, worth, tightness)
    worths = worth[order]
    count, left = _all_but_last(worths, ask.worth)
    if worths[0] != worths[-1]:
        # As many smaller domains may do as well, and leave the large ones whole.
        starts = run_starts(worths)
        starts = starts[starts + count < len(order)]
        slices, odd = (np.concatenate(([0], part.cumsum())) for part in (worths >> 1, worths & 1))
        window = (slices[starts + count + 1] - slices[starts]) << 1 | (odd[starts + count + 1] > odd[starts])
        if skip := starts[window >= ask.worth][-1]:
            order, worths = order[skip:], worths[skip:]
            count, left = _all_but_last(worths, ask.worth)
    able = order[count:][worths[count:] >= left]
    last = able[tightness[able].argmin()]
    domains = np.append(order[:count], last)
    taken = np.append(worths[:count] >> 1, left >> 1)
    rest_in = -1
    if ask.rest:
        odd_ones = order[:count][worths[:count] & 1 == 1]
        rest_in = int(last if left & 1 else odd_ones[tightness[odd_ones].argmin()])
    ascending = domains.argsort(kind="stable")
    return Choice(domains[ascending], taken[ascending], rest_in)


def _smallest_holes(topology: Topology, ask: Ask, worth: Ints, tightness: Ints) -> Choice | None:
    """For a job to which distance does not matter."""
    whole = worth_above(topology, ask, worth, ask.within)
    able = (whole >= ask.worth).nonzero()[0]
    if not len(able):
        return None
    home = able[whole[able].argmin()]
    first = np.append(first_domains(topology, ask.within, ask.level), len(worth))
    order = first[home] + worth[first[home] : first[home + 1]].nonzero()[0]
    order = order[tightness[order].argsort(kind="stable")]
    slots, rest_at = worth[order] >> 1, -1
    if ask.rest:
        odd = worth[order] & 1
        rest_at = 0 if slots.sum() > ask.slices else int(odd.argmax())
        slots[rest_at] -= 1 - odd[rest_at]
    taken = np.minimum(slots, np.maximum(ask.slices - offsets(slots), 0))
    used = ((taken > 0) | (np.arange(len(order)) == rest_at)).nonzero()[0]
    used = used[order[used].argsort()]
    return Choice(order[used], taken[used], int(order[rest_at]) if ask.rest else -1)


def spread(room: Room, ask: Ask, domains: Ints, nodes: Ints) -> tuple[Ints, Ints]:
    """Share out `nodes` in each slice domain among its racks, by the same rule. Returns racks and their nodes."""
    topology, by_rack = room.topology, allowed(ask, room.nodes)
    for level in range(ask.level, topology.rack_level):
        counts = topology.children[level][domains]
        starts = offsets(counts)
        children = ranges(topology.first_child[level][domains], counts)
        space = topology.totals(by_rack, level + 1)[children].astype(np.int64)
        span = int(space.max()) + 1
        key = np.arange(len(domains)).repeat(counts) * span + (-space if ask.compact else space)
        order = key.argsort(kind="stable")
        children, space, key = children[order], space[order], key[order]
        taken = np.clip(nodes.repeat(counts) - running_totals(space, starts, counts) + space, 0, space)
        if ask.compact:  # move each part-filled child's share to the tightest that holds it
            last = ((taken > 0) & (taken < space)).nonzero()[0]
            share = taken[last]
            tightest = key[key.searchsorted(key[last] + space[last] - share, side="right") - 1]
            taken[last] = 0
            taken[np.maximum(key.searchsorted(tightest), last)] = share
        used = taken.nonzero()[0]
        used = used[children[used].argsort()]
        domains, nodes = children[used], taken[used]
    return domains, nodes
