"""How GPU pods that ask for no topology are cut into slices, so that they do not straddle racks by chance."""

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
    has_leader = gang.owner is not None and gang.owner.roles is Roles.ONE_IF_ALIKE and len(with_gpus) > 1
    is_one_slice = (
        has_leader
        and len(unasked) == len(with_gpus)
        and sum(role.size for role in with_gpus) <= most
        and all(one.get("group") == _LEADERS_GROUP for one in running if one["gpus"])
    )
    sliced = []
    for one in asked:
        if one["name"] not in unasked:
            sliced.append(one)
        elif is_one_slice:
            sliced.append(one | {"within": rack, "group": _LEADERS_GROUP})
        elif (size := _slice_size(roles[one["name"]], before.get(one["name"]), rack, most)) > 1:
            sliced.append(one | {"layers": [Layer(level=rack, size=size)]})
        else:
            sliced.append(one)
    return sliced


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
