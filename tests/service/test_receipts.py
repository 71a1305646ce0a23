"""What is kept for retries, and that it takes no more room as calls go on."""

import gc
import sqlite3
import tracemalloc
from contextlib import closing

import grpc
import pytest
from support.havoc import CLUSTER
from support.programs import eventually

from rackfit.cluster import generate
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import receipts
from rackfit.service.journal import entries, images
from rackfit.service.journal.places import store_at
from rackfit.service.journal.store import Entry
from rackfit.service.receipts import MAX_IDS, Receipt, Receipts
from rackfit.service.refusals import AnswerGoneError


def keep(kept, numbers, reply=b"reply", a_second=10**6):
    kept.keep_all((f"{number:032}", Receipt(number / a_second, number, number), reply) for number in numbers)


def test_the_latest_ids_are_kept_and_cost_the_collector_nothing():
    gc.collect()
    kept, objects = Receipts(), len(gc.get_objects())
    keep(kept, range(MAX_IDS + 15_000))
    assert len(gc.get_objects()) < objects + 1000
    assert (len(kept.calls), kept.oldest_seqs()) == (MAX_IDS, (15_000, 15_000))
    assert (kept.find(f"{14_999:032}", 14_999), kept.find(f"{15_000:032}", 15_000)) == (None, b"reply")


def test_memory_stays_level_while_ids_come_and_go():
    kept, a_second = Receipts(), 40_000 / receipts.WINDOW_S
    tracemalloc.start()
    try:
        keep(kept, range(40_000), a_second=a_second)
        tracemalloc.reset_peak()
        full = tracemalloc.get_traced_memory()[0]
        for start in range(40_000, 90_000, 100):
            keep(kept, range(start, start + 100), a_second=a_second)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * full
    finally:
        tracemalloc.stop()


def test_large_replies_go_before_their_ids():
    keep(kept := Receipts(), range(40), bytes(1 << 20))
    assert kept.oldest_seqs() == (0, 8)
    with pytest.raises(AnswerGoneError):
        kept.find(f"{7:032}", 7)


def test_an_id_that_was_used_again_is_replayed_as_its_later_call():
    kept = Receipts()
    kept.keep_all([("a", Receipt(0, 1, 1), b"1"), ("b", Receipt(700, 2, 2), b"2"), ("a", Receipt(701, 3, 3), b"3")])
    assert kept.all() == [("b", Receipt(700, 2, 2), b"2"), ("a", Receipt(701, 3, 3), b"3")]


def test_an_old_receipt_does_not_hold_the_journal_when_no_call_has_an_id(serve, state):
    with store_at(state, serving=True) as store:
        cluster = generate(1)
        old = Entry(1, cluster.revision, None, *entries.of_calls(1, [("old", Receipt(0, 1), b"reply")]))
        store.create(images.image_of(cluster), [old])
    stub = SchedulerStub(grpc.insecure_channel(serve(CLUSTER, "--state", state, "--history", 10).address))
    stub.PlaceBatch(pb.PlaceBatchRequest(jobs=[pb.Job(id=f"j{i}", nodes=999) for i in range(9000)], queue=True))
    with store_at(state, serving=False) as store:
        eventually(lambda: store.entries_after(0)[0].seq > 1)


def test_small_events_and_replies_give_their_pages_back(tmp_path):
    stored = [Entry(seq, seq, bytes(600), b"receipt", bytes(300)) for seq in range(1, 2001)]
    with store_at(str(tmp_path), serving=True) as store:
        store.create(images.image_of(generate(1)), stored)
        store.lead("here")
        for start in range(1, 2001, 250):
            store.forget("events", start, start + 250)
            store.forget("replies", start, start + 250)
        assert store.entries_after(0) == [entry._replace(events=None, replies=None) for entry in stored]
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        pages, free = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count"))
    assert free > 0.9 * pages
