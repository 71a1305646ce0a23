"""Nodes that are down or drained, and what was done for the jobs that they failed under."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.paging import Page, page_of
from rackfit.service.repair_log import MAX_REPAIRS, Repair


def repair_row(repair: Repair) -> dict[str, Any]:
    return {
        "at": repair.at,
        "job": repair.job,
        "role": repair.role,
        "outcome": repair.outcome,
        "moved": repair.moved,
        "was_degraded": repair.was_degraded,
        "failed": _some_nodes(repair.failed, repair.failed_count),
        "replacements": _some_nodes(repair.replacements, repair.replacement_count),
        "victims": repair.victims,
    }


def _some_nodes(names: Sequence[str], count: int) -> dict[str, Any] | None:
    named = [name for name in names if name]
    return {"first": named[0], "names": hostlist.compress(named), "more": count - len(names)} if named else None


def repairs(mirror: Mirror, first: int) -> dict[str, Any]:
    """A page, newest first; and how many are kept at most."""
    return {**page_of(list(reversed(mirror.log.repairs)), first, repair_row), "kept": MAX_REPAIRS}


def repairs_of(mirror: Mirror, record: Record) -> list[Repair]:
    """Newest first, and not those of an earlier job with its id."""
    return [one for one in reversed(mirror.log.repairs) if one.job == record.id and one.at >= record.submitted_at]


def failed_nodes_of(state: State, record: Record, its_repairs: Collection[Repair]) -> list[int]:
    """The places of the nodes that failed under a job and are still down, whether or not it has left them."""
    left = ((state.topology.node_named(name), one.at) for one in its_repairs for name in one.failed)
    nodes = np.array([node for node, at in left if node is not None and state.failed_at[node] <= at], np.int64)
    nodes = np.union1d(nodes, record.held.present().nodes) if record.held else np.unique(nodes)
    places: list[int] = state.topology.places(nodes[state.health[nodes] & DOWN != 0]).tolist()
    return places


def unhealthy_nodes(mirror: Mirror, first: int) -> Page:
    """Those that are down, the latest failure first; and then those that are only drained."""
    state = mirror.state
    nodes = state.topology.in_order(state.health.nonzero()[0])
    is_down = state.health[nodes] & DOWN != 0
    nodes = nodes[np.lexsort((np.where(is_down, -state.failed_at[nodes], 0), ~is_down))]
    return page_of(nodes.tolist(), first, lambda node: health_of(mirror, node))


def health_of(mirror: Mirror, node: int) -> dict[str, Any]:
    """`repairs` has the latest for each job since the node failed. `jobs` are those that are still on it."""
    state = mirror.state
    name, health, failed_at = state.topology.names[node], state.health.item(node), state.failed_at.item(node)
    latest: dict[str, Repair] = {}
    for repair in reversed(mirror.log.repairs) if health & DOWN else ():
        if repair.at < failed_at:
            break
        if name in repair.failed:
            latest.setdefault(repair.job, repair)
    jobs = state.jobs_on(np.array([node], np.int64)) if health else []
    return {
        "name": name,
        "down": bool(health & DOWN),
        "drained": bool(health & DRAINED),
        "failed_at": failed_at if health & DOWN and failed_at > -math.inf else None,
        "returns_at": state.flaps[name].returns_at if name in state.flaps else None,
        "repairs": list(map(repair_row, latest.values())),
        "still_there": [(record.id, record.status) for record in jobs if record.id not in latest],
    }
