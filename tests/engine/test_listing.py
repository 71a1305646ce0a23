"""What a caller can learn of jobs and nodes. Each test runs on an engine, and on a server."""

import dataclasses

import pytest
from support.pictures import obey, place, racks, snapshot

from rackfit.cluster import InputError, Job, Nodes
from rackfit.engine import NodeState, Occupant
from rackfit.solver import defrag


@pytest.fixture(params=["engine", "server"])
def scheduler(request, serve):
    def start(*rows, **more):
        more |= {"planning": {"mode": "off"}}
        return racks(*rows, **more) if request.param == "engine" else serve(snapshot(*rows, **more))

    return start


def ids(jobs):
    return "".join(job.id for job in jobs)


def occupants(scheduler, names):
    return [[(one.job, one.status) for one in node.jobs] for node in scheduler.nodes(names)]


def test_a_state_has_its_request_which_can_be_placed_again(scheduler):
    cluster = scheduler("....", "....", "....")
    jobs = [
        Job(id="a", nodes=2, priority=3, duration_s=60, selector={}, exclude="r0n[0-1]", tenant="t"),
        Job(id="b", gpus=8, movable=True),
        Job(id="c", nodes=1, gpus_per_node=2),
    ]
    for job, placed in zip(jobs, cluster.place_batch(jobs), strict=True):
        assert (
            placed.request == cluster.job(job.id).request == dataclasses.replace(job, selector=placed.request.selector)
        )
        assert not placed.request.selector
        assert cluster.place(placed.request).generation == placed.generation
    assert place(cluster, "d", gpus=1).request == Job(id="d", nodes=1, gpus_per_node=1)


def test_the_request_follows_changes(scheduler):
    cluster = scheduler("....", "....")
    place(cluster, "a", gpus=16, slice=4)
    cluster.resize("a", 8)
    request = cluster.update_job("a", priority=2, movable=True).request
    assert request == Job(id="a", gpus=32, slice=4, priority=2, movable=True)
    assert cluster.place(request).status == "placed"


def test_changing_a_request_that_was_returned_changes_no_job():
    engine = racks("....")
    place(engine, "a", 1, selector={"pool": "x"}, queue=True).request.selector["pool"] = "y"
    assert engine.job("a").request.selector == {"pool": "x"}


def test_a_state_has_its_times():
    def times(job):
        return job.submitted_at, job.started_at, job.checkpoint_at

    engine = racks("aaaa")
    assert times(place(engine, "x", 4)) == times(place(engine, "x", 4, queue=True, dry_run=True)) == (None, None, None)
    engine.advance(10)
    assert times(place(engine, "x", 4, queue=True)) == (10, None, None)
    engine.advance(25)
    engine.release("a")
    engine.advance(40)
    assert times(engine.update_job("x", checkpoint_at=30)) == (10, 25, 30)
    place(engine, "y", 4, priority=1)
    obey(engine, "x")
    assert times(engine.job("x")) == (10, None, 30)


def test_jobs_are_filtered_by_tenant_status_and_node(scheduler):
    cluster = scheduler("aabb", "cccc", jobs={"a": {"tenant": "t"}, "c": {"tenant": "t", "restart_s": 1}})
    place(cluster, "q", 8, tenant="t", queue=True)
    place(cluster, "x", 4, priority=1)
    assert ids(cluster.jobs()) == "abcqx"
    assert (ids(cluster.jobs(tenant="t")), ids(cluster.jobs(tenant="")), ids(cluster.jobs(tenant="u"))) == (
        "acq",
        "bx",
        "",
    )
    assert (ids(cluster.jobs(status="queued")), ids(cluster.jobs(status=["vacating", "placed"]))) == ("q", "abc")
    assert (ids(cluster.jobs(nodes="r0n[1-2]")), ids(cluster.jobs(nodes=["r1n0"]))) == ("ab", "cx")
    assert ids(cluster.jobs(tenant="t", status="placed", nodes="r[0-1]n0")) == "a"


def test_a_wrong_filter_is_named(scheduler):
    cluster = scheduler("a...")
    with pytest.raises(InputError, match='status: no job is "qeued". Did you mean "queued"'):
        cluster.jobs(status="qeued")
    with pytest.raises(InputError, match='nodes: there is no node "r9n0"'):
        cluster.jobs(nodes="r9n0")
    with pytest.raises(InputError, match='names: there is no node "r9n0"'):
        cluster.nodes("r9n0")


def test_nodes_come_in_order_with_their_health_and_jobs(scheduler):
    cluster = scheduler("a!-.")
    cluster.update_nodes([Nodes(names="h", path=["a0", "first"], gpus=8, gpu_type="h100", labels={"pool": "p"})])
    cluster.place_batch([Job(id="s", gpus=2, gpu_type="h100"), Job(id="t", gpus=1, gpu_type="h100")])
    first, *rest = cluster.nodes()
    assert first == NodeState(
        name="h", path=["a0", "first"], gpus=8, gpu_type="h100", labels={"pool": "p"}, down=False, drained=False,
        idle_gpus=5, jobs=[Occupant(job="s", status="held", gpus=[0, 1]), Occupant(job="t", status="held", gpus=[2])],
    )  # fmt: skip
    assert [(node.name, node.down, node.drained, node.idle_gpus, len(node.jobs)) for node in rest] == [
        ("r0n0", False, False, 0, 1), ("r0n1", True, False, 0, 0), ("r0n2", False, True, 0, 0),
        ("r0n3", False, False, 4, 0),
    ]  # fmt: skip
    assert [node.name for node in cluster.nodes(unhealthy=True)] == ["r0n1", "r0n2"]
    assert [node.name for node in cluster.nodes(["r0n[2-3]", "h", "r0n2"])] == ["h", "r0n2", "r0n3"]


def test_a_node_shows_who_leaves_it_and_who_is_promised_it(scheduler):
    cluster = scheduler("aa..")
    place(cluster, "x", 4, priority=1)
    assert occupants(cluster, "r0n[1-2]") == [[("a", "leaving"), ("x", "promised")], [("x", "promised")]]
    obey(cluster, "a")
    assert occupants(cluster, "r0n[1-2]") == [[("x", "held")]] * 2


def test_a_gang_that_runs_holds_all_but_the_node_that_it_waits_for(scheduler):
    cluster = scheduler("aaab", jobs={"b": {"borrow": True}})
    cluster.report_nodes(down="r0n0")
    assert occupants(cluster, "r0n[0-3]") == [
        [],
        [("a", "held")],
        [("a", "held")],
        [("a", "promised"), ("b", "leaving")],
    ]


def test_a_plans_step_shows_on_both_nodes(scheduler):
    cluster = scheduler("a...", "xxx.", jobs={"a": {"movable": True}})
    cluster.apply_plan(defrag(cluster.snapshot(), time_limit_s=0))
    assert occupants(cluster, "r0n0,r1n3") == [[("a", "leaving")], [("a", "promised")]]


def test_a_lost_rank_is_on_no_node(scheduler):
    cluster = scheduler("aaaa")
    cluster.update_nodes(remove="r0n3")
    assert occupants(cluster, ()) == [[("a", "held")]] * 3
