"""The plans that a server makes unasked. Nobody reads why one falls short, so no time goes on finding out."""

import dataclasses
import math
from collections.abc import Callable, Mapping

from rackfit.cluster import Cluster
from rackfit.cluster.arrays import NO_NODES
from rackfit.cluster.files import gc_paused
from rackfit.cluster.plan import Plan
from rackfit.heuristics.defrag.goal import Rules
from rackfit.solver.draft import Draft
from rackfit.solver.effort import Effort, effort_within
from rackfit.solver.goals import Wishes
from rackfit.solver.obstacles import Explainer, Terms
from rackfit.solver.planning import Found, best_plan
from rackfit.solver.tenancy import kept_whole, over_limits


def plan_unasked(
    cluster: Cluster,
    *,
    floor_slots: int = 0,
    clear_by: float = -math.inf,
    gains_gpu_s: Mapping[str, float] | None = None,
    time_limit_s: float | None = None,
    work_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[Plan], object] | None = None,
) -> Plan:
    """The wishes are as in `Wish`."""
    effort, gains = effort_within(time_limit_s, work_limit, seed), gains_gpu_s or {}
    with gc_paused():
        empty = Draft(cluster, cluster.settings.slice)
        start = empty.state()
        jobs = {job_id: record.spec for job_id in gains if (record := start.jobs.get(job_id)) and not record.held}
        refused = over_limits(start, jobs)
        jobs = {job_id: spec for job_id, spec in jobs.items() if job_id not in refused}
        wishes = Wishes(size=empty.size, slots=floor_slots, jobs=jobs, gains_gpu_s=gains, clear_by=clear_by)
        if jobs:
            wishes = dataclasses.replace(wishes, budget_gpu_s=sum(gains[job_id] for job_id in jobs))
        gathering = start.gathering if jobs else None
        rules = Rules(
            exchanges=cluster.settings.planning.exchanges,
            evicts=not floor_slots,
            pinned={spec.beside.job for spec in jobs.values() if spec.beside},
            closed=NO_NODES if not gathering or gathering.job in jobs else gathering.nodes,
            keep_whole=kept_whole(start, jobs) if jobs else start.jobs.keys(),
        )
        explainer = Explainer(start, Terms(cluster, wishes, rules))

        def pays(plan: Plan) -> bool:
            return not jobs or plan.cost <= sum(gains[job_id] for job_id in plan.for_jobs)

        def report(found: Found) -> None:
            if progress and pays(found.plan):
                progress(explainer.plan(found))

        found = best_plan(empty, start, wishes, rules, effort, progress and report)
        # The search gets as many jobs in as the budget allows. The greedy planner weighs each job's gain.
        if not pays(found.plan):
            found = best_plan(empty, start, wishes, rules, Effort(0), None)
        if not pays(found.plan):
            return dataclasses.replace(empty.plan(start), reached=False, reason="No plan was found that pays.")
        return explainer.plan(found)
