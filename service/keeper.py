"""The engine, shared by the server's threads: one call at a time, on the server's clock.

Whatever a call has seen or changed is stored before it returns, so nobody learns of what a crash could undo.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar, cast

from rackfit.cluster import Cluster, InputError
from rackfit.engine import Engine
from rackfit.engine.api import work_ahead
from rackfit.engine.events import Change
from rackfit.service import wire
from rackfit.service.clock import Clock
from rackfit.service.history import History
from rackfit.service.job_history import JobHistory
from rackfit.service.journal.store import FullError, StoreError
from rackfit.service.journal.writer import Writer
from rackfit.service.milestones import Milestone
from rackfit.service.receipts import Call, Receipt, Receipts, reply_for
from rackfit.service.refusals import ExhaustedError, ExpiredError, RefusedError, UnavailableError

T = TypeVar("T")
log = logging.getLogger("rackfit")

_TICK_S = 0.05  # how late a deadline may be acted on
_BUSY_S = 0.01
_RACKS_A_TICK = 200  # under half a millisecond of work


class Term:
    """An engine for as long as it agrees with the store. With `fault` set, it can only be read."""

    def __init__(
        self,
        engine: Engine,
        history: History,
        job_history: JobHistory,
        receipts: Receipts,
        writer: Writer | None = None,
        fault: StoreError | None = None,
    ) -> None:
        self.engine, self.history, self.receipts, self.writer, self.fault = engine, history, receipts, writer, fault
        self.job_history = job_history
        self.batches: list[Sequence[Change]] = []  # of the call that is running
        self.call: Call | None = None
        engine.view.listen(self.batches.append)
        wire.names_for(engine.view.state.topology)

    @classmethod
    def in_memory(cls, cluster: Cluster, history: int) -> "Term":
        return cls(Engine(cluster), History(cluster.revision, history), JobHistory(cluster), Receipts())


def crash() -> NoReturn:
    """The state may be half changed, and a wrong placement is worse than none."""
    log.critical("stopping: an invariant is broken", exc_info=True)
    os._exit(70)


@contextmanager
def crashing_on_error() -> Iterator[None]:
    try:
        yield
    except Exception:
        crash()


def _refusal(error: StoreError, changing: bool) -> RefusedError:
    if changing and isinstance(error, FullError):
        return ExhaustedError(f"nothing was changed, as the state can't be stored: {error}")
    return UnavailableError(f"the state can't be stored: {error}")


@dataclass(slots=True)
class Pending(Generic[T]):
    """A command that has run. Somebody must call `result`, as its events may not be stored until then."""

    term: Term
    ticket: int
    changing: bool
    value: T | None
    refusal: Exception | None

    def result(self) -> T:
        """Once all that it has seen or changed is stored."""
        if self.term.writer:
            try:
                self.term.writer.wait(self.ticket)
            except StoreError as error:
                raise _refusal(error, self.changing) from None
            except Exception:
                crash()
        if self.refusal:
            raise self.refusal
        return cast(T, self.value)


class Keeper:
    def __init__(self) -> None:
        self.listeners: list[Callable[[Term | None], None]] = []
        self.current: Term | None = None
        self._why_none = "the server is starting"
        self._changed_at = -math.inf  # on the monotonic clock: when the last changing call came
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._clock = Clock(time.time(), time.monotonic())
        self.now = time.time()  # the clock's last reading, which is at most a tick old
        self._ticker = threading.Thread(target=self._keep_time, name="deadlines", daemon=True)

    def start(self) -> None:
        with suppress(RefusedError):
            self.run(lambda engine: None)
        self._ticker.start()

    def stop(self) -> None:
        self._stopped.set()
        self._ticker.join()

    def serve(self, term: Term | None, why_none: str = "") -> None:
        with self._lock:
            old, self.current, self._why_none = self.current, term, why_none or self._why_none
            if term:
                self._clock.not_before(term.engine.now)
        if old and not (term and term.history is old.history):
            old.history.close()
        for listener in self.listeners if term is not old else ():
            listener(term)

    @property
    def term(self) -> Term:
        if (term := self.current) is None:
            raise UnavailableError(self._why_none)
        return term

    def is_busy(self) -> bool:
        """Whether changing calls are coming so fast that a long read should give way to them."""
        return time.monotonic() < self._changed_at + _BUSY_S

    def run(self, command: Callable[[Engine], T]) -> T:
        """A command of the server's own, or one that changes nothing."""
        return self.run_in_term(lambda term: command(term.engine))

    def run_in_term(self, command: Callable[[Term], T]) -> T:
        return self.begin(command).result()

    def job_history(self, job_id: str) -> list[Milestone]:
        """Oldest first. It is empty if no such job is remembered."""
        return self.run_in_term(lambda term: term.job_history.of(job_id))

    def change(
        self, request_id: str, digest: int, command: Callable[[Engine], bytes], expires_at: float, only_in: Term | None
    ) -> Pending[bytes]:
        """Run a changing call, unless it has been run before or its caller has given up.

        `only_in` is given for the commands of a stream. Their refusals are kept too: one that was sent again would
        otherwise run after those behind it.
        """
        self._changed_at = time.monotonic()
        changing: list[bool] = []

        def once(term: Term) -> bytes:
            if request_id and (reply := term.receipts.find(request_id, digest)) is not None:
                return reply
            changing.append(True)
            if term.fault:
                raise _refusal(term.fault, changing=True)
            if time.monotonic() >= expires_at:
                raise ExpiredError("the deadline passed while the call waited its turn, so it was not run")
            try:
                reply = command(term.engine)
            except (InputError, RefusedError) as refusal:
                if only_in:
                    keep(term, reply_for(refusal))
                raise
            keep(term, reply)
            return reply

        def keep(term: Term, reply: bytes) -> None:
            if request_id:
                seq = term.writer.seq + 1 if term.writer else 0
                term.call = (request_id, Receipt(term.engine.now, digest, seq), reply)
                term.receipts.keep_all([term.call])

        return self.begin(once, only_in, changing)

    def begin(
        self, command: Callable[[Term], T], only_in: Term | None = None, changing: Sequence[bool] = ()
    ) -> Pending[T]:
        """`only_in` is for a command that must not outlive earlier ones, which a new term may have lost.

        The command puts an item in `changing` once it knows that it is a change which has not been made before.
        """
        refusal: Exception | None = None
        result, ticket = None, 0
        with self._lock:
            term = self.term
            if only_in not in (None, term):
                raise UnavailableError("the server has reloaded its state. Send the unanswered commands again.")
            heard = 0
            try:
                if not term.fault:
                    term.engine.advance(self._now(term.engine.next_deadline()))
                if heard := len(term.batches):  # so that the command finds the history as far on as the engine
                    term.job_history.hear(term.batches)
                result = command(term)
            except (InputError, RefusedError) as error:
                refusal = error
            except Exception:
                crash()
            try:
                term.job_history.hear(term.batches[heard:])
            except Exception:
                crash()
            if term.writer:
                ticket = term.writer.add(term.batches, term.call)
            else:
                for batch in term.batches:
                    term.history.publish(batch)
            term.batches.clear()
            term.call = None
        return Pending(term, ticket, bool(changing), result, refusal)

    def _now(self, deadline: float | None) -> float:
        self.now = self._clock.read(time.time(), time.monotonic(), deadline)
        return self.now

    def _keep_time(self) -> None:
        while not self._stopped.wait(_TICK_S):
            with self._lock:
                term = self.current
                deadline = term.engine.next_deadline() if term and not term.fault else None
                now = self._now(deadline)
                if term:
                    work_ahead(term.engine, _RACKS_A_TICK)
            if deadline is not None and deadline <= now:
                with suppress(RefusedError):  # the next term finds the same deadline
                    self.run(lambda engine: None)
