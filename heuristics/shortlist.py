"""A rough price for room in every domain, from which a few are picked for a close look."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from rackfit.cluster.arrays import Floats, Ints, run_lengths, run_starts, running_totals
from rackfit.cluster.room import Room
from rackfit.heuristics.ask import Ask, allowed, first_domains, worth_above, worth_of
from rackfit.heuristics.cells import Pieces, pieces_of
from rackfit.heuristics.prices import SHRINK_DISCOUNT, Prices

_EXTRA_DOMAINS = 12


class Shortlist:
    """`reach` has each rack's room with all evictable jobs gone, or more."""

    def __init__(self, room: Room, reach: Ints, ask: Ask, prices: Prices) -> None:
        topology = room.topology
        self.room, self.ask = room, ask
        pieces = pieces_of(room.state)
        if not prices.exact:
            reach = np.minimum(reach, _beside_those_who_stay(room, pieces, prices))
        now = topology.totals(allowed(ask, room.nodes), ask.level)
        most = topology.totals(allowed(ask, reach), ask.level)
        self.worth, best = worth_of(ask, now), worth_of(ask, most)
        self.within = ask.within if ask.worth > 2 else -1  # one slice is inside a domain of every level
        self.possible = worth_above(topology, ask, best, self.within) >= ask.worth
        self.domains = (best > self.worth).nonzero()[0]
        slots = self.worth >> 1
        gain = np.minimum((best >> 1) - slots, ask.slices)
        wanted = (slots + gain) * ask.size + ((gain == 0) * ask.rest if ask.rest else 0)
        cost = _rough_cost(room, ask, prices, pieces, np.maximum(wanted - now, 1.0))
        self.gain = gain.take(self.domains)
        self.slot_cost = (
            cost.take(self.domains) / np.maximum(self.gain, 1) if ask.slices > 1 else cost.take(self.domains)
        )

    def homes(self) -> Iterator[tuple[Ints, Ints]]:
        """For each domain that could hold the whole job, cheapest first: the candidates in it, and worths now."""
        if self.within < 0:
            if self.possible[0]:
                yield np.arange(len(self.domains)), self.worth
            return
        topology, ask = self.room.topology, self.ask
        first = np.append(first_domains(topology, self.within, ask.level), len(self.worth))
        home = first.searchsorted(self.domains, side="right") - 1
        order = np.lexsort((self.slot_cost, home))
        starts = run_starts(home)
        gain = np.maximum(self.gain[order], 1)
        lacking = (ask.worth + 1 >> 1) - (worth_above(topology, ask, self.worth, self.within) >> 1)
        before = running_totals(gain, starts, run_lengths(starts, len(home))) - gain
        cost = np.bincount(home, np.clip(lacking[home] - before, 0, gain) * self.slot_cost[order], len(first) - 1)
        possible = self.possible.nonzero()[0]
        for one in possible[cost[possible].argsort(kind="stable")]:
            worth = np.zeros_like(self.worth)
            worth[first[one] : first[one + 1]] = self.worth[first[one] : first[one + 1]]
            yield (home == one).nonzero()[0], worth

    def widening(self, candidates: Ints, worth: Ints) -> Iterator[Ints]:
        """Ever longer lists of the cheapest domains, the last of them all the candidates."""
        lacking = (self.ask.worth + 1 >> 1) - int((worth >> 1).sum(dtype=worth.dtype))
        size = lacking + lacking // 4 + _EXTRA_DOMAINS
        while size < len(candidates):
            costs = self.slot_cost if len(candidates) == len(self.slot_cost) else self.slot_cost[candidates]
            cheapest = candidates[costs.argpartition(size)[:size]]
            if self.gain[cheapest].sum() > 2 * size:  # each gives many slots, so fewer will do
                cheapest = cheapest[self.slot_cost[cheapest].argsort(kind="stable")]
                cheapest = cheapest[: self.gain[cheapest].cumsum().searchsorted(size) + _EXTRA_DOMAINS]
            yield np.sort(self.domains[cheapest])
            size *= 8
        if len(candidates):
            yield self.domains[candidates]


def _beside_those_who_stay(room: Room, pieces: Pieces, prices: Prices) -> Ints:
    """No less than each rack's room would be with the evictable jobs gone."""
    width = room.topology.width
    stays = np.where(pieces.leaving, ~prices.awaitable[pieces.job], ~prices.evictable[pieces.job]) * pieces.nodes
    firm = stays * (room.state.columns().borrow[pieces.job] == 0)
    beside: Ints = width - (np.bincount(pieces.rack, stays, len(width)) + 1e-6).astype(np.intp)
    if room.access.gpus_per_node:
        return beside
    under_policy = width - room.access.spares - np.ceil(np.bincount(pieces.rack, firm, len(width)) - 1e-6)
    return cast(Ints, np.minimum(beside, np.maximum(under_policy, 0).astype(np.intp)))


def _rough_cost(room: Room, ask: Ask, prices: Prices, pieces: Pieces, deficit: Floats) -> Floats:
    """By slice domain. Exact when one node is lacking or everybody must go; else between the two."""
    topology, jobs = room.topology, room.state.columns()
    cost = prices.cost_gpu_s * prices.evictable
    if prices.shrinks and room.occupancy.labelled:
        cost[jobs.spare_nodes > 0] *= SHRINK_DISCOUNT
    piece_cost, offered = cost.take(pieces.job), prices.evictable.take(pieces.job)
    if room.occupancy.leaving_nodes:
        leaving = pieces.leaving.nonzero()[0]
        piece_cost[leaving], offered[leaving] = 0, prices.awaitable[pieces.job[leaving]]
    if ask.worth > 2:  # a gang's restart is shared among the slots that it frees
        piece_cost *= np.minimum(pieces.nodes / np.clip(jobs.nodes, 1, ask.nodes).take(pieces.job), 1)
    domain = pieces.rack if ask.level == topology.rack_level else topology.domain_of[ask.level].take(pieces.rack)
    nodes = pieces.nodes if offered.all() else pieces.nodes * offered
    total, on_offer = (np.bincount(domain, by_piece, len(deficit)) for by_piece in (piece_cost, nodes))
    cheapest = total.copy()  # for a node; one that is not on offer is priced as nan, which fmin passes over
    with np.errstate(divide="ignore", invalid="ignore"):
        np.fmin.at(cheapest, domain, piece_cost / np.minimum(nodes, deficit.take(domain)))
    least = np.minimum(cheapest * deficit, total)
    share = (deficit - 1) / np.maximum(on_offer - 1, deficit - 1 + 1e-9)
    rough: Floats = least + (total - least) * share * share
    return rough
