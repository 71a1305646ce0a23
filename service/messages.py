"""Python values to messages, and messages to Python values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from rackfit.cluster import InputError, Job, Nodes, Plan, Reserve, Step
from rackfit.cluster.errors import quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.record import Status
from rackfit.engine import Event, JobState, NodeState, Notice, Occupant, Repair, Slice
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
    except (TypeError, ValueError) as error:
        raise InputError(f"job {quote(job.id)}: {why_refused(pb.Job, fields, error)}") from None


def why_refused(message: Callable[..., object], fields: Mapping[str, object], error: Exception) -> str:
    """protobuf's own error does not say which field is to blame."""
    for name, value in fields.items():
        try:
            message(**{name: value})
        except (TypeError, ValueError):
            return f"{name} can't be {quote(value)}"
    return str(error)


def job_of(message: pb.Job) -> Job:
    fields: dict[str, Any] = {field.name: value for field, value in message.ListFields()}
    if "selector" in fields:
        fields["selector"] = dict(fields["selector"])
    if "exclude" in fields:
        fields["exclude"] = fields["exclude"][0] if len(fields["exclude"]) == 1 else list(fields["exclude"])
    fields.setdefault("id", "")
    return Job(**fields)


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
        elif field.name == "request":
            value = job_of(value)
        elif field.is_repeated:
            value = tuple(value)
        setattr(state, field.name, value)
    return state


def node_message(node: NodeState) -> pb.NodeState:
    return pb.NodeState(
        name=node.name,
        path=node.path,
        gpus=node.gpus,
        gpu_type=node.gpu_type,
        labels=node.labels,
        down=node.down,
        drained=node.drained,
        idle_gpus=node.idle_gpus,
        jobs=[pb.Occupant(job=one.job, status=one.status, gpus=one.gpus) for one in node.jobs],
    )


def node_state(message: pb.NodeState) -> NodeState:
    return NodeState(
        name=message.name,
        path=message.path[:],
        gpus=message.gpus,
        gpu_type=message.gpu_type,
        labels=dict(message.labels),
        down=message.down,
        drained=message.drained,
        idle_gpus=message.idle_gpus,
        jobs=[Occupant(job=one.job, status=one.status, gpus=one.gpus[:]) for one in message.jobs],
    )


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


def plan_message(plan: Plan) -> pb.DefragPlan:
    steps = [
        pb.Step(
            job=step.job,
            cost=step.cost,
            before=step.before,
            slices=step.slices,
            gpu_indices=[pb.Gpus(indices=indices) for indices in step.gpu_indices],
            clears=[pb.Path(names=path) for path in step.clears],
        )
        for step in plan.steps
    ]
    fields: dict[str, Any] = vars(plan) | {"steps": steps, "keeps": [pb.Path(names=path) for path in plan.keeps]}
    if plan.reserves is not None:
        fields["reserves"] = pb.Reserves(items=[pb.Reserve(**vars(reserve)) for reserve in plan.reserves])
    return pb.DefragPlan(**fields)


def plan(message: pb.DefragPlan) -> Plan:
    fields: dict[str, Any] = {
        field.name: value[:] if field.is_repeated else value for field, value in message.ListFields()
    }
    fields["steps"] = [
        Step(
            job=step.job,
            cost=step.cost,
            before=step.before[:],
            slices=step.slices[:],
            gpu_indices=_gpus(step.gpu_indices) or (),
            clears=[tuple(path.names) for path in step.clears],
        )
        for step in message.steps
    ]
    fields |= {"reached": message.reached, "keeps": [tuple(path.names) for path in message.keeps]}
    if message.HasField("reserves"):
        fields["reserves"] = [
            Reserve(path=tuple(one.path), nodes=one.nodes, gpu_type=one.gpu_type, pool=tuple(one.pool))
            for one in message.reserves.items
        ]
    return Plan(**fields)
