"""The journal in PostgreSQL, shared by a leader and its followers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rackfit.service.journal.postgres_election import LEADER_LOCK, Election
from rackfit.service.journal.postgres_session import Session
from rackfit.service.journal.store import TABLES, VERSION, Entry, Image, Part, Query, Store, StoreError

_SMALL_BYTES = 2048  # a part that stays inside its row, so that an update to be rid of it would add more than it frees


class PostgresStore(Store):
    shared = True

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its words would repeat the URL, password and all
            raise StoreError(
                "this is not a PostgreSQL URL. Write it as postgresql://USER@HOST:PORT/DATABASE."
            ) from None
        # An @ or / in a password that was not percent-encoded would put part of it into the host, port or database.
        if url.partition("?")[0].count("@") > 1 or any("@" in str(given.get(key)) for key in ("port", "dbname")):
            raise StoreError("in a PostgreSQL URL, write an @ in the password as %40 and a / as %2F")
        self.name = f"postgresql://{given.get('host', '')}:{given.get('port', 5432)}/{given.get('dbname', '')}"
        self._reader, self._writer = Session(given), Session(given)
        self._election, self._epoch = Election(given), 0

    def is_empty(self) -> bool:
        with self._reader.used() as query:
            return bool(query("SELECT to_regclass('rackfit_meta') IS NULL")[0][0])

    def create(self, image: Image, entries: Sequence[Entry] = ()) -> bool:
        with self._writer.used() as query:
            query(f"SELECT pg_advisory_lock({LEADER_LOCK}, 0)")
            if empty := self.is_empty():
                assert self._writer.connection
                query("BEGIN")
                for table in TABLES:
                    query(table.format(blob="BYTEA", key="BIGINT"))
                query("INSERT INTO rackfit_meta VALUES (?, 0, '')", VERSION)
                query("INSERT INTO rackfit_image VALUES (?, ?, ?)", *image)
                with self._writer.connection.cursor().copy("COPY rackfit_entries FROM STDIN") as copy:
                    for entry in entries:
                        copy.write_row(entry)
                query("COMMIT")
            query(f"SELECT pg_advisory_unlock({LEADER_LOCK}, 0)")
        return empty

    @contextmanager
    def _reading(self) -> Iterator[Query]:
        with self._reader.used() as query:
            query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield query
            query("COMMIT")

    def lead(self, address: str) -> str | None:
        if not self._election.try_to_win():
            with self._reader.used() as query:
                return str(query("SELECT leader FROM rackfit_meta")[0][0])
        self._writer.close()  # an earlier session may have broken unnoticed
        with self._writer.used() as query:
            self._epoch = self._election.start_epoch(query, address)
        return None

    def append(self, entry: Entry | None) -> None:
        if self._election.is_lost():
            raise StoreError("the session that held the lead has ended")
        with self._writer.used(reconnect=False) as query:
            if entry:  # FOR SHARE makes a rise of the epoch wait for this commit, or this commit see the rise
                fenced = "SELECT ?, ?, ?::bytea, ?::bytea, ?::bytea FROM rackfit_meta WHERE epoch = ? FOR SHARE"
                leads = query(f"INSERT INTO rackfit_entries {fenced} RETURNING 1", *entry, self._epoch)
            else:
                leads = query("SELECT 1 FROM rackfit_meta WHERE epoch = ?", self._epoch)
            if not leads:
                raise StoreError("another server has taken the lead")

    def _write(self, sql: str, *values: object) -> None:
        with self._writer.used(reconnect=False) as query:
            query(sql, *values)

    def _empty(self, part: Part, start: int, stop: int) -> None:
        where = f"seq >= ? AND seq < ? AND length({part}) > {_SMALL_BYTES}"
        self._write(f"UPDATE rackfit_entries SET {part} = NULL WHERE {where}", start, stop)

    def resign(self) -> None:
        self._election.resign()
        self._writer.close()

    def close(self) -> None:
        self.resign()
        self._reader.close()
