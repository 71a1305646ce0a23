"""Giving freed room to those who wait: damaged jobs, the plan being applied, the pools, and then the queue."""

from rackfit.cluster.room import QUEUE
from rackfit.engine import plans, pools
from rackfit.engine.admission import decide, grow, heeds_of, start
from rackfit.engine.ledger import Ledger
from rackfit.engine.repairs import repair_damaged


def wake(ledger: Ledger) -> None:
    """Run until nothing more can happen. A notice may free room in turn, which takes another pass."""
    while ledger.stirred:
        ledger.stirred = False
        if ledger.damaged:
            repair_damaged(ledger)
        if ledger.state.applying:
            plans.carry_on(ledger)
        pools.tend(ledger)
        if (gathering := ledger.state.gathering) and not ((head := ledger.waiters.head()) and head.id == gathering.job):
            ledger.gather(None)
        elif ledger.waiters.ids:
            _run_queue(ledger)


def _run_queue(ledger: Ledger) -> None:
    """One pass, which ends early if something happens that an earlier job in the queue should see."""
    state, waiters = ledger.state, ledger.waiters
    hopeful, sifted = waiters.hopeful(), True
    while not ledger.stirred and (row := waiters.first(hopeful)) is not None:
        record, head = state.jobs[waiters.ids[row]], waiters.head()
        is_head = head is not None and head.id == record.id
        if record.held:
            heeds, moved = QUEUE, grow(ledger, record, record.spec)
        else:
            heeds = heeds_of(ledger, record.id, record.spec)
            decision = decide(ledger, record.spec, heeds, head=is_head)
            moved = bool(decision and start(ledger, record, decision, heeds))
        if moved:  # its row has gone to the last job, and it may be back as the last, to grow
            hopeful[row] = hopeful[-1]
            hopeful[-1] = False
            hopeful, sifted = hopeful[: len(waiters.ids)], False
            ledger.stirred = ledger.stirred or (is_head and bool(state.columns().guest.any()))
            continue
        hopeful &= ~waiters.no_easier_than(row, as_guest=heeds == QUEUE)
        if not sifted and hopeful.any():
            hopeful &= waiters.hopeful()
            sifted = True
