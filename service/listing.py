"""The calls that list things, which hold up other calls only for moments.

A page is made of records, which never change, all taken at one revision. Only a job's `reason` needs the engine. Those
are asked for a few at a time, between other calls, so they may be a little newer than the page.
"""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec

from rackfit.cluster import checks
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.errors import InputError, UnknownJobError, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.racks import Path, natural
from rackfit.cluster.record import Record
from rackfit.cluster.reservations import Reservation
from rackfit.cluster.tenants import Tenants
from rackfit.cluster.topology import Topology
from rackfit.engine import Engine, TenantState
from rackfit.engine.answers import job_state
from rackfit.engine.listing import NodeList, ids_of, job_filter, places_of, records_on
from rackfit.engine.reasons import has_reason
from rackfit.engine.sharing.listing import tenant_states
from rackfit.engine.view import reasons_for
from rackfit.heuristics.refusal import Refusal
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import messages, sharing_messages, wire
from rackfit.service.access import User
from rackfit.service.background import ReadPace
from rackfit.service.forecasts import get_expected_start
from rackfit.service.keeper import Keeper
from rackfit.service.privacy import Privacy, own_milestones

MAX_PAGE = 10_000
_MOST_TOKEN_CHARS = 32_768
_TURN_S = 0.001  # with the engine
_REST_S = 0.0002  # for a waiting call to take the engine, as a lock is not fair


def list_jobs(keeper: Keeper, request: pb.ListJobsRequest, user: User) -> bytes:
    """A page's token is the `order` of the last job before it."""
    token, size = request.page_token or "0", _page_size(request.page_size)
    if not (token.isascii() and token.isdigit() and len(token) < 20):
        raise InputError(f"page_token {quote(token)} did not come from ListJobs")
    is_wanted = job_filter(user.tenant_to_list(request.tenant if request.HasField("tenant") else None), request.status)
    nodes = _looked_up(keeper, "nodes", request.nodes)
    records, topology, revision = keeper.run(
        lambda engine: (records_on(engine.view.state, nodes(engine)), engine.view.state.topology, engine.revision)
    )
    later = islice(records, bisect_right(records, int(token), key=lambda record: record.order), None)
    page = list(islice(filter(is_wanted, later), size + 1))
    reasons = _reasons(keeper, [record for record in page[:size] if has_reason(record)], user.tenant)
    privacy = Privacy(keeper.term, user.tenant)

    def encoded(record: Record) -> bytes:
        told = job_state(topology, record, revision)
        if has_reason(record):
            told.reason, told.never_fits, _ = next(reasons)
        return privacy.hide(pb.JobState, wire.bounded_job(told))

    jobs = _as_many_as_fit(keeper, map(encoded, page[:size]))
    more = str(page[len(jobs) - 1].order) if len(jobs) < len(page) else ""
    head = pb.ListJobsResponse(next_page_token=more, revision=revision).SerializeToString()
    return head + wire.repeated(pb.ListJobsResponse.JOBS_FIELD_NUMBER, jobs)


def list_nodes(keeper: Keeper, request: pb.ListNodesRequest, user: User) -> bytes:
    """A page's token is the path and name of the last node before it. That holds even if the node has left since."""
    size, last = _page_size(request.page_size), _last_node(request.page_token)
    named = _looked_up(keeper, "names", request.names)

    def take(engine: Engine) -> tuple[NodeList, int, int]:
        state = engine.view.state
        places = places_of(state, named(engine), request.unhealthy)
        later = places[places.searchsorted(_place_after(state.topology, *last)) :]
        return NodeList(state, later[:size]), len(later), engine.revision

    page, left, revision = keeper.run(take)
    nodes = _as_many_as_fit(keeper, (messages.node_message(node).SerializeToString() for node in page))
    head = pb.ListNodesResponse(revision=revision)
    if len(nodes) < left:
        node = pb.NodeState.FromString(nodes[-1])
        head.next_page_token = msgspec.json.encode((node.path[:], node.name)).decode()
    return head.SerializeToString() + wire.repeated(pb.ListNodesResponse.NODES_FIELD_NUMBER, nodes)


