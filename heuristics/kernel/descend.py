"""Choosing domains for a job's slices: the fewest at each level from the top, then the tightest.

Each level has a table of Offers, by domain. heuristics/domains.py fills them from the racks up, and then goes down
again, a level at a time, with the steps here. Lists of domains called `order` come with the largest offer first.
"""

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.capacity import NOW, Outlook, Request, is_usual, room_in, slots_at_most
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.rows import Int32, Row, Table
from rackfit.cluster.kernel.tables import NO_RACK, Fleet
from rackfit.heuristics.kernel.shape import Shape, covers, slices_in

NO_DOMAIN = -1
_LOOSER_THAN_ANY = 1 << 62


class Offer(Row):
    nodes: Int32  # its room
    whole_slices: Int32
    size: Int32  # for sorting: 2 for each whole slice, and 1 more if the remainder fits
    tightness: Int32  # lower is tighter
    taken: Int32  # the nodes that the job gets here
    fits_remainder: bool


@inlined
def _tightness(request: Request, room: int, open_nodes: int) -> int:
    """The least room comes first, and then the most spares left."""
    spares_lacking = max(request.spares - (open_nodes - room), 0)
    return room * (request.spares + 1) + spares_lacking


@compiled
def tightest_rack(fleet: Fleet, request: Request, outlook: Outlook, racks: Int64s, wanted: int) -> int:
    """The tightest of the racks that has room for `wanted` nodes, or NO_RACK. The first wins a tie."""
    if outlook.kind == NOW and slots_at_most(fleet, wanted) == 0:
        return NO_RACK
    best, best_tightness, step = NO_RACK, _LOOSER_THAN_ANY, request.spares + 1
    least_idle = wanted if outlook.kind == NOW else 0
    goes_by_glance, allowed_in = is_usual(fleet, request, outlook), request.allowed_in
    for number in racks:
        glance = fleet.glances[number]
        if glance.idle_nodes < least_idle:
            continue
        is_looser = goes_by_glance and glance.usual_room * step >= best_tightness
        if is_looser and (len(allowed_in) == 0 or allowed_in[number] == fleet.racks[number].width):
            continue
        room, open_nodes = room_in(fleet, request, outlook, number)
        tightness = _tightness(request, room, open_nodes)
        if room >= wanted and tightness < best_tightness:
            best, best_tightness = number, tightness
            if tightness == wanted * step:
                break
    return best


@compiled
def offer_racks(
    fleet: Fleet, request: Request, outlook: Outlook, shape: Shape, racks: Int64s, offers: Table[Offer]
) -> bool:
    """Fill in the racks' room. Returns False instead if there is plainly too little."""
    in_racks = shape.level + 2 == len(fleet.domain_of)
    if outlook.kind == NOW and in_racks and slots_at_most(fleet, shape.size) < shape.slices:
        return False
    for number in racks:
        room, open_nodes = room_in(fleet, request, outlook, number)
        if room:
            offers[number].nodes, offers[number].tightness = room, _tightness(request, room, open_nodes)
    return True


@compiled
def cut_into_slices(shape: Shape, offers: Table[Offer]) -> int:
    """For the level of the slices. Returns the size of the largest offer."""
    largest = 0
    for domain in range(len(offers)):
        offer = offers[domain]
        if offer.nodes:
            slices, fits_remainder = slices_in(shape, domain, offer.nodes)
            offer.whole_slices, offer.fits_remainder, offer.size = slices, fits_remainder, 2 * slices + fits_remainder
            largest = max(largest, 2 * slices + fits_remainder)
    return largest


@compiled
def add_up(children: Table[Offer], first_child: Int64s, parents: Table[Offer]) -> int:
    """Returns the size of the largest parent."""
    largest = 0
    for domain in range(len(parents)):
        nodes, slices, fits_remainder = 0, 0, False
        for child in range(first_child[domain], first_child[domain + 1]):
            offer = children[child]
            nodes, slices = nodes + offer.nodes, slices + offer.whole_slices
            fits_remainder |= offer.fits_remainder
        parent = parents[domain]
        parent.nodes = parent.tightness = nodes
        parent.whole_slices, parent.fits_remainder, parent.size = slices, fits_remainder, 2 * slices + fits_remainder
        largest = max(largest, parent.size)
    return largest


@inner
def _all_but_last(shape: Shape, offers: Table[Offer], order: Int64s, start: int) -> tuple[int, int, bool]:
    """From `start` on, take domains until one more would do.

    Returns the index of that one, and what it must bring: slices, and perhaps room for the remainder.
    """
    slices, remainder = shape.slices, shape.remainder > 0
    index = start
    while not covers(offers[order[index]].whole_slices, offers[order[index]].fits_remainder, slices, remainder):
        slices -= offers[order[index]].whole_slices
        remainder = remainder and not offers[order[index]].fits_remainder
        index += 1
    return index, slices, remainder


