"""How GPU pods that ask for no topology are cut into slices, so that they do not straddle racks by chance."""

from collections import defaultdict
from collections.abc import Sequence
from math import gcd

from rackfit.cluster import Layer, Role
from rackfit.service.kube.annotations import TopologyRequest
from rackfit.service.kube.gang import Gang, GangRole
from rackfit.service.kube.workloads.model import Roles

_LEADERS_GROUP = "leader and workers"


def plain_slice(role: GangRole, most: int) -> int | None:
    """For a job without roles. `most` is the cluster's slice, and None leaves it to that."""
    if role.topology != TopologyRequest():
        return 1
    return _largest_divisor(role.replica_size, most) if role.replica_size else None


def with_default_slices(gang: Gang, asked: Sequence[Role], running: Sequence[Role], rack: str, most: int) -> list[Role]:
    """`running` has the roles as the server last took them, if the gang runs. What it is given then, its pods meet."""
    before, roles = {one["name"]: one for one in running}, {role.name: role for role in gang.roles}
    with_gpus = [roles[one["name"]] for one in asked if one["gpus"]]
    unasked = {role.name for role in with_gpus if role.topology == TopologyRequest()}
    slice_of = {  # by role, where several are one slice
        role.name: name
        for name, members in _instances(gang, with_gpus).items()
        if len(members) > 1
        and all(role.name in unasked for role in members)
        and sum(role.size for role in members) <= most
        and all(before[role.name].get("group") == name for role in members if role.name in before)
        for role in members
    }
    sliced = []
    for one in asked:
        if one["name"] not in unasked:
            sliced.append(one)
        elif one["name"] in slice_of:
            sliced.append(one | {"within": rack, "group": slice_of[one["name"]]})
        elif (size := _slice_size(roles[one["name"]], before.get(one["name"]), rack, most)) > 1:
            sliced.append(one | {"layers": [Layer(level=rack, size=size)]})
        else:
            sliced.append(one)
    return sliced


def _instances(gang: Gang, roles: Sequence[GangRole]) -> dict[str, list[GangRole]]:
    """By a name, the roles that work as one: a leader and its workers, or a replica of a scaling group of Grove's."""
    if gang.owner and gang.owner.roles is Roles.ONE_IF_ALIKE:
        return {_LEADERS_GROUP: list(roles)}
    members = defaultdict(list)
    for role in roles:
        if role.pods and (name := role.pods[-1].member.instance):
            members[name].append(role)
    return members


def _slice_size(role: GangRole, before: Role | None, rack: str, most: int) -> int:
    """A running role that is one slice stays so while it is small enough. Any other's can only be cut finer."""
    if role.replica_size or not before:
        return _largest_divisor(role.replica_size or role.size, most)
    sizes = [layer["size"] for layer in before.get("layers", ()) if layer["level"] == rack]
    in_one_rack = before["pods"] if before.get("within") == rack else max(sizes, default=1)
    if in_one_rack == before["pods"] and role.size <= most:
        return role.size
    return gcd(in_one_rack, role.size)


def _largest_divisor(number: int, most: int) -> int:
    return next(size for size in range(min(number, most), 0, -1) if number % size == 0)
