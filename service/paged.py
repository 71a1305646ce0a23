"""A large first-in, first-out mapping whose memory stays level while keys come and go.

One dictionary would not do. Once it is full of the holes that deleted keys leave, Python rebuilds it with room for
three times its keys, which holds up a call and leaves the old table as a gap in the heap. Here keys go only into the
newest of some small dictionaries, and each is let go when its last key has left. As they hold only text and bytes, the
cyclic collector does not look into them.
"""

from collections.abc import Iterator
from itertools import chain

_PAGE_KEYS = 10_000


class PagedDict:
    """Keys come out oldest first. One thread at a time may use it, but any may ask whether a key is `in` it."""

    def __init__(self) -> None:
        self._pages: tuple[dict[str, bytes], ...] = ()  # oldest first; none is empty, and no key is in two
        self._added_to_last_page = 0
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._pages)

    def __contains__(self, key: str) -> bool:
        return self._page_of(key) is not None

    def __getitem__(self, key: str) -> bytes:
        return (self._page_of(key) or {})[key]

    def items(self) -> Iterator[tuple[str, bytes]]:
        return chain.from_iterable(page.items() for page in self._pages)

    def add(self, key: str, value: bytes) -> None:
        """The key must not be there already."""
        if not self._pages or self._added_to_last_page == _PAGE_KEYS:
            self._pages, self._added_to_last_page = (*self._pages, {}), 0
        self._pages[-1][key] = value
        self._added_to_last_page += 1
        self._size += 1

    def pop(self, key: str) -> bytes:
        """Remove a key and give its value, or no bytes if it is not there."""
        if (page := self._page_of(key)) is None:
            return b""
        value = page.pop(key)
        self._size -= 1
        if not page:
            self._pages = tuple(filter(None, self._pages))
        return value

    def clear(self) -> None:
        self._pages, self._size = (), 0

    def _page_of(self, key: str) -> dict[str, bytes] | None:
        for page in self._pages:
            if key in page:
                return page
        return None
