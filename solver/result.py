"""What a search found, and how good it is known to be."""

from typing import NamedTuple

from rackfit.heuristics.defrag.ordering import Ordered


class Result(NamedTuple):
    """The bounds hold among the solutions of the problem."""

    best: Ordered
    bound: float | None = None  # on the cost of getting as far as `best`
    least_short: int = 0

    @property
    def is_proven(self) -> bool:
        short, cost = self.best.score
        return short <= self.least_short and self.bound is not None and cost <= self.bound + 2e-4
