"""Commands and their flags. Each imports its code only when run, so that `--help` is quick."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rackfit.cli import research_commands, server_commands, sharing_commands, slurm_commands
from rackfit.cli.flags import ClusterArg, Json, Levels, Out, PlanOut, Price, Spares, Topology

app = typer.Typer(
    help="Place gangs on GPU clusters built from NVLink racks. Try: rackfit demo",
    epilog="Exit status: 0, done; 1, the input is valid but the wish can't be met; 2, bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rackfit {version('rackfit')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    racks: Annotated[int | None, Option(min=64, max=60_000, help="Default: 13,889, or 384 with --live.")] = None,
    live: Annotated[bool, Option("--live", help="Run a simulated fleet until Ctrl-C, to watch in a browser.")] = False,
) -> None:
    """Put a million GPUs to work, and print the timings."""
    if live:
        from rackfit.cli.live_demo import run
    else:
        from rackfit.cli.demo import run

    run(racks or (384 if live else 13_889))


@app.command()
def view(
    cluster: ClusterArg,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="Default: 127.0.0.1:7280, or a free port.")] = None,
    insecure: Annotated[bool, Option("--insecure", help="Listen beyond loopback, for anybody to see.")] = False,
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
) -> None:
    """Show a cluster in a browser."""
    from rackfit.cli.source import Source
    from rackfit.cli.view import run

    run(Source(cluster, spares, levels, topology), listen, insecure)


@app.command()
def status(
    cluster: ClusterArg,
    slice: Annotated[int | None, Option(metavar="N", help="Count slots for slices of N nodes.")] = None,
    all_racks: Annotated[bool, Option("--all", help="Draw every rack, however many there are.")] = False,
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Show a cluster's size, its free room and a map of its racks."""
    from rackfit.cli.source import Source
    from rackfit.cli.status import run

    run(Source(cluster, spares, levels, topology, out), slice, all_racks, json)


