"""How much of a job fits: for deciding whether it can start, and for saying why not."""

from typing import NamedTuple

from rackfit.cluster.kernel.capacity import NOW, PREEMPTING, Outlook, Request, room_in
from rackfit.cluster.kernel.compiling import compiled, inner
from rackfit.cluster.kernel.tables import Fleet
from rackfit.heuristics.kernel.bounds import is_ordinary, is_strong_enough, may_give, strength_of, update_bounds
from rackfit.heuristics.kernel.shape import Shape, covers, slices_in


class BestHome(NamedTuple):
    """The domain of the job's `within` level that takes most of it. The first wins a tie."""

    domain: int
    slices: int
    fits_remainder: bool
    nodes: int  # its room
    nodes_anywhere: int  # the room in all domains together


@inner
def best_home(fleet: Fleet, request: Request, outlook: Outlook, shape: Shape, stop_if_enough: bool) -> BestHome:
    """When preempting, the counts of nodes leave out the racks that are of no use."""
    is_rack = shape.level + 2 == len(fleet.domain_of)
    smallest_piece = (shape.remainder or shape.size) if is_rack else 1
    best_domain = best_slices = best_remainders = best_nodes = anywhere = 0
    home = domain = -1
    slices = remainders = home_nodes = domain_nodes = 0
    if outlook.kind == PREEMPTING:
        update_bounds(fleet, outlook.now, shape.first_rack, shape.end_rack, shape.end_rack)
    is_bounded = outlook.kind == PREEMPTING and is_ordinary(fleet, request) and not outlook.everybody
    strength = strength_of(outlook)
    for rack in range(shape.first_rack, shape.end_rack):
        if is_bounded and not is_strong_enough(fleet, strength, rack, smallest_piece):
            continue
        if outlook.kind == NOW and fleet.glances[rack].idle_nodes == 0:
            continue
        if outlook.kind == PREEMPTING and not may_give(fleet, request, outlook, rack, smallest_piece):
            continue
        room, _ = room_in(fleet, request, outlook, rack)
        if room == 0:
            continue
        if fleet.domain_of[shape.within + 1, rack] != home:
            home, slices, remainders, home_nodes = fleet.domain_of[shape.within + 1, rack], 0, 0, 0
        if fleet.domain_of[shape.level + 1, rack] != domain:
            domain, domain_nodes = fleet.domain_of[shape.level + 1, rack], 0
        slices_before, remainder_before = slices_in(shape, domain, domain_nodes)
        domain_nodes, home_nodes, anywhere = domain_nodes + room, home_nodes + room, anywhere + room
        slices_after, remainder_after = slices_in(shape, domain, domain_nodes)
        slices += slices_after - slices_before
        remainders += int(remainder_after) - int(remainder_before)
        if (slices, min(remainders, 1), home_nodes) > (best_slices, best_remainders, best_nodes):
            best_domain, best_slices, best_remainders, best_nodes = home, slices, min(remainders, 1), home_nodes
            if stop_if_enough and covers(slices, remainders > 0, shape.slices, shape.remainder > 0):
                break
    return BestHome(best_domain, best_slices, best_remainders > 0, best_nodes, anywhere)


@compiled
def survey(
    fleet: Fleet, request: Request, outlook: Outlook, shape: Shape, stop_if_enough: bool
) -> tuple[int, int, bool, int, int]:
    """The fields of the BestHome."""
    best = best_home(fleet, request, outlook, shape, stop_if_enough)
    return best.domain, best.slices, best.fits_remainder, best.nodes, best.nodes_anywhere
