"""The three choices that an Engine leaves to its policy: who goes first, where a job goes, and who makes way.

A policy chooses among valid answers, and must find one whenever there is one. The engine relies on that: a job that
did not fit is tried again only when more room or more victims have appeared.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.kernel.capacity import Outlook, Request
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.place import place_best
from rackfit.heuristics.victims import Preemption, Shortfall, cheapest_victims


class QueueOrder(Protocol):
    def __call__(self, record: Record, /) -> tuple[float, ...]:
        """The lower goes first. Ties go by fair share, then to queued jobs, and then to the older.

        A record that has nodes is waiting to grow.
        """


class Placement(Protocol):
    def __call__(self, state: State, requests: Sequence[Request], shape: Shape, /) -> Allocation | None:
        """Free nodes for the shape, under any one of the requests."""


class VictimChoice(Protocol):
    def __call__(
        self,
        state: State,
        requests: Sequence[Request],
        shape: Shape,
        rights: Outlook,
        objective: int,
        ceiling: float,
        /,
    ) -> Preemption | Shortfall:
        """Victims, among those who must give way under `rights`. It may give up on any that cost `ceiling` or more."""


def by_priority(record: Record) -> tuple[float, ...]:
    return (-record.spec.priority,)


@dataclass(frozen=True)
class Policy:
    order: QueueOrder = by_priority
    place: Placement = place_best
    choose_victims: VictimChoice = cheapest_victims
    keeps_room: bool = True  # for the head of the queue. Without that, every job that fits may pass it.

    @property
    def packs_in_bulk(self) -> bool:
        """Whether `place.pack` gives what this placement would, for many jobs at once."""
        return self.place is place_best
