"""Nodes, and following objects, on a real control plane. Racks have 5 nodes: a slice of 4, and one to spare."""

import threading
from functools import partial

from support import devices
from support.devices import DRA, bare_node
from support.kubernetes import BLOCK, KUEUE, RACK, node, template
from support.programs import eventually
from support.scene import PODS, rack

from rackfit.cluster import load
from rackfit.cluster.tenants import Tenant
from rackfit.service.kube.api import Api
from rackfit.service.kube.fleet import Fleet
from rackfit.service.kube.fleet.nodes import slim_node
from rackfit.service.kube.informer import Informer

ULTRASERVER = "topology.k8s.aws/ultraserver-id"
ONE_RACK = {f"{KUEUE}podset-required-topology": RACK}


def test_cliques_split_a_rack_and_no_node_moves_under_a_running_gang(scene):
    scene.start(1)
    scene.stop_controller()
    scene.plane.kubectl("label", "nodes", "--all", f"{ULTRASERVER}=r0", "topology.kubernetes.io/zone=z")
    scene.start_controller()  # the server has no level for the zone, and goes on without
    scene.group("steady", 4)
    assert scene.runs("steady", 4) == rack(0)
    before = scene.client.job("kube/default/group/steady")
    scene.plane.kubectl("label", "nodes", "--overwrite", "r0n3", "r0n4", f"{RACK}=x.1")
    eventually(lambda: scene.racks() == {"r0": rack(0), "x.1": ["r0n4"]} and scene.health() == {"r0n3": "drained"})
    assert scene.client.job(before.id).generation == before.generation and scene.nodes("steady") == rack(0)
    scene.delete("steady")
    eventually(lambda: scene.racks() == {"r0": rack(0, range(3)), "x.1": rack(0, [3, 4])} and not scene.health())
    scene.group("wide", 3, {f"{KUEUE}podset-required-topology": ULTRASERVER})
    scene.group("narrow", 2, ONE_RACK)
    assert scene.runs("narrow", 2) == rack(0, [0, 1]) and scene.is_gated("wide")


def test_the_controller_and_the_file_reader_judge_nodes_alike(scene, write):
    scene.start(1)
    sliced = node("sliced", "r0", "b0")
    sliced["metadata"]["labels"]["nvidia.com/gpu.sharing-strategy"] = "time-slicing"
    scene.plane.create("/api/v1/nodes", [sliced])
    for name, gpus in (("r0n0", "3"), ("r0n1", "0")):
        scene.api.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"allocatable": {"nvidia.com/gpu": gpus}}})
    scene.plane.kubectl("taint", "node", "r0n2", "aws-node-termination-handler/spot-itn=x:NoSchedule")
    eventually(lambda: scene.health() == {"r0n0": "down", "r0n1": "drained", "r0n2": "drained"})
    assert "shares of GPUs" in scene.note("sliced", "LeftOut") and scene.racks() == {"r0": rack(0, range(5))}
    warnings = []
    saved = load(write(scene.plane.kubectl("get", "nodes", "--output=yaml")), warn=warnings.append)
    assert saved.health.tolist() == scene.client.snapshot().health.tolist()
    assert len(warnings) == 1 and "node sliced has shares of GPUs" in warnings[0]


def test_nodes_are_mirrored_with_their_health_taints_and_other_pods(scene):
    scene.start(3)
    scene.plane.create("/api/v1/nodes", [node("bare", "", "b0"), node("r3n0", "r3", "b1")])
    scene.plane.kubectl("cordon", "r0n0")
    scene.set_ready("r0n1", False)
    scene.api.call("DELETE", "/api/v1/nodes/r0n4")
    other = {
        "metadata": {"name": "other"},
        "spec": template("", 1, gpus=1, nodeName="r0n2")["spec"] | {"schedulingGates": []},
    }
    scene.plane.create(PODS, [other])
    scene.plane.kubectl("taint", "nodes", "--selector", f"{RACK}=r1", "team=vision:NoSchedule")
    eventually(lambda: scene.health() == {"r0n0": "drained", "r0n1": "down"})
    eventually(lambda: scene.client.nodes("r0n2")[0].used == {"cpu": "1", "gpus": "1", "pods": "1"})
    assert f"no label {RACK}" in scene.note("bare", "LeftOut")
    names = scene.client.snapshot().topology.all_names()
    assert "r3n0" in names and not {"bare", "r0n4"} & set(names)
    scene.group("plain", 4)
    assert scene.runs("plain", 4) == rack(2)
    scene.group("second", 4, nodeSelector={BLOCK: "b0"})
    scene.note("second-0", "Waiting")
    scene.group("tolerant", 2, ONE_RACK, tolerations=[{"key": "team", "value": "vision"}])
    assert scene.runs("tolerant", 2) == rack(1, [0, 1])
    scene.delete("tolerant")
    scene.plane.kubectl("taint", "nodes", "--selector", f"{RACK}=r1", "team-")
    assert scene.runs("second", 4) == rack(1)


