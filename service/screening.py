"""Refusing a request that is too large, before it takes the lock that every other call waits for."""

from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from typing import Any

from rackfit.cluster import checks, new_input
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.limits import (
    MAX_LAYERS,
    MAX_NODES,
    MAX_RACK_NODES,
    MAX_RESOURCES,
    MAX_ROLES,
    MAX_SHARED_EXCLUDE,
    MAX_TENANTS,
)
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.limits import MAX_BATCH, MAX_TYPED_QUOTAS


def screen(method: str, request: Any, most_names: int) -> None:
    """`most_names` is the limit on a hostlist about this cluster. A plan is checked whole, on a copy of the state."""
    match method:
        case "Place":
            _screen_jobs([request.job], most_names)
        case "AmendJob":
            _screen_jobs([request.job], most_names)
            _check_ranks("drop", request.drop)
        case "PlaceBatch" | "Plan":
            _screen_jobs(request.jobs, most_names)
        case "ReleaseBatch":
            _check_batch(max(len(request.ids), len(request.generations)))
        case "UpdateJob" if request.exclude or request.abandon:
            with inside(f"job {quote(request.id)}"):
                _count("exclude", request.exclude, most_names)
                _check_ranks("abandon", request.abandon)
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
        case "CreateReservation":
            with inside(f"reservation {quote(request.reservation.id)}"):
                _count("names", request.reservation.names, most_names)
                new_input.check_selector(request.reservation.shape.selector)
        case "UpdateSettings":
            _screen_settings(request)


def _check_batch(size: int) -> None:
    if size > MAX_BATCH:
        raise InputError(f"the batch has {size:,} jobs; the limit is {MAX_BATCH:,}")


def _count(field: str, names: Hostlist, limit: int) -> int:
    if not names:
        return 0
    with inside(field):
        return new_input.checked_count(names, limit)


def _check_ranks(field: str, by_role: Mapping[str, pb.Ranks]) -> None:
    if len(by_role) > MAX_ROLES or sum(len(listed.ranks) for listed in by_role.values()) > MAX_NODES:
        raise InputError(f"{field} may name up to {MAX_ROLES} roles, and {MAX_NODES:,} ranks in all")


def _check_resources(field: str, resources: Sized) -> None:
    if len(resources) > MAX_RESOURCES:
        raise InputError(f"{field} names {len(resources):,} resources; the limit is {MAX_RESOURCES}")


def _screen_jobs(jobs: Sequence[pb.Job], most_names: int) -> None:
    _check_batch(len(jobs))
    excluded, shared = 0, set[tuple[str, ...]]()
    for job in jobs:
        if not (job.selector or job.exclude or job.resources or job.roles):
            continue
        with inside(f"job {quote(job.id)}"):
            if len(job.roles) > MAX_ROLES:
                raise InputError(f"roles must list 1 to {MAX_ROLES}, not {len(job.roles):,}")
            excluded += _screen_needs(job, most_names, shared)
            for i, role in enumerate(job.roles):
                with inside(f"role {quote(role.name)}" if role.name else f"roles[{i}]"):
                    if len(role.layers) > MAX_LAYERS:
                        raise InputError(f"layers must list 0 to {MAX_LAYERS}, not {len(role.layers):,}")
                    excluded += _screen_needs(role, most_names, shared)
        if excluded > MAX_NODES:
            advice = "Split the batch." if len(jobs) > 1 else "Give what the roles share as the job's exclude."
            raise InputError(f"the call's excludes have over {MAX_NODES:,} names in all. {advice}")


def _screen_needs(asker: pb.Job | pb.Role, most_names: int, shared: set[tuple[str, ...]]) -> int:
    """Returns how many names its exclude adds to the call's. `shared` gathers the short ones, which count once."""
    new_input.check_selector(asker.selector)
    _check_resources("resources", asker.resources)
    if (exclude := tuple(asker.exclude)) in shared:
        return 0
    if (count := _count("exclude", exclude, most_names)) <= MAX_SHARED_EXCLUDE:
        shared.add(exclude)
    return count


def _screen_settings(request: pb.UpdateSettingsRequest) -> None:
    for field, names in (("tenants", request.tenants), ("remove_tenants", request.remove_tenants)):
        if len(names) > MAX_TENANTS:
            raise InputError(f"{field}: there are {len(names):,}, and the limit is {MAX_TENANTS:,}")
    if (quotas := sum(len(tenant.quota_gpus_by_type) for tenant in request.tenants.values())) > MAX_TYPED_QUOTAS:
        raise InputError(f"tenants: there are {quotas:,} quotas by GPU type; the limit is {MAX_TYPED_QUOTAS:,} a call")
    for name, tenant in request.tenants.items():
        with inside(f"tenant {quote(name)}"):
            new_input.check_key("tenants", checks.name("its name", name))
            for gpu_type in tenant.quota_gpus_by_type:
                new_input.check_key("quota_gpus", gpu_type)


def _screen_nodes(entries: Sequence[pb.Nodes]) -> None:
    total, in_rack = 0, Counter[tuple[str, ...]]()
    for i, entry in enumerate(entries):
        with inside(f"nodes[{i}]"):
            new_input.check_node_labels(entry.labels)
            _check_resources("resources", entry.resources)
            _check_resources("used", entry.used)
            path, count = tuple(entry.path), _count("names", entry.names, MAX_RACK_NODES)
            total += count
            in_rack[path] += count
            if in_rack[path] > MAX_RACK_NODES:
                raise InputError(
                    f"rack {quote('/'.join(path))} has {in_rack[path]:,} nodes; the limit is {MAX_RACK_NODES:,}"
                )
            if total > MAX_NODES:
                raise InputError(f"the cluster has over {MAX_NODES:,} nodes, which is the limit")
