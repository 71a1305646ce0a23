import pytest
from support.pictures import names, obey, picture, place, racks, snapshot

from rackfit.cluster import InputError, Job, JobExistsError, Nodes, Plan, Step
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine


def test_a_small_job_fills_the_tightest_hole():
    engine = racks("....", "aa..", "|", "bbb.")
    place(engine, "x", 1)
    place(engine, "y", 2)
    assert picture(engine) == ["....", "aayy", "bbbx"]


def test_among_equal_racks_the_one_with_most_spares_wins():
    engine = racks("!.....", "......", spares=2)
    place(engine, "x", 4)
    place(engine, "y", 4)
    assert picture(engine) == ["!yyyy.", "xxxx.."]


def test_a_gang_takes_the_fewest_blocks_and_then_the_tightest():
    engine = racks("....", "|", "....", "....", "....", "|", "....", "....")
    place(engine, "x", 8)
    assert picture(engine) == ["....", "....", "....", "....", "xxxx", "xxxx"]


def test_fewer_racks_matter_more_than_a_tighter_block():
    engine = racks("aa..", "bb..", "cc..", "|", "....", "....")
    place(engine, "x", 6, slice=1)
    assert picture(engine)[3:] == ["xxxx", "xx.."]


def test_two_holes_are_used_rather_than_a_whole_rack_and_a_hole():
    engine = racks("......", "aa....", "bb....")
    place(engine, "x", 8, slice=1)
    assert picture(engine) == ["......", "aaxxxx", "bbxxxx"]


def test_the_smaller_slice_takes_the_last_ranks():
    engine = racks("aa..", "....")
    assert names(place(engine, "x", 6)) == [["r1n0", "r1n1", "r1n2", "r1n3"], ["r0n2", "r0n3"]]


def test_a_job_that_is_not_compact_fills_the_smallest_holes():
    engine = racks("....", "aaa.", "|", "bb..")
    place(engine, "x", 3, slice=1, compact=False)
    assert picture(engine) == ["....", "aaax", "bbxx"]


def test_a_slice_may_be_as_wide_as_a_block():
    engine = racks("a...", "....", "bbb.", "|", "....")
    job = place(engine, "x", 5, slice=5, slice_level="block")
    assert picture(engine) == ["a...", "xxxx", "bbbx", "...."]
    assert job.slices[0].path == ["b0"]


def test_an_exclusive_job_keeps_others_out_of_its_racks():
    engine = racks("a...", "....")
    place(engine, "x", 1, exclusive=True)
    assert "in the racks of exclusive jobs" in place(engine, "y", 4).reason
    assert picture(engine) == ["a...", "x..."]


def test_jobs_on_a_part_of_a_node_are_packed_and_told_their_gpus():
    engine = racks("..", "..")
    told = [place(engine, f"s{i}", gpus=gpus).slices[0] for i, gpus in enumerate([1, 2, 2, 1])]
    assert [(one.nodes, one.gpus) for one in told] == [
        (["r0n0"], [[0]]), (["r0n0"], [[1, 2]]), (["r0n1"], [[0, 1]]), (["r0n0"], [[3]]),
    ]  # fmt: skip


def test_gpus_are_counted_on_nodes_of_the_type_asked_for():
    engine = racks("....")
    engine.update_nodes([Nodes(names="h[0-3]", path=["b0", "h"], gpus=8, gpu_type="h100")])
    assert names(place(engine, "x", gpus=16, gpu_type="h100")) == [["h0", "h1"]]
    assert "never mixes types" in place(engine, "y", 6).reason


def test_a_refusal_says_what_binds_and_by_how_much():
    engine = racks("....", "a...", "bb..", "|", "cc..")
    job = place(engine, "x", 8, within="block")
    assert (job.status, job.never_fits) == ("unplaced", False)
    assert job.reason == (
        "does not fit now: needs 2 slices of 4 in one block; the best block, b0, has 1; 5 more of its nodes are free "
        "but scattered. Waiting or defragmenting could help; so could a higher priority, by preempting."
    )
    engine.update_nodes([Nodes(names="c", path=["b0", "c"], resources={"cpu": 1})])
    assert "needs 1 node with 1 free GPU and cpu 2 a node;" in place(engine, "y", gpus=1, resources={"cpu": 2}).reason


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"nodes": 12}, "even when empty, the cluster has 2"),
        ({"nodes": 5, "slice": 5}, "no rack has more than 4 nodes"),
        ({"nodes": 1, "gpu_type": "z"}, "no node has that type"),
        ({"nodes": 1, "selector": {"a": "b"}}, "the labels a=b"),
        ({"nodes": 1, "gpus_per_node": 8}, "more than 4 GPUs"),
    ],
)
def test_a_job_that_never_fits_is_told_so(fields, cause):
    job = racks("aaaa", "!...").place(Job(id="x", **fields))
    assert job.never_fits
    assert job.reason.startswith("never fits this cluster")
    assert cause in job.reason


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"nodes": 6, "slice": 4}, "slice 4 does not divide nodes 6. Use slice 3 or 2, or leave it out for 4 . 2"),
        ({"gpus": 6}, "neither whole nodes of 4 GPUs nor a part of one. Use 4 or 8"),
        ({"nodes": 1, "gpus": 4}, "nodes or gpus, not both"),
        ({}, "give its size"),
        ({"nodes": 0}, "nodes must be from 1"),
        ({"nodes": True}, "whole number"),
        ({"nodes": 1, "within": "racks"}, 'no level "racks". Did you mean "rack"'),
        ({"nodes": 1, "exclude": "nope"}, 'exclude: there is no node "nope"'),
        ({"nodes": 1, "exclude": "a[1-60000]b[1-60]"}, "3,600,000 names; the limit is 65,544"),
        ({"nodes": 8, "min_nodes": 2}, "Use slice 2"),
        ({"nodes": 1, "grace_s": float("nan")}, "grace_s must be seconds"),
    ],
)
def test_one_bad_job_leaves_a_whole_batch_unplaced(fields, message):
    engine = racks("....")
    with pytest.raises(InputError, match=f'job "x": .*{message}'):
        engine.place_batch([Job(id="good", nodes=1), Job(id="x", **fields)])
    assert (engine.revision, picture(engine)) == (0, ["...."])


