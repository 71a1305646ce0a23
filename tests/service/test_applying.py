"""Exchanges, jobs with roles and scores, through a server that crashes."""

import json
import urllib.request

import grpc
from support.pictures import move, names, snapshot
from support.programs import free_port

from rackfit.cluster import Job, Plan, Score
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub

CLUSTER = snapshot("ab..", "c...", "....", defaults={"movable": True}, planning={"mode": "off"})


def restarted(serve, client, state, *flags):
    client.process.kill()
    client.process.wait()
    return serve(None, "--state", state, *flags)


def test_an_exchange_goes_on_after_a_crash_and_the_score_outlives_another(serve, tmp_path, rackfit):
    state = tmp_path / "state"
    client, port = serve(CLUSTER, "--state", state), free_port()
    roles = [{"name": "head", "pods": 1, "gpus": 0}, {"name": "worker", "pods": 2, "gpus": 2}]
    placed = client.place(Job(id="p", roles=roles, exclude="r0n[0-3],r1n[0-3],r2n[1-3]"))
    assert placed.roles == {"head": ["r2n0"], "worker": ["r2n0", "r2n0"]}
    pods = move("p", ["r2n0", "r2n0,r2n0"], ["r0n0", "r0n0,r0n0"], gpu_indices=[[], [0, 1], [2, 3]], exchange=1)
    client.update_job("p", exclude=[])
    steps = [move("a", "r0n0", "r2n0", exchange=1), pods, move("c", "r1n0", "r0n2")]
    client.apply_plan(Plan(steps=steps, slice=4, slots_after=1))
    told = client.job("p")
    assert (told.notice.exchange, told.notice.moves_to_roles) == (1, {"head": ["r0n0"], "worker": ["r0n0", "r0n0"]})
    assert told.notice.moves_to_role_gpus == {"head": [[]], "worker": [[0, 1], [2, 3]]}
    assert client.vacate("p", told.generation).status == "preempting"
    revision = client.decline_step("c", client.job("c").generation).revision

    client = restarted(serve, client, state, "--http", port)
    assert "under way: 0 of 3 steps moved, 1 declined" in rackfit("status", f"grpc://{client.address}").stdout
    assert client.job("p").status == "preempting"
    assert names(client.vacate("a", client.job("a").generation)) == [["r2n0"]]
    assert (client.job("p").status, client.job("p").roles) == ("placed", told.notice.moves_to_roles)
    metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
    assert b'rackfit_plan_steps_total{ending="moved"} 2' in metrics

    client = restarted(serve, client, state)
    score = next(event.score for event in client.watch(revision) if event.kind == "plan_ended")
    expected = Score(3, 4, 0, 0, slots_promised=1, moved=2, declined=1, slots_after=0, ending="partly done")
    assert score._replace(started_at=0, ended_at=None) == expected and score.started_at < score.ended_at
    assert rackfit("status", f"grpc://{client.address}", "--json").json["last_plan"] == score._asdict()
    assert [one.kind for one in client.history("p")][-3:] == ["moving", "vacated", "moved"]


def test_a_client_of_the_first_release_gets_no_keys_that_it_would_refuse_after_plain_moves(serve):
    client = serve(CLUSTER)
    for job, before, after in (("a", "r0n0", "r2n0"), ("b", "r0n1", "r2n1")):
        client.apply_plan(Plan(steps=[move(job, before, after)]))
    chunks = SchedulerStub(grpc.insecure_channel(client.address)).GetSnapshot(pb.GetSnapshotRequest())
    document = json.loads(b"".join(chunk.data for chunk in chunks))
    assert "last_plan" not in document
    assert document["applying"].keys() <= {"pending", "moving", "for_jobs", "waits_for", "keeps", "reserves"}
    assert client.snapshot().last_plan.ending == "replaced by another"


def test_the_message_has_every_field_of_a_score():
    assert set(pb.Score.DESCRIPTOR.fields_by_name) == set(Score._fields)
