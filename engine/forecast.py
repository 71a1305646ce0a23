"""When a waiting job should start. A copy of the engine is run ahead, so every rule that binds the job is heeded.

In the copy each job ends when its `duration_s` is up, and answers a notice when its grace is. A job of unknown length,
or one that has overrun, runs on. No job arrives, no node fails or returns, and no new plan is made.
"""

import dataclasses
import heapq
import math
from collections.abc import Callable, Sequence

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.capacity import IF_EMPTY
from rackfit.cluster.errors import counted, quote
from rackfit.cluster.kernel.capacity import Request
from rackfit.cluster.record import Record
from rackfit.cluster.reservations import worded
from rackfit.cluster.state import Cluster, State
from rackfit.engine import handovers, submissions, timers
from rackfit.engine.answers import ExpectedStart
from rackfit.engine.events import Change, JobChanged
from rackfit.engine.gathering import head_before, room_for_head
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import refusal_now
from rackfit.engine.schedule import schedule
from rackfit.engine.sharing import fair_share
from rackfit.heuristics.demand import can_fit
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.policy import Policy
from rackfit.heuristics.refusal import job_named, may_name

_MOST_STEPS = 20_000  # instants, batches of events and tries to place a job, together
_QUIET_AGEINGS = 100  # how often fair shares are brought up to date once nothing else is left to happen
_AGEING_STRIDE = 0.01  # far ahead, they are brought up to date only after this part of the time so far
_JOBS_AT_ONCE = 50
_NAMED = 3


class _StartedError(Exception):
    """The job has started. Like the next, it leaves the copy half changed."""


class _TooFarError(Exception):
    pass


def expected_start(
    cluster: Cluster, job: Record, policy: Policy, may_go_on: Callable[[], bool] = lambda: True
) -> ExpectedStart:
    """`may_go_on` is asked between small pieces of work, so it may also rest there."""
    if _has_started(job):
        return ExpectedStart(reason="it has started")
    future = _Future(cluster, job.id, may_go_on)
    try:
        return ExpectedStart(reason=future.run(policy))
    except _StartedError:
        return ExpectedStart(at=future.state.now, wait_s=future.state.now - cluster.now, reason=future.doubt())
    except _TooFarError:
        bound = f"it is not before {worded(future.state.now)}, and " if future.state.now > cluster.now else ""
        return ExpectedStart(reason=f"{bound}too much happens first to work it out")


def _has_started(record: Record) -> bool:
    return record.held is not None and record.started_at is not None


