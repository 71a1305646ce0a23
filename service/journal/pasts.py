"""A job history as bytes: pages of jobs by id, and of repairs. Each is compressed by itself, in MessagePack."""

import zlib
from collections.abc import Callable
from itertools import islice

import msgspec

from rackfit.service.job_history import Page, Past
from rackfit.service.repair_log import Repair

_PIECE = 500  # jobs that have not ended, or repairs


class _Stored(msgspec.Struct, array_like=True):
    live: list[bytes]
    latest: bytes
    pages: list[bytes]
    repairs: list[bytes] = msgspec.field(default_factory=list)


def _packed(piece: object, pause: Callable[[], object]) -> bytes:
    pause()
    return zlib.compress(msgspec.msgpack.encode(piece), 1)


def _unpacked(data: bytes) -> dict[str, bytes]:
    return msgspec.msgpack.decode(zlib.decompress(data), type=dict[str, bytes])


def of_past(one: Past, pause: Callable[[], object]) -> bytes:
    items = iter(one.live.items())
    live = [_packed(dict(islice(items, _PIECE)), pause) for _ in range(0, len(one.live), _PIECE)]
    pages = []
    for page in one.pages:
        page.stored = page.stored or _packed(page.lines, pause)
        pages.append(page.stored)
    repairs = [_packed(one.repairs[start : start + _PIECE], pause) for start in range(0, len(one.repairs), _PIECE)]
    return msgspec.msgpack.encode(_Stored(live, _packed(one.latest, pause), pages, repairs))


def past(data: bytes) -> Past:
    stored = msgspec.msgpack.decode(data, type=_Stored)
    return Past(
        {job_id: lines for piece in stored.live for job_id, lines in _unpacked(piece).items()},
        _unpacked(stored.latest),
        [Page(_unpacked(page), page) for page in stored.pages],
        [one for piece in stored.repairs for one in msgspec.msgpack.decode(zlib.decompress(piece), type=list[Repair])],
    )
