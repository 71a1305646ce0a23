"""The nodes as the informers have last seen them, and what other people's pods use there."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from rackfit.service.kube.api import Api
from rackfit.service.kube.fleet.demand import Demand
from rackfit.service.kube.fleet.nodes import Node, slim_node
from rackfit.service.kube.informer import Informer


class Fleet:
    """It lives as long as the controller, and any thread may call it. It holds no lock while it calls back."""

    def __init__(self, on_nodes_changed: Callable[[], None], on_gangs_affected: Callable[[], None]) -> None:
        """`on_nodes_changed` asks for a Mirror's `sync`, and `on_gangs_affected` for a look at every gang."""
        self.on_nodes_changed, self.on_gangs_affected = on_nodes_changed, on_gangs_affected
        self.nodes: dict[str, Node] = {}  # by name
        self._lock = threading.Lock()
        self._names: dict[str, str] = {}  # of nodes, by uid
        self._foreign: dict[str, dict[str, Demand]] = defaultdict(dict)  # by node and uid
        self._node_of: dict[str, str] = {}  # by a foreign pod's uid
        self._own: set[str] = set()
        self._changed: set[str] = set()

    def informers(self, api: Api) -> list[Informer[Any]]:
        return [Informer(api, "/api/v1/nodes", slim_node, self.put_node)]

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

    def has_gpus(self) -> bool:
        return any(node.gpus for node in list(self.nodes.values()))

    def is_ready(self, name: str) -> bool:
        return bool((node := self.nodes.get(name)) and node.status.ready)

    def put_foreign(self, uid: str, node: str, namespace: str, demand: Demand) -> None:
        """For each pod on a node that is not in a job of rackfit's."""
        self.drop_foreign(uid)
        with self._lock:
            self._foreign[node][uid], self._node_of[uid] = demand, node
        self.touch([node])

    def drop_foreign(self, uid: str) -> None:
        with self._lock:
            if (node := self._node_of.pop(uid, None)) is None:
                return
            del self._foreign[node][uid]
        self.touch([node])

    def put_own(self, uid: str) -> None:
        """For each pod that rackfit has placed, so that its resource claims are not taken for someone else's."""
        self._own.add(uid)

    def drop_own(self, uid: str) -> None:
        self._own.discard(uid)

    def foreign_gpus(self, node: str) -> int:
        with self._lock:
            return sum(demand.gpus for demand in self._foreign.get(node, {}).values())

    def gpus_of(self, namespace: str, demand: Demand) -> int | None:
        """The GPUs that such a pod takes. None: all of its node's."""
        return None if demand.claims and not demand.gpus else demand.gpus

    def needs_of(self, namespace: str, constraints: str, demand: Demand) -> str:
        """What a Mirror takes as `needs`. `constraints` is JSON: node selector, node affinity terms and tolerations."""
        return constraints

    def tenant_of(self, namespace: str) -> str:
        return namespace

    def touch(self, nodes: Iterable[str]) -> None:
        with self._lock:
            self._changed.update(nodes)
        self.on_nodes_changed()

    def take_changed(self) -> set[str]:
        with self._lock:
            changed, self._changed = self._changed, set()
            return changed
