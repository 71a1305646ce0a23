import pytest
from support.pictures import names, obey, picture, place, racks, snapshot

from rackfit.cluster import InputError, Nodes
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import Engine


def actions(repairs):
    return [(repair.job, repair.slice, repair.action) for repair in repairs]


def test_a_swap_keeps_the_other_ranks():
    engine = racks("aaaa.", "aaaa.", spares=1)
    assert actions(engine.report_nodes(down="r0n1")) == [("a", 0, "swap")]
    assert picture(engine) == ["a!aaa", "aaaa."]
    assert names(engine.job("a"))[0] == ["r0n0", "r0n4", "r0n2", "r0n3"]
    assert engine.report_nodes(down="r0n1") == []


def test_a_replacement_may_fail_in_turn_and_a_returning_node_is_a_spare_again():
    engine = racks("aaaa..", spares=2)
    engine.report_nodes(down="r0n1")
    engine.report_nodes(down="r0n4")
    engine.report_nodes(up="r0n1")
    assert place(engine, "x", 1).status == "unplaced"
    engine.report_nodes(down="r0n5")
    assert names(engine.job("a")) == [["r0n0", "r0n1", "r0n2", "r0n3"]]


def test_a_borrower_gives_its_spare_back_whatever_it_asked_for():
    engine = racks("aaaab", spares=1, jobs={"b": {"borrow": True, "priority": 9, "preemptible": False, "grace_s": 999}})
    (repair,) = engine.report_nodes(down="r0n0")
    assert (repair.action, repair.evicts) == ("reclaim", ("b",))
    assert (engine.job("a").status, engine.job("b").notice.deadline) == ("preempting", 10)
    obey(engine, "b")
    assert (picture(engine), engine.job("a").status) == (["!aaaa"], "placed")


def test_lent_time_is_counted_by_tenant():
    engine = racks("aaaa.", spares=1)
    place(engine, "b", 1, borrow=True, tenant="lab")
    engine.advance(100)
    engine.release("b")
    engine.advance(500)
    assert engine.snapshot().lent_gpu_s == {"lab": 400}


def test_one_slice_moves_inside_its_domain_and_hands_its_old_nodes_over():
    engine = racks("....", "|", "aaaa", "aaaa", "....", jobs={"a": {"within": "block"}})
    assert actions(engine.report_nodes(down="r1n0")) == [("a", 0, "move")]
    assert picture(engine) == ["....", "!AAA", "aaaa", "aaaa"]
    obey(engine, "a")
    assert picture(engine) == ["....", "!...", "aaaa", "aaaa"]


def test_a_free_slot_loses_less_than_evicting_a_borrower():
    engine = racks("aaaab", ".....", jobs={"b": {"borrow": True}})
    assert actions(engine.report_nodes(down="r0n0")) == [("a", 0, "move")]


@pytest.mark.parametrize(("restart_s", "victim"), [(300, "b"), (9000, "c")])
def test_the_cheaper_of_this_rack_and_another_is_preempted(restart_s, victim):
    engine = racks("aaaab", "cccc", jobs={"a": {"priority": 1}, "b": {"restart_s": restart_s}})
    (repair,) = engine.report_nodes(down="r0n0")
    assert (repair.action, repair.evicts) == ("preempt", (victim,))


def test_an_elastic_job_drops_the_slice_and_grows_back():
    engine = racks("aaaa", "aaaa", jobs={"a": {"min_nodes": 4}})
    assert actions(engine.report_nodes(down="r0n0")) == [("a", 0, "shrink")]
    obey(engine, "a")
    assert picture(engine) == ["!...", "aaaa"]
    engine.report_nodes(up="r0n0")
    assert [one[0] for one in names(engine.job("a"))] == ["r1n0", "r0n0"]


def test_a_degraded_job_is_first_in_line():
    engine = racks("aaaa", "bbbb")
    assert actions(engine.report_nodes(down="r0n0")) == [("a", 0, "degraded")]
    place(engine, "x", 4, queue=True)
    engine.release("b")
    assert picture(engine) == ["!AAA", "aaaa"]


