"""The workloads that own gangs, as the informers have last seen them."""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from rackfit.service.kube.api import Api
from rackfit.service.kube.informer import Informer
from rackfit.service.kube.workloads import KINDS
from rackfit.service.kube.workloads.built_in import JOB, UID_CHARS
from rackfit.service.kube.workloads.model import Kind, Owner

_Key = tuple[str, str, str]  # the kind's name, a namespace and a name
_KIND_OF_FOLDER = {kind.folder: kind for kind in KINDS}


def kind_of(gang: str) -> Kind | None:
    """None for a pod group or a lone pod."""
    return _KIND_OF_FOLDER.get(gang.split("/")[2])


def _key_of(gang: str, kind: Kind) -> _Key:
    _, namespace, _, name, *_ = gang.split("/")
    return kind.name, namespace, name[: -UID_CHARS - 1] if kind is JOB else name


class Owners:
    def __init__(self, wake: Callable[[str], None]) -> None:
        """`wake` is called with each gang that has asked for its owner, when that changes."""
        self._wake, self._lock = wake, threading.Lock()
        self._owners: dict[_Key, Owner] = {}
        self._keys: dict[str, _Key] = {}  # by uid
        self._askers: dict[_Key, set[str]] = defaultdict(set)
        self._informers: dict[str, Informer[Owner]] = {}  # by the kind's name

    def informers(self, api: Api) -> list[Informer[Owner]]:
        follow = partial(Informer[Owner], api, put=self.put, optional=True)
        self._informers = {kind.name: follow(kind.path, kind.read) for kind in KINDS}
        return list(self._informers.values())

    def put(self, uid: str, owner: Owner | None) -> None:
        with self._lock:
            key = (owner.kind, owner.namespace, owner.name) if owner else self._keys.pop(uid)
            before = self._owners.get(key)
            if owner and owner != before:
                self._owners[key], self._keys[uid] = owner, key
            elif not owner and before and before.uid == uid:  # or else a successor has its name already
                del self._owners[key]
            else:
                return
            for gang in self._askers.get(key, ()):
                self._wake(gang)

    def named(self, kind: Kind, namespace: str, name: str) -> Owner | None:
        return self._owners.get((kind.name, namespace, name))

    def of(self, gang: str) -> Owner | None:
        if not (kind := kind_of(gang)):
            return None
        with self._lock:
            self._askers[key := _key_of(gang, kind)].add(gang)
            owner = self._owners.get(key)
        return None if owner and kind is JOB and not gang.endswith(owner.uid[:UID_CHARS]) else owner

    def forget(self, gang: str) -> None:
        if kind := kind_of(gang):
            with self._lock:
                self._askers[key := _key_of(gang, kind)].discard(gang)
                if not self._askers[key]:
                    del self._askers[key]

    def why_unseen(self, gang: str, kind: Kind) -> str:
        """If the kind itself is missing, it is also looked for again: its CRD may be new."""
        unseen = f"rackfit can't see the {kind.name} {_key_of(gang, kind)[2]} that the pod's labels or owner name"
        if (informer := self._informers.get(kind.name)) and (cause := informer.missing):
            informer.nudge()
            return f"{unseen}: {cause}"
        return f"{unseen}. It may be gone, or lack a field that its operator needs."
