import pytest
from support.pictures import picture, racks, snapshot

from rackfit.cluster import InputError, Job, Reservation, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.state import State
from rackfit.engine import Engine
from rackfit.engine.api import answer_all_notices
from rackfit.heuristics.defrag.goal import Rules
from rackfit.heuristics.defrag.greedy import greedy
from rackfit.heuristics.defrag.problem import Problem
from rackfit.solver import defrag
from rackfit.solver.effort import Effort
from rackfit.solver.flow_model import FlowModel
from rackfit.solver.goals import JointGoal, Wishes
from rackfit.solver.relaxation import relaxations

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
        ({"jobs": [Job(id="x", nodes=8)]}, "it takes 32 GPUs, and at most 20 can be freed"),
    ],
)
def test_a_wish_out_of_reach_has_its_cause(wish, cause):
    plan = defrag(racks("a...", "bb..", defaults=MOVABLE).snapshot(), **wish)
    assert not plan.reached
    assert cause in plan.reason


def test_jobs_swap_places_only_with_exchanges():
    engine = racks("aaa.", "xbb.", defaults=MOVABLE, jobs={"x": {"movable": False}})
    plan = defrag(engine.snapshot(), slice=2, slots=1)
    assert (plan.reached, plan.steps) == (False, [])
    assert "1 slot of 2 is out of reach" in plan.reason and "The ban on exchanges is the obstacle" in plan.reason
    plan = carried_out(engine, slice=2, slots=1, exchanges=True)
    assert ([step.exchange for step in plan.steps], picture(engine)[1]) == ([1, 1], "xaaa")


def test_a_borrower_is_evicted_though_it_is_not_movable():
    engine = racks("ab..", "xxx.", jobs={"a": MOVABLE, "b": {"borrow": True}})
    plan = carried_out(engine, jobs=[Job(id="new", nodes=4)])
    assert {step.job: list(step.slices) for step in plan.steps} == {"a": ["r1n3"], "b": []}


@pytest.mark.parametrize(
    ("fields", "settings", "shrinks"),
    [({}, {}, True), ({"priority": 5}, {}, False), ({"tenant": "t"}, {"tenants": {"t": {"quota_gpus": 16}}}, False)],
)
def test_an_elastic_job_shrinks_unless_it_outranks_the_newcomer_or_is_within_quota(fields, settings, shrinks):
    elastic = MOVABLE | {"slice": 2, "min_nodes": 2} | fields
    engine = racks("ee..", "eexx", jobs={"e": elastic}, **settings)
    engine.place(Job(id="n", nodes=4, slice=4), queue=True)
    plan = carried_out(engine, jobs=[Job(id="n")])
    assert (plan.reached, picture(engine)[0]) == (shrinks, "nnnn" if shrinks else "ee..")
    assert shrinks or "Jobs that may not shrink are the obstacle: e." in plan.reason


def test_a_gang_goes_whole_to_another_block():
    gang = MOVABLE | {"within": "block"}
    engine = racks("gggg", "gggg", "|", "....", "b...", "c...", defaults=MOVABLE, jobs={"g": gang}, drained="r0n[0-3]")
    plan = carried_out(engine, empty_drained=True)
    assert (plan.reached, picture(engine).count("gggg"), picture(engine)[:2]) == (True, 2, ["----", "...."])
    assert plan.bound == plan.cost


def test_no_room_is_made_for_a_job_that_its_tenants_limit_keeps_out():
    cluster = racks("a...", "bb..", defaults=MOVABLE, tenants={"t": {"limit_gpus": 8}}).snapshot()
    plan = defrag(cluster, jobs=[Job(id="x", nodes=4, tenant="t")])
    assert (plan.steps, plan.reason) == ([], 'job "x" would take tenant "t" past its limit of 8 GPUs.')


def test_a_job_that_ends_by_the_given_time_is_waited_for():
    cluster = racks("a...", "bb..", defaults=MOVABLE, jobs={"a": {"duration_s": 3000}}).snapshot()
    assert len(defrag(cluster, slots=1, by=cluster.now + 2999).steps) == 1
    plan = defrag(cluster, slots=1, by=cluster.now + 3000)
    assert (plan.reached, plan.steps, plan.waits_for) == (True, [], ["a"])


def test_kept_jobs_are_left_alone_and_named_if_they_are_the_obstacle():
    cluster = racks("a...", "bb..", defaults=MOVABLE).snapshot()
    assert [step.job for step in defrag(cluster, slots=1, keep=["a"]).steps] == ["b"]
    assert defrag(cluster, slots=1, keep=["a", "b"]).reason.endswith("Kept jobs are the obstacle: a.")


def test_the_cheapest_racks_are_emptied():
    cluster = racks("aaa.", "b...", "cc..", "d...", defaults=MOVABLE, jobs={"d": {"restart_s": 9000}}).snapshot()
    plan = defrag(cluster, drain_racks=2)
    assert ([path[-1] for path in plan.empties], plan.cost, plan.bound) == (["r1", "r2"], 3600, 3600)
    assert set(plan.empties) <= set(plan.keeps)


