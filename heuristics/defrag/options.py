"""Each rack's options: which of its bundles leave, which of its bins is used, and how much room that bin then has.

Any set of bundles may leave. Of bundles that are alike but for their cost, the cheapest leave first. To take no
option is to use the rack's first bin as it is. There are about 200,000 options for a million GPUs, so they are arrays.
"""

from collections import Counter, defaultdict
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np
from scipy.sparse import csr_array

from rackfit.cluster.arrays import Bools, Floats, Int64s, ranges
from rackfit.heuristics.defrag.bins import Bins
from rackfit.heuristics.defrag.bundles import Bundles
from rackfit.heuristics.defrag.pieces import Piece, Pieces

_MOST_OPTIONS = 4_000_000  # if every rack had as many as it may
_MOST_FOR_A_BIN = 4096


class Options:
    """By option, rack after rack: `bin`, `rack`, `room`, and `leaves`, a matrix with a 1 for each bundle that does."""

    def __init__(self, pieces: Pieces, bundles: Bundles, bins: Bins, least_room: int, exchanges: bool) -> None:
        """Less than `least_room` is of no use to anybody."""
        self._pieces, self._bundles = pieces, bundles
        self.are_all = True  # false if some rack had too many to list
        self._racks = np.array([one.rack for one in bins.all], np.int64)
        self._first_room = np.array([one.room for one in bins.all[: len(pieces.everywhere)]], np.int64)
        forced = {piece.number for leavers in pieces.must_leave.values() for piece in leavers}
        # Such a bundle may have to leave though its room is of no use.
        has_cause = np.zeros(len(bundles.pieces), np.bool_)
        has_cause[[bundles.of_piece[n] for n in (*forced, *(p.number for g in pieces.groups for p in g.pieces))]] = True
        self.bin, self.room, self.leaves = self._all(bins, self._kinds(forced))
        self.rack: Int64s = self._racks[self.bin]
        gains = (self.room >= least_room) & ((self.room > self._first_room[self.rack]) | (self.bin != self.rack))
        serves = np.array([bool(one.serves) for one in bins.all], np.bool_)
        useful = ((gains & serves[self.bin]) | (self.leaves @ has_cause.astype(np.int64) > 0)).nonzero()[0]
        self._keep(useful[self.rack[useful].argsort(kind="stable")])
        if not exchanges:
            self._keep(self._within_reach_of_chains(forced).nonzero()[0])

    def __len__(self) -> int:
        return len(self.bin)

    def _keep(self, numbers: Int64s) -> None:
        self.bin, self.rack, self.room, self.leaves = (
            self.bin[numbers],
            self.rack[numbers],
            self.room[numbers],
            self.leaves[numbers],
        )

    def bundles_of(self, option: int) -> list[int]:
        leaves = self.leaves
        found: list[int] = leaves.indices[leaves.indptr.item(option) : leaves.indptr.item(option + 1)].tolist()
        return found

    def pieces_of(self, option: int) -> list[Piece]:
        return [piece for bundle in self.bundles_of(option) for piece in self._bundles.pieces[bundle]]

    def in_racks(self, racks: range) -> slice:
        return slice(*self.rack.searchsorted((racks.start, racks.stop)).tolist())

    def most_of(self, by_bundle: Int64s) -> Int64s:
        """By option: the greatest value among its bundles, or 0."""
        most, starts = np.zeros(len(self), np.int64), self.leaves.indptr[:-1]
        has_any = starts < self.leaves.indptr[1:]
        if has_any.any():
            most[has_any] = np.maximum.reduceat(by_bundle[self.leaves.indices], starts[has_any])
        return most

    def _kinds(self, forced: set[int]) -> Int64s:
        """By bundle: a number that is the same for those which are alike but for their cost."""
        pieces, numbers = self._pieces, dict[object, int]()

        def kind_of(piece: Piece) -> object:
            job = piece.job
            if len(pieces.of_job[job]) == 1 and not pieces.is_picky(job):
                return piece.reach, piece.size, piece.shares, piece.number in forced
            return (
                piece.reach,
                piece.size,
                piece.number in forced,
                job,
                piece.group,
                piece.slices,
                pieces.drops.get(piece.number),
            )

        keys = (
            kind_of(one[0]) if len(one) == 1 else frozenset(Counter(map(kind_of, one)).items())
            for one in self._bundles.pieces
        )
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)

    def _all(self, bins: Bins, kinds: Int64s) -> tuple[Int64s, Int64s, csr_array]:
        """The bin, the room and the leavers of every option. Bins with like runs of like bundles are done at once."""
        first = np.array(self._bundles.first, np.int64)
        counts = np.diff(first)[self._racks]
        # An entry for each bundle of each bin's rack, sorted so that like bundles are a run, the cheapest first.
        of_bin, bundle = np.arange(len(counts)).repeat(counts), ranges(first[self._racks], counts)
        frees = np.array([nodes for one in bins.all for nodes in one.frees], np.int64)
        allows = np.array([nodes for one in bins.all for nodes in one.allows], np.int64)
        keys = np.stack((of_bin, kinds[bundle], frees, allows))
        order = np.lexsort((costs_of(self._pieces, self._bundles)[bundle], *keys[::-1]))
        bundle, frees, allows = bundle[order], frees[order], allows[order]
        starts = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0))
        runs_of: list[list[int]] = [[] for _ in counts]
        for one, length in zip(of_bin[starts].tolist(), np.diff(starts, append=len(bundle)).tolist(), strict=True):
            runs_of[one].append(length)
        alike = defaultdict(list)
        for one, runs in enumerate(runs_of):
            alike[tuple(runs)].append(one)

        most = min(max(_MOST_OPTIONS // max(len(counts), 1), 64), _MOST_FOR_A_BIN)
        free, allowed, cap = (
            np.array([(one.free, one.allowed, one.most) for one in bins.all], np.int64).reshape(-1, 3).T
        )
        entry = counts.cumsum() - counts
        parts: list[list[Int64s]] = [[np.empty(0, np.int64)] for _ in range(4)]
        for pattern, numbers in alike.items():
            sets, these = _sets_of(pattern, most), np.array(numbers)
            self.are_all &= prod(length + 1 for length in pattern) <= most
            entries = entry[these, None] + np.arange(sets.shape[1])
            room = np.minimum(
                free[these, None] + frees[entries] @ sets.T, allowed[these, None] + allows[entries] @ sets.T
            )
            found = (
                these.repeat(len(sets)),
                room.clip(0, cap[these, None]).ravel(),
                np.tile(sets.sum(axis=1), len(these)),
                bundle[entries][:, sets.nonzero()[1]].ravel(),
            )
            for part, values in zip(parts, found, strict=True):
                part.append(values)
        of_option, room, sizes, leavers = map(np.concatenate, parts)
        matrix = np.ones(len(leavers)), leavers, np.concatenate(([0], sizes.cumsum()))
        return of_option, room, csr_array(matrix, shape=(len(room), len(self._bundles.pieces)))

    def _within_reach_of_chains(self, forced: set[int]) -> Bools:
        """Without exchanges, a job moves only once smaller ones have made a hole for it. Which options could happen?

        A job that can use its own nodes again is not held to this.
        """
        of_job = self._pieces.of_job
        sizes = np.array([0 if len(of_job[p.job]) > 1 or p.shares else p.size for p in self._pieces.all], np.int64)
        sizes[list(forced)] = 0
        by_bundle = np.zeros(len(self._bundles.pieces), np.int64)
        np.maximum.at(by_bundle, np.array(self._bundles.of_piece, np.int64), sizes)
        largest, hole = self.most_of(by_bundle), int(self._first_room.max(initial=0))
        while (wider := int(self.room[largest <= hole].max(initial=0))) > hole:
            hole = wider
        return largest <= hole


def costs_of(pieces: Pieces, bundles: Bundles) -> Floats:
    """By bundle: the cost of its jobs that are one piece. A gang's restart is shared with other bundles."""
    costs = np.array([cost if len(own) == 1 else 0 for cost, own in zip(pieces.costs, pieces.of_job, strict=True)])
    jobs = np.array([piece.job for piece in pieces.all], np.int64)
    return np.bincount(np.array(bundles.of_piece, np.int64), costs[jobs], len(bundles.pieces)).astype(np.float64)


@lru_cache(1024)
def _sets_of(runs: tuple[int, ...], most: int) -> Int64s:
    """A row of 0s and 1s for each way to take the first few of each run.

    If those are over `most`: the ways that take least, those that take most, and a sample of the rest.
    """
    lengths = np.array(runs, np.int64)
    if prod(length + 1 for length in runs) <= most:
        taken = np.array(list(product(*(range(length + 1) for length in runs))), np.int64)
    else:
        few = np.concatenate((np.zeros((1, len(runs)), np.int64), np.eye(len(runs), dtype=np.int64), np.diag(lengths)))
        random = np.random.default_rng(0)
        sample = random.binomial(lengths, random.random((most, 1)))
        taken = np.unique(np.concatenate((few, lengths - few, sample)), axis=0)
    place_in_run = ranges(np.zeros_like(lengths), lengths)
    return (place_in_run < taken.repeat(lengths, axis=1)).astype(np.int64)
