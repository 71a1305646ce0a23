"""Trying a solution on a scratch cluster, to see what it really achieves.

The model only counts nodes. Here the steps meet the same check as on a server, and the newcomers the same placer. If
that placer uses the room in another way than the model did, and leaves a job out, more moves are added for it.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from rackfit.cluster import InputError
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import NO_NODES, Int64s
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import DRAINED
from rackfit.cluster.plan import Plan
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.heuristics.defrag.goal import Goal, Rules
from rackfit.heuristics.defrag.greedy import greedy
from rackfit.heuristics.defrag.ordering import Ordered, in_order
from rackfit.heuristics.defrag.problem import Problem
from rackfit.heuristics.steps import rehearse
from rackfit.solver.draft import Draft
from rackfit.solver.goals import JointGoal, Wishes
from rackfit.solver.newcomers import place_in_order, wants_of

_REPAIRS_FOR_A_JOB = 2


class Missed(NamedTuple):
    """The parts of the wishes that a plan leaves unmet."""

    on_drained: list[str]
    on_reserved: list[str]
    racks: int
    jobs: list[str]
    slots: int

    @property
    def counts(self) -> tuple[int, int, int, int]:
        return len(self.on_drained) + len(self.on_reserved), self.racks, len(self.jobs), self.slots


class Tried(NamedTuple):
    plan: Plan  # with no bound or reason yet
    missed: Missed
    first_cost: float  # of the solution's own steps
    wasted_on: set[str]  # newcomers for which it made room in vain


class RefusedStepError(Exception):
    """The model allowed moves of these jobs that can't be made."""

    def __init__(self, job_ids: list[str]) -> None:
        super().__init__(job_ids)
        self.job_ids = job_ids


def try_out(empty: Draft, wishes: Wishes, joint: JointGoal, ordered: Ordered) -> Tried:
    problem, draft = ordered.solution.problem, empty.plus(ordered)
    start, first_cost, emptied = problem.state, draft.cost, joint.emptied_racks(ordered.solution)
    with_room, placed, slots = joint.jobs_with_room(ordered.solution), dict[str, Allocation](), None
    drained = start.topology.nodes_in(np.array(emptied, np.int64))
    if wishes.jobs or emptied:
        draft, placed, slots = _let_in(draft, wishes, with_room, drained, problem.rules)
    if draft.cost > first_cost or not (problem.pieces.is_exact and problem.bins.is_exact):
        _check(empty, draft, problem.rules)  # an exact model has all the rules that this checks
    if in_the_way := _left_on(drained, start, draft):  # the model keeps no room for pods without GPUs
        raise RefusedStepError(in_the_way)

    taken = {rack for held in placed.values() for rack in start.topology.racks_of(held.nodes).tolist()}
    plan = dataclasses.replace(draft, keeps=draft.keeps.union(taken, emptied)).plan(start)
    plan = dataclasses.replace(plan, for_jobs=list(placed), empties=[start.topology.racks[r].path for r in emptied])
    missed = Missed(
        on_drained=_left_on((start.health & DRAINED).nonzero()[0], start, draft) if wishes.empty_drained else [],
        on_reserved=[problem.pieces.records[job].id for job in ordered.solution.stuck if wishes.clear_by > start.now],
        racks=wishes.drain_racks - len(emptied),
        jobs=[job_id for job_id in wishes.jobs if job_id not in placed],
        slots=max(wishes.slots - (plan.slots_after_waiting if slots is None else slots), 0),
    )
    given_room = (with_room - joint.afterthoughts) | joint.jobs_with_part_of_it(ordered.solution)
    wasted_on = given_room - placed.keys()
    return Tried(plan, missed, first_cost, wasted_on if plan.steps else set())


def _check(empty: Draft, draft: Draft, rules: Rules) -> None:
    try:
        if draft.steps:
            rehearse(empty.state(), Plan(steps=draft.steps), assume_movable=rules.assume_movable)
    except InputError as error:
        _, index, *_ = error.at
        raise RefusedStepError([draft.steps[int(index)].job]) from error


def _left_on(nodes: Int64s, start: State, draft: Draft) -> list[str]:
    """The jobs that are on any of them after the steps, but for those that are waited for."""
    if not len(nodes):
        return []
    is_one, waited = np.isin(np.arange(len(start.health)), nodes), set(draft.waits_for)
    records = ({record.id: record for record in start.jobs_on(nodes)} | draft.changed).values()
    return [r.id for r in records if r.held and r.id not in waited and is_one[r.held.present().nodes].any()]


def _let_in(
    draft: Draft, wishes: Wishes, with_room: set[str], drained: Int64s, rules: Rules
) -> tuple[Draft, dict[str, Allocation], int]:
    """The draft with any repairs, where the newcomers land after it, and the slots that they leave."""
    hopeful = {job_id: spec for job_id, spec in wishes.jobs.items() if job_id in with_room}
    repairs = dict.fromkeys(hopeful, _REPAIRS_FOR_A_JOB)
    state, placed = _scratch(draft, drained), dict[str, Allocation]()
    while True:
        placed |= place_in_order(state, {job_id: spec for job_id, spec in hopeful.items() if job_id not in placed})
        if len(placed) == len(hopeful):
            break
        job_id = list(hopeful)[len(placed)]
        repairs[job_id] -= 1
        budget = wishes.budget_gpu_s - draft.cost
        if repairs[job_id] >= 0 and (more := _repair(state, hopeful[job_id], draft, set(placed), rules, budget)):
            draft = draft.plus(more)
            state, placed = _scratch(draft, drained), {}
        else:
            del hopeful[job_id]
    for job_id in (job_id for job_id in wishes.jobs if job_id not in with_room):
        placed |= place_in_order(state, {job_id: wishes.jobs[job_id]})
    return draft, placed, int(slots_by_rack(state, wishes.size).sum())


def _scratch(draft: Draft, drained: Int64s) -> State:
    """Once the plan is over, and the racks that it empties have been drained."""
    state = draft.state()
    state.remove(draft.waits_for)
    state.set_health(drained, state.health[drained] | DRAINED, {})
    return state


def _repair(state: State, spec: Spec, draft: Draft, placed: set[str], rules: Rules, budget: float) -> Ordered | None:
    """Greedy moves that make room for one more newcomer. None goes where a job has yet to end."""
    waited = [record.held.nodes for record in draft.cluster.records if record.held and record.id in draft.waits_for]
    closed = np.concatenate([NO_NODES, *waited])
    closed = state.topology.nodes_in(state.topology.racks_of(closed))  # nor beside it, as the spare rule may forbid
    rules = dataclasses.replace(rules, pinned={*rules.pinned, *draft.changed, *placed}, closed=closed)
    found = in_order(greedy(Problem(state, Goal(wants=wants_of(state, spec), budget_gpu_s=budget), rules)))
    return found if found.units and not found.solution.short else None
