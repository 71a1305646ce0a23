"""Kubernetes events, where `kubectl describe` shows why a pod waits. They are sent on a thread of their own."""

import logging
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from rackfit.service.kube.api import Api, ApiError

if TYPE_CHECKING:
    from rackfit.service.kube.pod import Pod
    from rackfit.service.kube.workloads.model import Owner

log = logging.getLogger("rackfit")

_RENEW_S = 1800  # the API server drops an event after an hour
_NORMAL = {"Incomplete", "Waiting", "Evicting", "Restarting"}  # any other reason is a warning


class Subject(NamedTuple):
    """The object that an event is about."""

    api_version: str
    kind: str
    name: str
    uid: str
    namespace: str = ""


class _Note(NamedTuple):
    about: dict[str, str]
    reason: str
    message: str


class Notes:
    def __init__(self, api: Api) -> None:
        self._api, self._changed = api, threading.Condition()
        self._unsent: dict[tuple[str, str], _Note] = {}  # by uid and reason, as is the next
        self._sent: dict[tuple[str, str], tuple[str, float]] = {}

    def about_gang(self, owner: "Owner | None", pods: Sequence["Pod"], reason: str, message: str) -> None:
        """New words for the same reason wait their turn, and for longer in a larger gang."""
        if owner:
            self._add(
                Subject(owner.api_version, owner.kind, owner.name, owner.uid, owner.namespace), reason, message, 2
            )
        for pod in pods:
            self._add(Subject("v1", "Pod", pod.name, pod.uid, pod.namespace), reason, message, 2 + len(pods) / 5)

    def warn(self, subject: Subject, reason: str, message: str) -> None:
        """An event, and a line in the log."""
        if self._add(subject, reason, message, 0):
            log.warning(message, extra={subject.kind.lower(): subject.name})

    def _add(self, subject: Subject, reason: str, message: str, rest_s: float) -> bool:
        key, now = (subject.uid, reason), time.monotonic()
        with self._changed:
            said, at = self._sent.get(key, ("", -float("inf")))
            if now < at + (_RENEW_S if said == message else rest_s):
                return False
            about = {"apiVersion": subject.api_version, "kind": subject.kind, "name": subject.name, "uid": subject.uid}
            about |= {"namespace": subject.namespace} if subject.namespace else {}
            self._sent[key], self._unsent[key] = (message, now), _Note(about, reason, message[:1000])
            self._changed.notify()
        return True

    def forget_old(self) -> None:
        with self._changed:
            self._sent = {key: sent for key, sent in self._sent.items() if sent[1] + _RENEW_S > time.monotonic()}

    def keep_sending(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._unsent, 0.5):
                    continue
                note = self._unsent.pop(key := next(iter(self._unsent)))
            try:
                self._send(note)
            except ApiError as error:
                log.warning("an event was not sent", extra={"about": note.about["name"], "cause": str(error)})
                with self._changed:
                    self._sent.pop(key, None)

    def _send(self, note: _Note) -> None:
        """One event for each object and reason, rewritten as things change."""
        name, now = f"rackfit.{note.about['uid']}.{note.reason.lower()}", f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        path = f"/api/v1/namespaces/{note.about.get('namespace', 'default')}/events"
        news = {"message": note.message, "lastTimestamp": now}
        event: dict[str, Any] = {
            "metadata": {"name": name},
            "involvedObject": note.about,
            "reason": note.reason,
            "type": "Normal" if note.reason in _NORMAL else "Warning",
            "source": {"component": "rackfit"},
            "firstTimestamp": now,
            "count": 1,
        }
        try:
            self._api.call("POST", path, event | news)
        except ApiError as error:
            if error.status != 409:
                raise
            self._api.call("PATCH", f"{path}/{name}", news)
