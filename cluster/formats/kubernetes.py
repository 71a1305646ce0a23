"""What `kubectl get nodes` prints as JSON or YAML: a list, or separate documents."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Required

from typing_extensions import TypedDict

from rackfit.cluster import checks, hostlist, new_input
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.formats.node_labels import find_levels, is_known, named_levels
from rackfit.cluster.formats.node_paths import Path, find_paths
from rackfit.cluster.formats.node_resources import read_resources
from rackfit.cluster.formats.node_status import (
    GPU,
    Health,
    NodeStatus,
    gpu_type_of,
    has_gpu_labels,
    is_closing_taint,
    status_of,
)
from rackfit.cluster.formats.schema import Text, validated
from rackfit.cluster.formats.switches import Warn
from rackfit.cluster.settings import DEFAULT_GPUS_PER_NODE


class _Metadata(TypedDict, total=False):
    name: Required[str]
    labels: dict[str, Text]
    annotations: dict[str, Any]
    deletionTimestamp: Text


class _Condition(TypedDict, total=False):
    type: str
    status: str


class _Status(TypedDict, total=False):
    allocatable: dict[str, Text]
    capacity: dict[str, Text]
    conditions: list[_Condition]


class _Taint(TypedDict, total=False):
    key: Required[str]
    effect: str


class _Spec(TypedDict, total=False):
    unschedulable: bool
    taints: list[_Taint]


class _Node(TypedDict, total=False):
    metadata: Required[_Metadata]
    spec: _Spec
    status: _Status


def is_kubernetes(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and bool(first.keys() & {"apiVersion", "kind", "items", "metadata"})


def read_nodes(documents: list[Any], levels: Sequence[str] | None, warn: Warn) -> dict[str, Any]:
    """A snapshot document. `levels` are label keys from the top, each perhaps written `name=key`."""
    nodes = _well_formed(_items(documents, warn), warn)
    statuses = _statuses(nodes)
    labels = {name: node["metadata"].get("labels", {}) for name, node in nodes.items()}
    without_gpus = _without_whole_gpus(statuses, labels)
    cpu_nodes = {name: nodes[name] for name in without_gpus if _is_cpu_node(nodes[name], statuses[name])}
    if len(without_gpus) < len(labels):  # or else the file is refused, for all these causes
        for name in cpu_nodes:  # set aside, so that they have no say in the levels or the racks of the others
            del labels[name], without_gpus[name]
    _leave_out(labels, without_gpus, warn)
    keys = named_levels(levels, list(labels.values())) if levels else find_levels(list(labels.values()), warn)
    paths, without_path, warnings = find_paths(labels, list(keys.values()))
    _leave_out(labels, without_path, warn)
    for warning in warnings:
        warn(warning)
    counts = [gpus for name in labels if (gpus := statuses[name].gpus)]
    usual = max(sorted(set(counts)), key=counts.count, default=DEFAULT_GPUS_PER_NODE)
    if uncounted := [name for name in labels if not statuses[name].gpus]:
        warn(f"{_listed(uncounted)} no count of {GPU}; taking {usual} GPUs each")
    gpus_of = {name: statuses[name].gpus or usual for name in labels}
    labels |= {name: node["metadata"].get("labels", {}) for name, node in cpu_nodes.items()}
    cpu_paths, unusable = _paths_of_cpu_nodes(cpu_nodes, list(keys.values()))
    _leave_out(labels, unusable, warn)
    paths |= cpu_paths
    statuses |= {name: statuses[name]._replace(working_gpus=None) for name in cpu_nodes}  # it is no fault to have none
    resources = read_resources({name: _offered(nodes[name]) for name in labels}, warn)
    return {
        "levels": list(keys),
        "gpus_per_node": usual,
        "nodes": [
            {
                "names": name,
                "path": list(paths[name]),
                "gpus": gpus_of.get(name, 0),
                "gpu_type": gpu_type_of(labels[name]) if name in gpus_of else "",
                "labels": labels[name],
                "resources": resources[name],
            }
            for name in labels
        ],
        "down": [name for name in labels if statuses[name].health is Health.DOWN],
        "drained": [name for name in labels if statuses[name].health is Health.DRAINED],
    }


def _items(documents: list[Any], warn: Warn) -> list[Any]:
    items = []
    for document in documents:
        inner = document.get("items", [document]) if isinstance(document, dict) else document
        items += inner if isinstance(inner, list) else [inner] * (inner is not None)
    kinds = [str(item.get("kind") or "Node") if isinstance(item, dict) else "Node" for item in items]
    if others := sorted({kind for kind in kinds if kind.strip().lower() != "node"}):
        warn(f"left out: objects of kind {', '.join(map(quote, others))}")
    return [item for item, kind in zip(items, kinds, strict=True) if kind not in others]


def _well_formed(items: list[Any], warn: Warn) -> dict[str, _Node]:
    """The nodes that can be read, by name. Each of the others draws a warning."""
    nodes: dict[str, _Node] = {}
    faults = []
    for number, item in enumerate(items, 1):
        try:
            node = _checked(item)
            name = node["metadata"]["name"]
            if name in nodes:
                raise InputError(f"an earlier node is named {quote(name)} too")
            nodes[name] = node
        except InputError as error:
            faults.append(f"node {number} in the file: {error}")
    if not nodes:
        raise InputError(
            faults[0] if faults else "there are no Node objects. Use the output of: kubectl get nodes -o json"
        )
    for fault in faults:
        warn(f"left out: {fault}")
    return nodes


def _checked(item: Any) -> _Node:
    node = validated(_Node, item)
    name, labels = checks.name("its name", node["metadata"]["name"]), node["metadata"].get("labels", {})
    if hostlist.expand(name, 1) != [name]:
        raise InputError(f"{quote(name)} is not the name of one node")
    new_input.check_node_labels(labels)
    for key, value in labels.items():
        checks.text(f"the label {key}", value)
    return node


def _statuses(nodes: dict[str, _Node]) -> dict[str, NodeStatus]:
    """Where no node says that it is Ready, the file was trimmed or typed, and one without conditions is taken to be."""
    statuses = {name: status_of(node) for name, node in nodes.items()}
    if not any(status.ready for status in statuses.values()):
        for name, node in nodes.items():
            if not node.get("status", {}).get("conditions"):
                statuses[name] = statuses[name]._replace(ready=True)
    return statuses


def _without_whole_gpus(statuses: dict[str, NodeStatus], labels: dict[str, dict[str, str]]) -> dict[str, str]:
    """What each such node has instead. Where GPUs are published as ResourceSlices, a node may have no count."""
    none_is_counted = all(status.gpus is None for status in statuses.values())
    causes = {}
    for name, status in statuses.items():
        if status.gpus == 0:
            causes[name] = status.unfit or "no GPUs"
        elif status.gpus is None and not none_is_counted and not has_gpu_labels(labels[name]):
            causes[name] = "no GPUs"
    return causes


def _offered(node: _Node) -> dict[str, str]:
    status = node.get("status", {})
    return status.get("allocatable") or status.get("capacity", {})


def _is_cpu_node(node: _Node, status: NodeStatus) -> bool:
    """Of one without whole GPUs: it has no parts of GPUs either, nor GPUs whose driver has yet to start."""
    return "cpu" in _offered(node) and not status.unfit and not has_gpu_labels(node["metadata"].get("labels", {}))


def _paths_of_cpu_nodes(nodes: dict[str, _Node], keys: list[str]) -> tuple[dict[str, Path], dict[str, str]]:
    """Also what each of the others has instead. Few have an NVLink domain, and one without is a rack of its own."""
    paths, causes = {}, {}
    for name, node in nodes.items():
        values = [node["metadata"].get("labels", {}).get(key, "") for key in keys]
        taints = [
            taint["key"]
            for taint in node.get("spec", {}).get("taints", ())
            if taint.get("effect") != "PreferNoSchedule" and not is_closing_taint(taint["key"])
        ]
        if taints:
            causes[name] = f"no GPUs, and the taint {taints[0]}"
        elif missing := [key for key, value in zip(keys[:-1], values, strict=False) if not is_known(value)]:
            causes[name] = f"no GPUs, and no label {missing[0]}"
        else:
            paths[name] = (*values[:-1], values[-1] if is_known(values[-1]) else name)
    return paths, causes


def _leave_out(labels: dict[str, dict[str, str]], causes: dict[str, str], warn: Warn) -> None:
    """Removes the nodes that have a cause from `labels`, with one warning for each cause."""
    names_by_cause = defaultdict(list)
    for name, cause in causes.items():
        names_by_cause[cause].append(name)
        del labels[name]
    sentences = [f"{_listed(names)} {cause}" for cause, names in names_by_cause.items()]
    if not labels:
        raise InputError(f"no node can be used: {'; '.join(sentences[:3])}")
    for sentence in sentences:
        warn(f"left out: {sentence}")


def _listed(names: list[str]) -> str:
    return (
        f"node {names[0]} has" if len(names) == 1 else f"{len(names):,} nodes, {quote(hostlist.compress(names))}, have"
    )
