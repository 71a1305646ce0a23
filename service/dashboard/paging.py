"""One page of a list."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, TypeVar

T = TypeVar("T")

PAGE_ROWS = 10


class Page(TypedDict):
    total: int
    first: int  # the index of its first row
    size: int  # of a full page
    rows: list[Any]


def page_of(items: Sequence[T], first: int, row: Callable[[T], Any]) -> Page:
    """If the list has shrunk and ends before `first`, its last page."""
    first = max(min(first, (len(items) - 1) // PAGE_ROWS * PAGE_ROWS), 0)
    return Page(total=len(items), first=first, size=PAGE_ROWS, rows=list(map(row, items[first : first + PAGE_ROWS])))
