"""Limits on what a server takes on. docs/operating.md lists them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rackfit.service.refusals import ExhaustedError

MAX_REQUEST_BYTES = 64 << 20
MAX_BATCH = 100_000
MAX_TYPED_QUOTAS = 100_000  # in one call
MAX_WATCHERS = 64
MAX_STREAMS = 64  # of commands


@dataclass(frozen=True)
class Limits:
    calls: int = 256  # under way at once
    queue: int = 100_000  # waiting jobs
    history: int = 100_000  # events that a watcher can resume from


@contextmanager
def one_of(places: threading.Semaphore, full: str) -> Iterator[None]:
    if not places.acquire(blocking=False):
        raise ExhaustedError(f"{full}, which is the limit")
    try:
        yield
    finally:
        places.release()
