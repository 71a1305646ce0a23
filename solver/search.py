"""Solving the flow model: the linear relaxation gives a bound and most of a plan, and CP-SAT settles the rest.

Started cold on a large model, CP-SAT finds nothing in time. So it is given neighbourhoods of the best plan so far:
the options of which the relaxation is least sure, in a few pools, with everything else held fixed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from ortools.sat.python import cp_model
from scipy.optimize import linprog

from rackfit.cluster.arrays import Bools, Floats
from rackfit.heuristics.defrag.board import Board
from rackfit.heuristics.defrag.options import Options
from rackfit.solver.effort import Effort
from rackfit.solver.flow_model import FlowModel
from rackfit.solver.realize import realize
from rackfit.solver.result import Result

GOOD_ENOUGH = 1e-4  # a gap to the bound at which the search ends
_FIRST_OPTIONS = 150
_POOLS_AT_ONCE = 4
_COST_SCALE = 1000


class _Relaxed(NamedTuple):
    x: Floats
    reduced_costs: Floats
    progress: int
    cost: float
    slot_price: float  # the cost falls by no more than this for each slot less


def improve(options: Options, start: Board, effort: Effort, report: Callable[[Result], None]) -> Result:
    """Never worse than `start`. `report` hears of each better plan or bound."""
    best = Result(start.outcome())
    model = FlowModel(options)
    relaxed = _relax(model, start.progress, effort)
    if relaxed is None:
        return best
    proved = 0.0

    def consider(board: Board) -> None:
        nonlocal best
        outcome = max(best.outcome, board.outcome(), key=lambda outcome: outcome.merit)
        bound = max(relaxed.cost - relaxed.slot_price * (relaxed.progress - outcome.progress), proved, 0)
        result = Result(outcome, min(bound, outcome.cost) if options.complete else None)
        if result.outcome is not best.outcome or result.bound != best.bound:
            report(best := result)

    def finished() -> bool:
        return best.outcome.progress >= relaxed.progress and best.outcome.cost <= relaxed.cost * (1 + GOOD_ENOUGH)

    current = realize(model, options, relaxed.x)
    consider(current)
    random, size, pools = np.random.default_rng(effort.seed), _FIRST_OPTIONS, _POOLS_AT_ONCE
    x = model.values_of(current)
    while not finished() and not effort.spent:
        free = _neighbourhood(model, relaxed, x, size, pools, random)
        solution, optimal = _solve(model, x, free, effort, work=max(0.3, size / 500))
        if better := _objective(model, solution) < _objective(model, x):
            x = solution
        if better or (optimal and free.all()):
            current = realize(model, options, x)
            if (
                optimal
                and free.all()
                and model.goal.full - x[model.short].sum() == max(current.progress, best.outcome.progress)
            ):
                proved = float(model.costs @ x)
            consider(current)
        if optimal and free.all():
            break
        if not better and (optimal or model.pools <= pools):
            size, pools = min(size * 3 // 2, 4 * len(model.options)), pools + optimal
        elif not optimal and model.pools > pools:
            pools = max(2, pools - 1)
    return best


def _relax(model: FlowModel, reached: int, effort: Effort) -> _Relaxed | None:
    """The least cost of the most progress that the relaxation allows."""
    goal, bounds = model.goal, np.stack((np.zeros(len(model.upper)), model.upper), axis=1)

    def solve(costs: Floats) -> Any:
        limit = {} if effort.seconds_left == math.inf else {"time_limit": max(effort.seconds_left, 0.01)}
        method = "highs-ipm" if model.matrix.shape[0] > 5000 else "highs"
        return linprog(costs, A_ub=model.matrix, b_ub=model.limits, bounds=bounds, method=method, options=limit)

    progress, result = goal.full, None
    bounds[model.short, 1] = 0
    if reached == goal.full or goal.slots < 4 * max(reached, 16):
        result = solve(model.costs)
    if result is None or result.status == 2:  # infeasible
        bounds[model.short, 1] = model.upper[model.short]
        result = solve(np.isin(np.arange(len(model.costs)), model.short).astype(np.float64))
        if result.status != 0:
            return None
        progress = max(goal.full - math.ceil(result.fun - 1e-6), reached)
        bounds[model.short, 1] = np.minimum(goal.full - progress, model.upper[model.short])
        result = solve(model.costs)
    if result.status != 0:
        return None
    slot_price = -float(result.ineqlin.marginals[[model.row("slots"), model.row("odd")]].min())
    return _Relaxed(result.x, result.lower.marginals + result.upper.marginals, progress, result.fun, slot_price)


def _neighbourhood(
    model: FlowModel, relaxed: _Relaxed, x: Floats, size: int, pools: int, random: np.random.Generator
) -> Bools:
    count = len(model.options)
    astray = np.abs(x - relaxed.x)[:count]
    doubt = np.abs(relaxed.reduced_costs[:count])
    chosen = np.arange(model.pools)
    if model.pools > pools:  # those where the plan strays furthest from the relaxation are likeliest
        loss = np.bincount(model.pool_of_column[:count], astray * (doubt + relaxed.slot_price / 20), model.pools)
        weight = loss + loss.mean() / 4 + 1e-9
        chosen = random.choice(model.pools, pools, replace=False, p=weight / weight.sum())
    free: Bools = np.isin(model.pool_of_column, chosen)
    doubt = np.where(astray > 1e-6, -1, doubt * random.uniform(0.5, 1.5, count) + random.uniform(0, 1e-3, count))
    candidates = free[:count].nonzero()[0]
    racks = np.array([option.rack for option in model.options])
    free[:count] = np.isin(racks, racks[candidates[doubt[candidates].argsort()[:size]]])
    for column in free[:count].nonzero()[0].tolist():
        free[[model.column["gang", job] for job in model.options[column].gangs]] = True
    free[model.short] = True
    return free


def _objective(model: FlowModel, x: Floats) -> tuple[float, float]:
    return float(x[model.short].sum()), round(float(model.costs @ x), 4)


def _solve(model: FlowModel, x: Floats, free: Bools, effort: Effort, work: float) -> tuple[Floats, bool]:
    """The best solution found that differs from `x` only where it is `free`, and whether it is the best there is."""
    columns = free.nonzero()[0]
    limits, matrix = model.limits - model.matrix @ (x * ~free), model.matrix[:, columns].tocsr()
    program = cp_model.CpModel()
    upper = np.where(np.isin(columns, model.short), x[columns] + (model.goal.rest > 0), model.upper[columns])
    variables = [
        program.new_int_var(0, int(min(most, model.upper[c])), "") for c, most in zip(columns, upper, strict=True)
    ]
    for row in np.diff(matrix.indptr).nonzero()[0].tolist():
        terms = slice(matrix.indptr[row], matrix.indptr[row + 1])
        total = cp_model.LinearExpr.weighted_sum(
            [variables[i] for i in matrix.indices[terms].tolist()], matrix.data[terms].astype(np.int64).tolist()
        )
        program.add(total <= round(limits[row]))
    costs = model.costs[columns]
    costs = np.round(costs * min(_COST_SCALE, 1e11 / max(costs.sum(), 1)))
    costs[np.isin(columns, model.short)] = costs.sum() + 1  # a slot matters more than any cost
    program.minimize(cp_model.LinearExpr.weighted_sum(variables, costs.astype(np.int64).tolist()))
    for variable, value in zip(variables, x[columns].tolist(), strict=True):
        program.add_hint(variable, round(value))
    solver, solved, optimal = effort.solve(program, work)
    solution = x.copy()
    if solved:
        solution[columns] = [solver.value(variable) for variable in variables]
    return solution, optimal
