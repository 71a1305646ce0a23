"""Prometheus metrics. Calls and events are counted as they pass; the rest is read from the state at each scrape."""

import collections
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric

from rackfit.cluster import Cluster, Plan
from rackfit.cluster.plan import StepEnding
from rackfit.cluster.settings import REMEDIES
from rackfit.cluster.summary import RoomFigures, room_figures
from rackfit.engine import Engine
from rackfit.engine.events import Change, JobChanged, PlanChanged
from rackfit.engine.tallies import Tally
from rackfit.service.keeper import Keeper, Term
from rackfit.service.refusals import RefusedError
from rackfit.service.tenant_metrics import tenant_metrics

_BUCKETS_S = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_STATUSES = ("queued", "preempting", "placed", "degraded", "vacating")


class Metrics:
    def __init__(self, keeper: Keeper) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._keeper = keeper
        self.registry = registry = CollectorRegistry()
        self.call_seconds = Histogram(
            "rackfit_call_seconds",
            "From a call's start to its reply.",
            ["method"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self.refusals = Counter("rackfit_refusals", "Calls that failed.", ["method", "code"], registry=registry)
        self.watchers = Gauge("rackfit_watchers", "Open watches.", registry=registry)
        self.reload_failed = Gauge(
            "rackfit_reload_failed", "1 if these files were refused when last read.", ["files"], registry=registry
        )
        self._repairs = Counter("rackfit_repairs", "Damaged slices, by remedy.", ["remedy"], registry=registry)
        self._steps = Counter("rackfit_plan_steps", "Steps of plans, by how they ended.", ["ending"], registry=registry)
        self._gap = Gauge(
            "rackfit_planner_gap_ratio", "The last plan's cost over its bound, less 1.", registry=registry
        )
        self._gap.set(float("nan"))
        for remedy in (*REMEDIES, "degraded"):
            self._repairs.labels(remedy)
        for ending in get_args(StepEnding):
            self._steps.labels(ending)
        ProcessCollector(registry=registry)
        registry.register(self)
        keeper.listeners.append(self._follow)

    def _follow(self, term: Term | None) -> None:
        if term and self._count not in term.history.listeners:
            term.history.listeners.append(self._count)

    def _count(self, events: Sequence[Change]) -> None:
        for event in events:
            if type(event) is JobChanged and event.remedy:
                self._repairs.labels(event.remedy).inc()
            elif type(event) is PlanChanged and event.kind == "step_ended":
                self._steps.labels(event.ending).inc()

    def planned(self, plan: Plan) -> None:
        if plan.bound is not None and (plan.bound or not plan.cost + plan.held_cost):
            self._gap.set(max(0.0, (plan.cost + plan.held_cost) / plan.bound - 1) if plan.bound else 0)

    def collect(self) -> Iterator[Metric]:
        writable = False
        with suppress(RefusedError):
            room, cluster, tallies = self._keeper.run(_figures)
            writable = not self._keeper.term.fault
            yield GaugeMetricFamily("rackfit_revision", "The latest event.", cluster.revision)
            yield from _of_room(room)
            statuses = collections.Counter[str](record.status for record in cluster.records)
            yield _family("rackfit_jobs", "Known jobs.", "status", {name: statuses[name] for name in _STATUSES})
            plan = cluster.applying
            left = len(plan.pending) + len(plan.moving) if plan else 0
            yield GaugeMetricFamily("rackfit_plan_steps_left", "Of the plan under way.", left)
            yield from tenant_metrics(cluster, tallies)
        yield GaugeMetricFamily("rackfit_leader", "1 if this server takes changes.", writable)


def _figures(engine: Engine) -> tuple[RoomFigures, Cluster, dict[str, Tally]]:
    return room_figures(engine.view.state), engine.snapshot(), dict(engine.view.tallies.by_tenant)


def _of_room(room: RoomFigures) -> Iterator[Metric]:
    yield _family("rackfit_nodes", "Nodes, by what they are doing.", "state", room.nodes)
    yield GaugeMetricFamily("rackfit_slots", "Room for slices of the cluster's size.", room.slots)
    yield GaugeMetricFamily("rackfit_fragmentation_ratio", "The share of free nodes in no slot.", room.fragmentation)
    spares = {"held": room.nodes["spare"] + room.nodes["standby"], "lent": room.lent}
    yield _family("rackfit_spare_nodes", "Spares and standbys: idle, or lent to borrowers.", "use", spares)


def _family(name: str, words: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(name, words, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
