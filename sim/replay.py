"""The event loop. It plays the orchestrator to a real engine: a job stops at a notice, and leaves after its grace."""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from rackfit.cluster import Cluster, Plan
from rackfit.cluster.record import Handover, Record
from rackfit.engine import Engine
from rackfit.engine.api import enqueue, report_checkpoints, set_reserves, start_plan, vacate_all
from rackfit.engine.events import Change, HealthChanged, JobChanged, PlanChanged
from rackfit.engine.sharing.charges import gpus_per_node
from rackfit.heuristics.policy import Policy
from rackfit.sim.accounts import BUCKETS, Idle, check_sum, gpus_of_roles
from rackfit.sim.checkpoint_reports import CheckpointReports
from rackfit.sim.faults import Faults
from rackfit.sim.job_traces import Arrival
from rackfit.sim.runs import Checkpoints, Run
from rackfit.sim.timeline import Reading
from rackfit.solver.auto.plan import reserves_that_pay
from rackfit.solver.effort import Effort
from rackfit.solver.requests import Wish

# At one instant: notices are answered, jobs end, nodes return, nodes fail, faults of no length end, jobs arrive,
# pools are sized, and a plan is made.
_ANSWER, _END, _UP, _DOWN, _BLIP, _ARRIVE, _SIZE_POOLS, _PLAN = range(8)
_SAVED_FIRST = {"plan", "resized"}  # notices that leave time for a checkpoint
_HOT_SWAPS = {"swap", "reclaim"}  # remedies that only replace the failed nodes
_INTERRUPTIONS = {"repaired", "degraded", "grown", "notice", "queued"}


