"""Results as files, for pandas and spreadsheets."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from rackfit.cluster import Cluster, InputError, save
from rackfit.cluster.formats.text import write_text
from rackfit.sim.outcome import JobRow, Outcome
from rackfit.sim.timeline import Step

RUN_FILES = ("jobs.csv", "timeline.csv", "snapshot.yaml")
_FORMULA_MARKS = tuple("=+-@\t\r")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: can't be made: {error.strerror}") from None


def refuse_to_replace(inputs: Iterable[str], folder: Path, names: Iterable[str]) -> None:
    """If one of the files of these `names`, which will be written in `folder`, is among the `inputs`."""
    there = [folder / name for name in names if (folder / name).exists()]
    for path in map(Path, inputs):
        if path.exists() and any(map(path.samefile, there)):
            raise InputError(f"{path}: this input would be replaced by a result. Write to another folder.")


def write_run(folder: Path, outcome: Outcome, last: Cluster) -> None:
    jobs, timeline, snapshot = (folder / name for name in RUN_FILES)
    write_csv(jobs, JobRow.__annotations__, outcome.per_job)
    write_csv(timeline, Step.__annotations__, outcome.timeline)
    save(last, snapshot)


def write_csv(path: Path, columns: Iterable[str], rows: Iterable[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _as_text(value) for column, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def _as_text(value: object) -> object:
    """So that a spreadsheet does not take a name for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_MARKS) else value
