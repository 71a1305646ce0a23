"""Reading a gang, having the server place it, and releasing its gated pods to their nodes."""

import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from rackfit.cluster import InputError
from rackfit.service.kube import asking
from rackfit.service.kube.exclusions import exclusions, needs_of, under_other_roles
from rackfit.service.kube.gang import Gang, GangRole, IncompleteError, oldest_first, owned_gang, plain_gang, revision_of
from rackfit.service.kube.look import LATER_S, SOON_S, Look
from rackfit.service.kube.owners import kind_of
from rackfit.service.kube.pod import GATE, Pod
from rackfit.service.kube.ranks import ranks_to_give
from rackfit.service.kube.request import own_fields
from rackfit.service.kube.template import Template
from rackfit.service.kube.writes import Release

_QUIET_S = 2  # a gang's pods are given this long to appear before any is told that it waits
_PODS_MADE_PER_S = 50  # and longer if they are many
_SHUN_S = 30  # how long a role stays off a node that the server gave it, but that would not take its pod

_Ranked = Mapping[str, Mapping[int, Pod]]  # by role and rank: the pods that wait for rackfit alone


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

    return owned_gang(look.owner, pods, owners, look.memory.corrected, running_sizes, ask_of)


def _remember(look: Look, gang: Gang) -> None:
    memory = look.memory
    with suppress(InputError):  # which the request will raise
        memory.hold_s = own_fields(gang).get("hold_s", 0)
    for pod in look.in_place:
        memory.names[pod.role][look.ranks[pod.uid]] = pod.name
    bound = sum(bool(pod.bound_to) for pod in look.in_place)
    if not look.in_place:
        memory.has_run = False
    elif bound + sum(len(role.done) for role in gang.roles) >= sum(map(len, look.held.values())):
        memory.has_run, memory.failures = True, 0


def _ranked(look: Look, gang: Gang) -> _Ranked:
    return {role.name: ranks_to_give(role, look.ranks, look.memory.names[role.name]) for role in gang.roles}


def _missing(look: Look, role: GangRole, ranked: _Ranked) -> int:
    there = len(ranked[role.name]) + len(role.done) + sum(pod.uid in look.ranks for pod in role.pods)
    return max(min(role.awaited, role.size) - there, 0)


def _begin(look: Look, gang: Gang) -> bool:
    """No pod of it runs. It is submitted whole, once the pods that can come first are all there."""
    if not (size := sum(role.size for role in gang.roles)) or (gang.owner and gang.owner.is_over):
        look.release_job()
        return False
    ranked = _ranked(look, gang)
    if (missing := sum(_missing(look, role, ranked) for role in gang.roles)) or not any(ranked.values()):
        asking.request_of(look, gang)  # a wrong annotation is told now, as it may be why no more pods come
        there = sum(len(ranked[role.name]) + len(role.done) for role in gang.roles)
        beyond = [pod for role in gang.roles for pod in role.pods if not 0 <= role.indexes.get(pod.uid, 0) < role.size]
        odd = f". The index of pod {beyond[0].name} is not among its ranks" if beyond and missing else ""
        if lacking := [role.name for role in gang.roles if role.awaited and not role.pods]:
            odd = f". Does the template of {lacking[0]} have the gate {GATE}?"
        raise IncompleteError(f"{there:,} of the gang's {size:,} pods are there, with no other gate{odd}")
    if _backs_off(look):
        return False
    asking.submit(look, gang)
    return True


def _join(look: Look, gang: Gang) -> bool:
    """Some of its pods run, so any that wait are replacements, or come late, or make it larger."""
    ranked = _ranked(look, gang)
    try:
        if not asking.amend(
            look, gang, complete={role.name for role in gang.roles if not _missing(look, role, ranked)}
        ):
            return False
    except InputError as error:
        look.tell("Refused", str(error))
        look.again(LATER_S)
        asks = {_ask_of(pod) for pod in look.in_place}  # a pod like these is only a replacement, and may still start
        return all(_ask_of(pod) in asks for pods in ranked.values() for pod in pods.values())
    for role in gang.roles:
        _make_way(look, role, ranked)
    return not (look.gated and _backs_off(look))


