"""What a server would plan for, unasked."""

import math
from itertools import islice

import numpy as np

from rackfit.cluster.closures import starts_on
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import refusal_now
from rackfit.engine.sharing.charges import least_gpus
from rackfit.heuristics.demand import can_fit
from rackfit.heuristics.steps import why_it_stays
from rackfit.solver.requests import Wish

_MOST_WAITING = 16  # jobs from the front of the queue that a plan may be for
_LEAST_WAIT_S = 3600  # that a job which does not fit is expected to have ahead of it


def wishes(ledger: Ledger) -> list[Wish]:
    """What moving jobs could help with now, most pressing first."""
    state = ledger.state
    floor, size = state.settings.planning.floor_slots, state.settings.slice
    found: list[Wish] = []
    if (start := _last_start_to_clear_for(state)) is not None:
        found.append({"clear_by": start})
    if any(count > 0 and not pool.is_of_spares(state.topology, size) for pool, count in state.standbys.lacking.items()):
        found.append({"refill": True})
    if head := ledger.queue.head():
        found += _for_the_queue(ledger, head)
    if floor and slots_by_rack(state, size).sum() < floor:
        found.append({"floor_slots": floor})
    return found if found and any(r.spec.movable and r.held and not r.awaiting for r in state.jobs.values()) else []


def _last_start_to_clear_for(state: State) -> float | None:
    """Of the reservations that start within `clear_ahead_s`, and would evict a job that could move instead."""
    horizon = state.now + state.settings.planning.clear_ahead_s
    for booking in reversed([one for one in state.calendar.bookings if state.now < one.start <= horizon]):
        if any(_could_move_before(state, record, booking.start) for record in state.jobs_on(booking.nodes)):
            return booking.start
    return None


def _could_move_before(state: State, record: Record, start: float) -> bool:
    if not record.held or record.spec.borrow or record.ends_at <= start or why_it_stays(state, record):
        return False
    return bool(starts_on(state, record.spec, record.held.nodes).min() <= start)


def _for_the_queue(ledger: Ledger, head: Record) -> list[Wish]:
    """The head gets room at any cost if the free nodes are enough. Otherwise, and for the rest, a plan must pay."""
    state = ledger.state
    unclaimed = np.count_nonzero((state.column("guaranteed_claims") == 0) & (state.health == 0))
    gains = {
        record.id: _gain_gpu_s(state, record)
        for record in islice(ledger.queue.list.uncapped(()), _MOST_WAITING)
        if not (record.held or record.spec.borrow)
        and (record.spec.roles or record.spec.min_nodes <= unclaimed)
        and not can_fit(state, record.spec)
    }
    gain_of_head = gains.pop(head.id, 0.0)
    if not head.spec.borrow and refusal_now(ledger, head.spec).scattered:
        gain_of_head = math.inf
    for_head: list[Wish] = [{"gains_gpu_s": {head.id: gain_of_head}}] if gain_of_head else []
    return [*for_head, {"gains_gpu_s": gains}] if gains else for_head


def _gain_gpu_s(state: State, record: Record) -> float:
    """The work that it would do in the time that it would otherwise wait, taken to be as long as it has waited."""
    wait_s = max(state.now - record.submitted_at, _LEAST_WAIT_S)
    return least_gpus(state, record.spec) * min(record.spec.duration_s, wait_s)
