"""Whether a step of a plan can start in the present state. The planner only proposes; this decides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.new_input import check_exchanges
from rackfit.cluster.plan import Plan, Step, units_of
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics import step_reading
from rackfit.heuristics.step_room import Move, Moves


def saved_at(record: Record) -> float:
    """When the job last had no work to lose."""
    return max(record.started_at or 0.0, record.checkpoint_at or 0.0)


def move_cost(state: State, record: Record) -> float:
    """In GPU-seconds. It is also the cost of evicting a borrower."""
    lost_s = record.spec.restart_s
    if not record.spec.saves_on_notice and record.started_at is not None:
        lost_s += max(state.now - saved_at(record), 0.0)
    return state.held_gpus(record) * lost_s


def shrink_cost(state: State, record: Record, dropped_gpus: int) -> float:
    return move_cost(state, record) + dropped_gpus * state.settings.timing.regrow_s


def why_it_stays(state: State, record: Record, *, assume_movable: bool = False) -> str:
    """Empty if a plan may move the job now."""
    if not record.spec.movable and not assume_movable:
        return "it is not movable"
    if record.moved_at is not None and state.now < record.moved_at + state.settings.planning.move_interval_s:
        cause = f"it was told to move {state.now - record.moved_at:,.0f} s ago, which is under move_interval_s"
        return _why_it_is_left_alone(state, record) or cause
    limit = state.settings.planning.cost_per_hour_gpu_s
    if limit and move_cost(state, record) > limit:
        return _why_it_is_left_alone(state, record) or "moving it costs more than cost_per_hour_gpu_s"
    return _why_it_is_left_alone(state, record)


def why_it_is_not_evicted(state: State, record: Record) -> str:
    """Empty if a plan may evict the job now."""
    return _why_it_is_left_alone(state, record) if record.spec.borrow else "it is no borrower, so no plan evicts it"


def why_it_does_not_shrink(state: State, record: Record, *, assume_movable: bool = False) -> str:
    """Empty if a plan may take some of the job's slices now."""
    if cause := why_it_stays(state, record, assume_movable=assume_movable):
        return cause
    if not record.spec.preemptible:
        return "it is not preemptible"
    return "" if record.held and len(record.held.nodes) > record.spec.min_nodes else "it is at its least size"


def _why_it_is_left_alone(state: State, record: Record) -> str:
    if beside := state.beside.get(record.id):
        return f"job {quote(min(beside))} must be beside it"
    if record.status != "placed" or (record.held and record.held.has_lost):
        return f"it is {record.status}"
    return ""


class Effect(NamedTuple):
    """What a step does to its job."""

    record: Record  # as it is before
    after: Allocation | None  # None if it is evicted
    dropped: list[int]  # the slices that it loses, if it shrinks
    cost: float


class StepError(Exception):
    """The step at `index` of its unit can't start now."""

    def __init__(self, index: int, cause: InputError) -> None:
        super().__init__(index, cause)
        self.index, self.cause = index, cause


def effects_of(state: State, unit: Sequence[Step], *, assume_movable: bool = False) -> list[Effect]:
    """For one step, or all those of an exchange. Raises StepError unless they can start now."""
    effects: list[Effect] = []
    checked = 0
    try:
        for step in unit:
            effects.append(_effect_of(state, step, assume_movable))
    except InputError as error:
        raise StepError(len(effects), error) from None
    moves = [Move(one, one.held, after) for one, after, dropped, _ in effects if one.held and after and not dropped]
    together = Moves(state, moves)
    try:
        for move in moves:
            together.check(move)
            checked += 1
    except InputError as error:
        raise StepError(checked, error) from None
    return effects


def _effect_of(state: State, step: Step, assume_movable: bool) -> Effect:
    topology, record = state.topology, state.jobs.get(step.job)
    if record is None:
        raise InputError("there is no such job")
    if step.moves:
        cause = why_it_stays(state, record, assume_movable=assume_movable)
    elif step.slices:
        cause = why_it_does_not_shrink(state, record, assume_movable=assume_movable)
    else:
        cause = why_it_is_not_evicted(state, record)
    if cause:
        raise InputError(cause)
    held = record.held
    assert held
    step_reading.check_before(topology, held, step)
    if step.moves:
        return Effect(record, step_reading.moved(topology, record.spec, held, step), [], move_cost(state, record))
    if not step.slices:
        return Effect(record, None, [], move_cost(state, record))
    dropped = step_reading.dropped_slices(topology, record.spec, held, step)
    kept = held.only_slices(~np.isin(np.arange(len(held.sizes)), dropped))
    return Effect(record, kept, dropped, shrink_cost(state, record, state.held_gpus(record) - kept.gpu_count(topology)))


def rehearse(state: State, plan: Plan, *, assume_movable: bool = False) -> None:
    """Carry out the plan on a scratch state, or raise InputError that names the first step which can't be."""
    check_exchanges(plan.steps)
    for i, path in enumerate(plan.empties):
        if state.topology.rack_at(path) is None:
            raise InputError(f"empties[{i}]: there is no rack {quote('/'.join(path))}", "empties", i)
    for start, unit in units_of(plan.steps):
        try:
            effects = effects_of(state, unit, assume_movable=assume_movable)
        except StepError as error:
            index = start + error.index
            with inside(f"step {index} (job {quote(plan.steps[index].job)})", "steps", index):
                raise error.cause from None
        state.revision += len(unit)
        state.put([_afterwards(effect, state.revision) for effect in effects])


def _afterwards(effect: Effect, generation: int) -> Record:
    record = replace(effect.record, held=effect.after, generation=generation)
    return record if effect.after else replace(record, started_at=None, backfilled=False, preempts=(), shrinks=())
