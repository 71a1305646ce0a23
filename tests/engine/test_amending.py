from dataclasses import replace

import pytest
from support.pictures import names, obey, picture, place, racks, reloaded
from support.pods import engine_with

from rackfit.cluster import InputError, Job, Nodes, UnknownJobError, generate
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.engine import Engine
from rackfit.solver import defrag


def amend(engine, id, drop=None, **fields):
    """What the job asks now, with these fields changed. It must be done."""
    job = replace(engine.job(id).request, **fields)
    told = engine.amend(job, drop=drop)
    assert (told.refused, told.request) == (False, job), told.reason
    assert engine.place(job) == told
    check(engine.view.state)
    return told


def refusal(engine, id, **fields):
    """The reason and `never_fits` of an amendment that must be refused."""
    before, request = snapshot_of(engine.snapshot()), engine.job(id).request
    told = engine.amend(replace(request, **fields))
    assert (told.refused, told.request) == (True, request)
    assert snapshot_of(engine.snapshot()) == before
    check(engine.view.state)
    return told.reason.removeprefix("not amended: "), told.never_fits


def with_cpus(racks=2, width=4):
    nodes = [
        Nodes(names=f"r{rack}n[0-{width - 1}]", path=[f"b{rack // 2}", f"r{rack}"], resources={"cpu": 16})
        for rack in range(racks)
    ]
    return engine_with(["block", "rack"], nodes)


def role(name, pods, gpus=4, size=None, **more):
    return (
        {"name": name, "pods": pods, "gpus": gpus}
        | ({"layers": [{"level": "rack", "size": size}]} if size else {})
        | more
    )


def test_the_same_request_makes_no_event_and_bad_input_changes_nothing():
    engine = racks("aaaa")
    assert engine.amend(Job(id="a", nodes=4, priority=0)).revision == 0
    with pytest.raises(UnknownJobError):
        engine.amend(Job(id="b", nodes=4))
    for wrong, words in [
        ({"slice": 3}, "does not divide"),
        ({"exclude": "z"}, "exclude"),
        ({"reservation": "r"}, "no res"),
    ]:
        with pytest.raises(InputError, match=words):
            engine.amend(Job(id="a", nodes=4, **wrong))
    assert engine.revision == 0


def test_a_waiting_job_takes_any_request_and_keeps_its_age():
    engine = racks("aaaa")
    place(engine, "x", 8, queue=True, tenant="one")
    engine.advance(50)
    place(engine, "y", 4, queue=True)
    assert amend(engine, "x", nodes=None, roles=[role("w", 4)], tenant="two").submitted_at == 0
    assert engine.view.tallies.queued == {"two": 1, "": 1}
    engine.release("a")
    assert [engine.job(id).status for id in "xy"] == ["placed", "queued"]


def test_a_job_with_the_default_slice_goes_to_any_size():
    engine = Engine(generate(3))
    had = names(place(engine, "a", 3))[0]
    for nodes, sizes in [(5, [5]), (20, [16, 4]), (17, [16, 1]), (40, [16, 16, 8]), (2, [2])]:
        told = amend(engine, "a", nodes=nodes)
        has = [node for one in names(told) for node in one]
        assert [len(one.nodes) for one in told.slices] == sizes
        assert has[: len(had)] == had[:nodes]
        assert (told.notice.nodes if told.notice else []) == had[nodes:]
        obey(engine, "a")
        had = has


def test_growth_that_lacks_room_or_comes_during_a_notice_can_be_asked_for_later():
    engine = racks("aab.", "....")
    assert refusal(engine, "a", nodes=4) == ("there is no free room for 2 more nodes", False)
    amend(engine, "a", nodes=1)
    engine.release("b")
    assert refusal(engine, "a", nodes=6) == ("it is vacating, and can grow only once it is placed", False)
    obey(engine, "a")
    amend(engine, "a", nodes=6)
    assert picture(engine) == ["aaaa", "aa.."]


