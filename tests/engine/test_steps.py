"""Steps other than a plain move onto free nodes, and what is said when a plan ends."""

import pytest
from support.pictures import move, names, obey, picture, place, racks, reloaded, scores, snapshot

from rackfit.cluster import InputError, Job, Plan, Reservation
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine

R0 = [("b0", "r0")]
MOVABLE = {"movable": True}
ELASTIC = {"slice": 2, "min_nodes": 2}


def test_an_evicted_borrower_comes_back_neither_to_the_cleared_rack_nor_to_a_later_steps_nodes():
    engine = racks("ba..", "xxx.", jobs={"a": MOVABLE, "b": {"borrow": True}}, planning={"moves_in_flight": 1})
    place(engine, "w", 4, queue=True, may_preempt=False)
    steps = [move("b", "r0n0", [], clears=R0), move("a", "r0n1", "r1n3", clears=R0)]
    engine.apply_plan(Plan(steps=steps, for_jobs=["w"]))
    told = engine.job("b")
    assert (told.notice.cause, told.notice.nodes, told.slices) == ("reclaimed", ["r0n0"], ())
    assert engine.decline_step("b", told.generation).status == "vacating"
    obey(engine, "b", "a")
    assert picture(engine) == ["wwww", "xxxa"] and engine.job("b").status == "queued"


def test_a_borrower_does_not_take_the_nodes_of_a_step_that_waits():
    engine = racks("ba..", "xxx.", jobs={"a": MOVABLE | {"saves_on_notice": False}, "b": {"borrow": True}}, now=50)
    engine.advance(60)
    engine.apply_plan(Plan(steps=[move("b", "r0n0", [], clears=R0), move("a", "r0n1", "r1n3", clears=R0)]))
    obey(engine, "b")
    assert picture(engine) == [".a..", "xxx."]


def test_a_shrunk_job_gets_todays_notice_and_grows_again_only_after_the_plan():
    engine = racks("eea.", "ee.x", jobs={"e": ELASTIC}, defaults=MOVABLE, planning={"moves_in_flight": 1})
    place(engine, "w", 4, queue=True)
    shrink = move("e", ["r0n[0-1]", "r1n[0-1]"], ["r1n[0-1]"], clears=R0)
    engine.apply_plan(Plan(steps=[shrink, move("a", "r0n2", "r1n2", clears=R0)], for_jobs=["w"]))
    told = engine.job("e")
    assert (told.notice.cause, told.notice.nodes, names(told)) == ("shrunk", ["r0n0", "r0n1"], [["r1n0", "r1n1"]])
    obey(engine, "e", "a")
    assert picture(engine) == ["wwww", "eeax"]
    engine.release("w")
    assert picture(engine) == ["ee..", "eeax"]


def test_an_eviction_stands_when_the_plan_is_cancelled_and_times_out_when_it_is_never_answered():
    for stop, counts in ((Engine.cancel_plan, (0, 1)), (lambda engine: engine.advance(71), (1, 0))):
        engine = racks("b...", jobs={"b": {"borrow": True}})
        ended = scores(engine)
        engine.apply_plan(Plan(steps=[move("b", "r0n0", [])]))
        engine.advance(10)
        stop(engine)
        assert engine.job("b").notice.cause == "reclaimed" and (ended[0].timed_out, ended[0].dropped) == counts


CHAIN = [move("b", "r1n[2-3]", "r2n[2-3]", clears=R0), move("a", "r0n[0-1]", "r1n[2-3]", clears=R0)]


def test_a_step_waits_for_the_one_that_frees_its_nodes_while_others_go_ahead():
    engine = racks("aa..", "xxbb", "yy..", "c.", defaults=MOVABLE)
    engine.apply_plan(Plan(steps=[*CHAIN, move("c", "r3n0", "r3n1")]))
    assert [job.id for job in engine.jobs(status="vacating")] == ["b", "c"]
    place(engine, "z", 2, queue=True)
    obey(engine, "b", "a")
    assert picture(engine)[:3] == ["zz..", "xxaa", "yybb"]


