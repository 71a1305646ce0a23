"""Jobs, StatefulSets and Deployments, run by Kubernetes' own controllers, as they scale, roll and lose pods."""

from support.kubernetes import KUEUE, RACK, template
from support.programs import eventually
from support.scene import PODS, rack

APPS, JOBS = "/apis/apps/v1/namespaces/default", "/apis/batch/v1/namespaces/default/jobs"
SLICES_OF_TWO = {"rackfit/podset-slice-required-topology": RACK, "rackfit/podset-slice-size": "2"}


def workload(name, annotations=None, *, pod=None, **spec):
    """Its pods have no group's label."""
    metadata = {"labels": {"app": name}, "annotations": annotations or {}}
    pods = {"metadata": metadata, "spec": template("", 0, **(pod or {}))["spec"]}
    return {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": pods, **spec}}


def uids(scene, name):
    return {pod["metadata"]["uid"] for pod in scene.pods(name)}


def scale(scene, name, replicas):
    scene.api.call("PATCH", f"{APPS}/statefulsets/{name}", {"spec": {"replicas": replicas}})


def roll(scene, path, annotations=None, **limits):
    pods = {"metadata": {"annotations": annotations or {}}}
    pods |= {"spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}}
    scene.api.call("PATCH", path, {"spec": {"template": pods}})


def test_a_stateful_set_scales_by_whole_slices_and_is_annotated_while_it_runs(scene):
    scene.start(2)
    scene.plane.create(
        f"{APPS}/statefulsets", [workload("db", SLICES_OF_TWO, replicas=2, podManagementPolicy="Parallel")]
    )
    assert scene.runs("db", 2) == rack(0, [0, 1])
    first, job = uids(scene, "db"), lambda: scene.client.job("kube/default/statefulset/db")
    scale(scene, "db", 6)
    assert scene.runs("db", 6) == rack(0, [0, 1]) + rack(1)
    scale(scene, "db", 7)
    assert "2 does not divide 7" in scene.note("db", "Refused")
    scale(scene, "db", 10)
    assert "no free room" in scene.note("db", "Waiting")
    scene.set_ready("r1n3", False)  # a gang that waits to grow is still repaired
    eventually(lambda: scene.nodes("db") == rack(0, [0, 1]) + rack(1, [0, 1, 2, 4]))
    scale(scene, "db", 2)
    eventually(lambda: (job().status, job().nodes) == ("placed", 2))
    scene.plane.kubectl("annotate", "statefulset", "db", "rackfit/movable=true")
    eventually(lambda: job().request.movable)
    assert first <= uids(scene, "db")
    scale(scene, "db", 0)
    eventually(lambda: not scene.client.jobs())


def test_a_stateful_set_rolls_in_place_and_starts_again_whole_only_if_it_must(scene):
    scene.start(2)
    scene.plane.create(f"{APPS}/statefulsets", [workload("db", replicas=3)])  # OrderedReady, so one pod at a time
    assert scene.runs("db", 3) == rack(0, range(3))
    path, job = f"{APPS}/statefulsets/db", lambda: scene.client.job("kube/default/statefulset/db")
    before, started_at = uids(scene, "db"), job().started_at
    roll(scene, path, {"rackfit/restart-s": "60"}, cpu=8)
    eventually(lambda: not before & uids(scene, "db") and scene.nodes("db") == rack(0, range(3)))
    assert (job().request.resources, job().request.restart_s, job().started_at) == ({"cpu": 8}, 60, started_at)
    roll(scene, path, **{"nvidia.com/gpu": 1})
    assert "other GPUs" in scene.note("db", "Restarting")
    eventually(lambda: scene.nodes("db") == ["r0n0"] * 3)
    others = uids(scene, "db") - {scene.pods("db")[2]["metadata"]["uid"]}
    scene.plane.kubectl("cordon", "r0n0")
    eventually(lambda: scene.health() == {"r0n0": "drained"})
    scene.api.call("DELETE", f"{PODS}/db-2")
    eventually(lambda: scene.nodes("db") == ["r0n0", "r0n0", "r0n1"])
    assert others < uids(scene, "db")


def test_a_job_with_a_manual_selector_scales_and_starts_again_without_its_failed_index(scene):
    scene.start(2)
    spec = {"manualSelector": True, "completionMode": "Indexed", "completions": 2, "parallelism": 2}
    spec |= {"backoffLimitPerIndex": 0, "pod": {"restartPolicy": "Never"}}
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    scene.plane.create(JOBS, [workload("train", SLICES_OF_TWO, podFailurePolicy={"rules": [ignore]}, **spec)])
    assert scene.runs("train", 2) == rack(0, [0, 1])
    for size, nodes in ((6, rack(0, [0, 1]) + rack(1)), (4, rack(0, [0, 1]) + rack(1, [0, 1]))):
        scene.api.call("PATCH", f"{JOBS}/train", {"spec": {"completions": size, "parallelism": size}})
        assert scene.runs("train", size) == nodes
        eventually(lambda size=size: [(job.status, job.nodes) for job in scene.client.jobs()] == [("placed", size)])
    scene.plane.set_phase(scene.pods("train-1")[0], "Failed")
    eventually(lambda: scene.api.call("GET", f"{JOBS}/train")["status"].get("failedIndexes") == "1")
    for suspend in (True, False):
        scene.api.call("PATCH", f"{JOBS}/train", {"spec": {"suspend": suspend}})
        eventually(lambda suspend=suspend: bool(scene.client.jobs()) != suspend)
    assert scene.runs("train", 3) == rack(0, [0, 2, 3])


def test_a_deployments_replicas_keep_off_each_others_hosts_and_as_a_group_they_roll(scene):
    scene.start(2)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    scene.plane.create(f"{APPS}/deployments", [workload("web", replicas=3, pod={"gpus": 1, "affinity": apart})])
    eventually(lambda: len({pod["spec"].get("nodeName") for pod in scene.pods("web")} - {None}) == 3)
    assert len(scene.client.jobs()) == 3

    as_group = {f"{KUEUE}pod-group-name": "pair", f"{KUEUE}pod-group-total-count": "2", **SLICES_OF_TWO}
    scene.plane.create(f"{APPS}/deployments", [workload("pair", as_group, replicas=2)])
    nodes, before = scene.runs("pair", 2), uids(scene, "pair")
    roll(scene, f"{APPS}/deployments/pair", cpu=2)  # it would never end an old pod before a new one runs
    eventually(
        lambda: not before & uids(scene, "pair") and len(scene.pods("pair")) == 2 and scene.nodes("pair") == nodes
    )


def test_replacements_get_the_ranks_of_their_names_whatever_order_they_come_in(scene):
    scene.start(1)
    pod = template("zoo", 4)
    pods = {
        name: pod | {"metadata": pod["metadata"] | {"name": f"zoo-{name}"}} for name in ("ant", "bee", "cat", "dog")
    }
    scene.plane.create(PODS, pods.values())
    assert scene.runs("zoo", 4) == rack(0)
    for name in ("bee", "dog"):
        scene.api.call("DELETE", f"{PODS}/zoo-{name}", {"gracePeriodSeconds": 0})
    scene.plane.create(PODS, [pods["dog"]])
    assert scene.runs("zoo", 3) == rack(0, [0, 2, 3])
    scene.plane.create(PODS, [pods["bee"]])
    assert scene.runs("zoo", 4) == rack(0)
