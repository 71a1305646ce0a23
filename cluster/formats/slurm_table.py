"""The tables that `sinfo` and `squeue` print. Columns are found by their headings, so any format will do."""

import re
from collections.abc import Iterator, Sequence

from rackfit.cluster.errors import InputError

Row = dict[str, str]  # by heading

_HEADINGS = {"ST": "STATE", "NODELIST(REASON)": "NODELIST", "HOSTNAMES": "NODELIST", "TIME_LIMI": "TIME_LIMIT"}
_NOTHING = ("(null)", "N/A")


def rows(text: str, needed: Sequence[str], command: list[str]) -> Iterator[tuple[int, Row]]:
    """Each row with the number of its line. `command` is what to advise if the `needed` headings are not there."""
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
        cells = _cells(line, headings, barred)
        if len(cells) != len(headings):
            raise InputError(f"line {number}: there are {len(cells)} columns, under {len(headings)} headings")
        yield number, {title: "" if cell in _NOTHING else cell for title, cell in zip(headings, cells, strict=True)}


def _cells(line: str, headings: list[str], barred: bool) -> list[str]:
    cells = line.strip().split("|") if barred else re.findall(r"\(.*\)\s*$|\S+", line)
    while len(cells) > len(headings) and not cells[-1]:
        cells.pop()
    loose = "FEATURES" if barred else "NAME"  # the one column in which the separator may be text
    if (extra := len(cells) - len(headings)) > 0 and loose in headings:
        at = headings.index(loose)
        cells[at : at + extra + 1] = ["|".join(cells[at : at + extra + 1])]
    if cells[-1] == "n/a" and headings[len(cells) :] == ["NODELIST"]:  # a partition without nodes
        cells.append("")
    return [cell.strip() for cell in cells]
