"""The roles of a job: as a user writes them, and checked. A role is a number of like pods, and how they must sit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_LAYERS, MAX_NODES, MAX_PODS, MAX_ROLES
from rackfit.cluster.racks import Labels, sorted_labels
from rackfit.cluster.resources import Amounts, Quantities, asked_of_a_node
from rackfit.cluster.topology import Topology

NODE = "node"  # the level under the last

RanksByRole = Mapping[str, Sequence[int]]  # by the name of each role. A job without roles has the role "".


class Layer(TypedDict):
    """Each run of `size` ranks sits in one domain of `level`."""

    level: str
    size: int


class Role(TypedDict):
    """Like pods of one job. docs/formats.md explains each field."""

    name: str
    pods: int
    gpus: int
    resources: NotRequired[Quantities]
    layers: NotRequired[Sequence[Layer]]
    within: NotRequired[str]
    group: NotRequired[str]
    balanced: NotRequired[bool]
    max_per_node: NotRequired[int]
    min_pods: NotRequired[int]
    compact: NotRequired[bool]
    gpu_type: NotRequired[str]
    selector: NotRequired[Mapping[str, str]]
    exclude: NotRequired[Hostlist]


class Beside(TypedDict):
    """In the same domain of `level` as another job."""

    job: str
    level: str


class LayerSpec(NamedTuple):
    level: int
    size: int


class RoleSpec(NamedTuple):
    """Levels are numbers, and that of nodes is one more than that of racks. The job's own filters hold as well."""

    name: str
    pods: int
    min_pods: int
    gpus: int
    resources: Amounts
    layers: tuple[LayerSpec, ...]  # coarse to fine
    within: int  # -1: anywhere
    group: str
    balanced: bool
    max_per_node: int  # 0: any number
    compact: bool
    gpu_type: str | None
    selector: Labels
    exclude: frozenset[str]

    @property
    def step(self) -> int:
        """It grows and shrinks by this many pods: one slice of its outermost layer."""
        return self.layers[0].size if self.layers else 1

    @property
    def elastic(self) -> bool:
        return self.min_pods < self.pods


def removed_role(name: str, gpus: int, resources: Amounts) -> RoleSpec:
    """All that matters of a role whose pods are leaving is what each one has."""
    return RoleSpec(
        name=name, pods=1, min_pods=1, gpus=gpus, resources=resources, layers=(), within=-1, group="", balanced=False,
        max_per_node=0, compact=True, gpu_type=None, selector=(), exclude=frozenset(),
    )  # fmt: skip


def level_or_node(topology: Topology, field: str, name: object) -> int:
    if checks.text(field, name) in topology.levels:
        return topology.level(field, str(name))
    if name != NODE:
        known = (*topology.levels, NODE)
        raise InputError(f"{field}: there is no level {quote(name)}. {suggest(str(name), known)}", field)
    return len(topology.levels)


def level_name(topology: Topology, level: int) -> str:
    return (*topology.levels, NODE)[level]


def fields_of(what: str, value: object, known: Iterable[str], required: Iterable[str]) -> dict[str, Any]:
    """Those of a mapping that are set."""
    known = list(known)
    if not isinstance(value, Mapping):
        raise InputError(f"{what} must be a mapping with {', '.join(required)}, not {quote(value)}")
    for field in value:
        if field not in known:
            raise InputError(f"{what} has no field {quote(field)}. {suggest(str(field), known)}", str(field))
    if missing := [field for field in required if value.get(field) is None]:
        raise InputError(f"{what} needs {' and '.join(missing)}")
    return {field: one for field, one in value.items() if one is not None}


def check_resources_exist(topology: Topology, amounts: Amounts) -> None:
    for name, _ in amounts:
        if name not in topology.resources:
            advice = suggest(name, topology.resources) if topology.resources else "The nodes state no resources."
            raise InputError(f"resources: no node has {quote(name)}. {advice}", "resources", name)


def role_specs(
    topology: Topology, roles: object, compact: bool, gpu_type: str | None, stored: bool
) -> tuple[RoleSpec, ...]:
    """`compact` and `gpu_type` are the job's. What is `stored` was checked against the nodes of its own day."""
    specs: dict[str, RoleSpec] = {}
    for i, role in enumerate(_listed("roles", roles, 1, MAX_ROLES)):
        name = role.get("name") if isinstance(role, Mapping) else None
        with inside(f"role {quote(name)}" if name and isinstance(name, str) else f"roles[{i}]", "roles", i):
            given = fields_of("a role", role, Role.__annotations__, ("name", "pods", "gpus"))
            spec = _role_spec(topology, given, compact, gpu_type)
            if specs.setdefault(spec.name, spec) is not spec:
                raise InputError("name: two roles have this name", "name")
            if not stored:
                check_resources_exist(topology, spec.resources)
                with inside("exclude", "exclude"):
                    topology.nodes_named(given.get("exclude", ""))
    if (pods := sum(spec.pods for spec in specs.values())) > MAX_PODS:
        raise InputError(f"roles have {pods:,} pods in all; the limit is {MAX_PODS:,}", "roles")
    return tuple(specs.values())


