"""How many nodes a rack can give to a job: the one place that decides it.

A Request says which nodes the job may use. An Outlook says which jobs to suppose gone. A node is open if it suits the
request and has the GPUs and resources. A rack's room is its open nodes, less what the spare rule and exclusive jobs
keep back. heuristics/kernel/pods.py applies the same rules to the pods of a role.

tables.py explains the fields of the rows. `+ 0` widens a narrow field to the 64 bits that the compiler expects there.
"""

import math
from typing import NamedTuple, TypeVar

from rackfit.cluster.arrays import Bools, Int32s, Int64s
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.tables import (
    ALL_GPUS,
    BOUNDED_NODES,
    IDLE,
    MIXED,
    NO_CLAIM,
    NO_JOB,
    NO_OWNER,
    NO_ROLE,
    OUTSIDE,
    STATED,
    UNUSUAL,
    WHOLE_JOB,
    ClaimRow,
    Fleet,
    NodeRow,
    RackRow,
)

Count = TypeVar("Count", int, Int64s)  # for one rack, or for each

ANY_TYPE = -2

# Kinds of outlook.
NOW = 0
PREEMPTING = 1  # all are gone who must give way
CLEARED = 2  # those are gone whom a search has marked
EMPTY = 3  # no job runs
PERFECT = 4  # no job runs, and every node is healthy

# How a job stands with its tenant's quota. Of the last three, each has all the rights of the one before.
NO_QUOTA = 0
UNGUARANTEED = 1
OVER_QUOTA = 2  # it is guaranteed, but less important jobs of its tenant have the quota
WITHIN_QUOTA = 3


class Request(NamedTuple):
    gpu_type: int
    node_gpus: int  # if set, nodes must have exactly this many GPUs
    shared_gpus: int  # if set, it takes this many GPUs of each node, and not the whole
    spares: int  # nodes in each rack that it must leave
    holds: int  # the sorts of hold that it respects
    exclusive: bool
    owner: int  # the job's number if it runs already: it keeps off its own nodes, and may enter its own racks
    # For a job with a selector or `exclude`; else both are empty.
    allowed: Bools  # by node
    allowed_in: Int32s  # by rack: how many
    amounts: Int64s  # by resource: what it takes on each node. Empty if it takes none.


class Outlook(NamedTuple):
    """Beyond `kind`, the fields say who must give way to the job, and matter only when it preempts."""

    kind: int
    now: float = 0.0
    preempts_below: float = -math.inf
    repairing: bool = False  # every borrower gives way, and every notice may be waited for
    head_of_queue: bool = False
    borrowers_only: bool = False  # no other job gives way
    owner: int = NO_OWNER  # as in a Standing
    quota: int = NO_QUOTA
    share_rank: float = math.inf  # at its own priority, the extra slices of tenants of a higher rank give way
    takes_nodes_back: bool = False  # at its own priority, so do the jobs marked `took_its_nodes`
    only_lesser: bool = False  # of all those, only borrowers, extra slices and a tenant's excess give way
    only_extra_slices: bool = False  # and of these, only the second
    most_grace_s: float = math.inf  # and none that has more grace
    everybody: bool = False  # all jobs leave in the end: for finding the room that will be free soonest
    spared: int = NO_JOB  # this one stays, whatever the rest says
    companion: int = NO_JOB  # and so does this one, which the job must be beside


@inlined
def _is_extra(fleet: Fleet, claim: ClaimRow) -> bool:
    """Whether it is in one of the last slices of an elastic job, which lie beyond its least size."""
    job = fleet.jobs[claim.job]
    if job.droppable_nodes == 0:
        return False
    if claim.role == NO_ROLE:
        return claim.slice * job.slice_nodes >= job.nodes - job.droppable_nodes
    return claim.slice >= fleet.roles[job.roles_after + claim.role].first_extra_slice


