"""`rackfit nodes`. In the table, neighbours that are alike share a row."""

import dataclasses
from itertools import groupby

from rackfit.cli import output
from rackfit.cli.source import Source
from rackfit.engine import NodeState, Occupant


def _occupant(one: Occupant) -> str:
    notes = [f"GPU {','.join(map(str, one.gpus))}"] if one.gpus else []
    notes += [] if one.status == "held" else [one.status]
    return f"{one.job} ({'; '.join(notes)})" if notes else one.job


def _columns(node: NodeState) -> tuple[object, ...]:
    health = ", ".join(word for word, is_so in (("down", node.down), ("drained", node.drained)) if is_so) or "up"
    return "/".join(node.path), node.gpu_type, node.gpus, node.idle_gpus, health, ", ".join(map(_occupant, node.jobs))


def run(source: Source, hostlist: str | None, unhealthy: bool, as_json: bool) -> None:
    with source.opened() as scheduler:
        nodes = scheduler.nodes(hostlist or (), unhealthy=unhealthy)
    if as_json:
        output.print_json({"nodes": list(map(dataclasses.asdict, nodes))})
    elif not nodes:
        print("No such node is down or drained." if unhealthy else "There are no nodes.")
    else:
        rows = ((output.as_hostlist([node.name for node in alike]), *row) for row, alike in groupby(nodes, _columns))
        output.print_table(("nodes", "rack", "type", "GPUs", "idle", "health", "jobs"), rows)
