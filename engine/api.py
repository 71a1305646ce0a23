"""The engine's public face. Each command checks its input, writes events, and lets waiting jobs go on."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from rackfit.cluster import checks
from rackfit.cluster.formats.settings_reader import changed_settings
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.job import Job, Spec
from rackfit.cluster.kernel import compiling
from rackfit.cluster.plan import Plan, Reserve
from rackfit.cluster.racks import Nodes
from rackfit.cluster.reservations import Reservation
from rackfit.cluster.roles import RanksByRole, checked_ranks
from rackfit.cluster.settings import Settings
from rackfit.cluster.state import Cluster, State
from rackfit.engine import changes, configuration, forecast, handovers, plans, pools, step_endings, submissions, timers
from rackfit.engine import nodes as node_commands
from rackfit.engine.answers import Event, ExpectedStart, JobState, NodeState, Repair, event_of, repair_of
from rackfit.engine.arguments import checked_generation, instance, instances, with_generations
from rackfit.engine.events import Change
from rackfit.engine.ledger import Ledger
from rackfit.engine.listing import NodeList, ids_of, job_filter, places_of, records_on
from rackfit.engine.repairs import repair_damaged
from rackfit.engine.reserving import bookings
from rackfit.engine.schedule import schedule
from rackfit.engine.sharing.listing import TenantState, tenant_states
from rackfit.engine.view import View
from rackfit.heuristics.kernel.bounds import catch_up_on_bounds
from rackfit.heuristics.policy import Policy
from rackfit.solver.auto.plan import reserves_that_pay
from rackfit.solver.effort import Effort


class Engine:
    """A cluster's scheduler. The same commands and times always give the same answers.

    It is not safe to call from several threads at once. Bad input raises InputError and changes nothing.
    """

    def __init__(self, cluster: Cluster, policy: Policy | None = None) -> None:
        """`policy` and `view` are for rackfit's own use, and may change."""
        compiling.load_all()
        state = State(cluster)
        self._ledger = Ledger(state, policy or Policy())
        self.view = View(self._ledger)
        # Done now, these don't fall to the first call that needs them.
        state.labels()
        catch_up_on_bounds(state.fleet, state.now, len(state.fleet.racks))

    @property
    def now(self) -> float:
        return self._ledger.state.now

    @property
    def revision(self) -> int:
        """The number of the latest event."""
        return self._ledger.state.revision

    def advance(self, now: float) -> None:
        """Set the time, in seconds, and act on the deadlines that have passed. Time never goes back."""
        ledger = self._ledger
        timers.advance(ledger, max(checks.seconds("now", now), ledger.state.now))
        schedule(ledger)

    def next_deadline(self) -> float | None:
        """The time by which to call `advance` again, if any."""
        deadline = timers.next_deadline(self._ledger)
        return deadline if deadline < math.inf else None

    def place(self, job: Job, *, queue: bool = False, dry_run: bool = False) -> JobState:
        """Place a job, preempting if it may. One that does not fit is `unplaced`, or with `queue` it waits."""
        ledger = self._ledger
        spec = submissions.checked(ledger, instance("job", job, Job))
        schedule(ledger)
        return (submissions.rehearse if dry_run else submissions.submit)(ledger, job.id, spec, queue)

    def place_batch(self, jobs: Iterable[Job], *, queue: bool = False) -> list[JobState]:
        """Place jobs in order. Each answer is that job's state just after its own turn."""
        schedule(self._ledger)
        return submissions.submit_all(self._ledger, instances("jobs", jobs, Job), queue)

    def release(self, id: str, *, generation: int | None = None) -> bool:
        """End or cancel a job. Returns False if it is unknown, or no longer of that `generation`."""
        return release_each(self, [(id, None if generation is None else checked_generation(generation))])[0]

    def release_batch(self, ids: Iterable[str] | Mapping[str, int | None]) -> list[bool]:
        """Release many jobs. A mapping gives the generation that each must have."""
        return release_each(self, with_generations(ids))

    def vacate(self, id: str, generation: int) -> JobState:
        """Say that the nodes in a job's notice are empty. A late or repeated answer does nothing."""
        handovers.vacate(self._ledger, self._ledger.record(id), checked_generation(generation))
        return self._afterwards(id)

    def resize(self, id: str, nodes: int, *, role: str = "") -> JobState:
        """Shrink by a notice, or grow on free room. A job without `min_nodes` grows all at once or not at all.

        For a job with roles, `nodes` counts the pods of `role`. That may be left out if only one could be meant.
        If it can't grow nothing changes, and the answer is `refused`.
        """
        refused = changes.resize(self._ledger, self._ledger.record(id), nodes, role)
        told = self._afterwards(id)
        if refused:
            told.refused, told.reason = True, f"did not grow: {refused.reason}"
        return told

    def amend(self, job: Job, *, drop: RanksByRole | None = None) -> JobState:
        """Have a known job ask for `job` from now on. It keeps its age, and the ranks that it still has stay in place.

        If that can't be done nothing changes, and the answer is `refused`. With `never_fits`, only a fresh start would
        do it. `drop` names the ranks that each shrinking role loses, in place of its last.
        """
        schedule(self._ledger)
        refused = changes.amend(self._ledger, instance("job", job, Job), checked_ranks("drop", drop))
        told = self._afterwards(job.id)
        if refused:
            told.refused, told.reason, told.never_fits = True, f"not amended: {refused.reason}", refused.never
        return told

    def update_job(
        self,
        id: str,
        *,
        priority: int | None = None,
        checkpoint_at: float | None = None,
        exclude: Hostlist | None = None,
        preemptible: bool | None = None,
        may_preempt: bool | None = None,
        movable: bool | None = None,
        grace_s: float | None = None,
        restart_s: float | None = None,
        duration_s: float | None = None,
        abandon: RanksByRole | None = None,
    ) -> JobState:
        """`exclude` replaces the job's own. It bears on the nodes that it is given later, not on those it holds.

        The ranks in `abandon` count as failed, though their nodes are healthy, and are repaired.
        """
        terms = {"priority": priority, "preemptible": preemptible, "may_preempt": may_preempt, "movable": movable}
        times = {"grace_s": grace_s, "restart_s": restart_s, "duration_s": duration_s}
        ranks = checked_ranks("abandon", abandon)
        changes.update(self._ledger, self._ledger.record(id), checkpoint_at, exclude, ranks, terms | times)
        return self._afterwards(id)

    def report_nodes(self, *, down: Hostlist = (), drained: Hostlist = (), up: Hostlist = ()) -> list[Repair]:
        """Report health. Returns what was done for each slice that it damages, and for any other that is now mended."""
        node_commands.report(self._ledger, down, drained, up)
        return self._repairs()

    def update_nodes(
        self, nodes: Sequence[Nodes] = (), *, remove: Hostlist = (), levels: Sequence[str] = ()
    ) -> list[Repair]:
        """Add, change and remove nodes. `levels` names the levels of a cluster that is still empty."""
        node_commands.update(self._ledger, instances("nodes", nodes, Nodes), remove, levels)
        return self._repairs()

    def update_settings(
        self,
        *,
        tenants: Mapping[str, Mapping[str, Any]] | None = None,
        remove_tenants: Sequence[str] = (),
        fair_share: Mapping[str, Any] | None = None,
        spares: Mapping[str, Any] | None = None,
        timing: Mapping[str, Any] | None = None,
        planning: Mapping[str, Any] | None = None,
    ) -> None:
        """Each is as in a snapshot. A tenant named is replaced whole; in `timing` and `planning`, each key is."""
        given = {"tenants": tenants, "fair_share": fair_share, "spares": spares, "timing": timing, "planning": planning}
        document = {name: value for name, value in given.items() if value is not None}
        state = self._ledger.state
        settings = changed_settings(state.settings, state.topology, {**document, "remove_tenants": remove_tenants})
        configuration.change(self._ledger, settings)
        schedule(self._ledger)

    def create_reservation(self, reservation: Reservation) -> Reservation:
        """Returns it with the `names` of its nodes. Making the same one again changes nothing."""
        schedule(self._ledger)
        bookings.create(self._ledger, instance("reservation", reservation, Reservation))
        schedule(self._ledger)
        return copy.deepcopy(self._ledger.state.reservations[reservation.id])

    def cancel_reservation(self, id: str) -> bool:
        """Notices that it has caused still stand. Returns False if there is none."""
        cancelled = bookings.end(self._ledger, checks.name("id", id))
        schedule(self._ledger)
        return cancelled

    def apply_plan(self, plan: Plan) -> None:
        """Check a plan and start it, in place of any other. Each step comes as a notice, and ends with `vacate`."""
        plans.check(self.snapshot(), instance("plan", plan, Plan))
        start_plan(self, plan)

    def decline_step(self, id: str, generation: int) -> JobState:
        """Refuse to move: the job stays, as do all of its exchange. A late or repeated answer does nothing."""
        record = self._ledger.record(id)
        if record.is_answered_by(checked_generation(generation)):
            step_endings.call_off(self._ledger, id, "declined", "declined")
        return self._afterwards(id)

    def cancel_plan(self) -> bool:
        """Stop the plan, and withdraw the notices of its steps. Returns False if there was none."""
        cancelled = plans.end(self._ledger, "cancelled")
        schedule(self._ledger)
        return cancelled

    def job(self, id: str) -> JobState:
        return submissions.answer(self._ledger, self._ledger.record(id))

    def expected_start(self, id: str) -> ExpectedStart:
        """When a waiting job should start, if jobs run for their `duration_s` and no more come. It may take seconds."""
        return forecast.expected_start(self.snapshot(), self._ledger.record(id), self._ledger.policy)

    def jobs(
        self, *, tenant: str | None = None, status: str | Sequence[str] = (), nodes: Hostlist = ()
    ) -> list[JobState]:
        """Oldest first: every known job, or those of a tenant, with any of some statuses, and on any of some nodes."""
        state = self._ledger.state
        records = filter(job_filter(tenant, status), records_on(state, ids_of(state.topology, "nodes", nodes)))
        return [submissions.answer(self._ledger, record) for record in records]

    def nodes(self, names: Hostlist = (), *, unhealthy: bool = False) -> list[NodeState]:
        """In the order of their paths and names: all, those named, or only those that are down or drained."""
        state = self._ledger.state
        return list(NodeList(state, places_of(state, ids_of(state.topology, "names", names), unhealthy)))

    def tenants(self) -> list[TenantState]:
        """Those that the settings name, and those that have jobs or past use."""
        return tenant_states(self.snapshot(), self.view.tallies.by_tenant)

    def reservations(self) -> list[Reservation]:
        """Those that have not ended, in the order of their starts."""
        return [copy.deepcopy(booking.reservation) for booking in self._ledger.state.calendar.bookings]

    def snapshot(self) -> Cluster:
        return self._ledger.state.frozen()

    def subscribe(self, callback: Callable[[Event], object]) -> None:
        """Have `callback` called with every later event, as it happens. It must neither raise nor call the engine."""

        def tell(events: Sequence[Change]) -> None:
            for event in events:
                callback(event_of(event))

        self.view.listen(tell)

    def _afterwards(self, job_id: str) -> JobState:
        schedule(self._ledger)
        return self.job(job_id)

    def _repairs(self) -> list[Repair]:
        ledger = self._ledger
        bookings.mend_shapes(ledger)  # first, so that a job in one can have its new nodes
        repairs = [repair_of(ledger.state.topology, job_id, mended) for job_id, mended in repair_damaged(ledger)]
        schedule(ledger)
        return repairs


