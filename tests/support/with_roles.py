"""Pictures of clusters whose nodes have 40 CPUs each, and short ways to write and read roles."""

from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine
from support.pictures import snapshot


def fleet(*rows, spares=0, **more):
    document = snapshot(*rows, **more) | ({"spares": {"policy": "per-rack", "per_rack": spares}} if spares else {})
    for entry in document["nodes"]:
        entry["resources"] = {"cpu": 40}
    return Engine(read_snapshot(document))


def role(name, pods, gpus, **fields):
    return {"name": name, "pods": pods, "gpus": gpus, **fields}


def racks_of(told, name):
    """The number of each rank's rack, as one digit."""
    return "".join(node[1] for node in told.roles[name])
