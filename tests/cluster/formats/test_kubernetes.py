import json

import pytest
import yaml

from rackfit.cluster import InputError, Job, load
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import Engine

CLIQUE = "nvidia.com/gpu.clique"
ULTRASERVER = "topology.k8s.aws/ultraserver-id"
OCI_BLOCK, OCI_FABRIC = "oci.oraclecloud.com/rdma.local_block_id", "oci.oraclecloud.com/host.gpu_memory_fabric_id"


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
        ([f"backend.coreweave.cloud/{k}" for k in ("fabric", "superpod", "leafgroup")], "fabric superpod rack"),
        (["backend.coreweave.cloud/leafgroup", "ds.coreweave.com/nvlink.domain"], "leafgroup rack"),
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


def racks_of(document):
    racks = {}
    for entry in document["nodes"]:
        racks.setdefault("/".join(entry["path"]), []).append(entry["names"])
    return {path: ",".join(names) for path, names in racks.items()}


@pytest.mark.parametrize(
    ("label", "levels"),
    [
        (ULTRASERVER, None),
        (OCI_FABRIC, None),
        ("accelerator.topograph.run/domain", None),
        ("ds.coreweave.com/nvlink.domain", None),
        ("cloud.google.com/gce-topology-subblock", None),
        ("my/rack", ["rack=my/rack"]),
    ],
)
def test_cliques_overrule_a_coarser_label(write, label, levels):
    places = ["u1 x.0", "u1 x.0", "u1 x.1", "u1 x.1", "u2 y.0", "u2 y.0"]
    nodes = [node(f"n{i}", dict(zip((label, CLIQUE), place.split(), strict=True))) for i, place in enumerate(places)]
    document, warnings = read(write, *nodes, levels=levels)
    assert document["levels"] == ["rack"]
    assert racks_of(document) == {"x.0": "n[0-1]", "x.1": "n[2-3]", "u2": "n[4-5]"}
    assert f'{label} is coarser than {CLIQUE} in "u1"' in warnings


def test_a_label_that_is_finer_than_the_clique_stays(write):
    document, warnings = read(write, *(node(f"n{i}", {ULTRASERVER: f"u{i}", CLIQUE: "x.0"}) for i in range(2)))
    assert (racks_of(document), warnings) == ({"u0": "n0", "u1": "n1"}, "")


def test_a_node_without_a_clique_shares_no_rack_with_its_like_that_have_one(write):
    document, warnings = read(
        write,
        node("a", {ULTRASERVER: "u1", CLIQUE: "x.0"}),
        node("b", {ULTRASERVER: "u1"}),
        node("c", {ULTRASERVER: "u2"}),
    )
    assert racks_of(document) == {"u1": "a", "u2": "c"}
    assert f"node b has no label {CLIQUE}" in warnings


def test_placeholders_put_no_nodes_together(write):
    unknown = {OCI_BLOCK: "no-imds-data", OCI_FABRIC: "no-imds-data"}
    document, warnings = read(
        write,
        node("n0", {OCI_BLOCK: "b", OCI_FABRIC: "f", CLIQUE: "x.0"}),
        node("n1", unknown | {CLIQUE: "x.0"}),
        node("n2", unknown | {CLIQUE: "y.0"}),
        node("n3", {OCI_BLOCK: "b", OCI_FABRIC: "Unknown", CLIQUE: "z.0"}),
        node("n4", unknown),
    )
    assert racks_of(document) == {"b/f": "n0,n1", "y.0/y.0": "n2", "b/z.0": "n3"}
    assert f'node n4 has the placeholder "no-imds-data" for {OCI_FABRIC}' in warnings


def test_an_nvlink_label_that_is_only_ever_a_placeholder_is_no_level(write):
    document, _ = read(write, *(node(f"n{i}", {OCI_BLOCK: f"b{i}", OCI_FABRIC: "no-imds-data"}) for i in range(2)))
    assert racks_of(document) == {"b0": "n0", "b1": "n1"}


def test_coreweave_nodes_on_infiniband_and_on_roce_are_one_cluster(write):
    backend, ib = "backend.coreweave.cloud/leafgroup", "ib.coreweave.cloud/leafgroup"
    document, _ = read(write, node("a", {backend: "l0", ib: "l0"}), node("b", {backend: "l1"}))
    assert racks_of(document) == {"l0": "a", "l1": "b"}


