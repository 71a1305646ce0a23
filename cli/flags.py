"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

FILES = "A snapshot, Slurm's topology.conf or topology.yaml, or the output of kubectl get nodes"
ClusterArg = Annotated[str, Argument(metavar="CLUSTER", help=f"{FILES}; or a server, as grpc://HOST:PORT.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Out = Annotated[
    Path | None, Option(metavar="FILE", help="Write the resulting snapshot: JSON if it ends in .json, else YAML.")
]
Spares = Annotated[
    str | None,
    Option(metavar="POLICY", help="none, per-rack:N, pooled:N, pooled or auto. Overrides the file's policy."),
]
Levels = Annotated[
    str | None,
    Option(
        metavar="A,B", help="From the top: names for a Slurm file's levels, or node labels (NAME=LABEL renames one)."
    ),
]
Topology = Annotated[str | None, Option(metavar="NAME", help="Which entry of a topology.yaml to use.")]


Price = Annotated[float, Option(metavar="DOLLARS", min=0, help="Of a GPU-hour.")]
PlanOut = Annotated[Path | None, Option(metavar="FILE", help="Write the plan, for rackfit apply.")]
