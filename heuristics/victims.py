"""Choosing who must leave so that a job fits, for the least lost work.

kernel/victims.py searches greedily. Where it had to guess and the victims are few, it is run again with other guesses,
and the cheapest answer is kept.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.kernel.capacity import CLEARED, Outlook, Request
from rackfit.cluster.kernel.rows import new_table
from rackfit.cluster.kernel.tables import WHOLE_JOB
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.kernel.clearing import (
    DomainView,
    Item,
    Problem,
    Progress,
    RackView,
    Search,
    Victim,
    end_search,
)
from rackfit.heuristics.kernel.prices import WAITING_TIME
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.kernel.victims import find_victims
from rackfit.heuristics.place import place

_FEW_VICTIMS = 8

_searches: WeakKeyDictionary[State, Search] = WeakKeyDictionary()


class Preemption(NamedTuple):
    allocation: Allocation
    evicts: list[Record]  # oldest first
    shrinks: list[tuple[Record, list[int]]]  # each with the slices that it drops
    loss_gpu_s: float

    @property
    def victims(self) -> list[Record]:
        return [*self.evicts, *(record for record, _ in self.shrinks)]


class Shortfall(NamedTuple):
    """The job does not fit, even by preempting at any price under the ceiling."""

    slices: int = 0  # no more whole slices than this would
    blocked_by_quota: bool = False  # it would fit, but the racks that it would shut are more than its tenant may have


def cheapest_victims(
    state: State, requests: Sequence[Request], shape: Shape, rights: Outlook, objective: int, ceiling: float
) -> Preemption | Shortfall:
    """For a job that does not fit on free room, with a request for each GPU type.

    There are no victims if it need only wait for leavers.
    """
    search, cleared, best, most_slices = _search_for(state), rights._replace(kind=CLEARED), None, 0
    for request in requests:
        problem = Problem(state.fleet, search, request, shape, cleared, rights, objective, shares_gangs=True)
        try:
            price, slices = find_victims(problem, ceiling)
            if price < math.inf:
                ceiling = _with_other_guesses(problem, price)
                best = _preemption(state, problem)  # it reads the marks that the cheapest search has left
        finally:
            end_search(state.fleet, search)
        most_slices = max(most_slices, slices)
    return best or Shortfall(most_slices)


def _with_other_guesses(problem: Problem, price: float) -> float:
    """Try paying for gangs in full, and doing without each victim. The cheapest answer is left marked."""
    progress = problem.search.progress
    if problem.objective == WAITING_TIME or not progress["guesses"].item() or progress["victims"].item() > _FEW_VICTIMS:
        return price
    victims = dict.fromkeys(job for job, _, _ in _victims(problem.search))
    others = [problem._replace(rights=problem.rights._replace(spared=job)) for job in victims]
    best = latest = problem
    for latest in (problem._replace(shares_gangs=False), *others):
        if (other_price := find_victims(latest, price)[0]) < price:
            best, price = latest, other_price
    return price if best is latest else find_victims(best, math.inf)[0]


def _victims(search: Search) -> list[tuple[int, int, float]]:
    """Each one's job number, slice and loss."""
    count, victims = search.progress["victims"].item(), search.victims
    columns = (victims[field][:count].tolist() for field in ("job", "slice", "loss_gpu_s", "gone"))
    return [(job, index, loss) for job, index, loss, gone in zip(*columns, strict=True) if gone]


def _preemption(state: State, problem: Problem) -> Preemption:
    search = problem.search
    racks = np.sort(search.visited[: search.progress["visited"].item()])
    allocation = place(state, problem.request, problem.cleared, problem.shape, racks)
    assert allocation, "the victims make room"
    evicts, dropped, loss_gpu_s = [], dict[int, list[int]](), 0.0
    for job, index, loss in _victims(search):
        loss_gpu_s += loss
        if index == WHOLE_JOB:
            evicts.append(state.record(job))
        else:
            dropped.setdefault(job, []).append(index)
    evicts.sort(key=lambda record: record.order)
    shrinks = sorted(((state.record(job), slices) for job, slices in dropped.items()), key=lambda pair: pair[0].order)
    return Preemption(allocation, evicts, shrinks, loss_gpu_s)


def _search_for(state: State) -> Search:
    """Scratch for the worst case. The system backs it with memory only as far as it is used."""
    search, racks, claims = _searches.get(state), len(state.fleet.racks), len(state.fleet.claims)
    if search is None or len(search.racks) < racks or len(search.victims) < 2 * claims:
        racks += racks // 8
        search = _searches[state] = Search(
            progress=new_table(Progress, 1),
            racks=new_table(RackView, racks),
            domains=new_table(DomainView, racks),
            visited=np.empty(racks, np.int64),
            victims=new_table(Victim, 2 * claims),  # a job may lose its slices one by one, and then the whole
            items=new_table(Item, claims),
            tree=np.empty(4 * racks + 2),
            order=np.empty(2 * claims, np.int32),
            keys=np.empty(2 * claims),
        )
    return search
