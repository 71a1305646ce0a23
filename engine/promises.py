"""Which jobs wait for which others to leave, so that a `Vacate` costs the same however large the waiting gang is."""

from rackfit.cluster.record import Record
from rackfit.cluster.state import State


class Promises:
    def __init__(self, state: State) -> None:
        self._state = state
        self.blockers: dict[str, set[str]] = {}  # by job that has promised nodes: those who have yet to leave them
        self.waiters: dict[str, set[str]] = {}  # the same, the other way round
        self.for_resources: set[str] = set()  # those of the waiters that take resources

    def note(self, record: Record) -> None:
        """Look up afresh whom the job waits for."""
        state = self._state
        self.forget(record.id)
        if record.awaiting and record.held:
            if record.spec.takes_resources:
                self.for_resources.add(record.id)
            numbers = state.blockers(record.id, record.spec, record.held).numbers
            self.blockers[record.id] = leavers = {state.record(number).id for number in numbers}
            for leaver in leavers:
                self.waiters.setdefault(leaver, set()).add(record.id)

    def forget(self, waiter: str) -> None:
        self.for_resources.discard(waiter)
        for leaver in self.blockers.pop(waiter, ()):
            self.waiters[leaver].remove(waiter)
            if not self.waiters[leaver]:
                del self.waiters[leaver]

    def has_left(self, leaver: str) -> list[str]:
        """Returns the jobs that were waiting for this one alone."""
        waiters = self.waiters.pop(leaver, ())
        for waiter in waiters:
            self.blockers[waiter].remove(leaver)
        return [waiter for waiter in waiters if not self.blockers[waiter]]
