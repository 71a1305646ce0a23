"""The flags of `rackfit slurm`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rackfit.cli.flags import ClusterArg, Json, Levels, Out, Spares, Topology

app = typer.Typer(
    help="Read a live Slurm cluster, and write what Slurm takes.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def snapshot(
    file: Annotated[Path, Argument(metavar="TOPOLOGY", help="topology.conf or topology.yaml.")],
    sinfo: Annotated[Path | None, Option(metavar="FILE", help="Saved output of sinfo. Default: run it.")] = None,
    squeue: Annotated[Path | None, Option(metavar="FILE", help="Saved output of squeue. Default: run it.")] = None,
    levels: Levels = None,
    topology: Topology = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Make a snapshot with the nodes' states and the running jobs."""
    from rackfit.cli import slurm
    from rackfit.cli.source import Source

    slurm.snapshot(Source(str(file), None, levels, topology, out), sinfo, squeue, json)


@app.command()
def place(
    cluster: ClusterArg,
    jobs: Annotated[Path, Argument(metavar="JOBS", help="A YAML or JSON list of jobs, placed in order.")],
    blocks: Annotated[
        bool, Option("--blocks", help="Each rack is a block in Slurm, though CLUSTER does not say so.")
    ] = False,
    spares: Spares = None,
    out: Out = None,
) -> None:
    """Print a line of arguments for sbatch or salloc for each job.

    On a block topology they include --segment. If any can't start now, prints none and exits with 1.
    """
    from rackfit.cli import slurm
    from rackfit.cli.source import Source

    raise typer.Exit(slurm.place(Source(cluster, spares, out=out), jobs, blocks))


@app.command()
def script(
    plan: Annotated[Path, Argument(metavar="PLAN", help="From rackfit defrag --plan FILE.")],
    cluster: Annotated[
        str | None,
        Option("--cluster", metavar="CLUSTER", help="What the plan was made from. Needed if Slurm has blocks."),
    ] = None,
) -> None:
    """Print a plan as a shell script of scontrol commands. Nothing is run."""
    from rackfit.cli import slurm
    from rackfit.cli.source import Source

    slurm.script(plan, Source(cluster) if cluster else None)


@app.command()
def topology(
    cluster: ClusterArg,
    blocks: Annotated[bool, Option("--blocks", help="For the block plugin rather than the tree plugin.")] = False,
    levels: Levels = None,
) -> None:
    """Print a cluster's topology as topology.conf."""
    from rackfit.cli.source import Source
    from rackfit.cluster.formats.slurm_writer import topology_conf

    print(topology_conf(Source(cluster, levels=levels).read().topology, blocks=blocks), end="")
