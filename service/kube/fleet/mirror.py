"""Keeping rackfit's nodes, and their health, like Kubernetes' own."""

import logging
import threading
from collections import Counter
from collections.abc import Collection, Sequence

from rackfit.cluster import Cluster, InputError, Nodes
from rackfit.cluster.formats.node_labels import find_levels, named_levels
from rackfit.cluster.formats.node_paths import Path, Paths, find_paths
from rackfit.cluster.formats.node_status import Health
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.service.client import Client
from rackfit.service.kube.fleet.demand import Demand
from rackfit.service.kube.fleet.nodes import GPUS_LABEL, LOCATED_LABEL, Node
from rackfit.service.kube.fleet.state import Fleet
from rackfit.service.kube.fleet.suits import suits
from rackfit.service.kube.notes import Notes, Subject

log = logging.getLogger("rackfit")

_Entry = tuple[Path, int, str]  # a node's path, GPUs and their type
_MARKS = {Health.UP: 0, Health.DOWN: DOWN, Health.DRAINED: DRAINED}


def levels_of(nodes: Collection[Node], named: Sequence[str] | None, cluster: Cluster) -> dict[str, str]:
    """The label of each level, by its name. A server that has nodes can't gain a level, so it goes without."""
    labels = [node.labels for node in nodes if node.gpus]
    if named:
        return named_levels(named, labels)
    found = find_levels(labels, log.warning)
    topology = cluster.topology
    if not topology.size or not set(topology.levels) < found.keys() or topology.levels[-1] != "rack":
        return found
    unused = [label for name, label in found.items() if name not in topology.levels]
    rack_of = {name: rack.path[-1] for rack in topology.racks for name in rack.names}
    if any(node.labels.get(label, "") == rack_of.get(node.name) for node in nodes for label in unused):
        return found  # the new level is under the server's racks, so they are wrong, and Mirror refuses them
    log.warning("these labels are not used as levels until the server starts without nodes", extra={"labels": unused})
    return {name: label for name, label in found.items() if name in topology.levels}


