"""Starting the steps of a plan that are ready. Each is checked against the present state as it starts."""

from collections.abc import Sequence

from msgspec.structs import replace

from rackfit.cluster.errors import quote
from rackfit.cluster.moves import inheritances
from rackfit.cluster.plan import Applying, Step, units_of
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.state import State
from rackfit.engine.events import PlanChanged
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.handovers import evict, without_slices
from rackfit.engine.ledger import Ledger
from rackfit.engine.step_endings import LEFT, End, drop, ends_of
from rackfit.engine.step_order import LOOK_AHEAD, Unfinished
from rackfit.heuristics.step_room import MayPassError
from rackfit.heuristics.steps import Effect, StepError, effects_of, saved_at

_HOUR_S = 3600


def start_ready_steps(ledger: Ledger) -> None:
    while _look_once(ledger):
        pass


def _look_once(ledger: Ledger) -> bool:
    """Go through the first pending steps until the plan changes. Returns whether it has.

    Steps that must be dropped are gathered first, since looking for those that go with them takes the whole plan.
    """
    state, applying, ends = ledger.state, ledger.state.applying, list[End]()
    assert applying
    may_start = sum(1 for _ in units_of(applying.moving)) < state.settings.planning.moves_in_flight
    if not may_start and not applying.waiting:
        return False
    earlier = Unfinished(ledger.footprints, applying.moving)
    for place, unit in units_of(applying.pending):
        if place >= LOOK_AHEAD:
            break
        is_next = earlier.jobs.isdisjoint(step.job for step in unit)  # of the steps of its jobs
        if is_next and (given_up := _given_up(state, applying, place, unit)):
            ends += given_up
            continue
        is_held_up = earlier.may_make_room_for(unit)
        # The first is tried all the same, as it can take nothing that an earlier one needs.
        if is_next and _is_due(ledger, applying, unit) and may_start and not (is_held_up and place):
            try:
                effects = effects_of(state, unit)
            except StepError as error:
                if not is_held_up and not (isinstance(error.cause, MayPassError) and earlier.jobs):
                    ends += ends_of(unit, place, [unit[error.index].job], f"stale: {error.cause}")
                    continue
            else:
                if 0 < state.settings.planning.cost_per_hour_gpu_s < sum(effect.cost for effect in effects):
                    ends += ends_of(unit, place, [step.job for step in unit], "it costs more than cost_per_hour_gpu_s")
                if ends:
                    break
                if _begin_to_wait(ledger, applying, unit):
                    return True
                if may_start := _is_within_budget(ledger, effects):
                    _start(ledger, place, unit, effects)
                    return True
        earlier.add(unit)
    drop(ledger, ends)
    return bool(ends)


def _given_up(state: State, applying: Applying, place: int, unit: Sequence[Step]) -> list[End]:
    """The ends of steps that need not be tried, or waited for any longer.

    An exchange goes on without a job that has left. And a job that had already gone for longer than the wait without
    a checkpoint is moved after it all the same: the plan has reckoned with most of that loss.
    """
    has_left = [not (record := state.jobs.get(step.job)) or not record.held for step in unit]
    if any(has_left):
        return [End(step, place + i, LEFT) for i, step in enumerate(unit) if has_left[i]]
    since, wait_s = applying.waiting.get(unit[0].job), state.settings.planning.checkpoint_wait_s
    if since is not None and since + wait_s <= state.now:
        late = [record.id for record in _unsaved(state, unit, since) if saved_at(record) > since - wait_s]
        if late:
            return ends_of(unit, place, late, "timed out waiting for a checkpoint", "timed_out")
    return []


def _unsaved(state: State, unit: Sequence[Step], since: float) -> list[Record]:
    """The jobs that can't save on notice, and have not saved from that time on."""
    records = (state.jobs[step.job] for step in unit)
    return [record for record in records if not record.spec.saves_on_notice and saved_at(record) < since]


def _is_due(ledger: Ledger, applying: Applying, unit: Sequence[Step]) -> bool:
    """False while it waits for a checkpoint, or while a job rests after an earlier step of this same plan."""
    state, limits, times = ledger.state, ledger.state.settings.planning, list[float]()
    if (since := applying.waiting.get(unit[0].job)) is not None and _unsaved(state, unit, since):
        times.append(since + limits.checkpoint_wait_s)
    for step in unit:
        moved_at = state.jobs[step.job].moved_at
        if moved_at is not None and applying.score and applying.score.started_at <= moved_at and step.slices:
            times.append(moved_at + limits.move_interval_s)
    times = [at for at in times if at > state.now]
    ledger.plan_resumes_at = min([ledger.plan_resumes_at, *times])
    return not times


def _begin_to_wait(ledger: Ledger, applying: Applying, unit: Sequence[Step]) -> bool:
    """Returns whether the steps now wait for checkpoints. They do so once."""
    state, job = ledger.state, unit[0].job
    unsaved = [quote(record.id) for record in _unsaved(state, unit, state.now)]
    if job in applying.waiting or not unsaved or not state.settings.planning.checkpoint_wait_s:
        return False
    detail = f"job {quote(job)}: waits for the next checkpoint of {', '.join(unsaved[:3])}"
    detail += f" and {len(unsaved) - 3:,} more" if len(unsaved) > 3 else ""
    ledger.commit([PlanChanged(ledger.generation, state.now, "step_waiting", detail, job=job)])
    return True


def _is_within_budget(ledger: Ledger, effects: Sequence[Effect]) -> bool:
    state, limit = ledger.state, ledger.state.settings.planning.cost_per_hour_gpu_s
    recent = [(at, paid) for at, paid in state.spent if at + _HOUR_S > state.now] if limit else []
    if recent and sum(effect.cost for effect in effects) + sum(paid for _, paid in recent) > limit:
        ledger.plan_resumes_at = min(ledger.plan_resumes_at, recent[0][0] + _HOUR_S)
        return False
    return True


def _start(ledger: Ledger, place: int, unit: Sequence[Step], effects: Sequence[Effect]) -> None:
    state, (record, _, dropped, _) = ledger.state, effects[0]
    for step, effect in zip(unit, effects, strict=True):
        started = PlanChanged(ledger.generation, state.now, "step_started", f"job {quote(step.job)}")
        ledger.commit([started._replace(job=step.job, cost=effect.cost, place=place)])
    if unit[0].moves:
        _tell_to_move(ledger, unit[0].exchange, effects)
    elif dropped:
        ledger.write("notice", [without_slices(ledger, replace(record, moved_at=state.now), dropped, "shrunk")])
    else:
        evict(ledger, record, "reclaimed")


def _tell_to_move(ledger: Ledger, exchange: int, effects: Sequence[Effect]) -> None:
    state, generation, told = ledger.state, ledger.generation, list[Record]()
    held = [effect.record.held for effect in effects if effect.record.held]
    targets = [effect.after for effect in effects if effect.after]
    inherited = inheritances(state.topology, held, targets) if exchange else [()]
    for (record, *_), target, inherits in zip(effects, targets, inherited, strict=True):
        handover = Handover(
            cause="plan",
            deadline=state.now + max(state.settings.planning.step_timeout_s, record.spec.grace_s),
            generation=generation,
            target=target,
            exchange=exchange,
            inherits=inherits,
        )
        told.append(replace(record, generation=generation, handover=handover, moved_at=state.now))
    ledger.write("notice", told)
    for old, target in zip(held, targets, strict=True):
        give_up_if_taken(ledger, target.nodes[old.differing(target)])
