"""The cluster as the informers have last seen it. A change puts the gang or the nodes that it concerns on the queue."""

import threading
from collections import defaultdict

from rackfit.service.kube.fleet import Fleet
from rackfit.service.kube.objects import BatchJob, Pod
from rackfit.service.kube.work import Work

NODES = "nodes"  # the key under which all nodes are looked at
ROUND = "round"  # and that under which every gang is put on the queue


class View:
    def __init__(self, work: Work) -> None:
        self.fleet = Fleet(lambda: work.add(NODES), self.touch_all_gangs)
        self.owners: dict[str, BatchJob] = {}  # by gang
        self._work, self._lock = work, threading.RLock()
        self._names: dict[str, str] = {}  # the key in `owners`, by uid
        self._pods: dict[str, Pod] = {}  # by uid, as are the inner ones below
        self._by_gang: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._strays: set[str] = set()

    def put_job(self, uid: str, job: BatchJob | None) -> None:
        with self._lock:
            gang = job.gang if job else self._names.pop(uid)
            if job and job != self.owners.get(gang):
                self.owners[gang], self._names[uid] = job, gang
                self._work.add(gang)
            elif not job and self.owners.pop(gang, None) is not None:
                self._work.add(gang)

    def put_pod(self, uid: str, pod: Pod | None) -> None:
        with self._lock:
            old = self._pods.get(uid)
            if old and pod and pod.gated and not old.gated:
                return  # news from before it was released, as no gate comes back
            if old:
                del self._pods[uid], self._by_gang[old.gang][uid]
                if not self._by_gang[old.gang]:
                    del self._by_gang[old.gang]
            if pod:
                self._pods[uid] = self._by_gang[pod.gang][uid] = pod
                self._tell_fleet(pod)
            else:
                self.fleet.drop_foreign(uid)
                self.fleet.drop_own(uid)
            for one in filter(None, (old, pod)):
                if one.gang:
                    self._work.add(one.gang)

    def put_released(self, pod: Pod) -> None:
        """Ahead of the informer, so that no notice is answered as if the pod were still behind its gate."""
        with self._lock:
            if (old := self._pods.get(pod.uid)) and old.gated:
                self.put_pod(pod.uid, pod)

    def gangs(self) -> list[str]:
        with self._lock:
            return [gang for gang in self._by_gang if gang]

    def pods_of(self, gang: str) -> list[Pod]:
        with self._lock:
            return list(self._by_gang.get(gang, {}).values())

    def set_stray(self, gang: str, stray: bool) -> None:
        """A gang is a stray if it runs though rackfit does not know it. Its pods then count as other people's."""
        with self._lock:
            if stray != (gang in self._strays):
                (self._strays.add if stray else self._strays.discard)(gang)
                for pod in self.pods_of(gang):
                    self._tell_fleet(pod)

    def _tell_fleet(self, pod: Pod) -> None:
        if pod.node and (not pod.gang or pod.gang in self._strays):
            self.fleet.drop_own(pod.uid)
            self.fleet.put_foreign(pod.uid, pod.node, pod.namespace, pod.demand)
        elif pod.node:
            self.fleet.drop_foreign(pod.uid)
            self.fleet.put_own(pod.uid)

    def touch_all_gangs(self) -> None:
        for gang in self.gangs():
            self._work.add(gang)
