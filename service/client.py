"""A typed client, with the same methods and answers as Engine."""

import math
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import grpc

from rackfit.cluster import Cluster, InputError, Job, Nodes, Plan, Reservation, UnknownJobError, checks
from rackfit.cluster.errors import quote
from rackfit.cluster.files import gc_paused
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.reservations import moment
from rackfit.cluster.roles import RanksByRole, checked_ranks
from rackfit.engine import Event, ExpectedStart, JobState, NodeState, Repair, TenantState
from rackfit.engine.arguments import checked_generation, instance, instances, with_generations
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import messages, sharing_messages
from rackfit.service.address import DEFAULT_ADDRESS
from rackfit.service.connection import Connection, translated
from rackfit.service.input_messages import as_list, built, job_message, nodes_message
from rackfit.service.milestones import Milestone


def _request_id() -> str:
    return os.urandom(12).hex()


def _request(method: str, **fields: Any) -> Any:
    try:
        return built(getattr(pb, f"{method}Request"), fields)
    except InputError as error:
        raise InputError(f"{method}: {error}") from None


def _ranks(field: str, ranks: RanksByRole | None) -> dict[str, pb.Ranks]:
    return {role: pb.Ranks(ranks=listed) for role, listed in checked_ranks(field, ranks).items()}


def _one_hostlist(field: str, names: Hostlist) -> str:
    try:
        return ",".join(as_list(names))
    except TypeError:
        raise InputError(f"{field}: {quote(names)} is neither a hostlist nor a list of names") from None


