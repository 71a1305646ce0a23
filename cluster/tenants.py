"""Tenants as an operator describes them: a tree, with what each is guaranteed and what it may not pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_JOBS, MAX_NODES, MAX_TENANT_DEPTH, MAX_TENANTS

Quota = int | Mapping[str, int]  # GPUs of any type, or by type

_MOST_GPUS = MAX_NODES * MAX_GPUS_PER_NODE


@dataclass(frozen=True, kw_only=True)
class Tenant:
    """Its quota and limit are for its own jobs and those of all tenants under it, together."""

    parent: str | None = None
    quota_gpus: Quota | None = None
    limit_gpus: int | None = None
    weight: float = 1.0  # of its fair share, among the tenants of its parent
    # These bind only a server's submitters. None: as the parent's.
    max_queued: int | None = None
    max_grace_s: float | None = None
    max_restart_s: float | None = None


Tenants = Mapping[str, Tenant]
UNLISTED = Tenant()


def lineage(tenants: Tenants, name: str) -> Iterator[tuple[str, Tenant]]:
    """The tenant, its parent, and so on to the top."""
    parent: str | None = name
    while parent is not None:
        tenant = tenants.get(parent, UNLISTED)
        yield parent, tenant
        parent = tenant.parent


def total(quota: Quota) -> int:
    return quota if isinstance(quota, int) else sum(quota.values())


def heirs_of(tenants: Tenants) -> dict[str, dict[str, Quota]]:
    """By tenant that has a quota: the nearest tenants under it that have one too, with theirs."""
    heirs: dict[str, dict[str, Quota]] = defaultdict(dict)
    for name, tenant in tenants.items():
        if tenant.quota_gpus is not None:
            above = tenant.parent
            while above is not None and tenants[above].quota_gpus is None:
                above = tenants[above].parent
            if above is not None:
                heirs[above][name] = tenant.quota_gpus
    return heirs


def checked_tenant(fields: Mapping[str, Any]) -> Tenant:
    tenant = Tenant(**fields)
    if isinstance(quota := tenant.quota_gpus, Mapping):
        with inside("quota_gpus", "quota_gpus"):
            for gpu_type, gpus in quota.items():
                checks.whole(checks.name("a GPU type", gpu_type), gpus, 0, _MOST_GPUS)
    elif quota is not None:
        checks.whole("quota_gpus", quota, 0, _MOST_GPUS)
    if tenant.limit_gpus is not None:
        checks.whole("limit_gpus", tenant.limit_gpus, 0, _MOST_GPUS)
        if quota is not None and tenant.limit_gpus < total(quota):
            raise InputError(f"limit_gpus {tenant.limit_gpus:,} is under its quota of {total(quota):,}", "limit_gpus")
    if not 1e-6 <= tenant.weight <= 1e9:
        raise InputError(f"weight must be from 0.000001 to 1,000,000,000, not {quote(tenant.weight)}", "weight")
    if tenant.max_queued is not None:
        checks.whole("max_queued", tenant.max_queued, 0, MAX_JOBS)
    for field in fields.keys() & {"max_grace_s", "max_restart_s"}:
        checks.seconds(field, fields[field])
    return tenant


def check_tree(tenants: Tenants, before: Tenants | None = None) -> None:
    """If the tenants differ from sound ones `before` only in their figures, only the quotas concerned are added up."""
    if len(tenants) > MAX_TENANTS:
        raise InputError(f"tenants: there are {len(tenants):,}, and the limit is {MAX_TENANTS:,}", "tenants")
    before = before if before and before.keys() <= tenants.keys() else {}
    changed = [name for name, tenant in tenants.items() if tenant is not before.get(name)]
    has_moved = any(name in before and before[name].parent != tenants[name].parent for name in changed)
    for name in tenants if has_moved else changed:
        if tenants[name].parent is not None and (problem := _problem_with_parents(tenants, name)):
            raise InputError(f"tenant {quote(name)}: {problem}", "tenants", name, "parent")
    concerned = tenants.keys() if has_moved else {above for name in changed for above, _ in lineage(tenants, name)}
    for name, heirs in heirs_of(tenants).items():
        if name in concerned and (problem := _problem_with_heirs(tenants[name].quota_gpus or 0, heirs)):
            raise InputError(f"tenant {quote(name)}: {problem}", "tenants", name, "quota_gpus")


def _problem_with_parents(tenants: Tenants, name: str) -> str:
    path: list[str] = []
    for one, _ in lineage(tenants, name):
        if one not in tenants:
            return f"parent: there is no tenant {quote(one)}. {suggest(one, tenants)}"
        if one in path:
            return f"its parents go round in a cycle: {' > '.join(map(quote, [*path[path.index(one) :], one]))}"
        if len(path) == MAX_TENANT_DEPTH:
            return f"tenants may be at most {MAX_TENANT_DEPTH} deep"
        path.append(one)
    return ""


def _problem_with_heirs(quota: Quota, heirs: Mapping[str, Quota]) -> str:
    if isinstance(quota, int):
        promised = sum(map(total, heirs.values()))
        excess = f"the tenants under it are guaranteed {promised:,} GPUs, which is more than its own {quota:,}"
        return excess if promised > quota else ""
    by_type = Counter[str]()
    for name, theirs in heirs.items():
        if isinstance(theirs, int):
            return f"its quota is by GPU type, so that of {quote(name)}, which is under it, must be too"
        by_type.update(theirs)
    for gpu_type, gpus in by_type.items():
        if gpus > (own := quota.get(gpu_type, 0)):
            return f"the tenants under it are guaranteed {gpus:,} of {gpu_type}, which is more than its own {own:,}"
    return ""
