"""What a simulation is given, and the checks on it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from rackfit.cluster import InputError, checks
from rackfit.cluster.errors import quote, suggest
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.settings import Spares
from rackfit.sim.columns import Chosen, parse_columns
from rackfit.sim.fault_model import Distribution, Rates, rates_of
from rackfit.sim.fault_traces import FAULT_COLUMNS
from rackfit.sim.job_traces import JOB_COLUMNS
from rackfit.sim.policies import Policy
from rackfit.sim.runs import Checkpoints
from rackfit.sim.workloads import WORKLOADS

Part = Literal["node", "rack", "switch"]  # what can fail


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Everything about a simulation but the cluster. docs/simulating.md explains each field."""

    jobs: str | os.PathLike[str] = "mixed"
    faults: str | os.PathLike[str] | None = None
    spares: str | None = None
    lending: bool = True
    defrag: bool = True
    swap_only: bool = False
    seed: int = 0
    days: float | None = None
    load: float = 1.2
    gang_slices: int | None = None
    small_jobs: str | os.PathLike[str] | None = None
    down_fraction: float = 0.0
    trace_servers: int | None = None
    repair_s: float | None = None
    checkpoint_s: float = 1800.0
    restart_s: float | None = None
    plan_every_s: float = 3600.0
    plan_work: float = 0.0
    mtbf_s: float | None = None
    rack_mtbf_s: float | None = None
    rack_repair_s: float | None = None
    switch_mtbf_s: float | None = None
    switch_repair_s: float | None = None
    switch_level: str | None = None
    failure_distribution: str | None = None
    repair_distribution: str | None = None
    checkpoint_cost_s: float = 0.0
    swap_s: float | None = None
    borrower_worth: float = 0.5
    columns: str | None = None
    warmup_days: float = 0.0
    policy: str | Policy = "rackfit"


def traces_of(scenario: Scenario) -> dict[str, str]:
    """The files that it reads, by field."""
    jobs = None if scenario.jobs in WORKLOADS else scenario.jobs
    paths = {"jobs": jobs, "faults": scenario.faults, "small_jobs": scenario.small_jobs}
    return {field: os.fspath(path) for field, path in paths.items() if path}


def fault_rates(scenario: Scenario) -> dict[Part, Rates]:
    """Of the parts whose faults are drawn at random."""
    rates: dict[Part, Rates | None] = {
        "node": rates_of(scenario.mtbf_s, scenario.repair_s, scenario.down_fraction),
        "rack": rates_of(scenario.rack_mtbf_s, scenario.rack_repair_s, None, "rack_"),
        "switch": rates_of(scenario.switch_mtbf_s, scenario.switch_repair_s, None, "switch_"),
    }
    return {part: one for part, one in rates.items() if one}


def distribution(scenario: Scenario, field: str, usual: str = "exponential") -> Distribution:
    return Distribution.parse(field, getattr(scenario, field) or usual)


def checkpoints_of(scenario: Scenario) -> Checkpoints:
    return Checkpoints(scenario.checkpoint_s or 0.0, scenario.checkpoint_cost_s or 0.0)


def unused_settings(scenario: Scenario) -> Iterator[str]:
    """A warning for each setting about the jobs that does nothing."""
    if scenario.jobs not in WORKLOADS:
        for name in ("load", "gang_slices", "small_jobs"):
            if getattr(scenario, name) != getattr(Scenario, name):
                yield f"{name} does nothing with a job trace: it is for the generated workloads"
    elif scenario.jobs == "slices" and scenario.small_jobs:
        yield "small_jobs does nothing, since the workload slices has none"
    traces, chosen = traces_of(scenario), chosen_columns(scenario)
    if scenario.columns and not traces:
        yield "columns does nothing without a trace"
    elif not scenario.faults and (unread := [name for name in chosen if name in FAULT_COLUMNS]):
        yield f"columns: with no fault trace, {', '.join(unread)} is not read. For jobs there are nodes, start and end."
    elif list(traces) == ["faults"] and (unread := [name for name in chosen if name in JOB_COLUMNS]):
        yield f"columns: with no job trace, {', '.join(unread)} is not read. Faults have {', '.join(FAULT_COLUMNS)}."


def chosen_columns(scenario: Scenario) -> Chosen:
    return parse_columns(scenario.columns, [*JOB_COLUMNS, *FAULT_COLUMNS])


def checked(scenario: Scenario) -> Scenario:
    checks.whole("seed", scenario.seed, 0, 2**63)
    checks.whole("gang_slices", 1 if scenario.gang_slices is None else scenario.gang_slices, 1, MAX_NODES)
    checks.whole("trace_servers", 1 if scenario.trace_servers is None else scenario.trace_servers, 1, MAX_NODES)
    checks.fraction("borrower_worth", scenario.borrower_worth, closed=True)
    for name, value in vars(scenario).items():
        if name.endswith("_s") or name == "plan_work":
            checks.seconds(name, value or 0)
    for name, (low, high) in {"days": (0, 3650), "load": (0, 10), "plan_every_s": (0, 1e11)}.items():
        if (value := getattr(scenario, name)) is not None and not low < value <= high:
            raise InputError(f"{name} must be over {low} and at most {high:g}, not {value}")
    if not 0 <= scenario.warmup_days <= 3650:
        raise InputError(f"warmup_days must be from 0 to 3650, not {scenario.warmup_days}")
    if scenario.checkpoint_cost_s and not scenario.checkpoint_s:
        raise InputError(
            f"checkpoint_s is 0 and checkpoint_cost_s is {scenario.checkpoint_cost_s:g}, so a job would work for "
            f"0 / (0 + {scenario.checkpoint_cost_s:g}) of its time. Give the work between two checkpoints."
        )
    _check_jobs(scenario.jobs)
    Spares.parse(scenario.spares or "none")
    chosen_columns(scenario)
    _check_faults(scenario)
    return scenario


def _check_jobs(jobs: str | os.PathLike[str]) -> None:
    """A bare word that is no file was more likely meant as a workload."""
    if isinstance(jobs, str) and jobs.isalpha() and jobs not in WORKLOADS and not os.path.exists(jobs):
        raise InputError(f"jobs: {quote(jobs)} is no file and no generated workload. {suggest(jobs, WORKLOADS)}")


def _check_faults(scenario: Scenario) -> None:
    if scenario.down_fraction:
        checks.fraction("down_fraction", scenario.down_fraction)
    rates = fault_rates(scenario)
    if scenario.faults and "node" in rates:
        raise InputError(f"give a fault trace or {'mtbf_s' if scenario.mtbf_s else 'a down fraction'}, not both")
    for name, part in (("rack_repair_s", "rack"), ("switch_repair_s", "switch"), ("switch_level", "switch")):
        if getattr(scenario, name) and part not in rates:
            raise InputError(f"{name} is given, but no {part} fails without {part}_mtbf_s")
    distribution(scenario, "failure_distribution")
    distribution(scenario, "repair_distribution")
    if scenario.failure_distribution and not rates:
        raise InputError("failure_distribution is given, but no faults are drawn. Give mtbf_s.")
    if scenario.repair_distribution and not rates and not (scenario.faults and scenario.repair_s):
        raise InputError(
            "repair_distribution is given, but no repairs are drawn. Give mtbf_s, or a trace and repair_s."
        )
