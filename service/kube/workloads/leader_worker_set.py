"""Each group of a LeaderWorkerSet is a gang. Its workers are made after its leader, at times only once that runs."""

from typing import Any

from rackfit.service.kube.template import template_of
from rackfit.service.kube.workloads.model import Kind, Member, Owner, PodMeta, PodSet, Roles, owner_of

_PREFIX = "leaderworkerset.sigs.k8s.io/"
GROUP_KEY = f"{_PREFIX}group-key"  # the label by which its exclusive topology tells one group from another


def member(pod: PodMeta) -> Member | None:
    if not (name := pod.labels.get(f"{_PREFIX}name")):
        return None
    gang = pod.gang(LEADER_WORKER_SET.folder, f"{name}/{pod.labels.get(f'{_PREFIX}group-index', '')}")
    index, size = pod.labels.get(f"{_PREFIX}worker-index", ""), pod.annotations.get(f"{_PREFIX}size", "")
    if index == "0":
        return Member(gang, "leader", index, gang_size=size)
    exclusive = pod.annotations.get(f"{_PREFIX}exclusive-topology", "")
    return Member(gang, "worker", index, first_index="1", gang_size=size, gang_label=exclusive)


def _read(item: Any) -> Owner:
    """As in Kueue, the leader is a role of its own only if it has a template of its own."""
    spec = item["spec"]
    templates = spec["leaderWorkerTemplate"]
    leader = templates.get("leaderTemplate")
    sets = [
        PodSet("leader", 1, template_of(leader or templates["workerTemplate"])),
        PodSet("worker", None, template_of(templates["workerTemplate"]), awaited=0),
    ]
    owner = owner_of(LEADER_WORKER_SET, item, sets, Roles.ONE_IF_ALIKE if leader else Roles.ONE)
    return owner._replace(gangs=spec.get("replicas", 1))


LEADER_WORKER_SET = Kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkerset", _read)
