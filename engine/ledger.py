"""The one writer: it numbers events, applies them, and keeps the engine's indexes of who waits for what.

Every index follows from the state, so an engine that starts from a snapshot has the same.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Sequence
from itertools import chain

from msgspec.structs import replace

from rackfit.cluster.errors import InputError, UnknownJobError, quote
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.record import Gathering, Record
from rackfit.cluster.state import State
from rackfit.engine.events import Change, JobChanged, JobKind, Mended, RoomGathered, apply
from rackfit.engine.promises import Promises
from rackfit.engine.reserving.agenda import Agenda
from rackfit.engine.sharing.quotas import Quotas
from rackfit.engine.step_order import Footprints
from rackfit.engine.waiting import Degraded, Queue
from rackfit.heuristics.policy import Policy
from rackfit.heuristics.refusal import Refusal


class Ledger:
    def __init__(self, state: State, policy: Policy) -> None:
        self.state, self.policy = state, policy
        self.listeners: list[Callable[[Sequence[Change]], None]] = []
        self.node_timers = [(f.returns_at, name) for name, f in state.flaps.items() if f.returns_at is not None]
        heapq.heapify(self.node_timers)
        self.last_order = max((record.order for record in state.jobs.values()), default=0)
        self.plan_resumes_at = math.inf  # when time alone may let a plan go on
        self.agenda, self.footprints = Agenda(state), Footprints(state)
        self.reindex()

    def reindex(self) -> None:
        state = self.state
        self.quotas, self.promises = Quotas(state), Promises(state)
        self.queue, self.degraded = Queue(state, self.policy.order, self.quotas), Degraded(state, self.quotas)
        self.job_timers: list[tuple[float, str]] = []  # a heap, as is `node_timers`. An entry may be out of date.
        self.backfilled: set[str] = set()
        self.moving: set[str] = set()  # by a plan
        # Those that may have a failed node, and have not been looked at since.
        bereft = (record for record in state.jobs.values() if record.held and record.held.has_lost)
        hit = chain(state.jobs_on((state.health & DOWN).nonzero()[0]), bereft)
        self.damaged = {record.id for record in hit if record.degraded_until is None}
        self.pools_sized_until = -math.inf
        self.pools_seen_at = -1  # on the state's clock: no rack that had improved by then can fill a pool
        self.refusals: dict[Hashable, Refusal] = {}  # see reasons.py
        self.refusals_at = (-1, 0.0)
        # Whether something has happened that may let a waiting job go on, other than a rack improving.
        self.needs_pass = True
        self.passed_at = -1  # on the state's clock
        self.agenda.forget_jobs()
        for record in state.jobs.values():
            self._index(record, None)

    @property
    def generation(self) -> int:
        """For a job that changes now. It comes from the revision, so none is used twice."""
        return self.state.revision + 1

    def record(self, job_id: str) -> Record:
        if not isinstance(job_id, str):
            raise InputError(f"id must be text, not {quote(job_id)}", "id")
        if job_id not in self.state.jobs:
            raise UnknownJobError(f"there is no job {quote(job_id)}")
        return self.state.jobs[job_id]

    def is_unsettled(self) -> bool:
        """Whether the waiting jobs need a pass."""
        state = self.state
        is_due = bool(state.reservations) and self.agenda.is_due()
        return self.needs_pass or state.helpful_at > self.passed_at or is_due

    def commit(self, events: Sequence[Change]) -> None:
        apply(self.state, events)
        self.needs_pass = self.needs_pass or self.state.applying is not None
        for listener in self.listeners:
            listener(events)

    def write(self, kind: JobKind, records: Sequence[Record]) -> None:
        """One event for each record. They must be of distinct jobs."""
        state = self.state
        now, topology, olds = state.now, state.topology, [state.jobs.get(record.id) for record in records]
        if tenants_matter := self.quotas.matter:
            records = list(map(self._with_racks_shut, records, olds))
        self.commit([JobChanged(i, now, kind, one, topology) for i, one in enumerate(records, self.generation)])
        if tenants_matter:
            self.quotas.update(*(((), records) if kind == "released" else (records, ())))
        for record, old in zip(records, olds, strict=True):
            if old:
                self._unindex(old, None if kind == "released" else record)
            if kind != "released":
                self._index(record, old)
        if state.beside:
            self._wake_those_beside(records)

    def write_repairs(self, record: Record, repairs: Sequence[Mended]) -> None:
        """One change to the job's record, and one event for each slice."""
        state = self.state
        now, topology, old = state.now, state.topology, state.jobs[record.id]
        if tenants_matter := self.quotas.matter:
            record = self._with_racks_shut(record, old)
        self.commit(
            [JobChanged(i, now, "repaired", record, topology, one) for i, one in enumerate(repairs, self.generation)]
        )
        if tenants_matter:
            self.quotas.update([record])
        self._unindex(old, record)
        self._index(record, old)
        if state.beside:
            self._wake_those_beside([record])

    def _with_racks_shut(self, record: Record, old: Record | None) -> Record:
        """An exclusive job's place among the guaranteed must not improve by its being evicted."""
        if not record.spec.exclusive or not (held := record.held or (old and old.held)):
            return record
        return replace(record, most_shut_gpus=max(record.most_shut_gpus, held.shut_gpus(self.state.topology)))

    def _wake_those_beside(self, records: Sequence[Record]) -> None:
        """Where they may go has changed with these jobs' nodes."""
        state = self.state
        for job_id in sorted({job_id for record in records for job_id in state.beside.get(record.id, ())}):
            if job_id in self.queue.list:
                self.queue.reconsider(state.jobs[job_id])
            if job_id in self.degraded.list:
                self.degraded.list.wake(job_id)
            if state.gathering and state.gathering.job == job_id:
                self.gather(None)
            self.needs_pass = self.needs_pass or job_id in self.queue.list or job_id in self.degraded.list

    def rank_tenants(self) -> None:
        if self.quotas.rank_again():
            self.queue.shares_changed()
            self.needs_pass = True

    def gather(self, gathering: Gathering | None) -> None:
        self.commit([RoomGathered(self.generation, self.state.now, gathering)])
        self.needs_pass = self.needs_pass or gathering is None

    def _unindex(self, old: Record, new: Record | None) -> None:
        job_id = old.id
        if old.awaiting and not (new and new.awaiting and new.held is old.held):
            self.promises.forget(job_id)
        if job_id in self.queue.list.key_of:
            self.queue.remove(job_id)
            self.needs_pass = self.needs_pass or new is None or not new.held  # the head may be another now
        if old.degraded_until is not None:
            self.degraded.list.remove(job_id)
        if old.backfilled:
            self.backfilled.remove(job_id)
        if old.handover:
            self.moving.discard(job_id)
        self.agenda.notice_at.pop(job_id, None)

    def _index(self, record: Record, old: Record | None) -> None:
        job_id, handover, held = record.id, record.handover, record.held
        if record.awaiting and job_id not in self.promises.blockers:
            self.promises.note(record)
            self.needs_pass = self.needs_pass or record.spec.takes_resources
        if held and self.state.reservations:
            self.agenda.look_at(record)
        if record.backfilled:
            self.backfilled.add(job_id)
        if record.degraded_until is not None:
            self.degraded.add(record)
            self.needs_pass = True
            if not old or old.degraded_until != record.degraded_until:
                heapq.heappush(self.job_timers, (record.degraded_until, job_id))
        if handover:
            if handover.target:
                self.moving.add(job_id)
            if handover.is_timed and not (old and old.handover is handover):
                heapq.heappush(self.job_timers, (handover.deadline, job_id))
        elif not held or (len(held.nodes) < record.spec.nodes and record.status == "placed"):
            self.queue.add(record)
            self.needs_pass = True
