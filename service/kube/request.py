"""From a gang to the job that it asks the server for.

A gang of one role whose pods each have a node to themselves is a plain job of so many nodes. Any other has roles.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import gcd
from typing import Any

from rackfit.cluster import InputError, Job, Layer, Role
from rackfit.cluster.errors import inside, quote, suggest
from rackfit.cluster.formats.node_labels import levels_by_label
from rackfit.cluster.roles import NODE
from rackfit.service.kube.affinity import affinity_of
from rackfit.service.kube.annotations import MIN_PODS, LevelLabel, TopologyRequest, gang_fields, whole
from rackfit.service.kube.fleet import GPUS_LABEL, LOCATED_LABEL, Demand
from rackfit.service.kube.fleet.demand import amount_of
from rackfit.service.kube.gang import Gang, GangRole
from rackfit.service.kube.pod import HOSTNAME
from rackfit.service.kube.workloads.model import Roles

_STOPPING_S = 10  # beyond a pod's grace period, for its end to be seen


@dataclass(frozen=True, kw_only=True)
class Site:
    """What a request depends on besides its gang."""

    levels: Mapping[str, str]  # the label of each, by its name
    widths: Mapping[int, int]  # how many nodes have each number of GPUs
    slice: int  # the cluster's
    tenant: str
    gpus_of: Callable[[Demand], int | None]  # None: all of a node's

    @property
    def rack(self) -> str:
        return list(self.levels)[-1]

    @property
    def commonest_width(self) -> int:
        return max(self.widths, key=self.widths.__getitem__, default=1)

    def level(self, named: LevelLabel) -> str:
        level_of = levels_by_label(self.levels) | {HOSTNAME: NODE}
        if named.label not in level_of:
            advice = suggest(named.label, level_of)
            raise InputError(f"{named.source}: {quote(named.label)} is not the label of a level. {advice}")
        return level_of[named.label]


@dataclass(frozen=True)
class Form:
    """How a running gang was submitted. That can't change under it, even if a new one would go otherwise."""

    has_roles: bool
    shares_nodes: bool


def own_fields(gang: Gang) -> dict[str, Any]:
    of_roles = (template.annotations for role in gang.roles for template in role.templates)
    return gang_fields(of_roles, gang.owner.annotations if gang.owner else {})


def job_of(
    gang: Gang,
    site: Site,
    excluded: Mapping[str, Collection[str]],
    form: Form | None = None,
    *,
    default_slices: bool = True,
) -> Job:
    """`excluded` has nodes by role."""
    fields = {name: value for name, value in own_fields(gang).items() if name != "hold_s"}
    pods = [pod.template for role in gang.roles for pod in role.pods]
    job = Job(
        id=gang.id,
        priority=max(pod.priority for pod in pods),
        may_preempt=None if all(pod.may_preempt for pod in pods) else False,
        tenant=site.tenant,
        grace_s=max(pod.grace_s for pod in pods) + _STOPPING_S,
        within=_gangs_level(gang, site),
        **fields,
    )
    present, roles = [role for role in gang.roles if role.size], list[Role]()
    for role in present:
        with inside(f"role {role.name}" if len(present) > 1 else "the gang"):
            roles.append(_role(gang, role, site, excluded.get(role.name, ()), is_located=bool(job.within)))
    _check_groups(present)
    if gang.is_one_role and _can_be_plain(roles[0], job, site, form):
        return _plain(job, present[0], roles[0], site, form, default_slices)
    if job.max_slices_per_rack:
        raise InputError("rackfit/max-slices-per-rack is only for a gang of one role, with one layer of slices")
    return replace(job, roles=_with_default_slices(gang, present, roles, site) if default_slices else roles)


def _gangs_level(gang: Gang, site: Site) -> str | None:
    templates = (template for role in gang.roles for template in role.templates)
    labels = [LevelLabel(affinity_of(one, gang.namespace).together_in, "exclusive-topology") for one in templates]
    labels += [LevelLabel(gang.owner.within, "topologyConstraint")] if gang.owner else []
    if not (named := next((one for one in labels if one.label), None)):
        return None
    if (level := site.level(named)) == NODE:
        raise InputError(f"{named.source}: a whole gang can't be kept on one {HOSTNAME}")
    return level


def gpus_of(role: GangRole, site: Site) -> int | None:
    return site.gpus_of(role.templates[-1].demand)


def _role(gang: Gang, role: GangRole, site: Site, excluded: Collection[str], *, is_located: bool) -> Role:
    gpus, topology, annotations = gpus_of(role, site), role.topology, role.templates[-1].annotations
    waiting = {pod.demand: pod for pod in role.pods if pod.gated}
    if odd := next((pod for demand, pod in waiting.items() if site.gpus_of(demand) != gpus), None):
        raise InputError(f"pod {odd.name} asks for other GPUs than its newer pods do. Delete it, to have it made anew.")
    asked = Role(name=role.name, pods=role.size, gpus=site.commonest_width if gpus is None else gpus)
    if resources := _most({one.demand for one in role.templates} | {pod.demand for pod in role.pods}):
        asked["resources"] = resources
    if topology.preferred:
        site.level(topology.preferred)  # rackfit prefers the fewest domains at every level
    if topology.required:
        asked["within"] = site.level(topology.required)
        if topology.group:
            asked["group"] = topology.group
    if topology.layers:
        asked["layers"] = _layers(topology, role.size, asked.get("within"), site)
    if topology.compact is not None:
        asked["compact"] = topology.compact
    if MIN_PODS in annotations:
        asked["min_pods"] = min(whole(MIN_PODS, annotations[MIN_PODS]), role.size)
    if _keeps_apart(role, gang.namespace):
        asked["max_per_node"] = 1
    if asked["gpus"] in site.widths:
        asked["selector"] = {GPUS_LABEL: str(asked["gpus"])}
    elif not asked["gpus"] and (is_located or topology.required or topology.layers):
        asked["selector"] = {LOCATED_LABEL: "true"}
    if excluded:
        asked["exclude"] = sorted(excluded)
    _check_shared_node(asked, site)
    return asked


