"""`--columns`: which of a table's columns holds each thing that rackfit reads, and in what unit."""

import math
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rackfit.cluster.errors import InputError, quote, suggest

_TIMES = ("start", "end")  # besides the names that end in _s
COUNTS = ("gpus", "nodes")


class Column(NamedTuple):
    title: str  # empty: no column is read for this
    factor: float | None = None  # its numbers are multiplied by this, and sizes then rounded up


Chosen = Mapping[str, Column]  # by our name for the column
NONE_CHOSEN: Chosen = MappingProxyType({})


def parse_columns(text: str | None, names: Collection[str]) -> Chosen:
    """From text such as "gpus=cards,duration_s=minutes*60". `names` are those that may stand on the left."""
    if not isinstance(text, str | None):
        raise InputError(f"columns must be text, such as gpus=cards,duration_s=minutes*60, not {quote(text)}")
    chosen: dict[str, Column] = {}
    for part in text.split(",") if text else ():
        name, equals, source = map(str.strip, part.partition("="))
        title, times, factor = map(str.strip, source.partition("*"))
        if not equals:
            hint = ". If a title has a comma, leave that out." if chosen else ""
            raise InputError(f"columns: {quote(part)} must be NAME=TITLE, such as gpus=cards{hint}")
        if name not in names and title in names:
            raise InputError(f"columns: rackfit's name comes first, and then the table's title: {title}={name}")
        if name not in names:
            raise InputError(f"columns: rackfit reads no {quote(name)}. {suggest(name, names)}")
        if name in chosen:
            raise InputError(f"columns: {name} is given twice")
        chosen[name] = Column(title, _factor(name, factor) if times else None)
    return chosen


def _factor(name: str, text: str) -> float:
    if not name.endswith("_s") and name not in (*_TIMES, *COUNTS):
        raise InputError(f"columns: {name} can't be multiplied; only times, gpus and nodes can")
    try:
        factor = float(text)
    except ValueError:
        factor = math.nan
    if not 0 < factor < math.inf:
        raise InputError(f"columns: {name} must be multiplied by a number over 0, not {quote(text)}")
    return factor
