"""A sort and a priority queue that work in arrays which the caller brings, since the kernel allocates nothing."""

import math

from rackfit.cluster.arrays import Floats, Int32s
from rackfit.cluster.kernel.compiling import inlined, inner


@inner
def sort_by_key(order: Int32s, keys: Floats, count: int) -> None:
    """Fill `order` with the numbers under `count`, by rising key and then by number. It is Shell's sort."""
    for i in range(count):
        order[i] = i
    gap = count
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for i in range(gap, count):
            number, at = order[i], i
            while at >= gap and (keys[order[at - gap]], order[at - gap]) > (keys[number], number):
                order[at] = order[at - gap]
                at -= gap
            order[at] = number


# A tournament has a power of two of leaves. Key i is at tree[leaves + i], and each entry before those is the lesser of
# its two children. So tree[1] is the least key.


@inner
def start_tournament(tree: Floats, leaves: int, count: int) -> None:
    """The first `count` keys are in place."""
    for i in range(leaves + count, 2 * leaves):
        tree[i] = math.inf
    while leaves > 1:
        parents, children = tree[leaves // 2 : leaves], tree[leaves : 2 * leaves]
        for i in range(len(parents)):
            left, right = children[2 * i], children[2 * i + 1]
            parents[i] = left if left < right else right
        leaves //= 2


@inlined
def set_key(tree: Floats, leaves: int, index: int, key: float) -> None:
    at = leaves + index
    if tree[at] != key:
        tree[at] = key
        while at > 1:
            at //= 2
            tree[at] = min(tree[2 * at], tree[2 * at + 1])


@inlined
def winner(tree: Floats, leaves: int) -> int:
    """The index of the least key. The first wins a tie."""
    at = 1
    while at < leaves:
        at = 2 * at + (tree[2 * at + 1] < tree[2 * at])
    return at - leaves
