"""The process that mirrors the state, makes the frames and answers questions. It talks on stdin and stdout."""

import gc
import json
import os
import pickle
import queue
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from rackfit.cluster.files import gc_paused
from rackfit.service.background import take_only_idle_cores
from rackfit.service.dashboard.answers import answer
from rackfit.service.dashboard.frames import Frames
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.orders import EVERYBODY, Ask, Hear, Join, Order, Question, Reply, Show, Tick
from rackfit.service.journal import changes, images

_DELTA_S = 0.1


def _read(orders: "queue.Queue[Order]") -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            orders.put(pickle.load(sys.stdin.buffer))
    os._exit(0)


def _send(asker: int, data: bytes | None, *, joins: bool = False) -> None:
    if data is not None:
        pickle.dump(Reply(asker, data, joins), sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _frames_of(show: Show) -> Frames:
    with gc_paused():
        cluster, past = images.contents_of(show.image)
        return Frames(Mirror(cluster, past.repairs, show.recent, show.origin))


def _answer_or_nothing(mirror: Mirror, question: Question) -> bytes:
    """A page asks again each second, so a fault in one answer would keep the painter down for every viewer."""
    try:
        return answer(mirror, question)
    except Exception:
        traceback.print_exc()
        return b""


def _obey(frames: Frames, orders: Sequence[Order]) -> Frames:
    """Questions come last, so that they share what is worked out from one state."""
    askers = defaultdict[Question, list[int]](list)
    for order in orders:
        match order:
            case Show():
                frames = _frames_of(order)
                _send(EVERYBODY, frames.snapshot())
            case Hear(batches):
                for value in json.loads(batches):
                    frames.mirror.hear(changes.batch(value, frames.mirror.state.topology))
            case Tick(now):
                frames.mirror.set_time(now)
                _send(EVERYBODY, frames.delta(with_overview=True))
            case Join(asker):
                _send(EVERYBODY, frames.delta(with_overview=False))
                _send(asker, frames.snapshot(), joins=True)
            case Ask(asker, question):
                askers[question].append(asker)
    for question, all_who_asked in askers.items():
        data = _answer_or_nothing(frames.mirror, question)
        for asker in all_who_asked:
            _send(asker, data)
    return frames


def _work() -> None:
    take_only_idle_cores()
    gc.set_threshold(50_000, 50, 100)
    orders: queue.Queue[Order] = queue.Queue(1000)
    threading.Thread(target=_read, args=[orders], daemon=True).start()
    first = orders.get()
    assert isinstance(first, Show)
    frames, delta_at = _frames_of(first), 0.0
    while True:
        with suppress(queue.Empty):
            waiting = [orders.get(timeout=max(delta_at - time.monotonic(), 0.001))]
            frames = _obey(frames, waiting + [orders.get() for _ in range(orders.qsize())])
        if time.monotonic() >= delta_at:
            _send(EVERYBODY, frames.delta(with_overview=False))
            delta_at = time.monotonic() + _DELTA_S


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _work()
    os._exit(0)
