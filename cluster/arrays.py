"""The few array idioms that the rest is written in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[Any]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

NONE: Ints = np.empty(0, np.intp)
_COUNTING = np.arange(1 << 17)
_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def offsets(counts: Ints) -> Ints:
    """Where each of several runs starts, when they are laid end to end."""
    starts: Ints = counts.cumsum() - counts
    return starts


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`range(start, start + count)` for each pair, laid end to end."""
    joined: Ints = (starts - offsets(counts)).repeat(counts)
    joined += _COUNTING[: len(joined)] if len(joined) <= len(_COUNTING) else np.arange(len(joined))
    return joined


def run_starts(values: Ints) -> Ints:
    """Where each run of equal values starts."""
    new = np.empty(len(values), np.bool_)
    new[:1] = True
    np.not_equal(values[1:], values[:-1], out=new[1:])
    return new.nonzero()[0]


def run_lengths(starts: Ints, end: int) -> Ints:
    lengths = np.empty(len(starts), np.intp)
    lengths[:-1] = starts[1:]
    lengths[-1:] = end
    lengths -= starts
    return lengths


def running_totals(values: Ints, starts: Ints, counts: Ints) -> Ints:
    """A cumulative sum that begins again with each run. No run is empty."""
    totals: Ints = values.cumsum()
    totals -= (totals[starts] - values[starts]).repeat(counts)
    return totals


def distinct(values: Ints, limit: int) -> Ints:
    """The distinct values, ascending, of an array whose values are under `limit`."""
    seen = np.zeros(limit, np.bool_)
    seen[values] = True
    return seen.nonzero()[0]


def per_row(flags: Bools) -> Ints:
    """The true values in each row, whose width is a power of two. Many times faster than `sum(axis=1)`."""
    width = flags.shape[1]
    counts: Ints = np.bitwise_count(flags.view(_WORDS[min(width, 8)]))
    return counts[:, 0] if width <= 8 else counts.sum(axis=1, dtype=np.uint8)
