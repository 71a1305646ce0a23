"""Finding jobs and nodes. Case does not matter, except in a hostlist."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from rackfit.cluster.arrays import NO_NODES, Int64s
from rackfit.cluster.errors import InputError
from rackfit.cluster.kernel.census import NODE_STATES
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.summary import node_states
from rackfit.cluster.tenants import lineage
from rackfit.service.dashboard.details import job_row
from rackfit.service.dashboard.paging import page_of

_MAX_WORDS = 8


def search(state: State, text: str, tenant: str | None, status: str, first: int) -> dict[str, Any]:
    """A page of the jobs and then the nodes that match. `only` is what the text can be taken to mean, if anything."""
    text = text.strip()
    jobs = _jobs(state, text, tenant, status)
    nodes = _nodes(state, text) if text and tenant is None and not status else []
    only = None
    if text in state.jobs and any(record.id == text for record in jobs):
        only = {"job": text}
    elif state.topology.node_named(text) is not None:
        only = {"node": text}
    elif len(jobs) + len(nodes) == 1:
        only = {"job": jobs[0].id} if jobs else {"node": nodes[0]}

    def row(found: Record | str) -> dict[str, Any]:
        return _node_row(state, found) if isinstance(found, str) else job_row(found)

    both: list[Record | str] = [*jobs, *nodes]
    return {**page_of(both, first, row), "jobs": len(jobs), "nodes": len(nodes), "only": only}


def _jobs(state: State, text: str, tenant: str | None, status: str) -> list[Record]:
    """Oldest first. A tenant stands also for those under it."""
    jobs = [record for record in state.jobs.values() if status in ("", record.status)]
    if tenant is not None:
        wanted = _tenants_under(state, lambda name: name == tenant)
        jobs = [record for record in jobs if record.spec.tenant in wanted]
    for word in text.split()[:_MAX_WORDS]:
        jobs = list(filter(_matcher(state, word), jobs))
    return jobs


def _matcher(state: State, word: str) -> Callable[[Record], bool]:
    """A word may be a part of a job's id or tenant, its status, or a hostlist with one of its nodes."""
    part = word.casefold()
    tenants = _tenants_under(state, lambda name: part in name.casefold())
    on_nodes = {record.id for record in state.jobs_on(_listed(state, word), leavers_too=True)}
    return lambda job: (
        part in job.id.casefold() or job.spec.tenant in tenants or job.status == part or job.id in on_nodes
    )


def _tenants_under(state: State, is_wanted: Callable[[str], bool]) -> set[str]:
    with_jobs = {record.spec.tenant for record in state.jobs.values()}
    return {one for one in with_jobs if any(is_wanted(name) for name, _ in lineage(state.settings.tenants, one))}


def _listed(state: State, text: str) -> Int64s:
    """The nodes of the cluster that the text names, if it is a hostlist."""
    with suppress(InputError):
        return state.topology.nodes_among(frozenset(state.topology.expand(text)))
    return NO_NODES


def _nodes(state: State, text: str) -> list[str]:
    """Those of a hostlist; or else those with the text in their names."""
    topology, part = state.topology, text.casefold()
    if len(listed := _listed(state, text)):
        names: list[str] = topology.names[topology.in_order(np.unique(listed))].tolist()
        return names
    return [name for rack in topology.racks for name in rack.names if part in name.casefold()]


def _node_row(state: State, name: str) -> dict[str, Any]:
    topology = state.topology
    node = topology.nodes_named([name])
    rack = topology.racks_of(node)
    index = (topology.places(node) - topology.first_place[rack]).item()
    return {"node": name, "state": NODE_STATES[node_states(state, rack)[index]]}
