"""Who waits, who has what, and what is booked: the queue, the tenants and the reservations."""

from typing import Any

from rackfit.cluster import hostlist
from rackfit.cluster.calendar import Booking
from rackfit.cluster.state import State
from rackfit.engine.sharing.listing import tenant_states
from rackfit.service.dashboard.details import job_row
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.paging import Page, page_of
from rackfit.service.journal.values import of_nodes

_NAMES_SHOWN = 144  # nodes of a reservation


def queue(mirror: Mirror, first: int) -> Page:
    """In the order of their turns."""
    queued = mirror.view.queue() if mirror.statuses["queued"] else []
    return page_of(queued, first, lambda record: job_row(record) | {"reason": mirror.reason(record)})


def tenants(mirror: Mirror, first: int) -> Page:
    """As `rackfit tenants` lists them."""
    return page_of(tenant_states(mirror.state.frozen(), {}), first, vars)


def reservations(mirror: Mirror, first: int) -> Page:
    """In the order of their starts."""
    return page_of(mirror.state.calendar.bookings, first, _reservation_row)


def _reservation_row(booking: Booking) -> dict[str, Any]:
    one = booking.reservation
    return {"id": one.id, "tenant": one.tenant, "start": one.start, "end": one.end, "node_count": len(booking.nodes)}


def about_reservation(state: State, reservation_id: str) -> dict[str, Any] | None:
    if (booking := state.calendar.by_id.get(reservation_id)) is None:
        return None
    nodes = state.topology.in_order(booking.nodes)
    names = hostlist.compress(state.topology.names[nodes[:_NAMES_SHOWN]].tolist())
    return _reservation_row(booking) | {
        "names": names,
        "more": max(len(nodes) - _NAMES_SHOWN, 0),
        "nodes": of_nodes(state.topology, nodes),
        "job_count": len(state.jobs_on(nodes, leavers_too=True)),
    }
