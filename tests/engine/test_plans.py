import dataclasses

import pytest
from support.pictures import obey, picture, place, racks

from rackfit.cluster import InputError, Job, Plan, Step
from rackfit.solver import defrag


def planned(*rows, wish=None, **settings):
    engine = racks(*rows, jobs={"a": {"movable": True}, "b": {"movable": True}}, **settings)
    return engine, defrag(engine.snapshot(), time_limit_s=0, **wish or {})


def test_a_step_holds_its_target_and_frees_its_source_at_vacate():
    engine, plan = planned("a...", "xxx.")
    engine.apply_plan(plan)
    notice = engine.job("a").notice
    assert (notice.cause, notice.nodes, notice.moves_to[0].nodes) == ("plan", ["r0n0"], ["r1n3"])
    assert "a plan is clearing" in place(engine, "y", 1).reason
    obey(engine, "a")
    assert picture(engine) == ["....", "xxxa"]
    assert place(engine, "y", 1).status == "placed"


def test_the_room_goes_to_the_job_that_it_was_cleared_for():
    engine, plan = planned("a...", "xxx.", wish={"jobs": [Job(id="w", nodes=4)]}, defaults={"preemptible": False})
    place(engine, "w", 4, queue=True)
    engine.apply_plan(plan)
    place(engine, "rival", 4, priority=5, queue=True)
    obey(engine, "a")
    assert picture(engine) == ["wwww", "xxxa"]


@pytest.mark.parametrize("ending", ["decline", "timeout", "cancel"])
def test_a_step_that_is_called_off_leaves_the_job_where_it_was(ending):
    engine, plan = planned("ab..", "xx..", planning={"moves_in_flight": 1})
    engine.apply_plan(plan)
    (moving,) = [job for job in engine.jobs() if job.notice]
    if ending == "decline":
        engine.decline_step(moving.id, moving.generation)
    elif ending == "timeout":
        engine.advance(300)
    else:
        assert engine.cancel_plan()
    assert engine.vacate(moving.id, moving.generation).status == "placed"
    assert picture(engine) == ["ab..", "xx.."]
    assert not engine.cancel_plan(), "the other job's move is of no use now"


def test_a_stale_step_is_dropped():
    engine, plan = planned("a...", "b...", "xxx.", "yyy.", planning={"moves_in_flight": 1})
    events = []
    engine.subscribe(events.append)
    engine.apply_plan(plan)
    place(engine, "z", 1)
    obey(engine, plan.steps[0].job)
    assert [event.detail.split(": ", 1)[1][:5] for event in events if event.kind == "step_ended"] == ["done", "stale"]
    assert events[-1].kind == "plan_ended"


def test_steps_keep_to_the_cost_for_each_hour_and_a_job_rests_between_moves():
    engine, plan = planned("a...", "b...", "xx..", planning={"cost_per_hour_gpu_s": 2000})
    first, second = (step.job for step in plan.steps)
    engine.apply_plan(plan)
    obey(engine, first)
    assert (engine.job(second).notice, engine.next_deadline()) == (None, 300)
    back = dataclasses.replace(plan.steps[0], before=plan.steps[0].slices, slices=plan.steps[0].before)
    with pytest.raises(InputError, match="under move_interval_s"):
        engine.apply_plan(Plan(steps=[back]))
    engine.advance(3600)
    assert engine.job(second).notice


@pytest.mark.parametrize(
    ("job", "before", "after", "cause"),
    [
        ("q", ["r0n[0-1]"], ["r2n[0-1]"], "there is no such job"),
        ("x", ["r1n[0-2]"], ["r2n[0-2]"], "it is not movable"),
        ("a", ["r0n[1-2]"], ["r2n[0-1]"], "not where the plan found it"),
        ("a", ["r0n[0-1]"], ["r2n0"], "sizes"),
        ("a", ["r0n[0-1]"], ["r1n[2-3]"], 'node "r1n2" is not free'),
        ("a", ["r0n[0-1]"], ["r2n[2-3]"], 'node "r2n3" is down'),
        ("a", ["r0n[0-1]"], ["r2n[0,0]"], "listed twice"),
        ("a", ["r0n[0-1]"], ["r0n0,r2n0"], "would not sit in one rack"),
        ("a", ["r0n[0-1]"], ["r1n[3-4]"], "would take spares of rack b0/r1"),
    ],
)
def test_a_bad_plan_is_refused_by_step_and_cause_before_anything_moves(job, before, after, cause):
    engine, _ = planned("aab..", "xxx..", "...!.", spares=1)
    good = Step(job="b", cost=0, before=["r0n2"], slices=["r2n4"])
    with pytest.raises(InputError, match=rf'step 1 \(job "{job}"\): .*{cause}'):
        engine.apply_plan(Plan(steps=[good, Step(job=job, cost=0, before=before, slices=after)]))
    assert engine.revision == 0
