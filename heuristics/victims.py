"""Choosing who must leave so that a job fits, for the least lost work.

A rough price shortlists domains. In those, an exact model takes the cheapest slots, spares every victim who turns
out not to be needed, and, if the problem is small, tries all exchanges among the ten most likely units.
"""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Bools, Floats, Ints, offsets, ranges
from rackfit.cluster.job import Spec
from rackfit.cluster.room import BARRED, Room, room_for
from rackfit.cluster.state import State
from rackfit.heuristics.ask import Ask, fits, worth_of
from rackfit.heuristics.clearing import GOING, Clearing
from rackfit.heuristics.place import place
from rackfit.heuristics.prices import Prices, over_quota, prices_for
from rackfit.heuristics.shortlist import Shortlist

_HOMES_COMPARED = 3
_EXCHANGED = 10
_SUBSETS: Bools = (np.arange(1 << _EXCHANGED)[:, None] >> np.arange(_EXCHANGED) & 1).astype(np.bool_)
_EXCHANGE_MAX_ENTRIES = 400
_SHRINK_ROUNDS = 6


class Preemption(NamedTuple):
    allocation: Allocation
    evicts: list[int]  # job numbers
    shrinks: dict[int, list[int]]  # by job number: the slices that it drops
    cost_gpu_s: float


class _Found(NamedTuple):
    cost: float
    clearing: Clearing
    gone: Bools


def preempt_for(
    state: State, spec: Spec, nodes: int, rooms: list[Room], ask: Ask, *, repair: bool = False, head: bool = False
) -> Preemption | None:
    """`preempt`, among those who must give way to a job that wants `nodes` more."""
    for strict in (False, True):
        prices = prices_for(state, spec, nodes, repair=repair, head=head, strict=strict)
        found = prices and preempt(rooms, ask, prices)
        if not found or not prices or prices.exact or not _takes_back_too_much(state, spec, found):
            break
    return found


def _takes_back_too_much(state: State, spec: Spec, found: Preemption) -> bool:
    """Whether some tenant would be within its quota before the last of its victims had gone."""
    jobs = state.columns()
    taken: dict[str, list[float]] = {}
    for job in (*found.evicts, *found.shrinks):
        record = state.records[job]
        assert record and record.held
        if jobs.rank[job] >= spec.priority:
            per_node = jobs.gpus[job] / jobs.nodes[job]
            sizes = [record.held.sizes[i] for i in found.shrinks[job]] if job in found.shrinks else [jobs.nodes[job]]
            taken.setdefault(record.spec.tenant, []).extend(size * per_node for size in sizes)
    excess = over_quota(state)
    return any(sum(gpus) - max(gpus) >= excess[tenant] for tenant, gpus in taken.items() if tenant in excess)


def preempt(rooms: Iterable[Room], ask: Ask, prices: Prices) -> Preemption | None:
    """The cheapest way found to fit the job, which does not fit as things stand. None if there is no way."""
    options = [option for room in rooms for option in _options(room, ask, prices)]
    if not options:
        return None
    cost, clearing, gone = min(options, key=lambda option: option.cost)
    allocation = place(clearing.room_after(gone), ask, partial(clearing.staying, gone))
    assert allocation, "the victims make room"
    return Preemption(allocation, *_victims(clearing, gone), cost)


def reach_of(room: Room, prices: Prices) -> Room:
    """The same job's room with everybody gone who might be made to leave."""
    reach = room_for(room.state, room.access._replace(outlook=prices.outlook, reclaims=prices.reclaims))
    if room.need is reach.need and room.home is None:
        return reach
    barred = ((room.need == BARRED) & (reach.need != BARRED)).nonzero()[0]
    return reach.variant(barred, None if room.home is None else room.home.nonzero()[0])


def _options(room: Room, ask: Ask, prices: Prices) -> list[_Found]:
    reach = reach_of(room, prices)
    if not fits(reach, ask):
        return []
    shortlist = Shortlist(room, reach.nodes, ask, prices)
    found = (_in_one_home(shortlist, prices, *home) for home in shortlist.homes())
    return list(islice(filter(None, found), _HOMES_COMPARED))


