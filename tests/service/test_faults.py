"""What was acknowledged survives, no GPU is given twice, and watchers miss nothing: see support/havoc.py."""

import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from random import Random

import psycopg
import pytest
from support.havoc import CLUSTER, Process, check, leader_of, witnessed
from support.programs import eventually

from rackfit.cluster import Job
from rackfit.service import Client, ServerError


@pytest.fixture
def file(write):
    return write(CLUSTER)


@pytest.fixture
def pair(postgres, file):
    url = postgres.new_database()
    with Process(file, "--state", url) as first, Process(file, "--state", url) as second:
        first.url = url
        yield first, second


def test_kills_at_random_moments(file, tmp_path):
    random = Random(1)
    with Process(file, "--state", tmp_path / "state") as server, witnessed(server.address, 1) as witnesses:
        for _ in range(5):
            witnesses.make_progress()
            time.sleep(random.uniform(0, 0.3))
            server.kill()
            server.start()


def test_the_check_notices_a_lost_change(file):
    with Process(file) as server, witnessed(server.address, 2) as witnesses:
        pass
    witnesses.told[-1].generation += 1
    with pytest.raises(AssertionError, match="lost"):
        check(witnesses, [])


def test_leaders_that_are_killed_or_frozen_and_a_database_that_crashes(pair, postgres):
    assert "leader" in pair[0].greeting and "follower" in pair[1].greeting
    with witnessed([server.address for server in pair], 3) as witnesses:
        for _ in range(2):
            (leader := leader_of(pair)).kill()
            witnesses.make_progress()
            leader.start()
        (leader := leader_of(pair)).freeze()
        witnesses.make_progress(100)
        leader.wake()
        assert not leader.leads()
        witnesses.make_progress()
        postgres.stop()
        eventually(lambda: not any(server.leads() for server in pair))
        postgres.start()
        witnesses.make_progress()
        leader_of(pair).process.terminate()


def test_a_woken_leader_answers_nothing_from_its_old_state(pair):
    with Client(pair[0].address, retry_s=0) as old, Client(pair[1].address, retry_s=30) as new:
        old.place(Job(id="a", nodes=4))
        pair[0].freeze()
        assert new.release("a")
        pair[0].wake()
        with pytest.raises(ServerError, match="UNAVAILABLE|answers"):
            old.job("a")


def test_a_write_under_an_old_epoch_is_refused(pair):
    pair[1].kill()
    with psycopg.connect(pair[0].url) as database, Client(pair[0].address, retry_s=0) as client:
        entries = database.execute("SELECT count(*) FROM rackfit_entries").fetchone()
        database.execute("UPDATE rackfit_meta SET epoch = epoch + 1")
        commit = threading.Timer(0.3, database.commit)
        commit.start()
        with pytest.raises(ServerError, match="another server has taken the lead"):
            client.place(Job(id="a", nodes=4))
        commit.join()
        assert database.execute("SELECT count(*) FROM rackfit_entries").fetchone() == entries


def test_a_follower_names_the_leader(pair):
    with Client(pair[1].address, retry_s=0) as client, pytest.raises(ServerError, match=f"leader is {pair[0].address}"):
        client.jobs()


def test_a_full_disk_stops_changes_until_there_is_room(file, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    private = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=24m none "$0" && exec "$@"',
        disk,
    ]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("this needs a small disk of its own, and so user namespaces")
    with Process(file, "--state", disk / "state", wrapper=private) as server, witnessed(server.address, 4) as witnesses:
        ballast = Path(f"/proc/{server.process.pid}/root{disk}/ballast")
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(24 << 20))
        with witnesses.client() as client:
            eventually(lambda: witnesses.refused)
            with pytest.raises(ServerError, match="the disk is full") as refusal:
                client.place_batch([Job(id=os.urandom(100).hex(), nodes=999) for _ in range(9000)], queue=True)
            assert refusal.value.code == "RESOURCE_EXHAUSTED"
            assert 0 < len(client.jobs()) < 100
        ballast.unlink()
        released = len(witnesses.released)
        eventually(lambda: len(witnesses.released) > released + 20)


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
def test_what_a_failed_write_held_is_never_seen(file, tmp_path):
    with Process(file, "--state", tmp_path / "state") as server, Client(server.address, retry_s=0) as client:
        client.place(Job(id="kept", nodes=4))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        with pytest.raises(ServerError, match="can't be stored"):
            client.place(Job(id="lost", nodes=4))
        with Client(server.address) as patient:
            assert [job.id for job in patient.jobs()] == ["kept"]
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            assert patient.place(Job(id="later", nodes=4)).status == "placed"
            assert [job.id for job in patient.jobs()] == ["kept", "later"]
