"""Finding the waiting jobs that something could have helped, without trying them.

A job that failed to fit is *short* of some pieces: slices, or only its smaller last slice. Nothing can change that but
a rack that improves, or a change in what quotas allow. So each time that racks have improved, the pieces that they
could at most give the job are taken off its shortfall. Only when nothing is left is the job due, and tried again.

Waking a job in vain only costs time, but one that could fit must never sleep on. So every count here errs upwards.
"""

import math
from typing import NamedTuple

from rackfit.cluster.arrays import Bools, Int32Grid, Int32s, Int64s
from rackfit.cluster.kernel.capacity import (
    NO_QUOTA,
    NOW,
    OVER_QUOTA,
    PREEMPTING,
    UNGUARANTEED,
    WITHIN_QUOTA,
    Outlook,
    Request,
    room_in,
)
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.rows import Int8, Int32, Row, Table
from rackfit.cluster.kernel.tables import FOR_QUEUE_HEAD, NO_CLAIM, NO_JOB, NO_NODE, NO_OWNER, Fleet
from rackfit.heuristics.kernel.bounds import room_at_most
from rackfit.heuristics.kernel.budgets import NO_BUDGET, BudgetRow, all_have_room, any_has_room, has_room

NO_FILTER = 0
RACK_BITS, ALL_RACKS = 63, -1  # in a set of racks, each has the bit of its number modulo this
# The reservations that a waiter is sure to be kept out of.
OUT_OF_NONE, OUT_OF_BEGUN, OUT_OF_ALL = range(3)
SORTS_OF_RIGHTS = 8  # each standing with a quota, with and without the right to enter gathered room
ANYTHING = 0  # the piece of a waiter whom any improvement in any rack could help


class Waiter(Row):
    """By job number. The first group of fields is how it stands; the rest is what it asks for."""

    seen_at: int  # it has been credited with all that happened up to this reading of the clock
    vain_since: int  # while it is in `WaitTables.in_vain`: its `seen_at` before that
    short: Int32  # pieces; it is due when this is 0 or less
    piece: Int32  # nodes in each
    quota: Int8  # as in an Outlook, when it was last tried
    blocked_by_quota: bool  # as in a Shortfall

    priority: float
    preempts_below: float
    share_rank: float  # as in an Outlook
    stay_s: float  # for how long it would be in the way on gathered room
    gpus: int  # the least that it would add to its tenant's use
    account: Int32  # this and the next are rows of `WaitTables.budgets`
    limit: Int32
    alike: Int32  # the same for jobs that differ at most in their priority, tenant, `stay_s` and number of slices
    filter: Int32  # the same for jobs that have the same selector and `exclude`
    slices: Int32
    size: Int32
    remainder: Int32
    anchor: Int32  # a node of a job that runs and has a `within`, or NO_NODE
    nodes_to_rehouse: Int32  # all of its nodes, if it may leave its anchor's domain for another; else 0
    gpu_type: Int32
    spares: Int32
    within: Int8
    shared_gpus: Int8
    holds: Int8  # that it respects, that of the queue's head aside
    kept_out_of: Int8
    exclusive: bool
    spans_racks: bool  # its slices may, so any node at all could help
    has_roles: bool  # then what it asks for here is only the GPUs of one role, and no more than that role needs
    running: bool  # it waits to grow, or for a repair
    preempts: bool
    borrowers_only: bool
    repairing: bool
    must_be_within_quota: bool


class WaitTables(NamedTuple):
    waiters: Table[Waiter]
    order: Int32s  # job numbers, in the order of their turns
    # By filter: a set of the improved racks in which it allows a node. Empty if that is not yet known.
    filter_hits: Int64s
    in_vain: Int32Grid  # scratch, by `alike` and sort of rights: a waiter to whom the improved racks gave nothing
    improved_at: Int64s  # by owner: when a rack in which it has a job last did
    budgets: Table[BudgetRow]


class Turn(NamedTuple):
    """How the queue stands."""

    now: float
    head: int  # its job number, or NO_JOB
    is_gathering: bool
    backfill_window_s: float  # a job that ends within this time may use gathered room
    head_is_over_quota: bool  # then jobs within theirs may use gathered room


