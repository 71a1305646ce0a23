"""The client's side of the wire: Python values to requests, and replies to Python values."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from rackfit.cluster import InputError, Job, Nodes
from rackfit.cluster.errors import quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.record import Status
from rackfit.engine import Event, JobState, Notice, Repair, Slice
from rackfit.engine.answers import LazySlices
from rackfit.proto import scheduler_pb2 as pb


def names(hostlist: Hostlist) -> Sequence[str]:
    return [hostlist] if isinstance(hostlist, str) else hostlist


def job_message(job: Job) -> pb.Job:
    fields: dict[str, Any] = {name: value for name, value in vars(job).items() if value is not None}
    if job.exclude is not None:
        fields["exclude"] = names(job.exclude) or [""]
    try:
        return pb.Job(**fields)
    except (TypeError, ValueError):
        for name, value in fields.items():
            try:
                pb.Job(**{name: value})
            except (TypeError, ValueError):
                raise InputError(f"job {quote(job.id)}: {name} can't be {quote(value)}") from None
        raise


def nodes_message(nodes: Nodes) -> pb.Nodes:
    return pb.Nodes(
        names=names(nodes.names), path=names(nodes.path), gpus=nodes.gpus, gpu_type=nodes.gpu_type, labels=nodes.labels
    )


def _gpus(messages: Iterable[pb.Gpus]) -> list[list[int]]:
    return [list(gpus.indices) for gpus in messages]


class _Slices(LazySlices):
    __slots__ = ("_messages",)

    def __init__(self, messages: Sequence[pb.Slice]) -> None:
        self._messages, self._list = messages, None

    def __len__(self) -> int:
        return len(self._messages)

    def _read(self) -> list[Slice]:
        return [Slice(nodes=one.nodes[:], path=one.path[:], gpus=_gpus(one.gpus)) for one in self._messages]


def job_state(message: pb.JobState) -> JobState:
    state = JobState(id=message.id, status=cast(Status, message.status))
    for field, value in message.ListFields():
        if field.name == "slices":
            value = _Slices(value)
        elif field.name == "notice":
            moves_to = _Slices(value.moves_to) if value.moves_to else ()
            value = Notice(
                cause=value.cause,
                nodes=value.nodes[:],
                deadline=value.deadline,
                stage=value.stage,
                by=value.by,
                moves_to=moves_to,
            )
        elif field.is_repeated:
            value = tuple(value)
        setattr(state, field.name, value)
    return state


def repair(message: pb.Repair) -> Repair:
    return Repair(
        job=message.job,
        slice=message.slice,
        action=message.action,
        nodes=message.nodes[:],
        evicts=tuple(message.evicts),
        shrinks=tuple(message.shrinks),
        gpus=_gpus(message.gpus) or (),
    )


def event(message: pb.Event) -> Event:
    return Event(
        revision=message.revision,
        at=message.at,
        kind=message.kind,
        job=job_state(message.job) if message.HasField("job") else None,
        repair=repair(message.repair) if message.HasField("repair") else None,
        down=message.down[:],
        drained=message.drained[:],
        up=message.up[:],
        nodes=message.nodes[:],
        detail=message.detail,
        abridged=message.abridged,
    )
