"""Keeping the counts of nodes and racks in step with what is written.

A write calls `begin_write`, then `touch` for each node that it changes, then `end_write`. That recounts the touched
nodes and their racks, and nothing else.
"""

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.capacity import allowance, idle_gpus_of, is_no_spare
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.tables import BOUNDED_NODES, MIXED, NO_CLAIM, UNUSUAL, Fleet, NodeRow


@inlined
def begin_write(fleet: Fleet) -> None:
    fleet.totals[0].clock += 1


@inlined
def touch(fleet: Fleet, node: NodeRow, improves: bool) -> None:
    """`improves` says that the change could let a waiting job in: it frees room, or offers a new victim."""
    totals, times = fleet.totals[0], fleet.times[node.rack]
    node.needs_recount = True
    if times.changed_at != totals.clock:
        times.changed_at = totals.clock
        fleet.changed[totals.changed_racks] = node.rack
        totals.changed_racks += 1
    if improves:
        if times.improved_at <= totals.improved_since:
            fleet.improved[totals.improved_racks] = node.rack
            totals.improved_racks += 1
        times.improved_at = totals.helpful_at = totals.clock


@inner
def end_write(fleet: Fleet) -> None:
    totals = fleet.totals[0]
    for i in range(totals.changed_racks):
        _summarize(fleet, fleet.changed[i])
    totals.changed_racks = 0


@inlined
def _recount(fleet: Fleet, node: NodeRow) -> None:
    staying = leaving = claims = exclusive = leaving_claims = 0
    guaranteed, index = int(is_no_spare(node)), node.first_claim
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        job = fleet.jobs[claim.job]
        if claim.gpus & (leaving if claim.leaving else staying):
            raise AssertionError("a GPU has two owners")
        if claim.leaving:
            leaving |= claim.gpus
            leaving_claims += 1
        else:
            staying |= claim.gpus
        claims += 1
        guaranteed += claim.gpus != 0 and not job.borrower
        exclusive += job.exclusive
        index = claim.next_on_node
    node.idle_gpus = idle_gpus_of(node, staying | leaving)
    node.claims, node.guaranteed_claims = claims, guaranteed
    node.exclusive_claims, node.leaving_claims = min(exclusive, 127), min(leaving_claims, 127)
    node.needs_recount = False


@inlined
def _summarize(fleet: Fleet, number: int) -> None:
    rack = fleet.racks[number]
    model = fleet.nodes[fleet.members[rack.first]]
    alike = True
    healthy = free = shared = claimed = guaranteed = exclusive = leaving = held = held_free = held_guaranteed = 0
    holds = idle_gpus = cpu_nodes = 0
    for place in range(rack.first, rack.first + rack.width):
        node = fleet.nodes[fleet.members[place]]
        if node.needs_recount:
            _recount(fleet, node)
        alike &= node.gpu_type == model.gpu_type and node.gpus == model.gpus and not is_no_spare(node)
        is_free = 0 < node.idle_gpus == node.gpus
        cpu_nodes += node.gpus == 0 and node.health == 0
        healthy += node.health == 0
        idle_gpus += node.idle_gpus
        free += is_free
        shared += 0 < node.idle_gpus < node.gpus
        claimed += node.claims > 0
        guaranteed += node.guaranteed_claims > 0
        exclusive += node.exclusive_claims > 0
        leaving += node.leaving_claims > 0
        if node.holds:
            holds |= node.holds
            held += 1
            held_free += is_free
            held_guaranteed += node.guaranteed_claims > 0
    rack.gpu_type, rack.node_gpus, rack.holds = model.gpu_type if alike else MIXED, model.gpus, holds
    rack.healthy_nodes, rack.free_nodes, rack.shared_nodes, rack.claimed_nodes = healthy, free, shared, claimed
    rack.guaranteed_nodes, rack.exclusive_nodes, rack.leaving_nodes = guaranteed, exclusive, leaving
    rack.held_nodes, rack.held_free_nodes, rack.held_guaranteed_nodes = held, held_free, held_guaranteed
    rack.idle_gpus, rack.cpu_nodes, fleet.has_bounds[number] = idle_gpus, cpu_nodes, False

    glance = fleet.glances[number]
    fleet.racks_by_idle_nodes[min(glance.idle_nodes, BOUNDED_NODES)] -= 1
    fleet.racks_by_idle_nodes[min(free + shared, BOUNDED_NODES)] += 1
    glance.gpu_type, glance.node_gpus, glance.idle_nodes, glance.free_nodes = (
        rack.gpu_type,
        model.gpus,
        free + shared,
        free,
    )
    room = 0 if exclusive else min(free, max(allowance(rack.width, fleet.spares, guaranteed), 0))
    glance.usual_room = room if alike and not holds else UNUSUAL


@compiled
def recount_nodes(fleet: Fleet, nodes: Int64s, improves: bool) -> None:
    """After their health, holds, GPUs or resources have been written into their rows."""
    begin_write(fleet)
    for node in nodes:
        touch(fleet, fleet.nodes[node], improves)
    end_write(fleet)
