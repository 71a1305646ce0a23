"""A job as a user writes it, and the checked form with every default filled in."""

import dataclasses
import math
import pickle
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, partial
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.labels import LabelIndex
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES, MAX_PRIORITY, MAX_SHARED_EXCLUDE
from rackfit.cluster.racks import Labels, sorted_labels
from rackfit.cluster.resources import Amounts, Quantities, asked_of_a_node
from rackfit.cluster.roles import (
    Beside,
    Role,
    RoleSpec,
    as_written,
    check_resources_exist,
    fields_of,
    level_or_node,
    role_specs,
)
from rackfit.cluster.settings import Settings
from rackfit.cluster.topology import Topology


@dataclass(frozen=True, kw_only=True)
class Job:
    """A gang to place. A field left as None takes the cluster's default; docs/formats.md explains each."""

    id: str
    nodes: int | None = None
    gpus: int | None = None
    slice: int | None = None
    slice_level: str | None = None
    within: str | None = None
    compact: bool | None = None
    exclusive: bool | None = None
    max_slices_per_rack: int | None = None
    gpu_type: str | None = None
    gpus_per_node: int | None = None
    min_nodes: int | None = None
    priority: int | None = None
    preemptible: bool | None = None
    may_preempt: bool | None = None
    grace_s: float | None = None
    borrow: bool | None = None
    movable: bool | None = None
    restart_s: float | None = None
    duration_s: float | None = None
    tenant: str | None = None
    selector: Mapping[str, str] | None = None
    exclude: Hostlist | None = None
    resources: Quantities | None = None
    roles: Sequence[Role] | None = None
    beside: Beside | None = None
    reservation: str | None = None
    saves_on_notice: bool | None = None


FIELDS = tuple(f.name for f in fields(Job) if f.name != "id")
_SHARED = tuple(name for name in FIELDS if name != "duration_s")  # run times differ from job to job
_NESTED = ("resources", "roles", "beside")
_NESTED_VALUES, _NONE_NESTED = attrgetter(*_NESTED), (None,) * len(_NESTED)
_HASHABLE_VALUES = attrgetter(*(name for name in _SHARED if name not in ("selector", "exclude", *_NESTED)))
# What a job with roles says for each role instead, or can't say.
NOT_WITH_ROLES = {
    "nodes": "pods", "gpus": "gpus", "gpus_per_node": "gpus", "resources": "resources", "min_nodes": "min_pods",
    "slice": "layers", "slice_level": "layers", "max_slices_per_rack": "max_per_node or balanced",
}  # fmt: skip
_MOST_BYTES_OF_A_KEY = 32_768


class PodNeeds(NamedTuple):
    """What a job asks of each of its nodes. Jobs whose needs are equal can use the same nodes."""

    gpu_type: str | None
    selector: Labels
    exclude: frozenset[str]
    gpus_per_node: int
    node_gpus: int


class BesideSpec(NamedTuple):
    job: str
    level: int  # one more than that of racks for a node


@dataclass(frozen=True, slots=True)
class Spec:
    """What a job asks for. Jobs that ask alike share one Spec. Levels are numbers, and 0 stands for "not set".

    A job has ranks: nodes, or pods if it has roles. `nodes` and `min_nodes` count those.
    """

    nodes: int
    min_nodes: int
    slice: int
    slice_level: int
    within: int  # -1: the whole cluster
    compact: bool
    exclusive: bool
    max_slices_per_rack: int
    gpu_type: str | None
    selector: Labels
    exclude: frozenset[str]
    gpus_per_node: int  # set: it shares nodes
    node_gpus: int  # set: it takes whole nodes with exactly this many GPUs
    priority: int
    preemptible: bool
    may_preempt: bool  # false: it evicts and shrinks borrowers only
    grace_s: float
    borrow: bool
    movable: bool
    restart_s: float
    duration_s: float  # inf: not known
    tenant: str
    resources: Amounts  # for each node of a job without roles
    roles: tuple[RoleSpec, ...]
    beside: BesideSpec | None
    reservation: str  # the id of one that it may use
    saves_on_notice: bool  # false: a planned move also loses the work since its last checkpoint
    given: Mapping[str, Any] = field(compare=False)  # the fields as written, for snapshots

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Several times faster than the default, which matters when a server hands its jobs to the planner."""
        return Spec, _SPEC_VALUES(self)

    @property
    def elastic(self) -> bool:
        return self.min_nodes < self.nodes

    @property
    def takes_resources(self) -> bool:
        """Whether its ranks count against their nodes' resources, if only as pods."""
        return bool(self.roles or self.resources)

    @property
    def pod(self) -> PodNeeds:
        return PodNeeds(self.gpu_type, self.selector, self.exclude, self.gpus_per_node, self.node_gpus)

    @property
    def constraints(self) -> Hashable:
        """Jobs that agree in this, and in their size, priority, tenant and run time, fit or fail to fit alike."""
        return _CONSTRAINTS(self)

    def as_job(self, job_id: str) -> Job:
        """A job that asks for just this. Every answer has one, and Job's constructor is too slow for that."""
        job, given = object.__new__(Job), self.given
        named = vars(job)  # what is not in here reads as the class's default, None
        named.update(given, id=job_id)
        if "gpus" in given:
            named.pop("nodes", None)
        if "selector" in given:
            named["selector"] = dict(self.selector)
        if self.roles or self.beside or "resources" in given:
            nested = {name: given[name] for name in _NESTED if name in given}
            named.update(pickle.loads(pickle.dumps(nested)))  # a deep copy, at a tenth of the usual cost
        return job

    @property
    def preempts_below(self) -> float:
        """A borrower outranks nobody, or it could evict its lender."""
        return -math.inf if self.borrow else float(self.priority)


