"""Seeded stories told through the public API alone, so that any release can answer them.

Nobody outranks anybody and nothing queues, so every placement is on free room. Now and then a more important job is
tried as a dry run, for what its victims would lose. To record a release's answers, run this file with that release:

    python tests/support/released.py > tests/engine/answers-of-0.1.0.json
"""

import json
import tempfile
import zlib
from pathlib import Path
from random import Random

from rackfit.cluster import InputError, Job, Nodes, load
from rackfit.engine import Engine

SEEDS = range(150)
LEVELS = ["zone", "block", "rack"]


def _cluster(random):
    depth, mixed, nodes = random.randint(1, 3), random.random() < 0.3, []
    for rack in range(random.choice([3, 6, 12, 40])):
        path = [f"z{random.randrange(2)}", f"b{random.randrange(4)}", f"r{rack}"][-depth:]
        gpu_type = random.choice("xy") if mixed else "x"
        for node in range(random.choice([4, 5, 6, 8, 8, 20])):
            kind = {"gpu_type": "x" if random.random() < 0.05 else gpu_type, "gpus": 6 if gpu_type == "y" else 4}
            nodes.append({"names": f"r{rack}n{node}", "path": path, "labels": {"pool": random.choice("aaab")}} | kind)
    per_rack = random.choice([0, 0, 1, 2])
    spares = random.choice([{"policy": "per-rack"}] * 4 + [{"policy": "pooled", "standby": 1}]) | {"per_rack": per_rack}
    settings = {"spares": spares, "slice": random.randint(2, 4), "remedies": ["swap", "move", "shrink"]}
    return {"levels": LEVELS[-depth:], "nodes": nodes} | settings


def _job(random, job_id, levels, names):
    size, slices = random.randint(1, 4), random.choice([1, 1, 2, 3, 4, 9])
    fields = random.choice([{"nodes": size * slices, "slice": size}, {"nodes": random.choice([1, 1, 2, 5, 7, 11])}])
    chances = {
        "within": (0.25, random.choice(levels)),
        "slice_level": (0.15, random.choice(levels)),
        "compact": (0.2, False),
        "exclusive": (0.04, True),
        "gpu_type": (0.15, "x"),
        "selector": (0.1, {"pool": "a"}),
        "exclude": (0.1, random.sample(names, 3)),
        "gpus_per_node": (0.2, random.randint(1, 4)),
        "min_nodes": (0.15 * ("slice" in fields), size),
    }
    fields |= {name: value for name, (chance, value) in chances.items() if random.random() < chance}
    if "slice_level" not in fields and random.random() < 0.15:
        fields["max_slices_per_rack"] = random.randint(1, 2)
    return {"id": job_id, "restart_s": random.randint(1, 30) * 30} | fields


def _places(job):
    return [job.id, job.status, job.never_fits, [[one.nodes, one.gpus] for one in job.slices]]


def tell(seed):
    """The answers to each command, and the GPU-seconds that the victims of each dry run would lose."""
    random = Random(seed)
    document = _cluster(random)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "cluster.json")).write_text(json.dumps(document))
        engine = Engine(load(file))
    gpus = {node["names"]: node["gpus"] for node in document["nodes"]}
    names, paths = list(gpus), [node["path"] for node in document["nodes"]]
    restart_s, confined, answers, losses = {}, set(), [], []

    def end_confined_gangs_on(nodes):
        """The first release left degraded a gang that must leave its `within`. Later ones move it."""
        for job in engine.jobs():
            if job.id in confined and len(job.slices) > 1 and any(set(nodes) & set(one.nodes) for one in job.slices):
                engine.release(job.id)

    def loss_of(victim):
        slices = engine.job(victim).slices
        held = sum(sum(map(len, one.gpus)) or sum(gpus.get(name, 0) for name in one.nodes) for one in slices)
        return held * restart_s[victim]

    for step in range(60 + len(names) // 2):
        roll, running = random.random(), [job for job in engine.jobs() if job.slices]
        try:
            if roll < 0.6:
                fields = _job(random, f"j{step}", document["levels"], names)
                restart_s[fields["id"]] = fields["restart_s"]
                confined |= {fields["id"]} if "within" in fields else set()
                answers.append(_places(engine.place(Job(**fields, borrow=random.random() < 0.08))))
            elif roll < 0.7:
                told = engine.place(Job(**_job(random, "urgent", document["levels"], names), priority=1), dry_run=True)
                answers.append(told.status)
                losses += [sum(map(loss_of, told.preempts))] if told.status == "preempting" else []
            elif roll < 0.82 and running:
                engine.release(random.choice(running).id)
            elif roll < 0.9:
                end_confined_gangs_on(down := random.sample(names, random.choice([1, 1, 4])))
                repairs = engine.report_nodes(down=down)
                answers.append([[r.job, r.slice, r.action, r.nodes] for r in repairs if r.action != "degraded"])
            elif roll < 0.95:
                engine.report_nodes(up=random.sample(names, len(names) // 3))
            else:
                name = random.choice([f"new{step}", random.choice(names)])
                path = random.choice([random.choice(paths), [*random.choice(paths)[:-1], f"r{step}x"]])
                end_confined_gangs_on([name])
                engine.update_nodes([Nodes(names=name, path=path, gpus=4, gpu_type="x", labels={"pool": "a"})])
                names, gpus[name] = sorted({*names, name}), 4
        except InputError as error:
            answers.append(str(error))
        for job in engine.jobs():  # what would wait for room is let go
            if job.status == "degraded" or not job.slices or (job.notice and step % 2):
                engine.release(job.id)
            elif job.notice:
                engine.vacate(job.id, job.generation)
        answers.append(list(map(_places, engine.jobs())))
    return answers, losses


def summary(seed):
    answers, losses = tell(seed)
    return {"answers": zlib.crc32(json.dumps(answers).encode()), "preemptions": len(losses), "loss": sum(losses)}


if __name__ == "__main__":
    print("[\n" + ",\n".join(json.dumps(summary(seed)) for seed in SEEDS) + "\n]")
