import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from random import Random

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from support.chance import random_engine, random_job
from support.pictures import names, snapshot

from rackfit.cluster import InputError, Job, JobExistsError, Nodes, UnknownJobError, generate, load, save
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import Engine
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import ServerError


@pytest.fixture
def large(tmp_path):
    save(generate(600, fill=0.3), tmp_path / "large.json")
    return tmp_path / "large.json"


def test_a_client_that_knows_only_reflection_places_a_job(serve):
    with grpc.insecure_channel(serve(snapshot("....")).address) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName("rackfit.v1.Scheduler").methods_by_name["Place"]
        request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        place = channel.unary_unary("/rackfit.v1.Scheduler/Place", request.SerializeToString, reply.FromString)
        job = place(request(job={"id": "x", "nodes": 2}))
        assert (job.status, job.slices[0].nodes, job.slices[0].path) == ("placed", ["r0n0", "r0n1"], ["b0", "r0"])
        for service in ("", "rackfit.v1.Scheduler"):
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert health.status == health_pb2.HealthCheckResponse.SERVING


def timeless(job):
    """A server goes by the wall clock."""
    return dataclasses.replace(job, submitted_at=job.submitted_at is not None, started_at=job.started_at is not None)


def test_the_server_answers_as_the_engine_does(serve):
    random = Random(5)
    engine = random_engine(random)
    client = serve(snapshot_of(engine.snapshot()))
    for i in range(60):
        job = random_job(random, engine, f"j{i}")
        assert timeless(client.place(job)) == timeless(engine.place(job))
        if i % 3 == 0:
            assert client.release(f"j{i - 2}") == engine.release(f"j{i - 2}")
    assert list(map(timeless, client.jobs())) == list(map(timeless, engine.jobs()))


def test_a_large_reply_has_every_name_in_rank_order(serve, large):
    client, engine = serve(large), Engine(load(large))
    for job in (
        Job(id="a", nodes=3000),
        Job(id="b", nodes=1500, slice=1),
        Job(id="c", nodes=600, slice=30, slice_level="block"),
    ):
        assert client.place(job).slices == engine.place(job).slices
        assert len(client.job(job.id).slices) > 16


def test_concurrent_clients_never_get_the_same_gpu(serve):
    client = serve(snapshot(*["......"] * 12))

    def work(worker):
        random, held = Random(worker), {}
        for i in range(120):
            job = client.place(Job(id=f"{worker}-{i}", gpus=random.choice([1, 2, 4, 8, 32])))
            if job.slices:
                held[job.id] = [
                    (node, gpu)
                    for s in job.slices
                    for r, node in enumerate(s.nodes)
                    for gpu in (s.gpus[r] if s.gpus else range(4))
                ]
            if held and random.random() < 0.3:
                assert client.release(held.popitem()[0])
        return [gpu for gpus in held.values() for gpu in gpus]

    with ThreadPoolExecutor(8) as pool:
        gpus = [gpu for held in pool.map(work, range(8)) for gpu in held]
    assert len(gpus) == len(set(gpus)) > 250


def test_errors_have_their_status_codes_and_change_nothing(serve):
    client = serve(snapshot("aa.."))
    with pytest.raises(InputError, match="does not divide"):
        client.place_batch([Job(id="good", nodes=1), Job(id="bad", nodes=3, slice=2)])
    with pytest.raises(InputError, match='nodes can\'t be "2"'):
        client.place(Job(id="bad", nodes="2"))
    with pytest.raises(JobExistsError):
        client.place(Job(id="a", nodes=1))
    with pytest.raises(UnknownJobError):
        client.resize("nobody", 4)
    with pytest.raises(InputError, match="no node"):
        client.report_nodes(down=["r0n0", "typo"])
    with grpc.insecure_channel(client.address) as channel, pytest.raises(grpc.RpcError) as garbled:
        channel.unary_unary("/rackfit.v1.Scheduler/Place")(b"\xff\xff")
    assert garbled.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert client.snapshot().revision == 0


