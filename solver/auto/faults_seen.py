"""How often nodes fail and how long repairs take, judged by each node's last failure and by those that are down."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats, Int32s
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology

DAY_S = 86_400.0
_REMEMBERED_S = 14 * DAY_S
_TOGETHER_S = 300.0  # failures in one such stretch come too fast for any pool to be refilled in between
# What is assumed until the cluster has shown otherwise: the InfiniteHBD trace, for a node of 4 GPUs.
_USUAL_MTBF_S, _USUAL_REPAIR_S = 478 * DAY_S, 5.6 * DAY_S
_USUAL_WEIGHT = 3  # as many faults seen count as much as that assumption
_MOST_DOUBT = 10  # the MTBF that is assumed is at most this many times the one seen


class Episode(NamedTuple):
    """Failures that come together, and how often."""

    size: int
    per_s: float


class FaultsSeen(NamedTuple):
    failures: int  # of nodes, those in the outages of racks too
    span_s: float
    mtbf_s: float  # of a node
    repair_s: float
    of_nodes: list[Episode]
    of_racks: list[Episode]  # outages of more than half of a rack


def faults_seen(state: State) -> FaultsSeen:
    """The oldest failures only show when watching began: a first report lists nodes that went down long before.

    The usual rate counts as `_USUAL_WEIGHT` more failures, in the time that those would take.
    """
    topology = state.topology
    nodes = topology.members[topology.gpus[topology.members] > 0]
    failed_at, is_down = state.failed_at[nodes], state.health[nodes] & DOWN != 0
    since = max(failed_at[np.isfinite(failed_at)].min(initial=state.now), state.now - _REMEMBERED_S)
    is_seen = failed_at > since
    failures = int(np.count_nonzero(is_seen))
    # Only a node's last failure is known, so it counts as watched from then on.
    watched_s = float((state.now - failed_at.clip(since, state.now)).sum())
    usual_mtbf_s = _USUAL_MTBF_S
    if down_before := int(np.count_nonzero(is_down & ~is_seen)):  # many such are a sign of more faults than usual
        usual_mtbf_s = min(usual_mtbf_s, _USUAL_REPAIR_S * len(nodes) / down_before)
    if failures:  # on a small cluster that fails often, the assumption would otherwise outweigh the evidence
        usual_mtbf_s = min(usual_mtbf_s, _MOST_DOUBT * max(watched_s / failures, _TOGETHER_S))
    node_time_s = watched_s + _USUAL_WEIGHT * usual_mtbf_s

    def episodes(sizes: list[int]) -> list[Episode]:
        return [Episode(size, times * len(nodes) / node_time_s) for size, times in sorted(Counter(sizes).items())]

    nodes_at_once, racks_at_once = _together(topology, nodes[is_seen], failed_at[is_seen] - since)
    return FaultsSeen(
        failures=failures,
        span_s=float(state.now - since),
        mtbf_s=node_time_s / (failures + _USUAL_WEIGHT),
        repair_s=_repair_s(state.now - failed_at[is_seen], int(np.count_nonzero(is_down & is_seen))),
        of_nodes=episodes([*nodes_at_once, *[1] * _USUAL_WEIGHT]),
        of_racks=episodes(racks_at_once),
    )


def _together(topology: Topology, nodes: Int32s, failed_s: Floats) -> tuple[list[int], list[int]]:
    """How many nodes failed in each stretch of `_TOGETHER_S` that had any; and likewise, how many racks.

    A rack fails if more than half of its nodes do. Those nodes are then not counted by themselves.
    """
    failed_nodes, failed_racks = Counter[float](), Counter[float]()  # by stretch
    stretches, racks = (failed_s // _TOGETHER_S).tolist(), topology.rack_of[nodes].tolist()
    for (stretch, rack), count in Counter(zip(stretches, racks, strict=True)).items():
        if count > max(topology.width[rack] / 2, 1):
            failed_racks[stretch] += 1
        else:
            failed_nodes[stretch] += count
    return list(failed_nodes.values()), list(failed_racks.values())


def _repair_s(ages_s: Floats, still_down: int) -> float:
    """The mean repair time by which just that many would still be down, of the nodes that failed so long ago.

    Repairs are taken to be exponential. The assumed failures are one usual repair old, so 1 / e of them are down.
    """
    ages_s = np.append(ages_s, [_USUAL_REPAIR_S] * _USUAL_WEIGHT)
    short, long = 60.0, 365 * DAY_S
    for _ in range(24):
        middle = math.sqrt(short * long)
        is_too_long = np.exp(-ages_s / middle).sum() > still_down + _USUAL_WEIGHT / math.e
        short, long = (short, middle) if is_too_long else (middle, long)
    return long
