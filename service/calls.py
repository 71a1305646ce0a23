"""What each call does: from a request to the engine, and from its answer to bytes."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rackfit.cluster import Job, Nodes, checks
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.record import Record
from rackfit.engine import Engine, Repair
from rackfit.engine.api import start_plan
from rackfit.engine.queue import wake
from rackfit.engine.submissions import release
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import messages, wire
from rackfit.service.refusals import ExhaustedError

MAX_PAGE = 10_000


def job_of(message: pb.Job) -> Job:
    fields: dict[str, Any] = {field.name: value for field, value in message.ListFields()}
    if "selector" in fields:
        fields["selector"] = dict(fields["selector"])
    if "exclude" in fields:
        fields["exclude"] = list(fields["exclude"])
    fields.setdefault("id", "")
    return Job(**fields)


def place(engine: Engine, request: pb.PlaceRequest) -> bytes:
    return wire.job(engine.place(job_of(request.job), queue=request.queue, dry_run=request.dry_run))


def place_batch(engine: Engine, request: pb.PlaceBatchRequest) -> bytes:
    states = engine.place_batch(map(job_of, request.jobs), queue=request.queue)
    return wire.repeated(pb.PlaceBatchResponse.JOBS_FIELD_NUMBER, map(wire.job, states))


def release_one(engine: Engine, request: pb.ReleaseRequest) -> bytes:
    released = engine.release(request.id, generation=request.generation if request.HasField("generation") else None)
    return pb.ReleaseResponse(released=released, revision=engine.revision).SerializeToString()


def release_batch(engine: Engine, request: pb.ReleaseBatchRequest) -> bytes:
    generations = dict(request.generations)
    released = release(engine._ledger, [(job_id, generations.get(job_id)) for job_id in request.ids])
    wake(engine._ledger)
    return pb.ReleaseBatchResponse(released=released, revision=engine.revision).SerializeToString()


def vacate(engine: Engine, request: pb.VacateRequest) -> bytes:
    return wire.job(engine.vacate(request.id, request.generation))


def resize(engine: Engine, request: pb.ResizeRequest) -> bytes:
    return wire.job(engine.resize(request.id, request.nodes))


def update_job(engine: Engine, request: pb.UpdateJobRequest) -> bytes:
    given = {
        name: getattr(request, name) for name in ("priority", "checkpoint_at", "exclude") if request.HasField(name)
    }
    return wire.job(engine.update_job(request.id, **given))


def _repairs(engine: Engine, repairs: list[Repair]) -> bytes:
    return pb.RepairsResponse(repairs=map(wire.repair, repairs), revision=engine.revision).SerializeToString()


def report_nodes(engine: Engine, request: pb.ReportNodesRequest) -> bytes:
    repairs = engine.report_nodes(down=list(request.down), drained=list(request.drained), up=list(request.up))
    return _repairs(engine, repairs)


def update_nodes(engine: Engine, request: pb.UpdateNodesRequest) -> bytes:
    entries = [
        Nodes(
            names=list(entry.names),
            path=list(entry.path),
            gpus=entry.gpus if entry.HasField("gpus") else None,
            gpu_type=entry.gpu_type,
            labels=dict(entry.labels),
        )
        for entry in request.nodes
    ]
    return _repairs(engine, engine.update_nodes(entries, remove=list(request.remove), levels=list(request.levels)))


def apply_plan(engine: Engine, request: pb.ApplyPlanRequest) -> bytes:
    start_plan(engine, messages.plan(request.plan))
    return pb.PlanResponse(changed=True, revision=engine.revision).SerializeToString()


def decline_step(engine: Engine, request: pb.DeclineStepRequest) -> bytes:
    return wire.job(engine.decline_step(request.id, request.generation))


def cancel_plan(engine: Engine, request: pb.CancelPlanRequest) -> bytes:
    return pb.PlanResponse(changed=engine.cancel_plan(), revision=engine.revision).SerializeToString()


def get_job(engine: Engine, request: pb.GetJobRequest) -> bytes:
    return wire.job(engine.job(request.id))


def list_jobs(engine: Engine, request: pb.ListJobsRequest, tenant: str | None = None) -> bytes:
    token = request.page_token or "0"
    if not (token.isascii() and token.isdigit() and len(token) < 20):
        raise InputError(f"page_token {quote(token)} did not come from ListJobs")
    size, after = min(checks.whole("page_size", request.page_size, 0, 2**31) or MAX_PAGE, MAX_PAGE), int(token)
    records: Iterable[Record] = engine._ledger.state.jobs.values()
    if tenant is not None:
        records = [record for record in records if record.spec.tenant == tenant]
    page = heapq.nsmallest(size + 1, ((record.order, record.id) for record in records if record.order > after))
    jobs: list[bytes] = []
    room = wire.MAX_MESSAGE_BYTES
    for _, job_id in page[:size]:
        encoded = wire.bounded_job(engine.job(job_id))
        room -= len(encoded) + 5
        if jobs and room < 0:
            break
        jobs.append(encoded)
    more = str(page[len(jobs) - 1][0]) if len(jobs) < len(page) else ""
    head = pb.ListJobsResponse(next_page_token=more, revision=engine.revision).SerializeToString()
    return head + wire.repeated(pb.ListJobsResponse.JOBS_FIELD_NUMBER, jobs)


UNARY: dict[str, Callable[[Engine, Any], bytes]] = {
    "Place": place,
    "PlaceBatch": place_batch,
    "Release": release_one,
    "ReleaseBatch": release_batch,
    "Vacate": vacate,
    "Resize": resize,
    "UpdateJob": update_job,
    "ReportNodes": report_nodes,
    "UpdateNodes": update_nodes,
    "ApplyPlan": apply_plan,
    "DeclineStep": decline_step,
    "CancelPlan": cancel_plan,
    "GetJob": get_job,
    "ListJobs": list_jobs,
}


def answer(method: str, engine: Engine, request: Any, tenant: str | None, max_queue: int) -> bytes:
    """With a `tenant`, only its jobs are listed."""
    if method == "ListJobs":
        return list_jobs(engine, request, tenant)
    if method in ("Place", "PlaceBatch") and request.queue:
        _check_queue(engine, [request.job] if method == "Place" else request.jobs, max_queue)
    return UNARY[method](engine, request)


def _check_queue(engine: Engine, jobs: Sequence[pb.Job], limit: int) -> None:
    """A single job that can start at once needs no room in the queue."""
    ledger = engine._ledger
    if len(ledger.waiters.ids) + len(jobs) <= limit:
        return
    queued, new = ledger.waiters.queued(), [job for job in jobs if job.id not in ledger.state.jobs]
    if new and queued + len(new) > limit and (len(new) > 1 or not engine.place(job_of(new[0]), dry_run=True).slices):
        raise ExhaustedError(f"the queue has {queued:,} jobs, and {len(new):,} more could pass its limit of {limit:,}")
