"""`rackfit serve`."""

import gc
import logging
import signal
import threading
import time
from dataclasses import replace
from typing import Any

from rackfit.cli.output import count
from rackfit.cli.source import Source
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.settings import Spares, checked_planning
from rackfit.service.process import READY
from rackfit.service.server import Server


def run(source: Source, listen: str, history: int, planning: dict[str, Any]) -> None:
    logging.basicConfig(level=logging.INFO, format="rackfit: %(message)s")
    stop = threading.Event()
    if source.name:
        cluster = source.read(now=time.time())
    else:
        spares = Spares.parse(source.spares or "none")
        cluster = read_snapshot({"levels": source.level_names}, spares, time.time())
    given = {name: value for name, value in planning.items() if value is not None}
    settings = replace(cluster.settings, planning=checked_planning(replace(cluster.settings.planning, **given)))
    cluster = replace(cluster, settings=settings)
    server = Server(cluster, listen, history)
    size = count(int(cluster.topology.gpus.sum()), "GPU")
    del cluster
    calm_the_collector()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    server.start()
    print(f"rackfit: {READY}{server.address} with {size}; state is kept in memory only", flush=True)
    stop.wait()
    server.stop()


def calm_the_collector() -> None:
    """Records hold no cycles, so walking them only adds pauses to calls."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 50, 100)
