"""A plan's wishes, and the one goal that they make together."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from rackfit.cluster.capacity import capacity_of, plain_request
from rackfit.cluster.job import Spec
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.heuristics.defrag.goal import Footprint, Goal, Part, Want
from rackfit.heuristics.defrag.needs import ANY_POD, Needs
from rackfit.heuristics.defrag.solution import Solution
from rackfit.solver.newcomers import has_exact_wants, wants_of

_MOST_SLOTS_OUTWEIGHED = 1000  # by one job. More would strain the solver's arithmetic.
# A rack to drain is wanted as if by an exclusive job of one node.
_EMPTY_RACK = Needs(ANY_POD, takes_spares=True, can_wait=True, alone=True, alone_nodes=1)


@dataclass(frozen=True, kw_only=True)
class Wishes:
    size: int  # of a slot
    slots: int = 0  # besides the room for `jobs`
    most_slots: bool = False
    jobs: Mapping[str, Spec] = field(default_factory=dict)  # to make room for, the most pressing first
    gains_gpu_s: Mapping[str, float] = field(default_factory=dict)  # the greedy planner pays no more for one of those
    empty_drained: bool = False
    drain_racks: int = 0
    clear_by: float = -math.inf  # no job may be where a reservation would evict it by then
    budget_gpu_s: float = math.inf

    @property
    def count(self) -> int:
        return len(self.jobs) + bool(self.slots) + self.empty_drained + bool(self.drain_racks)


def slot_want(state: State, size: int, times: int, gpu_type: str | None = None, racks: range | None = None) -> Want:
    """By default of any one type, and anywhere."""
    topology, closed = state.topology, state.calendar.begun(state.now)
    types = topology.gpu_types if gpu_type is None else [gpu_type]
    needs = (Needs(ANY_POD._replace(gpu_type=name), bookings=closed, can_wait=True) for name in types)
    racks = range(len(topology.racks)) if racks is None else racks
    return Want(tuple(Footprint((Part(one, size, 1),), -1, racks) for one in needs), times)


class JointGoal:
    """If not all can be had: drained nodes and racks weigh most, each job more than the next, and slots least."""

    def __init__(self, state: State, wishes: Wishes) -> None:
        most = state.topology.size // wishes.size
        slots = most if wishes.most_slots else min(wishes.slots, most)
        slots -= _slots_on_second_types(state, wishes.size) if slots else 0
        # These get room of their own only if they turn out not to fit in what is left.
        self.afterthoughts = {job_id for job_id, spec in wishes.jobs.items() if _is_afterthought(spec, wishes)}
        self.is_exact = all(has_exact_wants(state, spec) for spec in wishes.jobs.values())
        runs = list(_runs_of_like_jobs(wishes, self.afterthoughts))
        unit = min(max(slots, 0), _MOST_SLOTS_OUTWEIGHED) + 1  # more than all the slots, which weigh 1 each
        heaviest = unit * (len(runs) + 1)

        wants: list[Want] = []
        self._drains = bool(wishes.drain_racks)
        if self._drains:
            anywhere = range(len(state.topology.racks))
            rack = Part(_EMPTY_RACK._replace(bookings=len(state.calendar.bookings)), 1, 1)  # none that is reserved
            wants.append(Want((Footprint((rack,), -1, anywhere),), wishes.drain_racks, heaviest))
        self._runs: list[tuple[list[str], dict[int, int]]] = []  # with the times that one job needs each want
        for turn, ids in enumerate(runs):
            own, gain = wants_of(state, wishes.jobs[ids[0]]), wishes.gains_gpu_s.get(ids[0], math.inf)
            self._runs.append((ids, {number: want.times for number, want in enumerate(own, len(wants))}))
            wants += [Want(want.ways, want.times * len(ids), unit * (len(runs) - turn), gain) for want in own]
        if slots > 0:
            wants.append(slot_want(state, wishes.size, slots))
        self.goal = Goal(
            wants=wants,
            off_drained=wishes.empty_drained,
            off_reserved_by=wishes.clear_by,
            stuck_weight=heaviest,
            budget_gpu_s=wishes.budget_gpu_s,
        )

    def jobs_with_room(self, solution: Solution) -> set[str]:
        found = set(self.afterthoughts)
        for ids, times in self._runs:
            found.update(ids[: min((solution.granted[want] // one for want, one in times.items()), default=len(ids))])
        return found

    def jobs_with_part_of_it(self, solution: Solution) -> set[str]:
        """Room is wasted on those that have some of their wants met, and not all."""
        found = set()
        for ids, times in self._runs:
            met = [solution.granted[want] / one for want, one in times.items()]
            found.update(ids[math.floor(min(met, default=0)) : math.ceil(max(met, default=0))])
        return found

    def emptied_racks(self, solution: Solution) -> list[int]:
        seats = (grant.seats[0] for grant in solution.grants.values() if self._drains and grant.want == 0)
        return sorted(solution.problem.bins.all[seat.bin].rack for seat in seats)


def _is_afterthought(spec: Spec, wishes: Wishes) -> bool:
    """A job that shares nodes may need no free one. One that must be beside another newcomer has no place yet."""
    return bool((spec.gpus_per_node and not spec.roles) or (spec.beside and spec.beside.job in wishes.jobs))


def _runs_of_like_jobs(wishes: Wishes, but: set[str]) -> Iterator[list[str]]:
    ids = (job_id for job_id in wishes.jobs if job_id not in but)
    for _, run in groupby(ids, lambda job_id: (wishes.jobs[job_id], wishes.gains_gpu_s.get(job_id))):
        yield list(run)


def _slots_on_second_types(state: State, size: int) -> int:
    """In a rack of mixed GPU types, a goal counts the slots of one type. These are the free ones that it misses."""
    if len(types := state.topology.gpu_types) < 2:
        return 0
    slots = slots_by_rack(state, size)
    of_best_type = np.max([capacity_of(state, plain_request(state, one)).open // size for one in types], axis=0)
    return int((slots - np.minimum(slots, of_best_type)).sum())
