"""One job's progress. Its checkpoints come at a steady pace, so they are worked out when needed and are no events."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_ROUNDING = 1e-9  # of an interval: a checkpoint that is due this near the end of the work is not taken


class Checkpoints(NamedTuple):
    work_s: float  # between two of them. 0: work is saved as it is done.
    cost_s: float  # of writing one, during which no work is done

    @property
    def period_s(self) -> float:
        return self.work_s + self.cost_s

    def time_for(self, work_s: float) -> float:
        """To do this much work undisturbed. No checkpoint follows the last of it."""
        if not self.cost_s:
            return work_s
        return work_s + self.cost_s * max(math.ceil(work_s / self.work_s - _ROUNDING) - 1, 0)

    def work_in(self, seconds: float) -> tuple[float, float]:
        """The work that is saved after this long, and the work done since."""
        if not self.work_s:
            return seconds, 0.0
        written, rest_s = divmod(seconds, self.period_s)
        return written * self.work_s, min(rest_s, self.work_s)


@dataclass(slots=True, kw_only=True)
class Run:
    """A job runs in stretches. Each but the first begins with a pause, in which it restarts."""

    arrived_s: float
    run_s: float  # its work: the time that it takes at its full size, with nothing lost
    nodes: float  # at its full size. For a job with roles, as many as would have its GPUs.
    full_gpus: int
    priority: int
    borrow: bool
    tenant: str
    checkpoints: Checkpoints
    counts_from_s: float  # the end of the warm-up
    kept_s: float = 0.0  # the part of `run_s` that earlier stretches saved
    first_start_s: float | None = None
    ended_s: float | None = None
    # Since the warm-up:
    counted_kept_s: float = 0.0
    ran_s: float = 0.0
    gpu_s: float = 0.0  # held while it ran
    kept_gpu_s: float = 0.0
    repairs: int = 0  # those that left it degraded too
    preemptions: int = 0
    # Of its stretches:
    pause_s: float = 0.0  # at the start of the next stretch
    stretch: int = 0  # changes at each start and stop
    running: bool = False
    # Of the present stretch:
    since_s: float = 0.0
    works_from_s: float = 0.0  # after the pause
    gpus: int = 0
    speed: float = 1.0  # as a share of that at its full size

    def start(self, now: float, gpus: int, speed: float) -> float:
        """Returns when it will end if left alone."""
        if self.first_start_s is None:
            self.first_start_s, self.pause_s = now, 0.0
        self.since_s, self.works_from_s = now, now + self.pause_s
        self.running, self.gpus, self.speed, self.stretch = True, gpus, speed, self.stretch + 1
        return self.works_from_s + self.checkpoints.time_for(max(self.run_s - self.kept_s, 0) / speed)

    def stop(self, now: float, buckets: dict[str, float], *, saves: bool, pause_s: float = 0.0) -> None:
        """Unless it `saves`, the work since the last checkpoint is lost. Of pauses that overlap, the longest counts."""
        if self.running:
            held_s, kept_s, writing_s = self._spent_until(now, saves)
            self.kept_s += kept_s * self.speed
            if self.since_s < self.counts_from_s:
                held_before_s, done_before_s, writing_before_s = self._spent_until(min(now, self.counts_from_s), True)
                held_s, writing_s = held_s - held_before_s, writing_s - writing_before_s
                kept_s = max(kept_s - done_before_s, 0)
            buckets["lent" if self.borrow else "useful"] += kept_s * self.gpus
            buckets["checkpointing"] += writing_s * self.gpus
            buckets["lost"] += (held_s - kept_s - writing_s) * self.gpus
            self.counted_kept_s += kept_s * self.speed
            self.kept_gpu_s += kept_s * self.gpus
            self.ran_s += held_s
            self.gpu_s += held_s * self.gpus
            self.running, self.stretch, self.pause_s = False, self.stretch + 1, self.works_from_s - now
        self.pause_s = max(self.pause_s, pause_s)

    def _spent_until(self, now: float, saves: bool) -> tuple[float, float, float]:
        """The present stretch's length, and the parts of it that went on kept work and on writing checkpoints."""
        busy_s = max(now - self.works_from_s, 0)
        saved_s, unsaved_s = self.checkpoints.work_in(busy_s)
        writing_s = max(busy_s - saved_s - unsaved_s, 0) if self.checkpoints.cost_s else 0.0
        return now - self.since_s, saved_s + unsaved_s if saves else saved_s, writing_s

    def since_first_start_s(self, now: float) -> float:
        """Until its end, if it has ended. The warm-up does not count."""
        if self.first_start_s is None:
            return 0.0
        return (now if self.ended_s is None else self.ended_s) - max(self.first_start_s, self.counts_from_s)

    def checkpoints_around(self, now: float) -> tuple[float, float]:
        """When the running job last had no unsaved work, and when its next checkpoint will have been written."""
        if now < self.works_from_s:
            return now, self.works_from_s
        period_s = self.checkpoints.period_s
        last_s = self.works_from_s + math.floor((now - self.works_from_s) / period_s + _ROUNDING) * period_s
        return min(last_s, now), last_s + period_s
