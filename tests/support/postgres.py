"""A real PostgreSQL on loopback, in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

from support.programs import free_port


def find_programs():
    debian, on_path = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")
    return debian[-1].parent if debian else on_path and Path(on_path).resolve().parent


class Postgres:
    def __enter__(self):
        self.folder, self.port, self._names = Path(tempfile.mkdtemp()), free_port(), count()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "data")
        self.start()
        self._administer("CREATE ROLE rackfit LOGIN")
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        # Not subprocess's own `user`: that takes a full fork, which crashes now and then while gRPC's threads run.
        as_user = ["setpriv", f"--reuid={self._user}"] if self._user else []
        command = [*as_user, find_programs() / program, *arguments]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--pgdata=data", "--log=log", "--options", options)

    def stop(self):
        """As in a crash."""
        self._run("pg_ctl", "stop", "--wait", "--pgdata=data", "--mode=immediate")

    def new_database(self, encoding="UTF8", **settings):
        """Its URL names the role that owns it, which is no superuser. `settings` hold for each of its sessions."""
        name = f"cluster{next(self._names)}"
        self._administer(f"CREATE DATABASE {name} OWNER rackfit ENCODING '{encoding}' TEMPLATE template0")
        for setting, value in settings.items():
            self._administer(f"ALTER DATABASE {name} SET {setting} = '{value}'")
        return f"postgresql://rackfit@127.0.0.1:{self.port}/{name}"

    def _administer(self, statement):
        self._run("psql", "--no-psqlrc", f"postgresql://postgres@127.0.0.1:{self.port}", "--command", statement)
