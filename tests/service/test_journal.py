import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from itertools import islice
from pathlib import Path
from random import Random

import grpc
import numpy as np
import pytest
from msgspec.structs import astuple
from support.amend_story import AmendRoleStory
from support.havoc import CLUSTER, Process
from support.pictures import racks, snapshot
from support.programs import eventually
from support.sharing import SharingStory
from support.step_story import StepStory
from support.story import Story

from rackfit.cluster import InputError, Job, Nodes, generate, save
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.cluster.job import Specs
from rackfit.cluster.record import Record
from rackfit.engine import Engine
from rackfit.engine.answers import event_of
from rackfit.engine.events import JobChanged, Mended
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import Client, ServerError, receipts, wire
from rackfit.service.job_history import Past
from rackfit.service.journal import changes, images, values
from rackfit.service.journal.compaction import Compaction
from rackfit.service.journal.places import store_at
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.store import DamagedError
from rackfit.service.journal.writer import Writer
from rackfit.service.receipts import Receipt
from rackfit.service.settings_file import override

VERSION_1 = Path(__file__).with_name("state-version-1")


def crash(client):
    client.process.kill()
    client.process.wait()


def timeless(cluster):
    return {key: value for key, value in snapshot_of(cluster).items() if key != "now"}


def raw(client):
    return SchedulerStub(grpc.insecure_channel(client.address))


def journalled(store, story, steps, history):
    """Runs a story into a store, with an image now and then. Returns what watchers get, and the job history."""
    store.create(images.image_of(story.engine.snapshot()))
    replica, batches, sent = Replica(store, history), [], []
    store.lead("here")
    writer = Writer(store, replica)
    compaction = Compaction(store, replica, writer)
    story.engine.view.listen(batches.append)
    for step in range(steps):
        story.run(1)
        replica.job_history.hear(batches)
        midway, heard = (story.engine.snapshot(), replica.job_history.frozen()), len(batches)
        story.run(1)
        replica.job_history.hear(batches[heard:])
        sent += [wire.event(event_of(event)) for batch in batches for event in batch]
        writer.wait(writer.add(batches, (f"call{step}", Receipt(0, step, writer.seq + 1), b"reply%d" % step)))
        batches.clear()
        if step % 25 == 12:
            compaction.run(*midway, 1, 1)
    return sent, replica.job_history


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *((Story, seed) for seed in range(11)),
        (SharingStory, 12),
        (SharingStory, 13),
        (StepStory, 2),
        (AmendRoleStory, 1),
    ],
)
def test_whatever_happens_is_read_back_exactly(kind, seed, tmp_path):
    story = kind(seed, plans=True, pooled=seed % 2 == 1).as_input()
    first = story.engine.revision
    with store_at(str(tmp_path), serving=True) as store:
        sent, job_history = journalled(store, story, 50, 10_000)
        replica = Replica(store, 10_000)
        assert replica.image_revision > first
        assert replica.job_history.repair_log.repairs == job_history.repair_log.repairs
        replica.state.set_time(story.engine.now)
        check(replica.state)
        assert snapshot_of(replica.state.frozen()) == snapshot_of(story.engine.snapshot())
        assert {r.id: (r.spec, r.order) for r in replica.state.jobs.values()} == {
            r.id: (r.spec, r.order) for r in story.state.jobs.values()
        }
        assert list(replica.history.follow(*replica.history.start(first), lambda: False)) == sent
        assert replica.receipts.find("call7", 7) == b"reply7"
        for job_id in (f"j{i}" for i in range(story.submitted + 1)):
            assert replica.job_history.of(job_id) == job_history.of(job_id)


TENANTS = {f"t{i}": {"quota_gpus": 4, "weight": 2} for i in range(1000)}


def test_a_change_of_one_tenant_among_many_is_a_small_entry_that_reads_in_both_directions():
    engine, batches = racks("...."), []
    override(engine, {"tenants": TENANTS})  # as a call does, which also leaves a note for each
    engine.view.listen(batches.append)
    topology, history = engine.view.state.topology, [engine.view.state.settings]
    for change in ({"tenants": {"t7": {"quota_gpus": {"x": 8}}}}, {"tenants": {"new": {"parent": "t1"}}}):
        override(engine, change)
        history.append(engine.view.state.settings)
    override(engine, {"remove_tenants": ["t9"], "fair_share": {"half_life_s": 60}})
    history.append(engine.view.state.settings)
    texts = [values.dumps(changes.of_batch(one, topology, old)) for one, old in zip(batches, history, strict=False)]
    assert len(texts) == 3 and max(map(len, texts)) < 2000
    for text, old, new in zip(texts, history, history[1:], strict=False):
        (event,) = changes.batch(json.loads(text), topology, old)
        assert (event.settings, list(event.settings.tenants)) == (new, list(new.tenants))
    backwards = changes.batches_backwards(map(json.loads, texts[::-1]), topology, history[-1])
    assert [event.settings for (event,) in backwards] == history[:0:-1]


