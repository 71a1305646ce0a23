"""The chance that a job of many slices is whole, and what each spare policy pays for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rackfit.cluster import checks
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES, MAX_RACK_NODES
from rackfit.cluster.settings import DEFAULT_TARGET
from rackfit.cluster.standbys import least_standbys, lost_chance, whole_chance

HOURS_A_YEAR = 8760


@dataclass(frozen=True, kw_only=True)
class Risk:
    whole_probability: float  # the share of time in which every slice has its nodes
    standby: int | None = 0  # None: no number of standbys meets the target
    held_back: float  # as a share of the nodes in the job's racks and the standbys'
    dollars_a_year: float


def spare_risks(
    racks: int,
    down_fraction: float | Sequence[tuple[float, float]],
    *,
    target: float = DEFAULT_TARGET,
    nodes_per_rack: int = 18,
    slice: int = 16,
    rack_down_fraction: float = 0.0,
    gpus_per_node: int = 4,
    price: float = 11.0,
) -> dict[str, Risk]:
    """For a job with one slice on each of `racks`: the policies "none", "per_rack" and "pooled".

    `down_fraction` is the share of nodes that are down; or, for faults that come in bursts, pairs of such a share and
    the share of time spent at it. `rack_down_fraction` is the share of time that a whole rack is down.
    """
    checks.whole("racks", racks, 1, MAX_NODES)
    checks.whole("slice", slice, 1, checks.whole("nodes_per_rack", nodes_per_rack, 1, MAX_RACK_NODES))
    checks.whole("gpus_per_node", gpus_per_node, 1, MAX_GPUS_PER_NODE)
    checks.fraction("target", target)
    pairs = down_fraction if isinstance(down_fraction, Sequence) else [(down_fraction, 1.0)]
    levels = np.array([checks.fraction("down_fraction", level, closed=True) for level, _ in pairs])
    weights = np.array([weight for _, weight in pairs]) / sum(weight for _, weight in pairs)
    rack_up = 1 - checks.fraction("rack_down_fraction", rack_down_fraction, closed=True)
    bare, lost = (1 - rack_up * (1 - lost_chance(levels, width, slice)) for width in (slice, nodes_per_rack))
    standby = least_standbys(racks, lost, weights, target)

    def risk(chance: float, nodes: int, standby: int | None = 0) -> Risk:
        share = nodes / ((racks + (standby or 0)) * nodes_per_rack)
        dollars = nodes * gpus_per_node * HOURS_A_YEAR * price
        return Risk(whole_probability=chance, standby=standby, held_back=share, dollars_a_year=dollars)

    return {
        "none": risk(whole_chance(racks, 0, bare, weights), 0),
        "per_rack": risk(whole_chance(racks, 0, lost, weights), racks * (nodes_per_rack - slice)),
        "pooled": risk(whole_chance(racks, standby or 0, lost, weights), (standby or 0) * slice, standby),
    }
