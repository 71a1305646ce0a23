"""The little that the controller keeps of a Node."""

import logging
import sys
from functools import lru_cache
from typing import Any, NamedTuple

from rackfit.cluster.formats.node_labels import CLIQUE
from rackfit.cluster.formats.node_resources import read_resources
from rackfit.cluster.formats.node_status import GPU, Health, NodeStatus, gpu_type_of, has_gpu_labels, status_of
from rackfit.cluster.resources import Amounts, amounts_of
from rackfit.service.kube.notes import Subject

log = logging.getLogger("rackfit")

# The labels on rackfit's copy of a node.
GPUS_LABEL = "rackfit/gpus"
LOCATED_LABEL = "rackfit/located"  # "true" if its path is real, as it has the labels of all levels

MAINTENANCE_START, MAINTENANCE_END = "rackfit/maintenance-start", "rackfit/maintenance-end"  # a Node's annotations

Model = tuple[tuple[str, str], ...]  # the attributes that all GPUs of one model have alike, with their values


class Node(NamedTuple):
    uid: str
    name: str
    labels: dict[str, str]
    taints: tuple[tuple[str, str, str], ...]  # key, value and effect, of those that keep pods off
    gpu_type: str
    status: NodeStatus
    resources: Amounts  # allocatable, without GPUs
    maintenance: tuple[str, str]  # its start and its end, as written; empty if not
    has_plugin_gpus: bool  # some nvidia.com/gpu are allocatable
    dra_models: frozenset[Model] = frozenset()  # of the GPUs in its ResourceSlices

    @property
    def gpus(self) -> int:
        """Whole ones."""
        return self.status.gpus or 0

    @property
    def is_cpu_node(self) -> bool:
        """It has no GPUs, nor parts of any, nor any whose driver has yet to start. It may be given a clique."""
        return not self.gpus and not self.status.unfit and not has_gpu_labels(self.labels.keys() - {CLIQUE})

    @property
    def health(self) -> Health:
        """It is no fault of a CPU node to have no GPU allocatable."""
        return (self.status._replace(working_gpus=None) if self.is_cpu_node else self.status).health

    @property
    def subject(self) -> Subject:
        return Subject("v1", "Node", self.name, self.uid)


def slim_node(node: Any) -> Node:
    metadata, allocatable = node["metadata"], node.get("status", {}).get("allocatable", {})
    labels = {sys.intern(key): sys.intern(value) for key, value in metadata.get("labels", {}).items()}
    annotations = metadata.get("annotations", {})
    taints = [(one["key"], one.get("value", ""), one["effect"]) for one in node.get("spec", {}).get("taints", ())]
    return Node(
        uid=metadata["uid"],
        name=metadata["name"],
        labels=labels,
        taints=tuple(taint for taint in taints if taint[2] != "PreferNoSchedule"),
        gpu_type=gpu_type_of(labels),
        status=status_of(node),
        resources=tuple(pair for offer in sorted(allocatable.items()) for pair in _resource(*offer)),
        maintenance=(annotations.get(MAINTENANCE_START, ""), annotations.get(MAINTENANCE_END, "")),
        has_plugin_gpus=allocatable.get(GPU, "0") != "0",
    )


@lru_cache(4096)
def _resource(name: str, quantity: str) -> Amounts:
    """Its name and amount, if it is one that a file of nodes would keep."""
    return amounts_of("allocatable", read_resources({"a node": {name: quantity}}, log.warning)["a node"])
