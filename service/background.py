"""Doing work beside the calls without slowing them."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

_WORK_S = 120e-6
_REST_S = 800e-6  # longer than a call, which would otherwise lose the GIL each time that it lets go of it
_READ_S = 300e-6
_READER_PATIENCE_S = 10


class Pace:
    """Call it between small pieces of work that hold the GIL."""

    def __init__(self) -> None:
        self._rest_at = 0.0

    def __call__(self) -> None:
        if time.perf_counter() >= self._rest_at:
            time.sleep(_REST_S)
            self._rest_at = time.perf_counter() + _WORK_S


class ReadPace:
    """The same for a long read, which somebody waits for. It rests only while the server is busy, and not for ever."""

    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy, self._rest_at = is_busy, 0.0
        self._hurry_at = time.perf_counter() + _READER_PATIENCE_S

    def __call__(self) -> None:
        if self._rest_at <= time.perf_counter() < self._hurry_at and self._is_busy():
            time.sleep(_REST_S)
            self._rest_at = time.perf_counter() + _READ_S


def take_only_idle_cores() -> None:
    """For this process, and the threads that it starts afterwards."""
    os.nice(19)
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
