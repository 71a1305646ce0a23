"""Why `auto` holds what it holds, in words. The figures are worked out afresh, for the pools as they are sized now."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit.cluster.errors import counted
from rackfit.cluster.standbys import Pool
from rackfit.cluster.state import State
from rackfit.solver.auto.faults_seen import DAY_S, FaultsSeen, faults_seen
from rackfit.solver.auto.survey import Need, Survey, serves

_NAMED = 3  # pools that get a sentence of their own


class _Appraisal(NamedTuple):
    """What is expected for one need, in GPUs."""

    need: Need
    saved_by_spares: float
    saved_by_standbys: float
    saved_by_one_more: float  # standby


def reasons(state: State) -> list[str]:
    seen, types = faults_seen(state), state.topology.gpu_types
    found = [
        f"{gpu_type or 'No type'}: {sentence}" if len(types) > 1 else sentence
        for gpu_type in types
        for sentence in _of_type(Survey(state, gpu_type, seen))
    ]
    return [_of_faults(seen), *found]


def _of_faults(seen: FaultsSeen) -> str:
    evidence = f"{counted(seen.failures, 'node failure')} in the last {_length(seen.span_s)}"
    largest = seen.of_nodes[-1].size
    return (
        f"{evidence if seen.failures else 'No history of failures yet'}"
        f"{f', up to {largest:,} at once' if largest > 1 else ''}"
        f"{', with outages of whole racks' if seen.of_racks else ''}. "
        f"A node is taken to fail every {_length(seen.mtbf_s)}, "
        f"and to be back in {_length(seen.repair_s)}."
    )


def _of_type(survey: Survey) -> Iterator[str]:
    wanted = {pool: count for pool, count in survey.state.standbys.wanted.items() if pool.gpu_type == survey.gpu_type}
    topology, kept, standbys = survey.state.topology, Counter[int](), dict[Pool, int]()
    for pool, count in wanted.items():
        if not pool.is_of_spares(topology, survey.state.settings.slice):
            standbys[pool] = count
        elif (rack := topology.rack_at(pool.path)) is not None:
            kept[rack] += count * pool.nodes
    if not survey.needs:
        yield "No job of a whole slice or more runs, so nothing is worth holding back."
        return
    appraisals = [_appraise(survey, need, kept, standbys) for need in survey.needs]
    if stranded := sum(spares.stranded for spares in survey.spares.values()):
        yield f"Spares at no cost: {counted(stranded, 'node')} that no ordinary job could use, beside the slices."
    yield _of_spares(survey, kept, appraisals)
    yield from _of_standbys(survey, standbys, appraisals)
    if wanted and survey.lends:
        yield f"The costs allow for lending, at a worth of {survey.state.settings.spares.borrower_worth:g}."


def _appraise(survey: Survey, need: Need, kept: Counter[int], standbys: dict[Pool, int]) -> _Appraisal:
    cases = (survey.risks(need, {}), survey.risks(need, kept), survey.risks_now(need))
    (bare,), (spared,), (now,) = (survey.losses(need, risks, np.ones(1)) for risks in cases)
    there = sum(count for pool, count in standbys.items() if serves(pool, need.pool))
    with_standbys, with_one_more = now.take([there, there + 1], mode="clip").tolist()
    return _Appraisal(need, bare[0] - spared[0], now[0] - with_standbys, with_standbys - with_one_more)


def _of_spares(survey: Survey, kept: Counter[int], appraisals: list[_Appraisal]) -> str:
    if not kept:
        return "No rack keeps a spare."
    saved = sum(one.saved_by_spares for one in appraisals)
    cost = sum(survey.cost_of_spares(rack, count) for rack, count in kept.items())
    return f"{counted(kept.total(), 'spare')} in {counted(len(kept), 'rack')}: {_balance(saved, cost)}."


def _of_standbys(survey: Survey, standbys: dict[Pool, int], appraisals: list[_Appraisal]) -> Iterator[str]:
    saved = {one.need.pool: one.saved_by_standbys for one in appraisals}
    named = sorted(standbys, key=lambda pool: (-saved.get(pool, 0), pool))[:_NAMED]
    for pool in named:
        cost = standbys[pool] * pool.nodes * survey.node_cost
        # It has a share in the saving of each need that it serves.
        shared = sum(
            gain * standbys[pool] / sum(count for other, count in standbys.items() if serves(other, need))
            for need, gain in saved.items()
            if serves(pool, need)
        )
        yield f"{counted(standbys[pool], 'standby')} of {pool.nodes} in {_place(pool)}: {_balance(shared, cost)}."
    if len(standbys) > len(named):
        rest = sum(count for pool, count in standbys.items() if pool not in named)
        yield f"Likewise {counted(rest, 'standby')} in {counted(len(standbys) - len(named), 'other pool')}."
    best = max(appraisals, key=lambda one: one.saved_by_one_more / one.need.pool.nodes)
    pool, which = best.need.pool, "One more standby" if standbys else "A standby"
    if not best.need.most_standbys:
        yield f"No slot can be had for a standby of {pool.nodes} in {_place(pool)}."
    elif best.need.free_slots:
        yield f"{which} is not needed: {_place(pool)} has {counted(best.need.free_slots, 'free slot')} to spare."
    else:
        balance = _balance(best.saved_by_one_more, pool.nodes * survey.node_cost)
        yield f"{which} would do most in {_place(pool)}: {balance}."


def _balance(saved_gpus: float, cost_gpus: float) -> str:
    return f"an expected saving of {24 * saved_gpus:,.0f} GPU-hours a day, for a cost of {24 * cost_gpus:,.0f}"


def _length(seconds: float) -> str:
    if seconds >= 2 * DAY_S:
        return f"{seconds / DAY_S:,.1f} days"
    return f"{seconds / 3600:.1f} h" if seconds >= 3600 else f"{seconds / 60:.0f} min"


def _place(pool: Pool) -> str:
    return "/".join(pool.path) or "the cluster"
