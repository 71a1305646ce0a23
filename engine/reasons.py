"""Why a known job is not simply running."""

import heapq
import math

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Bools
from rackfit.cluster.closures import terms_of_entry
from rackfit.cluster.errors import counted, quote
from rackfit.cluster.job import Spec
from rackfit.cluster.limits import MAX_SHARED_EXCLUDE
from rackfit.cluster.record import Record
from rackfit.engine.ledger import Ledger
from rackfit.engine.sharing.budgets import Budget
from rackfit.engine.sharing.charges import gpus_of_next_slice
from rackfit.heuristics.refusal import READER, Refusal, job_named, may_name, refusal
from rackfit.heuristics.repair import failed_ranks

_NAMED = 5
_REMEMBERED = 4096  # refusals. Dry runs change nothing, so they could add to them without end.


def refusal_now(ledger: Ledger, spec: Spec) -> Refusal:
    """`refusal`, worked out once for all the jobs that ask alike while nothing changes, as in a listing or a batch."""
    state, known = ledger.state, ledger.refusals
    if capped := _capped(ledger, spec):
        return capped
    moment = (state.clock, state.now if state.gathering or state.reservations else 0.0)
    if moment != ledger.refusals_at or len(known) >= _REMEMBERED:
        known.clear()
        ledger.refusals_at = moment
    key = (spec.constraints, spec.min_nodes, spec.slice, spec.priority, terms_of_entry(spec), READER.get())
    if (refused := known.get(key)) is None:
        refused = refusal(state, spec)
        if len(spec.exclude) + sum(len(role.exclude) for role in spec.roles) <= MAX_SHARED_EXCLUDE:
            known[key] = refused
    if spec.exclusive and not refused.never and (headroom := ledger.quotas.terms_of(spec).headroom()) < math.inf:
        allowed = f"The racks that it shuts may have at most {int(headroom):,} GPUs, as its tenant may take no more."
        return refused._replace(reason=f"{refused.reason.rstrip('.')}. {allowed}")
    return refused


def _capped(ledger: Ledger, spec: Spec) -> Refusal | None:
    """If its tenant may not have the GPUs, however much room there is."""
    terms = ledger.quotas.terms_of(spec)
    if terms.least_gpus <= max(terms.headroom(), 0):
        return None
    never, own = terms.least_gpus > terms.ceiling(), terms.account if terms.must_be_within_quota else None
    binding, limit = list[Budget]([own] if own else []), terms.limit
    while limit:
        binding.append(limit)
        limit = limit.parent
    budget = min(binding, key=lambda one: one.gpus - (0 if never else one.used_gpus))
    start = f"{'never fits this cluster' if never else 'does not fit now'}: needs {counted(terms.least_gpus, 'GPU')}"
    start += ", counting the racks that it shuts" if spec.exclusive else ""
    has = f"of {budget.gpus:,}" + ("" if never else f", and has {budget.used_gpus:,} in use")
    if not own or budget is not own:
        return Refusal(f"{start}; tenant {quote(budget.tenant)} has a limit {has}.", never)
    rule = "A job that can't be preempted starts only within that."
    if own.gpu_type == "":
        return Refusal(f"{start}; tenant {quote(own.tenant)} has quotas by GPU type. {rule} Give gpu_type.", never)
    return Refusal(f"{start}; tenant {quote(own.tenant)} has a quota {has}. {rule}", never)


def has_reason(record: Record) -> bool:
    return record.status != "placed" or record.spec.elastic


def reason(ledger: Ledger, record: Record) -> Refusal:
    """If `record` is out of date, what can't be known of it any more is left unsaid."""
    state, held, handover = ledger.state, record.held, record.handover
    is_current = state.jobs.get(record.id) is record
    if handover:
        cause = f"{handover.cause} for {job_named(state, handover.by)}" if handover.by else handover.cause
        if handover.answered:
            return Refusal("it waits for the other jobs of its exchange to vacate")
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
        named = [quote(one) for one in heapq.nsmallest(_NAMED, leavers) if may_name(state, one)]
        whom = _some(named, len(leavers)) if named else counted(len(leavers), "other job")
        return Refusal(f"it waits for {whom} to vacate")
    if len(held.nodes) < record.spec.nodes:
        ranks = "pods" if record.spec.roles else "nodes"
        headroom = max(ledger.quotas.terms_of(record.spec).headroom(), 0)
        is_capped = is_current and headroom < gpus_of_next_slice(state, record.spec, held)
        when = "its tenant may take more GPUs" if is_capped else "there is room"
        return Refusal(f"it runs on {len(held.nodes):,} of {record.spec.nodes:,} {ranks}, and grows when {when}")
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
