"""The commands that run a server or look after its state, and their flags."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from rackfit.cli.flags import FILES

app = typer.Typer()

StateArg = Annotated[str, Argument(metavar="STATE", help="A state directory, or a postgresql:// URL.")]


def _setting(name: str, words: str, metavar: str | None = None, **more: Any) -> Any:
    variable = f"RACKFIT_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", envvar=variable, show_envvar=False, metavar=metavar, help=words, **more)


LogFormat = Annotated[
    Literal["text", "json"] | None, _setting("log-format", "Default: text on a terminal, or else json.")
]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], _setting("log-level", "The least that is logged.")]


def _read_config(context: typer.Context, path: Path | None) -> None:
    if path:
        from rackfit.cli.config import read_config

        context.default_map = read_config(path, context)


@app.command()
def serve(
    cluster: Annotated[
        str | None,
        Argument(
            metavar="[CLUSTER]", envvar="RACKFIT_CLUSTER", show_envvar=False, help=f"{FILES}. Default: no nodes yet."
        ),
    ] = None,
    listen: Annotated[str, _setting("listen", "For gRPC. Port 0 takes a free one.", "HOST:PORT")] = "127.0.0.1:7272",
    http: Annotated[
        str | None,
        _setting(
            "http", "For the dashboard and /metrics, or off. Default: 127.0.0.1:7280, or a free port.", "HOST:PORT"
        ),
    ] = None,
    state: Annotated[
        str | None, _setting("state", "A directory or a postgresql:// URL. Default: keep nothing.", "DIR_OR_URL")
    ] = None,
    tls_cert: Annotated[Path | None, _setting("tls-cert", "The server's certificate, in PEM.", "FILE")] = None,
    tls_key: Annotated[Path | None, _setting("tls-key", "Its key.", "FILE")] = None,
    tls_client_ca: Annotated[
        Path | None, _setting("tls-client-ca", "Require client certificates from this authority.", "FILE")
    ] = None,
    access: Annotated[Path | None, _setting("access", "The users, their roles and their tokens.", "FILE")] = None,
    insecure: Annotated[bool, _setting("insecure", "Listen beyond loopback without TLS or without users.")] = False,
    planner: Annotated[
        Literal["off", "advise", "apply"] | None,
        _setting("planner", "What becomes of the plans made unasked. Default: the snapshot's, or advise."),
    ] = None,
    floor_slots: Annotated[
        int | None, _setting("floor-slots", "Plan when fewer slots than this are free.", "N")
    ] = None,
    spares: Annotated[
        str | None,
        _setting("spares", "none, per-rack:N, pooled:N, pooled or auto. Overrides the file's policy.", "POLICY"),
    ] = None,
    levels: Annotated[
        str | None, _setting("levels", "Names for a Slurm file's levels, or node labels, from the top.", "A,B")
    ] = None,
    topology: Annotated[str | None, _setting("topology", "Which entry of a topology.yaml to use.", "NAME")] = None,
    history: Annotated[
        int, _setting("history", "Events kept for watchers to resume from.", "N", min=1, max=10_000_000)
    ] = 100_000,
    max_calls: Annotated[int, _setting("max-calls", "Calls under way at once.", "N", min=1, max=4096)] = 256,
    max_queue: Annotated[int, _setting("max-queue", "Queued jobs.", "N", min=0, max=2_000_000)] = 100_000,
    log_format: LogFormat = None,
    log_level: LogLevel = "info",
    config: Annotated[
        Path | None, _setting("config", "A YAML file of these settings.", "FILE", is_eager=True, callback=_read_config)
    ] = None,
) -> None:
    """Run the gRPC server, with its dashboard and metrics.

    Each setting may also be a variable, such as RACKFIT_TLS_CERT, or a key in the --config file. A flag beats a
    variable, which beats the file. SIGHUP reads the settings in CLUSTER, the users and the certificates again.
    """
    from rackfit.cli import serve
    from rackfit.cli.source import Source
    from rackfit.service.limits import Limits
    from rackfit.service.logs import start_logging
    from rackfit.service.security import Security

    start_logging(log_format, log_level)
    serve.refuse_passwords_in_arguments()
    security = Security(tls_cert, tls_key, tls_client_ca, access, insecure)
    source, planning = Source(cluster or "", spares, levels, topology), {"mode": planner, "floor_slots": floor_slots}
    serve.run(source, planning, state, listen, http, security, Limits(max_calls, max_queue, history))


@app.command()
def kube(
    server: Annotated[
        str, Argument(metavar="[SERVER]", help="As grpc://HOST:PORT, with commas between several.")
    ] = "grpc://127.0.0.1:7272",
    kubeconfig: Annotated[
        Path | None, Option(metavar="FILE", help="Default: the pod's own account, or as for kubectl.")
    ] = None,
    levels: Annotated[
        str | None, Option(metavar="A,B", help="Node labels, from the top. Default: those of NVIDIA or the cloud.")
    ] = None,
    bind_timeout: Annotated[
        float, Option(metavar="S", min=0.1, help="A pod that is not bound by then rolls its gang back.")
    ] = 120,
    lease: Annotated[
        str | None,
        Option(metavar="NAMESPACE/NAME", help="Act only while holding this Lease. Default: be the only controller."),
    ] = None,
    lease_duration: Annotated[
        int, Option(metavar="S", min=3, max=3600, help="A standby takes a Lease that is not renewed for this long.")
    ] = 15,
    log_format: LogFormat = None,
    log_level: LogLevel = "info",
) -> None:
    """Place Kubernetes gangs: run the controller, beside a server. Exits with 75 if it loses its Lease."""
    from rackfit.cli import kube
    from rackfit.service.logs import start_logging

    start_logging(log_format, log_level)
    kube.run(server, kubeconfig, levels, bind_timeout, lease, lease_duration)


@app.command()
def backup(state: StateArg, file: Annotated[Path, Argument(metavar="FILE", help="The backup to write.")]) -> None:
    """Copy a server's state to one file. The server may be running."""
    from rackfit.cli import serve

    serve.backup(state, file)


@app.command()
def restore(file: Annotated[Path, Argument(metavar="FILE", help="From rackfit backup.")], state: StateArg) -> None:
    """Make a new state directory or database from a backup."""
    from rackfit.cli import serve

    serve.restore(file, state)
