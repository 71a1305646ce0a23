"""Which rank a released pod has on the server, and which a gated pod is to get."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from rackfit.cluster.racks import natural
from rackfit.engine import Slice
from rackfit.service.kube.gang import GangRole
from rackfit.service.kube.pod import Pod
from rackfit.service.kube.workloads.model import MAIN

Held = Mapping[str, Sequence[str]]  # by role: the node of each rank


def nodes_by_role(slices: Sequence[Slice], roles: Mapping[str, list[str]]) -> Held:
    if roles or not slices:
        return dict(roles)
    return {MAIN: [node for one in slices for node in one.nodes]}


def ranks_in_place(pods: Sequence[Pod], held: Held) -> dict[str, int]:
    """By uid, for those of the released pods that are on a node of their job's where they should be.

    That is the rank that a pod was released with. But where replicas are interchangeable, ranks close up when one is
    removed. So a running replica may also have any ranks that are on its nodes.
    """
    free = defaultdict[tuple[str, str], list[int]](list)  # by role and node
    for role, nodes in held.items():
        for rank, node in enumerate(nodes):
            free[role, node].append(rank)
    ranks: dict[str, int] = {}

    def take(replica: Sequence[Pod], shift: int) -> bool:
        if fits := all(pod.rank - shift in free[pod.role, pod.node] for pod in replica):
            for pod in replica:
                free[pod.role, pod.node].remove(pod.rank - shift)
                ranks[pod.uid] = pod.rank - shift
        return fits

    replicas = defaultdict[tuple[str, str], list[Pod]](list)
    for pod in pods:
        if not pod.terminating:
            replicas[pod.role, (pod.member.is_interchangeable and pod.member.replica) or pod.uid].append(pod)
    for replica in [one for one in replicas.values() if not take(one, 0) and one[0].member.is_interchangeable]:
        first = min(replica, key=lambda pod: pod.rank)
        if not any(take(replica, first.rank - rank) for rank in list(free[first.role, first.node])):
            for pod in replica:  # some of it has been repaired since
                any(take([pod], pod.rank - rank) for rank in list(free[pod.role, pod.node]))
    for pod in pods:
        if pod.terminating:
            take([pod], 0)
    return ranks


def ranks_to_give(role: GangRole, in_place: Mapping[str, int], names: Mapping[int, str]) -> dict[int, Pod]:
    """For its pods that have no gate but rackfit's. Any that is left over must wait.

    `names` says by rank what the pod that last ran it was called, as far as that is remembered.
    """
    running = {in_place[pod.uid]: pod for pod in role.pods if pod.uid in in_place}
    waiting = [pod for pod in role.pods if pod.waits_for_rackfit]
    taken = role.done.union(running)
    if role.is_interchangeable:
        wishes = _by_replica(role, waiting, running)
    else:
        wishes = {**_by_name(waiting, running, names), **role.indexes}
    given: dict[int, Pod] = {}
    for pod in waiting:
        if 0 <= (rank := wishes.get(pod.uid, -1)) < role.size and rank not in taken:
            given[rank] = pod  # the newest wins
    placed = {pod.uid for pod in given.values()}
    others = [pod for pod in waiting if pod.uid not in placed and pod.uid not in role.indexes]
    gaps = list(islice((rank for rank in range(role.size) if rank not in taken and rank not in given), len(others)))
    newest = others[len(others) - len(gaps) :]
    return given | dict(zip(gaps, sorted(newest, key=_in_order), strict=True))


def _in_order(pod: Pod) -> tuple[Any, ...]:
    return natural(pod.member.number), natural(pod.name)


def _number(pod: Pod) -> tuple[str, int] | None:
    """Its name, or else its index, as a stem and a number."""
    found = re.fullmatch(r"(.*?)([0-9]{1,9})", pod.member.number or pod.name)
    return (found[1], int(found[2])) if found else None


def _by_name(waiting: Sequence[Pod], running: Mapping[int, Pod], names: Mapping[int, str]) -> dict[str, int]:
    """A replacement gets the rank that its name had, or that of its number if the others' ranks follow theirs."""
    if not waiting or not running:
        return {}
    wishes = {}
    numberings = {
        number and (number[0], number[1] - rank) for rank, pod in running.items() for number in [_number(pod)]
    }
    if len(numberings) == 1 and (numbering := numberings.pop()):
        stem, first = numbering
        wishes = {pod.uid: number[1] - first for pod in waiting if (number := _number(pod)) and number[0] == stem}
    rank_of = {name: rank for rank, name in names.items()}
    return wishes | {pod.uid: rank_of[pod.name] for pod in waiting if pod.name in rank_of}


def _by_replica(role: GangRole, waiting: Sequence[Pod], running: Mapping[int, Pod]) -> dict[str, int]:
    """A replica keeps the slice that it has. A new one gets an empty slice: that of its number, or else the first."""
    size = role.replica_size
    slice_of = {role.indexes[pod.uid] // size: rank // size for rank, pod in running.items() if pod.uid in role.indexes}
    empty = set(range(role.size // size)) - {rank // size for rank in running}
    numbered = [pod for pod in waiting if pod.uid in role.indexes]
    new = {role.indexes[pod.uid] // size for pod in numbered} - slice_of.keys()
    slice_of |= {replica: replica for replica in new & empty}
    slice_of |= dict(zip(sorted(new - empty), sorted(empty - new), strict=False))
    places = {pod.uid: divmod(role.indexes[pod.uid], size) for pod in numbered}
    return {uid: slice_of[replica] * size + host for uid, (replica, host) in places.items() if replica in slice_of}
