from itertools import combinations
from random import Random
from statistics import mean

import pytest
from support import brute
from support.chance import random_engine, random_job, some_nodes
from support.thorough import either

from rackfit.cluster import Job
from rackfit.cluster.invariants import check
from rackfit.engine import Engine


@pytest.mark.parametrize("seed", range(either(50, 150)))
def test_a_job_is_placed_exactly_when_it_can_be_and_on_the_fewest_top_domains(seed):
    random = Random(seed)
    engine = random_engine(random)
    engine.report_nodes(down=some_nodes(random, engine), drained=some_nodes(random, engine))
    state, empty = engine.view.state, Engine(random_engine(Random(seed)).snapshot()).view.state
    for i in range(25):
        job = random_job(random, engine, f"j{i}")
        spec = state.specs.of(job)
        fewest, before = brute.fewest_top_domains(state, spec), brute.occupants(state)
        rooms = {gpu_type: brute.room(state, spec, gpu_type, before) for gpu_type in state.topology.gpu_types}
        told = engine.place(job)
        assert (told.status == "placed") == (fewest is not None), job
        if told.status == "placed":
            record = state.jobs[job.id]
            brute.check_constraints(state, record)
            nodes = record.held.nodes.tolist()
            paths = [state.topology.path_of(node) for node in nodes]
            room = rooms[state.topology.kind_of(nodes[0]).gpu_type]
            assert all(paths.count(path) <= room[path] for path in paths)
            assert not spec.compact or len({path[0] for path in paths}) == fewest, job
            whole = nodes[: len(nodes) - len(nodes) % spec.slice]
            assert whole == sorted(whole, key=state.topology.place_of.item), "ranks follow the topology"
        else:
            assert told.never_fits == (brute.fewest_top_domains(empty, spec) is None), told.reason
        check(state)
        if state.jobs and random.random() < 0.4:
            engine.release(random.choice(list(state.jobs)))


@pytest.mark.parametrize("seed", range(either(20, 40)))
def test_a_batch_of_sandboxes_lands_where_single_calls_would_put_them(seed):
    random = Random(seed)
    engine = random_engine(random)
    for i in range(8):
        engine.place(random_job(random, engine, f"j{i}", gpus_per_node=random.randint(1, 3), most_nodes=3))
    twin = Engine(engine.snapshot())
    gpus, borrow = random.randint(1, 3), random.random() < 0.2
    jobs = [Job(id=f"s{i}", gpus=gpus, borrow=borrow, gpu_type="x", tenant=f"t{i % 2}") for i in range(60)]
    together, singly = engine.place_batch(jobs), [twin.place(job) for job in jobs]
    assert [(j.status, j.slices, j.generation) for j in together] == [
        (j.status, j.slices, j.generation) for j in singly
    ]
    check(engine.view.state)


def victims_and_optimum(seed):
    """For a newcomer to a full cluster: what its victims lose, and the least that any set would."""
    random = Random(seed)
    engine = random_engine(random, most_racks=7)
    state = engine.view.state
    for i in range(40):
        if len(state.jobs) < 13:
            engine.place(random_job(random, engine, f"j{i}", restart_s=random.randint(30, 900), most_nodes=6))
    cost = {r.id: state.held_gpus(r) * r.spec.restart_s for r in state.jobs.values()}
    job = random_job(random, engine, "new", priority=1, borrow=False)
    spec = state.specs.of(job)

    def fits(gone):
        return brute.fewest_top_domains(state, spec, brute.occupants(state, gone)) is not None

    told = engine.place(job, dry_run=True)
    assert (told.status != "unplaced") == fits(cost)
    if not told.preempts:
        return None
    assert fits(told.preempts)
    assert not any(fits(set(told.preempts) - {victim}) for victim in told.preempts), "every victim is needed"
    paid = sum(cost[victim] for victim in told.preempts)
    sets = (gone for size in range(1, len(cost) + 1) for gone in combinations(cost, size))
    priced = sorted((total, gone) for gone in sets if (total := sum(map(cost.get, gone))) < paid)
    return paid, next((total for total, gone in priced if fits(gone)), paid)


def test_victims_cost_within_a_tenth_of_the_optimum_on_average():
    ratios = [paid / least for paid, least in filter(None, map(victims_and_optimum, range(either(70, 200))))]
    assert len(ratios) > either(28, 80)
    assert mean(ratios) <= 1.1
