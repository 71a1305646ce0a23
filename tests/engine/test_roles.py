"""Placing jobs with roles and resources, and what their refusals say."""

from collections import Counter

import pytest
from support.pictures import place
from support.with_roles import fleet, racks_of, role

from rackfit.cluster import InputError, Nodes

SERVICE = Nodes(names="cpu0", path=["b0", "service"], gpus=0, resources={"cpu": 16})


def test_pods_share_nodes_and_each_has_its_own_gpus():
    told = place(fleet("..", ".."), "a", roles=[role("w", 6, 1)])
    assert told.roles == {"w": ["r0n0"] * 4 + ["r0n1"] * 2}
    assert told.role_gpus == {"w": [[0], [1], [2], [3], [0], [1]]}
    assert [(one.nodes, one.gpus) for one in told.slices] == [(["r0n0", "r0n1"], [[0, 1, 2, 3], [0, 1]])]


def test_a_resource_limits_the_pods_on_a_node():
    told = place(fleet("...."), "a", roles=[role("w", 6, 1, resources={"cpu": 20})])
    assert Counter(told.roles["w"]) == {"r0n0": 2, "r0n1": 2, "r0n2": 2}


def test_each_layer_sits_in_its_domain():
    engine = fleet("x...", "xx..", "|", "x...", "xxx.", "|", "....", "x...")
    layers = [{"level": "block", "size": 4}, {"level": "rack", "size": 2}]
    assert racks_of(place(engine, "a", roles=[role("w", 8, 4, layers=layers)]), "w") == "00114444"


def test_balanced_pods_are_spread_evenly_over_the_fewest_racks():
    for balanced, expected in ((False, [18, 6]), (True, [12, 12])):
        told = place(fleet(*["." * 18] * 3), "a", roles=[role("w", 24, 4, balanced=balanced)])
        assert list(Counter(racks_of(told, "w")).values()) == expected


def test_a_role_that_is_not_compact_fills_the_smallest_holes():
    told = place(fleet("....", "xxx.", "|", "xx.."), "a", roles=[role("w", 3, 4, compact=False)])
    assert racks_of(told, "w") == "122"


def test_roles_of_a_group_share_a_domain():
    roles = [role(name, 2, 4, group="g", within="rack") for name in "pq"]
    told = place(fleet("xx..", "xx..", "...."), "a", roles=roles)
    assert racks_of(told, "p") + racks_of(told, "q") == "2222"


def test_a_compact_job_keeps_its_roles_together():
    told = place(fleet("xx..", "|", "xx..", "|", "x...", "x..."), "a", roles=[role("p", 2, 4), role("q", 2, 4)])
    assert set(racks_of(told, "p") + racks_of(told, "q")) == {"2", "3"}


def test_a_role_gives_up_its_best_place_when_another_needs_it():
    roles = [role("wide", 2, 4), role("picky", 1, 4, exclude="r0n[1-2]")]
    assert place(fleet("..."), "a", roles=roles).roles == {"wide": ["r0n1", "r0n2"], "picky": ["r0n0"]}


def test_a_launcher_takes_a_node_without_gpus_or_else_what_no_idle_gpu_needs():
    roles = [role("launcher", 1, 0, resources={"cpu": 8}), role("w", 1, 4, resources={"cpu": 24})]
    engine = fleet("..", "..")
    told = place(engine, "a", roles=roles, dry_run=True)
    assert told.roles["launcher"] == told.roles["w"]
    engine.update_nodes([SERVICE])
    assert place(engine, "a", roles=roles).roles["launcher"] == ["cpu0"]


def test_pods_leave_the_spares_and_what_is_used_outside():
    engine = fleet("....", spares=1)
    engine.update_nodes([Nodes(names="r0n0", path=["b0", "r0"], resources={"cpu": 40}, used={"gpus": 3})])
    assert place(engine, "a", roles=[role("w", 10, 1)]).status == "unplaced"
    assert Counter(place(engine, "a", roles=[role("w", 9, 1)]).roles["w"]) == {"r0n0": 1, "r0n1": 4, "r0n2": 4}


def test_a_job_beside_another_waits_for_it_and_joins_its_domain():
    engine = fleet("xxx.", "|", "x...", "....")
    told = place(engine, "eval", roles=[role("w", 1, 4)], beside={"job": "train", "level": "block"}, queue=True)
    assert told.status == "queued" and not told.never_fits and 'job "train", which is not known' in told.reason
    place(engine, "train", 4)
    assert racks_of(engine.job("eval"), "w") == "1"
    with pytest.raises(InputError, match="beside itself"):
        place(engine, "own", 1, beside={"job": "own", "level": "rack"})


@pytest.mark.parametrize(
    ("roles", "never", "words"),
    [
        ([role("w", 3, 4, within="rack")], False, 'role "w" needs 3 pods with 4 GPUs each, all in one rack; the best'),
        ([role("v", 1, 1), role("w", 5, 1, resources={"cpu": 30})], False, "has room for 4, for lack of cpu"),
        ([role("w", 1, 1, resources={"cpu": 41})], True, "has room for 0, for lack of cpu"),
        ([role("w", 1, 8)], True, "no node has more than 4 GPUs"),
        ([role("v", 3, 4), role("w", 2, 4)], False, "the cluster does not have 20 GPUs for them together"),
        ([role("v", 4, 3), role("w", 2, 2)], False, "a bounded search found no way"),
    ],
)
def test_a_refusal_names_the_role_and_what_binds(roles, never, words):
    engine = fleet("....", "....")
    place(engine, "x", roles=[role(name, 2, 4, resources={"cpu": 40}, exclude=f"r{name}n[0-3]") for name in "01"])
    told = place(engine, "a", roles=roles)
    assert (told.status, told.never_fits) == ("unplaced", never) and words in told.reason, told.reason


def test_a_job_without_roles_is_refused_for_its_resources_and_evicts_nobody():
    engine = fleet("xx")
    told = place(engine, "a", 2, resources={"cpu": 41}, priority=9)
    assert told.never_fits and "for lack of cpu" in told.reason and engine.job("x").status == "placed"


def test_an_elastic_role_takes_what_fits_grows_and_is_resized():
    engine = fleet("....", "xx..", "yyyy")
    elastic = role("w", 10, 4, min_pods=2, layers=[{"level": "rack", "size": 2}])
    roles = [role("head", 1, 0), elastic]
    assert racks_of(place(engine, "a", roles=roles), "w") == "000011"
    engine.release("y")
    assert racks_of(engine.job("a"), "w") == "0000112222"
    told = engine.resize("a", 4)
    assert racks_of(told, "w") == "0000" and racks_of(told.notice, "w") == "112222"
    assert place(engine, "a", roles=roles).status == "vacating", "it is still the job that was submitted"
    for pods, name, words in ((3, "w", "Use 2 or 4"), (4, "ww", 'no role "ww"')):
        with pytest.raises(InputError, match=words):
            engine.resize("a", pods, role=name)


def test_a_rigid_role_grows_all_at_once_or_not_at_all():
    engine = fleet("....")
    place(engine, "a", roles=[role("v", 1, 4), role("w", 1, 4)])
    assert "no free room for 3 more pods" in engine.resize("a", 4, role="v").reason
    assert engine.resize("a", 3, role="v").roles == {"v": ["r0n0", "r0n2", "r0n3"], "w": ["r0n1"]}
    with pytest.raises(InputError, match="say which"):
        engine.resize("a", 2)
