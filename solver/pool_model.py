"""The spare-pooling model: how many standbys in each domain, and how many spares in each rack. See docs/spares.md.

A rack's risk is -ln(1 - q), where q is the chance that it loses its slice. Risks add up to the mean of a Poisson
count that is no less than the count of lost slices. So "at most k are lost, with the target chance" is a linear bound.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model
from scipy.special import gammainccinv

from rackfit.cluster.racks import Path
from rackfit.solver.effort import Effort

RISK_SCALE = 1_000_000


class Exposure(NamedTuple):
    """Racks that are alike are counted, not named."""

    demands: tuple[Path, ...]  # the domains whose standbys its slices rely on
    risks: tuple[int, ...]  # scaled, by the number of spares kept


class Needs(NamedTuple):
    exposures: Counter[Exposure]
    supply: dict[Path, list[float]]  # by pool: the move cost of each standby that it could have, ascending
    node_cost: float  # of holding one back
    size: int
    target: float

    @property
    def demands(self) -> list[Path]:
        return sorted({path for exposure in self.exposures for path in exposure.demands}, key=lambda p: (-len(p), p))

    def pools_in(self, demand: Path) -> list[Path]:
        return [pool for pool in self.supply if pool[: len(demand)] == demand]


class Choice(NamedTuple):
    spares: Counter[tuple[Exposure, int]]  # racks, by exposure and spares kept
    standbys: dict[Path, int]  # by pool


def bearable(standbys: int, target: float) -> list[int]:
    """For 0 to `standbys` standbys: the most scaled risk that they cover."""
    limits: list[int] = (gammainccinv(np.arange(standbys + 1) + 1, target) * RISK_SCALE).astype(np.int64).tolist()
    return limits


def excess(needs: Needs, choice: Choice) -> dict[Path, int]:
    """By demand: the risk that is not covered."""
    risk: Counter[Path] = Counter()
    for (exposure, kept), racks in choice.spares.items():
        risk.update(dict.fromkeys(exposure.demands, exposure.risks[kept] * racks))
    counts = {demand: sum(choice.standbys[pool] for pool in needs.pools_in(demand)) for demand in risk}
    limits = bearable(max(counts.values(), default=0), needs.target)
    return {demand: risk[demand] - limits[counts[demand]] for demand in risk if risk[demand] > limits[counts[demand]]}


def cost_of(needs: Needs, choice: Choice) -> float:
    nodes = sum(kept * racks for (_, kept), racks in choice.spares.items()) + needs.size * sum(choice.standbys.values())
    return nodes * needs.node_cost + sum(sum(needs.supply[pool][:count]) for pool, count in choice.standbys.items())


def greedy_choice(needs: Needs) -> Choice:
    """In each domain, narrowest first: whatever covers most risk for its cost, until the target is met."""
    choice = Choice(
        Counter({(exposure, 0): racks for exposure, racks in needs.exposures.items()}), dict.fromkeys(needs.supply, 0)
    )
    limits = bearable(sum(map(len, needs.supply.values())) + 1, needs.target)
    for demand in needs.demands:
        pools, own = needs.pools_in(demand), [exposure for exposure in needs.exposures if demand in exposure.demands]
        risk = sum(e.risks[kept] * choice.spares[e, kept] for e in own for kept in range(len(e.risks)))
        count = sum(choice.standbys[pool] for pool in pools)
        while (over := risk - limits[count]) > 0:
            steps = (
                (e.risks[kept] - e.risks[kept + 1], e, kept)
                for e in own
                for kept in range(len(e.risks) - 1)
                if choice.spares[e, kept]
            )
            spare = max(steps, default=None)
            slot = min(
                ((needs.supply[p][choice.standbys[p]], p) for p in pools if choice.standbys[p] < len(needs.supply[p])),
                default=None,
            )
            slot_worth = (
                min(limits[count + 1] - limits[count], over) / (needs.size * needs.node_cost + slot[0]) if slot else 0
            )
            if spare and spare[0] and min(spare[0], over) / needs.node_cost >= slot_worth:
                gain, exposure, kept = spare
                racks = max(1, min(choice.spares[exposure, kept], over // gain))
                choice.spares.update({(exposure, kept): -racks, (exposure, kept + 1): racks})
                risk -= gain * racks
            elif slot:
                choice.standbys[slot[1]], count = choice.standbys[slot[1]] + 1, count + 1
            else:
                break
    return choice


class PoolModel:
    """It covers at least the risk that `start` does."""

    def __init__(self, needs: Needs, start: Choice) -> None:
        self.needs, self.start, self.model = needs, start, cp_model.CpModel()
        self.most = int(cost_of(needs, start) // (needs.size * needs.node_cost))  # more standbys would cost more in all
        self.keeping = {
            (exposure, kept): self.model.new_int_var(0, racks, "")
            for exposure, racks in needs.exposures.items()
            for kept in range(len(exposure.risks))
        }
        self.standbys = {
            pool: self.model.new_int_var(0, min(len(costs), self.most), "") for pool, costs in needs.supply.items()
        }
        self._every_rack_keeps_some_number_of_spares()
        self._standbys_cover_the_risk_of_each_domain()
        self._least_held_back_and_moved()

    def _every_rack_keeps_some_number_of_spares(self) -> None:
        for exposure, racks in self.needs.exposures.items():
            self.model.add(sum(self.keeping[exposure, kept] for kept in range(len(exposure.risks))) == racks)

    def _standbys_cover_the_risk_of_each_domain(self) -> None:
        needs, uncovered = self.needs, excess(self.needs, self.start)
        limits = bearable(self.most, needs.target)
        terms: dict[Path, list[cp_model.LinearExprT]] = {demand: [] for demand in needs.demands}
        worst: Counter[Path] = Counter()
        for (exposure, kept), racks in self.keeping.items():
            for demand in exposure.demands:
                terms[demand].append(exposure.risks[kept] * racks)
                worst[demand] += exposure.risks[0] * needs.exposures[exposure] * (kept == 0)
        for demand, risks in terms.items():
            useful = min(int(np.searchsorted(limits, worst[demand])), self.most)
            counted = [self.model.new_bool_var("") for _ in range(useful + 1)]
            self.model.add_exactly_one(counted)
            there = sum(self.standbys[pool] for pool in needs.pools_in(demand))
            self.model.add(cp_model.LinearExpr.weighted_sum(counted, range(useful + 1)) <= there)
            covered = cp_model.LinearExpr.weighted_sum(counted, limits[: useful + 1])
            self.model.add(sum(risks) <= covered + uncovered.get(demand, 0))

    def _least_held_back_and_moved(self) -> None:
        needs, moves = self.needs, []
        for pool, count in self.standbys.items():
            costs = [round(cost) for cost in needs.supply[pool][: self.most]]
            moves.append(paid := self.model.new_int_var(0, sum(costs), ""))
            so_far = 0
            for i, cost in enumerate(
                costs
            ):  # each costs no less than the last, so the sum is the greatest of these lines
                if cost and (not i or cost != costs[i - 1]):
                    self.model.add(paid >= so_far + cost * (count - i))
                so_far += cost
        nodes = sum(kept * racks for (_, kept), racks in self.keeping.items()) + needs.size * sum(
            self.standbys.values()
        )
        self.model.minimize(round(needs.node_cost) * nodes + sum(moves))

    def solve(self, effort: Effort) -> tuple[Choice, float | None]:
        """A choice no dearer than the start, and a bound."""
        for key, racks in self.keeping.items():
            self.model.add_hint(racks, self.start.spares[key])
        for pool, count in self.standbys.items():
            self.model.add_hint(count, self.start.standbys[pool])
        solver, solved, _ = effort.solve(self.model, work=10)
        if not solved:
            return self.start, None
        spares = Counter({key: solver.value(racks) for key, racks in self.keeping.items()})
        found = Choice(spares, {pool: solver.value(count) for pool, count in self.standbys.items()})
        return min(found, self.start, key=lambda choice: cost_of(self.needs, choice)), solver.best_objective_bound
