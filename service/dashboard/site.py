"""The dashboard's routes, and what it shows: a server's engine, or a cluster that it is handed."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from pathlib import Path

import msgspec

from rackfit.cluster import Cluster, InputError
from rackfit.cluster.summary import RoomFigures, room_figures
from rackfit.engine import Engine
from rackfit.engine.events import Change
from rackfit.service.dashboard.feed import Feed, Moment
from rackfit.service.dashboard.orders import Origin, Question
from rackfit.service.dashboard.recent import SAMPLE_S, Recent
from rackfit.service.keeper import Keeper, Term
from rackfit.service.limits import one_of
from rackfit.service.milestones import beginning
from rackfit.service.refusals import RefusedError, UnavailableError
from rackfit.service.web import Query, Web

MAX_VIEWERS = 32
PAGE = Path(__file__).resolve().parent / "page"  # Tornado follows no link out of the folder


class Dashboard:
    """Its painter starts with the first viewer, and ends a minute after the last."""

    def __init__(self) -> None:
        self._recent, self._lock = Recent(), threading.Lock()
        self._keeper: Keeper | None = None
        self._feed: Feed | None = None  # it may have ended, or be yet to start
        self._take: Callable[[], Moment]
        self._clock: Callable[[], float] = time.time
        self._viewers = threading.Semaphore(MAX_VIEWERS)
        self.lose("the server is starting")

    def add_to(self, web: Web) -> None:
        web.add_files(PAGE)
        web.add_stream("/frames", self._frames)
        web.add_page("/ask", "application/json", self._answer)
        web.add_page("/history", "application/json", self._history)

    def follow(self, keeper: Keeper) -> None:
        """Show a server's own engine."""

        def begin(term: Term | None) -> None:
            if term and self._hear not in term.history.listeners:
                term.history.listeners.append(self._hear)
            self.stop()

        def moment(term: Term) -> Moment:
            repairs = tuple(term.job_history.repair_log.repairs)
            return Moment(term.engine.snapshot(), repairs, self._recent.copy(), Origin.EVENTS)

        self._keeper, self._take, self._clock = keeper, lambda: keeper.run_in_term(moment), lambda: keeper.now
        keeper.listeners.append(begin)
        threading.Thread(target=self._keep_sampling, args=[keeper], name="samples", daemon=True).start()

    def show(self, cluster: Cluster, origin: Origin) -> None:
        """Show a file, or the latest snapshot of another process's server."""
        moment, taken_at = Moment(cluster, (), Recent(), origin), time.monotonic()
        self._take = lambda: moment
        self._clock = lambda: cluster.now + (0 if origin is Origin.FILE else time.monotonic() - taken_at)
        with self._lock:
            if feed := self._running_feed():
                feed.show(moment)

    def lose(self, why: str) -> None:
        def refuse() -> Moment:
            raise UnavailableError(why)

        self._take = refuse
        self.stop()

    def stop(self) -> None:
        """Viewers connect again by themselves."""
        if feed := self._feed:
            feed.end()

    def _hear(self, batch: Sequence[Change]) -> None:
        self._recent.hear(batch)
        if feed := self._running_feed():
            feed.hear(batch)

    def _keep_sampling(self, keeper: Keeper) -> None:
        """So that the first viewer sees the last hour too."""
        known: dict[int, RoomFigures] = {}

        def sample(engine: Engine) -> None:
            if engine.revision not in known:
                known.clear()
                known[engine.revision] = room_figures(engine.view.state)
            self._recent.sample(engine.now, known[engine.revision])

        while True:
            with suppress(RefusedError):
                keeper.run(sample)
            time.sleep(SAMPLE_S)

    def _running_feed(self) -> Feed | None:
        feed = self._feed
        return feed if feed and not feed.ended.is_set() else None

    async def _some_feed(self) -> Feed:
        return self._running_feed() or await asyncio.to_thread(self._start_feed, asyncio.get_running_loop())

    def _start_feed(self, loop: asyncio.AbstractEventLoop) -> Feed:
        with self._lock:
            if feed := self._running_feed():
                return feed
            self._take()  # a follower refuses here, before any process is started
            keeper = self._keeper
            feed = self._feed = Feed(loop, lambda: self._clock(), lambda: bool(keeper and keeper.is_busy()))
            try:
                feed.start(self._take())
            except RefusedError:
                feed.end()
                raise
            return feed

    async def _frames(self) -> AsyncGenerator[bytes, None]:
        with one_of(self._viewers, f"there are {MAX_VIEWERS} viewers"):
            async with aclosing((await self._some_feed()).frames()) as frames:
                async for frame in frames:
                    yield frame

    async def _answer(self, query: Query) -> bytes:
        try:
            question = msgspec.convert(query, Question, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None
        return await (await self._some_feed()).ask(question)

    async def _history(self, query: Query) -> bytes:
        """Of a job, which may have ended. A snapshot tells only when a job was submitted and last started."""
        name = query.get("name", "")
        if self._keeper:
            milestones = await asyncio.to_thread(self._keeper.job_history, name)
        else:
            milestones = [one for job in self._take().cluster.records if job.id == name for one in beginning(job)]
        return msgspec.json.encode([one._asdict() for one in milestones])
