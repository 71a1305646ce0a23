"""From wishes to the best plan that the effort finds: a greedy solution, the search from it, and a trial of each."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rackfit.cluster.plan import Plan
from rackfit.cluster.state import State
from rackfit.heuristics.defrag.goal import Rules
from rackfit.heuristics.defrag.greedy import greedy
from rackfit.heuristics.defrag.ordering import Ordered, in_order
from rackfit.heuristics.defrag.pieces import TRIFLE
from rackfit.heuristics.defrag.problem import Problem
from rackfit.solver.draft import Draft
from rackfit.solver.effort import Allowance, Effort
from rackfit.solver.goals import JointGoal, Wishes
from rackfit.solver.result import Result
from rackfit.solver.trial import Missed, RefusedStepError, Tried, try_out

# After so many refusals, or after any once time is up, all the jobs with roles or resources stay. Those are what the
# model knows least of, so the next start is most likely the last.
_MOST_REFUSALS = 5
_SHARE_FOR_REPORTS = 0.2  # of the search's time, at most


class Found(NamedTuple):
    plan: Plan  # with no reason yet
    missed: Missed
    is_out_of_reach: bool  # it is proven that no plan meets all the wishes


def best_plan(
    empty: Draft,
    start: State,
    wishes: Wishes,
    rules: Rules,
    effort: Effort,
    report: Callable[[Found], object] | None,
    left_if_missed: float = 0,
) -> Found:
    """`start` is the state of the `empty` draft. `report` hears of plans that are the best so far. If the greedy plan
    misses the wishes, the share `left_if_missed` of the effort is left over.

    A job whose move is refused stays where it is, and a newcomer that does not fit its room gets none. Then the
    planning starts again, and proves nothing about the wishes as they were.
    """
    asked, is_whole, refusals = wishes.jobs, True, 0
    had_time = not effort.is_out_of_time  # a caller who gives none wants the whole greedy plan

    def of_all_wishes(found: Found) -> Found:
        if is_whole:
            return found
        missed = found.missed._replace(jobs=[job_id for job_id in asked if job_id not in found.plan.for_jobs])
        return Found(dataclasses.replace(found.plan, bound=None, assumes=""), missed, False)

    while True:
        try:
            attempt = _Attempt(empty, start, wishes, rules, effort)
            found = attempt.search(report and (lambda found: report(of_all_wishes(found))), left_if_missed)
        except RefusedStepError as refused:
            pinned, refusals = {*rules.pinned, *refused.job_ids}, refusals + 1
            if refusals >= _MOST_REFUSALS or (had_time and effort.is_out_of_time):
                pinned.update(record.id for record in start.jobs.values() if record.spec.takes_resources)
            rules = dataclasses.replace(rules, pinned=pinned)
        else:
            if not (wasted_on := attempt.best.wasted_on):
                return of_all_wishes(found)
            wishes = dataclasses.replace(wishes, jobs={k: v for k, v in wishes.jobs.items() if k not in wasted_on})
        is_whole = False


class _Attempt:
    def __init__(self, empty: Draft, start: State, wishes: Wishes, rules: Rules, effort: Effort) -> None:
        self._empty, self._wishes, self._effort = empty, wishes, effort
        self._joint = JointGoal(start, wishes)
        self._problem = Problem(start, self._joint.goal, rules)
        self._first = self._last_tried = in_order(greedy(self._problem))
        self._trials, self._reported_at = Allowance(effort, margin=2), 0.0
        self._greedy = self.best = self._try(self._first)
        self._best_of = self._first  # the solution behind `best`

    def search(self, report: Callable[[Found], object] | None, left_if_missed: float) -> Found:
        def tell(result: Result) -> None:
            """Not every time, as a report needs a trial."""
            if report and (time.monotonic() - self._reported_at) * _SHARE_FOR_REPORTS >= self._trials.longest_s:
                report(self._found(result))
                self._reported_at = time.monotonic()

        result = Result(self._first)
        if not (self._first.units or self._first.solution.short):
            result = Result(self._first, bound=0)
        elif not self._effort.spent and not self.best.wasted_on:
            tell(result)
            from rackfit.solver.search import improve  # OR-Tools takes a while to load

            effort = self._effort.share(1 - left_if_missed * any(self.best.missed.counts))
            result = improve(self._problem, self._first, effort, tell)
        return self._found(result)

    def _try(self, ordered: Ordered) -> Tried:
        with self._trials.timing():
            return try_out(self._empty, self._wishes, self._joint, ordered)

    def _merit(self, tried: Tried) -> tuple[object, ...]:
        """The lower the better."""
        slots = tried.plan.slots_after_waiting if self._wishes.most_slots else 0
        return bool(tried.wasted_on), tried.missed.counts, -slots

    def _found(self, result: Result) -> Found:
        if result.best is not self._last_tried:
            self._last_tried = result.best
            with suppress(RefusedStepError):
                tried = self._try(result.best)
                if (self._merit(tried), tried.plan.cost) <= (self._merit(self.best), self.best.plan.cost):
                    self.best, self._best_of = tried, result.best
        plan, missed, bound = self.best.plan, self.best.missed, self._bound(result)
        gets_as_far = self._merit(self._greedy) <= self._merit(self.best)
        plan = dataclasses.replace(
            plan,
            greedy_cost=self._greedy.plan.cost if gets_as_far else None,
            bound=bound,
            assumes=self._assumes() if bound else "",
        )
        is_proven = result.least_short > 0 and self._is_exact() and any(missed.counts)
        return Found(plan, missed, is_proven)

    def _bound(self, result: Result) -> float | None:
        """That of the search, less the TRIFLE that it adds to the cost of each move to break ties."""
        pieces, cost = self._problem.pieces, self.best.first_cost
        if not self.best.plan.steps:
            return 0.0
        if result.bound is None or result.best.solution.short != self._best_of.solution.short:
            return None
        if result.bound >= self._best_of.solution.cost - 2e-4:
            return cost
        return min(cost, max(round(result.bound - TRIFLE * (len(pieces.records) + len(pieces.drops)), 3), 0))

    def _is_exact(self) -> bool:
        return self._joint.is_exact and self._problem.is_exact

    def _assumes(self) -> str:
        text = "each job moves at most once" + ("" if self._problem.rules.exchanges else ", and none in an exchange")
        return text if self._is_exact() else f"{text}, among the moves that the model has"
