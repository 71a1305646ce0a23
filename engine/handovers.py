"""Taking nodes from a running job: the notice, its deadlines, and the moment the nodes change hands."""

from collections.abc import Iterable

import numpy as np

from rackfit.cluster.allocation import Allocation, some
from rackfit.cluster.record import Cause, Handover, Record, new_row
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.victims import Preemption


def with_nodes(
    ledger: Ledger, record: Record, held: Allocation | None, gives_up: Allocation | None, cause: Cause, by: str = ""
) -> Record:
    """The record of a job that now holds `held`, with notice to leave those of `gives_up` that it runs on."""
    state, handover, generation = ledger.state, record.handover, ledger.generation
    if record.moving:  # a step of a plan lapses when the job changes
        handover, ledger.stirred = None, True
    if gives_up and record.started_at is not None:
        leaving = gives_up.present()
        if record.awaiting:
            leaving = leaving.only(state.occupancy.owners(state.occupancy.leaving, leaving).max(axis=1) == 0)
        if len(leaving.nodes):
            leaving = some((handover.leaving, leaving)) or leaving if handover else leaving
            handover = Handover(cause, leaving, state.now + record.spec.grace_s, generation, by)
    if held:
        awaiting = state.must_wait(record.id, record.spec, held)
        started_at = state.now if record.started_at is None and not awaiting else record.started_at
        return record._replace(
            generation=generation, held=held, handover=handover, awaiting=awaiting, started_at=started_at
        )
    job_id, spec, submitted_at, order = record[:4]
    started_at = record.started_at if handover else None
    return Record(
        job_id, spec, submitted_at, order, generation, None, started_at, False, handover, record.checkpoint_at,
        None, False, (), (), record.origin, record.moved_at,
    )  # fmt: skip


def evict(ledger: Ledger, record: Record, cause: Cause) -> None:
    """Take all of a job's nodes. It queues again once it has left them."""
    record = with_nodes(ledger, record, None, record.held, cause)
    ledger.write("notice" if record.handover else "queued", [record])


def without_slices(ledger: Ledger, record: Record, slices: list[int], cause: Cause, by: str = "") -> Record:
    assert record.held
    dropped = np.zeros(len(record.held.sizes), np.bool_)
    dropped[slices] = True
    return with_nodes(ledger, record, record.held.only_slices(~dropped), record.held.only_slices(dropped), cause, by)


def _evicted(ledger: Ledger, victims: Iterable[Record], by: str) -> list[Record]:
    """`with_nodes` for jobs that lose all. A large gang has thousands, so those that simply run take a short cut."""
    now, generation, records = ledger.state.now, ledger.generation, []
    for record in victims:
        job_id, spec, submitted_at, order, _, held, started_at, awaiting, handover, checkpoint_at = record[:10]
        cause: Cause = "reclaimed" if spec.borrow else "preempted"
        if handover or awaiting or started_at is None or not held or held.has_lost:
            records.append(with_nodes(ledger, record, None, held, cause, by))
            continue
        handover = new_row(Handover, (cause, held, now + spec.grace_s, generation, by, "grace", None))
        fields = (
            job_id, spec, submitted_at, order, generation, None, started_at, False, handover, checkpoint_at,
            None, False, (), (), record.origin, record.moved_at,
        )  # fmt: skip
        records.append(new_row(Record, fields))
    return records


def give_notices(ledger: Ledger, preemption: Preemption, by: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Tell the victims. Returns the ids of those evicted and of those shrunk."""
    records = ledger.state.records
    evicted = _evicted(ledger, filter(None, map(records.__getitem__, preemption.evicts)), by)
    shrunk = [
        without_slices(ledger, record, slices, "shrunk", by)
        for number, slices in preemption.shrinks.items()
        if (record := records[number])
    ]
    if evicted or shrunk:
        ledger.write("notice", evicted + shrunk)
    return tuple([record.id for record in evicted]), tuple([record.id for record in shrunk])


def vacate(ledger: Ledger, record: Record, generation: int) -> None:
    """Any generation since the notice answers it; an older or a repeated answer does nothing."""
    handover = record.handover
    if not handover or not handover.generation <= generation <= record.generation:
        return
    held = handover.target or record.held
    started_at = record.started_at if held else None
    ledger.write(
        "vacated", [record._replace(generation=ledger.generation, held=held, handover=None, started_at=started_at)]
    )
    hand_on(ledger, [record])


def hand_on(ledger: Ledger, leavers: list[Record]) -> None:
    """Start the jobs that waited only for the nodes which `leavers` have just left."""
    state, occupancy = ledger.state, ledger.state.occupancy
    left = [record.handover.leaving for record in leavers if record.handover and record.handover.leaving]
    if not ledger.awaiting or not left:
        return
    nodes = np.concatenate([allocation.nodes for allocation in left])
    neighbours = occupancy.held[state.topology.nodes_in(occupancy.racks_of(nodes))]
    start_if_ready(ledger, state.records_of(neighbours))


def start_if_ready(ledger: Ledger, records: list[Record]) -> None:
    state = ledger.state
    ready = [
        record._replace(awaiting=False, started_at=state.now if record.started_at is None else record.started_at)
        for record in sorted(records, key=lambda record: record.order)
        if record.awaiting and not state.must_wait(record.id, record.spec, record.held)
    ]
    if ready:
        ledger.write("placed", ready)


def expire(ledger: Ledger, record: Record) -> None:
    """At its deadline a job is told to kill. If it still does not answer, its nodes are set aside."""
    state, handover = ledger.state, record.handover
    assert handover
    if handover.stage == "grace":
        told = handover._replace(stage="kill", deadline=state.now + state.settings.timing.kill_s)
        ledger.write("kill", [record._replace(handover=told)])
        return
    ledger.write("set_aside", [record._replace(handover=handover._replace(stage="set_aside"))])
    number = state.number_of[record.id]
    for waiter in sorted((state.jobs[job_id] for job_id in ledger.awaiting), key=lambda waiter: waiter.order):
        if waiter.held and number in state.awaited(waiter.id, waiter.spec, waiter.held):
            if waiter.started_at is None:
                evict(ledger, waiter, "preempted")
            else:
                ledger.damaged.add(waiter.id)
