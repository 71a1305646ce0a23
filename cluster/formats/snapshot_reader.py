"""From a snapshot document to a Cluster. Every other format is first turned into such a document."""

import dataclasses
from typing import Any

import numpy as np

from rackfit.cluster import checks
from rackfit.cluster.allocation import NO_GPU
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.plan_file import applying_of
from rackfit.cluster.formats.schema import Snapshot, SparesEntry, check_version, validated
from rackfit.cluster.formats.snapshot_jobs import read_jobs
from rackfit.cluster.job import Specs
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES, MAX_RACK_NODES
from rackfit.cluster.racks import Nodes, default_levels
from rackfit.cluster.record import Flaps, Gathering
from rackfit.cluster.settings import (
    DEFAULT_DOWN_FRACTION,
    DEFAULT_GPUS_PER_NODE,
    DEFAULT_TARGET,
    REMEDIES,
    Planning,
    Settings,
    Spares,
    Timing,
    checked_planning,
    default_slice,
)
from rackfit.cluster.standbys import Pool, Standby
from rackfit.cluster.state import Cluster
from rackfit.cluster.topology import Topology

VERSION = 1


def read_snapshot(document: Any, spares: Spares | None = None, now: float | None = None) -> Cluster:
    """`spares` overrides the snapshot's policy. `now` is the time, if the snapshot does not say."""
    check_version(document, "snapshot", VERSION)
    snapshot = validated(Snapshot, document)
    entries = [Nodes(**entry) for entry in snapshot.get("nodes", [])]
    levels = snapshot.get("levels", default_levels(max(len(entries[0].path), 1) if entries else 2))
    gpus = checks.whole("gpus_per_node", snapshot.get("gpus_per_node", DEFAULT_GPUS_PER_NODE), 1, MAX_GPUS_PER_NODE)
    topology = Topology.of(levels, entries, gpus)
    settings = _settings(snapshot, topology, gpus, spares)
    jobs = snapshot.get("jobs", [])
    if "now" in snapshot:
        now = snapshot["now"]
    elif now is None:
        now = max((max(job.get("started_at", 0), job.get("checkpoint_at", 0)) for job in jobs), default=0)
    now = checks.seconds("now", now)
    health = np.zeros(topology.size, np.uint8)
    for field, names, mark in (("down", snapshot.get("down"), DOWN), ("drained", snapshot.get("drained"), DRAINED)):
        with inside(field, field):
            health[topology.nodes_named(names or [])] |= mark
    records = read_jobs(jobs, topology, settings, now)
    revision = checks.whole("revision", snapshot.get("revision", 0), 0, 2**62)
    revision = max(revision, max((record.generation for record in records), default=0))
    lent = {
        name: tenant["lent_gpu_s"] for name, tenant in snapshot.get("tenants", {}).items() if "lent_gpu_s" in tenant
    }
    gathering = None
    if entry := snapshot.get("gathering"):
        with inside("gathering", "gathering"):
            gathering = Gathering(entry["job"], topology.nodes_named(entry["nodes"]), entry["until"])
    applying = applying_of(snapshot["applying"]) if "applying" in snapshot else None
    flaps, spent = _flaps(snapshot, topology), tuple(snapshot.get("spent", ()))
    cluster = Cluster(
        topology=topology,
        settings=settings,
        health=health,
        now=now,
        revision=revision,
        records=records,
        flaps=flaps,
        lent_gpu_s=lent,
        gathering=gathering,
        applying=applying,
        spent=spent,
    )
    return (
        _with_pools(cluster, snapshot) if spares is None and snapshot.keys() & {"pools", "pools_planned"} else cluster
    )


def _settings(snapshot: Snapshot, topology: Topology, gpus: int, spares: Spares | None) -> Settings:
    with inside("spares", "spares"):
        own = _spares(snapshot["spares"], topology) if "spares" in snapshot else Spares()
    spares = own if spares is None else spares
    with inside("timing", "timing"):
        timing = Timing(**snapshot.get("timing", {}))
        for field, value in dataclasses.asdict(timing).items():
            checks.seconds(field, value)
        checks.whole("flap_failures", timing.flap_failures, 1, 1000)
    with inside("planning", "planning"):
        planning = checked_planning(Planning(**snapshot.get("planning", {})))
    quotas = {}
    for name, tenant in snapshot.get("tenants", {}).items():
        with inside(f"tenant {quote(name)}", "tenants", name):
            if "quota_gpus" in tenant:
                quotas[name] = checks.whole("quota_gpus", tenant["quota_gpus"], 0, MAX_NODES * MAX_GPUS_PER_NODE)
    widest = int(topology.count_by_rack(topology.gpus > 0).max(initial=0))
    size = checks.whole("slice", snapshot.get("slice", default_slice(widest, spares)), 1, MAX_NODES)
    settings = Settings(
        gpus,
        size,
        spares,
        timing,
        planning,
        snapshot.get("defaults", {}),
        quotas,
        tuple(snapshot.get("remedies", REMEDIES)),
    )
    with inside("defaults", "defaults"):
        Specs(topology, settings).resolve({"nodes": 1})
    return settings


def _flaps(snapshot: Snapshot, topology: Topology) -> dict[str, Flaps]:
    flaps = {}
    for i, entry in enumerate(snapshot.get("failures", [])):
        if topology.node_named(entry["node"]) is None:
            raise InputError(f"failures[{i}]: there is no node {quote(entry['node'])}", "failures", i)
        flaps[entry["node"]] = Flaps(tuple(entry["failed_at"]), entry.get("returns_at"))
    return flaps


def _spares(entry: SparesEntry, topology: Topology) -> Spares:
    policy = entry["policy"]
    keys = {
        "none": (),
        "per-rack": ("per_rack",),
        "pooled": ("per_rack", "standby", "target", "down_fraction", "level"),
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
    )


def _with_pools(cluster: Cluster, snapshot: Snapshot) -> Cluster:
    """A standby that is no longer free and healthy, as after an edit, is left for the engine to replace."""
    unfit = (cluster.health != 0) | (cluster.topology.gpus == 0)
    for record in cluster.records:
        for taken in filter(None, (record.held, record.handover.target if record.handover else None)):
            with_gpus = taken if taken.gpus is None else taken.only(taken.gpus[:, 0] != NO_GPU)
            unfit[with_gpus.present().nodes] |= not record.spec.borrow
    wanted, standbys = {}, []
    for i, entry in enumerate(snapshot.get("pools", [])):
        with inside(f"pools[{i}]", "pools", i):
            pool = Pool(entry["path"], entry["gpu_type"], checks.whole("nodes", entry["nodes"], 1, MAX_RACK_NODES))
            if checks.whole("wanted", entry["wanted"], 0, MAX_NODES):
                wanted[pool] = entry["wanted"]
            for nodes in (np.unique(cluster.topology.nodes_named(names)) for names in entry["held"]):
                if len(nodes) == pool.nodes and not unfit[nodes].any():
                    unfit[nodes] = True
                    standbys.append(Standby(pool, nodes))
    planned = snapshot.get("pools_planned", False)
    return dataclasses.replace(cluster, pools=wanted, pools_planned=planned, standbys=tuple(standbys))