def test_a_degraded_job_recovers_with_its_node_or_queues_in_the_end():
    engine = racks("aaaa")
    engine.report_nodes(down="r0n0")
    engine.report_nodes(up="r0n0")
    assert engine.job("a").status == "placed"
    engine.report_nodes(down="r0n0")
    engine.advance(599)
    assert engine.job("a").status == "degraded"
    engine.advance(600)
    obey(engine, "a")
    assert (engine.job("a").status, picture(engine)) == ("queued", ["!..."])


def test_higher_priorities_are_repaired_first_and_a_hopeless_slice_holds_up_no_other():
    engine = racks("aaaa", "aaaa.", "bbbb", "....", jobs={"a": {"preemptible": False}, "b": {"priority": 1}})
    repairs = engine.report_nodes(down="r0n[0-3],r1n0,r2n[0-3]")
    assert actions(repairs) == [("b", 0, "move"), ("a", 0, "degraded"), ("a", 1, "swap")]


def test_a_node_that_flaps_is_kept_out_for_a_while():
    engine = racks("..")
    for _ in range(3):
        engine.report_nodes(down="r0n0")
        engine.report_nodes(up="r0n0")
    engine.advance(1799)
    assert picture(engine) == ["!."]
    engine.advance(1800)
    assert picture(engine) == [".."]


def test_a_drained_node_keeps_its_job_and_takes_no_other():
    engine = racks("aa")
    assert engine.report_nodes(drained="r0n0") == []
    engine.release("a")
    assert picture(engine) == ["-."]


def test_a_node_that_leaves_its_rack_counts_as_failed():
    engine = racks("aaaa.", "bb")
    assert actions(engine.update_nodes([Nodes(names="r0n0", path=["b9", "far"])])) == [("a", 0, "swap")]
    engine.update_nodes(remove="r0n1")
    assert (engine.job("a").status, names(engine.job("a"))) == ("degraded", [["r0n4", "", "r0n2", "r0n3"]])


@pytest.mark.parametrize("spares", [{"policy": "none"}, {"policy": "pooled"}])
def test_a_cluster_may_lose_every_node_and_get_others(spares):
    engine = Engine(read_snapshot(snapshot("aaaa", "bbbb", "....", spares=spares, jobs={"a": {"preemptible": False}})))
    place(engine, "s", gpus=3, exclusive=True, queue=True)
    place(engine, "x", 4, priority=1)
    place(engine, "q", 4, queue=True)
    engine.update_nodes(remove="r[0-2]n[0-3]")
    assert (picture(engine), engine.job("a").status, engine.job("q").never_fits) == ([], "degraded", True)
    assert [job.id for job in Engine(read_snapshot(snapshot_of(engine.snapshot()))).jobs()] == list("absxq")
    engine.update_nodes([Nodes(names="m[0-3]", path=["b", "m"], gpus=2)])
    assert (picture(engine), engine.job("x").status) == (["xxxx"], "placed")


def test_a_report_with_one_bad_name_changes_nothing():
    engine = racks("aaaa.")
    with pytest.raises(InputError, match='drained: there is no node "typo"'):
        engine.report_nodes(down="r0n0", drained="typo")
    assert (engine.revision, picture(engine)) == (0, ["aaaa."])


def test_a_repair_heeds_exclusions_that_came_after_the_job_started():
    engine = racks("aaaa..")
    assert engine.update_job("a", exclude="r0n[0,4]").status == "placed"
    engine.report_nodes(down="r0n1")
    assert picture(engine) == ["a!aa.a"]


BLOCKED = {"g": {"within": "block", "slice": 4}}


