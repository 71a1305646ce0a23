"""What tenants' quotas and limits, and jobs' priorities, forbid a plan."""

from collections import Counter
from collections.abc import Mapping

from rackfit.cluster.errors import quote
from rackfit.cluster.job import Spec
from rackfit.cluster.state import State
from rackfit.cluster.tenants import lineage, total


def least_gpus(state: State, spec: Spec) -> int:
    """That a job which has no nodes could start with."""
    if spec.roles:
        return sum(role.min_pods * role.gpus for role in spec.roles)
    sizes = state.specs.node_sizes(spec.gpu_type, spec.selector)
    return spec.min_nodes * (spec.gpus_per_node or spec.node_gpus or min(sizes, default=0))


def _used_gpus(state: State, *, with_borrowers: bool) -> Counter[str]:
    """By tenant, with those of the tenants under it."""
    own, used = Counter[str](), Counter[str]()
    for record in state.jobs.values() if state.settings.tenants else ():
        if record.held and (with_borrowers or not record.spec.borrow):
            own[record.spec.tenant] += state.held_gpus(record)
    for tenant, gpus in own.items():
        used.update({name: gpus for name, _ in lineage(state.settings.tenants, tenant)})
    return used


def over_limits(state: State, newcomers: Mapping[str, Spec]) -> dict[str, str]:
    """Those that would not start however much room they had, each with the cause."""
    used, refused = _used_gpus(state, with_borrowers=True) if newcomers else Counter[str](), {}
    for job_id, spec in newcomers.items():
        gpus, above = least_gpus(state, spec), dict(lineage(state.settings.tenants, spec.tenant))
        for name, tenant in above.items():
            if tenant.limit_gpus is not None and used[name] + gpus > tenant.limit_gpus:
                refused[job_id] = f"would take tenant {quote(name)} past its limit of {tenant.limit_gpus:,} GPUs"
        if job_id not in refused:
            used.update(dict.fromkeys(above, gpus))
    return refused


def kept_whole(state: State, newcomers: Mapping[str, Spec]) -> set[str]:
    """The elastic jobs that no plan shrinks: those within their tenant's quota, or that outrank a newcomer."""
    elastic = [record for record in state.jobs.values() if record.spec.elastic and record.held]
    used = _used_gpus(state, with_borrowers=False) if elastic else Counter[str]()
    lowest = min((spec.priority for spec in newcomers.values()), default=None)

    def is_within_quota(spec: Spec) -> bool:
        quotas = ((name, tenant.quota_gpus) for name, tenant in lineage(state.settings.tenants, spec.tenant))
        return any(quota is not None and used[name] <= total(quota) for name, quota in quotas)

    return {r.id for r in elastic if (lowest is not None and r.spec.priority > lowest) or is_within_quota(r.spec)}
