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
