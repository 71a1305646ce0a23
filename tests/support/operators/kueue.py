"""What Kueue 0.19 does to the pods of a StatefulSet. A test takes the steps itself, and so decides when to admit."""

from support.operators.objects import POD, STATEFUL_SET, name, stamped

PREFIX = "kueue.x-k8s.io/"
ADMISSION, TOPOLOGY = {"name": f"{PREFIX}admission"}, {"name": f"{PREFIX}topology"}


def stateful_set(called, replicas, template):
    """Its pods start as Kueue's webhooks leave them: with both gates, and not yet in a pod group."""
    template = stamped(template, {"app": called}, {f"{PREFIX}pod-suspending-parent": "statefulset"})
    template["spec"]["schedulingGates"] += [ADMISSION, TOPOLOGY]
    spec = {"podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": called}}, "template": template}
    return STATEFUL_SET.new(called, spec | {"replicas": replicas})


def admit(api, pods, *, with_topology=False):
    """Names the group and lifts the gates, but for the topology's if Kueue means to pin the pods."""
    workload = f"statefulset-{name(pods[0]).rpartition('-')[0]}-5f3a1"
    notes = {
        "pod-group-name": workload,
        "prebuilt-workload-name": workload,
        "workload": workload,
        "pod-group-total-count": str(len(pods)),
        "pod-group-fast-admission": "true",
        "pod-group-serving": "true",
        "pod-group-pod-index-label": "apps.kubernetes.io/pod-index",
        "role-hash": "main",
    }
    if with_topology:
        notes["podset-unconstrained-topology"] = "true"
    metadata = {
        "labels": {f"{PREFIX}managed": "true", f"{PREFIX}queue-name": "team", f"{PREFIX}podset": "main"},
        "annotations": {PREFIX + key: value for key, value in notes.items()},
    }
    gates = _without(ADMISSION) if with_topology else _without(ADMISSION, TOPOLOGY)
    for pod in pods:
        api.call("PATCH", f"{POD.path}/{name(pod)}", {"metadata": metadata, "spec": gates})


def pin(api, pod, node):
    spec = _without(TOPOLOGY) | {"nodeSelector": {"kubernetes.io/hostname": node}}
    api.call("PATCH", f"{POD.path}/{name(pod)}", {"spec": spec})


def _without(*gates):
    return {"schedulingGates": [gate | {"$patch": "delete"} for gate in gates]}
