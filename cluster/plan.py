"""A plan: steps that each move, shrink or evict one job, in an order of which every prefix is a valid state.

The steps of an exchange stop together, so a prefix has all of them or none.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rackfit.cluster.errors import counted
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

    @property
    def moves(self) -> bool:
        """Rather than evicts or shrinks."""
        return len(self.slices) >= len(self.before)


def units_of(steps: Sequence[Step]) -> Iterator[tuple[int, Sequence[Step]]]:
    """Each exchange, and each other step by itself, with the index at which it starts."""
    start = 0
    while start < len(steps):
        end, exchange = start + 1, steps[start].exchange
        while exchange and end < len(steps) and steps[end].exchange == exchange:
            end += 1
        yield start, steps[start:end]
        start = end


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
    empties: Sequence[Path] = ()  # racks that are drained once it has run its course. They are in `keeps` too.
    # For a pooling plan: what is held back from its end on, and the cost of that. `greedy_cost` and `bound` include it.
    reserves: Sequence[Reserve] | None = None
    held_cost: float = 0


StepEnding = Literal["moved", "declined", "timed_out", "dropped"]


class Score(NamedTuple):
    """How a plan has fared. Each ended step is in one of the four counts. Evictions and shrinks count as `moved`."""

    steps: int
    slice: int  # the size of the slots
    slots_before: int
    started_at: float
    slots_promised: int | None = None
    moved: int = 0
    declined: int = 0
    timed_out: int = 0
    dropped: int = 0
    # The rest are set when it ends.
    slots_after: int | None = None  # before any rack is drained
    ended_at: float | None = None
    ending: str = ""  # finished, partly done, nothing moved, or what stopped it
    racks_drained: int = 0
    racks_emptied: int = 0  # those of them in which no job is left

    def counting(self, ending: StepEnding) -> "Score":
        return self._replace(**{ending: getattr(self, ending) + 1})

    def in_words(self) -> str:
        failed = {"declined": self.declined, "timed out": self.timed_out, "dropped": self.dropped}
        steps = [f"{self.moved:,} of {counted(self.steps, 'step')} moved"]
        steps += [f"{count:,} {words}" for words, count in failed.items() if count]
        figures = {"before": self.slots_before, "promised": self.slots_promised, "in the end": self.slots_after}
        slots = [f"{count:,} {words}" for words, count in figures.items() if count is not None]
        said = f"{self.ending or 'under way'}: {', '.join(steps)}; slots of {self.slice:,}: {', '.join(slots)}"
        if self.racks_drained:
            return f"{said}; {counted(self.racks_drained, 'rack')} drained, {self.racks_emptied:,} empty"
        return said


class Applying(NamedTuple):
    """The part of a plan that is not yet over."""

    pending: tuple[Step, ...]
    moving: tuple[Step, ...] = ()
    for_jobs: tuple[str, ...] = ()
    waits_for: tuple[str, ...] = ()
    keeps: tuple[Path, ...] = ()
    reserves: tuple[Reserve, ...] | None = None
    score: Score | None = None  # None if an earlier release started it
    opened: Mapping[Path, int] = {}  # racks that it has cleared and opened to the queue, with the slots that they had
    waiting: Mapping[str, float] = {}  # since when a job's next step, or the exchange that it opens, awaits checkpoints
    empties: tuple[Path, ...] = ()
