"""The kinds of workload, and which gang a pod belongs to. A new kind takes a file, and an entry in each list here."""

from typing import Any

from rackfit.service.kube.workloads import built_in, grove, jobset, kubeflow, leader_worker_set, plain_pods, ray
from rackfit.service.kube.workloads.model import Controller, Member, PodMeta

KINDS = (
    built_in.JOB,
    built_in.STATEFUL_SET,
    built_in.REPLICA_SET,
    jobset.JOBSET,
    leader_worker_set.LEADER_WORKER_SET,
    kubeflow.PYTORCH_JOB,
    kubeflow.MPI_JOB,
    ray.RAY_CLUSTER,
    grove.POD_GANG,
)
# The first that knows a pod has it. Operators make Jobs and StatefulSets, so those come last.
_READERS = (
    leader_worker_set.member,  # Kueue makes pod groups of its groups, but can't tell that their workers come late
    plain_pods.group_member,
    jobset.member,
    kubeflow.member,
    ray.member,
    grove.member,
    plain_pods.independent_member,
    built_in.job_member,
    built_in.stateful_set_member,
)


def meta_of(metadata: Any) -> PodMeta:
    controllers = (one for one in metadata.get("ownerReferences", ()) if one.get("controller"))
    return PodMeta(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        labels=metadata.get("labels", {}),
        annotations=metadata.get("annotations", {}),
        controller=next((_controller(one) for one in controllers), Controller()),
    )


def _controller(reference: Any) -> Controller:
    """Volcano has a Job too, and OpenKruise a StatefulSet."""
    group, kind = reference["apiVersion"].rpartition("/")[0], reference["kind"]
    return Controller(
        kind if group in ("", "apps", "batch") else f"{group}/{kind}", reference["name"], reference["uid"]
    )


def member_of(pod: PodMeta) -> Member:
    return next(filter(None, (read(pod) for read in _READERS)), None) or plain_pods.lone_member(pod)


def first_release_member(pod: PodMeta) -> Member:
    """The first release knew only pod groups, Jobs and lone pods."""
    return plain_pods.group_member(pod) or built_in.job_member(pod) or plain_pods.lone_member(pod)._replace(problem="")
