"""Following one kind of object: list it in pages, watch from there, and list again if the watch expires."""

import logging
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rackfit.service.kube.api import Api, ApiError

T = TypeVar("T")
log = logging.getLogger("rackfit")

NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector for pods
_MISSING = {403: "rackfit's ClusterRole does not let it list and watch them", 404: "the cluster has no such kind"}
_LOOK_AGAIN_S = 30


class Informer(Generic[T]):
    def __init__(
        self,
        api: Api,
        path: str,
        slim: Callable[[Any], T | None],
        put: Callable[[str, T | None], None],
        *,
        optional: bool = False,
        fields: str = "",
        page: int = 500,
    ) -> None:
        """`put` gets each uid with what `slim` makes of its object, or None once it is gone or of no interest.

        An `optional` kind is taken to have no objects while it is not installed, or may not be read. `fields` is a
        field selector.
        """
        self.missing = ""  # why an optional kind can't be followed now
        self._api, self._path, self._slim, self._put, self._page = api, path, slim, put, page
        self._optional, self._query = optional, {"fieldSelector": fields} if fields else {}
        self._known: set[str] = set()
        self._version: str | None = None
        self._nudged = threading.Event()

    def nudge(self) -> None:
        """Has a missing kind looked for at once."""
        self._nudged.set()

    def list(self) -> None:
        self._nudged.clear()
        try:
            found, version = self._read_pages()
            missing = ""
        except ApiError as error:
            if not self._optional or error.status not in _MISSING:
                raise
            found, version, missing = {}, None, _MISSING[error.status]
        if missing and missing != self.missing:
            level = logging.INFO if missing == _MISSING[404] else logging.WARNING
            log.log(level, "going on without a kind of object", extra={"path": self._path, "cause": missing})
        self.missing = missing or self.missing  # it is set all the while that `put`'s objects are incomplete
        for uid in self._known - found.keys():
            self._put(uid, None)
        for uid, slim in found.items():
            self._put(uid, slim)
        self._known, self._version, self.missing = set(found), version, missing

    def _read_pages(self) -> tuple[dict[str, T], str | None]:
        found: dict[str, T] = {}
        more: dict[str, str] = {}
        while True:
            try:
                page, items = self._api.page(self._path, limit=self._page, **self._query, **more)
            except ApiError as error:
                if error.status != 410 or not more:
                    raise
                found, more = {}, {}  # the pages so far are of a moment that is gone
                continue
            for item in items:
                if (slim := self._slimmed(item)) is not None:
                    found[item["metadata"]["uid"]] = slim
            if not (token := page.get("continue")):
                return found, page["resourceVersion"]
            more = {"continue": token}

    def _slimmed(self, item: Any) -> T | None:
        try:
            return self._slim(item)
        except Exception as error:  # a CRD may let anything through, and one odd object must hold up nobody
            name = "/".join(filter(None, map(item["metadata"].get, ("namespace", "name"))))
            log.warning("an object can't be read", extra={"path": self._path, "about": name, "cause": repr(error)})
            return None

    def follow(self, stopped: threading.Event) -> None:
        wait_s = 0.0
        while not stopped.wait(wait_s):
            try:
                if self.missing:
                    self._nudged.wait(_LOOK_AGAIN_S)
                if self._version is None:
                    self.list()
                if not self.missing:
                    self._watch(stopped)
                wait_s = 0.1
            except ApiError as error:
                # 410 is for too old a version, and 504 for one from a future that a restored etcd has lost.
                if error.status in (410, 504) or (self._optional and error.status in _MISSING):
                    self._version = None
                log.log(
                    logging.INFO if error.status in (404, 410) else logging.WARNING,
                    "a watch ended",
                    extra={"path": self._path, "cause": str(error)},
                )
                wait_s = min(2 * wait_s + 0.1, 5)

    def _watch(self, stopped: threading.Event) -> None:
        assert self._version is not None
        for change, item in self._api.watch(self._path, self._version, **self._query):
            if stopped.is_set():
                return
            self._version = item["metadata"]["resourceVersion"]
            if change != "BOOKMARK":
                uid, slim = item["metadata"]["uid"], None if change == "DELETED" else self._slimmed(item)
                if slim is not None or uid in self._known:
                    self._put(uid, slim)
                    (self._known.discard if slim is None else self._known.add)(uid)
