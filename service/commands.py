"""`Commands`: many calls on one stream, run and answered in order.

A thread takes messages off the stream. The call's own thread runs all that have come, and only then answers them, so
one commit stores them all. Nothing is left unstored while it waits for the client, who may be slow to read.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from rackfit.cluster import InputError
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import wire
from rackfit.service.keeper import Pending
from rackfit.service.refusals import RefusedError, UnavailableError

_MOST_UNREAD, _MOST_UNREAD_BYTES = 64, 1 << 20  # beyond either, gRPC's flow control holds the client back
_LOOK_S = 0.1  # how soon an idle stream notices that it must end

_METHODS: dict[object, Any] = {
    method.input_type: method for method in pb.DESCRIPTOR.services_by_name["Scheduler"].methods
}
_REPLY_FIELDS = {field.message_type: field.number for field in pb.Answer.DESCRIPTOR.fields}

Begin = Callable[[str, Any], Pending[bytes]]  # runs the request for a method
Describe = Callable[[str, Exception], tuple[grpc.StatusCode, str]]  # gives the status for a method's refusal


class Inbox:
    """The messages that have come and have yet to be run."""

    def __init__(self, messages: Iterator[bytes]) -> None:
        self._unread: list[bytes] = []
        self._bytes, self._ended = 0, False
        self._changed = threading.Condition()
        threading.Thread(target=self._fill, args=[messages], name="commands", daemon=True).start()

    def take(self) -> list[bytes] | None:
        """All that there are, which after a short wait may be none. None once no more will come."""
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self._ended, _LOOK_S)
            taken, self._unread, self._bytes = self._unread, [], 0
            self._changed.notify_all()
            return None if self._ended and not taken else taken

    def close(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _fill(self, messages: Iterator[bytes]) -> None:
        with suppress(grpc.RpcError):  # the call is over
            for message in messages:
                with self._changed:
                    if self._ended:
                        return
                    self._unread.append(message)
                    self._bytes += len(message)
                    self._changed.notify_all()
                    self._changed.wait_for(self._may_read_on)
        self.close()

    def _may_read_on(self) -> bool:
        return self._ended or (len(self._unread) < _MOST_UNREAD and self._bytes < _MOST_UNREAD_BYTES)


def answers(messages: list[bytes], begin: Begin, describe: Describe) -> Iterator[bytes]:
    """One for each message. It raises UnavailableError in place of the first that can have none."""
    outcomes: list[tuple[Any, Pending[bytes] | Exception]] = []
    for message in messages:
        method = None
        try:
            method, request = _request_in(message)
            outcomes.append((method, begin(method.name, request)))
        except (InputError, DecodeError, RefusedError) as error:
            outcomes.append((method, error))
            if isinstance(error, UnavailableError):
                break
    if ran := [outcome for _, outcome in outcomes if isinstance(outcome, Pending)]:
        with suppress(InputError, RefusedError):  # it is raised again below
            ran[-1].result()
    for method, outcome in outcomes:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            answer = wire.field(_REPLY_FIELDS[method.output_type], outcome.result())
        except UnavailableError:
            raise
        except (InputError, DecodeError, RefusedError) as error:
            code, words = describe(method.name if method else "Commands", error)
            answer = pb.Answer(failure=pb.Failure(code=code.value[0], message=words)).SerializeToString()
        yield answer


def _request_in(message: bytes) -> tuple[Any, Any]:
    """The descriptor of its method, and the request."""
    for field, request in pb.Command.FromString(message).ListFields():
        return _METHODS[field.message_type], request
    raise InputError("the command is empty, or of a kind that only a later release knows")
