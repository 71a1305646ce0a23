"""`ListJobs`, which holds up other calls only for moments.

A page is made of records, which never change, all taken at one revision. Only a job's `reason` needs the engine. Those
are asked for a few at a time, between other calls, so they may be a little newer than the page.
"""

import time
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.record import Record
from rackfit.engine import Engine
from rackfit.engine.answers import job_state
from rackfit.engine.reasons import has_reason
from rackfit.heuristics.refusal import Refusal
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import wire
from rackfit.service.background import ReadPace
from rackfit.service.keeper import Keeper

MAX_PAGE = 10_000
_TURN_S = 0.001  # with the engine
_REST_S = 0.0002  # for a waiting call to take the engine, as a lock is not fair


def list_jobs(keeper: Keeper, request: pb.ListJobsRequest, tenant: str | None) -> bytes:
    """With a `tenant`, only its jobs."""
    token = request.page_token or "0"
    if not (token.isascii() and token.isdigit() and len(token) < 20):
        raise InputError(f"page_token {quote(token)} did not come from ListJobs")
    size = min(checks.whole("page_size", request.page_size, 0, 2**31) or MAX_PAGE, MAX_PAGE)
    records, topology, revision = keeper.run(
        lambda engine: (list(engine.view.state.jobs.values()), engine.view.state.topology, engine.revision)
    )
    later = islice(records, bisect_right(records, int(token), key=lambda record: record.order), None)
    page = list(islice((record for record in later if tenant in (None, record.spec.tenant)), size + 1))
    reasons = _reasons(keeper, [record for record in page[:size] if has_reason(record)])
    jobs: list[bytes] = []
    room, pace = wire.MAX_MESSAGE_BYTES, ReadPace(keeper.is_busy)
    for record in page[:size]:
        pace()
        told = job_state(topology, record, revision)
        if has_reason(record):
            told.reason, told.never_fits, _ = next(reasons)
        encoded = wire.bounded_job(told)
        room -= len(encoded) + 5
        if jobs and room < 0:
            break
        jobs.append(encoded)
    more = str(page[len(jobs) - 1].order) if len(jobs) < len(page) else ""
    head = pb.ListJobsResponse(next_page_token=more, revision=revision).SerializeToString()
    return head + wire.repeated(pb.ListJobsResponse.JOBS_FIELD_NUMBER, jobs)


def _reasons(keeper: Keeper, records: list[Record]) -> Iterator[Refusal]:
    waiting = iter(records)

    def one_turn(engine: Engine) -> list[Refusal]:
        found, ends_at = [], time.perf_counter() + _TURN_S
        for record in waiting:
            found.append(engine.view.reason(record))
            if time.perf_counter() >= ends_at:
                break
        return found

    while True:
        yield from keeper.run(one_turn)
        time.sleep(_REST_S)
