"""A whole cluster as bytes: its racks and its jobs, each compressed lines of JSON.

The job history, if there is one, follows the end of the jobs' compressed stream.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from rackfit.cluster import Cluster
from rackfit.cluster.formats.plan_file import score_entry, score_of
from rackfit.cluster.topology import Topology
from rackfit.cluster.usage import Usage
from rackfit.service.job_history import Past
from rackfit.service.journal import changes, pasts, values
from rackfit.service.journal.store import Image, opened, sealed

T = TypeVar("T")

_PIECE = 8  # racks or jobs
_RACKS: WeakKeyDictionary[Topology, bytes] = WeakKeyDictionary()


def _packed(head: Any, items: Sequence[T], encode: Callable[[T], Any], pause: Callable[[], object]) -> bytes:
    lines = [values.dumps(head)]
    for start in range(0, len(items), _PIECE):
        lines.append(values.dumps(list(map(encode, items[start : start + _PIECE]))))
        pause()
    return zlib.compress("\n".join(lines).encode(), 1)


def _unpacked(data: bytes, decode: Callable[[Any], T]) -> tuple[Any, list[T], bytes]:
    """The head, the items, and whatever follows them."""
    stream = zlib.decompressobj()
    head, *pieces = stream.decompress(data).decode().split("\n")
    if not stream.eof:
        raise ValueError("an image is cut short")
    return json.loads(head), [decode(item) for piece in pieces for item in json.loads(piece)], stream.unused_data


def image_of(cluster: Cluster, pause: Callable[[], object] = lambda: None, past: Past | None = None) -> Image:
    """Encoding holds the GIL, so a server gives a `pause` in which its calls go first."""
    topology, unhealthy = cluster.topology, cluster.topology.in_order(cluster.health.nonzero()[0])
    if topology not in _RACKS:
        _RACKS[topology] = _packed(topology.levels, topology.racks, values.of_rack, pause)
    head = {
        "now": cluster.now,
        "settings": values.of_settings(cluster.settings),
        "unwell": topology.places(unhealthy),
        "health": cluster.health[unhealthy],
        "flaps": values.of_flaps(cluster.flaps),
        "lent_gpu_s": cluster.lent_gpu_s,
        "usage": cluster.usage._asdict(),
        "reservations": list(map(values.of_reservation, cluster.reservations)),
        "gathering": values.of_gathering(topology, cluster.gathering),
        "applying": changes.of_applying(cluster.applying),
        "last_plan": score_entry(cluster.last_plan),
        "spent": cluster.spent,
        "pools": values.of_pools(cluster.pools),
        "pools_planned": cluster.pools_planned,
        "standbys": values.of_standbys(topology, cluster.standbys),
    }
    jobs, revision = _packed(head, cluster.records, partial(values.of_record, topology), pause), cluster.revision
    if past:
        jobs += pasts.of_past(past, pause)
    return Image(revision, sealed(_RACKS[topology], revision), sealed(jobs, revision))


def cluster_of(image: Image) -> Cluster:
    return contents_of(image)[0]


def contents_of(image: Image) -> tuple[Cluster, Past]:
    racks = opened(image.racks, image.revision, "the image of the racks")
    topology = Topology(*_unpacked(racks, values.rack)[:2])
    _RACKS[topology] = racks
    head, records, rest = _unpacked(
        opened(image.jobs, image.revision, "the image of the jobs"), partial(values.record, topology)
    )
    health = np.zeros(topology.size, np.uint8)
    health[head["unwell"]] = head["health"]
    cluster = Cluster(
        topology=topology,
        settings=values.settings(head["settings"]),
        health=health,
        now=head["now"],
        revision=image.revision,
        records=tuple(records),
        flaps=values.flaps(head["flaps"]),
        lent_gpu_s=head["lent_gpu_s"],
        usage=Usage(**head.get("usage", {})),
        reservations=tuple(map(values.reservation, head.get("reservations", ()))),
        gathering=values.gathering(topology, head["gathering"]),
        applying=changes.applying(head["applying"]),
        last_plan=score_of(head.get("last_plan")),
        spent=tuple(map(tuple, head["spent"])),
        pools=values.pools(head["pools"]),
        pools_planned=head["pools_planned"],
        standbys=values.standbys(topology, head["standbys"]),
    )
    return cluster, pasts.past(rest) if rest else Past()
