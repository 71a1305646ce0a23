"""Plans on clusters that have nodes with no GPUs, use from outside rackfit, and jobs with roles or resources."""

from random import Random
from types import SimpleNamespace

import pytest
from support.pictures import snapshot

from rackfit.cluster import Job
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.hostlist import expand
from rackfit.cluster.invariants import check
from rackfit.cluster.state import State
from rackfit.cluster.summary import summary
from rackfit.heuristics.defrag.goal import Rules
from rackfit.heuristics.steps import rehearse
from rackfit.solver import defrag, effort, plan_spares, planning
from rackfit.solver.draft import Draft
from rackfit.solver.goals import Wishes

KINDS = {"0": {"gpus": 0}, "1": {"used": {"gpus": 1}}, "2": {"used": {"cpu": 60}}}


def pods(job_id, nodes, gpus=0, per_node=1, role=None, **fields):
    roles = [{"name": "p", "pods": len(nodes) * per_node, "gpus": gpus} | (role or {})]
    return {"id": job_id, "roles": roles, "ranks": [{"role": "p", "nodes": nodes, "per_node": per_node}]} | fields


def cluster(*rows, more=(), **settings):
    """As a picture, where 0 has no GPUs, 1 has a GPU used outside rackfit, and 2 has most of its CPUs so used."""
    document = snapshot(*rows, defaults={"movable": True}, **settings)
    document["nodes"] = [
        {"names": f"r{rack}n{i}", "path": entry["path"], "resources": {"cpu": 64}} | KINDS.get(mark, {})
        for rack, (entry, row) in enumerate(zip(document["nodes"], (row for row in rows if row != "|"), strict=True))
        for i, mark in enumerate(row)
    ]
    document["jobs"] += more
    return read_snapshot(document)


def moves(start, **wish):
    plan = defrag(start, **{"work_limit": 1} | wish)
    rehearse(state := State(start), plan)
    check(state)
    assert summary(state)["slots"] == plan.slots_after
    return {step.job: step.slices for step in plan.steps}, plan


@pytest.mark.parametrize("odd", "01")
def test_a_node_with_no_gpus_or_with_outside_use_is_in_no_slot_and_takes_no_job(odd):
    steps, plan = moves(cluster(f"a..{odd}", f"{odd}bb."))
    assert (steps, plan.slots_after) == ({}, 0)
    steps, plan = moves(cluster("a...", f"{odd}bb."))
    assert (steps, plan.slots_after) == ({"a": ["r1n3"]}, 1)


def test_pods_with_no_gpu_are_in_no_plans_way():
    steps, plan = moves(cluster("a...", "bbb.", more=[pods("x", ["r0n0", "r0n1", "r1n3"])]), slots=1)
    assert (steps, plan.reached) == ({"a": ["r1n3"]}, True)


@pytest.mark.parametrize(("time_limit_s", "starts"), [(0, 6), (15, 3)])
def test_refused_steps_bring_few_new_starts_once_time_has_run_out(monkeypatch, time_limit_s, starts):
    """The pod of each rack that is chosen turns out to fit nowhere else. On this clock, a trial takes 10 s."""
    trials, try_out = [], planning.try_out
    monkeypatch.setattr(planning, "try_out", lambda *arguments: trials.append(1) or try_out(*arguments))
    monkeypatch.setattr(effort, "time", SimpleNamespace(monotonic=lambda: 10 * len(trials)))
    more = [pods(f"x{rack}", [f"r{rack}n0"], role={"resources": {"cpu": 60}}) for rack in range(8)]
    start = cluster(*["."] * 8, more=more)
    empty, wishes = Draft(start, 1), Wishes(size=1, drain_racks=1)
    found = planning.best_plan(empty, empty.state(), wishes, Rules(), effort.Effort(time_limit_s), None)
    assert (len(trials), found.missed.racks) == (starts, 1)


def test_a_shared_node_is_emptied_though_a_pod_with_no_gpu_stays():
    halves = [{"id": job_id, "gpus": 2, "slices": [node]} for job_id, node in (("a", "r0n0"), ("b", "r1n3"))]
    assert moves(cluster("....", "fff.", more=[*halves, pods("x", ["r0n0"])]), slots=1)[0] == {"a": ["r1n3"]}


