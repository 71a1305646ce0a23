"""Errors for bad input. A broken invariant is an AssertionError instead."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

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


@contextmanager
def inside(label: str, *at: str | int) -> Iterator[None]:
    """Say which part of a larger input an error comes from."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{label}: {error}" if label else str(error), *at, *error.at) from None


def quote(text: object) -> str:
    """Users' text as it appears in a message: short, and with control characters spelt out."""
    shown = str(text)
    shown = shown if len(shown) <= 80 else shown[:77] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown) + '"'


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or else listing them."""
    choices = list(known)
    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word[:80].lower(), by_lower, n=1):
        return f"Did you mean {quote(by_lower[near[0]])}?"
    return f"Use one of: {', '.join(choices[:30])}." if choices else "There are none."
