"""Kubernetes' own workloads: Jobs, StatefulSets, and the ReplicaSets of Deployments."""

from typing import Any

from rackfit.service.kube.annotations import INDEPENDENT
from rackfit.service.kube.workloads.model import (
    MAIN,
    Kind,
    Member,
    Owner,
    PodMeta,
    PodSet,
    Roles,
    has_condition,
    owner_of,
)

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
UID_CHARS = 5  # of a Job's or a lone pod's uid, in its gang's id


def job_member(pod: PodMeta) -> Member | None:
    """With a manual selector, the pod has no label that names its Job."""
    if pod.controller.kind != JOB.name:
        return None
    gang = pod.gang(JOB.folder, f"{pod.controller.name}-{pod.controller.uid[:UID_CHARS]}")
    return Member(gang, number=pod.annotations.get(COMPLETION_INDEX, ""))


def why_not_a_gang(job_spec: Any, default_mode: str = "NonIndexed") -> str:
    parallelism, is_indexed = job_spec.get("parallelism", 1), job_spec.get("completionMode", default_mode) == "Indexed"
    if parallelism < job_spec.get("completions", 1) or (parallelism > 1 and not is_indexed):
        return "a gang's pods all run at once. The Job needs completionMode: Indexed, and parallelism = completions."
    return ""


def _read_job(job: Any) -> Owner:
    spec, status = job["spec"], job.get("status", {})
    size = spec.get("completions", 1)
    done = ",".join(filter(None, (status.get("completedIndexes"), status.get("failedIndexes"))))
    pods = PodSet(MAIN, size, done=f"0-{size - 1}" if size and has_condition(job, "Complete") else done)
    is_over = spec.get("suspend", False) or has_condition(job, "Complete", "Failed")
    is_a_part = any(one["kind"] in ("JobSet", "MPIJob") for one in job["metadata"].get("ownerReferences", ()))
    owner = owner_of(JOB, job, [pods], Roles.ONE, is_over=is_over or not size)
    if problem := why_not_a_gang(spec):
        problem += f' If they don\'t need one another, annotate its pod template with {INDEPENDENT}: "true".'
    return owner._replace(problem=problem, gangs=0 if is_a_part else 1)


def stateful_set_member(pod: PodMeta) -> Member | None:
    if pod.controller.kind != STATEFUL_SET.name:
        return None
    return Member(pod.gang(STATEFUL_SET.folder, pod.controller.name), number=pod.name.rpartition("-")[2])


def _read_stateful_set(item: Any) -> Owner:
    spec = item["spec"]
    pods = PodSet(
        MAIN,
        spec["replicas"],
        awaited=None if spec["podManagementPolicy"] == "Parallel" else 1,
        first_index=spec.get("ordinals", {}).get("start", 0),
    )
    return owner_of(STATEFUL_SET, item, [pods], Roles.ONE, is_over=not spec["replicas"])


def _read_replica_set(item: Any) -> Owner:
    """It owns no gang, but tells which pods of a group are the newer while a Deployment rolls."""
    revision = int(item["metadata"].get("annotations", {}).get("deployment.kubernetes.io/revision", 0))
    return owner_of(REPLICA_SET, item, [], Roles.ONE)._replace(revision=revision)


JOB = Kind("Job", "batch/v1", "job", _read_job)
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulset", _read_stateful_set)
REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicaset", _read_replica_set)
