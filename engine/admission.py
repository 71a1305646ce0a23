"""Deciding where a job starts, and starting it: on free room, as a guest on gathered room, or by preempting."""

from collections.abc import Sequence
from typing import NamedTuple

from rackfit.cluster.allocation import Allocation, joined
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Record
from rackfit.cluster.room import PLANS, QUEUE, Room
from rackfit.engine.gathering import give_up_if_taken, head_before, intrudes, missing_gathering
from rackfit.engine.handovers import give_notices, with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.waiters import visit_s
from rackfit.heuristics.ask import ask_of, rooms_of
from rackfit.heuristics.extend import ask_beside, most_slices, place_near, rooms_beside
from rackfit.heuristics.place import pack, place_best
from rackfit.heuristics.victims import Preemption, preempt_for


class Decision(NamedTuple):
    allocation: Allocation
    guest: bool = False
    preemption: Preemption | None = None


def heeds_of(ledger: Ledger, job_id: str, spec: Spec) -> int:
    """Whose claims the job must heed. If they include the head of the queue's, its room is gathered first."""
    if not ledger.waiters.ids or not (head := head_before(ledger, job_id, spec)):
        return PLANS
    if gathering := missing_gathering(ledger.state, head):
        ledger.gather(gathering)
    return QUEUE


def decide(ledger: Ledger, spec: Spec, heeds: int, *, head: bool = False) -> Decision | None:
    state = ledger.state
    rooms = rooms_of(state, spec, heeds)
    if allocation := largest(rooms, spec):
        return Decision(allocation)
    may_visit = heeds == QUEUE and state.gathering and visit_s(spec) <= max(state.gathering.until - state.now, 0)
    if may_visit and (allocation := largest(rooms_of(state, spec, PLANS), spec)):
        return Decision(allocation, guest=True)
    found = preempt_for(state, spec, spec.min_nodes, rooms, ask_of(spec, spec.min_nodes), head=head)
    return Decision(found.allocation, preemption=found) if found else None


def largest(rooms: list[Room], spec: Spec) -> Allocation | None:
    ask = ask_of(spec, spec.nodes)
    if spec.elastic:
        ask = ask._replace(slices=most_slices(rooms, ask))
    return place_best(rooms, ask) if ask.nodes >= spec.min_nodes else None


def start(ledger: Ledger, record: Record, decision: Decision, heeds: int) -> Record:
    """`record` holds no nodes yet."""
    state, held = ledger.state, decision.allocation
    job_id, spec, submitted_at, order = record[:4]
    awaiting = False
    victims: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    if decision.preemption:
        victims = give_notices(ledger, decision.preemption, job_id)
        awaiting = state.must_wait(job_id, spec, held)
    started_at, checkpoint_at = None if awaiting else state.now, None if record.checkpoint_at is None else state.now
    record = Record(
        job_id, spec, submitted_at, order, ledger.generation, held, started_at, awaiting, None, checkpoint_at, None,
        decision.guest, *victims, record.origin, record.moved_at,
    )  # fmt: skip
    ledger.write("preempting" if awaiting else "placed", [record])
    if state.gathering and (state.gathering.job == job_id or (heeds != QUEUE and intrudes(state, held.nodes))):
        ledger.gather(None)
    return record


def packs_with(spec: Spec, other: Spec) -> bool:
    """Whether both are jobs on a part of one node which see the same room."""
    return spec is other or _packing(spec) == _packing(other)


def _packing(spec: Spec) -> tuple[object, ...]:
    return (
        spec.nodes, spec.gpus_per_node, spec.gpu_type, spec.selector, spec.exclude, spec.exclusive, spec.borrow,
        spec.slice_level, spec.priority,
    )  # fmt: skip


def start_packed(ledger: Ledger, jobs: Sequence[tuple[str, Spec]]) -> list[Record]:
    """Start as many as fit on free room of some new jobs that pack together, as `start` would one by one."""
    state, spec = ledger.state, jobs[0][1]
    if spec.nodes > 1 or not spec.gpus_per_node or spec.exclusive or spec.slice_level != state.topology.rack_level:
        return []
    if ledger.waiters.ids and (state.settings.quota_gpus or not head_before(ledger, "", spec)):
        return []
    heeds, started, now = heeds_of(ledger, "", spec), list[Record](), state.now
    while len(started) < len(jobs):
        rooms = rooms_of(state, spec, heeds)
        places = pack(rooms[0], len(jobs) - len(started)) if len(rooms) == 1 else None
        if places is None:
            break
        assert places.gpus is not None
        order, generation = ledger.last_order + 1, ledger.generation
        rows = zip(jobs[len(started) :], places.nodes[:, None], places.gpus[:, None], strict=False)
        records = [
            Record(job_id, own, now, order + i, generation + i, Allocation(node, (1,), gpus), now)
            for i, ((job_id, own), node, gpus) in enumerate(rows)
        ]
        ledger.last_order += len(records)
        ledger.write("placed", records)
        started += records
    return started


def grow(ledger: Ledger, record: Record, spec: Spec, *, all_or_none: bool = False) -> bool:
    """Add as many slices as fit on free room, towards `spec.nodes`. Those it has stay as they are."""
    state, held = ledger.state, record.held
    assert held
    ask = ask_beside(state, spec, held, (spec.nodes - len(held.nodes)) // spec.slice, spec.slice)
    if not ask.slices or not most_slices(rooms_beside(state, spec, held, PLANS), ask):
        return False
    rooms = rooms_beside(state, spec, held, heeds_of(ledger, record.id, spec))
    slices = most_slices(rooms, ask)
    if not slices or (all_or_none and slices < ask.slices):
        return False
    more = place_near(rooms, ask._replace(slices=slices), held.present().nodes)
    assert more
    ledger.write("grown", [with_nodes(ledger, record._replace(spec=spec), joined([held, more]), None, "resized")])
    if rooms[0].access.heeds != QUEUE:
        give_up_if_taken(ledger, more.nodes)
    return True
