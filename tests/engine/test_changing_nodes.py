import pytest
from support.pictures import names, obey, picture, place, racks

from rackfit.cluster import Job, Nodes, generate
from rackfit.engine import Engine
from rackfit.solver import defrag


def moving():
    engine = racks("a...", "xxx.", "yyyy", jobs={"a": {"movable": True}})
    engine.apply_plan(defrag(engine.snapshot(), time_limit_s=0))
    return engine


def test_a_plan_goes_on_through_changes_to_other_nodes():
    engine = moving()
    engine.update_nodes(
        [Nodes(names="m0", path=["a0", "first"]), Nodes(names="r2n0", path=["b0", "r2"], labels={"a": "b"})]
    )
    obey(engine, "a")
    assert picture(engine) == [".", "....", "xxxa", "yyyy"]


def test_a_step_is_called_off_when_its_target_leaves():
    engine = moving()
    engine.update_nodes(remove="r1n3")
    assert engine.job("a").notice is None
    assert picture(engine) == ["a...", "xxx", "yyyy"]


def described(name, **fields):
    return [Nodes(names=name, path=["b0", name[:2]], **{"labels": {"pool": "a"}, "resources": {"cpu": 16}} | fields)]


def with_cpus(*rows, **more):
    engine = racks(*rows, **more)
    engine.update_nodes([entry for node in engine.nodes() for entry in described(node.name)])
    return engine


def kinds_of_events(engine, nodes):
    events = []
    engine.subscribe(events.append)
    engine.update_nodes(nodes)
    return [event.kind for event in events]


ASKS = {"resources": {"cpu": 10}, "selector": {"pool": "a"}}
HARMLESS = [{"used": {"cpu": 6}}, {"labels": {"pool": "a", "more": "b"}}, {"resources": {"cpu": 10}}]
HARMFUL = [{"used": {"cpu": 7}}, {"used": {"gpus": 1}}, {"labels": {}}]


@pytest.mark.parametrize("change", HARMLESS + HARMFUL)
def test_other_use_or_labels_call_off_only_a_step_that_they_take_from(change):
    engine = with_cpus("a...", "xxx.")
    engine.amend(Job(id="a", nodes=1, movable=True, **ASKS))
    engine.apply_plan(defrag(engine.snapshot(), time_limit_s=0))
    assert kinds_of_events(engine, described("r0n0", **change) + described("r1n0", **change)) == ["nodes"]
    engine.update_nodes(described("r1n3", **change))
    assert (engine.job("a").notice is None) == (change in HARMFUL)


@pytest.mark.parametrize("change", HARMLESS + HARMFUL)
@pytest.mark.parametrize("asks", [{"nodes": 2} | ASKS, {"roles": [{"name": "w", "pods": 2, "gpus": 4} | ASKS]}])
def test_other_use_or_labels_end_only_a_gathering_that_they_take_from(change, asks):
    engine = with_cpus("a.b", jobs={"a": {"duration_s": 10}})
    place(engine, "head", queue=True, **asks)
    assert place(engine, "x", 1).status == "unplaced"
    assert kinds_of_events(engine, described("r0n2", **change)) == ["nodes"]
    assert ("gathering" in kinds_of_events(engine, described("r0n1", **change))) == (change in HARMFUL)


def test_a_standby_is_given_up_only_when_its_gpus_are_used():
    engine = with_cpus("....", "....")
    engine.update_settings(spares={"policy": "pooled", "standby": 1})
    (standby,) = engine.snapshot().standbys
    name = engine.snapshot().topology.names[standby.nodes[0]]
    assert kinds_of_events(engine, described(name, used={"cpu": 16})) == ["nodes"]
    assert kinds_of_events(engine, described(name, used={"gpus": 1})) == ["nodes", "let_go", "held_back"]


def test_a_node_that_gets_the_id_of_a_departed_one_inherits_nothing():
    engine = racks("a...")
    engine.update_nodes([Nodes(names="old[0-4999]", path=["b1", "old"], labels={"age": "old"})])
    engine.report_nodes(down="old[0-4999]")
    place(engine, "choosy", 4, exclude="old[0-4999]", queue=True)
    engine.update_nodes(remove="old[0-4999]")
    engine.update_nodes([Nodes(names="new[0-3]", path=["b1", "new"])])
    assert engine.view.state.topology.nodes_named("new[0-3]").max() < 5004, "the ids are used again"
    assert names(engine.job("choosy")) == [["new0", "new1", "new2", "new3"]]
    assert place(engine, "x", 1, selector={"age": "old"}).never_fits
    assert picture(engine) == ["a...", "cccc"]


def test_a_long_exclude_bars_just_its_nodes_in_whatever_order_they_come():
    engine = Engine(generate(60))
    engine.update_nodes([Nodes(names="late", path=["b0", "r3"])], remove="r20n05")
    everything = engine.view.state.topology.all_names()
    for allowed in (["r0n00"], ["r14n04"], ["late"], ["r59n17"]):
        barred = [name for name in everything if name not in allowed]
        for exclude in (barred, barred[::-1], barred + barred[:300]):
            assert names(engine.place(Job(id="x", nodes=1, exclude=exclude), dry_run=True)) == [allowed]
            assert engine.place(Job(id="x", nodes=2, slice=1, exclude=exclude), dry_run=True).never_fits
