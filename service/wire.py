"""The server's answers as protobuf bytes.

For a large job the reply costs more than the decision, so slices are not built as messages. Each node's name is
encoded once, and a reply joins those bytes. Protobuf merges messages that are laid end to end, so the other fields
are encoded the usual way and put in front.
"""

import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rackfit.cluster.allocation import LOST, NO_GPU, Allocation
from rackfit.cluster.arrays import Int64s, extended, offsets, run_lengths
from rackfit.cluster.nodes import NodeIds
from rackfit.cluster.racks import Path
from rackfit.cluster.topology import Topology
from rackfit.engine.answers import Event, JobState, Notice, Repair, Slices, path_around
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.input_messages import job_message

MAX_MESSAGE_BYTES = (4 << 20) - (64 << 10)  # what a client with default settings accepts, less room for the rest
_MOST_REQUEST_BYTES = 64 << 10  # it comes with every answer and event about its job
_MOST_IN_ABRIDGED_NOTICE = 4096  # nodes, or pods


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


@lru_cache(maxsize=1 << 17)
def _path(parts: Path) -> bytes:
    return repeated(pb.Slice.PATH_FIELD_NUMBER, map(str.encode, parts))


def _name(name: str) -> bytes:
    return field(pb.Slice.NODES_FIELD_NUMBER, name.encode())


