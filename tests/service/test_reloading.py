"""SIGHUP, and which wins when a server's file and a call disagree."""

import json
import os
import pty
import signal
import ssl
import urllib.request

import pytest
import trustme
from support.pictures import snapshot
from support.programs import eventually
from support.users import USERS, access_file, token

from rackfit.cluster import Job, Reservation
from rackfit.service import Client, ServerError

LATER = {"start": "2100-01-01", "end": "2100-01-02"}


@pytest.fixture
def reloadable(serve, tmp_path):
    """Like `serve`. Its client's `reload()` sends SIGHUP, and returns the causes of what the server refused."""
    path = tmp_path / "log"

    def outcomes():
        lines = (json.loads(line) for line in path.read_text().splitlines(keepends=True) if line.endswith("}\n"))
        return [line for line in lines if line["message"].endswith(("were read again", "stay as they were"))]

    def start(*arguments, **options):
        with path.open("w") as log:
            client = serve(*arguments, "--log-level", "info", stderr=log, **options)

        def reload():
            before = len(outcomes())
            client.process.send_signal(signal.SIGHUP)
            eventually(lambda: any("settings" in line["message"] for line in outcomes()[before:]))
            return [line["cause"] for line in outcomes()[before:] if "cause" in line]

        client.reload = reload
        return client

    return start


def quotas(**gpus):
    return {name: {"quota_gpus": count} for name, count in gpus.items()}


def told(client):
    settings = client.snapshot().settings
    return {name: one.quota_gpus for name, one in settings.tenants.items()}, settings.timing.kill_s


def stop(client):
    client.process.terminate()
    assert client.process.wait() == 0


def test_for_each_part_the_later_change_wins_through_reloads_and_restarts(reloadable, write, tmp_path):
    def edit(kill_s, **gpus):
        return write(snapshot("....", tenants=quotas(**gpus), timing={"kill_s": kill_s}))

    arguments = (edit(1, a=1, b=1, c=1, d=1), "--state", tmp_path / "state")
    client = reloadable(*arguments)
    client.update_settings(tenants=quotas(a=2, b=2, new=2), remove_tenants=["c"], timing={"kill_s": 2})
    revision = client.snapshot().revision
    assert client.reload() == [] and client.snapshot().revision == revision
    edit(1, a=1, b=3, c=1, e=3)
    assert client.reload() == [] and told(client) == ({"a": 2, "b": 3, "new": 2, "e": 3}, 2)
    stop(client)
    edit(4, a=1, b=3, c=4, e=3)
    client = reloadable(*arguments)
    assert told(client) == ({"a": 2, "b": 3, "c": 4, "new": 2, "e": 3}, 4)
    stop(client)
    client = reloadable(None, *arguments[1:], "--planner", "off")
    assert told(client)[0]["c"] == 4 and client.snapshot().settings.planning.mode == "off"


def test_a_reload_wakes_the_queue_and_follows_only_the_reservations_that_were_edited(reloadable, write):
    def edit(limit, **reservations):
        listed = [{"id": name, **LATER, **fields} for name, fields in reservations.items()]
        return write(snapshot("......", tenants={"a": {"limit_gpus": limit}}, reservations=listed))

    shape, cancelled = {"shape": {"nodes": 1}, "names": "r0n5"}, {"names": "r0n1"}
    client = reloadable(edit(4, dropped={"names": "r0n0"}, cancelled=cancelled, shape=shape))
    assert client.place(Job(id="waits", nodes=2, tenant="a"), queue=True).status == "queued"
    client.cancel_reservation("cancelled")
    client.create_reservation(Reservation(id="called", names="r0n2", **LATER))
    edit(8, cancelled=cancelled, shape=shape | {"tenant": "a"}, new={"names": "r0n0"})
    assert client.reload() == [] and client.job("waits").status == "placed"
    assert {one.id: one.tenant for one in client.reservations()} == {"called": None, "shape": "a", "new": None}


def test_a_file_that_is_wrong_or_at_odds_with_calls_changes_nothing(reloadable, write, rackfit, tmp_path):
    def edit(gpus=8, **more):
        return write(snapshot("....", tenants=quotas(lab=gpus), **more))

    def is_flagged():
        return b'reload_failed{files="settings"} 1' in urllib.request.urlopen(f"{client.process.url}/metrics").read()

    client = reloadable(file := edit(), "--state", tmp_path / "state")
    client.update_settings(tenants={"vision": {"parent": "lab", "quota_gpus": 8}})
    client.create_reservation(Reservation(id="called", names="r0n0", **LATER))
    revision = client.snapshot().revision
    for spoil, cause in [
        (lambda: write("tenants: ["), "line 2"),
        (file.unlink, "file"),
        (lambda: edit(4), "more than its own 4. This counts the tenants that calls have changed: vision"),
        (lambda: edit(9, reservations=[{"id": "new", "names": "r0n[0-1]", **LATER}]), 'overlaps reservation "called"'),
    ]:
        spoil()
        assert cause in client.reload()[0] and client.snapshot().revision == revision and is_flagged()
    edit(9)
    assert client.reload() == [] and told(client)[0]["lab"] == 9 and not is_flagged()
    stop(client)
    refused = rackfit("serve", edit(4), "--state", tmp_path / "state", "--listen", "127.0.0.1:0", exits=2)
    assert "more than its own 4" in refused.stderr


def test_users_and_certificates_are_read_again_each_by_itself(reloadable, write, tmp_path):
    def renew(name):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / name)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
        return tmp_path / name

    def connect(user, ca):
        return Client(ops.address, token=token(user), ca=ca, retry_s=0)

    old_ca, tls = renew("old"), ("--tls-cert", tmp_path / "pem", "--tls-key", tmp_path / "pem")
    file = write(snapshot("...."))
    ops = reloadable(file, *tls, "--access", access_file(tmp_path), client={"token": token("ops"), "ca": old_ca})
    with connect("vision", old_ca) as vision:
        events = vision.watch()
        write("users: 1", "access.json"), write("no key", "pem")
        assert len(ops.reload()) == 2
        with connect("speech", old_ca) as speech:
            assert speech.jobs() == vision.jobs() == ops.jobs() == []

        new_ca = renew("new")
        access_file(tmp_path, {"ops": USERS["ops"], "newcomer": USERS["eyes"]})
        write("nodes: [")
        assert len(ops.reload()) == 1
        ops.place(Job(id="unseen", nodes=1, tenant="vision"))
        for call in (vision.jobs, lambda: next(events)):
            with pytest.raises(ServerError, match="the token is not known"):
                call()
    with connect("newcomer", new_ca) as newcomer:
        assert newcomer.job("unseen")
    headers, trust = {"Authorization": f"Bearer {token('newcomer')}"}, ssl.create_default_context(cafile=new_ca)
    assert urllib.request.urlopen(urllib.request.Request(f"{ops.process.url}/metrics", headers=headers), context=trust)


def test_a_server_ends_with_its_terminal(serve):
    window, terminal = pty.openpty()
    client = serve(snapshot("...."), stderr=terminal)
    os.close(terminal)
    os.close(window)
    client.process.send_signal(signal.SIGHUP)
    assert client.process.wait(30) == 0
