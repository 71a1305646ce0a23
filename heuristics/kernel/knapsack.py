"""The cheapest way to make room for more of a job in one domain.

Every node that could be cleared becomes part of an Item, and a small knapsack chooses among those. Where victims
share nodes, or the domain has several racks, the items are only an estimate. That is safe: clearing.py counts what
the chosen victims really give, and the search goes on until the job fits.
"""

import math

from rackfit.cluster.kernel.capacity import (
    Tally,
    allowance,
    count_gpus,
    is_ruled_out,
    is_shut,
    may_take,
    plus,
    room_of,
    slice_size,
    view_node,
)
from rackfit.cluster.kernel.compiling import inlined, inner
from rackfit.cluster.kernel.tables import NO_CLAIM, ClaimRow
from rackfit.heuristics.kernel.clearing import Item, Problem, can_drop_a_slice, evict, price_of, racks_of
from rackfit.heuristics.kernel.shape import slices_in
from rackfit.heuristics.kernel.sorting import sort_by_key

_SPARE_STEPS = 400  # of the knapsack, beyond its first answer. That is enough to try all subsets of 7 items.
_REPRICE_AFTER_S = 60.0


@inlined
def _may_be_taken(problem: Problem, claim: ClaimRow) -> bool:
    """And whether that could help: a pod with no GPUs is in the way only of resources, or of exclusive racks."""
    fleet, request = problem.fleet, problem.request
    matters = claim.gpus != 0 or len(request.amounts) > 0 or request.exclusive or fleet.jobs[claim.job].exclusive
    return matters and not claim.leaving and not claim.gone and may_take(fleet, problem.rights, claim)


@inlined
def _first_claim_of_victim(problem: Problem, claim: ClaimRow) -> int:
    return claim.first_of_slice if can_drop_a_slice(problem, claim) else problem.fleet.chains[claim.job].first_claim


@inlined
def _add_node(problem: Problem, node_id: int, opens: bool, allows: bool, idle_gpus: int, horizon: int) -> None:
    """Add a node that is worth clearing to the item of its one victim, or as an item of its own if it has several."""
    fleet, items, progress = problem.fleet, problem.search.items, problem.search.progress[0]
    node = fleet.nodes[node_id]
    victims, claims, first_claim, last, index = 0, 0, NO_CLAIM, NO_CLAIM, node.first_claim
    while index != NO_CLAIM:
        if _may_be_taken(problem, fleet.claims[index]):
            of_victim = _first_claim_of_victim(problem, fleet.claims[index])
            victims, claims, first_claim, last = victims + (of_victim != first_claim), claims + 1, of_victim, index
        index = fleet.claims[index].next_on_node
    first_claim, at = first_claim if victims == 1 else NO_CLAIM, progress.items
    if victims == 1:
        known = fleet.claims[first_claim].item
        if known < progress.items and items[known].first_claim == first_claim:
            at = known
        fleet.claims[first_claim].item = at
    item = items[at]
    if at == progress.items:
        progress.items += 1
        item.first_claim, item.node, item.claim = first_claim, node_id, last
        item.nodes = item.claims = item.opens = item.allows = 0
        if victims > 1:
            item.price = _price_of_shared_node(problem, node_id, idle_gpus if opens else -node.gpus, horizon)
    item.nodes += 1
    item.claims += claims
    item.opens += opens
    item.allows += allows


@inner
def _price_of_shared_node(problem: Problem, node_id: int, idle_gpus: int, horizon: int) -> float:
    """Between the price of its cheapest job, if one GPU is lacking, and that of all, if all must go."""
    fleet, node = problem.fleet, problem.fleet.nodes[node_id]
    total, cheapest, gpus, index = 0.0, math.inf, 0, node.first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        if _may_be_taken(problem, claim):
            price = price_of(problem, claim) / min(fleet.jobs[claim.job].nodes, horizon * problem.shape.size)
            total, cheapest, gpus = total + price, min(cheapest, price), gpus + count_gpus(claim.gpus, node.gpus)
        index = claim.next_on_node
    lacking = min((problem.request.shared_gpus or node.gpus) - idle_gpus, gpus)
    return cheapest + (total - cheapest) * max(lacking - 1, 0) / max(gpus - 1, 1)


@inlined
def _price_of_victim(problem: Problem, item: Item, horizon: int) -> float:
    """A gang that is in several domains is paid for once, so each bears a share if several slices are wanted."""
    fleet, claim, size = problem.fleet, problem.fleet.claims[item.claim], problem.shape.size
    price = price_of(problem, claim)
    if not problem.shares_gangs:
        return price
    claims = slice_size(fleet, claim) if can_drop_a_slice(problem, claim) else fleet.jobs[claim.job].nodes + 0
    domains_freed = claims / item.claims
    domains_wanted = math.ceil(horizon * size / max(size, item.nodes))
    return price / max(min(domains_freed, domains_wanted), 1.0)