def _listed(field: str, items: object, least: int, most: int) -> Sequence[Any]:
    if isinstance(items, str) or not isinstance(items, Sequence):
        raise InputError(f"{field} must be a list, not {quote(items)}", field)
    if not least <= len(items) <= most:
        raise InputError(f"{field} must list {least} to {most}, not {len(items):,}", field)
    return items


def _role_spec(topology: Topology, given: Mapping[str, Any], compact: bool, gpu_type: str | None) -> RoleSpec:
    get = given.get
    pods = checks.whole("pods", given["pods"], 1, MAX_PODS)
    gpus = checks.whole("gpus", given["gpus"], 0, MAX_GPUS_PER_NODE)
    within = level_or_node(topology, "within", given["within"]) if get("within", "") != "" else -1
    with inside("exclude", "exclude"):
        exclude = frozenset(topology.expand(get("exclude", "")))
    spec = RoleSpec(
        name=checks.name("name", given["name"]),
        pods=pods,
        min_pods=checks.whole("min_pods", get("min_pods", pods), 1, pods),
        gpus=gpus,
        resources=asked_of_a_node(get("resources", {})),
        layers=_layers(topology, get("layers", ()), pods, within),
        within=within,
        group=checks.text("group", get("group", "")),
        balanced=checks.flag("balanced", get("balanced", False)),
        max_per_node=checks.whole("max_per_node", given["max_per_node"], 1, MAX_PODS) if "max_per_node" in given else 0,
        compact=checks.flag("compact", get("compact", compact)),
        gpu_type=checks.text("gpu_type", get("gpu_type", "")) or (gpu_type if gpus else None),
        selector=sorted_labels("selector", get("selector", {})),
        exclude=exclude,
    )
    if spec.min_pods % spec.step:
        raise InputError(f"min_pods {spec.min_pods} is not whole slices of {spec.step}, its first layer", "min_pods")
    on_a_node = [layer.size for layer in spec.layers if layer.level > topology.rack_level]
    together = spec.min_pods if within > topology.rack_level else max(on_a_node, default=1)
    if 0 < spec.max_per_node < together:
        raise InputError(f"max_per_node is {spec.max_per_node}, but {together} pods must share a node", "max_per_node")
    return spec


def _layers(topology: Topology, layers: object, pods: int, within: int) -> tuple[LayerSpec, ...]:
    specs: list[LayerSpec] = []
    for i, layer in enumerate(_listed("layers", layers, 0, MAX_LAYERS)):
        with inside(f"layers[{i}]", "layers", i):
            given = fields_of("a layer", layer, Layer.__annotations__, Layer.__annotations__)
            level, size = level_or_node(topology, "level", given["level"]), checks.whole("size", given["size"], 1, pods)
            if specs and level <= specs[-1].level:
                before = level_name(topology, specs[-1].level)
                raise InputError(
                    f"level {quote(given['level'])} is not inside {quote(before)}, that of the layer before. "
                    "List layers from coarse to fine.",
                    "level",
                )
            if level < within:
                raise InputError(
                    f"level {quote(given['level'])} is wider than within {quote(level_name(topology, within))}", "level"
                )
            outer = specs[-1].size if specs else pods
            if outer % size:
                whose = "the size of the layer before" if specs else "the role's pods"
                raise InputError(f"size {size} does not divide {outer}, {whose}", "size")
            specs.append(LayerSpec(level, size))
    return tuple(specs)


def checked_ranks(field: str, ranks: RanksByRole | None) -> dict[str, list[int]]:
    if ranks is None:
        return {}
    if not isinstance(ranks, Mapping) or not all(isinstance(listed, Sequence) for listed in ranks.values()):
        raise InputError(
            f"{field} must map roles to lists of ranks, as in {{worker: [2, 3]}}, not {quote(ranks)}", field
        )
    return {
        checks.text(field, role): [checks.whole(f"{field}: a rank", rank, 0, MAX_NODES) for rank in listed]
        for role, listed in ranks.items()
    }


def as_written(role: Mapping[str, Any]) -> dict[str, Any]:
    """Without the fields that are not set, and with `exclude` as one hostlist."""
    written = {field: value for field, value in role.items() if value is not None}
    if not isinstance(written.get("exclude", ""), str):
        written["exclude"] = hostlist.compress(dict.fromkeys(hostlist.expand(written["exclude"])))
    return written
