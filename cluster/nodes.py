"""Node ids. A node keeps its id for as long as it is in the cluster, whatever happens to other nodes.

Records, events and tables all name nodes by id. An id says nothing of where its node is: ask the Topology. Ids last
only as long as the process, so files, calls and the journal never hold them.
"""

import threading
from collections.abc import Iterable, Sequence
from itertools import repeat
from weakref import ref

import numpy as np

from rackfit.cluster.arrays import Bools, Int64s, Names, extended

UNKNOWN = -1
_MOST_DEPARTED = 4096  # names that are remembered after their nodes have left, if that is more than there are nodes
_RUN = 256  # names

_lock = threading.Lock()


def _with_slack(count: int) -> int:
    return count + count // 8 + 16


class NodeIds:
    """Names and their ids, shared by all the topologies that descend from one.

    Sharing is safe because a name, once it has an id, is never changed or forgotten. Each topology knows for itself
    which of the ids are in it.
    """

    def __init__(self, names: Sequence[str], ids: Sequence[int]) -> None:
        self.id_of = dict(zip(names, ids, strict=True))
        self.count = max(ids, default=-1) + 1  # every id is under this
        self.names: Names = np.full(_with_slack(self.count), "", object)  # by id
        self.names[ids] = names
        self.added: list[int] = []  # the ids given out since, in order
        self._unused: list[int] = (
            (self.names[: self.count] == "").nonzero()[0].tolist() if len(ids) < self.count else []
        )
        self._sets: dict[int, tuple[object, Int64s]] = {}  # by the set's `id`, as comparing long sets is slow

    def look_up(self, names: Iterable[str]) -> Int64s:
        """UNKNOWN for a name that has no id."""
        return np.fromiter(map(self.id_of.get, names, repeat(UNKNOWN)), np.int64)

    def look_up_runs(self, names: list[str]) -> Int64s:
        """The same, and ten times faster for a long list that mostly follows the order of the ids."""
        found = np.empty(len(names), np.int64)
        for start in range(0, len(names), _RUN):
            run, first = names[start : start + _RUN], self.id_of.get(names[start], 0)
            is_in_order = run == self.names[first : first + len(run)].tolist()
            found[start : start + _RUN] = np.arange(first, first + len(run)) if is_in_order else self.look_up(run)
        return found

    def look_up_set(self, names: frozenset[str], listed: list[str] | None = None) -> Int64s:
        """For a job's `exclude`, which may be long and is needed at each try: the answer lasts as long as the set.

        `listed` may give the same names, perhaps repeated. In the order of their nodes, they are found far sooner.
        """
        sets, key = self._sets, id(names)
        with _lock:
            if key not in sets:
                forgets_it = ref(names, lambda _: sets.pop(key, None))
                sets[key] = forgets_it, self.look_up_runs(listed) if listed else self.look_up(names)
            return sets[key][1]

    def add(self, names: Iterable[str]) -> None:
        with _lock:
            for name in names:
                if name not in self.id_of:
                    node = self._unused.pop() if self._unused else self.count
                    if node == len(self.names):
                        self.names = extended(self.names, _with_slack(node), "")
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
