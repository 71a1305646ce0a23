"""Deadlines. The engine has no clock: they pass only when it is told the time."""

import heapq
import math

from rackfit.engine import handovers, nodes, plans
from rackfit.engine.ledger import Ledger


def next_deadline(ledger: Ledger) -> float:
    """No deadline is earlier than this; inf if there is none."""
    heaps = (ledger.job_timers, ledger.node_timers)
    return min(
        ledger.state.next_unsheltered(), ledger.plan_resumes_at, *(heap[0][0] if heap else math.inf for heap in heaps)
    )


def advance(ledger: Ledger, now: float) -> None:
    state = ledger.state
    if state.next_unsheltered() <= now or ledger.plan_resumes_at <= now:
        ledger.stirred = True
    state.set_time(now)
    while ledger.node_timers and ledger.node_timers[0][0] <= now:
        nodes.let_back(ledger, heapq.heappop(ledger.node_timers)[1])
    while ledger.job_timers and ledger.job_timers[0][0] <= now:
        if record := state.jobs.get(heapq.heappop(ledger.job_timers)[1]):
            handover = record.handover
            if handover and handover.stage != "set_aside" and handover.deadline <= now:
                if handover.target:
                    plans.call_off(ledger, record, "timed out")
                else:
                    handovers.expire(ledger, record)
            elif record.degraded_until is not None and record.degraded_until <= now:
                handovers.evict(ledger, record, "degraded")
            elif record.guest:
                ledger.stirred = True
