from collections import Counter
from itertools import product
from random import Random

import pytest
from support.chance import random_engine, random_job, some_nodes
from support.pictures import racks
from support.plan_checker import check_plan

from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.hostlist import expand
from rackfit.engine.api import answer_all_notices
from rackfit.solver import chains, defrag

WIDTH, SIZE = 6, 4


def tiny(seed):
    """Four racks and a few jobs, one of them perhaps a gang. Returns the cluster and the jobs as (cost, slices)."""
    random, rows, letters = Random(seed), [], iter("bcdefghijklmnop")
    for _ in range(4):
        row = "a" * random.choice([0, 0, 1, 2])
        while len(row) < WIDTH:
            row += random.choice([next(letters, "."), "."]) * random.randint(1, 3)
        rows.append(row[:WIDTH])
    fields = {
        c: {"restart_s": random.randint(1, 50), "movable": random.random() < 0.9} for c in sorted(set("".join(rows)))
    }
    jobs = [
        (
            4 * "".join(rows).count(c) * fields[c]["restart_s"] if fields[c]["movable"] else None,
            [(r, row.count(c)) for r, row in enumerate(rows) if c in row],
        )
        for c in fields
        if c != "."
    ]
    return racks(*rows, jobs=fields).snapshot(), jobs


def least_costs(jobs, chained):
    """By number of slots, over every order of moves in which each job moves at most once."""
    used = Counter()
    for _, slices in jobs:
        used.update(dict(slices))
    start = tuple(WIDTH - used[rack] for rack in range(4))
    seen, stack, least = set(), [(start, start, frozenset())], {}
    while stack:
        if (state := stack.pop()) in seen:
            continue
        seen.add(state)
        free, offered, moved = state
        for slots in range(sum(room // SIZE for room in free) + 1):
            least[slots] = min(least.get(slots, 1e9), sum(jobs[job][0] for job in moved))
        for job, (cost, slices) in enumerate(jobs):
            for targets in product(range(4), repeat=len(slices)) if cost and job not in moved else ():
                after, left = list(free), list(offered)
                for (rack, size), target in zip(slices, targets, strict=True):
                    after[rack] += size
                    after[target] -= size
                    left[target] -= size * (rack != target)
                if min(after if chained else left) >= 0:
                    stack.append((tuple(after), start if chained else tuple(left), moved | {job}))
    return least


@pytest.mark.parametrize("chained", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_plans_equal_brute_force(seed, chained, monkeypatch):
    if not chained:  # the model for large clusters, by itself
        monkeypatch.setattr(chains, "_MAX_RACKS", 0)
    cluster, jobs = tiny(seed)
    least = least_costs(jobs, chained)
    for slots in range(1, max(least) + 2):
        plan = defrag(cluster, slots=slots, work_limit=20)
        check_plan(snapshot_of(cluster), plan)
        assert (plan.reached, plan.cost, plan.bound) == (slots in least, *[least[min(slots, max(least))]] * 2)
    for budget in {least[max(least)], max(least[max(least)] - 1, 0)}:
        plan = defrag(cluster, budget_gpu_s=budget, work_limit=20)
        most = max(slots for slots, cost in least.items() if cost <= budget)
        assert (plan.slots_after, plan.cost) == (most, least[most])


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
    plans = [defrag(engine.snapshot(), work_limit=0.3, budget_gpu_s=budget, **wish) for wish in wishes]
    document = snapshot_of(engine.snapshot())
    checkers = [check_plan(document, plan) for plan in plans]
    assert all(plan.cost <= (budget or 1e9) for plan in plans)
    on_drained = set(expand(document["drained"])) & {
        n for job in checkers[2].jobs.values() for n in expand(job["slices"])
    }
    assert plans[2].reached == (not on_drained)
    plan, checker = plans[seed % 2], checkers[seed % 2]
    engine.apply_plan(plan)
    answer_all_notices(engine)
    assert {job["id"]: job["slices"] for job in snapshot_of(engine.snapshot()).get("jobs", [])} == {
        job_id: job["slices"] for job_id, job in checker.jobs.items()
    }
    assert all(engine.place(job).status == "placed" for job in jobs if job.id in plan.for_jobs)
