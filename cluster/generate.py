"""Made-up clusters of any size, empty or filled as churn would leave them."""

import dataclasses
import math
from typing import Any

import numpy as np

from rackfit.cluster import checks
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.errors import InputError
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.job import Job, Specs
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES, MAX_RACK_NODES
from rackfit.cluster.record import Record
from rackfit.cluster.resources import Quantities, amounts_of, quantities_of
from rackfit.cluster.settings import Spares
from rackfit.cluster.state import Cluster

_WHOLE_RACK_SHARE = 0.45  # of racks, those that hold one full slice rather than several small jobs


def generate(
    racks: int,
    *,
    nodes_per_rack: int = 18,
    gpus_per_node: int = 4,
    slice: int | None = None,
    racks_per_block: int = 64,
    fill: float = 0.0,
    spares: str = "none",
    seed: int = 0,
    resources: Quantities | None = None,
) -> Cluster:
    """Racks in blocks, with about `fill` of the nodes in use. The same arguments give the same cluster.

    Every rack is first filled with jobs of one slice or less. Then some racks are emptied, and some single jobs
    ended, at random. The jobs are movable, with priorities from 0 to 2 and restarts from 30 to 900 s.
    Every node has the `resources`, and no job takes any.
    """
    checks.whole("nodes_per_rack", nodes_per_rack, 1, MAX_RACK_NODES)
    checks.whole("racks", racks, 1, MAX_NODES // nodes_per_rack)
    checks.whole("gpus_per_node", gpus_per_node, 1, MAX_GPUS_PER_NODE)
    checks.whole("racks_per_block", racks_per_block, 1, MAX_NODES)
    checks.whole("seed", seed, 0, 2**63)
    if not 0 <= fill <= 1:
        raise InputError(f"fill must be a fraction from 0 to 1, not {fill}")
    digits = max(2, len(str(nodes_per_rack - 1)))
    stated = {"resources": quantities_of(amounts_of("resources", resources))} if resources else {}
    document: dict[str, Any] = {
        "gpus_per_node": gpus_per_node,
        "nodes": [
            {"names": f"r{r}n[{0:0{digits}}-{nodes_per_rack - 1}]", "path": [f"b{r // racks_per_block}", f"r{r}"]}
            | stated
            for r in range(racks)
        ],
    }
    if slice is not None:
        document["slice"] = checks.whole("slice", slice, 1, nodes_per_rack)
    cluster = read_snapshot(document, Spares.parse(spares))
    return dataclasses.replace(cluster, records=_jobs(cluster, fill, np.random.default_rng(seed))) if fill else cluster


def _jobs(cluster: Cluster, fill: float, random: np.random.Generator) -> tuple[Record, ...]:
    topology, size = cluster.topology, cluster.settings.slice
    room = max(topology.widest - cluster.settings.spares.per_rack, 0)
    sizes = iter(random.integers(1, math.ceil(size * 0.75) + 1, topology.size).tolist())
    pieces = []
    for rack, whole in enumerate((random.random(len(topology.racks)) < _WHOLE_RACK_SHARE).tolist()):
        used = 0
        while used < room:
            nodes = min(size if whole and used + size <= room else room - used if whole else next(sizes), room - used)
            pieces.append((rack, topology.first_place.item(rack) + used, min(nodes, size)))
            used += min(nodes, size)
    if not pieces:
        return ()
    rack_of, first, nodes_of = np.array(pieces).T
    # A job outlasts the others if both it and its rack are lucky, so that whole racks fall empty as well as holes.
    luck = np.minimum(random.random(len(topology.racks))[rack_of], random.random(len(pieces)) * 2)
    order = (-luck).argsort()
    kept = np.sort(order[: nodes_of[order].cumsum().searchsorted(fill * topology.size, side="right")]).tolist()
    priorities, restarts = random.integers(0, 3, len(kept)).tolist(), (random.integers(1, 31, len(kept)) * 30).tolist()
    specs, records = Specs(topology, cluster.settings), []
    for i, piece in enumerate(kept):
        start, nodes = int(first[piece]), int(nodes_of[piece])
        job = Job(id=f"job{i}", nodes=nodes, priority=priorities[i], restart_s=restarts[i], movable=True)
        held = Allocation(np.arange(start, start + nodes), (nodes,))
        records.append(Record(id=job.id, spec=specs.of(job), order=i + 1, held=held, started_at=0.0))
    return tuple(records)
