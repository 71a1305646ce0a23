"""The cluster as the informers have last seen it. A change puts the gangs or nodes that it concerns on the queue."""

import threading
from collections import defaultdict
from collections.abc import Hashable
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
        self._by_affinity: dict[tuple[str, str], dict[str, Pod | ForeignPod]] = defaultdict(dict)  # with the namespace
        # Pods that are grouped as the first release did it, by the gang that they would have now.
        self._out_as_before: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._waiting_as_before: dict[str, dict[str, Pod]] = defaultdict(dict)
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
                self._remove(uid, old)
            if pod:
                self._add(uid, pod)
            self._tell_fleet(uid, pod)
            for one in (old, pod):
                if isinstance(one, Pod) and one.members:
                    self._regroup(one.members[0].gang)

    def _indexes(self, pod: Pod | ForeignPod) -> list[tuple[dict[Any, dict[str, Any]], Hashable]]:
        """Those that it belongs in, with its key in each."""
        indexes: list[tuple[dict[Any, dict[str, Any]], Hashable]] = [(self._by_namespace, pod.namespace)]
        if pod.pod_affinity and pod.node:
            indexes.append((self._by_affinity, (pod.namespace, pod.pod_affinity)))
        if isinstance(pod, Pod):
            indexes.append((self._by_gang, pod.member.gang))
            if pod.members and pod.is_of_former_gang:
                indexes.append((self._waiting_as_before if pod.gated else self._out_as_before, pod.members[0].gang))
        return indexes

    def _add(self, uid: str, pod: Pod | ForeignPod) -> None:
        self._pods[uid] = pod
        for index, key in self._indexes(pod):
            index[key][uid] = pod
        if isinstance(pod, Pod):
            self._work.add(pod.member.gang)

    def _remove(self, uid: str, pod: Pod | ForeignPod) -> None:
        del self._pods[uid]
        for index, key in self._indexes(pod):
            del index[key][uid]
            if not index[key]:
                del index[key]
        if isinstance(pod, Pod):
            self._work.add(pod.member.gang)

    def _regroup(self, gang: str) -> None:
        """A workload that the first release cut into several gangs stays so while any of those has a pod out."""
        is_as_before = gang in self._out_as_before
        for pod in list((self._by_gang if is_as_before else self._waiting_as_before).get(gang, {}).values()):
            if pod.gated and pod.members:
                self._remove(pod.uid, pod)
                self._add(pod.uid, pod._replace(member=pod.members[1 if is_as_before else 0]))

    def _tell_fleet(self, uid: str, pod: Pod | ForeignPod | None) -> None:
        is_stray = isinstance(pod, Pod) and pod.member.gang in self._strays
        if pod and pod.node and (is_stray or isinstance(pod, ForeignPod)):
            self.fleet.put_foreign(uid, pod.node, pod.namespace, pod.demand, stray=is_stray)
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

    def affinities(self) -> list[tuple[str, str]]:
        """Of the pods on nodes: each namespace, and the required terms of some pods in it."""
        with self._lock:
            return list(self._by_affinity)

    def pods_with(self, affinity: tuple[str, str]) -> list[Pod | ForeignPod]:
        with self._lock:
            return list(self._by_affinity.get(affinity, {}).values())

    def budgets_in(self, namespace: str) -> list[Budget]:
        with self._lock:
            return [budget for budget in self._budgets.values() if budget.namespace == namespace]

    def touch_all_gangs(self) -> None:
        for gang in self.gangs():
            self._work.add(gang)
