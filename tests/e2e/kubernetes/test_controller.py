"""The controller against a real control plane. Racks have 5 nodes: a slice of 4, and one to spare."""

import time

import yaml
from support.kubernetes import (
    KUEUE,
    RACK,
    ROOT,
    group_pods,
    path_of,
)
from support.programs import eventually
from support.scene import PODS, rack

from rackfit.cluster import Job, Plan, Step
from rackfit.service.kube.pod import slim_pod
from rackfit.service.kube.view import View
from rackfit.service.kube.work import Work
from rackfit.service.kube.writes import Release, Writes

ONE_RACK = {f"{KUEUE}podset-required-topology": RACK}


def test_an_indexed_job_is_bound_rack_by_rack_swaps_a_failed_node_and_is_released(scene):
    scene.start(2, width=18, spares=2)
    scene.plane.kubectl("apply", "--filename", ROOT / "examples" / "kubernetes-job.yaml")
    assert scene.runs("train", 32) == rack(0, range(16)) + rack(1, range(16))
    others = {pod["metadata"]["uid"] for pod in scene.pods("train") if pod["spec"]["nodeName"] != "r1n3"}
    scene.set_ready("r1n3", False)
    eventually(lambda: scene.nodes("train") == rack(0, range(16)) + rack(1, [0, 1, 2, 16, *range(4, 16)]))
    (new,) = [pod for pod in scene.pods("train") if pod["spec"]["nodeName"] == "r1n16"]
    assert others < {pod["metadata"]["uid"] for pod in scene.pods("train")}
    assert new["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"] == "19"
    for pod in scene.pods("train"):
        if pod["spec"]["nodeName"] != "r1n3":  # the evicted pod may be gone at any moment
            scene.plane.set_phase(pod, "Succeeded")
    eventually(lambda: not scene.client.jobs())


def test_two_gangs_race_for_room_for_one(scene):
    scene.start(2)
    first, second = group_pods("a", 8), group_pods("b", 8)
    scene.plane.create(PODS, [pod for pair in zip(first[:7], second[:7], strict=True) for pod in pair])
    assert "7 of the gang's 8 pods" in scene.note("a-0", "Incomplete")
    assert scene.is_gated("a") and not scene.client.jobs()
    scene.plane.create(PODS, [first[7], second[7]])
    winner, loser = eventually(lambda: next((pair for pair in ("ab", "ba") if len(scene.nodes(pair[0])) == 8), None))
    assert "queued" in scene.note(f"{loser}-5", "Waiting") and scene.is_gated(loser)
    assert f"kube/default/group/{loser} is queued" in scene.plane.kubectl("describe", "pod", f"{loser}-5")
    scene.delete(winner)
    assert scene.runs(loser, 8) == rack(0) + rack(1)


def test_a_gang_that_its_budget_protects_is_no_victim_and_one_that_is_gets_its_grace(scene):
    scene.start(1)
    scene.stateful_set("low", 4, labels={"stubborn": ""}, terminationGracePeriodSeconds=77)
    scene.runs("low", 4)
    allow = scene.forbid_evictions("low", min_available=3)  # the API server would let one pod go
    eventually(lambda: scene.client.job("kube/default/group/low").request.preemptible is False)
    scene.group("high", 4, priorityClassName="urgent")
    assert "is queued" in scene.note("high-0", "Waiting")
    assert not scene.client.job("kube/default/group/low").notice and not scene.terminating("low")
    allow()
    eventually(lambda: [pod["metadata"].get("deletionGracePeriodSeconds") for pod in scene.pods("low")] == [77] * 4)
    assert scene.is_gated("high") and scene.client.job("kube/default/group/high").status == "preempting"
    for pod in scene.pods("low"):
        scene.api.call("DELETE", path_of(pod), {"gracePeriodSeconds": 0})
    assert scene.runs("high", 4) == rack(0)
    scene.delete("high")
    assert scene.runs("low", 4) == rack(0)


