"""The settings in a snapshot, and changes to them in the same words."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.schema import SettingsChange, Snapshot, SparesEntry, validated
from rackfit.cluster.job import Specs
from rackfit.cluster.limits import MAX_NODES, MAX_RACK_NODES
from rackfit.cluster.settings import (
    DEFAULT_BORROWER_WORTH,
    DEFAULT_DOWN_FRACTION,
    DEFAULT_TARGET,
    REMEDIES,
    Planning,
    Settings,
    Spares,
    Timing,
    checked_planning,
    default_slice,
)
from rackfit.cluster.tenants import Tenant, check_tree, checked_tenant
from rackfit.cluster.topology import Topology


def read_settings(snapshot: Snapshot, topology: Topology, gpus: int, spares: Spares | None) -> Settings:
    """`spares` overrides the snapshot's policy."""
    own = _spares(snapshot["spares"], topology) if "spares" in snapshot else Spares()
    spares = own if spares is None else spares
    widest = int(topology.count_by_rack(topology.gpus > 0).max(initial=0))
    settings = Settings(
        gpus_per_node=gpus,
        slice=checks.whole("slice", snapshot.get("slice", default_slice(widest, spares)), 1, MAX_NODES),
        spares=spares,
        timing=_timing(Timing(), snapshot.get("timing", {})),
        planning=_planning(Planning(), snapshot.get("planning", {})),
        defaults=snapshot.get("defaults", {}),
        tenants=_tenants({}, snapshot.get("tenants", {})),
        half_life_s=_half_life_s(snapshot["fair_share"]) if "fair_share" in snapshot else 0.0,
        remedies=tuple(snapshot.get("remedies", REMEDIES)),
    )
    with inside("defaults", "defaults"):
        Specs(topology, settings).resolve({"nodes": 1})
    return settings


def changed_settings(old: Settings, topology: Topology, document: Mapping[str, Any]) -> Settings:
    """Each tenant named is replaced, as are `spares` and `fair_share`. In `timing` and `planning`, each key is."""
    change = validated(SettingsChange, dict(document))
    return dataclasses.replace(
        old,
        spares=_spares(change["spares"], topology) if "spares" in change else old.spares,
        timing=_timing(old.timing, change.get("timing", {})),
        planning=_planning(old.planning, change.get("planning", {})),
        tenants=_tenants(old.tenants, change.get("tenants", {}), set(change.get("remove_tenants", ()))),
        half_life_s=_half_life_s(change["fair_share"]) if "fair_share" in change else old.half_life_s,
    )


def _timing(old: Timing, entry: Mapping[str, Any]) -> Timing:
    with inside("timing", "timing"):
        timing = dataclasses.replace(old, **entry)
        for field, value in vars(timing).items():
            checks.seconds(field, value)
        checks.whole("flap_failures", timing.flap_failures, 1, 1000)
    return timing


def _planning(old: Planning, entry: Mapping[str, Any]) -> Planning:
    with inside("planning", "planning"):
        return checked_planning(dataclasses.replace(old, **entry))


def _half_life_s(entry: Mapping[str, Any]) -> float:
    with inside("fair_share", "fair_share"):
        return checks.seconds("half_life_s", entry["half_life_s"])


def _tenants(
    before: Mapping[str, Tenant], entries: Mapping[str, Mapping[str, Any]], removed: Collection[str] = ()
) -> dict[str, Tenant]:
    """An entry that only says what a tenant has borrowed does not list it."""
    tenants = {name: tenant for name, tenant in before.items() if name not in removed}
    for name, entry in entries.items():
        with inside(f"tenant {quote(name)}", "tenants", name):
            if entry.keys() != {"lent_gpu_s"}:
                tenants[name] = checked_tenant({key: value for key, value in entry.items() if key != "lent_gpu_s"})
    check_tree(tenants, before)
    return tenants


def _spares(entry: SparesEntry, topology: Topology) -> Spares:
    with inside("spares", "spares"):
        policy = entry["policy"]
        keys = {
            "none": (),
            "per-rack": ("per_rack",),
            "pooled": ("per_rack", "standby", "target", "down_fraction", "level"),
            "auto": ("borrower_worth", "swap_s"),
        }
        if stray := sorted(entry.keys() - {"policy", *keys[policy]}):
            raise InputError(f"{stray[0]} does not go with the policy {policy}", stray[0])
        if policy == "per-rack" and "per_rack" not in entry:
            raise InputError("per_rack goes with the policy per-rack, which needs it: {policy: per-rack, per_rack: 2}")
        if "standby" in entry and entry.keys() & {"target", "down_fraction"}:
            raise InputError("give standby, or target and down_fraction, not both", "standby")
        if "level" in entry:
            topology.level("level", entry["level"])
        return Spares(
            checks.whole("per_rack", entry.get("per_rack", 0), 0, MAX_RACK_NODES),
            policy == "pooled",
            checks.whole("standby", entry["standby"], 0, MAX_NODES) if "standby" in entry else None,
            checks.fraction("target", entry.get("target", DEFAULT_TARGET)),
            checks.fraction("down_fraction", entry.get("down_fraction", DEFAULT_DOWN_FRACTION), closed=True),
            entry.get("level"),
            auto=policy == "auto",
            borrower_worth=checks.fraction(
                "borrower_worth", entry.get("borrower_worth", DEFAULT_BORROWER_WORTH), closed=True
            ),
            swap_s=checks.seconds("swap_s", entry["swap_s"]) if "swap_s" in entry else None,
        )
