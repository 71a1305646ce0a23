"""Counting nodes by what they are doing: for maps, metrics and the sizes of pools."""

import math

from rackfit.cluster.arrays import Floats, Int64s
from rackfit.cluster.kernel.capacity import allowance, outside_bits
from rackfit.cluster.kernel.compiling import compiled, inlined
from rackfit.cluster.kernel.rows import Row, Table
from rackfit.cluster.kernel.tables import DOWN, DRAINED, FOR_STANDBY, MIXED, NO_CLAIM, Fleet, NodeRow

# The tables don't tell a plan's moves from other claims, so the last state is only given by summary.py.
NODE_STATES = (
    "free", "spare", "used", "shared", "borrowed", "vacating", "drained", "down", "standby", "cpu", "promised",
)  # fmt: skip
FREE, SPARE, USED, SHARED, BORROWED, VACATING, IS_DRAINED, IS_DOWN, IS_STANDBY, CPU_ONLY, PROMISED = range(11)


@inlined
def _state_of(node: NodeRow) -> int:
    """Pods that have no GPUs make no difference to a node that has some."""
    if node.health & DOWN:
        return IS_DOWN
    if node.gpus == 0 and (node.claims or not node.health):
        return CPU_ONLY
    if (node.claims == 0 and node.outside_gpus == 0) or node.idle_gpus == node.gpus:
        return IS_DRAINED if node.health & DRAINED else IS_STANDBY if node.holds & FOR_STANDBY else FREE
    if node.leaving_claims:
        return VACATING
    return BORROWED if node.guaranteed_claims == 0 else SHARED if node.idle_gpus else USED


@compiled
def read_states(fleet: Fleet, racks: Int64s, states: Int64s, totals: Int64s) -> int:
    """Fill in each node's state, rack after rack, unless `states` is empty; and add the nodes up by state in `totals`.

    A rack's spares are its last free nodes. Returns how many spares and standbys are lent to borrowers.
    """
    count = lent = 0
    for number in racks:
        rack, used, borrowed = fleet.racks[number], 0, 0
        for place in range(rack.first, rack.first + rack.width if rack.holds & FOR_STANDBY else rack.first):
            node = fleet.nodes[fleet.members[place]]
            used += node.holds & FOR_STANDBY != 0 and node.guaranteed_claims == 0
        allowed = left = max(allowance(rack.width, fleet.spares, rack.guaranteed_nodes + used), 0)
        for place in range(rack.first, rack.first + rack.width):
            node = fleet.nodes[fleet.members[place]]
            state = _state_of(node)
            if state == FREE:
                state, left = FREE if left > 0 else SPARE, left - 1
            elif state == BORROWED and node.holds & FOR_STANDBY:
                lent += 1
            elif state == BORROWED:
                borrowed += 1
            totals[state] += 1
            if len(states):
                states[count] = state
            count += 1
        lent += max(borrowed - allowed, 0)
    return lent


@compiled
def read_occupants(fleet: Fleet, nodes: Int64s, jobs: Int64s) -> None:
    """Fill in a job that is on each node now: one with GPUs there if any, and one that has yet to leave if any."""
    for i in range(len(nodes)):
        jobs[i], best, index = 0, -1, fleet.nodes[nodes[i]].first_claim
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            standing = 2 * (claim.gpus != 0) + claim.leaving
            if standing > best:
                jobs[i], best = claim.job, standing
            index = claim.next_on_node


@compiled
def count_other_jobs_claims(fleet: Fleet, nodes: Int64s, counts: Int64s) -> None:
    """Fill in how many of each node's claims are not of the same job as its first."""
    for i in range(len(nodes)):
        counts[i], first = 0, fleet.nodes[nodes[i]].first_claim
        index = first
        while index != NO_CLAIM:
            counts[i] += fleet.claims[index].job != fleet.claims[first].job
            index = fleet.claims[index].next_on_node


@compiled
def read_busy_gpus(fleet: Fleet, nodes: Int64s, gpus: Int64s) -> None:
    """Fill in a bit for each GPU of each node that is claimed, or used outside rackfit."""
    for i in range(len(nodes)):
        gpus[i], index = 0, fleet.nodes[nodes[i]].first_claim
        while index != NO_CLAIM:
            gpus[i] |= fleet.claims[index].gpus
            index = fleet.claims[index].next_on_node
        gpus[i] |= outside_bits(fleet.nodes[nodes[i]], gpus[i])


class Losses(Row):
    """Of one domain and GPU type, in the racks that are wide enough for a slice."""

    slots: int
    nodes: int
    down_nodes: int
    lost_slots: int
    recent_failures: int


@compiled
def count_losses(
    fleet: Fleet, level: int, gpu_type: int, size: int, failed_at: Floats, since: float, losses: Table[Losses]
) -> float:
    """Add up `losses` by domain. A failure is recent if it is after `since`; returns the time of the oldest such."""
    oldest = math.inf
    for number in range(len(fleet.racks)):
        rack = fleet.racks[number]
        nodes, down, recent = rack.width if rack.gpu_type == gpu_type else 0, 0, 0
        if rack.gpu_type == MIXED or (nodes and rack.healthy_nodes < rack.width):
            nodes = 0
            for place in range(rack.first, rack.first + rack.width):
                node_id = fleet.members[place]
                node = fleet.nodes[node_id]
                is_of_type = node.gpu_type == gpu_type and node.gpus > 0
                nodes += is_of_type
                if is_of_type and node.health & DOWN:
                    down += 1
                    if failed_at[node_id] > since:
                        recent, oldest = recent + 1, min(oldest, failed_at[node_id])
        if nodes >= size:
            domain = losses[fleet.domain_of[level + 1, number]]
            domain.slots += nodes // size
            domain.nodes += nodes
            domain.down_nodes += down
            domain.lost_slots += nodes // size - (nodes - down) // size if down else 0
            domain.recent_failures += recent
    return oldest
