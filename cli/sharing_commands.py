"""The commands about sharing a cluster among tenants, and their flags."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rackfit.cli.flags import ClusterArg, Json, Out

app = typer.Typer()
reserve = typer.Typer(help="Keep nodes for a tenant or for maintenance: create, list, cancel.", no_args_is_help=True)

IdArg = Annotated[str, Argument(metavar="ID", help="The id of the reservation.")]


@app.command()
def tenants(cluster: ClusterArg, json: Json = False) -> None:
    """List the tenants, with their use, shares, waits and preemptions."""
    from rackfit.cli.source import Source
    from rackfit.cli.tenants import list_all

    list_all(Source(cluster), json)


@app.command()
def configure(
    cluster: ClusterArg,
    changes: Annotated[Path, Argument(metavar="CHANGES", help="A YAML or JSON file, in a snapshot's words.")],
    out: Out = None,
    json: Json = False,
) -> None:
    """Change tenants and other settings, with no restart.

    CHANGES may have tenants, remove_tenants, fair_share, spares, timing and planning. Each tenant that it names is
    replaced whole. What it leaves out stays as it is.
    """
    from rackfit.cli.source import Source
    from rackfit.cli.tenants import configure

    configure(Source(cluster, out=out), changes, json)


@reserve.command("create")
def create_reservation(
    cluster: ClusterArg,
    id: IdArg,
    end: Annotated[
        str, Option(metavar="TIME", help="Unix seconds, or a date such as 2027-01-15T12:00. With no zone it is in UTC.")
    ],
    start: Annotated[str | None, Option(metavar="TIME", help="Likewise. Default: now.")] = None,
    tenant: Annotated[str | None, Option(metavar="NAME", help="Default: it is for maintenance.")] = None,
    names: Annotated[str | None, Option(metavar="HOSTLIST", help="These nodes.")] = None,
    nodes: Annotated[int | None, Option(metavar="N", help="Or so many, which rackfit chooses and mends.")] = None,
    slice: Annotated[int | None, Option(metavar="N", help="With --nodes: as for a job, like the next three.")] = None,
    within: Annotated[str | None, Option(metavar="LEVEL", help="All in one domain of this level.")] = None,
    gpu_type: Annotated[str | None, Option(metavar="TYPE", help="Default: any one type.")] = None,
    selector: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A label. It may be repeated.")] = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Reserve named nodes, or a shape."""
    from rackfit.cli.reserve import create, shape_of
    from rackfit.cli.source import Source

    shape = shape_of({"nodes": nodes, "slice": slice, "within": within, "gpu_type": gpu_type}, selector or [])
    create(Source(cluster, out=out), {"id": id, "tenant": tenant, "names": names, "shape": shape}, start, end, json)


@reserve.command("list")
def list_reservations(cluster: ClusterArg, json: Json = False) -> None:
    """List those that have not ended."""
    from rackfit.cli.reserve import list_all
    from rackfit.cli.source import Source

    list_all(Source(cluster), json)


@reserve.command("cancel")
def cancel_reservation(cluster: ClusterArg, id: IdArg, out: Out = None, json: Json = False) -> None:
    """End one now."""
    from rackfit.cli.reserve import cancel
    from rackfit.cli.source import Source

    cancel(Source(cluster, out=out), id, json)
