"""Choosing the racks for a job of several slices: add up what each domain offers, and then descend."""

from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Int64s, ranges
from rackfit.cluster.kernel.capacity import Outlook, Request
from rackfit.cluster.kernel.rows import Table, new_table
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.heuristics.kernel import descend
from rackfit.heuristics.kernel.descend import Offer
from rackfit.heuristics.kernel.shape import Shape

Offers = dict[int, Table[Offer]]  # by level


class Choice(NamedTuple):
    racks: Int64s  # in order
    nodes: Int64s  # taken in each
    remainder_ends: int  # with the nodes in that order, the smaller slice is those just before this index


def choose_racks(state: State, request: Request, outlook: Outlook, shape: Shape, racks: Int64s) -> Choice | None:
    """Among `racks`. None if the job does not fit there."""
    topology = state.topology
    offers = {topology.rack_level: new_table(Offer, len(topology.racks))}
    if not descend.offer_racks(state.fleet, request, outlook, shape, racks, offers[topology.rack_level]):
        return None
    for level in reversed(range(shape.level, topology.rack_level)):
        _add_up(topology, offers, level)
    level, largest = shape.level, descend.cut_into_slices(shape, offers[shape.level])

    # A compact job goes up only until one domain holds it. The others go up to their `within`.
    wanted = 2 * shape.slices + (shape.remainder > 0)  # as Offer.size
    while level > shape.within and (largest < wanted or not shape.compact):
        level -= 1
        largest = _add_up(topology, offers, level)
    if largest < wanted:
        return None
    candidates = (offers[level]["size"] >= wanted).nonzero()[0]
    if shape.compact:
        with_remainder = _fewest_domains(topology, offers, shape, level, candidates)
    else:
        with_remainder = _smallest_holes(topology, offers, shape, level, candidates)

    remainder_ends = int(offers[shape.level]["taken"][: with_remainder + 1].sum())
    for level in range(shape.level, topology.rack_level):
        _share_out(topology, offers, level, shape.compact)
    taken = offers[topology.rack_level]["taken"]
    chosen = (taken > 0).nonzero()[0]
    return Choice(chosen, taken[chosen].astype(np.int64), remainder_ends)


def _first_child(topology: Topology, level: int) -> Int64s:
    """Level -1 is the whole cluster, as one domain."""
    return topology.first_child[level] if level >= 0 else np.array([0, topology.domains(0)])


def _children(topology: Topology, level: int, parents: Int64s) -> tuple[Int64s, Int64s]:
    """All their children, and how many each has."""
    first = _first_child(topology, level)
    counts = first[parents + 1] - first[parents]
    return ranges(first[parents], counts), counts


def _add_up(topology: Topology, offers: Offers, level: int) -> int:
    first_child = _first_child(topology, level)
    offers[level] = new_table(Offer, len(first_child) - 1)
    return descend.add_up(offers[level + 1], first_child, offers[level])


def _fewest_domains(topology: Topology, offers: Offers, shape: Shape, top: int, candidates: Int64s) -> int:
    for level in range(top, shape.level):
        order = _largest_first(offers[level], candidates, tightest_first=False)
        count = descend.fewest_parents(shape, offers[level], order, offers[level + 1], _first_child(topology, level))
        candidates = _children(topology, level, np.sort(order[:count]))[0]
        candidates = candidates[offers[level + 1]["size"][candidates] > 0]
    order = _largest_first(offers[shape.level], candidates, tightest_first=True)
    return descend.take_fewest(shape, offers[shape.level], order)


def _largest_first(offers: Table[Offer], domains: Int64s, *, tightest_first: bool) -> Int64s:
    sizes = offers["size"][domains].astype(np.int64)
    key = sizes.max() - sizes
    if tightest_first:
        tightness = offers["tightness"][domains]
        key = key * (int(tightness.max()) + 1) + tightness
    # numpy sorts keys of up to 16 bits in linear time.
    order: Int64s = domains[key.astype(np.min_scalar_type(key.max())).argsort(kind="stable")]
    return order


def _smallest_holes(topology: Topology, offers: Offers, shape: Shape, top: int, homes: Int64s) -> int:
    domains = homes[[offers[top]["size"][homes].argmin()]]
    for level in range(top, shape.level):
        domains = _children(topology, level, domains)[0]
    holes = offers[shape.level]
    domains = domains[holes["size"][domains] > 0]
    return descend.take_smallest_holes(shape, holes, domains[holes["tightness"][domains].argsort(kind="stable")])


def _share_out(topology: Topology, offers: Offers, level: int, compact: bool) -> None:
    parents = offers[level]["taken"].nonzero()[0]
    children, counts = _children(topology, level, parents)
    parent_of, room = parents.repeat(counts), offers[level + 1]["nodes"][children]
    order = children[np.lexsort((-room if compact else room, parent_of))]
    descend.share_out(offers[level], parent_of, offers[level + 1], order, compact)
