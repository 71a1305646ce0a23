"""A goal on a cluster, as a packing problem. docs/defragmenting.md explains its words.

A rack gains room when pieces leave it. Those pieces must then arrive somewhere, and so must what the goal wants.
"""

from functools import cached_property

from rackfit.cluster.state import State
from rackfit.heuristics.defrag.bins import Bins
from rackfit.heuristics.defrag.bundles import bundles_of
from rackfit.heuristics.defrag.goal import Goal, Rules
from rackfit.heuristics.defrag.options import Options
from rackfit.heuristics.defrag.pieces import NOWHERE, Pieces


class Problem:
    def __init__(self, state: State, goal: Goal, rules: Rules) -> None:
        self.state, self.goal, self.rules = state, goal, rules
        self.pieces = pieces = Pieces(state, goal, rules)
        self.footprints = list(
            dict.fromkeys(
                [*(way for want in goal.wants for way in want.ways), *(group.footprint for group in pieces.groups)]
            )
        )
        for needs, level, racks in dict.fromkeys(
            (part.needs, *footprint[1:]) for footprint in self.footprints for part in footprint.parts
        ):
            for home in pieces.homes(level, racks):
                pieces.reach(needs, home)
        self.bundles = bundles_of(pieces)
        self.bins = Bins(pieces, self.bundles, rules.closed)

    @cached_property
    def least_size(self) -> int:
        """Less room than this is of no use to anybody."""
        sizes = {1 if piece.shares else piece.size for piece in self.pieces.all if piece.size}
        return min(sizes.union(part.size for footprint in self.footprints for part in footprint.parts), default=1)

    @cached_property
    def most_room(self) -> int:
        """No solution has more nodes for its goal: those that are free, and those that pieces could give up."""
        pieces = self.pieces
        leave_for_good = sum(len(pieces.part_of(piece).nodes) for piece in pieces.all if piece.reach == NOWHERE)
        could_pack = sum(piece.shares for piece in pieces.all) + sum(pieces.all[one].size for one in pieces.drops)
        return int(self.bins.free.sum()) + leave_for_good + could_pack

    @cached_property
    def options(self) -> Options:
        return Options(self.pieces, self.bundles, self.bins, self.least_size, self.rules.exchanges)

    @property
    def is_exact(self) -> bool:
        """Whether every plan that moves each job at most once is a solution."""
        return self.pieces.is_exact and self.bins.is_exact and self.options.are_all
