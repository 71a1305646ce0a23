"""From a gang to the job that it asks the server for.

A gang of one role whose pods each have a node to themselves is a plain job of so many nodes. Any other has roles.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackfit.cluster import InputError, Job, Layer, Role
from rackfit.cluster.errors import inside, quote, suggest
from rackfit.cluster.formats.node_labels import levels_by_label
from rackfit.cluster.roles import NODE
from rackfit.service.kube.affinity import affinity_of
from rackfit.service.kube.annotations import INDEPENDENT, LevelLabel, TopologyRequest, gang_fields
from rackfit.service.kube.default_slices import plain_slice, with_default_slices
from rackfit.service.kube.fleet import GPUS_LABEL, LOCATED_LABEL, Demand
from rackfit.service.kube.fleet.demand import amount_of
from rackfit.service.kube.fleet.widths import commonest
from rackfit.service.kube.gang import Gang, GangRole
from rackfit.service.kube.pod import HOSTNAME

_STOPPING_S = 10  # beyond a pod's grace period, for its end to be seen


@dataclass(frozen=True, kw_only=True)
class Site:
    """What a request depends on besides its gang."""

    levels: Mapping[str, str]  # the label of each, by its name
    widths: Callable[[Collection[str]], Mapping[int, int]]  # but for these nodes, how many have each number of GPUs
    slice: int  # the cluster's
    tenant: str
    gpus_of: Callable[[Demand], int | None]  # None: all of a node's

    @property
    def rack(self) -> str:
        return list(self.levels)[-1]

    def level(self, named: LevelLabel) -> str:
        level_of = levels_by_label(self.levels) | {HOSTNAME: NODE}
        if named.label not in level_of:
            advice = suggest(named.label, level_of)
            raise InputError(f"{named.source}: {quote(named.label)} is not the label of a level. {advice}")
        return level_of[named.label]


def own_fields(gang: Gang) -> dict[str, Any]:
    of_roles = (template.annotations for role in gang.roles for template in role.templates)
    return gang_fields(of_roles, gang.owner.annotations if gang.owner else {})


def job_of(gang: Gang, site: Site, excluded: Mapping[str, Collection[str]], running: Job | None = None) -> Job:
    """`excluded` has nodes by role. `running` is what the server last took, if the gang runs: it keeps that form."""
    fields = {name: value for name, value in own_fields(gang).items() if name != "hold_s"}
    if fields.pop("independent", False) and (gang.owner or sum(role.size for role in gang.roles) > 1):
        raise InputError(f"{INDEPENDENT} is for the pod template of a Job or a StatefulSet that is in no other gang")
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
    running_roles = (running.roles or ()) if running else ()
    for role in present:
        with inside(f"role {role.name}" if len(present) > 1 else "the gang"):
            asked = _role(gang, role, site, excluded.get(role.name, ()), gang_has_domain=bool(job.within))
        before = next((one for one in running_roles if one["name"] == role.name), None)
        roles.append(_on_like_nodes(asked, before, takes_all=gpus_of(role, site) is None) if before else asked)
    _check_groups(present)
    if gang.is_one_role and _can_be_plain(gang, roles[0], job, running):
        return _plain(job, present[0], roles[0], site, running)
    if job.max_slices_per_rack:
        raise InputError("rackfit/max-slices-per-rack is only for a gang of one role, with one layer of slices")
    return replace(job, roles=with_default_slices(gang, roles, running_roles, site.rack, site.slice))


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


def _role(gang: Gang, role: GangRole, site: Site, excluded: Collection[str], *, gang_has_domain: bool) -> Role:
    gpus, topology, widths = gpus_of(role, site), role.topology, site.widths(excluded)
    _check_gpus(role, gpus, site)
    asked = Role(name=role.name, pods=role.size, gpus=commonest(widths) if gpus is None else gpus)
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
    if _keeps_apart(role, gang.namespace):
        asked["max_per_node"] = 1
    if asked["gpus"] in widths:
        asked["selector"] = {GPUS_LABEL: str(asked["gpus"])}
    elif not asked["gpus"] and (gang_has_domain or topology.required or topology.layers):
        asked["selector"] = {LOCATED_LABEL: "true"}  # a CPU node may lack the levels' labels, and so be in no domain
    if excluded:
        asked["exclude"] = sorted(excluded)
    _check_shared_node(asked)
    return asked


def _on_like_nodes(asked: Role, before: Role, *, takes_all: bool) -> Role:
    """A running role keeps to the size of node that it began on, whichever sizes the cluster has gained or lost."""
    kept = asked.copy()
    if takes_all:
        kept["gpus"] = before["gpus"]
    if kept["gpus"]:
        kept.pop("selector", None)
        if "selector" in before:
            kept["selector"] = before["selector"]
    return kept


def _check_gpus(role: GangRole, gpus: int | None, site: Site) -> None:
    waiting, demand = {pod.demand: pod for pod in role.pods if pod.gated}, role.templates[-1].demand
    if odd := next((pod for asked, pod in waiting.items() if site.gpus_of(asked) != gpus), None):
        raise InputError(f"pod {odd.name} asks for other GPUs than its newer pods do. Delete it, to have it made anew.")
    if role.size > 1 and gpus and not demand.gpus and not any(claim.is_template for claim in demand.claims):
        raise InputError("its pods all name one ResourceClaim for their GPUs. Name a ResourceClaimTemplate.")


def _most(demands: Collection[Demand]) -> dict[str, str]:
    """While a role rolls, each rank has room for an old pod or a new one."""
    amounts = (amount for demand in demands for amount in demand.resources)
    return dict(sorted(amounts, key=lambda amount: (amount[0], amount_of(amount[1]), amount[1])))


def _layers(topology: TopologyRequest, pods: int, within: str | None, site: Site) -> list[Layer]:
    layers, order = list[Layer](), [*site.levels, NODE]
    for named, asked in topology.layers:
        size = asked or pods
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


def _takes_whole_nodes(role: Role) -> bool:
    return GPUS_LABEL in role.get("selector", {})


def _check_shared_node(role: Role) -> None:
    sizes = [layer["size"] for layer in role.get("layers", ()) if layer["level"] == NODE]
    together = role["pods"] if role.get("within") == NODE else max(sizes, default=1)
    if together > 1 and _takes_whole_nodes(role):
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


def _can_be_plain(gang: Gang, role: Role, job: Job, running: Job | None) -> bool:
    layers = role.get("layers", ())
    shares_a_node = any(layer["level"] == NODE and layer["size"] > 1 for layer in layers) or (
        role.get("within") == NODE and role["pods"] > 1
    )
    if not role["gpus"] or len(layers) > 1 or shares_a_node:
        return False
    if running:
        return not running.roles
    is_lone_pod = role["pods"] == 1 and not gang.owner
    return is_lone_pod or _takes_whole_nodes(role) or "max_per_node" in role or bool(job.max_slices_per_rack)


def _plain(job: Job, role: GangRole, asked: Role, site: Site, running: Job | None) -> Job:
    shares_nodes = bool(running.gpus_per_node) if running else not _takes_whole_nodes(asked)
    selector = None if gpus_of(role, site) is None else asked.get("selector")
    levels = [level for level in site.levels if level in (job.within, asked.get("within"))]
    job = replace(
        job,
        nodes=role.size,
        gpus_per_node=asked["gpus"] if shares_nodes else None,
        selector=running.selector if running else selector,
        resources=asked.get("resources"),
        exclude=asked.get("exclude"),
        compact=asked.get("compact"),
        within=levels[-1] if levels else None,
    )
    if not (layers := asked.get("layers")):
        return replace(job, slice=plain_slice(role, site.slice))
    return replace(job, slice=layers[0]["size"], slice_level=None if layers[0]["level"] == NODE else layers[0]["level"])
