"""Limits, draining, metrics and settings."""

import os
import time
import urllib.error
import urllib.request

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families
from support.havoc import CLUSTER, Process
from support.pictures import snapshot
from support.programs import eventually, free_port

from rackfit.cluster import Job, generate, save
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import ServerError


def scrape(port):
    text = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {
        " ".join([sample.name.removeprefix("rackfit_"), *sample.labels.values()]): sample.value for sample in samples
    }


@pytest.fixture
def busy(serve, tmp_path):
    """Starts a server and a call that keeps its engine for a while."""

    def start(*flags):
        save(generate(2000), tmp_path / "cluster.json")
        client = serve(tmp_path / "cluster.json", *flags)
        stub = SchedulerStub(grpc.insecure_channel(client.address, [("grpc.max_receive_message_length", -1)]))
        jobs = [pb.Job(id=f"j{i}", nodes=1 + i % 2) for i in range(20_000)]
        stub.ListJobs(pb.ListJobsRequest())
        slow = stub.PlaceBatch.future(pb.PlaceBatchRequest(jobs=jobs))

        def engine_is_taken():
            try:
                stub.ListJobs(pb.ListJobsRequest(page_size=1), timeout=0.15)
            except grpc.RpcError:
                return True

        eventually(engine_is_taken)
        return client, stub, slow

    return start


def test_an_expired_call_is_not_run(busy):
    client, stub, slow = busy()
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        stub.Release(pb.ReleaseRequest(id="j0"), timeout=0.05)
    slow.result()
    time.sleep(0.2)
    assert client.job("j0").status == "placed"


def test_calls_beyond_the_limit_are_pushed_back(busy):
    client, stub, slow = busy("--max-calls", "2")
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        stub.Release(pb.ReleaseRequest(id="j0"))
    slow.result()
    assert client.release("j0")


def test_sigterm_finishes_the_calls_under_way(busy, serve, tmp_path):
    client, stub, slow = busy("--state", tmp_path / "state")
    client.process.terminate()
    assert len(slow.result().jobs) == 20_000
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        stub.Release(pb.ReleaseRequest(id="j19999"))
    assert client.process.wait(20) == 0
    assert serve(None, "--state", tmp_path / "state").job("j19999").status == "placed"


def test_a_full_queue_takes_only_jobs_that_can_start(serve):
    client = serve(snapshot("aaa."), "--max-queue", "1")
    waits = Job(id="waits", nodes=99)
    assert client.place(waits, queue=True).status == client.place(waits, queue=True).status == "queued"
    with pytest.raises(ServerError, match="limit of 1") as caught:
        client.place(Job(id="more", nodes=99), queue=True)
    assert caught.value.code == "RESOURCE_EXHAUSTED"
    assert client.place(Job(id="fits", nodes=1), queue=True).status == "placed"


def test_metrics_show_room_spares_repairs_latency_and_the_planners_gap(serve):
    port = free_port()
    cluster = snapshot(
        "aaaa..", "b.....", "c.....", slice=4, spares={"policy": "per-rack", "per_rack": 2}, defaults={"movable": True}
    )
    client = serve(cluster, "--http", port)
    client.plan(slots=1, time_limit_s=60)
    client.report_nodes(down="r0n0")
    client.place(Job(id="guest", nodes=1, borrow=True, exclude="r[1-2]n[0-5]"))
    expected = {
        "slots": 0,
        "fragmentation_ratio": 1,
        "spare_nodes held": 4,
        "spare_nodes lent": 1,
        "nodes down": 1,
        "jobs placed": 4,
        "repairs_total swap": 1,
        "repairs_total move": 0,
        "call_seconds_count Place": 1,
        "planner_gap_ratio": 0,
        "leader": 1,
    }
    figures = scrape(port)
    assert {name: figures[name] for name in expected} == expected


def test_metrics_count_nodes_with_no_gpus_apart_and_pods_with_none_as_no_use(serve):
    nodes = [{"names": "g[0-3]", "path": ["g"]}, {"names": "c[0-3]", "path": ["c"], "gpus": 0}]
    job = {"id": "a", "roles": [{"name": "r", "pods": 2, "gpus": 0}], "ranks": [{"role": "r", "nodes": "c0,g0"}]}
    serve({"slice": 4, "nodes": nodes, "jobs": [job]}, "--http", port := free_port())
    figures = scrape(port)
    assert [figures[name] for name in ("nodes cpu", "nodes free", "slots", "fragmentation_ratio")] == [4, 4, 1, 0]


def test_a_page_from_elsewhere_cannot_read_a_loopback_server(serve):
    serve(CLUSTER, "--http", port := free_port())
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{port}/metrics", headers={"Host": "other.invalid"})
        )


def test_health_says_who_leads(postgres):
    url = postgres.new_database()
    with Process("--state", url) as leader, Process("--state", url) as follower:
        stubs = [health_pb2_grpc.HealthStub(grpc.insecure_channel(one.address)) for one in (leader, follower)]
        asked = [health_pb2.HealthCheckRequest(service=name) for name in ("rackfit.v1.Scheduler", "")]
        assert [[stub.Check(one).status == 1 for one in asked] for stub in stubs] == [[True, True], [False, True]]


def test_without_state_it_says_that_it_keeps_nothing():
    with Process() as server:
        assert "nothing survives a restart" in server.greeting


def test_a_flag_beats_a_variable_which_beats_the_file(serve, write, tmp_path):
    write(CLUSTER, "cluster.json")
    config = write(
        "cluster: cluster.json\nstate: kept\nfloor-slots: 1\nplanner: apply\nspares: per-rack:1\n", "rackfit.yaml"
    )
    env = os.environ | {"RACKFIT_FLOOR_SLOTS": "2", "RACKFIT_SPARES": "per-rack:2"}
    cluster = serve(None, "--config", config, "--spares", "none", env=env).snapshot()
    settings = cluster.settings
    assert (settings.planning.mode, settings.planning.floor_slots, str(settings.spares)) == ("apply", 2, "none")
    assert cluster.topology.size == 72 and (tmp_path / "kept" / "journal.sqlite").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("planner: off\nlisen: x", 'line 2: unknown key "lisen". Did you mean "listen"?'),
        ("history: lots", "line 1: history: "),
    ],
)
def test_a_wrong_setting_is_named(rackfit, write, text, cause):
    assert cause in rackfit("serve", "--config", write(text), exits=2).stderr


def test_the_demos_server_keeps_off_a_real_servers_state(rackfit, tmp_path):
    rackfit("demo", "--racks", "64", RACKFIT_STATE=str(tmp_path / "state"))
    assert not (tmp_path / "state").exists()
