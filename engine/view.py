"""What the rest of rackfit may see of an engine. None of it is public API, and none of it may be used to write."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.engine.events import Change
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import reason
from rackfit.engine.tallies import Tallies
from rackfit.engine.wishes import wishes
from rackfit.heuristics.policy import Policy
from rackfit.heuristics.refusal import READER, Refusal
from rackfit.solver.requests import Wish


@contextmanager
def reasons_for(tenant: str | None) -> Iterator[None]:
    """Meanwhile, this thread's reasons name only that tenant's jobs; or with None, any."""
    before = READER.set(tenant)
    try:
        yield
    finally:
        READER.reset(before)


class View:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.tallies = Tallies(ledger.state.jobs.values())
        self.listen(self.tallies.hear)

    @classmethod
    def of(cls, state: State) -> "View":
        """For a state that follows another engine's events. It holds until the state next changes."""
        return cls(Ledger(state, Policy()))

    @property
    def state(self) -> State:
        return self._ledger.state

    @property
    def queued(self) -> int:
        """How many jobs wait for their first nodes."""
        return self._ledger.queue.queued

    def head(self) -> Record | None:
        """Of the queue."""
        return self._ledger.queue.head()

    def queue(self) -> list[Record]:
        """The jobs that wait for their first nodes, in the order of their turns."""
        waiting = self._ledger.queue.list
        return [record for record in map(waiting.record_at, range(len(waiting))) if record.status == "queued"]

    def reason(self, record: Record) -> Refusal:
        """Why a job is not simply running. The record may be an earlier one of that job, or of one that has ended."""
        return reason(self._ledger, record)

    def wishes(self) -> list[Wish]:
        """What moving jobs could help with now, most pressing first."""
        return wishes(self._ledger)

    def listen(self, listener: Callable[[Sequence[Change]], None]) -> None:
        """Have `listener` called with each later batch of events, just after it is applied."""
        self._ledger.listeners.append(listener)
