"""A gang as its pods and their owner describe it now: its roles, their sizes, and the rank that each pod asks for."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import lcm
from typing import NamedTuple

from rackfit.cluster import InputError
from rackfit.cluster.errors import inside
from rackfit.service.kube.annotations import LevelLabel, TopologyRequest, topology_request, whole
from rackfit.service.kube.owners import Owners
from rackfit.service.kube.pod import Pod
from rackfit.service.kube.template import Template, as_admitted
from rackfit.service.kube.workloads.built_in import JOB, REPLICA_SET
from rackfit.service.kube.workloads.model import MAIN, Owner, PodSet, Roles
from rackfit.service.kube.workloads.plain_pods import TOTAL_COUNT


@dataclass(frozen=True, kw_only=True)
class GangRole:
    name: str
    size: int
    pods: Sequence[Pod]  # gated or running, oldest first
    templates: Sequence[Template]  # what its pods ask for now: the newest of each pod set in it
    topology: TopologyRequest
    indexes: Mapping[str, int] = field(default_factory=dict)  # by uid: the rank that a pod's operator gives it
    awaited: int  # how many of its pods are made before any pod of the gang runs
    done: frozenset[int] = frozenset()  # ranks that will not run again
    replica_size: int = 0  # pods that belong together, as those of one Job of a JobSet do; 0 if it has no replicas
    is_interchangeable: bool = False  # its owner may remove any replica, and not only the last

    @property
    def step(self) -> int:
        """The fewest pods that are both whole replicas and whole slices."""
        return lcm(self.replica_size or 1, *(size or 1 for _, size in self.topology.layers))


@dataclass(frozen=True, kw_only=True)
class Gang:
    id: str
    namespace: str
    roles: Sequence[GangRole]  # one of size 0 only has pods that are left over
    owner: Owner | None = None
    is_one_role: bool  # and can never have another, as a JobSet may once a stage is done
    lacks_a_role: bool = False  # it runs, and has one more role, of which no pod is left to tell what it asks for

    def resized(self, sizes: Mapping[str, int]) -> "Gang":
        return replace(self, roles=[replace(role, size=sizes[role.name]) for role in self.roles])


class Correction(NamedTuple):
    """A pod set's pods have turned out to ask for other things than its template does, as after a webhook."""

    written: Template | None
    real: Template


class IncompleteError(InputError):
    """It can't be read until more of it is there."""


def revision_of(pod: Pod, owners: Owners) -> int:
    """Higher for a Deployment's newer pods."""
    if pod.controller.kind != REPLICA_SET.name:
        return 0
    return owner.revision if (owner := owners.named(REPLICA_SET, pod.namespace, pod.controller.name)) else 0


def oldest_first(pods: Sequence[Pod], owners: Owners) -> list[Pod]:
    return sorted(pods, key=lambda pod: (revision_of(pod, owners), pod.created, pod.gated, pod.name))


def owned_gang(
    owner: Owner,
    pods: Sequence[Pod],
    owners: Owners,
    corrected: Mapping[str, Correction],
    running_sizes: Mapping[str, int],
    ask_of: Callable[[Template], Hashable],
) -> Gang:
    """`pods` come oldest first, and `corrected` is by pod set.

    `running_sizes` are by role, and empty unless the gang runs. `ask_of` is equal for pods that can trade nodes.
    """
    if owner.problem:
        raise InputError(owner.problem)
    if not owner.is_settled:
        raise IncompleteError(f"its {owner.kind} does not list all of its pods yet")
    sets, pods_of = {one.name: one for one in owner.pod_sets}, defaultdict[str, list[Pod]](list)
    for pod in pods:
        pods_of[pod.member.role].append(pod)
    sets |= {name: PodSet(name, 0) for name in pods_of if name not in sets}
    done = {name: _done(one, owner, owners) for name, one in sets.items()}
    ended = {name for name, one in sets.items() if len(done[name]) == one.size}
    roles = []
    for name, one in sets.items():
        size = one.size
        if size is None:
            size = whole("its size", pods[-1].member.gang_size) - sum(other.size or 0 for other in sets.values())
        if pods_of[name] or (size and name not in ended and one.after <= ended):
            template = pods_of[name][-1].template if pods_of[name] else _stand_in(one, corrected.get(name))
            is_interchangeable = (pods_of[name] or pods)[-1].member.is_interchangeable
            roles.append(_role(one, size, pods_of[name], template, done[name], is_interchangeable))
    if owner.roles is Roles.ONE_IF_ALIKE:
        is_one_role = MAIN in running_sizes if running_sizes else _are_alike(roles, ask_of)
    else:
        is_one_role = owner.roles is Roles.ONE
    if is_one_role:
        roles = [_joined(roles, own_templates=owner.roles is Roles.ONE_IF_ALIKE)]
    return Gang(id=pods[0].member.gang, namespace=owner.namespace, roles=roles, owner=owner, is_one_role=is_one_role)


