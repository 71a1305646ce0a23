"""The one writer: it numbers events, applies them, and keeps the engine's indexes of who waits for what."""

import heapq
import math
from collections.abc import Callable, Sequence

from rackfit.cluster.errors import UnknownJobError, quote
from rackfit.cluster.record import Gathering, Record, new_row
from rackfit.cluster.state import State
from rackfit.engine.events import Change, JobChanged, JobKind, Mended, RoomGathered, apply
from rackfit.engine.waiters import Waiters
from rackfit.heuristics.repair import damaged_jobs

_FREES_ROOM = {"notice", "vacated", "released", "queued", "updated", "set_aside"}


class Ledger:
    def __init__(self, state: State) -> None:
        self.state = state
        self.listeners: list[Callable[[Sequence[Change]], None]] = []
        self.job_timers: list[tuple[float, str]] = []  # heaps; an entry may be out of date
        self.node_timers = [(f.returns_at, name) for name, f in state.flaps.items() if f.returns_at is not None]
        heapq.heapify(self.node_timers)
        self.last_order = max((record.order for record in state.jobs.values()), default=0)
        self.plan_resumes_at = math.inf  # when time alone may let a plan go on
        self.reindex()

    def reindex(self) -> None:
        state = self.state
        self.waiters = Waiters(state)
        self.awaiting: set[str] = set()
        self.damaged = {record.id for record in damaged_jobs(state)}
        self.pools_stale = True  # nodes or their health have changed since the pools were sized
        self.stirred = True  # something has happened that may let a waiting job go on
        self.job_timers.clear()
        for record in state.jobs.values():
            self._index(record, None)

    @property
    def generation(self) -> int:
        """For a job that changes now. It comes from the revision, so none is used twice."""
        return self.state.revision + 1

    def record(self, job_id: str) -> Record:
        if job_id not in self.state.jobs:
            raise UnknownJobError(f"there is no job {quote(job_id)}")
        return self.state.jobs[job_id]

    def commit(self, events: Sequence[Change]) -> None:
        apply(self.state, events)
        for listener in self.listeners:
            listener(events)

    def write(self, kind: JobKind, records: Sequence[Record], mended: Mended | None = None) -> None:
        state = self.state
        now, topology, jobs = state.now, state.topology, state.jobs
        for record in records:
            if kind == "released":
                self._forget(record.id)
            else:
                self._index(record, jobs.get(record.id))
        first = state.revision + 1
        self.commit(
            [new_row(JobChanged, (i, now, kind, one, topology, mended)) for i, one in enumerate(records, first)]
        )
        if kind in _FREES_ROOM:
            self.stirred = True

    def gather(self, gathering: Gathering | None) -> None:
        self.commit([RoomGathered(self.generation, self.state.now, gathering)])
        self.stirred = self.stirred or gathering is None

    def _index(self, record: Record, old: Record | None) -> None:
        job_id, handover, held = record.id, record.handover, record.held
        if record.awaiting:
            self.awaiting.add(job_id)
        elif old and old.awaiting:
            self.awaiting.discard(job_id)
        if record.degraded_until is not None:
            self.damaged.add(job_id)
            if not old or old.degraded_until != record.degraded_until:
                heapq.heappush(self.job_timers, (record.degraded_until, job_id))
        if handover and handover.stage != "set_aside" and not (old and old.handover is handover):
            heapq.heappush(self.job_timers, (handover.deadline, job_id))
        if record.guest and record.ends_at < float("inf"):
            heapq.heappush(self.job_timers, (record.ends_at, job_id))
        if job_id in self.waiters.row_of:
            self.waiters.remove(job_id)
        if not handover and (not held or (len(held.nodes) < record.spec.nodes and record.status == "placed")):
            self.waiters.add(record)
            self.stirred = self.stirred or held is not None

    def _forget(self, job_id: str) -> None:
        self.awaiting.discard(job_id)
        if job_id in self.waiters.row_of:
            self.waiters.remove(job_id)
