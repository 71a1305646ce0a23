"""LeaderWorkerSet 0.10. Its StatefulSets are real: one of the leaders, and under each leader one of its workers."""

import json

from support.operators.objects import (
    POD,
    STATEFUL_SET,
    Kind,
    add_exclusive_affinity,
    annotations,
    digest,
    has_condition,
    is_terminating,
    labels,
    name,
    stamped,
    uid,
)

KINDS = (LWS := Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),)
PREFIX = "leaderworkerset.sigs.k8s.io/"
WEBHOOK_LABEL = NAME = f"{PREFIX}name"
GROUP, WORKER, GROUP_KEY = f"{PREFIX}group-index", f"{PREFIX}worker-index", f"{PREFIX}group-key"
REVISION, EXCLUSIVE = f"{PREFIX}template-revision-hash", f"{PREFIX}exclusive-topology"
SUBGROUP_EXCLUSIVE = f"{PREFIX}subgroup-exclusive-topology"


def build(called, replicas, size, worker, *, annotations=None, startup="LeaderCreated", surge=0, **group):
    """`group` is more of the leaderWorkerTemplate."""
    rolling = {"maxUnavailable": 0 if surge else 1, "maxSurge": surge, "partition": 0}
    group = {"size": size, "workerTemplate": worker, "restartPolicy": "RecreateGroupOnPodRestart", **group}
    spec = {
        "replicas": replicas,
        "startupPolicy": startup,
        "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": rolling},
        "leaderWorkerTemplate": group,
    }
    return LWS.new(called, spec, annotations)


def reconcile(view, lws):
    group = lws["spec"]["leaderWorkerTemplate"]
    view.memory[revision := digest(json.dumps(group, sort_keys=True))[:10]] = group
    pods = view.labelled(POD, {NAME: name(lws)})
    _keep_leaders(view, lws, revision, pods)
    for leader in pods:
        if labels(leader)[WORKER] == "0" and not is_terminating(leader):
            _keep_workers(view, lws, leader)


def _keep_leaders(view, lws, revision, pods):
    """An update goes from the last group to the first, each once those after it are ready."""
    group, replicas = view.memory[revision], lws["spec"]["replicas"]
    surge = lws["spec"]["rolloutStrategy"]["rollingUpdateConfiguration"]["maxSurge"]
    leaders = view.owned(STATEFUL_SET, lws).get(name(lws))
    ready = [labels(pod)[GROUP] for pod in pods if labels(pod)[REVISION] == revision and has_condition(pod, "Ready")]

    def are_ready(indexes):
        return all(ready.count(str(index)) == group["size"] for index in indexes)

    outdated = [int(labels(pod)[GROUP]) for pod in pods if labels(pod)[REVISION] != revision]
    if outdated or (leaders and leaders["spec"]["replicas"] == replicas + surge and not are_ready(range(replicas))):
        replicas += surge
    partition = max(outdated, default=-1) + 1
    if outdated and are_ready(range(partition, replicas)):
        partition -= 1
    marks = {NAME: name(lws), WORKER: "0"}
    template = group.get("leaderTemplate", group["workerTemplate"])
    wanted = _stateful_set(
        lws, name(lws), replicas, stamped(template, marks | {REVISION: revision}, _notes(lws, group)), marks
    )
    wanted["spec"]["updateStrategy"] = {"rollingUpdate": {"partition": partition}}
    if not leaders:
        view.create(STATEFUL_SET, wanted, lws)
    elif view.memory.get(uid(leaders)) != wanted:
        view.update(STATEFUL_SET, leaders, spec=wanted["spec"])
        view.memory[uid(leaders)] = wanted


def _keep_workers(view, lws, leader):
    group, key = view.memory[labels(leader)[REVISION]], annotations(lws).get(EXCLUSIVE)
    if workers := view.owned(STATEFUL_SET, leader).get(name(leader)):
        present = {uid(pod) for pod in view.owned(POD, workers).values() if not is_terminating(pod)}
        seen = view.memory.setdefault(uid(leader), set())
        seen |= present
        if seen != present and group["restartPolicy"] == "RecreateGroupOnPodRestart":
            view.delete(POD, leader, "Foreground")
        return
    if group["size"] == 1 or (key and "nodeName" not in leader["spec"]):
        return
    if lws["spec"]["startupPolicy"] == "LeaderReady" and not has_condition(leader, "Ready"):
        return
    marks = {label: labels(leader)[label] for label in (NAME, GROUP, GROUP_KEY)}
    notes = _notes(lws, group) | {f"{PREFIX}leader-name": name(leader)}
    template = stamped(group["workerTemplate"], marks | {REVISION: labels(leader)[REVISION]}, notes)
    if key:
        template["spec"].setdefault("nodeSelector", {})[key] = view.domain_of(leader, key)
    wanted = _stateful_set(lws, name(leader), group["size"] - 1, template, marks)
    wanted["spec"]["ordinals"] = {"start": 1}
    view.create(STATEFUL_SET, wanted, leader)


def _notes(lws, group):
    notes = {key: value for key, value in annotations(lws).items() if key in (EXCLUSIVE, SUBGROUP_EXCLUSIVE)}
    if policy := group.get("subGroupPolicy"):
        notes[f"{PREFIX}subgroup-size"] = policy["subGroupSize"]
        notes[f"{PREFIX}subgroup-policy-type"] = policy.get("subGroupPolicyType", "LeaderWorker")
    return notes | {f"{PREFIX}size": group["size"]}


def _stateful_set(lws, called, replicas, template, selector):
    spec = {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector},
        "template": template,
    }
    return {"metadata": {"name": called, "labels": {NAME: name(lws)}, "annotations": annotations(lws)}, "spec": spec}


def admit(view, pod):
    marks, notes, ordinal = labels(pod), annotations(pod), name(pod).rpartition("-")[2]
    if marks.get(WORKER) == "0":
        marks |= {GROUP: ordinal, GROUP_KEY: digest(f"default/{name(pod)}")}
        if EXCLUSIVE in notes:
            add_exclusive_affinity(pod, GROUP_KEY, notes[EXCLUSIVE])
    else:
        marks[WORKER] = ordinal
    worker, size = int(marks[WORKER]), int(notes.get(f"{PREFIX}subgroup-size", 0))
    if not size or (worker == 0 and notes[f"{PREFIX}subgroup-policy-type"] == "LeaderExcluded"):
        return
    is_leader_extra = int(notes[f"{PREFIX}size"]) % size != 0
    subgroup = max(worker - 1, 0) // size if is_leader_extra else worker // size
    leader = notes.get(f"{PREFIX}leader-name", name(pod))
    marks |= {f"{PREFIX}subgroup-index": str(subgroup), f"{PREFIX}subgroup-key": digest(f"{leader}/{subgroup}")}
    if SUBGROUP_EXCLUSIVE in notes:
        add_exclusive_affinity(pod, f"{PREFIX}subgroup-key", notes[SUBGROUP_EXCLUSIVE])
