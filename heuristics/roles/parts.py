"""A job with roles, as the search sees it: a tree of bonds, whose leaves are parts.

A *part* is some pods of one role. A *bond* keeps its members in one domain: the whole job is one, and so is each group.
Levels are numbers. -1 is the whole cluster, and that of nodes is one more than that of racks.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.capacity import NO_AMOUNTS, request_for
from rackfit.cluster.closures import Closure, hard_closure
from rackfit.cluster.filters import filter_for
from rackfit.cluster.job import PodNeeds, Spec
from rackfit.cluster.kernel.capacity import ANY_TYPE, Request
from rackfit.cluster.kernel.tables import NO_JOB, NO_NODE, NO_ROLE
from rackfit.cluster.roles import RoleSpec
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.heuristics.extend import any_node
from rackfit.heuristics.kernel.pods import ANY_ROOM, Pod

NO_INDEX = -1  # of a part that stands for several roles
_MOST_UNITS = 1 << 40  # so that a count over all nodes fits in 64 bits


class Part(NamedTuple):
    role: int  # its index in the job
    pods: int
    gpus: int  # of each pod
    # By level: each domain takes a multiple of so many pods. `within` is a layer that has all the pods.
    layers: dict[int, int]
    kinds: list[Pod]  # one for each GPU type that it may use
    compact: bool = True
    balanced: bool = False

    @property
    def parts(self) -> Sequence["Part"]:
        return (self,)


class Bond(NamedTuple):
    level: int
    members: list["Part | Bond"]  # the hardest to place first
    parts: Sequence[Part]  # all that are under it
    request: Request  # the job's own, whatever the role
    compact: bool


Gang = Part | Bond


class Tie(NamedTuple):
    """Roles that must share one domain, as the job states it: the job itself, a group, or one role."""

    level: int
    roles: Sequence[int]
    inner: Sequence["Tie"]


class Scope(NamedTuple):
    """Where something may go."""

    racks: Int64s  # in order
    only_node: int = NO_NODE


@lru_cache(4)
def _counting(end: int) -> Int64s:
    return np.arange(end)


def domain_around(topology: Topology, node: int, level: int) -> Scope:
    """The node may be LOST if the level is -1."""
    racks = _counting(len(topology.racks))
    if level < 0:
        return Scope(racks)
    around = topology.racks_around(topology.rack_of.item(node), min(level, topology.rack_level))
    return Scope(racks[around.start : around.stop], node if level > topology.rack_level else NO_NODE)


def everywhere(topology: Topology) -> Scope:
    return domain_around(topology, LOST, -1)


def outward(topology: Topology, scope: Scope, node: int) -> Iterator[Scope]:
    """The parts of the scope that are in the node's rack, in the next domain out, and so on; and last all of it."""
    size = 0
    for level in range(topology.rack_level, -1, -1) if node != LOST else ():
        around = topology.racks_around(topology.rack_of.item(node), level)
        start, stop = scope.racks.searchsorted((around.start, around.stop)).tolist()
        if size < stop - start < len(scope.racks):
            size = stop - start
            yield Scope(scope.racks[start:stop])
    yield scope


def gpus_in(gang: Gang) -> int:
    return sum(part.pods * part.gpus for part in gang.parts)


