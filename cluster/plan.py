"""A plan: steps that each move, shrink or evict one job, in an order of which every prefix is a valid state.

The steps of an exchange stop together, so a prefix has all of them or none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rackfit.cluster.racks import Path


@dataclass(frozen=True, kw_only=True)
class Step:
    job: str
    cost: float  # GPU-seconds
    before: Sequence[str]  # a hostlist for each of the job's slices
    slices: Sequence[str]  # the same, after the step: none if it evicts a borrower, fewer if it shrinks the job
    gpu_indices: Sequence[Sequence[int]] = ()  # by rank, after the step, for a job that shares nodes or has roles
    clears: Sequence[Path] = ()  # the racks that it helps to clear, which take no new job until it is over
    exchange: int = 0  # from 1: neighbours with the same number stop together


@dataclass(frozen=True, kw_only=True)
class Reserve:
    """Nodes to hold back in one rack: a standby if they are a whole slice, else its spares."""

    path: Path
    nodes: int
    gpu_type: str = ""
    pool: Path = ()  # the domain in which it is replaced once it has been used


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Costs are in GPU-seconds."""

    steps: Sequence[Step] = ()
    slice: int = 0  # the size of the slots that are counted
    slots_before: int = 0
    slots_after: int = 0
    cost: float = 0
    greedy_cost: float | None = None  # None if the greedy plan does not get as far
    bound: float | None = None  # no plan gets as far for less, with the moves in `assumes`; None if not known
    assumes: str = ""
    reached: bool = True
    reason: str = ""  # why the wish is out of reach
    waits_for: Sequence[str] = ()  # jobs that are about to end, which the plan counts as gone
    slots_after_waiting: int = 0
    for_jobs: Sequence[str] = ()  # the jobs that the room is for
    keeps: Sequence[Path] = ()  # racks that take no other job until the plan is over
    empties: Sequence[Path] = ()  # the racks that it chose to drain, which are in `keeps` too
    # For a pooling plan: what is held back from its end on, and the cost of that. `greedy_cost` and `bound` include it.
    reserves: Sequence[Reserve] | None = None
    held_cost: float = 0


class Applying(NamedTuple):
    """The part of a plan that is not yet over."""

    pending: tuple[Step, ...]
    moving: tuple[Step, ...] = ()
    for_jobs: tuple[str, ...] = ()
    waits_for: tuple[str, ...] = ()
    keeps: tuple[Path, ...] = ()
    reserves: tuple[Reserve, ...] | None = None
