"""Pods whose gang no owner describes: Kueue's pod groups, and lone pods."""

from collections.abc import Mapping
from typing import Any

from rackfit.service.kube.annotations import is_independent
from rackfit.service.kube.template import KUEUE, OWN
from rackfit.service.kube.workloads.built_in import UID_CHARS
from rackfit.service.kube.workloads.model import Member, PodMeta

GROUP_NAME, TOTAL_COUNT = f"{KUEUE}pod-group-name", f"{KUEUE}pod-group-total-count"
_SIGNS_OF_A_GROUP = (
    TOTAL_COUNT,
    "training.kubeflow.org/job-name",
    "scheduling.k8s.io/group-name",  # Volcano
    "scheduling.volcano.sh/group-name",
    "scheduling.x-k8s.io/pod-group",  # the coscheduling plugin
    "pod-group.scheduling.sigs.k8s.io/name",
    "gang.scheduling.koordinator.sh/name",
    "grove.io/podclique",
    "batch.kubernetes.io/controller-uid",  # of a Job that has let go of it
)


def group_member(pod: PodMeta) -> Member | None:
    """Kueue makes a group of a StatefulSet's pods itself, but the StatefulSet knows better what size it has."""
    name = pod.annotations.get(GROUP_NAME) or pod.labels.get(GROUP_NAME)
    if not name or (pod.controller.kind == "StatefulSet" and f"{KUEUE}pod-suspending-parent" in pod.annotations):
        return None
    return Member(
        pod.gang("group", name),
        number=pod.labels.get(
            pod.annotations.get(f"{KUEUE}pod-group-pod-index-label", f"{KUEUE}pod-group-pod-index"), ""
        ),
        first_index=pod.annotations.get(f"{KUEUE}pod-index-offset", "0"),
        gang_size=pod.annotations.get(TOTAL_COUNT, ""),
        problem="" if TOTAL_COUNT in pod.annotations else f"a pod of a group needs the annotation {TOTAL_COUNT}",
    )


def lone_member(pod: PodMeta) -> Member:
    """As in Kueue, that includes each replica of a Deployment."""
    member = Member(pod.gang("pod", f"{pod.name[:150]}-{pod.uid[:UID_CHARS]}"), gang_size="1")
    signs = [key for key in _SIGNS_OF_A_GROUP if key in pod.labels or key in pod.annotations]
    if pod.controller.kind.endswith("Job"):
        signs.insert(0, f"its {pod.controller.kind}")
    if not signs:
        return member
    return member._replace(
        problem=f"{signs[0]} implies a group of a kind that rackfit does not know. "
        f"Give its pods {GROUP_NAME} and {TOTAL_COUNT}."
    )


def independent_member(pod: PodMeta) -> Member | None:
    return lone_member(pod)._replace(problem="") if is_independent(pod.annotations) else None


def is_pinned_by_kueue(labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
    """It leaves no mark. But it admits a topology request only by pinning, and adds one to any pod that it pins."""
    is_admitted = f"{KUEUE}podset" in labels and f"{KUEUE}workload" in annotations
    return is_admitted and asks_kueue_for_topology(annotations)


def asks_kueue_for_topology(annotations: Mapping[str, str]) -> bool:
    return any(key.startswith(f"{KUEUE}podset-") and "topology" in key for key in annotations)


def is_placed_by_others(template: Any) -> bool:
    """Kueue pins the pods of this template, or they opt out of the admission policy. Their gang does without them."""
    metadata, gates = template.get("metadata") or {}, template["spec"].get("schedulingGates") or ()
    labels = metadata.get("labels") or {}
    opts_out = labels.get(f"{OWN}managed") == "false" and not any(gate["name"].startswith(OWN) for gate in gates)
    return opts_out or is_pinned_by_kueue(labels, metadata.get("annotations") or {})
