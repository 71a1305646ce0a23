"""Plans for particular jobs: newcomers that must fit, and jobs that must leave drained nodes."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rackfit.cluster import InputError, Job, JobExistsError
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.errors import quote
from rackfit.cluster.job import Spec
from rackfit.cluster.occupancy import DRAINED
from rackfit.cluster.plan import Plan
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.room import NOBODY
from rackfit.cluster.state import State
from rackfit.heuristics.ask import Ask, ask_of, best_worth, rooms_of
from rackfit.heuristics.defrag.board import Board, Outcome
from rackfit.heuristics.defrag.greedy import greedy
from rackfit.heuristics.defrag.naming import step_of
from rackfit.heuristics.defrag.options import Goal, Options
from rackfit.heuristics.defrag.scene import Scene, is_ending
from rackfit.heuristics.extend import ask_beside, place_near, rooms_beside
from rackfit.heuristics.place import place_best
from rackfit.heuristics.refusal import refusal
from rackfit.heuristics.steps import move_cost, why_it_stays
from rackfit.solver.draft import Draft, optimize
from rackfit.solver.effort import Effort
from rackfit.solver.result import Result, judged

_HOMES_TRIED = 6


class _Cleared(NamedTuple):
    result: Result
    greedy: Outcome
    full: bool


def _clear_for(
    scene: Scene, spec: Spec, ask: Ask, types: Sequence[str], budget: float, effort: Effort
) -> _Cleared | None:
    """Room for `ask`, in the GPU type and domain where it is cheapest."""
    state, topology = scene.state, scene.topology
    if ask.level < topology.rack_level:  # slices that may span racks need nodes, not slots
        ask = ask._replace(
            slices=ask.nodes, size=1, rest=0, within=max(ask.within, ask.level), level=topology.rack_level
        )
    homes = []
    for room in rooms_of(state, spec, NOBODY, "idle"):
        able = (best_worth(topology, ask, room.nodes) >= ask.worth).nonzero()[0].tolist()
        for domain in able if room.access.gpu_type in types else ():
            racks = (
                tuple(topology.first_rack[ask.within][domain : domain + 2].tolist()) if ask.within >= 0 else ask.racks
            )
            homes.append(
                Options(scene, Goal(ask.size, ask.slices, ask.rest, budget, spec, room.access.gpu_type, racks))
            )
    homes.sort(key=_cost_at_least)
    starts: list[tuple[Options, Board]] = []
    for options in homes:
        met = [board.cost for other, board in starts if board.progress == other.goal.full]
        if len(starts) >= _HOMES_TRIED * (1 if met else 4) or (met and _cost_at_least(options) >= min(met)):
            break
        starts.append((options, greedy(options)))
    if not starts:
        return None
    floor = _cost_at_least(homes[len(starts)]) if len(starts) < len(homes) else math.inf
    starts.sort(key=lambda start: (-start[1].progress, start[1].cost))
    floor = min([floor, *(_cost_at_least(options) for options, _ in starts[_HOMES_TRIED:])])
    starts = starts[:_HOMES_TRIED]
    results = [optimize(*start, effort.share(1 / (len(starts) - i)), lambda _: None) for i, start in enumerate(starts)]
    best, full = max(results, key=lambda result: result.outcome.merit), homes[0].goal.full
    bounds = [
        r.bound if r.bound is not None else _cost_at_least(o)
        for r, (o, _) in zip(results, starts, strict=True)
        if r.outcome.progress == full or r.bound is None
    ]
    bound = min(floor, best.outcome.cost, *bounds) if best.outcome.progress == full else None
    chained = all(result.chained for result in results) and floor == math.inf
    return _Cleared(Result(best.outcome, bound, chained), starts[0][1].outcome(), best.outcome.progress == full)


def _cost_at_least(options: Options) -> float:
    """The goal's cheapest slots, if every piece found room and each gang's restart were shared by all its racks."""
    scene, prices = options.scene, dict[int, tuple[float, int]]()
    for option in options.all:
        cost = option.cost + sum(
            scene.cost[job] / len(held.nodes) for job in option.gangs if (held := scene.records[job].held)
        )
        price, count = prices.get(option.rack, (math.inf, 0))
        prices[option.rack] = min(price, cost / (option.slots + option.odd)), max(count, option.slots + option.odd)
    slots = sorted(price for price, count in prices.values() for _ in range(count))
    return math.inf if len(slots) < options.goal.full else sum(slots[: options.goal.full]) * options.complete


def fit_jobs(
    draft: Draft, jobs: Sequence[Job], budget: float, effort: Effort, report: Callable[[Plan], object] | None
) -> Plan:
    """Place the jobs in order on a scratch state. Make room for the first that does not fit, and start again."""
    start = draft.state()
    wanted = _wanted(start, jobs)
    quick = None if effort.spent else fit_jobs(draft, jobs, budget, Effort(0), None)
    if quick and report:
        report(quick)
    rounds: list[tuple[_Cleared, Scene]] = []
    given_up: dict[str, str] = {}
    while True:
        state, hopeful = draft.state(), {job_id: spec for job_id, spec in wanted.items() if job_id not in given_up}
        waited = [state.jobs[job_id] for job_id in draft.waits_for]
        state.remove(draft.waits_for)
        placed = _place_in_order(state, hopeful)
        if len(placed) == len(hopeful):
            break
        rest = list(hopeful.items())[len(placed) :]
        (job_id, spec), ask = rest[0], ask_of(rest[0][1], rest[0][1].min_nodes)
        refused, cleared = refusal(state, spec), None
        if not refused.never and len(rounds) < 3 * len(wanted):
            _hold_nodes_of(state, waited)
            scene = draft.scene(state, set(placed) | draft.waits_for.keys())
            types = state.topology.gpu_types
            alike = next((i for i, (_, other) in enumerate(rest) if other != spec), len(rest))
            together = (
                alike > 1 and ask.within < 0 and not (ask.rest or ask.limit or spec.exclusive or spec.gpus_per_node)
            )
            part = 0.8 if together or len(rest) == 1 else 1 / len(rest)
            for one in [ask._replace(slices=ask.slices * alike)] * together + [ask]:
                if not cleared or not cleared.full:
                    cleared = _clear_for(scene, spec, one, types, budget - draft.cost, effort.share(part))
        if cleared and cleared.full and cleared.result.outcome.cost:
            rounds.append((cleared, scene))
            draft = draft.plus(scene, cleared.result.outcome)
        elif refused.never:
            given_up[job_id] = f"job {quote(job_id)} {refused.reason.rstrip('.')}."
        else:
            got = (
                f": at best {cleared.result.outcome.progress:,} of its {ask.worth + 1 >> 1:,} slices"
                if cleared and ask.size > 1
                else ""
            )
            given_up[job_id] = f"No moves were found that make room for job {quote(job_id)}{got}."

    plan = draft.plan(start)
    racks = {rack for held in placed.values() for rack in state.occupancy.racks_of(held.nodes).tolist()}
    plan = dataclasses.replace(plan, for_jobs=list(placed), keeps=[state.topology.racks[r].path for r in sorted(racks)])
    if len(rounds) == 1 and len(set(wanted.values())) == 1:
        plan = judged(plan, rounds[0][0].result, rounds[0][0].greedy, rounds[0][1])
    elif not rounds:
        plan = dataclasses.replace(plan, greedy_cost=0, bound=0)
    elif quick:
        if (len(quick.for_jobs), -quick.cost) > (len(plan.for_jobs), -plan.cost):
            return quick
        plan = dataclasses.replace(plan, greedy_cost=quick.cost if len(quick.for_jobs) == len(placed) else None)
    else:
        plan = dataclasses.replace(plan, greedy_cost=plan.cost)
    return dataclasses.replace(plan, reached=not given_up, reason=" ".join(list(given_up.values())[:5]))


def _wanted(state: State, jobs: Sequence[Job]) -> dict[str, Spec]:
    wanted = {}
    for i, job in enumerate(jobs):
        try:
            known = state.jobs.get(job.id)
            by_id = known is not None and job == Job(id=job.id)
            spec = known.spec if known and by_id else state.specs.of(job)
            if job.id in wanted or (known and known.spec != spec):
                raise JobExistsError(f"job {quote(job.id)}: another job has this id", "id")
        except InputError as error:
            error.at = (i, *error.at)
            raise
        if not (known and known.held):
            wanted[job.id] = spec
    return wanted


def _place_in_order(state: State, wanted: dict[str, Spec]) -> dict[str, Allocation]:
    """Up to the first that does not fit."""
    placed = {}
    for job_id, spec in wanted.items():
        if not (held := place_best(rooms_of(state, spec, NOBODY), ask_of(spec, spec.min_nodes))):
            break
        if job_id in state.jobs:
            state.remove([job_id])
        state.put([Record(job_id, spec, state.now, 0, held=held)])
        placed[job_id] = held
    return placed


def _hold_nodes_of(state: State, waited: list[Record]) -> None:
    """The nodes of jobs that have yet to end are no place to move to."""
    for record in waited:
        assert record.held
        nodes = record.held.nodes
        state.occupancy.set_health(nodes, state.occupancy.health[nodes] | DRAINED)
        racks = state.topology.nodes_in(state.occupancy.racks_of(nodes))
        if record.spec.exclusive or state.settings.spares.per_rack:
            state.occupancy.set_health(racks, state.occupancy.health[racks] | DRAINED)


def empty_drained_nodes(draft: Draft, budget: float, effort: Effort) -> Plan:
    """Move every job off the drained nodes, the largest slices first, making room for those that find none."""
    start, state = draft.state(), draft.state()
    drained = state.occupancy.health & DRAINED != 0
    records = state.records_of(state.occupancy.held[drained])
    records.sort(key=lambda record: -max(record.held.sizes) if record.held else 0)
    pinned, stuck, least = {record.id for record in records}, [], 0.0
    for i, record in enumerate(records):
        if is_ending(state, record):
            draft = draft.with_steps([], {record.id: None})
            continue
        cause = why_it_stays(state, record, assume_movable=draft.assume_movable)
        left = budget - draft.cost - move_cost(state, record)
        target, lacking = (None, None) if cause or left < 0 else _off_drained(state, record)
        if lacking and record.held:
            scene = Scene(state, assume_movable=draft.assume_movable, pinned=pinned | draft.moved.keys(), waits=False)
            gpu_type = state.topology.kinds[state.topology.kind_of[record.held.nodes[0]]].gpu_type
            cleared = _clear_for(scene, record.spec, lacking, [gpu_type], left, effort.share(1 / (len(records) - i)))
            if cleared and cleared.full:
                tried = draft.plus(scene, cleared.result.outcome)
                originals = [state.jobs[job_id] for job_id in tried.moved.keys() - draft.moved.keys()]
                state.put(tried.moved[original.id] for original in originals)
                if target := _off_drained(state, record)[0]:
                    draft = tried
                else:
                    state.put(originals)
        if target:
            draft = draft.with_steps([(step_of(state, record, target, ()), record._replace(held=target))])
            state.put([draft.moved[record.id]])
            least += move_cost(state, record)
        else:
            stuck.append(f"{quote(record.id)} ({cause or ('over the budget' if left < 0 else 'no room')})")
    more = f" and {len(stuck) - 5:,} more" * (len(stuck) > 5)
    reason = f"These jobs stay on drained nodes: {', '.join(stuck[:5])}{more}." * bool(stuck)
    assumes = "each of these jobs restarts"
    return dataclasses.replace(draft.plan(start), bound=least, assumes=assumes, reached=not stuck, reason=reason)


def _off_drained(state: State, record: Record) -> tuple[Allocation | None, Ask | None]:
    """Where the job could be with no drained node; or else the slots that this would take."""
    held, spec, topology = record.held, record.spec, state.topology
    assert held
    bad = state.occupancy.health[held.nodes] != 0
    slices = np.unique(held.slice_of()[bad]).tolist()
    keep = ~np.isin(np.arange(len(held.sizes)), slices)
    target = held
    for index in slices:
        span = held.ranks(index)
        ranks, own = np.arange(span.start, span.stop), held.nodes[span]
        racks = topology.racks_around(topology.rack_of[own[0]], spec.slice_level)
        in_rack = spec.slice_level == topology.rack_level and not spec.gpus_per_node
        stand_ins = Ask(1, int(bad[span].sum()), 0, spec.slice_level, racks=racks)
        both = held.united(target)
        if found := place_best(rooms_beside(state, spec, both, NOBODY, use_spares=in_rack), stand_ins):
            ranks = ranks[bad[span]]
        else:
            others = target.only_slices(keep) if keep.any() else None
            # A job that moves whole must still end up in one domain, so its first slice stays in the present one.
            anchor = others or (held if len(slices) > 1 else None)
            ask = ask_beside(state, spec, anchor, 1, len(own))
            found = place_near(rooms_beside(state, spec, both, NOBODY), ask, own)
            if not found:
                state.put([record])
                return None, ask._replace(slices=len(slices), within=-1 if ask.racks else ask.within)
        target, keep[index] = target.replaced(ranks, found), True
        state.put([record._replace(handover=Handover("plan", None, 0, target=target))])
    state.put([record])
    return target, None