def run_foreign(scene, name, on, **more):
    spec = template("", 1, nodeSelector={"kubernetes.io/hostname": on}, **more)["spec"] | {"schedulingGates": []}
    scene.plane.create(PODS, [{"metadata": {"name": name}, "spec": spec}])


def used(scene, resource):
    return {one.name: one.used[resource] for one in scene.client.nodes() if resource in one.used}


def test_gangs_fit_beside_other_pods_by_gpus_and_cpu_and_pods_without_gpus_use_cpu_nodes(scene):
    scene.start(1)
    scene.plane.create("/api/v1/nodes", [bare_node("cpu0", cpu="96")])
    run_foreign(scene, "notebook", "r0n0", gpus=1)
    run_foreign(scene, "cache", "r0n1", gpus=0, cpu=60)
    eventually(lambda: used(scene, "cpu") == {"r0n0": "1", "r0n1": "60"})
    scene.group("router", 1, gpus=0, cpu=80)
    scene.group("whole", 2, cpu=8)
    assert scene.runs("router", 1) == ["cpu0"] and scene.runs("whole", 2) == rack(0, [2, 3])
    scene.group("three", 1, gpus=3)
    assert scene.runs("three", 1) == ["r0n0"]
    scene.group("hungry", 1, cpu=8, nodeSelector={"kubernetes.io/hostname": "r0n1"})
    scene.note("hungry-0", "Waiting")
    scene.api.call("DELETE", f"{PODS}/cache")
    assert scene.runs("hungry", 1) == ["r0n1"]


def test_kube_scheduler_allocates_the_gpus_that_rackfit_has_counted_in_resource_slices(scene, request):
    namespaced = f"{DRA}/namespaces/default"
    for path in (f"{DRA}/resourceslices", f"{DRA}/deviceclasses", f"{namespaced}/resourceclaimtemplates"):
        request.addfinalizer(partial(scene.api.call, "DELETE", path))
    scene.start(1)
    products = dict.fromkeys(rack(1, range(4)), "NVIDIA GB200") | dict.fromkeys(rack(2, range(2)), "NVIDIA GB300")
    slices = [devices.resource_slice(name, devices.gpus(product=product)) for name, product in products.items()]
    scene.plane.create(f"{DRA}/deviceclasses", devices.classes())
    scene.plane.create(f"{DRA}/resourceslices", slices)
    scene.plane.create("/api/v1/nodes", [bare_node(name, name[:2], "b1") for name in products])
    newer = f"{devices.attribute('productName')} == 'NVIDIA GB300'"
    unread = f"{devices.attribute('productName')}.endsWith('200')"
    asked = {"one": (1,), "three": (3,), "newer": (4, newer), "unread": (1, unread)}
    templates = {name: devices.claim_template(name, devices.request(*one)) for name, one in asked.items()}
    scene.plane.create(f"{namespaced}/resourceclaimtemplates", [templates[name] for name in ("one", "newer", "unread")])

    run_foreign(scene, "notebook", "r1n1", gpus=0, **devices.claiming("one"))
    eventually(lambda: used(scene, "gpus") == {"r1n1": "1"})
    scene.group("late", 1, gpus=0, nodeSelector={"kubernetes.io/hostname": "r1n1"}, **devices.claiming("three"))
    assert 'no ResourceClaimTemplate "three"' in scene.note("late-0", "Refused")
    scene.plane.create(f"{namespaced}/resourceclaimtemplates", [templates["three"]])
    assert scene.runs("late", 1) == ["r1n1"]
    scene.group("newer", 1, gpus=0, **devices.claiming("newer"))
    assert scene.runs("newer", 1) == ["r2n0"]
    scene.group("unread", 2, ONE_RACK, gpus=0, **devices.claiming("unread"))
    assert scene.runs("unread", 2) == rack(1, [0, 2]) and "endsWith" in scene.note("unread", "WholeNode")
    scene.group("plugin", 1)
    assert scene.runs("plugin", 1) == ["r0n0"] and used(scene, "gpus") == {"r1n1": "1"}
    claims = scene.api.call("GET", f"{namespaced}/resourceclaims")["items"]
    assert sorted(len(one["status"]["allocation"]["devices"]["results"]) for one in claims) == [1, 1, 1, 3, 4]


