"""The dashboard's routes, and what it shows: a server's engine, or a cluster that it is handed."""

import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from importlib.resources import files

from rackfit.cluster import Cluster
from rackfit.cluster.summary import RoomFigures, room_figures
from rackfit.engine import Engine
from rackfit.engine.events import Change
from rackfit.service.dashboard.feed import Feed
from rackfit.service.dashboard.recent import SAMPLE_S, Recent
from rackfit.service.keeper import Keeper, Term
from rackfit.service.limits import one_of
from rackfit.service.refusals import RefusedError, UnavailableError
from rackfit.service.web import Route

MAX_VIEWERS = 32
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Dashboard:
    def __init__(self) -> None:
        self._recent, self._lock = Recent(), threading.Lock()
        self._feed: Feed | None = None
        self._take: Callable[[], Cluster]
        self._live = True
        self._viewers = threading.Semaphore(MAX_VIEWERS)
        self.lose("the server is starting")

    def routes(self) -> dict[str, Route]:
        routes = {
            "/frames": Route("application/octet-stream", lambda _: self._frames()),
            "/search": Route(
                "application/json", lambda query: self._running_feed().search(query.get("text", "")[:300])
            ),
            "/node": Route("application/json", lambda query: self._running_feed().node(query.get("name", "")[:300])),
        }
        for file in files(__package__).joinpath("page").iterdir():
            if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
                routes[f"/{file.name}"] = _fixed(f"{media_type}; charset=utf-8", file.read_bytes())
        return routes | {"/": routes["/index.html"]}

    def follow(self, keeper: Keeper) -> None:
        def begin(term: Term | None) -> None:
            if term and self._hear not in term.history.listeners:
                term.history.listeners.append(self._hear)
            self.stop()

        self._take = lambda: keeper.run(Engine.snapshot)
        keeper.listeners.append(begin)
        threading.Thread(target=self._keep_sampling, args=[keeper], name="samples", daemon=True).start()

    def show(self, cluster: Cluster, *, live: bool) -> None:
        self._take, self._live = lambda: cluster, live
        with self._lock:
            if self._feed and not self._feed.ended.is_set():
                self._feed.show(cluster, self._recent.copy(), live)

    def lose(self, why: str) -> None:
        def refuse() -> Cluster:
            raise UnavailableError(why)

        self._take = refuse
        self.stop()

    def stop(self) -> None:
        """Viewers connect again by themselves."""
        if feed := self._feed:
            feed.end()

    def _hear(self, events: Sequence[Change]) -> None:
        self._recent.hear(events)
        if (feed := self._feed) and not feed.ended.is_set():
            feed.hear(events)

    def _keep_sampling(self, keeper: Keeper) -> None:
        """So that the first viewer sees the last hour too."""
        known: dict[int, RoomFigures] = {}

        def sample(engine: Engine) -> None:
            if engine.revision not in known:
                known.clear()
                known[engine.revision] = room_figures(engine.view.state)
            self._recent.sample(time.time(), known[engine.revision])

        while True:
            with suppress(RefusedError):
                keeper.run(sample)
            time.sleep(SAMPLE_S)

    def _running_feed(self) -> Feed:
        with self._lock:
            if not self._feed or self._feed.ended.is_set():
                self._take()  # a follower refuses here, before any process is started
                feed = self._feed = Feed()
                try:
                    feed.start(self._take(), self._recent.copy(), self._live)
                except RefusedError:
                    feed.end()
                    raise
            return self._feed

    def _frames(self) -> Generator[bytes, None, None]:
        with one_of(self._viewers, f"there are {MAX_VIEWERS} viewers"):
            yield from self._running_feed().frames()


def _fixed(media_type: str, body: bytes) -> Route:
    return Route(media_type, lambda _: body, public=True)
