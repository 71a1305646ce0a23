"""Calls over gRPC on loopback, from another process, with generated stubs; and the server's start and size."""

import queue
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import grpc
from clusters import FILLS, GIANT, RACKS, SIZE_4X, cluster
from harness import Case, Timing, at_most, duration, faster, heading, measure, row
from mode import rounds

from rackfit.cluster import load, save
from rackfit.engine import Engine
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub

_ids = count()


def fresh_id() -> str:
    return f"bench{next(_ids)}"


@contextmanager
def _server(path: Path):
    command = [sys.executable, Path(__file__).with_name("ready_server.py"), path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with grpc.insecure_channel(process.stdout.readline().strip()) as channel:
                yield channel, process.pid
        finally:
            process.terminate()


def memory_mb(pid: int, field: str = "VmHWM") -> float:
    """The most memory that a process has had resident, or with VmRSS what it has now. Linux only."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def placing(stub, nodes: int, times: int) -> Case:
    def after(job):
        assert job.status == "placed" and len(job.slices) * 16 == nodes
        stub.Release(pb.ReleaseRequest(id=job.id))

    return Case(
        lambda: stub.Place(pb.PlaceRequest(job=pb.Job(id=fresh_id(), nodes=nodes), request_id=fresh_id())),
        times,
        after,
    )


def _sandboxes(stub, together: bool):
    jobs = [pb.Job(id=fresh_id(), gpus=1) for _ in range(1000)]
    if together:
        return stub.PlaceBatch(pb.PlaceBatchRequest(jobs=jobs, request_id=fresh_id())).jobs
    return [stub.Place(pb.PlaceRequest(job=job, request_id=fresh_id())) for job in jobs]


def _release(stub, jobs) -> None:
    reply = stub.ReleaseBatch(pb.ReleaseBatchRequest(ids=[job.id for job in jobs], request_id=fresh_id()))
    assert len(jobs) == sum(reply.released) == 1000


def _calls(channel, name: str) -> None:
    stub = SchedulerStub(channel)
    empty_call = channel.unary_unary("/bench/Empty")
    ready_call = channel.unary_unary("/bench/Ready", response_deserializer=pb.JobState.FromString)
    empty, one, ready, large, batch, singles, churn = measure(
        Case(lambda: empty_call(b""), 2000),
        placing(stub, 16, 2000),
        Case(lambda: ready_call(b""), 100),
        placing(stub, GIANT, 100),
        Case(lambda: _sandboxes(stub, True), 50, lambda jobs: _release(stub, jobs)),
        Case(lambda: _sandboxes(stub, False), 5, lambda jobs: _release(stub, jobs)),
        Case(lambda: _release(stub, _sandboxes(stub, True)), 50),
    )
    at_most(f"`Place` of one slice, {name}", one, "an empty call", empty, 2)
    at_most(f"`Place` of {GIANT:,} nodes, {name}", large, "that reply ready-made", ready, 4)
    at_most(f"`Place` of {GIANT:,} nodes, {name}", large, "an empty call", empty, 25)
    faster(f"`PlaceBatch` of 1,000 one-GPU jobs, {name}", batch, "1,000 calls", singles, 10)
    rate = 1000 * empty.p50 / churn.p50
    beside, result = (
        f"empty calls, {1 / empty.p50:,.0f} a second",
        f"{1000 / churn.p50:,.0f} jobs a second, {rate:.1f}×",
    )
    row(f"placing and releasing 1,000 of them, {name}", churn, beside, result, "≥ 5×", rate >= 5)


def _watching(channel) -> None:
    """From sending a request until a watcher, on another thread, has the event."""
    stub, heard = SchedulerStub(channel), queue.SimpleQueue()
    stream, empty_call = stub.Watch(pb.WatchRequest()), channel.unary_unary("/bench/Empty")
    stream.initial_metadata()

    def listen():
        try:
            for event in stream:
                heard.put((time.perf_counter(), event.kind))
        except grpc.RpcError:
            return

    def until_heard(kind, call, request):
        start = time.perf_counter()
        call(request)
        at, heard_kind = heard.get()
        assert heard_kind == kind
        return at - start

    threading.Thread(target=listen).start()
    placed, noticed, empty = [], [], []
    for _ in range(rounds(1000)):
        job_id = fresh_id()
        job = pb.Job(id=job_id, nodes=16, slice=8)
        placed.append(until_heard("placed", stub.Place, pb.PlaceRequest(job=pb.Job(id=job_id, nodes=16))))
        until_heard("released", stub.Release, pb.ReleaseRequest(id=job_id))
        until_heard("placed", stub.Place, pb.PlaceRequest(job=job))
        noticed.append(until_heard("notice", stub.Resize, pb.ResizeRequest(id=job_id, nodes=8)))
        until_heard("released", stub.Release, pb.ReleaseRequest(id=job_id))
        empty.append(Case(lambda: empty_call(b""), 1).once())
    stream.cancel()
    at_most("a watcher hears of a placement", Timing.of(placed), "an empty call", Timing.of(empty), 3)
    at_most("a watcher hears of a notice", Timing.of(noticed), "an empty call", Timing.of(empty), 3)


def _loading(folder: Path, name: str, fill: float) -> None:
    seconds = []
    for racks in (RACKS, 4 * RACKS):
        save(cluster(racks, fill), path := folder / f"{racks}.yaml")
        seconds.append(min(Case(lambda path=path: Engine(load(path)), 1).once() for _ in range(2)))
    ratio = seconds[1] / seconds[0]
    beside = f"{SIZE_4X}, {duration(seconds[1])}"
    row(
        f"loading the snapshot as YAML, {name}",
        duration(seconds[0]),
        beside,
        f"{ratio:.1f}× for 4× the size",
        "linear",
        ratio < 5,
    )


def run() -> None:
    heading("Over gRPC")
    with tempfile.TemporaryDirectory() as folder:
        for name, fill in FILLS.items():
            _loading(Path(folder), name, fill)
            with _server(Path(folder, f"{RACKS}.yaml")) as (channel, pid):
                _calls(channel, name)
                if fill:
                    _watching(channel)
                peak = memory_mb(pid)
                row(f"the server's peak memory, {name}", f"{peak:.0f} MB", "", "", "< 500 MB", peak < 500)