def test_long_lists_of_nodes_are_kept_as_runs():
    nodes = np.array([*range(500, 900), -1, -1, 7, *range(100)])
    topology = generate(64).topology
    assert (
        values.nodes(topology, json.loads(text := values.dumps(values.of_nodes(topology, nodes)))).tolist()
        == nodes.tolist()
    )
    assert len(text) < 100


@pytest.mark.parametrize("pods", [8, 200_000])
def test_a_job_with_roles_and_its_repair_are_kept_exactly_and_in_little_room(pods):
    cluster, ranks = generate(64), np.arange(pods)
    topology = cluster.topology
    roles = [
        {"name": "head", "pods": 1, "gpus": 0, "resources": {"cpu": "1500m"}, "within": "rack", "exclude": ["x", "y"]},
        {"name": "rank", "pods": pods - 1, "gpus": 1, "min_pods": 1, "layers": [{"level": "node", "size": 1}]},
    ]
    job = Job(id="a", roles=roles, beside={"job": "b", "level": "rack"})
    spec = Specs(topology, cluster.settings).of(job, stored=True)
    nodes, gpus = np.where(ranks == 5, -1, ranks // 4 % 1000), np.where(ranks, ranks % 4, -1)[:, None]
    record = Record(id="a", spec=spec, held=Allocation(nodes, (1,) * pods, gpus, True, np.minimum(ranks, 1)))
    mended = Mended(3, "move", nodes[1:], ("c",), (), gpus[1:], "rank", tuple(range(pods - 1)))
    text = values.dumps(changes.of_batch([JobChanged(1, 0.0, "repaired", record, topology, mended)], topology))
    (event,) = changes.batch(json.loads(text), topology)
    assert (event.record.spec, event.record.spec.given) == (spec, spec.given)
    for read, written in zip(
        (*astuple(event.record.held), *event.mended), (*astuple(record.held), *mended), strict=True
    ):
        assert type(read) is type(written) and np.array_equal(read, written)
    assert len(text) < 1000 + pods // 5


@pytest.mark.parametrize(
    "size",
    [{"nodes": 2, "slice": 1, "gpus_per_node": 3}, {"roles": [{"name": "r", "pods": 2, "gpus": 3, "min_pods": 1}]}],
)
def test_a_notice_whose_nodes_have_all_left_can_be_added_to_after_a_restart(size):
    engine = racks("..")
    engine.place(Job(id="a", **size))
    engine.update_nodes(remove=engine.resize("a", 1).notice.nodes)
    engine = Engine(images.cluster_of(images.image_of(engine.snapshot())))
    engine.place(Job(id="urgent", nodes=1, priority=1))
    assert engine.job("a").notice.nodes == ["r0n0"]


def test_an_image_keeps_what_nodes_have_and_what_is_used_there():
    engine = racks("....")
    engine.update_nodes(
        [
            Nodes(names="r0n1", path=["b0", "r0"], used={"gpus": 1}),
            Nodes(names="c[0-1]", path=["b0", "c"], gpus=0, resources={"cpu": 8, "memory": "1Ti"}, used={"cpu": 0.5}),
        ]
    )
    cluster = engine.snapshot()
    assert images.cluster_of(images.image_of(cluster)).topology.racks == cluster.topology.racks


def test_compaction_keeps_what_watchers_and_retries_need_and_no_more(state):
    story = Story(1).as_input()
    with store_at(state, serving=True) as store:
        store.create(images.image_of(story.engine.snapshot()))
        replica, left_behind, batches = Replica(store, 10), Replica(store, 10), []
        store.lead("here")
        writer = Writer(store, replica)
        story.engine.view.listen(batches.append)
        for step in range(1, 61):
            story.engine.place(Job(id=f"j{step}", nodes=9999), queue=True)
            writer.wait(writer.add(batches, (f"call{step}", Receipt(0, step, step), bytes(5000))))
            batches.clear()
        Compaction(store, replica, writer).run(story.engine.snapshot(), Past(), 21, 41)
        again = Replica(store, 10)
        assert list(again.receipts.calls) == [f"call{step}" for step in range(21, 61)]
        assert list(again.receipts.replies) == [f"call{step}" for step in range(41, 61)]
        assert len(again.history.start(story.engine.revision - 10)[1]) == 10
        with pytest.raises(DamagedError, match="entry 1 is missing"):
            left_behind.catch_up()


def test_receipts_are_dropped_by_age():
    kept = receipts.Receipts()
    kept.keep_all([("old", Receipt(0, 1), b"a"), ("recent", Receipt(100, 2), b"b"), ("new", Receipt(650, 3), b"c")])
    assert (kept.find("old", 1), kept.find("recent", 2)) == (None, b"b")


def test_a_restart_keeps_the_queue_promises_deadlines_and_the_plan(serve, state):
    cluster = snapshot("aaaa", "b...", "c...", "dddd", defaults={"movable": True}, planning={"mode": "off"})
    first = serve(cluster, "--state", state)
    first.apply_plan(first.plan(slots=1, time_limit_s=0))
    first.place(Job(id="urgent", nodes=4, priority=9, exclude="r[1-2]n[0-3]"))
    first.place(Job(id="waits", nodes=16), queue=True)
    before, jobs = timeless(first.snapshot()), {job.id: job for job in first.jobs()}
    assert (jobs["urgent"].status, jobs["waits"].status, bool(before["applying"]["moving"])) == (
        "preempting",
        "queued",
        True,
    )
    crash(first)
    second = serve(cluster, "--state", state)
    assert timeless(second.snapshot()) == before
    (victim,) = jobs["urgent"].preempts
    second.vacate(victim, jobs[victim].generation)
    assert second.job("urgent").status == "placed"


def test_a_deadline_that_passes_while_it_is_down_is_acted_on(serve, state):
    first = serve(snapshot("aaaa", defaults={"grace_s": 0.5}), "--state", state)
    first.place(Job(id="urgent", nodes=4, priority=9))
    crash(first)
    second = serve(None, "--state", state)
    eventually(lambda: second.job("a").notice.stage == "kill")


def test_a_retry_after_a_restart_gets_the_first_answer(serve, state):
    first = serve(CLUSTER, "--state", state)
    place, release = (
        pb.PlaceRequest(job=pb.Job(id="a", nodes=4), request_id="1"),
        pb.ReleaseRequest(id="b", request_id="2"),
    )
    answer = raw(first).Place(place)
    assert not raw(first).Release(release).released
    first.release("a")
    first.place(Job(id="b", nodes=4))
    crash(first)
    second = serve(None, "--state", state)
    assert raw(second).Place(place) == answer
    assert not raw(second).Release(release).released
    assert [job.id for job in second.jobs()] == ["b"]


def test_a_watch_resumes_across_images_and_changes_of_nodes(serve, state):
    first = serve(CLUSTER, "--state", state)
    first.place(Job(id="early", nodes=4))
    first.update_nodes([Nodes(names="a[0-3]", path=["a", "a"])])
    for _ in range(3):
        first.release_batch(
            job.id for job in first.place_batch([Job(id=f"j{i}", nodes=999) for i in range(1000)], queue=True)
        )
    last = first.place(Job(id="late", nodes=4)).revision
    heard = list(islice(first.watch(0), last))
    with store_at(state, serving=False) as store:
        eventually(lambda: store.read()[0].revision > 5000)
    crash(first)
    assert list(islice(serve(None, "--state", state).watch(0), last)) == heard


def test_settings_come_from_the_file_at_each_start_and_jobs_from_the_store(serve, state):
    first = serve(CLUSTER, "--state", state)
    first.place(Job(id="a", nodes=4, tenant="t"))
    crash(first)
    second = serve(
        CLUSTER | {"spares": {"policy": "none"}, "tenants": {"t": {"quota_gpus": 16}}, "slice": 2}, "--state", state
    )
    crash(second)
    document = snapshot_of(serve(None, "--state", state).snapshot())
    assert (document["spares"], document["slice"], document.get("pools")) == ({"policy": "none"}, 4, None)
    assert ([job["id"] for job in document["jobs"]], document["tenants"]) == (["a"], {"t": {"quota_gpus": 16}})


def test_a_second_server_on_a_directory_is_refused(serve, rackfit, tmp_path):
    first = serve(CLUSTER, "--state", tmp_path / "state")
    assert "another rackfit server" in rackfit("serve", "--listen", "0", "--state", "state", exits=2).stderr
    assert first.place(Job(id="a", nodes=4)).status == "placed"


def test_a_backup_of_a_running_server_restores_to_either_store(serve, rackfit, state, tmp_path, postgres):
    first = serve(CLUSTER, "--state", state)
    request = pb.PlaceRequest(job=pb.Job(id="a", nodes=8), request_id="1")
    answer, before = raw(first).Place(request), timeless(first.snapshot())
    rackfit("backup", state, "copy")
    latest = first.place(Job(id="b", nodes=4))
    place = str(tmp_path / "new") if "://" in state else postgres.new_database()
    rackfit("restore", "copy", place)
    assert "state here already" in rackfit("restore", "copy", place, exits=2).stderr
    second = serve(None, "--state", place)
    assert timeless(second.snapshot()) | {"revision": 0} == before | {"revision": 0}
    assert raw(second).Place(request) == answer
    assert second.place(Job(id="b", nodes=4)).generation > latest.generation
    with pytest.raises(ServerError, match="Take a snapshot"):
        second.watch(latest.revision)


def files_of(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as database, database:
        database.execute(statement)


def overwrite(path, start, data):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


DAMAGE = {
    "newer": (lambda d: sql(d, "UPDATE rackfit_meta SET version = 99"), "version 99.*newer rackfit"),
    "emptied": (lambda d: (d / "journal.sqlite").write_bytes(b""), "is empty"),
    "overwritten": (lambda d: [path.write_text("notes " * 999) for path in d.iterdir()], "not a database"),
    "no journal": (lambda d: (d / "journal.sqlite").unlink(), "journal.sqlite is missing"),
    "no log": (lambda d: (d / "journal.sqlite-wal").unlink(), "had reached entry"),
    "torn log": (lambda d: overwrite(d / "journal.sqlite-wal", 9000, b"\xff" * 9), "had reached entry"),
    "entry gone": (lambda d: sql(d, "DELETE FROM rackfit_entries WHERE seq = 3"), "entry 3 is missing"),
    "entry changed": (lambda d: sql(d, "UPDATE rackfit_entries SET events = receipts WHERE seq = 3"), "damaged"),
    "image changed": (lambda d: sql(d, "UPDATE rackfit_image SET jobs = substr(jobs, 2)"), "fails its checksum"),
}


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    save(generate(8), folder / "cluster")
    with Process(folder / "cluster", "--state", folder / "state") as server, Client(server.address) as client:
        for i in range(6):
            client.place(Job(id=f"j{i}", nodes=4))
    return folder / "state"


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_or_newer_directory_is_refused_and_left_untouched(name, crashed, tmp_path):
    harm, cause = DAMAGE[name]
    harm(folder := shutil.copytree(crashed, tmp_path / "state"))
    before = files_of(folder)
    with pytest.raises(InputError, match=f"state: .*{cause}"), store_at(str(folder), serving=True) as store:
        assert not store.is_empty()
        Replica(store, 10)
    assert files_of(folder) == before


def test_no_flipped_byte_gives_a_wrong_state(crashed, tmp_path):
    def read(folder):
        with store_at(str(folder), serving=True) as store:
            return snapshot_of(Replica(store, 10).state.frozen())

    sql(whole := shutil.copytree(crashed, tmp_path / "whole"), "VACUUM")
    right, data, refused = read(whole), (whole / "journal.sqlite").read_bytes(), 0
    for place in Random(0).sample([i for i, byte in enumerate(data) if byte], 300):
        (whole / "journal.sqlite").write_bytes(data[:place] + bytes([data[place] ^ 0x11]) + data[place + 1 :])
        try:
            assert read(whole) == right
        except InputError:
            refused += 1
    assert refused > 150


def test_the_command_names_the_damage(crashed, rackfit, tmp_path):
    DAMAGE["newer"][0](shutil.copytree(crashed, tmp_path / "state"))
    for command in (["serve", "--listen", "0", "--state", "state"], ["backup", "state", "copy"]):
        assert "state: it is of version 99" in rackfit(*command, exits=2).stderr


def test_a_directory_of_version_1_opens(tmp_path):
    """Never write these files again: every later release must read them."""
    expected = json.loads((VERSION_1 / "expected.json").read_text())
    with store_at(str(shutil.copytree(VERSION_1, tmp_path / "state")), serving=True) as store:
        replica = Replica(store, 10_000)
        events = replica.history.follow(*replica.history.start(expected["first"]), lambda: False)
        heard = [
            [event.kind, event.job.id, [list(one.nodes) for one in event.job.slices]]
            for event in map(pb.Event.FromString, events)
        ]
    check(replica.state)
    assert json.loads(json.dumps(snapshot_of(replica.state.frozen()))) == expected["snapshot"]
    assert heard == expected["events"]
    assert replica.receipts.find("call7", 7) == b"reply7"
