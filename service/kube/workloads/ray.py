"""A RayCluster is one gang: its head, and a role for each worker group. A replica of several hosts is a slice."""

from typing import Any

from rackfit.service.kube.template import template_of
from rackfit.service.kube.workloads.model import Kind, Member, Owner, PodMeta, PodSet, Roles, owner_of
from rackfit.service.kube.workloads.plain_pods import is_placed_by_others

_HEAD = "headgroup"


def member(pod: PodMeta) -> Member | None:
    if pod.labels.get("ray.io/node-type") not in ("head", "worker") or "ray.io/cluster" not in pod.labels:
        return None
    replica = pod.labels.get("ray.io/worker-group-replica-index", "")  # older versions number neither this nor hosts
    return Member(
        pod.gang(RAY_CLUSTER.folder, pod.labels["ray.io/cluster"]),
        role=pod.labels.get("ray.io/group", ""),
        replica=replica,
        number=pod.labels.get("ray.io/replica-host-index", "0") if replica else "",
        is_interchangeable=True,
    )


def _pod_set(group: Any) -> PodSet:
    replicas, hosts = max(group.get("replicas", 0), group.get("minReplicas", 0)), group.get("numOfHosts", 1)
    replicas = 0 if group.get("suspend") else min(replicas, group.get("maxReplicas", replicas))
    return PodSet(group["groupName"], replicas * hosts, template_of(group["template"]), replica_size=hosts)


def _read(item: Any) -> Owner:
    spec = item["spec"]
    groups = [spec["headGroupSpec"] | {"groupName": _HEAD, "replicas": 1}, *(spec.get("workerGroupSpecs") or ())]
    sets = [_pod_set(group) for group in groups if not is_placed_by_others(group["template"])]
    return owner_of(RAY_CLUSTER, item, sets, Roles.APART, is_over=spec.get("suspend", False))


RAY_CLUSTER = Kind("RayCluster", "ray.io/v1", "raycluster", _read)
