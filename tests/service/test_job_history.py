from contextlib import ExitStack, contextmanager

import pytest
from support.pictures import obey, place, racks
from support.programs import eventually
from support.role_story import RoleStory
from support.story import Story

from rackfit.cluster import Job
from rackfit.service.job_history import MAX_LISTED, MAX_MILESTONES, JobHistory, Room
from rackfit.service.journal import pasts
from rackfit.service.journal.backup import backup, restore
from rackfit.service.journal.places import store_at
from rackfit.service.keeper import Keeper, Term
from rackfit.service.leadership import Leadership
from rackfit.solver import defrag


class Recorder:
    def __init__(self, engine, room=None):
        self._history, self._batches = JobHistory(engine.snapshot(), room=room), []
        engine.view.listen(self._batches.append)

    @property
    def history(self):
        self._history.hear(self._batches)
        self._batches.clear()
        return self._history

    def told(self, job_id):
        return [(one.kind, one.nodes, one.detail) for one in self.history.of(job_id)]


def test_it_tells_who_preempted_a_job_and_when_also_after_both_have_ended():
    engine = racks("....")
    recorder = Recorder(engine)
    place(engine, "low", 4, tenant="ours")
    engine.advance(10)
    place(engine, "high", 4, priority=1, tenant="theirs")
    engine.advance(15)
    obey(engine, "low")
    engine.advance(20)
    engine.release("high")
    engine.advance(30)
    engine.release("low")
    assert recorder.history.of("low") == [
        (0, "submitted", "ours", 0, "asks for 4 nodes", "", None),
        (0, "placed", "ours", 4, "on 4 nodes", "", None),
        (10, "preempted", "ours", 0, "must leave 4 nodes", "high", "theirs"),
        (15, "vacated", "ours", 0, "it queues again", "", None),
        (20, "placed", "ours", 4, "on 4 nodes", "", None),
        (30, "ended", "ours", 0, "", "", None),
    ]
    times = [(one.at, one.kind) for one in recorder.history.of("high")]
    assert times == [(10, "submitted"), (10, "preempting"), (15, "placed"), (20, "ended")]
    assert recorder.history.of("other") == []


def test_it_tells_of_repairs_sizes_and_priorities_but_not_of_checkpoints():
    engine = racks(".....", ".....")
    recorder = Recorder(engine)
    engine.report_nodes(down=place(engine, "a", 4).slices[0].nodes[:1])
    engine.resize("a", 8)
    engine.update_job("a", checkpoint_at=0)
    engine.update_job("a", priority=3)
    engine.resize("a", 4)
    obey(engine, "a")
    assert recorder.told("a")[2:] == [
        ("repaired", 4, "swap"),
        ("resized", 8, "from 4 to 8 nodes"),
        ("updated", 8, "priority from 0 to 3"),
        ("resized", 4, "from 8 to 4 nodes"),
        ("vacated", 4, ""),
    ]


def test_a_job_from_a_snapshot_has_its_beginning_and_its_move_by_a_plan():
    engine = racks("a...", "bb..", defaults={"movable": True})
    recorder = Recorder(engine)
    engine.apply_plan(defrag(engine.snapshot(), slots=1, time_limit_s=0))
    obey(engine, "a")
    assert [kind for kind, _, _ in recorder.told("a")] == ["submitted", "placed", "moving", "moved"]
    assert recorder.told("b") == [("submitted", 0, "asks for 2 nodes"), ("placed", 2, "on 2 nodes")]


@pytest.mark.parametrize("kind", [Story, RoleStory])
@pytest.mark.parametrize("seed", range(4))
def test_the_last_milestone_always_agrees_with_the_job_and_names_the_preemptors_tenant(kind, seed):
    story, tenants = kind(seed, quotas=0).as_input(), {}
    recorder = Recorder(story.engine)
    for _ in range(100):
        story.run(1)
        tenants |= {record.id: record.spec.tenant for record in story.state.jobs.values()}
        for job_id in tenants:
            record, told = story.state.jobs.get(job_id), recorder.history.of(job_id)
            assert (told[0].kind, told[-1].kind == "ended") == ("submitted", record is None)
            assert told[-1].nodes == (len(record.held.nodes) if record and record.held else 0)
            assert [one.at for one in told] == sorted(one.at for one in told)
            assert all(one.by_tenant == tenants.get(one.by) for one in told)