def _most(demands: Collection[Demand]) -> dict[str, str]:
    """While a role rolls, each rank has room for an old pod or a new one."""
    amounts = (amount for demand in demands for amount in demand.resources)
    return dict(sorted(amounts, key=lambda amount: (amount[0], amount_of(amount[1]), amount[1])))


def _layers(topology: TopologyRequest, pods: int, within: str | None, site: Site) -> list[Layer]:
    layers, order = list[Layer](), [*site.levels, NODE]
    for named, size in topology.layers:
        if pods % size:
            raise InputError(f"{named.source}: a slice of {size} does not divide {pods} pods")
        pods, level = size, site.level(named)
        layers.append(Layer(level=level, size=size))
    if within and order.index(layers[0]["level"]) < order.index(within):
        layers[0]["level"] = within  # a slice of a role that is in one rack is in one block too
    return layers


def _keeps_apart(role: GangRole, namespace: str) -> bool:
    repulsions = (one for template in role.templates for one in affinity_of(template, namespace).repulsions)
    by_host = [one for one in repulsions if one.topology_key == HOSTNAME]
    return any(one.repels(namespace, template.labels) for one in by_host for template in role.templates)


def _check_shared_node(role: Role, site: Site) -> None:
    sizes = [layer["size"] for layer in role.get("layers", ()) if layer["level"] == NODE]
    together = role["pods"] if role.get("within") == NODE else max(sizes, default=1)
    if together > 1 and role["gpus"] in site.widths:
        raise InputError(f"each pod gets a node of its own, so {together} can't share one {HOSTNAME}")


def _check_groups(roles: Sequence[GangRole]) -> None:
    first_of: dict[str, GangRole] = {}
    for role in roles:
        first = first_of.setdefault(role.topology.group, role)
        labels = {one.required and one.required.label for one in (role.topology, first.topology)}
        if role.topology.group and len(labels) > 1:
            raise InputError(
                f"roles {first.name} and {role.name} are in the group {quote(role.topology.group)}, "
                "so they must require the same topology"
            )


def _can_be_plain(role: Role, job: Job, site: Site, form: Form | None) -> bool:
    layers = role.get("layers", ())
    shares_a_node = any(layer["level"] == NODE and layer["size"] > 1 for layer in layers) or (
        role.get("within") == NODE and role["pods"] > 1
    )
    if not role["gpus"] or len(layers) > 1 or shares_a_node:
        return False
    if form:
        return not form.has_roles
    return role["gpus"] in site.widths or "max_per_node" in role or bool(job.max_slices_per_rack)


def _plain(job: Job, role: GangRole, asked: Role, site: Site, form: Form | None, default_slices: bool) -> Job:
    shares_nodes = form.shares_nodes if form else asked["gpus"] not in site.widths
    levels = [level for level in site.levels if level in (job.within, asked.get("within"))]
    job = replace(
        job,
        nodes=role.size,
        min_nodes=asked.get("min_pods"),
        gpus_per_node=asked["gpus"] if shares_nodes else None,
        selector=None if shares_nodes or gpus_of(role, site) is None else {GPUS_LABEL: str(asked["gpus"])},
        resources=asked.get("resources"),
        exclude=asked.get("exclude"),
        compact=asked.get("compact"),
        within=levels[-1] if levels else None,
    )
    for layer in asked.get("layers", ()):
        return replace(job, slice=layer["size"], slice_level=None if layer["level"] == NODE else layer["level"])
    if role.topology != TopologyRequest() or not default_slices:
        return replace(job, slice=1)
    return replace(job, slice=_largest_divisor(role.replica_size, site.slice)) if role.replica_size else job


def _with_default_slices(gang: Gang, roles: Sequence[GangRole], asked: Sequence[Role], site: Site) -> list[Role]:
    """GPU pods that ask for no topology go in racks: a leader with its workers if they are few, or else by slices."""
    unasked = {
        role.name: role
        for role, one in zip(roles, asked, strict=True)
        if one["gpus"] and role.topology == TopologyRequest()
    }
    is_led = (
        gang.owner
        and gang.owner.roles is Roles.ONE_IF_ALIKE
        and all(one["name"] in unasked for one in asked if one["gpus"])
    )
    is_one_slice = is_led and len(unasked) > 1 and sum(role.size for role in unasked.values()) <= site.slice
    sliced = []
    for one in asked:
        if role := unasked.get(one["name"]):
            size = _largest_divisor(gcd(role.replica_size or role.size, one.get("min_pods", 0)), site.slice)
            if is_one_slice:
                one = one | {"within": site.rack, "group": "slice"}
            elif size > 1:
                one = one | {"layers": [Layer(level=site.rack, size=size)]}
        sliced.append(one)
    return sliced


def _largest_divisor(number: int, most: int) -> int:
    return next(size for size in range(min(number, most), 0, -1) if number % size == 0)
