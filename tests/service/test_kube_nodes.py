"""A node's health and its whole GPUs, as the file reader and the controller both see them."""

import json
import random

import pytest
from support.kubernetes import BLOCK, RACK, node

from rackfit.cluster import load
from rackfit.cluster.formats.node_paths import find_paths
from rackfit.cluster.formats.node_status import Health
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.service.kube.fleet.claims import GpuNeed
from rackfit.service.kube.fleet.layout import Layout, levels_of
from rackfit.service.kube.fleet.nodes import slim_node
from rackfit.service.kube.fleet.suits import needs_from, suits

GPU = "nvidia.com/gpu"
EIGHT = {GPU: "8"}


def odd_node(capacity=EIGHT, allocatable=None, *, labels=None, ready="True", metadata=None, **spec):
    item = node("odd", "r0", "b0")
    item["metadata"] |= {"uid": "1", "labels": item["metadata"]["labels"] | (labels or {}), **(metadata or {})}
    conditions = [{"type": "Ready", "status": ready}] if ready else []
    status = {"capacity": capacity, "allocatable": allocatable or capacity, "conditions": conditions}
    return item | {"spec": spec, "status": status}


def tainted(key, effect="NoSchedule"):
    return odd_node(taints=[{"key": key, "effect": effect}])


def read(write, item):
    warnings = []
    document = snapshot_of(load(write({"items": [node("plain", "r1", "b0"), item]}), warn=warnings.append))
    gpus = {entry["names"]: entry.get("gpus", document["gpus_per_node"]) for entry in document["nodes"]}
    return document, gpus, " ".join(warnings)