@pytest.mark.parametrize(
    "job",
    [
        pods("x", ["r0n0"], gpus=1, per_node=3),
        {"id": "x", "slices": ["r0n0"], "resources": {"cpu": 8}},
        {"id": "x", "slices": ["r0n0"], "beside": {"job": "b", "level": "block"}},
    ],
)
def test_jobs_with_roles_resources_or_a_companion_move_too(job):
    steps, _ = moves(cluster("....", "bb2.", jobs={"b": {"restart_s": 900}}, more=[job]), slots=1)
    assert list(steps) == ["x"] and set(expand(steps["x"])) == {"r1n3" if "resources" in job else "r1n2"}
    steps, plan = moves(cluster("-...", "bb..", more=[job]), empty_drained=True)
    assert (list(steps), plan.reached) == (["x"], True)


def test_a_job_that_another_is_beside_stays():
    pair = [{"id": "x", "slices": ["r0n0"]}, pods("y", ["r0n1"], beside={"job": "x", "level": "rack"})]
    steps, plan = moves(cluster("-...", "bb..", more=pair), empty_drained=True)
    assert (steps, plan.reason) == ({}, 'These jobs stay on drained nodes: "x" (job "y" must be beside it).')


def test_room_is_made_where_a_job_has_its_resources_and_its_companion():
    rows, dear = ("a..2", "b...", "cc..", "|", "d..."), {"b": {"restart_s": 900}, "d": {"restart_s": 600}}
    wanted = Job(id="x", nodes=4, resources={"cpu": 8})
    assert list(moves(cluster(*rows, jobs=dear), jobs=[wanted])[0]) in (["c"], ["d"])
    wanted = Job(id="x", nodes=4, resources={"cpu": 8}, beside={"job": "c", "level": "block"})
    steps, plan = moves(cluster(*rows, jobs=dear), jobs=[wanted])
    assert (list(steps), plan.for_jobs) == (["b"], ["x"])


def test_a_role_that_fills_a_rack_gets_a_standby_and_one_that_may_sit_anywhere_does_not():
    def standbys(role):
        job = pods("x", [f"r0n{i}" for i in range(4)], gpus=1, per_node=4, role=role)
        plan = plan_spares(cluster("....", "1...", "0000", "....", more=[job]), down_fraction=0.01, work_limit=1)
        return [(reserve.path[-1], reserve.nodes) for reserve in plan.reserves]

    assert (standbys({"within": "rack"}), standbys({})) == ([("r3", 4)], [])


@pytest.mark.parametrize("seed", range(40))
def test_every_plan_can_be_carried_out_and_wins_what_it_set_out_to(seed):
    random, rows, more = Random(seed), [], []
    for rack, letters in enumerate(("ab", "cd", "ef", "gh", "ij", "kl")):
        rows.append("".join(random.choices(letters + "......012", k=5)))
        for i, mark in enumerate(rows[-1]):
            node = f"r{rack}n{i}"
            if random.random() < 0.2:
                more.append(pods(f"cpu-{node}", [node]))
            if mark in ".1" and random.random() < 0.15:
                sharer = {"id": node, "gpus": 2, "slices": [node]}
                more.append(random.choice([sharer, sharer, pods(node, [node], gpus=1, per_node=2)]))
    start = cluster(*rows, more=more, slice=3, spares={"policy": "per-rack", "per_rack": seed % 2})
    most = moves(start, work_limit=0)[1]
    assert moves(start, slots=most.slots_after, work_limit=0.05 * (seed < 8))[1].reached
    for fields in ({}, {"exclusive": True}, {"resources": {"cpu": 8}}):
        plan = moves(start, jobs=[Job(id="new", nodes=3, **fields)], work_limit=0)[1]
        assert plan.reached or not plan.steps


def test_room_is_made_for_a_job_with_roles():
    roles = [{"name": "lead", "pods": 1, "gpus": 0}, {"name": "p", "pods": 8, "gpus": 2, "within": "rack"}]
    steps, plan = moves(cluster("a...", "bb.."), jobs=[Job(id="x", roles=roles)])
    assert (steps, plan.for_jobs, plan.reached) == ({"a": ["r1n2"]}, ["x"], True)
