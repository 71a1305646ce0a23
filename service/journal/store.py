"""What SQLite and PostgreSQL have in common: the rows, their checksums, and the queries.

There are three tables. `rackfit_meta` has one row: the format's version, and who leads. `rackfit_image` has one row:
the whole cluster at some revision. `rackfit_entries` has a row for each commit.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

VERSION = 3

TABLES = (
    "CREATE TABLE rackfit_meta (version INTEGER NOT NULL, epoch BIGINT NOT NULL, leader TEXT NOT NULL)",
    "CREATE TABLE rackfit_image (revision BIGINT NOT NULL, racks {blob} NOT NULL, jobs {blob} NOT NULL)",
    "CREATE TABLE rackfit_entries"
    " (seq {key} PRIMARY KEY, revision BIGINT NOT NULL, events {blob}, receipts {blob}, replies {blob})",
)

Query = Callable[..., list[Any]]  # SQL with ? for each of the values that follow it
Part = Literal["events", "replies"]  # of an entry: those that may go before it does


class StoreError(Exception):
    """The store can't be read or written just now."""


class FullError(StoreError):
    """There is no room, and nothing was written."""


class DamagedError(StoreError):
    """What is stored can't be trusted, or is not for this release to read."""


class Image(NamedTuple):
    revision: int
    racks: bytes
    jobs: bytes


class Entry(NamedTuple):
    """One commit. A part is None if there was nothing of the sort, or if it is no longer needed."""

    seq: int
    revision: int  # afterwards
    events: bytes | None
    receipts: bytes | None
    replies: bytes | None


def sealed(data: bytes, number: int) -> bytes:
    """With a checksum that also covers `number`, so that the data is good only in its own row."""
    return data + zlib.crc32(data, number & 0xFFFFFFFF).to_bytes(4)


def opened(data: bytes, number: int, what: str) -> bytes:
    if zlib.crc32(body := data[:-4], number & 0xFFFFFFFF).to_bytes(4) != data[-4:]:
        raise DamagedError(f"it is damaged: {what} fails its checksum")
    return body


class Store(ABC):
    name: str  # for messages; it holds no secret
    shared: bool  # other servers may lead, so only a leader knows that its state is the latest

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def create(self, image: Image, entries: Sequence[Entry] = ()) -> bool:
        """Fill an empty store, whole or not at all. Returns False if it is not empty."""

    @abstractmethod
    def lead(self, address: str) -> str | None:
        """Try to become the one writer. Returns None if that worked, or else who leads."""

    @abstractmethod
    def append(self, entry: Entry | None) -> None:
        """Commit an entry, or with None only make sure of still leading."""

    @abstractmethod
    def resign(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _reading(self) -> AbstractContextManager[Query]:
        """Queries that all see one moment, and hold up no write."""

    @abstractmethod
    def _write(self, sql: str, *values: object) -> None: ...

    @abstractmethod
    def _empty(self, part: Part, start: int, stop: int) -> None:
        """Free the room that one part takes in the entries from `start` up to `stop`."""

    def read(self) -> tuple[Image, list[Entry]]:
        """The image, and the entries without the events that it covers."""
        with self._reading() as query:
            _check_version(query("SELECT version FROM rackfit_meta"))
            if len(images := query("SELECT revision, racks, jobs FROM rackfit_image")) != 1:
                raise DamagedError("it is damaged: it has no image of the cluster")
            columns = "seq, revision, CASE WHEN revision > ? THEN events END, receipts, replies"
            rows = query(f"SELECT {columns} FROM rackfit_entries ORDER BY seq", images[0][0])
            return Image(*images[0]), list(map(Entry._make, rows))

    def entries_after(self, seq: int) -> list[Entry]:
        """The version is checked each time, since a leader of a later release may have raised it meanwhile."""
        with self._reading() as query:
            _check_version(query("SELECT version FROM rackfit_meta"))
            columns = "seq, revision, events, receipts, replies"
            return list(
                map(Entry._make, query(f"SELECT {columns} FROM rackfit_entries WHERE seq > ? ORDER BY seq", seq))
            )

    def events_between(self, revision: int, last_seq: int) -> list[tuple[int, bytes]]:
        """The seq and events of each entry that goes beyond a revision, latest first."""
        with self._reading() as query:
            where = "revision > ? AND seq <= ? AND events IS NOT NULL"
            return query(f"SELECT seq, events FROM rackfit_entries WHERE {where} ORDER BY seq DESC", revision, last_seq)

    def first_seq_beyond(self, revision: int, start: int) -> int | None:
        with self._reading() as query:
            sql = "SELECT seq FROM rackfit_entries WHERE seq >= ? AND revision > ? ORDER BY seq LIMIT 1"
            return next((int(row[0]) for row in query(sql, start, revision)), None)

    def upgrade(self) -> None:
        """A new leader calls this before it writes, so that an earlier release refuses the store, not misreads it.

        Nothing else is rewritten: an image's or entry's shape tells its version, and old ones go with compaction.
        """
        self._write("UPDATE rackfit_meta SET version = ? WHERE version < ?", VERSION, VERSION)

    def put_image(self, image: Image) -> None:
        self._write("UPDATE rackfit_image SET revision = ?, racks = ?, jobs = ? WHERE revision < ?", *image, image[0])

    def forget(self, part: Literal["entries"] | Part, start: int, stop: int) -> None:
        if part == "entries":
            self._write("DELETE FROM rackfit_entries WHERE seq >= ? AND seq < ?", start, stop)
        else:
            self._empty(part, start, stop)


def _check_version(rows: list[Any]) -> None:
    if len(rows) != 1 or type(rows[0][0]) is not int or rows[0][0] < 1:
        raise DamagedError("it is damaged: it has no version")
    if rows[0][0] > VERSION:
        raise DamagedError(
            f"it is of version {rows[0][0]}, and this release reads up to version {VERSION}. Use a newer rackfit."
        )