@inner
def _children_needed(children: Table[Offer], first: int, end: int, slices: int, remainder: bool) -> int:
    """How few of them, the largest first, bring this much. All of them together must."""
    needed, size = 0, 0
    for child in range(first, end):
        size = max(size, children[child].size)
    while True:
        next_size = 0
        for child in range(first, end):
            offer = children[child]
            if offer.size == size:
                needed += 1
                if covers(offer.whole_slices, offer.fits_remainder, slices, remainder):
                    return needed
                slices, remainder = slices - offer.whole_slices, remainder and not offer.fits_remainder
            elif offer.size < size:
                next_size = max(next_size, offer.size)
        size = next_size


@compiled
def fewest_parents(
    shape: Shape, offers: Table[Offer], order: Int64s, children: Table[Offer], first_child: Int64s
) -> int:
    """Move the chosen domains to the front of `order`, and return how many they are.

    They are the largest, but for the last: that is the one which needs fewest children, and then the smallest.
    """
    last, slices, remainder = _all_but_last(shape, offers, order, 0)
    best, best_children, best_size = last, len(children) + 1, 0
    for index in range(last, len(order)):
        domain = order[index]
        offer = offers[domain]
        if not covers(offer.whole_slices, offer.fits_remainder, slices, remainder):
            break
        needed = _children_needed(children, first_child[domain], first_child[domain + 1], slices, remainder)
        if needed < best_children or (needed == best_children and offer.size < best_size):
            best, best_children, best_size = index, needed, offer.size
    order[last], order[best] = order[best], order[last]
    return last + 1


@compiled
def take_fewest(shape: Shape, offers: Table[Offer], order: Int64s) -> int:
    """At the level of the slices, where `order` has the tightest first among equals. Returns the remainder's domain."""
    count = _all_but_last(shape, offers, order, 0)[0] + 1

    # As many smaller domains may do as well, and leave the large ones whole. So slide a window down the order.
    start = slices = remainders = 0
    for end in range(len(order)):
        slices, remainders = slices + offers[order[end]].whole_slices, remainders + offers[order[end]].fits_remainder
        first = end + 1 - count
        if first >= 0:
            starts_a_size = first == 0 or offers[order[first]].size != offers[order[first - 1]].size
            if starts_a_size and covers(slices, remainders > 0, shape.slices, shape.remainder > 0):
                start = first
            slices -= offers[order[first]].whole_slices
            remainders -= offers[order[first]].fits_remainder

    end, slices, remainder = _all_but_last(shape, offers, order, start)
    last = order[end]
    for domain in order[end:]:
        offer = offers[domain]
        able = covers(offer.whole_slices, offer.fits_remainder, slices, remainder)
        if able and offer.tightness < offers[last].tightness:
            last = domain
    offers[last].taken = slices * shape.size
    with_remainder = last if remainder else NO_DOMAIN
    for domain in order[start:end]:
        offer = offers[domain]
        offer.taken = offer.whole_slices * shape.size
        is_tighter = with_remainder == NO_DOMAIN or offer.tightness < offers[with_remainder].tightness
        if offer.fits_remainder and is_tighter:
            with_remainder = domain
    if with_remainder != NO_DOMAIN:
        offers[with_remainder].taken += shape.remainder
    return with_remainder


@compiled
def take_smallest_holes(shape: Shape, offers: Table[Offer], tightest_first: Int64s) -> int:
    """For a job to which distance does not matter. Returns the remainder's domain."""
    slots, with_remainder = 0, NO_DOMAIN
    for domain in tightest_first:
        slots += offers[domain].whole_slices
        if offers[domain].fits_remainder and with_remainder == NO_DOMAIN:
            with_remainder = domain
    if shape.remainder and slots > shape.slices:  # a slot can be spared, so the tightest hole will do
        with_remainder = tightest_first[0]
    left = shape.slices
    for domain in tightest_first:
        offer = offers[domain]
        gives_up_a_slot = domain == with_remainder and not offer.fits_remainder
        slices = min(left, offer.whole_slices - gives_up_a_slot)
        offer.taken = slices * shape.size + (shape.remainder if domain == with_remainder else 0)
        left -= slices
    return with_remainder


@compiled
def share_out(parents: Table[Offer], parent_of: Int64s, children: Table[Offer], order: Int64s, compact: bool) -> None:
    """For slices that span racks: pass what is taken from each parent on to its children, as they come in `order`.

    `order` has each parent's children together, and `parent_of` goes with it. For a compact job the largest come
    first, and the last share goes to the tightest child that holds it.
    """
    for index in range(len(order)):
        parent, child = parents[parent_of[index]], index
        share = min(parent.taken, children[order[index]].nodes)
        if share == 0:
            continue
        if compact and share < children[order[index]].nodes:
            for other in range(index + 1, len(order)):
                if parent_of[other] != parent_of[index] or children[order[other]].nodes < share:
                    break
                if children[order[other]].nodes < children[order[child]].nodes:
                    child = other
        children[order[child]].taken = share
        parent.taken -= share
