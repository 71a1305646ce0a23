"""What a submitter may learn of other tenants, and what it may cost them."""

from contextlib import ExitStack
from itertools import takewhile

import grpc
import pytest
from support.pictures import snapshot
from support.users import access_file, token

from rackfit.cluster import InputError, Job
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import Client, ServerError


@pytest.fixture
def users(serve, tmp_path):
    """Starts a server, and returns the clients of an operator and of the submitters vision and speech."""
    with ExitStack() as stack:

        def start(cluster, *flags):
            ops = serve(cluster, "--access", access_file(tmp_path), *flags, client={"token": token("ops")})
            return ops, *(stack.enter_context(Client(ops.address, token=token(name))) for name in ("vision", "speech"))

        yield start


def all_it_can_read(client, after):
    """Its list of jobs and its events, as text."""
    client.place(Job(id="last", nodes=99), queue=True)
    events = takewhile(lambda event: event.job.id != "last", client.watch(after))
    text = repr([*events, *client.jobs(), *(client.job(job.id) for job in client.jobs())])
    client.release("last")
    return text


def test_neither_side_of_a_preemption_learns_the_others_id(users):
    ops, vision, speech = users(snapshot("....", "....", slice=2))
    speech.place_batch([Job(id="speech-whole", nodes=2), Job(id="speech-elastic", nodes=4, min_nodes=2, slice=2)])
    vision.place(Job(id="vision-small", nodes=2))
    urgent = Job(id="vision-urgent", nodes=6, priority=5)
    answers = [vision.place(urgent, dry_run=True), *vision.place_batch([urgent]), vision.place(urgent)]
    assert [(job.status, job.preempts, job.shrinks) for job in answers] == [("preempting", ("vision-small",), ())] * 3
    assert answers[-1].reason == 'it waits for "vision-small" and 2 more to vacate'
    assert vision.job("vision-small").notice.by == "vision-urgent"
    victim = speech.job("speech-whole")
    assert victim.notice.by == "" and "preempted for another job" in victim.reason
    assert "speech-" not in all_it_can_read(vision, 0) and "vision-" not in all_it_can_read(speech, 0)
    assert ops.job("vision-urgent").shrinks == ("speech-elastic",)
    assert 'for job "vision-urgent"' in ops.job("speech-whole").reason


def test_ids_stay_hidden_after_their_jobs_end_and_after_a_restart(users, tmp_path):
    ops, vision, speech = users(snapshot("...."), "--state", tmp_path / "state")
    speech.place(Job(id="speech-low", nodes=2))
    vision.place_batch([Job(id="vision-low", nodes=2), Job(id="vision-high", nodes=4, priority=1)])
    ops.release_batch(["speech-low", "vision-low"])
    assert vision.job("vision-high").preempts == ("vision-low",)
    ops.process.terminate()
    ops.process.wait()
    ops, vision, speech = users(None, "--state", tmp_path / "state")
    assert ops.job("vision-high").preempts == ("speech-low", "vision-low")
    assert "speech-" not in all_it_can_read(vision, 0) and "vision-" not in all_it_can_read(speech, 0)


def test_a_repair_does_not_name_its_victims(users):
    ops, vision, speech = users(snapshot("....", slice=2))
    node = vision.place(Job(id="vision-gang", nodes=2, priority=1)).slices[0].nodes[0]
    speech.place(Job(id="speech-low", nodes=2))
    assert ops.report_nodes(down=node)[0].evicts == ("speech-low",)
    seen = all_it_can_read(vision, 0)
    assert "action='preempt'" in seen and "speech-" not in seen and "vision-" not in all_it_can_read(speech, 0)


def test_a_refusal_names_the_head_of_the_queue_only_to_its_own_tenant(users):
    ops, vision, speech = users(snapshot("....", slice=1))
    speech.place(Job(id="speech-runs", nodes=2, duration_s=1000))
    speech.place(Job(id="speech-head", nodes=4), queue=True)
    reasons = [client.place(Job(id="late", nodes=2)).reason for client in (ops, vision, speech)]
    assert ['gathered for job "speech-head"' in reason for reason in reasons] == [True, False, True]
    assert "gathered for another job" in reasons[1]


def test_beside_cannot_reach_another_tenants_job_by_naming_it_early(users):
    _, vision, speech = users(snapshot("...."))
    vision.place(Job(id="vision-early", nodes=1, beside={"job": "wanted", "level": "rack"}), queue=True)
    with pytest.raises(ServerError, match="another tenant has a claim on this id") as caught:
        speech.place(Job(id="wanted", nodes=1))
    assert "vision-" not in str(caught.value)


def times(job):
    return job.request.grace_s, job.request.restart_s


def test_a_submitters_times_are_clamped_however_they_come(users):
    ops, vision, _ = users(snapshot("......"))
    slow = {"nodes": 1, "grace_s": 1e6, "restart_s": 1e6}
    placed = [vision.place(Job(id="one", **slow)), *vision.place_batch([Job(id="batch", **slow)])]
    assert times(vision.place(Job(id="later", nodes=1, grace_s=5))) == (5, None)
    placed.append(vision.update_job("later", grace_s=1e6, restart_s=1e6))
    with grpc.insecure_channel(ops.address) as channel:
        commands = iter([pb.Command(place={"job": {"id": "streamed", **slow}})])
        (answer,) = SchedulerStub(channel).Commands(commands, metadata=[("authorization", f"Bearer {token('vision')}")])
    assert list(map(times, [*placed, answer.job])) == [(600, 1800)] * 4
    assert vision.place(Job(id="one", **slow)).generation == placed[0].generation
    assert times(ops.place(Job(id="by-hand", tenant="vision", **slow))) == (1e6, 1e6)
    with pytest.raises(InputError, match="grace_s must be seconds"):
        vision.place(Job(id="endless", nodes=1, grace_s=float("inf")))


def test_limits_come_from_the_nearest_tenant_that_states_them(users):
    tenants = {"lab": {"max_grace_s": 10, "max_restart_s": 50}, "vision": {"parent": "lab", "max_restart_s": 5000}}
    _, vision, speech = users(snapshot("....", tenants=tenants, defaults={"grace_s": 900}))
    assert times(vision.place(Job(id="a", nodes=1, restart_s=1e6))) == (10, 5000)
    assert times(speech.place(Job(id="b", nodes=1, grace_s=1e6))) == (900, None)


def test_a_tenant_fills_only_its_share_of_the_queue(users):
    tenants = {"lab": {"max_queued": 1}, "vision": {"parent": "lab"}}
    ops, vision, speech = users(snapshot("aa.", tenants=tenants), "--max-queue", "20")
    waits = [Job(id=f"j{i}", nodes=3) for i in range(6)]
    speech.place_batch(waits[:2], queue=True)
    assert vision.place(waits[2], queue=True).status == vision.place(waits[2], queue=True).status == "queued"
    for client, limit in ((vision, 1), (speech, 2)):
        with pytest.raises(ServerError, match=f"the queue of tenant .* limit of {limit}") as caught:
            client.place(waits[3], queue=True)
        assert caught.value.code == "RESOURCE_EXHAUSTED"
    assert vision.place(Job(id="fits", nodes=1, priority=1), queue=True).status == "placed"
    vision.release("j2")
    assert vision.place(waits[3], queue=True).status == "queued"
    assert ops.place(Job(id="by-hand", nodes=3, tenant="vision"), queue=True).status == "queued"
