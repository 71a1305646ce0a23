"""The wishes that a plan can have, each turned into goals for the greedy defragmenter and the solver."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from rackfit.cluster import Cluster, InputError, Job, checks
from rackfit.cluster.files import gc_paused
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.plan import Plan
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.heuristics.defrag.board import Outcome
from rackfit.heuristics.defrag.greedy import greedy
from rackfit.heuristics.defrag.options import Goal, Options
from rackfit.solver.draft import Draft, optimize
from rackfit.solver.effort import Effort, effort_within
from rackfit.solver.making_room import NO_ROOM_FOR_ROLES, empty_drained_nodes, fit_jobs
from rackfit.solver.pooling import plan_refill, plan_spares
from rackfit.solver.requests import Wish
from rackfit.solver.result import Result, judged


def plan_for_wish(cluster: Cluster, wished: Wish, progress: Callable[[Plan], object] | None = None) -> Plan:
    wish: dict[str, Any] = dict(wished)
    if wish.pop("refill", False):
        return plan_refill(cluster)
    if not wish.pop("spares", False):
        if stray := wish.keys() & {"target", "down_fraction"}:
            raise InputError(f"{min(stray)} goes with the wish spares")
        return defrag(cluster, **wish, progress=progress)
    if stray := wish.keys() - {"target", "down_fraction", "time_limit_s", "work_limit", "seed"}:
        raise InputError(f"{min(stray)} does not go with the wish spares")
    return plan_spares(cluster, **wish, progress=progress)


def defrag(
    cluster: Cluster,
    *,
    slice: int | None = None,
    slots: int | None = None,
    jobs: Sequence[Job] | None = None,
    empty_drained: bool = False,
    budget_gpu_s: float | None = None,
    assume_movable: bool = False,
    time_limit_s: float | None = None,
    work_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[Plan], object] | None = None,
) -> Plan:
    """Plan moves for one wish: `slots` in all, room for `jobs`, no job on a drained node, or else the most slots.

    The greedy plan is always made, whatever the limits. With `work_limit` and no `time_limit_s`, the same arguments
    give the same plan. `progress` is given each plan that is the best so far. If the wish is out of reach, the
    plan is the best that can be had, and has `reached` false and a `reason`.
    """
    if (slots is not None) + (jobs is not None) + empty_drained > 1:
        raise InputError("a plan has one wish: slots, jobs to fit, or emptying drained nodes")
    size = cluster.settings.slice if slice is None else checks.whole("slice", slice, 1, MAX_NODES)
    wanted = None if slots is None else checks.whole("slots", slots, 0, MAX_NODES)
    if budget_gpu_s is not None and not 0 <= budget_gpu_s <= 1e15:
        raise InputError(f"the budget must be from 0 to 1e15 GPU-seconds, not {budget_gpu_s}")
    budget = math.inf if budget_gpu_s is None else budget_gpu_s
    effort = effort_within(time_limit_s, work_limit, seed)

    def plan_for(draft: Draft, effort: Effort, report: Callable[[Plan], object] | None) -> Plan:
        if jobs is not None:
            return fit_jobs(draft, jobs, budget, effort, report)
        if empty_drained:
            return empty_drained_nodes(draft, budget, effort)
        return _more_slots(draft, wanted, budget, effort, report)

    with gc_paused():
        plan = plan_for(Draft(cluster, size, assume_movable), effort, progress)
        if plan.reached or "never fits this cluster" in plan.reason or plan.reason.startswith(NO_ROOM_FOR_ROLES):
            return plan
        if progress:
            progress(plan)
        cause = "The free nodes are too few, or too scattered to take the jobs that would have to move."
        if any(record.held and (record.spec.takes_resources or record.spec.beside) for record in cluster.records):
            cause += " No plan moves a job with roles, resources or beside, or one that another is beside."
        unlimited, budget = budget < math.inf, math.inf
        if unlimited and _gets_further(plan_for(Draft(cluster, size, assume_movable), Effort(0), None), plan):
            cause = "The budget is the obstacle."
        elif not assume_movable and any(record.held and not record.spec.movable for record in cluster.records):
            freer = plan_for(Draft(cluster, size, True), Effort(0), None)
            fixed = {record.id for record in cluster.records if not record.spec.movable}
            if _gets_further(freer, plan) and (names := [step.job for step in freer.steps if step.job in fixed]):
                more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
                cause = (
                    f"Unmovable jobs are {'the' if freer.reached else 'one'} obstacle: {', '.join(names[:5])}{more}. "
                    "--assume-movable shows what moving them would gain."
                )
    return dataclasses.replace(plan, reason=f"{plan.reason} {cause}")


def _gets_further(plan: Plan, than: Plan) -> bool:
    return (
        plan.reached or plan.slots_after_waiting > than.slots_after_waiting or len(plan.for_jobs) > len(than.for_jobs)
    )


def _more_slots(
    draft: Draft, wanted: int | None, budget: float, effort: Effort, report: Callable[[Plan], object] | None
) -> Plan:
    state = draft.state()
    scene, most = draft.scene(state), state.topology.size // draft.size
    uncounted = _slots_on_minority_types(state, draft) if len(state.topology.gpu_types) > 1 else 0
    options = Options(
        scene, Goal(draft.size, most if wanted is None else max(min(wanted, most) - uncounted, 0), budget=budget)
    )
    start = greedy(options)
    first = start.outcome()

    named: list[tuple[Outcome, Plan]] = []  # the latest

    def plan_of(result: Result) -> Plan:
        if not named or named[0][0] is not result.outcome:
            began = time.monotonic()
            named[:] = [(result.outcome, draft.plus(scene, result.outcome).plan(state))]
            effort.reserve(3 * (time.monotonic() - began))
        plan = judged(named[0][1], result, first, scene)
        if wanted is None or plan.slots_after_waiting >= wanted:
            return plan
        reason = f"{wanted:,} slots of {draft.size} are out of reach: the best found is {plan.slots_after_waiting:,}."
        return dataclasses.replace(plan, reached=False, reason=reason)

    def tell(result: Result) -> None:
        if report:
            report(plan_of(result))

    plan_of(Result(first))
    if not effort.spent:
        tell(Result(first))
    return plan_of(optimize(options, start, effort, tell))


def _slots_on_minority_types(state: State, draft: Draft) -> int:
    """In a rack of mixed GPU types, a goal counts only the commonest."""
    options = Options(draft.scene(state), Goal(draft.size, 0))
    rooms = zip(options.open, options.allowed, options.alone, strict=True)
    counted = sum(max(min(is_open, allowed), 0) // draft.size for is_open, allowed, alone in rooms if not alone)
    return int(slots_by_rack(state, draft.size).sum()) - counted
