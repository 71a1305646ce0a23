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
MANY_FLOWS = 20_000  # with more variables for destinations than this, a round takes ten seconds or more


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
    weights: Floats = model.matrix[[model.short_row]].toarray()[0]
    short, penalty = model.short_of(known), 100 * float(model.costs.max(initial=1))
    sifting = _Sifting(model, known)
    last = None
    for last in sifting.rounds(model.costs + penalty * weights * (short > 0), short, effort):
        # The penalty is in the bound's cost, which is as if it were in its price.
        bound = last.bound._replace(price_of_short=last.bound.price_of_short + penalty * (short > 0))
        last = last._replace(bound=bound, is_final=last.is_final and float(weights @ last.x) < _NEAR_ENOUGH)
        yield last
    if last is None or last.is_final or weights @ last.x < _NEAR_ENOUGH:
        return
    least = 0
    for reach in sifting.rounds(weights, short, effort):
        least = max(least, math.ceil(reach.bound.at(short) - 1e-4))
    aim = min(max(least, math.ceil(weights @ sifting.x - 1e-4)), short)
    yield last._replace(least_short=least)
    for relaxed in sifting.rounds(model.costs, aim, effort):
        yield relaxed._replace(least_short=least)


def bound_without_domains(problem: Problem, short: int, effort: Effort) -> Bound:
    """If any piece could go to any domain. That is a small model, however many domains there are."""
    wants = [want._replace(ways=tuple(way._replace(level=-1) for way in want.ways)) for want in problem.goal.wants]
    rules = dataclasses.replace(problem.rules, heeds_domains=False, exchanges=True)
    model = FlowModel(Problem(problem.state, dataclasses.replace(problem.goal, wants=wants), rules))
    weights, penalty = model.matrix[[model.short_row]].toarray()[0], 100 * float(model.costs.max(initial=1))
    rounds = _Sifting(model, np.zeros(len(model.costs))).rounds(
        model.costs + penalty * weights, int(weights @ model.upper), effort, 1e-3
    )
    bounds = [one.bound._replace(price_of_short=one.bound.price_of_short + penalty) for one in rounds]
    return max(bounds, key=lambda bound: bound.at(short), default=Bound())


class _Sifting:
    def __init__(self, model: FlowModel, known: Floats) -> None:
        self.model, self.x = model, known
        # The model may gain options later. They are not among these.
        self._matrix, self._rack, self._upper = model.matrix, model.rack, model.upper
        self._is_option: Bools = model.rack >= 0
        self._active = (
            ~self._is_option
            | (known > 0)
            | (model.first_choice() if self._is_option.sum() > _OPTIONS_AT_ONCE else True)
        )

    def rounds(
        self, costs: Floats, most_short: int, effort: Effort, near_enough: float = _NEAR_ENOUGH
    ) -> Iterator[Relaxed]:
        limits, costs = self.model.limits.copy(), costs[: len(self._rack)]
        limits[self.model.short_row] = most_short
        for _ in range(_MOST_ROUNDS):
            if effort.spent or (prices := self._solve(costs, limits, effort)) is None:
                return
            regret, idle_regret, least = self._regrets(costs, limits, prices)
            price_of_short, total = -prices[self.model.short_row], float(costs @ self.x)
            is_final = total - least <= near_enough * max(abs(total), 1)
            self._active = ~self._is_option | (self.x > 0) | (regret <= 0)
            self._active[np.where(self._is_option, regret, np.inf).argsort()[:_OPTIONS_AT_ONCE]] = True
            yield Relaxed(
                self.x, regret, idle_regret, Bound(least + price_of_short * most_short, price_of_short), 0, is_final
            )
            if is_final or self.model.first_option > MANY_FLOWS:
                return

    def _solve(self, costs: Floats, limits: Floats, effort: Effort) -> Floats | None:
        """Sets `x`, and returns the price of each row."""
        columns = self._active.nonzero()[0]
        matrix = self._matrix[:, columns].tocsr()
        rows = np.diff(matrix.indptr).nonzero()[0]
        result = linprog(
            costs[columns],
            A_ub=matrix[rows],
            b_ub=limits[rows],
            bounds=np.stack((np.zeros(len(columns)), self._upper[columns]), axis=1),
            method="highs-ipm" if len(rows) > 2000 else "highs",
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
        left = np.maximum(costs[model.restart_columns] - restarts.T @ prices, 0)
        prices += restarts @ (left / np.diff(restarts.indptr))
        reduced = costs - self._matrix.T @ prices
        best = np.zeros(len(model.one_option_rows))
        np.minimum.at(best, self._rack[is_option], reduced[is_option])
        others = (
            np.where(reduced < -1e-9 * max(float(costs.max(initial=0)), 1), reduced, 0)[~is_option]
            @ self._upper[~is_option]
        )
        regret: Floats = np.where(is_option, reduced - best[self._rack], 0) if is_option.any() else np.zeros(len(costs))
        return regret, -best, float(prices @ limits + best.sum() + others)
