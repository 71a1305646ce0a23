"""JobSet 0.12, which Kubeflow's TrainJob also makes. Its Jobs are real."""

from support.operators.objects import (
    JOB,
    POD,
    Kind,
    RefusalError,
    add_exclusive_affinity,
    annotations,
    controller,
    digest,
    has_condition,
    has_ended,
    is_terminating,
    labels,
    name,
    stamped,
    uid,
)

KINDS = (JOB_SET := Kind("jobset.x-k8s.io/v1alpha2", "JobSet"),)
PREFIX, EXCLUSIVE = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/exclusive-topology"
WEBHOOK_LABEL = f"{PREFIX}jobset-name"
INDEX = "batch.kubernetes.io/job-completion-index"


def build(called, *replicated_jobs, annotations=None, **spec):
    return JOB_SET.new(called, {"replicatedJobs": list(replicated_jobs), **spec}, annotations)


def replicated(called, template, *, replicas=1, pods=None, after=None, **job_spec):
    """`after` gives the status that each other replicated Job must reach first."""
    template = template | {"spec": {"restartPolicy": "OnFailure", **template["spec"]}}
    counts = {"parallelism": pods, "completions": pods} if pods else {}
    spec = {"completionMode": "Indexed", "template": template, **counts, **job_spec}
    needs = {"dependsOn": [{"name": other, "status": status} for other, status in after.items()]} if after else {}
    return {"name": called, "replicas": replicas, "groupName": "default", "template": {"spec": spec}, **needs}


def reconcile(view, job_set):
    spec, status = job_set["spec"], job_set.get("status", {})
    restarts, jobs = status.get("restarts", 0), view.owned(JOB, job_set)
    for job in jobs.values():
        if labels(job)[f"{PREFIX}restart-attempt"] != str(restarts) or ("terminalState" in status and _is_active(job)):
            view.delete(JOB, job, "Foreground")
    if "terminalState" in status:
        return
    current = [job for job in jobs.values() if labels(job)[f"{PREFIX}restart-attempt"] == str(restarts)]
    counts = {one["name"]: _counts(one, current) for one in spec["replicatedJobs"]}
    news = {"restarts": restarts, "replicatedJobsStatus": list(counts.values())} | _outcome(spec, counts, restarts)
    view.update(JOB_SET, job_set, status=news)
    if news["restarts"] != restarts or "terminalState" in news:
        return
    for job in current:
        view.update(JOB, job, spec=job["spec"] | {"suspend": spec.get("suspend", False)})
    every = [(one, index) for one in spec["replicatedJobs"] for index in range(one["replicas"])]
    for position, (one, index) in enumerate(every):
        job = _job(job_set, one, index, position, len(every), restarts)
        if name(job) not in jobs and _is_due(spec, one, counts):
            view.create(JOB, job, job_set)


def _is_active(job):
    return not has_condition(job, "Complete") and not has_condition(job, "Failed")


def _counts(one, jobs):
    jobs = [job for job in jobs if labels(job)[f"{PREFIX}replicatedjob-name"] == one["name"]]
    active = list(filter(_is_active, jobs))
    return {
        "name": one["name"],
        "ready": sum(
            job["status"].get("ready", 0) + job["status"].get("succeeded", 0) >= job["spec"]["parallelism"]
            for job in active
        ),
        "succeeded": sum(has_condition(job, "Complete") for job in jobs),
        "failed": sum(has_condition(job, "Failed") for job in jobs),
        "active": sum("active" in job["status"] for job in active),
        "suspended": sum(job["spec"]["suspend"] for job in active),
    }


def _outcome(spec, counts, restarts):
    def ended(state):
        return {"terminalState": state, "conditions": [{"type": state, "status": "True"}]}

    if any(count["failed"] for count in counts.values()):
        may_restart = restarts < spec.get("failurePolicy", {}).get("maxRestarts", 0)
        return {"restarts": restarts + 1} if may_restart else ended("Failed")
    targets = spec.get("successPolicy", {}).get("targetReplicatedJobs", counts)
    wanted = [one for one in spec["replicatedJobs"] if one["name"] in targets]
    return ended("Completed") if all(counts[one["name"]]["succeeded"] == one["replicas"] for one in wanted) else {}


def _is_due(spec, one, counts):
    replicas = {other["name"]: other["replicas"] for other in spec["replicatedJobs"]}
    needs = {need["name"]: need["status"] for need in one.get("dependsOn", ())}
    if spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder":
        needs = dict.fromkeys(list(replicas)[: list(replicas).index(one["name"])], "Ready")
    return all(
        counts[other]["succeeded"] + (counts[other]["ready"] if status == "Ready" else 0) == replicas[other]
        for other, status in needs.items()
    )


def _job(job_set, one, index, position, total, restarts):
    called = f"{name(job_set)}-{one['name']}-{index}"
    marks = {
        "jobset-name": name(job_set),
        "jobset-uid": uid(job_set),
        "replicatedjob-name": one["name"],
        "replicatedjob-replicas": one["replicas"],
        "job-index": index,
        "job-key": digest(f"default/{called}"),
        "restart-attempt": restarts,
        "global-replicas": total,
        "job-global-index": position,
        "group-name": "default",
        "group-replicas": total,
        "job-group-index": position,
    }
    marks = {PREFIX + key: value for key, value in marks.items()}
    notes = marks | {key: value for key, value in annotations(job_set).items() if key == EXCLUSIVE}
    job = stamped({"metadata": {}} | one["template"], marks, notes, name=called)
    job["spec"] |= {
        "template": stamped(job["spec"]["template"], marks, notes),
        "suspend": job_set["spec"].get("suspend", False),
    }
    return job


def admit(view, pod):
    labels(pod)[f"{PREFIX}priority"] = priority = str(pod["spec"]["priority"])
    if not (key := annotations(pod).get(EXCLUSIVE)):
        return
    if labels(pod)[INDEX] == "0":
        rivals = [{"key": f"{PREFIX}priority", "operator": "In", "values": [priority]}]
        add_exclusive_affinity(pod, f"{PREFIX}job-key", key, rivals, namespaceSelector={})
        return
    for leader in view.labelled(POD, {INDEX: "0"}):
        is_bound = "nodeName" in leader["spec"] and not is_terminating(leader) and not has_ended(leader)
        if is_bound and controller(leader) == controller(pod):
            pod["spec"].setdefault("nodeSelector", {})[key] = view.domain_of(leader, key)
            return
    raise RefusalError("the Job's first pod is not bound yet")
