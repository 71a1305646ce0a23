"""What a job has a claim on while a plan moves it: all that it holds, and what it is moving to.

No GPU may have two jobs that stay on it. So in an exchange, a GPU that one member holds and another is moving to stays
the first one's until all change over. The second has a claim on that node all the same, with the GPUs that are left.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import repeat

import numpy as np

from rackfit.cluster.allocation import NO_GPU, Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.topology import Topology


def gpu_bits(topology: Topology, allocation: Allocation) -> list[int]:
    """By rank: a bit for each of its GPUs."""
    if allocation.gpus is None:
        return [(1 << count) - 1 for count in topology.gpus[allocation.nodes].tolist()]
    return [sum(1 << gpu for gpu in row if gpu != NO_GPU) for row in allocation.gpus.tolist()]


def gpu_bits_by_node(topology: Topology, allocations: Iterable[Allocation]) -> defaultdict[int, int]:
    by_node = defaultdict[int, int](int)
    for allocation in allocations:
        for node, bits in zip(allocation.nodes.tolist(), gpu_bits(topology, allocation), strict=True):
            by_node[node] |= bits
    return by_node


def inheritances(
    topology: Topology, held: Iterable[Allocation], targets: Iterable[Allocation]
) -> list[tuple[int, ...]]:
    """The `inherits` of each member of an exchange."""
    had = gpu_bits_by_node(topology, held)
    return [
        tuple(bits & had[node] for node, bits in zip(one.nodes.tolist(), gpu_bits(topology, one), strict=True))
        for one in targets
    ]


def claims_ahead(topology: Topology, held: Allocation, step: Handover) -> Allocation:
    """A claim for each rank that moves, on those of its new GPUs that neither the job nor its exchange has now."""
    target = step.target
    assert target
    if held.gpus is None and not step.exchange:
        return target.only(~np.isin(target.nodes, held.nodes))
    own, moves = gpu_bits_by_node(topology, [held]), held.differing(target)
    ranks = zip(target.nodes.tolist(), gpu_bits(topology, target), step.inherits or repeat(0), strict=False)
    left = [bits & ~inherited & ~own[node] for node, bits, inherited in ranks]
    if held.gpus is None:
        moves &= ~np.isin(target.nodes, held.nodes)
        columns = int(max(topology.gpus[held.nodes].max(), topology.gpus[target.nodes].max()))
    else:
        columns = held.gpus.shape[1]
    return Allocation(target.nodes, target.sizes, _rows(left, columns), roles=target.roles).only(moves)


def staying_on(topology: Topology, record: Record) -> Allocation | None:
    """For a job on whole nodes that is in an exchange, the answer has rows of GPUs."""
    held, step = record.held, record.handover
    if not (held and step and step.target):
        return held
    ahead, gpus = claims_ahead(topology, held, step), None
    if ahead.gpus is not None:
        own = _rows(gpu_bits(topology, held), ahead.gpus.shape[1]) if held.gpus is None else held.gpus
        gpus = np.concatenate([own, ahead.gpus])
    roles = None if held.roles is None or ahead.roles is None else np.concatenate([held.roles, ahead.roles])
    return Allocation(np.concatenate([held.nodes, ahead.nodes]), held.sizes + ahead.sizes, gpus, held.has_lost, roles)


def _rows(bits: list[int], columns: int) -> Int64s:
    rows = {one: [gpu for gpu in range(one.bit_length()) if one >> gpu & 1] for one in set(bits)}
    padded = {one: row + [NO_GPU] * (columns - len(row)) for one, row in rows.items()}
    return np.array([padded[one] for one in bits], np.int64).reshape(len(bits), columns)
