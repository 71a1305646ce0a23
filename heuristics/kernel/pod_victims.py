"""Who must leave for some pods that have been sketched, and where it is worth looking for such places.

The pods in question are those counted in `new_pods`. As in clearing.py, a claim marked `gone` is supposed to have left.
"""

import math

from rackfit.cluster.arrays import Bools, Floats, Int64s
from rackfit.cluster.kernel.capacity import (
    Outlook,
    Request,
    Tally,
    allowance,
    idle_amount,
    is_ruled_out,
    is_shut,
    may_take,
    slice_size,
)
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.rows import Int32, Row, Table
from rackfit.cluster.kernel.tables import BOUNDED_NODES, NO_CLAIM, Fleet
from rackfit.heuristics.kernel.bounds import BY_SHARE, IN_FULL, has_the_priority, update_bounds
from rackfit.heuristics.kernel.pods import SketchTables, view_for_pods
from rackfit.heuristics.kernel.prices import (
    LOST_WORK,
    UNKNOWN_WAIT_S,
    WAITING_TIME,
    price_for,
    price_of_wait,
    ranks_to_spare,
)


class Candidate(Row):
    """A claim that may have to go."""

    price: float  # of its whole job, by the search's objective
    price_of_slice: float
    loss_gpu_s: float
    loss_of_slice_gpu_s: float
    claim: Int32
    job: Int32
    role: Int32
    slice: Int32
    slice_size: Int32
    slices_to_spare: Int32  # of its role


@compiled
def list_candidates(
    fleet: Fleet,
    sketch: SketchTables,
    request: Request,
    rights: Outlook,
    objective: int,
    racks: Int64s,
    candidates: Table[Candidate],
) -> int:
    """Those on the pods' nodes, and those elsewhere in their racks that count against spares or shut the rack."""
    count = 0
    for number in racks:
        rack = fleet.racks[number]
        for node_id in fleet.members[rack.first : rack.first + rack.width]:
            index = fleet.nodes[node_id].first_claim
            while index != NO_CLAIM:
                claim = fleet.claims[index]
                job = fleet.jobs[claim.job]
                matters = sketch.nodes[node_id].new_pods > 0 or request.spares > 0 or request.exclusive or job.exclusive
                if matters and not claim.leaving and may_take(fleet, rights, claim):
                    one = candidates[count]
                    one.claim, one.job, one.role, one.slice = index, claim.job, claim.role, claim.slice
                    one.price = price_for(objective, rights, job, False)
                    one.price_of_slice = price_for(objective, rights, job, True)
                    one.loss_gpu_s = price_for(LOST_WORK, rights, job, False)
                    one.loss_of_slice_gpu_s = price_for(LOST_WORK, rights, job, True)
                    to_spare = 0 if objective == WAITING_TIME else ranks_to_spare(fleet, claim)
                    one.slice_size = slice_size(fleet, claim)
                    one.slices_to_spare = to_spare // one.slice_size
                    count += 1
                index = claim.next_on_node
    return count


@inlined
def _node_has_room(fleet: Fleet, sketch: SketchTables, cleared: Outlook, node_id: int, idle_gpus: int) -> bool:
    taken = sketch.nodes[node_id]
    for resource in range(sketch.amounts.shape[0]):
        amount = sketch.amounts[resource, node_id]
        if amount and amount > idle_amount(fleet, cleared, node_id, resource):
            return False
    return taken.gpus <= idle_gpus


@inner
def _rack_has_room(fleet: Fleet, sketch: SketchTables, request: Request, cleared: Outlook, number: int) -> bool:
    rack = fleet.racks[number]
    used = fresh = shutting = own = 0
    for node_id in fleet.members[rack.first : rack.first + rack.width]:
        taken, view = sketch.nodes[node_id], view_for_pods(fleet, request, cleared, node_id + 0)
        if taken.new_pods and not _node_has_room(fleet, sketch, cleared, node_id + 0, view.idle_gpus):
            return False
        is_used = view.counts_as_used or taken.gpus > taken.new_gpus
        used, fresh = used + is_used, fresh + (taken.new_gpus > 0 and not is_used)
        shutting, own = shutting + view.shuts_rack, own + view.own
    is_allowed = fresh <= max(allowance(rack.width + 0, request.spares, used), 0)
    return is_allowed and not is_shut(request, Tally(0, 0, 0, shutting, own))


@compiled
def spare_the_needless(
    fleet: Fleet,
    sketch: SketchTables,
    request: Request,
    cleared: Outlook,
    claims: Int64s,
    starts: Int64s,
    needed: Bools,
) -> None:
    """Suppose all the claims gone. Then put back each victim in turn, unless the pods would lose their room.

    Victim i has the claims from `starts[i]` to `starts[i + 1]`, rack after rack. None is left marked.
    """
    for index in claims:
        fleet.claims[index].gone = True
    for i in range(len(needed)):
        own, last_rack = claims[starts[i] : starts[i + 1]], -1
        for index in own:
            fleet.claims[index].gone = False
        needed[i] = False
        for index in own:
            rack = fleet.nodes[fleet.claims[index].node].rack + 0
            if rack != last_rack and not needed[i]:
                needed[i], last_rack = not _rack_has_room(fleet, sketch, request, cleared, rack), rack
        for index in own:
            fleet.claims[index].gone = needed[i]
    for index in claims:
        fleet.claims[index].gone = False


@compiled
def mark_gone(fleet: Fleet, firsts: Int64s, counts: Int64s, gone: bool) -> None:
    """For each victim: so many claims of its job, from a first one on."""
    for i in range(len(firsts)):
        index = firsts[i] + 0
        for _ in range(counts[i]):
            fleet.claims[index].gone, index = gone, fleet.claims[index].next_of_job + 0


@compiled
def estimate_racks(
    fleet: Fleet,
    request: Request,
    rights: Outlook,
    objective: int,
    piece: int,
    wanted: int,
    racks: Int64s,
    nodes: Int64s,
    prices: Floats,
) -> None:
    """From the bounds alone: how many whole `nodes` each rack could give, in pieces, and the price of each.

    A piece of 0 is less than a node. Then a rack gives 1 if anybody there must give way, at the least such price.
    """
    update_bounds(fleet, rights.now, racks[0], racks[-1] + 1, len(fleet.racks))
    piece = min(piece, BOUNDED_NODES)
    for i in range(len(racks)):
        number, most = racks[i], min(max(wanted, piece), BOUNDED_NODES, fleet.racks[racks[i]].healthy_nodes)
        most = most - most % piece if piece else int(has_the_priority(fleet, rights, number, 0))
        while piece and most > 0 and not has_the_priority(fleet, rights, number, most):
            most -= piece
        nodes[i], prices[i] = 0 if is_ruled_out(fleet, request, number) else most, math.inf
        if nodes[i] and objective == WAITING_TIME:
            wait_s = min(max(fleet.prices[number].soonest_end - rights.now, 0.0), UNKNOWN_WAIT_S)
            prices[i] = price_of_wait(wait_s) * max(most - fleet.glances[number].free_nodes, 0) / most
        elif nodes[i]:  # a large victim is cheap by the node only if as many are wanted
            by_share, in_full = (
                fleet.least_loss[BY_SHARE, most if piece else 0],
                fleet.least_loss[IN_FULL, max(most, 1)],
            )
            prices[i] = max(by_share[number] / most, in_full[number] / max(wanted, most) if piece else 0.0)
