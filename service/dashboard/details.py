"""What the page is told about one job or one node. A node's place is its index on the map."""

from collections import Counter
from typing import Any

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import NO_NODES, Int64s, run_starts
from rackfit.cluster.formats.snapshot_writer import hostlists
from rackfit.cluster.record import Record
from rackfit.cluster.resources import quantities_of
from rackfit.cluster.roles import level_name
from rackfit.cluster.topology import Topology
from rackfit.engine.listing import NodeList
from rackfit.service.dashboard.faults import failed_nodes_of, health_of, repair_row, repairs_of
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.paging import Page, page_of
from rackfit.service.journal.values import of_nodes

_MOST_RINGS = 40
_LATEST_REPAIRS = 3


def job_row(record: Record) -> dict[str, Any]:
    spec = record.spec
    size = (spec.nodes, "pod" if spec.roles else "node")
    if spec.gpus_per_node and not spec.roles:
        size = (spec.nodes * spec.gpus_per_node, "GPU")
    return {"id": record.id, "status": record.status, "size": size, "tenant": spec.tenant}


def about_job(mirror: Mirror, job_id: str, first: int) -> dict[str, Any] | None:
    """`first` is for its `parts`. `rings` has a place in each of its racks, if they are few."""
    state, topology = mirror.state, mirror.state.topology
    if (record := state.jobs.get(job_id)) is None:
        return None
    spec, held, repairs = record.spec, record.held, repairs_of(mirror, record)
    moving_to = record.handover and record.handover.target
    leaving = record.handover and record.handover.leaving
    every = [NO_NODES, *(part.present().nodes for part in (held, leaving, moving_to) if part)]
    nodes = topology.in_order(np.unique(np.concatenate(every)))
    rings = topology.places(nodes[run_starts(topology.rack_of[nodes])]) if len(nodes) else NO_NODES
    return job_row(record) | {
        "priority": spec.priority,
        "reason": mirror.reason(record),
        "resources": quantities_of(spec.resources),
        "beside": spec.beside and (spec.beside.job, level_name(topology, spec.beside.level)),
        "roles": [_about_role(record, index) for index in range(len(spec.roles))],
        "parts": held and (_role_racks(topology, record, first) if spec.roles else _slices(topology, held, first)),
        "nodes": of_nodes(topology, nodes),
        "rings": rings.tolist() if len(rings) <= _MOST_RINGS else [],
        "failed": failed_nodes_of(state, record, repairs),
        "repairs": list(map(repair_row, repairs[:_LATEST_REPAIRS])),
        "repair_count": len(repairs),
    }


def _slices(topology: Topology, held: Allocation, first: int) -> Page:
    def row(index: int) -> dict[str, Any]:
        one = held.only(held.ranks(index))
        return {"slice": index, "names": hostlists(topology, one)[0], "place": topology.places(one.nodes).max().item()}

    return page_of(range(len(held.sizes)), first, row)


def _nodes_of_role(record: Record, index: int) -> Int64s:
    """One for each pod."""
    return record.held.only(record.held.ranks_of_role(index)).present().nodes if record.held else NO_NODES


def _about_role(record: Record, index: int) -> dict[str, Any]:
    role = record.spec.roles[index]
    return {
        "name": role.name,
        "pods": role.pods,
        "placed": len(_nodes_of_role(record, index)),
        "gpus": role.gpus,
        "resources": quantities_of(role.resources),
    }


def _role_racks(topology: Topology, record: Record, first: int) -> Page:
    """A row for each role in each rack."""
    parts: list[tuple[str, Int64s]] = []  # with the place of each pod
    for index, role in enumerate(record.spec.roles):
        if len(nodes := topology.in_order(_nodes_of_role(record, index))):
            starts = run_starts(topology.rack_of[nodes])
            parts += [(role.name, places) for places in np.split(topology.places(nodes), starts[1:])]

    def row(role: str, places: Int64s) -> dict[str, Any]:
        names = topology.hostlist(topology.nodes_at(np.unique(places)))
        return {"role": role, "pods": len(places), "names": names, "place": places.item(0)}

    return page_of(parts, first, lambda part: row(*part))


def about_node(mirror: Mirror, name: str, first: int) -> dict[str, Any] | None:
    """None if it has left the cluster. `first` is for its `jobs`, where a job's like pods have one row."""
    state = mirror.state
    if (node_id := state.topology.node_named(name)) is None:
        return None
    places = state.topology.places(np.array([node_id]))
    (node,) = NodeList(state, places)
    pods, gpus = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for one in node.jobs:
        pods[one.job, one.role, one.status] += 1
        gpus[one.job, one.role, one.status] += len(one.gpus) if one.gpus or one.role else node.gpus

    def row(key: tuple[str, str, str]) -> dict[str, Any]:
        return dict(zip(("id", "role", "status"), key, strict=True)) | {"pods": pods[key], "gpus": gpus[key]}

    bookings = state.calendar.on_node.get(node_id, ())
    return health_of(mirror, node_id) | {
        "place": places.item(),
        "path": node.path,
        "gpus": node.gpus,
        "idle_gpus": node.idle_gpus,
        "resources": [(resource, node.idle[resource], amount) for resource, amount in node.resources.items()],
        "used": node.used,
        "jobs": page_of(list(pods), first, row),
        "job_count": len({one.job for one in node.jobs}),
        "booked": [(one.reservation.id, one.reservation.start, one.reservation.end) for one in bookings[:1]],
    }
