"""A command's CLUSTER: a file, worked on in memory, or a server."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rackfit.cli.output import note
from rackfit.cluster import Cluster, InputError, load, save
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import Engine
from rackfit.engine.api import answer_all_notices, with_standbys

if TYPE_CHECKING:
    from rackfit.service import Client

LOCAL_SERVER = "grpc://127.0.0.1:7272"
_SQLITE_HEADER = b"SQLite format 3\0"


@dataclass(frozen=True)
class Source:
    name: str
    spares: str | None = None
    levels: str | None = None
    topology: str | None = None
    out: Path | None = None

    def __post_init__(self) -> None:
        if self.is_server:
            for flag in ("spares", "levels", "topology"):
                if getattr(self, flag) is not None:
                    raise InputError(f"--{flag} is for files. A server's is set by rackfit serve.")
        if self.out:
            check_output(self.out, *([] if self.is_server else [Path(self.name)]))

    @property
    def is_server(self) -> bool:
        return self.name.startswith(("grpc://", "grpcs://"))

    @property
    def level_names(self) -> list[str] | None:
        return [level.strip() for level in self.levels.split(",")] if self.levels else None

    def client(self) -> "Client":
        return connect(self.name, retry_s=5 if "," in self.name else 1)

    def read(self, now: float | None = None) -> Cluster:
        if self.is_server:
            with self.client() as client:
                return client.snapshot()
        try:
            cluster = load(
                self.name, levels=self.level_names, topology=self.topology, spares=self.spares, now=now, warn=note
            )
        except InputError:
            _hint_at_a_server(self.name)
            raise
        return with_standbys(cluster)

    @contextmanager
    def opened(self, *, changing: bool = False) -> Iterator["Engine | Client"]:
        """Something to give commands to. Afterwards, the result is written to `--out`."""
        if self.is_server:
            with self.client() as client:
                yield client
                if self.out:
                    save(client.snapshot(), self.out)
            return
        engine = Engine(self.read())
        yield engine
        if self.out:
            answer_all_notices(engine)
            save(engine.snapshot(), self.out)
        elif changing and sys.stderr.isatty():
            note(f"{self.name} is unchanged. To keep the result, add --out FILE.")


def _hint_at_a_server(name: str) -> None:
    """Raises a more helpful error if a CLUSTER that can't be read is a server's state, backup or address."""
    if os.path.isfile(os.path.join(name, "journal.sqlite")) or name.startswith(("postgresql://", "postgres://")):
        raise InputError("CLUSTER can't be a server's state. Give that to rackfit serve --state, and ask the server.")
    if os.path.isfile(name):
        with suppress(OSError), open(name, "rb") as file:
            if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
                raise InputError(f"{name}: CLUSTER can't be a backup. Use rackfit restore, and serve that state.")
    elif re.fullmatch(r"(\w+://)?[^/@]+:\d+/?", name):
        raise InputError(f"{name}: there is no such file. For a server, write grpc://HOST:PORT, or grpcs:// with TLS.")


def connect(address: str, retry_s: float) -> "Client":
    """Credentials come from the environment, where other users can't see them."""
    from rackfit.service import Client
    from rackfit.service.access import read_token

    token, file, ca, cert, key = (
        os.environ.get(f"RACKFIT_{name}") or None for name in ("TOKEN", "TOKEN_FILE", "CA", "CERT", "KEY")
    )
    return Client(
        address, retry_s=retry_s, token=token or (read_token(Path(file)) if file else None), ca=ca, cert=cert, key=key
    )


def check_output(out: Path, *inputs: Path) -> None:
    """Before any work is done."""
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"{out}: can't be written: {'it is a folder' if out.is_dir() else 'there is no such folder'}")
    if any(out.is_file() and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out}: this is also an input, which is never changed. Write to another file.")


def write_snapshot(cluster: Cluster, out: Path | None, as_json: bool) -> None:
    if out:
        save(cluster, out)
    if as_json or not out:
        sys.stdout.write(documents.dump(snapshot_of(cluster), as_json=as_json))
