"""Tables of text as people save them: any of the usual separators, a title above the header, dates spelt many ways."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from dateutil import parser as dates

from rackfit.cluster.errors import InputError, quote, suggest
from rackfit.sim.columns import COUNTS, NONE_CHOSEN, Chosen

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_LEAST_UNIX_TIME = 1e9  # in 2001. Smaller numbers are seconds from a trace's start.
_RULE = re.compile(r"[-=+|: ]*[-=]{2}[-=+|: ]*")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")
_THOUSANDS_POINT = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_CLOCK = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([/.-])(\d{1,2})[/.-]\d{2,4}\b")
_SERIAL_DAY = re.compile(r"4\d{4}(\.\d+)?")  # from 2009 to 2036
_BLANKS = {"", "unknown", "none", "null", "n/a", "na", "nan"}


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by our name for the column; blank ones are left out
    decimal_comma: bool
    chosen: Chosen = NONE_CHOSEN

    def fault(self, column: str, expected: str) -> InputError:
        found = quote(self.cells[column]) if column in self.cells else "empty"
        title = f" (in the column {quote(self.chosen[column].title)})" if column in self.chosen else ""
        return InputError(f"line {self.line}: {column} must be {expected}, not {found}{title}")

    def _plain(self, column: str) -> str:
        text = self.cells.get(column, "")
        if self.decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise self.fault(column, "a number with a point for decimals and nothing between thousands")
        return text.replace(",", ".") if self.decimal_comma else text

    def number(self, column: str, least: float = 0) -> float:
        text = self._plain(column)
        if not _NUMBER.fullmatch(text) or not least <= float(text) < 1e15:
            raise self.fault(column, "a number" if least < 0 else f"a number, {least:g} or more")
        return float(text)

    def whole(self, column: str, least: float = 0) -> int:
        if (value := self.number(column, least)) != math.floor(value):
            raise self.fault(column, "a whole number")
        return int(value)

    def flag(self, column: str) -> bool:
        if (text := self.cells[column].lower()) not in ("true", "yes", "1", "false", "no", "0"):
            raise self.fault(column, "true or false")
        return text in ("true", "yes", "1")

    def span(self, column: str) -> float:
        """Seconds, or Slurm's [days-][hours:]minutes:seconds."""
        if clock := _CLOCK.fullmatch(self.cells.get(column, "")):
            return sum(float(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
        return self.number(column)


class Times:
    """Reads the time columns of a table: seconds, or dates. Whether the day comes first is settled over all rows."""

    def __init__(self, rows: list[Row], columns: Collection[str]) -> None:
        cells = [(row, column) for row in rows for column in columns if column in row.cells]
        self._first = cells[0][0].cells[cells[0][1]] if cells else None
        self.dated = bool(cells) and not _NUMBER.fullmatch(cells[0][0]._plain(cells[0][1]))
        serials = [_SERIAL_DAY.fullmatch(row._plain(column)) for row, column in cells if not self.dated]
        if len(serials) > 1 and all(serials) and any(match and match[1] for match in serials):
            raise InputError(
                f"line {cells[0][0].line}: times such as {cells[0][0].cells[cells[0][1]]} may be a spreadsheet's days. "
                "Write them as dates or as seconds from 0, or multiply them by 86400 with --columns."
            )
        found = [
            (row, match) for row, column in cells if self.dated and (match := _DAY_AND_MONTH.match(row.cells[column]))
        ]
        self._day_first = any(int(match[1]) > 12 or match[2] == "." for _, match in found)
        month_first = any(int(match[3]) > 12 for _, match in found)
        unclear = [(row, match) for row, match in found if int(match[1]) != int(match[3])]
        if unclear and self._day_first == month_first:
            row, match = unclear[0]
            raise InputError(
                f"line {row.line}: in {quote(match[0])} the day or the month may come first. Use YYYY-MM-DD."
            )

    def seconds(self, row: Row, column: str) -> float:
        """A date without a zone is taken as UTC."""
        text = row.cells.get(column, "")
        if not self.dated:
            return row.number(column)
        try:
            if _NUMBER.fullmatch(text) or not re.search(r"\d{4}|\d[/.-]\d+[/.-]\d", text):
                raise ValueError
            try:
                moment = datetime.fromisoformat(text)
            except ValueError:
                moment = dates.parse(text, dayfirst=self._day_first and bool(_DAY_AND_MONTH.match(text)))
        except (ValueError, OverflowError):
            expected = "a date and time, as in the first row"
            raise row.fault(column, "seconds, or a date and time" if text == self._first else expected) from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def date_of_start(first_s: float, is_dated: bool = False) -> float | None:
    """The Unix time at which a trace begins, if it gives dates or such times. Its first row is at `first_s`."""
    return first_s if is_dated or first_s > _LEAST_UNIX_TIME else None


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


Known = Mapping[str, Collection[str]]  # by our name for a column: its other titles, the preferred first


class Table(NamedTuple):
    titles: list[str]
    header_line: int
    lines: Iterator[tuple[int, list[str]]]  # those under the header: each one's number and cells
    decimal_comma: bool  # a comma is not the separator, so it may stand before decimals

    def has(self, *titles: str) -> bool:
        return set(map(_key, titles)) <= set(map(_key, self.titles))

    def lacking(self, name: str) -> InputError:
        titles = ", ".join(filter(None, self.titles))
        return InputError(f"there is no column {name}; it has {titles}. --columns can name another.")

    def read(self, known: Known, chosen: Chosen = NONE_CHOSEN) -> tuple[list[Row], list[str], list[str]]:
        """The rows, our columns that the table has, and the titles that are none of ours."""
        titles, rows = self.titles, []
        chosen = {name: column for name, column in chosen.items() if name in known}
        places = self._places(known, chosen)
        width = max(i for i, title in enumerate(titles) if title) + 1
        for line, cells in self.lines:
            if not any(cells) or cells == titles or cells[0].startswith("#") or _RULE.fullmatch("".join(cells)):
                continue
            if _key(cells[0]) in ("total", "totals", "sum", "grandtotal"):
                raise InputError(f"line {line}: this looks like a row of totals. Remove it.")
            if any(cells[len(titles) :]) or len(cells) < width:
                raise InputError(f"line {line}: the row has {len(cells)} values, but the header has {width}")
            found = {name: cells[i] for name, i in places.items() if cells[i].lower() not in _BLANKS}
            rows.append(Row(line, found, self.decimal_comma, chosen))
        if self.decimal_comma:
            _check_decimal_marks(rows)
        for name, column in chosen.items():
            if column.factor:
                _multiply(rows, name, column.factor)
        ours = _names_by_key({name: others for name, others in known.items() if name not in chosen}, chosen)
        return rows, list(places), [title for title in titles if title and _key(title) not in ours]

    def _places(self, known: Known, chosen: Chosen) -> dict[str, int]:
        """By our name for each column that the table has, from left to right."""
        keys, places = list(map(_key, self.titles)), {}
        taken = {_key(column.title) for column in chosen.values()}
        for name, others in known.items():
            if name not in chosen:
                wanted = [key for key in map(_key, (name, *others)) if key not in taken]
            elif not (title := chosen[name].title):
                continue
            elif self.has(title):
                wanted = [_key(title)]
            else:
                raise InputError(f"there is no column {quote(title)} for {name}. {suggest(title, self.titles)}")
            if key := next((key for key in wanted if key in keys), None):
                places[name] = keys.index(key)
                if keys.count(key) > 1:
                    raise InputError(
                        f"line {self.header_line}: the column {quote(self.titles[places[name]])} is there twice"
                    )
        return dict(sorted(places.items(), key=lambda item: item[1]))


def _names_by_key(known: Known, chosen: Chosen) -> dict[str, str]:
    names = {_key(title): name for name, titles in known.items() for title in (name, *titles)}
    return names | {_key(column.title): name for name, column in chosen.items() if column.title}


def find_table(text: str, known: Known, chosen: Chosen = NONE_CHOSEN) -> Table:
    """The header is the line, and its separator the one, that gives most of the titles that we know."""
    names, lines = _names_by_key(known, chosen), text.split("\n")
    splits = (
        (i, mark, line.split(mark or None))
        for i, line in enumerate(lines[:_HEADER_WITHIN])
        for mark in (*_SEPARATORS, "")
    )
    scored = (
        (len({names.get(_key(title)) for title in titles} - {None}), -i, bool(mark), mark) for i, mark, titles in splits
    )
    count, top, _, mark = max(scored)
    if count < 2:
        raise InputError(_no_header(text, list(known)))
    cut = _by_separator(lines, -top, mark) if mark else _by_position(lines, -top)
    header_line, titles = next(cut)
    return Table(titles, header_line, cut, mark != ",")


def _no_header(text: str, names: list[str]) -> str:
    if not (first := text.strip().partition("\n")[0]):
        return "it is empty"
    return (
        f"no header line was found. It needs columns such as {', '.join(names[:4])}, and it begins {quote(first)}. "
        f"Give your own titles with --columns, as in '{names[0]}=TITLE,{names[1]}=TITLE'."
    )


def _multiply(rows: list[Row], name: str, factor: float) -> None:
    """A part of a GPU or of a node is rounded up."""
    for row in rows:
        if name in row.cells:
            value = round(row.number(name) * factor, 9)
            row.cells[name] = str(math.ceil(value) if name in COUNTS else value)


def _check_decimal_marks(rows: list[Row]) -> None:
    """Beside numbers such as 90,5, the point in 3.600 may stand between thousands."""
    if not any(_DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row.cells.values()):
        return
    for row in rows:
        for column, cell in row.cells.items():
            if _THOUSANDS_POINT.fullmatch(cell):
                raise row.fault(column, "a number with nothing between thousands, and a decimal comma like the others")


def _by_separator(lines: list[str], top: int, mark: str) -> Iterator[tuple[int, list[str]]]:
    quoting: Literal[0, 3] = csv.QUOTE_NONE if mark == "|" else csv.QUOTE_MINIMAL  # sacct never quotes
    reader = csv.reader(
        io.StringIO("\n".join(lines[top:])), delimiter=mark, skipinitialspace=True, quoting=quoting, strict=True
    )
    try:
        for cells in reader:
            yield top + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"line {top + reader.line_num}: {error}. Is a quote left open?") from None


def _by_position(lines: list[str], top: int) -> Iterator[tuple[int, list[str]]]:
    """Columns under a rule of dashes, as sacct prints them; without one, split at spaces."""
    rule = lines[top + 1] if top + 1 < len(lines) and _RULE.fullmatch(lines[top + 1]) else ""
    spans = [slice(*match.span()) for match in re.finditer(r"[-=]+", rule)]
    for number, line in enumerate(lines[top:], top + 1):
        yield number, [line[span].strip() for span in spans] if spans else line.split()
