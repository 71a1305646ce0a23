"""Why a known job is not simply running."""

from rackfit.cluster.arrays import distinct
from rackfit.cluster.errors import quote
from rackfit.cluster.job import Spec
from rackfit.cluster.limits import MAX_SHARED_EXCLUDE
from rackfit.cluster.record import Record
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.refusal import Refusal, refusal
from rackfit.heuristics.repair import failed_ranks

_NAMED = 5
_REMEMBERED = 4096  # refusals. Dry runs change no revision, so they could add to them without end.


def refusal_now(ledger: Ledger, spec: Spec) -> Refusal:
    """`refusal`, worked out once for all the jobs that ask alike at one revision."""
    state = ledger.state
    key = (state.occupancy.version, state.now if state.gathering else 0)
    if state.cache.get(refusal, (None,))[0] != key:
        state.cache[refusal] = (key, {})
    known: dict[Spec, Refusal] = state.cache[refusal][1]
    if (refused := known.get(spec)) is None:
        refused = refusal(state, spec)
        if len(known) >= _REMEMBERED:
            known.clear()
        if len(spec.exclude) <= MAX_SHARED_EXCLUDE:
            known[spec] = refused
    return refused


def reason(ledger: Ledger, record: Record) -> Refusal:
    state, held, handover = ledger.state, record.held, record.handover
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
        if refused.never:
            return refused
        ahead = ledger.waiters.ahead_of(record.id)
        place = f"{ahead:,} {'job is' if ahead == 1 else 'jobs are'} ahead of it" if ahead else "It is first"
        return refused._replace(reason=f"{refused.reason} {place} in the queue.")
    if record.degraded_until is not None:
        slices = sorted(set(held.slice_of()[failed_ranks(state, record)].tolist()))
        named = [str(index) for index in slices[:_NAMED]]
        return Refusal(
            f"there is no remedy for slice {_some(named, len(slices))}; it keeps its nodes for "
            f"{max(record.degraded_until - state.now, 0):,.0f} s more, and then queues again"
        )
    if record.awaiting:
        leavers = distinct(state.awaited(record.id, record.spec, held), len(state.records))
        leavers = leavers[leavers != 0]
        named = [quote(leaver.id) for leaver in state.records_of(leavers[:_NAMED])]
        return Refusal(f"it waits for {_some(named, len(leavers))} to vacate")
    if len(held.nodes) < record.spec.nodes:
        return Refusal(f"it runs on {len(held.nodes):,} of {record.spec.nodes:,} nodes, and grows when there is room")
    return Refusal("")


def _some(names: list[str], total: int) -> str:
    return ", ".join(names) + f" and {total - len(names):,} more" * (total > len(names))
