"""Following one kind of object: list it in pages, watch from there, and list again if the watch expires."""

import logging
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rackfit.service.kube.api import Api, ApiError

T = TypeVar("T")
log = logging.getLogger("rackfit")


class Informer(Generic[T]):
    def __init__(
        self,
        api: Api,
        path: str,
        slim: Callable[[Any], T | None],
        put: Callable[[str, T | None], None],
        page: int = 500,
    ) -> None:
        """`put` gets each uid with what `slim` makes of its object, or None once it is gone or of no interest."""
        self._api, self._path, self._slim, self._put, self._page = api, path, slim, put, page
        self._known: set[str] = set()
        self._version: str | None = None

    def list(self) -> None:
        found: dict[str, T] = {}
        more: dict[str, str] = {}
        while True:
            try:
                page = self._api.call("GET", self._path, limit=self._page, **more)
            except ApiError as error:
                if error.status != 410 or not more:
                    raise
                found, more = {}, {}  # the pages so far are of a moment that is gone
                continue
            found |= {item["metadata"]["uid"]: slim for item in page["items"] or () if (slim := self._slim(item))}
            if not (token := page["metadata"].get("continue")):
                break
            more = {"continue": token}
        for uid in self._known - found.keys():
            self._put(uid, None)
        for uid, slim in found.items():
            self._put(uid, slim)
        self._known, self._version = set(found), page["metadata"]["resourceVersion"]

    def follow(self, stopped: threading.Event) -> None:
        wait_s = 0.0
        while not stopped.wait(wait_s):
            try:
                if self._version is None:
                    self.list()
                self._watch(stopped)
                wait_s = 0.1
            except ApiError as error:
                if error.status in (410, 504):  # too old, or from a future that a restored etcd has lost
                    self._version = None
                log.log(
                    logging.INFO if error.status == 410 else logging.WARNING,
                    "a watch ended",
                    extra={"path": self._path, "cause": str(error)},
                )
                wait_s = min(2 * wait_s + 0.1, 5)

    def _watch(self, stopped: threading.Event) -> None:
        assert self._version is not None
        for change, item in self._api.watch(self._path, self._version):
            if stopped.is_set():
                return
            self._version = item["metadata"]["resourceVersion"]
            if change != "BOOKMARK":
                uid, slim = item["metadata"]["uid"], None if change == "DELETED" else self._slim(item)
                if slim or uid in self._known:
                    self._put(uid, slim)
                    (self._known.add if slim else self._known.discard)(uid)
