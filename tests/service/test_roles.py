"""Jobs with roles and nodes with resources, through a server."""

import dataclasses
from itertools import islice

import grpc
import pytest
from support.havoc import Process

from rackfit.cluster import InputError, Job, Nodes
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import Client
from rackfit.service.journal.backup import backup, restore
from rackfit.service.process import running_server

RESOURCES = {"cpu": 64, "memory": "512Gi", "pods": 16}
CLUSTER = {
    "slice": 4,
    "planning": {"mode": "off"},
    "nodes": [{"names": f"r{rack}n[0-3]", "path": ["b0", f"r{rack}"], "resources": RESOURCES} for rack in range(3)],
}
NEW_NODES = [
    Nodes(names="c[0-1]", path=["b0", "service"], gpus=0, resources={"cpu": 8, "disk": "1T"}, used={"cpu": 0.5}),
    Nodes(names="r2n3", path=["b0", "r2"], resources=RESOURCES, used={"gpus": 1}),
]
SERVE = Job(
    id="serve",
    roles=[
        {"name": "router", "pods": 2, "gpus": 0, "resources": {"cpu": "1500m", "disk": "1G"}},
        {"name": "prefill", "pods": 2, "gpus": 1, "resources": {"memory": "200Gi"}, "within": "node"},
        {"name": "decode", "pods": 8, "gpus": 2, "layers": [{"level": "rack", "size": 4}], "min_pods": 4},
    ],
)


def timeless(job):
    """A server goes by the wall clock."""
    notice = job.notice and dataclasses.replace(job.notice, deadline=0)
    return dataclasses.replace(job, submitted_at=0, started_at=0, checkpoint_at=0, notice=notice)


def told(events):
    return [(event.revision, event.kind, event.repair) for event in events]


def live(scheduler):
    """Takes a job through a repair and a notice that it has yet to answer. Returns the answers."""
    answers = [scheduler.update_nodes(NEW_NODES), timeless(job := scheduler.place(SERVE))]
    beside = Job(id="probe", gpus=1, resources={"cpu": 2}, beside={"job": "serve", "level": "rack"})
    answers += [timeless(scheduler.place(beside)), timeless(scheduler.place(Job(id="waits", nodes=11), queue=True))]
    answers.append(scheduler.report_nodes(down=[job.roles["router"][0], job.roles["decode"][0]]))
    return [*answers, timeless(scheduler.resize("serve", 4, role="decode"))]


@pytest.fixture(scope="module")
def idle_server():
    with running_server() as (address, _), Client(address) as client:
        client.update_nodes([Nodes(names="n", path=["r"], resources=RESOURCES)], levels=["rack"])
        yield client


def test_a_server_answers_as_the_engine_does_and_so_do_its_successor_and_its_backup(write, postgres, tmp_path):
    engine, events = Engine(read_snapshot(CLUSTER)), []
    engine.subscribe(events.append)
    *_, repairs, shrinking = answers = live(engine)
    assert {repair.role for repair in repairs} == {"router", "decode"}
    assert shrinking.notice.role_gpus["decode"] and not shrinking.notice.roles["router"]
    arguments = write(CLUSTER), "--state", (url := postgres.new_database())
    with Process(*arguments) as leader, Process(*arguments) as follower:
        with Client(leader.address) as client:
            assert live(client) == answers
        leader.kill()
        with Client(follower.address, retry_s=30) as client:
            assert list(map(timeless, client.jobs())) == list(map(timeless, engine.jobs()))
            assert list(client.job("serve").roles) == ["router", "prefill", "decode"]
            assert client.nodes() == engine.nodes()
            heard = list(islice(client.watch(0), len(events)))
    assert told(heard) == told(events)
    assert heard[-1].job.notice.roles == shrinking.notice.roles
    backup(url, tmp_path / "backup")
    restored = Engine(restore(tmp_path / "backup", str(tmp_path / "restored")))
    assert (restored.nodes(), restored.job("serve").roles) == (engine.nodes(), shrinking.roles)


