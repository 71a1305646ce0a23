"""A server's plans: those that clients ask for, and those that it makes unasked when fragmentation hurts."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from rackfit.cluster import Cluster, InputError, Job, Plan, checks
from rackfit.cluster.errors import quote
from rackfit.cluster.settings import Planning
from rackfit.cluster.summary import slots_by_rack
from rackfit.engine import Engine, plans
from rackfit.engine.api import start_plan
from rackfit.engine.reasons import refusal_now
from rackfit.service.keeper import Keeper
from rackfit.service.planner_process import PlannerError, PlannerProcess

log = logging.getLogger("rackfit")

MAX_TIME_LIMIT_S = 3600
MAX_ASKED = 2  # plans being made for clients at once
_LOOK_S = 0.25
_LATE_S = 60  # beyond its time limit, after which a planner counts as hung

Wish = dict[str, Any]


class PlannerBusyError(Exception):
    """As many plans are being made as is allowed."""


class Planner:
    def __init__(self, keeper: Keeper, settings: Planning) -> None:
        self.advised: Plan | None = None
        self._keeper, self._settings = keeper, settings
        self._asked = threading.Semaphore(MAX_ASKED)
        self._stopped = threading.Event()
        self._loop = threading.Thread(target=self._keep_planning, name="planner", daemon=True)

    def start(self) -> None:
        self._loop.start()

    def stop(self) -> None:
        self._stopped.set()
        self._loop.join()

    def plan(self, wish: Wish, still_wanted: Callable[[], bool]) -> Plan:
        if checks.seconds("time_limit_s", wish.get("time_limit_s", 0)) > MAX_TIME_LIMIT_S:
            raise InputError(f"time_limit_s may be at most {MAX_TIME_LIMIT_S:,}")
        if not self._asked.acquire(blocking=False):
            raise PlannerBusyError(f"{MAX_ASKED} plans are being made already, which is the limit")
        try:
            return self._solve(self._keeper.run(Engine.snapshot), wish, still_wanted)
        finally:
            self._asked.release()

    def _solve(self, cluster: Cluster, wish: Wish, still_wanted: Callable[[], bool] = lambda: True) -> Plan:
        """If the process dies, its best plan so far will do. If it had none, it gets one more go."""
        wish = {"time_limit_s": self._settings.time_limit_s} | wish
        for _ in range(2):
            best, done, late_at = None, threading.Event(), time.monotonic() + wish["time_limit_s"] + _LATE_S
            with PlannerProcess(background=True) as process:

                def watch(
                    process: PlannerProcess = process, done: threading.Event = done, late_at: float = late_at
                ) -> None:
                    while not done.wait(_LOOK_S):
                        if self._stopped.is_set() or not still_wanted() or time.monotonic() > late_at:
                            process.kill()

                threading.Thread(target=watch, daemon=True).start()
                try:
                    for plan in process.plans(cluster, wish):
                        best = plan
                except PlannerError as error:
                    if self._stopped.is_set() or not still_wanted():
                        break
                    log.warning("%s", error)
                finally:
                    done.set()
            if best:
                return best
        raise PlannerError("the planner's process died before it had a plan")

    def _keep_planning(self) -> None:
        seen, last, not_before = None, None, 0.0
        while self._settings.mode != "off" and not self._stopped.wait(_LOOK_S):
            # Time alone can free a job to move, so an unchanged cluster is looked at again now and then.
            moment = (
                self._keeper.run(lambda engine: engine.revision),
                time.monotonic() // (20 * self._settings.pause_s + 1),
            )
            wish = None if moment == seen else self._keeper.run(self._wish)
            if wish is None:
                seen = moment
            elif wish != last or time.monotonic() >= not_before:
                try:
                    plan = self._solve(self._keeper.run(Engine.snapshot), wish)
                    seen = (moment[0] + self._keeper.run(lambda engine: self._offer(engine, plan)), moment[1])  # noqa: B023
                except (PlannerError, InputError) as error:
                    log.warning("no plan was made: %s", error)
                last, not_before = wish, time.monotonic() + self._settings.pause_s

    def _wish(self, engine: Engine) -> Wish | None:
        ledger, state = engine._ledger, engine._ledger.state
        if state.applying:
            return None
        head, floor = ledger.waiters.head(), self._settings.floor_slots
        wish: Wish | None = None
        if head and refusal_now(ledger, head.spec).scattered:
            wish = {"jobs": [Job(id=head.id)]}
        elif floor and slots_by_rack(state, state.settings.slice).sum() < floor:
            wish = {"slots": floor}
        if wish is None:
            self.advised = None
        return wish if wish and state.columns().movable.any() else None

    def _offer(self, engine: Engine, plan: Plan) -> int:
        """Returns the events written that leave the cluster as it was."""
        if not plan.steps or engine._ledger.state.applying:
            return 0
        if plan.for_jobs and not any(
            (job := engine._ledger.state.jobs.get(one)) and not job.held for one in plan.for_jobs
        ):
            return 0
        if self._settings.mode == "apply":
            start_plan(engine, plan)
            return 0
        self.advised = plan
        gain = f"room for job {quote(plan.for_jobs[0])}" if plan.for_jobs else f"{plan.slots_after:,} slots"
        plans.advise(
            engine._ledger, f"{len(plan.steps):,} steps would give {gain}, for {plan.cost / 3600:,.1f} GPU-hours"
        )
        return 1
