"""Reading a gang, having the server place it, and releasing its gated pods to their nodes."""

import time
from collections.abc import Hashable, Mapping, Sequence

from rackfit.cluster import InputError
from rackfit.service.kube import asking
from rackfit.service.kube.exclusions import exclusions, needs_of, under_other_roles
from rackfit.service.kube.gang import Gang, GangRole, IncompleteError, oldest_first, owned_gang, plain_gang, revision_of
from rackfit.service.kube.look import LATER_S, SOON_S, Look
from rackfit.service.kube.owners import kind_of
from rackfit.service.kube.pod import Pod
from rackfit.service.kube.ranks import ranks_to_give
from rackfit.service.kube.request import own_fields
from rackfit.service.kube.template import Template
from rackfit.service.kube.writes import Release

_QUIET_S = 2  # a gang's pods are given this long to appear before any is told that it waits
_PODS_MADE_PER_S = 50  # and longer if they are many
_SHUN_S = 30  # how long a role stays off a node that the server gave it, but that would not take its pod

_Ready = Mapping[str, Mapping[int, Pod]]  # by role and rank: the pods that wait for rackfit alone


def start_pods(look: Look) -> None:
    if look.memory.backs_off_until > time.monotonic() and not look.in_place:
        look.release_job()
    if not look.gated and not look.in_place:
        return
    try:
        gang = _read(look)
        _remember(look, gang)
        if _join(look, gang) if look.in_place else _begin(look, gang):
            _release(look, gang)
    except IncompleteError as error:
        if look.gated:
            if time.monotonic() > look.memory.first_seen + _QUIET_S + len(look.gated) / _PODS_MADE_PER_S:
                look.tell("Incomplete", str(error))
            look.again(_QUIET_S)
    except InputError as error:
        look.tell("Refused", str(error))
        look.again(LATER_S)


def _read(look: Look) -> Gang:
    session, owners = look.session, look.session.view.owners
    pods = oldest_first([*look.in_place, *look.gated], owners)
    running_sizes = {role: len(nodes) for role, nodes in look.held.items() if look.in_place}
    if not (kind := kind_of(look.gang_id)):
        return plain_gang(pods, running_sizes)
    if not look.owner:
        raise IncompleteError(owners.why_unseen(look.gang_id, kind))

    def ask_of(template: Template) -> Hashable:
        unsuited = session.mirror.unsuited(needs_of(session, look.namespace, template))
        return session.view.fleet.gpus_of(look.namespace, template.demand), unsuited

    return owned_gang(look.owner, pods, owners, look.memory.stand_ins, running_sizes, ask_of)


def _remember(look: Look, gang: Gang) -> None:
    memory = look.memory
    memory.hold_s = own_fields(gang).get("hold_s")
    for pod in look.in_place:
        memory.names[pod.role][look.ranks[pod.uid]] = pod.name
    bound = sum(bool(pod.bound_to) for pod in look.in_place)
    if not look.in_place:
        memory.has_run = False
    elif bound + sum(len(role.done) for role in gang.roles) >= sum(map(len, look.held.values())):
        memory.has_run, memory.failures = True, 0


def _ready(look: Look, gang: Gang) -> _Ready:
    return {role.name: ranks_to_give(role, look.ranks, look.memory.names[role.name]) for role in gang.roles}


def _missing(look: Look, role: GangRole, ready: _Ready) -> int:
    there = len(ready[role.name]) + len(role.done) + sum(pod.uid in look.ranks for pod in role.pods)
    return max(min(role.awaited, role.size) - there, 0)


def _begin(look: Look, gang: Gang) -> bool:
    """No pod of it runs. It is submitted whole, once the pods that can come first are all there."""
    if not (size := sum(role.size for role in gang.roles)):
        return False  # its owner is about to delete them
    ready = _ready(look, gang)
    if (missing := sum(_missing(look, role, ready) for role in gang.roles)) or not any(ready.values()):
        asking.request_of(look, gang)  # a wrong annotation is told now, as it may be why no more pods come
        there = sum(len(ready[role.name]) + len(role.done) for role in gang.roles)
        beyond = [pod for role in gang.roles for pod in role.pods if not 0 <= role.indexes.get(pod.uid, 0) < role.size]
        odd = f". The index of pod {beyond[0].name} is not among its ranks" if beyond and missing else ""
        raise IncompleteError(f"{there:,} of the gang's {size:,} pods are there, with no other gate{odd}")
    if _backs_off(look):
        return False
    asking.submit(look, gang)
    return True


