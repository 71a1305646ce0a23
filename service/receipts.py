"""The answers to recent changing calls, by `request_id`, so that a retry changes nothing."""

import hashlib
import struct
from collections.abc import Iterable
from typing import NamedTuple

import grpc

from rackfit.cluster.errors import InputError, quote
from rackfit.service.paged import PagedDict
from rackfit.service.refusals import AnswerGoneError, RefusedBeforeError, code_of

WINDOW_S = 600.0
MAX_IDS = 250_000
_MAX_REPLY_BYTES = 32 << 20
_PACKED = struct.Struct("dQQ")  # the fields of a Receipt
_REFUSED = b"\0"  # starts the reply that stands for a refusal. No protobuf message does: there is no field 0.


class Receipt(NamedTuple):
    at: float
    digest: int  # of the call, to catch an id that is used for two
    seq: int = 0  # no entry of the journal before this one holds it


Call = tuple[str, Receipt, bytes | None]  # the request id, and the reply if it is still known


def digest_of(method: str, request: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(method.encode() + request, digest_size=7).digest())


def reply_for(refusal: Exception) -> bytes:
    return _REFUSED + f"{code_of(refusal).name} {refusal}".encode()


class Receipts:
    def __init__(self) -> None:
        self.calls = PagedDict()  # each Receipt, packed: the cyclic collector would have to visit every named tuple
        self.replies = PagedDict()  # of the latest calls
        self._reply_bytes = 0

    def find(self, request_id: str, digest: int) -> bytes | None:
        """The first reply, if the call has been made before. If that was a refusal, it is raised again."""
        if request_id not in self.calls:
            return None
        if self._receipt(request_id).digest != digest:
            raise InputError(f"request_id {quote(request_id)} was used for a different call")
        if request_id not in self.replies:
            raise AnswerGoneError(f"request {quote(request_id)} has had its answer; ask GetJob for the outcome")
        if (reply := self.replies[request_id]).startswith(_REFUSED):
            code, message = reply.removeprefix(_REFUSED).decode().split(" ", 1)
            raise RefusedBeforeError(grpc.StatusCode[code], message)
        return reply

    def keep_all(self, kept: Iterable[Call]) -> None:
        # At a restart all calls come at once, and one set is far quicker to search than the pages.
        now, was_empty, added = None, not self.calls, set[str]()
        for request_id, receipt, reply in kept:
            if request_id in (added if was_empty else self.calls):
                self._forget(request_id)  # only on replay: it had been forgotten, and was used again
            added.add(request_id)
            self.calls.add(request_id, _PACKED.pack(*receipt))
            now = receipt.at
            if reply is None:
                self.replies.clear()
                self._reply_bytes = 0
            else:
                self.replies.add(request_id, reply)
                self._reply_bytes += len(reply)
        if now is not None:
            self.forget_old(now)

    def forget_old(self, now: float) -> None:
        """Drop the calls, and the replies, that are beyond the limits of age, number and size."""
        while self.calls:
            oldest = next(iter(self.calls))
            if len(self.calls) <= MAX_IDS and self._receipt(oldest).at >= now - WINDOW_S:
                break
            self._forget(oldest)
        while self._reply_bytes > _MAX_REPLY_BYTES and len(self.replies) > 1:
            self._reply_bytes -= len(self.replies.pop(next(iter(self.replies))))

    def oldest_seqs(self) -> tuple[int | None, int | None]:
        """Of the calls that are kept, and of the replies."""
        call, reply = (next((self._receipt(key).seq for key in kept), None) for kept in (self.calls, self.replies))
        return call, reply

    def all(self) -> list[Call]:
        """Oldest first."""
        replies = dict(self.replies.items())
        return [(key, Receipt(*_PACKED.unpack(packed)), replies.get(key)) for key, packed in self.calls.items()]

    def _receipt(self, request_id: str) -> Receipt:
        return Receipt(*_PACKED.unpack(self.calls[request_id]))

    def _forget(self, request_id: str) -> None:
        self.calls.pop(request_id)
        self._reply_bytes -= len(self.replies.pop(request_id))
