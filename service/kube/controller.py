"""The controller's threads. Whenever it loses the server, it starts again from a snapshot."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

from rackfit.cluster import InputError
from rackfit.engine import Event
from rackfit.service import Client, ServerError
from rackfit.service.keeper import crashing_on_error
from rackfit.service.kube.api import Api, ApiError
from rackfit.service.kube.fleet import Mirror
from rackfit.service.kube.look import LATER_S, SOON_S, Session
from rackfit.service.kube.memory import memories_from
from rackfit.service.kube.notes import Notes
from rackfit.service.kube.reconcile import reconcile
from rackfit.service.kube.view import NODES, ROUND, View
from rackfit.service.kube.work import Work
from rackfit.service.kube.workloads.model import JOB_PREFIX
from rackfit.service.kube.writes import Writes

log = logging.getLogger("rackfit")

_WORKERS = 4
_ROUND_S = 120  # every gang is looked at this often, whether or not anything has happened
_REPEAT_S = 30  # the log says this often that the server is still lost
_FATAL = ("UNAUTHENTICATED", "PERMISSION_DENIED")


def _thread(name: str, target: Callable[..., object], *arguments: object) -> None:
    def run() -> None:
        with crashing_on_error():
            target(*arguments)

    threading.Thread(target=run, name=name, daemon=True).start()


class Controller:
    def __init__(
        self,
        api: Api,
        connect: Callable[[], Client],
        levels: Sequence[str] | None,
        bind_timeout_s: float,
        stopped: threading.Event,
    ) -> None:
        """The clients that `connect` makes must not retry for long: a server that comes back may have forgotten all."""
        self._stopped = stopped
        self._api, self._connect, self._named, self._bind_timeout_s = api, connect, levels, bind_timeout_s
        self._work = Work()
        self._view = View(self._work)
        self._notes, self._writes = Notes(api), Writes(api, self._view)

    def run(self) -> None:
        view = self._view
        for informer in view.informers(self._api):
            try:
                informer.list()
            except ApiError as error:
                raise InputError(f"Kubernetes: {error}") from None
            _thread("informer", informer.follow, self._stopped)
        _thread("notes", self._notes.keep_sending, self._stopped)
        if not view.fleet.has_gpus():
            log.warning("waiting for the first node with whole GPUs")
        quiet_until = 0.0
        while not self._stopped.is_set():
            try:
                if view.fleet.has_gpus():
                    with self._connect() as client:
                        self._keep_in_step(client)
            except ServerError as error:
                if error.code in _FATAL:
                    raise
                if time.monotonic() >= quiet_until:
                    log.warning("lost the server", extra={"cause": str(error)})
                    quiet_until = time.monotonic() + _REPEAT_S
            self._stopped.wait(0.5)

    def _keep_in_step(self, client: Client) -> None:
        view, work, cluster = self._view, self._work, client.snapshot()
        events, lost = client.watch(cluster.revision), threading.Event()
        mirror = Mirror(view.fleet, client, self._notes, self._named, cluster)
        session = Session(
            client=client,
            view=view,
            mirror=mirror,
            writes=self._writes,
            notes=self._notes,
            work=work,
            slice=cluster.settings.slice,
            bind_timeout_s=self._bind_timeout_s,
            memories=memories_from(cluster),
        )
        del cluster
        for gang in view.gangs():
            view.set_stray(gang, gang not in session.memories and any(pod.node for pod in view.pods_of(gang)))
        mirror.sync()
        log.info("in step with the server", extra={"levels": mirror.levels, "nodes": mirror.size})
        _thread("events", self._follow, events, lost)
        work.add(ROUND, 0)
        with ThreadPoolExecutor(_WORKERS, "worker") as workers:
            for _ in range(_WORKERS):
                workers.submit(self._keep_working, session, lost)

    def _follow(self, events: Generator[Event, None, None], lost: threading.Event) -> None:
        try:
            for event in events:
                if event.job and event.job.id.startswith(JOB_PREFIX):
                    self._work.add(event.job.id)
        except (ServerError, ValueError) as error:  # gRPC raises the second once the client is closed
            if not lost.is_set() and not self._stopped.is_set():
                log.warning("lost the server", extra={"cause": str(error)})
        lost.set()

    def _keep_working(self, session: Session, lost: threading.Event) -> None:
        work = self._work
        with crashing_on_error():
            while not lost.is_set() and not self._stopped.is_set():
                if (key := work.take(0.25)) is None:
                    continue
                try:
                    self._look_at(session, key)
                except (ApiError, InputError, ServerError) as error:
                    log.warning("will try again", extra={"about": key, "cause": str(error)})
                    work.add(key, SOON_S)
                    if isinstance(error, ServerError) and error.code != "RESOURCE_EXHAUSTED":
                        lost.set()
                except Exception:  # owners come from CRDs that check little, and an odd one must hold up nobody else
                    log.exception("will try again", extra={"about": key})
                    work.add(key, LATER_S)
                finally:
                    work.done(key)

    def _look_at(self, session: Session, key: str) -> None:
        if key == NODES:
            session.mirror.sync()
        elif key == ROUND:
            in_use, session.needs_in_use = session.needs_in_use, set()
            session.mirror.keep_only(in_use)
            for gang in {*self._view.gangs(), *list(session.memories)}:
                self._work.add(gang)
            session.mirror.refresh()
            self._notes.forget_old()
            self._work.add(ROUND, _ROUND_S)
        else:
            reconcile(session, key)
