"""An hour's calls of every kind through gRPC, on a full cluster with a deep queue; and the server's size after it."""

import json
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

import grpc
import numpy as np
from clusters import RACKS
from harness import duration, row
from mixed_traffic import Traffic
from mode import QUICK
from real_server import real_server
from serving import memory_mb
from trial import calm_the_collector
from worst_day_clusters import Fleet

from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub

CALLS, GIANTS, QUEUED = (5000, 1, 1000) if QUICK else (100_000, 4, 10_000)
EXPECTED_EVENTS = {"queued", "preempting", "vacated", "repaired", "nodes", "step_started", "step_ended"}


@contextmanager
def _watching(channel: grpc.Channel) -> Iterator[tuple[SimpleQueue, Counter]]:
    """Follows the server's events in a thread. Gives the notices to answer, and the count of events by kind."""
    notices, kinds = SimpleQueue(), Counter()
    stream = SchedulerStub(channel).Watch(pb.WatchRequest())
    stream.initial_metadata()

    def listen() -> None:
        with suppress(grpc.RpcError):
            for event in stream:
                kinds[event.kind] += 1
                if event.kind == "notice":
                    notices.put((event.job.id, event.job.generation))

    (listener := threading.Thread(target=listen)).start()
    try:
        yield notices, kinds
        assert listener.is_alive(), "the watch broke off, so notices went unanswered"
    finally:
        stream.cancel()
        listener.join()


def _queued(channel: grpc.Channel) -> int:
    chunks = SchedulerStub(channel).GetSnapshot(pb.GetSnapshotRequest())
    return sum("slices" not in job for job in json.loads(b"".join(chunk.data for chunk in chunks))["jobs"])


def _hour(fleet: Fleet, name: str, most_mb: int, *flags: str | Path) -> None:
    running = [job["id"] for job in fleet.document("movable")["jobs"]]
    with real_server(fleet.file("movable"), *flags) as (address, pid), grpc.insecure_channel(address) as channel:
        with _watching(channel) as (notices, kinds):
            traffic = Traffic(fleet, channel, running, notices)
            traffic.fill_queue(QUEUED)
            calm_the_collector()
            traffic.play(CALLS, GIANTS)
        queued, peak_mb = _queued(channel), memory_mb(pid)
    assert kinds.keys() >= EXPECTED_EVENTS, kinds
    assert queued > QUEUED / 4, f"only {queued} jobs still wait"
    _print_calls(name, traffic, queued)
    row(f"the server's peak memory, {name}", f"{peak_mb:.0f} MB", "", "", f"< {most_mb} MB", peak_mb < most_mb)


def _print_calls(name: str, traffic: Traffic, queued: int) -> None:
    calls, empty_s = traffic.calls, float(np.median(traffic.empty_calls_s))
    p50, p99, p999 = np.percentile([call.seconds for call in calls], [50, 99, 99.9]).tolist()
    giants = sum("giant" in call.kind for call in calls) / len(calls)
    assert 0 < giants < 0.0005, giants
    mix = f"{len(calls):,} calls, {giants:.3%} for giant gangs; {queued:,} jobs queued at the end"
    row(f"p50 / p99, {name}", f"{duration(p50)} / {duration(p99)}", mix)
    ratio = p999 / empty_s
    row(f"p99.9, {name}", duration(p999), f"an empty call, {duration(empty_s)}", f"{ratio:.1f}×", "≤ 20×", ratio <= 20)
    slowest = Counter(call.kind for call in calls if call.seconds >= p999).most_common(3)
    others = "commonest from p99.9 up: " + ", ".join(f"{kind} ({count})" for kind, count in slowest)
    row(f"the worst call, {name}", f"{duration(max(calls).seconds)}, {max(calls).kind}", others)


def run() -> None:
    print(f"\n### A mixed hour over gRPC, on {RACKS:,} racks\n")
    print("| measure | measured | beside | result | target | |\n|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(RACKS, Path(folder))
        _hour(fleet, "in memory", 500)
        _hour(fleet, "with durable state", 650, "--state", Path(folder, "state"))
