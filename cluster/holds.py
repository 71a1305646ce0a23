"""Room that is kept for someone: for the head of the queue, as a standby, or for a plan.

A hold marks nodes with its sort. It takes nothing from whoever runs there. It only closes those nodes to the requests
that respect that sort, and for them a held node counts against the spares as a used one does.
"""

from collections import Counter
from collections.abc import Iterable

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.summaries import recount_nodes
from rackfit.cluster.kernel.tables import FOR_PLAN, FOR_QUEUE_HEAD, FOR_STANDBY, Fleet
from rackfit.cluster.racks import Path
from rackfit.cluster.topology import Topology

__all__ = ["FOR_PLAN", "FOR_QUEUE_HEAD", "FOR_STANDBY", "PlanHolds", "racks_have_hold", "set_hold"]


def set_hold(fleet: Fleet, sort: int, nodes: Int64s, held: bool) -> None:
    holds = fleet.nodes["holds"]
    holds[nodes] = holds[nodes] | sort if held else holds[nodes] & ~sort
    recount_nodes(fleet, nodes, not held)


def racks_have_hold(fleet: Fleet, sort: int, nodes: Int64s) -> bool:
    """Whether any of the nodes is in a rack that has such a hold."""
    return bool((fleet.racks["holds"][fleet.nodes["rack"][nodes]] & sort).any())


class PlanHolds:
    """A plan holds whole racks, by path. Several of its steps may need the same one, so they are counted."""

    def __init__(self) -> None:
        self.needs: Counter[Path] = Counter()

    def change(self, fleet: Fleet, topology: Topology, paths: Iterable[Path], held: bool) -> None:
        counts = Counter(map(tuple, paths))
        (self.needs.update if held else self.needs.subtract)(counts)
        unneeded = [path for path in counts if not self.needs[path]]
        for path in unneeded:
            del self.needs[path]
        set_hold(fleet, FOR_PLAN, topology.nodes_in(topology.racks_at(counts if held else unneeded)), held)

    def mark(self, fleet: Fleet, topology: Topology, paths: Iterable[Path], held: bool) -> None:
        """Take the marks off those of the racks that are needed, or put them back, around a change of nodes."""
        if needed := [path for path in paths if path in self.needs]:
            set_hold(fleet, FOR_PLAN, topology.nodes_in(topology.racks_at(needed)), held)
