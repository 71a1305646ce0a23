import pytest
from support.pictures import obey, picture, place, racks

from rackfit.cluster import generate
from rackfit.cluster.invariants import check
from rackfit.engine import Engine

QUOTAS = {"red": {"quota_gpus": 16}, "blue": {"quota_gpus": 16}}


def test_the_queue_runs_by_priority_and_then_age():
    engine = racks("aaaa", jobs={"a": {"priority": 9}})
    for job_id, priority in (("x", 0), ("y", 1), ("z", 1)):
        place(engine, job_id, 4, priority=priority, queue=True)
    assert "2 jobs are ahead of it" in engine.job("x").reason
    for ends, starts in ("ay", "yz", "zx"):
        engine.release(ends)
        assert picture(engine) == [starts * 4]


def test_an_evicted_job_keeps_its_age():
    engine = racks("aaaa")
    place(engine, "y", 4, queue=True)
    place(engine, "x", 4, priority=1)
    obey(engine, "a")
    engine.release("x")
    assert picture(engine) == ["aaaa"]


def test_small_jobs_backfill_beside_the_room_gathered_for_the_head():
    engine = racks("aa..", "bbb.", jobs={"a": {"duration_s": 100}, "b": {"duration_s": 900}})
    place(engine, "h", 4, queue=True)
    assert place(engine, "x", 1).status == "placed"
    assert 'gathered for job "h"' in place(engine, "y", 1, queue=True).reason
    engine.release("a")
    assert picture(engine) == ["hhhh", "bbbx"]


def test_gathered_room_counts_against_the_spares():
    engine = racks("aa....", spares=2)
    place(engine, "h", 4, queue=True)
    assert place(engine, "x", 1).status == "unplaced"


def test_only_jobs_that_end_in_time_use_gathered_room_and_one_that_overruns_is_evicted():
    engine = racks("aa..", jobs={"a": {"duration_s": 100}})
    place(engine, "h", 4, queue=True)
    assert place(engine, "long", 2, duration_s=101).status == "unplaced"
    assert place(engine, "short", 2, duration_s=100).status == "placed"
    engine.release("a")
    engine.advance(99)
    assert engine.job("short").status == "placed"
    engine.advance(100)
    assert engine.job("h").preempts == ("short",)


def test_a_borrower_uses_gathered_room_until_the_head_needs_it():
    engine = racks("aa..")
    place(engine, "h", 4, queue=True)
    assert place(engine, "b", 2, borrow=True).status == "placed"
    engine.release("a")
    obey(engine, "b")
    assert picture(engine) == ["hhhh"]


def test_a_job_that_cannot_fit_blocks_nobody():
    engine = racks("aa..", "!...")
    assert place(engine, "huge", 400, queue=True).never_fits
    place(engine, "needs-the-down-node", 8, queue=True)
    assert place(engine, "x", 2).status == place(engine, "y", 3).status == "placed"


def test_cancelling_the_head_frees_its_room():
    engine = racks("aa..")
    place(engine, "h", 4, queue=True)
    place(engine, "x", 2, queue=True)
    engine.release("h")
    assert picture(engine) == ["aaxx"]


def test_raising_a_priority_wakes_the_job():
    engine = racks("aaaa")
    place(engine, "x", 4, queue=True)
    assert engine.update_job("x", priority=1).status == "preempting"


def test_a_tenant_within_its_quota_takes_back_what_another_has_over_whatever_the_priorities():
    engine = racks("....", "....", tenants=QUOTAS)
    for job_id in "ab":
        assert place(engine, job_id, 4, tenant="red", priority=9).status == "placed"
    (victim,) = place(engine, "x", 4, tenant="blue").preempts
    obey(engine, victim)
    assert (engine.job("x").status, engine.job(victim).status) == ("placed", "queued")
    assert place(engine, "y", 4, tenant="blue").status == "unplaced"


def test_no_more_is_taken_back_than_the_excess():
    red = {"tenant": "red"}
    engine = racks("abcd", "e", tenants=QUOTAS, jobs=dict.fromkeys("abcde", red))
    assert place(engine, "x", 4, tenant="blue").status == "unplaced"
    assert len(place(engine, "y", 1, tenant="blue").preempts) == 1


def test_a_waiting_borrower_does_not_hide_that_an_ordinary_job_could_preempt():
    engine = racks("aaaa", timing={"min_run_s": 10})
    place(engine, "b", 8, priority=1, borrow=True, queue=True)
    place(engine, "x", 4, priority=1, queue=True)
    engine.advance(10)
    assert (engine.job("b").status, engine.job("x").status) == ("queued", "preempting")


@pytest.mark.parametrize("shares", [{}, {"gpus_per_node": 2}], ids=["whole nodes", "shared nodes"])
def test_room_is_gathered_under_a_giant_gang_that_ends_soonest(shares):
    engine = Engine(generate(200))
    place(engine, "slow", 18 * 10, slice=18, duration_s=9000)
    for job_id in ("giant", "twin")[: 1 + len(shares)]:
        assert place(engine, job_id, 18 * 190, slice=18, duration_s=100, **shares).status == "placed"
    place(engine, "head", 32, queue=True)
    place(engine, "late", 1, queue=True)
    state = engine.view.state
    assert (len(state.gathering.nodes), state.gathering.until) == (32, 100)
    assert "slow" not in [record.id for record in state.jobs_on(state.gathering.nodes)]
    check(state)
