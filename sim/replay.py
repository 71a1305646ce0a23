"""The event loop: it plays the orchestrator to a real engine, obeying every notice at once."""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from rackfit.cluster import Cluster, Job, Plan
from rackfit.cluster.record import Record
from rackfit.engine import Engine
from rackfit.engine.api import enqueue, start_plan, vacate_all
from rackfit.engine.events import Change, HealthChanged, JobChanged, PlanChanged
from rackfit.sim.accounts import BUCKETS, Idle, Run, check_sum, gpus_of_roles
from rackfit.sim.faults import Outage
from rackfit.sim.job_traces import Arrival
from rackfit.solver.requests import Wish

# At one instant: jobs end, nodes return, nodes fail, faults of no length end, jobs arrive, and a plan is made.
_END, _UP, _DOWN, _BLIP, _ARRIVE, _PLAN = range(6)
_SAVED_FIRST = {"plan", "resized"}  # notices that leave time for a checkpoint


class Replay:
    def __init__(
        self,
        cluster: Cluster,
        checkpoint_s: float,
        planner: Callable[[Cluster, Wish], Plan] | None,
        plan_every_s: float,
    ) -> None:
        self.engine, self.checkpoint_s, self._planner, self._plan_every_s = (
            Engine(cluster),
            checkpoint_s,
            planner,
            plan_every_s,
        )
        self._state = self.engine.view.state
        self.buckets = dict.fromkeys(BUCKETS, 0.0)
        self.runs: dict[str, Run] = {}
        self.counts: Counter[str] = Counter()
        self.repairs: Counter[str] = Counter()
        self.broken_s: dict[str, float] = defaultdict(float)  # by job: from a fault until it had all its nodes again
        self.engine_s = self.now = 0.0
        self._idle = Idle(self._state, self.buckets)
        self._agenda: list[tuple[float, int, int, Any]] = []
        self._changes: list[Change] = []
        self._faults: Counter[str] = Counter()
        self._queued: dict[str, int] = {}
        self._broken: set[str] = set()
        self._entries = 0
        self._running = 0  # jobs
        tenants = cluster.settings.tenants.values()
        self._has_caps = any(one.limit_gpus is not None or one.quota_gpus is not None for one in tenants)
        self.engine.view.listen(self._changes.extend)

    def _at(self, when: float, kind: int, what: Any) -> None:
        self._entries += 1
        heapq.heappush(self._agenda, (when, kind, self._entries, what))

    def play(
        self, arrivals: Sequence[Arrival], outages: Sequence[Outage], horizon_s: float | None, give_up_s: float
    ) -> None:
        """Until `horizon_s`; or without one, until the last job ends, or at the latest `give_up_s`.

        If the jobs that are left then never start, the time spent in waiting for them is not counted.
        """
        for arrival in arrivals:
            self._at(arrival.at_s, _ARRIVE, arrival)
        for start_s, end_s, node in outages:
            self._at(start_s, _DOWN, node)
            self._at(end_s, _UP if end_s > start_s else _BLIP, node)
        if self._planner:
            self._at(self._plan_every_s, _PLAN, None)
        coming, end_s, state = len(arrivals), give_up_s if horizon_s is None else horizon_s, self._state
        self._call(self.engine.advance, 0.0)
        stalled: tuple[float, dict[str, float]] | None = None  # the time and the buckets since when no job has run
        while horizon_s is not None or coming or state.jobs:
            is_stalled = horizon_s is None and not (coming or self._running or self._idle.degraded)
            stalled = (stalled or (self.now, dict(self.buckets))) if is_stalled else None
            deadline = self.engine.next_deadline()
            when = min(self._agenda[0][0] if self._agenda else math.inf, math.inf if deadline is None else deadline)
            if when > self.now:
                self._pass(min(when, end_s) - self.now)
                self.now = min(when, end_s)
                if when >= end_s:
                    break
            if self.now > state.now or when == deadline:
                self._call(self.engine.advance, self.now)
            if self._agenda and self._agenda[0][0] == when:
                _, kind, _, what = heapq.heappop(self._agenda)
                coming -= kind == _ARRIVE
                self._handle(kind, what)
        if stalled:
            self.now, self.buckets = stalled
        for run in self.runs.values():
            run.stop(self.now, self.buckets, None)
        check_sum(self.buckets, self.now * float(self._idle.total_gpus))

    def _pass(self, seconds: float) -> None:
        self._idle.book(seconds, not self._has_caps or self.engine.view.head() is not None)
        for job_id in self._broken:
            self.broken_s[job_id] += seconds

    def _handle(self, kind: int, what: Any) -> None:
        engine = self.engine
        if kind == _END:
            job_id, stretch = what
            if self.runs[job_id].stretch == stretch:
                self.counts["finished"] += 1
                self._call(engine.release, job_id)
        elif kind == _ARRIVE:
            self._arrive(what)
        elif kind == _PLAN:
            self._plan()
            self._at(self.now + self._plan_every_s, _PLAN, None)
        else:
            nodes = [what]
            while self._agenda and self._agenda[0][:2] == (self.now, kind):
                nodes.append(heapq.heappop(self._agenda)[3])
            (self._faults.update if kind == _DOWN else self._faults.subtract)(nodes)
            if kind == _DOWN:
                self._call(lambda: engine.report_nodes(down=nodes))
            elif mended := [node for node in nodes if not self._faults[node]]:
                self._call(lambda: engine.report_nodes(up=mended))

    def _arrive(self, arrival: Arrival) -> None:
        job: Job = arrival.job
        spec = self._state.specs.of(job)
        nodes = gpus_of_roles(spec) / self._state.topology.most_gpus if spec.roles else spec.nodes
        self.runs[job.id] = Run(self.now, arrival.run_s, nodes, spec.borrow, spec.restart_s, spec.tenant)
        self._call(enqueue, self.engine, job.id, spec)

    def _plan(self) -> None:
        assert self._planner
        for wish in () if self._state.applying else self.engine.view.wishes():
            began = time.perf_counter()
            plan = self._planner(self.engine.snapshot(), wish)
            self.engine_s += time.perf_counter() - began
            if plan.steps:
                self._call(start_plan, self.engine, plan)

    def _call(self, command: Callable[..., object], *arguments: object) -> None:
        """Run a command, and answer the notices that it brings until there are none."""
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
        """Returns the id of a job that has a notice to answer."""
        if type(change) is HealthChanged:
            self._idle.recount_health()
        elif type(change) is PlanChanged:
            self.counts["plan_steps"] += change.kind == "step_started"
        elif type(change) is JobChanged:
            self._note_job(change, change.record)
            return change.record.id if change.record.handover else None
        return None

    def _note_job(self, change: JobChanged, record: Record) -> None:
        job_id, kind, idle = record.id, change.kind, self._idle
        run, status = self.runs[job_id], "ended" if kind == "released" else record.status
        if change.remedy:
            self.repairs[change.remedy] += 1
        elif kind == "notice" and record.handover and record.handover.by:
            self.counts["preemptions"] += 1
        if kind in ("repaired", "degraded", "grown") or status != "placed":
            saves = kind in ("grown", "released") or bool(
                kind == "notice" and record.handover and record.handover.cause in _SAVED_FIRST
            )
            self._running -= run.running
            run.stop(self.now, self.buckets, None if saves else self.checkpoint_s)
        if status == "placed" and not run.running and record.held:
            gpus, wanted = record.held.gpu_count(change.topology), gpus_of_roles(record.spec)
            ends_s = run.start(self.now, gpus, gpus / wanted if wanted else len(record.held.nodes) / record.spec.nodes)
            self._running += 1
            self._at(ends_s, _END, (job_id, run.stretch))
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
