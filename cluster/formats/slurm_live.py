"""A snapshot of a live Slurm cluster: its topology, with what `sinfo` and `squeue` print.

Columns are found by their headings, so any format with the needed ones will do. Whatever can't be put into rackfit's
terms is drained, so that no plan counts on it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.switches import Warn
from rackfit.cluster.limits import MAX_GPUS_PER_NODE
from rackfit.cluster.state import Cluster
from rackfit.cluster.topology import Topology

SINFO = ["sinfo", "--all", "--Node", "--Format=NodeList:|,Partition:|,StateLong:|,Gres:|,Features:|"]
SQUEUE = [
    "squeue",
    "--all",
    "--Format=JobID:|,State:|,NodeList:|,Partition:|,TimeUsed:|,TimeLimit:|,Account:|,Requeue:|,BatchFlag:|,"
    "Reservation:|,tres-per-node:|,tres-per-job:|,tres-alloc:|,Feature:|",
]
_HEADINGS = {"ST": "STATE", "NODELIST(REASON)": "NODELIST", "HOSTNAMES": "NODELIST", "TIME_LIMI": "TIME_LIMIT"}
_BUSY, _OPEN, _DOWN = (
    ("alloc", "mix", "comp"),
    ("idle", "plnd", "planned"),
    ("down", "fail", "inval", "unk", "futr", "future"),
)
_SHUT = (
    "drain",
    "drng",
    "failg",
    "failing",
    "maint",
    "resv",
    "reserved",
    "boot",
    "reboot",
    "pow",
    "npc",
    "perfctrs",
    "block",
)
_RUNNING = {
    "R",
    "RUNNING",
    "CF",
    "CONFIGURING",
    "CG",
    "COMPLETING",
    "S",
    "SUSPENDED",
    "ST",
    "STOPPED",
    "SI",
    "SIGNALING",
}
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::([^:,(=]*[^:,(=0-9][^:,(=]*))?(?:[:=]([0-9]{1,9}))?(?=$|[,(])")

Row = dict[str, str]


@dataclass
class _Node:
    state: str
    gpus: int
    gpu_type: str
    labels: dict[str, str] = field(default_factory=dict)


def _rows(text: str, needed: Sequence[str], command: list[str]) -> Iterator[tuple[int, Row]]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    for _ in range(min(len(lines), 5)):  # a date or a cluster's name may come first
        line = lines.pop(0)[1]
        barred = "|" in line
        titles = line.upper().strip().rstrip("|").split("|" if barred else None)
        headings = [_HEADINGS.get(title, title) for title in map(str.strip, titles)]
        if set(needed) <= set(headings):
            break
    else:
        shown = f"{' '.join(command[:-1])} '{command[-1]}'"
        raise InputError(f"there is no line of headings with {', '.join(needed)}. Use the output of: {shown}")
    for number, line in lines:
        cells = line.strip().split("|") if barred else re.findall(r"\(.*\)\s*$|\S+", line)
        while len(cells) > len(headings) and not cells[-1]:
            cells.pop()
        loose = "FEATURES" if barred else "NAME"  # the one column in which the separator may be text
        if (extra := len(cells) - len(headings)) > 0 and loose in headings:
            at = headings.index(loose)
            cells[at : at + extra + 1] = ["|".join(cells[at : at + extra + 1])]
        if len(cells) != len(headings):
            raise InputError(f"line {number}: there are {len(cells)} columns, under {len(headings)} headings")
        yield (
            number,
            {h: "" if c in ("(null)", "N/A") else c for h, c in zip(headings, map(str.strip, cells), strict=True)},
        )


def read_sinfo(text: str) -> dict[str, _Node]:
    nodes: dict[str, _Node] = {}
    for number, row in _rows(text, ("NODELIST", "STATE"), SINFO):
        with inside(f"line {number}"):
            gres = _GPUS.findall(row.get("GRES", ""))
            gpus = checks.whole("GPUs", sum(int(count or 1) for _, count in gres), 0, MAX_GPUS_PER_NODE)
            labels = {f"feature/{one}": "" for one in row.get("AVAIL_FEATURES", "").split(",") if one}
            labels |= {f"partition/{name}": "" for name in [row.get("PARTITION", "").removesuffix("*")] if name}
            names = hostlist.expand(row["NODELIST"])
            state = _state(row["STATE"]) if names else ""
            for name in names:
                nodes.setdefault(name, _Node(state, gpus, "+".join(kind for kind, _ in gres))).labels.update(labels)
    return nodes


def _state(text: str) -> str:
    """One of down, shut, alloc, mix, comp and open. Flags follow as signs, or in words after a plus."""
    words = text.lower().split("+")
    if not words[0].startswith(_BUSY + _OPEN + _DOWN + _SHUT):
        raise InputError(f"{quote(text)} is not a state of a node")
    if "*" in text or "not_responding" in words or (words[0].startswith(_DOWN) and not words[0].startswith(_SHUT)):
        return "down"
    if "$" in text or "@" in text or "^" in text or any(word.startswith(_SHUT) for word in words):
        return "shut"
    return next((busy for busy in _BUSY if words[0].startswith(busy)), "open")


def _seconds(text: str) -> int | None:
    """From [[DAYS-]HOURS:]MINUTES:SECONDS; None from UNLIMITED and the like."""
    match = re.fullmatch(r"(?:(?:(\d{1,5})-)?(\d{1,5}):)?(\d{1,5}):(\d\d)", text)
    return (
        sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
        if match
        else None
    )


def read_squeue(text: str) -> list[tuple[Row, list[str]]]:
    """The jobs that have nodes, with those."""
    jobs: dict[str, tuple[Row, list[str]]] = {}
    for number, row in _rows(text, ("JOBID", "STATE", "NODELIST"), SQUEUE):
        with inside(f"line {number}"):
            if row["STATE"].upper() in _RUNNING and row["NODELIST"] and not row["NODELIST"].startswith("("):
                if checks.name("JOBID", row["JOBID"]) in jobs:
                    raise InputError(f"job {quote(row['JOBID'])} is listed twice")
                jobs[row["JOBID"]] = row, list(dict.fromkeys(hostlist.expand(row["NODELIST"])))
    return list(jobs.values())


def _share(row: Row, nodes: int) -> int:
    """Its GPUs on each node; 0 if that is not known."""
    if gres := _GPUS.findall(row.get("TRES_PER_NODE", "")):
        return sum(int(count or 1) for _, count in gres)
    gres = _GPUS.findall(row.get("TRES_ALLOC", "")) or _GPUS.findall(row.get("TRES_PER_JOB", ""))
    total = max((int(count or 1) for _, count in gres), default=0)
    return 0 if total % nodes else total // nodes


def _job(row: Row, slices: list[list[str]], share: int, now: float) -> dict[str, Any]:
    features, used_s = row.get("FEATURES", ""), _seconds(row.get("TIME", ""))
    plain = re.fullmatch(r"[\w.&,-]*", features) is not None
    selector = {f"feature/{one}": "" for one in re.split("[&,]", features) if one and plain}
    selector |= {f"partition/{row['PARTITION']}": ""} if row.get("PARTITION") else {}
    requeues = row.get("REQUEUE") == row.get("BATCH_FLAG") == "1" and row["STATE"].upper() in ("R", "RUNNING")
    return {
        "id": row["JOBID"],
        "slices": slices,
        "gpus_per_node": share or None,
        "tenant": row.get("ACCOUNT") or None,
        "selector": selector or None,
        "movable": requeues and plain and not row.get("RESERVATION"),
        "preemptible": False,
        "started_at": None if used_s is None else max(now - used_s, 0),
        "duration_s": _seconds(row.get("TIME_LIMIT", "")),
    }


def live_snapshot(
    topology: Topology, listed: dict[str, _Node], running: list[tuple[Row, list[str]]], now: float, warn: Warn
) -> Cluster:
    def say(names: Sequence[str], what: str) -> None:
        if names:
            warn(f"{what}: {quote(hostlist.compress(names))}")

    names: list[str] = topology.names.tolist()
    say([name for name in listed if name not in topology.number_of], "left out, as the topology does not have them")
    say([name for name in names if name not in listed], "left out, as sinfo does not list them")
    counts = Counter(node.gpus for node in listed.values() if node.gpus)
    say(
        [name for name in names if counts and name in listed and not listed[name].gpus],
        "left out, as they have no GPUs",
    )
    nodes = {name: listed[name] for name in names if name in listed and (listed[name].gpus or not counts)}
    if not nodes:
        raise InputError("no node is both in the topology and in the output of sinfo")
    usual = counts.most_common(1)[0][0] if counts else topology.most_gpus
    jobs, unexplained = _jobs(topology, nodes, running, usual, now)
    say(unexplained, "drained, as what runs there is hidden, or shares a node without a count of GPUs")
    labels = {label for node in nodes.values() for label in node.labels}
    for job in jobs:  # sinfo may have been run without these columns
        job["selector"] = {label: "" for label in job["selector"] or () if label in labels} or None
    entries = [
        {"names": name, "path": topology.path_of(topology.number_of[name]), "gpus": node.gpus or usual}
        | {"gpu_type": node.gpu_type, "labels": node.labels}
        for name, node in nodes.items()
    ]
    document = {
        "levels": list(topology.levels),
        "gpus_per_node": usual,
        "now": now,
        "nodes": entries,
        "down": [name for name, node in nodes.items() if node.state == "down"],
        "drained": [*(name for name, node in nodes.items() if node.state == "shut"), *unexplained],
        "jobs": [{key: value for key, value in job.items() if value is not None} for job in jobs],
    }
    return read_snapshot(document)


def _jobs(
    topology: Topology, nodes: dict[str, _Node], running: list[tuple[Row, list[str]]], usual: int, now: float
) -> tuple[list[dict[str, Any]], list[str]]:
    """Also the nodes that are in use by something that is not among these jobs."""
    sharers = Counter(name for _, names in running for name in names)
    used: dict[str, int] = defaultdict(int)
    jobs, unexplained = [], set[str]()
    for row, everywhere in sorted(running, key=lambda job: not _share(job[0], len(job[1]))):
        if not (names := sorted((name for name in everywhere if name in nodes), key=topology.number_of.__getitem__)):
            continue
        share, gpus = _share(row, len(everywhere)), {name: nodes[name].gpus or usual for name in names}
        alone = all(sharers[name] == 1 and nodes[name].state != "mix" for name in names)
        share = 0 if alone or share >= max(gpus.values()) else share
        if any(used[name] + (share or gpus[name]) > gpus[name] for name in names):
            unexplained.update(names)
            continue
        used.update({name: used[name] + (share or gpus[name]) for name in names})
        slices = [list(rack) for _, rack in groupby(names, lambda name: topology.rack_of[topology.number_of[name]])]
        jobs.append(job := _job(row, slices, share, now))
        job["movable"] &= len(names) == len(everywhere)
    return jobs, [
        name for name, node in nodes.items() if name in unexplained or (node.state in _BUSY and not used[name])
    ]
