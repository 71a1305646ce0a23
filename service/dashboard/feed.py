"""The server's side of a painter: events and questions go to it, and its replies to those who asked.

One thread writes to the painter, and one reads from it. Askers live on the web server's event loop.
"""

import asyncio
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, groupby
from typing import Any, NamedTuple

from rackfit.cluster import Cluster
from rackfit.cluster.topology import Topology
from rackfit.engine.events import Change, JobChanged, NodesChanged
from rackfit.service.background import Pace, ReadPace
from rackfit.service.dashboard.orders import EVERYBODY, Ask, Hear, Join, Order, Origin, Question, Reply, Show, Tick
from rackfit.service.dashboard.recent import Recent
from rackfit.service.job_history import Past
from rackfit.service.journal import changes, images, values
from rackfit.service.refusals import UnavailableError
from rackfit.service.repair_log import Repair

_PIECE = 4  # events, encoded in one hold of the GIL
_MAX_BACKLOG = 300_000  # events that the painter has yet to take
_MAX_FRAMES = 100  # that a viewer has yet to take
_TICK_S = 1.0
_IDLE_S = 60  # without a viewer, after which the painter ends
_PATIENCE_S = 60

Inbox = asyncio.Queue[bytes | None]  # None: no more will come


class Moment(NamedTuple):
    """What a painter starts from."""

    cluster: Cluster
    repairs: Sequence[Repair]
    recent: Recent
    origin: Origin


class _Events(NamedTuple):
    batch: Sequence[Change]


def _group_key(event: Change) -> int:
    """The same only for repairs that share one record, which is large and so is written once."""
    return id(event.record if type(event) is JobChanged and event.mended else event)


class Feed:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, clock: Callable[[], float], is_busy: Callable[[], bool]
    ) -> None:
        """While the server `is_busy` with calls, encoding a whole cluster gives way to them."""
        self.ended = threading.Event()
        self._loop, self._clock, self._is_busy = loop, clock, is_busy
        self._unwritten: deque[Moment | _Events | Order] = deque()
        self._numbers, self._pace = count(1), Pace()
        self._inboxes: dict[int, Inbox] = {}  # by asker
        self._joined: set[int] = set()  # the askers who have their snapshot
        self._used_at = time.monotonic()
        self._revision: int | None = None  # of what has been written so far, as is the topology
        self._topology = Topology(["rack"])
        command = [sys.executable, "-P", "-m", "rackfit.service.dashboard.painter"]
        self._painter = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        assert self._painter.stdin
        self._pipe = self._painter.stdin
        threading.Thread(target=self._keep_reading, name="frames", daemon=True).start()

    def start(self, moment: Moment) -> None:
        """Events are queued from before `moment` was taken, so none is missed."""
        self._unwritten.appendleft(moment)
        threading.Thread(target=self._keep_writing, name="feed", daemon=True).start()

    def show(self, moment: Moment) -> None:
        self._unwritten.append(moment)

    def hear(self, batch: Sequence[Change]) -> None:
        self._unwritten.append(_Events(batch))
        if self._revision is not None and batch[-1].revision > self._revision + _MAX_BACKLOG:
            self.end()

    def end(self) -> None:
        self.ended.set()
        self._painter.kill()

    # On the event loop

    async def frames(self) -> AsyncGenerator[bytes, None]:
        with self._asker() as (asker, inbox):
            self._unwritten.append(Join(asker))
            while True:
                yield await self._next(inbox)

    async def ask(self, question: Question) -> bytes:
        with self._asker() as (asker, inbox):
            self._unwritten.append(Ask(asker, question))
            return await self._next(inbox)

    @contextmanager
    def _asker(self) -> Iterator[tuple[int, Inbox]]:
        asker = next(self._numbers)
        self._inboxes[asker] = Inbox()
        try:
            yield asker, self._inboxes[asker]
        finally:
            self._used_at = time.monotonic()
            del self._inboxes[asker]
            self._joined.discard(asker)

    async def _next(self, inbox: Inbox) -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                if not self.ended.is_set() and (data := await inbox.get()):
                    return data
        raise UnavailableError("the dashboard's process has not answered")

    def _deliver(self, reply: Reply) -> None:
        """A viewer who is too far behind gets no more, and so connects again for a new snapshot."""
        if reply.joins and reply.asker in self._inboxes:
            self._joined.add(reply.asker)
        for asker in list(self._joined) if reply.asker == EVERYBODY else self._inboxes.keys() & [reply.asker]:
            inbox = self._inboxes[asker]
            is_behind = inbox.qsize() >= _MAX_FRAMES
            inbox.put_nowait(None if is_behind else reply.data)
            if is_behind:
                self._joined.discard(asker)

    def _dismiss_all(self) -> None:
        for inbox in self._inboxes.values():
            inbox.put_nowait(None)

    # On threads of their own

    def _keep_reading(self) -> None:
        assert self._painter.stdout
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._painter.stdout as replies:
            while True:
                self._loop.call_soon_threadsafe(self._deliver, pickle.load(replies))
        self.end()
        self._painter.wait()
        self._loop.call_soon_threadsafe(self._dismiss_all)

    def _keep_writing(self) -> None:
        tick_at = time.monotonic() + _TICK_S
        try:
            with suppress(OSError), self._pipe:
                while not self.ended.is_set() and (self._inboxes or time.monotonic() < self._used_at + _IDLE_S):
                    if time.monotonic() >= tick_at:
                        self._unwritten.append(Tick(self._clock()))
                        tick_at = time.monotonic() + _TICK_S
                    self._write_what_is_queued()
                    time.sleep(0.02)
        finally:
            self.end()
            self._unwritten.clear()

    def _write_what_is_queued(self) -> None:
        piece: list[Any] = []  # encoded batches
        for _ in range(len(self._unwritten)):
            item = self._unwritten.popleft()
            if isinstance(item, _Events):
                for encoded in self._encoded(item.batch):
                    piece.append(encoded)
                    if len(piece) == _PIECE:
                        self._write_piece(piece)
            else:
                self._write_piece(piece)
                pickle.dump(self._show(item) if isinstance(item, Moment) else item, self._pipe)
        self._write_piece(piece)
        self._pipe.flush()

    def _show(self, moment: Moment) -> Show:
        self._revision, self._topology = moment.cluster.revision, moment.cluster.topology
        image = images.image_of(moment.cluster, ReadPace(self._is_busy), Past(repairs=moment.repairs))
        return Show(image, moment.recent, moment.origin)

    def _encoded(self, batch: Sequence[Change]) -> Iterator[Any]:
        """The events that the painter lacks, one at a time; but one job's repairs stay together."""
        unseen = (event for event in batch if event.revision > (self._revision or 0))
        for _, group in groupby(unseen, _group_key):
            *_, last = together = list(group)
            yield changes.of_batch(together, self._topology)
            self._revision = last.revision
            if type(last) is NodesChanged:
                self._topology = last.topology

    def _write_piece(self, piece: list[Any]) -> None:
        if piece:
            pickle.dump(Hear(values.dumps(piece)), self._pipe)
            piece.clear()
            self._pace()
