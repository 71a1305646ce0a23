"""Clusters as pictures. Each string is a rack: a letter is a job's node, "." is free, "!" down and "-" drained.

An argument "|" starts a new block. A job has one slice in each rack that it appears in. In a picture taken of an
engine, a capital is a node under notice or promised, and "+" is a node that is shared.
"""

import numpy as np

from rackfit.cluster import Job, Step
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.engine import Engine


def snapshot(*rows, jobs=None, **settings):
    """`jobs` gives further fields by letter, and `settings` further keys of the snapshot."""
    nodes, marked, block = [], {}, 0
    for row in rows:
        if row == "|":
            block += 1
            continue
        rack = f"r{len(nodes)}"
        nodes.append({"names": f"{rack}n[0-{len(row) - 1}]", "path": [f"b{block}", rack]})
        for i, mark in enumerate(row):
            marked.setdefault(mark, {}).setdefault(rack, []).append(f"{rack}n{i}")
    flat = {mark: [name for names in by_rack.values() for name in names] for mark, by_rack in marked.items()}
    running = [
        {"id": mark, "nodes": len(flat[mark]), "slices": list(marked[mark].values())} | (jobs or {}).get(mark, {})
        for mark in marked
        if mark.isalpha()
    ]
    health = {"down": flat.get("!", []), "drained": flat.get("-", [])}
    return {"levels": ["block", "rack"], "slice": 4, "nodes": nodes, "jobs": running} | health | settings


def racks(*rows, spares=0, **more):
    policy = {"spares": {"policy": "per-rack", "per_rack": spares}} if spares else {}
    return Engine(read_snapshot(snapshot(*rows, **more) | policy))


def picture(engine):
    state = engine.view.state
    check(state)

    def mark(node):
        held, there = (state.jobs_on(np.array([node]), leavers_too=both) for both in (False, True))
        if state.health[node] & 1:
            return "!"
        if not there:
            return "-" if state.health[node] else "."
        record, leaving = (held or there)[0], state.column("leaving_claims")[node]
        return "+" if record.spec.gpus_per_node else record.id[0].upper() if leaving else record.id[0]

    return ["".join(map(mark, state.topology.nodes_of(rack))) for rack in range(len(state.topology.racks))]


def place(engine, id, nodes=None, *, queue=False, dry_run=False, **fields):
    return engine.place(Job(id=id, nodes=nodes, **fields), queue=queue, dry_run=dry_run)


def obey(engine, *ids):
    for job_id in ids:
        engine.vacate(job_id, engine.job(job_id).generation)


def move(job, before, after, **more):
    """A step. Each place is the job's one slice, or a list of them."""
    before, after = ([place] if isinstance(place, str) else place for place in (before, after))
    return Step(job=job, cost=0, before=before, slices=after, **more)


def scores(engine):
    """A list that gets the score of each plan that ends from now on."""
    ended = []
    engine.subscribe(lambda event: event.score and ended.append(event.score))
    return ended


def reloaded(engine):
    return Engine(read_snapshot(snapshot_of(engine.snapshot())))


def names(job):
    return [one.nodes for one in job.slices]
