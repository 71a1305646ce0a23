"""The whole state of a cluster: its topology, the records of its jobs, and the arrays derived from them.

Heuristics read it. Only events write it, through the methods here, which keep arrays and records in step.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.arrays import NONE, Ints
from rackfit.cluster.job import Spec, Specs
from rackfit.cluster.job_table import Columns, JobTable, tally_weight
from rackfit.cluster.occupancy import GATHERED, SEALED, STANDBY, Claim, Occupancy
from rackfit.cluster.plan import Applying, Step
from rackfit.cluster.record import Flaps, Gathering, Record
from rackfit.cluster.settings import Settings
from rackfit.cluster.standbys import Pool, Standby, Standbys
from rackfit.cluster.topology import Topology


@dataclass(frozen=True, eq=False, repr=False)
class Cluster:
    """A cluster at one moment: what `load` reads, `save` writes and an Engine starts from.

    It never changes, so any thread may read it. Its fields are not part of the public API.
    """

    topology: Topology
    settings: Settings
    now: float
    revision: int
    health: Ints
    records: tuple[Record, ...]
    flaps: dict[str, Flaps]
    lent_gpu_s: dict[str, float]
    gathering: Gathering | None
    applying: Applying | None = None
    spent: tuple[tuple[float, float], ...] = ()
    pools: Mapping[Pool, int] = field(default_factory=dict)
    pools_planned: bool = False
    standbys: tuple[Standby, ...] = ()


class State:
    def __init__(self, topology: Topology, settings: Settings, now: float = 0.0, revision: int = 0) -> None:
        self.settings, self.now, self.revision = settings, now, revision
        self.flaps: dict[str, Flaps] = {}
        self.lent: dict[str, tuple[float, int, float]] = {}  # by tenant: GPU-seconds so far, GPUs now, since when
        self.spent: list[tuple[float, float]] = []  # when each recent step of a plan started, and its cost
        self._reset(topology)

    def _reset(self, topology: Topology) -> None:
        self.topology = topology
        self.specs = Specs(topology, self.settings)
        self.occupancy = Occupancy(topology)
        self.cache: dict[Any, Any] = {}  # for what is derived from this topology and occupancy
        self.jobs: dict[str, Record] = {}
        self.number_of: dict[str, int] = {}
        self.records: list[Record | None] = [None]  # by number
        self.tenant_gpus: Counter[str] = Counter()  # only of tenants with a quota
        self.gathering: Gathering | None = None
        self.applying: Applying | None = None
        self.standbys = Standbys()
        self.table = JobTable()
        self._free_numbers: list[int] = []
        self._stale_rows: set[int] = set()
        self._sheltered: list[tuple[float, str]] = []  # a heap: when each job's minimum run time ends

    @classmethod
    def thawed(cls, frozen: Cluster) -> "State":
        state = cls(frozen.topology, frozen.settings, frozen.now, frozen.revision)
        state._thaw(frozen)
        return state

    def _thaw(self, frozen: Cluster) -> None:
        self.flaps = dict(frozen.flaps)
        self.lent = {tenant: (gpu_s, 0, frozen.now) for tenant, gpu_s in frozen.lent_gpu_s.items()}
        self._fill(frozen.health, frozen.records, frozen.gathering)
        self.spent = list(frozen.spent)
        self.set_plan(frozen.applying)
        self.standbys.want(dict(frozen.pools), frozen.pools_planned)
        self.hold(frozen.standbys, True)

    def frozen(self) -> Cluster:
        health, records = self.occupancy.health.copy(), tuple(self.jobs.values())
        lent = {tenant: gpu_s + gpus * (self.now - since) for tenant, (gpu_s, gpus, since) in self.lent.items()}
        return Cluster(
            self.topology,
            self.settings,
            self.now,
            self.revision,
            health,
            records,
            dict(self.flaps),
            lent,
            self.gathering,
            self.applying,
            tuple(self.spent),
            self.standbys.wanted,
            self.standbys.planned,
            tuple(self.standbys.held.values()),
        )

    def _fill(self, health: Ints, records: Sequence[Record], gathering: Gathering | None) -> None:
        unwell = health.nonzero()[0]
        self.occupancy.set_health(unwell, health[unwell])
        self.put(records)
        self.gather(gathering)

    def columns(self) -> Columns:
        if self._stale_rows:
            numbers, self._stale_rows = list(self._stale_rows), set()
            min_run_s = self.settings.timing.min_run_s
            self.table.write(numbers, map(self.records.__getitem__, numbers), self.topology, self.now, min_run_s)
        return self.table.columns(len(self.records))

    def records_of(self, numbers: Ints) -> list[Record]:
        """The jobs with these numbers, each once. Zeros are passed over."""
        return [record for number in sorted(set(numbers.ravel().tolist())) if (record := self.records[number])]

    def awaited(self, job_id: str, spec: Spec, held: Allocation) -> Ints:
        """By rank: the jobs that must leave before this one can use the node, in a row padded with zeros."""
        occupancy = self.occupancy
        awaited = occupancy.owners(occupancy.leaving, held)
        if spec.exclusive or occupancy.exclusive_jobs:  # then sharing a rack is a clash too
            nodes = self.topology.nodes_in(occupancy.racks_of(held.present().nodes))
            jobs, leaving = self.columns(), occupancy.leaving[nodes]
            leaving *= (leaving != self.number_of.get(job_id)) & (spec.exclusive | (jobs.weight[leaving] >= SEALED))
            by_rack = np.zeros((len(self.topology.racks), 2), np.int32)
            for column, who in enumerate((leaving, leaving * (jobs.stuck[leaving] > 0))):
                np.maximum.at(by_rack[:, column], self.topology.rack_of[nodes], who.max(axis=1))
            awaited = np.hstack((awaited, by_rack[self.topology.rack_of[held.nodes]]))
        return awaited * (held.nodes != LOST)[:, None] if held.has_lost else awaited

    def must_wait(self, job_id: str, spec: Spec, held: Allocation | None) -> bool:
        return bool(held and self.occupancy.leaving_nodes and self.awaited(job_id, spec, held).any())

    def next_unsheltered(self) -> float:
        """When the next minimum run time ends."""
        return self._sheltered[0][0] if self._sheltered else float("inf")

    def set_time(self, now: float) -> None:
        self.now = now
        while self._sheltered and self._sheltered[0][0] <= now:
            if (record := self.jobs.get(heapq.heappop(self._sheltered)[1])) and record.held:
                self._stale_rows.add(self.number_of[record.id])
                self.occupancy.touch(record.held.present().nodes)

    def put(self, records: Iterable[Record]) -> None:
        """Add or replace records, of distinct jobs. What they give up is freed before anything is taken."""
        moves = _Moves(self.occupancy)
        for record in records:
            number = self.number_of.get(record.id) or self._new_number(record.id)
            self._replace(number, self.records[number], record, moves)
            self.jobs[record.id] = self.records[number] = record
        moves.make()

    def remove(self, ids: Iterable[str]) -> None:
        moves = _Moves(self.occupancy)
        for job_id in ids:
            number = self.number_of.pop(job_id)
            self._replace(number, self.jobs.pop(job_id), None, moves)
            self.records[number] = None
            self._free_numbers.append(number)
        moves.make()

    def _new_number(self, job_id: str) -> int:
        if self._free_numbers:
            number = self.number_of[job_id] = self._free_numbers.pop()
        else:
            number = self.number_of[job_id] = len(self.records)
            self.records.append(None)
        return number

    def _replace(self, number: int, old: Record | None, new: Record | None, moves: "_Moves") -> None:
        record = new or old
        assert record
        spec = record.spec
        self._stale_rows.add(number)
        moves.add(number, tally_weight(spec), old, new)
        if spec.exclusive:
            self.occupancy.exclusive_jobs += (old is None) - (new is None)
        if spec.tenant in self.settings.quota_gpus:
            self.tenant_gpus[spec.tenant] += self.held_gpus(new) - self.held_gpus(old)
        if spec.borrow and (change := self._running_gpus(new) - self._running_gpus(old)):
            gpu_s, gpus, since = self.lent.get(spec.tenant, (0.0, 0, self.now))
            self.lent[spec.tenant] = (gpu_s + gpus * (self.now - since), gpus + change, self.now)
        min_run_s = self.settings.timing.min_run_s
        if min_run_s and new and new.started_at is not None and not (old and old.started_at == new.started_at):
            heapq.heappush(self._sheltered, (new.started_at + min_run_s, new.id))

    def held_gpus(self, record: Record | None) -> int:
        return record.held.gpu_count(self.topology) if record and record.held else 0

    def _running_gpus(self, record: Record | None) -> int:
        if record is None or record.started_at is None:
            return 0
        leaving = record.handover and record.handover.leaving
        return self.held_gpus(record) + (leaving.gpu_count(self.topology) if leaving else 0)

    def gather(self, gathering: Gathering | None) -> None:
        for change, value in ((self.gathering, False), (gathering, True)):
            if change:
                self.occupancy.keep(change.nodes.nodes, GATHERED, value)
        self.gathering = gathering

    def hold(self, standbys: Iterable[Standby], held: bool) -> None:
        for standby in standbys:
            self.standbys.change(standby, held)
            self.occupancy.keep(standby.nodes, STANDBY, held)

    def set_plan(self, applying: Applying | None) -> None:
        for plan, change in ((self.applying, -1), (applying, 1)):
            if plan:
                paths = chain(plan.keeps, *(step.clears for step in plan.pending + plan.moving))
                self.occupancy.fence(self.topology.racks_at(paths), change)
        self.applying = applying

    def start_step(self, cost: float) -> None:
        """The first pending step is under way."""
        plan = self.applying
        assert plan
        self.applying = plan._replace(pending=plan.pending[1:], moving=plan.moving + plan.pending[:1])
        self.spent = [(at, paid) for at, paid in self.spent if at > self.now - 3600] + [(self.now, cost)]

    def end_step(self, job_id: str) -> None:
        """The job's step is over: the one under way, or else its first pending one."""
        plan = self.applying
        assert plan
        field = "moving" if any(step.job == job_id for step in plan.moving) else "pending"
        steps: tuple[Step, ...] = getattr(plan, field)
        index = next(i for i, step in enumerate(steps) if step.job == job_id)
        self.occupancy.fence(self.topology.racks_at(steps[index].clears), -1)
        rest = steps[:index] + steps[index + 1 :]
        self.applying = plan._replace(moving=rest) if field == "moving" else plan._replace(pending=rest)

    def set_settings(self, settings: Settings) -> None:
        """Not those from which a job's Spec is worked out."""
        before, self.settings = self.frozen(), settings
        self._reset(self.topology)
        self._thaw(before)

    def set_topology(self, topology: Topology) -> None:
        """A node that is gone, in another rack or has other GPUs is LOST to its jobs. Health follows the name."""
        before = self.frozen()
        old = before.topology
        same_name = np.array([topology.number_of.get(name, LOST) for name in old.names.tolist()], np.intp)
        kept = (same_name != LOST).nonzero()[0]
        health = np.zeros(topology.size, np.uint8)
        health[same_name[kept]] = before.health[kept]
        new_number = np.full(old.size + 1, LOST, np.intp)
        kept = kept[_same_place_and_gpus(old, kept, topology, same_name[kept])]
        new_number[kept] = same_name[kept]
        self.flaps = {name: flaps for name, flaps in self.flaps.items() if name in topology.number_of}
        self.lent = {tenant: (gpu_s, 0, self.now) for tenant, gpu_s in before.lent_gpu_s.items()}
        self._reset(topology)
        self._fill(health, [_renumbered(record, new_number) for record in before.records], None)
        self.standbys.want(dict(before.pools), before.pools_planned)
        moved = (standby._replace(nodes=new_number[standby.nodes]) for standby in before.standbys)
        self.hold((standby for standby in moved if LOST not in standby.nodes), True)


