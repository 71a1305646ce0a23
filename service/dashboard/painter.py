"""The process that makes frames. It reads pickled orders on stdin, and writes pickled answers on stdout.

| order                          | answer                                |
| ("image", image, recent, live) | ("all", 0, a snapshot)                |
| ("events", JSON of batches)    | ("all", 0, a delta), in its own time  |
| ("join", viewer)               | ("join", viewer, a snapshot)          |
| ("search", asker, text)        | ("answer", asker, JSON)               |
| ("node", asker, name)          | ("answer", asker, JSON)               |
"""

import gc
import json
import os
import pickle
import queue
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from rackfit.service.background import take_only_idle_cores
from rackfit.service.dashboard.frames import Frames
from rackfit.service.journal import changes, images

_DELTA_S = 0.1
_PANELS_S = 1.0  # so a page that hears nothing for longer knows that it is stale


def _read(orders: "queue.Queue[Any]") -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            orders.put(pickle.load(sys.stdin.buffer))
    os._exit(0)


def _send(kind: str, number: int, data: bytes | None) -> None:
    if data:
        pickle.dump((kind, number, data), sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _obey(frames: Frames, kind: str, *rest: Any) -> None:
    if kind == "events":
        for value in json.loads(rest[0]):
            frames.hear(changes.batch(value, frames.state.topology))
    elif kind == "join":
        _send("all", 0, frames.delta(with_panels=False))
        _send("join", rest[0], frames.snapshot())
    elif kind == "node":
        _send("answer", rest[0], frames.node(rest[1]))
    else:
        _send("answer", rest[0], frames.search(rest[1]))


def _work() -> None:
    take_only_idle_cores()
    gc.set_threshold(50_000, 50, 100)
    orders: queue.Queue[Any] = queue.Queue(1000)
    threading.Thread(target=_read, args=[orders], daemon=True).start()
    frames, delta_at, panels_at = None, 0.0, 0.0
    while True:
        with suppress(queue.Empty):
            kind, *rest = orders.get(timeout=max(delta_at - time.monotonic(), 0.001))
            if kind == "image":
                again, frames = frames is not None, Frames(images.cluster_of(rest[0]), rest[1], live=rest[2])
                _send("all", 0, frames.snapshot() if again else None)
            elif frames:
                _obey(frames, kind, *rest)
        if frames and (now := time.monotonic()) >= delta_at:
            _send("all", 0, frames.delta(with_panels=now >= panels_at))
            delta_at, panels_at = time.monotonic() + _DELTA_S, now + _PANELS_S if now >= panels_at else panels_at


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _work()
    os._exit(0)
