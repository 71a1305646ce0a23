"""What an event means in the life of a job, in the terms of its history."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rackfit.cluster.errors import counted
from rackfit.cluster.record import Record
from rackfit.engine.events import JobChanged

Kind = Literal[
    "submitted", "preempting", "placed", "preempted", "shrunk", "evicted", "kill", "set_aside", "vacated", "degraded",
    "repaired", "recovered", "moving", "moved", "stayed", "resized", "updated", "ended", "omitted",
]  # fmt: skip

_PLAIN: dict[str, tuple[Kind, str]] = {
    "kill": ("kill", "its grace ran out"),
    "set_aside": ("set_aside", "it did not answer its notice"),
    "degraded": ("degraded", "a node failed, and there was no remedy"),
    "recovered": ("recovered", "it has no failed node any more"),
}


class Milestone(NamedTuple):
    """These are stored by position, so a new field goes last and has a default."""

    at: float
    kind: Kind
    tenant: str
    nodes: int  # that the job holds afterwards; pods, if it has roles
    detail: str = ""  # it names no job or tenant
    by: str = ""  # the job that took its nodes
    by_tenant: str | None = None


def beginning(record: Record) -> list[Milestone]:
    """All that a record itself tells."""
    spec = record.spec
    told = [Milestone(record.submitted_at, "submitted", spec.tenant, 0, f"asks for {_size(record, spec.nodes)}")]
    if record.held and record.started_at is not None:
        told.append(Milestone(record.started_at, "placed", spec.tenant, _held(record), _on(record)))
    return told


def milestone(old: Record, events: Sequence[JobChanged]) -> Milestone | None:
    """For one event, or all the repairs that one change made. None if it is not worth noting."""
    event = events[0]
    new = event.record
    if not (meaning := _repairs(events) if event.mended else _meaning(event.kind, old, new)):
        return None
    kind, detail = meaning
    by = new.handover.by if new.handover and kind in ("preempted", "shrunk") else ""
    return Milestone(event.at, kind, new.spec.tenant, 0 if kind == "ended" else _held(new), detail, by)


def _meaning(kind: str, old: Record, new: Record) -> tuple[Kind, str] | None:
    match kind:
        case "released":
            return "ended", "" if old.started_at is not None else "while it waited"
        case "placed" if old.handover and old.handover.target and new.held:  # its exchange has ended
            has_stayed = old.handover.target.differing(new.held).any()
            return ("stayed", "its exchange was called off") if has_stayed else ("moved", "by a plan")
        case "placed":  # A job that runs already is placed again when the nodes for a repair have been vacated.
            return ("placed", _on(new)) if old.started_at is None else None
        case "preempting":
            return "preempting", f"waits for {counted(len(new.preempts) + len(new.shrinks), 'job')} to leave"
        case "notice":
            return _notice(old, new)
        case "queued":
            return "evicted", "it lost the nodes that it was given, and queues again"
        case "vacated" if new.moving:
            return "vacated", "it waits for the rest of its exchange"
        case "vacated" if old.moving:
            return "moved", "by a plan"
        case "vacated":
            return "vacated", "" if new.held else "it queues again"
        case "grown":
            return _resized(old, new)
        case "updated":
            return _update(old, new)
    return _PLAIN.get(kind)


def _notice(old: Record, new: Record) -> tuple[Kind, str]:
    lost = _size(old, _held(old) - _held(new))
    match new.handover and new.handover.cause:
        case "plan":
            return "moving", "a plan asks it to"
        case "resized":
            return _resized(old, new)
        case "degraded":
            return "evicted", "its failed nodes were not replaced in time"
        case "reserved":
            return "evicted", f"must leave {lost} for a reservation"
        case "reclaimed":
            return "preempted", f"must give back {lost} that it borrowed"
    return "shrunk" if new.held else "preempted", f"must leave {lost}"


def _update(old: Record, new: Record) -> tuple[Kind, str] | None:
    if _held(old) != _held(new):
        return _resized(old, new)
    if old.spec.nodes != new.spec.nodes:
        return "resized", f"now asks for {_size(new, new.spec.nodes)}"
    if old.moving and not new.moving:
        return "stayed", "its move was called off"
    if old.spec.priority != new.spec.priority:
        return "updated", f"priority from {old.spec.priority} to {new.spec.priority}"
    return None


def _repairs(events: Sequence[JobChanged]) -> tuple[Kind, str]:
    actions = Counter(event.mended.action for event in events if event.mended)
    return "repaired", ", ".join(action if count == 1 else f"{action} ({count:,})" for action, count in actions.items())


def _resized(old: Record, new: Record) -> tuple[Kind, str]:
    return "resized", f"from {_held(old):,} to {_size(new, _held(new))}"


def _on(record: Record) -> str:
    return f"on {_size(record, _held(record))}" if not record.spec.roles else f"with {_size(record, _held(record))}"


def _held(record: Record) -> int:
    return len(record.held.nodes) if record.held else 0


def _size(record: Record, count: int) -> str:
    return counted(count, "pod" if record.spec.roles else "node")
