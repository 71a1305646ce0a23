"""Where it is worth looking for victims on a large cluster, judged from each rack's bounds alone.

The bounds are for whole nodes and ignore resources, so all this is an estimate. Whoever uses it must check.
"""

import math
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats, Int64s, ranges, run_lengths
from rackfit.cluster.kernel.capacity import Outlook, Request
from rackfit.cluster.state import State
from rackfit.heuristics.kernel.pod_victims import estimate_racks
from rackfit.heuristics.kernel.pods import Pod
from rackfit.heuristics.roles.parts import Part, pods_per_node
from rackfit.heuristics.roles.rooms import first_racks

_FEW_RACKS = 24  # so many are all priced exactly
_MARGIN = 1.5


class Estimate(NamedTuple):
    """By rack."""

    nodes: Int64s  # that it could give
    prices: Floats  # of each of those


def estimate(
    state: State, request: Request, rights: Outlook, objective: int, racks: Int64s, piece: int, wanted: int
) -> Estimate:
    """For `wanted` whole nodes, in pieces that each sit in a rack. A `piece` of 0 is less than a node."""
    found = Estimate(np.empty(len(racks), np.int64), np.empty(len(racks)))
    estimate_racks(state.fleet, request, rights, objective, piece, wanted, racks, *found)
    return found


def prices_of_domains(by_rack: Estimate, starts: Int64s, wanted: int) -> Estimate:
    """For `wanted` nodes in each. Few cost as in the domain's cheapest rack, and all of them as on its average."""
    nodes = np.add.reduceat(by_rack.nodes, starts)
    enough, prices = nodes >= wanted, np.full(len(starts), math.inf)
    total = np.add.reduceat(by_rack.nodes * np.where(by_rack.nodes > 0, by_rack.prices, 0), starts)[enough]
    least = np.minimum.reduceat(by_rack.prices, starts)[enough]
    prices[enough] = least + (total / nodes[enough] - least) * wanted / nodes[enough]
    return Estimate(nodes // wanted * wanted, prices)


def shortlist(state: State, part: Part, pod: Pod, rights: Outlook, objective: int, racks: Int64s) -> Int64s:
    """The racks in which the part looks cheapest, with some to spare. Each layer narrows them down in turn."""
    topology = state.topology
    if len(racks) <= _FEW_RACKS:
        return racks
    each = pods_per_node(topology, part.gpus, pod.max_per_node) if part.gpus else part.pods
    wanted = math.ceil(part.pods / each)
    piece = math.ceil(max((n for level, n in part.layers.items() if level >= topology.rack_level), default=1) / each)
    is_small = part.pods * part.gpus < topology.most_gpus
    by_rack = estimate(state, pod.request, rights, objective, racks, 0 if is_small else piece, wanted)
    for level, size in sorted(part.layers.items()):
        if 0 <= level < topology.rack_level:
            starts = first_racks(topology, level, racks)
            domains = prices_of_domains(by_rack, starts, math.ceil(size / each))
            best = _cheapest(domains, 1 if size == part.pods else wanted * _MARGIN, 1)
            kept = ranges(starts[best], run_lengths(starts, len(racks))[best])
            racks, by_rack = racks[kept], Estimate(by_rack.nodes[kept], by_rack.prices[kept])
    is_spread = any(0 <= level < topology.rack_level and 1 < size < part.pods for level, size in part.layers.items())
    return racks if is_spread else racks[_cheapest(by_rack, wanted * _MARGIN, _FEW_RACKS // 3)]


def _cheapest(offers: Estimate, wanted: float, at_least: int) -> Int64s:
    """The indices, in order, of the cheapest that together give `wanted` nodes."""
    most = min(max(math.ceil(wanted), at_least), len(offers.prices))
    order = (offers.prices <= np.partition(offers.prices, most - 1)[most - 1]).nonzero()[0]
    order = order[offers.prices[order].argsort(kind="stable")]
    return np.sort(order[: max(int(offers.nodes[order].cumsum().searchsorted(wanted)) + 1, at_least)])
