"""Events as JSON's values, and back.

A batch is what the engine applied in one go: events of one kind and instant. A node's place holds only in the topology
of its day, so a change of nodes is stored with the racks as they were too, and can be read in both directions.
So is a change of settings, which holds only the tenants that differ: there may be thousands, and a call changes one.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from rackfit.cluster.formats.plan_file import applying_entry, applying_of, score_entry, score_of
from rackfit.cluster.formats.schema import ApplyingEntry, validated
from rackfit.cluster.plan import Applying
from rackfit.cluster.settings import Settings
from rackfit.cluster.topology import RackChange, Topology
from rackfit.engine.events import (
    Change,
    HealthChanged,
    JobChanged,
    Mended,
    NodesChanged,
    PlanChanged,
    PoolsSized,
    ReservationChanged,
    RoomGathered,
    SettingsChanged,
    StandbysChanged,
    UsageAged,
)
from rackfit.service.journal import pods, values

T = TypeVar("T")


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


def of_batch(batch: Sequence[Change], topology: Topology, settings: Settings | None = None) -> Any:
    """[first revision, time, kind, what the kind needs...].

    `topology` and `settings` are those until this batch. If `settings` are given, the reader needs them too.
    """
    event = batch[0]
    head = (event.revision, event.at)
    if type(event) is JobChanged:
        events = cast("list[JobChanged]", batch)
        if not event.mended:
            return *head, "jobs", event.kind, [values.of_record(topology, one.record) for one in events], None
        slices = [_of_mended(topology, one.mended) for one in events if one.mended]
        return *head, "repairs", values.of_record(topology, event.record), slices
    if type(event) is HealthChanged:
        return *head, "health", values.of_nodes(topology, event.nodes), event.health, values.of_flaps(event.flaps)
    if type(event) is NodesChanged:
        old, new = (list(map(values.of_rack, racks)) for racks in event.change)
        return *head, "racks", event.names, (topology.levels, old), (event.topology.levels, new)
    if type(event) is RoomGathered:
        return *head, "gathering", values.of_gathering(topology, event.gathering)
    if type(event) is PoolsSized:
        return *head, "pools", values.of_pools(event.wanted), event.planned
    if type(event) is StandbysChanged:
        return *head, "standbys", values.of_standbys(topology, event.standbys), event.held
    if type(event) is SettingsChanged:
        if settings and (difference := _of_difference(settings, event.settings)):
            return *head, "settings_differ", *difference
        return *head, "settings", values.of_settings(event.settings), settings and values.of_settings(settings)
    if type(event) is ReservationChanged:
        reservations = [values.of_reservation(one.reservation) for one in cast("list[ReservationChanged]", batch)]
        return *head, "reservations", event.kind, reservations
    if type(event) is UsageAged:
        return *head, "usage", event.decayed_gpu_s
    assert type(event) is PlanChanged
    more = {"place": event.place, "ending": event.ending, "opened": event.opened, "score": score_entry(event.score)}
    more = {name: value for name, value in more.items() if value != PlanChanged._field_defaults[name]}
    return *head, "plan", event.kind, event.detail, of_applying(event.applying), event.job, event.cost, more


def batch(value: Any, topology: Topology, settings: Settings | None = None) -> Sequence[Change]:
    """`topology` and `settings` are those until this batch."""
    revision, at, kind, *rest = value
    match kind, *rest:
        case "jobs", job_kind, records, one:  # only version 1 has a repair here
            mended = one and _mended(topology, one)
            return [
                JobChanged(number, at, job_kind, values.record(topology, record), topology, mended)
                for number, record in enumerate(records, revision)
            ]
        case "repairs", record, slices:
            record = values.record(topology, record)
            return [
                JobChanged(number, at, "repaired", record, topology, _mended(topology, one))
                for number, one in enumerate(slices, revision)
            ]
        case "health", nodes, health, flaps:
            nodes, health = values.nodes(topology, nodes), np.array(health, np.uint8)
            return [HealthChanged(revision, at, nodes, health, values.flaps(flaps), topology)]
        case "racks" | "nodes", names, old, new:  # "nodes" is of version 1
            change = _change(old, new)
            return [
                NodesChanged(revision, at, _changed(topology, new[0], change), tuple(names), change, kind == "nodes")
            ]
        case "gathering", gathering:
            return [RoomGathered(revision, at, values.gathering(topology, gathering))]
        case "pools", wanted, planned:
            return [PoolsSized(revision, at, values.pools(wanted), planned)]
        case "standbys", standbys, held:
            return [StandbysChanged(revision, at, values.standbys(topology, standbys), held, topology)]
        case "settings", new, *_:
            return [SettingsChanged(revision, at, values.settings(new))]
        case "settings_differ", new, old:
            assert settings
            return [SettingsChanged(revision, at, _with_difference(settings, new, old))]
        case "reservations", reservation_kind, reservations:
            return [
                ReservationChanged(number, at, reservation_kind, values.reservation(one))
                for number, one in enumerate(reservations, revision)
            ]
        case "usage", decayed_gpu_s:
            return [UsageAged(revision, at, decayed_gpu_s)]
        case "plan", plan_kind, detail, plan, job, cost, *rest:  # there is no more before version 3
            more = rest[0] if rest else {}
            opened = tuple((tuple(path), slots) for path, slots in more.get("opened", ()))
            more |= {"opened": opened, "score": score_of(more.get("score"))}
            return [PlanChanged(revision, at, plan_kind, detail, applying(plan), job, cost, **more)]
    raise ValueError(f"event {revision} is of an unknown kind")


def batches_backwards(
    latest_first: Iterable[Any], topology: Topology, settings: Settings
) -> Iterator[Sequence[Change]]:
    """`topology` and `settings` are those after the latest."""
    for value in latest_first:
        revision, at, kind, *rest = value
        if kind in ("racks", "nodes"):
            names, old, new = rest
            yield [NodesChanged(revision, at, topology, tuple(names), _change(old, new))]
            topology = _changed(topology, old[0], _change(new, old))
        elif kind == "settings_differ":
            yield [SettingsChanged(revision, at, settings)]
            new, old = rest
            settings = _with_difference(settings, old, new)
        else:
            yield batch(value, topology)
            if kind == "settings" and rest[1:]:  # Before version 3 the old ones were neither stored nor needed.
                settings = values.settings(rest[1])


def _of_difference(old: Settings, new: Settings) -> tuple[Any, Any] | None:
    """The new and the old, with only the tenants and notes that differ. None if that would lose the tenants' order."""
    before, after = old.tenants, new.tenants
    if [name for name in {**before, **after} if name in after] != list(after):
        return None
    return _of_unlike(new, old), _of_unlike(old, new)


