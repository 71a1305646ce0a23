"""A placement and a choice of victims that follow somebody else's ranking, for comparing policies in simulation.

A ranking only says what to try first. So whatever it is, the answer is valid, and one is found whenever there is one.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.capacity import AS_IT_IS, capacity_of
from rackfit.cluster.kernel.capacity import CLEARED, Outlook, Request
from rackfit.cluster.kernel.rows import new_table
from rackfit.cluster.kernel.tables import WHOLE_JOB
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.fit import fits, most_slices
from rackfit.heuristics.kernel.pod_victims import Candidate, list_candidates
from rackfit.heuristics.kernel.prices import LOST_WORK
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.place import place
from rackfit.heuristics.roles.sketch import Sketch
from rackfit.heuristics.victims import Preemption, Shortfall

Rank = tuple[float, ...]  # the lower goes first


@dataclass(frozen=True)
class RankedPlacement:
    """Takes racks in order until they hold the job. Of several GPU types, that one wins whose last rack ranks best."""

    rank: Callable[[int, int, Shape], Rank]  # of a rack, from its number and the nodes that it can give

    def __call__(self, state: State, requests: Sequence[Request], shape: Shape, /) -> Allocation | None:
        found = [self._on_one_type(state, request, shape) for request in requests if fits(state, [request], shape)]
        return min(found, key=lambda pair: pair[0])[1] if found else None

    def _on_one_type(self, state: State, request: Request, shape: Shape) -> tuple[Rank, Allocation | None]:
        """The rank of the last rack that is needed, and the nodes."""
        room = capacity_of(state, request, AS_IT_IS, shape.racks).room
        least = (shape.remainder or shape.size) if shape.level == state.topology.rack_level else 1
        useful = (room >= least).nonzero()[0]
        pairs = zip((useful + shape.first_rack).tolist(), room[useful].tolist(), strict=True)
        ranked = sorted((self.rank(rack, nodes, shape), rack) for rack, nodes in pairs)
        racks = np.array([rack for _, rack in ranked])

        def up_to(last: int) -> Allocation | None:
            return place(state, request, AS_IT_IS, shape, np.sort(racks[: last + 1]))

        last = bisect_left(range(len(racks)), True, key=lambda last: up_to(last) is not None)
        return ranked[last][0], up_to(last)


class _Victim(NamedTuple):
    record: Record
    slice: int  # or WHOLE_JOB
    claims: list[int]
    loss_gpu_s: float


@dataclass(frozen=True)
class RankedVictims:
    """Takes victims in order until the job fits. Then it spares those who are not needed, from the last to the first.

    A job goes whole, unless only its extra slices must give way.
    """

    rank: Callable[[Record, float], Rank]  # of a job, with what it would lose by an eviction

    def __call__(
        self, state: State, requests: Sequence[Request], shape: Shape, rights: Outlook, _: int, __: float, /
    ) -> Preemption | Shortfall:
        if rights.most_grace_s < math.inf:  # a second search, for victims who leave sooner, would overrule the ranking
            return Shortfall()
        if not fits(state, requests, shape, rights):
            return Shortfall(most_slices(state, requests, shape, rights))
        ranked, cleared = self._ranked(state, requests[0], rights), rights._replace(kind=CLEARED)

        def without(victims: Sequence[_Victim], racks: Int64s) -> Allocation | None:
            marks, claims = state.fleet.claims["gone"], list(chain.from_iterable(one.claims for one in victims))
            marks[claims] = True
            try:
                return next(filter(None, (place(state, request, cleared, shape, racks) for request in requests)), None)
            finally:
                marks[claims] = False

        racks = np.arange(shape.first_rack, shape.end_rack)
        count = bisect_left(range(len(ranked)), True, key=lambda count: without(ranked[:count], racks) is not None)
        allocation = without(ranked[:count], racks)
        assert allocation, "it fits if all leave who must give way"
        racks = state.topology.racks_of(allocation.nodes)
        is_there = np.isin(state.fleet.claims["node"], state.topology.nodes_in(racks))
        needed = [victim for victim in ranked[:count] if is_there[victim.claims].any()]
        for index in reversed(range(len(needed))):
            if elsewhere := without(others := needed[:index] + needed[index + 1 :], racks):
                needed, allocation = others, elsewhere
        return _preemption(allocation, needed)

    def _ranked(self, state: State, request: Request, rights: Outlook) -> list[_Victim]:
        """All who must give way. Among equals the youngest go first, and a job's last slice before its others."""
        victims, ranks = list[_Victim](), dict[str, Rank]()
        for job, claims in _claims_that_give_way(state, request, rights).items():
            record, loss_gpu_s = state.record(job), claims[0].loss_gpu_s
            ranks[record.id] = self.rank(record, loss_gpu_s)
            slices: dict[int, list[_Claim]] = defaultdict(list)
            for claim in claims:
                slices[claim.slice].append(claim)
            slices_of_role = Counter(first.role for first, *_ in slices.values())
            if any(slices_of_role[claim.role] > claim.slices_to_spare for claim in claims):
                victims.append(_Victim(record, WHOLE_JOB, [claim.claim for claim in claims], loss_gpu_s))
            else:
                victims += [
                    _Victim(record, index, [claim.claim for claim in some], some[0].loss_of_slice_gpu_s)
                    for index, some in slices.items()
                ]
        return sorted(victims, key=lambda one: (ranks[one.record.id], -one.record.order, -one.slice))


class _Claim(NamedTuple):
    """Some fields of a Candidate."""

    job: int
    claim: int
    role: int
    slice: int
    slices_to_spare: int
    loss_gpu_s: float
    loss_of_slice_gpu_s: float


def _claims_that_give_way(state: State, request: Request, rights: Outlook) -> dict[int, list[_Claim]]:
    """By job number, in the whole cluster."""
    table, racks = new_table(Candidate, int(state.column("claims").sum())), np.arange(len(state.topology.racks))
    shutting = request._replace(exclusive=True)  # for such a job, every claim in a rack matters
    count = list_candidates(state.fleet, Sketch(state).tables, shutting, rights, LOST_WORK, racks, table)
    by_job = defaultdict(list)
    for claim in map(_Claim, *(table[field][:count].tolist() for field in _Claim._fields)):
        by_job[claim.job].append(claim)
    return by_job


def _preemption(allocation: Allocation, victims: list[_Victim]) -> Preemption:
    evicts, dropped = list[Record](), dict[str, tuple[Record, list[int]]]()
    for record, index, _, _ in sorted(victims, key=lambda one: (one.record.order, one.slice)):
        if index == WHOLE_JOB:
            evicts.append(record)
        else:
            dropped.setdefault(record.id, (record, []))[1].append(index)
    return Preemption(allocation, evicts, list(dropped.values()), sum(one.loss_gpu_s for one in victims))