def test_tenants_and_maintenance_come_from_annotations_and_go_with_them_even_across_a_restart(scene):
    def tenants():
        return {name: one for name, one in scene.client.snapshot().settings.tenants.items() if "/" not in name}

    def annotate(kind, name, *annotations):
        scene.plane.kubectl("annotate", "--overwrite", kind, name, *(f"rackfit/{one}" for one in annotations))

    scene.start(2)
    scene.client.update_settings(tenants={"company": {"quota_gpus": 40}})
    scene.plane.kubectl("label", "namespace", "default", "rackfit/tenant=vision")
    annotate("namespace", "kube-public", "quota-gpus=lots")
    annotate("namespace", "default", "parent=company", "limit-gpus=16")
    annotate("node", "r1n4", "maintenance-start=tomorrow", "maintenance-end=2100-01-01")
    for name in ("r0n0", "r0n1"):
        annotate("node", name, "maintenance-start=2020-01-01T08:00Z", "maintenance-end=2100-01-01")
    eventually(lambda: [one.id for one in scene.client.reservations()] == ["kube/r0n0", "kube/r0n1"])
    assert tenants() == {"company": Tenant(quota_gpus=40), "vision": Tenant(parent="company", limit_gpus=16)}
    assert "must be a whole number" in scene.note("kube-public", "Refused")
    assert '"tomorrow"' in scene.note("r1n4", "Refused")
    scene.stateful_set("train", 4)
    assert scene.runs("train", 4) == rack(1) and scene.client.jobs()[0].tenant == "vision"
    scene.group("over", 1)
    assert "limit" in scene.note("over-0", "Waiting")
    annotate("node", "r1n1", "maintenance-start=2020-01-01", "maintenance-end=2100-01-01")
    assert "reserved" in scene.note("train-1", "Evicting")
    scene.stop_controller()
    annotate("node", "r1n1", "maintenance-start-", "maintenance-end-")
    annotate("namespace", "kube-public", "quota-gpus-")
    annotate("namespace", "default", "parent-", "limit-gpus-")
    annotate("node", "r0n0", "maintenance-start-", "maintenance-end-")
    scene.plane.kubectl("label", "namespace", "default", "rackfit/tenant-")
    scene.start_controller()
    eventually(lambda: list(tenants()) == ["company"])
    assert [one.id for one in scene.client.reservations()] == ["kube/r0n1"]


def test_a_kind_that_is_missing_or_forbidden_is_empty_until_it_comes_and_an_odd_object_is_skipped(scene):
    path, sizes, stopped = "/apis/example.com/v1/widgets", {}, threading.Event()
    forbidden = Informer(Api(scene.plane.controller_kubeconfig), "/api/v1/secrets", len, sizes.update, optional=True)
    forbidden.list()
    informer = Informer(scene.api, path, lambda one: int(one["spec"]["size"]), sizes.__setitem__, optional=True)
    informer.list()
    assert "ClusterRole" in forbidden.missing and "no such kind" in informer.missing
    threading.Thread(target=informer.follow, args=[stopped], daemon=True).start()
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "example.com", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    scene.plane.create(definitions, [{"metadata": {"name": "widgets.example.com"}, "spec": spec}])
    eventually(lambda: informer.nudge() or not informer.missing)
    for name, size in (("odd", "large"), ("plain", 0)):
        widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": size}}
        scene.plane.create(path, [widget])
    eventually(lambda: list(sizes.values()) == [0])
    scene.api.call("DELETE", f"{definitions}/widgets.example.com")
    eventually(lambda: informer.missing and list(sizes.values()) == [None])
    stopped.set()


def test_objects_that_may_no_longer_be_read_are_known_to_be_missing_before_they_go(plane):
    causes = []
    informer = Informer(plane.api, "/api/v1/services", len, lambda *_: causes.append(informer.missing), optional=True)
    informer.list()
    informer._api = Api(plane.controller_kubeconfig)
    informer.list()
    assert len(causes) == 2 and not causes[0] and "ClusterRole" in causes[1]


def test_lists_are_read_in_pages_and_again_when_a_watch_expires(scene):
    scene.plane.add_racks(1, 7)
    fleet, stopped = Fleet(list, list), threading.Event()
    informer = Informer(scene.api, "/api/v1/nodes", slim_node, fleet.put_node, page=2)
    informer.list()
    assert sorted(fleet.nodes) == rack(0, range(7))
    scene.api.call("DELETE", "/api/v1/nodes/r0n6")
    informer._version = "1"  # from before the API server's cache began
    threading.Thread(target=informer.follow, args=[stopped], daemon=True).start()
    eventually(lambda: informer._version not in ("1", None) and sorted(fleet.nodes) == rack(0, range(6)))
    stopped.set()
