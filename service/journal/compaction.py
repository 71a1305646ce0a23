"""Keeping the journal short: a new image now and then, and away with what neither it, a watcher nor a retry needs."""

from typing import Literal

from rackfit.cluster import Cluster
from rackfit.service.background import Pace
from rackfit.service.job_history import Past
from rackfit.service.journal import images
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.store import Store
from rackfit.service.journal.writer import Writer

_LEAST_WORK = 5000  # events between two images
_ROWS = 250  # changed in one write, which holds up commits


class Compaction:
    def __init__(self, store: Store, replica: Replica, writer: Writer) -> None:
        self._store, self._history, self._writer = store, replica.history, writer
        self._work = 0  # the writer's, at the last image
        parts: tuple[Literal["entries", "events", "replies"], ...] = ("entries", "events", "replies")
        self._done = dict.fromkeys(parts, replica.entries.start)

    def is_due(self, jobs: int) -> bool:
        """Replaying what has come since the image should take no longer than loading it."""
        return self._writer.work - self._work >= _LEAST_WORK + jobs // 2

    def run(self, cluster: Cluster, past: Past, oldest_call: int | None, oldest_reply: int | None) -> None:
        """`cluster` and `past` are stored already. Receipts and replies are still needed from those two seqs on."""
        last, self._work = self._writer.seq, self._writer.work
        pace = Pace()
        self._store.put_image(images.image_of(cluster, pace, past))
        unwanted = min(cluster.revision, self._history.unwanted())
        events = min(last, self._store.first_seq_beyond(unwanted, self._done["events"]) or last)
        # The last entry always stays, to number the next.
        stops = {
            "entries": min(events, oldest_call or last),
            "events": events,
            "replies": min(last, oldest_reply or last),
        }
        for part, done in self._done.items():
            for start in range(max(done, self._done["entries"]), stops[part], _ROWS):
                self._store.forget(part, start, min(start + _ROWS, stops[part]))
                pace()
            self._done[part] = max(done, stops[part])
