"""The defragmentation model, as one integer program `matrix @ x <= limits`. docs/defragmenting.md states it.

Bins that serve the same reaches form a pool, and within a pool only their room matters. So destinations are counted,
not named: an arc (room, size) counts the pieces of that size that enter bins with that much room left. Room for the
goal is counted as if pieces arrived in it. The order of the moves is no part of the model.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csc_array, hstack

from rackfit.cluster.arrays import Bools, Floats, Int64s
from rackfit.heuristics.defrag.bundles import NO_BUNDLE
from rackfit.heuristics.defrag.goal import Footprint
from rackfit.heuristics.defrag.options import costs_of
from rackfit.heuristics.defrag.pieces import Piece
from rackfit.heuristics.defrag.problem import Problem
from rackfit.heuristics.defrag.solution import Solution

# A cell is a run of racks that are in the same reaches. The search frees the variables of a few cells at a time, and
# with them those that have one of these marks instead.
ANY_CELL, WITH_ITS_JOB = -1, -2
_MANY_FLOWS = 20_000
_ROWS_OF_A_JOB = ("restart", "whole", "no move", "dropped", "must leave")


class Pool(NamedTuple):
    serves: tuple[int, ...]
    cell: int
    in_gpus: bool  # its bins are shared nodes
    fresh_gpus: int = 0  # of a node that is opened for sharing, if any piece shares


class Sort(NamedTuple):
    reach: int
    size: int
    shares: bool = False


class Arc(NamedTuple):
    pool: int
    room: int
    size: int


class FlowModel:
    """Each row and variable is known by a key that starts with its kind, but for the options, which come last."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.pieces, self.goal = problem, problem.pieces, problem.goal
        self.column: dict[Hashable, int] = {}
        self.arcs: dict[Arc, int] = {}
        self._row: dict[tuple[Hashable, ...], int] = {}
        self._variables: list[tuple[float, int, int]] = []  # the cost, upper bound and cell of each
        self._terms: list[tuple[int, int, float]] = []  # row, variable and factor
        self._piece_terms: list[tuple[int, int, float]] = []  # row, bundle and factor: for each option that has it
        self._limits: dict[int, float] = defaultdict(float)
        self._sorts: dict[Sort, None] = {}
        self._form_pools()

        self._a_leaving_piece_must_arrive()
        self._a_gang_restarts_once()
        first = len(self.column)
        self._a_group_may_move_whole()
        self.rehoming_columns = slice(first, len(self.column))
        self._an_elastic_job_may_shrink_instead()
        self._the_goal_is_met_or_counted_short()
        self._bins_pass_their_room_on(self._arrivals_enter_pools())
        self.one_option_rows = np.array([self.row("one", rack) for rack in self.pieces.everywhere], np.int64)
        self._limits.update(dict.fromkeys(self.one_option_rows.tolist(), 1))
        self.budget_row = self.row("budget")
        self.restart_columns = [
            self.column["restarts", job] for job, own in enumerate(self.pieces.of_job) if len(own) > 1
        ]
        self.is_row_of_a_job = np.array([key[0] in _ROWS_OF_A_JOB for key in self._row], np.bool_)
        self._assemble()

    @property
    def has_many_cells(self) -> bool:
        """Then its relaxation takes too long with all the options in it."""
        return self.first_option > _MANY_FLOWS

    @property
    def weights(self) -> Floats:
        """By variable: what it adds to `short`."""
        weights: Floats = self.matrix[[self.short_row]].toarray()[0]
        return weights

    def row(self, *key: Hashable) -> int:
        return self._row.setdefault(key, len(self._row))

    def _variable(self, key: Hashable, upper: int, cost: float = 0, cell: int = WITH_ITS_JOB) -> int:
        if key not in self.column:
            self.column[key] = len(self._variables)
            self._variables.append((cost, upper, cell))
        return self.column[key]

    def _if_it_leaves(self, piece: Piece, row: int, factor: int) -> None:
        self._piece_terms.append((row, self.problem.bundles.of_piece[piece.number], factor))

    def _arrival_row(self, sort: Sort) -> int:
        self._sorts[sort] = None
        return self.row("arrive", sort)

    def _form_pools(self) -> None:
        bins, numbers = self.problem.bins, dict[Pool, int]()
        any_shares = any(piece.shares for piece in self.pieces.all)
        self.pool_of_bin = [
            numbers.setdefault(
                Pool(one.serves, bins.cell_of[one.rack], False, bins.fresh_node(i).gpus if any_shares else 0),
                len(numbers),
            )
            for i, one in enumerate(bins.all)
        ]
        self.pool_of_node = [
            numbers.setdefault(Pool(one.serves, bins.cell_of[one.rack], True), len(numbers)) for one in bins.shared
        ]
        # By pool of racks: that of the nodes which are opened there.
        self.opens_into = {
            number: numbers.setdefault(Pool(pool.serves, pool.cell, True), len(numbers))
            for pool, number in list(numbers.items())
            if pool.fresh_gpus
        }
        self.pools = list(numbers)
        self.pools_of: dict[tuple[int, bool], list[int]] = defaultdict(list)  # by reach, and whether in GPUs
        for number, pool in enumerate(self.pools):
            for reach in pool.serves:
                self.pools_of[reach, pool.in_gpus].append(number)

    def _a_leaving_piece_must_arrive(self) -> None:
        for piece in self.pieces.all:
            if piece.size:
                self._if_it_leaves(piece, self._arrival_row(Sort(piece.reach, piece.size, piece.shares)), 1)

    def _a_gang_restarts_once(self) -> None:
        """A job of one piece has its cost in the options. Any other has a variable, which any leaver sets."""
        for job, own in enumerate(self.pieces.of_job):
            for piece in own if len(own) > 1 else ():
                self._if_it_leaves(piece, row := self.row("restart", piece.number), 1)
                self._terms.append((row, self._variable(("restarts", job), 1, self.pieces.costs[job]), -1))

    def _a_group_may_move_whole(self) -> None:
        """Then all its pieces leave, and they don't arrive where they are. Like groups arrive as one count."""
        for number, group in enumerate(self.pieces.groups):
            whole = self._variable(("whole", number), 1)
            for piece in group.pieces:
                self._if_it_leaves(piece, row := self.row("whole", piece.number), -1)
                self._terms.append((row, whole, 1))
                if piece.size:
                    self._terms.append((self._arrival_row(Sort(piece.reach, piece.size)), whole, -1))
            self._terms.append((self.row("homes", group.footprint), whole, 1))
        for footprint, count in Counter(group.footprint for group in self.pieces.groups).items():
            self._arrive_in_some_home(self.row("homes", footprint), None, footprint, count)

    def _arrive_in_some_home(self, row: int, want: int | None, footprint: Footprint, most: int) -> None:
        cell_of = self.problem.bins.cell_of
        for home in self.pieces.homes(footprint.level, footprint.racks):
            cell = cell_of[home.start] if home and cell_of[home.start] == cell_of[home.stop - 1] else ANY_CELL
            arrivals = self._variable(("home", want, footprint, home), most, cell=cell)
            self._terms.append((row, arrivals, -1))
            for needs, size, count in footprint.parts:
                self._terms.append((self._arrival_row(Sort(self.pieces.reach(needs, home), size)), arrivals, count))

    def _an_elastic_job_may_shrink_instead(self) -> None:
        """A piece that is dropped leaves, and does not arrive. Then none of its job's pieces may move."""
        pieces = self.pieces
        for job, spare in pieces.ranks_to_spare.items():
            shrinks = self._variable(("shrinks", job), 1)
            for role, ranks in enumerate(spare):
                self._terms.append((self.row("spare", job, role), shrinks, -ranks))
            for piece in pieces.of_job[job]:
                self._if_it_leaves(piece, stays_or_drops := self.row("no move", piece.number), 1)
                self._terms.append((stays_or_drops, shrinks, 1))
                self._limits[stays_or_drops] = 1
                if drop := pieces.drops.get(piece.number):
                    dropped = self._variable(("dropped", piece.number), 1, drop.cost)
                    self._if_it_leaves(piece, leaves := self.row("dropped", piece.number), -1)
                    self._terms += [
                        (leaves, dropped, 1),
                        (stays_or_drops, dropped, -1),
                        (self.row("spare", job, drop.role), dropped, drop.ranks),
                    ]
                    if piece.size:
                        self._terms.append((self._arrival_row(Sort(piece.reach, piece.size)), dropped, -1))
            for group in {piece.group for piece in pieces.of_job[job] if piece.group >= 0}:
                self._limits[row := self.row("not both", group)] = 1
                self._terms += [(row, shrinks, 1), (row, self.column["whole", group], 1)]

    def _the_goal_is_met_or_counted_short(self) -> None:
        self.short_row = self.row("short")  # its limit is set by whoever solves
        for number, want in enumerate(self.goal.wants):
            self._limits[row := self.row("want", number)] = -want.times
            missing = self._variable(("missing", number), want.times, cell=ANY_CELL)
            self._terms += [(row, missing, -1), (self.short_row, missing, want.weight)]
            for way in want.ways:
                self._arrive_in_some_home(row, number, way, want.times)
        for job, leavers in self.pieces.must_leave.items():
            self._terms.append((self.short_row, stuck := self._variable(("stuck", job), 1), self.goal.stuck_weight))
            for piece in leavers:
                self._if_it_leaves(piece, row := self.row("must leave", piece.number), -1)
                self._terms.append((row, stuck, -1))
                self._limits[row] = -1

    def _arrivals_enter_pools(self) -> set[tuple[int, int]]:
        """Returns the pools and sizes of what may enter."""
        entering, most = set(), self.problem.state.topology.size * self.problem.state.topology.most_gpus
        for sort in self._sorts:
            for pool in self.pools_of[sort.reach, sort.shares]:
                sent = self._variable(("sent", sort, pool), most, cell=self.pools[pool].cell)
                self._terms += [(self.row("arrive", sort), sent, -1), (self.row("enter", pool, sort.size), sent, 1)]
                entering.add((pool, sort.size))
        for pool, into in self.opens_into.items():  # a free node becomes a shared one
            opened = self._variable(("opened", pool), most, cell=self.pools[pool].cell)
            self._terms += [
                (self.row("enter", pool, 1), opened, 1),
                (self.row("room", into, self.pools[pool].fresh_gpus), opened, -1),
            ]
            entering.add((pool, 1))
        return entering

    def _bins_pass_their_room_on(self, entering: set[tuple[int, int]]) -> None:
        """No more pieces enter bins with some room than there are such bins: at first, or after other pieces."""
        bins, topology = self.problem.bins, self.problem.state.topology
        most_room = [topology.most_gpus if pool.in_gpus else 0 for pool in self.pools]
        for number, one in enumerate(bins.all):
            pool = self.pool_of_bin[number]
            most_room[pool] = max(most_room[pool], min(one.free + sum(one.frees), one.most))
            if number == one.rack:  # its first bin
                self._limits[self.row("room", pool, one.room)] += 1
        for pool, node in zip(self.pool_of_node, bins.shared, strict=True):
            self._limits[row := self.row("room", pool, node.gpus)] += 1
            if node.bundle != NO_BUNDLE:
                self._piece_terms.append((row, node.bundle, 1))
        self._first_room_row = np.array(
            [self.row("room", self.pool_of_bin[one.rack], one.room) for one in bins.all[: len(self.pieces.everywhere)]],
            np.int64,
        )
        self._room_row = np.zeros((len(self.pools), max(most_room, default=0) + 1), np.int64)
        for pool, most in enumerate(most_room):
            self._room_row[pool, : most + 1] = [self.row("room", pool, room) for room in range(most + 1)]
        for pool, size in sorted(entering):
            for room in range(size, most_room[pool] + 1):
                arc = Arc(pool, room, size)
                self.arcs[arc] = column = self._variable(
                    arc, topology.size * topology.most_gpus, cell=self.pools[pool].cell
                )
                self._terms += [(self.row("enter", pool, size), column, -1), (self.row("room", pool, room), column, 1)]
                if room > size:
                    self._terms.append((self.row("room", pool, room - size), column, -1))

    def _assemble(self) -> None:
        def matrix_of(terms: list[tuple[int, int, float]], columns: int) -> csc_array:
            rows, at, factors = np.array(terms).reshape(-1, 3).T
            return csc_array((factors, (rows.astype(np.int64), at.astype(np.int64))), shape=(len(self._row), columns))

        costs, upper, cells = np.array(self._variables).reshape(-1, 3).T
        self.first_option = len(costs)
        self.limits: Floats = np.array([self._limits[row] for row in range(len(self._row))], np.float64)
        if self.goal.budget_gpu_s < math.inf:  # in whole GPU-seconds, rounded so that no plan is ruled out
            self.limits[self.budget_row] = math.floor(self.goal.budget_gpu_s)
            self._terms += [
                (self.budget_row, column, math.floor(cost)) for column, cost in enumerate(costs.tolist()) if cost >= 1
            ]
        self._bundle_costs = costs_of(self.pieces, self.problem.bundles)
        self._bundle_columns = matrix_of(self._piece_terms, len(self._bundle_costs))
        self.matrix, self.costs, self.upper, self.cell = (
            matrix_of(self._terms, len(costs)),
            costs,
            upper,
            cells.astype(np.int64),
        )
        self.rack = self.bin = np.full(len(costs), -1, np.int64)  # of each option
        self.leaves = csc_array((len(self._bundle_costs), len(costs)))  # by bundle and variable
        options = self.problem.options
        self._add_options(options.bin, options.room, options.leaves.T.tocsc())

    def _add_options(self, in_bin: Int64s, room: Int64s, leaves: csc_array) -> None:
        """An option uses up its rack's choice, and puts a bin with its room in the place of the rack's first."""
        bins = self.problem.bins
        rack, count = np.array([one.rack for one in bins.all], np.int64)[in_bin], len(in_bin)
        costs = leaves.T @ self._bundle_costs
        rows = (
            self.one_option_rows[rack],
            self._first_room_row[rack],
            self._room_row[np.array(self.pool_of_bin, np.int64)[in_bin], room],
            np.full(count, self.budget_row),
        )
        factors = np.ones(count), np.ones(count), -np.ones(count), np.floor(costs) * (self.goal.budget_gpu_s < math.inf)
        own = coo_array(
            (np.concatenate(factors), (np.concatenate(rows), np.tile(np.arange(count), 4))),
            shape=(len(self._row), count),
        )
        columns = (own.tocsc() + self._bundle_columns @ leaves).tocsc()
        columns.eliminate_zeros()
        self.matrix, self.leaves = (
            hstack((self.matrix, columns), format="csc"),
            hstack((self.leaves, leaves), format="csc"),
        )
        self.costs, self.upper = np.concatenate((self.costs, costs)), np.concatenate((self.upper, np.ones(count)))
        self.rack, self.bin = np.concatenate((self.rack, rack)), np.concatenate((self.bin, in_bin))
        self.cell = np.concatenate((self.cell, np.array(bins.cell_of, np.int64)[rack]))

    def first_choice(self) -> Bools:
        """By variable: the options that serve the goal itself, rather than a chain."""
        options, bundles = self.problem.options, self.problem.bundles
        least = min(
            (way.parts[-1].size for want in self.goal.wants for way in want.ways if way.parts), default=math.inf
        )
        must_leave = np.zeros(len(bundles.pieces))
        for leavers in self.pieces.must_leave.values():
            groups = (self.pieces.groups[piece.group].pieces for piece in leavers if piece.group >= 0)
            must_leave[[bundles.of_piece[piece.number] for piece in chain(leavers, *groups)]] = 1
        chosen = np.zeros(len(self.costs), np.bool_)
        chosen[self.first_option :][: len(options)] = (options.room >= least) | (options.leaves @ must_leave > 0)
        return chosen

    def padded(self, values: Floats) -> Floats:
        """With 0 for the options that have been added since."""
        return np.pad(values, (0, len(self.costs) - len(values)))

    def short_of(self, x: Floats) -> int:
        return round(float((self.matrix[:, : self.first_option] @ x[: self.first_option])[self.short_row]))

    def values_of(self, solution: Solution) -> Floats:
        """A solution in these terms. Any of its options that the model lacks is added, so the model may grow."""
        taken, pieces = self._options_of(solution), self.pieces
        x = np.zeros(len(self.costs))
        x[taken] = 1
        counts = Counter[Hashable]()
        counts.update(
            ("restarts", job) for job, gone in solution.gone_of_job.items() if gone and len(pieces.of_job[job]) > 1
        )
        counts.update(("shrinks", job) for job, dropped in solution.dropped_of_job.items() if dropped)
        counts.update(("dropped", piece) for piece in solution.dropped)
        counts.update(("whole", group) for group in solution.homes)
        counts.update(("home", None, pieces.groups[group].footprint, home) for group, home in solution.homes.items())
        counts.update(("home", grant.want, grant.way, grant.home) for grant in solution.grants.values())
        counts.update(("stuck", job) for job in solution.stuck)
        counts.update({("missing", n): want.times - solution.granted[n] for n, want in enumerate(self.goal.wants)})
        rooms = {number: solution.room(number) + solution.taken[number] for number in solution.used_bin.values()}
        idle: dict[int, int] = {}  # by shared node

        def enter(pool: int, left: dict[int, int], one: int, size: int) -> int:
            counts[Arc(pool, left[one], size)] += 1
            left[one] -= size
            return pool

        seats = [seat for grant in solution.grants.values() for seat in grant.seats]
        moves = (
            (one, solution.reach_of(solution.gone[n]), solution.gone[n].size) for n, one in solution.bin_of.items()
        )
        for one, reach, size in (*seats, *moves):
            counts["sent", Sort(reach, size), enter(self.pool_of_bin[one], rooms, one, size)] += 1
        for number, one in solution.node_of.items():
            piece, node = solution.gone[number], solution.shared[one]
            if one not in idle and node.node < 0:
                counts["opened", enter(self.pool_of_bin[node.bin], rooms, node.bin, 1)] += 1
            idle.setdefault(one, node.gpus)
            pool = self.pool_of_node[one] if node.node >= 0 else self.opens_into[self.pool_of_bin[node.bin]]
            counts["sent", Sort(piece.reach, piece.size, True), enter(pool, idle, one, piece.size)] += 1
        x[[self.column[key] for key in counts]] = list(counts.values())
        return x

    def _options_of(self, solution: Solution) -> list[int]:
        bundles, racks = self.problem.bundles, len(self.pieces.everywhere)
        left = np.zeros(len(bundles.pieces))
        left[[bundles.of_piece[number] for number in solution.gone]] = 1
        of_rack = np.arange(racks).repeat(np.diff(bundles.first))
        leavers, used = np.bincount(of_rack, left, racks), np.arange(racks)
        used[list(solution.used_bin)] = list(solution.used_bin.values())
        sizes = np.diff(self.leaves.indptr)
        same = (
            (self.rack >= 0)
            & (self.bin == used[self.rack])
            & (sizes == leavers[self.rack])
            & (self.leaves.T @ left == sizes)
        ).nonzero()[0]
        lacking = (leavers > 0) | (used != np.arange(racks))
        lacking[self.rack[same]] = False
        if not len(new := lacking.nonzero()[0]):
            return list(same)
        rows = (lacking[of_rack] & (left > 0)).nonzero()[0]
        leaves = csc_array((np.ones(len(rows)), (rows, new.searchsorted(of_rack[rows]))), shape=(len(left), len(new)))
        self._add_options(
            used[new], np.array([solution.room(one) + solution.taken[one] for one in used[new].tolist()]), leaves
        )
        return [*same, *range(len(self.costs) - len(new), len(self.costs))]
