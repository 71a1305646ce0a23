"""What the engine and the client tell their callers."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, overload

import numpy as np

from rackfit.cluster.allocation import LOST, NO_GPU, Allocation
from rackfit.cluster.arrays import Ints, run_starts
from rackfit.cluster.job import Job, Spec
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.plan import Score
from rackfit.cluster.record import Handover, Record, Status
from rackfit.cluster.roles import RoleSpec
from rackfit.cluster.topology import Topology
from rackfit.engine.events import (
    Change,
    HealthChanged,
    JobChanged,
    Mended,
    NodesChanged,
    PlanChanged,
    PoolsSized,
    ReservationChanged,
    SettingsChanged,
    StandbysChanged,
    UsageAged,
)

T = TypeVar("T")


@dataclass(slots=True, kw_only=True)
class Slice:
    nodes: list[str]  # in rank order; "" where a node has left the cluster
    path: list[str]  # of the smallest domain that holds it
    gpus: list[list[int]]  # for a job that shares nodes: its GPU indices on each node; else empty


@dataclass(slots=True, kw_only=True)
class Notice:
    """An order to leave some nodes, to be answered with `vacate`."""

    cause: str  # preempted, reclaimed, shrunk, resized, moved, degraded, plan or reserved
    nodes: list[str]
    deadline: float  # for stopping gracefully; after that, for answering at all
    stage: str  # grace, kill or set_aside
    by: str  # the job that needs the nodes, if any
    moves_to: Sequence[Slice] = ()  # for a step of a plan: all of the job's slices afterwards
    # For a job with roles, whose other pods may stay on the same nodes: the node and GPUs of each pod that must stop.
    roles: Mapping[str, list[str]] = field(default_factory=dict)
    role_gpus: Mapping[str, list[list[int]]] = field(default_factory=dict)
    # For a step of a plan that moves a job with roles: the node and GPUs of each of its ranks afterwards.
    moves_to_roles: Mapping[str, list[str]] = field(default_factory=dict)
    moves_to_role_gpus: Mapping[str, list[list[int]]] = field(default_factory=dict)
    exchange: int = 0  # if set, the job is `preempting` from its answer until the others of that exchange have answered


@dataclass(slots=True, kw_only=True)
class JobState:
    id: str
    status: Status
    generation: int = 0
    revision: int = 0
    slices: Sequence[Slice] = ()  # what it holds once its notice is answered, promised nodes included
    reason: str = ""
    never_fits: bool = False
    preempts: Sequence[str] = ()
    shrinks: Sequence[str] = ()
    notice: Notice | None = None
    nodes: int = 0  # how many it asks for; for a job with roles, how many pods
    priority: int = 0
    tenant: str = ""
    abridged: bool = False  # only in events from a server: its lists and its request may be left out
    request: Job | None = None  # what it asks for now. A server leaves out one that is over 64 KiB.
    submitted_at: float | None = None
    started_at: float | None = None
    checkpoint_at: float | None = None
    roles: Mapping[str, list[str]] = field(default_factory=dict)  # by name: the node of each rank, as in `slices`
    role_gpus: Mapping[str, list[list[int]]] = field(default_factory=dict)  # by name: the GPU indices of each rank
    refused: bool = False  # only in the answer of an `amend` or a `resize` that could not be done


@dataclass(slots=True, kw_only=True)
class ExpectedStart:
    at: float | None = None  # None if the job has started, or no time can be given
    wait_s: float | None = None  # from now until then
    reason: str = ""  # why there is no time; or with one, what is in doubt


@dataclass(slots=True, kw_only=True)
class Occupant:
    """A job's part of one node."""

    job: str
    status: str  # held, promised or leaving
    gpus: list[int]  # its indices if it shares nodes; else empty
    role: str = ""  # a job with roles has an Occupant for each of its pods


@dataclass(slots=True, kw_only=True)
class NodeState:
    name: str
    path: list[str]
    gpus: int
    gpu_type: str
    labels: dict[str, str]
    down: bool
    drained: bool
    idle_gpus: int  # 0 unless it is healthy
    jobs: list[Occupant]  # oldest first
    resources: dict[str, str] = field(default_factory=dict)  # as Kubernetes quantities, like the next two
    used: dict[str, str] = field(default_factory=dict)  # outside rackfit
    idle: dict[str, str] = field(default_factory=dict)  # what is left of each resource


