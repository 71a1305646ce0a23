"""What every kind of workload is read into. A pod's labels give its Member, and its owner's spec gives the PodSets."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from rackfit.cluster import checks
from rackfit.cluster.errors import inside
from rackfit.cluster.limits import MAX_NODES
from rackfit.service.kube.template import Template, asking

JOB_PREFIX = "kube/"  # of the ids of the jobs that the controller looks after
MAIN = "main"  # the role of a gang that has only one


class Controller(NamedTuple):
    """The object that made a pod, and would replace it. All is empty if there is none."""

    kind: str = ""  # with its API group before it, unless it is one of Kubernetes' own
    name: str = ""
    uid: str = ""


class PodMeta(NamedTuple):
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    controller: Controller

    def gang(self, folder: str, name: str) -> str:
        return f"{JOB_PREFIX}{self.namespace}/{folder}/{name}"


class Member(NamedTuple):
    """A pod's place in its gang. Numbers are as they were written, and empty if they were not."""

    gang: str  # its job's id in rackfit: kube/NAMESPACE/FOLDER/NAME, and perhaps a part after that
    role: str = MAIN
    number: str = ""  # its index within its replica if it has one, or else within its role
    first_index: str = "0"
    replica: str = ""  # which of its role's Jobs, or groups of hosts, it is in
    gang_size: str = ""  # where the pods state it, and not their owner
    is_interchangeable: bool = False  # its index is only a wish: any replica may be removed, and the rest close up
    gang_label: str = ""  # a key of its node selector that its operator has set to where its leader runs
    instance: str = ""  # names the roles that work as one, such as a model's leader and workers, if not all do
    problem: str = ""  # why it can't be placed


class PodSet(NamedTuple):
    """The pods that an owner makes for one role."""

    name: str
    size: int | None  # None: those of Member.gang_size that the other sets leave
    template: Template | None = None  # stands in for pods that are not there yet
    awaited: int | None = None  # how many are made before any pod of the gang runs, if not all
    first_index: int = 0
    replica_size: int = 1  # pods of each replica
    job_stem: str = ""  # if each replica is a Job: its name, but for the replica's number
    done: str = ""  # indices that will not run again, as in 1,3-5
    after: frozenset[str] = frozenset()  # the sets that must be done before it is made
    within: str = ""  # the label of a level of which it needs one domain, where the owner says so
    group: tuple[str, str] = ("", "")  # a name and such a label: the sets of that name share one domain


class Roles(Enum):
    """How an owner's pod sets become the roles of its job."""

    ONE = auto()  # they are one role, whose ranks run through them in order
    ONE_IF_ALIKE = auto()  # likewise if they ask alike, as a leader and its workers often do
    APART = auto()


class Owner(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    annotations: Mapping[str, str]  # those that ask something of rackfit
    pod_sets: tuple[PodSet, ...]
    roles: Roles
    is_over: bool  # finished, suspended or being deleted
    within: str = ""  # the label of a level of which the whole gang needs one domain
    gangs: int = 1  # how many it has, where each is a numbered part; 0 if its pods are of its own owner's gang
    revision: int = 0  # of a ReplicaSet in its Deployment
    problem: str = ""  # why its pods can't be placed
    is_settled: bool = True  # false while its pod sets are still being filled in

    def will_make(self, gang: str) -> bool:
        """Whether it would make a gang's pods again."""
        part = "".join(gang.split("/")[4:]) or "0"
        return not self.is_over and part.isdecimal() and int(part) < self.gangs


class Kind(NamedTuple):
    """A kind of owner."""

    name: str  # as in an owner reference
    api_version: str
    folder: str  # in its gangs' ids. With an s, it is the resource's name.
    read: Callable[[Any], Owner]

    @property
    def path(self) -> str:
        return f"/apis/{self.api_version}/{self.folder}s"


def owner_of(kind: Kind, item: Any, pod_sets: Sequence[PodSet], roles: Roles, *, is_over: bool = False) -> Owner:
    metadata = item["metadata"]
    for one in pod_sets:  # a CRD may let any number through
        with inside(one.name):
            checks.whole("its number of pods", one.size or 0, 0, MAX_NODES)
            checks.whole("the pods of a replica", one.replica_size, 1 if one.size else 0, MAX_NODES)
    return Owner(
        api_version=kind.api_version,
        kind=kind.name,
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        annotations=asking(metadata.get("annotations", {})),
        pod_sets=tuple(pod_sets),
        roles=roles,
        is_over=is_over or "deletionTimestamp" in metadata,
    )


def has_condition(item: Any, *types: str) -> bool:
    conditions = item.get("status", {}).get("conditions") or ()
    return any(one["type"] in types and one["status"] == "True" for one in conditions)
