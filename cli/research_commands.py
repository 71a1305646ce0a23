"""The flags of the commands for weighing spares: `spares`, `simulate` and `sweep`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rackfit.cli.flags import ClusterArg, Json, Levels, Out, PlanOut, Price, Spares, Topology

app = typer.Typer(rich_markup_mode=None)

_ONLY_FOR_RACKS = (
    "faults", "columns", "slice", "rack_down_fraction", "rack_mtbf_s", "rack_repair_s", "switch_mtbf_s",
    "switch_repair_s", "racks_per_switch", "slices_per_rack",
)  # fmt: skip
# With their defaults: the flags that the other form of the command takes, but has no use for.
_USED_WITH_RACKS = {"trace_servers": None, "nodes_per_rack": 18, "gpus_per_node": 4}
_USED_WITH_CLUSTER = {"spares": None, "out": None, "plan": None, "time_limit": 20.0}
_USUAL_SPARES = ["none,per-rack:1,per-rack:2,pooled"]
_JOBS = "A job trace, or a generated workload: mixed, slices, giant or blocks."
_POLICIES = "rackfit, the imitations kueue-like and slurm-like, or your own, as FILE.py:NAME or MODULE:NAME."
Faults = Annotated[Path | None, Option(metavar="TRACE", help="A fault trace.")]
Servers = Annotated[
    int | None, Option(min=1, help="How many servers the fault trace covers, if not all of them failed.")
]
Days = Annotated[float | None, Option(help="Default: until a trace's last job ends, or 7 for a generated workload.")]
WarmupDays = Annotated[float, Option(metavar="DAYS", help="Simulated before --days, and left out of the results.")]
Load = Annotated[float, Option(help="A generated workload's demand, as a multiple of the cluster.")]
SmallJobs = Annotated[Path | None, Option(metavar="TRACE", help="Draw the small jobs of mixed from this trace.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="NAME=TITLE,...", help="A trace's own titles, as in gpus=cards,duration_s=minutes*60."),
]
MtbfS = Annotated[float | None, Option(metavar="S", help="A node's mean time from a repair to its next fault.")]
RepairS = Annotated[float | None, Option(metavar="S", help="A node's mean repair. Default: the trace's, or a day.")]
RackMtbfS = Annotated[float | None, Option(metavar="S", help="Adds faults of whole racks, with this MTBF each.")]
RackRepairS = Annotated[float | None, Option(metavar="S", help="A rack's mean repair. Default: a day.")]
SwitchMtbfS = Annotated[float | None, Option(metavar="S", help="Adds faults of switches, with this MTBF each.")]
SwitchRepairS = Annotated[float | None, Option(metavar="S", help="A switch's mean repair. Default: a day.")]
SwitchLevel = Annotated[
    str | None, Option(metavar="LEVEL", help="A switch takes down a domain of this level. Default: that above racks.")
]
Distribution = Annotated[
    str | None, Option(metavar="NAME", help="exponential (the default), fixed, lognormal:SIGMA or weibull:SHAPE.")
]
CheckpointS = Annotated[float, Option(metavar="S", help="The work between checkpoints. With 0, no work is lost.")]
CheckpointCostS = Annotated[float, Option(metavar="S", help="The time that a checkpoint takes.")]
SwapS = Annotated[float | None, Option(metavar="S", help="The time that a hot swap takes. Default: a restart's.")]
BorrowerWorth = Annotated[float, Option(metavar="SHARE", help="What borrowers' work counts for in the value.")]
RestartS = Annotated[float | None, Option(metavar="S", help="The time that a restart takes. Default: the cluster's.")]


class Switch(StrEnum):
    on = "on"
    off = "off"
    both = "both"

    @property
    def values(self) -> list[bool]:
        return {"on": [True], "off": [False], "both": [False, True]}[self]


def _flags(parameters: dict[str, Any]) -> dict[str, Any]:
    """With a repeated --columns as one text."""
    return parameters | {"columns": ",".join(parameters["columns"] or ()) or None}


@app.command()
def spares(
    cluster: Annotated[
        str | None, Argument(metavar="[CLUSTER]", help="Make a pooling plan for this file or server.")
    ] = None,
    racks: Annotated[int | None, Option(metavar="N", help="Calculate for a job on N racks.")] = None,
    down_fraction: Annotated[float | None, Option(metavar="P", help="The share of nodes that are down.")] = None,
    mtbf_s: MtbfS = None,
    repair_s: RepairS = None,
    faults: Faults = None,
    trace_servers: Servers = None,
    columns: Columns = None,
    target: Annotated[float | None, Option(metavar="T", help="The chance of being whole. Default: 0.9999.")] = None,
    nodes_per_rack: int = 18,
    slice: Annotated[int | None, Option(help="Default: 16, or the rack if that is less.")] = None,
    slices_per_rack: Annotated[int | None, Option(min=1, metavar="K", help="Of the job. Default: 1.")] = None,
    gpus_per_node: Annotated[int, Option(min=1)] = 4,
    rack_down_fraction: Annotated[
        float | None, Option(metavar="P", help="The share of time that a whole rack is down.")
    ] = None,
    rack_mtbf_s: RackMtbfS = None,
    rack_repair_s: RackRepairS = None,
    switch_mtbf_s: SwitchMtbfS = None,
    switch_repair_s: SwitchRepairS = None,
    racks_per_switch: Annotated[int | None, Option(metavar="N", help="The racks that a switch takes down.")] = None,
    price: Price = 11.0,
    time_limit: Annotated[float, Option(metavar="S", help="For a pooling plan.")] = 20.0,
    plan: PlanOut = None,
    spares: Spares = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Compare spare policies, or plan a cluster's pools.

    With --racks: the chance that a job is whole, and the cost, under each policy. With CLUSTER: which racks should
    hold standbys and spares for its running jobs; exits with 1 if the target is out of reach.
    """
    given = _flags(locals())
    from rackfit.cli import calculator, research
    from rackfit.cli.output import note
    from rackfit.cli.source import Source
    from rackfit.cluster import InputError
    from rackfit.solver.requests import Wish

    if (cluster is None) == (racks is None):
        raise InputError("give CLUSTER, or --racks N with --down-fraction P, --mtbf-s S or --faults TRACE")
    unused, needed = (_USED_WITH_RACKS, "--racks") if cluster else (_USED_WITH_CLUSTER, "CLUSTER")
    for name in (name for name, default in unused.items() if given[name] != default):
        note(f"--{name.replace('_', '-')} does nothing without {needed}")
    if cluster is None:
        raise typer.Exit(calculator.calculate(given))
    for name in (name for name in _ONLY_FOR_RACKS if given[name]):
        raise InputError(f"--{name.replace('_', '-')} goes with --racks, not with CLUSTER")
    wish = Wish(spares=True, target=target, down_fraction=calculator.down_fraction_of(given), time_limit_s=time_limit)
    raise typer.Exit(research.plan_pools(Source(cluster, spares, out=out), wish, plan, price, json))