def _join(look: Look, gang: Gang) -> bool:
    """Some of its pods run, so any that wait are replacements, or come late, or make it larger."""
    ready = _ready(look, gang)
    if not asking.amend(look, gang, complete={role.name for role in gang.roles if not _missing(look, role, ready)}):
        return False
    for role in gang.roles:
        _make_way(look, role, ready)
    return not (look.gated and _backs_off(look))


def _backs_off(look: Look) -> bool:
    if (left_s := look.memory.backs_off_until - time.monotonic()) > 0:
        look.tell("BackingOff", "its pods were not bound, so it waits before it tries again, and will preempt nobody")
        look.again(left_s)
    return left_s > 0


def _make_way(look: Look, role: GangRole, ready: _Ready) -> None:
    """A Deployment starts a new pod before it ends an old one, but a gang has no rank for both. So an old one goes."""
    given, owners = {pod.uid for pod in ready[role.name].values()}, look.session.view.owners
    surplus = [pod for pod in role.pods if pod.gated and len(pod.gates) == 1 and pod.uid not in given]
    running = [pod for pod in role.pods if pod.uid in look.ranks]
    is_steady = not given and len(look.out) == len(look.running) and all(pod.is_ready for pod in running)
    if surplus and running and revision_of(surplus[-1], owners) > revision_of(running[0], owners):
        look.evict(
            running[:1] if is_steady else [], "Evicting", f"it gives its rank to the newer pod {surplus[-1].name}"
        )
    elif surplus:
        look.tell("Waiting", f"its gang has no rank for it: the role {role.name} has {role.size:,}", surplus)


def _release(look: Look, gang: Gang) -> None:
    if not (state := look.state):
        return
    if state.status != "placed":
        if look.gated:
            look.tell("Waiting", f"job {look.gang_id} is {state.status}: {state.reason}")
            look.again(SOON_S if any(pod.template.pod_affinity for pod in look.gated) else LATER_S)
        elif state.status == "degraded":
            look.tell("Degraded", state.reason)
        return
    if not look.gated:
        return
    releases = [
        Release(pod, role, rank, look.held[role][rank])
        for role, pods in _ready(look, gang).items()
        for rank, pod in pods.items()
        if rank < len(look.held.get(role, ()))
    ]
    if unusable := _unusable(look, gang, releases):
        _give_back(look, gang, unusable)
        return
    leavers = [pod for pod in look.out if not look.have_left([pod])]
    if look.in_place or not leavers:
        still_run = {(pod.role, look.ranks.get(pod.uid, pod.rank)) for pod in leavers}  # no rank runs twice
        look.session.writes.release(one for one in releases if (one.role, one.rank) not in still_run)


def _unusable(look: Look, gang: Gang, releases: Sequence[Release]) -> dict[str, set[str]]:
    """By role, the nodes that would not take a pod after all. A gang that begins needs all, for late pods too."""
    session, excluded, unusable = look.session, exclusions(look, gang), {}
    for role in gang.roles:
        starting = [one.node for one in releases if one.role == role.name]
        nodes, template = set(starting if look.in_place else look.held.get(role.name, ())), role.templates[-1]
        needs = needs_of(session, gang.namespace, template)
        if bad := {
            one for one in nodes if one in excluded[role.name] or not session.mirror.takes(one, needs, template.demand)
        }:
            unusable[role.name] = bad
    return unusable


def _give_back(look: Look, gang: Gang, unusable: Mapping[str, set[str]]) -> None:
    """Of two roles that share a host against their anti-affinity, the smaller keeps off the other's nodes."""
    look.session.mirror.sync()
    roles = sorted((role for role in gang.roles if role.name in unusable), key=lambda role: role.size)
    for role in roles:
        under_others = under_other_roles(look, gang, role)
        shunned = unusable[role.name] | under_others if role is roles[0] else unusable[role.name] - under_others
        look.memory.avoid(role.name, shunned, _SHUN_S)
    if not look.in_place:
        look.release_job()
    elif asking.amend(look, gang, complete=()):
        look.client.update_job(look.gang_id, abandon=sorted(set().union(*unusable.values())))