@inner
def _choose_items(problem: Problem, to_open: int, to_allow: int) -> bool:
    """Mark the cheapest items that together open and allow this many nodes. False if none were found.

    It is branch and bound over the items, the cheapest for each node first. So its first answer is the greedy one.
    """
    items, order, keys = problem.search.items, problem.search.order, problem.search.keys
    count = problem.search.progress[0].items
    for i in range(count):
        useful = min(items[i].opens, max(to_open, 0)) + min(items[i].allows, max(to_allow, 0))
        keys[i], items[i].trying = items[i].price / useful if useful else math.inf, False
    sort_by_key(order, keys, count)
    best, price, depth, steps = math.inf, 0.0, 0, count + _SPARE_STEPS
    while steps > 0:
        lacking = max(to_open, 0) + max(to_allow, 0)
        if lacking == 0 and price < best:
            best = price
            for i in range(count):
                items[i].chosen = items[i].trying
        if lacking and depth < count and price + lacking * keys[order[depth]] < best:
            item = items[order[depth]]
            item.trying = (to_open > 0 and item.opens > 0) or (to_allow > 0 and item.allows > 0)
            if item.trying:
                price, to_open, to_allow = price + item.price, to_open - item.opens, to_allow - item.allows
        else:  # go back to the last item that was taken, and do without it
            depth -= 1
            while depth >= 0 and not items[order[depth]].trying:
                depth -= 1
            if depth < 0:
                break
            item = items[order[depth]]
            item.trying = False
            price, to_open, to_allow = price - item.price, to_open + item.opens, to_allow + item.allows
        depth, steps = depth + 1, steps - 1
    return best < math.inf


@inner
def price_next_step(problem: Problem, domain: int, horizon: int, for_remainder: bool) -> float:
    """Choose items that give the domain more whole slices, or else room for the smaller one.

    Returns their price for each slice gained, or inf if there is nothing to gain. At most `horizon` slices are of use.
    """
    fleet, request, shape = problem.fleet, problem.request, problem.shape
    items, progress = problem.search.items, problem.search.progress[0]
    progress.items = room = most_room = open_nodes = allowed_nodes = 0
    for number in racks_of(problem, domain):
        rack, items_before = fleet.racks[number], progress.items
        if is_ruled_out(fleet, request, number):
            continue
        if problem.rights.now > fleet.prices[number].priced_at + _REPRICE_AFTER_S:
            fleet.has_bounds[number] = False  # unsaved work has grown since, so the bound has become loose
        present = most = Tally(0, 0, 0, 0, 0)
        for place in range(rack.first, rack.first + rack.width):
            node = fleet.members[place]
            before = view_node(fleet, request, problem.cleared, node)
            after = view_node(fleet, request, problem.rights, node)
            present, most = plus(present, before, 1), plus(most, after, 1)
            opens, unshuts = after.open and not before.open, before.shuts_rack and not after.shuts_rack
            allows = request.spares > 0 and before.counts_as_used and (opens or not after.counts_as_used)
            if opens or allows or unshuts:
                _add_node(problem, node, opens, allows, before.idle_gpus, horizon)
        room_here, most_here = room_of(request, rack.width, present), room_of(request, rack.width, most)
        room, most_room = room + room_here, most_room + most_here
        if most_here <= room_here:
            progress.items = items_before
        if not is_shut(request, present):
            open_nodes += present.open
            allowed_nodes += present.open_and_used + allowance(rack.width, request.spares, present.used)

    slices, _ = slices_in(shape, domain, room)
    most_slices, most_remainder = slices_in(shape, domain, most_room)
    if most_slices <= slices and not (for_remainder and most_slices == slices and most_remainder):
        return math.inf
    # A domain that could give many slices gives half at a time, so that a wide one is priced only a few times.
    step = 0 if for_remainder else max(min(most_slices - slices, horizon) // 2, 1)
    wanted = (slices + step) * shape.size + (shape.remainder if for_remainder else 0)
    for i in range(progress.items):
        if items[i].first_claim != NO_CLAIM:
            items[i].price = _price_of_victim(problem, items[i], horizon)
    to_open, to_allow = wanted - open_nodes, wanted - allowed_nodes if request.spares else 0
    if to_open <= 0 and to_allow <= 0:  # some racks have the open nodes, and others the allowance
        to_open = to_allow = wanted - room
    is_shut_rack = len(racks_of(problem, domain)) == 1 and is_shut(request, present)
    takes_all = is_shut_rack or not _choose_items(problem, to_open, to_allow)

    price, opened = 0.0, 0
    for i in range(progress.items):
        items[i].chosen |= takes_all
        if items[i].chosen:
            price, opened = price + items[i].price, opened + items[i].opens
    gained = slices_in(shape, domain, min(room + opened, most_room))[0] - slices
    return price / max(min(gained, horizon), step, 1) if progress.items else math.inf


@inner
def take_step(problem: Problem) -> None:
    """Make victims of the items that `price_next_step` has just chosen."""
    fleet, progress = problem.fleet, problem.search.progress[0]
    victims_before = progress.victims
    for i in range(progress.items):
        item = problem.search.items[i]
        if not item.chosen or progress.cut_short:
            continue
        if item.first_claim == NO_CLAIM:
            progress.guesses += 1
            _clear_shared_node(problem, item)
        elif not fleet.claims[item.claim].gone:
            claim = fleet.claims[item.claim]
            was_priced_as_a_slice = fleet.chains[claim.job].dropped_nodes > 0 and progress.victims > victims_before
            if not was_priced_as_a_slice or can_drop_a_slice(problem, claim):
                evict(problem, item.claim)


@inner
def _clear_shared_node(problem: Problem, item: Item) -> None:
    """Evict its cheapest jobs until it is open, if that is what it was chosen for; or else all."""
    fleet = problem.fleet
    while not problem.search.progress[0].cut_short:
        view = view_node(fleet, problem.request, problem.cleared, item.node)
        if item.opens and view.open and not view.shuts_rack:
            return
        cheapest, least, index = NO_CLAIM, math.inf, fleet.nodes[item.node].first_claim
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            if _may_be_taken(problem, claim) and price_of(problem, claim) < least:
                cheapest, least = index, price_of(problem, claim)
            index = claim.next_on_node
        if cheapest == NO_CLAIM:
            return
        evict(problem, cheapest)
