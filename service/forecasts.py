"""GetExpectedStart. The lock is held only to take a snapshot, and the work on that gives way to changing calls."""

import threading
import time

from rackfit.cluster.errors import UnknownJobError, quote
from rackfit.engine import Engine
from rackfit.engine.forecast import expected_start
from rackfit.engine.view import reasons_for
from rackfit.heuristics.policy import Policy
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.access import User
from rackfit.service.background import ReadPace
from rackfit.service.keeper import Keeper
from rackfit.service.limits import one_of
from rackfit.service.refusals import ForbiddenError

_MOST_S = 10
_AT_ONCE = 2
_places = threading.Semaphore(_AT_ONCE)


def get_expected_start(keeper: Keeper, request: pb.GetExpectedStartRequest, user: User) -> bytes:
    with one_of(_places, f"{_AT_ONCE} expected starts are being worked out"), reasons_for(user.tenant):
        cluster, pace, ends_at = keeper.run(Engine.snapshot), ReadPace(keeper.is_busy), time.monotonic() + _MOST_S
        job_id = request.id
        if not (job := next((record for record in cluster.records if record.id == job_id), None)):
            raise UnknownJobError(f"there is no job {quote(job_id)}")
        if user.tenant not in (None, job.spec.tenant):
            raise ForbiddenError(f"job {quote(job_id)} belongs to another tenant")

        def may_go_on() -> bool:
            pace()
            return time.monotonic() < ends_at

        start = expected_start(cluster, job, Policy(), may_go_on)
    return pb.ExpectedStart(at=start.at, wait_s=start.wait_s, reason=start.reason).SerializeToString()
