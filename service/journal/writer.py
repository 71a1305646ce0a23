"""Group commit. A call waits for its events to be stored; whoever waits first writes everybody's in one entry."""

import threading
from collections.abc import Sequence

from rackfit.engine.events import Change, NodesChanged, SettingsChanged
from rackfit.service.journal import changes, entries, values
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.store import Entry, Store, StoreError, sealed
from rackfit.service.receipts import Call

Batches = Sequence[Sequence[Change]]


class Writer:
    def __init__(self, store: Store, replica: Replica) -> None:
        self.seq = replica.entries.stop - 1  # of the last entry stored
        self.work = replica.state.revision - replica.image_revision  # to replay since the image, in plain events
        self.failure: StoreError | None = None  # once it is set, the engine is ahead of the store for good
        self._store, self._history = store, replica.history
        self._revision, self._topology = replica.state.revision, replica.state.topology
        self._batches: list[Sequence[Change]] = []
        self._calls: list[Call] = []
        self._added = self._stored = 0  # tickets
        self._writing = False
        self._turn = threading.Condition(threading.Lock())

    def add(self, batches: Batches, call: Call | None) -> int:
        """In the engine's order. A call that changed nothing takes a ticket too, for what it has seen."""
        with self._turn:
            self._batches += batches
            if call:
                self._calls.append(call)
            self._added += 1
            return self._added

    def wait(self, ticket: int) -> None:
        with self._turn:
            while self._writing and self._stored < ticket:
                self._turn.wait()
            if self._stored >= ticket:
                return
            if self.failure:
                raise self.failure
            batches, calls, last = self._batches, self._calls, self._added
            self._batches, self._calls, self._writing = [], [], True
        try:
            self._commit(batches, calls)
            self._stored = last
        except Exception as error:
            self.failure = error if isinstance(error, StoreError) else StoreError("the server is stopping")
            raise
        finally:
            with self._turn:
                self._writing = False
                self._turn.notify_all()

    def close(self, why: StoreError) -> None:
        """Nothing is written after this."""
        with self._turn:
            self.failure = self.failure or why
            while self._writing:
                self._turn.wait()

    def _commit(self, batches: Batches, calls: Sequence[Call]) -> None:
        if not batches and not calls:
            self._store.append(None)
            return
        seq, encoded, work = self.seq + 1, [], 0
        for batch in batches:
            encoded.append(changes.of_batch(batch, self._topology))
            first, self._revision = batch[0], batch[-1].revision
            work += len(batch)
            if type(first) is NodesChanged:
                self._topology = first.topology
            if type(first) in (NodesChanged, SettingsChanged):  # replaying these builds every array anew
                work += self._topology.size // 16
        events = values.dumps(encoded).encode()
        self._store.append(
            Entry(seq, self._revision, sealed(events, seq) if batches else None, *entries.of_calls(seq, calls))
        )
        self.seq = seq
        self.work += max(work, 1) + len(events) // 2048
        if batches:
            self._history.publish([event for batch in batches for event in batch])
