"""The cluster as the informers have last seen it. A change puts the gang or the nodes that it concerns on the queue."""

import threading
from collections import defaultdict
from collections.abc import Iterable

from rackfit.service.kube.objects import BatchJob, Node, Pod
from rackfit.service.kube.work import Work

NODES = "nodes"  # the key under which all nodes are looked at
ROUND = "round"  # and that under which every gang is put on the queue


class View:
    def __init__(self, work: Work) -> None:
        self.nodes: dict[str, Node] = {}  # by name
        self.owners: dict[str, BatchJob] = {}  # by gang
        self._work, self._lock = work, threading.RLock()
        self._names: dict[str, str] = {}  # the key in those two, by uid
        self._pods: dict[str, Pod] = {}  # by uid, as are the inner ones below
        self._by_gang: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._by_node: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._strays: set[str] = set()
        self._changed_nodes: set[str] = set()

    def put_node(self, uid: str, node: Node | None) -> None:
        with self._lock:
            name = node.name if node else self._names.pop(uid)
            if node and node != self.nodes.get(name):
                self.nodes[name], self._names[uid] = node, name
            elif not node and name in self.nodes and self.nodes[name].uid == uid:
                del self.nodes[name]
            else:
                return
            self.touch([name])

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
                del self._pods[uid]
                for index, key in ((self._by_gang, old.gang), (self._by_node, old.node)):
                    del index[key][uid]
                    if not index[key]:
                        del index[key]
            if pod:
                self._pods[uid] = self._by_gang[pod.gang][uid] = self._by_node[pod.node][uid] = pod
            for one in filter(None, (old, pod)):
                if one.gang:
                    self._work.add(one.gang)
                if one.node and self._is_foreign(one):
                    self.touch([one.node])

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
                self.touch(pod.node for pod in self.pods_of(gang) if pod.node)

    def _is_foreign(self, pod: Pod) -> bool:
        return not pod.gang or pod.gang in self._strays

    def foreign_gpus(self, node: str) -> int:
        with self._lock:
            return sum(pod.gpus or 1 for pod in self._by_node.get(node, {}).values() if self._is_foreign(pod))

    def touch(self, nodes: Iterable[str]) -> None:
        with self._lock:
            self._changed_nodes.update(nodes)
        self._work.add(NODES)

    def touch_all_gangs(self) -> None:
        for gang in self.gangs():
            self._work.add(gang)

    def take_changed_nodes(self) -> set[str]:
        with self._lock:
            changed, self._changed_nodes = self._changed_nodes, set()
            return changed
