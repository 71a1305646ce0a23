"""What spares would do for the slices in each rack, and what they would cost.

When a node of a slice fails, any free or lent node of its rack can stand in. Only the nodes *beside* the slices, which
make no whole slot, are ever kept for that. Keeping one matters only in so far as a small job would have taken it: if
none would, it stands in anyway, and it costs nothing.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.solver.auto.faults_seen import DAY_S, FaultsSeen
from rackfit.solver.auto.gangs import Gangs

_MOST_SPARES = 4  # in one rack


class RackSpares(NamedTuple):
    """What one rack can keep. Both tuples are indexed by the number kept."""

    risks: tuple[float, ...]  # the chance that a node which fails there finds no stand-in, as small jobs come and go
    costs: tuple[float, ...]  # in GPUs
    risk_now: float  # with the nodes that are free or lent now, kept or not
    stranded: int  # the free nodes that no ordinary job could use


def spares_by_rack(
    state: State,
    gangs: Gangs,
    seen: FaultsSeen,
    *,
    healthy: Int64s,
    free_or_lent: Int64s,
    ordinary: list[Record],
    node_cost: float,
) -> dict[int, RackSpares]:
    """For the racks that have slices. The arrays count each rack's nodes; `ordinary` are the jobs that want them."""
    racks, may_swap = len(healthy), "swap" in state.settings.remedies
    largest_slice = np.ones(racks, np.int64)
    np.maximum.at(largest_slice, gangs.rack, gangs.size)
    in_slices = np.bincount(gangs.rack, gangs.size, racks).astype(np.int64)
    beside = np.maximum((healthy - in_slices).clip(0) % largest_slice, free_or_lent % largest_slice) * (in_slices > 0)
    is_exclusive = np.zeros(racks, np.bool_)
    is_exclusive[gangs.rack] = np.array([record.spec.exclusive for record in gangs.records], np.bool_)[gangs.gang]

    # How often small jobs take all the nodes beside the slices, going by the racks where nothing stops them.
    holds_any = state.topology.count_by_rack(state.column("holds") & FOR_STANDBY != 0) > 0
    left_free = free_or_lent[(beside > 0) & ~holds_any & ~is_exclusive]
    taken_share = (np.count_nonzero(left_free == 0) + 1) / (len(left_free) + 1)
    smallest_piece = min((_smallest_piece(state, record) for record in ordinary), default=1)

    @cache
    def of_rack(in_slices: int, beside: int, free_or_lent: int, is_exclusive: bool) -> RackSpares:
        stranded = beside if is_exclusive else beside % smallest_piece
        under_repair = in_slices * min(seen.repair_s, DAY_S) / seen.mtbf_s  # on average
        most = max(beside, free_or_lent)
        all_in_use = _erlang_loss(under_repair, most) if may_swap else [1.0] * (most + 1)
        choices = range(min(beside, _MOST_SPARES) + 1 if stranded < beside and may_swap else 1)
        # By the number kept: the nodes that stay idle even when small jobs take all that they can.
        idle = [beside if is_exclusive else kept + (beside - kept) % smallest_piece for kept in choices]
        return RackSpares(
            risks=tuple(taken_share * all_in_use[nodes] + (1 - taken_share) * all_in_use[beside] for nodes in idle),
            costs=tuple(node_cost * taken_share * (nodes - stranded) for nodes in idle),
            risk_now=all_in_use[free_or_lent],
            stranded=stranded,
        )

    return {
        rack: of_rack(in_slices.item(rack), beside.item(rack), free_or_lent.item(rack), is_exclusive.item(rack))
        for rack in in_slices.nonzero()[0].tolist()
    }


def _smallest_piece(state: State, record: Record) -> int:
    """The fewest nodes of one rack that the job can use."""
    spec = record.spec
    if spec.roles or spec.slice_level < state.topology.rack_level:
        return 1
    return spec.nodes % spec.slice or spec.slice


def _erlang_loss(wanted: float, most: int) -> list[float]:
    """For 0 to `most` stand-ins: the chance that all are in use, if on average so many are `wanted`."""
    chances = [1.0]
    for count in range(1, most + 1):
        chances.append(wanted * chances[-1] / (count + wanted * chances[-1]))
    return chances
