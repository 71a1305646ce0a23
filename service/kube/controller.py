"""The controller's threads. Whenever it loses the server, it starts again from a snapshot."""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rackfit.cluster import InputError
from rackfit.engine import Event
from rackfit.service import Client, ServerError
from rackfit.service.keeper import crashing_on_error
from rackfit.service.kube.api import Api, ApiError
from rackfit.service.kube.fleet import Mirror
from rackfit.service.kube.informer import NOT_ENDED, Informer
from rackfit.service.kube.notes import Notes
from rackfit.service.kube.objects import JOB_PREFIX, slim_job, slim_pod
from rackfit.service.kube.pods import Pods
from rackfit.service.kube.reconcile import Look, Shared, memories_from
from rackfit.service.kube.view import NODES, ROUND, View
from rackfit.service.kube.work import Work

log = logging.getLogger("rackfit")

_WORKERS = 4
_ROUND_S = 120  # every gang is looked at this often, whether or not anything has happened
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
        self._notes, self._pods = Notes(api), Pods(api, self._view)

    def run(self) -> None:
        view = self._view
        informers: list[Informer[Any]] = [
            *view.fleet.informers(self._api),
            Informer(self._api, "/apis/batch/v1/jobs", slim_job, view.put_job),
            Informer(self._api, "/api/v1/pods", slim_pod, view.put_pod, fields=NOT_ENDED),
        ]
        for informer in informers:
            try:
                informer.list()
            except ApiError as error:
                raise InputError(f"Kubernetes: {error}") from None
            _thread("informer", informer.follow, self._stopped)
        _thread("notes", self._notes.keep_sending, self._stopped)
        if not view.fleet.has_gpus():
            log.warning("waiting for the first node with whole GPUs")
        while not self._stopped.is_set():
            try:
                if view.fleet.has_gpus():
                    with self._connect() as client:
                        self._session(client)
            except ServerError as error:
                if error.code in _FATAL:
                    raise
                log.warning("lost the server", extra={"cause": str(error)})
            self._stopped.wait(0.5)

    def _session(self, client: Client) -> None:
        view, work, cluster = self._view, self._work, client.snapshot()
        events, lost = client.watch(cluster.revision), threading.Event()
        mirror = Mirror(view.fleet, client, self._notes, self._named, cluster)
        shared = Shared(
            client, view, mirror, self._pods, self._notes, work, self._bind_timeout_s, memories_from(cluster)
        )
        del cluster
        for gang in view.gangs():
            view.set_stray(gang, gang not in shared.memories and any(pod.node for pod in view.pods_of(gang)))
        mirror.sync()
        log.info("in step with the server", extra={"levels": mirror.levels, "nodes": mirror.widths.total()})
        _thread("events", self._follow, events, lost)
        work.add(ROUND, 0)
        with ThreadPoolExecutor(_WORKERS, "worker") as workers:
            for _ in range(_WORKERS):
                workers.submit(self._keep_working, shared, lost)

    def _follow(self, events: Generator[Event, None, None], lost: threading.Event) -> None:
        try:
            for event in events:
                if event.job and event.job.id.startswith(JOB_PREFIX):
                    self._work.add(event.job.id)
        except (ServerError, ValueError) as error:  # gRPC raises the second once the client is closed
            if not lost.is_set() and not self._stopped.is_set():
                log.warning("lost the server", extra={"cause": str(error)})
        lost.set()

    def _keep_working(self, shared: Shared, lost: threading.Event) -> None:
        work = self._work
        with crashing_on_error():
            while not lost.is_set() and not self._stopped.is_set():
                if (key := work.take(0.25)) is None:
                    continue
                try:
                    self._look_at(shared, key)
                except (ApiError, InputError, ServerError) as error:
                    log.warning("will try again", extra={"about": key, "cause": str(error)})
                    work.add(key, 2)
                    if isinstance(error, ServerError) and error.code != "RESOURCE_EXHAUSTED":
                        lost.set()
                finally:
                    work.done(key)

    def _look_at(self, shared: Shared, key: str) -> None:
        view = self._view
        if key == NODES:
            shared.mirror.sync()
        elif key == ROUND:
            gangs = view.gangs()
            for gang in {*gangs, *list(shared.memories)}:
                self._work.add(gang)
            shared.mirror.keep_only({pod.needs for gang in gangs for pod in view.pods_of(gang)[:1]})
            shared.mirror.refresh()
            self._notes.forget_old()
            self._work.add(ROUND, _ROUND_S)
        else:
            Look(shared, key).run()