@inner
def _gives_way_between_tenants(fleet: Fleet, outlook: Outlook, claim: ClaimRow) -> bool:
    """For a preemptible job. A whole job gives way only to one that ranks higher, or evictions might never end."""
    job, standing, is_extra = fleet.jobs[claim.job], fleet.standings[claim.job], _is_extra(fleet, claim)
    start = standing.excess_from_slice
    in_excess = standing.has_excess and (start == WHOLE_JOB or (is_extra and claim.slice >= start))
    if outlook.only_lesser and not is_extra and (outlook.only_extra_slices or not (in_excess or job.borrower)):
        return False
    is_of_another_quota = standing.owner != NO_OWNER and standing.owner != outlook.owner
    if in_excess and is_of_another_quota and outlook.quota == WITHIN_QUOTA:
        return True
    is_entitled, is_a_peer = is_of_another_quota and not in_excess, job.priority == outlook.preempts_below
    if is_a_peer and is_extra and standing.share_rank > outlook.share_rank and not is_entitled:
        return True
    if not (job.priority < outlook.preempts_below or (is_a_peer and standing.took_its_nodes)):
        return False
    if outlook.quota == NO_QUOTA or outlook.quota == WITHIN_QUOTA:
        return True
    return not is_entitled and (outlook.quota == OVER_QUOTA or standing.unguaranteed or is_extra or job.borrower)


@inlined
def may_take(fleet: Fleet, outlook: Outlook, claim: ClaimRow) -> bool:
    """Whether a staying claim must give way. Either all of a job's do, or only those of some of its extra slices."""
    number, job = claim.job, fleet.jobs[claim.job]
    if number == outlook.spared or number == outlook.companion or (outlook.borrowers_only and not job.borrower):
        return False
    if outlook.everybody:
        return True
    if job.grace_s > outlook.most_grace_s:
        return False
    if outlook.repairing and job.borrower and job.steady:
        return True
    if outlook.head_of_queue and job.yields_to_head and (job.borrower or not outlook.only_lesser):
        return True
    if outlook.quota == NO_QUOTA and not outlook.only_lesser and job.yields_above != outlook.preempts_below:
        return job.yields_above < outlook.preempts_below
    return job.yields_above < math.inf and _gives_way_between_tenants(fleet, outlook, claim)


@inlined
def is_gone(fleet: Fleet, outlook: Outlook, claim: ClaimRow) -> bool:
    """Under the outlook PREEMPTING or CLEARED. A job may wait for a leaver if it has any right to take such room."""
    if not claim.leaving:
        return claim.gone if outlook.kind == CLEARED else may_take(fleet, outlook, claim)
    job = fleet.jobs[claim.job]
    waits_for_all = outlook.repairing or outlook.everybody or outlook.quota == WITHIN_QUOTA
    return not job.unresponsive and (waits_for_all or job.priority < outlook.preempts_below)


@inlined
def _has_the_gpus(request: Request, gpu_type: int, gpus: int) -> bool:
    right_type = request.gpu_type == gpu_type or request.gpu_type == ANY_TYPE
    return right_type and (request.node_gpus == gpus or request.node_gpus == 0) and max(request.shared_gpus, 1) <= gpus


@inlined
def suits(fleet: Fleet, request: Request, node_id: int) -> bool:
    """Whether the job could ever use the node, holds aside."""
    node = fleet.nodes[node_id]
    return _has_the_gpus(request, node.gpu_type, node.gpus) and (len(request.allowed) == 0 or request.allowed[node_id])


@inlined
def count_gpus(gpus: int, node_gpus: int) -> int:
    if gpus == ALL_GPUS:
        return node_gpus
    count = 0
    while gpus:
        gpus &= gpus - 1
        count += 1
    return count


@inlined
def is_no_spare(node: NodeRow) -> bool:
    return node.gpus == 0 or node.outside_gpus > 0


@inlined
def idle_gpus_of(node: NodeRow, busy: int) -> int:
    """`busy` has a bit for each GPU that is claimed."""
    return 0 if node.health else max(node.gpus - node.outside_gpus - count_gpus(busy, node.gpus), 0)


