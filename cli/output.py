"""Printing. Users' text is never read as markup, and nothing is cut to fit the terminal."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.cells import cell_len
from rich.console import Console

from rackfit.cluster import hostlist
from rackfit.cluster.errors import some
from rackfit.cluster.tenants import Quota
from rackfit.engine import JobState, Notice, Repair, Slice

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

_PODS_SHOWN = 144


def note(message: str) -> None:
    print(f"rackfit: {message}", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers are set to the right, and columns with nothing in them are left out."""
    body = list(rows)
    texts = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in body]
    columns = [i for i in range(len(header)) if any(row[i] for row in texts)]
    widths = {i: max(cell_len(row[i]) for row in (header, *texts)) for i in columns}
    numeric = {
        i for i in columns if all(row[i][:1].isdigit() or not row[i] for row in texts) and 0 < i < len(header) - 1
    }

    def line(row: Sequence[str]) -> str:
        padded = ((" " * (widths[i] - cell_len(row[i])), row[i], i in numeric) for i in columns)
        return "  ".join(pad + text if right else text + pad for pad, text, right in padded).rstrip()

    if body:
        console.print(line(header), style="bold")
        print("\n".join(map(line, texts)), flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount_text(amount: float) -> str:
    """Rounded, for people. From a mebibyte up it is taken to be bytes."""
    for power, unit in ((5, "Pi"), (4, "Ti"), (3, "Gi"), (2, "Mi")):
        if amount >= 1024**power:
            return f"{amount / 1024**power:,.1f}".removesuffix(".0") + unit
    return f"{amount:,.3f}".rstrip("0").rstrip(".")


def quota_text(quota: Quota | None) -> str:
    if isinstance(quota, Mapping):
        return ", ".join(f"{gpus:,} {name}" for name, gpus in quota.items()) or "0"
    return "" if quota is None else f"{quota:,}"


def span_text(seconds: float) -> str:
    """Rounded, for people."""
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.0f} s"


def as_hostlist(names: Sequence[str]) -> str:
    return hostlist.compress(name or "lost" for name in names)


def slice_text(one: Slice) -> str:
    indices = "/".join(dict.fromkeys(",".join(map(str, gpus)) for gpus in one.gpus))
    return as_hostlist(one.nodes) + f" (GPU {indices})" * bool(indices)


def where(slices: Sequence[Slice]) -> str:
    return " ".join(map(slice_text, slices[:3])) + f" and {count(len(slices) - 3, 'more slice')}" * (len(slices) > 3)


def pods_text(nodes: Sequence[str]) -> str:
    """The node of each rank, as in `n[0-3] x4, n4 x2`: in order, with the pods on each."""
    stays = [(name, len(list(pods))) for name, pods in groupby(nodes)]
    runs = []
    for pods, alike in groupby(stays, lambda stay: stay[1]):
        names = as_hostlist([name for name, _ in alike])
        runs.append(f"{names} x{pods}" if pods > 1 else names)
    return ", ".join(runs)


def roles_text(roles: Mapping[str, Sequence[str]]) -> str:
    """Of a large role, only the first nodes."""
    texts = []
    for name, nodes in roles.items():
        if nodes:
            rest = f" and {count(len(nodes) - _PODS_SHOWN, 'more pod')}" if len(nodes) > _PODS_SHOWN else ""
            texts.append(f"{name}: {pods_text(nodes[:_PODS_SHOWN])}{rest}")
    return "; ".join(texts)


def where_job(job: JobState) -> str:
    return roles_text(job.roles) if job.roles else where(job.slices)


def to_leave(notice: Notice) -> str:
    nodes = as_hostlist(notice.nodes)
    roles = ", ".join(f"{count(len(pods), 'pod')} of {name}" for name, pods in notice.roles.items() if pods)
    return f"{nodes} with {roles}" if roles else nodes


def repaired_part(repair: Repair) -> str:
    """For a job with roles."""
    ranks = hostlist.compress(map(str, repair.ranks)).strip("[]")
    return f"{repair.role} {'rank' if len(repair.ranks) == 1 else 'ranks'} {ranks}"


def victims(evicts: Sequence[str], shrinks: Sequence[str]) -> str:
    parts = (("evicts", evicts), ("shrinks", shrinks))
    return "; ".join(f"{verb} {some(ids, separator=', ')}" for verb, ids in parts if ids)


def _roles_json(told: JobState | Notice) -> dict[str, Any]:
    if not told.roles:
        return {}
    return {"roles": dict(told.roles), "role_gpus": dict(told.role_gpus)}


def _step_json(notice: Notice) -> dict[str, Any]:
    fields = {
        "moves_to_roles": dict(notice.moves_to_roles),
        "moves_to_role_gpus": dict(notice.moves_to_role_gpus),
        "exchange": notice.exchange,
    }
    return {name: value for name, value in fields.items() if value}


def job_json(job: JobState) -> dict[str, Any]:
    notice = job.notice
    return {
        "id": job.id,
        "status": job.status,
        "slices": [as_hostlist(one.nodes) for one in job.slices],
        "gpu_indices": [gpus for one in job.slices for gpus in one.gpus],
        **_roles_json(job),
        "preempts": list(job.preempts),
        "shrinks": list(job.shrinks),
        "reason": job.reason,
        "never_fits": job.never_fits,
        "generation": job.generation,
        "nodes": job.nodes,
        "priority": job.priority,
        "tenant": job.tenant,
        "request": job.request and {name: value for name, value in vars(job.request).items() if value is not None},
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "checkpoint_at": job.checkpoint_at,
        "notice": notice
        and {
            "cause": notice.cause,
            "nodes": as_hostlist(notice.nodes),
            "deadline": notice.deadline,
            "stage": notice.stage,
            "by": notice.by,
            "moves_to": [as_hostlist(one.nodes) for one in notice.moves_to],
            **_roles_json(notice),
            **_step_json(notice),
        },
    }


def repair_json(repair: Repair) -> dict[str, Any]:
    return {
        "job": repair.job,
        "slice": repair.slice,
        "action": repair.action,
        "nodes": as_hostlist(repair.nodes),
        "evicts": list(repair.evicts),
        "shrinks": list(repair.shrinks),
    } | ({"role": repair.role, "ranks": list(repair.ranks)} if repair.role else {})
