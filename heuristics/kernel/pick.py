"""Picking nodes in the racks that have been chosen, and GPUs on those nodes."""

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.capacity import (
    NOW,
    Outlook,
    Request,
    allowance,
    is_gone,
    is_ruled_out,
    is_summarized,
    outside_bits,
    read_rack,
    room_of,
    tally_of_summary,
    view_node,
)
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.tables import NO_CLAIM, UNUSUAL, Fleet

_MORE_GPUS_THAN_ANY_NODE = 127
_MORE_NODES_THAN_ANY_RACK = 1 << 15


@compiled
def pick_whole_nodes(
    fleet: Fleet, request: Request, outlook: Outlook, racks: Int64s, counts: Int64s, nodes: Int64s
) -> None:
    """Fill `nodes` with the first `counts` open nodes of each rack."""
    picked = 0
    for i in range(len(racks)):
        place, end = fleet.racks[racks[i]].first + 0, picked + counts[i]
        is_unheld = fleet.racks[racks[i]].holds & request.holds == 0
        all_free_are_open = outlook.kind == NOW and is_unheld and is_summarized(fleet, request, racks[i])
        while picked < end:
            node = fleet.members[place]
            if all_free_are_open:
                is_open = fleet.nodes[node].idle_gpus == fleet.nodes[node].gpus
            else:
                is_open = view_node(fleet, request, outlook, node).open
            if is_open:
                nodes[picked] = node
                picked += 1
            place += 1


@inner
def _fullest(fleet: Fleet, request: Request, outlook: Outlook, number: int, least: int, may_open: bool) -> int:
    """The fewest idle GPUs, from `least` up, on any open node of a rack. Unless `may_open`, it must be in use."""
    rack, fewest = fleet.racks[number], _MORE_GPUS_THAN_ANY_NODE
    for place in range(rack.first, rack.first + rack.width):
        view = view_node(fleet, request, outlook, fleet.members[place])
        if view.open and view.idle_gpus >= least and (may_open or view.counts_as_used):
            fewest = min(fewest, view.idle_gpus)
    return fewest


@compiled
def pick_shared_nodes(
    fleet: Fleet, request: Request, outlook: Outlook, racks: Int64s, counts: Int64s, only_idle: int, places: Int64s
) -> int:
    """Fill `places` with those of up to `counts` nodes of each rack: the fullest that still have the job's GPUs.

    If `only_idle` is set, they must have just that many idle. Returns how many there are.
    """
    picked = 0
    for i in range(len(racks)):
        rack, end = fleet.racks[racks[i]], min(picked + counts[i], len(places))
        allowed = allowance(rack.width, request.spares, read_rack(fleet, request, outlook, racks[i]).used)
        idle = only_idle or _fullest(fleet, request, outlook, racks[i], 0, allowed > 0)
        while picked < end and idle != _MORE_GPUS_THAN_ANY_NODE:
            for place in range(rack.first, rack.first + rack.width):
                view = view_node(fleet, request, outlook, fleet.members[place])
                if picked < end and view.open and view.idle_gpus == idle and (view.counts_as_used or allowed > 0):
                    allowed -= not view.counts_as_used
                    places[picked] = place
                    picked += 1
            if only_idle:
                break
            idle = _fullest(fleet, request, outlook, racks[i], idle + 1, allowed > 0)
    return picked