@inlined
def outside_bits(node: NodeRow, busy: int) -> int:
    """Which GPUs are used outside rackfit is not known. They are taken to be the last that are not `busy`."""
    bits, left, gpu = 0, node.outside_gpus + 0, node.gpus - 1
    while left and gpu >= 0:
        if not busy >> gpu & 1:
            bits, left = bits | 1 << gpu, left - 1
        gpu -= 1
    return bits


@inlined
def role_row(fleet: Fleet, claim: ClaimRow) -> int:
    """For a claim that has a role."""
    return fleet.jobs[claim.job].roles_after + claim.role


@inlined
def slice_size(fleet: Fleet, claim: ClaimRow) -> int:
    """How many claims its job gives up at a time, when it shrinks."""
    if claim.role == NO_ROLE:
        return fleet.jobs[claim.job].slice_nodes + 0
    return fleet.roles[role_row(fleet, claim)].slice_pods + 0


@inlined
def idle_amount(fleet: Fleet, outlook: Outlook, node_id: int, resource: int) -> int:
    if outlook.kind >= EMPTY:
        outside = 0 if outlook.kind == PERFECT else fleet.amounts[OUTSIDE, resource, node_id]
        return int(fleet.amounts[STATED, resource, node_id] - outside)
    idle: int = fleet.amounts[IDLE, resource, node_id]
    index = NO_CLAIM if outlook.kind == NOW else fleet.nodes[node_id].first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        if claim.role != NO_ROLE and is_gone(fleet, outlook, claim):
            idle += fleet.asks[role_row(fleet, claim), resource]
        index = claim.next_on_node
    return idle


@inner
def _has_the_resources(fleet: Fleet, request: Request, outlook: Outlook, node_id: int) -> bool:
    for resource in range(len(request.amounts)):
        amount = request.amounts[resource]
        if amount and idle_amount(fleet, outlook, node_id, resource) < amount:
            return False
    return True


@inlined
def allowance(width: Count, spares: int, used: Count) -> Count:
    """The spare rule: how many more of a rack's nodes may come into use. A down node costs a spare, not room."""
    return width - spares - used


@inlined
def lacks_spares(fleet: Fleet, spares: int, number: int) -> bool:
    """As the rack is now, whatever the outlook. Never for a borrower or a swap, which leave 0 `spares`."""
    rack = fleet.racks[number]
    return allowance(rack.width + 0, spares, rack.guaranteed_nodes + 0) < 0


@inner
def _is_used_in_passing(fleet: Fleet, node_id: int) -> bool:
    """Whether it counts as used only for leavers, or for jobs that a plan is moving from it or to it.

    In a rack that lacks spares, such a node is due to be one: a mover gives up its old place if its step is done, and
    its new one if that is called off. A job that joined them there would take that spare for good.
    """
    node = fleet.nodes[node_id]
    passing, index = 0, node.first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        job = fleet.jobs[claim.job]
        passing += (claim.leaving or job.moving) and claim.gpus != 0 and not job.borrower
        index = claim.next_on_node
    return 0 < passing == node.guaranteed_claims


class NodeView(NamedTuple):
    """One node, as a job sees it under an outlook."""

    open: bool
    idle_gpus: int
    counts_as_used: bool  # for the spare rule: it has a guaranteed claim, or a hold that the job respects
    shuts_rack: bool
    own: bool  # the request's owner stays on it


