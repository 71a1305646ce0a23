"""Node ids. A node keeps its id for as long as it is in the cluster, whatever happens to other nodes.

Records, events and tables all name nodes by id. An id says nothing of where its node is: ask the Topology. Ids last
only as long as the process, so files, calls and the journal never hold them.
"""

import threading
from collections.abc import Iterable, Sequence
from itertools import repeat
from weakref import WeakKeyDictionary

import numpy as np

from rackfit.cluster.arrays import Bools, Int64s, Names, extended

UNKNOWN = -1
_MOST_DEPARTED = 4096  # names that are remembered after their nodes have left, if that is more than there are nodes

_lock = threading.Lock()


class NodeIds:
    """Names and their ids, shared by all the topologies that descend from one.

    Sharing is safe because a name, once it has an id, is never changed or forgotten. Each topology knows for itself
    which of the ids are in it.
    """

    def __init__(self, names: Sequence[str], ids: Sequence[int]) -> None:
        self.id_of = dict(zip(names, ids, strict=True))
        self.count = max(ids, default=-1) + 1  # every id is under this
        self.names: Names = np.full(self.count, "", object)  # by id; it may be longer than `count`
        self.names[ids] = names
        self.added: list[int] = []  # the ids given out since, in order
        self._unused: list[int] = (self.names == "").nonzero()[0].tolist() if len(ids) < self.count else []
        self._sets: WeakKeyDictionary[frozenset[str], Int64s] = WeakKeyDictionary()

    def look_up(self, names: Iterable[str]) -> Int64s:
        """UNKNOWN for a name that has no id."""
        return np.fromiter(map(self.id_of.get, names, repeat(UNKNOWN)), np.int64)

    def look_up_set(self, names: frozenset[str], listed: Sequence[str] = ()) -> Int64s:
        """For a job's `exclude`, which may be long and is needed at each try: the answer lasts as long as the set.

        `listed` may give the same names, perhaps repeated. In the order of their nodes, they are found far sooner.
        """
        with _lock:
            if (ids := self._sets.get(names)) is None:
                ids = self._sets[names] = self.look_up(listed or names)
            return ids

    def add(self, names: Iterable[str]) -> None:
        with _lock:
            for name in names:
                if name not in self.id_of:
                    node = self._unused.pop() if self._unused else self.count
                    if node == len(self.names):
                        self.names = extended(self.names, node + node // 8 + 16, "")
                    self.names[node], self.id_of[name], self.count = name, node, max(self.count, node + 1)
                    self.added.append(node)
                    self._sets.clear()

    def is_cluttered(self, nodes: int) -> bool:
        """Whether most names are of nodes that have left a cluster of this size."""
        return len(self.id_of) - nodes > max(nodes, _MOST_DEPARTED)

    def only(self, present: Bools) -> "NodeIds":
        """A copy that has forgotten the other names, and will use their ids again."""
        ids = present.nonzero()[0]
        return NodeIds(self.names[ids].tolist(), ids.tolist())
