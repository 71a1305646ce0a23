"""The painter's copy of a cluster, kept up by its events."""

from collections import Counter
from collections.abc import Sequence

from rackfit.cluster import Cluster
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.engine.events import Change, JobChanged, apply
from rackfit.engine.reasons import has_reason
from rackfit.engine.view import View
from rackfit.service.dashboard.orders import Origin
from rackfit.service.dashboard.recent import Recent
from rackfit.service.repair_log import Repair, RepairLog
from rackfit.solver.auto.reasons import reasons

_SPARES_WHY_S = 30  # for so long the same reasons are given, unless the pools are sized again


class Mirror:
    def __init__(self, cluster: Cluster, repairs: Sequence[Repair], recent: Recent, origin: Origin) -> None:
        self.state, self.log, self.recent, self.origin = State(cluster), RepairLog(cluster, repairs), recent, origin
        self.statuses = Counter[str](record.status for record in cluster.records)
        self.changed_jobs: set[str] = set()  # ids, until somebody empties it
        self._view: View | None = None
        self._spares_why: tuple[object, list[str]] = (None, [])  # and what they were worked out for

    def hear(self, batch: Sequence[Change]) -> None:
        once_for_each_job = {event.record.id: event for event in batch if type(event) is JobChanged}
        for job_id, event in once_for_each_job.items():
            if old := self.state.jobs.get(job_id):
                self.statuses[old.status] -= 1
            if event.kind != "released":
                self.statuses[event.record.status] += 1
        self.changed_jobs.update(once_for_each_job)
        self.log.hear(batch, self.state.jobs)
        self.recent.hear(batch)
        apply(self.state, batch)
        self._view = None

    def set_time(self, now: float) -> None:
        self.state.set_time(max(self.state.now, now))

    @property
    def view(self) -> View:
        """Making one reads every job, so it is kept until the next change."""
        self._view = self._view or View.of(self.state)
        return self._view

    def reason(self, record: Record) -> str:
        return self.view.reason(record).reason if has_reason(record) else ""

    def spares_why(self) -> list[str]:
        """As `rackfit status` gives them. Working them out surveys every job."""
        state = self.state
        moment = (state.settings.spares, dict(state.standbys.wanted), state.now // _SPARES_WHY_S)
        if moment != self._spares_why[0]:
            self._spares_why = moment, reasons(state) if state.settings.spares.auto else []
        return self._spares_why[1]
