import pytest
from support.pictures import picture, place, racks

from rackfit.cluster import InputError
from rackfit.solver import defrag


def test_a_job_that_becomes_preemptible_lets_a_waiting_one_in():
    engine = racks("aaaa", jobs={"a": {"preemptible": False}})
    assert place(engine, "x", 4, priority=1, queue=True).status == "queued"
    told = engine.update_job("a", preemptible=True, grace_s=7)
    assert (told.notice.by, told.notice.deadline) == ("x", 7)


def test_a_waiting_job_that_may_now_preempt_does():
    engine = racks("aaaa")
    place(engine, "x", 4, priority=1, may_preempt=False, queue=True)
    assert engine.update_job("x", may_preempt=True).preempts == ("a",)


def test_a_new_restart_time_changes_the_victim():
    engine = racks("aaaa", "bbbb")
    assert place(engine, "x", 4, priority=1, dry_run=True).preempts == ("a",)
    engine.update_job("b", restart_s=1)
    assert place(engine, "x", 4, priority=1, dry_run=True).preempts == ("b",)


def test_a_job_that_is_no_longer_movable_stays():
    engine = racks("a...", "xxx.")
    engine.update_job("a", movable=True)
    engine.apply_plan(defrag(engine.snapshot(), time_limit_s=0))
    assert engine.job("a").notice.cause == "plan"
    assert engine.update_job("a", movable=False).notice is None
    assert picture(engine) == ["a...", "xxx."]
    assert not engine.cancel_plan()


def test_a_shorter_run_time_lets_a_job_backfill_and_it_cannot_then_take_longer():
    engine = racks("aa..", jobs={"a": {"duration_s": 100}})
    place(engine, "h", 4, queue=True)
    assert place(engine, "x", 2, duration_s=500, queue=True).status == "queued"
    assert engine.update_job("x", duration_s=90).status == "placed"
    with pytest.raises(InputError, match='job "x": duration_s can\'t be raised from 90: the job was backfilled'):
        engine.update_job("x", duration_s=500, priority=-1)
    assert engine.job("x").priority == 0
    engine.release("h")
    assert engine.update_job("x", duration_s=500).request.duration_s == 500


def test_terms_that_stay_the_same_make_no_event():
    engine = racks("aaaa")
    assert engine.update_job("a", movable=False, restart_s=300, priority=0).revision == 0


@pytest.mark.parametrize("wrong", [{"movable": 1}, {"grace_s": -1}, {"duration_s": float("nan")}, {"restart_s": "5"}])
def test_a_wrong_term_is_named_and_nothing_changes(wrong):
    engine = racks("aaaa")
    with pytest.raises(InputError, match=f'job "a": {next(iter(wrong))} must be'):
        engine.update_job("a", priority=5, **wrong)
    assert engine.revision == 0
