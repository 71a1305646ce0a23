import json

import pytest
import yaml

from rackfit.cluster import InputError, load
from rackfit.cluster.formats.snapshot_writer import snapshot_of

CLIQUE = "nvidia.com/gpu.clique"


def node(name, labels, gpus="4", ready="True", **spec):
    status = {
        "allocatable": {"nvidia.com/gpu": gpus} if gpus else {},
        "conditions": [{"type": "Ready", "status": ready}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
        "status": status,
    }


def read(write, *nodes, **options):
    warnings = []
    document = snapshot_of(load(write({"kind": "List", "items": nodes}), warn=warnings.append, **options))
    return document, " ".join(warnings)


@pytest.mark.parametrize(
    ("keys", "levels"),
    [
        ([CLIQUE], "rack"),
        (["topology.kubernetes.io/region", "topology.kubernetes.io/zone", CLIQUE], "region zone rack"),
        (
            ["fabric.topograph.run/tier-1", "fabric.topograph.run/tier-0", "accelerator.topograph.run/domain"],
            "tier-1 tier-0 rack",
        ),
        (["accelerator.topograph.run/domain", "accelerator.topograph.run/sub-domain"], "domain rack"),
        (
            [f"network.topology.nvidia.com/{k}" for k in ("core", "spine", "leaf", "accelerator")],
            "core spine leaf rack",
        ),
        ([f"cloud.google.com/gce-topology-{k}" for k in ("block", "subblock")], "block rack"),
        (
            [*(f"topology.k8s.aws/network-node-layer-{i}" for i in (1, 2)), "topology.k8s.aws/ultraserver-id"],
            "layer-1 layer-2 rack",
        ),
        (
            ["oci.oraclecloud.com/rdma.hpc_island_id", "oci.oraclecloud.com/host.gpu_memory_fabric_id"],
            "hpc_island rack",
        ),
        (
            ["ib.coreweave.cloud/fabric", "ib.coreweave.cloud/superpod", "ds.coreweave.com/nvlink.domain"],
            "fabric superpod rack",
        ),
        ([f"topology.nebius.com/{k}" for k in ("gpu-cluster-id", "tier-1", "tier-0")], "gpu-cluster-id tier-1 rack"),
    ],
)
def test_levels_are_found_from_the_usual_labels(write, keys, levels):
    labels = {key: f"v{i}" for i, key in enumerate(keys)} | {"cloud.google.com/gce-topology-host": "h"}
    document, _ = read(write, node("a", labels))
    assert document["levels"] == levels.split()
    assert document["nodes"][0]["path"] == [f"v{i}" for i in range(len(keys))]


def test_json_and_yaml_lists_and_separate_documents_read_alike(write):
    nodes = [node("007", {CLIQUE: "1e3"}), node("no", {CLIQUE: "1e3"})]
    listed = {"apiVersion": "v1", "items": nodes}
    texts = [
        json.dumps(listed),
        yaml.dump(listed),
        yaml.dump_all(nodes),
        "\n".join(map(json.dumps, nodes)),
        json.dumps(nodes),
    ]
    for text in texts:
        assert [(rack.path, rack.names) for rack in load(write(text)).topology.racks] == [(("1e3",), ("007", "no"))]


def test_health_types_and_counts_are_read(write):
    labels = {CLIQUE: "c", "nvidia.com/gpu.product": "GB200", "node.kubernetes.io/instance-type": "p6e"}
    document, warnings = read(
        write,
        node("a", labels),
        node("b", labels, ready="Unknown"),
        node("c", labels, unschedulable=True),
        node("d", labels, gpus="3"),
        node("cpu", {}, gpus=None),
        node("new", {}),
        {"kind": "Pod"},
    )
    assert [(n["names"], n.get("gpus"), n["gpu_type"]) for n in document["nodes"]] == [
        ("a,b,c", None, "GB200"),
        ("d", 3, "GB200"),
    ]
    assert (document["down"], document["drained"]) == ("b", "c")
    assert 'objects of kind "Pod"' in warnings
    assert "node cpu has no GPUs" in warnings
    assert f"node new has no label {CLIQUE}" in warnings


def test_nodes_without_any_count_get_the_default_and_a_warning(write):
    document, warnings = read(write, node("a", {CLIQUE: "c"}, gpus=None))
    assert document["gpus_per_node"] == 4
    assert "taking 4 GPUs each" in warnings


def test_a_switch_label_that_splits_an_nvlink_domain_is_not_a_level(write):
    leaf = "network.topology.nvidia.com/leaf"
    document, warnings = read(write, node("a", {CLIQUE: "c", leaf: "1"}), node("b", {CLIQUE: "c", leaf: "2"}))
    assert document["levels"] == ["rack"]
    assert f"c spans several values of {leaf}" in warnings


def test_levels_can_be_named(write):
    nodes = [node("a", {"my/pod": "p", "my/rack": "r"})]
    assert read(write, *nodes, levels=["my/pod", "rack=my/rack"])[0]["levels"] == ["my/pod", "rack"]
    with pytest.raises(InputError, match='no node has the label "my/rak". Did you mean "my/rack"'):
        read(write, *nodes, levels=["my/rak"])


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "no Node objects"),
        ([{"metadata": {}}], "node 1 .*name is missing"),
        ([node("a", {}, gpus="many")], "whole number"),
    ],
)
def test_bad_lists_are_refused(write, items, message):
    with pytest.raises(InputError, match=message):
        read(write, *items)
