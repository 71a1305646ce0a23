import pytest
from support.pictures import picture, racks

from rackfit.cluster import Job, Reservation
from rackfit.engine.api import answer_all_notices
from rackfit.solver.wishes import plan_for_wish

MOVABLE, BORROWER = {"movable": True}, {"borrow": True}


def plan_as_a_server(engine):
    """The jobs of the steps that it takes."""
    for wish in engine.view.wishes():
        if (plan := plan_for_wish(engine.snapshot(), wish | {"work_limit": 1})).steps:
            engine.apply_plan(plan)
            answer_all_notices(engine)
            return sorted(step.job for step in plan.steps)
    return []


def test_jobs_are_moved_off_a_maintenance_window_before_it_evicts_them():
    jobs = {"a": MOVABLE, "b": MOVABLE, "s": MOVABLE | {"duration_s": 6000}}
    engine = racks("aas.", "xxb.", "yyy.", jobs=jobs)
    engine.create_reservation(Reservation(id="v", names="r0n[0-3]", start=7200, end=9000))
    assert plan_as_a_server(engine) == []
    engine.advance(3600)
    assert plan_as_a_server(engine) == ["a", "b"]
    assert (picture(engine)[1:], engine.view.wishes()) == (["xxaa", "yyyb"], [])


@pytest.mark.parametrize(("restart_s", "moved"), [(300, ["a", "f"]), (15_000, [])])
def test_room_among_borrowers_is_made_if_it_pays(restart_s, moved):
    engine = racks("aggg", "xxxf", jobs={"a": MOVABLE | {"restart_s": restart_s}, "f": BORROWER, "g": BORROWER})
    engine.place(Job(id="w", nodes=4), queue=True)
    assert set(plan_as_a_server(engine)) - {"g"} == set(moved)
    assert engine.job("w").status == ("placed" if moved else "queued")


def test_what_did_not_pay_at_first_does_after_a_long_wait():
    engine = racks("aggg", "xxxf", jobs={"a": MOVABLE | {"restart_s": 15_000}, "f": BORROWER, "g": BORROWER})
    engine.place(Job(id="w", nodes=4), queue=True)
    engine.advance(5000)
    assert plan_as_a_server(engine) == ["a", "f", "g"]


def test_a_job_behind_the_head_gets_room_but_not_that_which_is_gathered():
    jobs = {"a": MOVABLE, "x": {"duration_s": 9000}}
    engine = racks("xxx.", "....", "|", "a...", "yyy.", jobs=jobs)
    engine.place(Job(id="h", nodes=8, within="block"), queue=True)
    engine.place(Job(id="w", nodes=4, exclude="r1n[0-3]"), queue=True)
    assert plan_as_a_server(engine) == ["a"]
    assert picture(engine) == ["xxx.", "....", "wwww", "yyya"]


def test_a_floor_of_slots_evicts_nobody():
    engine = racks("af..", "xxx.", jobs={"a": MOVABLE, "f": BORROWER}, planning={"floor_slots": 1})
    assert engine.view.wishes() and plan_as_a_server(engine) == []
