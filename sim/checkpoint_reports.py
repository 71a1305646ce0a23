"""Telling the engine of checkpoints, from which it prices victims.

A report of each would be most of a long simulation's work. So a job reports only if something could evict it, only
just before the engine next acts, and only its latest checkpoint.
"""

import heapq
import math
from collections.abc import Iterator

from rackfit.cluster import Cluster, Job
from rackfit.cluster.job import Spec
from rackfit.sim.runs import Run


class CheckpointReports:
    def __init__(self, cluster: Cluster) -> None:
        settings = cluster.settings
        self._top_priority = -math.inf
        self._usual_priority = settings.defaults.get("priority", 0)
        self._equals_evict = bool(settings.tenants or settings.half_life_s or cluster.reservations)
        self._due: list[tuple[float, str, int, Run]] = []  # a heap: the time, the job, and its stretch

    def expect(self, job: Job) -> None:
        """For each job that will come, before any starts."""
        self._top_priority = max(self._top_priority, self._usual_priority if job.priority is None else job.priority)

    def follow(self, job_id: str, spec: Spec, run: Run) -> None:
        """For a stretch that has just begun."""
        may_be_victim = spec.borrow or (spec.preemptible and (self._equals_evict or spec.priority < self._top_priority))
        if may_be_victim and run.checkpoints.work_s:
            heapq.heappush(self._due, (run.since_s, job_id, run.stretch, run))

    def due(self, now: float) -> Iterator[tuple[str, float]]:
        """Each job that has saved its work since it last reported, and when."""
        while self._due and self._due[0][0] <= now:
            _, job_id, stretch, run = heapq.heappop(self._due)
            if run.stretch == stretch:
                last_s, next_s = run.checkpoints_around(now)
                heapq.heappush(self._due, (next_s, job_id, stretch, run))
                yield job_id, last_s