def test_a_job_that_becomes_elastic_fills_its_slice_and_waits_for_the_rest():
    engine = racks("aaa.", "bbbb")
    assert names(amend(engine, "a", nodes=8, min_nodes=4)) == [["r0n0", "r0n1", "r0n2", "r0n3"]]
    engine.release("b")
    assert picture(engine) == ["aaaa", "aaaa"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpus_per_node": 2}, "gpus_per_node can't change while it has nodes"),
        ({"tenant": "other"}, "tenant can't change"),
        ({"borrow": True}, "borrow can't change"),
        ({"nodes": None, "slice": None, "roles": [role("w", 4)]}, "whether it has roles can't change"),
        ({"gpu_type": "other"}, 'GPUs of type "other"'),
        ({"within": "block"}, "all its nodes in one block"),
        ({"slice": 4}, "each slice of 4 in one rack"),
        ({"slice": 1, "max_slices_per_rack": 1}, "at most 1 slice in a rack"),
        ({"exclusive": True}, "its racks to itself"),
        ({"beside": {"job": "b", "level": "node"}}, 'job "b" in the same node'),
    ],
)
def test_what_its_nodes_cannot_serve_takes_a_fresh_start(fields, words):
    reason, never_fits = refusal(racks("aab.", "|", "aa..", jobs={"a": {"slice": 2}}), "a", **fields)
    assert words in reason and never_fits


def test_topology_changes_where_the_nodes_allow_it():
    engine = racks("........")
    place(engine, "a", 4, slice=2)
    assert len(amend(engine, "a", slice=4, within="rack", exclusive=True, exclude="r0n0").slices) == 1
    assert place(engine, "x", 1, queue=True).status == "queued"
    amend(engine, "a", exclusive=False)
    assert picture(engine) == ["aaaax..."]


def test_resources_are_added_raised_and_lowered_in_place():
    engine = with_cpus(1, 1)
    place(engine, "a", 1, gpus_per_node=1)
    place(engine, "b", 1, gpus_per_node=1, resources={"cpu": 6})
    amend(engine, "a", resources={"cpu": 10})
    assert refusal(engine, "a", resources={"cpu": 11}) == ('node "r0n0" has no room for more "cpu"', True)
    assert place(engine, "x", 1, gpus_per_node=1, resources={"cpu": 4}, queue=True).status == "queued"
    amend(engine, "a", resources={"cpu": 6})
    assert engine.job("x").status == "placed"
    engine.update_nodes([Nodes(names="r0n0", path=["b0", "r0"], resources={"cpu": 16}, used={"cpu": 8})])
    amend(engine, "a", resources={"cpu": 5})


def test_a_role_grows_in_its_rack_as_its_layer_does():
    engine = with_cpus(3)
    (rack,) = {node[:2] for node in place(engine, "a", roles=[role("w", 2, size=2)]).roles["w"]}
    assert {node[:2] for node in amend(engine, "a", roles=[role("w", 4, size=4)]).roles["w"]} == {rack}
    assert len({node[:2] for node in amend(engine, "a", roles=[role("w", 8, size=4)]).roles["w"]}) == 2
    reason, never_fits = refusal(engine, "a", roles=[role("w", 8, size=8)])
    assert reason.endswith('each slice of 8 of role "w" in one rack') and never_fits


def test_roles_come_and_go_in_one_call():
    engine = with_cpus(4)
    head, old = role("head", 1, 0, resources={"cpu": 2}), role("old", 2, resources={"cpu": 8})
    before = place(engine, "a", roles=[old, head], within="block")
    assert not refusal(engine, "a", roles=[head, role("new", 16, 2)])[1], "the old pods have yet to leave its block"
    told = amend(engine, "a", roles=[head, role("new", 12, 2)])
    assert (told.roles["head"], told.notice.cause) == (before.roles["head"], "resized")
    assert dict(told.notice.roles) == {"head": [], "new": [], "old": before.roles["old"]}
    assert {node[:2] for node in told.roles["new"]} == {"r0", "r1"}
    assert reloaded(engine).job("a") == told
    assert "old" in [one.role for one in engine.nodes(before.roles["old"])[0].jobs]
    obey(engine, "a")
    assert len(amend(engine, "a", roles=[head, role("new", 16, 2)]).roles["new"]) == 16