def test_a_caller_with_only_the_proto_runs_roles_on_a_stream(serve):
    roles = [{"name": "head", "pods": 1, "gpus": 0}, {"name": "rank", "pods": 3, "gpus": 2, "min_pods": 1}]
    roles[0]["resources"] = {"cpu": "500m"}
    nodes = [
        {"names": ["c"], "path": ["c"], "gpus": 0, "resources": {"cpu": "8"}},
        {"names": ["g[0-2]"], "path": ["g"]},
    ]
    commands = [
        pb.Command(update_nodes={"levels": ["rack"], "nodes": nodes}),
        pb.Command(place={"job": {"id": "a", "roles": [{"name": "head", "pods": 1}]}}),
        pb.Command(place={"job": {"id": "a", "roles": roles}}),
        pb.Command(report_nodes={"down": ["g0"]}),
        pb.Command(resize={"id": "a", "role": "rank", "nodes": 2}),
    ]
    with grpc.insecure_channel(serve().address) as channel:
        stub = SchedulerStub(channel)
        _, unset, placed, failed, resized = stub.Commands(iter(commands))
        cpu, *others = stub.ListNodes(pb.ListNodesRequest()).nodes
    assert unset.failure.message == 'job "a": role "head": a role needs gpus'
    assert placed.job.request == commands[2].place.job
    assert {name: role.nodes for name, role in placed.job.roles.items()} == {"head": ["c"], "rank": ["g0", "g0", "g1"]}
    assert [gpus.indices for gpus in placed.job.role_gpus["rank"].gpus] == [[0, 1], [2, 3], [0, 1]]
    slices = [(one.nodes, [gpus.indices for gpus in one.gpus]) for one in placed.job.slices]
    assert slices == [(["c"], [[]]), (["g0", "g1"], [[0, 1, 2, 3], [0, 1]])]
    assert [(one.role, rank) for one in failed.repairs.repairs for rank in one.ranks] == [("rank", 0), ("rank", 1)]
    assert resized.job.notice.roles["rank"].nodes == ["g1"]
    assert (cpu.gpus, dict(cpu.idle), cpu.jobs[0].role, others[0].gpus) == (0, {"cpu": "7500m"}, "head", 4)


@pytest.mark.parametrize(
    "fields",
    [
        {"roles": "worker"},
        {"roles": ["worker"]},
        {"roles": [{"name": "a", "pods": 1}]},
        {"roles": [{"name": "a", "pods": 0, "gpus": 1}]},
        {"roles": [{"name": "", "pods": 1, "gpus": 1}]},
        {"roles": [{"name": "a", "pods": 1, "gpus": 1, "max_per_nodes": 1}]},
        {"roles": [{"name": "a", "pods": 1, "gpus": 1, "max_per_node": 0}]},
        {"roles": [{"name": "a", "pods": 1, "gpus": 1, "layers": [{"level": "rack"}]}]},
        {"roles": [{"name": "a", "pods": 1, "gpus": 1, "resources": {"cpus": 1}}]},
        {"roles": [{"name": "a", "pods": 1, "gpus": 1}] * 2},
        {"roles": [{"name": "a", "pods": 1, "gpus": 1}], "nodes": 1},
        {"nodes": 1, "resources": ["cpu"]},
        {"nodes": 1, "resources": {"cpu": True}},
        {"nodes": 1, "resources": {"cpu": -1}},
        {"nodes": 1, "beside": "other"},
        {"nodes": 1, "beside": {"job": "", "level": ""}},
    ],
    ids=str,
)
def test_bad_input_is_refused_in_the_engines_words(idle_server, fields):
    refusals = []
    for scheduler in (idle_server, Engine(idle_server.snapshot())):
        with pytest.raises(InputError) as refusal:
            scheduler.place(Job(id="x", **fields))
        refusals.append(str(refusal.value))
    assert refusals[0] == refusals[1]


@pytest.mark.parametrize("amount", [8, 0.25, "1500m", "007", "1.10", "1e3"])
def test_an_amount_comes_back_as_it_was_written(idle_server, amount):
    told = idle_server.place(Job(id="x", nodes=1, resources={"memory": amount}), dry_run=True)
    assert told.request.resources == {"memory": amount}


def test_a_large_job_and_its_repair_suit_a_client_with_default_limits(serve):
    long = "n" * 240
    nodes = [{"names": f"{long}{rack}x[000-299]", "path": [f"r{rack}"], "gpus": 64} for rack in range(2)]
    client = serve({"nodes": nodes, "planning": {"mode": "off"}})
    client.place(Job(id="huge", roles=[{"name": "rank", "pods": 19_200, "gpus": 1, "within": "rack"}]))
    client.report_nodes(down=nodes[0]["names"])
    with grpc.insecure_channel(client.address) as channel:
        stub = SchedulerStub(channel)
        (listed,) = stub.ListJobs(pb.ListJobsRequest()).jobs
        placed, _, repaired = islice(stub.Watch(pb.WatchRequest(after_revision=0)), 3)
    assert listed.abridged and placed.job.abridged and repaired.abridged
    assert (listed.nodes, repaired.repair.role, repaired.repair.action) == (19_200, "rank", "move")
    assert len(client.jobs()[0].roles["rank"]) == 19_200
