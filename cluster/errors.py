"""Errors for bad input. A broken invariant is an AssertionError instead."""

import difflib
from collections.abc import Iterable, Sequence

Place = tuple[str | int, ...]


class InputError(ValueError):
    """The input is wrong, and nothing was changed. The message names the place and the cause."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at: Place = at  # keys and indices into the document, from which a reader finds the line


class UnknownJobError(InputError):
    """No job has this id."""


class JobExistsError(InputError):
    """A different job already has this id."""


class inside:
    """A context that says which part of a larger input an error comes from."""

    __slots__ = ("_at", "_label")

    def __init__(self, label: str, *at: str | int) -> None:
        self._label, self._at = label, at

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            raise type(error)(f"{self._label}: {error}" if self._label else str(error), *self._at, *error.at) from None


def quote(text: object) -> str:
    return f'"{shortened(text)}"'


def shortened(text: object) -> str:
    """Users' text as it appears in a message: short, and with control characters spelt out."""
    shown = str(text)
    shown = shown if len(shown) <= 80 else shown[:77] + "..."
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown)
    return shown


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or else listing them."""
    choices = list(known)
    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word[:80].lower(), by_lower, n=1):
        return f"Did you mean {quote(by_lower[near[0]])}?"
    return f"Use one of: {', '.join(choices[:30])}." if choices else "There are none."


def some(items: Sequence[str], most: int = 3, separator: str = " ") -> str:
    return separator.join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
