"""Answers and plans: Python values to messages, and messages to Python values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from rackfit.cluster import Plan, Reserve, Score, Step
from rackfit.cluster.record import Status
from rackfit.engine import Event, JobState, NodeState, Notice, Occupant, Repair, Slice
from rackfit.engine.answers import LazySlices
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.input_messages import job_of
from rackfit.service.milestones import Kind, Milestone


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


def _read_roles(told: JobState | Notice, message: pb.JobState | pb.Notice, request: pb.Job) -> None:
    told.roles, told.role_gpus = _roles(message.roles, message.role_gpus, request)


def _roles(
    nodes: Mapping[str, pb.RoleNodes], gpus: Mapping[str, pb.RoleGpus], request: pb.Job
) -> tuple[dict[str, list[str]], dict[str, list[list[int]]]]:
    """A map has no order, so the roles get the request's. Those that it lacks come last, by name."""
    names = dict.fromkeys([*(role.name for role in request.roles if role.name in nodes), *sorted(nodes)])
    return {name: nodes[name].nodes[:] for name in names}, {name: _gpus(gpus[name].gpus) for name in names}


def _notice(message: pb.Notice, request: pb.Job) -> Notice:
    notice = Notice(
        cause=message.cause,
        nodes=message.nodes[:],
        deadline=message.deadline,
        stage=message.stage,
        by=message.by,
        moves_to=_Slices(message.moves_to) if message.moves_to else (),
        exchange=message.exchange,
    )
    _read_roles(notice, message, request)
    notice.moves_to_roles, notice.moves_to_role_gpus = _roles(
        message.moves_to_roles, message.moves_to_role_gpus, request
    )
    return notice


def job_state(message: pb.JobState) -> JobState:
    state = JobState(id=message.id, status=cast(Status, message.status))
    for field, value in message.ListFields():
        if field.name == "slices":
            value = _Slices(value)
        elif field.name == "notice":
            value = _notice(value, message.request)
        elif field.name == "request":
            value = job_of(value)
        elif field.is_repeated:
            if field.name == "roles":
                _read_roles(state, message, message.request)
            if field.name in ("roles", "role_gpus"):
                continue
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
        jobs=[pb.Occupant(job=one.job, status=one.status, gpus=one.gpus, role=one.role) for one in node.jobs],
        resources=node.resources,
        used=node.used,
        idle=node.idle,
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
        jobs=[Occupant(job=one.job, status=one.status, gpus=one.gpus[:], role=one.role) for one in message.jobs],
        resources=dict(message.resources),
        used=dict(message.used),
        idle=dict(message.idle),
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
        role=message.role,
        ranks=tuple(message.ranks),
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
        score=_score(message.score) if message.HasField("score") else None,
    )


def _score(message: pb.Score) -> Score:
    stated = {field.name: value for field, value in message.ListFields()}
    return Score(steps=0, slice=0, slots_before=0, started_at=0.0)._replace(**stated)


def milestone(message: pb.Milestone) -> Milestone:
    return Milestone(
        at=message.at,
        kind=cast(Kind, message.kind),
        tenant=message.tenant,
        nodes=message.nodes,
        detail=message.detail,
        by=message.by,
        by_tenant=message.by_tenant if message.HasField("by_tenant") else None,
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
            exchange=step.exchange,
        )
        for step in plan.steps
    ]
    fields: dict[str, Any] = vars(plan) | {"steps": steps, "keeps": [pb.Path(names=path) for path in plan.keeps]}
    fields["empties"] = [pb.Path(names=path) for path in plan.empties]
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
            exchange=step.exchange,
        )
        for step in message.steps
    ]
    fields |= {"reached": message.reached, "keeps": [tuple(path.names) for path in message.keeps]}
    fields["empties"] = [tuple(path.names) for path in message.empties] or ()
    if message.HasField("reserves"):
        fields["reserves"] = [
            Reserve(path=tuple(one.path), nodes=one.nodes, gpu_type=one.gpu_type, pool=tuple(one.pool))
            for one in message.reserves.items
        ]
    return Plan(**fields)