def test_the_same_job_again_gets_its_state_and_another_is_refused():
    engine = racks("....", "....")
    first = place(engine, "x", 2)
    assert place(engine, "x", 2, priority=0) == first
    with pytest.raises(JobExistsError):
        place(engine, "x", 3)


def test_a_generation_is_never_used_again_under_one_id():
    engine = racks("....")
    old = place(engine, "x", 2).generation
    assert engine.release("x") and not engine.release("x")
    assert place(engine, "x", 2).generation > old
    assert not engine.release("x", generation=old)


def test_nodes_come_and_go_while_jobs_run():
    engine = racks("aaaa")
    place(engine, "x", 2, queue=True)
    engine.update_nodes([Nodes(names="m[0-1]", path=["a0", "m"])])
    assert picture(engine) == ["xx", "aaaa"]
    revision = engine.revision
    engine.update_nodes([Nodes(names="m0", path=["a0", "m"])], remove="unknown")
    assert engine.revision == revision


def rack_whose_spare_is_being_left():
    """Three nodes of four are promised, so r0n0, half of which the victim has yet to leave, will be the spare."""
    engine = racks("....", spares=1)
    place(engine, "victim", 3, gpus_per_node=2)
    assert place(engine, "urgent", 3, priority=1, exclude="r0n0").status == "preempting"
    return engine


@pytest.mark.parametrize("priority", [0, 1])
@pytest.mark.parametrize("asks", [{"gpus": 1}, {"roles": [{"name": "w", "pods": 2, "gpus": 1}]}], ids=["gpus", "roles"])
def test_only_a_borrower_joins_leavers_on_a_node_that_is_to_be_the_spare(asks, priority):
    engine = rack_whose_spare_is_being_left()
    assert place(engine, "late", priority=priority, **asks).status == "unplaced"
    assert names(place(engine, "filler", borrow=True, **asks)) == [["r0n0"]]


def test_nor_does_a_plan_move_a_job_there():
    engine = rack_whose_spare_is_being_left()
    engine.update_nodes([Nodes(names="r1n[0-1]", path=["b0", "r1"])])
    place(engine, "m", gpus=1, movable=True, exclude="r0n[1-3]")
    step = Step(job="m", cost=1, before=["r1n0"], slices=["r0n0"], gpu_indices=[[3]])
    with pytest.raises(InputError, match="it would take spares of rack b0/r0"):
        engine.apply_plan(Plan(steps=[step]))


def test_leavers_may_be_joined_in_a_rack_that_has_its_spares():
    engine = racks("....", spares=1)
    place(engine, "victim", 3, gpus_per_node=2)
    place(engine, "urgent", 2, priority=1, exclude="r0n[0,3]")
    assert names(place(engine, "late", gpus=1)) == [["r0n0"]]


@pytest.mark.parametrize("asks", [{"gpus": 1}, {"roles": [{"name": "w", "pods": 1, "gpus": 1}]}], ids=["gpus", "roles"])
def test_nobody_joins_a_job_that_a_plan_is_moving_onto_its_racks_spare(asks):
    engine = racks("..", spares=1)
    place(engine, "m", gpus=1, movable=True)
    engine.apply_plan(Plan(steps=[Step(job="m", cost=1, before=["r0n0"], slices=["r0n1"], gpu_indices=[[0]])]))
    assert place(engine, "late", queue=True, **asks).status == "queued"
    obey(engine, "m")
    assert names(engine.job("late")) == [["r0n1"]]


def test_a_step_waits_for_an_earlier_one_to_arrive_on_a_node_that_is_used_only_by_movers():
    on = {"a": "r1n0", "b": "r1n1", "c": "r0n2"}
    document = snapshot("xx.", ".....", spares={"policy": "per-rack", "per_rack": 1}, defaults={"movable": True})
    document["jobs"] += [{"id": job, "gpus": 1, "slices": [node], "gpu_indices": [[0]]} for job, node in on.items()]
    engine, moves = Engine(read_snapshot(document)), [("a", "r0n2", 1), ("c", "r1n1", 1), ("b", "r0n2", 2)]
    steps = [Step(job=job, cost=1, before=[on[job]], slices=[node], gpu_indices=[[gpu]]) for job, node, gpu in moves]
    engine.apply_plan(Plan(steps=steps))
    obey(engine, "c", "a", "b")
    assert [names(engine.job(job)) for job in "abc"] == [[["r0n2"]], [["r0n2"]], [["r1n1"]]]
