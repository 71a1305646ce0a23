"""Giving room to those who wait: damaged jobs, the plan being applied, the pools, and then the queue."""

from rackfit.engine import plans, pools
from rackfit.engine.admission import Decision, decide, start
from rackfit.engine.growth import grow
from rackfit.engine.handovers import review_resource_waits
from rackfit.engine.ledger import Ledger
from rackfit.engine.repairs import repair_damaged
from rackfit.engine.reserving import bookings
from rackfit.engine.waitlist import Key


def schedule(ledger: Ledger) -> None:
    """Make passes until nothing more can happen. A notice may free room in turn, which takes another pass."""
    if not ledger.is_unsettled():
        return
    state, queue = ledger.state, ledger.queue
    while ledger.is_unsettled():
        ledger.needs_pass, ledger.passed_at = False, state.clock
        if state.reservations:
            bookings.tend(ledger)
        if ledger.promises.for_resources:
            review_resource_waits(ledger)
        if ledger.damaged or ledger.degraded.list:
            repair_damaged(ledger)
        if state.applying:
            plans.carry_on(ledger)
        pools.refill_pools(ledger)
        if state.gathering and not ((head := queue.head()) and head.id == state.gathering.job):
            ledger.gather(None)
        elif queue.list:
            _run_queue(ledger)
    state.forget_improvements()


def _run_queue(ledger: Ledger) -> None:
    """Try the jobs that are due, in order. It ends early if something happens that an earlier one should see."""
    queue = ledger.queue
    after: Key = ()
    while not ledger.is_unsettled():
        turn = queue.turn(bool(ledger.backfilled))
        if not (record := queue.list.next_due(turn, after)):
            return
        after = queue.list.key_of[record.id]
        if record.held:
            if shortfall := grow(ledger, record):
                queue.list.note_failure(record.id, shortfall)
        elif isinstance(decision := decide(ledger, record), Decision):
            start(ledger, record, decision)
        else:
            for_any_tenant = ledger.quotas.has_most_rights(record.spec)
            queue.list.note_failure(record.id, decision, turn.head, for_alike=True, for_any_tenant=for_any_tenant)
