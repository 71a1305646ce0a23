"""Databases that are not set up in the usual way, and who leads on them."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from support.havoc import CLUSTER, Process
from support.programs import eventually

from rackfit.cluster import Job, generate
from rackfit.service import Client
from rackfit.service.journal import images
from rackfit.service.journal.places import store_at
from rackfit.service.journal.postgres_election import SILENCE_S
from rackfit.service.journal.store import Entry, StoreError
from rackfit.service.keeper import Keeper
from rackfit.service.leadership import Leadership

LOCK = "29286, 'rackfit_meta'::regclass::oid::int"  # every release must use this one
LONG_S = SILENCE_S + 1


@pytest.fixture
def stores():
    """Opens two stores on a new state, and a connection for the test."""
    with ExitStack() as stack:

        def stores(url):
            first, second = (stack.enter_context(store_at(url, serving=True)) for _ in range(2))
            first.create(images.image_of(generate(1)))
            return first, second, stack.enter_context(psycopg.connect(url, autocommit=True, client_encoding="UTF8"))

        yield stores


def on_each_write(database, table, statement):
    body = f"BEGIN {statement}; RETURN NEW; END"
    database.execute(f"CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    database.execute(f"CREATE TRIGGER t BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION on_{table}()")


def leaders_seen_during(work, follower):
    seen = set()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        eventually(lambda: seen.add(follower.lead("follower")) or done.done())
        done.result()
    return seen


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII", "LATIN1"])
@pytest.mark.parametrize(("given", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_wait_for_the_disk_and_text_is_text_in_any_encoding(postgres, stores, encoding, given, used):
    first, second, database = stores(postgres.new_database(encoding, synchronous_commit=given))
    database.execute("CREATE TABLE seen (setting TEXT)")
    on_each_write(database, "rackfit_entries", "INSERT INTO seen VALUES (current_setting('synchronous_commit'))")
    assert first.lead("zürich:7272") is None
    first.append(entry := Entry(1, 0, bytes(range(256)), None, None))
    assert database.execute("SELECT setting FROM seen").fetchall() == [(used,)]
    assert second.lead("second") == "zürich:7272"
    assert second.entries_after(0) == [entry]


def test_a_frozen_leader_is_replaced_without_track_activities(postgres, write):
    url, file = postgres.new_database("SQL_ASCII", track_activities="off"), write(CLUSTER)
    with Process(file, "--state", url) as first, Process(file, "--state", url) as second:
        with Client(first.address) as client:
            client.place(Job(id="a", nodes=4))
        first.freeze()
        with Client(second.address, retry_s=30) as client:
            assert client.release("a")


@pytest.mark.parametrize("tracking", ["on", "off"])
def test_a_long_statement_does_not_depose_the_leader(postgres, stores, tracking):
    first, second, database = stores(postgres.new_database(track_activities=tracking))
    assert first.lead("first") is None
    on_each_write(database, "rackfit_entries", f"PERFORM pg_sleep({LONG_S})")
    assert leaders_seen_during(lambda: first.append(Entry(1, 0, None, None, None)), second) == {"first"}
    assert len(second.entries_after(0)) == 1


def test_a_slow_start_of_an_epoch_does_not_depose_the_leader(postgres, stores):
    first, second, database = stores(postgres.new_database())
    on_each_write(database, "rackfit_meta", f"PERFORM pg_sleep({LONG_S})")
    with ThreadPoolExecutor(1) as pool:
        leading = pool.submit(first.lead, "first")
        eventually(lambda: database.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone())
        assert None not in leaders_seen_during(leading.result, second)
    assert second.lead("second") == "first"


def test_a_new_leader_ends_the_write_that_the_old_one_is_stuck_in(postgres, stores):
    first, second, database = stores(postgres.new_database())
    assert first.lead("first") is None
    on_each_write(database, "rackfit_entries", "PERFORM pg_sleep(60)")
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(first.append, Entry(1, 0, None, None, None))
        eventually(lambda: database.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone())
        beating = "datname = current_database() AND application_name LIKE 'rackfit beat %'"
        database.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {beating}")
        eventually(lambda: second.lead("second") is None)
        with pytest.raises(StoreError, match="terminating connection"):
            stuck.result()
    assert second.entries_after(0) == []


@pytest.mark.parametrize("tracking", ["on", "off"])
def test_a_leader_of_the_first_release_stays_while_it_works(postgres, stores, tracking):
    """It holds the lock in the session in which it writes, and has no beat."""
    _, follower, old = stores(postgres.new_database(track_activities=tracking))
    old.execute(f"SELECT pg_advisory_lock({LOCK}); UPDATE rackfit_meta SET leader = 'old'")
    assert leaders_seen_during(lambda: old.execute(f"SELECT pg_sleep({LONG_S})"), follower) == {"old"}


def test_a_leader_of_the_first_release_is_replaced_when_it_is_silent(postgres, stores):
    _, follower, old = stores(postgres.new_database())
    old.execute(f"SELECT pg_advisory_lock({LOCK})")
    eventually(lambda: follower.lead("new") is None)
    with pytest.raises(psycopg.OperationalError):
        old.execute("SELECT 1")


def test_a_server_frees_the_state_of_a_lead_that_it_has_lost(postgres, stores):
    store, _, database = stores(postgres.new_database())
    keeper, leadership = Keeper(), Leadership(store, generate(1), 10)
    leadership.start(keeper, "here")
    try:
        topology = weakref.ref(keeper.run(lambda engine: engine.snapshot().topology))
        gc.freeze()  # as a server does at its start
        database.execute("UPDATE rackfit_meta SET epoch = epoch + 1")
        eventually(lambda: topology() is None)
    finally:
        leadership.stop()
        gc.unfreeze()
