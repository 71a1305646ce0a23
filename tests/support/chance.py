"""Small random clusters and jobs, with every feature turning up often."""

from dataclasses import replace

from rackfit.cluster import Job, Nodes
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


def random_node(random, name, path, gpu_type="x"):
    """With CPU and memory that bind about as often as its GPUs do."""
    gpus = 0 if random.random() < 0.12 else 6 if gpu_type == "y" else 4
    resources = {"cpu": random.choice([8, 12, 12, 16]), "memory": random.choice([16, 32, 32])}
    resources |= {"pods": random.randint(2, 6)} if random.random() < 0.2 else {}
    resources |= {"nic": 2} if random.random() < 0.5 else {}
    labels = {"pool": "a" if random.random() < 0.8 else "b"}
    node = Nodes(names=name, path=path, gpus=gpus, gpu_type=gpu_type if gpus else "", labels=labels)
    return with_other_use(random, replace(node, resources=resources), 0.08)


def with_other_use(random, node, chance):
    has = {**node.resources, "gpus": node.gpus}
    return replace(node, used={name: random.randint(0, most) for name, most in has.items() if random.random() < chance})


def random_nodes(random, most_racks=6):
    """The levels, and the nodes one by one. The first has every resource, so that jobs may ask for any."""
    depth, mixed, nodes = random.randint(1, 3), random.random() < 0.3, []
    for rack in range(random.randint(2, most_racks)):
        path = [f"z{random.randrange(2)}", f"b{random.randrange(2)}", f"r{rack}"][-depth:]
        gpu_type = random.choice("xy") if mixed else "x"
        for node in range(random.randint(2, 5)):
            is_odd = mixed and random.random() < 0.1
            nodes.append(random_node(random, f"r{rack}n{node}", path, "x" if is_odd else gpu_type))
    nodes[0] = replace(nodes[0], resources={**nodes[0].resources, "nic": 2})
    return LEVELS[-depth:], nodes


def random_resources(random):
    asks = {"cpu": (0.7, [1, 2, 3, 4, 5, 7]), "memory": (0.4, [2, 5, 8, 12]), "nic": (0.07, [1])}
    return {name: random.choice(amounts) for name, (chance, amounts) in asks.items() if random.random() < chance}


def random_role(random, engine, name, most_pods, elastic=False):
    levels = [*engine.view.state.topology.levels, "node"]
    role = {"name": name, "gpus": random.choice([0, 0, 1, 1, 1, 2, 2, 3, 4]), "resources": random_resources(random)}
    layered = sorted(random.sample(range(len(levels)), min(len(levels), random.choice([0, 0, 1, 1, 2, 3]))))
    size, layers = 1, []
    for level in reversed(layered):
        size *= random.choice([factor for factor in (1, 2, 2, 3) if size * factor <= most_pods])
        layers.insert(0, {"level": levels[level], "size": size})
    slices = random.randint(1, most_pods // size)
    role |= {"pods": size * slices, "layers": layers}
    if random.random() < 0.35:
        role["within"] = random.choice(levels[: min([*layered, len(levels) - 1 - (role["pods"] > 3)]) + 1])
    on_a_node = [layer["size"] for layer in layers if layer["level"] == "node"]
    together = role["pods"] if role.get("within") == "node" else max(on_a_node, default=1)
    chances = {
        "min_pods": (elastic, size * random.randint(1, slices)),
        "max_per_node": (0.2, together + random.randint(0, 1)),
        "group": (0.4, "g"),
        "balanced": (0.15, True),
        "compact": (0.12, False),
        "gpu_type": (0.1, "x"),
        "selector": (0.1, {"pool": "a"}),
        "exclude": (0.1, some_nodes(random, engine, 3)),
    }
    return role | {field: value for field, (chance, value) in chances.items() if random.random() < chance}


def random_job_with_roles(random, engine, job_id, roles, most_pods, *, elastic=False, **fields):
    """With no roles, it is a job of whole slices that may ask for resources."""
    levels = engine.view.state.topology.levels
    if roles:
        stretches = [elastic and (not i or random.random() < 0.3) for i in range(roles)]
        fields["roles"] = [random_role(random, engine, f"p{i}", most_pods, one) for i, one in enumerate(stretches)]
        random.shuffle(fields["roles"])
    else:
        size, slices = random.randint(1, 2), random.randint(1, 2)
        fields |= {"nodes": size * slices, "slice": size, "min_nodes": size if elastic else None}
        fields |= {"gpus_per_node": random.choice([None, None, 1, 2]), "resources": random_resources(random) or None}
    others = [job.id for job in engine.jobs()] or ["absent"]
    chances = {
        "within": (0.2, random.choice(levels)),
        "exclusive": (0.04, True),
        "borrow": (0.08, True),
        "gpu_type": (0.1, "x"),
        "selector": (0.06, {"pool": "a"}),
        "exclude": (0.06, some_nodes(random, engine, 3)),
        "beside": (0.1, {"job": random.choice(others), "level": random.choice([*levels, "node"])}),
    }
    return Job(id=job_id, **{f: value for f, (chance, value) in chances.items() if random.random() < chance} | fields)