class _Future:
    def __init__(self, cluster: Cluster, job_id: str, may_go_on: Callable[[], bool]) -> None:
        self._cluster, self._job_id, self._may_go_on = cluster, job_id, may_go_on
        self.state = State(dataclasses.replace(cluster, records=()))
        self._moves: list[tuple[float, int, str]] = []  # a heap: when jobs end or answer. An entry may be out of date.
        self._steps = 0

    def run(self, policy: Policy) -> str:
        """Returns why the job does not start, if nothing is raised first."""
        state, ledger = self.state, self._load(policy)
        if refusal_now(ledger, state.jobs[self._job_id].spec).never:
            return "it never fits"
        quiet_ageings = 0
        while quiet_ageings < _QUIET_AGEINGS:
            self._step()
            schedule(ledger)
            next_move, deadline = self._next_move(), timers.next_deadline(ledger)
            if deadline == fair_share.next_ageing(state) < next_move:
                quiet_ageings += next_move == math.inf and not _has_timers(ledger)
                stride_s = _AGEING_STRIDE * (state.now - self._cluster.now)
                deadline = min(max(deadline, state.aged_at + stride_s), ledger.agenda.next_time())
            if (now := min(next_move, deadline)) == math.inf:
                break
            timers.advance(ledger, max(now, state.now))
            schedule(ledger)
            self._make_moves(ledger)
            if self._job_id not in state.jobs:
                return "it should end before its grace does"
        return _why_not(ledger, state.jobs[self._job_id])

    def doubt(self) -> str:
        others = (one for one in self.state.jobs.values() if _has_started(one) and one.id != self._job_id)
        is_sure = self.state.now == self._cluster.now or all(self._ends_at(one) < math.inf for one in others)
        return "" if is_sure else "that may change if a job of unknown length ends"

    def _load(self, policy: Policy) -> Ledger:
        """The policy's choices are the same. It is the one thing that the engine calls in the middle of long work."""
        records = self._cluster.records
        for first in range(0, len(records), _JOBS_AT_ONCE):
            self._pause()
            self.state.put(some := records[first : first + _JOBS_AT_ONCE])
            for record in some:
                self._note(record)

        def order(record: Record) -> tuple[float, ...]:
            self._pause()
            return policy.order(record)

        def place(state: State, requests: Sequence[Request], shape: Shape) -> Allocation | None:
            self._step()
            return policy.place(state, requests, shape)

        ledger = Ledger(self.state, dataclasses.replace(policy, order=order, place=place))
        ledger.listeners.append(self._hear)
        return ledger

    def _pause(self) -> None:
        if not self._may_go_on():
            raise _TooFarError

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _TooFarError
        self._pause()

    def _hear(self, events: Sequence[Change]) -> None:
        for event in events:
            if isinstance(event, JobChanged) and event.kind != "released":
                if event.record.id == self._job_id and _has_started(event.record):
                    raise _StartedError
                self._note(event.record)
        self._step()

    def _ends_at(self, record: Record) -> float:
        return record.ends_at if record.ends_at >= self._cluster.now else math.inf

    def _moves_at(self, record: Record) -> float:
        handover, answers_at = record.handover, math.inf
        if handover and handover.is_timed:
            answers_at = handover.deadline if handover.stage == "grace" and not handover.target else -math.inf
        return min(self._ends_at(record), answers_at)

    def _note(self, record: Record) -> None:
        if (at := self._moves_at(record)) < math.inf:
            heapq.heappush(self._moves, (at, record.order, record.id))

    def _next_move(self) -> float:
        while self._moves:
            at, _, job_id = self._moves[0]
            if (record := self.state.jobs.get(job_id)) and self._moves_at(record) == at:
                return at
            heapq.heappop(self._moves)
        return math.inf

    def _make_moves(self, ledger: Ledger) -> None:
        """Those that are due: first all the ends, and then the answers, oldest job first."""
        state, due = self.state, set[str]()
        while self._next_move() <= state.now:
            due.add(heapq.heappop(self._moves)[2])
        records = sorted(map(state.jobs.__getitem__, due), key=lambda record: record.order)
        submissions.release(ledger, [(one.id, None) for one in records if self._ends_at(one) <= state.now])
        for leaver in records:
            schedule(ledger)
            if leaver.handover and (record := state.jobs.get(leaver.id)):
                handovers.vacate(ledger, record, record.generation)


def _has_timers(ledger: Ledger) -> bool:
    state = ledger.state
    return bool(state.reservations or ledger.job_timers or ledger.node_timers or state.next_row_change() < math.inf)


def _why_not(ledger: Ledger, record: Record) -> str:
    """All that was going to end has ended."""
    state, spec = ledger.state, record.spec
    if record.handover:
        return "it has not answered its notice"
    if not can_fit(state, spec, IF_EMPTY):
        if spec.beside and not ((other := state.jobs.get(spec.beside.job)) and other.held):
            return "the job that it must be beside is not expected to be running"
        return "it would not fit if all other jobs ended, with the nodes that are in service now"
    terms = ledger.quotas.terms_of(spec)
    if terms.least_gpus > max(terms.headroom(), 0):
        return "jobs of unknown length take up its tenant's limit or quota"
    head = head_before(ledger, record.id, spec)
    if head and can_fit(state, spec):
        return f"room is kept for {job_named(state, head.id)}, which {_waits_for(ledger, head)}"
    return f"it {_waits_for(ledger, record)}"


def _waits_for(ledger: Ledger, record: Record) -> str:
    state = ledger.state
    in_the_way = state.jobs_on(room_for_head(ledger, record).nodes, leavers_too=True)
    if not in_the_way:
        return "waits for room that no known end will free"
    named = [quote(other.id) for other in in_the_way if may_name(state, other.id)][:_NAMED]
    more = f" and {len(in_the_way) - len(named):,} more" if len(named) < len(in_the_way) else ""
    has_overrun = any(other.ends_at < math.inf for other in in_the_way)
    kind = "of unknown length or overdue" if has_overrun else "of unknown length"
    return f"waits for {counted(len(in_the_way), 'job')} {kind}" + (f": {', '.join(named)}{more}" if named else "")