# These commands are for rackfit's own use, and may change.


def release_each(engine: Engine, jobs: Sequence[tuple[str, int | None]]) -> list[bool]:
    """`jobs` are ids, perhaps repeated, each with the generation that it must have or None."""
    released = submissions.release(engine._ledger, jobs)
    schedule(engine._ledger)
    return released


def enqueue(engine: Engine, job_id: str, spec: Spec) -> None:
    """`place` with `queue`, for a new job that has been checked, and with no answer."""
    submissions.admit(engine._ledger, job_id, spec, True)


def vacate_all(engine: Engine, ids: Iterable[str]) -> None:
    """Answer the notices of those of the jobs that have one, all at once."""
    ledger = engine._ledger
    for job_id in ids:
        if record := ledger.state.jobs.get(job_id):
            handovers.vacate(ledger, record, record.generation)
    schedule(ledger)


def advise(engine: Engine, detail: str) -> None:
    plans.advise(engine._ledger, detail)


def work_ahead(engine: Engine, most_racks: int) -> None:
    """For an idle moment: do some of the work that the next search for victims would have to."""
    state = engine.view.state
    catch_up_on_bounds(state.fleet, state.now, most_racks)


def start_plan(engine: Engine, plan: Plan) -> None:
    """Without checking the whole first. Each step is checked as it starts in any case."""
    plans.start(engine._ledger, plan)
    schedule(engine._ledger)


