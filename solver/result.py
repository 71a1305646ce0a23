"""What a search found, and how good it is known to be."""

import dataclasses
from typing import NamedTuple

from rackfit.cluster.plan import Plan
from rackfit.heuristics.defrag.board import Outcome
from rackfit.heuristics.defrag.scene import TRIFLE, Scene
from rackfit.heuristics.steps import move_cost

_CHAINED = "each job moves at most once, in whole slices, and a gang stays in its present `within` domain"
_DIRECT = f"{_CHAINED}, onto nodes that are free now"


class Result(NamedTuple):
    outcome: Outcome
    bound: float | None = None  # on the cost of getting as far as `outcome`
    chained: bool = False  # the bound allows moves onto nodes that earlier steps free


def judged(plan: Plan, result: Result, greedy: Outcome, scene: Scene) -> Plan:
    """The plan with its bound and the greedy cost, less the trifles that the search adds to each move."""
    jobs = {move.piece.job for move in greedy.moves}
    greedy_cost = sum(move_cost(scene.state, scene.records[job]) for job in sorted(jobs))
    bound = None
    if result.bound is not None:
        proved = result.bound >= result.outcome.cost - 1e-6
        bound = plan.cost if proved else min(plan.cost, max(round(result.bound - TRIFLE * len(scene.records), 3), 0))
    return dataclasses.replace(
        plan,
        greedy_cost=greedy_cost if greedy.progress >= result.outcome.progress else None,
        bound=bound,
        assumes="" if bound is None else _CHAINED if result.chained else _DIRECT,
    )
