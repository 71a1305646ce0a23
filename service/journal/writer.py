"""Group commit. A call waits for its events to be stored; whoever waits first writes everybody's in one entry."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from rackfit.cluster.state import rebuilds_tables
from rackfit.engine.events import Change, NodesChanged, SettingsChanged
from rackfit.service.journal import changes, entries, values
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.store import Entry, Store, StoreError, sealed
from rackfit.service.receipts import Call

Batches = Sequence[Sequence[Change]]

_CROWD = 3  # calls waiting
_GATHER_S = 0.001
_MOST_GATHERS = 5


class Writer:
    def __init__(self, store: Store, replica: Replica) -> None:
        self.seq = replica.entries.stop - 1  # of the last entry stored
        self.work = replica.state.revision - replica.image_revision  # to replay since the image, in plain events
        self.failure: StoreError | None = None  # once it is set, the engine is ahead of the store for good
        self._store, self._history = store, replica.history
        self._revision, self._topology = replica.state.revision, replica.state.topology
        self._settings = replica.state.settings
        self._batches: list[Sequence[Change]] = []
        self._calls: list[Call] = []
        self._added = self._stored = 0  # tickets
        self._writing = False
        self._lock = threading.Lock()
        self._waiting: list[tuple[int, threading.Lock]] = []  # each ticket, and what its thread is blocked on

    def add(self, batches: Batches, call: Call | None) -> int:
        """In the engine's order. A call that changed nothing takes a ticket too, for what it has seen."""
        with self._lock:
            self._batches += batches
            if call:
                self._calls.append(call)
            self._added += 1
            return self._added

    def wait(self, ticket: int) -> None:
        with self._lock:
            if self._stored >= ticket:
                return
            bell = threading.Lock() if self._writing else None
            self._writing = True
            if bell:
                bell.acquire()
                self._waiting.append((ticket, bell))
        if bell:
            bell.acquire()
            if self._stored >= ticket:
                return
        try:
            self._write_all()
        finally:
            self._hand_on()

    def close(self, why: StoreError) -> None:
        """Nothing is written after this."""
        self.failure = self.failure or why
        with suppress(StoreError):
            self.wait(self.add((), None))

    def _write_all(self) -> None:
        if self.failure:
            raise self.failure
        self._gather()
        with self._lock:
            batches, calls, last = self._batches, self._calls, self._added
            self._batches, self._calls = [], []
        try:
            self._commit(batches, calls)
        except Exception as error:
            self.failure = error if isinstance(error, StoreError) else StoreError("the server is stopping")
            raise
        self._stored = last

    def _gather(self) -> None:
        """In a crowd, wait for as long as more calls keep coming: a commit costs as much as several of them."""
        seen = self._stored + _CROWD - 1
        for _ in range(_MOST_GATHERS):
            if self._added <= seen:
                return
            seen = self._added
            time.sleep(_GATHER_S)

    def _hand_on(self) -> None:
        """Wake those whose events are stored, and one other to write next. Waking all costs more than a write."""
        with self._lock:
            stored = [bell for ticket, bell in self._waiting if ticket <= self._stored]
            self._waiting = [waiter for waiter in self._waiting if waiter[0] > self._stored]
            self._writing = bool(self._waiting)
            successor = [self._waiting.pop()[1]] if self._waiting else []
        for bell in stored + successor:
            bell.release()

    def _commit(self, batches: Batches, calls: Sequence[Call]) -> None:
        if not batches and not calls:
            self._store.append(None)
            return
        seq, encoded, work = self.seq + 1, [], 0
        for batch in batches:
            encoded.append(changes.of_batch(batch, self._topology, self._settings))
            first, self._revision = batch[0], batch[-1].revision
            work += len(batch)
            if type(first) is NodesChanged:
                self._topology = first.topology
                work += self._topology.size // 4096  # replaying it copies arrays
            elif type(first) is SettingsChanged:
                if rebuilds_tables(self._settings, first.settings):  # and this builds them all anew
                    work += self._topology.size // 16
                self._settings = first.settings
        events = values.dumps(encoded).encode()
        self._store.append(
            Entry(seq, self._revision, sealed(events, seq) if batches else None, *entries.of_calls(seq, calls))
        )
        self.seq = seq
        self.work += max(work, 1) + len(events) // 2048
        if batches:
            self._history.publish([event for batch in batches for event in batch])
