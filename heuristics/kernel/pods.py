"""How many pods of one role fit on a node and in a rack, under the rules of cluster/kernel/capacity.py.

A job's roles are placed one after another, and a search may take a choice back. So what they take is not written as
claims, but noted in a *sketch*. Every count here is of the room that the claims and the sketch leave together.
"""

from typing import NamedTuple

from rackfit.cluster.arrays import Int64Grid, Int64Grids, Int64s
from rackfit.cluster.kernel.capacity import (
    ANY_TYPE,
    EMPTY,
    NOW,
    PERFECT,
    PREEMPTING,
    NodeView,
    Outlook,
    Request,
    Tally,
    allowance,
    idle_amount,
    is_ruled_out,
    is_shut,
    is_summarized,
    lacks_spares,
    room_of,
    tally_of_summary,
    view_node,
)
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.rows import Int32, Row, Table
from rackfit.cluster.kernel.tables import (
    DOWN,
    IDLE,
    NO_CLAIM,
    NO_JOB,
    NO_NODE,
    NO_ROLE,
    OUTSIDE,
    STATED,
    UNUSUAL,
    Fleet,
)
from rackfit.heuristics.kernel.bounds import has_the_priority
from rackfit.heuristics.kernel.pick import choose_gpus

# Which room a pod with no GPUs may use. Leftovers are what idle GPUs would not need, by their share of the node.
ANY_ROOM, LEFTOVERS, NODES_WITHOUT_GPUS = range(3)

# Sorts of `extremes`: the least and the most that is idle on any free node, and that any node would have if empty.
_LEAST_NOW, _MOST_NOW, _LEAST_IF_EMPTY, _MOST_IF_EMPTY = range(4)
_PLENTY = 1 << 62
_NO_SPARE = 0  # see SketchTables.spare_order


class Pod(NamedTuple):
    """What one pod of a role asks for."""

    request: Request  # its `shared_gpus` are the pod's GPUs, and may be 0. Its `amounts` are empty.
    amounts: Int64s  # by resource
    role: int  # as in a claim; NO_ROLE if it only stands for what several roles need
    together: int  # a node takes a multiple of this many
    max_per_node: int  # 0 for any number
    only_node: int  # or NO_NODE
    room: int  # ANY_ROOM, or less


class Taken(Row):
    """What the sketch has on one node."""

    gpus: Int32
    role: Int32  # the last that took anything here
    pods_of_role: Int32
    new_pods: Int32  # those for which victims are being chosen
    new_gpus: Int32  # theirs, as far as the spare rule binds them
    chosen_gpus: int  # bits, while indices are picked


class RackNote(Row):
    taken_pods: int
    extremes_at: int  # on Totals.clock: when `extremes` were worked out


class SketchTables(NamedTuple):
    nodes: Table[Taken]
    amounts: Int64Grid  # by resource, then node: what is taken
    racks: Table[RackNote]
    extremes: Int64Grids  # by rack, sort and resource. They hold for every request, and outlast a search.
    # Scratch, for the nodes of one rack:
    pods: Int64s
    spare_order: Int64s  # of those that would come into use: the lowest is the first to be left as a spare


@inlined
def view_for_pods(fleet: Fleet, request: Request, outlook: Outlook, node_id: int) -> NodeView:
    """Its `open` says nothing. A job that is being repaired is about to leave its failed nodes."""
    node = fleet.nodes[node_id]
    may_be_due = request.spares > 0 and node.idle_gpus > 0 and node.guaranteed_claims > 0  # to be a spare
    may_be_due = may_be_due and lacks_spares(fleet, request.spares, node.rack + 0)
    if outlook.kind == NOW and request.owner == NO_JOB and not may_be_due:  # then the claims need not be read
        held = node.holds & request.holds != 0
        shuts = (node.claims > 0 or held) if request.exclusive else node.exclusive_claims > 0
        return NodeView(True, node.idle_gpus + 0, node.guaranteed_claims > 0 or held, shuts, False)
    view = view_node(fleet, request, outlook, node_id)
    is_left = view.own and node.health & DOWN != 0
    return NodeView(True, view.idle_gpus, view.counts_as_used and not is_left, view.shuts_rack, view.own)