def test_a_late_retry_does_not_bring_a_released_job_back(serve):
    client = serve(snapshot("...."))
    with grpc.insecure_channel(client.address) as channel:
        stub, request = SchedulerStub(channel), pb.PlaceRequest(job=pb.Job(id="x", nodes=1), request_id="once")
        first = stub.Place(request)
        client.release("x")
        assert stub.Place(request) == first
        assert client.jobs() == []
        with pytest.raises(grpc.RpcError, match="used for a different call"):
            stub.Release(pb.ReleaseRequest(id="x", request_id="once"))


def test_an_empty_server_is_given_its_nodes(serve):
    client = serve()
    assert client.place(Job(id="x", nodes=1)).never_fits
    client.update_nodes([Nodes(names="n[1-4]", path=["r"], labels={"pool": "a"})], levels=["rack"])
    assert names(client.place(Job(id="x", nodes=2, selector={"pool": "a"}, exclude="n1"))) == [["n2", "n3"]]


def test_pages_and_snapshots_suit_a_client_with_default_limits(serve):
    long = "n" * 200
    client = serve({"nodes": [{"names": f"{long}-{r}-[00-17]", "path": [f"r{r}"]} for r in range(3000)]})
    client.place_batch([Job(id="huge", nodes=24_000), *(Job(id=f"j{i}", nodes=16) for i in range(1500))])
    with grpc.insecure_channel(client.address) as channel:
        stub, pages = SchedulerStub(channel), []
        while not pages or pages[-1].next_page_token:
            pages.append(stub.ListJobs(pb.ListJobsRequest(page_token=pages[-1].next_page_token if pages else "")))
        assert len(pages) > 1
        assert [job.abridged for page in pages for job in page.jobs] == [True] + [False] * 1500
        assert len(list(stub.GetSnapshot(pb.GetSnapshotRequest()))) > 1
        assert next(stub.Watch(pb.WatchRequest(after_revision=0))).job.abridged
    assert len(client.jobs()[0].slices) == 1500


def test_a_watcher_hears_everything_in_order_and_can_resume(serve):
    client = serve(snapshot("aaaa.", timing={"kill_s": 0.1}, jobs={"a": {"grace_s": 0.1}}))
    events = client.watch()
    client.report_nodes(down="r0n0")
    client.place(Job(id="x", nodes=4, priority=1))
    heard = list(islice(events, 7))
    assert [event.kind for event in heard] == [
        "health",
        "repaired",
        "notice",
        "preempting",
        "kill",
        "set_aside",
        "queued",
    ]
    assert [event.revision for event in heard] == list(range(1, 8))
    assert heard[1].repair.nodes == ["r0n4", "r0n1", "r0n2", "r0n3"]
    assert list(islice(client.watch(after_revision=3), 4)) == heard[3:]


def test_old_events_keep_their_names_when_nodes_change(serve):
    client = serve(snapshot("...."))
    client.place(Job(id="x", nodes=1))
    client.update_nodes([Nodes(names="first", path=["a", "a"])])
    assert names(next(client.watch(after_revision=0)).job) == [["r0n0"]]


def test_a_watcher_that_reads_nothing_stops_no_call_and_is_told_to_take_a_snapshot(serve, large):
    client = serve(large, "--history", 2000)
    stalled = client.watch()
    jobs = [Job(id=f"{'s' * 240}{i}", gpus=1) for i in range(1000)]
    for _ in range(40):
        assert all(client.release_batch(job.id for job in client.place_batch(jobs)))
    with pytest.raises(ServerError, match="Take a snapshot") as behind:
        list(stalled)
    assert behind.value.code == "OUT_OF_RANGE"
    with pytest.raises(ServerError, match="Take a snapshot"):
        client.watch(after_revision=0)


def test_a_second_server_cannot_share_the_port(serve, rackfit):
    assert "port is in use" in rackfit("serve", "--listen", serve().address, exits=2).stderr


def test_sigterm_ends_watches_and_exits_cleanly(serve):
    client = serve(client={"retry_s": 0})
    events = client.watch()
    time.sleep(0.1)
    client.process.terminate()
    assert client.process.wait(10) == 0
    with pytest.raises(ServerError, match="no rackfit server answers"):
        next(events)