class Client:
    """A connection to a server, which threads may share. See Engine for what each method does.

    `address` may be several, in a list or with commas between: calls go to whichever leads. A call gets `timeout_s` to
    finish. While no server takes it, it is tried again for up to `retry_s`, under one request id: so it takes effect at
    most once.

    TLS is used if an address starts with `grpcs://` or a file is given: `ca` to trust in place of the public
    authorities, and `cert` with `key` for mutual TLS.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        timeout_s: float = 60,
        retry_s: float = 10,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        cert: str | os.PathLike[str] | None = None,
        key: str | os.PathLike[str] | None = None,
    ) -> None:
        self._timeout_s = checks.seconds("timeout_s", timeout_s, math.inf)
        self._connection = Connection(address, checks.seconds("retry_s", retry_s, math.inf), token, (ca, cert, key))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def place(self, job: Job, *, queue: bool = False, dry_run: bool = False) -> JobState:
        return self._job("Place", job=job_message(instance("job", job, Job)), queue=queue, dry_run=dry_run)

    def place_batch(self, jobs: Iterable[Job], *, queue: bool = False) -> list[JobState]:
        reply = self._change("PlaceBatch", jobs=list(map(job_message, instances("jobs", jobs, Job))), queue=queue)
        return list(map(messages.job_state, reply.jobs))

    def release(self, id: str, *, generation: int | None = None) -> bool:
        return bool(self._change("Release", id=id, generation=generation).released)

    def release_batch(self, ids: Iterable[str] | Mapping[str, int | None]) -> list[bool]:
        pairs = with_generations(ids)
        generations = {job_id: generation for job_id, generation in pairs if generation is not None}
        return list(self._change("ReleaseBatch", ids=[job_id for job_id, _ in pairs], generations=generations).released)

    def vacate(self, id: str, generation: int) -> JobState:
        return self._job("Vacate", id=id, generation=checked_generation(generation))

    def resize(self, id: str, nodes: int, *, role: str = "") -> JobState:
        return self._job("Resize", id=id, nodes=nodes, role=role)

    def amend(self, job: Job, *, drop: RanksByRole | None = None) -> JobState:
        return self._job("AmendJob", job=job_message(instance("job", job, Job)), drop=_ranks("drop", drop))

    def update_job(
        self,
        id: str,
        *,
        priority: int | None = None,
        checkpoint_at: float | None = None,
        exclude: Hostlist | None = None,
        preemptible: bool | None = None,
        may_preempt: bool | None = None,
        movable: bool | None = None,
        grace_s: float | None = None,
        restart_s: float | None = None,
        duration_s: float | None = None,
        abandon: RanksByRole | None = None,
    ) -> JobState:
        names = None if exclude is None else _one_hostlist("exclude", exclude)
        terms = {"priority": priority, "preemptible": preemptible, "may_preempt": may_preempt, "movable": movable}
        times = {"grace_s": grace_s, "restart_s": restart_s, "duration_s": duration_s}
        return self._job(
            "UpdateJob",
            id=id,
            checkpoint_at=checkpoint_at,
            exclude=names,
            abandon=_ranks("abandon", abandon),
            **terms,
            **times,
        )

    def report_nodes(self, *, down: Hostlist = (), drained: Hostlist = (), up: Hostlist = ()) -> list[Repair]:
        lists = {name: as_list(value) for name, value in (("down", down), ("drained", drained), ("up", up))}
        return list(map(messages.repair, self._change("ReportNodes", **lists).repairs))

    def update_nodes(
        self, nodes: Sequence[Nodes] = (), *, remove: Hostlist = (), levels: Sequence[str] = ()
    ) -> list[Repair]:
        entries = [nodes_message(i, entry) for i, entry in enumerate(instances("nodes", nodes, Nodes))]
        reply = self._change("UpdateNodes", nodes=entries, remove=as_list(remove), levels=levels)
        return list(map(messages.repair, reply.repairs))

    def update_settings(
        self,
        *,
        tenants: Mapping[str, Mapping[str, Any]] | None = None,
        remove_tenants: Sequence[str] = (),
        fair_share: Mapping[str, Any] | None = None,
        spares: Mapping[str, Any] | None = None,
        timing: Mapping[str, Any] | None = None,
        planning: Mapping[str, Any] | None = None,
    ) -> None:
        given = {"tenants": tenants, "fair_share": fair_share, "spares": spares, "timing": timing, "planning": planning}
        self._change("UpdateSettings", **sharing_messages.settings_fields(given | {"remove_tenants": remove_tenants}))

    def create_reservation(self, reservation: Reservation) -> Reservation:
        message = sharing_messages.reservation_message(instance("reservation", reservation, Reservation))
        return sharing_messages.reservation_of(self._change("CreateReservation", reservation=message))

    def cancel_reservation(self, id: str) -> bool:
        return bool(self._change("CancelReservation", id=id).cancelled)

    def plan(
        self,
        *,
        slice: int | None = None,
        slots: int | None = None,
        jobs: Sequence[Job] | None = None,
        empty_drained: bool = False,
        budget_gpu_s: float | None = None,
        assume_movable: bool = False,
        time_limit_s: float | None = None,
        exchanges: bool | None = None,
        keep: Sequence[str] = (),
        by: float | str | None = None,
        drain_racks: int | None = None,
    ) -> Plan:
        """Have the server make a plan. See `rackfit.solver.defrag`."""
        if jobs is not None and not jobs:
            raise InputError("jobs is empty")
        request = _request(
            "Plan",
            slice=slice,
            slots=slots,
            jobs=list(map(job_message, instances("jobs", jobs or (), Job))),
            empty_drained=empty_drained,
            budget_gpu_s=budget_gpu_s,
            assume_movable=assume_movable,
            time_limit_s=time_limit_s,
            exchanges=exchanges,
            keep=as_list(keep),
            by=None if by is None else moment("by", by),
            drain_racks=drain_racks,
        )
        return self._plan(request)

    def plan_spares(
        self, *, target: float | None = None, down_fraction: float | None = None, time_limit_s: float | None = None
    ) -> Plan:
        """Have the server make a pooling plan. See `rackfit.solver.plan_spares`."""
        return self._plan(
            _request("Plan", spares=True, target=target, down_fraction=down_fraction, time_limit_s=time_limit_s)
        )

    def _plan(self, request: pb.PlanRequest) -> Plan:
        more_s = request.time_limit_s or 3600
        return messages.plan(self._call("Plan", request, more_s))

    def advised_plan(self) -> Plan | None:
        """The latest plan that the server made unasked."""
        try:
            return messages.plan(self._call("Plan", pb.PlanRequest(advised=True)))
        except UnknownJobError:
            return None

    def apply_plan(self, plan: Plan) -> None:
        self._change("ApplyPlan", plan=messages.plan_message(instance("plan", plan, Plan)))

    def decline_step(self, id: str, generation: int) -> JobState:
        return self._job("DeclineStep", id=id, generation=checked_generation(generation))

    def cancel_plan(self) -> bool:
        return bool(self._change("CancelPlan").changed)

    def job(self, id: str) -> JobState:
        return messages.job_state(self._call("GetJob", _request("GetJob", id=id)))

    def expected_start(self, id: str) -> ExpectedStart:
        reply = self._call("GetExpectedStart", _request("GetExpectedStart", id=id))
        return ExpectedStart(**{field.name: value for field, value in reply.ListFields()})

    def jobs(
        self, *, tenant: str | None = None, status: str | Sequence[str] = (), nodes: Hostlist = ()
    ) -> list[JobState]:
        """The list is read in pages, so it is not of one revision."""
        statuses, names = as_list(status), as_list(nodes or ())
        pages = self._pages("ListJobs", tenant=tenant, status=statuses, nodes=names)
        return [self.job(job.id) if job.abridged else messages.job_state(job) for page in pages for job in page.jobs]

    def nodes(self, names: Hostlist = (), *, unhealthy: bool = False) -> list[NodeState]:
        """The list is read in pages, so it is not of one revision."""
        pages = self._pages("ListNodes", names=as_list(names or ()), unhealthy=unhealthy)
        return [messages.node_state(node) for page in pages for node in page.nodes]

    def tenants(self) -> list[TenantState]:
        return list(map(sharing_messages.tenant_state, self._call("ListTenants", pb.ListTenantsRequest()).tenants))

    def reservations(self) -> list[Reservation]:
        reply = self._call("ListReservations", pb.ListReservationsRequest())
        return list(map(sharing_messages.reservation_of, reply.reservations))

    def history(self, id: str) -> list[Milestone]:
        """What has happened to the jobs that have had this id, oldest first. It is kept for a while after they end."""
        return list(map(messages.milestone, self._call("GetJobHistory", _request("GetJobHistory", id=id)).milestones))

    def _pages(self, method: str, **filters: Any) -> Iterator[Any]:
        token = None
        while token != "":
            page = self._call(method, _request(method, page_token=token, **filters))
            token = page.next_page_token
            yield page

    def snapshot(self) -> Cluster:
        def whole(stub: Any) -> bytes:
            chunks = stub.GetSnapshot(
                pb.GetSnapshotRequest(plan_scores=True), self._timeout_s, self._connection.metadata
            )
            return b"".join(chunk.data for chunk in chunks)

        data = self._connection.call(whole)
        with gc_paused():
            return read_snapshot(documents.parse(data.decode())[0])

    def watch(self, after_revision: int | None = None) -> Generator[Event, None, None]:
        """Every event after a revision, or after this call returns. It resumes by itself if the connection breaks.

        It raises ServerError with the code "OUT_OF_RANGE" if it has fallen too far behind.
        """
        return self._follow(*self._open_watch(after_revision))

    def _open_watch(self, after_revision: int | None) -> tuple[Any, int]:
        def opened(stub: Any) -> tuple[Any, int]:
            stream = stub.Watch(_request("Watch", after_revision=after_revision), None, self._connection.metadata)
            metadata = dict(stream.initial_metadata() or ())
            if "rackfit-revision" not in metadata:
                next(stream)  # raises the cause
            return stream, int(metadata["rackfit-revision"])

        return self._connection.call(opened)

    def _follow(self, stream: Any, revision: int) -> Generator[Event, None, None]:
        while True:
            try:
                for message in stream:
                    revision = message.revision
                    yield messages.event(message)
            except grpc.RpcError as error:
                if not self._connection.may_retry(error):
                    raise translated(error) from None
            finally:
                stream.cancel()
            stream, _ = self._open_watch(revision)

    def _job(self, method: str, **fields: Any) -> JobState:
        return messages.job_state(self._change(method, **fields))

    def _change(self, method: str, **fields: Any) -> Any:
        return self._call(method, _request(method, request_id=_request_id(), **fields))

    def _call(self, method: str, request: Any, more_s: float = 0) -> Any:
        timeout_s, metadata = self._timeout_s + more_s, self._connection.metadata
        return self._connection.call(lambda stub: getattr(stub, method)(request, timeout_s, metadata))