@inlined
def _is_barred(fleet: Fleet, pod: Pod, outlook: Outlook, node_id: int) -> bool:
    node, request = fleet.nodes[node_id], pod.request
    return (
        (node.health != 0 and outlook.kind != PERFECT)
        or node.holds & request.holds != 0
        or (request.gpu_type != ANY_TYPE and request.gpu_type != node.gpu_type)
        or (len(request.allowed) > 0 and not request.allowed[node_id])
        or (pod.only_node != NO_NODE and pod.only_node != node_id)
        or (pod.room == NODES_WITHOUT_GPUS and node.gpus > 0)
    )


@inlined
def _pods_of_role(fleet: Fleet, sketch: SketchTables, pod: Pod, node_id: int) -> int:
    taken = sketch.nodes[node_id]
    if pod.role == NO_ROLE:
        return 0
    pods = taken.pods_of_role + 0 if taken.role == pod.role else 0
    index = NO_CLAIM if pod.request.owner == NO_JOB else fleet.nodes[node_id].first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        pods += claim.job == pod.request.owner and claim.role == pod.role and not claim.leaving
        index = claim.next_on_node
    return pods


@inner
def pods_on(fleet: Fleet, sketch: SketchTables, pod: Pod, outlook: Outlook, node_id: int, idle_gpus: int) -> int:
    """How many fit on a node that has `idle_gpus` before the sketch, whatever its rack allows."""
    gpus, node = pod.request.shared_gpus, fleet.nodes[node_id]
    is_sketched = sketch.racks[node.rack].taken_pods > 0
    idle_gpus -= sketch.nodes[node_id].gpus if is_sketched else 0
    if _is_barred(fleet, pod, outlook, node_id):
        return 0
    pods = idle_gpus // gpus if gpus else _PLENTY
    for resource in range(len(pod.amounts)):
        if pod.amounts[resource] and pods > 0:
            idle = idle_amount(fleet, outlook, node_id, resource)
            idle -= sketch.amounts[resource, node_id] if is_sketched else 0
            if pod.room == LEFTOVERS and idle_gpus > 0:
                in_all = fleet.amounts[STATED, resource, node_id] - fleet.amounts[OUTSIDE, resource, node_id]
                idle -= in_all // node.gpus * idle_gpus
            pods = min(pods, idle // pod.amounts[resource])
    if pod.max_per_node:
        pods = min(pods, pod.max_per_node - _pods_of_role(fleet, sketch, pod, node_id))
    return 0 if pods < pod.together else pods if pod.together == 1 else pods - pods % pod.together


@inner
def count_on_nodes(fleet: Fleet, sketch: SketchTables, pod: Pod, outlook: Outlook, number: int) -> None:
    """Fill `sketch.pods` for the nodes of a rack. Those that take fewest are left as its spares."""
    rack, request, pods, spare_order = fleet.racks[number], pod.request, sketch.pods, sketch.spare_order
    is_sketched = sketch.racks[number].taken_pods > 0
    used = fresh = shutting = own = 0
    for i in range(rack.width):
        node_id = fleet.members[rack.first + i] + 0
        node, view = fleet.nodes[node_id], view_for_pods(fleet, request, outlook, node_id)
        has_gpus = view.idle_gpus >= request.shared_gpus
        pods[i] = pods_on(fleet, sketch, pod, outlook, node_id, view.idle_gpus) if has_gpus else 0
        is_used = view.counts_as_used or (is_sketched and sketch.nodes[node_id].gpus > 0)
        used, shutting, own = used + is_used, shutting + view.shuts_rack, own + view.own
        spare_order[i] = _NO_SPARE
        if pods[i] and request.shared_gpus and not is_used:
            # Among equals, a spare is best a node that is lent, then one that is free, and last a victim's.
            spare_order[i] = 3 * pods[i] + (2 if node.guaranteed_claims else int(node.idle_gpus == node.gpus))
            fresh += 1
    if is_shut(request, Tally(0, 0, 0, shutting, own)):
        pods[: rack.width] = 0
        return
    for _ in range(fresh - max(allowance(rack.width + 0, request.spares, used), 0)):
        spare = -1
        for i in range(rack.width):
            if spare_order[i] != _NO_SPARE and (spare < 0 or spare_order[i] <= spare_order[spare]):
                spare = i
        pods[spare], spare_order[spare] = 0, _NO_SPARE


@inner
def _work_out_extremes(fleet: Fleet, sketch: SketchTables, number: int) -> None:
    rack, extremes = fleet.racks[number], sketch.extremes[number]
    for resource in range(extremes.shape[1]):
        least_now, most_now, least_if_empty, most_if_empty = _PLENTY, 0, _PLENTY, 0
        for node_id in fleet.members[rack.first : rack.first + rack.width]:
            stated, idle = fleet.amounts[STATED, resource, node_id], fleet.amounts[IDLE, resource, node_id]
            least_if_empty = min(least_if_empty, stated - fleet.amounts[OUTSIDE, resource, node_id])
            most_if_empty = max(most_if_empty, stated)
            if fleet.nodes[node_id].idle_gpus:
                least_now, most_now = min(least_now, idle), max(most_now, idle)
        extremes[_LEAST_NOW, resource], extremes[_MOST_NOW, resource] = least_now, most_now
        extremes[_LEAST_IF_EMPTY, resource], extremes[_MOST_IF_EMPTY, resource] = least_if_empty, most_if_empty
    sketch.racks[number].extremes_at = fleet.totals[0].clock


@inlined
def _pods_in(pod: Pod, idle: Int64s, at_most: int) -> int:
    for resource in range(len(pod.amounts)):
        if pod.amounts[resource]:
            at_most = min(at_most, max(idle[resource], 0) // pod.amounts[resource])
    return at_most - at_most % pod.together


@inlined
def _by_summary(fleet: Fleet, sketch: SketchTables, pod: Pod, outlook: Outlook, number: int) -> tuple[int, int]:
    """How many nodes of the rack take pods, and how many each takes; or -1 nodes, if they must be read to tell."""
    rack, request, is_now = fleet.racks[number], pod.request, outlook.kind == NOW
    is_simple = (request.shared_gpus > 0 if is_now else outlook.kind >= EMPTY and rack.holds & request.holds == 0) and (
        pod.room == ANY_ROOM and pod.only_node == NO_NODE and (request.owner == NO_JOB or pod.max_per_node == 0)
    )
    if not is_simple or sketch.racks[number].taken_pods or not is_summarized(fleet, request, number):
        return -1, 0
    if is_now:
        nodes = room_of(request, rack.width + 0, tally_of_summary(request, rack))
    else:
        nodes = rack.width + 0 if outlook.kind == PERFECT else rack.healthy_nodes + 0
        nodes = min(nodes, max(rack.width - request.spares, 0)) if request.shared_gpus else nodes
    if nodes == 0:
        return 0, 0
    if sketch.racks[number].extremes_at < fleet.times[number].changed_at:
        _work_out_extremes(fleet, sketch, number)
    at_most = rack.node_gpus // request.shared_gpus if request.shared_gpus else _PLENTY
    at_most = min(at_most, pod.max_per_node or _PLENTY)
    extremes, least = sketch.extremes[number], _LEAST_NOW if is_now else _LEAST_IF_EMPTY
    each = _pods_in(pod, extremes[least], at_most)
    return (nodes if each == at_most or each == _pods_in(pod, extremes[least + 1], at_most) else -1), each


@inlined
def _offers_nothing(fleet: Fleet, pod: Pod, outlook: Outlook, number: int, piece: int) -> bool:
    if outlook.kind == NOW and fleet.racks[number].idle_gpus < piece * pod.request.shared_gpus:
        return True
    has_no_such_nodes = pod.room == NODES_WITHOUT_GPUS and fleet.racks[number].cpu_nodes == 0
    return has_no_such_nodes or is_ruled_out(fleet, pod.request, number)


@inlined
def _outlook_in(fleet: Fleet, outlook: Outlook, as_it_is: Outlook, number: int) -> Outlook:
    """A rack in which nobody gives way is quicker to count as it is."""
    return as_it_is if outlook.kind == PREEMPTING and not has_the_priority(fleet, outlook, number, 0) else outlook


@compiled
def count_racks(
    fleet: Fleet,
    sketch: SketchTables,
    pod: Pod,
    outlook: Outlook,
    as_it_is: Outlook,
    racks: Int64s,
    wanted: int,
    piece: int,
    most_gpus: int,
    some: Int64s,
    pods: Int64s,
    tightest: Int64s,
) -> tuple[int, int]:
    """List in `some` those of the racks that take a `piece` or more, with their `pods`.

    Returns their count, and the most that a node of theirs takes.
    `tightest` gets, for each, the least that any of its nodes takes which takes all that are `wanted`; or else 0.
    No node has more than `most_gpus`.
    """
    count = most = 0
    needs_idle_gpus = outlook.kind == NOW and pod.request.shared_gpus > 0
    least_nodes = -(-piece // (most_gpus // pod.request.shared_gpus or 1)) if needs_idle_gpus else 0
    for number in racks:
        if needs_idle_gpus and fleet.glances[number].idle_nodes < least_nodes:
            continue
        there = _outlook_in(fleet, outlook, as_it_is, number)
        if _offers_nothing(fleet, pod, there, number, piece):
            continue
        nodes, each = _by_summary(fleet, sketch, pod, there, number)
        total, least = nodes * each, each if each >= wanted else 0
        if nodes < 0:
            count_on_nodes(fleet, sketch, pod, there, number)
            total = least = each = 0
            for one in sketch.pods[: fleet.racks[number].width]:
                total, each = total + one, max(each, one)
                least = one if one >= wanted and (least == 0 or one < least) else least
        if total >= piece:
            some[count], pods[count], tightest[count] = number, total, least
            count, most = count + 1, max(most, each)
    return count, most


@compiled
def count_nodes(
    fleet: Fleet,
    sketch: SketchTables,
    pod: Pod,
    outlook: Outlook,
    as_it_is: Outlook,
    racks: Int64s,
    nodes: Int64s,
    pods: Int64s,
    rack_at: Int64s,
) -> int:
    """List the `nodes` of the racks that take any `pods`, with the index of each one's rack. Returns their count."""
    count = 0
    for at in range(len(racks)):
        rack = fleet.racks[racks[at]]
        count_on_nodes(fleet, sketch, pod, _outlook_in(fleet, outlook, as_it_is, racks[at]), racks[at])
        for i in range(rack.width):
            if sketch.pods[i]:
                nodes[count], pods[count], rack_at[count] = fleet.members[rack.first + i], sketch.pods[i], at
                count += 1
    return count


@compiled
def add_up_idle_gpus(fleet: Fleet, racks: Int64s, starts: Int64s, unit: int, idle: Int64s, whole: Int64s) -> None:
    """For each run of racks: all its `idle` GPUs, and about those on `whole` free nodes, by the `unit` in each rack."""
    for i in range(len(starts)):
        all_gpus = whole_gpus = 0
        for number in racks[starts[i] : starts[i + 1] if i + 1 < len(starts) else len(racks)]:
            glance = fleet.glances[number]
            all_gpus += fleet.racks[number].idle_gpus
            gpus = (glance.free_nodes if glance.usual_room == UNUSUAL else glance.usual_room) * glance.node_gpus
            whole_gpus += gpus - gpus % unit if gpus >= unit else 0
        idle[i], whole[i] = all_gpus, whole_gpus


@inlined
def take_on(fleet: Fleet, sketch: SketchTables, pod: Pod, node_id: int, count: int) -> None:
    """A negative count takes pods back."""
    taken = sketch.nodes[node_id]
    taken.gpus += count * pod.request.shared_gpus
    if taken.role == pod.role:
        taken.pods_of_role = max(taken.pods_of_role + count, 0)
    elif count > 0:
        taken.role, taken.pods_of_role = pod.role, count
    sketch.racks[fleet.nodes[node_id].rack].taken_pods += count
    for resource in range(len(pod.amounts)):
        sketch.amounts[resource, node_id] += count * pod.amounts[resource]


@compiled
def take(fleet: Fleet, sketch: SketchTables, pod: Pod, nodes: Int64s, counts: Int64s, times: int) -> None:
    for i in range(len(nodes)):
        take_on(fleet, sketch, pod, nodes[i], times * counts[i])


@compiled
def pick_gpus_of_pods(
    fleet: Fleet, sketch: SketchTables, outlook: Outlook, nodes: Int64s, counts: Int64s, gpus: int, indices: Int64s
) -> None:
    """Fill `indices` with `gpus` for each of `counts` pods on each node. The caller clears `chosen_gpus` at the end."""
    at = 0
    for i in range(len(nodes)):
        taken = sketch.nodes[nodes[i]]
        taken.chosen_gpus |= choose_gpus(fleet, outlook, nodes[i], taken.chosen_gpus, counts[i] * gpus, indices[at:])
        at += counts[i] * gpus