def list_tenants(keeper: Keeper, request: pb.ListTenantsRequest, user: User) -> bytes:
    cluster, tallies = keeper.run(lambda engine: (engine.snapshot(), dict(engine.view.tallies.by_tenant)))
    tenants = tenant_states(cluster, tallies)
    if user.tenant is not None:
        tenants = [tenant for tenant in tenants if tenant.name == user.tenant] or [TenantState(name=user.tenant)]
    listed = map(sharing_messages.tenant_message, tenants)
    return pb.ListTenantsResponse(tenants=listed, revision=cluster.revision).SerializeToString()


def list_reservations(keeper: Keeper, request: pb.ListReservationsRequest, user: User) -> bytes:
    def take(engine: Engine) -> tuple[list[Reservation], Tenants, int]:
        return engine.reservations(), engine.view.state.settings.tenants, engine.revision

    reservations, tenants, revision = keeper.run(take)
    listed = (sharing_messages.reservation_message(one) for one in reservations if user.may_use(one, tenants))
    return pb.ListReservationsResponse(reservations=listed, revision=revision).SerializeToString()


def job_history(keeper: Keeper, request: pb.GetJobHistoryRequest, user: User) -> bytes:
    if not (milestones := own_milestones(keeper.job_history(checks.name("id", request.id)), user.tenant)):
        raise UnknownJobError(f"there is no job {quote(request.id)}, and none of that id is remembered")
    return pb.GetJobHistoryResponse(
        milestones=[pb.Milestone(**one._asdict()) for one in milestones]
    ).SerializeToString()


LISTS: dict[str, Callable[[Keeper, Any, User], bytes]] = {
    "ListJobs": list_jobs,
    "ListNodes": list_nodes,
    "ListTenants": list_tenants,
    "ListReservations": list_reservations,
    "GetJobHistory": job_history,
    "GetExpectedStart": get_expected_start,
}


def _looked_up(keeper: Keeper, field: str, names: Hostlist) -> Callable[[Engine], Int64s | None]:
    """A long list takes long, so it is looked up before the lock is taken, and again only if nodes have changed."""
    topology = keeper.term.engine.view.state.topology
    found = ids_of(topology, field, names)
    return lambda engine: found if (now := engine.view.state.topology) is topology else ids_of(now, field, names)


def _last_node(token: str) -> tuple[Path, str]:
    try:
        path, name = msgspec.json.decode(token[:_MOST_TOKEN_CHARS] or '[[],""]', type=tuple[Path, str])
        return tuple(checks.name("path", part) for part in path), checks.text("name", name)
    except (msgspec.DecodeError, InputError):
        raise InputError(f"page_token {quote(token)} did not come from ListNodes") from None


def _place_after(topology: Topology, path: Path, name: str) -> int:
    number = bisect_left(topology.racks, tuple(map(natural, path)), key=attrgetter("order"))
    is_there = number < len(topology.racks) and topology.racks[number].path == path
    passed = bisect_right(topology.racks[number].names, natural(name), key=natural) if is_there else 0
    return int(topology.first_place[number]) + passed


def _page_size(asked: int) -> int:
    return min(checks.whole("page_size", asked, 0, 2**31) or MAX_PAGE, MAX_PAGE)


def _as_many_as_fit(keeper: Keeper, items: Iterable[bytes]) -> list[bytes]:
    """In one message; but at least one."""
    taken, room, pace = list[bytes](), wire.MAX_MESSAGE_BYTES, ReadPace(keeper.is_busy)
    for item in items:
        room -= len(item) + 5
        if taken and room < 0:
            break
        taken.append(item)
        pace()
    return taken


def _reasons(keeper: Keeper, records: list[Record], reader: str | None) -> Iterator[Refusal]:
    waiting = iter(records)

    def one_turn(engine: Engine) -> list[Refusal]:
        found, ends_at = [], time.perf_counter() + _TURN_S
        with reasons_for(reader):
            for record in waiting:
                found.append(engine.view.reason(record))
                if time.perf_counter() >= ends_at:
                    break
        return found

    while True:
        yield from keeper.run(one_turn)
        time.sleep(_REST_S)
