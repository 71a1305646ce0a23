"""Nodes that are kept for a tenant between two times, or for nobody during maintenance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rackfit.cluster.hostlist import Hostlist


@dataclass(frozen=True, kw_only=True)
class Reservation:
    """Give `names` or `shape`. In a cluster, `names` is one hostlist; for a shape, of the nodes that rackfit chose."""

    id: str
    start: float
    end: float
    tenant: str | None = None  # None: it is for maintenance
    names: Hostlist | None = None
    shape: Mapping[str, Any] | None = None  # nodes, and perhaps slice, within, gpu_type and selector, as in a job