def test_wishes_combine_and_none_uses_the_room_of_another():
    rows = ("a...", "b...", "c...", "d...", "ee..", "f...")
    cluster = racks(*rows, defaults=MOVABLE, drained="r4n[0-3]").snapshot()
    wishes = {"empty_drained": True, "drain_racks": 1, "jobs": [Job(id="x", nodes=4)]}
    plan = defrag(cluster, **wishes, slots=1)
    assert (plan.reached, plan.slots_after, len(plan.steps), plan.bound) == (True, 3, 4, plan.cost)
    plan = defrag(cluster, **wishes, slots=2)
    assert (plan.for_jobs, len(plan.empties)) == (["x"], 1)
    assert plan.reason.startswith("The wishes together are out of reach. No plan was found for 2 slots of 4")


def test_no_borrower_is_evicted_whose_step_a_server_would_drop_for_its_cost():
    jobs, planning = {"b": {"borrow": True}}, {"cost_per_hour_gpu_s": 1000}
    assert not defrag(racks("b...", jobs=jobs, planning=planning).snapshot(), slots=1).steps


def test_a_kept_job_is_still_waited_for():
    cluster = racks("a...", "bb..", defaults=MOVABLE, jobs={"a": {"duration_s": 3000}}).snapshot()
    plan = defrag(cluster, slots=1, by=cluster.now + 3000, keep=["a"])
    assert (plan.reached, plan.steps, plan.waits_for) == (True, [], ["a"])


def test_reservations_are_heeded_by_every_wish_and_named_as_an_obstacle():
    engine = racks("a...", "bb..", "....", defaults=MOVABLE)
    engine.create_reservation(Reservation(id="v", tenant="t", names="r2n[0-3]", start=120, end=90_000))
    assert [step.job for step in defrag(engine.snapshot(), jobs=[Job(id="x", nodes=4)]).steps] == ["a"]
    assert defrag(engine.snapshot(), drain_racks=1).empties[0][-1] == "r0"
    engine.advance(120)
    assert defrag(engine.snapshot(), slots=2).reason.endswith("Reservations are the obstacle: the cluster has v.")


def test_like_jobs_that_must_spread_are_not_said_to_be_out_of_reach():
    cluster = racks("abcd", "efgh", jobs={c: {"borrow": True} for c in "abcdefgh"}).snapshot()
    plan = defrag(cluster, jobs=[Job(id=one, nodes=2, slice=1, max_slices_per_rack=1) for one in "xy"], work_limit=1)
    assert plan.for_jobs and "out of reach" not in plan.reason


def test_a_budget_that_does_not_bind_changes_nothing():
    rows = ("g...", "g...", "a...", "bb..", "hh..", "hh..", "c...")
    cluster = racks(*rows, defaults=MOVABLE, jobs={"g": {"restart_s": 200}, "h": {"restart_s": 10}}).snapshot()
    free = defrag(cluster, slots=3, work_limit=1)
    for budget in (free.cost, 1e12):
        plan = defrag(cluster, slots=3, budget_gpu_s=budget, work_limit=1)
        assert (plan.cost, plan.bound) == (free.cost, free.cost)
    model = FlowModel(
        Problem(state := State(cluster), JointGoal(state, Wishes(size=4, slots=3, budget_gpu_s=1e12)).goal, Rules())
    )
    known = model.values_of(greedy(model.problem))
    assert 0 < max(one.bound.at(0) for one in relaxations(model, known, Effort())) <= free.cost + 1


def test_out_of_reach_is_not_said_without_a_proof():
    cluster = racks("aaa.", "xbb.", jobs={"a": MOVABLE, "b": MOVABLE}).snapshot()
    reason = defrag(cluster, slice=2, slots=1, time_limit_s=0).reason
    assert reason.startswith("No plan was found for 1 slot of 2") and "out of reach" not in reason


@pytest.mark.parametrize(
    ("wish", "cause"),
    [
        ({"keep": ["bb"]}, 'keep: there is no job "bb"'),
        ({"jobs": [Job(id="x")]}, "No job of this id is waiting"),
        ({"keep": "b"}, "keep must be a list"),
        ({"by": float("nan")}, "by must be a time"),
        ({"drain_racks": 3}, "drain_racks must be"),
    ],
)
def test_a_bad_wish_is_refused(wish, cause):
    with pytest.raises(InputError, match=cause):
        defrag(racks("a...", "bb..").snapshot(), **wish)


def test_the_solver_beats_the_greedy_plan_and_repeats_under_a_work_limit():
    cluster = generate(300, fill=0.75)
    slots = defrag(cluster, time_limit_s=0).slots_after
    plan, again = (defrag(cluster, slots=slots, work_limit=0.5, seed=7) for _ in range(2))
    assert plan == again
    assert plan.bound <= plan.cost < plan.greedy_cost