@app.command()
def simulate(
    cluster: ClusterArg,
    jobs: Annotated[str, Option(metavar="TRACE", help=_JOBS)] = "mixed",
    faults: Faults = None,
    down_fraction: Annotated[
        float, Option(metavar="P", help="Independent faults that keep this share of nodes down.")
    ] = 0.0,
    mtbf_s: MtbfS = None,
    seed: int = 0,
    days: Days = None,
    warmup_days: WarmupDays = 0.0,
    spares: Spares = None,
    lending: Annotated[bool, Option(help="Without it, jobs with borrow are not run.")] = True,
    defrag: Annotated[bool, Option(help="Apply plans, as a server in apply mode does.")] = True,
    swap_only: Annotated[
        bool, Option("--swap-only", help="Repair only within the rack; else the job queues again.")
    ] = False,
    load: Load = 1.2,
    gang_slices: Annotated[
        int | None, Option(help="The largest generated gang. Default: an eighth of the slots.")
    ] = None,
    small_jobs: SmallJobs = None,
    trace_servers: Servers = None,
    columns: Columns = None,
    repair_s: RepairS = None,
    rack_mtbf_s: RackMtbfS = None,
    rack_repair_s: RackRepairS = None,
    switch_mtbf_s: SwitchMtbfS = None,
    switch_repair_s: SwitchRepairS = None,
    switch_level: SwitchLevel = None,
    failure_distribution: Distribution = None,
    repair_distribution: Distribution = None,
    checkpoint_s: CheckpointS = 1800.0,
    checkpoint_cost_s: CheckpointCostS = 0.0,
    restart_s: RestartS = None,
    swap_s: SwapS = None,
    borrower_worth: BorrowerWorth = 0.5,
    plan_every_s: Annotated[float, Option(metavar="S", help="Between plans.")] = 3600.0,
    plan_work: Annotated[
        float, Option(metavar="UNITS", help="CP-SAT's work limit for a plan. With 0, it is greedy.")
    ] = 0.0,
    policy: Annotated[
        str, Option(metavar="NAME", help=f"Who goes first, where, and who makes way: {_POLICIES}")
    ] = "rackfit",
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write jobs.csv, timeline.csv and the last snapshot here.")
    ] = None,
    timeline_step_s: Annotated[float, Option(metavar="S", help="The time that a row of timeline.csv covers.")] = 3600.0,
    levels: Levels = None,
    topology: Topology = None,
    json: Json = False,
) -> None:
    """Replay jobs and faults, and show where every GPU-hour goes."""
    given = _flags(locals())
    from rackfit.cli import research
    from rackfit.cli.source import Source

    research.simulate_one(Source(cluster, None, levels, topology), given, json)


