"""Each tenant's queued jobs, waits and preemptions, counted from an engine's events. Nothing is decided by them."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from rackfit.cluster.limits import MAX_TENANTS
from rackfit.cluster.record import Record
from rackfit.engine.events import Change, JobChanged

_PREEMPTIONS = ("preempted", "reclaimed", "shrunk", "reserved")  # causes of notices


class Tally(msgspec.Struct, frozen=True, gc=False):
    """Of a tenant's own jobs, since the engine started."""

    starts: int = 0  # a job that is evicted starts again
    waited_s: float = 0.0  # before those starts
    preemptions: int = 0


class Tallies:
    def __init__(self, records: Iterable[Record]) -> None:
        self.by_tenant: dict[str, Tally] = {}
        self.queued = Counter[str]()  # by tenant
        self._queued_for: dict[str, str] = {}  # by the id of each queued job: its tenant
        self._waiting_since: dict[str, float] = {}  # by the id of each job that has yet to start
        self._last_order = 0
        for record in records:
            self._last_order = max(self._last_order, record.order)
            if record.status == "queued":
                self._note_queued(record, True)
            if record.started_at is None:
                self._waiting_since[record.id] = record.submitted_at

    def hear(self, events: Sequence[Change]) -> None:
        for event in events:
            if type(event) is not JobChanged:
                return
            record, lives = event.record, event.kind != "released"
            if is_new := record.order > self._last_order:
                self._last_order = record.order
            is_queued = lives and not record.held and not record.handover
            if is_queued or record.id in self._queued_for:
                self._note_queued(record, is_queued)
            if not lives:
                self._waiting_since.pop(record.id, None)
            elif record.started_at is None:
                self._waiting_since.setdefault(record.id, event.at)
            elif is_new or record.id in self._waiting_since:
                self._add(record, 1, event.at - self._waiting_since.pop(record.id, event.at), 0)
            notice = record.handover if event.kind == "notice" else None
            if notice and notice.cause in _PREEMPTIONS and notice.generation == record.generation:
                self._add(record, 0, 0.0, 1)

    def _note_queued(self, record: Record, is_queued: bool) -> None:
        if (tenant := self._queued_for.pop(record.id, None)) is not None:
            self.queued[tenant] -= 1
            if not self.queued[tenant]:
                del self.queued[tenant]
        if is_queued:
            self._queued_for[record.id] = record.spec.tenant
            self.queued[record.spec.tenant] += 1

    def _add(self, record: Record, starts: int, waited_s: float, preemptions: int) -> None:
        tenant = record.spec.tenant
        if (old := self.by_tenant.get(tenant)) or len(self.by_tenant) < MAX_TENANTS:
            old = old or Tally()
            self.by_tenant[tenant] = Tally(old.starts + starts, old.waited_s + waited_s, old.preemptions + preemptions)
