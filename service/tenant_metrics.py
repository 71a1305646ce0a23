"""The metrics by tenant. Jobs may name any tenant, so only so many get series of their own."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rackfit.cluster import Cluster
from rackfit.cluster.tenants import Tenants, lineage, total
from rackfit.engine import TenantState
from rackfit.engine.sharing.listing import tenant_states
from rackfit.engine.tallies import Tally

MOST_TENANTS = 2000

# By field of TenantState: the metric's name after rackfit_tenant_, and its help.
_GAUGES = {
    "gpus": ("gpus", "That its jobs are charged for."),
    "quota_gpus": ("quota_gpus", "That it is guaranteed, of all types."),
    "limit_gpus": ("limit_gpus", "That it may not pass."),
    "share": ("share_ratio", "Of the cluster, by its weight."),
    "used_share": ("used_share_ratio", "Of all decayed use, or of the GPUs in use."),
    "running_jobs": ("running_jobs", "Jobs that hold nodes."),
    "queued_jobs": ("queued_jobs", "Jobs in the queue."),
    "longest_wait_s": ("longest_wait_seconds", "Since its oldest queued job was submitted."),
}
_COUNTERS = {
    "starts": ("starts", "Starts of its jobs."),
    "waited_s": ("waited_seconds", "Before those starts."),
    "preemptions": ("preemptions", "Notices to make way for another job or a reservation."),
}


def tenant_metrics(cluster: Cluster, tallies: Mapping[str, Tally]) -> Iterator[Metric]:
    tenants = tenant_states(cluster, tallies)
    shown = sorted(tenants, key=lambda tenant: _precedence(cluster.settings.tenants, tenant))[:MOST_TENANTS]
    yield GaugeMetricFamily("rackfit_tenants_left_out", "Tenants that have no series.", len(tenants) - len(shown))
    for kind, metrics in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
        for field, (name, words) in metrics.items():
            family = kind(f"rackfit_tenant_{name}", words, labels=["tenant", "parent"])
            for tenant in shown:
                if (value := getattr(tenant, field)) is not None:
                    family.add_metric(
                        [tenant.name, tenant.parent or ""], total(value) if type(value) is dict else value
                    )
            yield family


def _precedence(listed: Tenants, tenant: TenantState) -> tuple[bool, int, str]:
    """Those in the settings first, from the top down. It does not depend on use, so that series don't come and go."""
    return tenant.name not in listed, len(list(lineage(listed, tenant.name))), tenant.name
