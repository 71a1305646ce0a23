"""The cluster as the informers have last seen it. A change puts the gangs or nodes that it concerns on the queue."""

import threading
from collections import defaultdict
from typing import Any

from rackfit.service.kube.api import Api
from rackfit.service.kube.budgets import BUDGETS, Budget, slim_budget
from rackfit.service.kube.fleet import Fleet
from rackfit.service.kube.informer import NOT_ENDED, Informer
from rackfit.service.kube.owners import Owners
from rackfit.service.kube.pod import ForeignPod, Pod, slim_pod
from rackfit.service.kube.selectors import selects
from rackfit.service.kube.work import Work

NODES = "nodes"  # the key under which all nodes are looked at
ROUND = "round"  # and that under which every gang is put on the queue


class View:
    def __init__(self, work: Work) -> None:
        self.fleet, self.owners = Fleet(lambda: work.add(NODES), self.touch_all_gangs), Owners(work.add)
        self._work, self._lock = work, threading.RLock()
        self._pods: dict[str, Pod | ForeignPod] = {}  # by uid, as are the inner ones below
        self._by_gang: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._by_namespace: dict[str, dict[str, Pod | ForeignPod]] = defaultdict(dict)
        self._budgets: dict[str, Budget] = {}
        self._strays: set[str] = set()

    def informers(self, api: Api) -> list[Informer[Any]]:
        """Pods come last, so that what they depend on is there."""
        return [
            *self.fleet.informers(api),
            *self.owners.informers(api),
            Informer(api, BUDGETS, slim_budget, self.put_budget, optional=True),
            Informer(api, "/api/v1/pods", slim_pod, self.put_pod, fields=NOT_ENDED),
        ]

    def put_budget(self, uid: str, budget: Budget | None) -> None:
        with self._lock:
            if (old := self._budgets.pop(uid, None)) != budget:
                for one in filter(None, (old, budget)):
                    for pod in self._by_namespace.get(one.namespace, {}).values():
                        if isinstance(pod, Pod) and selects(one.selector, pod.labels):
                            self._work.add(pod.member.gang)
            if budget:
                self._budgets[uid] = budget

    def put_pod(self, uid: str, pod: Pod | ForeignPod | None) -> None:
        with self._lock:
            old = self._pods.get(uid)
            if isinstance(old, Pod) and isinstance(pod, Pod) and pod.gated and not old.gated:
                return  # news from before it was released, as no gate comes back
            if isinstance(pod, ForeignPod) and pod == old:
                return
            if old:
                del self._pods[uid]
                _remove(self._by_namespace, old.namespace, uid)
            if isinstance(old, Pod):
                _remove(self._by_gang, old.member.gang, uid)
                self._work.add(old.member.gang)
            if pod:
                self._pods[uid] = self._by_namespace[pod.namespace][uid] = pod
            if isinstance(pod, Pod):
                self._by_gang[pod.member.gang][uid] = pod
                self._work.add(pod.member.gang)
            self._tell_fleet(uid, pod)

    def _tell_fleet(self, uid: str, pod: Pod | ForeignPod | None) -> None:
        is_own = isinstance(pod, Pod) and pod.member.gang not in self._strays
        (self.fleet.put_own if is_own else self.fleet.drop_own)(uid)
        if pod and pod.node and not is_own:
            self.fleet.put_foreign(uid, pod.node, pod.namespace, pod.demand)
        else:
            self.fleet.drop_foreign(uid)

    def put_released(self, pod: Pod) -> None:
        """Ahead of the informer, so that no notice is answered as if the pod were still behind its gate."""
        with self._lock:
            if isinstance(old := self._pods.get(pod.uid), Pod) and old.gated:
                self.put_pod(pod.uid, pod)

    def set_stray(self, gang: str, stray: bool) -> None:
        """A gang is a stray if it runs though rackfit does not know it. Its pods then count as other people's."""
        with self._lock:
            if stray != (gang in self._strays):
                (self._strays.add if stray else self._strays.discard)(gang)
                for pod in self.pods_of(gang):
                    self._tell_fleet(pod.uid, pod)

    def gangs(self) -> list[str]:
        with self._lock:
            return list(self._by_gang)

    def pods_of(self, gang: str) -> list[Pod]:
        with self._lock:
            return list(self._by_gang.get(gang, {}).values())

    def pods_in(self, namespaces: tuple[str, ...] | None) -> list[Pod | ForeignPod]:
        """None stands for all."""
        with self._lock:
            if namespaces is None:
                return list(self._pods.values())
            return [pod for namespace in namespaces for pod in self._by_namespace.get(namespace, {}).values()]

    def budgets_in(self, namespace: str) -> list[Budget]:
        with self._lock:
            return [budget for budget in self._budgets.values() if budget.namespace == namespace]

    def touch_all_gangs(self) -> None:
        for gang in self.gangs():
            self._work.add(gang)


def _remove(index: dict[str, dict[str, Any]], key: str, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]
