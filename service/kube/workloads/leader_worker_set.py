"""Each group of a LeaderWorkerSet is a gang. Its workers are made after its leader, at times only once that runs."""

from collections.abc import Mapping
from typing import Any

from rackfit.service.kube.template import KUEUE, template_of
from rackfit.service.kube.workloads.model import Kind, Member, Owner, PodMeta, PodSet, Roles, owner_of
from rackfit.service.kube.workloads.plain_pods import asks_kueue_for_topology

_PREFIX = "leaderworkerset.sigs.k8s.io/"
GROUP_KEY = f"{_PREFIX}group-key"  # the label by which its exclusive topology tells one group from another
_SUBGROUP_EXCLUSIVE = f"{_PREFIX}subgroup-exclusive-topology"


def member(pod: PodMeta) -> Member | None:
    if not (name := pod.labels.get(f"{_PREFIX}name")):
        return None
    gang = pod.gang(LEADER_WORKER_SET.folder, f"{name}/{pod.labels.get(f'{_PREFIX}group-index', '')}")
    index, size = pod.labels.get(f"{_PREFIX}worker-index", ""), pod.annotations.get(f"{_PREFIX}size", "")
    if index == "0":
        return Member(gang, "leader", index, gang_size=size)
    exclusive = pod.annotations.get(f"{_PREFIX}exclusive-topology", "")
    return Member(gang, "worker", index, first_index="1", gang_size=size, gang_label=exclusive)


def _are_workers_pinned_alone(annotations: Mapping[str, str]) -> bool:
    """By their template's. Kueue gives it an offset if its topology scheduling is on, and leaves the leader out."""
    return f"{KUEUE}pod-index-offset" in annotations and asks_kueue_for_topology(annotations)


def _read(item: Any) -> Owner:
    """As in Kueue, the leader is a role of its own only if it has a template of its own."""
    spec = item["spec"]
    templates = spec["leaderWorkerTemplate"]
    leader, worker = templates.get("leaderTemplate"), templates["workerTemplate"]
    sets = [PodSet("leader", 1, template_of(leader or worker))]
    if not (leader and _are_workers_pinned_alone((worker.get("metadata") or {}).get("annotations") or {})):
        sets.append(PodSet("worker", None, template_of(worker), awaited=0))
    owner = owner_of(LEADER_WORKER_SET, item, sets, Roles.ONE_IF_ALIKE if leader else Roles.ONE)
    problem = ""
    if templates.get("subGroupPolicy") and _SUBGROUP_EXCLUSIVE in item["metadata"].get("annotations", {}):
        problem = f"{_SUBGROUP_EXCLUSIVE} is not supported. Ask for slices of a subgroup's size instead."
    return owner._replace(gangs=spec.get("replicas", 1), problem=problem)


LEADER_WORKER_SET = Kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkerset", _read)
