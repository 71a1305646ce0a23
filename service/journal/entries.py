"""A commit's receipts as bytes: the calls in one part, and their replies in another that can be dropped sooner."""

import json
from collections.abc import Iterator, Sequence

from rackfit.service.journal import values
from rackfit.service.journal.store import Entry, opened, sealed
from rackfit.service.receipts import Call, Receipt


def of_calls(seq: int, calls: Sequence[Call]) -> tuple[bytes | None, bytes | None]:
    if not calls:
        return None, None
    listed = [(request_id, receipt.at, receipt.digest, len(reply or b"")) for request_id, receipt, reply in calls]
    replies = b"".join([reply or b"" for _, _, reply in calls])
    return sealed(values.dumps(listed).encode(), seq), sealed(replies, seq)


def calls(entries: Sequence[Entry]) -> Iterator[Call]:
    for first in range(0, len(entries), 1024):  # parsing many together is several times faster
        some = [(seq, receipts, replies) for seq, _, _, receipts, replies in entries[first : first + 1024] if receipts]
        texts = b",".join([opened(receipts, seq, "a receipt") for seq, receipts, _ in some])
        for (seq, _, replies), listed in zip(some, json.loads(b"[" + texts + b"]"), strict=True):
            replies, start = replies and opened(replies, seq, "a reply"), 0
            for request_id, at, digest, size in listed:
                yield request_id, Receipt(at, digest, seq), None if replies is None else replies[start : start + size]
                start += size
