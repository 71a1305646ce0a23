"""The server's side of a painter: events go to it, and its frames to the viewers."""

import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import count, groupby
from typing import Any

from rackfit.cluster import Cluster
from rackfit.cluster.topology import Topology
from rackfit.engine.events import Change, JobChanged, NodesChanged
from rackfit.service.background import Pace
from rackfit.service.dashboard.recent import Recent
from rackfit.service.journal import changes, images, values
from rackfit.service.refusals import UnavailableError

_PIECE = 4  # events, encoded in one hold of the GIL
_MAX_BACKLOG = 300_000  # events that the painter has yet to take
_MAX_FRAMES = 100  # that a viewer has yet to take
_IDLE_S = 60  # without a viewer, after which the painter ends
_PATIENCE_S = 60


def _what_it_carries(event: Change) -> int:
    """The same only for repairs that share one record, which is large and so is written once."""
    return id(event.record if type(event) is JobChanged and event.mended else event)


class Feed:
    def __init__(self) -> None:
        self.ended = threading.Event()
        self._orders: deque[Any] = deque()
        self._numbers, self._pace = count(1), Pace()
        self._askers: dict[int, queue.SimpleQueue[bytes | None]] = {}
        self._joined: set[int] = set()  # those of them who have their snapshot
        self._used_at = time.monotonic()
        self._revision: int | None = None  # of what has been written so far, as is the topology
        self._topology = Topology(["rack"])
        command = [sys.executable, "-P", "-m", "rackfit.service.dashboard.painter"]
        self._painter = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        threading.Thread(target=self._keep_reading, name="frames", daemon=True).start()

    def start(self, cluster: Cluster, recent: Recent, live: bool) -> None:
        """Events are queued from before `cluster` was taken, so none is missed."""
        self._orders.appendleft(("image", cluster, recent, live))
        threading.Thread(target=self._keep_writing, name="feed", daemon=True).start()

    def show(self, cluster: Cluster, recent: Recent, live: bool) -> None:
        self._orders.append(("image", cluster, recent, live))

    def hear(self, events: Sequence[Change]) -> None:
        self._orders.append(("events", events))
        if self._revision is not None and events[-1].revision > self._revision + _MAX_BACKLOG:
            self.end()

    def end(self) -> None:
        self.ended.set()
        self._painter.kill()

    def frames(self) -> Generator[bytes, None, None]:
        return self._ask("join")

    def search(self, text: str) -> bytes:
        return next(self._ask("search", text))

    def node(self, name: str) -> bytes:
        return next(self._ask("node", name))

    def _ask(self, kind: str, *rest: object) -> Generator[bytes, None, None]:
        number = next(self._numbers)
        inbox = self._askers[number] = queue.SimpleQueue()
        self._orders.append((kind, number, *rest))
        answered = False
        try:
            with suppress(queue.Empty):
                while not self.ended.is_set() and (data := inbox.get(timeout=_PATIENCE_S)):
                    answered = True
                    yield data
        finally:
            del self._askers[number]
            self._joined.discard(number)
            self._used_at = time.monotonic()
        if not answered:
            raise UnavailableError("the dashboard is starting again")

    def _keep_reading(self) -> None:
        assert self._painter.stdout
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._painter.stdout as frames:
            while True:
                kind, number, data = pickle.load(frames)
                for asker in list(self._joined) if kind == "all" else [number]:
                    self._deliver(asker, data)
                if kind == "join":
                    self._joined.add(number)
        self.end()
        self._painter.wait()
        for inbox in list(self._askers.values()):
            inbox.put(None)

    def _deliver(self, asker: int, data: bytes) -> None:
        """One who is too far behind gets no more, and so connects again for a new snapshot."""
        inbox = self._askers.get(asker)
        if inbox is None or inbox.qsize() >= _MAX_FRAMES:
            self._joined.discard(asker)
        if inbox is not None:
            inbox.put(data if inbox.qsize() < _MAX_FRAMES else None)

    def _keep_writing(self) -> None:
        assert self._painter.stdin
        try:
            with suppress(OSError), self._painter.stdin as self._pipe:
                while not self.ended.is_set() and (self._askers or time.monotonic() < self._used_at + _IDLE_S):
                    self._write_orders()
                    time.sleep(0.02)
        finally:
            self.end()
            self._orders.clear()

    def _write_orders(self) -> None:
        piece: list[Any] = []
        for _ in range(len(self._orders)):
            kind, *rest = self._orders.popleft()
            if kind == "events":
                unseen = (event for event in rest[0] if event.revision > (self._revision or 0))
                for _, together in groupby(unseen, _what_it_carries):
                    *_, event = batch = list(together)
                    piece.append(changes.of_batch(batch, self._topology))
                    self._topology = event.topology if type(event) is NodesChanged else self._topology
                    self._revision = event.revision
                    if len(piece) == _PIECE:
                        self._write_events(piece)
                continue
            self._write_events(piece)
            if kind == "image":
                cluster: Cluster = rest[0]
                self._revision, self._topology = cluster.revision, cluster.topology
                rest[0] = images.image_of(cluster, self._pace)
            pickle.dump((kind, *rest), self._pipe)
        self._write_events(piece)
        self._pipe.flush()

    def _write_events(self, piece: list[Any]) -> None:
        if piece:
            pickle.dump(("events", values.dumps(piece)), self._pipe)
            piece.clear()
            self._pace()