def test_a_gang_whose_rack_dies_moves_whole_to_another():
    gang = {"id": "g", "nodes": 3, "slice": 1, "within": "rack", "slices": ["r0n0", "r0n1", "r0n2"]}
    engine = Engine(read_snapshot(snapshot("...", "...") | {"jobs": [gang]}))
    assert actions(engine.report_nodes(down="r0n[0-2]")) == [("g", index, "move") for index in range(3)]
    assert (engine.job("g").status, picture(engine)) == ("placed", ["!!!", "ggg"])


def test_a_gang_that_moves_whole_has_notice_on_its_healthy_nodes():
    engine = racks("gggg", "gggg", "|", "....", "....", jobs=BLOCKED)
    engine.report_nodes(down="r1n0")
    assert picture(engine) == ["GGGG", "!GGG", "gggg", "gggg"]
    obey(engine, "g")
    assert picture(engine) == ["....", "!...", "gggg", "gggg"]


def test_a_gang_stays_in_its_domain_if_one_slice_can_move():
    engine = racks("gggg", "gggg", "....", "|", "....", "....", jobs=BLOCKED)
    assert actions(engine.report_nodes(down="r1n0")) == [("g", 1, "move")]


def test_a_degraded_gang_moves_whole_as_soon_as_a_domain_has_room():
    engine = racks("gggg", "gggg", "|", "aaaa", "bbbb", jobs=BLOCKED)
    engine.report_nodes(down="r1n0")
    engine.release("a")
    assert engine.job("g").status == "degraded"
    engine.release("b")
    obey(engine, "g")
    assert (engine.job("g").status, picture(engine)) == ("placed", ["....", "!...", "gggg", "gggg"])


def test_a_gang_preempts_to_move_whole():
    engine = racks("gggg", "gggg", "|", "aa..", "....", jobs=BLOCKED | {"a": {"priority": -1}})
    first, second = engine.report_nodes(down="r1n0")
    assert (first.action, first.evicts, second.action) == ("preempt", ("a",), "move")
    obey(engine, "g", "a")
    assert (engine.job("g").status, picture(engine)[2:]) == ("placed", ["gggg", "gggg"])


def test_a_gang_that_must_move_whole_evicts_nobody_from_the_domain_that_it_leaves():
    engine = racks("ggggv", "gggg", "|", "....", "....", jobs=BLOCKED | {"v": {"priority": -1}})
    assert actions(engine.report_nodes(down="r0n0,r1n0")) == [("g", 0, "move"), ("g", 1, "move")]
    assert (engine.job("v").status, picture(engine)) == ("placed", ["!GGGv", "!GGG", "gggg", "gggg"])


def test_a_gang_with_nowhere_to_go_still_mends_the_slices_that_it_can():
    engine = racks("ggggv", "gggg", jobs=BLOCKED | {"v": {"priority": -1}})
    assert actions(engine.report_nodes(down="r0n0,r1n0")) == [("g", 0, "preempt"), ("g", 1, "degraded")]


@pytest.mark.parametrize(
    ("other_block", "remedies", "after"),
    [
        (["....", "...."], ["move", "move"], ["gggg", "gggg"]),
        (["....", "vvvv"], ["shrink", "move"], ["gggg", "vvvv"]),
        (["vvvv", "wwww"], ["shrink", "preempt"], ["GGGG", "wwww"]),
    ],
)
def test_an_elastic_gang_moves_at_full_size_if_that_evicts_nobody(other_block, remedies, after):
    jobs = {"g": BLOCKED["g"] | {"min_nodes": 4}, "v": {"priority": -2}, "w": {"priority": -1}}
    engine = racks("gggg", "gggg", "|", *other_block, jobs=jobs)
    assert [repair.action for repair in engine.report_nodes(down="r[0-1]n[0-3]")] == remedies
    assert picture(engine)[2:] == after


def test_a_gang_does_not_move_whole_if_the_remedies_forbid_it():
    engine = racks("gggg", "gggg", "|", "....", "....", jobs=BLOCKED, remedies=["swap"])
    assert actions(engine.report_nodes(down="r1n0")) == [("g", 1, "degraded")]
