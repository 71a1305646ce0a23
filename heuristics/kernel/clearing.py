"""The what-if behind a search for victims: who is supposed gone, and how much of the job would then fit.

A victim is a whole job, or one slice of a job that can shrink. Its claims are marked `gone`, which the outlook CLEARED
reads. A domain is *visited* when it first matters: from then on its room is kept up to date, claim by claim, and counts
towards the job. So whether the job fits is always known exactly, and putting a victim back reads only its claims.
"""

from typing import NamedTuple

from rackfit.cluster.arrays import Floats, Int32s, Int64s
from rackfit.cluster.kernel.capacity import (
    Outlook,
    Request,
    Tally,
    plus,
    read_rack,
    role_row,
    room_of,
    slice_size,
    view_node,
)
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.rows import Int32, Row, Table
from rackfit.cluster.kernel.tables import NO_NODE, NO_ROLE, WHOLE_JOB, ClaimRow, Fleet
from rackfit.heuristics.kernel.prices import LOST_WORK, WAITING_TIME, price_for, ranks_to_spare
from rackfit.heuristics.kernel.shape import Shape, covers, slices_in
from rackfit.heuristics.kernel.sorting import set_key

# A search for the soonest room evicts nobody, so it need not follow a giant gang through all of its racks. Once the job
# fits, this many claims of one victim are enough to choose from.
_ENOUGH_CLAIMS = 512


class RackView(Row):
    """The fields of a Tally, with the victims gone."""

    open: Int32
    used: Int32
    open_and_used: Int32
    shutting: Int32
    own: Int32


class DomainView(Row):
    visited_in: int  # the number of a search; the rest is of that search
    nodes: Int32  # its room
    exhausted: bool  # no further victim would give another slice


class Victim(Row):
    price: float
    loss_gpu_s: float
    job: Int32
    slice: Int32  # or WHOLE_JOB
    first_claim: Int32
    gone: bool  # false once it has been put back


class Item(Row):
    """Something that could be cleared in the domain that is being priced: a victim, or a node that several share."""

    price: float
    first_claim: Int32  # of the victim; NO_CLAIM for a shared node
    node: Int32  # one of its nodes
    claim: Int32  # the victim's on that node
    nodes: Int32
    claims: Int32
    opens: Int32
    allows: Int32  # nodes that would no longer count against the spares
    trying: bool
    chosen: bool


class Progress(Row):
    search: int  # a number for the search under way
    first_rack: int  # of the home that is being searched
    end_rack: int
    first_domain: int
    leaves: int  # of the tournament, whose key i is for domain `first_domain + i`
    slices: int  # that fit in the visited domains
    remainders: int  # visited domains that have room for the smaller slice as well
    visited: int
    victims: int
    items: int
    guesses: int  # choices that rested on an estimate
    cut_short: bool  # a victim is marked only in part, so no more may be taken


class Search(NamedTuple):
    """Scratch, which outlasts a search only so that it need not be allocated again."""

    progress: Table[Progress]  # one row
    racks: Table[RackView]
    domains: Table[DomainView]
    visited: Int64s  # the racks of the visited domains
    victims: Table[Victim]
    items: Table[Item]
    tree: Floats  # a tournament of domains, by the price of their next slice or a lower bound on it
    order: Int32s
    keys: Floats


class Problem(NamedTuple):
    fleet: Fleet
    search: Search
    request: Request
    shape: Shape
    cleared: Outlook  # without the victims so far
    rights: Outlook  # without all who must give way
    objective: int
    shares_gangs: bool  # a gang's price is shared among the slices that it could make room for


@inlined
def fits(problem: Problem) -> bool:
    progress, shape = problem.search.progress[0], problem.shape
    return covers(progress.slices, progress.remainders > 0, shape.slices, shape.remainder > 0)


@inlined
def racks_of(problem: Problem, domain: int) -> range:
    first_rack, row = problem.fleet.first_rack, problem.shape.level + 1
    return range(first_rack[row, domain], first_rack[row, domain + 1])


@inlined
def is_visited(problem: Problem, domain: int) -> bool:
    return problem.search.domains[domain].visited_in == problem.search.progress[0].search


@inlined
def _set_tally(problem: Problem, domain: int, rack: int, tally: Tally, room_before: int) -> None:
    progress, view, seen = problem.search.progress[0], problem.search.domains[domain], problem.search.racks[rack]
    seen.open, seen.used, seen.open_and_used, seen.shutting, seen.own = tally
    slices_before, remainder_before = slices_in(problem.shape, domain, view.nodes)
    view.nodes += room_of(problem.request, problem.fleet.racks[rack].width, tally) - room_before
    slices, remainder = slices_in(problem.shape, domain, view.nodes)
    progress.slices += slices - slices_before
    progress.remainders += int(remainder) - int(remainder_before)


@inner
def visit(problem: Problem, domain: int) -> None:
    progress, view = problem.search.progress[0], problem.search.domains[domain]
    view.visited_in, view.nodes, view.exhausted = progress.search, 0, False
    for rack in racks_of(problem, domain):
        _set_tally(problem, domain, rack, read_rack(problem.fleet, problem.request, problem.cleared, rack), 0)
        problem.search.visited[progress.visited] = rack
        progress.visited += 1