def _stand_in(pod_set: PodSet, correction: Correction | None) -> Template | None:
    """What the pods that are not there yet will ask for, as far as can be told."""
    if correction and correction.written == pod_set.template:
        return correction.real
    return pod_set.template and as_admitted(pod_set.template)


def _jobs(pod_set: PodSet) -> int:
    return pod_set.size // pod_set.replica_size if pod_set.job_stem and pod_set.size else 0


def _done(pod_set: PodSet, owner: Owner, owners: Owners) -> frozenset[int]:
    spans = [part.split("-") for part in pod_set.done.split(",") if part]
    ranks = {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}
    for replica in range(_jobs(pod_set)):
        if job := owners.named(JOB, owner.namespace, f"{pod_set.job_stem}{replica}"):
            ranks.update(replica * pod_set.replica_size + index for index in _done(job.pod_sets[0], job, owners))
    return frozenset(ranks)


def _role(
    pod_set: PodSet,
    size: int,
    pods: Sequence[Pod],
    template: Template | None,
    done: frozenset[int],
    is_interchangeable: bool,
) -> GangRole:
    if not template:
        raise IncompleteError(f"no pod of {pod_set.name} is there")
    indexes = {pod.uid: index for pod in pods if (index := _index(pod, pod_set)) is not None}
    return GangRole(
        name=pod_set.name,
        size=size,
        pods=pods,
        templates=[template],
        topology=_with_owners_topology(topology_request(template.annotations), pod_set),
        indexes=indexes,
        awaited=size if pod_set.awaited is None else pod_set.awaited,
        done=done,
        replica_size=pod_set.replica_size if is_interchangeable or _jobs(pod_set) > 1 else 0,
        is_interchangeable=is_interchangeable,
    )


def _index(pod: Pod, pod_set: PodSet) -> int | None:
    member = pod.member
    if not member.number:
        return None
    with inside(f"pod {pod.name}"):
        first = pod_set.first_index + whole("its index offset", member.first_index, 0)
        replica = whole("its replica", member.replica or "0", 0)
        return replica * pod_set.replica_size + whole("its index", member.number, 0, 2**31) - first


def _with_owners_topology(request: TopologyRequest, pod_set: PodSet) -> TopologyRequest:
    """A role has one `within`. If its group takes that, a narrower one of its own becomes a slice of all its pods."""
    own, (group, group_label) = pod_set.within and LevelLabel(pod_set.within, "topologyConstraint"), pod_set.group
    if group:
        layers = ((own, 0),) if own and own.label != group_label else request.layers
        return TopologyRequest(required=LevelLabel(group_label, "topologyConstraint"), group=group, layers=layers)
    return TopologyRequest(required=own, layers=request.layers) if own else request


def _are_alike(roles: Sequence[GangRole], ask_of: Callable[[Template], Hashable]) -> bool:
    """Two roles that each require a domain may have different ones, unless they are a group."""
    if len(roles) == 1:
        return True
    topology = roles[0].topology
    if topology.layers or (topology.required and not topology.group):
        return False
    return len({(role.topology, ask_of(role.templates[0])) for role in roles}) == 1


