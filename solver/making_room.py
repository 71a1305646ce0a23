"""Plans for particular jobs: newcomers that must fit, and jobs that must leave drained nodes."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import InputError, Job, JobExistsError
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.capacity import IF_EMPTY, requests_for
from rackfit.cluster.errors import quote
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import DRAINED
from rackfit.cluster.plan import Plan
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.state import State
from rackfit.cluster.transaction import Transaction
from rackfit.heuristics.defrag.board import Board, Outcome
from rackfit.heuristics.defrag.greedy import greedy
from rackfit.heuristics.defrag.naming import step_of
from rackfit.heuristics.defrag.options import Goal, Options
from rackfit.heuristics.defrag.scene import Scene, companions, is_ending
from rackfit.heuristics.demand import demand_of
from rackfit.heuristics.extend import place_near, requests_beside, shape_beside, stand_ins_for
from rackfit.heuristics.fit import fits, inside, shape_of
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.place import place_best
from rackfit.heuristics.refusal import refusal
from rackfit.heuristics.steps import move_cost, why_it_stays
from rackfit.solver.draft import Draft, optimize
from rackfit.solver.effort import Effort
from rackfit.solver.result import Result, judged

NO_ROOM_FOR_ROLES = "Plans make no room for a job with roles"
_HOMES_TRIED = 6


class _Cleared(NamedTuple):
    result: Result
    greedy: Outcome
    full: bool


def _clear_for(
    scene: Scene, spec: Spec, shape: Shape, types: Sequence[str], budget: float, effort: Effort
) -> _Cleared | None:
    """Room for `shape`, in the GPU type and domain where it is cheapest."""
    state, topology = scene.state, scene.topology
    if shape.level < topology.rack_level:  # slices that may span racks need nodes, not slots
        within = max(shape.within, shape.level)
        shape = shape._replace(slices=shape.nodes, size=1, remainder=0, within=within, level=topology.rack_level)
    first_racks = topology.first_rack[shape.within][:-1].tolist() if shape.within >= 0 else [0]
    domains = [topology.racks_around(rack, shape.within) for rack in first_racks if rack in shape.racks]
    homes = [
        Options(scene, Goal(shape.size, shape.slices, shape.remainder, budget, spec, gpu_type, racks))
        for gpu_type in types
        if spec.gpu_type in (None, gpu_type)
        for requests in [requests_for(state, spec, types=[topology.type_codes[gpu_type]])]
        for racks in (domains if shape.within >= 0 else [shape.racks])
        if fits(state, requests, inside(shape, racks), IF_EMPTY)
    ]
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
        job_id, spec = rest[0]
        refused, cleared = refusal(state, spec), None
        if spec.roles and not refused.never:
            given_up[job_id] = f"{NO_ROOM_FOR_ROLES}, and job {quote(job_id)} does not fit now."
            continue
        shape = shape_of(state, spec, spec.min_nodes)
        if not refused.never and len(rounds) < 3 * len(wanted):
            _hold_nodes_of(state, waited)
            to_be_beside = {one.beside.job for one in wanted.values() if one.beside}
            scene = draft.scene(state, set(placed) | draft.waits_for.keys() | to_be_beside)
            types = state.topology.gpu_types
            alike = next((i for i, (_, other) in enumerate(rest) if other != spec), len(rest))
            together = (
                alike > 1
                and shape.within < 0
                and not (shape.remainder or shape.per_rack or spec.exclusive or spec.gpus_per_node)
            )
            part = 0.8 if together or len(rest) == 1 else 1 / len(rest)
            for one in (shape._replace(slices=shape.slices * alike), shape) if together else (shape,):
                if not cleared or not cleared.full:
                    cleared = _clear_for(scene, spec, one, types, budget - draft.cost, effort.share(part))
        if cleared and cleared.full and cleared.result.outcome.cost:
            rounds.append((cleared, scene))
            draft = draft.plus(scene, cleared.result.outcome)
        elif refused.never:
            given_up[job_id] = f"job {quote(job_id)} {refused.reason.rstrip('.')}."
        else:
            got = (
                f": at best {cleared.result.outcome.progress:,} of its {shape.slices + bool(shape.remainder):,} slices"
                if cleared and shape.size > 1
                else ""
            )
            given_up[job_id] = f"No moves were found that make room for job {quote(job_id)}{got}."

    plan = draft.plan(start)
    racks = {rack for held in placed.values() for rack in state.topology.racks_of(held.nodes).tolist()}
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
        if not (held := demand_of(state, spec).on_free_room(least=True)):
            break
        if job_id in state.jobs:
            state.remove([job_id])
        state.put([Record(id=job_id, spec=spec, submitted_at=state.now, held=held)])
        placed[job_id] = held
    return placed


def _hold_nodes_of(state: State, waited: list[Record]) -> None:
    """The nodes of jobs that have yet to end are no place to move to."""
    for record in waited:
        assert record.held
        nodes = record.held.nodes
        if record.spec.exclusive or state.settings.spares.per_rack:
            nodes = state.topology.nodes_in(state.topology.racks_of(nodes))
        state.set_health(nodes, state.health[nodes] | DRAINED, {})


def empty_drained_nodes(draft: Draft, budget: float, effort: Effort) -> Plan:
    """Move every job off the drained nodes, the largest slices first, making room for those that find none."""
    start, state = draft.state(), draft.state()
    records = state.jobs_on((state.health & DRAINED).nonzero()[0])
    records.sort(key=lambda record: -max(record.held.sizes) if record.held else 0)
    pinned, stuck, least = {record.id for record in records}, [], 0.0
    stay_beside = companions(state)
    for i, record in enumerate(records):
        if is_ending(state, record):
            draft = draft.with_steps([], {record.id: None})
            continue
        cause = why_it_stays(state, record, assume_movable=draft.assume_movable)
        if not cause and record.id in stay_beside:
            cause = "another job is beside it"
        left = budget - draft.cost - move_cost(state, record)
        target, lacking = (None, None) if cause or left < 0 else _off_drained(state, record)
        if lacking and record.held:
            scene = Scene(state, assume_movable=draft.assume_movable, pinned=pinned | draft.moved.keys(), waits=False)
            gpu_type = state.topology.gpu_type_of(record.held.nodes.item(0))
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
            draft = draft.with_steps([(step_of(state, record, target, ()), replace(record, held=target))])
            state.put([draft.moved[record.id]])
            least += move_cost(state, record)
        else:
            stuck.append(f"{quote(record.id)} ({cause or ('over the budget' if left < 0 else 'no room')})")
    more = f" and {len(stuck) - 5:,} more" if len(stuck) > 5 else ""
    reason = f"These jobs stay on drained nodes: {', '.join(stuck[:5])}{more}." if stuck else ""
    assumes = "each of these jobs restarts"
    return dataclasses.replace(draft.plan(start), bound=least, assumes=assumes, reached=not stuck, reason=reason)


def _off_drained(state: State, record: Record) -> tuple[Allocation | None, Shape | None]:
    """Where the job could be with no drained node; or else the slots that this would take."""
    held, spec, topology = record.held, record.spec, state.topology
    assert held
    bad = state.health[held.nodes] != 0
    slices = np.unique(held.slice_of()[bad]).tolist()
    keep = ~np.isin(np.arange(len(held.sizes)), slices)
    (ordinary,) = requests_beside(state, record, held.nodes.item(0))
    may_use_spares = spec.slice_level == topology.rack_level and not spec.gpus_per_node
    in_place = ordinary._replace(spares=0) if may_use_spares else ordinary
    target = held
    with Transaction(state) as what_if:
        for index in slices:
            span = held.ranks(index)
            ranks, own = np.arange(span.start, span.stop), held.nodes[span].tolist()
            if found := place_best(state, [in_place], stand_ins_for(state, spec, own[0], int(bad[span].sum()))):
                ranks = ranks[bad[span]]
            else:
                others = target.only_slices(keep) if keep.any() else None
                # A job that moves whole must still end up in one domain, so its first slice stays in the present one.
                anchor = others or (held if len(slices) > 1 else None)
                shape = shape_beside(state, spec, anchor, 1, len(own))
                if not (found := place_near(state, place_best, [ordinary], shape, own[-1])):
                    return None, shape._replace(slices=len(slices), within=-1 if anchor else shape.within)
            target, keep[index] = target.replaced(ranks, found), True
            what_if.put([replace(record, handover=Handover(cause="plan", deadline=0, target=target))])
    return target, None
