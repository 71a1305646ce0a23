import gc
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("RACKFIT_CHECK_KERNEL", "1")  # before rackfit is imported, and for the processes that tests start
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of those hundreds of processes compiles rackfit's source anew
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # more would only spin
gc.set_threshold(50_000)  # which makes the stories a tenth quicker

pytest.register_assert_rewrite("support")

from support import forking
from support.thorough import THOROUGH

import rackfit.engine
from rackfit.cluster.kernel import compiling
from rackfit.service import Client
from rackfit.service.process import running_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_configure():
    """Compile once, rather than in every worker, or in a server that a test is waiting for."""
    compiling.load_all()
    if sys.platform == "linux" and not THOROUGH:
        forking.install()


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def public_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data files are not beside the checkout")
    return folder


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or a JSON document to a file, and returns its path."""

    def write(content, name="file"):
        data = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


@pytest.fixture
def serve(write):
    """Starts a server process for a snapshot document or a file, and returns a client with its `address`."""
    with ExitStack() as stack:

        def serve(cluster=None, *flags, client=None, **popen):
            file = [] if cluster is None else [cluster if isinstance(cluster, Path) else write(cluster, "served")]
            address, process = stack.enter_context(running_server(*file, *flags, **popen))
            client = stack.enter_context(Client(address, **client or {}))
            client.address, client.process = address, process
            return client

        yield serve


@pytest.fixture
def rackfit(tmp_path):
    """Runs the command, and checks its exit status."""

    def run(*arguments, exits=0, **env):
        command = [sys.executable, "-m", "rackfit.cli", *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, timeout=120, env=os.environ | env
        )
        assert result.returncode == exits, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        result.json = json.loads(result.stdout) if "--json" in arguments and result.stdout else None
        return result

    return run


@pytest.fixture(scope="session")
def postgres():
    from support.postgres import Postgres, find_programs
    from support.programs import missing

    if not find_programs():
        missing("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def state(request, tmp_path):
    """A place for --state, with nothing in it yet."""
    return (
        request.getfixturevalue("postgres").new_database() if request.param == "postgres" else str(tmp_path / "state")
    )
