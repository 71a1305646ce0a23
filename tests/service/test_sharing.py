"""Tenants, reservations and histories through a server: who may change them, who may see them, and what lasts."""

import re
import urllib.request
from itertools import takewhile

import pytest
from support.pictures import snapshot
from support.programs import eventually
from support.users import access_file, token

from rackfit.cluster import InputError, Job, Reservation, UnknownJobError
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.settings import Planning, Timing
from rackfit.engine import Engine
from rackfit.service import Client, ServerError
from rackfit.service.journal.backup import backup, restore

LATER = {"start": "2100-01-01", "end": "2100-01-02T04:00+01:00"}
NOW = {"start": 0, "end": "2100-01-01"}
TENANTS = {"lab": {"quota_gpus": 16, "limit_gpus": 32}, "vision": {"parent": "lab", "quota_gpus": 8}}


def refusal(call, *arguments, **more):
    with pytest.raises((InputError, ServerError)) as caught:
        call(*arguments, **more)
    return caught.value


def test_every_setting_and_reservation_means_the_same_to_a_server_as_to_an_engine(serve):
    cluster = snapshot("....", "....", tenants={"old": {"weight": 2}})
    cluster["nodes"] = [entry | {"gpu_type": "x", "labels": {"pool": "a"}} for entry in cluster["nodes"]]
    client, engine = serve(cluster), Engine(read_snapshot(cluster))
    vision = {"parent": "lab", "quota_gpus": {"x": 8}, "limit_gpus": 12, "weight": 0.5}
    vision |= {"max_queued": 0, "max_grace_s": 1.5, "max_restart_s": 0}
    change = {
        "tenants": {"lab": {"quota_gpus": 16}, "vision": vision, "none": {"quota_gpus": 0}},
        "remove_tenants": ["old", "unknown"],
        "fair_share": {"half_life_s": 1e6},
        "spares": {"policy": "pooled", "per_rack": 1, "target": 0.9, "down_fraction": 0.0, "level": "block"},
        "timing": dict.fromkeys(vars(Timing()), 10),
        "planning": dict.fromkeys(vars(Planning()), 1) | {"mode": "off"},
    }
    shape = {"nodes": 2, "slice": 1, "within": "rack", "gpu_type": "x", "selector": {"pool": "a"}}
    for scheduler in (client, engine):
        scheduler.update_settings(**change)
        named = Reservation(id="named", names=["r0n0", "r0n[1-3]"], **LATER)
        assert scheduler.create_reservation(named) == scheduler.create_reservation(named)
        assert scheduler.create_reservation(Reservation(id="shape", tenant="lab", shape=shape, **LATER)).names
    served, own = (snapshot_of(scheduler.snapshot()) for scheduler in (client, engine))
    for part in ("tenants", "fair_share", "spares", "timing", "planning", "reservations"):
        assert served[part] == own[part]
    assert (client.tenants(), client.reservations()) == (engine.tenants(), engine.reservations())
    assert [client.cancel_reservation("named"), client.cancel_reservation("named")] == [True, False]
    kinds = (event.kind for event in client.watch(0))
    assert all(kind in kinds for kind in ("settings", "reserved", "reservation_ended"))


def test_bad_input_and_an_operators_call_from_others_are_refused_by_cause_and_change_nothing(serve, tmp_path):
    cluster = snapshot("....", tenants=TENANTS, reservations=[{"id": "firmware", "names": "r0n0", **LATER}])
    ops = serve(cluster, "--access", access_file(tmp_path), client={"token": token("ops")})
    before = ops.snapshot().revision
    for change, cause in [
        ({"tenants": {"lab": {"parent": "vision"}}}, "cycle"),
        ({"tenants": {"speech": {"parent": "lab", "quota_gpus": 9}}}, "guaranteed 17 GPUs, which is more than"),
        ({"tenants": {"speech": {"quota": 9}}}, 'Did you mean "quota_gpus"'),
        ({"remove_tenants": ["lab"]}, 'there is no tenant "lab"'),
        ({"spares": {"policy": "pooled", "level": "hall"}}, 'there is no level "hall"'),
        ({"timing": {"borrower_grace_s": 1}}, "stays as it was first stored"),
    ]:
        assert cause in str(refusal(ops.update_settings, planning={"floor_slots": 1}, **change))
    for fields, cause in [
        ({"names": "r0n[0-1]"}, 'overlaps reservation "firmware"'),
        ({"names": "r0n1", "end": "2099-01-01"}, "must be after its start"),
        ({"names": "r0n1", "start": "tomorrow"}, "a date such as"),
        ({"names": "r0n1", "id": "firmware"}, "it exists"),
        ({"shape": {"nodes": 5}}, "never fits"),
    ]:
        assert cause in str(refusal(ops.create_reservation, Reservation(**{"id": "new", **LATER, **fields})))
    for user in ("vision", "eyes"):
        with Client(ops.address, token=token(user)) as client:
            errors = [
                refusal(client.update_settings, tenants={"vision": {"quota_gpus": 1000}}),
                refusal(client.create_reservation, Reservation(id="mine", tenant="vision", names="r0n1", **LATER)),
                refusal(client.cancel_reservation, "firmware"),
            ]
        assert all(error.code == "PERMISSION_DENIED" and "which may not use" in str(error) for error in errors)
    assert ops.snapshot().revision == before


