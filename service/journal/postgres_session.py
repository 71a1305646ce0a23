"""One connection to PostgreSQL: its settings, and its errors as a store's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from rackfit.service.journal.store import DamagedError, FullError, Query, StoreError

_DEFAULTS = {
    "application_name": "rackfit",
    "connect_timeout": 3,
    "keepalives_idle": 1,
    "keepalives_interval": 1,
    "tcp_user_timeout": 5000,
}
# A session takes its database's encoding unless it names one, and under SQL_ASCII psycopg gives all text as bytes.
_REQUIRED = {"client_encoding": "UTF8"}


class Session:
    """A connection for one thread at a time, made anew after it breaks."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._options: dict[str, Any] = _DEFAULTS | given | _REQUIRED
        self._lock = threading.Lock()
        self.connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def used(self, *, reconnect: bool = True) -> Iterator[Query]:
        with self._lock:
            try:
                if not self.connection:
                    if not reconnect:
                        raise StoreError("the connection to the database was lost")
                    self._connect()
                yield self._query
            except BaseException as error:
                self._drop()
                raise _translated(error) if isinstance(error, psycopg.Error) else error from None

    def close(self) -> None:
        with self._lock:
            self._drop()

    def _connect(self) -> None:
        self.connection = psycopg.connect(autocommit=True, **self._options)
        # Also where it is on already, so that a reload of the database's settings can't turn it off.
        if self._query("SHOW synchronous_commit")[0][0] in ("off", "on"):
            self._query("SET synchronous_commit = on")

    def _query(self, sql: str, *values: object) -> list[Any]:
        assert self.connection
        cursor = self.connection.execute(sql.replace("?", "%s"), values or None, binary=True)
        return cursor.fetchall() if cursor.description else []

    def _drop(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None


def _translated(error: psycopg.Error) -> StoreError:
    if isinstance(error, psycopg.errors.DiskFull) and error.diag.severity_nonlocalized == "ERROR":
        return FullError("the database's disk is full")
    text = error.diag.message_primary or str(error).strip().partition("\n")[0]
    if isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
        return DamagedError(f"it is damaged: {text}")
    return StoreError(" ".join(text.split()))
