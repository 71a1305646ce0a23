"""Every benchmark, or those named: `python bench/run.py [placing] [serving] ...`. Prints Markdown tables."""

import os
import pkgutil
import platform
import sys
from pathlib import Path

import numpy as np
from mode import QUICK
from trial import calm_the_collector

PARTS = {
    "placing": "placing:run",
    "roles": "roles:run",
    "sharing": "sharing:run",
    "keeping": "keeping:run",
    "worst-day": "worst_day:run",
    "mixed-hour": "mixed_hour:run",
    "compiling": "compiling:run",
    "serving": "serving:run",
    "storing": "storing:run",
    "million-calls": "storing:million_calls",
    "surviving": "surviving:run",
    "orchestrating": "orchestrating:run",
    "controlling": "controlling:run",
    "viewing": "viewing:run",
    "planning": "planning:run",
    "crowded": "crowded:run",
    "pooling": "pooling:run",
    "simulating": "simulating:run",
}

if __name__ == "__main__":
    parts = sys.argv[1:] or PARTS
    if not set(parts) <= set(PARTS):
        sys.exit(f"The parts are: {', '.join(PARTS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, numpy {np.__version__}")
    if QUICK:
        print("A quick run, on a tenth of the fleet. The targets are for a full run, so a miss here means little.")
    sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the real servers that the tests start
    calm_the_collector()
    for part in parts:
        pkgutil.resolve_name(PARTS[part])()
