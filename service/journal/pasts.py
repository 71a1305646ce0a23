"""A job history as bytes: pages of jobs by id, each compressed by itself, in MessagePack."""

import zlib
from collections.abc import Callable, Mapping
from itertools import islice

import msgspec

from rackfit.service.job_history import Page, Past

_PIECE = 500  # jobs that have not ended


def _packed(lines: Mapping[str, bytes], pause: Callable[[], object]) -> bytes:
    pause()
    return zlib.compress(msgspec.msgpack.encode(lines), 1)


def _unpacked(data: bytes) -> dict[str, bytes]:
    return msgspec.msgpack.decode(zlib.decompress(data), type=dict[str, bytes])


def of_past(one: Past, pause: Callable[[], object]) -> bytes:
    items = iter(one.live.items())
    live = [_packed(dict(islice(items, _PIECE)), pause) for _ in range(0, len(one.live), _PIECE)]
    for page in one.pages:
        page.stored = page.stored or _packed(page.lines, pause)
    return msgspec.msgpack.encode((live, _packed(one.latest, pause), [page.stored for page in one.pages]))


def past(data: bytes) -> Past:
    live, latest, pages = msgspec.msgpack.decode(data, type=tuple[list[bytes], bytes, list[bytes]])
    return Past(
        {job_id: lines for piece in live for job_id, lines in _unpacked(piece).items()},
        _unpacked(latest),
        [Page(_unpacked(page), page) for page in pages],
    )
