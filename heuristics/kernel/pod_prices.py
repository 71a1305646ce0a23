"""Prices for the *places* of a role: one for each pod that a node could take. roles/cheapest.py chooses among them.

Both sorts of price are given a node's `pods`, as count_nodes found them, and fill `prices` node after node.
"""

import math

from rackfit.cluster.arrays import Floats, Int64s
from rackfit.cluster.kernel.capacity import Outlook, count_gpus, may_take
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.tables import NO_CLAIM, ClaimRow, Fleet
from rackfit.heuristics.kernel.pods import Pod, SketchTables, pods_on, take_on, view_for_pods
from rackfit.heuristics.kernel.prices import WAITING_TIME, price_for, ranks_to_spare

_PRICE_OF_WAITING = 1e-12  # for a leaver: less than for any victim, and more than for free room


@inner
def _level_out(prices: Floats) -> None:
    """A node's places are filled in order, so a dear one shares its price with the cheaper ones that it opens."""
    start = 0
    while start < len(prices):
        total, least, end = 0.0, math.inf, start
        for i in range(start, len(prices)):
            total += prices[i]
            if total / (i + 1 - start) <= least:
                least, end = total / (i + 1 - start), i + 1
        prices[start:end] = least
        start = end


@inner
def _room_on(fleet: Fleet, sketch: SketchTables, pod: Pod, outlook: Outlook, node_id: int) -> tuple[int, int]:
    """The pods that fit on the node, and its idle GPUs."""
    idle_gpus = view_for_pods(fleet, pod.request, outlook, node_id).idle_gpus
    return pods_on(fleet, sketch, pod, outlook, node_id, idle_gpus), idle_gpus - sketch.nodes[node_id].gpus


@compiled
def add_harm(
    fleet: Fleet,
    sketch: SketchTables,
    pod: Pod,
    other: Pod,
    outlook: Outlook,
    nodes: Int64s,
    pods: Int64s,
    prices: Floats,
) -> None:
    """A place's price is how many pods of an `other` role it keeps off its node."""
    at = 0
    for i in range(len(nodes)):
        before = _room_on(fleet, sketch, other, outlook, nodes[i])[0]
        for place in range(at, at + pods[i]):
            take_on(fleet, sketch, pod, nodes[i], 1)
            after = _room_on(fleet, sketch, other, outlook, nodes[i])[0]
            prices[place], before = before - after, after
        take_on(fleet, sketch, pod, nodes[i], -pods[i])
        _level_out(prices[at : at + pods[i]])
        at += pods[i]


@inner
def _share_of_price(fleet: Fleet, rights: Outlook, objective: int, claim: ClaimRow, wanted_gpus: int) -> float:
    """A victim is paid for once. So each of its claims bears a share, as far as the newcomer could use them all."""
    job, gpus = fleet.jobs[claim.job], count_gpus(claim.gpus, fleet.nodes[claim.node].gpus + 0)
    of_use = max(min(job.nodes, wanted_gpus / gpus), 1.0) if gpus else 1.0
    to_spare = 0 if objective == WAITING_TIME else ranks_to_spare(fleet, claim)
    part_by_shrinking = min(to_spare / of_use, 1.0)
    by_eviction = (1 - part_by_shrinking) * price_for(objective, rights, job, False)
    return (by_eviction + part_by_shrinking * price_for(objective, rights, job, True)) / of_use


@inlined
def _may_be_taken(fleet: Fleet, rights: Outlook, claim: ClaimRow) -> bool:
    return not claim.leaving and not claim.gone and may_take(fleet, rights, claim)


@inner
def _price_of_shut_rack(fleet: Fleet, pod: Pod, rights: Outlook, objective: int, number: int) -> float:
    """Of those who must leave it because they, or the newcomer, are exclusive."""
    rack, price = fleet.racks[number], 0.0
    for place in range(rack.first, rack.first + rack.width if pod.request.exclusive or rack.exclusive_nodes else 0):
        index = fleet.nodes[fleet.members[place]].first_claim
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            if (pod.request.exclusive or fleet.jobs[claim.job].exclusive) and _may_be_taken(fleet, rights, claim):
                price += _share_of_price(fleet, rights, objective, claim, rack.width * rack.node_gpus)
            index = claim.next_on_node
    return price


@compiled
def price_by_victims(
    fleet: Fleet,
    sketch: SketchTables,
    pod: Pod,
    rights: Outlook,
    cleared: Outlook,
    objective: int,
    wanted_gpus: int,
    nodes: Int64s,
    pods: Int64s,
    prices: Floats,
) -> None:
    """A place's price is that of the claims which must go to open it. The cheapest go first."""
    at, rack, price_of_rack = 0, -1, 0.0
    for i in range(len(nodes)):
        node_id, node, there = nodes[i], fleet.nodes[nodes[i]], prices[at : at + pods[i]]
        if node.rack != rack:
            rack, price_of_rack = node.rack + 0, _price_of_shut_rack(fleet, pod, rights, objective, node.rack + 0)
        there[:] = price_of_rack + (_PRICE_OF_WAITING if node.leaving_claims else 0.0)
        opened, idle_gpus = _room_on(fleet, sketch, pod, cleared, node_id)
        while opened < pods[i]:
            lacks_gpus = idle_gpus < (opened + pod.together) * pod.request.shared_gpus
            cheapest, least, index = NO_CLAIM, math.inf, node.first_claim
            while index != NO_CLAIM:
                claim = fleet.claims[index]
                if (claim.gpus != 0 if lacks_gpus else claim.role > 0) and _may_be_taken(fleet, rights, claim):
                    price = _share_of_price(fleet, rights, objective, claim, wanted_gpus)
                    if price < least:
                        cheapest, least = index, price
                index = claim.next_on_node
            if cheapest == NO_CLAIM:
                break
            fleet.claims[cheapest].gone = True
            there[opened] += least
            opened, idle_gpus = _room_on(fleet, sketch, pod, cleared, node_id)
        index = node.first_claim
        while index != NO_CLAIM:
            fleet.claims[index].gone, index = False, fleet.claims[index].next_on_node
        _level_out(there)
        at += pods[i]
