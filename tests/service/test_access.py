import json
import ssl
import urllib.error
import urllib.request
from itertools import islice

import grpc
import pytest
import trustme
from support.havoc import CLUSTER
from support.programs import free_port

from rackfit.cluster import InputError, Job
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import Client, ServerError
from rackfit.service.access import Access
from rackfit.service.process import running_server

TOKENS = {name: f"{name}-secret-0123456789" for name in ("ops", "eyes", "vision", "speech")}
USERS = """
users:
  - {name: ops, role: operator, token_file: ops, certificate: controller}
  - {name: eyes, role: read-only, token_file: eyes}
  - {name: vision, role: submitter, tenant: vision, max_priority: 5, token_file: vision}
  - {name: speech, role: submitter, tenant: speech, token_file: speech}
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secrets"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    issuers = {"server": authority, "controller": authority, "unlisted": authority, "forged": trustme.CA()}
    for name, issuer in issuers.items():
        issued = issuer.issue_cert("127.0.0.1", common_name="controller" if name == "forged" else name)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    for name, token in TOKENS.items():
        (folder / name).write_text(token + "\r\n")
    (folder / "users").write_text(USERS)
    (folder / "cluster").write_text(json.dumps(CLUSTER))
    return folder


def tls(files):
    return "--tls-cert", files / "server.crt", "--tls-key", files / "server.key"


@pytest.fixture(scope="module")
def secured(files):
    users = USERS.replace(", certificate: controller", "")
    (files / "by-token").write_text(users)
    http = f"127.0.0.1:{free_port()}"
    flags = (*tls(files), "--access", files / "by-token", "--http", http, "--log-level", "debug")
    with (files / "log").open("w") as log, running_server(files / "cluster", *flags, stderr=log) as (address, _):

        def connect(user):
            return Client(address, ca=files / "ca", token=TOKENS.get(user, user), retry_s=0)

        connect.address, connect.url = address, f"https://{http}"
        yield connect


def refusal(call, *arguments, **more):
    with pytest.raises(ServerError) as caught:
        call(*arguments, **more)
    return caught.value.code


@pytest.mark.parametrize("token", [None, "a-wrong-secret-0123456789"])
def test_strangers_can_do_nothing(secured, token):
    with secured(token) as client:
        calls = (client.jobs, client.snapshot, client.watch, client.plan, client.advised_plan, client.cancel_plan)
        assert set(map(refusal, calls)) == {"UNAUTHENTICATED"}


def test_a_reader_can_only_read(secured):
    with secured("eyes") as client:
        assert client.snapshot().topology.size == 72 and client.advised_plan() is None
        assert client.watch() and isinstance(client.jobs(), list)
        assert refusal(client.place, Job(id="a", nodes=1)) == refusal(client.release, "a") == "PERMISSION_DENIED"
        assert refusal(client.report_nodes, down="r0n0") == refusal(client.plan) == "PERMISSION_DENIED"


def test_a_submitter_has_only_its_own_tenant(secured):
    with secured("vision") as vision, secured("speech") as speech, secured("ops") as ops:
        events = vision.watch()
        speech.place(Job(id="theirs", nodes=4))
        assert vision.place(Job(id="mine", nodes=4, priority=5)).tenant == "vision"
        forbidden = [
            lambda: vision.place(Job(id="x", nodes=1, tenant="speech")),
            lambda: vision.place(Job(id="x", nodes=1, priority=6)),
            lambda: vision.place(Job(id="theirs", nodes=4), dry_run=True),
            lambda: vision.place_batch([Job(id="y", nodes=1), Job(id="x", nodes=1, priority=6)]),
            lambda: vision.update_job("mine", priority=6),
            lambda: vision.update_job("theirs", priority=-1),
            lambda: vision.place(Job(id="x", nodes=1, beside={"job": "theirs", "level": "rack"}), dry_run=True),
            lambda: vision.place_batch([Job(id="x", nodes=1, beside={"job": "theirs", "level": "rack"})]),
            lambda: vision.job("theirs"),
            lambda: vision.release("theirs"),
            lambda: vision.release_batch(["mine", "theirs"]),
            lambda: vision.resize("theirs", 8),
            lambda: vision.vacate("theirs", 1),
            lambda: vision.decline_step("theirs", 1),
            lambda: vision.report_nodes(down="r0n0"),
            lambda: vision.update_nodes(remove="r0n0"),
            vision.snapshot,
            vision.advised_plan,
            vision.cancel_plan,
        ]
        assert set(map(refusal, forbidden)) == {"PERMISSION_DENIED"}
        assert vision.place(Job(id="x", nodes=1, beside={"job": "mine", "level": "block"}), dry_run=True).slices
        assert [job.id for job in vision.jobs()] == ["mine"]
        assert [job.id for job in ops.jobs()] == ["theirs", "mine"]
        assert ops.release_batch(["theirs", "mine"]) == [True, True]
        assert [(event.kind, event.job.id) for event in islice(events, 2)] == [("placed", "mine"), ("released", "mine")]


def test_http_follows_the_same_rules(secured, files):
    def status(user):
        headers = {"Authorization": f"Bearer {TOKENS[user]}"} if user else {}
        request = urllib.request.Request(f"{secured.url}/metrics", headers=headers)
        try:
            return urllib.request.urlopen(request, context=ssl.create_default_context(cafile=files / "ca")).status
        except urllib.error.HTTPError as error:
            return error.code

    assert [status(user) for user in (None, "vision", "eyes", "ops")] == [401, 403, 200, 200]


def test_the_command_takes_credentials_from_the_environment(secured, files, rackfit):
    server, ca = f"grpcs://{secured.address}", str(files / "ca")
    assert (
        rackfit("status", server, "--json", RACKFIT_CA=ca, RACKFIT_TOKEN_FILE=str(files / "eyes")).json["nodes"] == 72
    )
    assert "needs a token" in rackfit("status", server, exits=2, RACKFIT_CA=ca).stderr


def test_logs_are_json_and_hold_no_secret(secured, files):
    with secured("a-wrong-secret-0123456789") as client:
        refusal(client.jobs)
    log = (files / "log").read_text()
    assert {"method": "ListJobs", "code": "UNAUTHENTICATED"}.items() <= json.loads(log.splitlines()[-1]).items()
    assert "-secret-" not in log


def test_mutual_tls_knows_users_by_certificate(serve, files):
    address = serve(CLUSTER, *tls(files), "--tls-client-ca", files / "ca", "--access", files / "users").address

    def holder(name, **more):
        pair = {"cert": files / f"{name}.crt", "key": files / f"{name}.key"} if name else {}
        return Client(address, ca=files / "ca", retry_s=0, **pair, **more)

    assert holder("controller").place(Job(id="a", nodes=4)).status == "placed"
    assert refusal(holder("unlisted").jobs) == "UNAUTHENTICATED"
    assert refusal(holder("unlisted", token=TOKENS["eyes"]).release, "a") == "PERMISSION_DENIED"
    assert refusal(holder("forged").jobs) == refusal(holder(None, token=TOKENS["ops"]).jobs) == "UNAVAILABLE"
    assert refusal(Client(address, retry_s=0).jobs) == "UNAVAILABLE"


def test_listening_beyond_loopback_needs_tls_and_users_or_a_flag(rackfit, files):
    for flags in (
        ["--listen", "0.0.0.0:0"],
        ["--listen", "0", "--http", "0.0.0.0:0"],
        ["--listen", "0.0.0.0:0", *tls(files)],
    ):
        assert "--insecure" in rackfit("serve", *flags, exits=2).stderr


def test_a_token_does_not_cross_the_network_in_the_clear():
    with pytest.raises(InputError, match="only over TLS"):
        Client("scheduler.invalid:7272", token=TOKENS["ops"])


def test_a_key_that_is_not_the_certificates_is_named(rackfit, files):
    flags = ("--tls-cert", files / "server.crt", "--tls-key", files / "forged.key")
    assert "not a certificate and its key" in rackfit("serve", *flags, exits=2).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hunter2", "one mapping"),
        ("users: []", "nobody could call"),
        ("users:\n- {name: a, role: operator, token: hunter2}", 'line 2: .*unknown key "token"'),
        ("users:\n- {name: a, role: operator, token_file: hunter2}", "line 2: .*token_file: can't be read"),
        ("users:\n- {name: a, role: admin, token_file: ops}", "role must be"),
        ("users:\n- {name: a, role: submitter, token_file: ops}", "needs a tenant"),
        ("users:\n- {name: a, role: operator}", "give a token_file"),
        ("users:\n- {name: a, role: operator, certificate: a}", "only with --tls-client-ca"),
        (
            "users:\n- {name: a, role: operator, token_file: ops}\n- {name: b, role: read-only, token_file: ops}",
            "same token",
        ),
    ],
)
def test_a_wrong_access_file_is_refused_without_repeating_a_secret(files, text, cause):
    (files / "wrong").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        Access(files / "wrong", has_certificates=False)
    assert "hunter2" not in str(caught.value)


def test_a_database_password_stays_out_of_arguments_and_messages(rackfit, postgres):
    url = postgres.new_database().replace("rackfit@", "rackfit:hunter2@")
    said = rackfit("serve", "--state", url, exits=2).stderr
    assert "PGPASSWORD" in said
    for wrong in (
        url + "-absent",
        url + "?nonsense=1",
        url.replace("hunter2", "x@hunter2"),
        url.replace("hunter2", "hunter2/x"),
    ):
        said += rackfit("serve", "--listen", "0", exits=2, RACKFIT_STATE=wrong).stderr
    assert "does not exist" in said and "hunter2" not in said


def test_lists_keep_to_the_callers_rights(secured):
    with secured("eyes") as reader, secured("vision") as submitter:
        assert len(reader.nodes()) == 72
        assert (refusal(submitter.nodes), refusal(submitter.jobs, tenant="speech")) == ("PERMISSION_DENIED",) * 2
        with secured("speech") as other:
            nodes = other.place(Job(id="listed", nodes=1)).slices[0].nodes
            assert (submitter.jobs(nodes=nodes), len(reader.jobs(nodes=nodes, tenant="speech"))) == ([], 1)
            other.release("listed")


def test_each_command_of_a_stream_keeps_to_the_callers_rights(secured, files):
    def codes(user, *commands):
        credentials = grpc.ssl_channel_credentials((files / "ca").read_bytes())
        with grpc.secure_channel(secured.address, credentials) as channel:
            metadata = [("authorization", f"Bearer {TOKENS.get(user, user)}")]
            return [
                answer.failure.code for answer in SchedulerStub(channel).Commands(iter(commands), metadata=metadata)
            ]

    place, release = pb.Command(place={"job": {"id": "streamed", "nodes": 1}}), pb.Command(release={"id": "streamed"})
    denied = grpc.StatusCode.PERMISSION_DENIED.value[0]
    assert codes("vision", place, pb.Command(report_nodes={"down": ["r0n0"]})) == [0, denied]
    assert codes("speech", release) == [denied]
    assert codes("eyes", release, pb.Command(get_job={"id": "streamed"})) == [denied, 0]
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        codes("a-wrong-secret-0123456789", release)
    assert codes("vision", release) == [0]
