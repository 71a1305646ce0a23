"""The search for victims: take the cheapest slot until the job fits, and then spare everybody who is not needed.

Domains wait in a tournament, by a lower bound on the price of their next slice. The winner is priced in full. If it
still wins, its victims are taken; if not, the next is tried. So only the domains that could be cheapest are read. For
one slice in one rack the answer is the cheapest there is, as far as knapsack.py prices each rack exactly.

A *home* is a domain that could hold the whole job. The *horizon* is how many slices are still wanted: a gang that would
free several of them shares its price among them. A key must never be more than the true price.
"""

import math

from rackfit.cluster.arrays import Floats
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.tables import BOUNDED_NODES
from rackfit.heuristics.kernel.bounds import (
    BY_SHARE,
    IN_FULL,
    is_ordinary,
    may_give,
    room_at_most_now,
    strength_of,
    update_bounds,
)
from rackfit.heuristics.kernel.clearing import (
    Problem,
    fits,
    is_visited,
    racks_of,
    spare_if_needless,
    unmark,
    visit,
)
from rackfit.heuristics.kernel.count import best_home
from rackfit.heuristics.kernel.knapsack import price_next_step, take_step
from rackfit.heuristics.kernel.prices import LOST_WORK, UNKNOWN_WAIT_S, WAITING_TIME, price_of_wait
from rackfit.heuristics.kernel.shape import Shape, covers
from rackfit.heuristics.kernel.sorting import set_key, sort_by_key, start_tournament, winner

_MAY_HAVE_ROOM = -1.0  # a key under any price: the domain may have a slot that needs no victim
_FARTHEST_HORIZON = 256  # slices


@inlined
def _least_price(problem: Problem, rack: int, piece: int, horizon: int, most_slices: int) -> float:
    """No more than the price for each slice in a rack that has not been visited, and that may give a `piece`."""
    fleet, request, losses = problem.fleet, problem.request, problem.fleet.least_loss
    if problem.objective == LOST_WORK and is_ordinary(fleet, request):
        in_full = losses[IN_FULL, min(piece, BOUNDED_NODES), rack]
        if in_full == 0:
            return _MAY_HAVE_ROOM
        least = math.inf
        for slices in range(1, most_slices + 1):
            nodes = min(slices * piece, BOUNDED_NODES)
            loss = losses[IN_FULL, nodes, rack]
            if problem.shares_gangs:  # a victim's price is cut by at most the horizon, and at most to its share here
                loss = max(loss / horizon, losses[BY_SHARE, nodes, rack])
            if nodes == BOUNDED_NODES:
                return min(least, loss / most_slices)
            least = min(least, loss / slices)
        return least
    if fleet.prices[rack].opening_nodes >= piece:
        return _MAY_HAVE_ROOM
    if fleet.glances[rack].idle_nodes >= piece and room_at_most_now(fleet, request, rack) >= piece:
        return _MAY_HAVE_ROOM
    if most_slices == 0:
        return math.inf
    if problem.objective == WAITING_TIME:
        prices = fleet.prices[rack]  # the shortest wait, shared among as many racks as any job here could free
        wait_s = min(max(prices.soonest_end - problem.rights.now, 0.0), UNKNOWN_WAIT_S)
        return price_of_wait(wait_s) / min(1 / prices.smallest_share, horizon) / most_slices
    return float(losses[BY_SHARE, 0, rack] / most_slices)


@inlined
def _line_up_for_one_slice(problem: Problem, keys: Floats, first_rack: int, end_rack: int, piece: int) -> None:
    """What `may_give` and `_least_price` would give, in a loop that the compiler can run on several racks at once."""
    fleet, nodes = problem.fleet, min(piece, BOUNDED_NODES)
    strength, owners = strength_of(problem.rights), fleet.owners[first_rack:end_rack]
    priorities = fleet.least_priority[strength.sort, nodes][first_rack:end_rack]
    beside_its_own = fleet.least_priority[strength.sort_beside_its_own, nodes][first_rack:end_rack]
    losses = fleet.least_loss[IN_FULL, nodes][first_rack:end_rack]
    for i in range(len(losses)):
        one, other, key = priorities[i], beside_its_own[i], losses[i] if losses[i] > 0 else _MAY_HAVE_ROOM
        keys[i] = key if (other if owners[i] & strength.owner_bit else one) < strength.priority else math.inf


