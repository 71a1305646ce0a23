"""Slurm's notation for lists of names, such as `r01n[00-15],login3`. Order is kept both ways."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.limits import MAX_NAME_CHARS, MAX_NODES, MAX_RANGE_NAMES

Hostlist = str | Sequence[str]

_TERM = re.compile(r"(?:[^\s,\[]++|\[[^\[\]]*+\]?)++")
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")
_LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]{1,18})([^0-9]*)")

_Range = tuple[int, int, int]  # low, high, least width
_Term = tuple[list[str], list[list[_Range]]]  # the texts around the brackets, and the brackets


def expand(hostlist: Hostlist) -> list[str]:
    """The names in a hostlist, or in a list of them."""
    terms = _parse(hostlist)
    if (total := _size(terms)) > MAX_NODES:
        raise InputError(f"the hostlist has {total:,} names; the limit is {MAX_NODES:,}")
    names: list[str] = []
    for texts, brackets in terms:
        grown = texts[:1]
        for bracket, text in zip(brackets, texts[1:], strict=True):
            tails = [str(n).zfill(width) + text for low, high, width in bracket for n in range(low, high + 1)]
            grown = [head + tail for head in grown for tail in tails]
        names += grown
    return names


def count(hostlist: Hostlist) -> int:
    """How many names `expand` would give, without making them."""
    return _size(_parse(hostlist))


def compress(names: Iterable[str]) -> str:
    """A hostlist that expands to exactly these names, in this order."""
    terms = []
    for (prefix, suffix), group in groupby(map(_split, names), key=lambda parts: (parts[0], parts[2])):
        numbers = [parts[1] for parts in group]
        if len(numbers) == 1 or suffix is None:
            terms += [prefix + number + (suffix or "") for number in numbers]
        else:
            terms.append(f"{prefix}[{_as_ranges(numbers)}]{suffix}")
    return ",".join(terms)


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


def _size(terms: list[_Term]) -> int:
    return sum(math.prod(sum(high - low + 1 for low, high, _ in b) for b in brackets) for _, brackets in terms)


def _parse(hostlist: Hostlist) -> list[_Term]:
    parts = [hostlist] if isinstance(hostlist, str) else hostlist
    if not isinstance(parts, Iterable) or not all(isinstance(part, str) for part in parts):
        raise InputError(f"{quote(hostlist)} is neither a hostlist nor a list of names")
    return [_parse_term(term) for part in parts for term in _TERM.findall(part)]


def _parse_term(term: str) -> _Term:
    pieces = _BRACKET.split(term)
    texts = pieces[::2]
    plain = "".join(texts)
    if "[" in plain or "]" in plain:
        raise InputError(f"hostlist {quote(term)} has a bracket that is not {'closed' if '[' in plain else 'opened'}")
    if not plain.isprintable():
        raise InputError(f"hostlist {quote(term)} has a control or invisible character")
    brackets = [[_parse_range(term, text) for text in bracket.split(",")] for bracket in pieces[1::2]]
    digits = sum(max(max(width, len(str(high))) for _, high, width in bracket) for bracket in brackets)
    if len(plain) + digits > MAX_NAME_CHARS:
        raise InputError(f"hostlist {quote(term)} has a name of over {MAX_NAME_CHARS} characters")
    return texts, brackets


def _parse_range(term: str, text: str) -> _Range:
    match = _RANGE.fullmatch(text)
    if not match:
        raise InputError(f"hostlist {quote(term)}: {quote(text)} is not a number or a range such as 01-18")
    low, high = int(match[1]), int(match[2] or match[1])
    if high < low:
        raise InputError(f"hostlist {quote(term)}: the range {text} falls. Put the lower number first.")
    if high - low >= MAX_RANGE_NAMES:
        raise InputError(f"hostlist {quote(term)}: a range may have at most {MAX_RANGE_NAMES:,} names")
    return low, high, len(match[1])
