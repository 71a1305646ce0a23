"""A server's plans: those that clients ask for, and those that it makes unasked when fragmentation hurts."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from rackfit.cluster import Cluster, InputError, Plan, checks
from rackfit.cluster.errors import quote
from rackfit.cluster.settings import Planning, Spares
from rackfit.engine import Engine
from rackfit.engine.api import advise, set_reserves, start_plan
from rackfit.service.keeper import Keeper, Term
from rackfit.service.limits import one_of
from rackfit.service.planner_process import PlannerError, PlannerProcess
from rackfit.service.refusals import RefusedError
from rackfit.solver.requests import Wish

log = logging.getLogger("rackfit")

MAX_TIME_LIMIT_S = 3600
MAX_ASKED = 2  # plans being made for clients at once
_LOOK_S = 0.25
_LATE_S = 60  # beyond its time limit, after which a planner counts as hung


class Planner:
    def __init__(self, keeper: Keeper, made: Callable[[Plan], None]) -> None:
        self.advised: Plan | None = None
        self._keeper, self._made = keeper, made
        self._advice = 0  # events of its own, which are no reason to plan again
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
        with one_of(self._asked, f"{MAX_ASKED} plans are being made already"):
            return self._solve(self._keeper.run(Engine.snapshot), wish, still_wanted)

    def _solve(self, cluster: Cluster, wish: Wish, still_wanted: Callable[[], bool]) -> Plan:
        """If the process dies, its best plan so far will do. If it had none, it gets one more go."""
        wish = {"time_limit_s": cluster.settings.planning.time_limit_s, **wish}

        def wanted() -> bool:
            return still_wanted() and not self._stopped.is_set()

        plan = _attempt(cluster, wish, wanted)
        if plan is None and wanted():
            plan = _attempt(cluster, wish, wanted)
        if plan is None:
            raise PlannerError("the planner's process died before it had a plan")
        self._made(plan)
        return plan

    def _keep_planning(self) -> None:
        while not self._stopped.wait(_LOOK_S):
            if (term := self._keeper.current) and not term.fault:
                with suppress(RefusedError):
                    self._plan_during(term)
                self.advised = None

    def _plan_during(self, term: Term) -> None:
        """Each wish rests for `pause_s` after a plan, and for twenty times that if nothing has happened since.

        It ends with the term, or with the settings that it plans by.
        """
        tried: dict[str, tuple[float, int]] = {}  # by wish: when, and at which count of events
        looked, wishes, planned_by = None, list[Wish](), _planned_by(term.engine)
        settings, policy = planned_by

        def lasts() -> bool:
            return self._keeper.current is term and _planned_by(term.engine) == planned_by

        def is_rare(wish: str) -> bool:
            return "spares" in wish and not policy.auto

        while (settings.mode != "off" or policy.auto) and not self._stopped.wait(_LOOK_S) and lasts():
            moment = self._keeper.run(lambda engine: engine.revision) - self._advice
            if moment != looked or wishes:
                looked, wishes = moment, self._keeper.run(self._wishes)
            tried = {
                key: (at, seen)
                for key, (at, seen) in tried.items()
                if time.monotonic() < at + settings.pause_s * (20 if seen == moment or is_rare(key) else 1)
            }
            if wish := next((wish for wish in wishes if _key_of(wish) not in tried), None):
                try:
                    plan = self._solve(self._keeper.run(Engine.snapshot), wish, lasts)
                    self._keeper.run(partial(self._offer, plan=plan, is_wanted=lasts))
                except (PlannerError, InputError) as error:
                    if lasts() and not self._stopped.is_set():
                        log.warning("no plan was made", extra={"cause": str(error)})
                tried[_key_of(wish)] = (time.monotonic(), moment)

    def _wishes(self, engine: Engine) -> list[Wish]:
        state = engine.view.state
        policy = state.settings.spares
        sizing: list[Wish] = [{"spares": True}] if policy.auto and (state.jobs or state.standbys.wanted) else []
        if state.applying or state.settings.planning.mode == "off":
            return sizing
        wishes = engine.view.wishes()
        if policy.pooled and policy.standby is None and state.jobs:
            wishes.append({"spares": True})
        if not wishes:
            self.advised = None
        return sizing + wishes

    def _offer(self, engine: Engine, plan: Plan, is_wanted: Callable[[], bool]) -> None:
        state = engine.view.state
        if state.settings.spares.auto and plan.reserves is not None:  # it moves nobody, so it needs no leave
            if not self._keeper.term.fault and is_wanted():
                set_reserves(engine, plan.reserves)
            return
        waiting = [record for record in map(state.jobs.get, plan.for_jobs) if record and not record.held]
        if not (plan.steps or plan.reserves) or state.applying or (plan.for_jobs and not waiting):
            return
        if self._keeper.term.fault or not is_wanted():
            return
        if state.settings.planning.mode == "apply":
            start_plan(engine, plan)
            return
        self.advised, self._advice = plan, self._advice + 1
        gain = f"room for job {quote(plan.for_jobs[0])}" if plan.for_jobs else f"{plan.slots_after:,} slots"
        if not plan.for_jobs and plan.slots_after <= plan.slots_before:
            gain = "nodes that no reservation evicts them from"
        if plan.reserves:
            gain = f"pools of {sum(reserve.nodes for reserve in plan.reserves):,} nodes"
        advise(engine, f"{len(plan.steps):,} steps would give {gain}, for {plan.cost / 3600:,.1f} GPU-hours")


def _key_of(wish: Wish) -> str:
    """Gains grow all the time, so a wish for waiting jobs is known by the first of them."""
    return repr(list(wish["gains_gpu_s"])[:1] if "gains_gpu_s" in wish else wish)


def _planned_by(engine: Engine) -> tuple[Planning, Spares]:
    settings = engine.view.state.settings
    return settings.planning, settings.spares


def _attempt(cluster: Cluster, wish: Wish, wanted: Callable[[], bool]) -> Plan | None:
    best, done = None, threading.Event()
    late_at = time.monotonic() + (wish["time_limit_s"] or 0) + _LATE_S
    with PlannerProcess(background=True) as process:

        def watch() -> None:
            while not done.wait(_LOOK_S):
                if not wanted() or time.monotonic() > late_at:
                    process.kill()

        threading.Thread(target=watch, daemon=True).start()
        try:
            for plan in process.plans(cluster, wish):
                best = plan
        except PlannerError as error:
            if wanted():
                log.warning(str(error))
        finally:
            done.set()
    return best() if best and wanted() else None
