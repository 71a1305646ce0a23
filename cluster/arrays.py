"""The types of arrays, and the few numpy idioms that bulk work is written in."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

# The kernel reads the element type and the number of dimensions from these annotations.
Int32s = Annotated[NDArray[np.int32], np.int32, 1]
Int64s = Annotated[NDArray[np.int64], np.int64, 1]
Floats = Annotated[NDArray[np.float64], np.float64, 1]
Bools = Annotated[NDArray[np.bool_], np.bool_, 1]
Int32Grid = Annotated[NDArray[np.int32], np.int32, 2]
Int64Grid = Annotated[NDArray[np.int64], np.int64, 2]
Int64Grids = Annotated[NDArray[np.int64], np.int64, 3]
FloatGrids = Annotated[NDArray[np.float64], np.float64, 3]

Ints = NDArray[np.integer[Any]]  # of any width and shape
Names = NDArray[np.object_]

NO_NODES: Int64s = np.empty(0, np.int64)


def offsets(counts: Ints) -> Int64s:
    """Where each of several runs starts, when they are laid end to end."""
    starts: Int64s = counts.cumsum(dtype=np.int64) - counts
    return starts


def ranges(starts: Ints, counts: Ints) -> Int64s:
    """`range(start, start + count)` for each pair, laid end to end."""
    joined: Int64s = (starts - offsets(counts)).repeat(counts)
    joined += np.arange(len(joined))
    return joined


def run_starts(values: Ints) -> Int64s:
    """Where each run of equal values starts."""
    new = np.empty(len(values), np.bool_)
    new[:1] = True
    np.not_equal(values[1:], values[:-1], out=new[1:])
    return new.nonzero()[0]


def run_lengths(starts: Ints, end: int) -> Int64s:
    lengths = np.empty(len(starts), np.int64)
    lengths[:-1] = starts[1:]
    lengths[-1:] = end
    lengths -= starts
    return lengths


def extended(array: NDArray[Any], size: int, fill: object = 0) -> NDArray[Any]:
    """A copy that is `size` long."""
    longer = np.empty(size, array.dtype)
    longer[: len(array)], longer[len(array) :] = array, fill
    return longer