_SPEC_VALUES = attrgetter(*(f.name for f in fields(Spec)))
# These have no bearing on which nodes a job may keep.
TERMS = (
    "priority", "preemptible", "may_preempt", "movable", "grace_s", "restart_s", "duration_s", "saves_on_notice",
    "compact",
)  # fmt: skip
# A new field counts as a constraint unless it is named here, so two jobs are never taken for alike by oversight.
_NOT_CONSTRAINTS = {
    "nodes", "min_nodes", "slice", "priority", "tenant", "duration_s",
    "compact", "preemptible", "grace_s", "movable", "restart_s", "saves_on_notice", "given",
}  # fmt: skip
_CONSTRAINTS = attrgetter(*(f.name for f in fields(Spec) if f.name not in _NOT_CONSTRAINTS))


class Specs:
    """Turns jobs into Specs for one cluster, remembering recent answers."""

    def __init__(self, topology: Topology, settings: Settings, labels: Callable[[], LabelIndex] | None = None) -> None:
        """`labels` gives the topology's index, if the caller has one. Few jobs need it."""
        self._topology, self._settings = topology, settings
        self._labels = labels or cache(partial(LabelIndex, topology))
        self._known: dict[tuple[Any, ...], Spec] = {}

    def of(self, job: Job, *, stored: bool = False) -> Spec:
        """`stored` is for a job from a snapshot, which was checked against the nodes of its own day."""
        try:
            checks.name("id", job.id)
            values = _HASHABLE_VALUES(job)
            selector = None if job.selector is None else sorted_labels("selector", job.selector)
            exclude = tuple(job.exclude) if isinstance(job.exclude, list) else job.exclude
            # True equals 1, so the types are part of the key: a wrong one must not pass as a known right one.
            nested = b"" if _NESTED_VALUES(job) == _NONE_NESTED else _as_key(_NESTED_VALUES(job))
            key = (stored, selector, exclude, nested, values, *map(type, values))
            try:
                spec = self._known[key]
            except (KeyError, TypeError):
                spec = self.resolve({f: getattr(job, f) for f in _SHARED if getattr(job, f) is not None}, stored)
                if len(self._known) >= 4096:
                    self._known.clear()
                names = len(spec.exclude) + sum(len(role.exclude) for role in spec.roles)
                is_short = hostlist.length(job.exclude or "") <= _MOST_BYTES_OF_A_KEY
                if nested is not None and is_short and names <= MAX_SHARED_EXCLUDE:
                    self._known[key] = spec
            if spec.beside and spec.beside.job == job.id:
                raise InputError("beside: a job can't be beside itself", "beside", "job")
            if job.duration_s is None:
                return spec
            duration_s = checks.seconds("duration_s", job.duration_s)
        except InputError as error:
            raise InputError(f"job {quote(job.id)}: {error}", *error.at) from None
        return dataclasses.replace(spec, duration_s=duration_s, given={**spec.given, "duration_s": duration_s})

    def resolve(self, given: Mapping[str, Any], stored: bool = True) -> Spec:
        topology, settings = self._topology, self._settings
        get = {**(_for_roles(settings.defaults, given) if "roles" in given else settings.defaults), **given}.get
        gpu_type = checks.text("gpu_type", get("gpu_type", "")) or None
        selector = sorted_labels("selector", get("selector", {}))
        shared = checks.whole("gpus_per_node", get("gpus_per_node", 1), 1, MAX_GPUS_PER_NODE)
        shared, compact = shared if get("gpus_per_node") else 0, checks.flag("compact", get("compact", True))
        if roles := role_specs(topology, given["roles"], compact, gpu_type, stored) if "roles" in given else ():
            nodes, node_gpus = sum(role.pods for role in roles), 0
        else:
            nodes, shared, node_gpus = self._size(given, shared, gpu_type, selector, stored)
        resources, beside = asked_of_a_node(get("resources", {})), self._beside(get("beside"))
        if not stored:
            check_resources_exist(topology, resources)
        size = checks.whole("slice", get("slice", settings.slice), 1, MAX_NODES)
        if "slice" in given and nodes % size:
            raise InputError(f"slice {size} does not divide nodes {nodes}. {self._slice_advice(nodes, size)}", "slice")
        within = self._level("within", get("within"), -1)
        if beside and beside.level <= topology.rack_level:
            within = max(within, beside.level)
        slice_level = max(within, self._level("slice_level", get("slice_level"), topology.rack_level))
        per_rack = checks.whole("max_slices_per_rack", get("max_slices_per_rack", 1), 1, MAX_NODES)
        if get("max_slices_per_rack") and slice_level != topology.rack_level:
            raise InputError("max_slices_per_rack needs slices that each sit in one rack. Leave slice_level out.")
        with inside("exclude", "exclude"):
            listed = topology.expand(get("exclude", ""))
            exclude = frozenset(listed)
            if not stored and "exclude" in given and len(topology.nodes_among(exclude, listed)) < len(listed):
                topology.nodes_named(given["exclude"])  # names the first that is missing
        grace_s, borrow = checks.seconds("grace_s", get("grace_s", 30)), checks.flag("borrow", get("borrow", False))
        return Spec(
            nodes=nodes,
            min_nodes=sum(role.min_pods for role in roles) or _min_nodes(get("min_nodes", nodes), nodes, size),
            slice=size,
            slice_level=slice_level,
            within=within,
            compact=compact,
            exclusive=checks.flag("exclusive", get("exclusive", False)),
            max_slices_per_rack=per_rack if get("max_slices_per_rack") else 0,
            gpu_type=gpu_type,
            selector=selector,
            exclude=exclude,
            gpus_per_node=shared,
            node_gpus=node_gpus,
            priority=checks.whole("priority", get("priority", 0), -MAX_PRIORITY - 1, MAX_PRIORITY),
            preemptible=checks.flag("preemptible", get("preemptible", True)) or borrow,
            may_preempt=checks.flag("may_preempt", get("may_preempt", True)),
            grace_s=min(grace_s, settings.timing.borrower_grace_s) if borrow else grace_s,
            borrow=borrow,
            movable=checks.flag("movable", get("movable", False)),
            restart_s=checks.seconds("restart_s", get("restart_s", 300)),
            duration_s=math.inf if get("duration_s") is None else checks.seconds("duration_s", get("duration_s")),
            tenant=checks.text("tenant", get("tenant", "")),
            resources=resources,
            roles=roles,
            beside=beside,
            reservation=checks.text("reservation", get("reservation", "")),
            saves_on_notice=checks.flag("saves_on_notice", get("saves_on_notice", True)),
            given=_pinned(given, nodes, shared, node_gpus, selector, exclude),
        )

    def _level(self, field: str, name: object, default: int) -> int:
        return default if name in (None, "") else self._topology.level(field, checks.text(field, name))

    def _beside(self, beside: object) -> BesideSpec | None:
        if beside is None:
            return None
        with inside("beside", "beside"):
            given = fields_of("it", beside, Beside.__annotations__, Beside.__annotations__)
            return BesideSpec(checks.name("job", given["job"]), level_or_node(self._topology, "level", given["level"]))

    def _size(
        self, given: Mapping[str, Any], shared: int, gpu_type: str | None, selector: Labels, stored: bool
    ) -> tuple[int, int, int]:
        """The job's `nodes`, `gpus_per_node` and `node_gpus`."""
        if "gpus" not in given:
            if "nodes" not in given:
                raise InputError("give its size as nodes or as gpus, or give roles")
            return checks.whole("nodes", given["nodes"], 1, MAX_NODES), shared, 0
        gpus = checks.whole("gpus", given["gpus"], 1, MAX_NODES * MAX_GPUS_PER_NODE)
        if "nodes" in given:
            nodes = checks.whole("nodes", given["nodes"], 1, MAX_NODES)
            if not stored or gpus % nodes or gpus > nodes * MAX_GPUS_PER_NODE or "gpus_per_node" in given:
                raise InputError("give nodes or gpus, not both. For a part of each node, use gpus_per_node.", "gpus")
            return nodes, 0, gpus // nodes
        widths = [shared] if shared else self.node_sizes(gpu_type, selector) or [self._settings.gpus_per_node]
        for width in widths:
            if gpus % width == 0:
                return checks.whole("nodes", gpus // width, 1, MAX_NODES), shared, 0 if shared else width
            if gpus < width and "gpus_per_node" not in given:
                return 1, gpus, 0
        below = gpus - gpus % widths[0]
        choices = f"{below} or {below + widths[0]}" if below else widths[0]
        raise InputError(
            f"gpus {gpus} is neither whole nodes of {widths[0]} GPUs nor a part of one. Use {choices}.", "gpus"
        )

    def node_sizes(self, gpu_type: str | None, selector: Labels) -> list[int]:
        """The GPU counts of the nodes with this type and these labels: the cluster's default, then the commonest."""
        topology, nodes = self._topology, Counter[int]()
        if not selector:
            for (node_type, gpus), count in topology.hardware.items():
                if gpu_type in (None, node_type):
                    nodes[gpus] += count
        elif labelled := self._labels().matching(selector):
            if len(topology.hardware) == 1 and topology.hardware.total() == topology.size:
                return self.node_sizes(gpu_type, ())
            ids = np.asarray(labelled.to_array())
            ids = ids[topology.gpus[ids] > 0]
            if gpu_type is not None:
                ids = ids[topology.type_of[ids] == topology.type_codes.get(gpu_type)]
            nodes.update({gpus: count for gpus, count in enumerate(np.bincount(topology.gpus[ids]).tolist()) if count})
        return sorted(nodes, key=lambda gpus: (gpus != self._settings.gpus_per_node, -nodes[gpus], gpus))

    def _slice_advice(self, nodes: int, size: int) -> str:
        divisors = [str(d) for d in range(min(size, nodes, 4096), 0, -1) if nodes % d == 0][:2]
        usual = self._settings.slice
        full, rest = divmod(nodes, usual)
        parts = ([f"{full} × {usual}"] if full > 1 else [str(usual)] * full) + ([str(rest)] if rest else [])
        return f"Use slice {' or '.join(divisors)}, or leave it out for {' + '.join(parts)}."


def _as_key(values: tuple[object, ...]) -> bytes | None:
    """None if they are too large to keep, or hold anything but plain values."""
    try:
        key = msgspec.msgpack.encode(values)
    except (TypeError, OverflowError, UnicodeError, RecursionError):
        return None
    return key if len(key) <= _MOST_BYTES_OF_A_KEY else None


def _for_roles(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The cluster's defaults that hold for a job with roles, each of whose ranks stands alone in its Spec."""
    for name, instead in NOT_WITH_ROLES.items():
        if name in given:
            raise InputError(f"a job with roles has no {name}. Give {instead} in each role.", name)
    return {name: value for name, value in defaults.items() if name not in NOT_WITH_ROLES} | {"slice": 1}


def _min_nodes(value: object, nodes: int, size: int) -> int:
    least = checks.whole("min_nodes", value, 1, nodes)
    if least < nodes and (least % size or nodes % size):
        raise InputError(
            f"an elastic job is whole slices, but slice {size} does not divide both min_nodes {least} and "
            f"nodes {nodes}. Use slice {math.gcd(least, nodes)}.",
            "min_nodes",
        )
    return least


def _pinned(
    given: Mapping[str, Any], nodes: int, shared: int, node_gpus: int, selector: Labels, exclude: frozenset[str]
) -> dict[str, Any]:
    """A private copy of the fields, with the size spelt out so that it means the same after nodes change."""
    pinned = (
        {**given, "roles": list(map(as_written, given["roles"]))} if "roles" in given else {"nodes": nodes, **given}
    )
    if "gpus" in given and not node_gpus:
        del pinned["gpus"]
        pinned["gpus_per_node"] = shared
    if "selector" in given:
        pinned["selector"] = dict(selector)
    if "exclude" in given and len(exclude) <= MAX_SHARED_EXCLUDE:
        pinned["exclude"] = hostlist.compress(dict.fromkeys(hostlist.expand(given["exclude"])))
    elif "exclude" in given and not isinstance(given["exclude"], str):  # too long to tidy while calls wait
        pinned["exclude"] = ",".join(given["exclude"])
    return {name: _plain(value) for name, value in pinned.items()}


def _plain(value: Any) -> Any:
    """A copy that JSON can hold, as it can't NumPy's numbers or fractions."""
    if isinstance(value, Mapping):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(_plain, value))
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value
