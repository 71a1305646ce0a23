"""Picking the nodes of a standby."""

from rackfit.cluster.arrays import Bools, Int64s
from rackfit.cluster.kernel.capacity import Outlook, Request, room_in, view_node
from rackfit.cluster.kernel.compiling import compiled
from rackfit.cluster.kernel.tables import NO_RACK, Fleet
from rackfit.heuristics.kernel.bounds import may_give


@compiled
def pick_standby(
    fleet: Fleet,
    request: Request,
    as_it_is: Outlook,
    without_borrowers: Outlook,
    first_rack: int,
    end_rack: int,
    preferred: Bools,
    nodes: Int64s,
) -> bool:
    """Fill `nodes` from one rack, or return False.

    A preferred rack comes first, then one where they are free rather than lent, then the tightest, then the last.
    """
    best, best_merit = NO_RACK, (0, 0, 0)
    for number in range(first_rack, end_rack):
        if may_give(fleet, request, without_borrowers, number, len(nodes)):
            room, _ = room_in(fleet, request, without_borrowers, number)
            is_free = room_in(fleet, request, as_it_is, number)[0] >= len(nodes)
            merit = (int(len(preferred) > 0 and preferred[number]), int(is_free), -room)
            if room >= len(nodes) and (best == NO_RACK or merit >= best_merit):
                best, best_merit = number, merit
    if best == NO_RACK:
        return False

    # The last nodes that nobody is on, and as many of the last others as it takes.
    rack, unclaimed = fleet.racks[best], 0
    for place in range(rack.first, rack.first + rack.width):
        unclaimed += view_node(fleet, request, as_it_is, fleet.members[place]).open
    left, claimed_left = len(nodes), max(len(nodes) - unclaimed, 0)
    for place in range(rack.first + rack.width - 1, rack.first - 1, -1):
        node = fleet.members[place]
        is_claimed = fleet.nodes[node].idle_gpus < fleet.nodes[node].gpus
        if left and (claimed_left or not is_claimed) and view_node(fleet, request, without_borrowers, node).open:
            left, claimed_left = left - 1, claimed_left - is_claimed
            nodes[left] = node
    return True
