"""Which nodes have each label. Under Kubernetes every node has its own set, so selectors are answered from here."""

from collections import defaultdict
from itertools import groupby
from operator import itemgetter

from pyroaring import BitMap

from rackfit.cluster.racks import Labels
from rackfit.cluster.topology import Topology


class LabelIndex:
    def __init__(self, topology: Topology) -> None:
        lists: dict[tuple[str, str], list[int]] = defaultdict(list)
        for number, rack in enumerate(topology.racks):
            if any(kind.labels for kind in rack.kinds):
                members = zip(topology.nodes_of(number).tolist(), rack.kinds, strict=True)
                for kind, alike in groupby(members, key=itemgetter(1)):
                    nodes = [node for node, _ in alike]
                    for label in kind.labels:
                        lists[label] += nodes
        self._nodes = {label: BitMap(nodes) for label, nodes in lists.items()}

    def relabel(self, node: int, old: Labels, new: Labels) -> None:
        for label in old:
            self._nodes[label].discard(node)
            if not self._nodes[label]:
                del self._nodes[label]
        for label in new:
            self._nodes.setdefault(label, BitMap()).add(node)

    def as_sets(self) -> dict[tuple[str, str], set[int]]:
        return {label: set(nodes) for label, nodes in self._nodes.items()}

    def matching(self, selector: Labels, among: BitMap | None = None) -> BitMap:
        """The nodes that have all the labels. Give at least one label, or `among`, and don't change the answer."""
        for label in selector:
            if (nodes := self._nodes.get(label)) is None:
                return BitMap()
            among = nodes if among is None else among & nodes
        assert among is not None
        return among
