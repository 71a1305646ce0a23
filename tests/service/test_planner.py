import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.pictures import snapshot

from rackfit.cluster import InputError, Job, Nodes

FRAGMENTED = snapshot("a...", "xx..", jobs={"a": {"movable": True}})


def obey_until(client, events, kind):
    for event in events:
        if event.kind == "notice":
            client.vacate(event.job.id, event.job.generation)
        if event.kind == kind:
            return event


def test_a_client_plans_applies_declines_and_cancels(serve):
    client = serve(FRAGMENTED | {"planning": {"move_interval_s": 0}}, "--planner", "off")
    plan = client.plan(slots=1)
    assert (plan.cost, plan.bound, plan.steps[0].slices) == (1200, 1200, ["r1n2"])
    client.apply_plan(plan)
    assert client.job("a").notice.moves_to[0].nodes == ["r1n2"]
    assert client.decline_step("a", client.job("a").generation).status == "placed"
    client.apply_plan(plan)
    assert client.cancel_plan() and not client.cancel_plan()
    client.place(Job(id="y", nodes=2))
    with pytest.raises(InputError, match='step 0 .*"r1n2" is not free'):
        client.apply_plan(plan)
    with pytest.raises(InputError, match='keep: there is no job "nobody"'):
        client.plan(slots=1, drain_racks=1, exchanges=True, keep=["nobody"])


def test_by_default_a_blocked_job_brings_advice_and_nothing_moves(serve):
    client = serve(FRAGMENTED)
    events = client.watch()
    assert client.advised_plan() is None
    client.place(Job(id="w", nodes=4), queue=True)
    assert 'room for job "w"' in obey_until(client, events, "plan_advised").detail
    assert client.job("w").status == "queued"
    client.apply_plan(client.advised_plan())
    assert obey_until(client, events, "placed").job.id == "w"


def test_it_plans_around_jobs_with_roles_and_nodes_with_no_gpus(serve):
    client = serve(FRAGMENTED, "--planner", "apply")
    client.update_nodes([Nodes(names="c[0-3]", path=["b0", "c"], gpus=0, resources={"cpu": 8})])
    roles = [{"name": "head", "pods": 1, "gpus": 0, "resources": {"cpu": 1}}, {"name": "rank", "pods": 2, "gpus": 2}]
    pods = client.place(Job(id="pods", roles=roles, exclude="r0n[0-3]")).roles
    events = client.watch()
    client.place(Job(id="w", nodes=4), queue=True)
    assert obey_until(client, events, "placed").job.id == "w"
    assert client.job("pods").roles == pods


def test_in_apply_mode_a_stale_plan_is_made_again(serve):
    planning = {"mode": "apply", "floor_slots": 1, "pause_s": 0.1, "moves_in_flight": 1}
    jobs = {"a": {"movable": True}, "b": {"movable": True}}
    client = serve(snapshot("ab..", "xxx.", "yyy.", "zzzc", jobs=jobs, planning=planning))
    events = client.watch(after_revision=0)
    first = next(event for event in events if event.kind == "notice").job
    assert client.place(Job(id="intruder", nodes=1)).status == "placed"
    client.release("c")
    client.vacate(first.id, first.generation)
    assert "done" in obey_until(client, events, "step_ended").detail
    assert "stale" in obey_until(client, events, "step_ended").detail
    obey_until(client, events, "plan_started")
    obey_until(client, events, "plan_ended")
    assert client.place(Job(id="whole", nodes=4)).status == "placed"


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="needs /proc to find the planner's process")
def test_killing_the_planner_costs_no_call_and_it_comes_back(serve):
    client = serve(FRAGMENTED, "--planner", "off")

    def children():
        tasks = Path(f"/proc/{client.process.pid}/task").glob("*/children")
        return {int(pid) for task in tasks for pid in task.read_text().split()}

    others = children()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(client.plan, slots=1)
        while not (pids := children() - others):
            time.sleep(0.005)
        os.kill(pids.pop(), signal.SIGKILL)
        assert client.place(Job(id="y", nodes=1)).status == "placed"
        assert asked.result().slots_after == 1
    assert client.plan(slots=1).reached
    assert children() == others


def test_under_auto_the_pools_follow_the_fleet_even_with_the_planner_off(serve):
    failures = [{"node": f"r{rack}n0", "failed_at": [time.time() - 600 * rack]} for rack in range(40)]
    cluster = snapshot(*["...."] * 41, failures=failures, planning={"pause_s": 0.1, "time_limit_s": 0})
    client = serve(cluster, "--planner", "off")
    client.update_settings(spares={"policy": "auto", "borrower_worth": 0.25})
    assert client.snapshot().settings.spares.borrower_worth == 0.25
    events = client.watch()
    client.place(Job(id="gang", nodes=160))
    assert len(obey_until(client, events, "held_back").nodes) == 4
    client.release("gang")
    assert len(obey_until(client, events, "let_go").nodes) == 4
