"""Faults: read from a trace and scaled to a cluster, or drawn at random."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rackfit.cluster import InputError
from rackfit.cluster.errors import inside, quote
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.text import read_text
from rackfit.cluster.topology import Topology
from rackfit.sim.tables import Row, Times, read_table

DAY_S = 86_400.0
_JITTER_S = 1800  # copies of a trace are shifted by up to this, so that their faults don't start at one instant
_INFINITEHBD_SERVERS, _INFINITEHBD_GPUS = 400, 8  # its file lists only the servers that failed
_MAX_FAULTS = 20_000_000


class Outage(NamedTuple):
    start_s: float
    end_s: float
    node: str


class FaultTrace(NamedTuple):
    outages: list[Outage]
    servers: int
    gpus: int | None  # in a server; None: as many as in a node

    @property
    def span_s(self) -> float:
        return max((max(o.start_s, o.end_s if o.end_s < math.inf else 0) for o in self.outages), default=0)


def read_faults(path: Path, servers: int | None = None) -> FaultTrace:
    """The JSON events of InfiniteHBD, or a table of `node`, `start_s` and `end_s`."""
    with inside(str(path)):
        text = read_text(path)
        if text.lstrip()[:1] in ("[", "{"):
            with documents.with_lines(text):
                outages = _paired(documents.parse(text)[0])
            usual, gpus = _INFINITEHBD_SERVERS, _INFINITEHBD_GPUS
        else:
            outages, usual, gpus = _tabled(text), 1, None
        named = len({outage.node for outage in outages})
        if servers is not None and servers < named:
            raise InputError(f"it names {named:,} servers, which is more than the {servers:,} that it is said to cover")
        return FaultTrace(sorted(outages), servers or max(usual, named), gpus)


def _tabled(text: str) -> list[Outage]:
    columns = {"node": ("node_id", "server", "host"), "start_s": ("start",), "end_s": ("end",)}
    rows, found, _ = read_table(text, columns)
    if lacking := [name for name in columns if name not in found]:
        raise InputError(f"there is no column {lacking[0]}")
    times, outages = Times(rows, ("start_s", "end_s")), []
    for row in rows:
        start, end = times.seconds(row, "start_s"), times.seconds(row, "end_s") if "end_s" in row.cells else math.inf
        if "node" not in row.cells or end < start:
            raise row.fault("end_s", "at or after start_s") if end < start else row.fault("node", "a name")
        outages.append(Outage(start, end, row.cells["node"]))
    first = min((outage.start_s for outage in outages), default=0)
    first *= times.dated or first > 1e9
    return [Outage(start - first, end - first, node) for start, end, node in outages]


def _paired(events: object) -> list[Outage]:
    if not isinstance(events, list):
        raise InputError("it must be a list of events, each with node_id, event_time and event_type")
    timed = []
    for i, event in enumerate(events):
        cells = event if isinstance(event, dict) else {}
        if cells.get("event_type") not in ("fault_start", "fault_end") or not isinstance(cells.get("node_id"), str):
            raise InputError(f"event {i} needs a node_id, and an event_type of fault_start or fault_end", i)
        try:
            days = Row(0, {"event_time": str(cells.get("event_time"))}, False).number("event_time")
        except InputError:
            raise InputError(f"event {i}: event_time must be days, not {quote(cells.get('event_time'))}", i) from None
        timed.append((days * DAY_S, cells["event_type"] == "fault_end", cells["node_id"], i))
    began, outages = defaultdict[str, list[float]](list), []
    for at_s, ends, node, i in sorted(timed):
        if not ends:
            began[node].append(at_s)
        elif began[node]:
            outages.append(Outage(began[node].pop(0), at_s, node))
        else:
            raise InputError(f"event {i} ends a fault of {quote(node)} that never started", i)
    return outages + [Outage(at_s, math.inf, node) for node, starts in began.items() for at_s in starts]


def down_levels(trace: FaultTrace, gpus_per_node: int) -> list[tuple[float, float]]:
    """Each share of nodes down that the trace reaches, with the share of time spent there."""
    span_s, per_server = trace.span_s, (trace.gpus or gpus_per_node) / gpus_per_node
    if not span_s:
        raise InputError("the fault trace covers no time")
    changes = sorted((min(at, span_s), ends, o.node) for o in trace.outages for ends, at in enumerate(o[:2]))
    faults, spent, last, down = Counter[str](), defaultdict[int, float](float), 0.0, 0
    for at_s, ends, node in [*changes, (span_s, 0, "")]:
        spent[down] += float(at_s) - last
        faults[node] += -1 if ends else 1
        last, down = float(at_s), down + (-(faults[node] == 0) if ends else faults[node] == 1)
    return [(min(count / trace.servers / per_server, 1), s / span_s) for count, s in sorted(spent.items()) if s]


def scaled(trace: FaultTrace, topology: Topology, horizon_s: float, seed: int) -> list[Outage]:
    """A trace of the cluster's own nodes is used as it is. Any other is copied until it covers the cluster.

    All copies show the same stretch of the trace, so the share of nodes that are down rises and falls as it does there.
    Seed 0 takes the stretch from the start; others take one at random. A trace that is too short repeats.
    """
    if all(topology.node_named(outage.node) is not None for outage in trace.outages):
        return trace.outages
    random, span_s = np.random.default_rng([seed, 1]), max(trace.span_s, 1.0)
    offset = random.uniform(0, max(span_s - horizon_s, 0)) if seed else 0.0
    per_server = max(1, round((trace.gpus or topology.most_gpus) / topology.most_gpus))
    per_copy, nodes = (
        trace.servers * per_server,
        topology.names[topology.members[random.permutation(topology.size)]].tolist(),
    )
    copies, laps = math.ceil(topology.size / per_copy), math.ceil((offset + horizon_s) / span_s)
    if copies * laps * len(trace.outages) > _MAX_FAULTS:
        raise InputError(f"that would be over {_MAX_FAULTS:,} faults, which is the limit")
    servers, outages = sorted({outage.node for outage in trace.outages}), []
    for copy in range(copies):
        shift = random.uniform(-_JITTER_S, _JITTER_S) * (copy > 0) - offset
        server_at = dict(zip(servers, random.permutation(trace.servers).tolist(), strict=False))
        for lap in range(laps):
            for (start_s, end_s, server), half in zip(
                trace.outages, random.integers(per_server, size=len(trace.outages)).tolist(), strict=True
            ):
                node, at = copy * per_copy + server_at[server] * per_server + half, lap * span_s + shift
                end_s = min(end_s, span_s if lap + 1 < laps else math.inf)
                if node < topology.size and start_s + at < horizon_s and end_s + at >= 0:
                    outages.append(Outage(max(start_s + at, 0), end_s + at, nodes[node]))
    return outages


def drawn(topology: Topology, down_fraction: float, repair_s: float, horizon_s: float, seed: int) -> list[Outage]:
    """Independent faults with exponential outages, in their steady state from the start."""
    random, load = np.random.default_rng([seed, 2]), -math.log1p(-down_fraction) * topology.size
    if load * horizon_s / repair_s > _MAX_FAULTS:
        raise InputError(f"that would be over {_MAX_FAULTS:,} faults, which is the limit")
    starts = np.append(
        np.zeros(random.poisson(load)), random.uniform(0, horizon_s, random.poisson(load * horizon_s / repair_s))
    )
    ends, nodes = starts + random.exponential(repair_s, len(starts)), random.integers(topology.size, size=len(starts))
    return list(map(Outage, starts.tolist(), ends.tolist(), topology.names[topology.members[nodes]].tolist()))