def _joined(roles: Sequence[GangRole], *, own_templates: bool) -> GangRole:
    """One role, whose ranks run through these in order. If they are all made from one template, and so have no
    `own_templates`, then the pods that are there tell best what the late ones will ask for."""
    indexes, done, first = dict[str, int](), set[int](), 0
    for role in roles:
        indexes |= {uid: first + index if index >= 0 else index for uid, index in role.indexes.items()}
        done.update(first + rank for rank in role.done)
        first += role.size
    described = [role for role in roles if role.pods or own_templates]
    newest_last = described
    if not own_templates:  # as a group rolls, its new leader may come before its old workers have gone
        newest_last = sorted(described, key=lambda role: (role.pods[-1].created, role.pods[-1].gated))
    return replace(
        described[0],
        name=MAIN,
        size=first,
        pods=[pod for role in roles for pod in role.pods],
        templates=[role.templates[0] for role in newest_last],
        indexes=indexes,
        awaited=sum(role.awaited for role in roles),
        done=frozenset(done),
    )


def plain_gang(pods: Sequence[Pod], running_sizes: Mapping[str, int]) -> Gang:
    """A pod group, or a lone pod. Its size is that of all its roles, and pods that ask alike are one role."""
    if problem := next((pod.member.problem for pod in pods if pod.member.problem), ""):
        raise InputError(problem)
    total, pods_of = whole(TOTAL_COUNT, pods[-1].member.gang_size), _by_likeness(pods, running_sizes)
    if len(pods_of) == 1 and (MAIN in running_sizes or not running_sizes):
        role = _role(PodSet(MAIN, total), total, pods, pods[-1].template, frozenset(), is_interchangeable=False)
        return Gang(id=pods[0].member.gang, namespace=pods[0].namespace, roles=[role], is_one_role=True)
    is_as_it_runs = sum(running_sizes.values()) == total and pods_of.keys() <= running_sizes.keys()
    if is_as_it_runs:
        sizes = running_sizes
    elif len(pods) == total:
        sizes = {name: len(alike) for name, alike in pods_of.items()}
    else:
        raise IncompleteError(f"{len(pods):,} pods are there, and the group is of {total:,}")
    roles = [
        GangRole(
            name=name,
            size=sizes[name],
            pods=alike,
            templates=[alike[-1].template],
            topology=topology_request(alike[-1].template.annotations),
            awaited=sizes[name],
        )
        for name, alike in sorted(pods_of.items())
    ]
    lacks_a_role = is_as_it_runs and len(roles) < len(running_sizes)
    return Gang(
        id=pods[0].member.gang, namespace=pods[0].namespace, roles=roles, is_one_role=False, lacks_a_role=lacks_a_role
    )


def _by_likeness(pods: Sequence[Pod], running_sizes: Mapping[str, int]) -> dict[str, list[Pod]]:
    """The pods of one controller are of one role, even while its template changes."""
    if MAIN in running_sizes:
        return {MAIN: list(pods)}
    makers = [_maker(pod) for pod in pods]
    newest = dict(zip(makers, pods, strict=True))
    role_of = {maker: _role_name(pod.template) for maker, pod in newest.items()}
    role_of |= {
        maker: pod.role for maker, pod in zip(makers, pods, strict=True) if pod.node and pod.role in running_sizes
    }
    pods_of = defaultdict(list)
    for maker, pod in zip(makers, pods, strict=True):
        pods_of[role_of[maker]].append(pod)
    return pods_of


def _maker(pod: Pod) -> str:
    kind, name, uid = pod.controller
    if kind == REPLICA_SET.name:
        return name.removesuffix(pod.labels.get("pod-template-hash", ""))
    return uid if kind in ("StatefulSet", JOB.name) else pod.uid  # any other may make pods of several roles


def _role_name(template: Template) -> str:
    demand = template.demand
    ask = (demand.gpus, demand.claims, template.constraints, topology_request(template.annotations))
    return f"pods-{hashlib.sha256(repr(ask).encode()).hexdigest()[:6]}"
