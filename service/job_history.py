"""What has happened to each job, kept for a while after it ends.

It follows from the events alone, so a restart or a follower gets the same by replaying them. A job's milestones are
lines of JSON in one `bytes`, which is small and means nothing to the garbage collector. A job to which nothing has
happened since it was submitted has no lines, as its record tells all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import msgspec

from rackfit.cluster import Cluster
from rackfit.cluster.record import Record
from rackfit.engine.events import Change, JobChanged
from rackfit.service.milestones import Milestone, beginning, milestone
from rackfit.service.repair_log import Repair, RepairLog

MAX_MILESTONES = 64  # of one job
_FIRST_KEPT = 4  # of those. The next stands for all that were dropped.
MAX_LISTED = 1000  # milestones of all the jobs that have had one id

_encoded = msgspec.json.Encoder().encode_lines
_decoded = msgspec.json.Decoder(Milestone).decode_lines


class Room(NamedTuple):
    """For the jobs that have ended. They are forgotten a page at a time."""

    pages: int = 100  # besides the one being filled
    page_jobs: int = 1000
    page_bytes: int = 256 << 10


@dataclass(eq=False)
class Page:
    """Jobs that ended one after another. Once it is full it never changes."""

    lines: dict[str, bytes] = field(default_factory=dict)  # by id
    stored: bytes | None = None  # as an image holds it, so that it is compressed only once


class Past(NamedTuple):
    """A job history at one moment. Any thread may read it."""

    live: Mapping[str, bytes] = {}  # by id
    latest: Mapping[str, bytes] = {}  # the page being filled
    pages: Sequence[Page] = ()  # oldest first
    repairs: Sequence[Repair] = ()


class JobHistory:
    def __init__(self, cluster: Cluster, past: Past | None = None, room: Room | None = None) -> None:
        """`cluster` is of the same moment as `past`."""
        past, self._room = past or Past(), room or Room()
        self._records = {record.id: record for record in cluster.records}
        self.repair_log = RepairLog(cluster, past.repairs)
        self._live, self._latest, self._pages = dict(past.live), dict(past.latest), list(past.pages)
        self._latest_bytes = sum(map(len, self._latest.values()))

    def frozen(self) -> Past:
        return Past(self._live.copy(), self._latest.copy(), tuple(self._pages), tuple(self.repair_log.repairs))

    def of(self, job_id: str) -> list[Milestone]:
        """Oldest first, for every job that has had this id."""
        record = self._records.get(job_id)
        found = _decoded(self._lines_of(record)) if record else []
        for page in (self._latest, *(page.lines for page in reversed(self._pages))):
            if len(found) < MAX_LISTED and job_id in page:
                found = _decoded(page[job_id]) + found
        return found[-MAX_LISTED:]

    def hear(self, batches: Sequence[Sequence[Change]]) -> None:
        """The events of whole commands."""
        for index, batch in enumerate(batches):
            self.repair_log.hear(batch, self._records)
            if type(batch[0]) is JobChanged:
                events = cast("Sequence[JobChanged]", batch)
                for together in [events] if events[0].mended else zip(events):
                    self._note(together, batches, index)

    def _note(self, events: Sequence[JobChanged], batches: Sequence[Sequence[Change]], index: int) -> None:
        record, kind = events[0].record, events[0].kind
        old = self._records.get(record.id)
        self._records[record.id] = record
        if old is None and kind != "preempting":
            return
        lines = self._lines_of(old or record)
        if new := milestone(old or record, events):
            if new.by:
                new = new._replace(by_tenant=self._tenant_of(new.by, batches, index))
            lines = _shortened(lines + _encoded([new]))
        if kind == "released":
            self._end(record.id, lines)
        else:
            self._live[record.id] = lines

    def _lines_of(self, record: Record) -> bytes:
        return self._live.get(record.id) or _encoded(beginning(record))

    def _tenant_of(self, job_id: str, batches: Sequence[Sequence[Change]], index: int) -> str | None:
        """A new job's first event comes after the notices to its victims."""
        if record := self._records.get(job_id):
            return record.spec.tenant
        later = (batches[i][0] for i in range(index + 1, len(batches)))
        records = (event.record for event in later if type(event) is JobChanged)
        return next((record.spec.tenant for record in records if record.id == job_id), None)

    def _end(self, job_id: str, lines: bytes) -> None:
        del self._records[job_id]
        self._live.pop(job_id, None)
        self._latest[job_id] = self._latest.get(job_id, b"") + lines
        self._latest_bytes += len(lines)
        if len(self._latest) >= self._room.page_jobs or self._latest_bytes >= self._room.page_bytes:
            self._pages = [*self._pages, Page(self._latest)][-self._room.pages :]
            self._latest, self._latest_bytes = {}, 0


def _shortened(lines: bytes) -> bytes:
    """With one milestone fewer, if there are too many."""
    if lines.count(b"\n") <= MAX_MILESTONES:
        return lines
    *first, gap, dropped, rest = lines.split(b"\n", _FIRST_KEPT + 2)
    (before,), (last,) = _decoded(gap), _decoded(dropped)
    count = int(before.detail.split()[0]) + 1 if before.kind == "omitted" else 2
    omitted = Milestone(last.at, "omitted", last.tenant, last.nodes, f"{count} entries until then were not kept")
    return b"\n".join([*first, _encoded([omitted]) + rest])
