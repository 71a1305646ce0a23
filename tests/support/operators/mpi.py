"""MPI Operator 0.8. Workers are bare pods, and the launcher is a real Job. A worker that failed is not replaced."""

from support.operators.objects import JOB, POD, Kind, has_condition, labels, name, stamped

KINDS = (MPI_JOB := Kind("kubeflow.org/v2beta1", "MPIJob"),)
PREFIX = "training.kubeflow.org/"
INDEX = f"{PREFIX}replica-index"


def build(called, launcher, workers, worker, **spec):
    roles = {"Launcher": {"template": launcher}, "Worker": {"replicas": workers, "template": worker}}
    return MPI_JOB.new(called, {"mpiReplicaSpecs": roles, "launcherCreationPolicy": "AtStartup", **spec})


def reconcile(view, job):
    spec, pods = job["spec"], view.owned(POD, job)
    launcher = view.owned(JOB, job).get(f"{name(job)}-launcher")
    if launcher and has_condition(launcher, "Complete"):  # by default the workers go on running
        view.update(MPI_JOB, job, status={"conditions": [{"type": "Succeeded", "status": "True"}]})
        return
    is_suspended, first = spec.get("runPolicy", {}).get("suspend", False), int(spec.get("runLauncherAsWorker", False))
    replicas = 0 if is_suspended else spec["mpiReplicaSpecs"]["Worker"]["replicas"]
    for pod in pods.values():
        if len(pods) > replicas and int(labels(pod)[INDEX]) >= replicas:
            view.delete(POD, pod)
    for index in range(replicas):
        if (called := f"{name(job)}-worker-{index}") not in pods:
            view.create(POD, _pod(job, "Worker", "Never", {INDEX: first + index}, name=called), job)
    ready = sum(has_condition(pod, "Ready") for pod in pods.values())
    if launcher:
        view.update(JOB, launcher, spec=launcher["spec"] | {"suspend": is_suspended})
    elif spec["launcherCreationPolicy"] == "AtStartup" or ready == replicas:
        template = _pod(job, "Launcher", "OnFailure", {INDEX: 0} if first else {})
        metadata = {"name": f"{name(job)}-launcher", "labels": {"app": name(job)}}
        launch = {"template": template, "podReplacementPolicy": "Failed", "suspend": is_suspended}
        view.create(JOB, {"metadata": metadata, "spec": launch}, job)


def _pod(job, role, restart_policy, index, **metadata):
    marks = {
        f"{PREFIX}operator-name": "mpi-operator",
        f"{PREFIX}job-name": name(job),
        f"{PREFIX}job-role": role.lower(),
    }
    pod = stamped(job["spec"]["mpiReplicaSpecs"][role]["template"], marks | index, **metadata)
    pod["spec"]["restartPolicy"] = restart_policy
    return pod
