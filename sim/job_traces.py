"""Job traces: rackfit's jobs files, and tables. published.py turns the public traces that need it into tables."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

from rackfit.cluster import InputError, Job, checks, hostlist
from rackfit.cluster.errors import inside, quote
from rackfit.cluster.files import job_entries
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.schema import JobsTrace
from rackfit.cluster.formats.text import read_text
from rackfit.sim import published
from rackfit.sim.columns import NONE_CHOSEN, Chosen, Column
from rackfit.sim.tables import Row, Table, Times, date_of_start, find_table

_WHOLE = ("slice", "min_nodes", "max_slices_per_rack", "gpus_per_node")
_FLAGS = ("borrow", "movable", "preemptible", "exclusive", "compact", "saves_on_notice")
_TEXTS = ("within", "slice_level", "gpu_type", "tenant", "reservation")
JOB_COLUMNS: dict[str, tuple[str, ...]] = {
    "id": ("job_id", "JobIDRaw", "name"),
    "submit_s": ("submit", "submit_time", "submission_time", "creation_time"),
    "duration_s": ("duration", "ElapsedRaw", "Elapsed"),
    "gpus": ("num_gpu", "num_gpus"),
    "nodes": ("NNodes", "AllocNodes"),
    "start": ("scheduled_time",),
    "end": ("deletion_time",),
    "tres": ("AllocTRES", "ReqTRES", "AllocGRES"),
    **dict.fromkeys(("priority", "restart_s", *_WHOLE, *_FLAGS, *_TEXTS), ()),
    "tenant": ("Account", "vc", "User"),  # of several, the first is used
}
_RIVALS = {"nodes": ("gpus", "tres"), "tres": ("gpus",), "end": ("duration_s",)}  # which would otherwise be preferred
_GPUS_IN_TRES = re.compile(r"(?:^|,)(?:gres/)?gpu(:[^=,:]*)?[=:](\d+)")
# How a jobs file begins, after any comments. No table does.
_JOBS_FILE = re.compile(r"(?m)(?:\s|#.*\n)*+(?:-\s|---\s*$|\{|\[\s*[{#\]]|jobs: *(?:[\[#]|$)|version: *\d+ *(?:#|$))")


Dates = tuple[float, float]  # the Unix times at which a trace's first job arrives, and its last would end unhindered


class Arrival(NamedTuple):
    at_s: float
    run_s: float  # at its full size, with nothing lost
    job: Job
    line: int = 0
    trace_dates: Dates | None = None  # if it is from a trace that has dates


def read_jobs(
    path: Path, gpus_per_node: int, warn: Callable[[str], object], chosen: Chosen = NONE_CHOSEN
) -> list[Arrival]:
    """In order of time. In a table, GPUs beyond one node are rounded up to whole nodes."""
    with inside(str(path)):
        text = read_text(path)
        if not (source := published.without_header(text)):
            if _JOBS_FILE.match(text):
                return _of_jobs_file(text)
            source = published.recognised(find_table(text, JOB_COLUMNS, chosen))
        rows, columns, others = source.table.read(JOB_COLUMNS, {**source.columns, **_with_rivals_unread(chosen)})
        _check_columns(source.table, columns)
        if others and not source.is_published:
            warn(f"{path}: these columns are not used: {', '.join(others)}")
        source.complete(rows)
        arrivals, skipped = _of_rows(rows, columns, gpus_per_node, source.is_published)
        for cause, lines in skipped.items():
            listed = hostlist.compress(map(str, lines)).strip("[]")
            listed = listed if len(listed) < 200 else listed[:200].rpartition(",")[0] + " and more"
            warn(f"{path}: {len(lines):,} of {len(rows):,} rows are left out, as they {cause}: line {listed}")
        if not arrivals:
            raise InputError("it has no job that can be run")
    return arrivals


def _with_rivals_unread(chosen: Chosen) -> Chosen:
    """A table may give a size or a run time in two ways. The one that the user has named is the one that counts."""
    rivals = (rival for name, column in chosen.items() if column.title for rival in _RIVALS.get(name, ()))
    return {**dict.fromkeys(rivals, Column("")), **chosen}


def _check_columns(table: Table, columns: list[str]) -> None:
    lacking = {
        "submit_s": "submit_s" not in columns,
        "duration_s, or start and end": "duration_s" not in columns and not {"start", "end"} <= set(columns),
        "gpus or nodes": not {"gpus", "nodes", "tres"}.intersection(columns),
    }
    for name in (name for name, lacks in lacking.items() if lacks):
        raise table.lacking(name)


def _of_rows(
    rows: list[Row], columns: list[str], gpus_per_node: int, is_published: bool
) -> tuple[list[Arrival], dict[str, list[int]]]:
    """The jobs, and the other rows' lines by why they are none.

    Nobody can mend a published trace, so a row there that lacks a time or contradicts another is left out.
    """
    times, arrivals, skipped = Times(rows, ("submit_s", "start", "end")), list[Arrival](), defaultdict(list)
    first_line: dict[str, int] = {}
    for row in rows:
        is_undated = is_published and "submit_s" not in row.cells
        found = "have no time of submission" if is_undated else _arrival(row, columns, times, gpus_per_node)
        if isinstance(found, str):
            skipped[found].append(row.line)
        elif found.run_s < 0:
            if not is_published:
                raise row.fault("end", "after the start")
            skipped["end before they start"].append(row.line)
        elif found.job.id in first_line:
            if not is_published:
                raise InputError(
                    f"line {row.line}: the id {quote(found.job.id)} is on line {first_line[found.job.id]} too"
                )
            skipped["repeat an id"].append(row.line)
        else:
            first_line[found.job.id] = row.line
            arrivals.append(found)
    return _from_time_0(sorted(arrivals, key=lambda arrival: (arrival.at_s, arrival.job.id)), times.dated), skipped


def _from_time_0(ordered: list[Arrival], is_dated: bool = False) -> list[Arrival]:
    if not ordered or (began_at := date_of_start(ordered[0].at_s, is_dated)) is None:
        return ordered
    dates = began_at, max(arrival.at_s + arrival.run_s for arrival in ordered)
    return [arrival._replace(at_s=arrival.at_s - began_at, trace_dates=dates) for arrival in ordered]


def _of_jobs_file(text: str) -> list[Arrival]:
    """Jobs that arrive together keep the order of the file, so that one may be beside another."""
    entries, place = job_entries(text, JobsTrace)
    if not entries:
        raise InputError("it has no job that can be run")
    arrivals: dict[str, Arrival] = {}
    for entry, line in zip(entries, chain(documents.item_lines(text, len(place) + 1), repeat(0)), strict=False):
        with inside(f"line {line}: job {quote(entry['id'])}"):
            if entry["id"] in arrivals:
                raise InputError(f"this id is on line {arrivals[entry['id']].line} too")
            if "duration_s" not in entry:
                raise InputError("duration_s is missing. In a trace, it is how long the job runs.")
            at_s, run_s = (checks.seconds(name, entry.pop(name, 0)) for name in ("submit_s", "duration_s"))
        arrivals[entry["id"]] = Arrival(at_s, run_s, Job(**entry), line)
    for _, _, job, line, _ in arrivals.values():
        if job.beside and (other := job.beside["job"]) not in arrivals:
            raise InputError(f"line {line}: job {quote(job.id)}: beside: there is no job {quote(other)} in the file")
    return _from_time_0(sorted(arrivals.values(), key=lambda arrival: arrival.at_s))


def _arrival(row: Row, columns: list[str], times: Times, gpus_per_node: int) -> Arrival | str:
    """Or else why the row, though well formed, is no job to run."""
    cells, from_slurm = row.cells, "tres" in columns or ":" in row.cells.get("duration_s", "")
    job_id = cells.get("id", f"line{row.line}")
    if from_slurm and re.fullmatch(r"[\d_+]+\.[\w+]+", job_id):
        return "are steps of a job"
    if "start" in columns and "start" not in cells:
        return "never started"
    if "duration_s" not in columns and "end" not in cells:
        return "have not ended"
    run_s = (
        row.span("duration_s") if "duration_s" in columns else times.seconds(row, "end") - times.seconds(row, "start")
    )
    fields: dict[str, Any] = {name: row.whole(name, 1) for name in _WHOLE if name in cells}
    fields |= {name: row.flag(name) for name in _FLAGS if name in cells} | {n: cells[n] for n in _TEXTS if n in cells}
    fields |= {"priority": row.whole("priority", -(2**31))} if "priority" in cells and not from_slurm else {}
    fields |= {"restart_s": row.span("restart_s")} if "restart_s" in cells else {}
    if "gpus" in cells or "tres" in columns:
        gpus = row.whole("gpus") if "gpus" in cells else _gpus_in(row)
        fields |= {"gpus": gpus if gpus < gpus_per_node else -(-gpus // gpus_per_node) * gpus_per_node}
    elif "nodes" in columns:
        fields["nodes"] = row.whole("nodes")
    else:
        raise row.fault("gpus", "a whole number")
    at_s = times.seconds(row, "submit_s")
    if not fields.get("gpus", fields.get("nodes")):
        return "ask for no GPU"
    return Arrival(at_s, run_s, Job(id=job_id, **fields), row.line)


def _gpus_in(row: Row) -> int:
    text = row.cells.get("tres", "")
    if text.endswith("+"):
        raise row.fault("tres", "whole, but sacct has cut it off: use sacct --parsable2")
    counts = _GPUS_IN_TRES.findall(text)
    untyped = [int(count) for kind, count in counts if not kind]
    return untyped[0] if untyped else sum(int(count) for _, count in counts)
