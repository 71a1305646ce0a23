"""The little that the controller keeps of a Node."""

from typing import Any, NamedTuple

from rackfit.cluster.formats.node_status import NodeStatus, gpu_type_of, status_of

# The labels on rackfit's copy of a node.
GPUS_LABEL = "rackfit/gpus"
LOCATED_LABEL = "rackfit/located"  # "true" if its path is real, as it has the labels of all levels


class Node(NamedTuple):
    uid: str
    name: str
    labels: dict[str, str]
    taints: tuple[tuple[str, str, str], ...]  # key, value and effect, of those that keep pods off
    gpu_type: str
    status: NodeStatus

    @property
    def gpus(self) -> int:
        """Whole ones."""
        return self.status.gpus or 0


def slim_node(node: Any) -> Node:
    metadata, labels = node["metadata"], node["metadata"].get("labels", {})
    taints = [(one["key"], one.get("value", ""), one["effect"]) for one in node.get("spec", {}).get("taints", ())]
    return Node(
        uid=metadata["uid"],
        name=metadata["name"],
        labels=labels,
        taints=tuple(taint for taint in taints if taint[2] != "PreferNoSchedule"),
        gpu_type=gpu_type_of(labels),
        status=status_of(node),
    )
