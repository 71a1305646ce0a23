"""Reading fault traces: the JSON of InfiniteHBD, and tables."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from rackfit.cluster import InputError, hostlist
from rackfit.cluster.errors import inside, quote
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.text import read_text
from rackfit.sim.columns import NONE_CHOSEN, Chosen, Column
from rackfit.sim.tables import Row, Times, date_of_start, find_table

DAY_S = 86_400.0
MAX_FAULTS = 20_000_000
FAULT_COLUMNS = {
    "node": ("node_id", "server", "host"),
    "start_s": ("start",),
    "end_s": ("end",),
    "down_s": ("duration_s",),  # in place of end_s
}
_INFINITEHBD_SERVERS, _INFINITEHBD_GPUS = 400, 8  # its file lists only the servers that failed


class Outage(NamedTuple):
    start_s: float  # under 0 for one that began before the simulation
    end_s: float
    node: str


class FaultTrace(NamedTuple):
    outages: list[Outage]  # in order of start
    servers: int
    gpus: int | None  # in a server; None: as many as in a node
    servers_are_guessed: bool  # nothing says how many there are, so they are taken to be those that failed
    began_at: float | None = None  # the Unix time of time 0, if it has dates

    @property
    def span_s(self) -> float:
        return max((o.end_s if o.end_s < math.inf else o.start_s for o in self.outages), default=0)


def check_count(faults: float) -> None:
    if faults > MAX_FAULTS:
        raise InputError(f"that would be over {MAX_FAULTS:,} faults, which is the limit")


def read_faults(path: Path, servers: int | None = None, chosen: Chosen = NONE_CHOSEN) -> FaultTrace:
    """The JSON events of InfiniteHBD, or a table of `node`, `start_s` and `end_s`, where a node may be a hostlist."""
    with inside(str(path)):
        text = read_text(path)
        if text.lstrip()[:1] in ("[", "{"):
            with documents.with_lines(text):
                outages = _paired(documents.parse(text)[0])
            usual, gpus, began_at = _INFINITEHBD_SERVERS, _INFINITEHBD_GPUS, None
        else:
            outages, began_at = _tabled(text, chosen)
            usual, gpus = 1, None
        named = len({outage.node for outage in outages})
        if servers is not None and servers < named:
            raise InputError(f"it names {named:,} servers, which is more than the {servers:,} that it is said to cover")
        return FaultTrace(sorted(outages), servers or max(usual, named), gpus, not servers and not gpus, began_at)


def _tabled(text: str, chosen: Chosen) -> tuple[list[Outage], float | None]:
    """And the Unix time of time 0, if the table has dates."""
    table = find_table(text, FAULT_COLUMNS, chosen)
    if "down_s" in chosen and chosen["down_s"].title:
        chosen = {"end_s": Column(""), **chosen}
    rows, found, _ = table.read(FAULT_COLUMNS, chosen)
    for either in (("node",), ("start_s",), ("end_s", "down_s")):
        if not set(either).intersection(found):
            raise table.lacking(" or ".join(either))
    times, outages = Times(rows, ("start_s", "end_s")), list[Outage]()
    for row in rows:
        start, end = times.seconds(row, "start_s"), math.inf
        if "end_s" in row.cells:
            end = times.seconds(row, "end_s")
        elif "down_s" in row.cells:
            end = start + row.span("down_s")
        if "node" not in row.cells or end < start:
            raise row.fault("end_s", "at or after start_s") if end < start else row.fault("node", "a name")
        with inside(f"line {row.line}"):
            outages += (Outage(start, end, node) for node in _nodes_in(row.cells["node"]))
            check_count(len(outages))
    began_at = date_of_start(min((outage.start_s for outage in outages), default=0), times.dated)
    return shifted(outages, -(began_at or 0)), began_at


def shifted(outages: list[Outage], by_s: float) -> list[Outage]:
    return [Outage(start_s + by_s, end_s + by_s, node) for start_s, end_s, node in outages]


def _nodes_in(cell: str) -> list[str]:
    """Spaces alone don't make a list, since other clusters have names such as "server 12"."""
    return hostlist.expand(cell) if any(mark in cell for mark in "[],") else [cell]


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
