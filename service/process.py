"""A server in a process of its own, for the demo, the benchmarks and the tests."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

READY = "listening on "
_KERNEL_VARIABLES = ("RACKFIT_CACHE", "RACKFIT_CHECK_KERNEL")  # without these, it would compile the kernel again


class ServerProcess(subprocess.Popen[str]):
    url: str  # of its dashboard


@contextmanager
def running_server(*arguments: str | os.PathLike[str], **popen: Any) -> Iterator[tuple[str, ServerProcess]]:
    """Run `rackfit serve` on a free loopback port. Gives its address and its process, and stops it afterwards.

    The wait for it has no limit, since it may have to compile the kernel first. It says so on stderr.
    """
    command = [sys.executable, "-P", "-m", "rackfit.cli", "serve", "--listen", "127.0.0.1:0"]
    command += ["--log-level", "warning", *map(str, arguments)]
    # Those of a real server, such as RACKFIT_STATE, are not for this one.
    inherited = (name for name in os.environ if not name.startswith("RACKFIT_") or name in _KERNEL_VARIABLES)
    popen.setdefault("env", {name: os.environ[name] for name in inherited})
    with ServerProcess(command, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            assert process.stdout
            line = process.stdout.readline()
            if READY not in line:
                raise RuntimeError(f"the server did not start: it ended with status {process.wait()}")
            process.url = line.split()[-1]
            yield line.partition(READY)[2].split()[0], process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