def test_gangs_under_notice_go_whole_or_not_at_all_on_a_budget_that_they_share(scene):
    scene.start(1)
    for name in "ab":
        scene.stateful_set(name, 2, labels={"team": "low"})
        scene.runs(name, 2)
    allow = scene.forbid_evictions("both", min_available=1, labels={"team": "low"})  # either may go, but not both
    scene.group("high", 4, priorityClassName="urgent")
    blocked = eventually(lambda: next((name for name in "ab" if scene.notes(f"{name}-0", "Blocked")), None))
    assert "both allows 1 of the 2 evictions" in scene.note(f"{blocked}-0", "Blocked")
    eventually(lambda: sorted(len(scene.nodes(name)) for name in "ab") == [0, 2])
    assert not scene.terminating(blocked)
    scene.api.call("DELETE", path_of(scene.pods(blocked)[1]))
    scene.note(f"{blocked}-1", "Waiting", "Lift the disruption budget")
    allow()
    assert scene.runs("high", 4) == rack(0)


def test_a_gang_that_never_preempts_waits_ahead_of_lower_priorities(scene):
    scene.start(1)
    scene.group("low", 4)
    scene.runs("low", 4)
    scene.group("earlier", 4)
    scene.note("earlier-0", "Waiting")
    scene.group("polite", 4, priorityClassName="polite")
    assert "is queued" in scene.note("polite-0", "Waiting")
    assert not scene.client.job("kube/default/group/low").notice and scene.nodes("low") == rack(0)
    scene.delete("low")
    assert scene.runs("polite", 4) == rack(0) and scene.is_gated("earlier")


def test_jobs_that_the_last_release_stored_keep_their_nodes_and_their_age(scene):
    scene.start(2)
    scene.stop_controller()
    fields = {"nodes": 4, "priority": 10, "tenant": "default", "grace_s": 40, "selector": {"rackfit/gpus": "4"}}
    scene.client.place(Job(id="filler", nodes=4, preemptible=False))
    for name in ("placed", "queued"):
        scene.client.place(Job(id=f"kube/default/group/{name}", **fields), queue=True)
        scene.group(name, 4, priorityClassName="polite")
    before = scene.client.jobs()
    scene.start_controller()
    assert scene.runs("placed", 4) == rack(1)
    scene.note("queued-0", "Waiting")
    after = scene.client.jobs()
    assert [job.submitted_at for job in after] == [job.submitted_at for job in before]
    assert [(job.request.may_preempt, job.request.resources) for job in after[1:]] == [(False, {"cpu": 1})] * 2


def test_a_defrag_move_is_declined_under_a_budget_and_made_without(scene):
    scene.start(2)
    for name, size in (("small", 1), ("filler", 3), ("big", 2)):
        scene.stateful_set(name, size, {"rackfit/movable": "true"}) if name == "small" else scene.group(name, size)
        scene.runs(name, size)
    scene.delete("filler")
    eventually(lambda: len(scene.client.jobs()) == 2)
    plan, events = scene.client.plan(slots=1, time_limit_s=0), scene.client.watch()
    scene.stop_controller()  # so that the notice comes before it has seen the budget
    allow = scene.forbid_evictions("small")
    scene.client.apply_plan(plan)
    scene.start_controller()
    assert "declined" in next(event.detail for event in events if event.kind == "step_ended")
    eventually(lambda: not scene.client.job("kube/default/group/small").request.movable)
    assert scene.nodes("small") == ["r0n0"]
    allow()
    eventually(lambda: scene.client.job("kube/default/group/small").request.movable)
    scene.client.apply_plan(plan)
    eventually(lambda: scene.nodes("small") == ["r1n2"])


