"""Stored state of every version opens, and only a leader raises its version. Never write these fixtures again."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import get_args

import psycopg
import pytest
from support.programs import eventually

from rackfit.cluster import Job, Nodes
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.engine.events import Change
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import ServerError
from rackfit.service.journal.backup import REVISION_LEAP
from rackfit.service.journal.places import store_at
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.store import VERSION

HERE = Path(__file__).parent
BACKUP_1 = HERE / "backup-version-1"  # of state-version-1, by the first release
POSTGRES_TABLES = """
    CREATE TABLE rackfit_meta (version INTEGER NOT NULL, epoch BIGINT NOT NULL, leader TEXT NOT NULL);
    CREATE TABLE rackfit_image (revision BIGINT NOT NULL, racks BYTEA NOT NULL, jobs BYTEA NOT NULL);
    CREATE TABLE rackfit_entries
        (seq BIGINT PRIMARY KEY, revision BIGINT NOT NULL, events BYTEA, receipts BYTEA, replies BYTEA)
"""  # as versions 1 and 2 make them
TOO_NEW = f"it is of version {VERSION + 1}, and this release reads up to version {VERSION}. Use a newer rackfit."


def expected(version):
    return json.loads((HERE / f"state-version-{version}" / "expected.json").read_text())


def fill(state, fixture):
    """Both stores hold the same rows, so a directory's can stand for PostgreSQL's."""
    if "://" not in state:
        shutil.copytree(HERE / fixture, state)
        return
    source = sqlite3.connect(f"{(HERE / fixture / 'journal.sqlite').as_uri()}?immutable=1", uri=True)
    with closing(source), psycopg.connect(state) as database:
        database.execute(POSTGRES_TABLES)
        for table in ("rackfit_meta", "rackfit_image", "rackfit_entries"):
            for row in source.execute(f"SELECT * FROM {table}"):
                database.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)


def sql(state, statement):
    """Returns the first value of the answer, if there is one."""
    database = psycopg.connect(state) if "://" in state else sqlite3.connect(Path(state, "journal.sqlite"))
    with closing(database):
        cursor = database.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        database.commit()
    return rows[0][0] if rows else None


def version_of(state):
    return sql(state, "SELECT version FROM rackfit_meta")


def document(cluster):
    return json.loads(json.dumps(snapshot_of(cluster)))


def timeless(cluster):
    """What tenants have lent grows with the time."""
    return {key: value for key, value in document(cluster).items() if key not in ("now", "tenants")}


def brief(event):
    job = event.job
    return [event.kind, job.id, [list(one.nodes) for one in job.slices]] if job else [event.kind, "", []]


def check_whole(state, wanted):
    with store_at(state, serving=False) as store:
        replica = Replica(store, 10_000)
        events = replica.history.follow(*replica.history.start(wanted["first"]), lambda: False)
        assert [brief(pb.Event.FromString(event)) for event in events] == wanted["events"]
    check(replica.state)
    assert document(replica.state.frozen()) == wanted["snapshot"]
    assert replica.receipts.find("call7", 7) == b"reply7"


def crash(client):
    client.process.kill()
    client.process.wait()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_each_version_opens_whole_in_either_store(state, version):
    fill(state, f"state-version-{version}")
    check_whole(state, expected(version))
    assert version_of(state) == version


def test_the_latest_fixture_has_every_kind_of_entry(tmp_path):
    """A new kind of event is a new format, which an earlier release must refuse."""
    fill(state := str(tmp_path / "state"), f"state-version-{VERSION}")
    with store_at(state, serving=False) as store:
        replica = Replica(store, 10_000)
        events = replica.history.start(expected(VERSION)["first"])[1]
    assert {type(event) for event in events} == set(get_args(Change))
    assert any(getattr(event, "mended", None) for event in events)


def test_a_backup_of_version_1_restores_whole_as_the_latest_version(state, rackfit, tmp_path):
    rackfit("restore", shutil.copy(BACKUP_1, tmp_path / "backup"), state)
    wanted = expected(1)["snapshot"]
    with store_at(state, serving=False) as store:
        replica = Replica(store, 10)
    assert document(replica.state.frozen()) == wanted | {"revision": wanted["revision"] + REVISION_LEAP}
    assert replica.receipts.find("call7", 7) == b"reply7"
    assert version_of(state) == VERSION
    assert (tmp_path / "backup").read_bytes() == BACKUP_1.read_bytes()


def change_nodes_and_repair(client):
    """The new rack sorts first, so every other node changes its place. It has room for the queue too."""
    path = ["a"] * len(client.snapshot().topology.levels)
    client.update_nodes([Nodes(names="a[0-199]", path=path, gpu_type="new")])
    job = client.place(Job(id="new", nodes=2, slice=2, gpu_type="new", priority=99, may_preempt=False))
    (repair,) = (one for one in client.report_nodes(down=job.slices[0].nodes[:1]) if one.job == "new")
    assert repair.nodes != job.slices[0].nodes
    client.update_nodes([Nodes(names="r0n1", path=path, gpu_type="other")], remove="r0n0")


@pytest.mark.parametrize("fixture", ["state-version-1", "state-version-1-extremes"])
def test_entries_of_both_versions_give_the_same_state_and_events_after_a_restart(serve, state, fixture):
    fill(state, fixture)
    is_story = fixture == "state-version-1"
    start, old_events = (expected(1)["first"], expected(1)["events"]) if is_story else (0, [])
    old_image = sql(state, "SELECT jobs FROM rackfit_image")
    first = serve(None, "--state", state, "--planner", "off")
    assert version_of(state) == VERSION
    change_nodes_and_repair(first)
    before = timeless(first.snapshot())
    heard = list(islice(first.watch(start), before["revision"] - start))
    assert list(map(brief, heard[: len(old_events)])) == old_events
    crash(first)
    assert sql(state, "SELECT jobs FROM rackfit_image") == old_image

    second = serve(None, "--state", state)
    assert timeless(second.snapshot()) == before
    assert list(islice(second.watch(start), len(heard))) == heard


def test_events_of_version_1_are_still_served_from_behind_a_new_image(serve, state):
    fill(state, "state-version-1")
    start, old_events = expected(1)["first"], expected(1)["events"]
    first = serve(None, "--state", state, "--planner", "off")
    change_nodes_and_repair(first)
    heard = list(islice(first.watch(start), first.snapshot().revision - start))
    for _ in range(3):
        jobs = [Job(id=f"many{i}", nodes=999) for i in range(1000)]
        first.release_batch(job.id for job in first.place_batch(jobs, queue=True))
    eventually(lambda: sql(state, "SELECT revision FROM rackfit_image") > heard[-1].revision)
    crash(first)
    again = list(islice(serve(None, "--state", state).watch(start), len(heard)))
    assert again == heard
    assert list(map(brief, again[: len(old_events)])) == old_events


def test_the_version_is_raised_before_the_first_entry_is_written(serve, tmp_path):
    fill(state := str(tmp_path / "state"), "state-version-1")
    note = "INSERT INTO seen SELECT version FROM rackfit_meta"
    sql(state, "CREATE TABLE seen (version INTEGER)")
    sql(state, f"CREATE TRIGGER noting BEFORE INSERT ON rackfit_entries BEGIN {note}; END")
    serve(None, "--state", state, "--planner", "off")
    assert sql(state, "SELECT min(version) FROM seen") == VERSION


def test_a_backup_leaves_the_version_alone(state, rackfit, tmp_path):
    fill(state, "state-version-1")
    rackfit("backup", state, "copy")
    assert version_of(state) == 1
    with store_at(str(tmp_path / "copy"), serving=False) as store:
        assert document(Replica(store, 10).state.frozen()) == expected(1)["snapshot"]


def test_a_follower_raises_the_version_only_when_it_takes_the_lead(serve, postgres):
    fill(state := postgres.new_database(), "state-version-1")
    with store_at(state, serving=True) as leader:
        assert leader.lead("old") is None
        follower = serve(None, "--state", state, client={"retry_s": 0})
        with pytest.raises(ServerError, match="follower; the leader is old"):
            follower.jobs()
        assert version_of(state) == 1
    eventually(lambda: version_of(state) == VERSION)


KILLED_AFTER_UPGRADING = """
import os, signal, sys
from rackfit.service.journal.places import store_at

