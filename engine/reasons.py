"""Why a known job is not simply running."""

import heapq

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Bools
from rackfit.cluster.errors import quote
from rackfit.cluster.job import Spec
from rackfit.cluster.limits import MAX_SHARED_EXCLUDE
from rackfit.cluster.record import Record
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.refusal import Refusal, refusal
from rackfit.heuristics.repair import failed_ranks

_NAMED = 5
_REMEMBERED = 4096  # refusals. Dry runs change nothing, so they could add to them without end.


def refusal_now(ledger: Ledger, spec: Spec) -> Refusal:
    """`refusal`, worked out once for all the jobs that ask alike while nothing changes, as in a listing or a batch."""
    state, known = ledger.state, ledger.refusals
    moment = (state.clock, state.now if state.gathering else 0.0)
    if moment != ledger.refusals_at or len(known) >= _REMEMBERED:
        known.clear()
        ledger.refusals_at = moment
    key = (spec.constraints, spec.min_nodes, spec.slice, spec.priority)
    if (refused := known.get(key)) is None:
        refused = refusal(state, spec)
        if len(spec.exclude) + sum(len(role.exclude) for role in spec.roles) <= MAX_SHARED_EXCLUDE:
            known[key] = refused
    return refused


def has_reason(record: Record) -> bool:
    return record.status != "placed" or record.spec.elastic


def reason(ledger: Ledger, record: Record) -> Refusal:
    """If `record` is out of date, what can't be known of it any more is left unsaid."""
    state, held, handover = ledger.state, record.held, record.handover
    is_current = state.jobs.get(record.id) is record
    if handover:
        cause = f"{handover.cause} for job {quote(handover.by)}" if handover.by else handover.cause
        if handover.target:
            return Refusal(
                f"a plan moves it: it has {max(handover.deadline - state.now, 0):,.0f} s to vacate or decline"
            )
        if handover.stage == "set_aside":
            return Refusal(f"it has not answered its notice ({cause}), and those nodes are set aside until it does")
        verb = "kill its processes and answer" if handover.stage == "kill" else "leave the nodes in its notice"
        return Refusal(f"it has {max(handover.deadline - state.now, 0):,.0f} s to {verb} ({cause})")
    if not held:
        refused = refusal_now(ledger, record.spec)
        if refused.never or not is_current:
            return refused
        ahead = ledger.queue.ahead_of(record.id)
        place = f"{ahead:,} {'job is' if ahead == 1 else 'jobs are'} ahead of it" if ahead else "It is first"
        return refused._replace(reason=f"{refused.reason} {place} in the queue.")
    if not is_current and (record.degraded_until is not None or record.awaiting):
        return Refusal("it has changed while it was being listed")
    if record.degraded_until is not None:
        return Refusal(
            f"there is no remedy for {_damage(record, held, failed_ranks(state, record))}; it keeps its nodes for "
            f"{max(record.degraded_until - state.now, 0):,.0f} s more, and then queues again"
        )
    if record.awaiting:
        leavers = ledger.promises.blockers[record.id]
        named = [quote(leaver) for leaver in heapq.nsmallest(_NAMED, leavers)]
        return Refusal(f"it waits for {_some(named, len(leavers))} to vacate")
    if len(held.nodes) < record.spec.nodes:
        ranks = "pods" if record.spec.roles else "nodes"
        return Refusal(f"it runs on {len(held.nodes):,} of {record.spec.nodes:,} {ranks}, and grows when there is room")
    return Refusal("")


def _damage(record: Record, held: Allocation, failed: Bools) -> str:
    if not record.spec.roles:
        slices = sorted(set(held.slice_of()[failed].tolist()))
        return f"slice {_some([str(index) for index in slices[:_NAMED]], len(slices))}"
    by_role = {role.name: failed[held.ranks_of_role(i)].nonzero()[0] for i, role in enumerate(record.spec.roles)}
    named = [
        f"rank {_some([str(rank) for rank in ranks[:_NAMED]], len(ranks))} of role {quote(name)}"
        for name, ranks in by_role.items()
        if len(ranks)
    ]
    return _some(named[:_NAMED], len(named))


def _some(names: list[str], total: int) -> str:
    return ", ".join(names) + (f" and {total - len(names):,} more" if total > len(names) else "")
