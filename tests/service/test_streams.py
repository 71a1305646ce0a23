"""The stream of commands."""

import signal
from contextlib import contextmanager
from itertools import count, islice
from queue import SimpleQueue

import grpc
import pytest
from support.pictures import snapshot
from support.programs import eventually

from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service.limits import MAX_STREAMS

CLUSTER = snapshot("....", "....", planning={"mode": "off"})


@contextmanager
def stub_of(server):
    with grpc.insecure_channel(server.address) as channel:
        yield SchedulerStub(channel)


def placing(job_id, nodes=4, request_id="", **fields):
    return pb.Command(place=pb.PlaceRequest(job=pb.Job(id=job_id, nodes=nodes, **fields), request_id=request_id))


def releasing(job_id, request_id=""):
    return pb.Command(release=pb.ReleaseRequest(id=job_id, request_id=request_id))


def churn():
    for number in count():
        yield placing(f"job{number}", request_id=f"place{number}")
        yield releasing(f"job{number}", request_id=f"release{number}")


def test_every_kind_of_command_is_answered_in_order(serve):
    commands = [
        placing("a", slice=2),
        pb.Command(place_batch={"jobs": [{"id": "b", "nodes": 1}, {"id": "c", "nodes": 1}]}),
        pb.Command(resize={"id": "a", "nodes": 2}),
        pb.Command(vacate={"id": "a", "generation": 4}),
        pb.Command(update_job={"id": "a", "movable": True}),
        pb.Command(decline_step={"id": "a", "generation": 4}),
        pb.Command(get_job={"id": "b"}),
        pb.Command(amend_job={"job": {"id": "c", "nodes": 1, "priority": 3}}),
        pb.Command(report_nodes={"down": ["r0n0"]}),
        pb.Command(update_nodes={"remove": ["r1n0"]}),
        pb.Command(release_batch={"ids": ["b", "z"]}),
        releasing("a"),
    ]
    assert {command.WhichOneof("request") for command in commands} == set(pb.Command.DESCRIPTOR.fields_by_name)
    with stub_of(serve(CLUSTER)) as stub:
        answers = list(stub.Commands(iter(commands)))
    placed, batch, resized, vacated, updated, declined, got, amended, failed, removed, ended, last = answers
    assert amended.job.request.priority == 3
    assert [one.job.status for one in (placed, resized, vacated, declined)] == [
        "placed",
        "vacating",
        "placed",
        "placed",
    ]
    assert ([job.id for job in batch.place_batch.jobs], updated.job.request.movable, got.job.id) == (
        ["b", "c"],
        True,
        "b",
    )
    assert [[one.job for one in answer.repairs.repairs] for answer in (failed, removed)] == [["a"], ["b"]]
    assert (list(ended.release_batch.released), last.release.released) == ([True, False], True)


def test_a_refused_command_gets_its_failure_and_the_rest_go_on(serve):
    commands = [
        placing("a"),
        placing("a", 2),
        placing("b", 0),
        pb.Command(get_job={"id": "z"}),
        pb.Command(),
        placing("c"),
    ]
    with grpc.insecure_channel(serve(CLUSTER).address) as channel:
        call = channel.stream_stream("/rackfit.v1.Scheduler/Commands", response_deserializer=pb.Answer.FromString)
        answers = list(call(iter([b"\xff", *(command.SerializeToString() for command in commands)])))
    codes = {code.value[0]: code.name for code in grpc.StatusCode}
    assert [codes[answer.failure.code] for answer in answers] == [
        "INVALID_ARGUMENT", "OK", "ALREADY_EXISTS", "INVALID_ARGUMENT", "NOT_FOUND", "INVALID_ARGUMENT", "OK",
    ]  # fmt: skip
    assert answers[3].failure.message.startswith('job "b": nodes must be')


def test_a_command_is_answered_while_the_stream_stays_open(serve):
    with stub_of(serve(CLUSTER)) as stub:
        answers = stub.Commands(iter((commands := SimpleQueue()).get, None))
        for job_id in "ab":
            commands.put(placing(job_id))
            assert next(answers).job.id == job_id
        commands.put(None)
        assert not list(answers)


def test_after_a_crash_the_answered_commands_stand_and_the_others_can_be_sent_again(serve, state):
    server, answers = serve(CLUSTER, "--state", state), []
    with stub_of(server) as stub, pytest.raises(grpc.RpcError):
        for answer in stub.Commands(churn()):
            answers.append(answer)
            if len(answers) == 500:
                server.process.kill()
    server.process.wait()
    restarted, total = serve(None, "--state", state), len(answers) // 2 * 2 + 200
    assert restarted.snapshot().revision >= len(answers)
    with stub_of(restarted) as stub:
        again = list(stub.Commands(islice(churn(), total)))
    assert again[: len(answers)] == answers
    assert [one.job.revision or one.release.revision for one in again] == list(range(1, total + 1))


def test_a_refused_command_that_is_sent_again_does_not_run_after_those_behind_it(serve, state):
    commands = [placing("a", 2, request_id="1"), releasing("a", request_id="2")]
    server = serve(CLUSTER, "--state", state)
    with stub_of(server) as stub:
        _, *first = stub.Commands(iter([placing("a"), *commands]))
        assert first[0].failure.code == grpc.StatusCode.ALREADY_EXISTS.value[0]
        assert list(stub.Commands(iter(commands))) == first
    server.process.kill()
    server.process.wait()
    with stub_of(serve(None, "--state", state)) as stub:
        assert list(stub.Commands(iter(commands))) == first
        assert not stub.ListJobs(pb.ListJobsRequest()).jobs


def test_a_client_that_reads_nothing_is_held_back_and_all_that_ran_is_heard_of(serve, tmp_path):
    server, revisions = serve(CLUSTER, "--state", tmp_path / "state"), [0]
    events = server.watch()
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = SchedulerStub(channel).Commands(churn())

        def has_stopped():
            revisions.append(server.snapshot().revision)
            return revisions[-1] > 0 and revisions[-5:] == revisions[-1:] * 5

        eventually(has_stopped)
        stream.cancel()
    assert list(islice(events, revisions[-1]))[-1].revision == revisions[-1]


def test_streams_beyond_the_limit_are_refused_and_one_that_ends_frees_its_place(serve):
    def opened():
        queues.append(commands := SimpleQueue())
        commands.put(releasing("z"))
        next(stream := stub.Commands(iter(commands.get, None)))
        return stream

    def can_open():
        try:
            return opened()
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            return False

    with stub_of(serve(CLUSTER)) as stub:
        queues = []
        streams = [opened() for _ in range(MAX_STREAMS)]
        assert not can_open()
        streams.pop().cancel()
        eventually(can_open)
    for commands in queues:
        commands.put(None)


def test_sigterm_ends_an_idle_stream(serve):
    with stub_of(server := serve(CLUSTER)) as stub:
        answers = stub.Commands(iter((commands := SimpleQueue()).get, None))
        commands.put(placing("a"))
        next(answers)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(grpc.RpcError) as ended:
            next(answers)
        commands.put(None)
    assert (ended.value.code(), server.process.wait()) == (grpc.StatusCode.UNAVAILABLE, 0)
    assert "Send the unanswered commands again" in ended.value.details()
