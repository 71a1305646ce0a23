"""The engine placing and committing jobs."""

from collections import deque
from itertools import count

import numpy as np
from clusters import FILLS, RACKS_1M, RACKS_4M, cluster
from harness import Case, at_most, faster, heading, measure
from kueue_method import KueueMethod

from rackfit.cluster import Job
from rackfit.engine import Engine

LARGE = 50_000
_ids = count()


def placing(engine: Engine, nodes: int, rounds: int, alive: int = 1) -> Case:
    """Each job is released, untimed, once `alive` are running. Recounting its racks falls to the next placement."""
    running = deque()

    def after(job):
        assert job.status == "placed", job.reason
        running.append(job.id)
        if len(running) >= alive:
            engine.release(running.popleft())

    return Case(engine.place, rounds, after, lambda: Job(id=f"bench{next(_ids)}", nodes=nodes))


def run() -> None:
    heading("Placing, in the engine")
    for name, fill in FILLS.items():
        engine, large_engine = Engine(cluster(RACKS_1M, fill)), Engine(cluster(RACKS_4M, fill))
        kueue = KueueMethod(cluster(RACKS_1M, fill))
        owners = np.zeros(RACKS_1M * 18, np.int32)
        index = engine.place(Job(id="probe", nodes=LARGE), dry_run=True).slices.allocation.nodes
        one, one_4m, by_kueue, large, large_4m, scatter = measure(
            placing(engine, 16, 5000, alive=50),
            placing(large_engine, 16, 5000, alive=50),
            Case(lambda kueue=kueue: kueue.place(16, 4), 30, kueue.release),
            placing(engine, LARGE, 200),
            placing(large_engine, LARGE, 200),
            Case(lambda owners=owners, index=index: owners.__setitem__(index, 7), 1000),
        )
        faster(f"one slice, {name}", one, "Kueue's method in Python", by_kueue, 300)
        at_most(f"50,000 nodes, {name}", large, "numpy writing the owners", scatter, 25)
        at_most(f"one slice on 4M GPUs, {name}", one_4m, "1M GPUs", one, 2)
        at_most(f"50,000 nodes on 4M GPUs, {name}", large_4m, "1M GPUs", large, 2)
