"""The little that the controller keeps of a Pod and a Job."""

import json
import sys
from typing import Any, NamedTuple

from rackfit.service.kube.fleet import Demand, demand_of

GATE = "rackfit/gang"
JOB_PREFIX = "kube/"  # of the ids of the jobs that the controller looks after
NODE, RANK, RELEASED_AT = "rackfit/node", "rackfit/rank", "rackfit/released-at"  # written as a pod is released
KUEUE = "kueue.x-k8s.io/"


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str
    version: str
    gang: str  # its job's id in rackfit; empty for a pod that is not rackfit's
    gates: tuple[str, ...]
    bound_to: str
    terminating: bool
    demand: Demand
    written_index: str  # empty if it has none
    annotations: dict[str, str]  # rackfit's and Kueue's
    needs: str  # its node selector, required node affinity and tolerations, as JSON
    priority: int
    may_preempt: bool
    grace_s: int

    @property
    def gpus(self) -> int:
        return self.demand.gpus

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


def _job_id(namespace: str, name: str, uid: str) -> str:
    return f"{JOB_PREFIX}{namespace}/job/{name}-{uid[:5]}"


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
    """None for a pod that has ended, or is neither a gang's nor on a node."""
    metadata, spec = pod["metadata"], pod["spec"]
    gates = tuple(gate["name"] for gate in spec.get("schedulingGates", ()))
    ours = GATE in gates or NODE in metadata.get("annotations", {})
    if pod.get("status", {}).get("phase") in ("Succeeded", "Failed") or not (ours or spec.get("nodeName")):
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
        demand=demand_of(spec),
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
