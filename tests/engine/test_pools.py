import dataclasses

import pytest
from support.pictures import obey, picture, place, snapshot

from rackfit.cluster import generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.settings import Spares
from rackfit.engine import Engine
from rackfit.solver.wishes import plan_for_wish


def pooled(*rows, policy=None, **more):
    engine = Engine(read_snapshot(snapshot(*rows, spares={"policy": "pooled"} | (policy or {"standby": 1}), **more)))
    engine.advance(0)
    return engine


def standbys(engine):
    cluster = engine.snapshot()
    return sorted(cluster.topology.hostlist(standby.nodes) for standby in cluster.standbys)


def test_a_standby_is_held_back_and_the_nodes_beside_it_work():
    engine = pooled(".....", ".....")
    assert "beside the standbys" in place(engine, "x", 8).reason
    assert place(engine, "y", 6, slice=1).status == "placed"
    assert (picture(engine), standbys(engine)) == (["yyyyy", "y...."], ["r1n[1-4]"])


def test_a_repair_uses_the_standby_and_a_returning_node_refills_the_pool_before_the_queue():
    engine = pooled("aaaa", "....")
    assert engine.report_nodes(down="r0n0")[0].action == "move"
    obey(engine, "a")
    assert (picture(engine), standbys(engine)) == (["!...", "aaaa"], [])
    place(engine, "x", 4, queue=True)
    engine.report_nodes(up="r0n0")
    assert (engine.job("x").status, standbys(engine)) == ("queued", ["r0n[0-3]"])


def test_a_standby_is_lent_and_taken_back():
    engine = pooled("aaaa", "....")
    assert place(engine, "b", 2, borrow=True).status == "placed"
    (repair,) = engine.report_nodes(down="r0n0")
    assert (repair.action, repair.evicts) == ("move", ("b",))


def test_a_standby_that_fails_is_replaced():
    engine = pooled("....", "....")
    engine.report_nodes(down="r1n0")
    assert standbys(engine) == ["r0n[0-3]"]


def test_each_domain_of_the_level_has_its_own_pool():
    engine = pooled("....", "....", "|", "....", "aaaa", policy={"standby": 1, "level": "block"})
    assert standbys(engine) == ["r1n[0-3]", "r2n[0-3]"]


def test_the_planner_moves_a_small_job_so_that_the_old_rack_is_the_new_standby():
    engine = pooled("aaaab", "x....", "yyyy.", jobs={"b": {"movable": True}})
    engine.report_nodes(down="r0n0")
    obey(engine, "a")
    (wish,) = engine.view.wishes()
    engine.apply_plan(plan_for_wish(engine.snapshot(), wish))
    obey(engine, "b")
    assert (picture(engine), standbys(engine)) == (["!....", "xaaaa", "yyyyb"], ["r0n[1-4]"])


@pytest.mark.parametrize(("racks", "count"), [(16, 2), (256, 4), (3125, 12)])
def test_the_pool_is_sized_for_the_target(racks, count):
    cluster = generate(racks)
    engine = Engine(
        dataclasses.replace(cluster, settings=dataclasses.replace(cluster.settings, spares=Spares(pooled=True)))
    )
    engine.advance(0)
    assert len(standbys(engine)) == count


def test_the_pool_grows_in_a_burst_of_faults_and_shrinks_after_it():
    engine = Engine(generate(256, spares="pooled"))
    engine.report_nodes(down="r[0-199]n00")
    assert len(standbys(engine)) > 16
    engine.report_nodes(up="r[0-199]n00")
    assert len(standbys(engine)) == 4


def test_a_wide_rack_loses_one_slot_at_most_to_scattered_faults():
    engine = Engine(generate(32, nodes_per_rack=144, spares="pooled"))
    engine.report_nodes(down="r[0-25]n000")  # as on an average day
    engine.advance(1000)
    assert len(standbys(engine)) == 32 - 26  # the target covers one slot of each rack, and 26 are lost already
