import math
from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from support.chance import random_engine, random_job, some_nodes
from support.pictures import obey, place, racks
from support.sharing import TENANTS, random_reservation, random_tenants

from rackfit.cluster import InputError, UnknownJobError
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import ExpectedStart, forecast
from rackfit.engine.view import reasons_for
from rackfit.heuristics.policy import Policy


def queue(engine, id, nodes, **fields):
    place(engine, id, nodes, queue=True, **fields)
    return engine.expected_start(id)


def test_it_heeds_the_jobs_ahead_and_backfills():
    engine = racks("aaa.", jobs={"a": {"duration_s": 100}})
    assert queue(engine, "b", 4, duration_s=50) == ExpectedStart(at=100, wait_s=100)
    engine.advance(10)
    assert queue(engine, "c", 1, duration_s=500) == ExpectedStart(at=150, wait_s=140)
    assert queue(engine, "d", 1, duration_s=20) == ExpectedStart(reason="it has started")
    assert queue(engine, "e", 1, duration_s=20).at == 30
    assert queue(engine, "huge", 5) == ExpectedStart(reason="it never fits")
    with pytest.raises(UnknownJobError):
        engine.expected_start("nobody")


def test_victims_take_their_grace_and_then_wait_in_turn():
    engine = racks("aaaa", jobs={"a": {"grace_s": 40, "duration_s": 1000}})
    assert queue(engine, "b", 4, priority=1, duration_s=100).at == 40
    assert engine.expected_start("a").at == 140
    engine.update_job("a", duration_s=25)
    assert engine.expected_start("b").at == 25 and "should end" in engine.expected_start("a").reason


def test_it_heeds_limits_maintenance_and_its_own_reservation():
    reservations = [
        {"id": "firmware", "names": "r0n[0-3]", "start": 0, "end": 900},
        {"id": "launch", "names": "r1n[0-3]", "tenant": "u", "start": 0, "end": 5000},
    ]
    jobs = {"a": {"duration_s": 100, "tenant": "t"}}
    engine = racks("....", "....", "aa..", jobs=jobs, tenants={"t": {"limit_gpus": 8}}, reservations=reservations)
    assert queue(engine, "capped", 1, tenant="t", duration_s=10).at == 100
    assert queue(engine, "two-racks", 8).at == 900
    assert queue(engine, "all", 12).reason == 'it waits for 1 job of unknown length: "two-racks"'


def test_it_says_why_there_is_none_and_names_only_the_readers_jobs():
    jobs = {"a": {"tenant": "t"}, "b": {"tenant": "u"}}
    engine = racks("ab.!", jobs=jobs, tenants={"t": {"limit_gpus": 4}})
    assert "in service now" in queue(engine, "all", 4).reason
    assert "its tenant's limit" in queue(engine, "capped", 1, tenant="t").reason
    assert "must be beside" in queue(engine, "near", 1, beside={"job": "nobody", "level": "rack"}).reason
    assert queue(engine, "head", 3).reason == 'it waits for 2 jobs of unknown length: "a", "b"'
    assert queue(engine, "small", 1, tenant="u").reason.startswith('room is kept for job "head", which waits')
    with reasons_for("u"):
        told = engine.expected_start("small").reason
    assert told == 'room is kept for another job, which waits for 2 jobs of unknown length: "b" and 1 more'


def test_a_job_that_has_overrun_is_of_unknown_length():
    engine = racks("aabb", jobs={"a": {"duration_s": 10}, "b": {"duration_s": 100}})
    engine.advance(50)
    start = queue(engine, "c", 2, duration_s=1)
    assert (start.at, start.reason) == (100, "that may change if a job of unknown length ends")
    assert queue(engine, "d", 4).reason == 'it waits for 1 job of unknown length or overdue: "a"'


def test_fair_shares_neither_keep_it_going_nor_stop_it_seeing_far():
    engine = racks("aabb", jobs={"a": {"duration_s": 1e8}}, fair_share={"half_life_s": 1000})
    assert queue(engine, "c", 2, duration_s=1).at == 1e8
    assert "unknown length" in queue(engine, "d", 4).reason


def test_it_stops_when_told_and_says_how_far_it_got():
    engine = racks("a", jobs={"a": {"duration_s": 10}})
    for i in range(50):
        place(engine, f"j{i}", 1, queue=True, duration_s=10)
    cluster, turns = engine.snapshot(), iter(range(200))
    start = forecast.expected_start(cluster, cluster.records[-1], Policy(), lambda: next(turns, None) is not None)
    assert start.at is None and start.reason.startswith("it is not before ")
    assert engine.expected_start("j49").at == 500


def busy_engine(random):
    fair_share = {"fair_share": {"half_life_s": 50_000}} if random.random() < 0.5 else {}
    tenants = random_tenants(random) if random.random() < 0.7 else {}
    timing = {"min_run_s": random.choice([0, 40]), "degraded_s": 200}
    engine = random_engine(random, 4, tenants=tenants, timing=timing, **fair_share)
    for i in range(random.randint(0, 3)):
        with suppress(InputError):
            engine.create_reservation(random_reservation(random, engine, f"v{i}"))
    durations = [None] * (random.random() < 0.4) + [random.randint(20, 300) for _ in range(8)]
    for i in range(14):
        fields = {"priority": random.choice([0, 0, 1]), "tenant": random.choice(TENANTS)}
        fields |= {"duration_s": random.choice(durations), "grace_s": random.choice([0, 7, 30])}
        fields |= {"elastic": random.random() < 0.2, "preemptible": random.random() < 0.9}
        engine.place(random_job(random, engine, f"j{i}", **fields), queue=True)
        engine.advance(engine.now + random.choice([0, 1]))
    if random.random() < 0.2:
        engine.report_nodes(down=some_nodes(random, engine))
    return engine


def real_starts(engine, until):
    """Play the orchestrator to the engine itself. Jobs end on time, and victims take all of their grace."""
    jobs, starts = engine.view.state.jobs, {}

    def hear(event):
        if event.job and event.job.slices and event.job.started_at is not None:
            starts.setdefault(event.job.id, event.at)

    def answers_at(record):
        return math.inf if not record.handover else record.handover.deadline if record.handover.stage == "grace" else 0

    engine.subscribe(hear)
    while engine.now < until:
        moves = [min(record.ends_at, answers_at(record)) for record in jobs.values()]
        engine.advance(min(until, engine.next_deadline() or until, *moves))
        leavers = [record.id for record in jobs.values() if answers_at(record) <= engine.now]
        engine.release_batch([record.id for record in jobs.values() if record.ends_at <= engine.now])
        obey(engine, *(job_id for job_id in leavers if job_id in jobs))
    return starts


def compare(seed):
    engine, seen = busy_engine(Random(seed)), Counter()
    before = snapshot_of(engine.snapshot())
    waiting = [job.id for job in engine.jobs() if job.started_at is None or not job.slices]
    expected = {job_id: engine.expected_start(job_id).at for job_id in waiting}
    assert snapshot_of(engine.snapshot()) == before
    starts = real_starts(engine, engine.now + 5000)
    for job_id, at in expected.items():
        seen["wrong" if at != starts.get(job_id) else "none" if at is None else "right"] += 1
    return seen


def test_it_is_what_really_happens():
    seen = sum(map(compare, range(25)), Counter())
    assert not seen["wrong"] and seen["right"] > 80 and seen["none"] > 20, seen