def pods_per_node(topology: Topology, gpus: int, max_per_node: int) -> int:
    """At most, for pods that have GPUs."""
    return max(min(topology.most_gpus // gpus, max_per_node or topology.most_gpus), 1)


def job_tie(spec: Spec) -> Tie:
    """A group's level is the widest that its roles state."""
    groups: dict[str | int, list[Tie]] = {}
    for index, role in enumerate(spec.roles):
        groups.setdefault(role.group or index, []).append(Tie(role.within, [index], ()))
    inner = [
        Tie(min((one.level for one in ties if one.level >= 0), default=-1), [one.roles[0] for one in ties], ties)
        if len(ties) > 1
        else ties[0]
        for ties in groups.values()
    ]
    return Tie(spec.within, range(len(spec.roles)), inner)


def ties_of(job: Tie, index: int) -> list[Tie]:
    """Those that hold a role, from the job's inwards."""
    ties = [job]
    while ties[-1].inner:
        ties.append(next(tie for tie in ties[-1].inner if index in tie.roles))
    return ties


def levels_of(job: Tie) -> list[int]:
    """By role: the lowest level in one domain of which it must sit."""
    return [max(tie.level for tie in ties_of(job, index)) for index in job.roles]


def home_of(topology: Topology, held: Allocation, ties: Sequence[Tie]) -> Scope | None:
    """The domain in which the tightest of the ties keeps a job's pods. None if their nodes have all been lost."""
    tie = max(ties, key=lambda tie: tie.level, default=None)
    if tie is None or tie.level < 0:
        return everywhere(topology)
    nodes = (any_node(held.only(held.ranks_of_role(index))) for index in tie.roles)
    return next((domain_around(topology, node, tie.level) for node in nodes if node != LOST), None)


class Roles:
    """Makes the parts and bonds of one job. It holds only until the state changes."""

    def __init__(
        self, state: State, spec: Spec, holds: int = 0, owner: int = NO_JOB, closure: Closure | None = None
    ) -> None:
        """The job respects `holds`. `owner` is its number, if it has nodes. `closure` is as for `requests_for`."""
        self.state, self.spec, self._closure = state, spec, closure or hard_closure(state, spec)
        nodes = filter_for(state, spec, spec, self._closure, owner != NO_JOB)
        self.request = request_for(state, spec, ANY_TYPE, holds, owner, self._closure, nodes)
        self.tie = job_tie(spec)
        self.level_of = levels_of(self.tie)
        self.kinds = [self._kinds_of(index, role) for index, role in enumerate(spec.roles)]

    def varied(self, **fields: Any) -> "Roles":
        """With other values for some fields of each Request."""
        other = copy.copy(self)
        other.request = self.request._replace(**fields)
        other.kinds = [[pod._replace(request=pod.request._replace(**fields)) for pod in pods] for pods in self.kinds]
        return other

    def _filtered(self, request: Request, needs: PodNeeds) -> Request:
        nodes = filter_for(self.state, self.spec, needs, self._closure, request.owner != NO_JOB)
        return request._replace(allowed=nodes.allowed, allowed_in=nodes.allowed_in)

    def _kinds_of(self, index: int, role: RoleSpec) -> list[Pod]:
        spec, topology, request = self.spec, self.state.topology, self.request
        if (amounts := self.state.amounts.asked(role.resources)) is None:
            return []
        if role.selector or role.exclude:
            needs = spec.pod._replace(selector=spec.selector + role.selector, exclude=spec.exclude | role.exclude)
            request = self._filtered(request, needs)
        types = [topology.type_codes[name] for name in topology.gpu_types if role.gpu_type in (None, name)]
        if not role.gpus and role.gpu_type is None:
            types = [ANY_TYPE]
        requests = (request._replace(gpu_type=code, shared_gpus=role.gpus) for code in types)
        return [Pod(one, amounts, index + 1, 1, role.max_per_node, NO_NODE, ANY_ROOM) for one in requests]

    def part(self, index: int, pods: int) -> Part:
        """So many pods of a role, as if they were all that it has."""
        within = self.level_of[index]
        layers = {level: size for level, size in self.spec.roles[index].layers if level > within}
        return self.piece(index, pods, {within: pods, **layers}, LOST)

    def piece(self, index: int, pods: int, layers: dict[int, int], like: int) -> Part:
        """So many pods under just these layers, on the GPU type of the node `like`, unless that is LOST."""
        role, topology, kinds = self.spec.roles[index], self.state.topology, self.kinds[index]
        if like != LOST and role.gpus:
            kinds = [pod for pod in kinds if pod.request.gpu_type == topology.type_of.item(like)]
        if together := layers.get(topology.rack_level + 1):
            kinds = [pod._replace(together=together) for pod in kinds]
        return Part(index, pods, role.gpus, layers, kinds, role.compact, role.balanced)

    def gang_of(self, tie: Tie, pods: Sequence[int]) -> Gang:
        """The tie's roles, with so many `pods` of each role of the job."""
        if not tie.inner:
            return self.part(tie.roles[0], pods[tie.roles[0]])
        members: list[Gang] = []
        for inner in (self.gang_of(one, pods) for one in tie.inner):
            members += inner.members if isinstance(inner, Bond) and inner.level <= tie.level else [inner]
        if len(members) == 1:
            return members[0]
        members.sort(key=lambda member: max(map(_hardness, member.parts)), reverse=True)
        parts = [part for member in members for part in member.parts]
        return Bond(tie.level, members, parts, self.request, self.spec.compact)

    def least(self) -> Gang:
        return self.gang_of(self.tie, [role.min_pods for role in self.spec.roles])


def _hardness(part: Part) -> tuple[int, ...]:
    """Large pods are hard to place, and so are many that must sit together."""
    together = max((size for level, size in part.layers.items() if level >= 0), default=1)
    return part.gpus, together, part.pods


def _joint(topology: Topology, bond: Bond, units: int, gpus: int, amounts: Int64s) -> Part:
    together = units if bond.level > topology.rack_level else 1
    pod = Pod(bond.request._replace(shared_gpus=gpus), amounts, NO_ROLE, together, units, NO_NODE, ANY_ROOM)
    return Part(NO_INDEX, units, gpus, {bond.level: units}, [pod])


def gpus_by_rack(topology: Topology, bond: Bond) -> tuple[int, int]:
    """How many of its GPUs are in slices that sit in a rack, and the number of which each rack gives a multiple."""
    sliced = [part for part in bond.parts if part.gpus and topology.rack_level in part.layers]
    unit = gcd(*(part.gpus * part.layers[topology.rack_level] for part in sliced))
    return sum(part.gpus * part.pods for part in sliced), unit or 1


def all_gpus(topology: Topology, bond: Bond) -> Iterator[Part]:
    """Pods of one GPU, as many as the bond needs in all, and in its racks' slices. Where they don't fit, it can't."""
    gpus, (sliced, unit) = gpus_in(bond), gpus_by_rack(topology, bond)
    if sliced < gpus or bond.level >= topology.rack_level:
        yield _joint(topology, bond, gpus, 1, NO_AMOUNTS)
    if sliced and bond.level < topology.rack_level:
        part = _joint(topology, bond, sliced, 1, NO_AMOUNTS)
        yield part._replace(layers={**part.layers, topology.rack_level: unit})


def all_resources(topology: Topology, bond: Bond) -> Iterator[Part]:
    """The same for each resource that several of its roles take."""
    asks = [(part.pods, part.kinds[0].amounts.tolist()) for part in bond.parts if part.kinds]
    for resource in range(len(asks[0][1]) if asks else 0):
        takers = [(pods, amounts[resource]) for pods, amounts in asks if amounts[resource]]
        unit = gcd(*(amount for _, amount in takers))
        if len(takers) > 1 and (units := sum(pods * amount for pods, amount in takers) // unit) < _MOST_UNITS:
            yield _joint(topology, bond, units, 0, np.where(np.arange(len(asks[0][1])) == resource, unit, 0))