def test_the_ranks_that_go_can_be_named():
    engine = with_cpus(3, 2)
    had = place(engine, "a", roles=[role("w", 6, size=2)]).roles["w"]
    wrong = [
        ({"w": [2]}, "shrinks by 2 ranks, not by 1"),
        ({"w": [5, 6]}, "a rank must"),
        ({"v": []}, "no role"),
        ([2], "map"),
    ]
    for drop, words in wrong:
        with pytest.raises(InputError, match=words):
            amend(engine, "a", drop, roles=[role("w", 4, size=2)])
    assert engine.amend(Job(id="a", roles=[role("w", 4, size=2)]), drop={"w": [1, 2]}).never_fits
    told = amend(engine, "a", {"w": [2, 3]}, roles=[role("w", 4, size=2)])
    assert (told.roles["w"], told.notice.roles["w"]) == (had[:2] + had[4:], had[2:4])
    assert names(amend(racks("aaaa"), "a", {"": [1]}, nodes=3)) == [["r0n0", "r0n2", "r0n3"]]


def test_growth_and_shutting_racks_stay_within_a_limit():
    engine = racks("aa..", tenants={"t": {"limit_gpus": 12}}, jobs={"a": {"tenant": "t"}})
    assert (
        refusal(engine, "a", nodes=4)[0]
        == "2 more nodes would need more than the 4 GPUs that its tenant may still take"
    )
    assert refusal(engine, "a", exclusive=True)[0].startswith("the racks that it would shut have more than the 4 GPUs")
    amend(engine, "a", nodes=3)


def test_a_move_outlasts_new_terms_but_not_a_new_shape():
    engine = racks("a...", "xxx.", jobs={"a": {"movable": True}})
    engine.apply_plan(defrag(engine.snapshot(), time_limit_s=0))
    assert amend(engine, "a", priority=3).notice.cause == "plan"
    assert amend(engine, "a", exclude="r1n3").notice is None
    assert picture(engine) == ["a...", "xxx."]


def test_abandoned_ranks_fail_for_that_job_alone():
    engine = with_cpus(1, 3)
    nodes = names(place(engine, "a", 2, gpus_per_node=2))[0]
    other = place(engine, "b", 2, gpus_per_node=2)
    assert names(other) == [nodes] == [["r0n0", "r0n1"]]
    assert engine.update_job("a", abandon={"": [2], "unknown": [0]}).revision == other.revision
    told = engine.update_job("a", abandon={"": [0]}, exclude="r0n0")
    assert (told.status, names(told)) == ("placed", [["r0n2", "r0n1"]])
    assert engine.job("b").generation == other.generation
    assert engine.update_job("a", abandon={"": [1]}, exclude="r0n[0-1]").status == "degraded"
    assert reloaded(engine).update_job("a", exclude="r0n1").status == "placed"


def test_the_other_pods_on_the_node_of_an_abandoned_one_stay():
    engine = with_cpus(1, 2)
    had = place(engine, "a", roles=[role("head", 1, 1), role("w", 2, 1)]).roles
    assert dict(had) == {"head": ["r0n0"], "w": ["r0n0", "r0n0"]}
    told = engine.update_job("a", abandon={"w": [1]}, exclude="r0n0")
    assert (told.status, dict(told.roles)) == ("placed", {"head": ["r0n0"], "w": ["r0n0", "r0n1"]})


def test_a_job_that_is_not_preemptible_keeps_to_the_quota_of_its_gpu_type():
    engine = Engine(generate(1))
    engine.update_nodes([Nodes(names=f"{kind}[0-1]", path=["b0", kind], gpu_type=kind) for kind in "AB"])
    engine.update_settings(tenants={"t": {"quota_gpus": {"A": 8}}})
    job = Job(id="a", nodes=2, tenant="t", gpu_type="A", preemptible=False)
    assert engine.place(job).status == "placed"
    with pytest.raises(InputError, match="another quota"):
        engine.amend(replace(job, gpu_type=None))
