"""The case of the worst day in which one client reads the whole state of a server while another places jobs."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count

import grpc
from mode import rounds
from real_server import real_server
from trial import Trial, calm_the_collector
from worst_day_clusters import SLICE

from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub


def reading(trial: Trial) -> None:
    """A round is one GetSnapshot and all pages of ListJobs. Its time is that of the slowest call made meanwhile.

    Each slice is released again, and that call counts too: a stall falls on whichever of the two is under way.
    """
    jobs, measure, ids = len(trial.fleet.document("busy")["jobs"]), trial.measures["reading"], count()
    with (
        real_server(trial.fleet.file("busy")) as (address, _),
        grpc.insecure_channel(address) as channel,
        # In a thread, the reader would hold up the client that is being timed.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as reader,
    ):
        stub = SchedulerStub(channel)
        reader.submit(int).result()  # waits for the reader to start
        _place_and_release(stub, "first")
        calm_the_collector()
        for _ in range(rounds(10)):
            listed, seconds = reader.submit(_read_everything, address), []
            while not listed.done():
                seconds += _place_and_release(stub, f"slice{next(ids)}")
            assert listed.result() >= jobs
            measure.seconds.append(max(seconds))


def _place_and_release(stub: SchedulerStub, job_id: str) -> tuple[float, float]:
    """The seconds of each call."""
    start = time.perf_counter()
    job = stub.Place(pb.PlaceRequest(job=pb.Job(id=job_id, nodes=SLICE)))
    middle = time.perf_counter()
    reply = stub.Release(pb.ReleaseRequest(id=job_id))
    end = time.perf_counter()
    assert job.status == "placed" and reply.released
    return middle - start, end - middle


def _read_everything(address: str) -> int:
    """Returns how many jobs were listed."""
    with grpc.insecure_channel(address) as channel:
        stub = SchedulerStub(channel)
        assert sum(len(chunk.data) for chunk in stub.GetSnapshot(pb.GetSnapshotRequest()))
        listed, token = 0, None
        while token != "":
            page = stub.ListJobs(pb.ListJobsRequest(page_token=token))
            listed, token = listed + len(page.jobs), page.next_page_token
        return listed
