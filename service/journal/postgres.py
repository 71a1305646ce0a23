"""The journal in PostgreSQL, shared by a leader and its followers.

The leader is the session that holds an advisory lock. A frozen leader would hold it for ever, so a follower ends a
session that has been silent for too long. Safety rests on neither: each new leader raises the epoch, and an entry is
written only under the present one.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rackfit.service.journal.store import (
    TABLES,
    VERSION,
    DamagedError,
    Entry,
    FullError,
    Image,
    Query,
    Store,
    StoreError,
)

SILENCE_S = 2.0  # after which a leader is taken for dead
_BEAT_S = 0.25
_LOCK_CLASS = 0x7266  # "rf"; the lock's other half is the table's number, so each schema is a cluster of its own
_TABLE = "'rackfit_meta'::regclass::oid"
_DEFAULTS = {
    "application_name": "rackfit",
    "connect_timeout": 3,
    "keepalives_idle": 1,
    "keepalives_interval": 1,
    "tcp_user_timeout": 5000,
}
_END_SILENT_LEADER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND clock_timestamp() - state_change > interval '{SILENCE_S} s' AND pid IN (
        SELECT pid FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND classid = {_LOCK_CLASS} AND objid = {_TABLE}
    )"""


class _Session:
    """A connection for one thread at a time, made anew after it breaks."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options, self._lock = options, threading.Lock()
        self.connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def used(self, *, reconnect: bool = True) -> Iterator[Query]:
        with self._lock:
            try:
                if not self.connection:
                    if not reconnect:
                        raise StoreError("the connection to the database was lost")
                    self.connection = psycopg.connect(autocommit=True, **self._options)
                    if self._query("SHOW synchronous_commit") == [("off",)]:
                        self._query("SET synchronous_commit = on")
                yield self._query
            except BaseException as error:
                self._drop()
                raise self._translated(error) if isinstance(error, psycopg.Error) else error from None

    def _query(self, sql: str, *values: object) -> list[Any]:
        assert self.connection
        cursor = self.connection.execute(sql.replace("?", "%s"), values or None, binary=True)
        return cursor.fetchall() if cursor.description else []

    def _translated(self, error: psycopg.Error) -> StoreError:
        if isinstance(error, psycopg.errors.DiskFull) and error.diag.severity_nonlocalized == "ERROR":
            return FullError("the database's disk is full")
        text = error.diag.message_primary or str(error).strip().partition("\n")[0]
        if isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
            return DamagedError(f"it is damaged: {text}")
        return StoreError(" ".join(text.split()))

    def _drop(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    def close(self) -> None:
        with self._lock:
            self._drop()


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
        self._reader, self._writer = _Session(_DEFAULTS | given), _Session(_DEFAULTS | given)
        self._epoch = 0
        self._resigned = threading.Event()

    def is_empty(self) -> bool:
        with self._reader.used() as query:
            return bool(query("SELECT to_regclass('rackfit_meta') IS NULL")[0][0])

    def create(self, image: Image, entries: Sequence[Entry] = ()) -> bool:
        with self._writer.used() as query:
            query(f"SELECT pg_advisory_lock({_LOCK_CLASS}, 0)")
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
            query(f"SELECT pg_advisory_unlock({_LOCK_CLASS}, 0)")
        return empty

    @contextmanager
    def _reading(self) -> Iterator[Query]:
        with self._reader.used() as query:
            query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield query
            query("COMMIT")

    def lead(self, address: str) -> str | None:
        with self._writer.used() as query:
            if not query(f"SELECT pg_try_advisory_lock({_LOCK_CLASS}, {_TABLE}::int)")[0][0]:
                query(_END_SILENT_LEADER)
                return str(query("SELECT leader FROM rackfit_meta")[0][0])
            ((self._epoch,),) = query("UPDATE rackfit_meta SET epoch = epoch + 1, leader = ? RETURNING epoch", address)
        self._resigned = threading.Event()
        threading.Thread(target=self._beat, args=[self._resigned], name="heartbeat", daemon=True).start()
        return None

    def _beat(self, resigned: threading.Event) -> None:
        """On a thread of its own, so that a long call or a long replay is not taken for death."""
        while not resigned.wait(_BEAT_S):
            try:
                with self._writer.used(reconnect=False) as query:
                    query("SELECT 1")
            except StoreError:
                return

    def append(self, entry: Entry | None) -> None:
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

    def resign(self) -> None:
        self._resigned.set()
        self._writer.close()

    def close(self) -> None:
        self.resign()
        self._reader.close()
