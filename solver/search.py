"""Solving the flow model: the linear relaxation gives a bound and most of a plan, and CP-SAT settles the rest.

Started cold on a large model, CP-SAT finds nothing in time. So it is given neighbourhoods of the best plan so far: the
options of which the relaxation is least sure, in a few cells, with everything else held fixed.

What CP-SAT finds has still to be put in order. If that loses some of it, the racks concerned go to the ordered model.
"""

from collections.abc import Callable

import numpy as np
from ortools.sat.python import cp_model

from rackfit.cluster.arrays import Bools, Floats
from rackfit.heuristics.defrag.ordering import Ordered
from rackfit.heuristics.defrag.problem import Problem
from rackfit.solver.effort import Allowance, Effort
from rackfit.solver.flow_model import ANY_CELL, WITH_ITS_JOB, FlowModel
from rackfit.solver.ordered_model import OrderedModel, few_racks
from rackfit.solver.realize import realize
from rackfit.solver.relaxation import Bound, Relaxed, relaxations
from rackfit.solver.result import Result

GOOD_ENOUGH = 1e-4  # a gap to the bound at which the search ends
_FIRST_OPTIONS = 200
_CELLS_AT_ONCE = 4
_COST_SCALE = 1000
_PATIENCE = 30  # rounds without a better plan, once the flow model's best is known not to be one
# To *name* a solution is to give its pieces their destinations and their order.
_MOVES_FOR_A_ROUND = 500  # naming so many takes about as long as a round, so a large plan is named only now and then


def improve(problem: Problem, start: Ordered, effort: Effort, report: Callable[[Result], None]) -> Result:
    """Never worse than `start`. `report` hears of each better plan or bound."""
    search = _Search(problem, start, effort, report)
    if (relaxed := search.relax()) is not None:
        search.explore(relaxed)
    return search.result


