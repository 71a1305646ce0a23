from collections import Counter
from itertools import product
from operator import add
from random import Random

import pytest
from support.chance import random_engine, random_job, some_nodes
from support.pictures import racks, snapshot
from support.plan_checker import check_plan

from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.hostlist import expand
from rackfit.engine.api import answer_all_notices
from rackfit.solver import defrag

WIDTH, SIZE, SEEDS = 6, 4, 24


def tiny(seed):
    """Four racks and a few jobs: perhaps a gang, a borrower and an unmovable one. Returns the rows and the fields."""
    random, rows, letters = Random(seed), [], iter("bcdefghijk")
    for _ in range(4):
        row = "a" * random.choice([0, 0, 1, 2])
        while len(row) < WIDTH:
            row += random.choice([next(letters, ".")] * (1 + seed % 3) + ["."]) * random.randint(1, 3 + seed % 2)
        rows.append(row[:WIDTH])
    kinds = [{"movable": True}] * 8 + [{"movable": False}, {"borrow": True}]
    return rows, {
        c: {"restart_s": random.randint(1, 50)} | random.choice(kinds) for c in sorted(set("".join(rows)) - {"."})
    }


def least_costs(rows, fields, exchanges):
    """By number of slots, over every plan that moves each job at most once. With exchanges, order is no object."""
    jobs = []
    for c, its in fields.items():
        slices, ways = [(r, row.count(c)) for r, row in enumerate(rows) if c in row], set()
        for targets in (
            product(range(4), repeat=len(slices)) if its.get("movable") else [[None] * 4] * ("borrow" in its)
        ):
            gains = Counter(dict(slices))
            for (_, size), target in zip(slices, targets, strict=False):
                gains[target] -= size
            ways.add(tuple(gains[rack] for rack in range(4)))
        jobs.append((4 * sum(size for _, size in slices) * its["restart_s"], ways))
    start = tuple(row.count(".") for row in rows)
    ends = (in_any_order if exchanges else one_at_a_time)(jobs, start)
    ends = [(sum(room // SIZE for room in free), cost) for free, cost in ends if min(free) >= 0]
    return {slots: min(cost for got, cost in ends if got >= slots) for slots in range(max(ends)[0] + 1)}


def in_any_order(jobs, start):
    costs = {start: 0}
    for cost, ways in jobs:
        for free, so_far in list(costs.items()):
            for after in (tuple(map(add, free, way)) for way in ways):
                costs[after] = min(costs.get(after, 1e9), so_far + cost)
    return costs.items()


def one_at_a_time(jobs, start):
    seen, stack = {(start, frozenset())}, [(start, frozenset())]
    while stack:
        free, moved = stack.pop()
        yield free, sum(jobs[job][0] for job in moved)
        for job in set(range(len(jobs))) - moved:
            for state in ((tuple(map(add, free, way)), moved | {job}) for way in jobs[job][1]):
                if min(state[0]) >= 0 and state not in seen:
                    seen.add(state)
                    stack.append(state)


@pytest.mark.parametrize("exchanges", [True, False])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_plans_equal_brute_force(seed, exchanges):
    rows, fields = tiny(seed)
    cluster, least = racks(*rows, jobs=fields).snapshot(), least_costs(rows, fields, exchanges)
    for slots in range(1, max(least) + 2):
        plan = defrag(cluster, slots=slots, exchanges=exchanges, work_limit=20)
        check_plan(snapshot_of(cluster), plan)
        assert (plan.reached, plan.cost, plan.bound) == (slots in least, *[least[min(slots, max(least))]] * 2)
        assert plan.reached or "out of reach" in plan.reason
    for budget in {least[max(least)], max(least[max(least)] - 1, 0)}:
        plan = defrag(cluster, budget_gpu_s=budget, exchanges=exchanges, work_limit=20)
        most = max(slots for slots, cost in least.items() if cost <= budget)
        assert (plan.slots_after, plan.cost) == (most, least[most])


@pytest.mark.parametrize("exchanges", [True, False])
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_racks_and_jobs_that_are_beside_the_point_make_no_plan_worse(seed, exchanges):
    rows, fields = tiny(seed)
    least = least_costs(rows, fields, exchanges)
    document = snapshot(*rows, *["." * WIDTH] * 60, jobs=fields)
    for rack in range(4, 64):  # each is full
        for first in range(0, WIDTH, 2):
            job = {"id": f"{rack}-{first}", "slices": [f"r{rack}n[{first}-{first + 1}]"], "movable": rack % 4 > 0}
            document["jobs"].append(job)
    plan = defrag(read_snapshot(document), slots=max(least), exchanges=exchanges, work_limit=20)
    assert plan.reached and plan.cost <= least[max(least)]


def churned(random):
    engine = random_engine(random, most_racks=random.choice([8, 24]), defaults={"movable": True})
    for i in range(60):
        fields = {"restart_s": random.randint(0, 50), "movable": random.random() < 0.9, "most_nodes": 4}
        engine.place(random_job(random, engine, f"j{i}", **fields))
    engine.release_batch([job.id for job in engine.jobs() if random.random() < 0.4])
    engine.report_nodes(drained=some_nodes(random, engine, 3), down=some_nodes(random, engine, 1))
    engine.release_batch([job.id for job in engine.jobs() if job.status != "placed"])
    return engine


@pytest.mark.parametrize("seed", range(60))
def test_every_prefix_of_every_plan_is_valid_and_the_engine_carries_it_out(seed):
    random = Random(seed)
    engine = churned(random)
    jobs = [random_job(random, engine, f"new{i}") for i in range(random.randint(1, 3))]
    budget = random.choice([None, 500])
    wishes = [{"slice": random.randint(2, 5)}, {"jobs": jobs}, {"empty_drained": True}]
    wishes.append({"jobs": jobs, "empty_drained": True, "drain_racks": 1, "slots": 1})
    terms = {"work_limit": 0.3 * (seed % 3 == 0), "budget_gpu_s": budget, "exchanges": random.random() < 0.5}
    plans = [defrag(engine.snapshot(), **terms, **wish) for wish in wishes]
    document = snapshot_of(engine.snapshot())
    checkers = [check_plan(document, plan) for plan in plans]
    assert all(plan.cost <= (budget or 1e9) for plan in plans)
    on_drained = set(expand(document["drained"])) & {
        n for job in checkers[2].jobs.values() for n in expand(job["slices"])
    }
    assert plans[2].reached == (not on_drained)
    plan, checker = plans[seed % 4], checkers[seed % 4]
    engine.apply_plan(plan)
    answer_all_notices(engine)
    evicted = {step.job for step in plan.steps if not step.slices}  # they may have started again, on room that is left
    engine.release_batch(sorted(evicted))
    assert {job["id"]: job["slices"] for job in snapshot_of(engine.snapshot()).get("jobs", [])} == {
        job_id: job["slices"] for job_id, job in checker.jobs.items()
    }
    assert all(engine.place(job).status == "placed" for job in jobs if job.id in plan.for_jobs)
