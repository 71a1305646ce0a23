"""What a submitter may cost the others: how long they wait for its nodes, how dear it is to evict, and its queue."""

from typing import Any

from rackfit.cluster.errors import quote
from rackfit.cluster.limits import MAX_SECONDS
from rackfit.cluster.settings import Settings
from rackfit.cluster.state import State
from rackfit.cluster.tenants import lineage
from rackfit.engine import Engine
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.calls import check_queue
from rackfit.service.input_messages import jobs_in

_UNSTATED_S = {"grace_s": 30.0, "restart_s": 300.0}  # what a job has if neither it nor the cluster says
_USUAL_MOST_S = {"grace_s": 600.0, "restart_s": 1800.0}
_USUAL_QUEUE_PARTS = 10  # a tenant gets one of so many


def enforce(tenant: str, method: str, engine: Engine, request: Any, max_queue: int) -> None:
    """Lowers the times in the request, and refuses it if it could pass the tenant's share of the queue."""
    state, jobs = engine.view.state, jobs_in(method, request)
    if not jobs and method != "UpdateJob":
        return
    for field in _USUAL_MOST_S:
        most = _most_s(state.settings, tenant, field)
        if method == "UpdateJob" and most < getattr(request, field) <= MAX_SECONDS:
            setattr(request, field, most)
        unstated = _unstated_s(state.settings, field)
        for job in jobs:
            _clamp(state, job, field, unstated, most, is_amended=method == "AmendJob")
    if jobs and method != "AmendJob" and request.queue:
        stated = _inherited(state.settings, tenant, "max_queued")
        limit = -(-max_queue // _USUAL_QUEUE_PARTS) if stated is None else int(stated)
        check_queue(engine, jobs, f"the queue of tenant {quote(tenant)}", engine.view.tallies.queued[tenant], limit)


def _inherited(settings: Settings, tenant: str, field: str) -> float | None:
    values = (getattr(one, field) for _, one in lineage(settings.tenants, tenant))
    return next((value for value in values if value is not None), None)


def _unstated_s(settings: Settings, field: str) -> float:
    return float(settings.defaults.get(field, _UNSTATED_S[field]))


def _most_s(settings: Settings, tenant: str, field: str) -> float:
    """The operator chose the cluster's default, so only a tenant's own limit may be under it."""
    stated = _inherited(settings, tenant, f"max_{field}")
    return max(_USUAL_MOST_S[field], _unstated_s(settings, field)) if stated is None else stated


def _clamp(state: State, job: pb.Job, field: Any, unstated: float, most: float, *, is_amended: bool) -> None:
    """A value that is no time at all is left for the engine to refuse."""
    asked = getattr(job, field) if job.HasField(field) else unstated
    if most < asked <= MAX_SECONDS:
        # A job that is placed again must still be the same job, even if it was first placed under another limit.
        known = state.jobs.get(job.id)
        had = min(asked, known.spec.given.get(field, unstated)) if known else most
        setattr(job, field, max(had, most) if is_amended else had)