@inner
def _line_up(problem: Problem, end_domain: int, piece: int, horizon: int) -> None:
    """Start a tournament of the home's domains."""
    fleet, search, progress = problem.fleet, problem.search, problem.search.progress[0]
    keys = search.tree[progress.leaves :]
    first_domain = progress.first_domain
    if problem.shape.level + 2 == len(fleet.domain_of):  # the domains are racks
        update_bounds(fleet, problem.rights.now, first_domain, end_domain, end_domain)
        if horizon == 1 and problem.objective == LOST_WORK and is_ordinary(fleet, problem.request):
            _line_up_for_one_slice(problem, keys, first_domain, end_domain, piece)
        else:
            most_slices = min(horizon, fleet.totals[0].widest_rack // piece)  # that are of use in any one rack
            for rack in range(first_domain, end_domain):
                able = may_give(fleet, problem.request, problem.rights, rack, piece)
                keys[rack - first_domain] = (
                    _least_price(problem, rack, piece, horizon, most_slices) if able else math.inf
                )
        allowed_in = problem.request.allowed_in[first_domain:end_domain]
        for i in range(len(allowed_in)):
            keys[i] = keys[i] if allowed_in[i] else math.inf
    else:  # bounds are by rack, and say little of a larger domain
        keys[: end_domain - first_domain] = _MAY_HAVE_ROOM
    for rack in search.visited[: progress.visited]:
        domain = fleet.domain_of[problem.shape.level + 1, rack]
        is_of_use = piece < problem.shape.size or not search.domains[domain].exhausted
        keys[domain - first_domain] = 0.0 if is_of_use else math.inf
    start_tournament(search.tree, progress.leaves, end_domain - first_domain)


@inlined
def _has_all_its_slots(problem: Problem, domain: int) -> bool:
    racks, size = racks_of(problem, domain), problem.shape.size
    if len(racks) > 1 or not is_visited(problem, domain):
        return False
    return problem.search.domains[domain].nodes // size == problem.fleet.racks[racks.start].width // size


@inner
def _gain_slices(problem: Problem, end_domain: int, wanted: int, horizon: int, ceiling: float) -> bool:
    """Take victims until `wanted` whole slices fit; or if those do already, until the smaller one does too."""
    search, shape, progress = problem.search, problem.shape, problem.search.progress[0]
    for_remainder = progress.slices >= wanted
    _line_up(problem, end_domain, shape.remainder if for_remainder else shape.size, horizon)
    while not fits(problem) and (for_remainder or progress.slices < wanted):
        key, index = search.tree[1], winner(search.tree, progress.leaves)
        domain = progress.first_domain + index
        if key == math.inf or (progress.victims == 0 and key * min(shape.slices - progress.slices, horizon) >= ceiling):
            return False
        if key == _MAY_HAVE_ROOM:
            visit(problem, domain)
            set_key(search.tree, progress.leaves, index, 0.0)
            continue
        is_full = not for_remainder and _has_all_its_slots(problem, domain)
        price = math.inf if is_full else price_next_step(problem, domain, horizon, for_remainder)
        set_key(search.tree, progress.leaves, index, price)
        if price == math.inf:
            search.domains[domain].exhausted = is_visited(problem, domain)
        elif winner(search.tree, progress.leaves) == index:
            progress.guesses += progress.victims > 0 or horizon > 1 or len(racks_of(problem, domain)) > 1
            search.domains[domain].exhausted = False
            take_step(problem)
    return True


@inner
def _clear_home(problem: Problem, first_rack: int, end_rack: int, ceiling: float) -> float:
    """The price of the victims that make the job fit in these racks, or inf. They stay marked."""
    fleet, search, shape, progress = problem.fleet, problem.search, problem.shape, problem.search.progress[0]
    unmark(fleet, search)
    progress.first_rack, progress.end_rack = first_rack, end_rack
    progress.first_domain = fleet.domain_of[shape.level + 1, first_rack]
    end_domain = fleet.domain_of[shape.level + 1, end_rack - 1] + 1
    progress.leaves = 1
    while progress.leaves < end_domain - progress.first_domain:
        progress.leaves *= 2

    # Prices depend on how many slices are still wanted. That is held fixed for a while, so that the keys stay valid.
    while not fits(problem):
        lacking = shape.slices - progress.slices
        horizon = min(max(lacking, 1), _FARTHEST_HORIZON)
        if not _gain_slices(problem, end_domain, shape.slices - horizon // 4, horizon, ceiling):
            return math.inf

    for i in range(progress.victims):
        search.keys[i] = -search.victims[i].price
    sort_by_key(search.order, search.keys, progress.victims)
    price = 0.0
    for dearest_first in search.order[: progress.victims]:
        victim = search.victims[dearest_first]
        if victim.gone:
            spare_if_needless(problem, victim)
            price += victim.price if victim.gone else 0.0
    return price


@compiled
def find_victims(problem: Problem, ceiling: float) -> tuple[float, int]:
    """Search each home, and leave the victims of the cheapest marked. Call `end_search` afterwards.

    Returns their price, or inf if none under `ceiling` were found. For that case it also returns how many whole slices
    would fit in the best home, if all left who must give way.
    """
    fleet, shape = problem.fleet, problem.shape
    one_slice = shape.slices == 1 and shape.remainder == 0
    # The row of `domain_of` that has the homes. One slice is inside a domain of every level, so it can go anywhere.
    homes = 0 if one_slice else shape.within + 1
    best, best_first, best_end, most_slices = math.inf, 0, 0, 0
    first = last_searched = shape.first_rack
    while first < shape.end_rack:
        end = min(fleet.first_rack[homes, fleet.domain_of[homes, first] + 1], shape.end_rack)
        has_enough = one_slice
        if not one_slice:
            there = Shape(
                shape.slices, shape.size, shape.remainder, shape.level, shape.within, shape.compact, shape.per_rack,
                shape.slices_there, first, end,
            )  # fmt: skip
            at_most = best_home(fleet, problem.request, problem.rights, there, True)
            most_slices = max(most_slices, at_most.slices)
            has_enough = covers(at_most.slices, at_most.fits_remainder, shape.slices, shape.remainder > 0)
        if has_enough:
            price, last_searched = _clear_home(problem, first, end, min(best, ceiling)), first
            if price < min(best, ceiling):
                best, best_first, best_end = price, first, end
        first = end
    if best < math.inf and last_searched != best_first:
        _clear_home(problem, best_first, best_end, math.inf)
    return best, most_slices
