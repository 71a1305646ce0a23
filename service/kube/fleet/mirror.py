"""Keeping the server's nodes like Kubernetes' own: their paths, resources and health, and which pods they suit."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rackfit.cluster import Cluster, InputError, Nodes
from rackfit.cluster.formats.node_paths import Path
from rackfit.cluster.formats.node_status import Health
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.limits import MAX_RESOURCES
from rackfit.cluster.racks import Kind
from rackfit.cluster.resources import GPUS, ONE, PODS, Amounts, quantities_of
from rackfit.service.client import Client
from rackfit.service.kube.fleet.demand import Demand, amount_of
from rackfit.service.kube.fleet.layout import Layout, levels_of, path_without_gpus
from rackfit.service.kube.fleet.maintenance import Maintenance
from rackfit.service.kube.fleet.nodes import GPUS_LABEL, LOCATED_LABEL, Node
from rackfit.service.kube.fleet.state import Fleet
from rackfit.service.kube.fleet.suits import Unsuited, gpus_in, suits
from rackfit.service.kube.fleet.tenants import Tenants
from rackfit.service.kube.notes import Notes

_MARKS = {Health.UP: 0, Health.DOWN: DOWN, Health.DRAINED: DRAINED}
_Nodes = Mapping[str, Node | None]  # by name; None for one that is gone


class _Entry(NamedTuple):
    """A node as the server has it."""

    path: Path
    kind: Kind

    @property
    def identity(self) -> object:
        """If this changes, the server takes the node from its jobs, as if it had failed."""
        return self.path, self.kind.gpus, self.kind.gpu_type


class Mirror:
    """One for each session with a server. A sync costs as much as has changed, and no question waits for it."""

    def __init__(
        self, fleet: Fleet, client: Client, notes: Notes, named_levels: Sequence[str] | None, cluster: Cluster
    ) -> None:
        self.levels = levels = levels_of(list(fleet.nodes.values()), named_levels, cluster)
        self._fleet, self._client, self._notes, self._syncing = fleet, client, notes, threading.Lock()
        topology = cluster.topology
        if tuple(levels) != topology.levels and (topology.size or cluster.records):
            raise InputError(
                f"the server has the levels {', '.join(topology.levels)}, but the labels give "
                f"{', '.join(levels)}. Start the server without nodes, or name the labels with --levels NAME=LABEL,..."
            )
        self._entries = {
            name: _Entry(rack.path, kind)
            for rack in topology.racks
            for name, kind in zip(rack.names, rack.kinds, strict=True)
        }
        self.widths = _widths(self._entries.values())  # how many nodes have each number of GPUs
        self._health = dict(zip(topology.all_names(), cluster.health.tolist(), strict=True))
        self._resources = {"cpu", "memory", PODS, *topology.resources}  # the names that the server is told of
        self._layout, self._unsuited = Layout(list(levels.values())), Unsuited()
        self._staying: set[str] = set()  # nodes that belong elsewhere or have gained GPUs, but that a job still holds
        self._left_out: set[str] = set()  # nodes that have an event, saying that they or their resources are
        self._maintenance, self._tenants = Maintenance(client, notes, cluster), Tenants(client, notes, cluster)
        self._namespace_changes: int | None = None  # the fleet's count, as of the last sync
        fleet.touch([*self._entries, *fleet.nodes, *self._maintenance.booked])

    def sync(self) -> None:
        with self._syncing:
            if names := self._fleet.take_changed():
                try:
                    self._sync_nodes(names)
                except Exception:
                    self._fleet.touch(names)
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
        nodes = {name: self._fleet.nodes.get(name) for name in names}
        names |= self._layout.update(nodes, lambda name: (entry := self._entries.get(name)) and entry.path)
        nodes = {name: nodes[name] if name in nodes else self._fleet.nodes.get(name) for name in sorted(names)}
        entries = {name: self._entry(node) for name, node in nodes.items() if node}
        self._staying = (self._staying - names) | self._held_among_changed(entries)
        gone = [name for name, node in nodes.items() if not node and name in self._entries]
        self._update_unsuited(dict.fromkeys(gone))  # first, as a job may exclude only nodes that the server has
        self._put({name: entry for name, entry in entries.items() if entry and name not in self._staying}, gone)
        mirrored = {name: node if name in self._entries else None for name, node in nodes.items()}
        self._update_unsuited(mirrored)
        self._maintenance.look_at(mirrored)
        self._sync_health(mirrored, entries)
        if again := self._maintenance.carry_out_some():
            self._fleet.touch(again)

    def _update_unsuited(self, nodes: _Nodes) -> None:
        if self._unsuited.update(nodes):
            self._fleet.on_gangs_affected()

    def _entry(self, node: Node) -> _Entry | None:
        """None if it is left out. One that the server has then stays, drained: often a daemon is only restarting."""
        self._left_out.discard(node.name)
        old = self._entries.get(node.name)
        if node.is_cpu_node and not (old and old.kind.gpus):
            path, is_located = path_without_gpus(node, list(self.levels.values()))
        elif node.name in self._layout.paths:
            path, is_located = self._layout.paths[node.name], True
        else:
            if cause := node.status.unfit or self._layout.left_out.get(node.name):
                self._tell(node, f"rackfit puts no gang on this node, as it has {cause}")
            return None
        node = node._replace(resources=self._admitted(node))
        labels = ((GPUS_LABEL, str(node.gpus)), *([(LOCATED_LABEL, "true")] if is_located else []))
        gpu_type = node.gpu_type if node.gpus else ""
        return _Entry(path, Kind(node.gpus, gpu_type, labels, node.resources, self._fleet.used_on(node)))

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

    def _held_among_changed(self, entries: Mapping[str, _Entry | None]) -> set[str]:
        """A node stays as it was while a job holds it, unless the GPUs that the job was given have changed."""
        changed = set()
        for name, new in entries.items():
            old = self._entries.get(name)
            if new and old and new.identity != old.identity and (not old.kind.gpus or new.kind[:2] == old.kind[:2]):
                changed.add(name)
        jobs = self._client.jobs(nodes=sorted(changed)) if changed else []
        return changed & {name for job in jobs for one in job.slices for name in one.nodes}

    def _put(self, entries: Mapping[str, _Entry], gone: Sequence[str]) -> None:
        put = {name: entry for name, entry in entries.items() if entry != self._entries.get(name)}
        if not put and not gone and self._entries:
            return
        alike = defaultdict(list)
        for name, entry in put.items():
            alike[entry].append(name)
        listed = [_listed(names, entry) for entry, names in alike.items()]
        self._client.update_nodes(listed, remove=gone, levels=list(self.levels))
        replaced = [self._entries[name] for name in (*put, *gone) if name in self._entries]
        self.widths = self.widths + _widths(put.values()) - _widths(replaced)
        self._entries |= put
        for name in gone:
            del self._entries[name]
            self._health.pop(name, None)

    def _sync_health(self, nodes: _Nodes, entries: Mapping[str, _Entry | None]) -> None:
        changed: dict[str, int] = {}
        for name, node in nodes.items():
            if node:
                is_closed = not entries[name] or name in self._staying or self._maintenance.is_changing(name)
                mark = _MARKS[node.health] or (DRAINED if is_closed else 0)
                changed |= {name: mark} if mark != self._health.get(name, 0) else {}
        if changed:
            down, drained = ([name for name, mark in changed.items() if mark == one] for one in (DOWN, DRAINED))
            self._client.report_nodes(down=down, drained=drained, up=[n for n, mark in changed.items() if mark != DOWN])
            self._health |= changed

    # What gangs ask. `needs` is from `Fleet.needs_of`.

    def unsuited(self, needs: str) -> frozenset[str]:
        """The nodes that such a pod must be kept off, of those that the server might give it."""
        return self._unsuited.to(needs)

    def keep_only(self, needs: Collection[str]) -> None:
        self._unsuited.keep_only(needs)

    def known(self, names: Collection[str]) -> frozenset[str]:
        return frozenset(name for name in names if name in self._entries)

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


def _widths(entries: Collection[_Entry]) -> Counter[int]:
    return Counter(entry.kind.gpus for entry in entries if entry.kind.gpus)


def _listed(names: list[str], entry: _Entry) -> Nodes:
    kind = entry.kind
    return Nodes(
        names=names,
        path=entry.path,
        gpus=kind.gpus,
        gpu_type=kind.gpu_type,
        labels=dict(kind.labels),
        resources=quantities_of(kind.resources),
        used=quantities_of(kind.used),
    )
