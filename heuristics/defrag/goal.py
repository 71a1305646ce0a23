"""What a plan must achieve, and which moves it may use. Every wish is put in these terms."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rackfit.cluster.arrays import NO_NODES, Int64s
from rackfit.heuristics.defrag.needs import Needs


class Part(NamedTuple):
    """So many pieces, each of which takes `size` nodes in one rack; or if it is alone there, the size is 1."""

    needs: Needs
    size: int
    pieces: int


class Footprint(NamedTuple):
    """Pieces that must all go to one domain of `level`, somewhere among `racks`."""

    parts: tuple[Part, ...]  # the largest first
    level: int  # -1: they need not share a domain
    racks: range

    @property
    def nodes(self) -> int:
        """At least."""
        return sum(part.size * part.pieces for part in self.parts)


class Want(NamedTuple):
    """Room that should be free in the end: for slots, for a job, or racks with nobody in them."""

    ways: tuple[Footprint, ...]  # any one will do: they differ in the GPU type
    times: int = 1
    weight: int = 1  # what each one that is missing adds to a plan's `short`
    worth_gpu_s: float = math.inf  # the greedy planner pays no more for one


@dataclass(frozen=True, kw_only=True)
class Goal:
    wants: Sequence[Want] = ()
    off_drained: bool = False  # jobs must leave the drained nodes
    off_reserved_by: float = -math.inf  # and those nodes from which a reservation would evict them by then
    stuck_weight: int = 1  # what each job that fails to adds to a plan's `short`
    budget_gpu_s: float = math.inf


@dataclass(frozen=True, kw_only=True)
class Rules:
    assume_movable: bool = False
    exchanges: bool = False
    evicts: bool = True  # false: borrowers move as other jobs do, and no job shrinks
    waits: bool = True  # for jobs that are about to end
    by: float = -math.inf  # or that end by then
    heeds_domains: bool = True  # false gives no plan, but an easier problem whose bound holds for this one
    keep: Collection[str] = frozenset()  # jobs to leave alone, though they may be waited for
    pinned: Collection[str] = frozenset()  # and those that may not even be
    keep_whole: Collection[str] = frozenset()  # jobs that may move, but not shrink
    closed: Int64s = field(default_factory=lambda: NO_NODES)  # nodes that are no room for anybody
