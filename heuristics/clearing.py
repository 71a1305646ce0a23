"""An exact model of some racks, which says whether a job would fit if a given set of units left.

A unit is what can be made to leave: a job, or one slice of a job that can shrink. Unit 0 stands for all who stay,
and unit 1 for the GPUs that are being vacated anyway. A set of units is a Boolean array, `gone`.
"""

from collections.abc import Mapping
from typing import cast

import numpy as np

from rackfit.cluster.arrays import Bools, Ints, run_lengths, run_starts
from rackfit.cluster.room import Room
from rackfit.heuristics.ask import Ask, worth_of
from rackfit.heuristics.cells import PART_BITS, cells_of
from rackfit.heuristics.prices import SHRINK_DISCOUNT, Prices

STAY, GOING = 0, 1


class Clearing:
    def __init__(self, room: Room, ask: Ask, prices: Prices, domains: Ints, worth: Ints) -> None:
        """`domains` are of the slice level, ascending. `worth` is that of every such domain now."""
        topology, occupancy = room.topology, room.occupancy
        self.room, self.ask, self.prices, self.domains = room, ask, prices, domains
        self.jobs = room.state.columns()
        racks = topology.racks_in(ask.level, domains)
        self.racks = racks if ask.racks is None else racks[(racks >= ask.racks[0]) & (racks < ask.racks[1])]
        differences = [room.need, occupancy.usable] + [occupancy.kept] * bool(room.access.avoids)
        self.cells = cells = cells_of(room.state, self.racks, *differences)
        self.usable = occupancy.usable[cells.first].astype(np.intp)
        self.cell_starts = run_starts(cells.cell)  # into entries
        self.rack_starts = run_starts(topology.rack_of[cells.first])  # into cells
        self.domain_starts = run_starts(topology.domain_of[ask.level][self.racks])  # into racks
        self.rack_of = np.arange(len(self.racks)).repeat(run_lengths(self.rack_starts, len(cells.first)))  # by cell
        self.domain_of = np.arange(len(domains)).repeat(run_lengths(self.domain_starts, len(self.racks)))  # by rack
        self.weight = self.jobs.weight[cells.job].astype(np.intp)  # by entry
        self.gpus = cells.gpus
        inside = worth[domains]
        self.slots_elsewhere = int((worth >> 1).sum(dtype=worth.dtype) - (inside >> 1).sum())
        self.odd_elsewhere = int((worth & 1).sum() - (inside & 1).sum()) if ask.rest else 0

    def cut_into_units(self, droppable: Mapping[int, list[int]] | None) -> None:
        """A job may drop any slice unless `droppable` lists the parts it may. None: no job may drop any."""
        cells, prices = self.cells, self.prices
        part = cells.part if droppable is not None and prices.shrinks else np.zeros_like(cells.part)
        if droppable:
            listed = [job << PART_BITS | p for job, parts in droppable.items() for p in parts]
            part = part * (~np.isin(cells.job, list(droppable)) | np.isin(cells.job << PART_BITS | part, listed))
        key = np.where(
            cells.leaving, prices.awaitable[cells.job], (cells.job << PART_BITS | part) * prices.evictable[cells.job]
        )
        keys, unit = np.unique(np.concatenate(([STAY, GOING], key)), return_inverse=True)
        self.unit = unit[2:]  # by entry
        self.unit_job, self.unit_part = keys >> PART_BITS, keys & (1 << PART_BITS) - 1
        self.unit_part[GOING] = 0
        self.unit_nodes = np.bincount(self.unit, cells.size[cells.cell], len(keys))
        self.cost = prices.cost_gpu_s[self.unit_job]
        if len(slices := self.unit_part.nonzero()[0]):
            self.cost[slices] *= SHRINK_DISCOUNT * self.unit_nodes[slices] / self.jobs.nodes[self.unit_job[slices]]
        self.cost[:2] = 0

    def nobody(self) -> Bools:
        return cast(Bools, np.arange(len(self.cost)) == GOING)

    def everybody(self) -> Bools:
        return cast(Bools, np.arange(len(self.cost)) != STAY)

    def _left_behind(self, gone: Bools) -> tuple[Ints, Ints]:
        """Busy GPUs and tallies, by cell. `gone` may hold several sets, one in each row."""
        stays = ~gone[..., self.unit]
        busy, tally = (np.add.reduceat(stays * part, self.cell_starts, axis=-1) for part in (self.gpus, self.weight))
        return busy, tally

    def _marks(self, cell: Ints | slice, busy: Ints, tally: Ints) -> Ints:
        idle = np.maximum(self.usable[cell] - busy, 0)
        marks: Ints = self.room.marks(self.cells.first[cell], idle, tally) * self.cells.size[cell]
        return marks

    def _by_domain(self, by_rack: Ints) -> Ints:
        return (
            by_rack if len(self.racks) == len(self.domains) else np.add.reduceat(by_rack, self.domain_starts, axis=-1)
        )

    def nodes_after(self, gone: Bools) -> Ints:
        """The room in each domain."""
        totals = np.add.reduceat(self._marks(slice(None), *self._left_behind(gone)), self.rack_starts, axis=-1)
        return self._by_domain(self.room.room(self.racks, totals))

    def _enough(self, slots: Ints, odd: Ints) -> Bools:
        enough: Bools = 2 * (slots + self.slots_elsewhere) + (odd + self.odd_elsewhere > 0) >= self.ask.worth
        return enough

    def fits(self, gone: Bools) -> Bools:
        worth = worth_of(self.ask, self.nodes_after(gone), self.domains)
        return self._enough((worth >> 1).sum(axis=-1), (worth & 1).sum(axis=-1))

    def spare_the_needless(self, gone: Bools) -> Bools:
        """Put units back, dearest first, until the job needs every one that is left. It must fit to begin with."""
        gone = gone.copy()
        entries = (gone[self.unit] & (self.unit != GOING)).nonzero()[0]
        entries = entries[self.unit[entries].argsort(kind="stable")]
        while len(entries):
            spared, undecided = self._spare_some(gone, entries)
            gone[spared] = False
            entries = entries[undecided[self.unit[entries]]]
        return gone

    def _spare_some(self, gone: Bools, entries: Ints) -> tuple[Ints, Bools]:
        """One round: at most one unit from each domain. `entries` are sorted by unit."""
        busy, tally = self._left_behind(gone)
        marks = self._marks(slice(None), busy, tally)
        totals = np.add.reduceat(marks, self.rack_starts)
        by_rack = self.room.room(self.racks, totals)
        nodes = self._by_domain(by_rack)
        worth = worth_of(self.ask, nodes, self.domains)
        slots, odd = (worth >> 1).sum(), (worth & 1).sum()

        # What each unit, put back alone, would take away: from its cells, then racks, then domains.
        cell, unit = self.cells.cell[entries], self.unit[entries]
        change = self._marks(cell, busy[cell] + self.gpus[entries], tally[cell] + self.weight[entries]) - marks[cell]
        starts = run_starts(unit * len(self.racks) + self.rack_of[cell])
        rack, unit = self.rack_of[cell[starts]], unit[starts]
        change = self.room.room(self.racks[rack], totals[rack] + np.add.reduceat(change, starts)) - by_rack[rack]
        starts = run_starts(unit * len(self.domains) + self.domain_of[rack])
        domain, unit = self.domain_of[rack[starts]], unit[starts]
        after = worth_of(self.ask, nodes[domain] + np.add.reduceat(change, starts), self.domains[domain])
        starts = run_starts(unit)
        lost_slots = np.add.reduceat((worth[domain] >> 1) - (after >> 1), starts)
        lost_odd = np.add.reduceat((worth[domain] & 1) - (after & 1), starts)
        units = unit[starts]

        undecided = np.zeros(len(gone), np.bool_)
        undecided[units] = needless = self._enough(slots - lost_slots, odd - lost_odd)
        if not needless.any():
            return units[needless], undecided
        # Units in different domains don't affect each other, so each domain's dearest may go back together.
        dearness = np.zeros(len(gone), np.intp)
        dearness[units[self.cost[units].argsort(kind="stable")]] = np.arange(1, len(units) + 1)
        dearness *= undecided
        dearest = np.zeros(len(self.domains), np.intp)
        np.maximum.at(dearest, domain, dearness[unit])
        order = (np.logical_and.reduceat(dearest[domain] == dearness[unit], starts) & needless).nonzero()[0]
        order = order[np.lexsort((-dearness[units[order]], lost_slots[order] > 0))]
        still_fits = self._enough(slots - lost_slots[order].cumsum(), odd - lost_odd[order].cumsum())
        spared = units[order[np.logical_and.accumulate(still_fits)]]
        undecided[spared] = False
        return spared, undecided

    def room_after(self, gone: Bools) -> Room:
        busy, tally = self._left_behind(gone)
        totals = np.add.reduceat(self._marks(slice(None), busy, tally), self.rack_starts)
        idle, count = np.maximum(self.usable - busy, 0).astype(np.uint8), self.cells.size
        return self.room.supposing(self.racks, self.cells.nodes, idle.repeat(count), tally.repeat(count), totals)

    def staying(self, gone: Bools, nodes: Ints) -> Bools:
        """The GPUs of `nodes` that stay busy."""
        occupancy = self.room.occupancy
        held, leaving = occupancy.held[nodes].astype(np.int64), occupancy.leaving[nodes]
        keys = (self.unit_job << PART_BITS | self.unit_part)[gone]
        whole = self.unit_job[gone & (self.unit_part == 0)]
        leaves = np.isin(held, whole) | np.isin(held << PART_BITS | occupancy.part[nodes], keys)
        staying: Bools = ((held != 0) & ~leaves) | ((leaving != 0) & ~self.prices.awaitable[leaving])
        return staying
