"""`rackfit nodes`. In the table, neighbours that are alike share a row."""

import dataclasses
from itertools import groupby

from rackfit.cli import output
from rackfit.cli.source import Source
from rackfit.cluster.limits import MAX_PODS_PER_NODE
from rackfit.cluster.resources import ONE, PODS, amounts_of
from rackfit.engine import NodeState, Occupant

_ALWAYS_SHOWN = ("cpu", "memory")


def _occupant(alike: list[Occupant]) -> str:
    """One job's part of a node, or all the pods of one role there."""
    one, gpus = alike[0], sorted(gpu for pod in alike for gpu in pod.gpus)
    notes = [f"{one.role} x{len(alike)}" if len(alike) > 1 else one.role] if one.role else []
    notes += [f"GPU {','.join(map(str, gpus))}"] if gpus else []
    notes += [] if one.status == "held" else [one.status]
    return f"{one.job} ({'; '.join(notes)})" if notes else one.job


def _idle_resources(node: NodeState) -> str:
    """CPU and memory, and any other of which some is in use."""
    stated, idle = (dict(amounts_of("resources", one)) for one in (node.resources, node.idle))
    if PODS in stated:
        stated[PODS] = min(stated[PODS], MAX_PODS_PER_NODE * ONE)
    return ", ".join(
        f"{name} {output.amount_text(idle[name] / ONE)}/{output.amount_text(amount / ONE)}"
        for name, amount in stated.items()
        if name in _ALWAYS_SHOWN or idle[name] < amount
    )


def _columns(node: NodeState) -> tuple[object, ...]:
    health = ", ".join(word for word, is_so in (("down", node.down), ("drained", node.drained)) if is_so) or "up"
    jobs = [_occupant(list(alike)) for _, alike in groupby(node.jobs, lambda one: (one.job, one.role, one.status))]
    if "gpus" in node.used:
        jobs.append(f"({output.count(int(node.used['gpus']), 'GPU')} used outside rackfit)")
    return "/".join(node.path), node.gpu_type, node.gpus, node.idle_gpus, _idle_resources(node), health, ", ".join(jobs)


def run(source: Source, hostlist: str | None, unhealthy: bool, as_json: bool) -> None:
    with source.opened() as scheduler:
        nodes = scheduler.nodes(hostlist or (), unhealthy=unhealthy)
    if as_json:
        output.print_json({"nodes": list(map(dataclasses.asdict, nodes))})
    elif not nodes:
        print("No such node is down or drained." if unhealthy else "There are no nodes.")
    else:
        rows = ((output.as_hostlist([node.name for node in alike]), *row) for row, alike in groupby(nodes, _columns))
        output.print_table(("nodes", "rack", "type", "GPUs", "idle", "idle resources", "health", "jobs"), rows)
