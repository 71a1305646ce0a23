"""A PyTorchJob or an MPIJob is one gang, with a role for each type of replica."""

from typing import Any

from rackfit.service.kube.template import template_of
from rackfit.service.kube.workloads.model import Kind, Member, Owner, PodMeta, PodSet, Roles, has_condition, owner_of
from rackfit.service.kube.workloads.plain_pods import is_placed_by_others

_PREFIX = "training.kubeflow.org/"


def member(pod: PodMeta) -> Member | None:
    name, operator = pod.labels.get(f"{_PREFIX}job-name", ""), pod.labels.get(f"{_PREFIX}operator-name")
    if operator == "pytorchjob-controller":
        role, index = pod.labels.get(f"{_PREFIX}replica-type", ""), pod.labels.get(f"{_PREFIX}replica-index", "")
        return Member(pod.gang(PYTORCH_JOB.folder, name), role, index)
    if operator == "mpi-operator":  # a worker's index label moves with runLauncherAsWorker, and its name does not
        role = pod.labels.get(f"{_PREFIX}job-role", "")
        return Member(pod.gang(MPI_JOB.folder, name), role, pod.name.rpartition("-")[2] if role == "worker" else "0")
    return None


def _pod_sets(replica_specs: Any, default_sizes: dict[str, int]) -> list[PodSet]:
    specs = {role.lower(): spec for role, spec in replica_specs.items()}
    return [
        PodSet(role, specs[role].get("replicas", size), template_of(specs[role]["template"]))
        for role, size in default_sizes.items()
        if role in specs and not is_placed_by_others(specs[role]["template"])
    ]


def _is_over(item: Any) -> bool:
    return (item["spec"].get("runPolicy") or {}).get("suspend", False) or has_condition(item, "Succeeded", "Failed")


def _read_pytorch_job(item: Any) -> Owner:
    sets = _pod_sets(item["spec"]["pytorchReplicaSpecs"], {"master": 1, "worker": 1})
    return owner_of(PYTORCH_JOB, item, sets, Roles.ONE_IF_ALIKE, is_over=_is_over(item))


def _read_mpi_job(item: Any) -> Owner:
    sets = _pod_sets(item["spec"]["mpiReplicaSpecs"], {"launcher": 1, "worker": 0})
    if item["spec"].get("launcherCreationPolicy") == "WaitForWorkersReady":
        sets = [one._replace(awaited=0) if one.name == "launcher" else one for one in sets]
    return owner_of(MPI_JOB, item, sets, Roles.ONE_IF_ALIKE, is_over=_is_over(item))


PYTORCH_JOB = Kind("PyTorchJob", "kubeflow.org/v1", "pytorchjob", _read_pytorch_job)
MPI_JOB = Kind("MPIJob", "kubeflow.org/v2beta1", "mpijob", _read_mpi_job)
