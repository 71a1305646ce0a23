"""Recent events, for watchers.

The engine only drops its events here. Each watcher encodes and sends them on its own thread and at its own pace, so a
slow one holds up nobody; when the events that it needs have been forgotten, it is told so. Events from
before a restart are read from the journal, and only if a watcher asks.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from rackfit.engine.answers import event_of
from rackfit.engine.events import Change, HealthChanged, JobChanged, NodesChanged, SettingsChanged, UsageAged
from rackfit.service import wire
from rackfit.service.refusals import BehindError

_MAX_NODES = 8_000_000  # in all the events kept
_NODES_A_TENANT = 8  # an item of a dict takes about as much memory
_ENCODED_AT_ONCE = 32  # events


def _nodes_in(event: Change, previous: Change | None) -> int:
    if type(event) is JobChanged:
        if event.mended and type(previous) is JobChanged and previous.record is event.record:
            return len(event.mended.nodes)
        held, handover = event.record.held, event.record.handover
        return (len(held.nodes) if held else 0) + (len(handover.leaving.nodes) if handover and handover.leaving else 0)
    if type(event) is HealthChanged:
        return len(event.nodes)
    if type(event) is SettingsChanged:
        return _NODES_A_TENANT * (len(event.settings.tenants) + len(event.settings.file_said))
    if type(event) is UsageAged:
        return _NODES_A_TENANT * len(event.decayed_gpu_s)
    return len(event.names) if type(event) is NodesChanged else 0


def _tenant_of(event: Change) -> str | None:
    return event.record.spec.tenant if type(event) is JobChanged else None


class History:
    def __init__(self, revision: int, max_events: int, older: Callable[[int], list[Change]] | None = None) -> None:
        """`older` gives the events after some revision and up to this one, or those of them that it has."""
        self.listeners: list[Callable[[Sequence[Change]], None]] = []
        self._older, self._first, self._closed = older, revision, False
        self._tenants: list[str | None] = [None] * max_events  # of each event's job
        self._ids: list[str] = [""] * max_events  # of each event's job
        self._owners: dict[str, tuple[str, int]] = {}  # by the id of such a job: its tenant, and its latest revision
        self._max_events = max_events
        self._events: list[Change | bytes | None] = [None] * max_events  # a ring, indexed by revision
        self._nodes = [0] * max_events
        self._total_nodes = 0
        self._forgotten = self._published = revision  # those in between are kept
        self._old_topologies_until = revision
        self._changed = threading.Condition(threading.Lock())

    def publish(self, events: Sequence[Change]) -> None:
        size, ring, weights = self._max_events, self._events, self._nodes
        nodes_changed_at = None
        with self._changed:
            for previous, event in pairwise((None, *events)):
                assert event
                slot, nodes = event.revision % size, _nodes_in(event, previous)
                self._total_nodes += nodes - weights[slot]
                ring[slot], weights[slot] = event, nodes
                self._tenants[slot] = tenant = _tenant_of(event)
                if tenant or self._owners:
                    self._note_owner(event, slot)
                if type(event) is NodesChanged:
                    nodes_changed_at = event.revision
            self._published = events[-1].revision
            self._forgotten = max(self._forgotten, self._published - size)
            while self._total_nodes > _MAX_NODES and self._forgotten < self._published - 1:
                self._forgotten += 1
                slot = self._forgotten % size
                self._total_nodes -= weights[slot]
                ring[slot], weights[slot] = None, 0
            if self._forgotten > self._first:
                self._older = None  # with it goes a topology
            self._changed.notify_all()
        if nodes_changed_at:
            self._let_go_of_topologies(nodes_changed_at)
        for listener in self.listeners:
            listener(events)

    def _note_owner(self, event: Change, slot: int) -> None:
        owners, overwritten = self._owners, self._ids[slot]
        if overwritten in owners and owners[overwritten][1] <= event.revision - self._max_events:
            del owners[overwritten]
        if type(event) is JobChanged:
            self._ids[slot] = event.record.id
            owners[event.record.id] = event.record.spec.tenant, event.revision

    def tenant_of(self, job_id: str) -> str:
        """Of the job that last had this id, if an event about it is still kept. Otherwise it is empty."""
        return self._owners.get(job_id, ("", 0))[0]

    def unwanted(self) -> int:
        """No watcher may ask for the events up to this revision."""
        return self._forgotten if self._forgotten > self._first else self._published - self._max_events

    def _let_go_of_topologies(self, revision: int) -> None:
        """An event holds on to its topology, which is large, until it has been encoded."""
        revisions = range(max(self._forgotten, self._old_topologies_until) + 1, revision + 1)
        self._old_topologies_until = revision
        if len(revisions) <= _ENCODED_AT_ONCE:  # nodes may change faster than a thread could keep up with
            self._encode(revisions)
        else:
            threading.Thread(target=self._encode, args=[revisions], daemon=True).start()

    def _encode(self, revisions: range) -> None:
        for revision in revisions:
            self._encoded(revision)

    def _encoded(self, revision: int) -> bytes | None:
        slot = revision % self._max_events
        with self._changed:
            event = self._events[slot] if revision > self._forgotten else None
        if event is None or isinstance(event, bytes):
            return event
        encoded = wire.event(event_of(event))
        with self._changed:
            if self._events[slot] is event:
                self._events[slot] = encoded
        return encoded

    def start(self, after: int | None) -> tuple[int, list[Change]]:
        """The revision that a new watcher starts after, and the events that it needs from before these."""
        if after is None or self._forgotten <= after <= self._published:
            return self._published if after is None else after, []
        older = self._older
        events = older(after) if older and self.unwanted() <= after < self._first else []
        if not events or len(events) != self._first - after:
            raise self._behind(after)
        return after, events

    def _behind(self, revision: int) -> BehindError:
        return BehindError(
            f"can't resume after revision {revision}: the server has the events after {self._forgotten}, up to "
            f"{self._published}. Take a snapshot, and watch from its revision; or watch afresh, and list the jobs."
        )

    def follow(
        self, revision: int, older: list[Change], active: Callable[[], bool], tenant: str | None = None
    ) -> Iterator[bytes]:
        """With a `tenant`, only the events about its jobs."""
        yield from (wire.event(event_of(event)) for event in older if tenant in (None, _tenant_of(event)))
        revision += len(older)
        older.clear()
        while True:
            with self._changed:
                while revision == self._published:
                    if self._closed or not active():
                        return
                    self._changed.wait()
                revision += 1
                if revision > self._forgotten and tenant not in (None, self._tenants[revision % self._max_events]):
                    continue
            if (encoded := self._encoded(revision)) is None:
                raise self._behind(revision - 1)
            yield encoded

    def close(self) -> None:
        """No more events will come."""
        self._closed = True
        self.rouse()

    def rouse(self) -> None:
        """Have every waiting watcher look at whether it is still wanted."""
        with self._changed:
            self._changed.notify_all()
