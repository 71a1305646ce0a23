"""The first compilation of the kernel, and that it is not repeated."""

import os
import subprocess
import sys
import tempfile
import time

from harness import duration, heading, row

FIRST_ENGINE = "import rackfit.cluster as c, rackfit.engine as e; e.Engine(c.generate(1))"


def _seconds_to_first_engine(cache: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-c", FIRST_ENGINE], env=os.environ | {"RACKFIT_CACHE": cache}, check=True)
    return time.perf_counter() - start


def run() -> None:
    heading("Compiling")
    with tempfile.TemporaryDirectory() as cache:
        first, again = _seconds_to_first_engine(cache), _seconds_to_first_engine(cache)
    row("starting Python and making an `Engine`, with an empty cache", duration(first), "", "", "< 30 s", first < 30)
    row("the same again", duration(again), f"the first time, {duration(first)}", f"{first / again:.1f}× faster")
