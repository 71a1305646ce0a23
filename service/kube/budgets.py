"""Disruption budgets, reckoned for a whole gang. The API server judges one pod at a time, and would stop halfway."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from rackfit.service.kube.pod import Pod
from rackfit.service.kube.selectors import selects

BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


class Budget(NamedTuple):
    namespace: str
    name: str
    selector: Any
    allowed: int  # disruptions
    spares_unready: bool  # a pod that is not ready may go without using any up


def slim_budget(item: Any) -> Budget:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
    is_current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    is_met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return Budget(
        namespace=metadata["namespace"],
        name=metadata["name"],
        selector=spec.get("selector"),
        allowed=status.get("disruptionsAllowed", 0) if is_current else 0,
        spares_unready=is_met or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


def objection(budgets: Collection[Budget], pods: Iterable[Pod]) -> str:
    """Why these pods can't all be evicted, or "". The budgets are those of their namespace."""
    needed, allowed = Counter[str](), {budget.name: budget.allowed for budget in budgets}
    for pod in pods:
        if pod.is_pending or pod.terminating:
            continue
        covering = [budget for budget in budgets if selects(budget.selector, pod.labels)]
        if len(covering) > 1:
            return (
                f"Kubernetes evicts no pod that has two disruption budgets: {covering[0].name} and {covering[1].name}"
            )
        needed.update(budget.name for budget in covering if pod.is_ready or not budget.spares_unready)
    for name, count in needed.items():
        if count > allowed[name]:
            return f"the disruption budget {name} allows {max(allowed[name], 0):,} of the {count:,} evictions"
    return ""
