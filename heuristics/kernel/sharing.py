"""Sharing pods out among domains, for roles/compact.py."""

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.compiling import compiled

# Each way takes the domains in the order given until they are enough.
IN_ORDER = 0
LAST_TIGHTEST = 1  # but the last is the smallest that will do. The order must be of the largest first.
EVENLY = 2  # and gives them all as nearly the same as they can take; if one is enough, it is as LAST_TIGHTEST


@compiled
def share_out(wanted: Int64s, pools: Int64s, rooms: Int64s, order: Int64s, way: int, unit: int, taken: Int64s) -> None:
    """Fill in the pods `taken` in each domain, which start as 0.

    Each domain is in one of several `pools`, and pool p is to get `wanted[p]` pods. `order` lists the domains pool
    after pool. All the rooms and all that is wanted are multiples of `unit`.
    """
    start = 0
    while start < len(order):
        pool, end = pools[order[start]], start
        while end < len(order) and pools[order[end]] == pool:
            end += 1
        left, last = wanted[pool], start
        while rooms[order[last]] < left:
            taken[order[last]], left, last = rooms[order[last]], left - rooms[order[last]], last + 1
        if way == EVENLY and last > start:
            left = wanted[pool]
            for i in range(last, start - 1, -1):
                taken[order[i]] = min(rooms[order[i]], left // unit // (i + 1 - start) * unit)
                left -= taken[order[i]]
        else:
            for i in range(last + 1, last if way == IN_ORDER else end):
                if left <= rooms[order[i]] < rooms[order[last]]:
                    last = i
            taken[order[last]] = left
        start = end
