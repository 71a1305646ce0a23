"""Refusing a request that is too large, before it takes the lock that every other call waits for."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rackfit.cluster import new_input
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.limits import MAX_NODES, MAX_RACK_NODES, MAX_SHARED_EXCLUDE
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.limits import MAX_BATCH


def screen(method: str, request: Any, most_names: int) -> None:
    """`most_names` is the limit on a hostlist about this cluster. A plan is checked whole, on a copy of the state."""
    match method:
        case "Place":
            _screen_jobs([request.job], most_names)
        case "PlaceBatch" | "Plan":
            _screen_jobs(request.jobs, most_names)
        case "ReleaseBatch":
            _check_batch(max(len(request.ids), len(request.generations)))
        case "UpdateJob" if request.exclude:
            with inside(f"job {quote(request.id)}"):
                _count("exclude", request.exclude, most_names)
        case "ListJobs":
            _count("nodes", request.nodes, most_names)
        case "ListNodes":
            _count("names", request.names, most_names)
        case "ReportNodes":
            for field in ("down", "drained", "up"):
                _count(field, getattr(request, field), most_names)
        case "UpdateNodes":
            _count("remove", request.remove, most_names)
            _screen_nodes(request.nodes)


def _check_batch(size: int) -> None:
    if size > MAX_BATCH:
        raise InputError(f"the batch has {size:,} jobs; the limit is {MAX_BATCH:,}")


def _count(field: str, names: Hostlist, limit: int) -> int:
    if not names:
        return 0
    with inside(field):
        return new_input.checked_count(names, limit)


def _screen_jobs(jobs: Sequence[pb.Job], most_names: int) -> None:
    _check_batch(len(jobs))
    excluded, shared = 0, set[tuple[str, ...]]()
    for job in jobs:
        if not job.selector and not job.exclude:
            continue
        with inside(f"job {quote(job.id)}"):
            new_input.check_selector(job.selector)
            if (exclude := tuple(job.exclude)) not in shared:
                excluded += (count := _count("exclude", exclude, most_names))
                if count <= MAX_SHARED_EXCLUDE:
                    shared.add(exclude)
        if excluded > MAX_NODES:
            raise InputError(f"the batch's excludes have over {MAX_NODES:,} names in all. Split the batch.")


def _screen_nodes(entries: Sequence[pb.Nodes]) -> None:
    total, in_rack = 0, Counter[tuple[str, ...]]()
    for i, entry in enumerate(entries):
        with inside(f"nodes[{i}]"):
            new_input.check_node_labels(entry.labels)
            path, count = tuple(entry.path), _count("names", entry.names, MAX_RACK_NODES)
            total += count
            in_rack[path] += count
            if in_rack[path] > MAX_RACK_NODES:
                raise InputError(
                    f"rack {quote('/'.join(path))} has {in_rack[path]:,} nodes; the limit is {MAX_RACK_NODES:,}"
                )
            if total > MAX_NODES:
                raise InputError(f"the cluster has over {MAX_NODES:,} nodes, which is the limit")
