"""The clusters that the worst day starts from. Each is built once and kept as a JSON snapshot, for any version to load.

This uses only the public API and the snapshot format, as the cases do.
"""

import dataclasses
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from clusters import RACKS_1M

from rackfit.cluster import Cluster, Job, generate, load, save
from rackfit.engine import Engine

NODES_PER_RACK, GPUS_PER_NODE, SLICE, RACKS_PER_BLOCK = 18, 4, 16, 64
POOLS, TENANTS = 1000, 150


@dataclass(frozen=True)
class Fleet:
    """The clusters of one size, and the folder that keeps their files."""

    racks: int
    folder: Path

    @property
    def nodes(self) -> int:
        return self.racks * NODES_PER_RACK

    @property
    def gang_nodes(self) -> int:
        """The size of a giant gang: 50,000 nodes on 1M GPUs, and the same share of another fleet."""
        return round(50_000 * self.racks / RACKS_1M / SLICE) * SLICE

    def file(self, name: str) -> Path:
        """One of BUILDERS, which is built unless it is in the folder already."""
        path = self.folder / f"{name}-{self.racks}.json"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(BUILDERS[name](self)))
        return path

    def cluster(self, name: str) -> Cluster:
        return load(self.file(name))

    def document(self, name: str) -> dict:
        return json.loads(self.file(name).read_text())


def node_name(number: int) -> str:
    """The name that `generate` gives a node, counting through the whole fleet from 0."""
    rack, place = divmod(number, NODES_PER_RACK)
    return f"r{rack}n{place:02}"


def rack_path(rack: int) -> list[str]:
    return [f"b{rack // RACKS_PER_BLOCK}", f"r{rack}"]


def document_of(cluster: Cluster) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        save(cluster, path := Path(folder, "cluster.json"))
        return json.loads(path.read_text())


def plug_free_slots(engine: Engine, prefix: str) -> list[Job]:
    """Places single slices until no more fit, and returns them."""
    plugs = []
    while True:
        plug = Job(id=f"{prefix}{len(plugs)}", nodes=SLICE, restart_s=300)
        if engine.place(plug).status != "placed":
            return plugs
        plugs.append(plug)


def _churned(fleet: Fleet) -> dict:
    """70% full, with holes."""
    return document_of(generate(fleet.racks, fill=0.7))


def _busy(fleet: Fleet) -> dict:
    """95% full in four priorities: 1.44 jobs a rack (20,000 on 1M GPUs), with 1% of the racks left empty.

    Gangs of 2 to 64 slices take 35% of the racks and single slices 15%. Jobs of 1 to 16 nodes fill in.
    """
    random, engine = Random(0), Engine(generate(fleet.racks))
    jobs_wanted, nodes_wanted = round(fleet.racks * 20_000 / RACKS_1M), fleet.nodes * 0.95
    jobs = used = 0

    def add(nodes: int) -> None:
        nonlocal jobs, used
        job = Job(id=f"job{jobs}", nodes=nodes, restart_s=random.randint(1, 30) * 30)
        while engine.place(job).status != "placed":
            job = dataclasses.replace(job, nodes=job.nodes // 2)
        engine.update_job(job.id, priority=random.randrange(4))
        jobs, used = jobs + 1, used + job.nodes

    engine.place(Job(id="kept-empty", nodes=fleet.racks // 100 * NODES_PER_RACK, slice=NODES_PER_RACK, priority=9))
    while used < fleet.racks * 0.35 * SLICE:
        add(SLICE * random.choice([2, 2, 4, 4, 8, 16, 32, 64]))
    while used < fleet.racks * 0.5 * SLICE:
        add(SLICE)
    while used < nodes_wanted:
        mean = (nodes_wanted - used) / max(jobs_wanted - jobs - 1, 1)
        add(max(1, min(SLICE, round(random.uniform(0.1, 1.9) * mean))))
    engine.release("kept-empty")
    return document_of(engine.snapshot())


def _full(fleet: Fleet) -> dict:
    """The busy cluster without a free slot, so that a newcomer must wait or preempt."""
    engine = Engine(fleet.cluster("busy"))
    plug_free_slots(engine, "plug")
    return document_of(engine.snapshot())


def _with_gang(fleet: Fleet, slice_nodes: int) -> dict:
    """Empty but for a giant job, whose id is "gang"."""
    engine = Engine(generate(fleet.racks))
    assert engine.place(Job(id="gang", nodes=fleet.gang_nodes, slice=slice_nodes)).status == "placed"
    return document_of(engine.snapshot())


def _with_pools(fleet: Fleet) -> dict:
    """The full cluster, whose racks take turns to have the labels pool=p0 to pool=p999."""
    document = fleet.document("full")
    for rack, entry in enumerate(document["nodes"]):
        entry["labels"] = {"pool": f"p{rack % POOLS}"}
    return document


def _movable(fleet: Fleet) -> dict:
    """The cluster with pools, whose jobs a plan may move. They have an hour's grace, so no notice runs out."""
    return fleet.document("pools") | {"defaults": {"movable": True, "grace_s": 3600}}


def _with_suspect_rack(fleet: Fleet) -> dict:
    """The full cluster and one more rack, which is empty."""
    document = fleet.document("full")
    document["nodes"].append({"names": "suspect[00-17]", "path": rack_path(fleet.racks)})
    return document


def _protected(fleet: Fleet) -> dict:
    """The full cluster, in which only the jobs of one node are preemptible."""
    document = fleet.document("full")
    for job in document["jobs"]:
        job["preemptible"] = job["nodes"] == 1
    return document


def _with_tenants(fleet: Fleet) -> dict:
    """The full cluster, shared among the tenants t0 to t149. Each has a quota of 80% of what it runs."""
    document = fleet.document("full")
    used_gpus = {f"t{number}": 0 for number in range(TENANTS)}
    for number, job in enumerate(document["jobs"]):
        job["tenant"] = f"t{number % TENANTS}"
        used_gpus[job["tenant"]] += job["nodes"] * GPUS_PER_NODE
    document["tenants"] = {tenant: {"quota_gpus": int(gpus * 0.8)} for tenant, gpus in used_gpus.items()}
    return document


def _with_hostnames(fleet: Fleet) -> dict:
    """Empty, and labelled as by Kubernetes: each node has its own hostname, and the name of its rack."""
    nodes = []
    for number in range(fleet.nodes):
        name, path = node_name(number), rack_path(number // NODES_PER_RACK)
        nodes.append({"names": name, "path": path, "labels": {"hostname": name, "rack": path[-1]}})
    return {"nodes": nodes}


BUILDERS: dict[str, Callable[[Fleet], dict]] = {
    "churned": _churned,
    "busy": _busy,
    "full": _full,
    "gang-slice-16": partial(_with_gang, slice_nodes=SLICE),
    "gang-slice-1": partial(_with_gang, slice_nodes=1),
    "pools": _with_pools,
    "movable": _movable,
    "suspect-rack": _with_suspect_rack,
    "protected": _protected,
    "tenants": _with_tenants,
    "hostnames": _with_hostnames,
}
