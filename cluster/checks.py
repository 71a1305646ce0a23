"""Checks on single values, shared by files, calls and the Python API."""

import math
from numbers import Integral, Real

from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.limits import MAX_NAME_CHARS, MAX_SECONDS


def whole(field: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{field} must be a whole number, not {quote(value)}", field)
    if not least <= int(value) <= most:
        raise InputError(f"{field} must be from {least:,} to {most:,}, not {int(value):,}", field)
    return int(value)


def _number(value: object) -> float:
    """NaN, which is in no range, for anything that a float can't stand for."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def finite(field: str, value: object) -> float:
    if not math.isfinite(number := _number(value)):
        raise InputError(f"{field} must be a finite number, not {quote(value)}", field)
    return number


def seconds(field: str, value: object, most: float = MAX_SECONDS) -> float:
    if not 0 <= (number := _number(value)) <= most:
        raise InputError(f"{field} must be seconds from 0 to {most:.0e}, not {quote(value)}", field)
    return number


def fraction(field: str, value: object, *, closed: bool = False) -> float:
    """Between 0 and 1, and with `closed` perhaps either."""
    if not isinstance(value, Real) or not (0 <= float(value) <= 1 if closed else 0 < float(value) < 1):
        raise InputError(
            f"{field} must be a fraction {'from 0 to' if closed else 'between 0 and'} 1, not {quote(value)}", field
        )
    return float(value)


def flag(field: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{field} must be true or false, not {quote(value)}", field)
    return value


def text(field: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{field} must be text, not {quote(value)}", field)
    if len(value) > MAX_NAME_CHARS or not value.isprintable():
        raise InputError(f"{field} {quote(value)} must be at most {MAX_NAME_CHARS} printable characters", field)
    return value


def name(field: str, value: object) -> str:
    if not text(field, value):
        raise InputError(f"{field} must not be empty", field)
    return str(value)
