"""Picking the nodes of one part: in the fewest domains from the top, and then the tightest.

Find the lowest level at which one domain, the *home*, holds the part. Then descend. At each level, take the fewest
children that will do, from all the chosen parents as one *pool*. Only a layer divides a pool: under it, each domain
must give just the pods that it was given, so that they are whole slices.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from rackfit.cluster.arrays import Int64s, ranges, run_lengths, run_starts
from rackfit.cluster.kernel.capacity import Outlook
from rackfit.heuristics.kernel.pods import LEFTOVERS, Pod
from rackfit.heuristics.kernel.sharing import EVENLY, IN_ORDER, LAST_TIGHTEST, share_out
from rackfit.heuristics.roles.parts import Part
from rackfit.heuristics.roles.rooms import Rooms, rooms_upward
from rackfit.heuristics.roles.sketch import Pick, RackCounts, Sketch

# A further attempt costs more the more pods there are, and saves a smaller part of their domains.
_FEW_PODS, _MOST_PODS_TO_RETRY = 128, 4096


def pick_compactly(sketch: Sketch, part: Part, pod: Pod, outlook: Outlook, racks: Int64s) -> Pick | None:
    """None only if the part does not fit. The cost is the count of domains at each level, from the top."""
    topology, counts = sketch.state.topology, sketch.count_racks(part, pod, outlook, racks)
    is_gathered = part.compact or part.balanced
    deepest = (
        topology.rack_level if is_gathered else max([-1, *(at for at, n in part.layers.items() if n == part.pods)])
    )
    levels: list[Rooms] = []  # from the home's level down to the racks
    for rooms in rooms_upward(topology, part.layers, counts):
        levels.insert(0, rooms)
        if rooms.level <= deepest and rooms.pods.max() >= part.pods:
            break
    else:
        return None
    best = None
    for home, way in _attempts(part, counts, levels):
        pick = _descend(sketch, part, pod, outlook, levels, home, way)
        best = pick if best is None or pick.cost < best.cost else best
        if pod.room == LEFTOVERS:  # it only fills gaps, and how many hardly matters
            break
        if best.cost[-1] * counts.most_on_a_node < part.pods + counts.most_on_a_node and _has_fewest(best, levels):
            break
    return best


def _has_fewest(pick: Pick, levels: Sequence[Rooms]) -> bool:
    """Whether fewer domains would be too few at every level above nodes, even if all were as large as the largest."""
    open_to_doubt = levels[1:] if len(levels[0].pods) > 1 else levels[2:]  # one home's children are always fewest
    return all((pick.cost[rooms.level] - 1) * rooms.pods.max() < pick.part.pods for rooms in open_to_doubt)


def _attempts(part: Part, counts: RackCounts, levels: Sequence[Rooms]) -> Iterator[tuple[int, int]]:
    """Homes, each with a way to share out. The tightest is best, unless a roomier one takes fewer domains below."""
    top, way = levels[0], EVENLY if part.balanced else LAST_TIGHTEST if part.compact else IN_ORDER
    homes = (top.pods >= part.pods).nonzero()[0]
    if counts.most_on_a_node >= part.pods and len(levels) == 1:
        homes = homes[counts.tightest[homes] > 0]
        homes = homes[counts.tightest[homes] == counts.tightest[homes].min()]
    room = top.loose_pods[homes]
    yield homes.item(room.argmin()), way
    if way == IN_ORDER or part.pods > _MOST_PODS_TO_RETRY:
        return
    if len(levels) > 1 and way == LAST_TIGHTEST:
        yield homes.item(room.argmin()), IN_ORDER
    others = homes[room.argsort(kind="stable")[1:]]  # the next tightest are tried, and the roomiest
    for home in dict.fromkeys([*others[:4].tolist(), *others[-2:].tolist()] if part.pods <= _FEW_PODS else others[-1:]):
        yield home, way


def _descend(
    sketch: Sketch, part: Part, pod: Pod, outlook: Outlook, levels: Sequence[Rooms], home: int, way: int
) -> Pick:
    chosen, pools, wanted = np.array([home]), np.zeros(1, np.int64), np.array([part.pods])
    cost: list[float] = [1] * (levels[0].level + 1)
    for above, rooms in pairwise(levels):
        sizes = run_lengths(above.first_child, len(rooms.pods))[chosen]
        children, parents = ranges(above.first_child[chosen], sizes), np.arange(len(chosen)).repeat(sizes)
        chosen, pools = children, pools[parents]
        size = part.layers.get(rooms.level, 1)
        # A part that is not compact fills the smallest racks, wherever they are.
        if part.compact or part.balanced or size > 1 or rooms is levels[-1]:
            loose = None if rooms.loose_pods is rooms.pods else rooms.loose_pods[children]
            taken = _share(part, rooms.level, way, wanted, pools, parents, rooms.pods[children], loose)
            used = taken.nonzero()[0]
            chosen, pools = children[used], pools[used]
            if size > _unit(part, rooms.level + 1):
                wanted, pools = taken[used], np.arange(len(used))
        cost.append(len(chosen))
    nodes, pods, parents = sketch.count_nodes(pod, outlook, levels[-1].racks[chosen])
    way = LAST_TIGHTEST if way == IN_ORDER and part.compact else way
    taken = _share(part, levels[-1].level + 1, way, wanted, pools[parents], parents, pods, None)
    used = taken.nonzero()[0]
    return Pick(part, pod, nodes[used], taken[used], (*cost, len(used)))


def _unit(part: Part, level: int) -> int:
    """A domain of this level takes a multiple of so many pods."""
    return max((size for at, size in part.layers.items() if at >= level), default=1)


def _share(
    part: Part, level: int, way: int, wanted: Int64s, pools: Int64s, parents: Int64s, room: Int64s, loose: Int64s | None
) -> Int64s:
    """How many pods each of some domains takes. All the arrays but `wanted` are indexed by those domains."""
    most = int(room.max())
    key = pools * (most + 1) + (most - room if part.compact or part.balanced else room)
    if part.balanced:  # among equals, the parents take turns
        by_parent, turn = np.lexsort((-room, parents)), np.empty(len(room), np.int64)
        starts = run_starts(parents)
        turn[by_parent] = np.arange(len(room)) - starts.repeat(run_lengths(starts, len(room)))
        order = np.lexsort((turn, key))
    else:
        order = key.argsort(kind="stable") if loose is None else np.lexsort((loose, key))
    taken = np.zeros(len(room), np.int64)
    share_out(wanted, pools, room, order, way, _unit(part, level), taken)
    return taken