@compiled
def find_fullest_racks(
    fleet: Fleet,
    request: Request,
    as_it_is: Outlook,
    first_rack: int,
    end_rack: int,
    wanted: int,
    racks: Int64s,
    unused: Int64s,
) -> tuple[int, int]:
    """For jobs on a part of one node: list the racks whose fullest open node is as full as any.

    `racks` gets their numbers, and `unused` their unused nodes. The list has at least the `wanted` racks with fewest
    unused. Returns how many are listed, and the idle GPUs of that fullest node.
    """
    count, fewest_idle = 0, _MORE_GPUS_THAN_ANY_NODE
    # If it is plain, a rack's `usual_room` is its unused nodes.
    is_plain = request.spares == fleet.spares and len(request.allowed_in) == 0 and len(request.amounts) == 0
    # No rack with this many unused nodes or more is of use, as `wanted` with no more have been listed already.
    too_many_unused, most_unused = _MORE_NODES_THAN_ANY_RACK, 0
    for number in range(first_rack, end_rack):
        glance = fleet.glances[number]
        is_unshared = glance.idle_nodes == glance.free_nodes and glance.usual_room != UNUSUAL
        if glance.idle_nodes == 0 or (is_unshared and glance.node_gpus > fewest_idle):
            continue
        if is_unshared and is_plain and glance.node_gpus == fewest_idle and glance.usual_room >= too_many_unused:
            continue
        if is_ruled_out(fleet, request, number):
            continue
        rack = fleet.racks[number]
        if is_summarized(fleet, request, number):
            idle, unused_nodes = rack.node_gpus + 0, room_of(request, rack.width, tally_of_summary(request, rack))
            if unused_nodes == 0:
                continue
        else:
            tally = read_rack(fleet, request, as_it_is, number)
            room = room_of(request, rack.width, tally)
            if room == 0:
                continue
            idle = _fullest(fleet, request, as_it_is, number, 0, room > tally.open_and_used)
            unused_nodes = min(_count_unclaimed(fleet, request, as_it_is, number), room - tally.open_and_used)
        if idle < fewest_idle:
            count, fewest_idle, too_many_unused, most_unused = 0, idle, _MORE_NODES_THAN_ANY_RACK, 0
        if idle == fewest_idle and unused_nodes < too_many_unused:
            racks[count], unused[count] = number, unused_nodes
            count, most_unused = count + 1, max(most_unused, unused_nodes)
            if count % wanted == 0:
                too_many_unused, most_unused = most_unused, 0
                if too_many_unused == 0 and idle == request.shared_gpus:
                    break
    return count, fewest_idle


@inner
def _count_unclaimed(fleet: Fleet, request: Request, outlook: Outlook, number: int) -> int:
    rack, count = fleet.racks[number], 0
    for place in range(rack.first, rack.first + rack.width):
        node = fleet.members[place]
        is_free = fleet.nodes[node].idle_gpus == fleet.nodes[node].gpus
        count += is_free and view_node(fleet, request, outlook, node).open
    return count


@inlined
def choose_gpus(fleet: Fleet, outlook: Outlook, node_id: int, taken: int, count: int, indices: Int64s) -> int:
    """Start `indices` with `count` GPUs of the node: the lowest that are idle now, and then those still to be left.

    `taken` has a bit for each that the job has just chosen for other ranks. Returns the bits of these.
    """
    node = fleet.nodes[node_id]
    busy_now = busy_afterwards = 0
    index = node.first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        busy_now |= claim.gpus
        if outlook.kind == NOW or not is_gone(fleet, outlook, claim):
            busy_afterwards |= claim.gpus
        index = claim.next_on_node
    chosen, left, barred = 0, count, taken | outside_bits(node, busy_now)
    for busy in (busy_now, busy_afterwards):
        for gpu in range(node.gpus):
            if left and not (busy | barred | chosen) >> gpu & 1:
                chosen, left = chosen | 1 << gpu, left - 1
    at = 0
    for gpu in range(node.gpus):
        if chosen >> gpu & 1:
            indices[at] = gpu
            at += 1
    return chosen


@compiled
def pick_gpus(fleet: Fleet, outlook: Outlook, nodes: Int64s, count: int, indices: Int64s) -> None:
    """Fill `indices` with `count` GPUs of each node."""
    for rank in range(len(nodes)):
        choose_gpus(fleet, outlook, nodes[rank], 0, count, indices[rank * count :])
