"""Lower bounds on what it takes to get k nodes in a rack: the priority, and the work that victims lose.

They hold for every request, so a search can pass over a rack without reading its nodes. They are worked out for an
ordinary job that can use any whole node, since a selector, a hold or a quota can only make things harder. For k = 0
they say what it takes to make anybody at all leave, which holds for the other jobs too.
"""

import math
from typing import NamedTuple

from rackfit.cluster.kernel.capacity import (
    NO_QUOTA,
    NOW,
    WITHIN_QUOTA,
    Outlook,
    Request,
    allowance,
    count_gpus,
    is_ruled_out,
    room_of,
    tally_of_summary,
)
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.tables import BOUNDED_NODES, NO_CLAIM, NO_OWNER, ClaimRow, Fleet, NodeRow
from rackfit.heuristics.kernel.prices import loss_by_eviction, loss_by_shrinking

# Sorts of Fleet.least_priority: for any job; for one with further rights, such as a repair's over borrowers; and for
# one that must leave other tenants' jobs alone as far as those are within their quotas.
BY_PRIORITY, BY_ANY_RIGHT, SPARING_QUOTAS = 0, 1, 2
Priorities = tuple[float, float, float]  # one of each sort
# Sorts of Fleet.least_loss: with each victim paid for in full; and only for the share of it that is in the rack.
IN_FULL, BY_SHARE = 0, 1

# To give a node, a rack needs both an open node and allowance under the spare rule. Each has a draft of the bounds.
_OPEN, _ALLOWED = 0, 1
_LOSSES = 3  # a draft has the three sorts of priority, and then the two sorts of loss
_BEYOND_ANY_PRIORITY = 1e18
_RACKS_AT_ONCE = 256  # in looking for those without bounds, which are few


@inlined
def owner_bit(owner: int) -> int:
    """Many owners have the same, so it can only show that an owner has no job in a rack."""
    return 0 if owner == NO_OWNER else 1 << owner % 63


@inlined
def _priorities_to_remove(fleet: Fleet, claim: ClaimRow) -> Priorities:
    """The priority above which a job may have the claim's GPUs."""
    job, standing = fleet.jobs[claim.job], fleet.standings[claim.job]
    if claim.leaving:
        return (math.inf, math.inf, math.inf) if job.unresponsive else (job.priority, -math.inf, job.priority)
    by_priority = job.yields_above - 0.5 * (standing.share_rank > 0)  # its extra slices may yield to an equal
    is_lesser = job.droppable_nodes > 0 or standing.has_excess
    always = job.yields_to_head or (job.borrower and job.steady) or (is_lesser and job.yields_above < math.inf)
    is_spared = standing.owner != NO_OWNER and not is_lesser and not job.borrower
    sparing = -math.inf if job.yields_to_head else math.inf if is_spared else by_priority
    return by_priority, -math.inf if always else by_priority, sparing


@inlined
def _higher(one: Priorities, other: Priorities) -> Priorities:
    return max(one[0], other[0]), max(one[1], other[1]), max(one[2], other[2])


@inlined
def _lower(one: Priorities, other: Priorities) -> Priorities:
    return min(one[0], other[0]), min(one[1], other[1]), min(one[2], other[2])


@inlined
def _least_loss(fleet: Fleet, claim: ClaimRow, now: float) -> float:
    job = fleet.jobs[claim.job]
    if claim.leaving:
        return 0.0
    return loss_by_shrinking(job, now) if job.droppable_nodes else loss_by_eviction(job, now)


@inner
def _add_victim(fleet: Fleet, need: int, nodes: int, priorities: Priorities, losses: tuple[float, float]) -> None:
    """One step of a knapsack: there is a further victim, who would give `nodes`."""
    drafts = fleet.drafts
    for k in range(BOUNDED_NODES, 0, -1):
        rest = max(k - nodes, 0)
        for sort in range(_LOSSES):
            drafts[need, sort, k] = min(drafts[need, sort, k], max(drafts[need, sort, rest], priorities[sort]))
        for sort in range(2):
            row = _LOSSES + sort
            drafts[need, row, k] = min(drafts[need, row, k], drafts[need, row, rest] + losses[sort])


@inner
def _count_opening_nodes(fleet: Fleet, number: int) -> int:
    rack, count = fleet.racks[number], 0
    for place in range(rack.first, rack.first + rack.width):
        node = fleet.nodes[fleet.members[place]]
        staying, index = 0, node.first_claim
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            staying |= 0 if claim.leaving else claim.gpus
            index = claim.next_on_node
        count += node.health == 0 and count_gpus(staying, node.gpus) < node.gpus
    return count


