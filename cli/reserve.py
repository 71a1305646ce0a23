"""`rackfit reserve`."""

import time
from collections.abc import Sequence
from typing import Any

from rackfit.cli import output
from rackfit.cli.source import Source
from rackfit.cluster import InputError, Reservation, hostlist
from rackfit.cluster.errors import quote, shortened
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.reservations import moment, worded
from rackfit.engine import Engine


def _row(one: Reservation) -> tuple[object, ...]:
    names = one.names or ""
    size = f"{hostlist.count(names, MAX_NODES):,}"
    if one.shape and size != f"{one.shape['nodes']:,}":
        size += f" of {one.shape['nodes']:,}"
    return one.id, one.tenant or "(maintenance)", worded(one.start), worded(one.end), size, shortened(names)


def _print(reservations: Sequence[Reservation]) -> None:
    output.print_table(("reservation", "for", "start", "end", "nodes", "names"), map(_row, reservations))


def shape_of(fields: dict[str, Any], labels: Sequence[str]) -> dict[str, Any] | None:
    """From the flags."""
    shape = {name: value for name, value in fields.items() if value is not None}
    for label in labels:
        name, equals, value = label.partition("=")
        if not equals:
            raise InputError(f"--selector takes NAME=VALUE, not {quote(label)}")
        shape.setdefault("selector", {})[name] = value
    if shape and "nodes" not in shape:
        raise InputError("--slice, --within, --gpu-type and --selector describe a shape, which needs --nodes N")
    return shape or None


def create(source: Source, fields: dict[str, Any], start: str | None, end: str, as_json: bool) -> None:
    if (fields["names"] is None) == (fields["shape"] is None):
        raise InputError("give either --names HOSTLIST, or --nodes N for rackfit to choose")
    with source.opened(changing=True) as scheduler:
        now = scheduler.now if isinstance(scheduler, Engine) else time.time()
        starts_at = now if start is None else moment("--start", start)
        made = scheduler.create_reservation(Reservation(**fields, start=starts_at, end=moment("--end", end)))
        if made.tenant and all(tenant.name != made.tenant for tenant in scheduler.tenants()):
            output.note(f"tenant {quote(made.tenant)} has no settings and no jobs so far. Is that its name?")
    if as_json:
        output.print_json(vars(made))
    else:
        _print([made])


def list_all(source: Source, as_json: bool) -> None:
    with source.opened() as scheduler:
        if isinstance(scheduler, Engine):
            scheduler.advance(scheduler.now)  # which chooses the nodes for a file's shapes
        reservations = scheduler.reservations()
    if as_json:
        output.print_json({"reservations": list(map(vars, reservations))})
    elif reservations:
        _print(reservations)
    else:
        print("There are no reservations.")


def cancel(source: Source, reservation_id: str, as_json: bool) -> None:
    with source.opened(changing=True) as scheduler:
        cancelled = scheduler.cancel_reservation(reservation_id)
    if as_json:
        output.print_json({"cancelled": cancelled})
    elif cancelled:
        print(f"Cancelled {reservation_id}.")
    if not cancelled:
        output.note(f"there is no reservation {quote(reservation_id)}, so there was nothing to cancel")
