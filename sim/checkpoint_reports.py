"""Telling the engine of checkpoints, from which it prices victims and times some moves.

A report of each would be most of a long simulation's work. So a job reports only if that could change a decision, only
just before the engine next acts, and only its latest checkpoint. Borrowers, who are many and can always be evicted,
report together, ten times in each interval.
"""

import heapq
import math
from collections.abc import Iterator

from rackfit.cluster import Cluster, Job
from rackfit.cluster.job import Spec
from rackfit.sim.runs import Run

_ROUNDS = 10
_Due = list[tuple[float, str, int, Run]]  # a heap: when a job next has something to report, its id, and its stretch


class CheckpointReports:
    def __init__(self, cluster: Cluster) -> None:
        settings = cluster.settings
        self._top_priority = -math.inf
        self._usual_priority = settings.defaults.get("priority", 0)
        self._equals_evict = bool(settings.tenants or settings.half_life_s or cluster.reservations)
        self._awaited: _Due = []  # of the jobs that a plan moves only after a checkpoint
        self._of_victims: _Due = []  # of the others that something could evict

    def expect(self, job: Job) -> None:
        """For each job that will come, before any starts."""
        self._top_priority = max(self._top_priority, self._usual_priority if job.priority is None else job.priority)

    def follow(self, job_id: str, spec: Spec, run: Run) -> None:
        """For a stretch that has just begun."""
        if not run.checkpoints.work_s:
            return
        if not spec.saves_on_notice:
            heapq.heappush(self._awaited, (run.since_s, job_id, run.stretch, run))
        elif spec.borrow or (spec.preemptible and (self._equals_evict or spec.priority < self._top_priority)):
            heapq.heappush(self._of_victims, (run.since_s, job_id, run.stretch, run))

    def next_awaited_s(self) -> float:
        """No checkpoint that a plan could be waiting for comes sooner."""
        return self._awaited[0][0] if self._awaited else math.inf

    def due(self, now: float) -> Iterator[tuple[str, float]]:
        """Each job that has saved its work since it last reported, and when."""
        for heap in (self._of_victims, self._awaited):
            while heap and heap[0][0] <= now:
                _, job_id, stretch, run = heapq.heappop(heap)
                if run.stretch == stretch:
                    last_s, next_s = run.checkpoints_around(now)
                    if run.borrow and heap is self._of_victims:
                        round_s = run.checkpoints.period_s / _ROUNDS
                        next_s = math.ceil(next_s / round_s) * round_s
                    heapq.heappush(heap, (max(next_s, math.nextafter(now, math.inf)), job_id, stretch, run))
                    yield job_id, last_s
