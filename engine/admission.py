"""Deciding where a job starts, and starting it: on free room, backfilled on gathered room, or by preempting."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from msgspec.structs import replace

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.capacity import requests_for
from rackfit.cluster.closures import Closure, leeway_of
from rackfit.cluster.holds import FOR_PLAN, FOR_QUEUE_HEAD
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import WITHIN_QUOTA, Outlook
from rackfit.cluster.record import Gathering, Record
from rackfit.engine.gathering import give_up_if_taken, head_before, is_gathering_for, room_for_head
from rackfit.engine.handovers import give_notices, may_have_to_wait
from rackfit.engine.ledger import Ledger
from rackfit.engine.sharing.charges import least_gpus
from rackfit.engine.sharing.quotas import Terms
from rackfit.engine.waiting import stay_s
from rackfit.heuristics.demand import Demand, demand_of
from rackfit.heuristics.place import pack
from rackfit.heuristics.rights import preempt, rights_by_priority, taking_nodes_back
from rackfit.heuristics.victims import Preemption, Shortfall


class Decision(NamedTuple):
    allocation: Allocation
    behind_head: bool = False  # it has left room for the head of the queue, or is backfilled there
    backfilled: bool = False
    preemption: Preemption | None = None


def decide(ledger: Ledger, record: Record, gather: Callable[[Gathering], None] | None = None) -> Decision | Shortfall:
    """For a job that has no nodes. If it is about to pass the head of the queue, room is first gathered for that.

    A queued job is about to pass only if it would otherwise start. A new one always is: its caller gives `gather`,
    which marks the room for good or, in a dry run, tentatively.
    """
    state, spec, terms = ledger.state, record.spec, ledger.quotas.terms_of(record.spec)
    headroom = terms.headroom()
    if terms.least_gpus > max(headroom, 0):
        return Shortfall(blocked_by_quota=True)
    least = _starts_small(spec, terms, headroom)
    head = head_before(ledger, record.id, spec)
    demand = demand_of(state, spec, ledger.policy, FOR_PLAN, is_choosy=bool(record.evicted_from))

    def behind(head: Record | None) -> Decision | Shortfall:
        found = _decide(ledger, record, demand, head, least)
        if spec.exclusive and isinstance(found, Decision) and found.allocation.shut_gpus(state.topology) > headroom:
            return Shortfall(blocked_by_quota=True)
        return found

    if head and not is_gathering_for(ledger, head.id):
        if not gather and isinstance(unhindered := behind(None), Shortfall):
            return unhindered
        (gather or ledger.gather)(room_for_head(ledger, head))
    return behind(head)


def start_on_planned_room(ledger: Ledger, record: Record) -> None:
    """Out of its turn, if it fits on free room and its tenant may have the GPUs."""
    state, spec, terms = ledger.state, record.spec, ledger.quotas.terms_of(record.spec)
    headroom = terms.headroom()
    held = demand_of(state, spec, ledger.policy).on_free_room(least=_starts_small(spec, terms, headroom))
    if held and (held.shut_gpus(state.topology) if spec.exclusive else terms.least_gpus) <= max(headroom, 0):
        start(ledger, record, Decision(held))


def _starts_small(spec: Spec, terms: Terms, headroom: float) -> bool:
    """An elastic job that may not have all that it asks for starts at its least size, and then grows."""
    return spec.elastic and headroom < (math.inf if spec.exclusive else terms.least_gpus + terms.extra_gpus)


def _decide(ledger: Ledger, record: Record, anywhere: Demand, head: Record | None, least: bool) -> Decision | Shortfall:
    demand = anywhere.respecting(FOR_QUEUE_HEAD) if head else anywhere
    if allocation := demand.on_free_room(least=least):
        return Decision(allocation, behind_head=head is not None)
    with ledger.quotas.lined_up(record):
        return _decide_by_rights(ledger, record, anywhere, demand, head, least)


def _decide_by_rights(
    ledger: Ledger, record: Record, anywhere: Demand, demand: Demand, head: Record | None, least: bool
) -> Decision | Shortfall:
    """`demand` keeps off the room that is gathered for the head, and `anywhere` does not."""
    state, behind_head, rights = ledger.state, head is not None, _rights_of(ledger, record)
    may_pass = head and rights.quota == WITHIN_QUOTA and ledger.queue.is_over_quota(head)
    may_backfill = head and state.gathering and stay_s(record.spec) <= max(state.gathering.until - state.now, 0)
    if (may_pass or may_backfill) and (allocation := anywhere.on_free_room(least=least)):
        return Decision(allocation, behind_head=not may_pass, backfilled=not may_pass)
    with taking_nodes_back(state, record, rights) if record.evicted_from else nullcontext(rights) as rights:
        found = preempt(state, anywhere if may_pass else demand, rights, least_gpus(state, record.spec))
    if isinstance(found, Preemption):
        return Decision(found.allocation, behind_head and not may_pass, preemption=found)
    # The shortfall must not be overstated, so it counts the gathered room if the job could be backfilled there.
    return found._replace(slices=max(found.slices, anywhere.most_slices())) if may_backfill else found


def _rights_of(ledger: Ledger, record: Record) -> Outlook:
    state, spec, quotas, head = ledger.state, record.spec, ledger.quotas, ledger.queue.head()
    rights = rights_by_priority(state, spec)
    if head and head.id == record.id:
        rights = rights._replace(head_of_queue=True)
    if (account := quotas.terms_of(spec).account) and not spec.borrow:
        rights = rights._replace(owner=account.owner, quota=quotas.standing_of(record))
    return rights._replace(share_rank=float(quotas.share_ranks[spec.tenant])) if state.settings.half_life_s else rights


def start(ledger: Ledger, record: Record, decision: Decision) -> None:
    """`record` holds no nodes yet."""
    state, held = ledger.state, decision.allocation
    evicted, shrunk = give_notices(ledger, decision.preemption, record.id) if decision.preemption else ((), ())
    awaiting = decision.preemption is not None and may_have_to_wait(ledger, record, held, True)
    started = replace(
        record,
        generation=ledger.generation,
        held=held,
        started_at=None if awaiting else state.now,
        awaiting=awaiting,
        checkpoint_at=None if record.checkpoint_at is None else state.now,
        backfilled=decision.backfilled,
        preempts=evicted,
        shrinks=shrunk,
        evicted_from="",
    )
    ledger.write("preempting" if awaiting else "placed", [started])
    if is_gathering_for(ledger, record.id):
        ledger.gather(None)
    elif not decision.behind_head:
        give_up_if_taken(ledger, held.nodes)


def packs_with(spec: Spec, other: Spec) -> bool:
    """Whether `start_packed` would treat both alike."""
    return spec is other or _packing(spec) == _packing(other)


def _packing(spec: Spec) -> tuple[object, ...]:
    return spec.constraints, spec.nodes, spec.priority, spec.tenant, spec.preemptible


def start_packed(ledger: Ledger, jobs: Sequence[tuple[str, Spec]]) -> list[Record]:
    """Start as many as fit on free room of some new jobs that pack together, as `start` would one by one.

    It is a short cut for batches of jobs that each take a part of one node, which it places ten times faster.
    """
    state, spec = ledger.state, jobs[0][1]
    is_part_of_a_node = spec.nodes == 1 and spec.gpus_per_node and spec.slice_level == state.topology.rack_level
    if (
        not is_part_of_a_node
        or spec.exclusive
        or spec.takes_resources
        or spec.beside
        or spec.reservation
        or ledger.quotas.terms_of(spec).headroom() < len(jobs) * spec.gpus_per_node
        or not ledger.policy.packs_in_bulk
    ):
        return []
    wary = {leeway_of(state, own).wary for _, own in jobs} if state.calendar.bookings else {0}
    head = head_before(ledger, "", spec)
    if len(wary) > 1:
        return []
    if ledger.queue.list and (ledger.quotas.matter or not head):  # then each start bears on the next decision
        return []
    if head and not is_gathering_for(ledger, head.id):
        ledger.gather(room_for_head(ledger, head))
    requests = requests_for(state, spec, FOR_PLAN | FOR_QUEUE_HEAD if head else FOR_PLAN, closure=Closure(wary.pop()))
    started, now, racks = list[Record](), state.now, range(len(state.topology.racks))
    while len(requests) == 1 and len(started) < len(jobs):
        if not (places := pack(state, requests[0], racks, len(jobs) - len(started))):
            break
        assert places.gpus is not None
        order, generation = ledger.last_order + 1, ledger.generation
        rows = zip(jobs[len(started) :], places.nodes[:, None], places.gpus[:, None], strict=False)
        records = [
            Record(
                id=job_id,
                spec=own,
                submitted_at=now,
                order=order + i,
                generation=generation + i,
                held=Allocation(node, (1,), gpus),
                started_at=now,
            )
            for i, ((job_id, own), node, gpus) in enumerate(rows)
        ]
        ledger.last_order += len(records)
        ledger.write("placed", records)
        started += records
    return started
