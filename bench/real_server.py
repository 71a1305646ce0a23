"""`rackfit serve`, of whichever version this Python imports, on a free loopback port."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def real_server(*arguments: str | Path) -> Iterator[tuple[str, int]]:
    """Gives its address and its process id, and stops it afterwards. It plans only when it is asked to."""
    command = [sys.executable, "-P", "-m", "rackfit.cli", "serve", *arguments]
    command += ["--listen", "127.0.0.1:0", "--planner", "off", "--log-level", "error"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stdout:
                if listening := re.search(r"listening on (\S+)", line):
                    break
            else:
                raise RuntimeError(f"the server did not start: it ended with status {process.wait()}")
            yield listening[1], process.pid
        finally:
            process.terminate()