@dataclass(slots=True, kw_only=True)
class Repair:
    job: str
    slice: int
    action: str  # swap, reclaim, move, preempt, shrink or degraded
    nodes: list[str]  # of the slice afterwards, in rank order
    evicts: Sequence[str] = ()
    shrinks: Sequence[str] = ()
    gpus: Sequence[list[int]] = ()  # as in Slice
    role: str = ""  # For a job with roles, `slice` counts the role's innermost slices, or else its pods.
    ranks: Sequence[int] = ()  # of that role: those that were replaced, dropped or are stuck. `nodes` are theirs.


@dataclass(slots=True, kw_only=True)
class Event:
    """One change. docs/api.md lists the kinds."""

    revision: int
    at: float
    kind: str
    job: JobState | None = None
    repair: Repair | None = None
    down: Sequence[str] = ()
    drained: Sequence[str] = ()
    up: Sequence[str] = ()
    nodes: Sequence[str] = ()  # added, changed or removed
    detail: str = ""
    abridged: bool = False  # only from a server: the lists of nodes were too long to send
    score: Score | None = None  # with `plan_ended`, if the plan had steps


def names_of(topology: Topology, nodes: Ints) -> list[str]:
    if len(nodes) <= 64 or LOST in nodes:
        return [topology.names[node] if node != LOST else "" for node in nodes.tolist()]
    names: list[str] = topology.names[nodes].tolist()
    return names


def path_around(topology: Topology, nodes: list[int]) -> list[str]:
    if not (racks := [topology.rack_of.item(node) for node in nodes if node != LOST]):
        return []
    first, last = topology.racks[min(racks)].path, topology.racks[max(racks)].path
    return list(first[: next((i for i, part in enumerate(first) if part != last[i]), len(first))])


class LazySlices(Sequence[Slice]):
    """Slices whose names are looked up only if they are read."""

    __slots__ = ("_list",)
    _list: list[Slice] | None

    @abstractmethod
    def _read(self) -> list[Slice]: ...

    def _slices(self) -> list[Slice]:
        if self._list is None:
            self._list = self._read()
        return self._list

    @overload
    def __getitem__(self, index: int) -> Slice: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Slice]: ...
    def __getitem__(self, index: int | slice) -> Slice | Sequence[Slice]:
        return self._slices()[index]

    def __iter__(self) -> Iterator[Slice]:
        return iter(self._slices())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._slices() == list(other)

    def __repr__(self) -> str:
        return repr(self._slices())

    def __reduce__(self) -> tuple[type, tuple[list[Slice]]]:
        return list, (self._slices(),)


class Slices(LazySlices):
    __slots__ = ("_allocation", "topology")

    def __init__(self, topology: Topology, allocation: Allocation) -> None:
        self.topology, self._allocation, self._list = topology, allocation, None

    @property
    def allocation(self) -> Allocation:
        if self._allocation.roles is not None:
            self._allocation = _by_rack(self.topology, self._allocation)
        return self._allocation

    def __len__(self) -> int:
        return len(self.allocation.sizes)

    def _read(self) -> list[Slice]:
        held = self.allocation
        nodes, names = held.nodes.tolist(), names_of(self.topology, held.nodes)
        gpus = [[gpu for gpu in row if gpu != NO_GPU] for row in held.gpu_lists()]
        spans = (slice(start, start + size) for start, size in zip(held.starts().tolist(), held.sizes, strict=True))
        return [Slice(nodes=names[s], path=path_around(self.topology, nodes[s]), gpus=gpus[s]) for s in spans]


def _by_rack(topology: Topology, pods: Allocation) -> Allocation:
    """For those who know nothing of roles: a slice for each rack, with each node once and all the job's GPUs there."""
    pods = pods.present()
    assert pods.gpus is not None
    places, index = np.unique(topology.places(pods.nodes), return_inverse=True)
    nodes, columns = topology.nodes_at(places), np.arange(topology.most_gpus)
    has_gpu = np.zeros((len(nodes), len(columns) + 1), np.bool_)  # the last column is for NO_GPU
    has_gpu[index[:, None], pods.gpus] = True
    sizes = np.diff(run_starts(topology.rack_of[nodes]), append=len(nodes))
    return Allocation(nodes, tuple(sizes.tolist()), np.where(has_gpu[:, :-1], columns, NO_GPU))


class ByRole(Mapping[str, T]):
    """Something of each role's pods, which is worked out only if it is read."""

    def __init__(self, roles: Sequence[RoleSpec], held: Allocation, read: Callable[[Allocation], T]) -> None:
        self._index_of = {role.name: index for index, role in enumerate(roles)}
        self._held, self._read, self._known = held, read, dict[str, T]()

    def __getitem__(self, name: str) -> T:
        if name not in self._known:
            self._known[name] = self._read(self.pods(name))
        return self._known[name]

    def pods(self, name: str) -> Allocation:
        return self._held.only(np.asarray(self._held.roles) == self._index_of[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._index_of)

    def __len__(self) -> int:
        return len(self._index_of)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[dict[str, T]]]:
        return dict, (dict(self),)


