"""The engine placing and committing jobs."""

from collections import deque
from itertools import count

import numpy as np
from clusters import FILLS, GIANT, RACKS, SIZE, SIZE_4X, cluster
from harness import Case, at_most, faster, heading, measure
from kueue_method import KueueMethod

from rackfit.cluster import Job
from rackfit.engine import Engine

_ids = count()


def placing(engine: Engine, nodes: int, rounds: int, alive: int = 1) -> Case:
    """Each job is released, untimed, once `alive` are running."""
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
        engine, large_engine = Engine(cluster(RACKS, fill)), Engine(cluster(4 * RACKS, fill))
        kueue = KueueMethod(cluster(RACKS, fill))
        owners = np.zeros(RACKS * 18, np.int32)
        index = engine.place(Job(id="probe", nodes=GIANT), dry_run=True).slices.allocation.nodes
        one, one_4x, by_kueue, large, large_4x, scatter = measure(
            placing(engine, 16, 5000, alive=50),
            placing(large_engine, 16, 5000, alive=50),
            Case(lambda kueue=kueue: kueue.place(16, 4), 30, kueue.release),
            placing(engine, GIANT, 200),
            placing(large_engine, GIANT, 200),
            Case(lambda owners=owners, index=index: owners.__setitem__(index, 7), 1000),
        )
        faster(f"one slice, {name}", one, "Kueue's method in Python", by_kueue, 300)
        at_most(f"{GIANT:,} nodes, {name}", large, "numpy writing the owners", scatter, 25)
        at_most(f"one slice on {SIZE_4X}, {name}", one_4x, SIZE, one, 2)
        at_most(f"{GIANT:,} nodes on {SIZE_4X}, {name}", large_4x, SIZE, large, 2)
