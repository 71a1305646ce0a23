"""Taking nodes from a running job: the notice, its deadlines, and the moment the nodes change hands."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import Allocation, joined
from rackfit.cluster.closures import deadline_for
from rackfit.cluster.record import Cause, Handover, Record
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.roles.evicting import Victims
from rackfit.heuristics.victims import Preemption


def running_on(ledger: Ledger, record: Record, nodes: Allocation | None) -> Allocation | None:
    """Those of some of a job's nodes that it may have processes on: not lost, nor only promised. None if none is."""
    if nodes is None or record.started_at is None:
        return None
    nodes = nodes.present()
    if record.awaiting:
        nodes = nodes.only(~ledger.state.blockers(record.id, record.spec, nodes).promised)
    return nodes if len(nodes.nodes) else None


def may_have_to_wait(ledger: Ledger, record: Record, held: Allocation, was_promised: bool) -> bool:
    """Whether resources are promised can't be seen until the claims are written. `review_resource_waits` sees to it."""
    return (was_promised and record.spec.takes_resources) or ledger.state.must_wait(record.id, record.spec, held)


def with_nodes(
    ledger: Ledger, record: Record, held: Allocation | None, leaving: Allocation | None, cause: Cause, by: str = ""
) -> Record:
    """The record of a job that now holds `held`, and has notice to leave `leaving` as well as any earlier nodes.

    A new notice replaces an unanswered one, and its grace starts afresh: the job could not have known of these nodes.
    """
    state, handover = ledger.state, record.handover
    generation = state.revision + 1
    if handover and handover.target:  # a step of a plan lapses when the job changes
        handover = None
    if leaving:
        if handover and (earlier := handover.leaving):
            if earlier.gpus is not None:  # a removed role may have had more GPUs than any that is left
                leaving = leaving.with_columns(earlier.gpus.shape[1])
            leaving = joined([earlier, leaving])
        deadline = deadline_for(state, record.spec, leaving.nodes)
        removed = handover.removed_roles if handover else ()
        handover = Handover(
            cause=cause, leaving=leaving, deadline=deadline, generation=generation, by=by, removed_roles=removed
        )
    if held:
        awaiting = may_have_to_wait(ledger, record, held, record.awaiting)
        started_at = state.now if record.started_at is None and not awaiting else record.started_at
        return replace(
            record, generation=generation, held=held, handover=handover, awaiting=awaiting, started_at=started_at
        )
    return replace(
        record,
        generation=generation,
        held=None,
        handover=handover,
        awaiting=False,
        started_at=record.started_at if handover else None,
        degraded_until=None,
        backfilled=False,
        preempts=(),
        shrinks=(),
    )


def evict(ledger: Ledger, record: Record, cause: Cause) -> None:
    """Take all of a job's nodes. It queues again once it has left them."""
    record = without_nodes(ledger, record, cause)
    ledger.write("notice" if record.handover else "queued", [record])


def without_nodes(ledger: Ledger, record: Record, cause: Cause) -> Record:
    if cause in ("degraded", "reserved") and record.held and record.started_at is not None:
        record = replace(record, evicted_from=ledger.state.topology.hostlist(np.unique(record.held.present().nodes)))
    return with_nodes(ledger, record, None, running_on(ledger, record, record.held), cause)


def without_slices(ledger: Ledger, record: Record, slices: list[int], cause: Cause, by: str = "") -> Record:
    assert record.held
    dropped = np.zeros(len(record.held.sizes), np.bool_)
    dropped[slices] = True
    leaving = running_on(ledger, record, record.held.only_slices(dropped))
    return with_nodes(ledger, record, record.held.only_slices(~dropped), leaving, cause, by)


def with_notices(ledger: Ledger, preemption: Preemption | Victims, by: str) -> list[Record]:
    """The victims' records once they have been told."""
    evicted = [
        with_nodes(
            ledger, one, None, running_on(ledger, one, one.held), "reclaimed" if one.spec.borrow else "preempted", by
        )
        for one in preemption.evicts
    ]
    return evicted + [without_slices(ledger, record, slices, "shrunk", by) for record, slices in preemption.shrinks]


def give_notices(ledger: Ledger, preemption: Preemption | Victims, by: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Tell the victims, in one batch. Returns the ids of those evicted and of those shrunk."""
    if records := with_notices(ledger, preemption, by):
        ledger.write("notice", records)
    return tuple([one.id for one in preemption.evicts]), tuple([one.id for one, _ in preemption.shrinks])


def vacate(ledger: Ledger, record: Record, generation: int) -> None:
    """Any generation since the notice answers it; an older or a repeated answer does nothing."""
    handover = record.handover
    if not handover or not record.is_answered_by(generation):
        return
    if handover.exchange:  # the plan places its members, once all have answered
        ledger.write(
            "vacated", [replace(record, generation=ledger.generation, handover=replace(handover, answered=True))]
        )
        return
    held = handover.target or record.held
    started_at = record.started_at if held else None
    ledger.write(
        "vacated", [replace(record, generation=ledger.generation, held=held, handover=None, started_at=started_at)]
    )
    hand_on(ledger, [record.id])


def hand_on(ledger: Ledger, leavers: Iterable[str]) -> None:
    """Start the jobs that waited only for these, which have just left."""
    if ledger.promises.waiters:
        start_if_ready(ledger, [waiter for leaver in leavers for waiter in ledger.promises.has_left(leaver)])


def start_if_ready(ledger: Ledger, ids: Iterable[str]) -> None:
    state, ready = ledger.state, []
    for record in sorted(map(state.jobs.__getitem__, ids), key=lambda record: record.order):
        ledger.promises.note(record)
        if record.awaiting and not ledger.promises.blockers[record.id]:
            started_at = state.now if record.started_at is None else record.started_at
            ready.append(replace(record, awaiting=False, started_at=started_at))
    if ready:
        ledger.write("placed", ready)


def review_resource_waits(ledger: Ledger) -> None:
    """A wait for resources depends on all that the node has and runs, and not only on those who were told to leave."""
    state, waiters = ledger.state, ledger.promises.for_resources
    start_if_ready(ledger, list(waiters))
    for waiter in sorted(map(state.jobs.__getitem__, waiters), key=lambda waiter: waiter.order):
        if waiter.degraded_until is None and _waits_for_ever(ledger, waiter):
            _give_up_waiting(ledger, waiter)


def _waits_for_ever(ledger: Ledger, waiter: Record) -> bool:
    return bool(waiter.held and ledger.state.blockers(waiter.id, waiter.spec, waiter.held).never_coming.any())


def _give_up_waiting(ledger: Ledger, waiter: Record) -> None:
    if waiter.started_at is None:
        evict(ledger, waiter, "preempted")
    else:
        ledger.damaged.add(waiter.id)
        ledger.needs_pass = True


def expire(ledger: Ledger, record: Record) -> None:
    """At its deadline a job is told to kill. If it still does not answer, its nodes are set aside.

    It then keeps them until it does answer. Those who were promised them start afresh, or count them as failed.
    """
    state, handover = ledger.state, record.handover
    assert handover
    if handover.stage == "grace":
        told = replace(handover, stage="kill", deadline=state.now + state.settings.timing.kill_s)
        ledger.write("kill", [replace(record, handover=told)])
        return
    ledger.write("set_aside", [replace(record, handover=replace(handover, stage="set_aside"))])
    waiters = map(state.jobs.__getitem__, ledger.promises.waiters.get(record.id, ()))
    for waiter in sorted(waiters, key=lambda waiter: waiter.order):
        if _waits_for_ever(ledger, waiter):
            _give_up_waiting(ledger, waiter)
