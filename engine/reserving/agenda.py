"""What reservations will next need of the engine, and when. It all follows from the state."""

import heapq
import math

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.calendar import Booking
from rackfit.cluster.closures import notice_times, starts_on
from rackfit.cluster.record import Record
from rackfit.cluster.state import State


class Agenda:
    def __init__(self, state: State) -> None:
        self._state = state
        self.notice_at: dict[str, float] = {}  # for each job on booked nodes: when it must be told to leave some
        self._notices: list[tuple[float, str]] = []  # a heap of the same. An entry may be out of date.
        self._begun_by = state.now  # the bookings that start by then have been seen to
        # The ids of reservations whose shapes may lack a node, each with the reading of the clock at its last try.
        self.unmended = {one.id: -1 for one in state.reservations.values() if one.shape}

    def next_time(self) -> float:
        calendar = self._state.calendar
        if not calendar.bookings:
            return math.inf
        while self._notices and self.notice_at.get(self._notices[0][1]) != self._notices[0][0]:
            heapq.heappop(self._notices)
        index = calendar.begun(self._begun_by)
        return min(
            calendar.bookings[index].start if index < len(calendar.bookings) else math.inf,
            calendar.first_to_end()[0],
            self._notices[0][0] if self._notices else math.inf,
        )

    def is_due(self) -> bool:
        return self.next_time() <= self._state.now

    def look_at(self, record: Record) -> None:
        """For a job that has nodes."""
        assert record.held
        starts = starts_on(self._state, record.spec, record.held.present().nodes)
        if (first := starts.min(initial=math.inf)) == math.inf:
            self.notice_at.pop(record.id, None)
            return
        at = self.notice_at[record.id] = notice_times(record, first[None]).item()
        heapq.heappush(self._notices, (at, record.id))
        if len(self._notices) > 2 * len(self.notice_at) + 64:
            self._notices = sorted((at, job_id) for job_id, at in self.notice_at.items())

    def look_at_jobs_near(self, nodes: Int64s) -> None:
        """After their bookings have changed. An exclusive job minds those of any node in its racks."""
        state, topology = self._state, self._state.topology
        if state.fleet.totals["exclusive_jobs"].item():
            nodes = topology.nodes_in(topology.racks_of(nodes))
        for record in state.jobs_on(nodes):
            if record.held:
                self.look_at(record)

    def forget_jobs(self) -> None:
        """The tables may have started anew, with their clock."""
        self.notice_at, self._notices, self.unmended = {}, [], dict.fromkeys(self.unmended, -1)

    def look_at_shapes_on(self, nodes: Int64s) -> None:
        if self._state.reservations:
            shapes = (one.reservation for one in self._state.calendar.on_any_of(nodes) if one.reservation.shape)
            self.unmended.update((one.id, -1) for one in shapes)

    def take_begun(self) -> list[Booking]:
        """Those that have begun since the last call."""
        calendar, since, self._begun_by = self._state.calendar, self._begun_by, self._state.now
        return calendar.bookings[calendar.begun(since) : calendar.begun(self._begun_by)]

    def take_due_jobs(self) -> list[Record]:
        """Those that must be told now, oldest first."""
        state, due = self._state, []
        while self._notices and self._notices[0][0] <= state.now:
            at, job_id = heapq.heappop(self._notices)
            if self.notice_at.get(job_id) == at:
                del self.notice_at[job_id]
                due.append(state.jobs[job_id])
        return sorted(due, key=lambda record: record.order)
