"""How the steps of a plan end: done, called off, or dropped along with others. Each is counted once, as it ends."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rackfit.cluster import hostlist
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.errors import quote
from rackfit.cluster.plan import Step, StepEnding, units_of
from rackfit.cluster.racks import Path
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.engine import pools
from rackfit.engine.answers import names_of
from rackfit.engine.events import UNDER_WAY, PlanChanged
from rackfit.engine.handovers import with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.step_order import lost_with

LEFT = "it has left its nodes already"


class End(NamedTuple):
    step: Step
    place: int  # among the pending steps, or UNDER_WAY
    why: str
    ending: StepEnding = "dropped"


def ends_of(
    unit: Sequence[Step], place: int, blamed: Sequence[str], why: str, ending: StepEnding = "dropped"
) -> list[End]:
    """For steps that stop together, of which those of the `blamed` jobs can't happen."""
    others = f"its exchange is off because of {quote(blamed[0])}"
    places = [UNDER_WAY] * len(unit) if place == UNDER_WAY else range(place, place + len(unit))
    return [
        End(step, at, why, ending) if step.job in blamed else End(step, at, others)
        for step, at in zip(unit, places, strict=True)
    ]


def drop(ledger: Ledger, ends: Sequence[End]) -> None:
    """With them go the steps that can't happen without them, or are of no use."""
    _write(ledger, ends)
    applying, failed = ledger.state.applying, [end.step for end in ends if end.why != LEFT]
    if applying and failed:
        lost = [
            End(
                applying.pending[place],
                place,
                f"{'impossible' if must else 'of no use'} without the move of {quote(job)}",
            )
            for place, job, must in lost_with(ledger.state, ledger.footprints, failed, applying.pending)
        ]
        _write(ledger, lost)


def _write(ledger: Ledger, ends: Sequence[End]) -> None:
    state, gone = ledger.state, 0
    for step, place, why, ending in sorted(ends, key=lambda end: end.place):
        event = PlanChanged(
            ledger.generation,
            state.now,
            "step_ended",
            f"job {quote(step.job)}: {why}",
            job=step.job,
            place=place if place == UNDER_WAY else place - gone,
            ending=ending,
            opened=_opened_by(ledger, step) if ending == "moved" or why == LEFT else (),
        )
        ledger.commit([event])
        gone += place != UNDER_WAY


def _opened_by(ledger: Ledger, step: Step) -> tuple[tuple[Path, int], ...]:
    """The slots of each rack that the end of the step opens to the queue, and of any such that it has entered."""
    state, topology = ledger.state, ledger.state.topology
    assert state.applying
    if not (score := state.applying.score):
        return ()
    opened, clears = state.applying.opened, list(map(tuple, step.clears))
    paths = [path for path in clears if state.plan_holds.needs[path] == clears.count(path)]
    paths += opened.keys() & {topology.racks[rack].path for rack in ledger.footprints.of(step).enters}
    racks = {path: rack for path in sorted(paths) if (rack := topology.rack_at(path)) is not None}
    if not racks:
        return ()
    slots = slots_by_rack(state, score.slice)
    return tuple((path, slots.item(rack)) for path, rack in racks.items() if slots[rack] or path in opened)


def withdraw(ledger: Ledger, records: Sequence[Record]) -> None:
    """The notices of steps that move these jobs. One that has vacated is placed again, on its old nodes."""
    if told := [record for record in records if record.status == "vacating"]:
        ledger.write("updated", [with_nodes(ledger, record, record.held, None, "plan") for record in told])
    if stopped := [record for record in records if record.status != "vacating"]:
        ledger.write("placed", [with_nodes(ledger, record, record.held, None, "plan") for record in stopped])


def call_off(ledger: Ledger, job_id: str, why: str, ending: StepEnding = "dropped") -> None:
    """If a step is moving the job, it stays where it is, and so do the others of its exchange."""
    state = ledger.state
    if job_id not in ledger.moving:
        return
    for _, unit in units_of(state.applying.moving if state.applying else ()):
        if any(step.job == job_id for step in unit):
            _call_off_unit(ledger, unit, job_id, why, ending)
            return
    withdraw(ledger, [state.jobs[job_id]])


def _call_off_unit(ledger: Ledger, unit: Sequence[Step], blamed: str, why: str, ending: StepEnding = "dropped") -> None:
    withdraw(ledger, [ledger.state.jobs[step.job] for step in unit if step.job in ledger.moving])
    drop(ledger, ends_of(unit, UNDER_WAY, [blamed], why, ending))


def call_off_steps_on(ledger: Ledger, nodes: Int64s, why: str) -> None:
    for record in ledger.state.jobs_on(nodes) if ledger.moving else ():
        call_off(ledger, record.id, why)


def review(ledger: Ledger, unit: Sequence[Step]) -> None:
    """End steps that are under way, if their jobs have answered or changed."""
    state, step = ledger.state, unit[0]
    record = state.jobs.get(step.job)
    if not step.moves:
        _review_notice(ledger, step, record)
    elif not step.exchange and record and not record.moving and _is_at(state, record, step):
        _write(ledger, [End(step, UNDER_WAY, "done", "moved")])
    elif lapsed := next(((one.job, why) for one in unit if (why := _why_it_lapses(state, one.job))), None):
        _call_off_unit(ledger, unit, *lapsed)
    elif all(state.jobs[one.job].status == "preempting" for one in unit):
        _change_over(ledger, [state.jobs[one.job] for one in unit])
        _write(ledger, [End(one, UNDER_WAY, "done", "moved") for one in unit])


def _review_notice(ledger: Ledger, step: Step, record: Record | None) -> None:
    """That of an eviction or a shrink, which can't be declined or withdrawn. A release answers it too."""
    if not record or not record.handover:
        _write(ledger, [End(step, UNDER_WAY, "done", "moved")])
    elif record.handover.stage == "set_aside":
        drop(ledger, [End(step, UNDER_WAY, "timed out", "timed_out")])


def _why_it_lapses(state: State, job_id: str) -> str:
    record = state.jobs.get(job_id)
    if not record or not record.held:
        return LEFT
    if not record.moving:
        return "it changed meanwhile"
    return f"job {quote(min(beside))} must be beside it" if (beside := state.beside.get(job_id)) else ""


def _is_at(state: State, record: Record, step: Step) -> bool:
    held = record.held
    is_there = held and names_of(state.topology, held.nodes) == hostlist.expand(step.slices)
    return bool(held and is_there and held.gpu_lists() == list(map(list, step.gpu_indices)))


def _change_over(ledger: Ledger, members: Sequence[Record]) -> None:
    """In one batch, as no order of them need be a valid state."""
    targets = [record.handover.target if record.handover else None for record in members]
    for record, target in zip(members, targets, strict=True):
        if target and not record.spec.borrow:  # a standby may have been chosen where a borrower of the exchange ran
            pools.give_up(ledger, target.with_gpus().nodes)
    ledger.write(
        "placed",
        [
            replace(record, generation=ledger.generation, held=target, handover=None)
            for record, target in zip(members, targets, strict=True)
        ],
    )