@pytest.mark.parametrize(
    ("item", "health"),
    [
        (odd_node(), Health.UP),
        (odd_node(ready="Unknown"), Health.DOWN),
        (odd_node(ready=None), Health.DOWN),
        (odd_node(EIGHT, {GPU: "5"}), Health.DOWN),
        (odd_node(EIGHT, {GPU: "5"}, unschedulable=True), Health.DOWN),
        (odd_node(EIGHT, {GPU: "0"}), Health.DRAINED),
        (odd_node({GPU: "0"}, labels={f"{GPU}.count": "8"}), Health.DRAINED),
        (odd_node({}, labels={f"{GPU}.count": "8"}), Health.UP),
        (odd_node(unschedulable=True), Health.DRAINED),
        (odd_node(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}), Health.DRAINED),
        (tainted("ToBeDeletedByClusterAutoscaler"), Health.DRAINED),
        (tainted("karpenter.sh/disrupted"), Health.DRAINED),
        (tainted("cloud.google.com/impending-node-termination"), Health.DRAINED),
        (tainted("aws-node-termination-handler/spot-itn", "NoExecute"), Health.DRAINED),
        (tainted("node.kubernetes.io/disk-pressure"), Health.DRAINED),
        (tainted("karpenter.sh/disrupted", "PreferNoSchedule"), Health.UP),
        (tainted(GPU), Health.UP),
    ],
)
def test_health(write, item, health):
    document, gpus, _ = read(write, item)
    assert (document.get("down") == "odd") == (health is Health.DOWN)
    assert (document.get("drained") == "odd") == (health is Health.DRAINED)
    assert slim_node(item).status.health is health
    assert gpus["odd"] == slim_node(item).gpus == 8


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (odd_node({GPU: "56"}, labels={f"{GPU}.product": "H100-MIG-1g.10gb", f"{GPU}.count": "56"}), "MIG"),
        (odd_node(labels={"nvidia.com/mig.config": "all-3g.40gb"}), "MIG"),
        (odd_node(labels={"cloud.google.com/gke-gpu-partition-size": "1g.5gb"}), "MIG"),
        (odd_node({"nvidia.com/mig-1g.10gb": "56"}, labels={f"{GPU}.count": "8"}), "MIG"),
        (odd_node({GPU: "0", "nvidia.com/mig-1g.10gb": "56"}, labels={f"{GPU}.count": "8"}), "MIG"),
        (odd_node(labels={f"{GPU}.product": "H100-SHARED"}), "shares"),
        (odd_node({GPU: "80"}, labels={f"{GPU}.replicas": "10"}), "shares"),
        (odd_node(labels={f"{GPU}.sharing-strategy": "mps"}), "shares"),
        (odd_node(labels={"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}), "shares"),
        (odd_node({f"{GPU}.shared": "32"}, labels={f"{GPU}.count": "8", f"{GPU}.replicas": "4"}), "shares"),
        (odd_node(labels={f"{GPU}.count": "2"}), "shares"),
        (odd_node(metadata={"annotations": {"hami.io/node-nvidia-register": "[]"}}), "shares"),
        (odd_node(labels={"nvidia.com/vgpu.present": "true"}), "virtual GPUs"),
    ],
)
def test_parts_of_gpus_are_not_taken_for_whole_ones(write, item, cause):
    _, gpus, warnings = read(write, item)
    assert gpus == {"plain": 4} and f"left out: node odd has {cause}" in warnings
    assert slim_node(item).gpus == 0 and slim_node(item).status.unfit.startswith(cause)


@pytest.mark.parametrize(
    ("capacity", "labels"),
    [
        ({GPU: "6", "nvidia.com/mig-1g.10gb": "14"}, {f"{GPU}.count": "8", "nvidia.com/mig.config": "custom"}),
        ({GPU: "6", f"{GPU}.shared": "8"}, {f"{GPU}.count": "8", f"{GPU}.replicas": "4"}),
        ({GPU: "6"}, {"nvidia.com/mig.config": "all-1g.10gb", "nvidia.com/mig.config.state": "failed"}),
        (
            {GPU: "6", "nvidia.com/mig-1g.10gb": "0", f"{GPU}.shared": "0"},
            {
                f"{GPU}.count": "6",
                f"{GPU}.replicas": "1",
                f"{GPU}.sharing-strategy": "none",
                "nvidia.com/mig.strategy": "single",
                "nvidia.com/mig.config": "all-disabled",
                "nvidia.com/vgpu.present": "false",
            },
        ),
    ],
)
def test_whole_gpus_beside_parts_still_count(write, capacity, labels):
    item = odd_node(capacity, labels=labels)
    document, gpus, warnings = read(write, item)
    assert (gpus["odd"], warnings, document.get("down")) == (6, "", None)
    assert (slim_node(item).gpus, slim_node(item).status.health) == (6, Health.UP)


@pytest.mark.parametrize(("rack", "levels"), [("r0", {"rack": RACK}), ("b0", {"spine": BLOCK, "rack": RACK})])
def test_a_level_that_the_server_lacks_is_dropped_unless_the_servers_racks_are_its_domains(write, rack, levels):
    cluster = load(write({"nodes": [{"names": "odd", "path": [rack]}]}))
    assert levels_of([slim_node(odd_node())], None, cluster) == levels


def requiring(*terms):
    return {"terms": terms}


@pytest.mark.parametrize(
    ("spec", "taint", "suited"),
    [
        ({"nodeSelector": {RACK: "8"}}, None, False),
        (requiring({"matchExpressions": [{"key": RACK, "operator": "Gt", "values": ["6"]}]}), None, True),
        (requiring({"matchExpressions": [{"key": BLOCK, "operator": "Lt", "values": ["6"]}]}), None, False),
        (requiring({"matchExpressions": [{"key": "absent", "operator": "NotIn", "values": ["x"]}]}), None, True),
        (
            requiring({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["other"]}]}, {}),
            None,
            False,
        ),
        ({}, "NoSchedule", False),
        ({}, "PreferNoSchedule", True),
        ({"tolerations": [{"operator": "Exists"}]}, "NoExecute", True),
        ({"tolerations": [{"key": "team", "value": "b"}]}, "NoSchedule", False),
        ({"tolerations": [{"key": "team", "value": "a", "effect": "NoSchedule"}]}, "NoExecute", False),
    ],
)
def test_which_nodes_suit(spec, taint, suited):
    taints = [{"key": "team", "value": "a", "effect": taint}] if taint else []
    terms = spec.get("terms", [])
    needs = json.dumps([spec.get("nodeSelector", {}), terms, spec.get("tolerations", [])])
    assert suits(slim_node(odd_node(labels={RACK: "7"}, taints=taints)), needs_from(needs, GpuNeed(0))) == suited


def test_paths_worked_out_near_each_change_are_those_of_the_whole_cluster():
    rng, keys = random.Random(0), [BLOCK, "cabinet"]
    values = {
        BLOCK: ["b0", "b0", "b1", "unknown"],
        "cabinet": [*"abcdefgh", "c0", "unknown", ""],
        RACK: [*(f"c{n}" for n in range(12)), "", ""],
        f"{GPU}.product": ["GB200", "GB200", "H100"],
    }
    layout, nodes, worked_out = Layout(keys), {}, 0
    for _ in range(600):
        changed = {}
        for name in rng.sample("nopqrstuvwxy", rng.randint(1, 2)):
            labels = {key: rng.choice(some) for key, some in values.items()}
            changed[name] = slim_node(odd_node(labels=labels, metadata={"name": name})) if rng.random() < 0.9 else None
        worked_out += len(layout.update(changed, lambda name: None))
        nodes |= changed
        whole = find_paths({name: one.labels for name, one in nodes.items() if one}, keys)
        assert (layout.paths, layout.left_out) == (whole.of_node, whole.left_out)
    assert worked_out < 600 * 9
