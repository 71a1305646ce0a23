"""Repairing damaged jobs: higher priorities first, and among equals those already degraded.

mending.py sees to a job's slices. If one has no remedy, the job moves whole to another domain, or else is degraded.
mending_roles.py does all but the last for a job with roles.
"""

from itertools import groupby

from msgspec.structs import replace

from rackfit.cluster.record import Record
from rackfit.engine import step_endings
from rackfit.engine.events import Mended
from rackfit.engine.handovers import evict, running_on, with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.mending import make_way, mend_slices
from rackfit.engine.mending_roles import mend_roles
from rackfit.engine.waiting import repair_order
from rackfit.engine.waitlist import Key
from rackfit.heuristics.repair import Remedy, another_home, failed_ranks
from rackfit.heuristics.victims import Shortfall

Outcomes = list[tuple[str, Mended]]  # each with its job's id


def repair_damaged(ledger: Ledger) -> Outcomes:
    """Returns what was done for each slice of the newly damaged jobs, and what was mended of those degraded before."""
    jobs, outcomes = ledger.state.jobs, Outcomes()
    damaged = sorted((jobs[job_id] for job_id in ledger.damaged if job_id in jobs), key=repair_order)
    reported, ledger.damaged = ledger.damaged, set()
    for record in damaged:
        if record.degraded_until is not None:
            ledger.degraded.list.wake(record.id)  # and it looks at all its racks again, improved or not
    after: Key = ()
    fresh = (record for record in damaged if record.degraded_until is None)
    for priority, records in groupby(fresh, key=lambda record: record.spec.priority):
        first_fresh: Key = (-priority, True)  # in `repair_order`, just after the degraded jobs of this priority
        _retry_degraded(ledger, after, first_fresh, reported, outcomes)
        after = first_fresh
        for record in records:
            outcomes += [(record.id, mended) for mended in _repair(ledger, jobs[record.id], since=-1)]
    _retry_degraded(ledger, after, None, reported, outcomes)
    return outcomes


def _retry_degraded(ledger: Ledger, after: Key, before: Key | None, reported: set[str], outcomes: Outcomes) -> None:
    while record := ledger.degraded.next_due(after, before):
        after = repair_order(record)
        done = _repair(ledger, record, since=ledger.degraded.list.seen_at(record.id))
        outcomes += [(record.id, mended) for mended in done if mended.action != "degraded" or record.id in reported]


def _repair(ledger: Ledger, record: Record, since: int) -> list[Mended]:
    if not record.held:
        return []
    state = ledger.state
    if record.moving:  # only if a snapshot had it on a failed node: a fault calls a step off at once
        step_endings.call_off(ledger, record.id, "a node is down or drained")
        record = state.jobs[record.id]
    done, home = (mend_roles(ledger, record), None) if record.spec.roles else mend_slices(ledger, record, since)
    is_stuck = any(mended.action == "degraded" for mended in done)
    if is_stuck and (remedy := home or another_home(state, ledger.policy, state.jobs[record.id])):
        done = [mended for mended in done if mended.action != "degraded"]
        done, is_stuck = done + _move_whole(ledger, state.jobs[record.id], remedy), False
    if is_stuck:
        _degrade(ledger, state.jobs[record.id], all(mended.action == "degraded" for mended in done))
    elif record.degraded_until is not None:
        ledger.write("recovered", [replace(state.jobs[record.id], degraded_until=None)])
    return done


def _move_whole(ledger: Ledger, record: Record, remedy: Remedy) -> list[Mended]:
    """Every slice moves. The first is told of any victims."""
    old, new = record.held, remedy.nodes
    assert old and new
    leaving = running_on(ledger, record, old.only(~failed_ranks(ledger.state, record)))
    evicts, shrinks = make_way(ledger, record, remedy)
    slices = (
        new.only(slice(start, start + size)) for start, size in zip(new.starts().tolist(), new.sizes, strict=True)
    )
    done = [Mended(index, "move", one.nodes, gpus=one.gpus) for index, one in enumerate(slices)]
    done[0] = done[0]._replace(action=remedy.action, evicts=evicts, shrinks=shrinks)
    record = replace(record, awaiting=record.awaiting or remedy.preemption is not None)
    ledger.write_repairs(with_nodes(ledger, record, new, leaving, "moved"), done)
    return done


def _degrade(ledger: Ledger, record: Record, nothing_was_mended: bool) -> None:
    state = ledger.state
    if record.started_at is None:  # it has nothing to lose by starting afresh
        evict(ledger, record, "degraded")
        return
    if record.degraded_until is None:
        ledger.write("degraded", [replace(record, degraded_until=state.now + state.settings.timing.degraded_s)])
    if nothing_was_mended:  # else it is due in the next pass: what a later slice gave up may help an earlier one
        ledger.degraded.list.note_failure(record.id, Shortfall())