def _ask_of(pod: Pod) -> Hashable:
    template = pod.template
    return template.demand, template.constraints, template.pod_affinity, frozenset(template.annotations.items())


def _backs_off(look: Look) -> bool:
    if (left_s := look.memory.backs_off_until - time.monotonic()) > 0:
        look.tell("BackingOff", "its pods were not bound, so it waits before it tries again, and will preempt nobody")
        look.again(left_s)
    return left_s > 0


def _make_way(look: Look, role: GangRole, ranked: _Ranked) -> None:
    """A Deployment starts a new pod before it ends an old one, but a gang has no rank for both. So an old one goes."""
    given, owners = {pod.uid for pod in ranked[role.name].values()}, look.session.view.owners
    if not (surplus := [pod for pod in role.pods if pod.waits_for_rackfit and pod.uid not in given]):
        return
    look.again(LATER_S)
    running, newest = [pod for pod in role.pods if pod.uid in look.ranks], surplus[-1]
    if not (older := [pod for pod in running if revision_of(pod, owners) < revision_of(newest, owners)]):
        look.tell("Waiting", f"its gang has no rank for it: the role {role.name} has {role.size:,}", surplus)
        return
    next_to_go = min(older, key=lambda pod: pod.is_ready)
    is_last_step_over = not given and len(look.out) == len(look.running)
    if is_last_step_over and (not next_to_go.is_ready or all(pod.is_ready for pod in running)):
        look.evict([next_to_go], "Evicting", f"it gives its rank to the newer pod {newest.name}")


def _release(look: Look, gang: Gang) -> None:
    if not (state := look.state) or state.notice:  # an amendment's notice is obeyed at the next look
        return
    if state.status != "placed":
        if look.gated:
            look.tell("Waiting", f"job {look.gang_id} is {state.status}: {state.reason}")
            look.again(SOON_S if any(pod.pod_affinity for pod in look.gated) else LATER_S)
        elif state.status == "degraded":
            look.tell("Degraded", state.reason)
        return
    if not look.gated:
        return
    on_nodes = [pod for pod in look.out if not look.have_left([pod])]
    still_run = {(pod.role, look.ranks.get(pod.uid, pod.rank)) for pod in on_nodes}  # no rank ever runs twice
    releases = [
        Release(pod, role, rank, look.held[role][rank])
        for role, pods in _ranked(look, gang).items()
        for rank, pod in pods.items()
        if rank < len(look.held.get(role, ())) and (role, rank) not in still_run
    ]
    if unusable := _unusable(look, gang, releases):
        _give_back(look, gang, unusable, releases)
    elif look.in_place or not on_nodes:  # a gang that begins waits for all of its old pods to end
        look.session.writes.release(releases)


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


def _give_back(look: Look, gang: Gang, unusable: Mapping[str, set[str]], releases: Sequence[Release]) -> None:
    """A gang that begins gives back all of its nodes. One that runs has the ranks that can't start repaired."""
    look.session.mirror.sync()
    roles = [role for role in gang.roles if role.name in unusable]
    for role in roles:
        look.memory.avoid(role.name, unusable[role.name] - under_other_roles(look, gang, role), _SHUN_S)
    smallest = min(roles, key=lambda role: role.size)  # where roles share a host against their anti-affinity, it yields
    look.memory.avoid(smallest.name, under_other_roles(look, gang, smallest), _SHUN_S)
    if not look.in_place:
        look.release_job()
        return
    stuck = defaultdict(list)
    for one in releases:
        if one.node in unusable.get(one.role, ()):
            stuck[one.role if look.state and look.state.roles else ""].append(one.rank)
    asking.abandon(look, gang, stuck, set().union(*unusable.values()))
