"""Keeping the server's nodes like Kubernetes' own: their paths, resources and health, and which pods they suit."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from rackfit.cluster import Cluster, InputError
from rackfit.cluster.formats.node_status import Health
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.limits import MAX_RESOURCES
from rackfit.cluster.racks import Kind
from rackfit.cluster.resources import GPUS, ONE, PODS, Amounts
from rackfit.service.client import Client
from rackfit.service.kube.fleet.demand import Demand, amount_of
from rackfit.service.kube.fleet.layout import Layout, levels_of, path_without_gpus
from rackfit.service.kube.fleet.maintenance import Maintenance
from rackfit.service.kube.fleet.nodes import GPUS_LABEL, LOCATED_LABEL, Node
from rackfit.service.kube.fleet.server_nodes import UP, Entry, ServerNodes
from rackfit.service.kube.fleet.state import Fleet
from rackfit.service.kube.fleet.suits import Unsuited, gpus_in, suits
from rackfit.service.kube.fleet.tenants import Tenants
from rackfit.service.kube.fleet.widths import GpuNode, Widths
from rackfit.service.kube.notes import Notes

_MARKS = {Health.UP: UP, Health.DOWN: DOWN, Health.DRAINED: DRAINED}
_Nodes = Mapping[str, Node | None]  # by name; None for one that is gone


class Mirror:
    """One for each session with a server. A sync costs as much as has changed, and no question waits for it."""

    def __init__(
        self, fleet: Fleet, client: Client, notes: Notes, named_levels: Sequence[str] | None, cluster: Cluster
    ) -> None:
        self.levels = levels = levels_of(list(fleet.nodes.values()), named_levels, cluster)
        self._fleet, self._notes, self._syncing = fleet, notes, threading.Lock()
        topology = cluster.topology
        if tuple(levels) != topology.levels and (topology.size or cluster.records):
            raise InputError(
                f"the server has the levels {', '.join(topology.levels)}, but the labels give "
                f"{', '.join(levels)}. Start the server without nodes, or name the labels with --levels NAME=LABEL,..."
            )
        self._server, self._widths = ServerNodes(client, list(levels), cluster), Widths()
        self._resources = {"cpu", "memory", PODS, *topology.resources}  # the names that the server is told of
        self._layout, self._unsuited = Layout(list(levels.values())), Unsuited()
        self._staying: set[str] = set()  # nodes whose change of rack or GPUs waits for a job to leave them
        self._left_out: set[str] = set()  # nodes that have the event LeftOut, about themselves or some resources
        self._maintenance, self._tenants = Maintenance(client, notes, cluster), Tenants(client, notes, cluster)
        self._namespace_changes: int | None = None  # the fleet's count, as of the last sync
        fleet.touch([*self._server.entries, *fleet.nodes, *self._maintenance.booked])

    @property
    def size(self) -> int:
        """How many nodes the server has."""
        return len(self._server.entries)

    def sync(self) -> None:
        """If it raises, it is for the caller to say when to try again."""
        with self._syncing:
            if names := self._fleet.take_changed():
                try:
                    self._sync_nodes(names)
                except Exception:
                    self._fleet.put_back(names)
                    raise
            changes = self._fleet.namespace_changes
            if changes != self._namespace_changes and (namespaces := self._fleet.namespaces()) is not None:
                self._tenants.note(namespaces)
                self._namespace_changes = changes
        self._tenants.sync()
        for subject, doubt in self._fleet.take_doubts().items():
            self._notes.warn(subject, "WholeNode", doubt)

    def refresh(self) -> None:
        """To be called now and then. It renews events, and tries again what the server has refused."""
        with self._syncing:
            self._fleet.touch([*self._staying, *self._left_out, *self._maintenance.refused])
        self._tenants.sync(retry=True)

    def look_again_at_staying(self) -> None:
        """To be called when a job has given up nodes."""
        if staying := self._staying:
            self._fleet.touch(staying)

    def _sync_nodes(self, names: set[str]) -> None:
        """`names` gains the neighbours whose paths may have changed with them."""
        on_server = self._server.entries
        nodes = {name: self._fleet.nodes.get(name) for name in names}
        names |= self._layout.update(nodes, lambda name: (old := on_server.get(name)) and old.path)
        nodes = {name: nodes[name] if name in nodes else self._fleet.nodes.get(name) for name in sorted(names)}
        entries = {name: entry for name, node in nodes.items() if node and (entry := self._entry(node))}
        arriving = {name for name in entries if name not in on_server}
        gone = [name for name, node in nodes.items() if not node and name in on_server]
        mirrored = {name: node if name in arriving or name in on_server else None for name, node in nodes.items()}
        self._maintenance.look_at(mirrored, arriving)
        marks = {name: self._mark(node, is_left_out=name not in entries) for name, node in mirrored.items() if node}
        self._update_unsuited(dict.fromkeys(gone))  # first, as a job may exclude only nodes that the server has
        self._staying = (self._staying - names) | self._server.update(entries, marks, gone)
        self._update_unsuited(mirrored)
        self._widths.update({name: self._gpu_node(name) for name in names})
        if again := self._maintenance.carry_out_some():
            self._fleet.touch(again)

    def _mark(self, node: Node, *, is_left_out: bool) -> int:
        is_closed = is_left_out or self._maintenance.awaits_booking(node.name)
        return DRAINED if is_closed and node.health is Health.UP else _MARKS[node.health]

    def _gpu_node(self, name: str) -> GpuNode | None:
        if not (entry := self._server.entries.get(name)) or not entry.kind.gpus:
            return None
        return GpuNode((entry.path, entry.kind.gpu_type), entry.kind.gpus, self._server.is_down(name))

    def _update_unsuited(self, nodes: _Nodes) -> None:
        if self._unsuited.update(nodes):
            self._fleet.on_gangs_affected()

    def _entry(self, node: Node) -> Entry | None:
        """None if it is left out. One that the server has then stays, drained: often a daemon is only restarting."""
        self._left_out.discard(node.name)
        old = self._server.entries.get(node.name)
        if node.is_cpu_node and not (old and old.kind.gpus):
            path, is_located = path_without_gpus(node, list(self.levels.values()))
        elif node.name in self._layout.paths:
            path, is_located = self._layout.paths[node.name], True
        else:
            if cause := node.status.unfit or self._layout.left_out.get(node.name):
                self._tell(node, f"rackfit puts no gang on this node, as it has {cause}")
            return None
        node = node._replace(resources=self._admitted(node))
        labels = {GPUS_LABEL: str(node.gpus)}
        if is_located:
            labels[LOCATED_LABEL] = "true"
        gpu_type = node.gpu_type if node.gpus else ""
        return Entry(path, Kind(node.gpus, gpu_type, tuple(labels.items()), node.resources, self._fleet.used_on(node)))

    def _admitted(self, node: Node) -> Amounts:
        """The resources that fit under the server's limit on names, one of which is kept for `gpus` in `used`."""
        new = [name for name, _ in node.resources if name not in self._resources]
        self._resources.update(new[: max(MAX_RESOURCES - 1 - len(self._resources), 0)])
        if dropped := [name for name in new if name not in self._resources]:
            self._tell(node, f"rackfit can't count its {', '.join(dropped)}: the cluster has too many resources")
            return tuple(pair for pair in node.resources if pair[0] in self._resources)
        return node.resources

    def _tell(self, node: Node, message: str) -> None:
        self._left_out.add(node.name)
        self._notes.warn(node.subject, "LeftOut", message)

    # What gangs ask. `needs` is all that a pod asks of a node but room, as the text that `Fleet.needs_of` makes.

    def widths(self, excluded: Collection[str]) -> dict[int, int]:
        """How many nodes have each number of GPUs, of those that a pod with these exclusions could have whole."""
        return self._widths.without(excluded)

    def unsuited(self, needs: str) -> frozenset[str]:
        """The nodes that such a pod must be kept off, of those that the server might give it."""
        return self._unsuited.to(needs)

    def keep_only(self, needs: Collection[str]) -> None:
        self._unsuited.keep_only(needs)

    def known(self, names: Collection[str]) -> frozenset[str]:
        return frozenset(name for name in names if name in self._server.entries)

    def takes(self, name: str, needs: str, demand: Demand) -> bool:
        """Whether kube-scheduler would bind such a pod there, if rackfit's own pods leave room for it."""
        if not (node := self._fleet.nodes.get(name)) or node.health is not Health.UP or not suits(node, needs):
            return False
        gpus = gpus_in(needs)
        asked = {GPUS: (node.gpus or 1 if gpus is None else gpus) * ONE}
        asked |= {resource: amount_of(quantity) for resource, quantity in demand.resources}
        room = Counter({GPUS: node.gpus * ONE, **dict(node.resources)})
        asked |= {PODS: ONE} if PODS in room else {}
        room.subtract(dict(self._fleet.used_on(node)))
        return all(room[resource] >= amount for resource, amount in asked.items())

    def domain_of(self, name: str, label: str) -> str | None:
        """The value of any label of a node."""
        return node.labels.get(label) if (node := self._fleet.nodes.get(name)) else None

    def nodes_in(self, label: str, values: Collection[str]) -> frozenset[str]:
        """The server's nodes on which a label has one of these values."""
        nodes = list(self._fleet.nodes.values()) if values else []
        return self.known([node.name for node in nodes if node.labels.get(label) in values])
