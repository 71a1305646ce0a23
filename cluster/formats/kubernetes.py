"""What `kubectl get nodes` prints as JSON or YAML: a list, or separate documents."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Required

from typing_extensions import TypedDict

from rackfit.cluster import hostlist
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.formats.node_labels import find_levels
from rackfit.cluster.formats.schema import Text, validated
from rackfit.cluster.formats.switches import Warn

_TYPE_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "gpu.nvidia.com/class",
    "node.kubernetes.io/instance-type",
)
GPU = "nvidia.com/gpu"


class _Metadata(TypedDict, total=False):
    name: Required[str]
    labels: dict[str, Text]


class _Condition(TypedDict, total=False):
    type: str
    status: str


class _Status(TypedDict, total=False):
    allocatable: dict[str, Text]
    capacity: dict[str, Text]
    conditions: list[_Condition]


class _Spec(TypedDict, total=False):
    unschedulable: bool


class _Object(TypedDict, total=False):
    metadata: Required[_Metadata]
    spec: _Spec
    status: _Status


class _Node(NamedTuple):
    name: str
    labels: dict[str, str]
    gpus: int | None
    down: bool
    drained: bool


def is_kubernetes(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and bool(first.keys() & {"apiVersion", "kind", "items", "metadata"})


def read_nodes(documents: list[Any], levels: Sequence[str] | None, warn: Warn) -> dict[str, Any]:
    """A snapshot document. `levels` are label keys from the top, each perhaps written `name=key`."""
    nodes = [_node(i, item) for i, item in enumerate(_items(documents, warn))]
    if not nodes:
        raise InputError("there are no Node objects. Use the output of: kubectl get nodes -o json")
    # Where GPUs are published as ResourceSlices no node has a count, and each is taken to have the default.
    if any(node.gpus for node in nodes):
        bare = [node for node in nodes if not node.gpus and not (node.gpus is None and _has_gpu_labels(node))]
        _leave_out(nodes, bare, "no GPUs", warn)
    labels = [node.labels for node in nodes]
    keys = named_levels(levels, labels) if levels else find_levels(labels, warn)
    for key in keys.values():
        _leave_out(nodes, [node for node in nodes if not node.labels.get(key)], f"no label {key}", warn)
    if not nodes:
        raise InputError(f"no node has all of the labels {', '.join(keys.values())}")
    counts = [node.gpus for node in nodes if node.gpus]
    usual = max(sorted(set(counts)), key=counts.count, default=4)
    if uncounted := [node.name for node in nodes if not node.gpus]:
        warn(f"{_listed(uncounted)} no count of {GPU}; taking {usual} GPUs each")
    return {
        "levels": list(keys),
        "gpus_per_node": usual,
        "nodes": [
            {
                "names": node.name,
                "path": [node.labels[key] for key in keys.values()],
                "gpus": node.gpus or usual,
                "gpu_type": gpu_type_of(node.labels),
                "labels": node.labels,
            }
            for node in nodes
        ],
        "down": [node.name for node in nodes if node.down],
        "drained": [node.name for node in nodes if node.drained],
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


def _node(index: int, item: Any) -> _Node:
    with inside(f"node {index + 1} in the file"):
        try:
            node = validated(_Object, item)
        except InputError as error:
            raise InputError(str(error)) from None
    name, labels, status = node["metadata"]["name"], node["metadata"].get("labels", {}), node.get("status", {})
    allocatable = _count(name, status.get("allocatable", {}).get(GPU))
    gpus = allocatable or _count(name, status.get("capacity", {}).get(GPU) or labels.get("nvidia.com/gpu.count"))
    unready = any(
        c.get("type") == "Ready" and c.get("status", "").lower() != "true" for c in status.get("conditions", [])
    )
    cordoned = node.get("spec", {}).get("unschedulable", False)
    return _Node(name, labels, allocatable if gpus is None else gpus, unready or allocatable == 0, cordoned)


def _count(node: str, text: str | None) -> int | None:
    if text and not (text.isascii() and text.isdigit() and len(text) < 9):
        raise InputError(f"node {quote(node)}: its count of {GPU} must be a whole number, not {quote(text)}")
    return int(text) if text else None


def _has_gpu_labels(node: _Node) -> bool:
    return any(key.startswith("nvidia.com/gpu.") or key in _TYPE_LABELS[:-1] for key in node.labels)


def gpu_type_of(labels: Mapping[str, str]) -> str:
    return next((labels[key] for key in _TYPE_LABELS if labels.get(key)), "")


def named_levels(levels: Sequence[str], nodes: Sequence[Mapping[str, str]]) -> dict[str, str]:
    known = {key for labels in nodes for key in labels}
    keys = {level.partition("=")[0]: level.rpartition("=")[2] for level in levels}
    for key in keys.values():
        if key not in known:
            raise InputError(f"--levels: no node has the label {quote(key)}. {suggest(key, sorted(known))}")
    if len(keys) < len(levels):
        raise InputError("--levels names one level twice")
    return keys


def _leave_out(nodes: list[_Node], unfit: list[_Node], lack: str, warn: Warn) -> None:
    if unfit:
        warn(f"left out: {_listed([node.name for node in unfit])} {lack}")
        names = {node.name for node in unfit}
        nodes[:] = [node for node in nodes if node.name not in names]


def _listed(names: list[str]) -> str:
    return (
        f"node {names[0]} has" if len(names) == 1 else f"{len(names):,} nodes, {quote(hostlist.compress(names))}, have"
    )