def test_a_step_goes_with_the_one_that_was_to_free_its_nodes():
    engine, events = racks("aa..", "xxbb", "yy..", defaults=MOVABLE), []
    engine.subscribe(events.append)
    engine.apply_plan(Plan(steps=CHAIN, slice=4, slots_after=1))
    engine.decline_step("b", engine.job("b").generation)
    assert [event.detail for event in events[-3:]] == [
        'job "b": declined',
        'job "a": impossible without the move of "b"',
        "nothing moved: 0 of 2 steps moved, 1 declined, 1 dropped; slots of 4: 0 before, 1 promised, 0 in the end",
    ]


def test_a_job_that_moves_twice_rests_in_between():
    engine = racks("a..", defaults=MOVABLE, planning={"move_interval_s": 100})
    engine.apply_plan(Plan(steps=[move("a", "r0n0", "r0n1"), move("a", "r0n1", "r0n2")]))
    obey(engine, "a")
    engine.advance(99)
    assert not engine.job("a").notice
    engine.advance(100)
    obey(engine, "a")
    assert picture(engine) == ["..a"]


def test_a_gang_goes_to_another_block_only_whole():
    engine = racks("gg", "gg", "|", "..", "..", jobs={"g": MOVABLE | {"slice": 2, "within": "block"}})
    before = ["r0n[0-1]", "r1n[0-1]"]
    with pytest.raises(InputError, match="would not sit in one block"):
        engine.apply_plan(Plan(steps=[move("g", before, ["r0n[0-1]", "r2n[0-1]"])]))
    engine.apply_plan(Plan(steps=[move("g", before, ["r2n[0-1]", "r3n[0-1]"])]))
    obey(engine, "g")
    assert picture(engine) == ["..", "..", "gg", "gg"]


def with_pods():
    document = snapshot("..", "..", defaults=MOVABLE)
    document["nodes"] = [entry | {"resources": {"cpu": 8}} for entry in document["nodes"]]
    engine = Engine(read_snapshot(document))
    head = {"name": "head", "pods": 1, "gpus": 0, "resources": {"cpu": 2}}
    workers = {"name": "worker", "pods": 2, "gpus": 2, "resources": {"cpu": 3}, "within": "rack"}
    assert engine.place(Job(id="p", roles=[head, workers])).roles == {"head": ["r0n0"], "worker": ["r0n0"] * 2}
    return engine


def pods_to(head, workers):
    return Plan(steps=[move("p", ["r0n0", "r0n0,r0n0"], [head, workers], gpu_indices=[[], [0, 1], [2, 3]])])


def test_a_job_with_roles_is_told_which_pods_stop_and_where_each_goes():
    engine = with_pods()
    engine.apply_plan(pods_to("r0n0", "r1n[0-1]"))
    notice = (engine := reloaded(engine)).job("p").notice
    assert notice.roles == {"head": [], "worker": ["r0n0", "r0n0"]}
    assert notice.moves_to_roles == {"head": ["r0n0"], "worker": ["r1n0", "r1n1"]}
    assert [node.idle["cpu"] for node in engine.nodes()] == ["0", "8", "5", "5"]
    obey(engine, "p")
    assert (engine.job("p").roles, engine.job("p").role_gpus) == (notice.moves_to_roles, notice.moves_to_role_gpus)
    assert [node.idle["cpu"] for node in engine.nodes()] == ["6", "8", "5", "5"]


def test_a_step_heeds_cpu_and_a_roles_domain():
    engine = with_pods()
    engine.place(
        Job(id="hog", roles=[{"name": "x", "pods": 1, "gpus": 0, "resources": {"cpu": 6}}], exclude="r0n[0-1],r1n1")
    )
    for workers, cause in (
        ("r1n[0-1]", '"r1n0" has too little cpu'),
        ("r0n1,r1n1", '"worker" would not sit in one rack'),
    ):
        with pytest.raises(InputError, match=cause):
            engine.apply_plan(pods_to("r0n0", workers))


def test_a_step_heeds_reservations_and_limits():
    jobs = {"a": {"exclusive": True, "tenant": "t"}}
    engine = racks("a.", "..", "....", jobs=jobs, defaults=MOVABLE, tenants={"t": {"limit_gpus": 8}})
    engine.create_reservation(Reservation(id="v", names="r1n0", start=20, end=100))
    for node, cause in (("r1n0", '"r1n0" is reserved'), ("r2n0", 'tenant "t" over its limit')):
        with pytest.raises(InputError, match=cause):
            engine.apply_plan(Plan(steps=[move("a", "r0n0", node)]))


