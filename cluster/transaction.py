"""Tentative changes to a state, which are undone when the `with` block ends.

Heuristics see them as if they were real, so one decision can build on another before either is written as an event.
Dry runs, the repairs of a gang and the planner's what-ifs all work this way.
"""

from collections.abc import Iterable
from typing import Self

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.claims import gpu_indices
from rackfit.cluster.fleet import with_room_for_jobs
from rackfit.cluster.kernel.claims import move_tentatively
from rackfit.cluster.record import Gathering, Record
from rackfit.cluster.state import State


class Transaction:
    def __init__(self, state: State) -> None:
        self._state, self._gathering = state, state.gathering
        self._has_gathered = False
        self._originals: dict[str, Record] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def undo(self) -> None:
        if self._originals:
            self._state.put(list(self._originals.values()))
        if self._has_gathered:
            self._state.gather(self._gathering)

    def put(self, records: Iterable[Record]) -> None:
        """Replace the records of jobs that exist."""
        records = list(records)
        for record in records:
            self._originals.setdefault(record.id, self._state.jobs[record.id])
        self._state.put(records)

    def gather(self, gathering: Gathering) -> None:
        self._has_gathered = True
        self._state.gather(gathering)

    def move(self, job_id: str, dropped: Int64s, leaving: Int64s, taken: Allocation) -> None:
        """The job is off `dropped`, has notice on `leaving`, and has `taken`. Its record is left as it is.

        So the work is in proportion to these nodes, however large the job.
        """
        state = self._state
        self._originals.setdefault(job_id, state.jobs[job_id])
        state.fleet = with_room_for_jobs(state.fleet, 0, state.fleet.totals["claims"].item() + len(taken.nodes))
        move_tentatively(state.fleet, state.number_of[job_id], dropped, leaving, taken.nodes, gpu_indices(taken))

    def keep(self, job_id: str) -> None:
        """Leave the job as it is: an event is about to give it its new record."""
        self._originals.pop(job_id, None)