def test_a_submitter_reads_only_its_own_tenant_reservations_and_histories(serve, tmp_path):
    cluster = snapshot("....", "....", tenants=TENANTS)
    ops = serve(cluster, "--access", access_file(tmp_path), client={"token": token("ops")})
    with Client(ops.address, token=token("vision")) as vision, Client(ops.address, token=token("speech")) as speech:
        assert [tenant.name for tenant in speech.tenants()] == ["speech"]
        speech.release(speech.place(Job(id="reused", nodes=1)).id)
        speech.place_batch([Job(id="speech-low", nodes=4), Job(id="speech-other", nodes=4, priority=9)])
        vision.place(Job(id="reused", nodes=2, priority=1))
        speech.vacate("speech-low", speech.job("speech-low").generation)
        ops.create_reservation(Reservation(id="lab-launch", tenant="lab", names="r0n0", **LATER))
        ops.create_reservation(Reservation(id="firmware", names="r0n1", **LATER))
        ops.create_reservation(Reservation(id="speech-launch", tenant="speech", names="r[0-1]n[0-3]", **NOW))
        assert vision.job("reused").notice.cause == "reserved"

        for client, others in ((vision, "speech|firmware"), (speech, "vision|lab|firmware")):
            jobs, refused = client.jobs(), client.place(Job(id="more", nodes=1))
            histories = [client.history(job.id) for job in jobs]
            last = client.place(Job(id=f"last{len(jobs)}", nodes=99), queue=True)
            events = list(takewhile(lambda event, last=last: event.job.id != last.id, client.watch(0)))
            read = [jobs, refused, histories, events, client.tenants(), client.reservations()]
            assert not re.search(rf"\b({others})\b", repr(read))
        assert [[one.id for one in client.reservations()] for client in (vision, speech)] == [
            ["lab-launch"],
            ["speech-launch"],
        ]
        assert [client.history("speech-low")[2].by for client in (ops, speech)] == ["reused", ""]
        assert [{one.tenant for one in client.history("reused")} for client in (ops, speech)] == [
            {"speech", "vision"},
            {"speech"},
        ]
        # What is another's is refused in the same words as what does not exist.
        assert type(refusal(vision.history, "speech-low")) is type(refusal(vision.history, "none")) is UnknownJobError
        for name in ("speech-launch", "none"):
            error = refusal(vision.place, Job(id="guest", nodes=1, reservation=name))
            assert f'there is no reservation "{name}" for tenant "vision"' in str(error)

    request = urllib.request.Request(f"{ops.process.url}/metrics", headers={"Authorization": f"Bearer {token('eyes')}"})
    assert {
        'rackfit_tenant_quota_gpus{parent="lab",tenant="vision"} 8.0',
        'rackfit_tenant_starts_total{parent="",tenant="lab"} 1.0',
        'rackfit_tenant_preemptions_total{parent="",tenant="speech"} 2.0',
    } <= set(urllib.request.urlopen(request).read().decode().splitlines())


def use_and_change(client):
    """Afterwards the rack is drained. The greedy tenant has used it, and is ahead in the queue by age."""
    client.update_settings(tenants={"modest": {"weight": 2}}, fair_share={"half_life_s": 1000})
    client.create_reservation(Reservation(id="launch", tenant="modest", shape={"nodes": 2}, **LATER))
    client.place(Job(id="earlier", nodes=4, tenant="greedy"))
    eventually(lambda: client.snapshot().usage.decayed_gpu_s)
    client.report_nodes(drained="r0n[0-3]")
    client.release("earlier")
    client.place_batch([Job(id=name, nodes=4, tenant=name) for name in ("greedy", "modest")], queue=True)
    return client.history("earlier")


def check_nothing_is_forgotten(client, history):
    assert [(one.name, one.weight, one.used_share) for one in client.tenants()] == [("greedy", 1, 1), ("modest", 2, 0)]
    assert [one.id for one in client.reservations()] == ["launch"] and client.history("earlier") == history
    client.report_nodes(up="r0n[0-3]")
    assert [job.id for job in client.jobs(status="placed")] == ["modest"]


def test_past_use_and_what_calls_changed_survive_a_crash_and_a_restore(serve, tmp_path):
    first = serve(snapshot("...."), "--state", tmp_path / "state")
    history = use_and_change(first)
    backup(str(tmp_path / "state"), tmp_path / "backup")
    restore(tmp_path / "backup", str(tmp_path / "restored"))
    first.process.kill()
    first.process.wait()
    for state in ("state", "restored"):
        check_nothing_is_forgotten(serve(snapshot("...."), "--state", tmp_path / state), history)


def test_they_survive_a_failover(serve, postgres):
    state = postgres.new_database()
    leader, follower = (serve(snapshot("...."), "--state", state, client={"retry_s": 30}) for _ in range(2))
    history = use_and_change(leader)
    leader.process.kill()
    check_nothing_is_forgotten(follower, history)
