"""The choice of spares and standbys for which what is held back and what is still lost add up to least.

The loss of a need is not linear in its spares. So it is worked out beforehand for some covers, each a number of
standbys with a part of the need's risk, and the model picks one. Each rule is a method. See docs/spares.md.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats
from rackfit.cluster.standbys import Pool
from rackfit.solver.auto.survey import Need, Survey, serves
from rackfit.solver.effort import Effort

# The parts of a need's risk, from all of it down, for which its loss is worked out.
_PARTS = np.array([1, 0.85, 0.7, 0.55, 0.4, 0.3, 0.2, 0.14, 0.1, 0.07, 0.05, 0.035, 0.02, 0.01, 0.003, 0.001])
_SCALE = 10_000_000  # CP-SAT's units in a need's whole risk
_CENTS = 100  # and in a GPU
_WORK = 0.5  # the most of its deterministic seconds that it may use


class Alike(NamedTuple):
    """Racks that are alike are counted, not named. Each tuple is indexed by the number of spares kept."""

    racks: list[int]
    costs: tuple[float, ...]
    parts: dict[Pool, tuple[float, ...]]  # by need: one rack's part of its risk, weighted by what is at stake


class Cover(NamedTuple):
    """One way to protect a need, and what it would still lose."""

    standbys: int
    part: float  # of its risk, that the spares may leave
    loss: float


class Problem(NamedTuple):
    groups: list[Alike]
    covers: dict[Pool, list[Cover]]  # by need. The first has nothing held back.
    node_cost: float

    def serving(self, need: Pool) -> list[Pool]:
        """The pools whose standbys its slices can use."""
        return [pool for pool in self.covers if serves(pool, need)]


class Choice(NamedTuple):
    racks: list[list[int]]  # by group, and by the number of spares: how many racks keep that many
    standbys: Counter[Pool]
    total: float  # the cost and the loss


def standbys_problem(survey: Survey) -> Problem:
    """Standbys alone, for the stand-ins that the racks have now."""
    losses = {need.pool: survey.losses(need, survey.risks_now(need), _PARTS[:1]) for need in survey.needs}
    covers = {pool: _worthwhile_covers(one, pool.nodes * survey.node_cost) for pool, one in losses.items()}
    return Problem([], covers, survey.node_cost)


def whole_problem(survey: Survey) -> Problem:
    """Spares and standbys together, for the long run."""
    covers, weights = {}, defaultdict[int, dict[Pool, float]](dict)
    for need in survey.needs:
        risks = survey.risks(need, {})
        may_keep = any(len(survey.spares[rack].risks) > 1 for rack in need.racks.tolist())
        losses = survey.losses(need, risks, _PARTS if may_keep else _PARTS[:1])
        covers[need.pool] = _worthwhile_covers(losses, need.pool.nodes * survey.node_cost)
        if any(cover.part < 1 for cover in covers[need.pool]):
            for rack, weight in _weights_by_rack(need, risks).items():
                weights[rack][need.pool] = weight
    alike = defaultdict(list)
    for rack, by_need in weights.items():
        alike[survey.spares[rack]._replace(risk_now=0), tuple(by_need.items())].append(rack)
    groups = [
        Alike(racks, spares.costs, {pool: tuple(weight * risk for risk in spares.risks) for pool, weight in by_need})
        for (spares, by_need), racks in alike.items()
    ]
    return Problem(groups, covers, survey.node_cost)


def _weights_by_rack(need: Need, risks: Floats) -> dict[int, float]:
    """How much a risk in each rack matters, by what a move from there loses. Times the `risks`, they add up to 1."""
    stakes = need.stakes / need.refills_per_s[0] + need.moves_gpu_s
    racks, index = np.unique(need.racks, return_inverse=True)
    return dict(zip(racks.tolist(), np.bincount(index, stakes / (stakes @ risks or 1)).tolist(), strict=True))


def _worthwhile_covers(losses: Floats, standby_cost: float) -> list[Cover]:
    """From `Survey.losses`, the covers that the model may choose among.

    They have only standbys that save a tenth of their cost, as other needs may share that, and only spares that
    save anything.
    """
    covers = []
    for part, by_standbys in zip(_PARTS.tolist(), losses, strict=False):
        useful = int(np.argmin(by_standbys + np.arange(len(by_standbys)) * max(standby_cost / 10, 1 / _CENTS)))
        covers += [
            Cover(count, part, loss)
            for count, loss in enumerate(by_standbys[: useful + 1].tolist())
            if part == 1 or losses[0, count] - loss >= 1 / _CENTS
        ]
    return covers


def greedy_choice(problem: Problem) -> Choice:
    """For each need, narrowest first: its best cover, with the spares that take most risk off it for their cost.

    What was chosen for earlier needs is there for the later ones at no cost.
    """
    racks = [[len(group.racks)] + [0] * (len(group.costs) - 1) for group in problem.groups]
    standbys, total = Counter[Pool](), 0.0
    for need in sorted(problem.covers, key=lambda pool: (-len(pool.path), -pool.nodes, pool)):
        steps, left = _steps(problem, need, racks)
        # The risk that the first so many steps take off, and their cost. A cover's spares are priced from these.
        cuts = np.cumsum([0, *(step.racks * step.cut for step in steps)])
        costs = np.cumsum([0, *(step.racks * step.cost for step in steps)])
        there = sum(standbys[pool] for pool in problem.serving(need))
        covers = [cover for cover in problem.covers[need] if cover.part == 1 or left - cover.part <= cuts[-1]]
        totals = np.interp([left - cover.part for cover in covers], cuts, costs) + [
            cover.loss + max(cover.standbys - there, 0) * need.nodes * problem.node_cost for cover in covers
        ]
        best = covers[int(np.argmin(totals))]
        standbys[need] = max(best.standbys - there, 0)
        total += best.loss + standbys[need] * need.nodes * problem.node_cost
        for step in steps if best.part < 1 else ():
            count = min(int(np.ceil(max(left - best.part, 0) / step.cut)), racks[step.group][step.kept])
            racks[step.group][step.kept] -= count
            racks[step.group][step.kept + 1] += count
            left, total = left - count * step.cut, total + count * step.cost
    return Choice(racks, +standbys, total)


class _Step(NamedTuple):
    """One more spare in some racks of a group. The cut in the risk and the cost are for each rack."""

    cost_of_cut: float  # by which steps are ordered
    kept: int  # by those racks, before this one
    group: int
    racks: int
    cut: float
    cost: float


def _steps(problem: Problem, need: Pool, racks: list[list[int]]) -> tuple[list[_Step], float]:
    """The steps that would help a need, best first; and the part of its risk that is left before any of them.

    `racks` are the spares that have been chosen so far, as in a Choice.
    """
    steps, left = [], 0.0
    for index, (group, counts) in enumerate(zip(problem.groups, racks, strict=True)):
        parts, price = group.parts.get(need, ()), 0.0
        left += sum(part * count for part, count in zip(parts, counts, strict=False))
        for kept in range(len(parts) - 1):
            cut, cost = parts[kept] - parts[kept + 1], group.costs[kept + 1] - group.costs[kept]
            if cut <= 1e-12:
                break
            price = max(price, cost / cut)  # a second spare never comes before the first
            steps.append(_Step(price, kept, index, sum(counts[: kept + 1]), cut, cost))
    return sorted(steps), left


class Model:
    def __init__(self, problem: Problem) -> None:
        from ortools.sat.python import cp_model

        self.problem, self.model = problem, cp_model.CpModel()
        self._sum = cp_model.LinearExpr.weighted_sum
        new_count = self.model.new_int_var
        self.racks = [[new_count(0, len(group.racks), "") for _ in group.costs] for group in problem.groups]
        self.chosen = {need: [self.model.new_bool_var("") for _ in covers] for need, covers in problem.covers.items()}
        self.standbys = {
            pool: new_count(0, max(cover.standbys for cover in covers), "") for pool, covers in problem.covers.items()
        }
        self._every_rack_keeps_some_number_of_spares()
        self._every_need_has_one_cover()
        self._the_standbys_of_a_cover_are_held()
        self._spares_leave_no_more_risk_than_the_cover_has()
        self._least_held_back_and_lost()

    def _every_rack_keeps_some_number_of_spares(self) -> None:
        for group, counts in zip(self.problem.groups, self.racks, strict=True):
            self.model.add(sum(counts) == len(group.racks))

    def _every_need_has_one_cover(self) -> None:
        for chosen in self.chosen.values():
            self.model.add_exactly_one(chosen)

    def _the_standbys_of_a_cover_are_held(self) -> None:
        for need, covers in self.problem.covers.items():
            there = sum(self.standbys[pool] for pool in self.problem.serving(need))
            self.model.add(self._sum(self.chosen[need], [cover.standbys for cover in covers]) <= there)

    def _spares_leave_no_more_risk_than_the_cover_has(self) -> None:
        cuts = defaultdict(list)
        for group, counts in zip(self.problem.groups, self.racks, strict=True):
            for need, parts in group.parts.items():
                cuts[need].append(self._sum(counts, [round((parts[0] - part) * _SCALE) for part in parts]))
        for need, terms in cuts.items():
            needed = [round((1 - cover.part) * _SCALE) for cover in self.problem.covers[need]]
            self.model.add(sum(terms) >= self._sum(self.chosen[need], needed))

    def _least_held_back_and_lost(self) -> None:
        """Anything that is held costs a little, so that nothing is held for no gain."""
        problem = self.problem
        terms = [
            count * max(round(pool.nodes * problem.node_cost * _CENTS), 1) for pool, count in self.standbys.items()
        ]
        for group, counts in zip(problem.groups, self.racks, strict=True):
            terms.append(self._sum(counts, [max(round(cost * _CENTS), kept) for kept, cost in enumerate(group.costs)]))
        for need, covers in problem.covers.items():
            terms.append(self._sum(self.chosen[need], [round(cover.loss * _CENTS) for cover in covers]))
        self.model.minimize(sum(terms))

    def solve(self, effort: Effort) -> Choice | None:
        solver, solved, _ = effort.solve(self.model, _WORK)
        if not solved:
            return None
        racks = [[solver.value(count) for count in counts] for counts in self.racks]
        standbys = Counter({pool: solver.value(count) for pool, count in self.standbys.items()})
        return Choice(racks, +standbys, solver.objective_value / _CENTS)


def best_choice(problem: Problem, effort: Effort) -> Choice:
    """CP-SAT's, unless the greedy one is as good. It sees where needs can share what is held."""
    start = greedy_choice(problem)
    if effort.spent or all(len(covers) == 1 for covers in problem.covers.values()):
        return start
    found = Model(problem).solve(effort)
    return found if found and found.total < start.total - 1 / _CENTS else start


def spares_of(problem: Problem, choice: Choice) -> dict[int, int]:
    """By rack, for those that keep any."""
    kept: dict[int, int] = {}
    for group, counts in zip(problem.groups, choice.racks, strict=True):
        most_first = [number for number in reversed(range(len(counts))) for _ in range(counts[number])]
        kept |= {rack: number for rack, number in zip(group.racks, most_first, strict=True) if number}
    return kept