class Mirror:
    def __init__(
        self, fleet: Fleet, client: Client, notes: Notes, named_levels: Sequence[str] | None, cluster: Cluster
    ) -> None:
        self.levels = levels = levels_of(list(fleet.nodes.values()), named_levels, cluster)
        self._fleet, self._client, self._notes, self._lock = fleet, client, notes, threading.Lock()
        topology = cluster.topology
        if tuple(levels) != topology.levels and (topology.size or cluster.records):
            raise InputError(
                f"the server has the levels {', '.join(topology.levels)}, but the labels give "
                f"{', '.join(levels)}. Start the server without nodes, or name the labels with --levels NAME=LABEL,..."
            )
        self._entries: dict[str, _Entry] = {  # as the server has them
            name: (rack.path, kind.gpus, kind.gpu_type)
            for rack in topology.racks
            for name, kind in zip(rack.names, rack.kinds, strict=True)
            if kind.gpus  # no gang goes on the others, which are left as they are
        }
        self.widths = Counter(gpus for _, gpus, _ in self._entries.values())
        self._health = dict(zip(topology.all_names(), cluster.health.tolist(), strict=True))
        self._unlabelled = set(self._entries)  # not yet known to have GPUS_LABEL
        self._labels: dict[str, dict[str, str]] = {}  # of the nodes with whole GPUs, as `_paths` was made from them
        self._paths = Paths({}, {}, [])
        self._staying: set[str] = set()  # nodes that belong in another rack, but that a job still holds
        self._unsuited: dict[str, frozenset[str]] = {}  # by a pod's needs
        self._given_up: dict[str, set[str]] = {}  # by gang
        fleet.touch([*self._entries, *fleet.nodes])

    def sync(self) -> None:
        with self._lock:
            if not (names := self._fleet.take_changed()):
                return
            try:
                nodes = {name: self._fleet.nodes.get(name) for name in sorted(names)}
                for name in self._update_paths(nodes):
                    names.add(name)
                    nodes.setdefault(name, self._fleet.nodes.get(name))
                self._sync_entries(nodes)
                self._sync_health(nodes)
            except Exception:
                self._fleet.touch(names)
                raise
            before = self._unsuited
            self._unsuited = {
                needs: (old - names) | self._unsuited_among(names, needs) for needs, old in before.items()
            }
            if self._unsuited != before:
                self._fleet.on_gangs_affected()

    def _update_paths(self, nodes: dict[str, Node | None]) -> list[str]:
        """Returns the nodes whose path has changed. One node's clique can change the paths of its neighbours."""
        labels = {name: node.labels if node and node.gpus else None for name, node in nodes.items()}
        if all(self._labels.get(name) == now for name, now in labels.items()):
            return []
        self._labels = {name: now for name, now in (self._labels | labels).items() if now is not None}
        before, in_use = self._paths, {name: path for name, (path, _, _) in self._entries.items()}
        self._paths = find_paths(self._labels, list(self.levels.values()), in_use)
        for warning in self._paths.warnings:
            if warning not in before.warnings:
                log.warning(warning)
        return [name for name in self._labels if self._paths.of_node.get(name) != before.of_node.get(name)]

    def _entry(self, node: Node) -> _Entry | None:
        path = self._paths.of_node.get(node.name)
        return (path, node.gpus, node.gpu_type) if path and node.gpus else None

    def _held_among_moved(self, entries: dict[str, _Entry | None]) -> set[str]:
        """The server takes a node that changes rack for a failed one, so a node stays put while a job holds it."""
        moved = set()
        for name, entry in entries.items():
            old = self._entries.get(name)
            if entry and old and entry[0] != old[0] and entry[1:] == old[1:]:
                moved.add(name)
        jobs = self._client.jobs() if moved else []
        return moved & {name for job in jobs for one in job.slices for name in one.nodes}

    def look_again_at_staying(self) -> None:
        """To be called when a job has given up nodes."""
        if staying := self._staying:
            self._fleet.touch(staying)

    def _sync_entries(self, nodes: dict[str, Node | None]) -> None:
        """A known node that has lost a label or its GPUs stays, drained: that is often only a daemon restarting."""
        entries = {name: self._entry(node) for name, node in nodes.items() if node}
        for node in filter(None, nodes.values()):
            if cause := node.status.unfit or self._paths.left_out.get(node.name):
                self._notes.warn(
                    Subject("v1", "Node", node.name, node.uid),
                    "LeftOut",
                    f"rackfit puts no gang on this node, as it has {cause}",
                )
        self._staying = (self._staying - nodes.keys()) | self._held_among_moved(entries)
        put = {
            name: entry
            for name, entry in entries.items()
            if entry and name not in self._staying and (entry != self._entries.get(name) or name in self._unlabelled)
        }
        gone = [name for name, node in nodes.items() if not node and name in self._entries]
        if put or gone or not self._entries:
            alike: dict[_Entry, list[str]] = {}
            for name, entry in put.items():
                alike.setdefault(entry, []).append(name)
            listed = [
                Nodes(
                    names=names,
                    path=path,
                    gpus=gpus,
                    gpu_type=gpu_type,
                    labels={GPUS_LABEL: str(gpus), LOCATED_LABEL: "true"},
                )
                for (path, gpus, gpu_type), names in alike.items()
            ]
            self._client.update_nodes(listed, remove=gone, levels=list(self.levels))
            self._entries |= put
            self._unlabelled -= put.keys()
            for name in gone:
                del self._entries[name]
                self._health.pop(name, None)
            self.widths = Counter(gpus for _, gpus, _ in self._entries.values())

    def _health_of(self, node: Node) -> Health:
        """The node's own health, made worse by what only the controller knows."""
        if node.status.health is Health.DOWN or any(node.name in one for one in self._given_up.values()):
            return Health.DOWN
        if not self._entry(node) or node.name in self._staying or self._fleet.foreign_gpus(node.name):
            return Health.DRAINED
        return node.status.health

    def _sync_health(self, nodes: dict[str, Node | None]) -> None:
        health = {name: _MARKS[self._health_of(node)] for name, node in nodes.items() if node and name in self._entries}
        if changed := {name: mark for name, mark in health.items() if mark != self._health.get(name, 0)}:
            down, drained = ([name for name, mark in changed.items() if mark == one] for one in (DOWN, DRAINED))
            self._client.report_nodes(down=down, drained=drained, up=[n for n, mark in changed.items() if mark != DOWN])
            self._health |= changed

    def _unsuited_among(self, names: Collection[str], needs: str) -> frozenset[str]:
        nodes = (self._fleet.nodes.get(name) for name in names if name in self._entries)
        return frozenset(node.name for node in nodes if node and not suits(node, needs))

    def unsuited(self, needs: str) -> frozenset[str]:
        with self._lock:
            if needs not in self._unsuited:
                self._unsuited[needs] = self._unsuited_among(self._entries, needs)
            return self._unsuited[needs]

    def keep_only(self, needs: Collection[str]) -> None:
        with self._lock:
            self._unsuited = {one: nodes for one, nodes in self._unsuited.items() if one in needs}

    def known(self, names: Collection[str]) -> frozenset[str]:
        return frozenset(name for name in names if name in self._entries)

    def takes(self, name: str, needs: str, demand: Demand) -> bool:
        """Whether kube-scheduler would bind a pod there, as far as rackfit can tell."""
        if not (node := self._fleet.nodes.get(name)):
            return False
        room = node.gpus - self._fleet.foreign_gpus(name) >= (demand.gpus or (node.gpus or 1 if demand.claims else 0))
        return room and node.status.health is Health.UP and suits(node, needs)

    def path_of(self, name: str) -> Path | None:
        """As the server has it."""
        return entry[0] if (entry := self._entries.get(name)) else None

    def domain_of(self, name: str, label: str) -> str | None:
        """The value of any label of a node."""
        return node.labels.get(label) if (node := self._fleet.nodes.get(name)) else None

    def nodes_in(self, label: str, values: Collection[str]) -> frozenset[str]:
        """The server's nodes on which a label has one of these values."""
        return frozenset(name for name in list(self._entries) if self.domain_of(name, label) in values)

    def refresh(self) -> None:
        """To be called now and then."""
        self._fleet.touch(list(self._fleet.nodes))

    def give_up(self, gang: str, unusable: Collection[str], held: Collection[str]) -> None:
        """A node that a running gang holds but can't start a pod on counts as down, until its rank has been moved."""
        with self._lock:
            before = self._given_up.pop(gang, set())
            if now := {name for name in before if name in held} | set(unusable):
                self._given_up[gang] = now
        if now != before:
            self._fleet.touch(now ^ before)
