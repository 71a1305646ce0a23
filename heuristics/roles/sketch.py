"""The pods that a search has placed so far, as a stack of picks that can be taken back. See kernel/pods.py."""

from collections.abc import Sequence
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from rackfit.cluster.allocation import NO_GPU, Allocation, joined
from rackfit.cluster.arrays import NO_NODES, Int64s
from rackfit.cluster.capacity import AS_IT_IS
from rackfit.cluster.kernel.capacity import Outlook
from rackfit.cluster.kernel.rows import Table, new_table
from rackfit.cluster.kernel.tables import RackRow
from rackfit.cluster.state import State
from rackfit.heuristics.kernel import pods as kernel
from rackfit.heuristics.kernel.pods import Pod, RackNote, SketchTables, Taken
from rackfit.heuristics.roles.parts import Part

_WORK_OF_A_COUNT = 1000  # besides its racks and nodes, for the Python around it

_tables: WeakKeyDictionary[State, tuple[Table[RackRow], SketchTables]] = WeakKeyDictionary()


class Pick(NamedTuple):
    """Where a part's pods go."""

    part: Part
    pod: Pod
    nodes: Int64s  # in the order of the topology, which is that of the ranks
    counts: Int64s  # of pods on each
    cost: tuple[float, ...]  # the less the better, among picks that were made in one way


class RackCounts(NamedTuple):
    """Of the racks that take any pods."""

    racks: Int64s
    pods: Int64s
    tightest: Int64s  # the least that any one node takes which takes the whole part; or else 0
    most_on_a_node: int


class Sketch:
    """Use it in a `with` block, and only one at a time: all share the same tables."""

    def __init__(self, state: State) -> None:
        self.state, self.tables = state, _tables_for(state)
        self.picks: list[Pick] = []
        self.work = 0  # about how many racks and nodes have been looked at

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.rewind(0)

    def push(self, *picks: Pick) -> None:
        for pick in picks:
            kernel.take(self.state.fleet, self.tables, pick.pod, pick.nodes, pick.counts, 1)
            self.picks.append(pick)

    def rewind(self, length: int) -> list[Pick]:
        """Take back all but the first so many picks, and return them."""
        undone, self.picks = self.picks[length:], self.picks[:length]
        for pick in reversed(undone):
            kernel.take(self.state.fleet, self.tables, pick.pod, pick.nodes, pick.counts, -1)
        return undone

    def count_racks(self, part: Part, pod: Pod, outlook: Outlook, racks: Int64s) -> RackCounts:
        """Those that can't take one of its slices in a rack are left out."""
        self.work += _WORK_OF_A_COUNT + len(racks)
        state, topology = self.state, self.state.topology
        some, pods, tightest = np.empty((3, len(racks)), np.int64)
        sizes = part.pods, part.layers.get(topology.rack_level, 1), topology.most_gpus
        count, most = kernel.count_racks(
            state.fleet, self.tables, pod, outlook, AS_IT_IS, racks, *sizes, some, pods, tightest
        )
        return RackCounts(some[:count], pods[:count], tightest[:count], most)

    def count_nodes(self, pod: Pod, outlook: Outlook, racks: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        """The nodes of the racks that take any pods, how many each takes, and the index of each one's rack."""
        size = int(self.state.topology.width[racks].sum())
        self.work += _WORK_OF_A_COUNT + size
        nodes, pods, rack_at = np.empty((3, size), np.int64)
        count = kernel.count_nodes(self.state.fleet, self.tables, pod, outlook, AS_IT_IS, racks, nodes, pods, rack_at)
        return nodes[:count], pods[:count], rack_at[:count]

    def with_gpus(self, picks: Sequence[Pick], outlook: Outlook, columns: int) -> list[Allocation]:
        """The pods of each pick, with the indices of their GPUs in rows of so many `columns`."""
        found = []
        for pick in picks:
            nodes, part = pick.nodes.repeat(pick.counts), pick.part
            indices = np.empty(part.pods * part.gpus, np.int64) if part.gpus else NO_NODES
            if part.gpus:
                kernel.pick_gpus_of_pods(
                    self.state.fleet, self.tables, outlook, pick.nodes, pick.counts, part.gpus, indices
                )
            if part.gpus == columns:
                gpus = indices.reshape(part.pods, columns)
            else:
                gpus = np.full((part.pods, columns), NO_GPU)
                gpus[:, : part.gpus] = indices.reshape(part.pods, part.gpus)
            found.append(Allocation(nodes, (part.pods,), gpus, roles=np.full(part.pods, part.role)))
        for pick in picks:
            self.tables.nodes["chosen_gpus"][pick.nodes] = 0
        return found

    def allocation(self, outlook: Outlook, columns: int) -> Allocation:
        """All the pods, role after role."""
        return joined(self.with_gpus(sorted(self.picks, key=lambda pick: pick.part.role), outlook, columns))


def _tables_for(state: State) -> SketchTables:
    fleet, (racks, tables) = state.fleet, _tables.get(state, (None, None))
    _, resources, nodes = fleet.amounts.shape
    widest = state.topology.widest
    if (
        racks is not fleet.racks
        or not tables
        or tables.amounts.shape != (resources, nodes)
        or len(tables.pods) < widest
    ):
        tables = SketchTables(
            nodes=new_table(Taken, nodes),
            amounts=np.zeros((resources, nodes), np.int64),
            racks=new_table(RackNote, len(fleet.racks)),
            extremes=np.zeros((len(fleet.racks), 4, resources), np.int64),
            pods=np.empty(widest, np.int64),
            spare_order=np.empty(widest, np.int64),
        )
        _tables[state] = fleet.racks, tables
    return tables
