"""The journal in a directory, for one server.

SQLite takes a damaged write-ahead log for one that ends early, and so would lose commits in silence. The file
`reached` guards against that: after each commit it gets the entry's number, which the journal must then always reach.
"""

import errno
import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rackfit.service.journal.store import (
    TABLES,
    VERSION,
    DamagedError,
    Entry,
    FullError,
    Image,
    Part,
    Query,
    Store,
    StoreError,
)

JOURNAL = "journal.sqlite"
_MAGIC = b"SQLite format 3\0"
_INSERT = "INSERT INTO rackfit_entries VALUES (?, ?, ?, ?, ?)"
_ROOM_BYTES = 256 << 10  # what must fit before writes start again


def _translated(error: sqlite3.Error | OSError) -> StoreError:
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return FullError("the disk is full") if full else StoreError(error.strerror or str(error))
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return FullError("the disk is full")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_ERROR):
        return DamagedError(f"it is damaged, or is not rackfit's: {error}")
    return StoreError(str(error))


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _translated(error) from None


def _connect(file: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{file.absolute().as_uri()}?{options}", uri=True, isolation_level=None, check_same_thread=False
    )


def write_database(file: Path, image: Image, entries: Sequence[Entry], journal_mode: str = "DELETE") -> None:
    """The file appears whole or not at all."""
    draft = file.with_name(f".{file.name}.draft")
    with _translating():
        try:
            draft.unlink(missing_ok=True)
            with closing(_connect(draft, "mode=rwc")) as database:
                database.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = FULL; BEGIN")
                for table in TABLES:
                    database.execute(table.format(blob="BLOB", key="INTEGER"))
                database.execute("INSERT INTO rackfit_meta VALUES (?, 0, '')", [VERSION])
                database.execute("INSERT INTO rackfit_image VALUES (?, ?, ?)", image)
                database.executemany(_INSERT, entries)
                database.commit()
                database.execute(f"PRAGMA journal_mode = {journal_mode}")
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
        for folder in file.absolute().parents[:2]:  # the directory may be new too
            with suppress(PermissionError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


class SqliteStore(Store):
    shared = False

    def __init__(self, path: Path, *, serving: bool) -> None:
        """Unless it is for `serving`, it only reads, beside any server; and `path` may be a backup file."""
        self.name, self._serving = str(path), serving
        self._file = path / JOURNAL if serving or path.is_dir() else path
        self._mark = path / "reached"
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._read_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._descriptors: list[int] = []
        if serving:
            self._lock_directory(path)

    def _lock_directory(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise StoreError("it is a file, not a directory. To serve from a backup, use rackfit restore first.")
        with _translating():
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptors.append(os.open(path, os.O_RDONLY))
            try:
                fcntl.flock(self._descriptors[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise StoreError(
                    "another rackfit server is using it. Stop that one, or use another directory."
                ) from None

    def is_empty(self) -> bool:
        with _translating():
            if not self._file.exists() and (self._mark.exists() or Path(f"{self._file}-wal").exists()):
                raise DamagedError(f"it is damaged: {JOURNAL} is missing")
            return not self._file.exists()

    def create(self, image: Image, entries: Sequence[Entry] = ()) -> bool:
        if empty := self.is_empty():
            write_database(self._file, image, entries, "WAL")
        return empty

    def read(self) -> tuple[Image, list[Entry]]:
        with _translating():
            mark = self._mark.read_bytes().strip(b"\0") if self._mark.exists() else b""
            if not self._reader:  # later on, closing the file would drop SQLite's locks on it
                with self._file.open("rb") as file:
                    if file.read(len(_MAGIC)) != _MAGIC:
                        raise DamagedError(f"it is damaged: {self._file.name} is empty, or is not a database")
        image, entries = super().read()
        with self._reading() as query:
            if (verdict := query("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise DamagedError(f"it is damaged: {' '.join(verdict.split())}")
        last = entries[-1].seq if entries else 0
        if mark.isdigit() and int(mark) > last:
            raise DamagedError(f"it is damaged: the journal had reached entry {int(mark):,}, but ends at {last:,}")
        return image, entries

    @contextmanager
    def _reading(self) -> Iterator[Query]:
        with self._read_lock, _translating():
            database = self._reader or _connect(self._file, self._gently())
            try:
                database.execute("BEGIN")
                yield lambda sql, *values: database.execute(sql, values).fetchall()
            finally:
                database.rollback() if self._reader else database.close()

    def _gently(self) -> str:
        """Until it has been found sound nothing may be written, not even SQLite's index of its log."""
        if not self._serving:
            return "mode=ro"
        if not Path(f"{self._file}-wal").exists():
            return "immutable=1"
        return "mode=ro&readonly_shm=1" if Path(f"{self._file}-shm").exists() else "mode=ro"

    def lead(self, address: str) -> None:
        with self._read_lock, self._write_lock, _translating():
            if not self._reader:
                self._writer = _connect(self._file, "mode=rw")
                self._writer.executescript(
                    "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216;"
                    "PRAGMA temp_store = MEMORY"
                )
                self._descriptors.append(os.open(self._mark, os.O_WRONLY | os.O_CREAT, 0o644))
                self._reader = _connect(self._file, "mode=ro")
        self._write("UPDATE rackfit_meta SET leader = hex(randomblob(?))", _ROOM_BYTES // 2)
        self._write("UPDATE rackfit_meta SET epoch = epoch + 1, leader = ?", address)

    def append(self, entry: Entry | None) -> None:
        if entry:
            self._write(_INSERT, *entry)
            with suppress(OSError):  # the mark may lag
                os.pwrite(self._descriptors[-1], b"%020d" % entry.seq, 0)

    def _write(self, sql: str, *values: object) -> None:
        assert self._writer
        try:
            with self._write_lock:
                self._writer.execute(sql, values)
        except sqlite3.Error as error:
            raise _translated(error) from None

    def _empty(self, part: Part, start: int, stop: int) -> None:
        """The rows are taken out and put back, as SQLite does not merge pages whose rows have only shrunk."""
        assert self._writer
        rows = f"rackfit_entries WHERE seq >= {start:d} AND seq < {stop:d}"
        with self._reading() as query:
            if not query(f"SELECT 1 FROM {rows} AND {part} IS NOT NULL LIMIT 1"):
                return
        columns = ", ".join("NULL" if column == part else column for column in Entry._fields)
        with self._write_lock, _translating(), self._writer:  # which rolls back after an error
            self._writer.executescript(
                f"""BEGIN;
                CREATE TEMP TABLE kept AS SELECT {columns} FROM {rows};
                DELETE FROM {rows};
                INSERT INTO rackfit_entries SELECT * FROM kept;
                DROP TABLE kept;
                COMMIT"""
            )

    def resign(self) -> None:
        pass  # the directory stays locked

    def close(self) -> None:
        with self._read_lock, self._write_lock:
            for database in filter(None, (self._reader, self._writer)):
                database.close()
            while self._descriptors:
                os.close(self._descriptors.pop())
