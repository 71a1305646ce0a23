"""What durability costs on 1M GPUs: latency, throughput, restarts, and growth over a million calls."""

import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import grpc
from clusters import RACKS, cluster
from harness import Case, Timing, at_most, duration, heading, measure, row
from mode import QUICK, rounds
from serving import fresh_id, memory_mb, placing
from support.havoc import Process

from rackfit.cluster import save
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub

CLIENTS = 32
BURST = 1600 if QUICK else 16_000  # calls, for one reading of the rate
TENTH = 1000 if QUICK else 100_000  # calls, of the long run


def _stub(server):
    return SchedulerStub(grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]))


def _bare_commit(folder: Path) -> Case:
    database = sqlite3.connect(folder / "bare.sqlite", isolation_level=None)
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (data BLOB)")
    return Case(lambda: database.execute("INSERT INTO rows VALUES (?)", [bytes(500)]), 2000)


def _calls_a_second(server, calls: int) -> float:
    """Each client has a connection of its own, and places and releases one slice at a time."""

    def work(stub):
        case = placing(stub, 16, 1)
        for _ in range(calls // CLIENTS // 2):
            case.after(case.run())

    stubs, start = [_stub(server) for _ in range(CLIENTS)], time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(work, stubs))
    return calls / (time.perf_counter() - start)


def _one_client(server) -> None:
    """It places and releases one slice at a time: by single calls, and on a stream without waiting for answers."""
    stub, calls = _stub(server), BURST // 4

    def commands() -> Iterator[pb.Command]:
        for job_id in (fresh_id() for _ in range(calls // 2)):
            yield pb.Command(place=pb.PlaceRequest(job=pb.Job(id=job_id, nodes=16), request_id=fresh_id()))
            yield pb.Command(release=pb.ReleaseRequest(id=job_id, request_id=fresh_id()))

    def streamed() -> int:
        return sum(answer.job.status == "placed" or answer.release.released for answer in stub.Commands(commands()))

    def single() -> int:
        replies = (stub.Place(one.place) if one.HasField("place") else stub.Release(one.release) for one in commands())
        return sum(reply.status == "placed" if type(reply) is pb.JobState else reply.released for reply in replies)

    def check(done: int) -> None:
        assert done == calls

    on_stream, by_calls = (
        calls / one.p50 for one in measure(Case(streamed, 3, check), Case(single, 3, check), turns=3)
    )
    ratio, beside = on_stream / by_calls, f"single calls, {by_calls:,.0f}"
    row("one client on a stream", f"{on_stream:,.0f} commands a second", beside, f"{ratio:.1f}×", "≥ 3×", ratio >= 3)


def _until_it_answers(*arguments) -> float:
    start = time.perf_counter()
    with Process(*arguments) as server:
        _stub(server).Place(pb.PlaceRequest(job=pb.Job(id=fresh_id(), nodes=16), dry_run=True))
        return time.perf_counter() - start


def _restart(name: str, snapshot: Path, state: Path) -> None:
    restarts, loads = zip(
        *((_until_it_answers("--state", state), _until_it_answers(snapshot)) for _ in range(rounds(3))), strict=True
    )
    at_most(
        f"restart after `kill -9`, {name}", Timing.of(restarts), "starting on the snapshot as JSON", Timing.of(loads), 2
    )


def _churn(stub, calls: int) -> None:
    """Every call has a request id, as those of `Client` have."""
    for _ in range(calls // 2):
        job = stub.Place(pb.PlaceRequest(job=pb.Job(id=uuid4().hex, nodes=16), request_id=uuid4().hex))
        assert stub.Release(pb.ReleaseRequest(id=job.id, request_id=uuid4().hex)).released


def _sizes_mb(server, state: Path) -> Iterator[tuple[float, float]]:
    """Memory and disk after each tenth of the calls."""
    stubs = [_stub(server) for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        for tenth in range(1, 11):
            list(pool.map(_churn, stubs, [TENTH // CLIENTS + 1] * CLIENTS))
            memory, disk = memory_mb(server.process.pid, "VmRSS"), sum(map(os.path.getsize, state.iterdir())) / 1e6
            print(f"{tenth * TENTH:,} calls: {memory:.0f} MB of memory, {disk:.0f} MB on disk", file=sys.stderr)
            yield memory, disk


def million_calls() -> None:
    """The request ids, their replies and the watchers' history are all at their limits after 250,000 calls."""
    heading(f"{10 * TENTH:,} calls")
    with tempfile.TemporaryDirectory() as name:
        snapshot, state = Path(name, "cluster.json"), Path(name, "state")
        save(cluster(RACKS, 0.7), snapshot)
        with Process(snapshot, "--state", state, "--planner", "off") as server:
            start = time.perf_counter()
            sizes = list(_sizes_mb(server, state))
            row(f"{CLIENTS} clients", f"{10 * TENTH / (time.perf_counter() - start):,.0f} calls a second")
        for what, series in zip(("memory", "disk"), zip(*sizes, strict=True), strict=True):
            shown, ratio = ", ".join(f"{size:.0f}" for size in series), series[-1] / series[4]
            result = f"{ratio:.2f}× in the second half"
            row(f"{what} after each {TENTH:,} calls", f"{shown} MB", "", result, "< 1.05×", ratio < 1.05)
        _restart(f"{10 * TENTH:,} calls", snapshot, state)


def run() -> None:
    heading("Durable state")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(cluster(RACKS, 0.7), snapshot := folder / "cluster.json")
        state = folder / "state"
        with (
            Process(snapshot, "--planner", "off") as volatile,
            Process(snapshot, "--state", state, "--planner", "off") as durable,
        ):
            stored, kept, bare = measure(
                placing(_stub(durable), 16, 2000), placing(_stub(volatile), 16, 2000), _bare_commit(folder)
            )
            beside = f"in memory, {duration(kept.p50)}, plus a bare commit, {duration(bare.p50)}"
            ratio = stored.p50 / (kept.p50 + bare.p50)
            row("durable `Place`", stored, beside, f"{ratio:.2f}×", "≤ 1.5×", ratio <= 1.5)
            rates = [[_calls_a_second(server, BURST) for server in (durable, volatile)] for _ in range(3)]
            on_disk, in_memory = (sorted(series)[1] for series in zip(*rates, strict=True))
            share = on_disk / in_memory
            row(
                f"{CLIENTS} clients",
                f"{on_disk:,.0f} calls a second",
                f"in memory, {in_memory:,.0f}",
                f"{share:.0%}",
                "≥ 70%",
                share >= 0.7,
            )
            _one_client(durable)
        _restart("those calls", snapshot, state)
