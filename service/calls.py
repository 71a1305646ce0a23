"""What each call does: from a request to the engine, and from its answer to bytes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rackfit.engine import Engine, Repair
from rackfit.engine.api import release_each, start_plan
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import messages, settings_file, sharing_messages, wire
from rackfit.service.input_messages import job_of, jobs_in, nodes_of
from rackfit.service.refusals import ExhaustedError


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
    released = release_each(engine, [(job_id, generations.get(job_id)) for job_id in request.ids])
    return pb.ReleaseBatchResponse(released=released, revision=engine.revision).SerializeToString()


def vacate(engine: Engine, request: pb.VacateRequest) -> bytes:
    return wire.job(engine.vacate(request.id, request.generation))


def resize(engine: Engine, request: pb.ResizeRequest) -> bytes:
    return wire.job(engine.resize(request.id, request.nodes, role=request.role))


def _ranks(by_role: Mapping[str, pb.Ranks]) -> dict[str, list[int]]:
    return {role: list(listed.ranks) for role, listed in by_role.items()}


def update_job(engine: Engine, request: pb.UpdateJobRequest) -> bytes:
    given = {field.name: value for field, value in request.ListFields() if field.name not in ("id", "request_id")}
    given["abandon"] = _ranks(request.abandon)
    return wire.job(engine.update_job(request.id, **given))


def amend_job(engine: Engine, request: pb.AmendJobRequest) -> bytes:
    return wire.job(engine.amend(job_of(request.job), drop=_ranks(request.drop)))


def _repairs(engine: Engine, repairs: list[Repair]) -> bytes:
    head = pb.RepairsResponse(revision=engine.revision).SerializeToString()
    return head + wire.repeated(pb.RepairsResponse.REPAIRS_FIELD_NUMBER, map(wire.repair, repairs))


def report_nodes(engine: Engine, request: pb.ReportNodesRequest) -> bytes:
    repairs = engine.report_nodes(down=list(request.down), drained=list(request.drained), up=list(request.up))
    return _repairs(engine, repairs)


def update_nodes(engine: Engine, request: pb.UpdateNodesRequest) -> bytes:
    entries = list(map(nodes_of, request.nodes))
    return _repairs(engine, engine.update_nodes(entries, remove=list(request.remove), levels=list(request.levels)))


def apply_plan(engine: Engine, request: pb.ApplyPlanRequest) -> bytes:
    start_plan(engine, messages.plan(request.plan))
    return pb.PlanResponse(changed=True, revision=engine.revision).SerializeToString()


def decline_step(engine: Engine, request: pb.DeclineStepRequest) -> bytes:
    return wire.job(engine.decline_step(request.id, request.generation))


def cancel_plan(engine: Engine, request: pb.CancelPlanRequest) -> bytes:
    return pb.PlanResponse(changed=engine.cancel_plan(), revision=engine.revision).SerializeToString()


def update_settings(engine: Engine, request: pb.UpdateSettingsRequest) -> bytes:
    settings_file.override(engine, sharing_messages.settings_change(request))
    return pb.UpdateSettingsResponse(revision=engine.revision).SerializeToString()


def create_reservation(engine: Engine, request: pb.CreateReservationRequest) -> bytes:
    made = engine.create_reservation(sharing_messages.reservation_of(request.reservation))
    return sharing_messages.reservation_message(made).SerializeToString()


def cancel_reservation(engine: Engine, request: pb.CancelReservationRequest) -> bytes:
    cancelled = engine.cancel_reservation(request.id)
    return pb.CancelReservationResponse(cancelled=cancelled, revision=engine.revision).SerializeToString()


def get_job(engine: Engine, request: pb.GetJobRequest) -> bytes:
    return wire.job(engine.job(request.id))


UNARY: dict[str, Callable[[Engine, Any], bytes]] = {
    "Place": place,
    "PlaceBatch": place_batch,
    "Release": release_one,
    "ReleaseBatch": release_batch,
    "Vacate": vacate,
    "Resize": resize,
    "UpdateJob": update_job,
    "AmendJob": amend_job,
    "ReportNodes": report_nodes,
    "UpdateNodes": update_nodes,
    "ApplyPlan": apply_plan,
    "DeclineStep": decline_step,
    "CancelPlan": cancel_plan,
    "UpdateSettings": update_settings,
    "CreateReservation": create_reservation,
    "CancelReservation": cancel_reservation,
    "GetJob": get_job,
}


def answer(method: str, engine: Engine, request: Any, max_queue: int) -> bytes:
    if method in ("Place", "PlaceBatch") and request.queue:
        check_queue(engine, jobs_in(method, request), "the queue", engine.view.queued, max_queue)
    return UNARY[method](engine, request)


def check_queue(engine: Engine, jobs: Sequence[pb.Job], whose: str, queued: int, limit: int) -> None:
    """A single job that can start at once needs no room in the queue."""
    if queued + len(jobs) <= limit:
        return
    new = list({job.id: job for job in jobs if job.id not in engine.view.state.jobs}.values())
    if new and queued + len(new) > limit and (len(new) > 1 or not engine.place(job_of(new[0]), dry_run=True).slices):
        raise ExhaustedError(f"{whose} has {queued:,} jobs, and {len(new):,} more could pass its limit of {limit:,}")
