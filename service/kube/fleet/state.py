"""The nodes as the informers have last seen them, with their GPUs and what other people's pods use there."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from rackfit.cluster.limits import MAX_GPUS_PER_NODE
from rackfit.cluster.resources import GPUS, ONE, PODS, Amounts
from rackfit.service.kube.api import Api
from rackfit.service.kube.fleet.claims import Claim, Claims, DeviceClass, GpuNeed, slim_claim, slim_class, slim_template
from rackfit.service.kube.fleet.demand import Demand, amount_of
from rackfit.service.kube.fleet.devices import Devices, Slice, slim_slice
from rackfit.service.kube.fleet.nodes import Node, slim_node
from rackfit.service.kube.fleet.suits import needs_from
from rackfit.service.kube.fleet.tenants import Namespace, slim_namespace
from rackfit.service.kube.informer import Informer
from rackfit.service.kube.notes import Subject

_DRA = "/apis/resource.k8s.io/v1"
_GATHER_S = 0.5  # pods with no GPU come and go all the time, so news of them is sent together


class Fleet:
    """It lives as long as the controller, and any thread may call it. It holds no lock while it calls back."""

    def __init__(self, on_nodes_changed: Callable[[], None], on_gangs_affected: Callable[[], None]) -> None:
        """`on_nodes_changed` asks for a Mirror's `sync`, and `on_gangs_affected` for a look at every gang."""
        self.on_nodes_changed, self.on_gangs_affected = on_nodes_changed, on_gangs_affected
        self.nodes: dict[str, Node] = {}  # by name, with the GPUs of their slices
        self._lock = threading.Lock()
        self._bare_nodes: dict[str, Node] = {}  # the same, without
        self._names: dict[str, str] = {}  # of nodes and namespaces, by uid
        self._foreign: dict[str, dict[str, Demand]] = defaultdict(dict)  # by node and uid
        self._node_of: dict[str, str] = {}  # by a foreign pod's uid
        self._devices, self._claims = Devices(), Claims()
        self._namespaces: dict[str, Namespace] = {}  # by name
        self._namespace_informer: Informer[Namespace] | None = None
        self._changed: set[str] = set()  # nodes, since the last sync
        self._is_gathering = False
        self.namespace_changes = 0

    def informers(self, api: Api) -> list[Informer[Any]]:
        """Slices come before nodes, so that no GPU node is first taken for one without."""
        self._namespace_informer = Informer(
            api, "/api/v1/namespaces", slim_namespace, self.put_namespace, optional=True
        )
        return [
            Informer(api, f"{_DRA}/resourceslices", slim_slice, self.put_slice, optional=True),
            Informer(api, f"{_DRA}/deviceclasses", slim_class, self.put_class, optional=True),
            Informer(api, f"{_DRA}/resourceclaimtemplates", slim_template, self.put_template, optional=True),
            Informer(api, f"{_DRA}/resourceclaims", slim_claim, self.put_claim, optional=True),
            Informer(api, "/api/v1/nodes", slim_node, self.put_node),
            self._namespace_informer,
        ]

    # What the informers bring.

    def put_node(self, uid: str, node: Node | None) -> None:
        with self._lock:
            name = node.name if node else self._names.pop(uid)
            if node and node != self._bare_nodes.get(name):
                self._bare_nodes[name], self._names[uid] = node, name
                self.nodes[name] = self._devices.completed(node)
            elif not node and name in self.nodes and self.nodes[name].uid == uid:
                del self.nodes[name], self._bare_nodes[name]
            else:
                return
        self.touch([name])

    def put_slice(self, uid: str, item: Slice | None) -> None:
        with self._lock:
            is_first = not self._devices.in_use
            names = self._devices.put_slice(uid, item)
            names = set(self.nodes) if is_first else names & self.nodes.keys()
            self.nodes.update({name: self._devices.completed(self._bare_nodes[name]) for name in names})
        self.touch(names)
        if is_first:
            self.on_gangs_affected()

    def put_class(self, uid: str, item: DeviceClass | None) -> None:
        with self._lock:
            self._claims.put_class(uid, item)
        self.on_gangs_affected()

    def put_template(self, uid: str, template: Claim | None) -> None:
        self._put_requests(uid, template)

    def put_claim(self, uid: str, claim: Claim | None) -> None:
        with self._lock:
            names = self._devices.put_allocation(uid, claim.allocation if claim else None)
        if names:
            self.touch(names)
        self._put_requests(uid, claim and claim._replace(allocation=None))

    def _put_requests(self, uid: str, claim_or_template: Claim | None) -> None:
        with self._lock:
            was_asked_for = self._claims.put_claim_or_template(uid, claim_or_template)
        if was_asked_for:
            self.on_gangs_affected()

    def put_namespace(self, uid: str, namespace: Namespace | None) -> None:
        with self._lock:
            name = namespace.name if namespace else self._names.pop(uid)
            if namespace == self._namespaces.get(name):
                return
            tenant = self.tenant_of(name)
            if namespace:
                self._namespaces[name], self._names[uid] = namespace, name
            else:
                self._namespaces.pop(name, None)
            self.namespace_changes += 1
        self.on_nodes_changed()
        if self.tenant_of(name) != tenant:
            self.on_gangs_affected()

    def put_foreign(self, uid: str, node: str, namespace: str, demand: Demand, *, stray: bool = False) -> None:
        """For each pod on a node that is not in a job of rackfit's. A `stray` was, until the server lost its state."""
        if self._node_of.get(uid, node) != node:  # it was counted where it was expected, and is bound elsewhere
            self.drop_foreign(uid)
        with self._lock:
            if stray and demand.claims and not demand.gpus and not self._devices.in_use:
                demand = demand._replace(gpus=MAX_GPUS_PER_NODE)  # it was given a whole node
            if self._foreign[node].get(uid) == demand:
                return
            self._foreign[node][uid], self._node_of[uid] = demand, node
        self._use_has_changed(node, demand)

    def drop_foreign(self, uid: str) -> None:
        with self._lock:
            if (node := self._node_of.pop(uid, None)) is None:
                return
            demand = self._foreign[node].pop(uid)
            if not self._foreign[node]:
                del self._foreign[node]
        self._use_has_changed(node, demand)

    def _use_has_changed(self, node: str, demand: Demand) -> None:
        with self._lock:
            self._changed.add(node)
            was_gathering, self._is_gathering = self._is_gathering, True
        if demand.gpus or demand.claims:
            self.on_nodes_changed()
        if not was_gathering:
            threading.Timer(_GATHER_S, self._end_gathering).start()

    def _end_gathering(self) -> None:
        self._is_gathering = False
        self.on_nodes_changed()

    # What gangs ask.

    def has_gpus(self) -> bool:
        return any(node.gpus for node in list(self.nodes.values()))

    def is_ready(self, name: str) -> bool:
        return bool((node := self.nodes.get(name)) and node.status.ready)

    def tenant_of(self, namespace: str) -> str:
        return known.tenant if (known := self._namespaces.get(namespace)) else namespace

    def gpus_of(self, namespace: str, demand: Demand) -> int | None:
        """The GPUs that such a pod takes. None: all of its node's. It raises InputError for a claim that is wrong."""
        return self._need_of(namespace, demand).number

    def needs_of(self, namespace: str, constraints: str, demand: Demand) -> str:
        """What a Mirror takes as `needs`. `constraints` is JSON: node selector, node affinity terms and tolerations."""
        return needs_from(constraints, self._need_of(namespace, demand))

    def _need_of(self, namespace: str, demand: Demand) -> GpuNeed:
        if not self._devices.in_use:
            if demand.claims and not demand.gpus:
                return GpuNeed(None, on_any_gpu_node=True)
            return GpuNeed(demand.gpus, by_plugin=bool(demand.gpus))
        with self._lock:
            need = self._claims.need_of(namespace, demand)
        if self._claims.doubts:
            self.on_nodes_changed()
        return need

    # What a Mirror asks.

    def used_on(self, node: Node) -> Amounts:
        """By foreign pods, of its GPUs and its resources. It is never more than the node has."""
        with self._lock:
            pods = self._foreign.get(node.name, {})
            used = Counter({PODS: len(pods) * ONE, GPUS: self._devices.gpus_held(node.name, pods) * ONE})
            demands = list(pods.values())
        for demand in demands:
            used[GPUS] += demand.gpus * ONE
            for name, quantity in demand.resources:
                used[name] += amount_of(quantity)
        offered = (*node.resources, (GPUS, node.gpus * ONE))
        return tuple(sorted((name, min(used[name], most)) for name, most in offered if used[name] and most))

    def namespaces(self) -> list[Namespace] | None:
        """None if they may not be read."""
        with self._lock:  # or they could be dropped between the check and the copy
            is_unknown = self._namespace_informer and self._namespace_informer.missing
            return None if is_unknown else list(self._namespaces.values())

    def touch(self, nodes: Iterable[str]) -> None:
        with self._lock:
            self._changed.update(nodes)
        self.on_nodes_changed()

    def put_back(self, nodes: Iterable[str]) -> None:
        """After a sync has failed. This asks for no other, which would come at once and fail too."""
        with self._lock:
            self._changed.update(nodes)

    def take_changed(self) -> set[str]:
        with self._lock:
            changed, self._changed = self._changed, set()
            return changed

    def take_doubts(self) -> dict[Subject, str]:
        with self._lock:
            doubts, self._claims.doubts = self._claims.doubts, {}
            return doubts
