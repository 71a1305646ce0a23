"""Repairs, preemption and the queue, on a cluster that is 95% full."""

import dataclasses
from itertools import count
from random import Random

from clusters import GIANT, RACKS, RACKS_1M, SIZE, SIZE_4X, cluster
from harness import Case, Timing, at_most, heading, measure, row

from rackfit.cluster import Cluster, Job
from rackfit.engine import Engine

_ids = count()


def busy_cluster(racks: int) -> Cluster:
    """1.44 jobs a rack (20,000 on 1M GPUs) on 95% of the nodes, with 1% of the racks left empty.

    Gangs of 2 to 64 slices take 35% of the racks and single slices 15%. Jobs of 1 to 16 nodes fill in.
    """
    random, engine = Random(0), Engine(cluster(racks, 0))
    used, jobs = 0, round(racks * 20_000 / RACKS_1M)

    def add(nodes: int) -> int:
        job = Job(id=f"job{next(_ids)}", nodes=nodes, restart_s=random.randint(1, 30) * 30)
        while engine.place(job).status != "placed":
            job = dataclasses.replace(job, nodes=job.nodes // 2)
        engine.update_job(job.id, priority=random.randrange(4))
        return job.nodes

    engine.place(Job(id="kept-empty", nodes=racks // 100 * 18, slice=18, priority=9))
    while used < racks * 0.35 * 16:
        used += add(16 * random.choice([2, 2, 4, 4, 8, 16, 32, 64]))
    while used < racks * 0.5 * 16:
        used += add(16)
    while used < racks * 18 * 0.95:
        mean = (racks * 18 * 0.95 - used) / max(jobs - len(engine.view.state.jobs), 1)
        used += add(max(1, min(16, round(random.uniform(0.1, 1.9) * mean))))
    engine.release("kept-empty")
    return engine.snapshot()


def failing(busy: Cluster, action: str, rounds: int) -> Case:
    """A node fails under a random slice of 16, in a rack that has a free node for a swap or none for a move."""
    engine, random = Engine(busy), Random(1)
    state = engine.view.state
    ids = [record.id for record in busy.records if record.held.sizes[0] == 16]

    def before():
        while True:
            nodes = state.jobs[random.choice(ids)].held.nodes
            rack = state.topology.nodes_in(state.topology.rack_of[nodes[:1]])
            if state.column("idle_gpus")[rack].any() == (action == "swap"):
                before.name = state.topology.names[nodes[random.randrange(16)]]
                return before.name
            if action == "move":  # its old rack is the next free slot, so the supply never runs out
                before.name = ",".join(state.topology.names[nodes[:3]])
                return before.name

    def after(repairs):
        assert [repair.action for repair in repairs] == [action], repairs
        engine.vacate(repairs[0].job, engine.job(repairs[0].job).generation)
        engine.advance(engine.now + 7200)  # so that no node counts as flapping
        engine.report_nodes(up=before.name)

    return Case(lambda names: engine.report_nodes(down=names), rounds, after, before)


def plug_free_slots(engine: Engine) -> Engine:
    while engine.place(Job(id=f"plug{next(_ids)}", nodes=16)).status == "placed":
        pass
    return engine


def preempting(busy: Cluster, nodes: int, rounds: int) -> Case:
    """Afterwards, untimed, the newcomer and its victims are released, and the victims placed again."""
    engine = plug_free_slots(Engine(busy))

    def after(job):
        assert job.status == "preempting", job
        specs = [engine.view.state.jobs[victim].spec for victim in job.preempts]
        engine.release_batch([job.id, *job.preempts])
        for victim, spec in sorted(zip(job.preempts, specs, strict=True), key=lambda pair: -pair[1].nodes):
            if engine.place(Job(id=victim, nodes=spec.nodes, restart_s=spec.restart_s)).status == "placed":
                engine.update_job(victim, priority=spec.priority)
        plug_free_slots(engine)

    return Case(engine.place, rounds, after, lambda: Job(id=f"urgent{next(_ids)}", nodes=nodes, priority=9))


def releasing(busy: Cluster, rounds: int) -> Case:
    """A random job ends, and those that then fit start. The queue is topped up to 10,000 jobs, untimed."""
    engine, random = plug_free_slots(Engine(busy)), Random(2)
    state = engine.view.state
    running = [record.id for record in busy.records]
    random.shuffle(running)

    def before():
        while engine.view.queued < 10_000:
            nodes = random.choice([4, 8, 12, 16, 16, 16, 32, 64, 256])
            engine.place(Job(id=f"queued{next(_ids)}", nodes=nodes, priority=-random.randrange(3)), queue=True)
        return next(job_id for job_id in iter(running.pop, None) if state.jobs[job_id].held)

    return Case(engine.release, rounds, before=before)


def _timings(racks: int) -> dict[str, Timing]:
    busy = busy_cluster(racks)
    cases = {
        "a swap": failing(busy, "swap", 1000),
        "a slice move": failing(busy, "move", 500),
        "preempting for one slice": preempting(busy, 16, 300),
        f"preempting for {GIANT:,} nodes": preempting(busy, GIANT, 15),
        "a release with 10,000 queued": releasing(busy, 500),
    }
    return dict(zip(cases, measure(*cases.values()), strict=True))


def run() -> None:
    heading("Keeping jobs running, in the engine")
    small, large = _timings(RACKS), _timings(4 * RACKS)
    for name, timing in small.items():
        row(name, timing)
    for name, timing in large.items():
        at_most(f"{name}, on {SIZE_4X}", timing, SIZE, small[name], 4)
