"""`rackfit serve`, `backup` and `restore`."""

import asyncio
import gc
import logging
import re
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from rackfit.cli.output import count
from rackfit.cli.source import Source, check_output
from rackfit.cluster import Cluster, InputError
from rackfit.cluster.errors import inside
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.kernel import compiling
from rackfit.cluster.settings import Spares, checked_planning
from rackfit.service import address
from rackfit.service.dashboard.site import Dashboard
from rackfit.service.journal import backup as backups
from rackfit.service.journal.places import store_at
from rackfit.service.keeper import Term
from rackfit.service.leadership import Leadership
from rackfit.service.limits import Limits
from rackfit.service.process import READY
from rackfit.service.reloading import Reloader
from rackfit.service.security import Security
from rackfit.service.server import Server
from rackfit.service.settings_file import SettingsFile
from rackfit.service.web import Web

log = logging.getLogger("rackfit")

USUAL_HTTP = "127.0.0.1:7280"
_SWITCH_S = 0.0003  # a call waits this long for the GIL each time that it needs it back from a listing or a snapshot


def run(
    source: Source,
    planning: dict[str, Any],
    state: str | None,
    listen: str,
    http: str | None,
    security: Security,
    limits: Limits,
) -> None:
    signals = SimpleQueue[int]()  # unlike a lock, it is safe in a handler
    signal.signal(signal.SIGHUP, lambda number, _: signals.put(number))
    had_terminal = sys.stderr.isatty()
    with ExitStack() as stack:
        compiling.load_all()
        server = Server(listen, security, limits)
        usual = USUAL_HTTP if address.split(listen)[1] else "0"
        web = None if http == "off" else Web(http or usual, security, or_any_port=not http)
        dashboard = Dashboard()
        if web:
            dashboard.follow(server.keeper)
        seed, file = _read(source, planning)
        reloader = Reloader(server, security, source.name, file, lambda: _read(source, planning)[1])
        kept = _take_state(stack, server, source.name, seed, file, state, limits.history)
        del seed
        calm_the_collector()
        sys.setswitchinterval(_SWITCH_S)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: signals.put(number))
        server.start()
        if web:
            dashboard.add_to(web)
            registry = server.metrics.registry
            web.add_page("/metrics", CONTENT_TYPE_PLAIN_0_0_4, lambda _: asyncio.to_thread(generate_latest, registry))
            web.start()
            stack.callback(dashboard.stop)
            stack.callback(web.stop)
        stack.callback(server.stop)
        print(f"rackfit: {READY}{server.address} {kept}" + (f"; dashboard at {web.url}" if web else ""), flush=True)
        log.info("serving", extra={"grpc": server.address, "http": web and web.url, "tls": bool(security.grpc_tls)})
        # A terminal that closes sends SIGHUP too. Its server must not live on unseen, holding the port and the state.
        while signals.get() == signal.SIGHUP and sys.stderr.isatty() == had_terminal:
            reloader.reload()
        log.info("draining")
    log.info("stopped")


def _read(source: Source, planning: dict[str, Any]) -> tuple[Cluster, SettingsFile]:
    """The cluster that would fill a new state, and what the file and the flags say of an older one."""
    if source.name:
        seed = source.read(now=time.time())
    else:
        seed = read_snapshot({"levels": source.level_names}, Spares.parse(source.spares or "none"), time.time())
    flags = {name: value for name, value in planning.items() if value is not None}
    settings = replace(seed.settings, planning=checked_planning(replace(seed.settings.planning, **flags)))
    flagged = [f"planning.{name}" for name in flags] + (["spares"] if source.spares else [])
    file = SettingsFile(settings, seed.reservations, only=None if source.name else flagged)
    return file.noted_in(replace(seed, settings=settings)), file


def _take_state(
    stack: ExitStack, server: Server, name: str, seed: Cluster, file: SettingsFile, state: str | None, history: int
) -> str:
    """Returns the words for what the server has, and where it keeps it."""
    if state is None:
        server.keeper.serve(Term.in_memory(seed, history))
        return f"with {_size(seed)}; state is kept in memory only, so nothing survives a restart without --state"
    store = stack.enter_context(store_at(state, serving=True))
    leadership = Leadership(store, seed, history)
    size = _size(leadership.found)
    if name and not leadership.is_new:
        with inside(name):  # its complaints come before anything is written
            file.check(replace(leadership.found, now=max(leadership.found.now, time.time())))
        log.info("the stored nodes and jobs are used; settings and reservations follow the file", extra={"file": name})
    leadership.start(server.keeper, server.address)
    stack.callback(leadership.stop)
    return f"with {size}; state is kept in {store.name}; role: {leadership.role}"


def _size(cluster: Cluster) -> str:
    return f"{count(cluster.topology.total_gpus, 'GPU')} and {count(len(cluster.records), 'job')}"


def until_signalled() -> threading.Event:
    """Set by Ctrl-C or SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def calm_the_collector() -> None:
    """What is loaded at the start holds no garbage, so walking it only adds pauses to calls."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 50, 100)


def refuse_passwords_in_arguments() -> None:
    if any(re.search(r"://[^?@:]*:[^?]*@|://.*[?&](ssl)?password=", argument) for argument in sys.argv):
        raise InputError(
            "every user of this machine can see a password in the arguments. Put it in PGPASSWORD or ~/.pgpass, "
            "or the whole URL in RACKFIT_STATE or the --config file."
        )


def backup(state: str, file: Path) -> None:
    refuse_passwords_in_arguments()
    check_output(file)
    cluster = backups.backup(state, file)
    print(f"{file} holds {_size(cluster)}, at revision {cluster.revision:,}")


def restore(file: Path, state: str) -> None:
    refuse_passwords_in_arguments()
    cluster = backups.restore(file, state)
    print(f"restored {_size(cluster)}; revisions go on from {cluster.revision:,}, so watchers must take a new snapshot")
