"""Checks on the kinds of a Python caller's arguments, which Engine and Client share."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, quote

T = TypeVar("T")


def instance(field: str, value: T, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise InputError(f"{field} must be a rackfit.cluster.{kind.__name__}, not {quote(value)}", field)
    return value


def instances(field: str, values: Iterable[T], kind: type[T]) -> list[T]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{field} must be a list, not {quote(values)}", field)
    return [
        value if isinstance(value, kind) else instance(f"{field}[{i}]", value, kind) for i, value in enumerate(values)
    ]


def checked_generation(generation: int) -> int:
    """Anything but a number would match no job's, and pass for a late answer."""
    return checks.whole("generation", generation, -(2**63), 2**63 - 1)


def with_generations(ids: Iterable[str] | Mapping[str, int | None]) -> list[tuple[str, int | None]]:
    """Each id, with the generation that its job must have or None."""
    if isinstance(ids, Mapping):
        return [(job_id, None if given is None else checked_generation(given)) for job_id, given in ids.items()]
    if not isinstance(ids, Iterable):
        raise InputError(f"ids must be a list, not {quote(ids)}", "ids")
    return [(job_id, None) for job_id in ([ids] if isinstance(ids, str) else ids)]
