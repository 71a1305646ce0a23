"""Every benchmark, or those named: `python bench/run.py [placing] [serving] ...`. Prints Markdown tables."""

import os
import pkgutil
import platform
import sys
from pathlib import Path

import numpy as np

from rackfit.cli.serve import calm_the_collector

PARTS = {
    "placing": "placing:run",
    "keeping": "keeping:run",
    "serving": "serving:run",
    "storing": "storing:run",
    "million-calls": "storing:million_calls",
    "surviving": "surviving:run",
    "orchestrating": "orchestrating:run",
    "viewing": "viewing:run",
    "planning": "planning:run",
    "pooling": "pooling:run",
    "simulating": "simulating:run",
}

if __name__ == "__main__":
    parts = sys.argv[1:] or PARTS
    if not set(parts) <= set(PARTS):
        sys.exit(f"The parts are: {', '.join(PARTS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, numpy {np.__version__}")
    sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the real servers that the tests start
    calm_the_collector()
    for part in parts:
        pkgutil.resolve_name(PARTS[part])()
