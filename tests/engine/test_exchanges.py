"""Steps that stop together. In these, a and b change places, which neither could do first."""

from dataclasses import replace

import pytest
from support.pictures import move, names, obey, picture, place, racks, reloaded, scores

from rackfit.cluster import InputError, Nodes, Plan, Reservation, Step

BEFORE, AFTER = ["aaxx", "ybb."], ["bbxx", "yaa."]
A, B = move("a", "r0n[0-1]", "r1n[1-2]", exchange=1), move("b", "r1n[1-2]", "r0n[0-1]", exchange=1)


def half_done(**settings):
    engine = racks(*BEFORE, defaults={"movable": True, "preemptible": False}, **settings)
    engine.apply_plan(Plan(steps=[A, B]))
    obey(engine, "a")
    return engine


@pytest.mark.parametrize("restart", [lambda engine: engine, reloaded], ids=["live", "reloaded"])
def test_no_member_is_placed_until_all_have_vacated(restart):
    engine, events = restart(half_done()), []
    engine.subscribe(events.append)
    a, b = engine.job("a"), engine.job("b")
    assert (a.status, a.notice, names(a)) == ("preempting", None, [["r1n1", "r1n2"]])
    assert (b.status, b.notice.cause, b.notice.exchange) == ("vacating", "plan", 1)
    assert "other jobs of its exchange" in a.reason
    assert place(engine, "z", 2).status == "unplaced", "the nodes that a has left are not free"
    assert engine.vacate("a", a.generation).status == engine.decline_step("a", a.generation).status == "preempting"
    obey(engine, "b")
    assert [(event.kind, event.job.id) for event in events if event.job] == [
        ("vacated", "b"),
        ("placed", "a"),
        ("placed", "b"),
    ]
    assert picture(engine) == AFTER and engine.job("a").generation > a.generation
    assert (events[-1].score.moved, events[-1].score.ending) == (2, "finished")


MISHAPS = {
    "decline": (lambda engine: engine.decline_step("b", engine.job("b").generation), (1, 0, 1)),
    "timeout": (lambda engine: engine.advance(300), (0, 1, 1)),
    "cancel": (lambda engine: engine.cancel_plan(), (0, 0, 2)),
    "another plan": (lambda engine: engine.apply_plan(Plan()), (0, 0, 2)),
    "drain": (lambda engine: engine.report_nodes(drained="r1n1"), (0, 0, 2)),
    "pinned": (lambda engine: engine.update_job("b", movable=False), (0, 0, 2)),
    "pinned after vacating": (lambda engine: engine.update_job("a", movable=False), (0, 0, 2)),
    "spares": (lambda engine: engine.update_settings(spares={"policy": "per-rack", "per_rack": 1}), (0, 0, 2)),
}


@pytest.mark.parametrize("restart", [lambda engine: engine, reloaded], ids=["live", "reloaded"])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_if_one_cannot_go_all_keep_their_old_nodes(mishap, restart):
    engine, (happen, counts) = restart(half_done()), MISHAPS[mishap]
    generations, ended = {job.id: job.generation for job in engine.jobs()}, scores(engine)
    happen(engine)
    assert [engine.vacate(job, generations[job]).status for job in "ab"] == ["placed", "placed"]
    assert picture(engine) == BEFORE
    assert (ended[0].moved, ended[0].declined, ended[0].timed_out, ended[0].dropped) == (0, *counts)


@pytest.mark.parametrize(("leaver", "left"), [("a", ["..xx", "ybb."]), ("b", ["aaxx", "y..."])])
def test_a_member_that_ends_calls_it_off(leaver, left):
    engine = half_done()
    engine.release(leaver)
    assert picture(engine) == left and {job.status for job in engine.jobs()} == {"placed"}


def test_a_failed_node_calls_it_off_and_its_job_is_repaired_where_it_was():
    engine = half_done()
    assert [(one.job, one.action) for one in engine.report_nodes(down="r1n1")] == [("b", "swap")]
    assert picture(engine) == ["aaxx", "y!bb"] and engine.job("a").status == "placed"


def test_a_member_that_has_vacated_is_not_evicted_from_nodes_that_it_was_only_promised():
    engine = half_done()
    engine.create_reservation(Reservation(id="v", names="r1n1", start=0, end=100))
    assert (engine.job("a").status, names(engine.job("a"))) == ("placed", [["r0n0", "r0n1"]])
    assert engine.job("b").notice.cause == "reserved"


