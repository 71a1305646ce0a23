"""The engine placing jobs with roles, and preempting for them, on nodes that state their CPU and memory."""

from dataclasses import replace
from itertools import count
from random import Random

from clusters import GIANT, RACKS, SIZE
from harness import Case, Timing, at_most, duration, heading, measure
from placing import placing
from trial import started
from worst_day_clusters import GPUS_PER_NODE, NODES_PER_RACK, SLICE, document_of

from rackfit.cluster import Job, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine

NODE = {"resources": {"cpu": 144, "memory": "900Gi", "pods": 110}, "used": {"cpu": "1500m", "memory": "8Gi", "pods": 6}}
URGENT = 9  # above the priority of any running job

_ids = count()


def role(name: str, pods: int, gpus: int, cpu: int, memory_gib: int, **layers: int) -> dict:
    return {
        "name": name,
        "pods": pods,
        "gpus": gpus,
        "resources": {"cpu": cpu, "memory": f"{memory_gib}Gi"},
        "layers": [{"level": level, "size": size} for level, size in layers.items()],
    }


# Each has three roles and 1,000 pods. The first takes 296 nodes' GPUs, and the second 960 nodes'.
THREE_ROLES = {
    "a server in one block": Job(
        id="",
        within="block",
        roles=[
            role("router", 8, 0, 8, 16),
            role("prefill", 192, 2, 60, 400, rack=16),
            role("decode", 800, 1, 30, 200, rack=32),
        ],
    ),
    "a training job": Job(
        id="",
        roles=[
            role("launcher", 1, 0, 8, 32),
            role("loader", 39, 0, 16, 64),
            role("worker", 960, 4, 120, 800, rack=SLICE),
        ],
    ),
}
MANY_PODS = Job(id="", roles=[role("rank", GIANT * GPUS_PER_NODE, 1, 30, 200, block=320, rack=32)])


def with_resources(fill: float, free_per_rack: int = 0) -> Engine:
    """Running jobs take from a third to nearly all of their nodes' CPU and memory."""
    document, random = document_of(generate(RACKS, fill=fill, spares=f"per-rack:{free_per_rack}")), Random(0)
    del document["spares"]
    for entry in document["nodes"]:
        entry |= NODE
    for job in document["jobs"]:
        job["resources"] = {"cpu": random.choice([48, 96, 140]), "memory": random.choice(["300Gi", "600Gi", "880Gi"])}
    return started(read_snapshot(document))


def with_shared_nodes() -> Engine:
    """Whole nodes fill 65%, and small jobs with roles 5%. As many again have ended, and left nodes partly used."""
    engine, random, jobs, gpus = with_resources(0.65), Random(0), [], 0
    while gpus < 0.1 * RACKS * NODES_PER_RACK * GPUS_PER_NODE:
        pods, each = random.randint(1, 15), random.choice([1, 1, 2, 3])
        worker = role("worker", pods, each, each * random.randint(8, 44), each * random.randint(50, 280))
        jobs.append(Job(id=f"small{len(jobs)}", within="rack", roles=[role("head", 1, 0, 4, 8), worker]))
        gpus += pods * each
    assert all(job.status == "placed" for job in engine.place_batch(jobs))
    engine.release_batch([job.id for job in random.sample(jobs, len(jobs) // 2)])
    return engine


def placing_roles(engine: Engine, job: Job, rounds: int) -> Case:
    """Each is released, untimed, before the next."""

    def after(told):
        assert told.status == "placed", told.reason
        engine.release(told.id)

    return Case(engine.place, rounds, after, lambda: replace(job, id=f"roles{next(_ids)}"))


def preempting(engine: Engine, job: Job, rounds: int, victims: list[int]) -> Case:
    """After each, untimed, its victims end and it starts. So the next must find others. Their counts are noted."""

    def after(told):
        assert told.status == "preempting" and told.preempts, told
        victims.append(len(told.preempts))
        engine.release_batch(told.preempts)
        assert engine.job(told.id).status == "placed"

    return Case(engine.place, rounds, after, lambda: replace(job, id=f"urgent{next(_ids)}", priority=URGENT))


def compare(name: str, timing: Timing, beside: str, baseline: Timing, limit: float) -> None:
    at_most(f"{name} (slowest {duration(timing.slowest)})", timing, beside, baseline, limit)


def run() -> None:
    heading(f"Jobs with roles, in the engine, on {SIZE}")
    churned = with_resources(0.7)
    for fleet, engine in {"70% full": churned, "70% full with shared nodes": with_shared_nodes()}.items():
        one_slice, gang, many, *threes = measure(
            placing(engine, SLICE, 5000),
            placing(engine, GIANT, 100),
            placing_roles(engine, MANY_PODS, 50),
            *(placing_roles(engine, job, 300) for job in THREE_ROLES.values()),
        )
        for name, timing in zip(THREE_ROLES, threes, strict=True):
            compare(f"three roles and 1,000 pods, {name}, {fleet}", timing, "one plain slice", one_slice, 40)
        pods = f"{GIANT * GPUS_PER_NODE:,} one-GPU pods in two layers, {fleet}"
        compare(pods, many, f"a plain gang of {GIANT:,} nodes", gang, 10)
    # On the churned fleet these jobs need no victim. Five free nodes in every rack are too few for a slice of theirs.
    for fleet, free_per_rack in {"72% full with no free slot": 5, "100% full": 0}.items():
        for name, job in THREE_ROLES.items():
            victims: list[int] = []
            on_free_room, by_preempting = measure(
                placing_roles(churned, job, 300), preempting(with_resources(1, free_per_rack), job, 30, victims)
            )
            title = f"preempting about {round(sum(victims) / len(victims))} jobs for {name}, {fleet}"
            compare(title, by_preempting, "placing it, 70% full", on_free_room, 5)