def show_nodes(told: JobState, topology: Topology, spec: Spec, held: Allocation) -> None:
    told.slices = Slices(topology, held)
    if spec.roles:
        told.roles, told.role_gpus = _by_role(topology, spec.roles, held)


def _by_role(
    topology: Topology, roles: Sequence[RoleSpec], pods: Allocation
) -> tuple[ByRole[list[str]], ByRole[list[list[int]]]]:
    nodes = ByRole(roles, pods, lambda of_role: names_of(topology, of_role.nodes))
    return nodes, ByRole(roles, pods, Allocation.gpu_lists)


def _notice(topology: Topology, record: Record, handover: Handover) -> Notice:
    spec, held, target = record.spec, record.held, handover.target
    leaving = held.only(held.differing(target)) if held and target else handover.leaving
    names = [] if leaving is None else names_of(topology, leaving.nodes)
    notice = Notice(
        cause=handover.cause,
        nodes=list(dict.fromkeys(names)) if spec.roles else names,
        deadline=handover.deadline,
        stage=handover.stage,
        by=handover.by,
        moves_to=Slices(topology, target) if target else (),
        exchange=handover.exchange,
    )
    if spec.roles and leaving:
        notice.roles, notice.role_gpus = _by_role(topology, record.roles, leaving)
    if spec.roles and target:
        notice.moves_to_roles, notice.moves_to_role_gpus = _by_role(topology, spec.roles, target)
    return notice


def job_state(topology: Topology, record: Record, revision: int) -> JobState:
    spec, held, handover, notice = record.spec, record.held, record.handover, None
    if handover and handover.answered:  # its new nodes are promised
        held = handover.target
    elif handover:
        notice = _notice(topology, record, handover)
    told = JobState(
        id=record.id,
        status=record.status,
        generation=record.generation,
        revision=revision,
        preempts=record.preempts,
        shrinks=record.shrinks,
        notice=notice,
        nodes=spec.nodes,
        priority=spec.priority,
        tenant=spec.tenant,
        request=spec.as_job(record.id),
        submitted_at=record.submitted_at if record.order else None,
        started_at=record.started_at,
        checkpoint_at=record.checkpoint_at,
    )
    if held:
        show_nodes(told, topology, spec, held)
    return told


def repair_of(topology: Topology, job_id: str, mended: Mended) -> Repair:
    nodes = names_of(topology, mended.nodes)
    return Repair(
        job=job_id,
        slice=mended.slice,
        action=mended.action,
        nodes=nodes,
        evicts=mended.evicts,
        shrinks=mended.shrinks,
        gpus=() if mended.gpus is None else mended.gpus.tolist(),
        role=mended.role,
        ranks=mended.ranks,
    )


def event_of(change: Change) -> Event:
    event = Event(revision=change.revision, at=change.at, kind="")
    if isinstance(change, JobChanged):
        event.kind, event.job = change.kind, job_state(change.topology, change.record, change.revision)
        if change.kind == "released":
            event.job.status, event.job.slices, event.job.notice = "unplaced", (), None
            event.job.roles, event.job.role_gpus = {}, {}
        if change.mended:
            event.repair = repair_of(change.topology, change.record.id, change.mended)
    elif isinstance(change, HealthChanged):
        marks = (change.health & DOWN != 0, change.health & DRAINED != 0, change.health == 0)
        event.kind = "health"
        event.down, event.drained, event.up = (names_of(change.topology, change.nodes[mark]) for mark in marks)
    elif isinstance(change, NodesChanged):
        event.kind, event.nodes = "nodes", change.names
    elif isinstance(change, PoolsSized):
        nodes = sum(pool.nodes * count for pool, count in change.wanted.items())
        event.kind, event.detail = "pools_sized", f"{nodes:,} nodes are to be held back"
    elif isinstance(change, StandbysChanged):
        event.kind = "held_back" if change.held else "let_go"
        event.nodes = [name for standby in change.standbys for name in names_of(change.topology, standby.nodes)]
    elif isinstance(change, SettingsChanged):
        event.kind = "settings"
    elif isinstance(change, UsageAged):
        event.kind = "shares"
    elif isinstance(change, ReservationChanged):
        event.kind, event.detail = change.kind, change.reservation.id
    elif isinstance(change, PlanChanged):
        event.kind, event.detail, event.score = change.kind, change.detail, change.score
    else:
        event.kind, event.detail = "gathering", change.gathering.job if change.gathering else ""
    return event