def test_a_long_life_keeps_its_start_and_its_latest_and_counts_the_rest():
    engine = racks("a...")
    recorder = Recorder(engine)
    for priority in range(1, 201):
        engine.update_job("a", priority=priority)
    told = recorder.told("a")
    assert (len(told), told[0][0], told[-1][2]) == (MAX_MILESTONES, "submitted", "priority from 199 to 200")
    assert told[4] == ("omitted", 1, f"{202 - (MAX_MILESTONES - 1)} entries until then were not kept")


@pytest.mark.parametrize("room", [Room(pages=3, page_jobs=10), Room(pages=3, page_bytes=1500)])
def test_ended_jobs_are_forgotten_oldest_first_and_running_ones_never(room):
    engine = racks("a...")
    recorder = Recorder(engine, room)
    for i in range(200):
        engine.release(place(engine, f"j{i}", 1).id)
    known = [i for i in range(200) if recorder.told(f"j{i}")]
    assert known == list(range(200 - len(known), 200)) and 25 <= len(known) < 45
    assert recorder.told("a")
    past = pasts.past(pasts.of_past(recorder.history.frozen(), lambda: None))
    again = JobHistory(engine.snapshot(), past, room)
    assert all(again.of(f"j{i}") == recorder.history.of(f"j{i}") for i in range(200))


def test_jobs_that_had_one_id_are_listed_in_turn_up_to_a_limit():
    engine = racks("....")
    recorder = Recorder(engine, Room(page_bytes=5000))
    for i in range(500):
        engine.release(place(engine, "again", 1, tenant=f"t{i}").id)
    tenants = [one.tenant for one in recorder.history.of("again")]
    assert tenants == [f"t{i}" for i in range(500) for _ in range(3)][-MAX_LISTED:]


def preempt_and_end(keeper, victim):
    keeper.run(lambda engine: place(engine, victim, 4, tenant="ours"))
    keeper.run(lambda engine: place(engine, "high", 4, priority=1, tenant="theirs"))
    keeper.run(lambda engine: engine.release_batch([victim, "high"]))
    told = keeper.job_history(victim)
    assert [(one.kind, one.by_tenant) for one in told[2:]] == [("preempted", "theirs"), ("ended", None)]
    return told


def test_a_server_without_a_store_has_one():
    keeper = Keeper()
    keeper.serve(Term.in_memory(racks("....").snapshot(), 10))
    assert preempt_and_end(keeper, "low")


@contextmanager
def serving(state):
    with store_at(state, serving=True) as store:
        keeper, leadership = Keeper(), Leadership(store, racks("....").snapshot(), 10)
        leadership.start(keeper, "here")
        try:
            yield keeper, store
        finally:
            leadership.stop()


def test_it_survives_compaction_a_restart_and_a_backup(state, tmp_path):
    with serving(state) as (keeper, store):
        preempt_and_end(keeper, "early")
        keeper.run(lambda engine: place(engine, "waits", 9, queue=True))
        keeper.run(lambda engine: engine.update_job("waits", priority=-1))
        jobs = [Job(id=f"j{i}", nodes=9) for i in range(3500)]
        keeper.run(lambda engine: engine.release_batch([job.id for job in engine.place_batch(jobs, queue=True)]))
        eventually(lambda: store.read()[1][0].seq > 5)
        preempt_and_end(keeper, "late")
        before = {job_id: keeper.job_history(job_id) for job_id in ("early", "waits", "j0", "j3499", "late", "high")}
    assert all(before.values())
    backup(state, tmp_path / "copy")
    restore(tmp_path / "copy", str(tmp_path / "restored"))
    for where in (state, str(tmp_path / "restored")):
        with serving(where) as (keeper, _):
            assert {job_id: keeper.job_history(job_id) for job_id in before} == before


def test_a_follower_has_it_when_it_takes_the_lead(postgres):
    state = postgres.new_database()
    with ExitStack() as first:
        leader, _ = first.enter_context(serving(state))
        with serving(state) as (follower, _):
            told = preempt_and_end(leader, "low")
            first.close()
            eventually(lambda: follower.current)
            assert follower.job_history("low") == told
