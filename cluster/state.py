"""The whole state of a cluster: its topology, the records of its jobs, and the tables that follow from them.

Heuristics read it. Only events and transactions write it, through the methods here, which keep tables and records in
step. Each write costs in proportion to what it changes.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from rackfit.cluster import claims
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.amounts import AmountTables
from rackfit.cluster.arrays import Floats, Int32s, Int64s, Ints, extended
from rackfit.cluster.calendar import Calendar, booking_of
from rackfit.cluster.fleet import carried_over, new_fleet
from rackfit.cluster.holds import FOR_QUEUE_HEAD, FOR_STANDBY, PlanHolds, set_hold
from rackfit.cluster.job import Spec, Specs
from rackfit.cluster.kernel.summaries import recount_nodes
from rackfit.cluster.kernel.tables import NO_JOB
from rackfit.cluster.labels import LabelIndex
from rackfit.cluster.plan import Applying, Score, StepEnding
from rackfit.cluster.racks import Kind, Path, Rack
from rackfit.cluster.record import Flaps, Gathering, Record
from rackfit.cluster.reservations import Reservation
from rackfit.cluster.settings import Settings
from rackfit.cluster.standbys import Pool, Standby, Standbys
from rackfit.cluster.topology import RackChange, Topology
from rackfit.cluster.usage import Meter, Usage


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cluster:
    """A cluster at one moment: what `load` reads, `save` writes and an Engine starts from.

    It never changes, so any thread may read it. Its fields are not part of the public API.
    """

    topology: Topology
    settings: Settings
    health: Ints  # by node id
    now: float = 0.0
    revision: int = 0
    records: tuple[Record, ...] = ()  # oldest first
    flaps: Mapping[str, Flaps] = field(default_factory=dict)
    lent_gpu_s: Mapping[str, float] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    reservations: tuple[Reservation, ...] = ()
    gathering: Gathering | None = None
    applying: Applying | None = None
    last_plan: Score | None = None  # of the last that ended
    spent: tuple[tuple[float, float], ...] = ()
    pools: Mapping[Pool, int] = field(default_factory=dict)
    pools_planned: bool = False
    standbys: tuple[Standby, ...] = ()


class State:
    def __init__(self, cluster: Cluster) -> None:
        self._labels: LabelIndex | None = None
        self._load(cluster)

    def _load(self, cluster: Cluster) -> None:
        self.topology, self.settings = cluster.topology, cluster.settings
        self.now, self.revision = cluster.now, cluster.revision
        self.specs = Specs(self.topology, self.settings, self.labels)
        self.amounts = AmountTables()
        self.fleet = new_fleet(self.topology, self.settings.spares.per_rack, self.amounts)
        # `fleet` is replaced whenever a table grows, so nobody may keep it. Only `totals` always stays the same array.
        self._clock, self._helpful_at = self.fleet.totals["clock"], self.fleet.totals["helpful_at"]

        self.health: Ints = np.zeros(len(self.topology.rack_of), np.uint8)  # by node id
        self.failed_at: Floats = np.full(len(self.health), -math.inf)  # by node id: its last failure in `flaps`
        self.flaps: dict[str, Flaps] = {}
        unhealthy = cluster.health.nonzero()[0]
        self.set_health(unhealthy, cluster.health[unhealthy], cluster.flaps)

        self.jobs: dict[str, Record] = {}  # oldest first
        self.number_of: dict[str, int] = {}  # a job's number indexes the tables. It is used again after the job ends.
        self.records: list[Record | None] = [None]  # by number
        self.beside: dict[str, set[str]] = {}  # by id, perhaps of no known job: the jobs that must be beside it
        self.graces = Counter[float]()  # how many jobs have each `grace_s`
        self._unused_numbers: list[int] = []
        self._row_timers: list[tuple[float, str]] = []  # a heap: when time alone changes a job's row
        self._lent, self._used = Meter(cluster.lent_gpu_s, self.now), Meter(cluster.usage.recent_gpu_s, self.now)
        self.aged_at, self.decayed_gpu_s = cluster.usage.aged_at, cluster.usage.decayed_gpu_s  # see Usage
        self.put(cluster.records)
        self.reservations = {one.id: one for one in cluster.reservations}
        self.calendar = Calendar(self.topology, cluster.reservations)

        self.gathering: Gathering | None = None
        self.gather(cluster.gathering)
        self.standbys = Standbys()
        self.standbys.want(dict(cluster.pools), cluster.pools_planned)
        self.hold_standbys(cluster.standbys, True)
        self.applying: Applying | None = None
        self.last_plan = cluster.last_plan
        self.plan_holds = PlanHolds()
        self.spent = list(cluster.spent)  # when each recent step of a plan started, and its cost
        self.set_plan(cluster.applying)

    def frozen(self) -> Cluster:
        return Cluster(
            topology=self.topology,
            settings=self.settings,
            health=self.health.copy(),
            now=self.now,
            revision=self.revision,
            records=tuple(self.jobs.values()),
            flaps=dict(self.flaps),
            lent_gpu_s=self.lent_gpu_s(),
            usage=self.usage(),
            reservations=tuple(self.reservations.values()),
            gathering=self.gathering,
            applying=self.applying,
            last_plan=self.last_plan,
            spent=tuple(self.spent),
            pools=self.standbys.wanted,
            pools_planned=self.standbys.planned,
            standbys=tuple(self.standbys.held.values()),
        )

    # Reading

    def labels(self) -> LabelIndex:
        self._labels = self._labels or LabelIndex(self.topology)
        return self._labels

    def column(self, field: str) -> NDArray[Any]:
        """One field of NodeRow, by node id."""
        return self.fleet.nodes[field][: len(self.health)]

    def record(self, number: int) -> Record:
        record = self.records[number]
        assert record
        return record

    def jobs_on(self, nodes: Int64s, *, leavers_too: bool = False) -> list[Record]:
        """Those that stay on any of the nodes, oldest first."""
        records = map(self.record, claims.jobs_on(self.fleet, nodes, leavers_too=leavers_too))
        return sorted(records, key=lambda record: record.order)

    def blockers(self, job_id: str, spec: Spec, held: Allocation) -> claims.Blockers:
        """Who must leave before the job can use `held`.

        An overdrawn resource does not show who has it and who was promised it. So only a job whose record says that it
        is `awaiting` waits for resources, and any job that preempts to get some must say so at first.
        """
        number = self.number_of.get(job_id, NO_JOB)
        for_resources = spec.takes_resources and number != NO_JOB and self.record(number).awaiting
        return claims.blockers_of(self.fleet, number, spec.exclusive, for_resources, held)

    def must_wait(self, job_id: str, spec: Spec, held: Allocation | None) -> bool:
        return bool(held and self.fleet.totals["leaving_claims"].item() and self.blockers(job_id, spec, held).numbers)

    def held_gpus(self, record: Record | None) -> int:
        return record.held.gpu_count(self.topology) if record and record.held else 0

    def lent_gpu_s(self) -> dict[str, float]:
        return self._lent.read(self.now)

    def usage(self) -> Usage:
        recent = {tenant: gpu_s for tenant, gpu_s in self._used.read(self.now).items() if gpu_s}
        return Usage(self.aged_at, self.decayed_gpu_s, recent)

    def gpus_by_tenant(self) -> dict[str, int]:
        """What each one's own jobs are charged for now. It is kept only under fair shares."""
        return self._used.gpus()

    def charged_gpus(self, record: Record) -> int:
        """While a plan moves it, for the larger of its two places."""
        gpus, target = self.charge_for(record.spec, record.held), record.handover and record.handover.target
        return max(gpus, self.charge_for(record.spec, target)) if target else gpus

    def charge_for(self, spec: Spec, held: Allocation | None) -> int:
        """Their GPUs; or for an exclusive job, all that the racks have which it shuts."""
        if not held:
            return 0
        return held.shut_gpus(self.topology) if spec.exclusive else held.gpu_count(self.topology)

    def next_row_change(self) -> float:
        """When a minimum run time next ends, or a backfilled job's time is up."""
        return self._row_timers[0][0] if self._row_timers else math.inf

    # What has changed. Times here are readings of a clock that rises with each write to the tables.

    @property
    def clock(self) -> int:
        return int(self._clock.item())

    @property
    def helpful_at(self) -> int:
        """When something last happened that could let a waiting job in."""
        return int(self._helpful_at.item())

    def tick(self) -> int:
        """A time that is later than all so far."""
        self._clock += 1
        return self.clock

    def note_change_of_rights(self, some_may_gain: bool) -> None:
        """Even a loss takes a pass, as the head of the queue may be another now."""
        self._helpful_at[0] = at = self.tick()
        if some_may_gain:
            self.fleet.totals["rights_gained_at"][0] = at

    def improved_racks(self, since: int = -1) -> Int32s:
        """Those that have improved since then, and since `forget_improvements`."""
        racks = self.fleet.improved[: self.fleet.totals["improved_racks"].item()]
        return racks[self.fleet.times["improved_at"][racks] > since]

    def forget_improvements(self) -> None:
        """All who wait have seen them."""
        totals = self.fleet.totals
        totals["improved_racks"][0], totals["improved_since"][0] = 0, self.clock

    def racks_changed_since(self, clock: int) -> Int64s:
        return (self.fleet.times["changed_at"] > clock).nonzero()[0]

    # Jobs

    def set_time(self, now: float) -> None:
        self.now = now
        while self._row_timers and self._row_timers[0][0] <= now:
            job_id = heapq.heappop(self._row_timers)[1]
            if job_id in self.jobs:
                self._write([(self.number_of[job_id], self.jobs[job_id])])

    def put(self, records: Iterable[Record]) -> None:
        """Add or replace the records of distinct jobs."""
        numbered, min_run_s = [], self.settings.timing.min_run_s
        for record in records:
            number = self.number_of.get(record.id) or self._new_number(record.id)
            old = self.records[number]
            self.jobs[record.id] = self.records[number] = record
            numbered.append((number, record))
            if not old or old.spec is not record.spec:
                if old:
                    self._forget_request(old)
                    self._drop_outdated_claims(number, old, record.spec)
                self.graces[record.spec.grace_s] += 1
                if record.spec.beside:
                    self.beside.setdefault(record.spec.beside.job, set()).add(record.id)
            if record.spec.borrow or self.settings.half_life_s:
                self._count_use(record.spec, old, record)
            if min_run_s or record.backfilled:
                for at in set(self._row_changes(record)).difference(self._row_changes(old)):
                    heapq.heappush(self._row_timers, (at, record.id))
        self._write(numbered)

    def remove(self, ids: Iterable[str]) -> None:
        numbered = []
        for job_id in ids:
            number, old = self.number_of.pop(job_id), self.jobs.pop(job_id)
            self.records[number] = None
            self._unused_numbers.append(number)
            numbered.append((number, Record(id=job_id, spec=old.spec)))
            self._forget_request(old)
            if old.spec.borrow or self.settings.half_life_s:
                self._count_use(old.spec, old, None)
        self._write(numbered)
        for number, _ in numbered:
            self.amounts.forget(number)

    def _write(self, numbered: Sequence[tuple[int, Record]]) -> None:
        min_run_s = self.settings.timing.min_run_s
        context = claims.RowContext(self.topology, self.now, min_run_s, self.amounts)
        self.fleet = claims.write_jobs(self.fleet, numbered, context, len(self.records))

    def _forget_request(self, record: Record) -> None:
        spec = record.spec
        self.graces[spec.grace_s] -= 1
        if not self.graces[spec.grace_s]:
            del self.graces[spec.grace_s]
        if spec.beside:
            self.beside[spec.beside.job].remove(record.id)
            if not self.beside[spec.beside.job]:
                del self.beside[spec.beside.job]

    def _drop_outdated_claims(self, number: int, old: Record, spec: Spec) -> None:
        """The kernel counts a claim by these fields of its job, so it must be given back under the old ones."""
        if (old.spec.roles, old.spec.resources, old.spec.exclusive) != (spec.roles, spec.resources, spec.exclusive):
            self._write([(number, replace(old, held=None, handover=None))])
            self.amounts.forget(number)

    def _new_number(self, job_id: str) -> int:
        if not self._unused_numbers:
            self._unused_numbers.append(len(self.records))
            self.records.append(None)
        number = self.number_of[job_id] = self._unused_numbers.pop()
        return number

    def _row_changes(self, record: Record | None) -> list[float]:
        if record is None or record.started_at is None:
            return []
        times = (record.started_at + self.settings.timing.min_run_s, record.ends_at if record.backfilled else math.inf)
        return [at for at in times if self.now < at < math.inf]

    def _count_use(self, spec: Spec, old: Record | None, new: Record | None) -> None:
        if spec.borrow:
            self._lent.change(spec.tenant, self._running_gpus(new) - self._running_gpus(old), self.now)
        if self.settings.half_life_s:
            self._used.change(spec.tenant, self._used_gpus(new) - self._used_gpus(old), self.now)

    def age_usage(self, decayed_gpu_s: Mapping[str, float]) -> None:
        """`decayed_gpu_s` takes in all use until now."""
        self.aged_at, self.decayed_gpu_s = self.now, decayed_gpu_s
        self._used.reset(self.now)

    def _used_gpus(self, record: Record | None) -> int:
        if record and record.spec.exclusive:
            return max(self._running_gpus(record), record.most_shut_gpus) if record.held else 0
        return self._running_gpus(record)

    def _running_gpus(self, record: Record | None) -> int:
        if record is None or record.started_at is None:
            return 0
        leaving = record.handover and record.handover.leaving
        return self.held_gpus(record) + (leaving.gpu_count(self.topology) if leaving else 0)

    # Holds

    def gather(self, gathering: Gathering | None) -> None:
        for change, held in ((self.gathering, False), (gathering, True)):
            if change:
                set_hold(self.fleet, FOR_QUEUE_HEAD, change.nodes, held)
        self.gathering = gathering

    def hold_standbys(self, standbys: Iterable[Standby], held: bool) -> None:
        for standby in standbys:
            self.standbys.change(standby, held)
            set_hold(self.fleet, FOR_STANDBY, standby.nodes, held)

    def set_reservation(self, reservation: Reservation, stands: bool) -> None:
        """Add or replace it; or unless it `stands`, remove it."""
        if old := self.calendar.by_id.get(reservation.id):
            self.calendar.remove(reservation.id)
            recount_nodes(self.fleet, old.nodes, True)
        if stands:
            self.reservations[reservation.id] = reservation
            self.calendar.add(new := booking_of(self.topology, reservation))
            recount_nodes(self.fleet, new.nodes, False)
        else:
            del self.reservations[reservation.id]

    def set_plan(self, applying: Applying | None) -> None:
        for plan, held in ((self.applying, False), (applying, True)):
            if plan:
                paths = chain(plan.keeps, *(step.clears for step in plan.pending + plan.moving))
                self.plan_holds.change(self.fleet, self.topology, paths, held)
        self.applying = applying

    def await_checkpoints(self, job_id: str) -> None:
        assert self.applying
        self.applying = self.applying._replace(waiting={**self.applying.waiting, job_id: self.now})

    def _without_pending(self, index: int) -> Applying:
        plan = self.applying
        assert plan
        job_id, waiting = plan.pending[index].job, plan.waiting
        if job_id in waiting and all(step.job != job_id for step in plan.pending[:index]):
            waiting = {other: since for other, since in waiting.items() if other != job_id}
        return plan._replace(pending=plan.pending[:index] + plan.pending[index + 1 :], waiting=waiting)

    def start_step(self, index: int, cost: float) -> None:
        """That pending step is under way."""
        plan = self.applying
        assert plan
        self.applying = self._without_pending(index)._replace(moving=(*plan.moving, plan.pending[index]))
        while self.spent and self.spent[0][0] <= self.now - 3600:
            del self.spent[0]
        self.spent.append((self.now, cost))

    def end_step(self, job_id: str, index: int, ending: StepEnding, opened: Iterable[tuple[Path, int]]) -> None:
        """That pending step is over. If `index` is negative: the job's step under way, or else its first pending."""
        plan = self.applying
        assert plan
        if index < 0 and (step := next((step for step in plan.moving if step.job == job_id), None)):
            plan = plan._replace(moving=tuple(other for other in plan.moving if other is not step))
        else:
            index = next(i for i, step in enumerate(plan.pending) if step.job == job_id) if index < 0 else index
            step, plan = plan.pending[index], self._without_pending(index)
        self.plan_holds.change(self.fleet, self.topology, step.clears, False)
        self.applying = plan._replace(
            score=plan.score and plan.score.counting(ending),
            opened={**plan.opened, **dict(opened)} if opened else plan.opened,
        )

    # Nodes and settings

    def set_health(self, nodes: Int64s, health: Ints, flaps: Mapping[str, Flaps | None]) -> None:
        better = self.health[nodes] & ~health != 0
        self.health[nodes] = self.fleet.nodes["health"][nodes] = health
        recount_nodes(self.fleet, nodes[better], True)
        recount_nodes(self.fleet, nodes[~better], False)
        for name, history in flaps.items():
            node = self.topology.ids.id_of[name]
            self.failed_at[node] = max(history.failed_at, default=-math.inf) if history else -math.inf
            if history:
                self.flaps[name] = history
            else:
                del self.flaps[name]

    def set_settings(self, settings: Settings) -> None:
        """Jobs keep their Specs. If `rebuilds_tables`, then the tables, job numbers and the clock start anew."""
        old, self.settings = self.settings, settings
        if not settings.half_life_s:
            self.aged_at, self.decayed_gpu_s, self._used = 0.0, {}, Meter({}, self.now)
        elif not old.half_life_s:
            self.aged_at = self.now
        if rebuilds_tables(old, settings):
            self._load(self.frozen())
        else:
            self.specs = Specs(self.topology, settings, self.labels)

    def lost_in(self, change: RackChange) -> Int64s:
        """The nodes that the change takes from their jobs: those that leave, move to another rack or get other GPUs."""
        after = _by_name(change.new)
        lost = (
            name
            for name, (path, kind) in _by_name(change.old).items()
            if name not in after or (after[name][0], after[name][1][:2]) != (path, kind[:2])
        )
        return self.topology.ids.look_up(lost)

    def set_topology(self, topology: Topology, change: RackChange) -> None:
        """Health follows a node wherever it moves, and its jobs and standbys do not. End any gathering there first."""
        before, old, new = self.topology, _by_name(change.old), _by_name(change.new)
        if len(lost := self.lost_in(change)):
            self.put([_having_lost(record, lost) for record in self.jobs_on(lost, leavers_too=True)])
            self.hold_standbys(self.standbys.on(lost.tolist()), False)
            gone = [name for name in old if name not in new]
            nodes = before.ids.look_up(gone)
            self.set_health(nodes, np.zeros(len(nodes), np.uint8), dict.fromkeys(self.flaps.keys() & gone))
        self.plan_holds.mark(self.fleet, before, (rack.path for rack in change.old), False)
        self.topology, self.fleet = topology, carried_over(self.fleet, before, topology, change, self.amounts)
        self.plan_holds.mark(self.fleet, topology, (rack.path for rack in change.new), True)
        self.specs = Specs(topology, self.settings, self.labels)
        self.calendar.follow_nodes(topology, before.ids.look_up(old.keys() - new.keys()), new.keys() - old.keys())
        if (ids := len(topology.rack_of)) > len(self.health):
            self.health = extended(self.health, ids)
        if ids > len(self.failed_at):
            self.failed_at = extended(self.failed_at, ids + ids // 8, -math.inf)
        for name in old.keys() | new.keys() if self._labels else ():
            old_labels, new_labels = (side[name][1].labels if name in side else () for side in (old, new))
            if old_labels != new_labels:
                self.labels().relabel(topology.ids.id_of[name], old_labels, new_labels)


def rebuilds_tables(old: Settings, new: Settings) -> bool:
    before, after = ((one.spares.per_rack, one.timing.min_run_s, one.half_life_s > 0) for one in (old, new))
    return before != after


def _by_name(racks: Iterable[Rack]) -> dict[str, tuple[Path, Kind]]:
    return {name: (rack.path, kind) for rack in racks for name, kind in zip(rack.names, rack.kinds, strict=True)}


def _having_lost(record: Record, nodes: Int64s) -> Record:
    if handover := record.handover:
        assert not handover.target, "a step is called off before its nodes change"
        leaving = handover.leaving and handover.leaving.having_lost(nodes).present()
        record = replace(record, handover=replace(handover, leaving=leaving))
    return replace(record, held=record.held.having_lost(nodes)) if record.held else record
