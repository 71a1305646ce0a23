"""A JobSet, and so a TrainJob, is one gang. Each replicated job is a role, whose ranks run through its Jobs."""

from typing import Any

from rackfit.service.kube.template import template_of
from rackfit.service.kube.workloads.built_in import COMPLETION_INDEX, why_not_a_gang
from rackfit.service.kube.workloads.model import Kind, Member, Owner, PodMeta, PodSet, Roles, has_condition, owner_of
from rackfit.service.kube.workloads.plain_pods import is_placed_by_others

_PREFIX, _ALPHA = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"


def member(pod: PodMeta) -> Member | None:
    if not (name := pod.labels.get(f"{_PREFIX}jobset-name")):
        return None
    return Member(
        pod.gang(JOBSET.folder, name),
        role=pod.labels.get(f"{_PREFIX}replicatedjob-name", ""),
        replica=pod.labels.get(f"{_PREFIX}job-index", ""),
        number=pod.annotations.get(COMPLETION_INDEX, "0"),
    )


def _why_not_placeable(item: Any, job: Any) -> str:
    """With exclusive topology, JobSet lets no other pod of a Job be made until its first is bound."""
    annotations = item["metadata"].get("annotations", {}) | ((job.get("metadata") or {}).get("annotations") or {})
    if f"{_ALPHA}exclusive-topology" in annotations and f"{_ALPHA}node-selector" not in annotations:
        return (
            f"{_ALPHA}exclusive-topology is not supported. Ask for slices of a Job's size instead, "
            "and for rackfit/exclusive if no other gang may share their racks."
        )
    return why_not_a_gang(job["spec"], default_mode="Indexed")


def _read(item: Any) -> Owner:
    spec, sets, problems = item["spec"], dict[str, PodSet](), list[str]()
    is_in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    for replicated in spec["replicatedJobs"]:
        name, job, replicas = replicated["name"], replicated["template"]["spec"], replicated.get("replicas", 1)
        each = min(job.get("parallelism", 1), job.get("completions", job.get("parallelism", 1)))
        waits_for = {one["name"]: one["status"] for one in replicated.get("dependsOn") or ()}
        after = {other for other, status in waits_for.items() if status == "Complete"}
        is_late = "Ready" in waits_for.values() or (is_in_order and bool(sets))
        is_elsewhere = is_placed_by_others(job["template"])
        sets[name] = PodSet(
            name,
            0 if is_elsewhere else replicas * each,
            template_of(job["template"]),
            awaited=0 if is_late else None,
            replica_size=each,
            job_stem=f"{item['metadata']['name']}-{name}-",
            after=frozenset(after.union(*(sets[other].after for other in waits_for))),
        )
        if not is_elsewhere and (problem := _why_not_placeable(item, replicated["template"])):
            problems.append(f"replicated job {name}: {problem}")
    is_over = spec.get("suspend", False) or has_condition(item, "Completed", "Failed")
    owner = owner_of(JOBSET, item, list(sets.values()), Roles.ONE if len(sets) == 1 else Roles.APART, is_over=is_over)
    return owner._replace(problem=" ".join(problems))


JOBSET = Kind("JobSet", "jobset.x-k8s.io/v1alpha2", "jobset", _read)