def test_gangs_exchange_nodes_or_under_a_budget_both_start_again_where_they_were(scene):
    scene.start(1)
    for name in "ab":
        scene.stateful_set(name, 2, {"rackfit/movable": "true"})
    a, b = ([",".join(scene.runs(name, 2))] for name in "ab")
    steps = [
        Step(job=f"kube/default/group/{n}", cost=0, before=x, slices=y, exchange=1)
        for n, x, y in (("a", a, b), ("b", b, a))
    ]
    events = scene.client.watch()
    scene.stop_controller()
    allow = scene.forbid_evictions("b")
    for (moved, declined), places in (((0, 1), a + b), ((2, 0), b + a)):
        scene.client.apply_plan(Plan(steps=steps))
        if declined:
            scene.start_controller()
        score = next(event.score for event in events if event.score)
        assert (score.moved, score.declined) == (moved, declined)
        eventually(lambda places=places: [",".join(scene.nodes(name)) for name in "ab"] == places)
        if declined:
            eventually(lambda: not scene.client.job(steps[1].job).request.movable)
            allow()
            eventually(lambda: scene.client.job(steps[1].job).request.movable)


def test_the_controller_picks_up_after_being_killed(scene):
    scene.start(10)
    scene.group("gone", 4)
    scene.runs("gone", 4)
    events = scene.client.watch()
    scene.group("wide", 32)
    next(event for event in events if event.kind == "placed")
    time.sleep(0.02)  # most often in the middle of releasing its pods
    scene.controller.kill()
    scene.delete("gone")
    scene.group("late", 4)
    scene.start_controller()
    placed = [name for one in scene.client.job("kube/default/group/wide").slices for name in one.nodes]
    assert scene.runs("wide", 32) == placed and not set(scene.runs("late", 4)) & set(placed)
    eventually(lambda: [job.id.split("/")[-1] for job in scene.client.jobs()] == ["wide", "late"])


def test_a_taint_that_came_and_went_around_a_restart_disturbs_nobody(scene):
    scene.start(1)
    scene.group("steady", 4)
    scene.runs("steady", 4)
    scene.plane.kubectl("taint", "node", "r0n1", "check=fan:NoSchedule")
    eventually(lambda: scene.client.snapshot().records[0].spec.exclude == {"r0n1"})
    scene.controller.kill()
    scene.plane.kubectl("taint", "node", "r0n1", "check-")
    scene.start_controller()
    scene.group("later", 1)
    scene.note("later-0", "Waiting")
    time.sleep(1)  # for an eviction that must not come
    assert scene.nodes("steady") == rack(0)


def test_a_server_that_forgets_does_not_give_away_what_runs(scene):
    scene.start(2)
    scene.group("old", 4)
    assert scene.runs("old", 4) == rack(0)
    scene.server.kill()
    scene.server.start()
    scene.group("new", 4)
    assert scene.runs("new", 4) == rack(1) and scene.nodes("old") == rack(0)
    assert "does not know this gang" in scene.note("old-0", "Unknown")


