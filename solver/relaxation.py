"""The flow model's linear relaxation, which gives the bound and guides the search. HiGHS solves it.

Few options are ever near the best of their rack, so it is solved by sifting: with some of them, whose prices then show
which others to add. Those prices give a true bound in every round.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from rackfit.cluster.arrays import Bools, Floats
from rackfit.heuristics.defrag.problem import Problem
from rackfit.solver.effort import Effort
from rackfit.solver.flow_model import FlowModel

_OPTIONS_AT_ONCE = 15_000
_MOST_ROUNDS = 12
_NEAR_ENOUGH = 1e-6
_ROUGHLY = 3e-3
_OPTIONS_BESIDE_THE_GUIDE = 1200


class Bound(NamedTuple):
    """No plan that is `short` by s costs less than `cost - price_of_short * s`."""

    cost: float = 0.0
    price_of_short: float = 0.0

    def at(self, short: int) -> float:
        return max(self.cost - self.price_of_short * short, 0.0)


class Relaxed(NamedTuple):
    x: Floats
    regret: Floats  # by option: how much more it costs, at these prices, than the best choice in its rack
    idle_regret: Floats  # by rack: the same for taking none
    bound: Bound
    least_short: int  # of any plan, as far as is known
    is_final: bool


def relaxations(model: FlowModel, known: Floats, effort: Effort) -> Iterator[Relaxed]:
    """Ever better ones, for the least cost of the least `short`. `known` is any solution."""
    if model.has_many_cells:
        yield from _guided(model, known, effort)
        return
    weights, short, penalty = model.weights, model.short_of(known), _penalty(model)
    sifting = _Sifting(model, known)
    last = None
    for last in sifting.rounds(model.costs + penalty * weights * (short > 0), short, effort):
        # That bound is on cost + penalty × short. So for the cost alone, each unit short takes the penalty off too.
        bound = last.bound._replace(price_of_short=last.bound.price_of_short + penalty * (short > 0))
        last = last._replace(bound=bound, is_final=last.is_final and float(weights @ last.x) < _NEAR_ENOUGH)
        yield last
    if last is None or last.is_final or weights @ last.x < _NEAR_ENOUGH:
        return
    least = 0
    for furthest in sifting.rounds(weights, short, effort):
        least = max(least, math.ceil(furthest.bound.at(short) - 1e-4))
    aim = min(max(least, math.ceil(weights @ sifting.x - 1e-4)), short)
    yield last._replace(least_short=least)
    for relaxed in sifting.rounds(model.costs, aim, effort):
        yield relaxed._replace(least_short=least)


def _guided(model: FlowModel, known: Floats, effort: Effort) -> Iterator[Relaxed]:
    """For a model with many cells. The bound and the regrets are those of a small model in which any piece may go to
    any domain. The real one is then solved with only the options that the small one likes best."""
    problem = model.problem
    wants = [want._replace(ways=tuple(way._replace(level=-1) for way in want.ways)) for want in problem.goal.wants]
    rules = dataclasses.replace(problem.rules, heeds_domains=False)
    easier = Problem(problem.state, dataclasses.replace(problem.goal, wants=wants), rules)
    easier.options = problem.options
    small = FlowModel(easier)
    penalty = _penalty(model)
    sifting, any_short = _Sifting(small, np.zeros(len(small.costs))), int(small.weights @ small.upper)
    rounds = list(sifting.rounds(small.costs + penalty * small.weights, any_short, effort.share(0.35), _ROUGHLY))
    if not rounds:
        return
    guide = max(rounds, key=lambda one: one.bound.cost)

    def in_model(by_variable: Floats) -> Floats:
        """Of the options only."""
        return model.padded(np.pad(by_variable[small.first_option :], (model.first_option, 0)))

    regret, x = in_model(guide.regret), in_model(rounds[-1].x)
    for key, column in small.column.items():  # what is wanted, missed or dropped is known by the same key in both
        if isinstance(key, tuple) and key[0] in ("home", "missing", "stuck", "dropped") and key in model.column:
            x[model.column[key]] = rounds[-1].x[column]
    bound = guide.bound._replace(price_of_short=guide.bound.price_of_short + penalty)
    yield (rough := Relaxed(x, regret, guide.idle_regret, bound, 0, False))

    active = (model.rack < 0) | (x > 0)
    active[np.where(active, np.inf, regret).argsort()[:_OPTIONS_BESIDE_THE_GUIDE]] = True
    if not problem.pieces.must_leave:  # the search may still take gangs to other domains
        active[model.rehoming_columns] = False
    real = _Sifting(model, known, active)
    if real.solve(model.costs + penalty * model.weights, any_short, effort.share(0.9)) is not None:
        yield rough._replace(x=real.x)


def _penalty(model: FlowModel) -> float:
    """For each unit that a solution is short."""
    return 100 * float(model.costs.max(initial=1))


class _Sifting:
    def __init__(self, model: FlowModel, known: Floats, active: Bools | None = None) -> None:
        self.model, self.x = model, known
        # The model may gain options later. They are not among these.
        self._matrix, self._rack, self._upper = model.matrix, model.rack, model.upper
        self._is_option: Bools = model.rack >= 0
        if active is None:
            is_large = self._is_option.sum() > _OPTIONS_AT_ONCE
            active = ~self._is_option | (known > 0) | (model.first_choice() if is_large else True)
        self._active = active

    def rounds(
        self, costs: Floats, most_short: int, effort: Effort, near_enough: float = _NEAR_ENOUGH
    ) -> Iterator[Relaxed]:
        limits, costs = self._limits(most_short), costs[: len(self._rack)]
        for _ in range(_MOST_ROUNDS):
            if effort.spent or (prices := self.solve(costs, most_short, effort)) is None:
                return
            regret, idle_regret, least = self._regrets(costs, limits, prices)
            price_of_short, total = -prices[self.model.short_row], float(costs @ self.x)
            is_final = total - least <= near_enough * max(abs(total), 1)
            self._active[np.where(self._active, np.inf, regret).argsort()[:_OPTIONS_AT_ONCE]] = True
            yield Relaxed(
                self.x, regret, idle_regret, Bound(least + price_of_short * most_short, price_of_short), 0, is_final
            )
            if is_final:
                return

    def _limits(self, most_short: int) -> Floats:
        limits = self.model.limits.copy()
        limits[self.model.short_row] = most_short
        return limits

    def solve(self, costs: Floats, most_short: int, effort: Effort) -> Floats | None:
        """Sets `x`, and returns the price of each row."""
        columns, limits = self._active.nonzero()[0], self._limits(most_short)
        matrix = self._matrix[:, columns].tocsr()
        rows = np.diff(matrix.indptr).nonzero()[0]
        result = linprog(
            costs[columns],
            A_ub=matrix[rows],
            b_ub=limits[rows],
            bounds=np.stack((np.zeros(len(columns)), self._upper[columns]), axis=1),
            method="highs-ipm" if self.model.has_many_cells else "highs-ds",
            options={} if effort.seconds_left == math.inf else {"time_limit": max(effort.seconds_left, 0.01)},
        )
        if result.status != 0:
            return None
        self.x, prices = np.zeros(len(costs)), np.zeros(len(limits))
        self.x[columns], prices[rows] = result.x, np.minimum(result.ineqlin.marginals, 0)
        return prices

    def _regrets(self, costs: Floats, limits: Floats, prices: Floats) -> tuple[Floats, Floats, float]:
        """And the Lagrangian bound, in which each rack takes its best option at the prices of all other rows."""
        model, is_option = self.model, self._is_option
        prices = prices.copy()
        prices[model.one_option_rows] = 0
        # What the prices leave of a gang's restart is shared among its pieces. That can only raise the bound.
        restarts = self._matrix[:, model.restart_columns]
        of_pieces = restarts.minimum(0)  # not the budget's row
        left = np.maximum(costs[model.restart_columns] - restarts.T @ prices, 0)
        prices += of_pieces @ (left / -of_pieces.sum(axis=0))
        reduced = costs - self._matrix.T @ prices
        best = np.zeros(len(model.one_option_rows))
        np.minimum.at(best, self._rack[is_option], reduced[is_option])
        others = (
            np.where(reduced < -1e-9 * max(float(costs.max(initial=0)), 1), reduced, 0)[~is_option]
            @ self._upper[~is_option]
        )
        regret: Floats = np.where(is_option, reduced - best[self._rack], 0) if is_option.any() else np.zeros(len(costs))
        return regret, -best, float(prices @ limits + best.sum() + others)
