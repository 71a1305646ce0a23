"""Picking the nodes of one part for the least price, where each *place* for a pod on a node has one.

From the finest layer outwards, the cheapest places of each domain are bundled into slices, and those into the slices of
the next layer. The last bundle is the whole part. So the sum of the prices is the least there is.
"""

from collections.abc import Callable

import numpy as np

from rackfit.cluster.arrays import Floats, Int64s, run_lengths, run_starts
from rackfit.cluster.kernel.capacity import Outlook
from rackfit.heuristics.kernel.pods import Pod
from rackfit.heuristics.roles.parts import Part
from rackfit.heuristics.roles.rooms import domains_of
from rackfit.heuristics.roles.sketch import Pick, Sketch

Pricing = Callable[[Int64s, Int64s], Floats]  # from nodes and how many places each has, to the price of each place


def pick_cheapest(sketch: Sketch, part: Part, pod: Pod, outlook: Outlook, racks: Int64s, price: Pricing) -> Pick | None:
    """None only if the part does not fit."""
    topology = sketch.state.topology
    nodes, pods, _ = sketch.count_nodes(pod, outlook, racks)
    pods = np.minimum(pods, part.pods)
    if pods.sum() < part.pods:
        return None
    prices = price(nodes, pods)
    sketch.work += len(prices)
    bundles = np.arange(len(nodes)).repeat(pods)[:, None]  # a row for each, with the index of each place's node
    for level, size in sorted({**part.layers, -1: part.pods}.items(), reverse=True):
        if (each := size // bundles.shape[1]) == 1:
            continue
        first = bundles[:, 0]
        domains = first if level > topology.rack_level else domains_of(topology, level, topology.rack_of[nodes[first]])
        order, starts = np.lexsort((prices, domains)), run_starts(domains)
        lengths = run_lengths(starts, len(order))
        order = order[np.arange(len(order)) < (starts + lengths // each * each).repeat(lengths)]
        if not len(order):
            return None
        bundles, prices = bundles[order].reshape(-1, size), prices[order].reshape(-1, each).sum(axis=1)
    counts = np.bincount(bundles[prices.argmin()])
    used = counts.nonzero()[0]
    return Pick(part, pod, nodes[used], counts[used], (float(prices.min()),))