def test_a_gang_that_does_not_bind_rolls_back_stays_off_that_node_and_preempts_no_more(scene):
    scene.start(1, "--bind-timeout", "3")
    scene.client.place(Job(id="victim", nodes=4, grace_s=600))
    port = [{"name": "main", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    web = {"nodeName": "r0n1", "containers": port, "priorityClassName": "urgent"}  # or kube-scheduler preempts it
    scene.plane.create(PODS, [{"metadata": {"name": "web"}, "spec": web}])
    port[0]["resources"] = {"limits": {"nvidia.com/gpu": 4}}  # rackfit does not count ports
    events = scene.client.watch()
    scene.stateful_set("clash", 4, containers=port, priorityClassName="urgent")
    scene.client.vacate("victim", eventually(lambda: (job := scene.client.job("victim")).notice and job.generation))
    assert "r0n1" in scene.note("clash-0", "RolledBack")
    next(event for event in events if event.kind == "released")
    assert "is queued" in scene.note("clash-0", "Waiting", "is queued")
    assert scene.client.job("victim").status == "placed"
    scene.client.release("victim")
    assert scene.runs("clash", 4) == rack(0, [0, 2, 3, 4])
    eventually(lambda: scene.client.job("kube/default/group/clash").request.may_preempt is None)


def test_a_gang_that_has_lost_a_pod_while_waiting_does_not_keep_nodes(scene):
    scene.start(1, "--bind-timeout", "2")
    scene.group("first", 4)
    scene.runs("first", 4)
    scene.group("broken", 4)
    scene.note("broken-0", "Waiting")
    scene.api.call("DELETE", f"{PODS}/broken-3")
    scene.delete("first")
    eventually(lambda: not scene.client.jobs())
    assert scene.is_gated("broken")


def test_a_drained_node_gives_its_rank_to_the_spare(scene):
    scene.start(1)
    scene.stateful_set("kept", 4)
    scene.runs("kept", 4)
    scene.plane.kubectl("drain", "r0n2", "--skip-wait-for-delete-timeout=1")
    eventually(lambda: scene.nodes("kept") == rack(0, [0, 1, 4, 3]))
    eventually(lambda: scene.health() == {"r0n2": "drained"})


def test_wrong_annotations_are_explained_and_hold_up_nobody(scene):
    scene.start(2)
    wrong = {
        "typo": ({f"{KUEUE}podset-required-topology": "nvidia.com/gpu.clicke"}, f'Did you mean "{RACK}"'),
        "leader": ({f"{KUEUE}podset-group-name": "g"}, "needs podset-required-topology"),
        "layers": (
            {f"{KUEUE}podset-slice-required-topology-constraints": "[]"},
            "must be a JSON list",
        ),
    }
    for name, (annotations, _) in wrong.items():
        scene.group(name, 2, annotations)
    affinity = {"nodeSelectorTerms": [{"matchExpressions": [{"key": RACK, "operator": "NotIn", "values": ["r0"]}]}]}
    scene.group(
        "right",
        2,
        ONE_RACK,
        gpus=2,
        affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": affinity}},
    )
    assert scene.runs("right", 2) == rack(1, [0, 0])
    for name, (_, cause) in wrong.items():
        assert cause in scene.note(f"{name}-1", "Refused") and scene.is_gated(name)


def test_resource_claims_pass_through(scene):
    scene.start(1)
    claims = [{"name": "channel", "resourceClaimTemplateName": "train-channel"}]
    scene.group("claims", 2, resourceClaims=claims)
    eventually(lambda: not any(pod["spec"].get("schedulingGates") for pod in scene.pods("claims")))
    assert [pod["spec"]["resourceClaims"] for pod in scene.pods("claims")] == [claims] * 2


def test_throttled_writes_are_made_later(scene):
    scene.start(1)
    flows, limited = (
        "/apis/flowcontrol.apiserver.k8s.io/v1",
        {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}},
    )
    rule = yaml.safe_load("""
        subjects: [{kind: ServiceAccount, serviceAccount: {name: rackfit, namespace: rackfit}}]
        resourceRules: [{verbs: [patch], apiGroups: [""], resources: [pods], namespaces: ["*"]}]
    """)
    scene.plane.create(
        f"{flows}/prioritylevelconfigurations",
        [{"metadata": {"name": "none"}, "spec": {"type": "Limited", "limited": limited}}],
    )
    schema = {"priorityLevelConfiguration": {"name": "none"}, "matchingPrecedence": 2, "rules": [rule]}
    scene.plane.create(f"{flows}/flowschemas", [{"metadata": {"name": "none"}, "spec": schema}])
    eventually(lambda: scene.api.call("GET", f"{flows}/flowschemas/none")["status"].get("conditions"))
    scene.group("slow", 4)
    eventually(lambda: 'rejected_requests_total{flow_schema="none"' in scene.plane.kubectl("get", "--raw", "/metrics"))
    scene.api.call("DELETE", f"{flows}/flowschemas/none")
    assert scene.runs("slow", 4) == rack(0)


def test_a_pod_that_has_changed_meanwhile_is_not_patched(scene):
    (created,) = scene.plane.create(PODS, group_pods("moved", 1))
    scene.plane.kubectl("label", "pod", "moved-0", "changed=yes")
    Writes(scene.api, View(Work())).release([Release(slim_pod(created), "main", 0, "r0n0")])
    assert scene.is_gated("moved")
