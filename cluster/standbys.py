"""The pooled policy: nodes held back by name, in pools that are refilled as room appears.

A pool asks for some sets of nodes inside one domain. A standby is such a set, of a whole slice; a pooling plan may
also give single racks a small pool of their own, which is then their spares.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats, Int64s, Ints
from rackfit.cluster.racks import Path
from rackfit.cluster.topology import Topology


class Pool(NamedTuple):
    path: Path  # of the domain; empty for the whole cluster
    gpu_type: str
    nodes: int  # in each set

    def is_of_spares(self, topology: Topology, slice: int) -> bool:
        """Whether it is one rack's spares. Otherwise each set is a standby, for slices of its size."""
        return self.nodes < slice and len(self.path) == len(topology.levels)


class Standby(NamedTuple):
    pool: Pool
    nodes: Int64s  # in the order of the topology


class Standbys:
    def __init__(self) -> None:
        self.wanted: dict[Pool, int] = {}
        self.planned = False  # `wanted` comes from a pooling plan, not from the policy
        self.held: dict[int, Standby] = {}  # by first node
        self.lacking: Counter[Pool] = Counter()  # negative where a pool has too many
        self._first_of: dict[int, int] = {}  # by node

    def want(self, wanted: dict[Pool, int], planned: bool) -> None:
        self.wanted, self.planned = wanted, planned
        self.lacking = Counter(wanted)
        self.lacking.subtract(standby.pool for standby in self.held.values())
        self.lacking = Counter({pool: count for pool, count in self.lacking.items() if count})

    def change(self, standby: Standby, held: bool) -> None:
        nodes = standby.nodes.tolist()
        if held:
            self.held[nodes[0]] = standby
            self._first_of.update(dict.fromkeys(nodes, nodes[0]))
        else:
            del self.held[nodes[0]]
            for node in nodes:
                del self._first_of[node]
        self.lacking[standby.pool] += -1 if held else 1
        if not self.lacking[standby.pool]:
            del self.lacking[standby.pool]

    def on(self, nodes: Iterable[int]) -> list[Standby]:
        firsts = dict.fromkeys(self._first_of[node] for node in nodes if node in self._first_of)
        return [self.held[first] for first in firsts]


def lost_chance(down_fraction: float | Floats, width: int | Ints, size: int) -> Floats:
    """That a rack of `width` nodes, each down independently, has fewer than `size` left."""
    from scipy.special import bdtrc

    chance: Floats = bdtrc(width - size, width, down_fraction)
    return chance


def least_standbys(racks: int, lost: Floats, weights: Floats, target: float) -> int | None:
    """The least k for which at most k of `racks` + k are lost, with at least the target chance.

    `lost` has a rack's chance at each level of faults, and `weights` the share of time at that level. None if no k
    up to a hundred times the racks will do.
    """
    low, high = -1, 100 * racks + 100
    if whole_chance(racks, high, lost, weights) < target:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if whole_chance(racks, middle, lost, weights) >= target else (middle, high)
    return high


def whole_chance(racks: int, standbys: int, lost: Floats, weights: Floats) -> float:
    from scipy.special import bdtr

    return float(np.dot(weights, bdtr(standbys, racks + standbys, lost)))


def slots_lost_odds(down_fraction: float, width: int, size: int, slots: int) -> Floats:
    """For 0 to `slots`: the chance that a rack of `width` nodes, meant for `slots` slices, has lost just that many."""
    at_least = [float(lost_chance(down_fraction, width, size * (slots - lost))) for lost in range(slots)]
    return -np.diff([1.0, *at_least, 0.0])


def odds_of_sum(odds: Floats, count: int) -> Floats:
    """From the chances of 0, 1, 2 and so on, those of the sum of `count` independent draws."""
    length = count * (len(odds) - 1) + 1
    padded = 1 << length.bit_length()
    return np.fft.irfft(np.fft.rfft(odds, padded) ** count, padded)[:length].clip(0)