@app.command()
def place(
    cluster: ClusterArg,
    jobs: Annotated[Path, Argument(metavar="JOBS", help="A YAML or JSON list of jobs, placed in order.")],
    queue: Annotated[bool, Option("--queue", help="Let jobs that don't fit wait in the queue.")] = False,
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Place jobs. Exits with 1 if any is left unplaced."""
    from rackfit.cli.jobs import place
    from rackfit.cli.source import Source

    raise typer.Exit(place(Source(cluster, spares, levels, topology, out), jobs, queue, json))


@app.command()
def release(
    cluster: ClusterArg,
    ids: Annotated[list[str], Argument(metavar="JOB...", help="The ids of the jobs.")],
    spares: Spares = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """End or cancel jobs."""
    from rackfit.cli.jobs import release
    from rackfit.cli.source import Source

    release(Source(cluster, spares, out=out), ids, json)


@app.command()
def resize(
    cluster: ClusterArg,
    job: Annotated[str, Argument(metavar="JOB", help="The id of the job.")],
    size: Annotated[int, Argument(metavar="SIZE", help="Its nodes; or for a job with roles, the pods of one role.")],
    role: Annotated[str, Option(metavar="NAME", help="That role, if more than one could be meant.")] = "",
    spares: Spares = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Shrink or grow a job. Exits with 1 if it must grow at once, and can't."""
    from rackfit.cli.jobs import resize
    from rackfit.cli.source import Source

    raise typer.Exit(resize(Source(cluster, spares, out=out), job, size, role, json))


@app.command()
def fail(
    cluster: ClusterArg,
    hostlist: Annotated[str, Argument(metavar="HOSTLIST", help="The nodes that are down, such as 'r1n[03-04]'.")],
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Report failed nodes and repair their jobs. Exits with 1 if a job is left degraded."""
    from rackfit.cli.health import fail
    from rackfit.cli.source import Source

    raise typer.Exit(fail(Source(cluster, spares, levels, topology, out), hostlist, json))


@app.command()
def drain(
    cluster: ClusterArg,
    hostlist: Annotated[str, Argument(metavar="HOSTLIST", help="The nodes, such as 'r1n[00-17]'.")],
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Give nodes no new work. What runs there stays."""
    from rackfit.cli.health import drain
    from rackfit.cli.source import Source

    drain(Source(cluster, spares, levels, topology, out), hostlist, json)


@app.command()
def resume(
    cluster: ClusterArg,
    hostlist: Annotated[str, Argument(metavar="HOSTLIST", help="The nodes, such as 'r1n[00-17]'.")],
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Bring failed or drained nodes back. Exits with 1 if one stays out for having failed too often."""
    from rackfit.cli.health import resume
    from rackfit.cli.source import Source

    raise typer.Exit(resume(Source(cluster, spares, levels, topology, out), hostlist, json))


@app.command()
def defrag(
    cluster: ClusterArg,
    slice: Annotated[int | None, Option(metavar="N", help="Nodes in a slot. Default: the cluster's slice.")] = None,
    slots: Annotated[int | None, Option(metavar="K", help="A wish: K slots in all, at least cost.")] = None,
    for_jobs: Annotated[
        Path | None, Option("--for", metavar="JOBS", help="A wish: room for the jobs in this file.")
    ] = None,
    empty_drained: Annotated[bool, Option("--empty-drained", help="A wish: no job on a drained node.")] = False,
    drain_racks: Annotated[int | None, Option(metavar="K", help="A wish: the cheapest K racks emptied.")] = None,
    exchanges: Annotated[
        bool | None, Option(help="Let jobs stop together to swap places. Default: as planning.exchanges, which is off.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="IDS", help="Jobs to leave alone, with commas between.")] = None,
    by: Annotated[
        str | None, Option(metavar="TIME", help="Wait for jobs that end by then, as in 2027-01-15T08:00Z.")
    ] = None,
    budget: Annotated[float | None, Option(metavar="GPU_S", help="The most lost work, in GPU-seconds.")] = None,
    time_limit: Annotated[
        float | None, Option(metavar="S", help="Default: 20. With 0, the plan is the greedy one.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Search by work done, not by the clock, so the plan repeats.")
    ] = None,
    work_limit: Annotated[
        float | None, Option(metavar="UNITS", help="A unit is a few seconds. Default: half the time limit.")
    ] = None,
    assume_movable: Annotated[bool, Option("--assume-movable", help="Plan as if every job were movable.")] = False,
    advised: Annotated[
        bool, Option("--advised", help="Fetch the plan that a server advises, rather than make one.")
    ] = False,
    price: Price = 11.0,
    plan: PlanOut = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the plan as one HTML page, for review.")] = None,
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Plan moves that win whole slots back.

    Wishes combine. With none: as many slots as the budget buys. Nothing moves until rackfit apply. Ctrl-C keeps the
    best plan so far. Exits with 1 if a wish is missed.
    """
    from rackfit.cli import plans
    from rackfit.cli.source import Source
    from rackfit.cluster.reservations import moment

    wish = plans.limits(time_limit, work_limit, seed)
    wish |= {"slice": slice, "slots": slots, "empty_drained": empty_drained}
    wish |= {"drain_racks": drain_racks, "budget_gpu_s": budget, "assume_movable": assume_movable}
    wish |= {"exchanges": exchanges, "keep": [one for ids in keep or () for one in ids.split(",") if one]}
    wish |= {"by": None if by is None else moment("--by", by)}
    source = Source(cluster, spares, levels, topology, out)
    raise typer.Exit(plans.defrag(source, None if advised else wish, for_jobs, plan, report, price, json))


@app.command()
def apply(
    cluster: ClusterArg,
    plan: Annotated[Path, Argument(metavar="PLAN", help="From rackfit defrag --plan FILE.")],
    spares: Spares = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Check a plan and carry it out.

    On a file it is done at once. On a server it is started.
    """
    from rackfit.cli import plans
    from rackfit.cli.source import Source

    plans.apply(Source(cluster, spares, out=out), plan, json)


@app.command()
def jobs(
    cluster: ClusterArg,
    tenant: Annotated[str | None, Option(metavar="NAME", help="Only this tenant's.")] = None,
    status: Annotated[
        list[str] | None, Option("--status", metavar="STATUS", help="Only these, such as queued. It may be repeated.")
    ] = None,
    nodes: Annotated[str | None, Option(metavar="HOSTLIST", help="Only those on any of these nodes.")] = None,
    spares: Spares = None,
    json: Json = False,
) -> None:
    """List the jobs, oldest first."""
    from rackfit.cli.jobs import list_all
    from rackfit.cli.source import Source

    list_all(Source(cluster, spares), tenant, status or [], nodes, json)


@app.command()
def nodes(
    cluster: ClusterArg,
    hostlist: Annotated[str | None, Argument(metavar="[HOSTLIST]", help="Only these. Default: all.")] = None,
    unhealthy: Annotated[bool, Option("--unhealthy", help="Only those that are down or drained.")] = False,
    spares: Spares = None,
    levels: Levels = None,
    topology: Topology = None,
    json: Json = False,
) -> None:
    """List the nodes, with their health and what runs there."""
    from rackfit.cli.nodes import run
    from rackfit.cli.source import Source

    run(Source(cluster, spares, levels, topology), hostlist, unhealthy, json)


@app.command()
def explain(
    cluster: Annotated[str, Argument(metavar="[CLUSTER]", help="A snapshot, or a server. Default: the local server.")],
    job: Annotated[str | None, Argument(metavar="JOB", help="The id of the job.")] = None,
    spares: Spares = None,
    json: Json = False,
) -> None:
    """Say where a job is, or why it waits and until when."""
    from rackfit.cli.jobs import explain
    from rackfit.cli.source import LOCAL_SERVER, Source

    explain(Source(LOCAL_SERVER if job is None else cluster, spares), cluster if job is None else job, json)


@app.command()
def history(
    cluster: Annotated[str, Argument(metavar="[CLUSTER]", help="A server, or a snapshot. Default: the local server.")],
    job: Annotated[str | None, Argument(metavar="JOB", help="The id of the job.")] = None,
    json: Json = False,
) -> None:
    """Say when a job was placed, preempted, repaired and ended."""
    from rackfit.cli.history import run
    from rackfit.cli.source import LOCAL_SERVER, Source

    run(Source(LOCAL_SERVER if job is None else cluster), cluster if job is None else job, json)


@app.command()
def watch(
    server: Annotated[str, Argument(metavar="[SERVER]", help="As grpc://HOST:PORT.")] = "grpc://127.0.0.1:7272",
    after: Annotated[int | None, Option(metavar="REVISION", min=0, max=2**62, help="Default: from now on.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object for each event.")] = False,
) -> None:
    """Print a server's events as they happen."""
    from rackfit.cli.watch import run

    run(server, after, json)


@app.command()
def generate(
    racks: Annotated[int | None, Option(help="Default: 16, or as many as --gpus needs.")] = None,
    gpus: Annotated[int | None, Option(min=1, help="The least number of GPUs, in place of --racks.")] = None,
    fill: Annotated[float, Option(help="The fraction of nodes in use, from 0 to 1.")] = 0.0,
    nodes_per_rack: Annotated[int, Option(min=1)] = 18,
    gpus_per_node: Annotated[int, Option(min=1)] = 4,
    slice: Annotated[int | None, Option(help="Nodes in a slice. Default: 16, or what fits beside the spares.")] = None,
    racks_per_block: Annotated[int, Option(min=1)] = 64,
    cpu: Annotated[str | None, Option(metavar="N", help="CPUs on each node. Default: nodes state none.")] = None,
    memory: Annotated[str | None, Option(metavar="BYTES", help="Memory on each node, such as 900Gi.")] = None,
    spares: Annotated[str, Option(metavar="POLICY", help="none, per-rack:N, pooled:N or pooled.")] = "none",
    seed: Annotated[int, Option(help="The same seed gives the same jobs.")] = 0,
    out: Annotated[Path | None, Option(metavar="FILE", help="JSON if it ends in .json. Default: print it.")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON rather than YAML.")] = False,
) -> None:
    """Make a snapshot of any size, empty or fragmented."""
    from rackfit.cli.source import write_snapshot
    from rackfit.cluster import InputError, generate

    if racks is not None and gpus is not None:
        raise InputError("give --racks or --gpus, not both")
    if racks is None:
        racks = 16 if gpus is None else -(-gpus // (nodes_per_rack * gpus_per_node))
    cluster = generate(
        racks,
        nodes_per_rack=nodes_per_rack,
        gpus_per_node=gpus_per_node,
        slice=slice,
        racks_per_block=racks_per_block,
        fill=fill,
        spares=spares,
        seed=seed,
        resources={name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount is not None},
    )
    write_snapshot(cluster, out, json)


app.add_typer(sharing_commands.app)
app.add_typer(sharing_commands.reserve, name="reserve")
app.add_typer(server_commands.app)
app.add_typer(research_commands.app)
app.add_typer(slurm_commands.app, name="slurm")
