"""What each tenant has, waits for and is due."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from rackfit.cluster.state import Cluster
from rackfit.cluster.tenants import UNLISTED, Quota, lineage
from rackfit.engine.sharing.fair_share import Shares, with_descendants
from rackfit.engine.tallies import Tally


@dataclass(kw_only=True)
class TenantState:
    """The figures include the tenants under it."""

    name: str
    parent: str | None = None
    quota_gpus: Quota | None = None
    limit_gpus: int | None = None
    weight: float = 1.0
    gpus: int = 0  # that its jobs are charged for now
    running_jobs: int = 0
    queued_jobs: int = 0
    longest_wait_s: float = 0.0  # since the oldest of those was submitted
    share: float = 0.0  # of the cluster, by its weight among the tenants that have jobs or past use
    used_share: float = 0.0  # of all decayed use; or without fair shares, of the GPUs in use now
    lent_gpu_hours: float = 0.0
    # These count from when the engine started, or the server took the lead.
    starts: int = 0  # a job that is evicted starts again
    waited_s: float = 0.0  # before those starts, in all
    preemptions: int = 0  # notices to make way for another job or a reservation


def tenant_states(cluster: Cluster, tallies: Mapping[str, Tally]) -> list[TenantState]:
    """Each parent comes just before the tenants under it."""
    tenants, topology = cluster.settings.tenants, cluster.topology
    gpus, running, queued, oldest = Counter[str](), Counter[str](), Counter[str](), dict[str, float]()
    for record in cluster.records:
        tenant, held = record.spec.tenant, record.held
        if held:
            gpus[tenant] += held.shut_gpus(topology) if record.spec.exclusive else held.gpu_count(topology)
            running[tenant] += 1
        elif not record.handover:
            queued[tenant] += 1
            oldest[tenant] = min(oldest.get(tenant, math.inf), record.submitted_at)
    own_use = cluster.usage.decayed_gpu_s or gpus
    use, all_use = with_descendants(tenants, own_use), sum(own_use.values()) or 1
    shares = Shares(tenants, {*own_use, *running, *queued})
    states = {}
    for name in {*tenants, *shares.active, *cluster.lent_gpu_s, *tallies}:
        its = tenants.get(name, UNLISTED)
        states[name] = TenantState(
            name=name,
            parent=its.parent,
            quota_gpus=dict(its.quota_gpus) if isinstance(its.quota_gpus, dict) else its.quota_gpus,
            limit_gpus=its.limit_gpus,
            weight=its.weight,
            share=shares.of(name),
            used_share=use.get(name, 0) / all_use,
        )
    for tenant in states:
        tally = tallies.get(tenant, Tally())
        for state in (states[name] for name, _ in lineage(tenants, tenant)):
            state.gpus += gpus[tenant]
            state.running_jobs += running[tenant]
            state.queued_jobs += queued[tenant]
            state.longest_wait_s = max(state.longest_wait_s, cluster.now - oldest.get(tenant, cluster.now))
            state.lent_gpu_hours += cluster.lent_gpu_s.get(tenant, 0) / 3600
            state.starts += tally.starts
            state.waited_s += tally.waited_s
            state.preemptions += tally.preemptions
    return sorted(states.values(), key=lambda state: [name for name, _ in lineage(tenants, state.name)][::-1])
