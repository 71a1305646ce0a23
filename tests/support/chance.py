"""Small random clusters and jobs, with every feature turning up often."""

from rackfit.cluster import Job
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine

LEVELS = ["zone", "block", "rack"]


def random_engine(random, most_racks=9, **settings):
    depth, mixed = random.randint(1, 3), random.random() < 0.3
    nodes = []
    for rack in range(random.randint(2, most_racks)):
        path = [f"z{random.randrange(2)}", f"b{random.randrange(3)}", f"r{rack}"][-depth:]
        gpu_type = random.choice("xy") if mixed else "x"
        for node in range(random.choice([3, 4, 5, 5, 6, 8])):
            odd = mixed and random.random() < 0.1
            nodes.append(
                {
                    "names": f"r{rack}n{node}",
                    "path": path,
                    "gpu_type": "x" if odd else gpu_type,
                    "gpus": 6 if gpu_type == "y" else 4,
                    "labels": {"pool": "a" if random.random() < 0.8 else "b"},
                }
            )
    spares = {"policy": "per-rack", "per_rack": random.choice([0, 0, 1, 2])}
    document = {"levels": LEVELS[-depth:], "nodes": nodes, "spares": spares, "slice": random.randint(2, 4), "now": 1000}
    return Engine(read_snapshot(document | settings))


def some_nodes(random, engine, most=2):
    known = engine.view.state.topology.all_names()
    return random.sample(known, min(len(known), random.randint(1, most)))


def random_job(random, engine, job_id, *, elastic=False, most_nodes=9, **fields):
    levels = engine.view.state.topology.levels

    def maybe(chance, field, value):
        if random.random() < chance:
            fields.setdefault(field, value)

    size = random.randint(1, 4)
    if elastic or random.random() < 0.5:
        slices = random.randint(1 + elastic, 4)
        fields |= {"nodes": size * slices, "slice": size}
        maybe(elastic, "min_nodes", size * random.randint(1, slices))
    else:
        fields["nodes"] = random.randint(1, random.choice([2, most_nodes]))
    maybe(0.25, "within", random.choice(levels))
    maybe(0.15, "slice_level", random.choice(levels))
    maybe(0.15 * ("slice_level" not in fields), "max_slices_per_rack", random.randint(1, 2))
    maybe(0.2, "compact", False)
    maybe(0.07, "exclusive", True)
    maybe(0.15, "gpu_type", "x")
    maybe(0.1, "selector", {"pool": "a"})
    maybe(0.1, "exclude", some_nodes(random, engine, 3))
    maybe(0.2, "gpus_per_node", random.randint(1, 4))
    maybe(0.1, "borrow", True)
    return Job(id=job_id, **fields)