def _in_one_home(shortlist: Shortlist, prices: Prices, candidates: Ints, worth: Ints) -> _Found | None:
    room, ask = shortlist.room, shortlist.ask
    for domains in shortlist.widening(candidates, worth):
        clearing = Clearing(room, ask, prices, domains, worth)
        droppable: dict[int, list[int]] | None = {}
        clearing.cut_into_units(droppable)
        if clearing.fits(clearing.everybody()):
            break
    else:
        return None
    rounds = 0
    while True:
        gone = _exchanged(clearing, *_cheapest_slots(clearing))
        if droppable is None or not _limit_shrinking(clearing, gone, droppable):
            break
        rounds += 1
        droppable = droppable if rounds < _SHRINK_ROUNDS else None
        clearing.cut_into_units(droppable)
    clearing, gone = _with_all_their_racks(clearing, gone, droppable, worth, shortlist.domains[candidates])
    return _Found(float(clearing.cost[gone].sum()), clearing, gone)


def _cheapest_slots(clearing: Clearing) -> tuple[Bools, Floats]:
    """Units that are enough with none to spare; and by unit, the place in line of the first slot that needs it."""
    ask, cells = clearing.ask, clearing.cells
    now, most = clearing.nodes_after(np.stack((clearing.nobody(), clearing.everybody())))
    have, best = worth_of(ask, now, clearing.domains), worth_of(ask, most, clearing.domains)
    lacking = ask.slices + (ask.rest > 0 and not clearing.odd_elsewhere and not (have & 1).any())
    lacking -= clearing.slots_elsewhere + int((have >> 1).sum())
    if lacking <= 0:
        return clearing.nobody(), np.zeros(len(clearing.cost))

    # In each domain, line the entries up by price, and read off what each further slot costs.
    entries = (clearing.unit > GOING).nonzero()[0]
    cell, unit = cells.cell[entries], clearing.unit[entries]
    need = clearing.room.need[cells.first[cell]]
    frees = cells.size[cell] * np.minimum(clearing.gpus[entries] / need, 1) * (clearing.usable[cell] >= need) + 1e-9
    domain = clearing.domain_of[clearing.rack_of[cell]]
    steps = np.clip((best + 1 >> 1) - (have >> 1), 0, lacking) * (best > have)
    useful = np.bincount(unit, frees)[unit]
    if lacking == 1:  # nodes elsewhere, or beyond those lacking, earn a unit no discount
        pair = unit * len(now) + domain
        pair = pair if len(pair) <= _EXCHANGE_MAX_ENTRIES else np.unique(pair, return_inverse=True)[1]
        useful = np.bincount(pair, frees)[pair]
    price = clearing.cost[unit] / np.minimum(useful, lacking * ask.size - now[domain] % ask.size)
    order = np.lexsort((price, domain))
    unit, domain, frees = unit[order], domain[order], frees[order]
    freed, paid = (np.concatenate(([0], part.cumsum())) for part in (frees, frees * price[order]))
    bounds = domain.searchsorted(np.arange(len(now) + 1))
    step_domain = np.arange(len(now)).repeat(steps)
    first, end = bounds[step_domain], bounds[step_domain + 1]
    wanted = np.minimum(ranges((have >> 1) + 1, steps) * ask.size, most[step_domain]) - now[step_domain]
    stop = np.minimum(freed.searchsorted(freed[first] + wanted - 1e-6), end)
    so_far = np.interp(np.minimum(freed[first] + wanted, freed[end]), freed, paid) if lacking > 1 else paid[stop]
    step_cost = (so_far - paid[first]) / (np.arange(len(stop)) - offsets(steps).repeat(steps) + 1)
    step_cost[wanted + now[step_domain] < ranges((have >> 1) + 1, steps) * ask.size] += 0 if lacking == 1 else 1e30

    by_cost = step_cost.argsort(kind="stable")
    turn = np.full(len(unit), np.inf)  # by entry: the place in line of the first step that takes it
    taken = stop > first
    np.minimum.at(turn, stop[taken] - 1, by_cost.argsort()[taken].astype(np.float64))
    turn = _least_from_the_end(turn, domain, len(by_cost))
    promise = np.full(len(clearing.cost), np.inf)
    np.minimum.at(promise, unit, turn)
    promise[GOING] = -1
    steps_taken = lacking
    while not clearing.fits(gone := promise < steps_taken):
        if steps_taken > 2 * len(by_cost):
            gone = clearing.everybody()
            break
        steps_taken *= 2
    return clearing.spare_the_needless(gone), promise