def _of_unlike(one: Settings, other: Settings) -> Any:
    tenants, notes = _unlike(one.tenants, other.tenants), _unlike(one.file_said, other.file_said)
    return values.of_settings(dataclasses.replace(one, tenants=tenants, file_said=notes))


def _unlike(one: Mapping[str, T], other: Mapping[str, T]) -> dict[str, T]:
    return {key: its for key, its in one.items() if its is not other.get(key) and its != other.get(key)}


def _with_difference(settings: Settings, coming: Any, going: Any) -> Settings:
    new = values.settings(coming)
    return dataclasses.replace(
        new,
        tenants=_exchanged(settings.tenants, new.tenants, going["tenants"]),
        file_said=_exchanged(settings.file_said, new.file_said, going["file_said"]),
    )


def _exchanged(old: Mapping[str, T], coming: Mapping[str, T], going: Iterable[str]) -> dict[str, T]:
    new = {**old, **coming}
    for key in set(going).difference(coming):
        del new[key]
    return new


def _of_mended(topology: Topology, one: Mended) -> Any:
    if not one.role:
        return one.slice, one.action, values.of_nodes(topology, one.nodes), one.evicts, one.shrinks, one.gpus
    arrays = {"nodes": topology.places(one.nodes), "gpus": one.gpus, "ranks": np.array(one.ranks, np.int64)}
    return one._asdict() | {name: pods.of_array(array) for name, array in arrays.items() if array is not None}


def _mended(topology: Topology, value: Any) -> Mended:
    if type(value) is dict:
        return Mended(**value)._replace(
            nodes=topology.nodes_at(pods.array(value["nodes"])),
            evicts=tuple(value["evicts"]),
            shrinks=tuple(value["shrinks"]),
            gpus=None if value["gpus"] is None else pods.array(value["gpus"]),
            ranks=tuple(pods.array(value["ranks"]).tolist()),
        )
    index, action, nodes, evicts, shrinks, gpus = value
    return Mended(index, action, values.nodes(topology, nodes), tuple(evicts), tuple(shrinks), values.gpus(gpus))


def _change(old: Any, new: Any) -> RackChange:
    return RackChange(list(map(values.rack, old[1])), list(map(values.rack, new[1])))


def _changed(topology: Topology, levels: Sequence[str], change: RackChange) -> Topology:
    """The levels change only while the cluster is empty."""
    return topology.changed(change) if tuple(levels) == topology.levels else Topology(levels, change.new)
