"""Every benchmark, or those named: `python bench/run.py [placing] [serving] ...`. Prints Markdown tables."""

import importlib
import os
import platform
import sys

import numpy as np

from rackfit.cli.serve import calm_the_collector

PARTS = ("placing", "keeping", "serving", "planning", "pooling", "simulating")

if __name__ == "__main__":
    parts = sys.argv[1:] or PARTS
    if not set(parts) <= set(PARTS):
        sys.exit(f"The parts are: {', '.join(PARTS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, numpy {np.__version__}")
    calm_the_collector()
    for part in parts:
        importlib.import_module(part).run()