@pytest.mark.parametrize(
    ("job", "after", "cause"),
    [
        ({}, [], "it is no borrower"),
        ({"slice": 2}, ["r0n[0-1]"], "it is at its least size"),
        (ELASTIC | {"preemptible": False}, ["r0n[0-1]"], "it is not preemptible"),
        (ELASTIC | {"movable": False}, ["r0n[0-1]"], "it is not movable"),
        (ELASTIC, ["r0n[2-3]"], "keep the rest as they are"),
        (ELASTIC, ["r0n0"], "leave out whole slices"),
    ],
)
def test_an_eviction_or_a_shrink_that_is_not_allowed_is_refused(job, after, cause):
    engine = racks("ee..", "ee..", jobs={"e": job}, defaults=MOVABLE)
    with pytest.raises(InputError, match=f"step 0 .*{cause}"):
        engine.apply_plan(Plan(steps=[move("e", ["r0n[0-1]", "r1n[0-1]"], after)]))
    assert engine.revision == 0


def waiting(checkpoint_at, wait_s=100):
    job = MOVABLE | {"saves_on_notice": False, "started_at": 0, "checkpoint_at": checkpoint_at}
    engine = racks("a.", jobs={"a": job}, now=1000, planning={"checkpoint_wait_s": wait_s})
    engine.apply_plan(Plan(steps=[move("a", "r0n0", "r0n1")]))
    return reloaded(engine)


def test_a_job_that_cannot_save_on_notice_is_moved_at_its_next_checkpoint():
    engine = waiting(950)
    engine.advance(1050)
    assert not engine.update_job("a", checkpoint_at=990).notice, "that one is from before the wait"
    assert engine.next_deadline() == 1100
    assert engine.update_job("a", checkpoint_at=1050).notice.cause == "plan"
    assert waiting(950, wait_s=0).job("a").notice


def test_when_no_checkpoint_comes_only_a_job_that_had_long_had_none_is_moved():
    recent, long_ago = waiting(950), waiting(800)
    ended = scores(recent)
    for engine in (recent, long_ago):
        engine.advance(1100)
    assert (recent.job("a").notice, ended[0].timed_out, long_ago.job("a").notice.cause) == (None, 1, "plan")


def test_the_score_counts_slots_that_the_queue_took_before_the_end_and_survives_a_reload():
    engine = racks("a...", "b...", "c...", "x...", defaults=MOVABLE)
    steps = [move(job, f"r{i}n0", f"r3n{i + 1}", clears=[("b0", f"r{i}")]) for i, job in enumerate("abc")]
    engine.apply_plan(Plan(steps=steps, slice=4, slots_after=3))
    place(engine, "w", 4, queue=True)
    obey(engine, "a")
    assert picture(engine)[0] == "wwww"
    engine.decline_step("b", engine.job("b").generation)
    ended = scores(engine := reloaded(engine))
    engine.advance(300)
    said = "partly done: 1 of 3 steps moved, 1 declined, 1 timed out; slots of 4: 0 before, 3 promised, 1 in the end"
    assert ended[0].in_words() == said and reloaded(engine).snapshot().last_plan == ended[0]


def draining():
    engine, paths = racks("a.", "b.", "..", defaults=MOVABLE), [("b0", "r0"), ("b0", "r1")]
    engine.apply_plan(Plan(steps=[move("a", "r0n0", "r2n0"), move("b", "r1n0", "r2n1")], empties=paths))
    place(engine, "w", 1, queue=True)
    obey(engine, "a")
    return reloaded(engine)


def test_the_racks_that_a_plan_empties_are_drained_before_the_queue_can_have_them():
    ended = scores(engine := draining())
    engine.decline_step("b", engine.job("b").generation)
    assert picture(engine) == ["--", "b-", "aw"]
    assert ended[0].in_words().endswith("; 2 racks drained, 1 empty")


def test_a_plan_that_is_cancelled_drains_nothing_and_one_with_an_unknown_rack_is_refused():
    ended = scores(engine := draining())
    engine.cancel_plan()
    assert not engine.nodes(unhealthy=True) and ended[0].racks_drained == 0
    with pytest.raises(InputError, match=r'empties\[0\]: there is no rack "b0/r9"'):
        engine.apply_plan(Plan(empties=[("b0", "r9")]))
