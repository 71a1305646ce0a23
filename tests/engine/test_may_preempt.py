"""A job with may_preempt false stops nobody but borrowers, whichever way it comes to want nodes."""

import pytest
from support.pictures import obey, picture, place, racks, snapshot

from rackfit.cluster import InputError, Job, load, load_jobs, save
from rackfit.engine import Engine

POLITE = {"priority": 9, "may_preempt": False}


@pytest.mark.parametrize("victim", [{}, {"slice": 2, "min_nodes": 2, "slices": ["r0n[0-1]", "r0n[2-3]"]}])
def test_it_neither_evicts_nor_shrinks_to_start(victim):
    engine = racks("aaaa", jobs={"a": victim})
    assert place(engine, "rude", 2, priority=9, dry_run=True).status == "preempting"
    assert place(engine, "polite", 2, dry_run=True, **POLITE).status == "unplaced"
    refused = place(engine, "polite", 2, **POLITE)
    assert refused.status == "unplaced"
    assert "may_preempt is false" in refused.reason
    assert picture(engine) == ["aaaa"]


def test_it_keeps_its_place_in_the_queue_by_priority():
    engine = racks("aaaa", "bbbb")
    place(engine, "older", 4, queue=True)
    place(engine, "polite", 4, queue=True, **POLITE)
    assert picture(engine) == ["aaaa", "bbbb"]
    engine.release("b")
    assert picture(engine) == ["aaaa", "pppp"]


def test_it_does_not_hold_up_a_like_job_that_may_preempt():
    engine = racks("aaaa", "bbbb", timing={"min_run_s": 100})
    place(engine, "polite", 4, queue=True, **POLITE)
    place(engine, "rude", 4, queue=True, priority=9)
    engine.advance(100)
    assert (engine.job("polite").status, engine.job("rude").status) == ("queued", "preempting")


def test_it_evicts_a_borrower_though_another_victim_would_lose_less():
    engine = racks("aaaa", "bbbb", jobs={"a": {"restart_s": 1}, "b": {"borrow": True}})
    assert place(engine, "polite", 4, **POLITE).preempts == ("b",)
    obey(engine, "b")
    assert picture(engine) == ["aaaa", "pppp"]


def test_it_does_not_take_back_its_tenants_quota():
    tenants = {"over": {"quota_gpus": 0}, "under": {"quota_gpus": 16}}
    engine = racks("aaaa", jobs={"a": {"tenant": "over"}}, tenants=tenants)
    assert place(engine, "rude", 4, tenant="under", dry_run=True).preempts == ("a",)
    assert place(engine, "polite", 4, tenant="under", may_preempt=False, queue=True).status == "queued"
    assert picture(engine) == ["aaaa"]


@pytest.mark.parametrize(("may_preempt", "status"), [(True, "vacating"), (False, "placed")])
def test_as_the_head_it_leaves_a_job_that_overruns_on_its_room(may_preempt, status):
    engine = racks("aa..", jobs={"a": {"duration_s": 100}})
    place(engine, "head", 4, queue=True, may_preempt=may_preempt)
    assert place(engine, "guest", 2, duration_s=50).status == "placed"
    engine.advance(100)
    engine.release("a")
    assert engine.job("guest").status == status


@pytest.mark.parametrize(
    ("may_preempt", "borrow", "action"),
    [(True, False, "preempt"), (False, False, "degraded"), (False, True, "reclaim")],
)
def test_a_repair_takes_a_node_only_from_a_borrower(may_preempt, borrow, action):
    engine = racks("aaaab", jobs={"a": {"priority": 9, "may_preempt": may_preempt}, "b": {"borrow": borrow}})
    (repair,) = engine.report_nodes(down="r0n0")
    assert (repair.action, repair.evicts) == (action, () if action == "degraded" else ("b",))


def test_it_is_read_from_files_and_defaults_and_saved(write, tmp_path):
    engine = racks("aaaa", defaults={"may_preempt": False})
    (job,) = load_jobs(write("- {id: rude, nodes: 4, priority: 9, may_preempt: true}"))
    assert engine.place(job, dry_run=True).status == "preempting"
    place(engine, "polite", 4, priority=9, queue=True)
    save(engine.snapshot(), tmp_path / "saved.yaml")
    again = Engine(load(tmp_path / "saved.yaml"))
    assert again.update_job("polite", priority=10).status == "queued"


def test_it_must_be_true_or_false():
    with pytest.raises(InputError, match='job "x": may_preempt must be true or false'):
        place(racks("...."), "x", 1, may_preempt="Never")


@pytest.mark.parametrize(("defaults", "given"), [({}, False), ({"may_preempt": False}, None)])
def test_it_outlasts_a_restart(serve, tmp_path, defaults, given):
    first = serve(snapshot("aaaa", defaults=defaults), "--state", tmp_path / "state")
    job = Job(id="polite", nodes=4, priority=9, may_preempt=given)
    assert first.place(job, queue=True).status == "queued"
    first.process.kill()
    first.process.wait()
    second = serve(None, "--state", tmp_path / "state")
    assert second.place(job, queue=True).status == "queued"
    assert second.job("a").status == "placed"
