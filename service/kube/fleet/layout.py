"""Where each node belongs: the cluster's levels, and nodes' paths, worked out again only near a change."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile

from rackfit.cluster import Cluster
from rackfit.cluster.formats.node_labels import CLIQUE, Labels, find_levels, is_known, named_levels
from rackfit.cluster.formats.node_paths import Path, find_paths
from rackfit.cluster.limits import MAX_NAME_CHARS
from rackfit.service.kube.fleet.nodes import Node

log = logging.getLogger("rackfit")

_NOWHERE = "(none)"  # a label's value can't have brackets, so a name with them is never a real domain's


def levels_of(nodes: Collection[Node], named: Sequence[str] | None, cluster: Cluster) -> dict[str, str]:
    """The label of each level, by its name. A server that has nodes can't gain or lose a level, so it keeps its own.

    If the labels can't give those, the answer is the levels that they do give, which the Mirror refuses.
    """
    labels = {node.name: node.labels for node in nodes if node.gpus}
    if named:
        return named_levels(named, list(labels.values()))
    warnings: list[str] = []
    found, topology = find_levels(list(labels.values()), warnings.append), cluster.topology
    if topology.size and tuple(found) != topology.levels and topology.levels[-1] == "rack":
        paths = {name: rack.path for rack in topology.racks for name in rack.names if name in labels}
        if kept := _servers_levels(topology.levels, found, [(path, labels[name]) for name, path in paths.items()]):
            extra = {"levels": kept, "found": found, "cause": "; ".join(warnings)}
            log.warning(
                "the labels now give other levels, but the server's stay until it starts without nodes", extra=extra
            )
            return kept
    for warning in warnings:
        log.warning(warning)
    return found


def _servers_levels(
    levels: Sequence[str], found: Mapping[str, str], nodes: Sequence[tuple[Path, Labels]]
) -> dict[str, str] | None:
    """Their labels. The server has only their names, so one that was not `found` is told by the nodes' paths there."""
    new = [label for name, label in found.items() if name not in levels]
    if any(labels.get(label) == path[-1] for path, labels in nodes for label in new):
        return None  # there is a new level under the server's racks, so they are wrong
    kept: dict[str, str] = {}
    for depth, name in enumerate(levels):
        if name in found and found[name] not in kept.values():  # with the racks' label lost, `rack` is the one above
            kept[name] = found[name]
            continue
        agreeing = Counter(
            key
            for path, labels in nodes
            for key, value in labels.items()
            if value == path[depth] and key not in kept.values() and (name in key or name == "rack")
        )
        if not agreeing:
            return None
        kept[name] = max(sorted(agreeing), key=agreeing.__getitem__)
    return kept


def path_without_gpus(node: Node, keys: Sequence[str]) -> tuple[Path, bool]:
    """And whether it has the labels of all levels. If not, it is a rack of its own, and near no node that has them.

    With three levels and only the first one's label, that is `zone-a`, `(none)`, `(its-name)`.
    """
    known = tuple(takewhile(is_known, (node.labels.get(key, "") for key in keys)))
    if len(known) == len(keys):
        return known, True
    unknown, own_rack = [_NOWHERE] * (len(keys) - len(known) - 1), f"({node.name[: MAX_NAME_CHARS - 2]})"
    return (*known, *unknown, own_rack), False


class Layout:
    """The paths of the nodes that have whole GPUs.

    A node's path depends on others only if they are linked to it by a chain of shared cliques and racks' labels. So a
    change costs in proportion to those, which are usually the nodes of one rack.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        """`keys` are the levels' labels, from the top."""
        self.paths: dict[str, Path] = {}
        self.left_out: dict[str, str] = {}  # for each other node, words to follow "it has"
        self._keys = keys
        self._nodes: dict[str, Node] = {}
        self._members: dict[str, set[str]] = defaultdict(set)  # by a clique, or by the value of the rack's label
        self._warned: set[str] = set()

    def update(self, nodes: Mapping[str, Node | None], path_in_use: Callable[[str], Path | None]) -> set[str]:
        """Returns the nodes whose paths have been worked out again. `path_in_use` gives the one that a server has."""
        names, groups = set(), set()
        for name, node in nodes.items():
            old, new = self._nodes.get(name), node if node and node.gpus else None
            if self._basis(old) == self._basis(new):
                continue
            names.add(name)
            if old:
                self._remove(old)
                groups |= self._groups(old)
            if new:
                self._add(new)
                groups |= self._groups(new)
        names |= self._linked_to(groups)
        labels = {name: self._nodes[name].labels for name in names if name in self._nodes}
        found = find_paths(labels, self._keys, {name: path for name in labels if (path := path_in_use(name))})
        for name in names:
            self.paths.pop(name, None)
            self.left_out.pop(name, None)
        self.paths |= found.of_node
        self.left_out |= found.left_out
        for warning in set(found.warnings) - self._warned:
            self._warned.add(warning)
            log.warning(warning)
        return names

    def _basis(self, node: Node | None) -> object:
        """All that `find_paths` reads of it."""
        return node and (node.gpu_type, [node.labels.get(key) for key in (*self._keys, CLIQUE)])

    def _groups(self, node: Node) -> set[str]:
        return set(filter(is_known, (node.labels.get(key, "") for key in (self._keys[-1], CLIQUE))))

    def _add(self, node: Node) -> None:
        self._nodes[node.name] = node
        for group in self._groups(node):
            self._members[group].add(node.name)

    def _remove(self, node: Node) -> None:
        del self._nodes[node.name]
        for group in self._groups(node):
            self._members[group].remove(node.name)
            if not self._members[group]:
                del self._members[group]

    def _linked_to(self, groups: set[str]) -> set[str]:
        names, seen = set[str](), set[str]()
        while groups:
            seen |= groups
            members = {name for group in groups for name in self._members.get(group, ())}
            names |= members
            groups = {group for name in members for group in self._groups(self._nodes[name])} - seen
        return names
