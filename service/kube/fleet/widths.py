"""The sizes of node, in GPUs, that a pod can ask for whole.

A pod of such a size goes only to nodes of just that size. So a node must not count if the pod can't have it, or if it
has merely lost some GPUs: all pods of its size would wait for it, while wider nodes stood idle.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rackfit.cluster.formats.node_paths import Path

_Peers = tuple[Path, str]  # a rack and a type of GPU


class GpuNode(NamedTuple):
    peers: _Peers
    gpus: int
    is_down: bool


class Widths:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._nodes: dict[str, GpuNode] = {}  # by name
        self._members: dict[_Peers, set[str]] = defaultdict(set)
        self._counted: dict[str, int] = {}  # the GPUs of each node that is not down, nor narrower than its peers
        self._counts = Counter[int]()  # of those, by their GPUs
        self._all = Counter[int]()  # the same, of all nodes

    def update(self, nodes: Mapping[str, GpuNode | None]) -> None:
        """None is for a node that is gone, or has no GPUs."""
        with self._lock:
            changed = set()
            for name, new in nodes.items():
                if new == (old := self._nodes.get(name)):
                    continue
                if old:
                    self._uncount(name)
                    del self._nodes[name]
                    self._members[old.peers].remove(name)
                    self._all[old.gpus] -= 1
                if new:
                    self._nodes[name] = new
                    self._members[new.peers].add(name)
                    self._all[new.gpus] += 1
                changed |= {one.peers for one in (old, new) if one}
            for peers in changed:
                self._recount(peers)

    def _uncount(self, name: str) -> None:
        if gpus := self._counted.pop(name, 0):
            self._counts[gpus] -= 1

    def _recount(self, peers: _Peers) -> None:
        if not (members := {name: self._nodes[name] for name in self._members[peers]}):
            del self._members[peers]
            return
        usual = commonest(Counter(node.gpus for node in members.values()))
        for name, node in members.items():
            self._uncount(name)
            if node.gpus >= usual and not node.is_down:
                self._counted[name] = node.gpus
                self._counts[node.gpus] += 1

    def without(self, excluded: Collection[str]) -> dict[int, int]:
        """How many nodes of each size there are for a pod. A size that it can only wait for is there too, with 0."""
        with self._lock:
            usable = self._counts - Counter(self._counted[name] for name in excluded if name in self._counted)
            widest = max(usable, default=0)
            return {gpus: 0 for gpus in +self._all if gpus > widest} | usable


def commonest(widths: Mapping[int, int]) -> int:
    """The widest wins a tie."""
    return max(widths, key=lambda gpus: (widths[gpus], gpus), default=1)
