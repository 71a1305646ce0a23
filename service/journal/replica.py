"""The state that a store holds, rebuilt in memory and kept up with it."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import msgspec

from rackfit.cluster.files import gc_paused
from rackfit.cluster.settings import Settings
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.engine.events import Change, apply
from rackfit.service.history import History
from rackfit.service.job_history import JobHistory
from rackfit.service.journal import changes, entries, images
from rackfit.service.journal.store import DamagedError, Entry, Image, Store, StoreError, opened
from rackfit.service.receipts import Receipts
from rackfit.service.refusals import UnavailableError

_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, AssertionError, zlib.error, msgspec.DecodeError)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise DamagedError(f"it is damaged: {error!r}") from None


class Replica:
    def __init__(self, store: Store, history: int) -> None:
        self._store = store
        with gc_paused(), _decoding():
            self._load(*store.read(), history)

    def _load(self, image: Image, stored: Sequence[Entry], history: int) -> None:
        self.image_revision = image.revision
        cluster, past = images.contents_of(image)
        self.state, self.job_history = State(cluster), JobHistory(cluster, past)
        self.receipts = Receipts()
        self.entries = range(stored[0].seq, stored[0].seq) if stored else range(1, 1)  # the seqs taken in
        if stored and stored[-1].revision < image.revision:
            raise DamagedError("it is damaged: the journal ends before its image")
        last_seq = next((entry.seq for entry in stored if entry.revision >= image.revision), 0)
        older = partial(_events_before, self._store, last_seq, image.revision, self.state.topology, self.state.settings)
        self.history = History(image.revision, history, older)
        self._take_in(stored)

    def catch_up(self) -> None:
        """Raises DamagedError if the entries that it needs are gone."""
        with _decoding():
            self._take_in(self._store.entries_after(self.entries.stop - 1))

    def _take_in(self, stored: Sequence[Entry]) -> None:
        state, expected = self.state, self.entries.stop
        for seq, revision, events, _, _ in stored:
            if seq != expected:
                raise DamagedError(f"it is damaged: entry {expected:,} is missing")
            expected += 1
            if revision > state.revision:
                batches = []
                for value in json.loads(opened(events, seq, f"entry {seq:,}")) if events else ():
                    if value[0] > state.revision:  # an image may have been taken in the middle of an entry
                        batch = changes.batch(value, state.topology, state.settings)
                        apply(state, batch)
                        self.history.publish(batch)
                        batches.append(batch)
                self.job_history.hear(batches)
                if state.revision != revision:
                    raise DamagedError(f"it is damaged: the events of entry {seq:,} are missing")
        self.receipts.keep_all(entries.calls(stored))
        self.entries = range(self.entries.start, expected)


def _events_before(
    store: Store, last_seq: int, revision: int, topology: Topology, settings: Settings, after: int
) -> list[Change]:
    """Those of the events after `after`, up to the image at `revision`, that are still stored."""
    try:
        rows = store.events_between(after, last_seq)
        stored = (value for seq, events in rows for value in json.loads(opened(events, seq, "an entry"))[::-1])
        covered = (value for value in stored if value[0] <= revision)
        batches = list(changes.batches_backwards(covered, topology, settings))
    except DamagedError:
        return []
    except StoreError as error:
        raise UnavailableError(f"the journal can't be read: {error}") from None
    return [event for batch in reversed(batches) for event in batch if event.revision > after]
