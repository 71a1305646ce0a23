"""PyTorchJob, of Kubeflow's Training Operator 1.9."""

from support.operators.objects import POD, Kind, labels, name, stamped

KINDS = (PYTORCH_JOB := Kind("kubeflow.org/v1", "PyTorchJob"),)
PREFIX = "training.kubeflow.org/"


def build(called, master, workers, worker, restart_policy="OnFailure", **spec):
    roles = {"Master": {"template": master}} if master else {}
    roles["Worker"] = {"replicas": workers, "template": worker, "restartPolicy": restart_policy}
    return PYTORCH_JOB.new(called, {"pytorchReplicaSpecs": roles, **spec})


def reconcile(view, job):
    if "status" in job:
        return
    wanted, pods = {name(pod): pod for pod in _pods(job)}, view.owned(POD, job)
    for called, pod in pods.items():
        phase = pod["status"]["phase"]
        is_fatal = phase == "Failed" and pod["spec"]["restartPolicy"] == "Never"
        if is_fatal or (phase == "Succeeded" and f"{PREFIX}job-role" in labels(pod)):
            view.update(PYTORCH_JOB, job, status={"conditions": [{"type": phase, "status": "True"}]})
            return
        if phase == "Failed" or called not in wanted:
            view.delete(POD, pod)
    for called in wanted.keys() - pods.keys():
        view.create(POD, wanted[called], job)


def _pods(job):
    roles = {} if job["spec"].get("runPolicy", {}).get("suspend") else job["spec"]["pytorchReplicaSpecs"]
    for role, spec in roles.items():
        for index in range(spec.get("replicas", 1)):
            marks = {
                "operator-name": "pytorchjob-controller",
                "job-name": name(job),
                "replica-type": role.lower(),
                "replica-index": index,
            }
            if role == "Master" or ("Master" not in roles and index == 0):
                marks["job-role"] = "master"
            marks = {PREFIX + key: value for key, value in marks.items()}
            pod = stamped(spec["template"], marks, name=f"{name(job)}-{role.lower()}-{index}")
            pod["spec"]["restartPolicy"] = spec.get("restartPolicy", "OnFailure")
            yield pod
