"""What the page is told about one job or one node, when it asks."""

from collections import Counter
from typing import Any

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Int64s, run_starts
from rackfit.cluster.formats.snapshot_writer import hostlists
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Record
from rackfit.cluster.resources import quantities_of
from rackfit.cluster.roles import level_name
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.engine.listing import NodeList
from rackfit.service.journal.values import of_nodes

_ROWS_SHOWN = 200  # of one job: its slices, or the racks of its roles


def size_of(spec: Spec) -> tuple[int, str]:
    return spec.nodes, "pod" if spec.roles else "node"


def about_job(topology: Topology, record: Record) -> dict[str, Any]:
    """A slice is a hostlist, and the place of one of its nodes."""
    spec, held = record.spec, record.held
    about: dict[str, Any] = {
        "id": record.id,
        "status": record.status,
        "size": size_of(spec),
        "priority": spec.priority,
        "tenant": spec.tenant,
        "resources": quantities_of(spec.resources),
        "beside": spec.beside and (spec.beside.job, level_name(topology, spec.beside.level)),
        "roles": [_about_role(topology, spec, index, held) for index in range(len(spec.roles))],
        "nodes": of_nodes(topology, np.unique(held.present().nodes)) if held else [],
    }
    if not held or spec.roles:
        return about | {"slices": [], "slice_count": 0}
    shown = held.only_slices(np.arange(len(held.sizes)) < _ROWS_SHOWN)
    places = np.maximum.reduceat(topology.places(shown.nodes), shown.starts()).tolist()
    slices = list(zip(hostlists(topology, shown), places, strict=True))
    return about | {"slices": slices, "slice_count": len(held.sizes)}


def _about_role(topology: Topology, spec: Spec, index: int, held: Allocation | None) -> dict[str, Any]:
    """A rack is the hostlist of the role's nodes there, the place of one of them, and the count of its pods there."""
    role = spec.roles[index]
    nodes: Int64s = held.only(held.ranks_of_role(index)).present().nodes if held else np.empty(0, np.int64)
    places, pods = np.unique(topology.places(nodes), return_counts=True)
    starts = run_starts(topology.rack_of[topology.nodes_at(places)]).tolist() if len(places) else []
    spans = list(map(slice, starts, [*starts[1:], None]))
    return {
        "name": role.name,
        "pods": role.pods,
        "placed": len(nodes),
        "gpus": role.gpus,
        "resources": quantities_of(role.resources),
        "racks": [
            (topology.hostlist(topology.nodes_at(places[span])), places.item(span.start), int(pods[span].sum()))
            for span in spans[: _ROWS_SHOWN // len(spec.roles)]
        ],
        "rack_count": len(spans),
    }


def about_node(state: State, name: str) -> dict[str, Any] | None:
    """None if it has left the cluster. A job's pods that are alike are told of together."""
    if (node_id := state.topology.node_named(name)) is None:
        return None
    (node,) = NodeList(state, state.topology.places(np.array([node_id])))
    pods, gpus = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for one in node.jobs:
        pods[one.job, one.role, one.status] += 1
        gpus[one.job, one.role, one.status] += len(one.gpus) if one.gpus or one.role else node.gpus
    return {
        "name": node.name,
        "gpus": node.gpus,
        "idle_gpus": node.idle_gpus,
        "resources": [(resource, node.idle[resource], amount) for resource, amount in node.resources.items()],
        "used": node.used,
        "jobs": [
            {"id": job, "role": role, "status": status, "pods": count, "gpus": gpus[job, role, status]}
            for (job, role, status), count in pods.items()
        ],
    }
