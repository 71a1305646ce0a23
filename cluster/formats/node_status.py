"""What a Kubernetes Node object says of its GPUs and its health. The file reader and the controller both ask here."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NamedTuple

from rackfit.cluster.errors import quote
from rackfit.cluster.limits import MAX_GPUS_PER_NODE

GPU = "nvidia.com/gpu"

_GPU_TYPE_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "gpu.nvidia.com/class")
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_COUNT_LABEL = "nvidia.com/gpu.count"
_COUNT = re.compile(r"[0-9]{1,8}")
# How the keys of the taints begin that say a node is unhealthy or about to go.
_CLOSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
)
_MIG = "MIG instances, not whole GPUs"
_SHARED = "shares of GPUs (time slicing, MPS or the like), not whole ones"
_VIRTUAL = "virtual GPUs, which may not be whole ones"


class Health(Enum):
    UP = "up"
    DRAINED = "drained"  # what runs there may go on, but nothing starts
    DOWN = "down"


class NodeStatus(NamedTuple):
    gpus: int | None  # whole ones, working or not; None if nothing counts them
    working_gpus: int | None  # those of `gpus` that are allocatable
    unfit: str  # what the node has in place of whole GPUs, if anything; `gpus` is then 0
    ready: bool
    closed: bool  # cordoned, being deleted, or with a closing taint

    @property
    def health(self) -> Health:
        """All GPUs missing at once is most often the device plugin restarting, which harms no pod that runs."""
        if not self.ready or (self.gpus and self.working_gpus and self.working_gpus < self.gpus):
            return Health.DOWN
        return Health.DRAINED if self.closed or self.working_gpus == 0 else Health.UP


def status_of(node: Mapping[str, Any]) -> NodeStatus:
    metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
    gpus, working_gpus, unfit = _whole_gpus(metadata, status.get("capacity", {}), status.get("allocatable", {}))
    ready = any(
        condition.get("type") == "Ready" and condition.get("status", "").lower() == "true"
        for condition in status.get("conditions", ())
    )
    tainted = any(
        is_closing_taint(taint["key"]) and taint.get("effect") != "PreferNoSchedule" for taint in spec.get("taints", ())
    )
    closed = tainted or bool(spec.get("unschedulable") or metadata.get("deletionTimestamp"))
    return NodeStatus(gpus=gpus, working_gpus=working_gpus, unfit=unfit, ready=ready, closed=closed)


def is_closing_taint(key: str) -> bool:
    return key.startswith(_CLOSING_TAINTS)


def gpu_type_of(labels: Mapping[str, str]) -> str:
    return next((labels[key] for key in (*_GPU_TYPE_LABELS, _INSTANCE_TYPE) if labels.get(key)), "")


def has_gpu_labels(labels: Iterable[str]) -> bool:
    return any(key.startswith(f"{GPU}.") or key in _GPU_TYPE_LABELS for key in labels)


def _whole_gpus(
    metadata: Mapping[str, Any], capacity: Mapping[str, str], allocatable: Mapping[str, str]
) -> tuple[int | None, int | None, str]:
    """A NodeStatus's first three fields. Where GPUs are published as ResourceSlices, only a label counts them."""
    for text in (capacity.get(GPU), allocatable.get(GPU)):
        if text and not _COUNT.fullmatch(text):
            return 0, 0, f"{quote(text)} for its count of {GPU}, not a whole number up to {MAX_GPUS_PER_NODE}"
    working, labelled = _count(allocatable.get(GPU)), _count(metadata.get("labels", {}).get(_COUNT_LABEL))
    offered = _count(capacity.get(GPU)) or working
    others = [name for name, text in (*capacity.items(), *allocatable.items()) if name != GPU and text != "0"]
    if parts := _parts_of_gpus(metadata, offered, labelled, others):
        return 0, 0, parts
    gpus = offered or labelled or (0 if GPU in capacity or working == 0 else None)
    if gpus and gpus > MAX_GPUS_PER_NODE:
        return 0, 0, f"over {MAX_GPUS_PER_NODE} GPUs"
    return gpus, gpus if working is None else working, ""


def _count(text: str | None) -> int | None:
    return int(text) if text and _COUNT.fullmatch(text) else None


def _parts_of_gpus(metadata: Mapping[str, Any], offered: int | None, labelled: int | None, others: list[str]) -> str:
    """What the node's count stands for, if not for whole GPUs.

    `offered` is its count of nvidia.com/gpu, `labelled` the count in its label, and `others` its other resources.
    Parts that have a resource of their own, such as nvidia.com/mig-1g.10gb, leave nvidia.com/gpu to whole GPUs.
    """
    labels = metadata.get("labels", {})
    product = labels.get("nvidia.com/gpu.product", "")
    if "-MIG-" in product or labels.get("cloud.google.com/gke-gpu-partition-size"):
        return _MIG
    layout = labels.get("nvidia.com/mig.config", "")
    is_applied = labels.get("nvidia.com/mig.config.state", "success") == "success"
    if layout.startswith("all-") and layout != "all-disabled" and is_applied:
        return _MIG
    if not offered and any(name.startswith("nvidia.com/mig-") for name in others):
        return _MIG
    if labels.get("nvidia.com/vgpu.present") == "true":
        return _VIRTUAL
    if product.endswith("-SHARED") or labels.get("cloud.google.com/gke-gpu-sharing-strategy"):
        return _SHARED
    if f"{GPU}.shared" in others:
        return "" if offered else _SHARED
    replicas = _count(labels.get("nvidia.com/gpu.replicas")) or 1
    if replicas > 1 or labels.get("nvidia.com/gpu.sharing-strategy") in ("time-slicing", "mps"):
        return _SHARED
    # A device plugin can share GPUs without the labels saying so. It then offers each of them several times.
    if offered and labelled:
        return _SHARED if offered > labelled and offered % labelled == 0 else ""
    return _SHARED if "hami.io/node-nvidia-register" in metadata.get("annotations", {}) else ""