class Unreserved(NamedTuple):
    """Two filters, as in a Request: without the reservations that have begun, and without all."""

    now: Bools
    now_in: Int32s
    always: Bools
    always_in: Int32s


@inlined
def _standing(fleet: Fleet, tables: WaitTables, number: int) -> int:
    """As in an Outlook."""
    waiter, standing = tables.waiters[number], fleet.standings[number]
    if waiter.account == NO_BUDGET:
        return NO_QUOTA
    if standing.unguaranteed:
        return UNGUARANTEED
    if waiter.running and waiter.preempts:
        return OVER_QUOTA if standing.has_excess else WITHIN_QUOTA
    return WITHIN_QUOTA if any_has_room(tables.budgets, waiter.account + 0, waiter.gpus) else OVER_QUOTA


@inlined
def _is_capped(tables: WaitTables, waiter: Waiter) -> bool:
    """Whether its tenant may not have the GPUs now, however much room there is."""
    if waiter.must_be_within_quota and not has_room(tables.budgets[waiter.account], waiter.gpus):
        return True
    return not all_have_room(tables.budgets, waiter.limit + 0, waiter.gpus)


@compiled
def next_uncapped(tables: WaitTables, start: int, end: int) -> int:
    """The index of the first from `start` on that has no nodes and is not capped, or else `end`."""
    for index in range(start, end):
        waiter = tables.waiters[tables.order[index]]
        if not waiter.running and not _is_capped(tables, waiter):
            return index
    return end


@inlined
def _has_new_rights(fleet: Fleet, tables: WaitTables, number: int) -> bool:
    waiter = tables.waiters[number]
    if fleet.totals[0].rights_gained_at <= waiter.seen_at:
        return False
    return waiter.blocked_by_quota or (waiter.quota != WITHIN_QUOTA and _standing(fleet, tables, number) > waiter.quota)


@inlined
def _may_enter_gathered_room(waiters: Table[Waiter], number: int, turn: Turn) -> bool:
    waiter, head = waiters[number], waiters[turn.head]  # without a head, that is the unused row of NO_JOB
    return (
        not turn.is_gathering
        or number == turn.head
        or waiter.priority > head.priority
        or (waiter.priority == head.priority and waiter.share_rank < head.share_rank)
        or (waiter.quota == WITHIN_QUOTA and turn.head_is_over_quota)
        or waiter.stay_s <= turn.backfill_window_s
    )


@inner
def _may_hold_all(fleet: Fleet, waiter: Waiter, request: Request, outlook: Outlook, home: int) -> bool:
    nodes, first_rack = 0, fleet.first_rack[waiter.within + 1]
    for rack in range(first_rack[home], first_rack[home + 1]):
        room = room_at_most(fleet, request, outlook, rack)
        nodes += room if room >= waiter.piece else 0
        if nodes >= waiter.nodes_to_rehouse:
            return True
    return False


@inlined
def _request_of(fleet: Fleet, waiter: Waiter, number: int, holds: int, unreserved: Unreserved) -> Request:
    allowed, allowed_in = unreserved.now[:0], unreserved.now_in[:0]
    if waiter.kept_out_of == OUT_OF_BEGUN:
        allowed, allowed_in = unreserved.now, unreserved.now_in
    elif waiter.kept_out_of == OUT_OF_ALL:
        allowed, allowed_in = unreserved.always, unreserved.always_in
    return Request(
        waiter.gpu_type + 0, 0, waiter.shared_gpus + 0, waiter.spares + 0, holds, waiter.exclusive,
        number if waiter.running else NO_JOB, allowed, allowed_in, fleet.amounts[0, 0][:0],
    )  # fmt: skip


@inlined
def _owner_of(fleet: Fleet, waiter: Waiter, number: int) -> int:
    return NO_OWNER if waiter.account == NO_BUDGET else fleet.standings[number].owner + 0