@inlined
def _sole_claim(fleet: Fleet, node: NodeRow) -> int:
    """If one job alone has GPUs on the node, and nobody is leaving it: a claim of that job. Else NO_CLAIM."""
    found, index = NO_CLAIM, NO_CLAIM if node.leaving_claims else node.first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        if claim.gpus:
            if found != NO_CLAIM and fleet.claims[found].job != claim.job:
                return NO_CLAIM
            found = index
        index = claim.next_on_node
    return found


@inner
def work_out_bounds(fleet: Fleet, number: int, now: float) -> None:
    rack, drafts, prices = fleet.racks[number], fleet.drafts, fleet.prices[number]
    for need in range(2):
        if need == _OPEN:
            has = rack.free_nodes + 0
        else:
            has = max(allowance(rack.width, fleet.spares, rack.guaranteed_nodes), 0) if fleet.spares else BOUNDED_NODES
        for k in range(BOUNDED_NODES + 1):
            for sort in range(_LOSSES):
                drafts[need, sort, k] = -math.inf if k <= has else math.inf
            for sort in range(2):
                drafts[need, _LOSSES + sort, k] = 0.0 if k <= has else math.inf

    # A job is offered once for all the nodes here that it has to itself, so count those first.
    for place in range(rack.first, rack.first + rack.width):
        node = fleet.nodes[fleet.members[place]]
        sole = _sole_claim(fleet, node)
        if sole != NO_CLAIM:
            chain = fleet.chains[fleet.claims[sole].job]
            chain.nodes_here += 1
            chain.healthy_here += node.health == 0

    prices.priced_at, prices.soonest_end, prices.smallest_share = now, math.inf, 1.0
    prices.opening_nodes = _count_opening_nodes(fleet, number) if rack.leaving_nodes else 0
    lowest, cheapest, owners = (math.inf, math.inf, math.inf), math.inf, 0
    for place in range(rack.first, rack.first + rack.width):
        node = fleet.nodes[fleet.members[place]]
        opens, allows = int(node.health == 0 and node.idle_gpus < node.gpus), int(node.guaranteed_claims > 0)
        sole = _sole_claim(fleet, node)
        alone = sole != NO_CLAIM
        if node.claims == 0 or (node.claims == 1 and alone and fleet.chains[fleet.claims[sole].job].nodes_here == 0):
            continue
        priorities, loss, share_of_loss = (-math.inf, -math.inf, -math.inf), 0.0, 0.0
        index = node.first_claim
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            job, chain = fleet.jobs[claim.job], fleet.chains[claim.job]
            its = _priorities_to_remove(fleet, claim)
            lowest, owners = _lower(lowest, its), owners | owner_bit(fleet.standings[claim.job].owner + 0)
            whole, nodes = _least_loss(fleet, claim, now), max(job.nodes, 1)
            share = max(chain.healthy_here, 1) / nodes if index == sole else 1 / nodes
            if index == sole or (claim.gpus and not alone):  # a pod with no GPUs is not in an ordinary job's way
                priorities = _higher(priorities, its)
                loss += whole if alone else whole * share
                share_of_loss += whole * share
            cheapest = min(cheapest, whole / nodes)
            prices.soonest_end = min(prices.soonest_end, -math.inf if job.yields_to_head else job.ends_at)
            prices.smallest_share = min(prices.smallest_share, share)
            if index == sole:
                opens, allows = chain.healthy_here, allows * chain.nodes_here
                chain.nodes_here = chain.healthy_here = 0
            index = claim.next_on_node
        if opens:
            _add_victim(fleet, _OPEN, opens, priorities, (loss, share_of_loss))
        if allows and fleet.spares:
            if node.guaranteed_claims < node.claims:  # its borrowers need not leave for that
                priorities, loss, share_of_loss = (-math.inf, -math.inf, -math.inf), 0.0, 0.0
            _add_victim(fleet, _ALLOWED, allows, priorities, (loss, share_of_loss))

    for sort in range(_LOSSES):
        fleet.least_priority[sort, 0, number] = lowest[sort]
        for k in range(1, BOUNDED_NODES + 1):
            fleet.least_priority[sort, k, number] = max(drafts[_OPEN, sort, k], drafts[_ALLOWED, sort, k])
    for sort in range(2):
        fleet.least_loss[sort, 0, number], row = cheapest, _LOSSES + sort
        for k in range(1, BOUNDED_NODES + 1):
            fleet.least_loss[sort, k, number] = max(drafts[_OPEN, row, k], drafts[_ALLOWED, row, k])
    fleet.owners[number], fleet.has_bounds[number] = owners, True


