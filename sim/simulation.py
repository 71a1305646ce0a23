"""One simulation, from its scenario to its outcome."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from pathlib import Path

from rackfit.cluster import Cluster, InputError, Plan, checks
from rackfit.cluster.errors import counted, quote
from rackfit.cluster.reservations import worded
from rackfit.cluster.settings import REMEDIES, Settings, Spares
from rackfit.sim.arrivals import arrivals_of, left_out
from rackfit.sim.fault_traces import DAY_S
from rackfit.sim.faults import Warn, faults_of
from rackfit.sim.outcome import Outcome, outcome_of, with_tables
from rackfit.sim.policies import for_engine, policy_of
from rackfit.sim.replay import Replay
from rackfit.sim.result_files import RUN_FILES, make_folder, refuse_to_replace, write_run
from rackfit.sim.scenario import Scenario, checked, checkpoints_of, traces_of, unused_settings
from rackfit.sim.timeline import step_for
from rackfit.sim.workloads import WORKLOADS
from rackfit.solver.requests import Wish
from rackfit.solver.wishes import plan_for_wish

_GENERATED_DAYS = 7
# Without a set length, the jobs get twice as long as they would take with no waiting, and so many days more:
_GIVE_UP_DAYS = 365  # to end
_FAULT_DAYS = 30  # of faults
_STEP_S = 3600.0  # of the timeline


def simulate(
    cluster: Cluster,
    scenario: Scenario,
    *,
    out: str | os.PathLike[str] | None = None,
    timeline_step_s: float = _STEP_S,
    warn: Callable[[str], object] = warnings.warn,
) -> Outcome:
    """The same arguments give the same outcome. The cluster starts without its jobs; its down nodes stay down.

    The simulation's time 0 is the cluster's `now`. The folder `out` gets jobs.csv, timeline.csv and snapshot.yaml.
    """
    checked(scenario)
    if not checks.seconds("timeline_step_s", timeline_step_s):
        raise InputError("timeline_step_s must be over 0")
    if out is not None:
        refuse_to_replace(traces_of(scenario).values(), Path(out), RUN_FILES)
        make_folder(Path(out))
    replay = replayed(cluster, scenario, warn, timeline_step_s)
    outcome = with_tables(outcome_of(replay, scenario.borrower_worth), replay)
    if out is not None:
        write_run(Path(out), outcome, replay.engine.snapshot())
    return outcome


def replayed(cluster: Cluster, scenario: Scenario, warn: Warn, step_s: float = _STEP_S) -> Replay:
    """The simulation, played to its end."""
    checked(scenario)
    if not cluster.topology.size:
        raise InputError("the cluster has no nodes")
    if cluster.records:
        warn(f"the cluster's {left_out(len(cluster.records))}: a simulation starts empty")
    for note in unused_settings(scenario):
        warn(note)
    empty, checkpoints, horizon_s = _at_time_0(cluster, scenario), checkpoints_of(scenario), _horizon_s(scenario)
    arrivals = arrivals_of(empty, scenario, horizon_s, warn)
    if horizon_s:
        give_up_s = faults_end_s = horizon_s
    else:
        unhindered_s = max((one.at_s + checkpoints.time_for(one.run_s) for one in arrivals), default=0)
        give_up_s, faults_end_s = (2 * unhindered_s + days * DAY_S for days in (_GIVE_UP_DAYS, _FAULT_DAYS))

    def planner(cluster: Cluster, wish: Wish) -> Plan:
        return plan_for_wish(cluster, wish | {"work_limit": scenario.plan_work, "seed": scenario.seed})

    replay = Replay(
        empty,
        faults=faults_of(empty, scenario, faults_end_s, warn, arrivals[0].trace_dates if arrivals else None),
        checkpoints=checkpoints,
        swap_s=scenario.swap_s,
        planner=planner if scenario.defrag else None,
        plan_every_s=scenario.plan_every_s,
        warmup_s=scenario.warmup_days * DAY_S,
        policy=for_engine(policy_of(scenario.policy), empty.topology),
        step_s=step_for(step_s, give_up_s),
    )
    replay.play(arrivals, horizon_s, give_up_s)
    if replay.warmup_s and replay.now <= replay.warmup_s:
        raise InputError(
            f"warmup_days is {scenario.warmup_days:g}, but the last job ended after {replay.now / DAY_S:.3g} days"
        )
    _warn_of_faults(replay, empty.settings, faults_end_s, warn)
    if not horizon_s:
        _warn_of_unfinished_jobs(replay, give_up_s, warn)
    if unseen := [one for one in empty.reservations if one.start > replay.now]:
        warn(
            f"{counted(len(unseen), 'reservation')} had not begun by the end, such as {quote(unseen[0].id)}. "
            f"The simulation starts at the snapshot's `now`, which is {worded(cluster.now)}."
        )
    return replay


def _horizon_s(scenario: Scenario) -> float | None:
    """With the warm-up. None if it runs until the last job of a trace ends."""
    days = scenario.days or (_GENERATED_DAYS if scenario.jobs in WORKLOADS else None)
    return (scenario.warmup_days + days) * DAY_S if days else None


def _at_time_0(cluster: Cluster, scenario: Scenario) -> Cluster:
    """Without its jobs, with the scenario's settings, and with its reservations on the simulation's clock."""
    reservations = tuple(
        dataclasses.replace(one, start=max(one.start - cluster.now, 0), end=one.end - cluster.now)
        for one in cluster.reservations
        if one.end > cluster.now
    )
    settings = _settings(cluster.settings, scenario)
    return Cluster(topology=cluster.topology, settings=settings, health=cluster.health, reservations=reservations)


def _settings(settings: Settings, scenario: Scenario) -> Settings:
    defaults = {"movable": True, **settings.defaults} | (
        {} if scenario.restart_s is None else {"restart_s": scenario.restart_s}
    )
    settings = dataclasses.replace(settings, defaults=defaults)
    if scenario.spares:
        settings = dataclasses.replace(settings, spares=Spares.parse(scenario.spares))
    if scenario.spares == "auto":  # it weighs its choices as the outcome will be weighed
        spares = Spares(auto=True, borrower_worth=scenario.borrower_worth, swap_s=scenario.swap_s)
        settings = dataclasses.replace(settings, spares=spares)
    if scenario.swap_only:
        settings = dataclasses.replace(
            settings, remedies=REMEDIES[:2], timing=dataclasses.replace(settings.timing, degraded_s=0)
        )
    return settings


def _warn_of_faults(replay: Replay, settings: Settings, drawn_until_s: float, warn: Warn) -> None:
    faults = replay.faults
    faults.warn_if_few(replay.now, warn)
    if not faults.starts_s and settings.spares != Spares():
        warn("the run replayed no faults, so spares could only cost. Give mtbf_s or a fault trace.")
    if faults.expected_a_day and replay.now > drawn_until_s:
        warn(
            f"the jobs took {replay.now / DAY_S:,.0f} days, but faults were drawn only for the first "
            f"{drawn_until_s / DAY_S:,.0f}. Give days, and they are drawn for all of those."
        )


def _warn_of_unfinished_jobs(replay: Replay, give_up_s: float, warn: Warn) -> None:
    if replay.now >= give_up_s:
        warn(f"some jobs had not ended after {give_up_s / DAY_S:,.0f} days, when the simulation stopped")
    elif left := list(replay.engine.view.state.jobs):
        warn(f"{counted(len(left), 'job')} would wait for ever, and so did not finish. The first is {quote(left[0])}.")
