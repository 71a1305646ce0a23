"""The little that the controller keeps of a Pod, a Job and a Node."""

import json
import sys
from typing import Any, NamedTuple

from kubernetes.utils import parse_quantity

from rackfit.cluster.formats.node_status import GPU, NodeStatus, gpu_type_of, status_of

GATE = "rackfit/gang"
JOB_PREFIX = "kube/"  # of the ids of the jobs that the controller looks after
NODE, RANK, RELEASED_AT = "rackfit/node", "rackfit/rank", "rackfit/released-at"  # written as a pod is released
KUEUE = "kueue.x-k8s.io/"


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str
    version: str
    gang: str  # its job's id in rackfit; empty for a pod that only uses GPUs
    gates: tuple[str, ...]
    bound_to: str
    terminating: bool
    gpus: int
    has_claims: bool
    written_index: str  # empty if it has none
    annotations: dict[str, str]  # rackfit's and Kueue's
    needs: str  # its node selector, required node affinity and tolerations, as JSON
    priority: int
    may_preempt: bool
    grace_s: int

    @property
    def gated(self) -> bool:
        return GATE in self.gates

    @property
    def node(self) -> str:
        """Where it runs, or is about to."""
        return self.bound_to or ("" if self.gated or self.terminating else self.annotations.get(NODE, ""))

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"


class BatchJob(NamedTuple):
    uid: str
    namespace: str
    name: str
    gang: str
    indexed: bool
    completions: int
    parallelism: int
    completed: str  # indices, as in 1,3-5
    over: bool  # finished, suspended or being deleted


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


def _job_id(namespace: str, name: str, uid: str) -> str:
    return f"{JOB_PREFIX}{namespace}/job/{name}-{uid[:5]}"


def _gpus(resources: dict[str, Any]) -> int:
    return int(parse_quantity(resources[GPU])) if GPU in resources else 0


def _pod_gpus(spec: dict[str, Any]) -> int:
    """Init containers run one at a time, beside the sidecars that started before them."""
    sidecars = most = 0
    for container in spec.get("initContainers", ()):
        gpus = _gpus(container.get("resources", {}).get("limits", {}))
        most = max(most, sidecars + gpus)
        sidecars += gpus * (container.get("restartPolicy") == "Always")
    return max(most, sidecars + sum(_gpus(one.get("resources", {}).get("limits", {})) for one in spec["containers"]))


def _gang(metadata: dict[str, Any]) -> tuple[str, str]:
    """Its job's id, and its index."""
    namespace, labels, annotations = metadata["namespace"], metadata.get("labels", {}), metadata.get("annotations", {})
    index = annotations.get("batch.kubernetes.io/job-completion-index", "")
    if group := labels.get(f"{KUEUE}pod-group-name"):
        label = annotations.get(f"{KUEUE}pod-group-pod-index-label", f"{KUEUE}pod-group-pod-index")
        return f"{JOB_PREFIX}{namespace}/group/{group}", labels.get(label, "")
    if uid := labels.get("batch.kubernetes.io/controller-uid"):
        return _job_id(namespace, labels.get("batch.kubernetes.io/job-name", ""), uid), index
    return f"{JOB_PREFIX}{namespace}/pod/{metadata['name'][:150]}-{metadata['uid'][:5]}", ""


def slim_pod(pod: Any) -> Pod | None:
    """None for a pod that has ended, or is neither a gang's nor on GPUs."""
    metadata, spec = pod["metadata"], pod["spec"]
    gates, gpus = tuple(gate["name"] for gate in spec.get("schedulingGates", ())), _pod_gpus(spec)
    ours = GATE in gates or NODE in metadata.get("annotations", {})
    if pod.get("status", {}).get("phase") in ("Succeeded", "Failed") or not (ours or gpus):
        return None
    gang, index = _gang(metadata) if ours else ("", "")
    affinity = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    )
    annotations = {k: v for k, v in metadata.get("annotations", {}).items() if k.startswith(("rackfit/", KUEUE))}
    terms = [_unpinned(term, annotations.get(NODE)) for term in affinity.get("nodeSelectorTerms", ())]
    needs = [spec.get("nodeSelector", {}), terms if any(terms) else [], spec.get("tolerations", [])]
    return Pod(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        version=metadata["resourceVersion"],
        gang=gang,
        gates=gates,
        bound_to=spec.get("nodeName", ""),
        terminating="deletionTimestamp" in metadata,
        gpus=gpus,
        has_claims=bool(spec.get("resourceClaims")),
        written_index=index,
        annotations=annotations,
        needs=sys.intern(json.dumps(needs, sort_keys=True)),
        priority=spec.get("priority", 0),
        may_preempt=spec.get("preemptionPolicy") != "Never",
        grace_s=spec.get("terminationGracePeriodSeconds", 30),
    )


def pin_to(node: str) -> dict[str, Any]:
    return {"key": "metadata.name", "operator": "In", "values": [node]}


def _unpinned(term: dict[str, Any], node: str | None) -> dict[str, Any]:
    fields = term.get("matchFields", [])
    fields = fields[:-1] if node and fields[-1:] == [pin_to(node)] else fields
    return {key: value for key, value in (term | {"matchFields": fields}).items() if value}


def slim_job(job: Any) -> BatchJob | None:
    """None unless its pods have the gate."""
    metadata, spec, status = job["metadata"], job["spec"], job.get("status", {})
    if all(gate["name"] != GATE for gate in spec["template"]["spec"].get("schedulingGates", ())):
        return None
    ended = any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in status.get("conditions", ()))
    return BatchJob(
        metadata["uid"],
        metadata["namespace"],
        metadata["name"],
        _job_id(metadata["namespace"], metadata["name"], metadata["uid"]),
        spec.get("completionMode") == "Indexed",
        spec.get("completions", 1),
        spec.get("parallelism", 1),
        status.get("completedIndexes", ""),
        ended or spec.get("suspend", False) or "deletionTimestamp" in metadata,
    )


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
