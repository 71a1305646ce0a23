import pytest
from support.pictures import picture, racks, snapshot

from rackfit.cluster import InputError, Job, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine
from rackfit.engine.api import answer_all_notices
from rackfit.solver import defrag

MOVABLE = {"movable": True}


def carried_out(engine, **wish):
    plan = defrag(engine.snapshot(), work_limit=5, **wish)
    engine.apply_plan(plan)
    answer_all_notices(engine)
    return plan


def test_the_cheapest_job_moves():
    engine = racks("aa..", "bb..", defaults=MOVABLE, jobs={"b": {"restart_s": 10}})
    plan = carried_out(engine, slots=1)
    assert (picture(engine), plan.cost, plan.bound) == (["aabb", "...."], 80, 80)


def test_a_gang_pays_its_restart_once():
    engine = racks("a...", "a...", "bb..", jobs={"a": MOVABLE})
    plan = carried_out(engine)
    assert (picture(engine), len(plan.steps), plan.cost) == (["....", "....", "bbaa"], 1, 2400)


def test_the_greedy_plan_spends_a_free_slot_to_win_two():
    engine = racks("aaa.", "bbb.", "......", defaults=MOVABLE)
    plan = defrag(engine.snapshot(), time_limit_s=0)
    assert (plan.slots_before, plan.slots_after) == (1, 2)


def test_a_step_may_use_nodes_that_an_earlier_one_freed():
    engine = racks("aa..", "xxb.", "yyy.", jobs={"a": MOVABLE, "b": MOVABLE})
    plan = carried_out(engine, slots=1)
    assert ([step.job for step in plan.steps], picture(engine)) == (["b", "a"], ["....", "xxaa", "yyyb"])


def test_room_is_made_inside_the_domain_that_a_job_needs():
    engine = racks("....", "aaaa", "|", "....", "bbbb", defaults=MOVABLE, jobs={"a": {"restart_s": 900}})
    plan = carried_out(engine, jobs=[Job(id="x", nodes=8, within="block")])
    assert (picture(engine), plan.for_jobs) == (["bbbb", "aaaa", "....", "...."], ["x"])


def test_shared_nodes_are_packed_together():
    document = snapshot("....", "fff.")
    document["jobs"] += [
        {"id": job_id, "gpus": 2, "slices": [node]} | MOVABLE for job_id, node in (("a", "r0n0"), ("b", "r1n3"))
    ]
    engine = Engine(read_snapshot(document))
    plan = carried_out(engine, slots=1)
    assert (picture(engine), plan.steps[0].gpu_indices) == (["....", "fff+"], [[2, 3]])


def test_a_drained_rack_is_emptied_and_room_is_made_for_that():
    engine = racks("aaaa", "b...", "cc..", defaults=MOVABLE, drained="r0n[0-3]")
    assert carried_out(engine, empty_drained=True).reached
    assert picture(engine) == ["----", "aaaa", "ccb."]


def test_a_job_about_to_end_is_waited_for():
    engine = racks("a...", "bb..", defaults=MOVABLE, jobs={"a": {"duration_s": 100}})
    plan = defrag(engine.snapshot(), slots=1)
    assert (plan.reached, plan.steps, plan.waits_for, plan.slots_after_waiting) == (True, [], ["a"], 1)


def test_unmovable_jobs_are_named_when_they_are_the_obstacle():
    cluster = racks("a...", "bb..").snapshot()
    plan = defrag(cluster, slots=1)
    assert not plan.reached
    assert "Unmovable jobs are the obstacle: a." in plan.reason
    assert defrag(cluster, slots=1, assume_movable=True).reached


@pytest.mark.parametrize(
    ("wish", "cause"),
    [
        ({"slots": 1, "budget_gpu_s": 1199}, "The budget is the obstacle"),
        ({"slots": 2}, "the best found is 1. The free nodes are too few"),
        ({"jobs": [Job(id="x", nodes=12)]}, 'job "x" never fits this cluster'),
        ({"jobs": [Job(id="x", nodes=8)]}, "at best 1 of its 2 slices"),
    ],
)
def test_a_wish_out_of_reach_has_its_cause(wish, cause):
    plan = defrag(racks("a...", "bb..", defaults=MOVABLE).snapshot(), **wish)
    assert not plan.reached
    assert cause in plan.reason


def test_two_wishes_are_bad_input():
    with pytest.raises(InputError, match="one wish"):
        defrag(generate(2), slots=1, empty_drained=True)


def test_the_solver_beats_the_greedy_plan_and_repeats_under_a_work_limit():
    cluster = generate(300, fill=0.75)
    slots = defrag(cluster, time_limit_s=0).slots_after
    plan, again = (defrag(cluster, slots=slots, work_limit=0.5, seed=7) for _ in range(2))
    assert plan == again
    assert plan.bound <= plan.cost < plan.greedy_cost
