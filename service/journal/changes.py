"""Events as JSON's values, and back.

A batch is what the engine applied in one go: events of one kind and instant. Node numbers hold only in the topology of
their day, so a change of nodes is stored with the racks as they were too, and can be read in both directions.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from rackfit.cluster.formats.plan_file import applying_entry, applying_of
from rackfit.cluster.formats.schema import ApplyingEntry, validated
from rackfit.cluster.plan import Applying
from rackfit.cluster.topology import Topology
from rackfit.engine.events import (
    Change,
    HealthChanged,
    JobChanged,
    Mended,
    NodesChanged,
    PlanChanged,
    PoolsSized,
    RoomGathered,
    SettingsChanged,
    StandbysChanged,
)
from rackfit.service.journal import values


def of_applying(applying: Applying | None) -> Any:
    return applying and applying_entry(applying)


def applying(value: Any) -> Applying | None:
    if value is None:
        return None
    for step in (*value["pending"], *value["moving"]):
        # Version 1 may hold a cost that no snapshot can. Nothing is decided by it: the engine prices each move itself.
        if not math.isfinite(step["cost"]):
            step["cost"] = 0.0
    return applying_of(validated(ApplyingEntry, value))


def of_batch(batch: Sequence[Change], before: Topology) -> Any:
    """[first revision, time, kind, what the kind needs...]. `before` is the topology until this batch."""
    event = batch[0]
    head = (event.revision, event.at)
    if type(event) is JobChanged:
        m = event.mended
        mended = m and (m.slice, m.action, values.of_nodes(m.nodes), m.evicts, m.shrinks, m.gpus)
        return (
            *head,
            "jobs",
            event.kind,
            [values.of_record(one.record) for one in cast("list[JobChanged]", batch)],
            mended,
        )
    if type(event) is HealthChanged:
        return *head, "health", values.of_nodes(event.nodes), event.health, values.of_flaps(event.flaps)
    if type(event) is NodesChanged:
        return *head, "nodes", event.names, _racks_beyond(before, event.topology), _racks_beyond(event.topology, before)
    if type(event) is RoomGathered:
        return *head, "gathering", values.of_gathering(event.gathering)
    if type(event) is PoolsSized:
        return *head, "pools", values.of_pools(event.wanted), event.planned
    if type(event) is StandbysChanged:
        return *head, "standbys", values.of_standbys(event.standbys), event.held
    if type(event) is SettingsChanged:
        return *head, "settings", values.of_settings(event.settings)
    assert type(event) is PlanChanged
    return *head, "plan", event.kind, event.detail, of_applying(event.applying), event.job, event.cost


def batch(value: Any, topology: Topology) -> Sequence[Change]:
    """`topology` is the one until this batch."""
    revision, at, kind, *rest = value
    match kind, *rest:
        case "jobs", job_kind, records, m:
            mended = m and Mended(m[0], m[1], values.nodes(m[2]), tuple(m[3]), tuple(m[4]), values.gpus(m[5]))
            numbered = enumerate(map(values.record, records), revision)
            return [JobChanged(number, at, job_kind, record, topology, mended) for number, record in numbered]
        case "health", nodes, health, flaps:
            health = np.array(health, np.uint8)
            return [HealthChanged(revision, at, values.nodes(nodes), health, values.flaps(flaps), topology)]
        case "nodes", names, old, new:
            return [NodesChanged(revision, at, _swapped(topology, old, new), tuple(names))]
        case "gathering", gathering:
            return [RoomGathered(revision, at, values.gathering(gathering))]
        case "pools", wanted, planned:
            return [PoolsSized(revision, at, values.pools(wanted), planned)]
        case "standbys", standbys, held:
            return [StandbysChanged(revision, at, values.standbys(standbys), held, topology)]
        case "settings", settings:
            return [SettingsChanged(revision, at, values.settings(settings))]
        case "plan", plan_kind, detail, plan, job, cost:
            return [PlanChanged(revision, at, plan_kind, detail, applying(plan), job, cost)]
    raise ValueError(f"event {revision} is of an unknown kind")


def batches_backwards(latest_first: Iterable[Any], topology: Topology) -> Iterator[Sequence[Change]]:
    """`topology` is the one after the latest."""
    for value in latest_first:
        revision, at, kind, *rest = value
        if kind == "nodes":
            names, old, new = rest
            yield [NodesChanged(revision, at, topology, tuple(names))]
            topology = _swapped(topology, new, old)
        else:
            yield batch(value, topology)


def _racks_beyond(topology: Topology, other: Topology) -> Any:
    shared = set(map(id, other.racks))
    return topology.levels, [values.of_rack(rack) for rack in topology.racks if id(rack) not in shared]


def _swapped(topology: Topology, out: Any, into: Any) -> Topology:
    gone, (levels, racks) = {tuple(rack[0]) for rack in out[1]}, into
    return Topology(levels, [*(rack for rack in topology.racks if rack.path not in gone), *map(values.rack, racks)])
