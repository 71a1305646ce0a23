"""Every wish on random clusters with roles, resources, elastic jobs, tenants and reservations."""

from collections import Counter
from random import Random

from support.chance import random_job, random_job_with_roles, some_nodes
from support.made_up_plans import busy_cluster
from support.plan_checker import check_plan

from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.engine.api import answer_all_notices
from rackfit.heuristics.defrag import pieces
from rackfit.heuristics.defrag.goal import Goal, Rules
from rackfit.solver import defrag


def plan_and_carry_out(seed):
    random, with_roles = Random(seed), seed % 2 == 1
    engine = busy_cluster(random, with_roles)
    engine.release_batch([job.id for job in engine.jobs() if random.random() < 0.2])
    engine.report_nodes(drained=some_nodes(random, engine, 2))
    answer_all_notices(engine)
    jobs = [
        random_job_with_roles(random, engine, f"new{i}", random.randint(0, 2), 4)
        if with_roles
        else random_job(random, engine, f"new{i}", most_nodes=5)
        for i in range(random.randint(1, 2))
    ]
    wishes = {"jobs": jobs, "empty_drained": True, "drain_racks": 1, "slots": random.randint(1, 3)}
    wish = dict(random.sample(sorted(wishes.items()), random.randint(0, 2)))
    terms = {"slice": random.randint(1, 3), "exchanges": random.random() < 0.5}
    cluster = engine.snapshot()
    greedy, plan = (defrag(cluster, **wish, **terms, work_limit=work) for work in (0, 0.1))
    for one in (greedy, plan):
        check_plan(snapshot_of(cluster), one)
        assert one.reached != bool(one.reason) and (one.bound or 0) <= one.cost, seed
    if greedy.reached and wish:
        assert plan.reached and (plan.bound or 0) <= plan.cost <= greedy.cost, seed
    engine.apply_plan(plan)
    answer_all_notices(engine)
    check(engine.view.state)
    return Counter("move" if step.moves else "shrink" if step.slices else "eviction" for step in plan.steps)


def test_every_plan_passes_the_checker_and_is_no_worse_than_the_greedy_one():
    assert sum(map(plan_and_carry_out, [*range(50), 179, 225, 463, 1386]), Counter()).keys() == {
        "move",
        "shrink",
        "eviction",
    }


def pieces_of(state):
    cut = pieces.Pieces(state, Goal(), Rules(assume_movable=True))
    found = [piece._replace(ranks=cut.part_of(piece).nodes.tolist()) for piece in cut.all]
    return found, cut.reaches, cut.is_exact


def test_the_usual_jobs_are_cut_as_any_gang_would_be(monkeypatch):
    states = [busy_cluster(Random(seed), False).view.state for seed in range(20)]
    quickly = list(map(pieces_of, states))
    monkeypatch.setattr(pieces, "_is_one_slice", lambda *_: False)
    monkeypatch.setattr(pieces, "_is_part_of_one_node", lambda *_: False)
    assert list(map(pieces_of, states)) == quickly
    assert {piece.size for found, *_ in quickly for piece in found if piece.shares} >= {1, 2}