@inlined
def view_node(fleet: Fleet, request: Request, outlook: Outlook, node_id: int) -> NodeView:
    node = fleet.nodes[node_id]
    busy, claimed, exclusive, own = 0, False, False, False
    guaranteed = node.gpus == 0 if outlook.kind == PERFECT else is_no_spare(node)
    index = NO_CLAIM if outlook.kind >= EMPTY else node.first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        own |= claim.job == request.owner and not claim.leaving
        if outlook.kind == NOW or not is_gone(fleet, outlook, claim):
            job = fleet.jobs[claim.job]
            busy |= claim.gpus
            claimed, exclusive = True, exclusive or job.exclusive
            guaranteed |= claim.gpus != 0 and not job.borrower
        index = claim.next_on_node
    idle = node.gpus + 0 if outlook.kind == PERFECT else idle_gpus_of(node, busy)
    if request.shared_gpus and guaranteed and idle and lacks_spares(fleet, request.spares, node.rack + 0):
        idle = 0 if _is_used_in_passing(fleet, node_id) else idle
    held = node.holds & request.holds != 0
    enough = idle >= (request.shared_gpus or node.gpus)
    is_open = enough and not held and not own and suits(fleet, request, node_id)
    is_open = is_open and (len(request.amounts) == 0 or _has_the_resources(fleet, request, outlook, node_id))
    return NodeView(is_open, idle, guaranteed or held, (claimed or held) if request.exclusive else exclusive, own)


class Tally(NamedTuple):
    """The views of a rack's nodes, added up."""

    open: int
    used: int
    open_and_used: int  # shared nodes that the job can join without using up another node
    shutting: int  # nodes that keep the job out of the rack
    own: int


@inlined
def plus(tally: Tally, view: NodeView, times: int) -> Tally:
    return Tally(
        tally.open + times * view.open,
        tally.used + times * view.counts_as_used,
        tally.open_and_used + times * (view.open and view.counts_as_used),
        tally.shutting + times * view.shuts_rack,
        tally.own + times * view.own,
    )


@inlined
def is_shut(request: Request, tally: Tally) -> bool:
    return tally.shutting > 0 and not (request.exclusive and tally.own > 0)


@inlined
def room_of(request: Request, width: int, tally: Tally) -> int:
    if is_shut(request, tally):
        return 0
    fresh = min(tally.open - tally.open_and_used, max(allowance(width, request.spares, tally.used), 0))
    return tally.open_and_used + fresh


@inner
def read_rack(fleet: Fleet, request: Request, outlook: Outlook, number: int) -> Tally:
    rack, tally = fleet.racks[number], Tally(0, 0, 0, 0, 0)
    for place in range(rack.first, rack.first + rack.width):
        tally = plus(tally, view_node(fleet, request, outlook, fleet.members[place]), 1)
    return tally


@inlined
def is_ruled_out(fleet: Fleet, request: Request, number: int) -> bool:
    """True if the summary shows that no node of the rack suits."""
    rack = fleet.racks[number]
    if len(request.allowed_in) and request.allowed_in[number] == 0:
        return True
    return rack.gpu_type != MIXED and not _has_the_gpus(request, rack.gpu_type, rack.node_gpus)


@inlined
def tally_of_summary(request: Request, rack: RackRow) -> Tally:
    """The present tally, if all nodes suit, none is shared, and the job respects all or none of the rack's holds.

    Otherwise it errs towards more room.
    """
    free, used = rack.free_nodes + 0, rack.guaranteed_nodes + 0
    shared = rack.shared_nodes if request.shared_gpus else 0
    respects = rack.holds & request.holds
    if respects and respects == rack.holds:
        free, used = free - rack.held_free_nodes, used + rack.held_nodes - rack.held_guaranteed_nodes
    shutting = rack.claimed_nodes + int(respects != 0) if request.exclusive else rack.exclusive_nodes + 0
    return Tally(free + shared, used, shared, shutting, int(request.owner != NO_JOB))


@inlined
def is_summarized(fleet: Fleet, request: Request, number: int) -> bool:
    """Whether `tally_of_summary` is exact."""
    rack = fleet.racks[number]
    return (
        rack.gpu_type != MIXED
        and len(request.amounts) == 0
        and (rack.holds & request.holds == 0 or rack.holds & ~request.holds == 0)
        and (request.shared_gpus == 0 or rack.shared_nodes == 0)
        and (request.owner == NO_JOB or not request.exclusive)
        and (len(request.allowed_in) == 0 or request.allowed_in[number] == rack.width)
    )