@inner
def _pieces_gained(fleet: Fleet, waiter: Waiter, number: int, request: Request, hits: int, turn: Turn) -> int:
    """At most, from the racks that have improved since it was last credited. It stops counting at its shortfall."""
    outlook = Outlook(
        PREEMPTING if waiter.preempts else NOW, turn.now, waiter.preempts_below, waiter.repairing, number == turn.head,
        waiter.borrowers_only, _owner_of(fleet, waiter, number), waiter.quota + 0, waiter.share_rank, False, False,
        False, math.inf, False, NO_JOB, NO_JOB,
    )  # fmt: skip
    homes, pieces, too_small = fleet.domain_of[waiter.within + 1], 0, -1
    for rack in fleet.improved[: fleet.totals[0].improved_racks]:
        if fleet.times[rack].improved_at <= waiter.seen_at or not hits >> rack % RACK_BITS & 1:
            continue
        if waiter.piece == ANYTHING:
            return 1
        is_at_home = waiter.anchor == NO_NODE or homes[rack] == homes[fleet.nodes[waiter.anchor].rack]
        if not is_at_home and (waiter.nodes_to_rehouse == 0 or homes[rack] == too_small):
            continue
        room = room_at_most(fleet, request, outlook, rack)
        if room >= waiter.piece and not waiter.running and not waiter.has_roles:
            room, _ = room_in(fleet, request, outlook, rack + 0)
        if room < waiter.piece:
            continue
        if not is_at_home and not _may_hold_all(fleet, waiter, request, outlook, homes[rack] + 0):
            too_small = homes[rack] + 0
            continue
        pieces += room // waiter.piece
        if pieces >= waiter.short:
            break
    return pieces


@inlined
def _gains_no_more(waiter: Waiter, other: Waiter) -> bool:
    """For two waiters that are alike and have the same sort of rights, from racks where their tenants have no jobs."""
    is_no_stronger_peer = waiter.preempts_below == other.preempts_below and waiter.share_rank >= other.share_rank
    return (
        (waiter.preempts_below < other.preempts_below or is_no_stronger_peer)
        and waiter.borrowers_only >= other.borrowers_only
        and waiter.piece >= other.piece
        and other.anchor == NO_NODE
    )


@compiled
def note_owners(fleet: Fleet, improved_at: Int64s, since: int) -> None:
    """Bring `WaitTables.improved_at` up to date, from a reading of the clock."""
    for number in fleet.improved[: fleet.totals[0].improved_racks]:
        rack, times = fleet.racks[number], fleet.times[number]
        for place in range(rack.first, rack.first + rack.width if times.changed_at > since else rack.first):
            index = fleet.nodes[fleet.members[place]].first_claim
            while index != NO_CLAIM:
                owner = fleet.standings[fleet.claims[index].job].owner
                improved_at[owner] = max(improved_at[owner], times.improved_at)
                index = fleet.claims[index].next_on_node


@compiled
def next_due(
    fleet: Fleet, tables: WaitTables, unreserved: Unreserved, turn: Turn, start: int, end: int
) -> tuple[int, bool]:
    """Go down the order from `start`, and stop at the first waiter that is due and not capped, or at `end`.

    Returns its index and True. It returns False instead if that depends on `filter_hits`, which is still empty.
    """
    waiters, totals = tables.waiters, fleet.totals[0]
    tables.in_vain[:] = NO_JOB
    for index in range(start, end):
        number = tables.order[index]
        waiter = waiters[number]
        if waiter.short > 0 and _has_new_rights(fleet, tables, number):
            waiter.short, waiter.seen_at = 0, -1
        if waiter.short <= 0:
            if _is_capped(tables, waiter):
                continue
            return index, True
        if waiter.seen_at >= totals.helpful_at:
            continue
        may_enter, owner = _may_enter_gathered_room(waiters, number + 0, turn), _owner_of(fleet, waiter, number + 0)
        sort = 2 * waiter.quota + may_enter
        other = tables.in_vain[waiter.alike, sort]
        hits = tables.filter_hits[waiter.filter] if len(tables.filter_hits) else ALL_RACKS
        is_a_stranger = owner == NO_OWNER or tables.improved_at[owner] <= waiter.seen_at
        is_like_one_in_vain = (
            other != NO_JOB
            and is_a_stranger
            and number != turn.head
            and waiter.seen_at >= waiters[other].vain_since
            and _gains_no_more(waiter, waiters[other])
        )
        if hits and not is_like_one_in_vain:
            holds = waiter.holds | (0 if may_enter else FOR_QUEUE_HEAD)
            request = _request_of(fleet, waiter, number + 0, holds, unreserved)
            pieces = _pieces_gained(fleet, waiter, number + 0, request, hits, turn)
            if pieces == 0 and is_a_stranger:
                tables.in_vain[waiter.alike, sort], waiter.vain_since = number, waiter.seen_at
            elif pieces and waiter.filter != NO_FILTER and len(tables.filter_hits) == 0:
                return index, False
            waiter.short -= pieces
            if waiter.short <= 0 and not _is_capped(tables, waiter):
                return index, True  # `seen_at` stays, so that a repair knows which of its racks to look at
        waiter.seen_at = totals.clock
    return end, True


