"""How long a search may go on: by the clock, or by a count of work that gives the same answer every time."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rackfit.cluster import checks

DEFAULT_TIME_LIMIT_S = 20.0


class Effort:
    def __init__(self, time_limit_s: float = math.inf, work_limit: float = math.inf, seed: int = 0) -> None:
        self.seed, self.work_left = seed, work_limit
        self._deadline = time.monotonic() + time_limit_s
        self._reserved_s = 0.0

    def reserve(self, seconds: float) -> None:
        """Stop this much earlier, to leave time for writing the plan out."""
        self._reserved_s += seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._reserved_s - time.monotonic()

    @property
    def is_out_of_time(self) -> bool:
        return self.seconds_left < 0.05

    @property
    def spent(self) -> bool:
        return self.is_out_of_time or self.work_left <= 0

    def share(self, fraction: float) -> "Effort":
        """A part of what is left. Its work is charged at once."""
        part = Effort(self.seconds_left * fraction, self.work_left * fraction, self.seed)
        self.work_left = self.work_left * (1 - fraction) if self.work_left < math.inf else math.inf
        return part

    def solve(self, model: Any, work: float) -> tuple[Any, bool, bool]:
        """Run CP-SAT for at most `work` of its deterministic seconds. Gives the solver, and: solved, proved."""
        from ortools.sat.python import cp_model

        solver = cp_model.CpSolver()
        parameters = solver.parameters
        parameters.num_workers = 1  # one worker is deterministic, and leaves a core for the server
        parameters.linearization_level = 2
        parameters.catch_sigint_signal = False
        parameters.random_seed = self.seed % 2**31
        parameters.max_deterministic_time = max(min(work, self.work_left), 0.001)
        parameters.max_time_in_seconds = max(self.seconds_left, 0.001)
        status = solver.solve(model)
        self.work_left -= max(solver.deterministic_time, 0.02)
        return solver, status in (cp_model.OPTIMAL, cp_model.FEASIBLE), status == cp_model.OPTIMAL


class Allowance:
    """Keeps back from an effort the time for one more go at a task that must also be done last."""

    def __init__(self, effort: Effort, margin: float) -> None:
        self._effort, self._margin = effort, margin
        self.longest_s = 0.0  # of the goes so far

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        if (took_s := time.monotonic() - began) > self.longest_s:
            self._effort.reserve(self._margin * (took_s - self.longest_s))
            self.longest_s = took_s


def effort_within(time_limit_s: float | None, work_limit: float | None, seed: int) -> Effort:
    """From a caller's arguments. With neither limit, the default time applies."""
    if time_limit_s is None:
        time_limit_s = DEFAULT_TIME_LIMIT_S if work_limit is None else math.inf
    else:
        checks.seconds("time_limit_s", time_limit_s)
    work = math.inf if work_limit is None else checks.seconds("work_limit", work_limit)
    return Effort(time_limit_s, work, checks.whole("seed", seed, 0, 2**63))
