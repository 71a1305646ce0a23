"""The server's answers as protobuf bytes.

For a large job the reply costs more than the decision, so slices are not built as messages. Each node's name is
encoded once, and a reply joins those bytes. Protobuf merges messages that are laid end to end, so the other fields
are encoded the usual way and put in front.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.arrays import Ints, run_lengths
from rackfit.cluster.topology import Topology
from rackfit.engine.answers import Event, JobState, Repair, Slices, path_around
from rackfit.proto import scheduler_pb2 as pb

MAX_MESSAGE_BYTES = (4 << 20) - (64 << 10)  # what a client with default settings accepts, less room for the rest


@lru_cache(maxsize=1 << 16)
def _header(number: int, length: int) -> bytes:
    """The tag and length that start a field of text, bytes or a message. `number` is under 16."""
    header = bytearray([number << 3 | 2])
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    header.append(length)
    return bytes(header)


def field(number: int, payload: bytes) -> bytes:
    return _header(number, len(payload)) + payload


def repeated(number: int, payloads: Iterable[bytes]) -> bytes:
    return b"".join([_header(number, len(payload)) + payload for payload in payloads])


def _path(parts: Iterable[str]) -> bytes:
    return repeated(pb.Slice.PATH_FIELD_NUMBER, map(str.encode, parts))


class _Names:
    """The encoded names and paths of one topology. Names lie end to end, so neighbours are copied together."""

    def __init__(self, topology: Topology) -> None:
        encoded = [field(pb.Slice.NODES_FIELD_NUMBER, name.encode()) for name in topology.names.tolist()]
        self.nodes = b"".join(encoded)
        self.starts: Ints = np.fromiter(accumulate(map(len, encoded), initial=0), np.intp, len(encoded) + 1)
        self.paths: Ints = np.array([_path(rack.path) for rack in topology.racks], dtype=object)
        self.path_bytes: Ints = np.fromiter(map(len, self.paths), np.intp, len(self.paths))

    def joined(self, nodes: list[int]) -> bytes:
        start = self.starts.item
        if nodes[0] != LOST and nodes == list(range(nodes[0], nodes[0] + len(nodes))):
            return self.nodes[start(nodes[0]) : start(nodes[-1] + 1)]
        return b"".join([_NO_NAME if node == LOST else self.nodes[start(node) : start(node + 1)] for node in nodes])


_NO_NAME = field(pb.Slice.NODES_FIELD_NUMBER, b"")
_NAMES: WeakKeyDictionary[Topology, _Names] = WeakKeyDictionary()


def names_for(topology: Topology) -> _Names:
    if (names := _NAMES.get(topology)) is None:
        names = _NAMES[topology] = _Names(topology)
    return names


def _gpus(indices: list[int]) -> bytes:
    return field(pb.Slice.GPUS_FIELD_NUMBER, field(pb.Gpus.INDICES_FIELD_NUMBER, bytes(indices)))


def _slices(number: int, topology: Topology, held: Allocation) -> bytes:
    names = names_for(topology)
    if len(held.sizes) > 16 and held.gpus is None and not held.has_lost:
        starts = held.starts()
        racks, last = (topology.rack_of[pick.reduceat(held.nodes, starts)] for pick in (np.minimum, np.maximum))
        if (racks == last).all():
            return _many_slices(number, names, held.nodes, starts, racks)
    nodes, gpus, start = held.nodes.tolist(), None if held.gpus is None else held.gpus.tolist(), 0
    parts: list[bytes] = []
    for size in held.sizes:
        own = nodes[start : start + size]
        rack = -1 if held.has_lost else topology.rack_of.item(min(own))
        in_one_rack = rack >= 0 and max(own) < topology.bounds[rack + 1]
        encoded = names.joined(own)
        encoded += names.paths[rack] if in_one_rack else _path(path_around(topology, own))
        if gpus:
            encoded += b"".join(map(_gpus, gpus[start : start + size]))
        parts += (_header(number, len(encoded)), encoded)
        start += size
    return b"".join(parts)


def _many_slices(number: int, names: _Names, nodes: Ints, starts: Ints, racks: Ints) -> bytes:
    new = np.empty(len(nodes), np.bool_)  # a run of neighbouring nodes starts here
    np.not_equal(nodes[1:], nodes[:-1] + 1, out=new[1:])
    new[starts] = True
    runs = new.nonzero()[0]
    first_run, first = runs.searchsorted(starts), nodes[runs]
    begin, end = names.starts[first], names.starts[first + run_lengths(runs, len(nodes))]
    distinct, which = np.unique(np.add.reduceat(end - begin, first_run) + names.path_bytes[racks], return_inverse=True)
    parts = np.full((len(runs), 3), b"", dtype=object)
    parts[first_run, 0] = np.array([_header(number, length) for length in distinct.tolist()], dtype=object)[which]
    parts[first_run, 1] = names.paths[racks]
    flat, encoded = parts.ravel().tolist(), names.nodes
    flat[2::3] = [encoded[start:stop] for start, stop in zip(begin.tolist(), end.tolist(), strict=True)]
    return b"".join(flat)


def job(state: JobState, *, abridged: bool = False) -> bytes:
    message = pb.JobState(
        id=state.id, status=state.status, generation=state.generation, revision=state.revision, nodes=state.nodes
    )
    if state.priority or state.tenant:
        message.priority, message.tenant = state.priority, state.tenant
    if state.reason:
        message.reason, message.never_fits = state.reason, state.never_fits
    tail = b""
    if notice := state.notice:
        told = pb.Notice(cause=notice.cause, deadline=notice.deadline, stage=notice.stage, by=notice.by)
        if not abridged or len(notice.nodes) <= 4096:
            told.nodes.extend(notice.nodes)
        tail = told.SerializeToString()
        if isinstance(notice.moves_to, Slices) and not abridged:
            tail += _slices(pb.Notice.MOVES_TO_FIELD_NUMBER, notice.moves_to.topology, notice.moves_to.allocation)
        tail = field(pb.JobState.NOTICE_FIELD_NUMBER, tail)
    if abridged:
        message.abridged = True
    else:
        if state.preempts or state.shrinks:
            message.preempts.extend(state.preempts)
            message.shrinks.extend(state.shrinks)
        if type(state.slices) is Slices:
            tail += _slices(pb.JobState.SLICES_FIELD_NUMBER, state.slices.topology, state.slices.allocation)
    return message.SerializeToString() + tail


def bounded_job(state: JobState) -> bytes:
    encoded = job(state)
    return encoded if len(encoded) <= MAX_MESSAGE_BYTES else job(state, abridged=True)


def repair(done: Repair) -> pb.Repair:
    return pb.Repair(
        job=done.job,
        slice=done.slice,
        action=done.action,
        nodes=done.nodes,
        evicts=done.evicts,
        shrinks=done.shrinks,
        gpus=[pb.Gpus(indices=indices) for indices in done.gpus],
    )


def event(happened: Event) -> bytes:
    plain: dict[str, Any] = {"revision": happened.revision, "at": happened.at, "kind": happened.kind}
    if happened.job is None:
        lists = {name: getattr(happened, name) for name in ("down", "drained", "up", "nodes")}
        encoded = pb.Event(**plain, **lists, detail=happened.detail).SerializeToString()
        return encoded if len(encoded) <= MAX_MESSAGE_BYTES else pb.Event(**plain, abridged=True).SerializeToString()
    if happened.repair:
        message, state = pb.Event(**plain, repair=repair(happened.repair)), job(happened.job, abridged=True)
    else:
        message, state = pb.Event(**plain), bounded_job(happened.job)
    return message.SerializeToString() + field(pb.Event.JOB_FIELD_NUMBER, state)
