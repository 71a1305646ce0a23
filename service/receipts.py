"""The answers to recent changing calls, by `request_id`, so that a retry changes nothing."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from rackfit.cluster.errors import InputError, quote
from rackfit.service.refusals import AnswerGoneError

WINDOW_S = 600.0
MAX_IDS = 250_000
_MAX_REPLY_BYTES = 32 << 20


class Receipt(NamedTuple):
    at: float
    digest: int  # of the call, to catch an id that is used for two
    seq: int = 0  # no entry of the journal before this one holds it


Call = tuple[str, Receipt, bytes | None]  # the request id, and the reply if it is still known


def digest_of(method: str, request: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(method.encode() + request, digest_size=7).digest())


class Receipts:
    def __init__(self) -> None:
        self.calls: OrderedDict[str, Receipt] = OrderedDict()
        self.replies: OrderedDict[str, bytes] = OrderedDict()  # of the latest calls
        self._reply_bytes = 0

    def find(self, request_id: str, digest: int) -> bytes | None:
        if (receipt := self.calls.get(request_id)) is None:
            return None
        if receipt.digest != digest:
            raise InputError(f"request_id {quote(request_id)} was used for a different call")
        if request_id not in self.replies:
            raise AnswerGoneError(f"request {quote(request_id)} was carried out; ask GetJob for the outcome")
        return self.replies[request_id]

    def keep_all(self, kept: Iterable[Call]) -> None:
        calls, replies, now = self.calls, self.replies, None
        for request_id, receipt, reply in kept:
            if request_id in calls:  # only on replay: it had been forgotten, and was used again
                self._forget(request_id)
            calls[request_id], now = receipt, receipt.at
            if reply is None:
                replies.clear()
                self._reply_bytes = 0
            else:
                replies[request_id] = reply
                self._reply_bytes += len(reply)
        if now is None:
            return
        while len(calls) > MAX_IDS or next(iter(calls.values())).at < now - WINDOW_S:
            self._forget(next(iter(calls)))
        while self._reply_bytes > _MAX_REPLY_BYTES and len(replies) > 1:
            self._reply_bytes -= len(replies.popitem(last=False)[1])

    def _forget(self, request_id: str) -> None:
        del self.calls[request_id]
        self._reply_bytes -= len(self.replies.pop(request_id, b""))

    def oldest_seqs(self) -> tuple[int | None, int | None]:
        """Of the calls that are kept, and of the replies."""
        call, reply = (next((self.calls[key].seq for key in kept), None) for kept in (self.calls, self.replies))
        return call, reply
