"""Clusters on which simpler planners fail. The crowded ones' figures are optima, found by another solver."""

import pytest
from support.plan_checker import check_plan

from rackfit.cluster import Job, load
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.state import State
from rackfit.cluster.summary import summary
from rackfit.heuristics.steps import rehearse
from rackfit.solver import defrag


@pytest.fixture
def cases(public_data):
    return public_data.parent / "cases" / "plans"


def checked_plan(cluster, **wish):
    plan = defrag(cluster, work_limit=10, **wish)
    check_plan(snapshot_of(cluster), plan)
    assert plan.reached and plan.bound == plan.cost
    return plan


@pytest.mark.parametrize(
    ("name", "wish", "steps"),
    [
        ("borrowers", {"jobs": [Job(id="new", nodes=16)]}, 3),
        ("two-holes", {"empty_drained": True}, 4),
        ("chain", {"slots": 1}, 2),
        ("other-block", {"empty_drained": True}, 1),
        ("ends-soon", {"empty_drained": True, "by": 103_600}, 0),
    ],
)
def test_small_cases(cases, name, wish, steps):
    assert len(checked_plan(load(cases / f"{name}.yaml"), **wish).steps) == steps


def test_the_job_with_least_unsaved_work_moves(cases):
    document = snapshot_of(load(cases / "checkpoints.yaml"))
    document["defaults"]["saves_on_notice"] = False
    plan = checked_plan(read_snapshot(document), slots=1)
    assert [step.job for step in plan.steps] == ["fresh"]


@pytest.mark.parametrize("exchanges", [True, False])
@pytest.mark.parametrize(("name", "cost_of_12"), [("coarse", 123_840), ("powers", 51_600)])
def test_crowded_clusters_give_all_that_they_can(cases, name, cost_of_12, exchanges):
    cluster = load(cases / f"crowded-{name}.json")
    assert defrag(cluster, exchanges=exchanges, work_limit=10).slots_after == 14
    plan = defrag(cluster, exchanges=exchanges, slots=12, work_limit=10)
    rehearse(after := State(cluster), plan)
    assert (summary(after)["slots"], plan.cost, plan.bound) == (12, cost_of_12, cost_of_12)
