"""Deciding where a job starts, and starting it: on free room, backfilled on gathered room, or by preempting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.capacity import requests_for
from rackfit.cluster.holds import FOR_PLAN, FOR_QUEUE_HEAD
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Gathering, Record
from rackfit.engine.gathering import give_up_if_taken, head_before, is_gathering_for, room_for_head
from rackfit.engine.handovers import give_notices, may_have_to_wait
from rackfit.engine.ledger import Ledger
from rackfit.engine.waiting import stay_s
from rackfit.heuristics.demand import Demand, demand_of
from rackfit.heuristics.place import pack
from rackfit.heuristics.rights import preempt, rights_of
from rackfit.heuristics.victims import Preemption, Shortfall


class Decision(NamedTuple):
    allocation: Allocation
    behind_head: bool = False  # it has left room for the head of the queue, or is backfilled there
    backfilled: bool = False
    preemption: Preemption | None = None


def decide(
    ledger: Ledger, job_id: str, spec: Spec, gather: Callable[[Gathering], None] | None = None
) -> Decision | Shortfall:
    """For a job that has no nodes. If it is about to pass the head of the queue, room is first gathered for that.

    A queued job is about to pass only if it would otherwise start. A new one always is: its caller gives `gather`,
    which marks the room for good or, in a dry run, tentatively.
    """
    head, demand = head_before(ledger, job_id, spec), demand_of(ledger.state, spec, ledger.policy, FOR_PLAN)
    if head and not is_gathering_for(ledger, head.id):
        if not gather and isinstance(unhindered := _decide(ledger, job_id, spec, demand, False), Shortfall):
            return unhindered
        (gather or ledger.gather)(room_for_head(ledger, head))
    return _decide(ledger, job_id, spec, demand, head is not None)


def _decide(ledger: Ledger, job_id: str, spec: Spec, anywhere: Demand, behind_head: bool) -> Decision | Shortfall:
    state = ledger.state
    demand = anywhere.respecting(FOR_QUEUE_HEAD) if behind_head else anywhere
    if allocation := demand.on_free_room():
        return Decision(allocation, behind_head)
    may_backfill = behind_head and state.gathering and stay_s(spec) <= max(state.gathering.until - state.now, 0)
    if may_backfill and (allocation := anywhere.on_free_room()):
        return Decision(allocation, behind_head, backfilled=True)
    head = ledger.queue.head()
    found = preempt(state, demand, rights_of(state, spec, head=head is not None and head.id == job_id))
    if isinstance(found, Preemption):
        return Decision(found.allocation, behind_head, preemption=found)
    # The shortfall must not be overstated, so it counts the gathered room if the job could be backfilled there.
    return found._replace(slices=max(found.slices, anywhere.most_slices())) if may_backfill else found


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
    return spec.constraints, spec.nodes, spec.priority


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
        or not ledger.policy.packs_in_bulk
    ):
        return []
    head = head_before(ledger, "", spec)
    if ledger.queue.list and (state.settings.quota_gpus or not head):  # then each start bears on the next decision
        return []
    if head and not is_gathering_for(ledger, head.id):
        ledger.gather(room_for_head(ledger, head))
    requests = requests_for(state, spec, FOR_PLAN | FOR_QUEUE_HEAD if head else FOR_PLAN)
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
