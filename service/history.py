"""Recent events, for watchers.

The engine only drops its events here. Each watcher encodes and sends them on its own thread and at its own pace, so a
slow one holds up nobody; when the events that it needs have been forgotten, it is told so.
"""

import threading
from collections.abc import Callable, Iterator, Sequence

from rackfit.engine.answers import event_of
from rackfit.engine.events import Change, HealthChanged, JobChanged, NodesChanged
from rackfit.service import wire

MAX_EVENTS = 100_000
_MAX_NODES = 8_000_000  # in all the events kept


class BehindError(Exception):
    """The events after a revision are not to be had."""


def _nodes_in(event: Change) -> int:
    if type(event) is JobChanged:
        held, handover = event.record.held, event.record.handover
        return (len(held.nodes) if held else 0) + (len(handover.leaving.nodes) if handover and handover.leaving else 0)
    if type(event) is HealthChanged:
        return len(event.nodes)
    return len(event.names) if type(event) is NodesChanged else 0


class History:
    def __init__(self, revision: int, max_events: int = MAX_EVENTS) -> None:
        self._max_events = max_events
        self._events: list[Change | bytes | None] = [None] * max_events  # a ring, indexed by revision
        self._nodes = [0] * max_events
        self._total_nodes = 0
        self._forgotten = self._published = revision  # those in between are kept
        self._changed = threading.Condition(threading.Lock())

    def publish(self, events: Sequence[Change]) -> None:
        size, ring, weights = self._max_events, self._events, self._nodes
        with self._changed:
            for event in events:
                slot, nodes = event.revision % size, _nodes_in(event)
                self._total_nodes += nodes - weights[slot]
                ring[slot], weights[slot] = event, nodes
                if type(event) is NodesChanged:
                    threading.Thread(target=self._encode_up_to, args=(event.revision,), daemon=True).start()
            self._published = events[-1].revision
            self._forgotten = max(self._forgotten, self._published - size)
            while self._total_nodes > _MAX_NODES and self._forgotten < self._published - 1:
                self._forgotten += 1
                slot = self._forgotten % size
                self._total_nodes -= weights[slot]
                ring[slot], weights[slot] = None, 0
            self._changed.notify_all()

    def _encode_up_to(self, revision: int) -> None:
        """An event holds on to its topology, which is large, until it has been encoded."""
        for old in range(self._forgotten + 1, revision + 1):
            self._encoded(old)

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

    def start(self, after: int | None) -> int:
        """The revision that a new watcher starts after."""
        if after is not None and not self._forgotten <= after <= self._published:
            raise self._behind(after)
        return self._published if after is None else after

    def _behind(self, revision: int) -> BehindError:
        return BehindError(
            f"can't resume after revision {revision}: the server has the events after {self._forgotten}, up to "
            f"{self._published}. Take a snapshot, and watch from its revision."
        )

    def follow(self, revision: int, active: Callable[[], bool]) -> Iterator[bytes]:
        while True:
            with self._changed:
                while revision == self._published:
                    if not active():
                        return
                    self._changed.wait()
            if (encoded := self._encoded(revision + 1)) is None:
                raise self._behind(revision)
            revision += 1
            yield encoded

    def rouse(self) -> None:
        """Have every waiting watcher look at whether it is still wanted."""
        with self._changed:
            self._changed.notify_all()