@inner
def update_bounds(fleet: Fleet, now: float, first_rack: int, end_rack: int, most_racks: int) -> None:
    for first in range(first_rack, end_rack, _RACKS_AT_ONCE):
        has_bounds, known = fleet.has_bounds[first : min(first + _RACKS_AT_ONCE, end_rack)], 0
        for i in range(len(has_bounds)):
            known += has_bounds[i]
        for i in range(len(has_bounds) if known < len(has_bounds) else 0):
            if most_racks and not has_bounds[i]:
                work_out_bounds(fleet, first + i, now)
                most_racks -= 1


@compiled
def catch_up_on_bounds(fleet: Fleet, now: float, most_racks: int) -> None:
    """Work out bounds ahead of need, so that a search finds few left to do."""
    update_bounds(fleet, now, 0, len(fleet.racks), most_racks)


@inlined
def is_ordinary(fleet: Fleet, request: Request) -> bool:
    """Whether the bounds for k over 0 hold for it."""
    return request.shared_gpus == 0 and request.spares == fleet.spares


class Strength(NamedTuple):
    """The sorts of `least_priority` that hold for an outlook, and the priority to compare with them."""

    sort: int
    sort_beside_its_own: int  # in a rack that has the `owner_bit`
    owner_bit: int
    priority: float


@inlined
def strength_of(outlook: Outlook) -> Strength:
    priority = max(outlook.preempts_below + 0.5 * outlook.takes_nodes_back, -_BEYOND_ANY_PRIORITY)
    if outlook.quota == WITHIN_QUOTA or outlook.repairing:
        return Strength(BY_ANY_RIGHT, BY_ANY_RIGHT, 0, -_BEYOND_ANY_PRIORITY if outlook.only_lesser else priority)
    if outlook.only_lesser:
        return Strength(SPARING_QUOTAS, SPARING_QUOTAS, 0, priority)
    sort = BY_ANY_RIGHT if outlook.head_of_queue else BY_PRIORITY
    return Strength(sort if outlook.quota == NO_QUOTA else SPARING_QUOTAS, sort, owner_bit(outlook.owner), priority)


@inlined
def is_strong_enough(fleet: Fleet, strength: Strength, number: int, nodes: int) -> bool:
    """For a rack that has its bounds."""
    sort = strength.sort_beside_its_own if fleet.owners[number] & strength.owner_bit else strength.sort
    return bool(fleet.least_priority[sort, min(nodes, BOUNDED_NODES), number] < strength.priority)


@inlined
def has_the_priority(fleet: Fleet, outlook: Outlook, number: int, nodes: int) -> bool:
    """To get so many whole nodes of the rack; or for 0 nodes, to make anybody there leave."""
    if not fleet.has_bounds[number]:
        work_out_bounds(fleet, number, outlook.now)
    return outlook.everybody or is_strong_enough(fleet, strength_of(outlook), number, nodes)


@inlined
def room_at_most_now(fleet: Fleet, request: Request, number: int) -> int:
    rack = fleet.racks[number]
    return room_of(request, rack.width, tally_of_summary(request, rack))


@inlined
def may_give(fleet: Fleet, request: Request, outlook: Outlook, number: int, nodes: int) -> bool:
    """False if the rack can't give that many nodes, even when all have left who must give way."""
    if is_ordinary(fleet, request):
        return has_the_priority(fleet, outlook, number, nodes)
    return has_the_priority(fleet, outlook, number, 0) or room_at_most_now(fleet, request, number) >= nodes


@inlined
def room_at_most(fleet: Fleet, request: Request, outlook: Outlook, number: int) -> int:
    """No less than the rack's room under the outlook, which is NOW or PREEMPTING."""
    if is_ruled_out(fleet, request, number):
        return 0
    if outlook.kind == NOW or not has_the_priority(fleet, outlook, number, 0):
        return room_at_most_now(fleet, request, number)
    rack = fleet.racks[number]
    nodes = min(rack.healthy_nodes, rack.width - (0 if rack.holds & ~request.holds else rack.held_nodes))
    while nodes > 0 and is_ordinary(fleet, request) and not has_the_priority(fleet, outlook, number, nodes):
        nodes = min(nodes, BOUNDED_NODES) - 1
    return nodes
