"""Making a reservation, and seeing it through its start and its end."""

import dataclasses

from rackfit.cluster import new_input
from rackfit.cluster.arrays import NO_NODES, Int64s
from rackfit.cluster.calendar import Booking, booking_of
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.kernel.summaries import recount_nodes
from rackfit.cluster.limits import MAX_RESERVATIONS
from rackfit.cluster.reservations import Reservation, checked_reservation, worded
from rackfit.engine import pools, step_endings
from rackfit.engine.events import ReservationChanged
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.ledger import Ledger
from rackfit.engine.reserving import clearing
from rackfit.heuristics.shapes import ShapeChooser


def create(ledger: Ledger, given: Reservation) -> None:
    state, topology = ledger.state, ledger.state.topology
    with inside(f"reservation {quote(given.id)}"):
        new = checked_reservation(topology, state.settings, given)
        if known := state.reservations.get(new.id):
            if new not in (known, dataclasses.replace(known, names="")):
                raise InputError("it exists, and is for something else. Cancel it or use another id.", "id")
            return
        _check_new(ledger, new)
        if new.shape:
            chooser = ShapeChooser(state, new)
            if not (names := chooser.whole()):
                raise InputError(chooser.why_none(), "shape")
            new = dataclasses.replace(new, names=names)
        else:
            with inside("names", "names"):
                topology.nodes_named(new.names or "")
            state.calendar.check_is_free(topology, booking_of(topology, new))
    ledger.commit([ReservationChanged(ledger.generation, state.now, "reserved", new)])
    _follow(ledger, NO_NODES, state.calendar.by_id[new.id])


def _check_new(ledger: Ledger, new: Reservation) -> None:
    state = ledger.state
    if new.shape and new.names:
        raise InputError("give the names of its nodes or a shape, not both", "shape")
    if new.end <= state.now:
        raise InputError(f"its end, {worded(new.end)}, has passed: it is {worded(state.now)}", "end")
    if len(state.reservations) >= MAX_RESERVATIONS:
        raise InputError(f"the cluster has {MAX_RESERVATIONS:,} reservations, which is the limit")
    with inside("shape", "shape"):
        new_input.check_selector((new.shape or {}).get("selector", {}))


def end(ledger: Ledger, reservation_id: str) -> bool:
    state = ledger.state
    if not (booking := state.calendar.by_id.get(reservation_id)):
        return False
    ledger.commit([ReservationChanged(ledger.generation, state.now, "reservation_ended", booking.reservation)])
    ledger.agenda.unmended.pop(reservation_id, None)
    _follow(ledger, booking.nodes, None)
    return True


def tend(ledger: Ledger) -> None:
    """Do what is due by now."""
    state = ledger.state
    while (first := state.calendar.first_to_end())[0] <= state.now:
        end(ledger, first[1])
    for booking in ledger.agenda.take_begun():
        _make_way(ledger, booking)
    mend_shapes(ledger)
    clearing.give_notices(ledger)


def mend_shapes(ledger: Ledger) -> None:
    """One that can't be made whole is tried again when there may be more room."""
    state, unmended = ledger.state, ledger.agenda.unmended
    due = {reservation_id for reservation_id, tried_at in unmended.items() if tried_at < state.helpful_at}
    for old in [one for one in state.calendar.bookings if one.reservation.id in due] if due else ():
        names, is_whole = ShapeChooser(state, old.reservation).mended()
        if names != old.reservation.names:
            new = dataclasses.replace(old.reservation, names=names)
            ledger.commit([ReservationChanged(ledger.generation, state.now, "reservation_mended", new)])
            _follow(ledger, old.nodes, state.calendar.by_id[new.id])
        if is_whole:
            del unmended[old.reservation.id]
        elif names == old.reservation.names:  # else the next pass goes on from its new nodes
            unmended[old.reservation.id] = state.clock


def _follow(ledger: Ledger, freed: Int64s, booking: Booking | None) -> None:
    """After a booking has ended, or been made, or been replaced."""
    state, gathering = ledger.state, ledger.state.gathering
    ledger.agenda.look_at_jobs_near(freed)
    ledger.queue.nodes_changed(freed)
    ledger.needs_pass = True
    if gathering and len(freed) and not len(gathering.nodes):  # none was found for the head, but now there may be some
        ledger.gather(None)
    if not booking:
        return
    ledger.agenda.look_at_jobs_near(booking.nodes)
    clearing.hurry_leavers(ledger, booking.nodes)
    give_up_if_taken(ledger, booking.nodes)
    for record in state.jobs_on(booking.nodes) if ledger.degraded.list else ():
        if record.degraded_until is not None:  # it may now take other nodes that go no sooner
            ledger.degraded.list.wake(record.id)
    if booking.start <= state.now:
        _make_way(ledger, booking)


def _make_way(ledger: Ledger, booking: Booking) -> None:
    """From its start, nothing else is kept on its nodes, and its own jobs may take the spares there."""
    state, nodes = ledger.state, booking.nodes
    pools.give_up(ledger, nodes)
    step_endings.call_off_steps_on(ledger, nodes, "a node is reserved")
    if state.gathering and not len(state.gathering.nodes):
        ledger.gather(None)
    give_up_if_taken(ledger, nodes)
    ledger.queue.nodes_changed(nodes)
    ledger.needs_pass = True
    if booking.reservation.tenant:
        recount_nodes(state.fleet, nodes, True)
