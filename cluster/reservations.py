"""Nodes that are kept for a tenant between two times, or for nobody during maintenance."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.job import Spec, Specs
from rackfit.cluster.roles import fields_of
from rackfit.cluster.settings import Settings
from rackfit.cluster.topology import Topology

SHAPE_FIELDS = ("nodes", "slice", "within", "gpu_type", "selector")


@dataclass(frozen=True, kw_only=True)
class Reservation:
    """Give `names` or `shape`. In a cluster, `names` is one hostlist; for a shape, of the nodes that rackfit chose."""

    id: str
    start: float
    end: float
    tenant: str | None = None  # None: it is for maintenance
    names: Hostlist | None = None
    shape: Mapping[str, Any] | None = None  # SHAPE_FIELDS, as in a job


def moment(field: str, value: object) -> float:
    """Seconds since 1970, from those or from an ISO 8601 date. A date that names no zone is in UTC."""
    if isinstance(value, str):
        with suppress(ValueError):
            return checks.seconds(field, float(value))
        try:
            value = datetime.fromisoformat(value.removesuffix(" UTC"))
        except ValueError:
            raise InputError(
                f"{field} must be seconds since 1970, or a date such as 2027-01-15T08:00Z, not {quote(value)}", field
            ) from None
    if isinstance(value, datetime):
        value = value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return checks.seconds(field, value)


def worded(at: float) -> str:
    """A time on a clock that starts near 0, as a simulation's does, is not shown as a date."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC" if at >= 1e9 else f"{at:,.0f} s"


def checked_reservation(topology: Topology, settings: Settings, given: Reservation) -> Reservation:
    """In the form that a cluster keeps. It is not checked that the nodes exist, or are free at that time."""
    checks.name("id", given.id)
    start, end = moment("start", given.start), moment("end", given.end)
    if end <= start:
        raise InputError(f"its end, {worded(end)}, must be after its start, {worded(start)}", "end")
    tenant = None if given.tenant is None else checks.text("tenant", given.tenant) or None
    with inside("names", "names"):
        names = dict.fromkeys(topology.expand(given.names or ""))
    shape = None
    if given.shape is not None:
        with inside("shape", "shape"):
            spec = spec_of_shape(topology, settings, fields_of("it", given.shape, SHAPE_FIELDS, ("nodes",)))
        if names and len(names) != spec.nodes:
            raise InputError(f"its shape has {spec.nodes:,} nodes, but names has {len(names):,}", "names")
        shape = spec.given
    elif not names:
        raise InputError("give the names of its nodes, or a shape")
    return replace(given, start=start, end=end, tenant=tenant, names=hostlist.compress(names), shape=shape)


def spec_of_shape(topology: Topology, settings: Settings, shape: Mapping[str, Any]) -> Spec:
    """That of a job which would fill it. The cluster's defaults for jobs do not apply."""
    return Specs(topology, replace(settings, defaults={})).resolve(shape)
