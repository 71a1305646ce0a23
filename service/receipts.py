"""The answers to recent changing calls, by `request_id`, so that a retry changes nothing."""

import hashlib
from collections import OrderedDict
from typing import NamedTuple

from rackfit.cluster.errors import InputError, quote

WINDOW_S = 600.0
MAX_IDS = 250_000
_MAX_REPLY_BYTES = 32 << 20


class AnswerGoneError(Exception):
    """The call was carried out, but its answer is no longer kept."""


class Receipt(NamedTuple):
    at: float
    digest: bytes  # of the call, to catch an id that is used for two


def digest_of(method: str, request: bytes) -> bytes:
    return hashlib.blake2b(method.encode() + request, digest_size=8).digest()


class Receipts:
    def __init__(self) -> None:
        self.calls: OrderedDict[str, Receipt] = OrderedDict()
        self.replies: OrderedDict[str, bytes] = OrderedDict()
        self._reply_bytes = 0

    def find(self, request_id: str, digest: bytes) -> bytes | None:
        if (receipt := self.calls.get(request_id)) is None:
            return None
        if receipt.digest != digest:
            raise InputError(f"request_id {quote(request_id)} was used for a different call")
        if request_id not in self.replies:
            raise AnswerGoneError(f"request {quote(request_id)} was carried out; ask GetJob for the outcome")
        return self.replies[request_id]

    def keep(self, request_id: str, receipt: Receipt, reply: bytes) -> None:
        self.calls[request_id], self.replies[request_id] = receipt, reply
        self._reply_bytes += len(reply)
        while len(self.calls) > MAX_IDS or next(iter(self.calls.values())).at < receipt.at - WINDOW_S:
            self._reply_bytes -= len(self.replies.pop(self.calls.popitem(last=False)[0], b""))
        while self._reply_bytes > _MAX_REPLY_BYTES and len(self.replies) > 1:
            self._reply_bytes -= len(self.replies.popitem(last=False)[1])