def _same_place_and_gpus(old: Topology, old_nodes: Ints, new: Topology, new_nodes: Ints) -> Ints:
    codes: dict[object, int] = {}

    def coded(topology: Topology, nodes: Ints) -> Ints:
        racks = np.array([codes.setdefault(rack.path, len(codes)) for rack in topology.racks], np.intp)
        kinds = np.array([codes.setdefault(kind[:2], len(codes)) for kind in topology.kinds], np.intp)
        return np.stack((racks[topology.rack_of[nodes]], kinds[topology.kind_of[nodes]]))

    return (coded(old, old_nodes) == coded(new, new_nodes)).all(axis=0).nonzero()[0] if len(old_nodes) else NONE


def _renumbered(record: Record, new_number: Ints) -> Record:
    if handover := record.handover:
        assert not handover.target, "steps are dropped before the topology changes"
        leaving = handover.leaving and handover.leaving.renumbered(new_number).present()
        record = record._replace(handover=handover._replace(leaving=leaving))
    return record._replace(held=record.held.renumbered(new_number)) if record.held else record


class _Moves:
    """The writes to the arrays that follow from replacing some records, gathered so that they are made in bulk."""

    __slots__ = ("dropped", "labelled", "left", "noticed", "occupancy", "taken", "told")

    def __init__(self, occupancy: Occupancy) -> None:
        self.occupancy = occupancy
        self.dropped: list[Claim] = []  # out of `held`
        self.left: list[Claim] = []  # out of `leaving`
        self.noticed: list[Claim] = []  # from `held` to `leaving`
        self.told: list[Claim] = []  # into `leaving`
        self.taken: list[Claim] = []  # into `held`
        self.labelled: list[Allocation] = []

    def add(self, number: int, weight: int, old: Record | None, new: Record | None) -> None:
        if old is None and new and new.held and not new.handover and len(new.held.nodes) == new.spec.min_nodes:
            self.taken.append((number, weight, new.held))  # the usual case: a rigid job starts
            return
        leaving = new.handover.leaving if new and new.handover and not new.held else None
        if old and leaving and leaving is old.held and not old.handover and old.spec.nodes == old.spec.min_nodes:
            self.noticed.append((number, weight, leaving))  # and the next: a rigid job is evicted
            return
        was_held, was_leaving = _claims(old)
        held, leaving = _claims(new)
        if old and old.held and len(old.held.nodes) > old.spec.min_nodes:
            self.occupancy.label_parts(old.held, False)
        if new and new.held and len(new.held.nodes) > new.spec.min_nodes:
            self.labelled.append(new.held)
        if was_held and leaving is was_held and not held and not was_leaving:
            self.noticed.append((number, weight, was_held))
            return
        if (
            old
            and new
            and (old.awaiting != new.awaiting or old.spec is not new.spec or old.handover is not new.handover)
        ):
            for claim in filter(None, (was_held, was_leaving)):  # counts that look ahead depend on these too
                self.occupancy.touch(claim.present().nodes)
        if held is not was_held:
            if held and was_held and len(held.nodes) == len(was_held.nodes):
                differ = held.differing(was_held).nonzero()[0]
                held, was_held = held.only(differ), was_held.only(differ)
            if was_held:
                self.dropped.append((number, weight, was_held))
            if held:
                self.taken.append((number, weight, held))
        if leaving is not was_leaving:
            if was_leaving:
                self.left.append((number, weight, was_leaving))
            if leaving:
                self.told.append((number, weight, leaving))

    def make(self) -> None:
        occupancy = self.occupancy
        if self.dropped:
            occupancy.drop(occupancy.held, self.dropped)
        if self.left:
            occupancy.drop(occupancy.leaving, self.left)
        if self.noticed:
            occupancy.give_notice(self.noticed)
        if self.told:
            occupancy.take(occupancy.leaving, self.told)
        if self.taken:
            occupancy.take(occupancy.held, self.taken)
        for allocation in self.labelled:
            occupancy.label_parts(allocation, True)


def _claims(record: Record | None) -> tuple[Allocation | None, Allocation | None]:
    """What a record has in the `held` and `leaving` layers."""
    if record is None:
        return None, None
    handover = record.handover
    if handover is None:
        return record.held, None
    return (record.held.united(handover.target) if handover.target and record.held else record.held), handover.leaving
