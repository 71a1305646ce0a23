"""Which reserved nodes a job may take, and when it must leave them.

If a reservation is closed to a job, so are all that start sooner. So one number says which are: how many of the
calendar's bookings, from the first. The job's own reservation is never closed to it.

The *hard* closure is the rule. It lets a job onto booked nodes if it will end by their start, or if a notice could
still get it off in time. The *wary* one also closes those from which it would be evicted, and is tried first.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from rackfit.cluster.arrays import Floats, Int64s
from rackfit.cluster.calendar import START, Booking
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.tenants import lineage

T = TypeVar("T")

_MARGIN_S = 1e-3  # more than a time is rounded by


class Closure(NamedTuple):
    bookings: int
    only_own: bool = False  # all other nodes are closed too, but for those of the job's own reservation
    only_gathered: bool = False  # or but for those that are gathered for the head of the queue


ALL_OPEN = Closure(0)


class Leeway(NamedTuple):
    """The numbers of bookings that are closed to a job, so the lower they are the more it may take."""

    hard: int
    wary: int


def own_booking(state: State, spec: Spec) -> Booking | None:
    """That which the job names, if it is for the job's tenant or for one above it."""
    if not (booking := state.calendar.by_id.get(spec.reservation)):
        return None
    is_allowed = any(name == booking.reservation.tenant for name, _ in lineage(state.settings.tenants, spec.tenant))
    return booking if is_allowed else None


def leeway_of(state: State, spec: Spec, started_at: float | None = None) -> Leeway:
    bookings, now = state.calendar.bookings, state.now
    if not bookings or not spec.preemptible:
        return Leeway(len(bookings), len(bookings))
    ends_at = (now if started_at is None else started_at) + spec.duration_s
    before_it_ends = bisect_left(bookings, ends_at, key=START) if now < ends_at else len(bookings)
    hard = min(before_it_ends, _too_soon_for_notice(state, spec))
    return Leeway(hard, hard if spec.borrow else before_it_ends)


def hard_closure(state: State, spec: Spec) -> Closure:
    """For a job that starts now."""
    return Closure(leeway_of(state, spec).hard) if state.calendar.bookings else ALL_OPEN


def _too_soon_for_notice(state: State, spec: Spec) -> int:
    return bisect_right(state.calendar.bookings, state.now, key=lambda booking: booking.start - spec.grace_s)


def leeway_in_repair(state: State, record: Record) -> Leeway:
    """A gang loses nothing by taking a node that goes no sooner than those it has."""
    spec, bookings = record.spec, state.calendar.bookings
    hard, wary = leeway_of(state, spec, record.started_at)
    if hard == wary == 0 or not record.held:
        return Leeway(hard, wary)
    nodes = record.held.present().nodes
    starts = starts_on(state, spec, nodes)

    def sooner_than(starts: Floats) -> int:
        return bisect_left(bookings, starts.min(initial=math.inf), key=START)

    if not spec.preemptible:
        hard = max(sooner_than(starts), _too_soon_for_notice(state, spec))
    if not spec.elastic:
        wary = min(wary, sooner_than(starts[state.health[nodes] & DOWN == 0]))
    return Leeway(hard, max(hard, wary))


def lasting_leeway(state: State, spec: Spec) -> Leeway:
    """The part of its hard closure that changes only as reservations are made, start and end."""
    bookings = state.calendar.begun(state.now) if spec.preemptible else len(state.calendar.bookings)
    return Leeway(bookings, bookings)


def terms_of_entry(spec: Spec) -> Hashable:
    """New jobs that agree in this and in `reservation` always have the same hard closure."""
    ends_within_grace_s = spec.duration_s if spec.duration_s <= spec.grace_s else None
    return spec.preemptible, spec.grace_s, ends_within_grace_s, spec.reservation and spec.tenant


def closures_in_turn(state: State, spec: Spec, leeway: Leeway) -> list[Closure]:
    """The one to prefer comes first, and the hard one last."""
    own = [Closure(leeway.hard, only_own=True)] if spec.reservation and own_booking(state, spec) else []
    return [*own, *map(Closure, dict.fromkeys((leeway.wary, leeway.hard)))]


def latest_to_go(closures: Sequence[Closure], attempt: Callable[[Closure], T | None]) -> T | None:
    """The first success under `closures_in_turn`. If that would be the hard one, bisect for one that closes more."""
    for closure in closures:
        if best := attempt(closure):
            break
    else:
        return None
    low, high = closure.bookings, 0 if closure.only_own else max(one.bookings for one in closures)
    while high - low > 1:
        middle = (low + high) // 2
        if found := attempt(Closure(middle)):
            low, best = middle, found
        else:
            high = middle
    return best


def starts_on(state: State, spec: Spec, nodes: Int64s, since: float = -math.inf) -> Floats:
    """For each node, the first time from `since` on by which the job must be off it; inf if there is none.

    An exclusive job would keep a tenant out of the whole rack, so it must also be out of any where one has a node.
    """
    calendar, topology, own = state.calendar, state.topology, own_booking(state, spec)
    starts, booked = np.full(len(nodes), math.inf), calendar.is_booked[nodes]
    if booked.any():
        by_node = list(map(calendar.on_node.__getitem__, nodes[booked].tolist()))
        first = {
            its: next((one.start for one in its if one is not own and one.start >= since), math.inf)
            for its in set(by_node)
        }
        starts[booked] = list(map(first.__getitem__, by_node))
    if spec.exclusive:
        for booking in calendar.on_any_of(topology.nodes_in(topology.racks_of(nodes))):
            if booking is not own and booking.reservation.tenant and booking.start >= since:
                shares_rack = np.isin(topology.rack_of[nodes], topology.rack_of[booking.nodes])
                starts[shares_rack] = np.minimum(starts[shares_rack], booking.start)
    return starts


def notice_times(record: Record, starts: Floats) -> Floats:
    """When to tell a job to leave nodes that go at these finite times. One that should end in time is left to."""
    spec, in_time = record.spec, starts - record.spec.grace_s
    if record.started_at is None:  # it can wait for its promised nodes for as long as it could still end in time
        return np.maximum(in_time, np.minimum(starts - spec.duration_s + _MARGIN_S, starts))
    return np.where(record.ends_at <= starts, np.maximum(in_time, record.ends_at), in_time)


def deadline_for(state: State, spec: Spec, leaving: Int64s) -> float:
    """For a notice that is given now. Its grace is cut short only by a reservation that starts during it."""
    deadline = state.now + spec.grace_s
    if state.calendar.bookings:
        deadline = float(starts_on(state, spec, leaving, since=state.now).min(initial=deadline))
    return deadline
