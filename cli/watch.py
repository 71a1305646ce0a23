"""`rackfit watch`."""

import time
from contextlib import suppress
from typing import Any

from rackfit.cli import output
from rackfit.cli.source import connect
from rackfit.engine import Event

_LISTS = ("down", "drained", "up", "nodes")


def run(server: str, after: int | None, as_json: bool) -> None:
    with connect(server, retry_s=10) as client, suppress(KeyboardInterrupt):
        events = client.watch(after)
        output.note(f"watching {server}; Ctrl-C stops")
        for event in events:
            if as_json:
                output.print_json(_as_json(event))
            else:
                clock = time.strftime("%H:%M:%S", time.localtime(event.at))
                print(f"{event.revision:>6} {clock} {event.kind:10} {as_text(event)}".rstrip(), flush=True)


def _as_json(event: Event) -> dict[str, Any]:
    return {
        "revision": event.revision,
        "at": event.at,
        "kind": event.kind,
        "job": event.job and output.job_json(event.job),
        "repair": event.repair and output.repair_json(event.repair),
        "detail": event.detail,
        "score": event.score and event.score._asdict(),
    } | {name: output.as_hostlist(getattr(event, name)) for name in _LISTS}


def as_text(event: Event) -> str:
    job, repair = event.job, event.repair
    if job is None:
        lists = [f"{name} {output.as_hostlist(getattr(event, name))}" for name in _LISTS if getattr(event, name)]
        return "; ".join(lists) or event.detail
    if repair and repair.role:
        return f"{job.id}: {output.repaired_part(repair)}, {repair.action} {output.pods_text(repair.nodes)}"
    if repair:
        return f"{job.id}: slice {repair.slice}, {repair.action} {output.as_hostlist(repair.nodes)}"
    if job.notice and job.notice.moves_to:
        where = output.roles_text(job.notice.moves_to_roles) or output.where(job.notice.moves_to)
        return f"{job.id} is to move to {where}" + (f" (exchange {job.notice.exchange})" if job.notice.exchange else "")
    if notice := job.notice:
        cause = f"{notice.cause} for {notice.by}" if notice.by else notice.cause
        return f"{job.id} must leave {output.to_leave(notice)} ({cause})"
    return f"{job.id} {output.where_job(job)}"
