"""The way in: a caller's wishes are checked, planned for, and answered with a plan and what it misses."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from rackfit.cluster import Cluster, InputError, Job, checks
from rackfit.cluster.errors import quote, suggest
from rackfit.cluster.files import gc_paused
from rackfit.cluster.job import Spec
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.plan import Plan
from rackfit.cluster.reservations import worded
from rackfit.cluster.state import State
from rackfit.heuristics.defrag.goal import Rules
from rackfit.heuristics.demand import could_ever_fit
from rackfit.heuristics.refusal import refusal
from rackfit.solver.draft import Draft
from rackfit.solver.effort import Effort, effort_within
from rackfit.solver.goals import Wishes
from rackfit.solver.newcomers import specs_of
from rackfit.solver.obstacles import Explainer, Terms
from rackfit.solver.planning import Found, best_plan
from rackfit.solver.pooling import plan_refill, plan_spares
from rackfit.solver.requests import Wish
from rackfit.solver.tenancy import kept_whole, over_limits
from rackfit.solver.unasked import plan_unasked

_SHARE_FOR_OBSTACLES = 0.2  # of the effort, once the greedy plan has missed the wishes
_MOST_REFUSALS = 5


def plan_for_wish(cluster: Cluster, wished: Wish, progress: Callable[[Plan], object] | None = None) -> Plan:
    wish: dict[str, Any] = dict(wished)
    if wish.pop("refill", False):
        return plan_refill(cluster)
    if wish.keys() & {"floor_slots", "clear_by", "gains_gpu_s"}:
        return plan_unasked(cluster, **wish, progress=progress)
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
    drain_racks: int | None = None,
    budget_gpu_s: float | None = None,
    assume_movable: bool = False,
    exchanges: bool | None = None,
    keep: Collection[str] = (),
    by: float | None = None,
    time_limit_s: float | None = None,
    work_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[Plan], object] | None = None,
) -> Plan:
    """Plan moves for all the wishes given: no job on a drained node, the cheapest `drain_racks` racks emptied, room
    for `jobs`, and `slots` slots besides. With none of them, plan for the most slots.

    The jobs in `keep` are left alone, and those that end by the time `by` are waited for. `exchanges` is by default
    as in the cluster's settings. The greedy plan is always made, whatever the limits. With `work_limit` and no
    `time_limit_s`, the same arguments give the same plan. `progress` is given plans that are the best so far. If a
    wish is missed, the plan is the best that was found, and has `reached` false and a `reason`.
    """
    if budget_gpu_s is not None and not 0 <= budget_gpu_s <= 1e15:
        raise InputError(f"the budget must be from 0 to 1e15 GPU-seconds, not {budget_gpu_s}")
    wishes = Wishes(
        size=cluster.settings.slice if slice is None else checks.whole("slice", slice, 1, MAX_NODES),
        slots=0 if slots is None else checks.whole("slots", slots, 0, MAX_NODES),
        most_slots=slots is None and jobs is None and drain_racks is None and not empty_drained,
        empty_drained=empty_drained,
        drain_racks=0
        if drain_racks is None
        else checks.whole("drain_racks", drain_racks, 0, len(cluster.topology.racks)),
        budget_gpu_s=math.inf if budget_gpu_s is None else budget_gpu_s,
    )
    effort = effort_within(time_limit_s, work_limit, seed)
    with gc_paused():
        start = Draft(cluster, wishes.size).state()
        newcomers = specs_of(start, jobs or ())
        refusals = _hopeless(start, newcomers)
        wishes = dataclasses.replace(wishes, jobs={k: spec for k, spec in newcomers.items() if k not in refusals})
        rules = Rules(
            assume_movable=assume_movable,
            exchanges=cluster.settings.planning.exchanges if exchanges is None else exchanges,
            evicts=not (wishes.jobs and all(spec.borrow for spec in wishes.jobs.values())),
            by=-math.inf if by is None else _checked_time(start, by),
            keep=_known_ids(start, keep),
            pinned={spec.beside.job for spec in wishes.jobs.values() if spec.beside},
            keep_whole=kept_whole(start, wishes.jobs),
        )
        return _explained(start, Terms(cluster, wishes, rules), list(refusals.values()), effort, progress)


def _known_ids(state: State, ids: Collection[str]) -> set[str]:
    if isinstance(ids, str):
        raise InputError(f"keep must be a list of job ids, not the text {quote(ids)}")
    for job_id in ids:
        if job_id not in state.jobs:
            raise InputError(f"keep: there is no job {quote(job_id)}. {suggest(job_id, state.jobs)}".rstrip())
    return set(ids)


def _checked_time(state: State, by: float) -> float:
    if not math.isfinite(by) or by < state.now:
        raise InputError(f"by must be a time that is not before the cluster's, which is {worded(state.now)}")
    return by


def _hopeless(state: State, newcomers: dict[str, Spec]) -> dict[str, str]:
    """A sentence for each job that no moves would let in."""
    never = {spec: refusal(state, spec).reason for spec in set(newcomers.values()) if not could_ever_fit(state, spec)}
    causes = {job_id: never[spec] for job_id, spec in newcomers.items() if spec in never}
    causes |= over_limits(state, {job_id: spec for job_id, spec in newcomers.items() if job_id not in causes})
    return {job_id: f"job {quote(job_id)} {cause.rstrip('.')}." for job_id, cause in causes.items()}


def _explained(
    start: State, terms: Terms, refusals: list[str], effort: Effort, progress: Callable[[Plan], object] | None
) -> Plan:
    explainer, empty = Explainer(start, terms, refusals[:_MOST_REFUSALS]), Draft(terms.cluster, terms.wishes.size)

    def report(found: Found) -> None:
        if progress:
            progress(explainer.plan(found))

    found = best_plan(empty, start, terms.wishes, terms.rules, effort, progress and report, _SHARE_FOR_OBSTACLES)
    if not any(found.missed.counts):
        return explainer.plan(found)
    report(found)
    return explainer.plan(found, explainer.obstacle(found, effort))
