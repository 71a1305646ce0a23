"""What gangs are expected to lose while their slices wait for a slot.

The slots that a domain is short of are a queue. Faults add to it, some in bursts. Jobs that end and nodes that return
take from it. The first k in it are met by standbys, and each of the others keeps a gang idle.

Several *cases* are worked out at once, each with its own chance that a fault costs a slot.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats
from rackfit.solver.auto.faults_seen import Episode

_NEGLIGIBLE = 1e-9  # a share of time


class Blows(NamedTuple):
    """Failures of one kind of part."""

    episodes: Sequence[Episode]
    chances: Floats  # by case: that one such failure costs this domain a slot
    slots: int = 1  # how many it then costs


def shortages(blows: Sequence[Blows], refills_per_s: Floats) -> Floats:
    """By case, and by n from 0: the share of time in which n slots are short. Negligible ones at the end are left out.

    `refills_per_s[n - 1]` is how fast slots come while n are short. They come one at a time, so in the long run the
    queue falls from n to n - 1 as often as it leaps from under n to n or more.
    """
    from scipy.special import bdtrc

    cases, depth = len(blows[0].chances), len(refills_per_s)
    longest = min(max((one.size * kind.slots for kind in blows for one in kind.episodes), default=1), depth)
    leaps_per_s = np.zeros((cases, longest))  # by case and j: those of more than j
    for kind in blows:
        for size, per_s in kind.episodes:
            hits = np.arange(min(size * kind.slots, longest)) // kind.slots
            leaps_per_s[:, : len(hits)] += per_s * bdtrc(hits, size, kind.chances[:, None])
    shares = np.zeros((cases, depth + 1))
    shares[:, 0] = 1
    for n in range(1, depth + 1):
        below = shares[:, max(n - longest, 0) : n][:, ::-1]
        shares[:, n] = np.einsum("ij,ij->i", below, leaps_per_s[:, : below.shape[1]]) / refills_per_s[n - 1]
        shares[:, : n + 1] /= 1 + shares[:, n, None]
        if shares[:, n].max() < _NEGLIGIBLE:
            break
    return shares[:, : n + 1]


def idle_gpus(shares: Floats, stakes: Floats, odds: Floats) -> Floats:
    """By case and by the number of standbys, from 0 until none are idle: the mean of the GPUs that wait.

    `shares` are from `shortages`. By gang, `stakes` are the GPUs that stop, and `odds` that a waiting slice is its.
    """
    counts = np.arange(shares.shape[1])
    stopped = (1 - (1 - odds) ** counts[:, None]) @ stakes  # by the number of slices that wait
    idle: Floats = shares @ stopped[(counts[:, None] - counts).clip(0)]
    return idle
