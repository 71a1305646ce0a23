"""The defragmentation model, as one integer program `matrix @ x <= limits`. docs/defragmenting.md states it.

Bins that serve the same pieces form a pool, and within a pool only their room matters. So destinations are counted,
not named: an arc (room, size) counts the pieces of that size that enter bins with that much room left.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rackfit.cluster.arrays import Floats
from rackfit.heuristics.defrag.board import Board
from rackfit.heuristics.defrag.options import Options


class Arc(NamedTuple):
    pool: int
    in_gpus: bool  # its bins are shared nodes
    room: int
    size: int


class FlowModel:
    """The first variables are the options, in their order. Each row is known by a key that starts with its rule."""

    def __init__(self, options: Options) -> None:
        self.options, self.scene, self.goal = options.all, options.scene, options.goal
        self.column: dict[Hashable, int] = {}
        self._row: dict[Hashable, int] = {}
        self._costs: list[float] = [option.cost for option in self.options]
        self._upper: list[int] = [1] * len(self.options)
        self._terms: list[tuple[int, int, float]] = []
        self._limits: dict[int, float] = defaultdict(float)
        scene = self.scene
        pools: dict[object, int] = {}
        opens_nodes = any(piece.share for piece in scene.pieces)
        self.pool_of = [
            pools.setdefault((serves, scene.fresh_gpus[rack] * (opens_nodes and one < scene.racks)), len(pools))
            for one, (serves, rack) in enumerate(zip(scene.serves, scene.bin_rack, strict=True))
        ]
        self._pools: list[Any] = list(pools)
        self.pools_of: dict[int, list[int]] = defaultdict(list)  # by reach
        for pool, (serves, _) in enumerate(self._pools):
            for reach in serves:
                self.pools_of[reach].append(pool)
        self._pool_of_column = [self.pool_of[option.rack] for option in self.options]
        self.arcs: dict[Arc, int] = {}

        self._a_rack_takes_one_option()
        self._a_gang_restarts_once()
        entering = self._every_leaving_piece_enters_a_pool()
        self._bins_pass_their_room_on(entering)
        self._the_goal_is_met_or_counted_short()
        self._the_budget_holds()

        rows, columns, values = zip(*self._terms, strict=True)
        self.matrix = csr_array((values, (rows, columns)), shape=(len(self._row), len(self._costs)), dtype=np.float64)
        self.limits: Floats = np.array([self._limits[row] for row in range(len(self._row))])
        self.costs: Floats = np.array(self._costs)
        self.upper: Floats = np.array(self._upper, np.float64)
        self.pool_of_column = np.array(self._pool_of_column)  # -1: it belongs to none
        self.pools = len(self._pools)

    def _variable(self, key: Hashable, upper: int, cost: float = 0, pool: int = -1) -> int:
        if key not in self.column:
            self.column[key] = len(self._costs)
            self._costs.append(cost)
            self._upper.append(upper)
            self._pool_of_column.append(pool)
        return self.column[key]

    def row(self, *key: Hashable) -> int:
        return self._row.setdefault(key, len(self._row))

    def _a_rack_takes_one_option(self) -> None:
        choices = Counter(option.rack for option in self.options)
        for column, option in enumerate(self.options):
            if choices[option.rack] > 1:
                self._terms.append((row := self.row("one", option.rack), column, 1))
                self._limits[row] = 1

    def _a_gang_restarts_once(self) -> None:
        """A rack's options that move a gang are together at most the gang's own variable, which bears the cost."""
        for column, option in enumerate(self.options):
            for job in option.gangs:
                if ("gang", job, option.rack) not in self._row:
                    gang = self._variable(("gang", job), 1, self.scene.cost[job])
                    self._terms.append((self.row("gang", job, option.rack), gang, -1))
                self._terms.append((self.row("gang", job, option.rack), column, 1))

    def _every_leaving_piece_enters_a_pool(self) -> set[tuple[int, bool, int]]:
        """Returns the pools, units and sizes of what may enter."""
        sorts: dict[tuple[int, bool, int], None] = {}
        for column, option in enumerate(self.options):
            for piece in option.pieces:
                if piece.reach >= 0:
                    sorts[sort := (piece.reach, piece.share > 0, piece.size)] = None
                    self._terms.append((self.row("leave", *sort), column, 1))
        entering, most = set(), len(self.scene.pieces)
        for reach, in_gpus, size in sorts:
            for pool in self.pools_of[reach]:
                sent = self._variable(("sent", reach, pool, in_gpus, size), most, pool=pool)
                self._terms.append((self.row("leave", reach, in_gpus, size), sent, -1))
                self._terms.append((self.row("enter", pool, in_gpus, size), sent, 1))
                entering.add((pool, in_gpus, size))
        for pool in sorted({pool for pool, in_gpus, _ in entering if in_gpus and 0 < self._pools[pool][1] < 255}):
            opened = self._variable(("opened", pool), most, pool=pool)  # a free node becomes a shared one
            self._terms.append((self.row("enter", pool, False, 1), opened, 1))
            self._terms.append((self.row("room", pool, True, self._pools[pool][1]), opened, -1))
            entering.add((pool, False, 1))
        return entering

    def _bins_pass_their_room_on(self, entering: set[tuple[int, bool, int]]) -> None:
        """No more pieces enter bins with some room than there are such bins: at first, or after other pieces."""
        scene, pool_of = self.scene, self.pool_of
        largest: dict[tuple[int, bool], int] = defaultdict(int)
        for one, room in enumerate(scene.capacity):
            if room:
                where = (pool_of[one], one >= scene.racks)
                self._limits[self.row("room", *where, room)] += 1
                largest[where] = max(largest[where], room)
        for column, option in enumerate(self.options):
            pool, room = pool_of[option.rack], scene.capacity[option.rack]
            if room != option.bin:
                self._terms.append((self.row("room", pool, False, room), column, 1))
                if option.bin:
                    self._terms.append((self.row("room", pool, False, option.bin), column, -1))
            for one in option.closes:
                self._terms.append((self.row("room", pool_of[one], True, scene.capacity[one]), column, 1))
        for pool, in_gpus, size in sorted(entering):
            top = self._pools[pool][1] if in_gpus and ("opened", pool) in self.column else largest[pool, in_gpus]
            for room in range(size, top + 1):
                arc = Arc(pool, in_gpus, room, size)
                self.arcs[arc] = column = self._variable(arc, len(scene.pieces), pool=pool)
                self._terms.append((self.row("enter", pool, in_gpus, size), column, -1))
                self._terms.append((self.row("room", pool, in_gpus, room), column, 1))
                if room > size:
                    self._terms.append((self.row("room", pool, in_gpus, room - size), column, -1))

    def _the_goal_is_met_or_counted_short(self) -> None:
        self.short = [self._variable("short", self.goal.slots), self._variable("odd short", self.goal.rest > 0)]
        for short, name, wanted in zip(
            self.short, ("slots", "odd"), (self.goal.slots, self.goal.rest > 0), strict=True
        ):
            row = self.row(name)
            self._limits[row] = -wanted
            self._terms += [(row, column, -n) for column, o in enumerate(self.options) if (n := getattr(o, name))]
            self._terms.append((row, short, -1))

    def _the_budget_holds(self) -> None:
        if self.goal.budget < float("inf"):
            self._limits[row := self.row("budget")] = int(self.goal.budget)
            self._terms += [(row, column, round(cost)) for column, cost in enumerate(self._costs) if round(cost)]

    def values_of(self, board: Board) -> Floats:
        """The board's plan as a solution."""
        scene, x = self.scene, np.zeros(len(self.costs))
        x[: len(self.options)] = [board.chosen.get(option.rack) is option for option in self.options]
        x[[self.column["gang", job] for job, count in board.paid.items() if count]] = 1
        x[self.short] = max(self.goal.slots - board.slots, 0), self.goal.rest > 0 and not board.odd
        room: dict[int, int] = {}

        def enter(one: int, size: int) -> int:
            opened = one >= len(scene.capacity)
            rack, option = board.rack_of[one], board.chosen.get(one)
            pool = self.pool_of[rack if opened else one]
            if one not in room:
                room[one] = scene.fresh_gpus[rack] if opened else option.bin if option else scene.capacity[one]
                if opened:
                    x[self.column["opened", enter(rack, 1)]] += 1
            x[self.arcs[Arc(pool, one >= scene.racks, room[one], size)]] += 1
            room[one] -= size
            return pool

        for number, one in board.where.items():
            piece = scene.pieces[number]
            x[self.column["sent", piece.reach, enter(one, piece.size), piece.share > 0, piece.size]] += 1
        return x