@inlined
def _claims_of(fleet: Fleet, victim: Victim) -> int:
    if victim.slice == WHOLE_JOB:
        return fleet.jobs[victim.job].staying_claims + 0
    return slice_size(fleet, fleet.claims[victim.first_claim])


@inner
def _set_gone(problem: Problem, victim: Victim, claims: int, gone: bool) -> int:
    """Suppose a victim's first so many claims gone, or put them back for as long as the job still fits.

    Returns how many were changed. The domains that they are in must be priced again.
    """
    fleet, search, request = problem.fleet, problem.search, problem.request
    progress, index = search.progress[0], victim.first_claim
    for done in range(claims):
        if not gone and not fits(problem):
            return done
        if gone and done >= _ENOUGH_CLAIMS and problem.objective == WAITING_TIME and fits(problem):
            progress.cut_short = True
            return done
        claim = fleet.claims[index]
        index = claim.next_of_job
        if claim.node == NO_NODE or not progress.first_rack <= fleet.nodes[claim.node].rack < progress.end_rack:
            continue
        rack = fleet.nodes[claim.node].rack
        domain = fleet.domain_of[problem.shape.level + 1, rack]
        if not is_visited(problem, domain):
            visit(problem, domain)
        seen = search.racks[rack]
        tally = Tally(seen.open + 0, seen.used + 0, seen.open_and_used + 0, seen.shutting + 0, seen.own + 0)
        room_before = room_of(request, fleet.racks[rack].width, tally)
        for times in (-1, 1):
            tally = plus(tally, view_node(fleet, request, problem.cleared, claim.node), times)
            claim.gone = gone
        _set_tally(problem, domain, rack, tally, room_before)
        if not search.domains[domain].exhausted:
            set_key(search.tree, progress.leaves, domain - progress.first_domain, 0.0)
    return claims


@inlined
def spare_if_needless(problem: Problem, victim: Victim) -> None:
    put_back = _set_gone(problem, victim, _claims_of(problem.fleet, victim), False)
    victim.gone = not fits(problem)
    if victim.gone:
        _set_gone(problem, victim, put_back, True)


@inlined
def can_drop_a_slice(problem: Problem, claim: ClaimRow) -> bool:
    is_enough = slice_size(problem.fleet, claim) <= ranks_to_spare(problem.fleet, claim)
    return is_enough and problem.objective != WAITING_TIME


@inner
def price_of(problem: Problem, claim: ClaimRow) -> float:
    """Of its job's next sacrifice: the claim's slice if it can spare that, or else all."""
    job = problem.fleet.jobs[claim.job]
    return price_for(problem.objective, problem.rights, job, can_drop_a_slice(problem, claim))


@inner
def evict(problem: Problem, index: int) -> None:
    """Make a victim of the claim's slice, if its job can spare that, or else of the whole job."""
    fleet, search, claim = problem.fleet, problem.search, problem.fleet.claims[index]
    progress, chain = search.progress[0], fleet.chains[claim.job]
    victim, only_a_slice = search.victims[progress.victims], can_drop_a_slice(problem, claim)
    victim.job, victim.price = claim.job, price_of(problem, claim)
    victim.loss_gpu_s = price_for(LOST_WORK, problem.rights, fleet.jobs[claim.job], only_a_slice)
    if only_a_slice:
        victim.slice, victim.first_claim = claim.slice, claim.first_of_slice
        chain.dropped_nodes += slice_size(fleet, claim)
        if claim.role != NO_ROLE:
            fleet.roles[role_row(fleet, claim)].dropped_pods += slice_size(fleet, claim)
    else:
        victim.slice, victim.first_claim = WHOLE_JOB, chain.first_claim
        for earlier in range(progress.victims if chain.dropped_nodes else 0):  # its slices now go with the whole
            search.victims[earlier].gone &= search.victims[earlier].job != claim.job
    progress.victims += 1
    victim.gone = True
    _set_gone(problem, victim, _claims_of(problem.fleet, victim), True)


@inner
def unmark(fleet: Fleet, search: Search) -> None:
    progress = search.progress[0]
    for i in range(progress.victims):
        victim = search.victims[i]
        index = victim.first_claim
        for _ in range(_claims_of(fleet, victim)):
            fleet.claims[index].gone, index = False, fleet.claims[index].next_of_job
        fleet.chains[victim.job].dropped_nodes = 0
        if fleet.claims[victim.first_claim].role != NO_ROLE:
            fleet.roles[role_row(fleet, fleet.claims[victim.first_claim])].dropped_pods = 0
    progress.search, progress.cut_short = progress.search + 1, False
    progress.slices = progress.remainders = progress.visited = progress.victims = progress.guesses = 0


@compiled
def end_search(fleet: Fleet, search: Search) -> None:
    """Nothing may write to the tables between the start of a search and this."""
    unmark(fleet, search)