class _Search:
    def __init__(self, problem: Problem, start: Ordered, effort: Effort, report: Callable[[Result], None]) -> None:
        self.model, self.effort, self.report = FlowModel(problem), effort, report
        self.result = Result(start)
        self.bounds: list[Bound] = []
        self.proved = (-1, 0.0)  # the least short and cost of any solution, once they are known
        self.random = np.random.default_rng(effort.seed)
        self._naming = Allowance(effort, margin=1.5)

    @property
    def is_finished(self) -> bool:
        (short, cost), (_, bound, least_short) = self.result.best.score, self.result
        is_near = bound is not None and cost <= bound * (1 + GOOD_ENOUGH * (len(self.model.costs) > 1000)) + 2e-4
        return self.effort.spent or (short <= least_short and is_near)

    def consider(self, found: Ordered | None = None, least_short: int = 0) -> None:
        best = self.result.best
        if found and found.solution.is_within_budget and found.score < best.score:
            best = found
        short, cost = best.score
        bounds = [bound.at(short) for bound in self.bounds] + [self.proved[1]] * (self.proved[0] == short)
        result = Result(
            best, min(max(bounds), cost) if bounds else None, max(least_short, self.result.least_short, self.proved[0])
        )
        if result.best is not self.result.best or result[1:] != self.result[1:]:
            self.result = result
            self.report(result)

    def _realized(self, x: Floats) -> Ordered:
        with self._naming.timing():
            return realize(self.model, x)

    def relax(self) -> Relaxed | None:
        relaxed, named = None, self.model.values_of(self.result.best.solution)
        for relaxed in relaxations(self.model, named, self.effort):
            self.bounds.append(relaxed.bound)
            is_new, named = relaxed.x is not named, relaxed.x
            self.consider(self._realized(relaxed.x) if is_new else None, relaxed.least_short)
            if self.is_finished:
                return None
        return relaxed

    def explore(self, relaxed: Relaxed) -> None:
        model, size, cells, misses, unnamed = self.model, _FIRST_OPTIONS, _CELLS_AT_ONCE, 0, 0
        all_cells = int(model.cell.max(initial=0)) + 1
        x, flow_is_solved, ordered_racks = model.values_of(self.result.best.solution), False, set[tuple[int, ...]]()
        while not self.is_finished and misses < _PATIENCE:
            free, is_all = self._neighbourhood(relaxed, x, size, cells)
            proposal, optimal = self._solve(x, free, work=max(0.3, size / 500))
            is_better = self._score(proposal) < self._score(x)
            if optimal and is_all:
                self.proved, flow_is_solved = min(self._score(proposal), self._score(x)), True
                self.consider()
            if is_better:
                x, unnamed = proposal, unnamed + 1
            elif optimal or all_cells <= cells:
                size, cells = min(size * 3 // 2, len(x)), cells + optimal
            else:
                cells = max(2, cells - 1)
            before = self.result.best
            if unnamed and (flow_is_solved or self.effort.spent or unnamed > len(before.units) // _MOVES_FOR_A_ROUND):
                self.consider(self._realized(x))
                unnamed = 0
                if self._score(x) < self.result.best.score:
                    self._solve_in_order(relaxed, x, ordered_racks)
                    x = model.values_of(self.result.best.solution)
                    if flow_is_solved:
                        size = int(self.random.integers(20, _FIRST_OPTIONS))
                elif self.result.best.score < self._score(x):
                    x = model.values_of(self.result.best.solution)
            misses = 0 if self.result.best is not before else misses + flow_is_solved
        if unnamed:
            self.consider(self._realized(x))

    def _solve_in_order(self, relaxed: Relaxed, x: Floats, tried: set[tuple[int, ...]]) -> None:
        model, best = self.model, self.result.best
        options = (model.rack >= 0).nonzero()[0]
        likeliest = options[np.where(x > 0, -1, model.padded(relaxed.regret))[options].argsort(kind="stable")]
        racks, are_all = few_racks(best.solution, model.rack[likeliest].tolist())
        if racks and tuple(racks) not in tried and not self.effort.spent:
            tried.add(tuple(racks))
            found, optimal = OrderedModel(best.solution, racks).solve(self.effort, work=5 if are_all else 1)
            if found and optimal and are_all:
                self.proved = min(found.score, best.score)
            self.consider(found)

    def _neighbourhood(self, relaxed: Relaxed, x: Floats, size: int, cells: int) -> tuple[Bools, bool]:
        """The variables that may change; and whether no others can be in a better solution."""
        model, random = self.model, self.random
        is_option, regret = model.rack >= 0, model.padded(relaxed.regret)
        astray = is_option & (np.abs(x - model.padded(relaxed.x)) > 1e-6)
        short, cost = self._score(x)
        # An option whose regret is over the gap to the bound is in no better solution.
        gap = cost - relaxed.bound.cost + relaxed.bound.price_of_short * short
        is_live = is_option & ((regret <= gap + 1e-3) | (x > 0) | (short > self.result.least_short))
        chosen = np.arange(model.cell.max(initial=0) + 1)
        has_more_cells = len(chosen) > cells
        if has_more_cells:  # those where the plan strays furthest from the relaxation are likeliest
            loss = np.bincount(model.cell[astray], (regret + model.costs / 20)[astray], len(chosen))
            weight = loss + loss.mean() / 4 + 1e-9
            chosen = random.choice(len(chosen), cells, replace=False, p=weight / weight.sum())
        free: Bools = np.isin(model.cell, [ANY_CELL, *chosen])
        candidates = (free & is_live).nonzero()[0]
        free &= ~is_option
        if len(candidates) <= size:
            free[candidates] = True
        else:
            taken = candidates[x[candidates] > 0]
            doubt = np.where(astray, -1, np.where(x > 0, relaxed.idle_regret[model.rack], regret))[candidates]
            doubt = doubt * random.uniform(0.5, 1.5, len(doubt)) + random.uniform(0, 1e-3, len(doubt))
            free[candidates[doubt.argsort()[:size]]] = True
            free[taken] |= np.isin(model.rack[taken], model.rack[free & is_option])
        touched = abs(model.matrix) @ (free & is_option).astype(np.float64) > 0
        free |= (model.cell == WITH_ITS_JOB) & (
            abs(model.matrix).T @ (touched & model.is_row_of_a_job).astype(np.float64) > 0
        )
        return free, not has_more_cells and len(candidates) <= size

    def _score(self, x: Floats) -> tuple[int, float]:
        return self.model.short_of(x), round(float(self.model.costs[: len(x)] @ x), 4)

    def _solve(self, x: Floats, free: Bools, work: float) -> tuple[Floats, bool]:
        """The best solution found that differs from `x` only where it is `free`, and whether it is the best such."""
        model, columns, program = self.model, free.nonzero()[0], cp_model.CpModel()
        limits, matrix = model.limits - model.matrix @ (x * ~free), model.matrix[:, columns].tocsr()
        limits[model.short_row] += (short := model.short_of(x))
        variables = [program.new_int_var(0, int(most), "") for most in model.upper[columns].tolist()]
        for row in np.diff(matrix.indptr).nonzero()[0].tolist():
            terms = slice(matrix.indptr[row], matrix.indptr[row + 1])
            factors = matrix.data[terms].astype(np.int64).tolist()
            program.add(
                cp_model.LinearExpr.weighted_sum([variables[i] for i in matrix.indices[terms].tolist()], factors)
                <= round(limits[row])
            )
        costs, weights = model.costs[columns], matrix[[model.short_row]].toarray()[0]
        costs = np.round(costs * min(_COST_SCALE, 1e15 / max(costs.sum(), 1) / max(weights @ model.upper[columns], 1)))
        if short > self.result.least_short:
            costs += weights * (costs.sum() + 1)  # any of the goal matters more than any cost
        program.minimize(cp_model.LinearExpr.weighted_sum(variables, costs.astype(np.int64).tolist()))
        for variable, value in zip(variables, x[columns].tolist(), strict=True):
            program.add_hint(variable, round(value))
        solver, solved, optimal = self.effort.solve(program, work)
        solution = x.copy()
        if solved:
            solution[columns] = [solver.value(variable) for variable in variables]
        return solution, optimal
