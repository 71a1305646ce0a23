"""Fair shares: tenants are ranked by their past use over their weight, and the least served goes first.

Use counts for half as much after each half-life. Ranks change only when it is *aged*, which takes a tick of the clock.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from rackfit.cluster.state import State
from rackfit.cluster.tenants import UNLISTED, Tenants, lineage

_FORGOTTEN_GPU_S = 1e-3


def next_ageing(state: State) -> float:
    half_life_s = state.settings.half_life_s
    return state.aged_at + min(max(half_life_s / 1000, 1), 300) if half_life_s else math.inf


def aged(state: State) -> dict[str, float]:
    """Each tenant's decayed use as of now. The recent use is taken to have been even."""
    usage = state.usage()
    decay = (state.now - usage.aged_at) / state.settings.half_life_s * math.log(2)
    old_part, recent_part = math.exp(-decay), -math.expm1(-decay) / decay
    used = {
        tenant: usage.decayed_gpu_s.get(tenant, 0) * old_part + usage.recent_gpu_s.get(tenant, 0) * recent_part
        for tenant in sorted({*usage.decayed_gpu_s, *usage.recent_gpu_s})
    }
    return {tenant: gpu_s for tenant, gpu_s in used.items() if gpu_s > _FORGOTTEN_GPU_S}


def with_descendants(tenants: Tenants, own: Mapping[str, float]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for tenant in sorted(own):
        for name, _ in lineage(tenants, tenant):
            totals[name] = totals.get(name, 0) + own[tenant]
    return totals


def ranks(tenants: Tenants, decayed_gpu_s: Mapping[str, float]) -> Counter[str]:
    """0 for those that have used nothing, and higher for the better served.

    Two tenants are compared where their branches part. A parent's own jobs count as one more child, of weight 1.
    """
    totals, parents = with_descendants(tenants, decayed_gpu_s), {tenant.parent for tenant in tenants.values()}

    def served(tenant: str) -> tuple[float, ...]:
        path = [totals.get(name, 0) / its.weight for name, its in lineage(tenants, tenant)][::-1]
        return tuple(filter(None, [*path, decayed_gpu_s.get(tenant, 0) if tenant in parents else 0]))

    paths = {tenant: served(tenant) for tenant in {*tenants, *decayed_gpu_s}}
    rank_of = {path: rank for rank, path in enumerate(sorted({(), *paths.values()}))}
    return Counter({tenant: rank_of[path] for tenant, path in paths.items()})


class Shares:
    """The parts of the cluster that are due by weight, among the tenants that are using it or want to."""

    def __init__(self, tenants: Tenants, active: Collection[str]) -> None:
        self._tenants, self.active = tenants, with_descendants(tenants, dict.fromkeys(active, 1)).keys()
        self._weights = dict[str | None, float]()  # by parent
        for name in sorted(self.active):
            its = tenants.get(name, UNLISTED)
            self._weights[its.parent] = self._weights.get(its.parent, 0) + its.weight
        for parent in self._weights.keys() & active:
            self._weights[parent] += 1  # for its own jobs

    def of(self, tenant: str) -> float:
        """With all under it."""
        parts = (one.weight / self._weights[one.parent] for _, one in lineage(self._tenants, tenant))
        return math.prod(parts) if tenant in self.active else 0.0

    def of_own_jobs(self, tenant: str) -> float:
        return self.of(tenant) / self._weights.get(tenant, 1)
