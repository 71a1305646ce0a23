"""Why a plan misses its wishes, in words that claim no more than is known.

A wish is *out of reach* only if counting GPUs or the solver proves it. An obstacle is named only if a plan is found
without it.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from rackfit.cluster.errors import counted, quote, some
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.plan import Plan
from rackfit.cluster.record import Record
from rackfit.cluster.state import Cluster, State
from rackfit.heuristics.defrag.goal import Rules
from rackfit.heuristics.defrag.pieces import is_ending
from rackfit.heuristics.steps import why_it_is_not_evicted, why_it_stays
from rackfit.solver.draft import Draft
from rackfit.solver.effort import Effort
from rackfit.solver.goals import Wishes
from rackfit.solver.planning import Found, best_plan
from rackfit.solver.tenancy import least_gpus

_some = partial(some, most=5, separator=", ")


class Terms(NamedTuple):
    cluster: Cluster
    wishes: Wishes
    rules: Rules


class _Obstacle(NamedTuple):
    name: str
    verb: str  # is, or are
    lifted: Callable[[Terms], Terms]
    detail: Callable[[Plan], str]  # from a plan that was made without it. Empty if that plan has no need of this.


class Explainer:
    """Gives their reasons to the plans that are found from one start, on the same terms."""

    def __init__(self, start: State, terms: Terms, refusals: Sequence[str] = ()) -> None:
        """`refusals` are sentences about wishes that were dropped before any planning."""
        self._start, self._terms, self._refusals = start, terms, refusals

    @cached_property
    def _too_few(self) -> str:
        return _too_few_gpus(self._start, self._terms)

    def plan(self, found: Found, cause: str = "") -> Plan:
        missed = _what_is_missed(self._start, self._terms, found, self._too_few) if any(found.missed.counts) else ""
        reason = " ".join(filter(None, [*self._refusals, missed, cause]))
        return dataclasses.replace(found.plan, reached=not reason, reason=reason)

    def obstacle(self, found: Found, effort: Effort) -> str:
        """A cause for a plan that misses. It takes more planning, unless counting GPUs has given one."""
        return "" if self._too_few else _obstacle(self._start, self._terms, found, effort)


def _what_is_missed(start: State, terms: Terms, found: Found, too_few: str) -> str:
    """A sentence for each wish."""
    wishes, missed = terms.wishes, found.missed
    is_proven = found.is_out_of_reach or bool(too_few)
    said = ["The wishes together are out of reach."] if is_proven and wishes.count > 1 else []
    is_proven &= wishes.count == 1
    if missed.on_drained:
        stuck = [
            f"{quote(one)} ({_why_it_stays(start, start.jobs[one], terms, is_proven)})" for one in missed.on_drained
        ]
        said.append(f"These jobs stay on drained nodes: {_some(stuck)}.")
    if missed.on_reserved:
        said.append(
            f"No moves were found that take these off reserved nodes: {_some(list(map(quote, missed.on_reserved)))}."
        )
    if missed.racks:
        racks, best = counted(wishes.drain_racks, "rack"), wishes.drain_racks - missed.racks
        head = f"Emptying {racks} is out of reach" if is_proven else f"No plan was found that empties {racks}"
        said.append(f"{head}: the best found is {best:,}.")
    if missed.jobs:
        jobs = f"{'job' if len(missed.jobs) == 1 else 'jobs'} {_some([quote(job_id) for job_id in missed.jobs])}"
        said.append(
            f"Room for {jobs} is out of reach." if is_proven else f"No moves were found that make room for {jobs}."
        )
    if missed.slots:
        slots, verb = f"{counted(wishes.slots, 'slot')} of {wishes.size}", "is" if wishes.slots == 1 else "are"
        head = f"{slots} {verb} out of reach" if is_proven else f"No plan was found for {slots}"
        said.append(f"{head}: the best found is {wishes.slots - missed.slots:,}.")
    return " ".join(filter(None, [*said, too_few]))


def _why_it_stays(start: State, record: Record, terms: Terms, is_proven: bool) -> str:
    if record.id in terms.rules.keep:
        return "it is kept"
    if record.spec.borrow and terms.rules.evicts:
        return why_it_is_not_evicted(start, record) or "evicting it costs more than is allowed"
    cause = why_it_stays(start, record, assume_movable=terms.rules.assume_movable)
    return cause or ("no plan moves them all" if is_proven else "no room was found")


def _too_few_gpus(start: State, terms: Terms) -> str:
    """Empty unless the wishes fail even if jobs could be cut up at will."""
    topology, wishes = start.topology, terms.wishes
    # By node: the GPUs that could take work.
    well = topology.gpus * ((start.health == 0) & (topology.rack_of >= 0))
    by_rack = topology.count_by_rack(well)
    wanted = sum(least_gpus(start, spec) for spec in wishes.jobs.values())
    wanted += wishes.slots * wishes.size * int(well[well > 0].min(initial=topology.most_gpus))
    wanted += sum(sorted(by_rack[by_rack > 0].tolist())[: wishes.drain_racks])
    free = int(well.sum())
    for record in start.jobs.values():
        if record.held and not record.spec.borrow and not is_ending(start, record, terms.rules.by):
            nodes = record.held.present().nodes
            least = min(least_gpus(start, record.spec), start.held_gpus(record))
            unwell = min(int(topology.gpus[nodes[well[nodes] == 0]].sum()), least)
            free -= least - unwell
            # A job on drained nodes needs as much room elsewhere.
            wanted += unwell if wishes.empty_drained and (start.health[nodes] & DOWN == 0).all() else 0
    if wanted <= free:
        return ""
    return f"The free nodes are too few: it takes {counted(wanted, 'GPU')}, and at most {max(free, 0):,} can be freed."


def _obstacle(start: State, terms: Terms, found: Found, effort: Effort) -> str:
    """The first without which the wishes are met; or else those without which they are, together; or else one that
    helps."""
    obstacles = list(_possible_obstacles(start, terms))
    trials = [[one] for one in obstacles] + ([obstacles] if len(obstacles) > 1 else [])
    helps = ""
    for turn, lifted in enumerate(trials):
        freer = terms
        for one in lifted:
            freer = one.lifted(freer)
        empty = Draft(freer.cluster, freer.wishes.size)
        state = start if freer.cluster is terms.cluster else empty.state()
        other = best_plan(empty, state, freer.wishes, freer.rules, effort.share(1 / (len(trials) - turn)), None)
        if other.missed.counts < found.missed.counts and (used := [one for one in lifted if one.detail(other.plan)]):
            is_met = not any(other.missed.counts)
            words = _in_words(used, other.plan, is_met, found.is_out_of_reach)
            if is_met:
                return words
            helps = helps or words
    if helps or found.missed.on_drained:
        return helps
    return "No single obstacle was found." if found.is_out_of_reach else "A longer search may find a way."


def _in_words(obstacles: list[_Obstacle], plan: Plan, is_met: bool, is_proven: bool) -> str:
    if len(obstacles) == 1 and is_met and is_proven:
        (only,) = obstacles
        return f"{only.name.capitalize()} {only.verb} the obstacle: {only.detail(plan)}"
    names, outcome = " and ".join(one.name for one in obstacles), "was found" if is_met else "gets further"
    if len(obstacles) == 1:
        return f"But for {names}, a plan {outcome}: {obstacles[0].detail(plan)}"
    details = " ".join(f"{one.name.capitalize()}: {one.detail(plan)}" for one in obstacles)
    return f"But for {names}, a plan {outcome}. {details}"


def _possible_obstacles(start: State, terms: Terms) -> Iterator[_Obstacle]:
    def with_rules(**changes: Any) -> Callable[[Terms], Terms]:
        return lambda one: one._replace(rules=dataclasses.replace(one.rules, **changes))

    def stepping(ids: Collection[str], advice: str = "") -> Callable[[Plan], str]:
        def detail(plan: Plan) -> str:
            names = [step.job for step in plan.steps if step.job in ids]
            return f"{_some(names)}.{advice}" if names else ""

        return detail

    def without_budget(one: Terms) -> Terms:
        return one._replace(wishes=dataclasses.replace(one.wishes, budget_gpu_s=math.inf))

    def cost(plan: Plan) -> str:
        return f"{math.ceil(plan.cost):,} GPU-seconds would do." if plan.cost > terms.wishes.budget_gpu_s else ""

    def without_pacing(one: Terms) -> Terms:
        settings = one.cluster.settings
        planning = dataclasses.replace(settings.planning, move_interval_s=0, cost_per_hour_gpu_s=0)
        settings = dataclasses.replace(settings, planning=planning)
        return one._replace(cluster=dataclasses.replace(one.cluster, settings=settings))

    def without_reservations(one: Terms) -> Terms:
        return one._replace(cluster=dataclasses.replace(one.cluster, reservations=()))

    def exchanges(plan: Plan) -> str:
        return "--exchanges lets jobs swap places." if any(step.exchange for step in plan.steps) else ""

    rules, running = terms.rules, [record for record in start.jobs.values() if record.held]
    if terms.wishes.budget_gpu_s < math.inf:
        yield _Obstacle("the budget", "is", without_budget, cost)
    if rules.keep:
        yield _Obstacle("kept jobs", "are", with_rules(keep=()), stepping(rules.keep))
    if not rules.exchanges:
        yield _Obstacle("the ban on exchanges", "is", with_rules(exchanges=True), exchanges)
    if not rules.assume_movable and (
        fixed := {record.id for record in running if not (record.spec.movable or record.spec.borrow)}
    ):
        advice = " --assume-movable shows what moving them would gain."
        yield _Obstacle("unmovable jobs", "are", with_rules(assume_movable=True), stepping(fixed, advice))
    causes = {record.id: why_it_stays(start, record, assume_movable=True) for record in running}
    if paced := {
        job_id
        for job_id, cause in causes.items()
        if cause and start.jobs[job_id].status == "placed" and job_id not in start.beside
    }:
        advice = " See planning.move_interval_s and cost_per_hour_gpu_s."
        yield _Obstacle("jobs that may not move for now", "are", without_pacing, stepping(paced, advice))
    if rules.keep_whole:
        advice = " Each is within its tenant's quota, or outranks a job that the room is for."
        yield _Obstacle(
            "jobs that may not shrink", "are", with_rules(keep_whole=()), stepping(rules.keep_whole, advice)
        )
    if terms.cluster.reservations:
        ids = _some([one.id for one in terms.cluster.reservations])
        yield _Obstacle("reservations", "are", without_reservations, lambda _: f"the cluster has {ids}.")
