"""Public job traces that are not plain tables, or whose columns need explaining. Each is known by its content."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.formats import documents
from rackfit.sim.columns import NONE_CHOSEN, Chosen, Column
from rackfit.sim.tables import Row, Table

# Acme's `duration` is not read: in the Kalos cluster it includes the wait in the queue.
_ACME_AND_HELIOS = {
    "gpus": Column("gpu_num"),
    "start": Column("start_time"),
    "end": Column("end_time"),
    "duration_s": Column(""),
}
_ALIBABA_2025 = {"id": Column("instance_sn"), "gpus": Column("gpu_request"), "tenant": Column("app_name")}

_SWF_TITLES = (
    "job", "submit", "wait", "run", "processors", "cpu_time", "memory", "requested_processors", "requested_time",
    "requested_memory", "status", "user", "group", "executable", "queue", "partition", "preceding_job", "think_time",
)  # fmt: skip
# With `start`, a job that has no run time counts as one that never started.
_SWF = {"id": Column("job"), "duration_s": Column("run"), "start": Column("run"), "gpus": Column("processors")}
_SWF_PARTS = ("2", "3", "4")  # the statuses of a part of a job that was swapped out
_SWF_START = re.compile(r"(?:\s|[;#].*\n)*+(?:-?[\d.]++[ \t]++){9}")  # after any comments, a row of many numbers
_PHILLY_START = re.compile(r'\s*\[\s*\{[^{}]*?"(?:jobid|attempts|submitted_time)"\s*:')
_PHILLY_TITLES = ("id", "submit_s", "start", "end", "gpus", "vc", "user")

_Line = tuple[int, list[str]]


def _as_they_are(rows: list[Row]) -> None:
    pass


class Source(NamedTuple):
    table: Table
    columns: Chosen = NONE_CHOSEN  # where they are not the usual ones
    complete: Callable[[list[Row]], None] = _as_they_are  # fills in the cells that the publisher leaves to be inferred
    is_published: bool = True


def without_header(text: str) -> Source | None:
    """For the formats that have no line of titles."""
    if _PHILLY_START.match(text):
        return Source(Table(list(_PHILLY_TITLES), 0, _philly_lines(text), False))
    if _SWF_START.match(text):
        return Source(Table(list(_SWF_TITLES), 0, _swf_lines(text), False), _SWF)
    return None


def recognised(table: Table) -> Source:
    if table.has("job_id", "gpu_num", "submit_time", "start_time", "end_time"):
        return Source(table, _ACME_AND_HELIOS)
    if table.has("instance_sn", "gpu_request", "app_name", "creation_time", "scheduled_time", "deletion_time"):
        return Source(table, _ALIBABA_2025, _cut_to_the_trace)
    return Source(table, is_published=False)


def _cut_to_the_trace(rows: list[Row]) -> None:
    """Alibaba gives no time for what happened before its trace began, or after it ended."""
    last_s = max(
        (row.number(name) for row in rows for name in ("submit_s", "start", "end") if name in row.cells), default=0
    )
    for row in rows:
        if "submit_s" not in row.cells:
            row.cells["submit_s"] = "0"
            row.cells.setdefault("start", "0")
        row.cells.setdefault("end", str(last_s))


def _swf_lines(text: str) -> Iterator[_Line]:
    """One for each job, with nothing in place of -1. Its parts count only if it has no line that sums them up."""
    whole: list[_Line] = []
    parts: dict[str, list[Row]] = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        if not (values := line.split()) or values[0].startswith((";", "#")):
            continue
        if len(values) != len(_SWF_TITLES):
            raise InputError(f"line {number}: the Standard Workload Format has 18 values in a row, not {len(values)}")
        cells = {
            title: "" if value in ("-1", "-1.0", "-1.00") else value
            for title, value in zip(_SWF_TITLES, values, strict=True)
        }
        cells["processors"] = cells["processors"] or cells["requested_processors"] or "0"
        if cells["status"] in _SWF_PARTS:
            parts[cells["job"]].append(Row(number, cells, False))
        else:
            whole.append((number, list(cells.values())))
    yield from whole
    summed_up = {cells[0] for _, cells in whole}
    for job, rows in parts.items():
        if job not in summed_up:
            run_s = sum(row.number("run") for row in rows if row.cells["run"])
            yield rows[0].line, list((rows[0].cells | {"run": str(run_s)}).values())


def _philly_lines(text: str) -> Iterator[_Line]:
    """As in Microsoft's own analysis, a job runs from its first attempt's start to its last one's end."""
    jobs, lines = documents.parse(text)[0], _lines_with('"jobid"', text)
    for i, job in enumerate(jobs):
        try:
            attempts = job["attempts"]
            times = (attempts[0].get("start_time"), attempts[-1].get("end_time")) if attempts else (None, None)
            gpus = sum(len(_a_list(server["gpus"])) for server in attempts[0]["detail"]) if attempts else 0
            cells = (job["jobid"], job["submitted_time"], *times, gpus, job.get("vc"), job.get("user"))
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"has no {quote(error.args[0])}" if isinstance(error, KeyError) else "is malformed"
            raise InputError(
                f"line {documents.line_of(text, (i,))}: the job {cause}. In the Philly trace, each has jobid, "
                "submitted_time and a list of attempts, whose detail lists the gpus."
            ) from None
        yield next(lines, 0), ["" if cell is None else str(cell) for cell in cells]


def _a_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value


def _lines_with(word: str, text: str) -> Iterator[int]:
    line, counted_to = 1, 0
    for match in re.finditer(re.escape(word), text):
        line += text.count("\n", counted_to, match.start())
        counted_to = match.start()
        yield line