def _list_of(metavar: str, help: str) -> Any:
    return Option(metavar=f"{metavar},{metavar}", help=help)


Times = Annotated[list[str] | None, _list_of("S", "As for simulate.")]
Counts = Annotated[list[str] | None, _list_of("N", "As for simulate.")]
Names = Annotated[list[str] | None, _list_of("NAME", "As for simulate.")]
Traces = Annotated[list[str] | None, Option(metavar="TRACE", help="As for simulate. May be repeated.")]


@app.command()
def sweep(
    cluster: ClusterArg,
    out: Annotated[Path, Option(metavar="FOLDER", help="For runs.csv and report.html. Run again to resume.")],
    spares: Annotated[list[str], Option(metavar="A,B", help="Spare policies.")] = _USUAL_SPARES,
    policy: Annotated[
        list[str] | None, Option(metavar="A,B", help=f"Scheduling policies: {_POLICIES} Default: rackfit.")
    ] = None,
    lending: Switch = Switch.both,
    defrag: Switch = Switch.on,
    swap_only: Switch = Switch.off,
    baseline: Annotated[
        bool, Option("--baseline", help="Add per-rack:2 with lending, swap only and no defrag.")
    ] = False,
    seeds: Annotated[int, Option(metavar="N", min=1, max=10_000, help="Runs of each case, with seeds from 1.")] = 3,
    precision: Annotated[
        float | None, Option(metavar="POINTS", help="Add seeds until differences in value are known to ± this.")
    ] = None,
    max_seeds: Annotated[int, Option(metavar="N", help="The most that --precision goes to.")] = 100,
    against: Annotated[
        str | None, Option(metavar="POLICY", help="Compare the others with it. Default: per-rack:2, or else the best.")
    ] = None,
    price: Price = 11.0,
    jobs: Annotated[list[str] | None, Option(metavar="TRACE", help=f"{_JOBS} May be repeated.")] = None,
    days: Annotated[list[str] | None, _list_of("DAYS", "Default: until a trace's last job ends, or 7.")] = None,
    warmup_days: Annotated[list[str] | None, _list_of("DAYS", "Simulated before --days, and left out.")] = None,
    load: Annotated[list[str] | None, _list_of("X", "Generated demand, as a multiple of the cluster.")] = None,
    gang_slices: Counts = None,
    small_jobs: Traces = None,
    columns: Columns = None,
    faults: Traces = None,
    trace_servers: Counts = None,
    down_fraction: Annotated[
        list[str] | None, _list_of("P", "Shares of nodes down. Default, without --faults or --mtbf-s: 0.0116.")
    ] = None,
    mtbf_s: Times = None,
    repair_s: Times = None,
    rack_mtbf_s: Times = None,
    rack_repair_s: Times = None,
    switch_mtbf_s: Times = None,
    switch_repair_s: Times = None,
    switch_level: Names = None,
    failure_distribution: Names = None,
    repair_distribution: Names = None,
    checkpoint_s: Times = None,
    checkpoint_cost_s: Times = None,
    restart_s: Times = None,
    swap_s: Times = None,
    borrower_worth: Annotated[list[str] | None, _list_of("SHARE", "As for simulate.")] = None,
    plan_every_s: Times = None,
    plan_work: Annotated[list[str] | None, _list_of("UNITS", "As for simulate.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Local processes. Default: one for each core.")] = None,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers instead.")] = None,
    levels: Levels = None,
    topology: Topology = None,
    json: Json = False,
) -> None:
    """Compare policies by simulation, and say which is best and by how much.

    Each setting of `rackfit simulate` takes a list here, with commas or by repeating its flag. In a list, `none`
    leaves it unset. Every combination is run with the same seeds.
    """
    given = _flags(locals())
    from rackfit.cli.source import Source
    from rackfit.cli.sweep import sweep_all

    sweep_all(Source(cluster, None, levels, topology), given, json)