@inner
def _tally_rack(fleet: Fleet, request: Request, outlook: Outlook, number: int) -> Tally:
    rack = fleet.racks[number]
    if is_ruled_out(fleet, request, number):
        return Tally(0, 0, 0, 0, 0)
    if is_summarized(fleet, request, number):
        if outlook.kind == NOW or (outlook.kind < EMPTY and rack.claimed_nodes == 0):
            return tally_of_summary(request, rack)
        if outlook.kind >= EMPTY and rack.holds & request.holds == 0:
            return Tally(rack.width + 0 if outlook.kind == PERFECT else rack.healthy_nodes + 0, 0, 0, 0, 0)
    return read_rack(fleet, request, outlook, number)


@inlined
def is_usual(fleet: Fleet, request: Request, outlook: Outlook) -> bool:
    """Whether a rack's `usual_room` holds for it, if all of the rack's nodes suit it. A rack with holds has none."""
    takes_whole_nodes = request.shared_gpus == 0 and len(request.amounts) == 0
    return outlook.kind == NOW and request.spares == fleet.spares and takes_whole_nodes and not request.exclusive


@inlined
def room_in(fleet: Fleet, request: Request, outlook: Outlook, number: int) -> tuple[int, int]:
    """The rack's room and its open nodes: at a glance, or else from its summary, or else by reading its nodes."""
    glance, is_filtered = fleet.glances[number], len(request.allowed_in) > 0
    if (outlook.kind == NOW and glance.idle_nodes == 0) or (is_filtered and request.allowed_in[number] == 0):
        return 0, 0
    all_allowed = not is_filtered or request.allowed_in[number] == fleet.racks[number].width
    if all_allowed and glance.usual_room != UNUSUAL and is_usual(fleet, request, outlook):
        suit = _has_the_gpus(request, glance.gpu_type, glance.node_gpus)
        return (glance.usual_room + 0, glance.free_nodes + 0) if suit else (0, 0)
    tally = _tally_rack(fleet, request, outlook, number)
    return room_of(request, fleet.racks[number].width, tally), tally.open


@inlined
def slots_at_most(fleet: Fleet, size: int) -> int:
    """No more slices of this size fit on free room, whatever the job."""
    slots: int = fleet.racks_by_idle_nodes[BOUNDED_NODES] * (fleet.totals[0].widest_rack // size)
    for nodes in range(size, BOUNDED_NODES):
        slots += fleet.racks_by_idle_nodes[nodes] * (nodes // size)
    return slots


@compiled
def count_rooms(
    fleet: Fleet, request: Request, outlook: Outlook, first_rack: int, rooms: Int64s, opens: Int64s
) -> None:
    """Fill in the room and the open nodes of each rack from `first_rack` on."""
    for i in range(len(rooms)):
        rooms[i], opens[i] = room_in(fleet, request, outlook, first_rack + i)


@compiled
def check_nodes(fleet: Fleet, request: Request, nodes: Int64s, suited: Bools) -> None:
    for i in range(len(nodes)):
        suited[i] = suits(fleet, request, nodes[i])


@compiled
def find_due_spares(fleet: Fleet, nodes: Int64s, due: Bools) -> None:
    for i in range(len(nodes)):
        rack = fleet.nodes[nodes[i]].rack + 0
        due[i] = lacks_spares(fleet, fleet.spares, rack) and _is_used_in_passing(fleet, nodes[i])


@compiled
def mark_nodes(fleet: Fleet, nodes: Int32s, allow: bool, allowed: Bools, allowed_in: Int32s) -> None:
    """For building a request's filter: allow or bar the nodes, each of which must be in the cluster."""
    for node in nodes:
        if allowed[node] != allow:
            allowed[node] = allow
            allowed_in[fleet.nodes[node].rack] += 1 if allow else -1