class Replay:
    """What the jobs and the faults will do is on an agenda. Each entry becomes a command to the engine, and the changes
    that the engine reports stop and start the jobs' Runs, which put their ends and their answers on the agenda.

    Between two instants nothing changes, so the time is booked then.
    """

    def __init__(
        self,
        cluster: Cluster,
        *,
        faults: Faults,
        checkpoints: Checkpoints,
        swap_s: float | None,
        planner: Callable[[Cluster, Wish], Plan] | None,
        plan_every_s: float,
        warmup_s: float,
        policy: Policy,
        step_s: float,
    ) -> None:
        """Without `swap_s`, a hot swap takes as long as the job's restart.

        Nothing is counted before `warmup_s`. From then on, a reading is taken for the timeline every `step_s`.
        """
        self.warmup_s, self._step_s = warmup_s, step_s
        self.engine, self._planner, self._plan_every_s = Engine(cluster, policy), planner, plan_every_s
        self.faults, self._checkpoints, self._swap_s = faults, checkpoints, swap_s
        self._reports = CheckpointReports(cluster)
        self._state = self.engine.view.state
        self.buckets = dict.fromkeys(BUCKETS, 0.0)
        self.runs: dict[str, Run] = {}
        self.counts: Counter[str] = Counter()
        self.repairs: Counter[str] = Counter()
        self.broken_s: dict[str, float] = defaultdict(float)  # by job: from a fault until it had all its nodes again
        self.engine_s = self.now = 0.0
        self._idle = Idle(self._state, self.buckets)
        self._agenda: list[
            tuple[float, int, int, Any]
        ] = []  # a heap: the time, the kind, a count, and what it is about
        self._changes: list[Change] = []  # that the engine has reported, and that are not yet noted
        self._open_faults: Counter[str] = Counter()  # by node
        self._queued: dict[str, int] = {}  # by waiting job, borrowers aside: the size of its slices
        self._broken: set[str] = set()  # the jobs that are degraded, or queued after that
        self._notices: dict[str, int] = {}  # by job: the generation of the notice that it has yet to answer
        self._entries = 0
        self._running = 0  # jobs
        tenants = cluster.settings.tenants.values()
        self._has_caps = any(one.limit_gpus is not None or one.quota_gpus is not None for one in tenants)
        self.engine.view.listen(self._changes.extend)
        self.readings = [self._reading(warmup_s)]

    def _at(self, when: float, kind: int, what: Any) -> None:
        self._entries += 1
        heapq.heappush(self._agenda, (when, kind, self._entries, what))

    def play(self, arrivals: Sequence[Arrival], horizon_s: float | None, give_up_s: float) -> None:
        """Until `horizon_s`; or without one, until the last job ends, or at the latest `give_up_s`.

        If the jobs that are left then never start, the time spent in waiting for them is not counted.
        """
        self._fill_agenda(arrivals)
        coming, end_s, state = len(arrivals), give_up_s if horizon_s is None else horizon_s, self._state
        self._call(self.engine.advance, 0.0)
        stalled: tuple[float, dict[str, float]] | None = None  # the time and the buckets since when no job has run
        while horizon_s is not None or coming or state.jobs:
            is_stalled = horizon_s is None and not (coming or self._running or self._idle.degraded or self._notices)
            stalled = (stalled or (self.now, dict(self.buckets))) if is_stalled else None
            deadline = self.engine.next_deadline()
            when = min(self._agenda[0][0] if self._agenda else math.inf, math.inf if deadline is None else deadline)
            if state.applying:  # a step may be waiting for a checkpoint
                when = min(when, max(self._reports.next_awaited_s(), self.now))
            if when > self.now:
                self._pass_until(min(when, end_s))
                if when >= end_s:
                    break
            if self._agenda and self._agenda[0][:2] == (when, _ANSWER):
                self._answer_due()
                continue
            if self.now > state.now or when == deadline:
                self._call(self.engine.advance, self.now)
            self._report_checkpoints()
            if self._agenda and self._agenda[0][0] == when:
                _, kind, _, what = heapq.heappop(self._agenda)
                coming -= kind == _ARRIVE
                self._handle(kind, what)
        if stalled:
            self.now, self.buckets = stalled
        self.readings = [*(one for one in self.readings if one.at_s <= self.now), self._reading(self.now)]
        for run in self.runs.values():
            run.stop(self.now, self.buckets, saves=True)
        check_sum(self.buckets, max(self.now - self.warmup_s, 0) * self._idle.total_gpus)

    def _fill_agenda(self, arrivals: Sequence[Arrival]) -> None:
        for arrival in arrivals:
            self._reports.expect(arrival.job)
            self._at(arrival.at_s, _ARRIVE, arrival)
        for start_s, end_s, node in self.faults.outages:
            self._at(max(start_s, 0.0), _DOWN, node)
            self._at(end_s, _UP if end_s > max(start_s, 0.0) else _BLIP, node)
        if self._state.settings.spares.auto:
            self._at(0.0, _SIZE_POOLS, None)
        if self._planner:
            self._at(self._plan_every_s, _PLAN, None)

    def _pass_until(self, when: float) -> None:
        """Move the clock on, ending the warm-up and taking the readings that fall on the way."""
        if self.now < self.warmup_s <= when:
            self.counts.clear()
            self.repairs.clear()
            for run in self.runs.values():
                run.repairs = run.preemptions = 0
        while (due_s := self.warmup_s + len(self.readings) * self._step_s) <= when:
            self._book_until(due_s)
            self.readings.append(self._reading(due_s))
        self._book_until(when)

    def _reading(self, at_s: float) -> Reading:
        state = self._state
        held = (one.pool for one in state.standbys.held.values())
        counts = {
            "running_jobs": self._running,
            "queued_jobs": len(self._queued),
            "degraded_jobs": len(self._idle.degraded),
            "standbys": sum(not pool.is_of_spares(state.topology, state.settings.slice) for pool in held),
        }
        return Reading(at_s, self._idle.so_far(self.buckets), counts)

    def _book_until(self, when: float) -> None:
        seconds, self.now = when - max(self.now, self.warmup_s), when
        if seconds <= 0:
            return
        self._idle.book(seconds, wants_room=not self._has_caps or self.engine.view.head() is not None)
        for job_id in self._broken:
            self.broken_s[job_id] += seconds

    def _handle(self, kind: int, what: Any) -> None:
        engine = self.engine
        if kind == _END:
            job_id, stretch = what
            if self.runs[job_id].stretch == stretch:  # else it has been stopped since, and ends later
                self.counts["finished"] += 1
                self._call(engine.release, job_id)
        elif kind == _ARRIVE:
            self._arrive(what)
        elif kind == _SIZE_POOLS:
            self._call(lambda: set_reserves(engine, reserves_that_pay(self._state, Effort())))
            self._at(self.now + self._plan_every_s, _SIZE_POOLS, None)
        elif kind == _PLAN:
            self._plan()
            self._at(self.now + self._plan_every_s, _PLAN, None)
        else:
            self._report_nodes([what, *self._take_all_due(kind)], have_failed=kind == _DOWN)

    def _take_all_due(self, kind: int) -> list[Any]:
        due = []
        while self._agenda and self._agenda[0][:2] == (self.now, kind):
            due.append(heapq.heappop(self._agenda)[3])
        return due

    def _report_nodes(self, nodes: list[str], *, have_failed: bool) -> None:
        """Faults may overlap, so a node is up only when the last of its own has ended."""
        if have_failed:
            self._open_faults.update(nodes)
            self._call(lambda: self.engine.report_nodes(down=nodes))
            return
        self._open_faults.subtract(nodes)
        if mended := [node for node in nodes if not self._open_faults[node]]:
            self._call(lambda: self.engine.report_nodes(up=mended))

    def _arrive(self, arrival: Arrival) -> None:
        spec = self._state.specs.of(arrival.job)
        self.runs[arrival.job.id] = Run(
            arrived_s=self.now,
            run_s=arrival.run_s,
            nodes=gpus_of_roles(spec) / self._state.topology.most_gpus if spec.roles else spec.nodes,
            full_gpus=gpus_of_roles(spec) if spec.roles else spec.nodes * gpus_per_node(self._state, spec),
            priority=spec.priority,
            borrow=spec.borrow,
            tenant=spec.tenant,
            checkpoints=self._checkpoints,
            counts_from_s=self.warmup_s,
        )
        self._call(enqueue, self.engine, arrival.job.id, spec)

    def _report_checkpoints(self) -> None:
        if saved_at := dict(self._reports.due(self.now)):
            self._call(report_checkpoints, self.engine, saved_at)

    def _answer_due(self) -> None:
        """Jobs leave at the end of their grace. The engine hears a moment sooner, or it would take them to be late."""
        due = self._take_all_due(_ANSWER)
        self._call(self.engine.advance, math.nextafter(self.now, 0))
        self._report_checkpoints()
        if leaving := [job_id for job_id, generation in due if self._notices.get(job_id) == generation]:
            self._call(vacate_all, self.engine, leaving)

    def _plan(self) -> None:
        assert self._planner
        for wish in () if self._state.applying else self.engine.view.wishes():
            began = time.perf_counter()
            plan = self._planner(self.engine.snapshot(), wish)
            self.engine_s += time.perf_counter() - began
            if plan.steps:
                self._call(start_plan, self.engine, plan)

    def _call(self, command: Callable[..., object], *arguments: object) -> None:
        """Run a command and note what it changes. Notices that give no time are answered, until there are none."""
        began = time.perf_counter()
        command(*arguments)
        self.engine_s += time.perf_counter() - began
        while self._changes:
            changes, self._changes[:] = self._changes[:], []
            told = dict.fromkeys(job_id for change in changes if (job_id := self._note(change)))
            if not told:
                continue
            began = time.perf_counter()
            vacate_all(self.engine, told)
            self.engine_s += time.perf_counter() - began

    def _note(self, change: Change) -> str | None:
        """Returns the id of a job that answers a notice at once."""
        if type(change) is HealthChanged:
            self._idle.recount_health()
        elif type(change) is PlanChanged:
            self.counts["plan_steps"] += change.kind == "step_started"
        elif type(change) is JobChanged:
            record = change.record
            if change.kind == "updated" and record.status == "placed" and self.runs[record.id].running:
                return None  # only a report of a checkpoint
            status = "ended" if change.kind == "released" else record.status
            if change.remedy:
                self.repairs[change.remedy] += 1
                self.runs[record.id].repairs += 1
            elif change.kind == "notice" and record.handover and record.handover.by:
                self.counts["preemptions"] += 1
                self.runs[record.id].preemptions += 1
            self._stop_or_start(change, status)
            self._note_status(record, status)
            if status != "vacating":
                self._notices.pop(record.id, None)
            elif record.handover and self._notices.get(record.id) != record.handover.generation:
                return self._take_notice(record, record.handover)
        return None

    def _take_notice(self, record: Record, notice: Handover) -> str | None:
        """The job takes its grace, or as long as it needs to save. Returns its id if that is no time."""
        self._notices[record.id] = notice.generation
        takes_s = max(record.spec.grace_s, self._checkpoints.cost_s if self._saves_on(record, notice) else 0.0)
        if not takes_s or notice.deadline <= self.now:
            return record.id
        self._at(min(self.now + takes_s, notice.deadline), _ANSWER, (record.id, notice.generation))
        return None

    def _saves_on(self, record: Record, notice: Handover) -> bool:
        has_time = self._state.now + self._checkpoints.cost_s <= notice.deadline
        return record.spec.saves_on_notice and notice.cause in _SAVED_FIRST and has_time

    def _stop_or_start(self, change: JobChanged, status: str) -> None:
        """Any change to its nodes stops a job. It runs again as soon as it is simply placed."""
        record, kind, run = change.record, change.kind, self.runs[change.record.id]
        if kind in _INTERRUPTIONS or (run.running and status != "placed"):
            saves, pause_s = False, record.spec.restart_s
            if kind == "released":
                saves = True
            elif kind == "grown" and record.spec.saves_on_notice:
                saves, pause_s = True, pause_s + self._checkpoints.cost_s
            elif kind == "notice" and record.handover:
                saves = self._saves_on(record, record.handover)
            elif change.remedy in _HOT_SWAPS and self._swap_s is not None:
                pause_s = self._swap_s
            if run.running:
                self._running -= 1
                self._idle.count_running(-run.gpus, run.borrow)
            run.stop(self.now, self.buckets, saves=saves, pause_s=pause_s)
        if status == "ended":
            run.ended_s = self.now
        elif status == "placed" and not run.running and record.held:
            gpus, wanted = record.held.gpu_count(change.topology), gpus_of_roles(record.spec)
            ends_s = run.start(self.now, gpus, gpus / wanted if wanted else len(record.held.nodes) / record.spec.nodes)
            self._running += 1
            self._idle.count_running(gpus, run.borrow)
            self._at(ends_s, _END, (record.id, run.stretch))
            self._reports.follow(record.id, record.spec, run)

    def _note_status(self, record: Record, status: str) -> None:
        job_id, idle, run = record.id, self._idle, self.runs[record.id]
        if status in ("vacating", "preempting"):
            idle.handing_over.add(job_id)
        else:
            idle.handing_over.discard(job_id)
        if status == "degraded":
            idle.degraded.add(job_id)
            self._broken.add(job_id)
        else:
            idle.degraded.discard(job_id)
            if status in ("placed", "ended"):
                self._broken.discard(job_id)
        if job_id in self._queued:
            idle.waiting[self._queued.pop(job_id)] -= 1
        if status == "queued" and not run.borrow and run.nodes:
            self._queued[job_id] = min(record.spec.slice, record.spec.nodes)
            idle.waiting[self._queued[job_id]] += 1
