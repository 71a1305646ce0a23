"""What a search found, and how good it is known to be."""

from typing import NamedTuple

from rackfit.heuristics.defrag.ordering import Ordered


class Result(NamedTuple):
    """The bounds hold among the solutions of the problem."""

    best: Ordered
    bound: float | None = None  # on the cost of getting as far as `best`
    least_short: int = 0
