"""The engine, shared by the server's threads: one call at a time, on the wall clock."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from rackfit.cluster.errors import InputError
from rackfit.engine import Engine
from rackfit.engine.events import Change
from rackfit.service.history import History
from rackfit.service.receipts import AnswerGoneError, Receipt, Receipts

T = TypeVar("T")
log = logging.getLogger("rackfit")

_TICK_S = 0.05  # how late a deadline may be acted on


class Keeper:
    def __init__(self, engine: Engine, history: History) -> None:
        self.history = history
        self._engine = engine
        self._lock = threading.Lock()
        self._receipts = Receipts()
        self._events: list[Change] = []
        self._stopped = threading.Event()
        self._clock = threading.Thread(target=self._keep_time, name="deadlines", daemon=True)
        engine._ledger.listeners.append(self._events.extend)

    def start(self) -> None:
        self.run(lambda engine: None)
        self._clock.start()

    def stop(self) -> None:
        self._stopped.set()
        self._clock.join()

    def run(self, command: Callable[[Engine], T]) -> T:
        with self._lock:
            try:
                self._engine.advance(time.time())
                return command(self._engine)
            except (InputError, AnswerGoneError):
                raise
            except Exception:
                # The state may be half changed, and a wrong placement is worse than none.
                log.critical("stopping: the engine broke an invariant", exc_info=True)
                os._exit(70)
            finally:
                if self._events:
                    self.history.publish(self._events)
                    self._events.clear()

    def change(self, request_id: str, digest: bytes, command: Callable[[Engine], bytes]) -> bytes:
        """Run a changing call, unless it has been run before."""

        def once(engine: Engine) -> bytes:
            if (reply := self._receipts.find(request_id, digest)) is None:
                reply = command(engine)
                self._receipts.keep(request_id, Receipt(engine.now, digest), reply)
            return reply

        return self.run(once if request_id else command)

    def has_run(self, request_id: str) -> bool:
        return request_id in self._receipts.calls

    def _keep_time(self) -> None:
        while not self._stopped.wait(_TICK_S):
            with self._lock:
                deadline = self._engine.next_deadline()
            if deadline is not None and deadline <= time.time():
                self.run(lambda engine: None)