class _Names:
    """The encoded names of nodes. They lie end to end, so neighbours are copied together."""

    def __init__(self, ids: NodeIds) -> None:
        self._seen, self._lock = len(ids.added), threading.Lock()
        encoded = list(map(_name, ids.names[: ids.count].tolist()))
        self.data = bytearray().join(encoded)
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        self.starts, self.ends = offsets(lengths), lengths.cumsum()  # by id
        self._in_order_below = len(encoded)  # under this id, each name follows that of the id before

    def catch_up(self, ids: NodeIds) -> None:
        if self._seen == len(ids.added):
            return
        with self._lock:
            for node in ids.added[self._seen :]:
                if node >= len(self.starts):
                    self.starts, self.ends = (extended(old, node + node // 8 + 16) for old in (self.starts, self.ends))
                self.starts[node] = len(self.data)
                self.data += _name(ids.names[node])
                self.ends[node] = len(self.data)
                self._in_order_below = min(self._in_order_below, node)
                self._seen += 1

    def joined(self, nodes: list[int]) -> bytes:
        start, end, first, last = self.starts.item, self.ends.item, nodes[0], nodes[-1]
        if first != LOST and last < self._in_order_below and nodes == list(range(first, first + len(nodes))):
            return bytes(self.data[start(first) : end(last)])
        return b"".join([_NO_NAME if node == LOST else self.data[start(node) : end(node)] for node in nodes])


_NO_NAME = _name("")
_NAMES: WeakKeyDictionary[NodeIds, _Names] = WeakKeyDictionary()


def names_for(topology: Topology) -> _Names:
    if (names := _NAMES.get(topology.ids)) is None:
        names = _NAMES[topology.ids] = _Names(topology.ids)
    names.catch_up(topology.ids)
    return names


@lru_cache(maxsize=4096)
def _indices(number: int, row: tuple[int, ...]) -> bytes:
    return field(number, field(pb.Gpus.INDICES_FIELD_NUMBER, bytes(gpu for gpu in row if gpu != NO_GPU)))


def _gpus(number: int, rows: Iterable[Sequence[int]]) -> bytes:
    """A repeated field of Gpus."""
    return b"".join([_indices(number, tuple(row)) for row in rows])


def _slices(number: int, topology: Topology, held: Allocation) -> bytes:
    names, racks_of = names_for(topology), topology.rack_of[held.nodes] if not held.has_lost else None
    if len(held.sizes) > 16 and held.gpus is None and racks_of is not None:
        starts = held.starts()
        racks, last = (pick.reduceat(racks_of, starts) for pick in (np.minimum, np.maximum))
        if (racks == last).all():
            paths = [_path(topology.racks[rack].path) for rack in racks.tolist()]
            return _many_slices(number, names, held.nodes, starts, paths)
    nodes, gpus, start = held.nodes.tolist(), None if held.gpus is None else held.gpus.tolist(), 0
    rack_list, parts = [] if racks_of is None else racks_of.tolist(), list[bytes]()
    for size in held.sizes:
        own, own_racks = nodes[start : start + size], set(rack_list[start : start + size])
        path = topology.racks[own_racks.pop()].path if len(own_racks) == 1 else tuple(path_around(topology, own))
        encoded = names.joined(own) + _path(path)
        if gpus:
            encoded += _gpus(pb.Slice.GPUS_FIELD_NUMBER, gpus[start : start + size])
        parts += (_header(number, len(encoded)), encoded)
        start += size
    return b"".join(parts)


def _many_slices(number: int, names: _Names, nodes: Int64s, starts: Int64s, paths: list[bytes]) -> bytes:
    begins, ends = names.starts[nodes], names.ends[nodes]
    new = np.empty(len(nodes), np.bool_)  # a run of names that lie side by side starts here
    np.not_equal(begins[1:], ends[:-1], out=new[1:])
    new[starts] = True
    runs = new.nonzero()[0]
    first_run, begin, end = runs.searchsorted(starts), begins[runs], ends[runs + run_lengths(runs, len(nodes)) - 1]
    lengths = np.add.reduceat(end - begin, first_run) + np.fromiter(map(len, paths), np.int64, len(paths))
    distinct, which = np.unique(lengths, return_inverse=True)
    parts = np.full((len(runs), 3), b"", dtype=object)
    parts[first_run, 0] = np.array([_header(number, length) for length in distinct.tolist()], dtype=object)[which]
    parts[first_run, 1] = np.array(paths, dtype=object)
    flat, encoded = parts.ravel().tolist(), names.data
    flat[2::3] = [encoded[start:stop] for start, stop in zip(begin.tolist(), end.tolist(), strict=True)]
    return b"".join(flat)


def _add_roles(message: pb.JobState | pb.Notice, told: JobState | Notice) -> None:
    _fill_roles(message.roles, message.role_gpus, told.roles, told.role_gpus)


def _fill_roles(
    nodes_to: Mapping[str, pb.RoleNodes],
    gpus_to: Mapping[str, pb.RoleGpus],
    roles: Mapping[str, list[str]],
    gpus: Mapping[str, list[list[int]]],
) -> None:
    for name, nodes in roles.items():
        nodes_to[name].nodes.extend(nodes)
        gpus_to[name].MergeFromString(_gpus(pb.RoleGpus.GPUS_FIELD_NUMBER, gpus[name]))


def _notice(notice: Notice, abridged: bool) -> bytes:
    """Its nodes never come without its roles, or a watcher would stop pods that may stay."""
    message = pb.Notice(
        cause=notice.cause, deadline=notice.deadline, stage=notice.stage, by=notice.by, exchange=notice.exchange
    )
    if not abridged or (sum(map(len, notice.roles.values())) or len(notice.nodes)) <= _MOST_IN_ABRIDGED_NOTICE:
        message.nodes.extend(notice.nodes)
        _add_roles(message, notice)
    if not abridged:
        _fill_roles(
            message.moves_to_roles, message.moves_to_role_gpus, notice.moves_to_roles, notice.moves_to_role_gpus
        )
    encoded = message.SerializeToString()
    if isinstance(notice.moves_to, Slices) and not abridged:
        encoded += _slices(pb.Notice.MOVES_TO_FIELD_NUMBER, notice.moves_to.topology, notice.moves_to.allocation)
    return encoded


def job(state: JobState, *, abridged: bool = False) -> bytes:
    message = pb.JobState(
        id=state.id,
        status=state.status,
        generation=state.generation,
        revision=state.revision,
        nodes=state.nodes,
        submitted_at=state.submitted_at,
        started_at=state.started_at,
        checkpoint_at=state.checkpoint_at,
    )
    if state.priority or state.tenant:
        message.priority, message.tenant = state.priority, state.tenant
    if state.reason:
        message.reason, message.never_fits, message.refused = state.reason, state.never_fits, state.refused
    tail = field(pb.JobState.NOTICE_FIELD_NUMBER, _notice(state.notice, abridged)) if state.notice else b""
    if abridged:
        message.abridged = True
    else:
        if state.preempts or state.shrinks:
            message.preempts.extend(state.preempts)
            message.shrinks.extend(state.shrinks)
        if state.request and len(request := job_message(state.request).SerializeToString()) <= _MOST_REQUEST_BYTES:
            tail += field(pb.JobState.REQUEST_FIELD_NUMBER, request)
        if type(state.slices) is Slices:
            tail += _slices(pb.JobState.SLICES_FIELD_NUMBER, state.slices.topology, state.slices.allocation)
        if state.roles:
            _add_roles(message, state)
    return message.SerializeToString() + tail


def bounded_job(state: JobState) -> bytes:
    encoded = job(state)
    return encoded if len(encoded) <= MAX_MESSAGE_BYTES else job(state, abridged=True)


def repair(done: Repair, *, abridged: bool = False) -> bytes:
    plain: dict[str, Any] = {"job": done.job, "slice": done.slice, "action": done.action, "role": done.role}
    if abridged:
        return pb.Repair(**plain).SerializeToString()
    message = pb.Repair(**plain, nodes=done.nodes, evicts=done.evicts, shrinks=done.shrinks, ranks=done.ranks)
    return message.SerializeToString() + _gpus(pb.Repair.GPUS_FIELD_NUMBER, done.gpus)


def event(happened: Event) -> bytes:
    plain: dict[str, Any] = {"revision": happened.revision, "at": happened.at, "kind": happened.kind}
    if happened.job is None:
        lists = {name: getattr(happened, name) for name in ("down", "drained", "up", "nodes")}
        score = pb.Score(**happened.score._asdict()) if happened.score else None
        encoded = pb.Event(**plain, **lists, detail=happened.detail, score=score).SerializeToString()
        return encoded if len(encoded) <= MAX_MESSAGE_BYTES else pb.Event(**plain, abridged=True).SerializeToString()
    if happened.repair is None:
        return pb.Event(**plain).SerializeToString() + field(pb.Event.JOB_FIELD_NUMBER, bounded_job(happened.job))
    state, done = job(happened.job, abridged=True), repair(happened.repair)
    if abridged := len(state) + len(done) > MAX_MESSAGE_BYTES:
        done = repair(happened.repair, abridged=True)
    head = pb.Event(**plain, abridged=abridged).SerializeToString()
    return head + field(pb.Event.JOB_FIELD_NUMBER, state) + field(pb.Event.REPAIR_FIELD_NUMBER, done)