def test_a_member_that_has_vacated_does_not_time_out_while_another_still_has_grace():
    engine = half_done(jobs={"b": {"grace_s": 900}})
    engine.advance(899)
    obey(engine, "b")
    assert picture(engine) == AFTER


def test_it_starts_whole_and_counts_once_among_the_moves_in_flight():
    engine = racks(*BEFORE, "c.", "d.", defaults={"movable": True}, planning={"moves_in_flight": 2})
    engine.apply_plan(Plan(steps=[A, B, move("c", "r2n0", "r2n1"), move("d", "r3n0", "r3n1")]))
    assert [job.id for job in engine.jobs(status="vacating")] == ["a", "b", "c"]


def test_one_that_costs_more_than_an_hour_allows_is_dropped():
    engine = racks(*BEFORE, defaults={"movable": True}, planning={"cost_per_hour_gpu_s": 4000})
    ended = scores(engine)
    engine.apply_plan(Plan(steps=[A, B]))
    assert picture(engine) == BEFORE and ended[0].dropped == 2


def test_jobs_that_share_a_node_exchange_their_gpus():
    on = {job: {"gpus_per_node": 2, "gpu_indices": [[0, 1]], "movable": True} for job in "ab"}
    engine = racks("a", "b", jobs=on)
    steps = [move("a", "r0n0", "r1n0", gpu_indices=[[1, 2]], exchange=1)]
    engine.apply_plan(Plan(steps=[*steps, move("b", "r1n0", "r0n0", gpu_indices=[[0, 1]], exchange=1)]))
    assert place(engine, "z", gpus=2, exclude="r0n0").status == "unplaced"
    obey(engine := reloaded(engine), "a", "b")
    assert [(one.nodes, one.gpus) for job in engine.jobs() for one in job.slices] == [
        (["r1n0"], [[1, 2]]),
        (["r0n0"], [[0, 1]]),
    ]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([A], 'step 0 .*"r1n1" is not free'),
        ([A, move("b", "r1n[1-2]", "r0n[0-1]", exchange=2)], 'step 0 .*"r1n1" is not free'),
        ([A, move("b", "r1n[1-2]", "r1n[2-3]", exchange=1)], 'step 1 .*"r1n2" would have two owners'),
        ([A, move("y", "r1n0", "r1n3"), B], "step 2 .*must follow one another"),
        ([A, A], "step 1 .*has this job twice"),
        ([A, move("b", "r1n[1-2]", [], exchange=1)], "step 1 .*can't be in exchange 1"),
    ],
)
def test_an_exchange_that_is_not_whole_is_refused(steps, cause):
    engine = racks(*BEFORE, defaults={"movable": True})
    with pytest.raises(InputError, match=cause):
        engine.apply_plan(Plan(steps=steps))
    assert engine.revision == 0


@pytest.mark.parametrize(("used", "cause"), [({"gpus": 3}, "too few GPUs"), ({"cpu": 6}, "too little cpu")])
def test_no_job_takes_anothers_place_on_a_node_whose_outside_use_has_risen_under_that(used, cause):
    engine, steps = racks(".", ".", defaults={"movable": True}), []
    nodes = [Nodes(names=f"r{rack}n0", path=["b0", f"r{rack}"], resources={"cpu": 8}) for rack in (0, 1)]
    engine.update_nodes(nodes)
    for job, here, there in (("a", "r0n0", "r1n0"), ("b", "r1n0", "r0n0")):
        place(engine, job, gpus=2, resources={"cpu": 4}, exclude=there)
        engine.update_job(job, exclude=[])
        steps.append(Step(job=job, cost=1, before=[here], slices=[there], gpu_indices=[[0, 1]], exchange=1))
    engine.update_nodes([replace(nodes[0], used=used)])
    with pytest.raises(InputError, match=f'job "b".*node "r0n0" has {cause}'):
        engine.apply_plan(Plan(steps=steps))
    engine.update_nodes([replace(nodes[0], used={"gpus": 2, "cpu": 4})])
    engine.apply_plan(Plan(steps=steps))
    obey(engine, "a", "b")
    assert names(engine.job("b")) == [["r0n0"]]
