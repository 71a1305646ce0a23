"""From a snapshot document to a Cluster. Every other format is first turned into such a document."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rackfit.cluster import checks, new_input
from rackfit.cluster.calendar import Calendar, booking_of
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.plan_file import applying_of, score_of
from rackfit.cluster.formats.schema import Snapshot, check_version, validated
from rackfit.cluster.formats.settings_reader import read_settings
from rackfit.cluster.formats.snapshot_jobs import read_jobs
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_NODES, MAX_RACK_NODES, MAX_RESERVATIONS
from rackfit.cluster.moves import staying_on
from rackfit.cluster.plan import Applying
from rackfit.cluster.racks import Nodes, default_levels
from rackfit.cluster.record import Flaps, Gathering, Record
from rackfit.cluster.reservations import Reservation, checked_reservation, moment
from rackfit.cluster.settings import DEFAULT_GPUS_PER_NODE, Settings, Spares
from rackfit.cluster.standbys import Pool, Standby
from rackfit.cluster.state import Cluster
from rackfit.cluster.topology import Topology
from rackfit.cluster.usage import Usage

VERSION = 1


def read_snapshot(document: Any, spares: Spares | None = None, now: float | None = None) -> Cluster:
    """`spares` overrides the snapshot's policy. `now` is the time, if the snapshot does not say."""
    check_version(document, "snapshot", VERSION)
    snapshot = validated(Snapshot, document)
    entries = [Nodes(**entry) for entry in snapshot.get("nodes", [])]
    levels = snapshot.get("levels", default_levels(max(len(entries[0].path), 1) if entries else 2))
    gpus = checks.whole("gpus_per_node", snapshot.get("gpus_per_node", DEFAULT_GPUS_PER_NODE), 1, MAX_GPUS_PER_NODE)
    topology = Topology.of(levels, entries, gpus)
    settings = read_settings(snapshot, topology, gpus, spares)
    jobs = snapshot.get("jobs", [])
    if snapshot.get("now") is not None:
        now = moment("now", snapshot["now"])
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
    _check_exchanges(records, applying)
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
        usage=Usage(**snapshot.get("usage", {})),
        reservations=_reservations(snapshot, topology, settings, now),
        gathering=gathering,
        applying=applying,
        last_plan=score_of(snapshot.get("last_plan")),
        spent=spent,
    )
    return (
        _with_pools(cluster, snapshot) if spares is None and snapshot.keys() & {"pools", "pools_planned"} else cluster
    )


def _check_exchanges(records: Sequence[Record], applying: Applying | None) -> None:
    """Only the plan can end an exchange, so it must know of each member."""
    with inside("applying", "applying"):
        for steps in (applying.moving, applying.pending) if applying else ():
            new_input.check_exchanges(steps)
    numbers = {step.job: step.exchange for step in applying.moving} if applying else {}
    for record in records:
        if record.moving and record.handover and record.handover.exchange != numbers.get(record.id, 0):
            raise InputError(
                f"job {quote(record.id)}: the exchange of its notice must be that of its step in applying.moving",
                "jobs",
            )


def _flaps(snapshot: Snapshot, topology: Topology) -> dict[str, Flaps]:
    flaps = {}
    for i, entry in enumerate(snapshot.get("failures", [])):
        if topology.node_named(entry["node"]) is None:
            raise InputError(f"failures[{i}]: there is no node {quote(entry['node'])}", "failures", i)
        flaps[entry["node"]] = Flaps(tuple(entry["failed_at"]), entry.get("returns_at"))
    return flaps


def _reservations(snapshot: Snapshot, topology: Topology, settings: Settings, now: float) -> tuple[Reservation, ...]:
    """Those that have ended are left out. A name may be of no node only if it is also in `absent`."""
    entries, calendar, ids = snapshot.get("reservations", []), Calendar(topology), set[str]()
    if len(entries) > MAX_RESERVATIONS:
        raise InputError(
            f"reservations: there are {len(entries):,}, and the limit is {MAX_RESERVATIONS:,}", "reservations"
        )
    for i, entry in enumerate(entries):
        with inside(f"reservation {quote(entry['id'])}", "reservations", i):
            if entry["id"] in ids:
                raise InputError("another has the same id", "id")
            ids.add(entry["id"])
            with inside("absent", "absent"):
                absent = topology.expand(entry.get("absent", []))
            fields: dict[str, Any] = {key: value for key, value in entry.items() if key != "absent"}
            reservation = checked_reservation(topology, settings, Reservation(**fields))
            if reservation.end > now:
                booking = booking_of(topology, reservation)
                with inside("names", "names"):
                    topology.nodes_named(sorted(booking.absent.difference(absent)))
                calendar.check_is_free(topology, booking)
                calendar.add(booking)
    return tuple(booking.reservation for booking in calendar.by_id.values())


def _with_pools(cluster: Cluster, snapshot: Snapshot) -> Cluster:
    """A standby that is no longer free and healthy, as after an edit, is left for the engine to replace."""
    unfit = (cluster.health != 0) | (cluster.topology.gpus == 0)
    for record in cluster.records:
        if taken := staying_on(cluster.topology, record):
            unfit[taken.with_gpus().present().nodes] |= not record.spec.borrow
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