@inlined
def _set_shortfall(fleet: Fleet, waiter: Waiter, quota: int, slices_found: int, blocked_by_quota: bool) -> None:
    waiter.seen_at, waiter.quota = fleet.totals[0].clock, quota
    waiter.blocked_by_quota = blocked_by_quota
    if waiter.has_roles and (slices_found >= waiter.slices or blocked_by_quota):
        waiter.short, waiter.piece = 1, ANYTHING
    elif waiter.spans_racks or blocked_by_quota:
        waiter.short, waiter.piece = 1, 1
    elif slices_found < waiter.slices:
        waiter.short, waiter.piece = waiter.slices - slices_found, waiter.size
    else:
        waiter.short, waiter.piece = 1, waiter.remainder or waiter.size


@compiled
def note_failure(
    fleet: Fleet,
    tables: WaitTables,
    index: int,
    end: int,
    head: int,
    for_any_tenant: bool,
    slices_found: int,
    blocked_by_quota: bool,
) -> None:
    """The waiter at `index` has been tried, and does not fit. Nor then do those up to `end` that are no easier.

    That holds only for jobs with no nodes. For one that runs, and so is tied to a place, `end` must be `index` + 1.
    `for_any_tenant` says that if it is within its quota, no job of another tenant could take any more than it.
    """
    failed, quota = tables.waiters[tables.order[index]], _standing(fleet, tables, tables.order[index] + 0)
    _set_shortfall(fleet, failed, quota, slices_found, blocked_by_quota)
    for number in tables.order[index + 1 : index + 1 if blocked_by_quota else end]:
        waiter = tables.waiters[number]
        if waiter.alike != failed.alike or number == head:
            continue
        if waiter.account != failed.account and not (for_any_tenant and quota == WITHIN_QUOTA):
            continue
        is_no_easier = waiter.slices >= failed.slices and waiter.priority <= failed.priority
        has_no_more_rights = waiter.share_rank >= failed.share_rank and waiter.borrowers_only >= failed.borrowers_only
        if (
            is_no_easier
            and has_no_more_rights
            and waiter.stay_s >= failed.stay_s
            and _standing(fleet, tables, number + 0) <= quota
        ):
            _set_shortfall(fleet, waiter, _standing(fleet, tables, number + 0), slices_found, False)


@compiled
def wake_those_in_improved_racks(fleet: Fleet, waiters: Table[Waiter], since: int) -> None:
    """For damaged jobs, which can use a spare in a rack of their own, or get a failed node back."""
    for number in fleet.improved[: fleet.totals[0].improved_racks]:
        rack, improved_at = fleet.racks[number], fleet.times[number].improved_at
        for place in range(rack.first, rack.first + rack.width if improved_at > since else rack.first):
            index = fleet.nodes[fleet.members[place]].first_claim
            while index != NO_CLAIM:
                job = fleet.claims[index].job
                if job < len(waiters) and improved_at > waiters[job].seen_at:
                    waiters[job].short = 0
                index = fleet.claims[index].next_on_node