def set_reserves(engine: Engine, reserves: Sequence[Reserve]) -> None:
    """As at the end of a pooling plan, but any plan that is being applied goes on."""
    pools.hold_back(engine._ledger, reserves)
    schedule(engine._ledger)


def report_checkpoints(engine: Engine, saved_at: Mapping[str, float]) -> None:
    """`update_job` with only `checkpoint_at`, for many known jobs at once and with no answers."""
    ledger = engine._ledger
    records = ((ledger.state.jobs[job_id], min(at, ledger.state.now)) for job_id, at in saved_at.items())
    later = [
        replace(one, checkpoint_at=at) for one, at in records if one.checkpoint_at is None or at > one.checkpoint_at
    ]
    if later:
        ledger.write("updated", later)
    schedule(ledger)


def reconfigure(engine: Engine, settings: Settings) -> None:
    """Waiting jobs go on at the next command."""
    configuration.change(engine._ledger, settings)


def replace_reservations(engine: Engine, cancelled: Iterable[str], made: Iterable[Reservation]) -> None:
    """No waiting job gets their nodes in between."""
    ledger = engine._ledger
    for reservation_id in cancelled:
        bookings.end(ledger, reservation_id)
    for reservation in made:
        bookings.create(ledger, reservation)
    schedule(ledger)


def with_standbys(cluster: Cluster) -> Cluster:
    """The cluster with its pools filled as a server would next fill them, and nothing else changed."""
    policy = cluster.settings.spares
    if not ((policy.pooled and not cluster.pools) or (policy.auto and (cluster.records or cluster.pools))):
        return cluster
    ledger = Ledger(State(cluster), Policy())
    if policy.auto:
        pools.hold_back(ledger, reserves_that_pay(ledger.state, Effort()))
    else:
        pools.refill_pools(ledger)
    return dataclasses.replace(ledger.state.frozen(), revision=cluster.revision)


def answer_all_notices(engine: Engine) -> None:
    """Stand in for an orchestrator that obeys at once, until no notice is left."""
    while told := [record.id for record in engine.view.state.jobs.values() if record.status == "vacating"]:
        vacate_all(engine, told)