with store_at(sys.argv[1], serving=True) as store:
    assert store.lead("here") is None
    store.upgrade()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_kill_just_after_the_version_is_raised_loses_nothing(serve, state):
    fill(state, "state-version-1")
    assert subprocess.run([sys.executable, "-P", "-c", KILLED_AFTER_UPGRADING, state]).returncode == -signal.SIGKILL
    wanted = expected(1)
    check_whole(state, wanted)
    client = serve(None, "--state", state)
    assert [job.id for job in client.jobs()] == [job["id"] for job in wanted["snapshot"]["jobs"]]
    assert version_of(state) == VERSION


def test_tables_and_backups_of_a_later_version_are_refused_and_left_alone(postgres, rackfit, tmp_path):
    fill(state := postgres.new_database(), f"state-version-{VERSION}")
    fill(folder := str(tmp_path / "later"), f"state-version-{VERSION}")
    for place in (state, folder):
        sql(place, f"UPDATE rackfit_meta SET version = {VERSION + 1}")
    epoch = sql(state, "SELECT epoch FROM rackfit_meta")
    assert TOO_NEW in rackfit("serve", "--listen", "0", "--state", state, exits=2).stderr
    assert TOO_NEW in rackfit("backup", state, "copy", exits=2).stderr
    assert TOO_NEW in rackfit("restore", "later/journal.sqlite", "restored", exits=2).stderr
    assert (version_of(state), sql(state, "SELECT epoch FROM rackfit_meta")) == (VERSION + 1, epoch)
    assert not (tmp_path / "restored").exists()


def test_a_follower_stops_following_when_a_later_release_raises_the_version(serve, postgres):
    def refusal():
        with pytest.raises(ServerError) as error:
            follower.jobs()
        return str(error.value)

    fill(state := postgres.new_database(), f"state-version-{VERSION}")
    with store_at(state, serving=True) as leader:
        assert leader.lead("later") is None
        follower = serve(None, "--state", state, client={"retry_s": 0})
        sql(state, f"UPDATE rackfit_meta SET version = {VERSION + 1}")
        eventually(lambda: TOO_NEW in refusal())
    assert TOO_NEW in refusal()
    assert sql(state, "SELECT leader FROM rackfit_meta") == "later"
