"""Slurm's notation for lists of names, such as `r01n[00-15],login3`. Order is kept both ways."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.limits import MAX_NAME_CHARS, MAX_NODES, MAX_RANGE_NAMES

Hostlist = str | Sequence[str]

_TERM = re.compile(r"(?:[^\s,\[]++|\[[^\[\]]*+\]?)++")
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")
_LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]{1,18})([^0-9]*)")


class _Bracket(NamedTuple):
    ranges: tuple[tuple[int, int, int], ...]  # low, high, least width
    size: int
    digits: int


class _Term(NamedTuple):
    texts: list[str]  # around the brackets
    brackets: list[_Bracket]
    size: int


def expand(hostlist: Hostlist, limit: int = MAX_NODES) -> list[str]:
    """The names in a hostlist, or in a list of them."""
    names: list[str] = []
    for texts, brackets, _ in _parse(hostlist, limit):
        grown = texts[:1]
        for bracket, text in zip(brackets, texts[1:], strict=True):
            numbers = (_few_numbers if bracket.size <= 256 else _numbers)(bracket)
            grown = [f"{head}{number}{text}" for head in grown for number in numbers]
        names += grown
    return names


def _numbers(bracket: _Bracket) -> list[str]:
    return [str(n).zfill(width) for low, high, width in bracket.ranges for n in range(low, high + 1)]


_few_numbers = lru_cache(1024)(_numbers)


def count(hostlist: Hostlist, limit: float = math.inf) -> int:
    """How many names `expand` would give, without making them."""
    return sum([term.size for term in _parse(hostlist, limit)])


def length(hostlist: Hostlist) -> int:
    """Its characters, with one between the items of a list."""
    try:
        return len(hostlist if isinstance(hostlist, str) else ",".join(hostlist))
    except TypeError:
        raise _not_a_hostlist(hostlist) from None


def compress(names: Iterable[str]) -> str:
    """A hostlist that expands to exactly these names, in this order."""
    names = list(names)
    prefix, _, suffix = _split(names[0]) if 1 < len(names) <= 256 else ("", "", None)
    if suffix == "" and (short := _short_ranges(" ".join(["", *names]).replace(f" {prefix}", "\n"))):
        return f"{prefix}[{short}]"
    terms = []
    for (prefix, suffix), group in groupby(map(_split, names), key=lambda parts: (parts[0], parts[2])):
        numbers = [parts[1] for parts in group]
        if len(numbers) == 1 or suffix is None:
            terms += [prefix + number + (suffix or "") for number in numbers]
        else:
            terms.append(f"{prefix}[{_as_ranges(numbers)}]{suffix}")
    return ",".join(terms)


@lru_cache(4096)
def _short_ranges(numbers: str) -> str:
    """The usual case, of one prefix, each replaced by a line break. Empty if that leaves anything but numbers."""
    return _as_ranges(numbers.split()) if re.fullmatch(r"(\n[0-9]{1,18})+", numbers) else ""


def _split(name: str) -> tuple[str, str, str | None]:
    match = _LAST_NUMBER.fullmatch(name)
    return (match[1], match[2], match[3]) if match else (name, "", None)


def _as_ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        run = runs[-1] if runs else None
        if run and len(run) < MAX_RANGE_NAMES and number == str(int(run[-1]) + 1).zfill(len(run[0])):
            run.append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _parse(hostlist: Hostlist, limit: float) -> list[_Term]:
    """It stops reading as soon as there are more names than `limit`."""
    terms, total = [], 0
    try:
        for part in [hostlist] if isinstance(hostlist, str) else hostlist:
            for match in _TERM.finditer(part):
                least = match[0].count(",") + 1  # each comma in a bracket adds a name or more
                if total + least > limit:
                    raise _too_many(total + least, limit)
                terms.append(term := _parse_term(match[0]))
                total += term.size
                if total > limit:
                    raise _too_many(total, limit)
    except TypeError:
        raise _not_a_hostlist(hostlist) from None
    return terms


def _too_many(total: int, limit: float) -> InputError:
    return InputError(f"the hostlist has at least {total:,} names; the limit is {limit:,}")


def _not_a_hostlist(value: object) -> InputError:
    return InputError(f"{quote(value)} is neither a hostlist nor a list of names")


def _parse_term(term: str) -> _Term:
    if len(term) <= MAX_NAME_CHARS and "[" not in term and "]" not in term and term.isprintable():
        return _Term([term], [], 1)
    pieces = _BRACKET.split(term)
    texts = pieces[::2]
    plain = "".join(texts)
    try:
        if "[" in plain or "]" in plain:
            raise InputError(f"a bracket is not {'closed' if '[' in plain else 'opened'}")
        if not plain.isprintable():
            raise InputError("there is a control or invisible character")
        brackets, size, length = [], 1, len(plain)
        for text in pieces[1::2]:
            brackets.append(bracket := _parse_short_bracket(text) if len(text) < 100 else _parse_bracket(text))
            size, length = size * bracket.size, length + bracket.digits
            if length > MAX_NAME_CHARS:
                break
        if length > MAX_NAME_CHARS:
            raise InputError(f"a name has over {MAX_NAME_CHARS} characters")
    except InputError as error:
        raise InputError(f"hostlist {quote(term)}: {error}") from None
    return _Term(texts, brackets, size)


def _parse_bracket(text: str) -> _Bracket:
    ranges = tuple(map(_parse_range, text.split(",")))
    digits = max(max(width, len(str(high))) for _, high, width in ranges)
    return _Bracket(ranges, sum(high - low + 1 for low, high, _ in ranges), digits)


_parse_short_bracket = lru_cache(1024)(_parse_bracket)


def _parse_range(text: str) -> tuple[int, int, int]:
    match = _RANGE.fullmatch(text)
    if not match:
        raise InputError(f"{quote(text)} is not a number or a range such as 01-18")
    low, high = int(match[1]), int(match[2] or match[1])
    if high < low:
        raise InputError(f"the range {text} falls. Put the lower number first.")
    if high - low >= MAX_RANGE_NAMES:
        raise InputError(f"the range {text} is over the limit of {MAX_RANGE_NAMES:,} names")
    return low, high, len(match[1])