def test_a_gpu_type_may_be_all_digits(write):
    nodes = [node(name, {CLIQUE: "c", "nvidia.com/gpu.product": kind}) for name, kind in (("a", 3090), ("b", 4090))]
    for text in (json.dumps(nodes), yaml.dump(nodes)):
        state = Engine(load(write(text))).place(Job(id="j", nodes=1, gpu_type="4090"))
        assert list(state.slices[0].nodes) == ["b"]


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (node("odd", {CLIQUE: "c"}, gpus="1k"), 'node odd has "1k" for its count'),
        (node("odd", {CLIQUE: "c"}, gpus="-1"), 'node odd has "-1" for its count'),
        (node("odd", {CLIQUE: "c"}, gpus="80"), "node odd has over 64 GPUs"),
        (node("odd", {CLIQUE: "c" * 300}), "at most 253"),
        (node("odd", {CLIQUE: "c", "<<": "x"}), "not allowed as a name"),
        (node("odd", {CLIQUE: ["c"]}), "node 2 in the file: metadata.labels"),
        (node("odd", {CLIQUE: "c"}, unschedulable="perhaps"), "node 2 in the file: spec.unschedulable"),
        (node("odd one", {CLIQUE: "c"}), "node 2 in the file"),
        (node("n[1", {CLIQUE: "c"}), "node 2 in the file"),
        (node("a", {CLIQUE: "d"}), 'an earlier node is named "a" too'),
        ({"metadata": {}}, "name is missing"),
        (None, "node 2 in the file"),
    ],
)
def test_an_odd_node_is_left_out_with_a_warning(write, odd, cause):
    document, warnings = read(write, node("a", {CLIQUE: "c"}), odd, node("b", {CLIQUE: "c"}))
    assert racks_of(document) == {"c": "a,b"}
    assert warnings.count("left out: ") == 1 and cause in warnings


def test_a_node_without_conditions_is_down_unless_the_file_says_of_none_that_it_is_ready(write):
    silent = node("silent", {CLIQUE: "c"}) | {"status": {"allocatable": {"nvidia.com/gpu": "4"}}}
    assert read(write, silent, node("a", {CLIQUE: "c"}))[0]["down"] == "silent"
    assert read(write, silent, node("a", {CLIQUE: "c"}, ready="False"))[0]["down"] == "a"


def offering(name, labels, allocatable, **spec):
    made = node(name, labels, gpus=None, **spec)
    made["status"]["allocatable"] = allocatable
    return made


def test_what_is_allocatable_is_a_nodes_resources(write):
    offered = {"cpu": "143500m", "memory": "943718400Ki", "pods": "0", "hugepages-1Gi": "0", "vpc.amazonaws.com/efa": 4}
    document, warnings = read(write, offering("a", {CLIQUE: "c"}, offered | {"nvidia.com/gpu": "4", "odd": "4GB"}))
    wanted = {"cpu": "143500m", "memory": "900Gi", "pods": 0, "vpc.amazonaws.com/efa": 4}
    assert document["nodes"][0]["resources"] == wanted
    assert 'a resource of "a" is left out: allocatable: "odd" must be a number' in warnings


def test_too_many_resources_cost_the_rarest_and_no_node(write):
    many = {f"a/{i:02}": "1" for i in range(70)} | {"cpu": "1", "nvidia.com/gpu": "4"}
    document, warnings = read(write, offering("a", {CLIQUE: "c"}, many))
    assert len(document["nodes"][0]["resources"]) == 64 and "cpu" in document["nodes"][0]["resources"]
    assert 'the rarest are left out: "a/63, ' in warnings


def test_nodes_with_no_gpus_are_kept_where_any_pod_may_run_and_change_nothing_for_the_others(write):
    zone, cpu = "topology.kubernetes.io/zone", {"cpu": "8"}
    gpu_nodes = [node(f"g{i}", {zone: "z", ULTRASERVER: "c"}) for i in range(2)]
    others = [
        offering("alone", {zone: "z", "node.kubernetes.io/instance-type": "m5"}, cpu | {"nvidia.com/gpu": "0"}),
        offering("racked", {zone: "z", ULTRASERVER: "c"}, cpu, unschedulable=True),
        offering("nowhere", {"topology.k8s.aws/network-node-layer-1": "l"}, cpu),
        offering(
            "master", {zone: "z"}, cpu, taints=[{"key": "node-role.kubernetes.io/master", "effect": "NoSchedule"}]
        ),
        offering("starting", {zone: "z", "nvidia.com/gpu.present": "true"}, cpu | {"nvidia.com/gpu": "0"}),
    ]
    document, warnings = read(write, *gpu_nodes, *others)
    assert racks_of(document) == {"z/alone": "alone", "z/c": "g[0-1],racked"}
    assert [(entry.get("gpus"), entry.get("gpu_type")) for entry in document["nodes"][::2]] == [(0, None)] * 2
    assert (document["levels"], document["slice"], document["drained"]) == (["zone", "rack"], 2, "racked")
    for left_out in (f"nowhere has no GPUs, and no label {zone}", "master has no GPUs, and the taint", "starting has"):
        assert left_out in warnings
    with pytest.raises(InputError, match="no node can be used: .* no GPUs"):
        read(write, *others)
