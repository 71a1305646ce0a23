"""The chance that a job of many slices is whole, and what each spare policy pays for it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rackfit.cluster import InputError, checks
from rackfit.cluster.arrays import Floats
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES, MAX_RACK_NODES
from rackfit.cluster.settings import DEFAULT_TARGET
from rackfit.cluster.standbys import lost_chance
from rackfit.solver.wide_racks import WideRacks

HOURS_A_YEAR = 8760
_NEGLIGIBLE = 1e-15  # a chance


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
    slices_per_rack: int = 1,
    rack_down_fraction: float = 0.0,
    switch_down_fraction: float = 0.0,
    racks_per_switch: int | None = None,
    gpus_per_node: int = 4,
    price: float = 11.0,
) -> dict[str, Risk]:
    """For a job with `slices_per_rack` slices on each of `racks`: the policies "none", "per_rack" and "pooled".

    `down_fraction` is the share of nodes that are down; or, for faults that come in bursts, pairs of such a share and
    the share of time spent at it. `rack_down_fraction` is the share of time that a whole rack is down, and
    `switch_down_fraction` the same for a switch, which takes `racks_per_switch` racks with it. The job's racks and
    then the standbys' fill one switch after another.
    """
    checks.whole("racks", racks, 1, MAX_NODES)
    checks.whole("slice", slice, 1, checks.whole("nodes_per_rack", nodes_per_rack, 1, MAX_RACK_NODES))
    used = slice * checks.whole("slices_per_rack", slices_per_rack, 1, nodes_per_rack // slice)  # of a rack's nodes
    checks.whole("gpus_per_node", gpus_per_node, 1, MAX_GPUS_PER_NODE)
    checks.fraction("target", target)
    pairs = down_fraction if isinstance(down_fraction, Sequence) else [(down_fraction, 1.0)]
    levels = np.array([checks.fraction("down_fraction", level, closed=True) for level, _ in pairs])
    weights = np.array([weight for _, weight in pairs]) / sum(weight for _, weight in pairs)
    rack_up = 1 - checks.fraction("rack_down_fraction", rack_down_fraction, closed=True)
    bare, lost = (1 - rack_up * (1 - lost_chance(levels, width, used)) for width in (used, nodes_per_rack))
    if checks.fraction("switch_down_fraction", switch_down_fraction, closed=True) and racks_per_switch is None:
        raise InputError("faults of switches need racks_per_switch")
    per_switch = checks.whole("racks_per_switch", 1 if racks_per_switch is None else racks_per_switch, 1, MAX_NODES)

    def whole_chance(standbys: int, rack_lost: Floats) -> float:
        return float(weights @ _at_most_lost(standbys, racks + standbys, rack_lost, switch_down_fraction, per_switch))

    if slices_per_rack == 1:
        tried = range(100 * max(racks, per_switch) + 101)
        least = bisect_left(tried, True, key=lambda standbys: whole_chance(standbys, lost) >= target)
        pool = (least, whole_chance(least, lost)) if least in tried else None
    else:
        pool = WideRacks(
            width=nodes_per_rack, slice=slice, slots_per_rack=slices_per_rack, levels=levels, weights=weights,
            rack_down=rack_down_fraction, switch_down=switch_down_fraction, racks_per_switch=per_switch,
        ).pool_for(racks * slices_per_rack, target)  # fmt: skip
    standby, pooled_chance = pool or (None, whole_chance(0, lost))

    def risk(chance: float, nodes: int, standby: int | None = 0) -> Risk:
        share = nodes / ((racks + math.ceil((standby or 0) / slices_per_rack)) * nodes_per_rack)
        dollars = nodes * gpus_per_node * HOURS_A_YEAR * price
        return Risk(whole_probability=chance, standby=standby, held_back=share, dollars_a_year=dollars)

    return {
        "none": risk(whole_chance(0, bare), 0),
        "per_rack": risk(whole_chance(0, lost), racks * (nodes_per_rack - used)),
        "pooled": risk(pooled_chance, (standby or 0) * slice, standby),
    }


def _at_most_lost(most: int, racks: int, rack_lost: Floats, switch_down: float, per_switch: int) -> Floats:
    """The chance of that, for each chance in `rack_lost` that a rack under a working switch has lost its slice."""
    from scipy.special import bdtr

    if not switch_down:
        chance: Floats = bdtr(most, racks, rack_lost)
        return chance
    full, rest = divmod(racks, per_switch)
    # The cases are how many full switches are down, without the last one and then with it.
    down = np.arange(min(full, most // per_switch) + 1)
    odds = np.diff(bdtr(down, full, switch_down), prepend=0)
    cut_off = np.concatenate((down * per_switch, down * per_switch + rest))
    odds = np.concatenate((odds * (1 - switch_down), odds * switch_down))
    counts = (cut_off <= most) & (odds > _NEGLIGIBLE)
    cut_off = cut_off[counts, None]
    chance = odds[counts] @ bdtr(most - cut_off, racks - cut_off, rack_lost)
    return chance