def _least_from_the_end(turn: Floats, domain: Ints, steps: int) -> Floats:
    """An entry goes when any later one of its domain does. One that no step needs comes just after the last step."""
    base = domain * 2.0 * (steps + 2)
    least: Floats = np.minimum.accumulate((np.minimum(turn, steps) + base)[::-1])[::-1] - base
    return least


def _exchanged(clearing: Clearing, gone: Bools, promise: Floats) -> Bools:
    """Improve a small solution by trying every subset of its dearest victims and the most promising others."""
    cost = clearing.cost
    while len(clearing.unit) <= _EXCHANGE_MAX_ENTRIES and (total := cost[gone].sum()) > 0:
        victims, others = (np.flatnonzero(mask[GOING + 1 :]) + GOING + 1 for mask in (gone, ~gone & (cost < total)))
        if not len(others):
            break
        victims = victims[(-cost[victims]).argsort()[: max(_EXCHANGED // 2, _EXCHANGED - len(others))]]
        others = others[np.lexsort((cost[others], promise[others]))[: _EXCHANGED - len(victims)]]
        pool = np.concatenate((victims, others))
        subsets = _SUBSETS[: 1 << len(pool), : len(pool)]
        costs = subsets @ cost[pool]
        cheaper = (costs < cost[victims].sum() * (1 - 1e-9)).nonzero()[0]
        trials = gone[None, :].repeat(len(cheaper), axis=0)
        trials[:, pool] = subsets[cheaper]
        able = clearing.fits(trials).nonzero()[0]
        if not len(able):
            break
        gone = clearing.spare_the_needless(trials[able[costs[cheaper[able]].argmin()]])
    return gone


def _victims(clearing: Clearing, gone: Bools) -> tuple[list[int], dict[int, list[int]]]:
    units = gone[GOING + 1 :].nonzero()[0] + GOING + 1
    jobs, parts = clearing.unit_job[units], clearing.unit_part[units]
    shrinks: dict[int, list[int]] = {}
    for job, part in zip(jobs[parts > 0].tolist(), parts[parts > 0].tolist(), strict=True):
        shrinks.setdefault(job, []).append(part - 1)
    return jobs[parts == 0].tolist(), shrinks


def _limit_shrinking(clearing: Clearing, gone: Bools, droppable: dict[int, list[int]]) -> bool:
    """Narrow `droppable` for each job that would fall under its `min_nodes`. Returns whether there was any."""
    evicts, shrinks = _victims(clearing, gone)
    narrowed = {job: list[int]() for job in evicts if droppable.get(job)} if droppable else {}
    for job, slices in shrinks.items():
        record = clearing.room.state.records[job]
        assert record and record.held
        affordable = np.cumsum([record.held.sizes[index] for index in slices]) <= clearing.jobs.spare_nodes[job]
        if not affordable.all():
            narrowed[job] = [index + 1 for index, ok in zip(slices, affordable, strict=True) if ok]
    droppable.update(narrowed)
    return bool(narrowed)


def _with_all_their_racks(
    clearing: Clearing, gone: Bools, droppable: dict[int, list[int]] | None, worth: Ints, candidates: Ints
) -> tuple[Clearing, Bools]:
    """A gang frees racks outside the shortlist too, which may make other victims needless."""
    room, ask = clearing.room, clearing.ask
    evicted = (gone & (clearing.unit_part == 0))[GOING + 1 :].nonzero()[0] + GOING + 1
    reaching = evicted[clearing.unit_nodes[evicted] < clearing.jobs.nodes[clearing.unit_job[evicted]]]
    if gone.sum() <= 2 or not len(reaching) or len(clearing.domains) == len(candidates):
        return clearing, gone
    records = room.state.records_of(clearing.unit_job[reaching])
    nodes = np.concatenate([record.held.present().nodes for record in records if record.held])
    wanted = np.zeros(len(worth), np.bool_)
    wanted[room.topology.domain_of[ask.level][room.topology.rack_of[nodes]]] = True
    wanted[clearing.domains[clearing.domain_of[clearing.rack_of[clearing.cells.cell[gone[clearing.unit]]]]]] = True
    wider = Clearing(room, ask, clearing.prices, candidates[wanted[candidates]], worth)
    wider.cut_into_units(droppable)
    keys, chosen = ((c.unit_job << 32 | c.unit_part) for c in (wider, clearing))
    same = np.isin(keys, chosen[gone]) & wider.everybody()
    return wider, wider.spare_the_needless(same)
