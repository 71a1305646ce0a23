"""KubeRay 1.7. A replica's pods come and go together, and any replica may go, so their indexes have holes."""

from collections import defaultdict
from uuid import uuid4

from support.operators.objects import POD, Kind, has_ended, is_terminating, labels, lowest_unused, name, stamped

KINDS = (RAY_CLUSTER := Kind("ray.io/v1", "RayCluster"),)
GROUP, REPLICA, HOST = "ray.io/group", "ray.io/worker-group-replica-index", "ray.io/replica-host-index"


def build(called, head, *groups, **spec):
    return RAY_CLUSTER.new(called, {"headGroupSpec": {"template": head}, "workerGroupSpecs": list(groups), **spec})


def group(called, replicas, template, hosts=1):
    limits = {"minReplicas": 0, "maxReplicas": 2**31 - 1}
    return {"groupName": called, "replicas": replicas, "numOfHosts": hosts, "template": template, **limits}


def reconcile(view, cluster):
    spec, pods = cluster["spec"], view.owned(POD, cluster).values()
    for pod in pods:
        if spec.get("suspend") or has_ended(pod):
            view.delete(POD, pod)
    if spec.get("suspend"):
        return
    if not any(labels(pod)[GROUP] == "headgroup" for pod in pods):
        view.create(POD, _pod(cluster, "head", "headgroup", spec["headGroupSpec"]["template"], {}), cluster)
    for one in spec["workerGroupSpecs"]:
        _scale(view, cluster, one, [pod for pod in pods if labels(pod)[GROUP] == one["groupName"]])


def _scale(view, cluster, one, pods):
    replicas, hosts = defaultdict(list), one["numOfHosts"]
    for pod in pods:
        replicas[int(labels(pod)[REPLICA])].append(pod)
    wanted = 0 if one.get("suspend") else min(max(one["replicas"], one["minReplicas"]), one["maxReplicas"])
    named = one.get("scaleStrategy", {}).get("workersToDelete", ())
    going = [
        index
        for index, members in replicas.items()
        if len(members) < hosts or any(name(pod) in named or has_ended(pod) for pod in members)
    ]
    if not going and (one.get("suspend") or not cluster["spec"].get("enableInTreeAutoscaling")):
        leaving_first = sorted(replicas, key=lambda index: (not is_terminating(replicas[index][0]), index))
        going = leaving_first[: max(len(replicas) - wanted, 0)]
    for index in going:
        for pod in replicas[index]:
            view.delete(POD, pod)
    for index in () if going else lowest_unused(replicas, wanted - len(replicas)):
        replica_name = {"ray.io/worker-group-replica-name": f"{one['groupName']}-{uuid4().hex[:5]}"}
        for host in range(hosts):
            marks = {REPLICA: index} | (replica_name | {HOST: host} if hosts > 1 else {})
            view.create(POD, _pod(cluster, "worker", one["groupName"], one["template"], marks), cluster)


def _pod(cluster, node_type, group_name, template, marks):
    common = {"ray.io/cluster": name(cluster), "ray.io/node-type": node_type, "ray.io/is-ray-node": "yes"}
    stem = f"{name(cluster)}-head-" if node_type == "head" else f"{name(cluster)}-{group_name}-worker-"
    return stamped(template, common | {GROUP: group_name} | marks, generateName=stem)
