"""Deadlines. The engine has no clock: they pass only when it is told the time."""

import heapq
import math

from rackfit.engine import handovers, nodes, step_endings
from rackfit.engine.events import UsageAged
from rackfit.engine.ledger import Ledger
from rackfit.engine.sharing import fair_share
from rackfit.engine.sharing.rebalancing import rebalance


def next_deadline(ledger: Ledger) -> float:
    """No deadline is earlier than this; inf if there is none."""
    return min(
        ledger.state.next_row_change(),
        ledger.plan_resumes_at,
        ledger.agenda.next_time(),
        fair_share.next_ageing(ledger.state)
        if ledger.queue.list and ledger.state.fleet.totals["claims"].item()
        else math.inf,
        ledger.pools_sized_until if ledger.pools_sized_until > -math.inf else math.inf,
        ledger.job_timers[0][0] if ledger.job_timers else math.inf,
        ledger.node_timers[0][0] if ledger.node_timers else math.inf,
    )


def advance(ledger: Ledger, now: float) -> None:
    state = ledger.state
    if ledger.pools_sized_until <= now or (state.applying and now > state.now):
        ledger.needs_pass = True
    state.set_time(now)
    if fair_share.next_ageing(state) <= now:
        ledger.commit([UsageAged(ledger.generation, now, fair_share.aged(state))])
        ledger.rank_tenants()
        rebalance(ledger)
    while ledger.node_timers and ledger.node_timers[0][0] <= now:
        nodes.let_back(ledger, *heapq.heappop(ledger.node_timers))
    while ledger.job_timers and ledger.job_timers[0][0] <= now:
        at, job_id = heapq.heappop(ledger.job_timers)
        if record := state.jobs.get(job_id):
            handover = record.handover
            if handover and handover.is_timed and handover.deadline == at:
                if handover.target:
                    step_endings.call_off(ledger, job_id, "timed out", "timed_out")
                else:
                    handovers.expire(ledger, record)
            elif record.degraded_until == at:
                handovers.evict(ledger, record, "degraded")
