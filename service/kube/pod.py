"""The little that the controller keeps of a Pod."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from rackfit.service.kube.fleet.demand import Demand, demand_of
from rackfit.service.kube.template import NODE, RANK, RELEASED_AT, ROLE, Template, pod_affinity_of, template_of
from rackfit.service.kube.workloads import first_release_member, member_of, meta_of
from rackfit.service.kube.workloads.model import MAIN, Controller, Member
from rackfit.service.kube.workloads.plain_pods import is_pinned_by_kueue

GATE = "rackfit/gang"
HOSTNAME = "kubernetes.io/hostname"
LEFT_TO_KUEUE = "left to Kueue"  # in place of the gang of a gated pod that Kueue pins to nodes


class Pod(NamedTuple):
    """One that has rackfit's gate, or that rackfit has released."""

    uid: str
    namespace: str
    name: str
    version: str
    created: str  # as a time that sorts
    controller: Controller
    member: Member
    members: tuple[Member, Member] | None  # what it is now, and was to the first release, where those differ
    template: Template
    gates: tuple[str, ...]
    bound_to: str
    is_pending: bool
    is_ready: bool
    terminating: bool
    released_to: str  # this and the next three are from the annotations that its release wrote
    role: str
    rank: int  # -1 if it has none
    released_at: float

    @property
    def gated(self) -> bool:
        return GATE in self.gates

    @property
    def waits_for_rackfit(self) -> bool:
        """And for no other gate."""
        return self.gates == (GATE,)

    @property
    def is_of_former_gang(self) -> bool:
        """Whether it is placed as the first release would have placed it."""
        return self.members is not None and self.member == self.members[1]

    @property
    def pod_affinity(self) -> str:
        return self.template.pod_affinity

    @property
    def node(self) -> str:
        """Where it runs, or is about to."""
        return self.bound_to or ("" if self.gated or self.terminating else self.released_to)

    @property
    def labels(self) -> Mapping[str, str]:
        return self.template.labels

    @property
    def demand(self) -> Demand:
        return self.template.demand

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"


class ForeignPod(NamedTuple):
    """Any other pod that has a node."""

    namespace: str
    node: str
    demand: Demand
    labels: Mapping[str, str]
    pod_affinity: str


def slim_pod(pod: Any) -> Pod | ForeignPod | None:
    """None for a pod that has ended, or is not rackfit's and has no node."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    if status.get("phase") in ("Succeeded", "Failed"):
        return None
    gates, annotations = (
        tuple(gate["name"] for gate in spec.get("schedulingGates", ())),
        metadata.get("annotations", {}),
    )
    if GATE not in gates and NODE not in annotations:
        return _foreign(metadata, spec)
    meta, rank, released_at = meta_of(metadata), annotations.get(RANK, ""), annotations.get(RELEASED_AT, "")
    member, former = member_of(meta), first_release_member(meta)
    if GATE in gates and is_pinned_by_kueue(meta.labels, annotations):
        member = former = Member(LEFT_TO_KUEUE)
    is_of_former_gang = GATE not in gates and ROLE not in annotations and former.gang != member.gang
    return Pod(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        version=metadata["resourceVersion"],
        created=metadata.get("creationTimestamp", ""),
        controller=meta.controller,
        member=former if is_of_former_gang else member,
        members=(member, former) if former.gang != member.gang else None,
        template=template_of(pod, member.gang_label),
        gates=gates,
        bound_to=spec.get("nodeName", ""),
        is_pending=status.get("phase", "Pending") == "Pending",
        is_ready=any(one["type"] == "Ready" and one["status"] == "True" for one in status.get("conditions", ())),
        terminating="deletionTimestamp" in metadata,
        released_to=annotations.get(NODE, ""),
        role=annotations.get(ROLE, MAIN),
        rank=int(rank) if rank.isdecimal() and len(rank) < 9 else -1,
        released_at=float(released_at) if released_at.replace(".", "", 1).isdecimal() else 0,
    )


def _foreign(metadata: Any, spec: Any) -> ForeignPod | None:
    """One that Kueue has pinned counts from then on, and not only once it is bound."""
    node, labels = spec.get("nodeName"), metadata.get("labels", {})
    if not node and not spec.get("schedulingGates") and is_pinned_by_kueue(labels, metadata.get("annotations", {})):
        node = spec.get("nodeSelector", {}).get(HOSTNAME)
    if not node:
        return None
    labels = _shared_labels(tuple(labels.items()))
    return ForeignPod(
        sys.intern(metadata["namespace"]), sys.intern(node), demand_of(spec), labels, pod_affinity_of(spec)
    )


@lru_cache(maxsize=4096)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Most foreign pods are of a few DaemonSets."""
    return dict(items)
