"""The gRPC server: it ties calls to the keeper, and errors to status codes."""

import dataclasses
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import takewhile
from typing import Any, NoReturn, cast

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rackfit.cluster import Cluster, InputError, UnknownJobError, checks
from rackfit.cluster.formats.snapshot_writer import snapshot_as_json
from rackfit.engine import Engine, plans
from rackfit.engine.view import reasons_for
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import address, allowances, calls, commands, messages
from rackfit.service.access import ANYBODY, User
from rackfit.service.background import ReadPace
from rackfit.service.input_messages import job_of
from rackfit.service.keeper import Keeper, Pending, Term
from rackfit.service.limits import MAX_REQUEST_BYTES, MAX_STREAMS, MAX_WATCHERS, Limits, one_of
from rackfit.service.listing import LISTS
from rackfit.service.metrics import Metrics
from rackfit.service.planner import Planner
from rackfit.service.privacy import Privacy
from rackfit.service.receipts import digest_of
from rackfit.service.refusals import ExhaustedError, RefusedError, UnavailableError, code_of
from rackfit.service.screening import screen
from rackfit.service.security import Security
from rackfit.solver.requests import Wish

log = logging.getLogger("rackfit")

SERVICE = pb.DESCRIPTOR.services_by_name["Scheduler"]
_REPLY_TYPES = {method.name: getattr(pb, method.output_type.name) for method in SERVICE.methods}
_CHUNK_BYTES = 1 << 20
_LARGE_REPLY_BYTES, _TIME_TO_ARRIVE_S = 1 << 16, 1.0
_MAX_SNAPSHOTS = 4  # being sent at once
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server could take the same port unnoticed
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.http2.max_ping_strikes", 0),  # clients ping to find a frozen leader
    ("grpc.keepalive_time_ms", 30_000),  # and the server to find watchers that are gone
]
_REFUSALS = (InputError, DecodeError, RefusedError)


def _without_scores(cluster: Cluster) -> Cluster:
    """Or the clients of the first release would refuse every snapshot, once any plan had started."""
    applying = cluster.applying and cluster.applying._replace(score=None, opened={})
    return dataclasses.replace(cluster, applying=applying, last_plan=None)


class Server:
    def __init__(self, listen: str, security: Security, limits: Limits) -> None:
        host, port = address.split(listen)
        security.check_host(host)
        self.keeper = Keeper()
        self.metrics = Metrics(self.keeper)
        self.planner = Planner(self.keeper, self.metrics.planned)
        self._security, self._limits, self._stopping = security, limits, False
        self._calls = [None] * limits.calls  # tickets: taking one from a list is atomic, and cheaper than a semaphore
        self._large_reply_at = -math.inf  # on the monotonic clock
        self._watchers, self._snapshots = threading.Semaphore(MAX_WATCHERS), threading.Semaphore(_MAX_SNAPSHOTS)
        self._streams = threading.Semaphore(MAX_STREAMS)
        # The threads to spare refuse calls, and answer health checks.
        threads = limits.calls + MAX_WATCHERS + MAX_STREAMS + 32
        self.grpc = grpc.server(ThreadPoolExecutor(threads), options=_OPTIONS, maximum_concurrent_rpcs=threads + 1024)
        self._add_services()
        try:
            target, tls = f"{host}:{port}", security.grpc_tls
            port = self.grpc.add_secure_port(target, tls) if tls else self.grpc.add_insecure_port(target)
        except RuntimeError:
            raise address.not_listening(host, port) from None
        self.address = f"{host}:{port}"

    def _add_services(self) -> None:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            name: grpc.unary_unary_rpc_method_handler(self._unary(name)) for name in (*calls.UNARY, *LISTS, "Plan")
        }
        handlers["GetSnapshot"] = grpc.unary_stream_rpc_method_handler(self._snapshot)
        handlers["Commands"] = grpc.stream_stream_rpc_method_handler(self._commands)
        handlers["Watch"] = grpc.unary_stream_rpc_method_handler(self._watch, pb.WatchRequest.FromString)
        self.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)])
        self._health = health.HealthServicer()
        self._show_health(None)
        self.keeper.listeners.append(self._show_health)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        reflection.enable_server_reflection(
            [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], self.grpc
        )

    def _show_health(self, term: Term | None) -> None:
        """The scheduler's is for finding the leader. The server's own, under the empty name, says that it is alive."""
        statuses = health_pb2.HealthCheckResponse
        self._health.set(SERVICE.full_name, statuses.SERVING if term and not term.fault else statuses.NOT_SERVING)

    def start(self) -> None:
        self.keeper.start()
        self.planner.start()
        self.grpc.start()

    def stop(self, grace_s: float = 10) -> None:
        """Finish the calls under way, and end the watches."""
        self._health.enter_graceful_shutdown()
        self._stopping, give_up_at = True, time.monotonic() + grace_s
        self.rouse_watchers()
        self.planner.stop()
        while self._is_answering() and time.monotonic() < give_up_at:
            time.sleep(0.005)
        self.grpc.stop(max(give_up_at - time.monotonic(), 0)).wait()
        self.keeper.stop()

    def _is_answering(self) -> bool:
        """gRPC closes a connection once its last reply is in the socket. The reset can lose the end of a large one."""
        return len(self._calls) < self._limits.calls or time.monotonic() < self._large_reply_at + _TIME_TO_ARRIVE_S

    def rouse_watchers(self) -> None:
        """So that idle ones see whether they must end."""
        if term := self.keeper.current:
            term.history.rouse()

    def _user(self, context: grpc.ServicerContext) -> User:
        if not (access := self._security.access):
            return ANYBODY
        token = next((str(value) for key, value in context.invocation_metadata() if key == "authorization"), None)
        names: Any = context.auth_context().get("x509_common_name", ()) if token is None else ()
        return access.user(token, next((name.decode(errors="replace") for name in names), None))

    def _while_allowed(self, context: grpc.ServicerContext) -> tuple[User, Callable[[], bool]]:
        """For a stream: its user, and a test of whether that user still has the same rights."""
        seen, user = self._security.access, self._user(context)

        def is_allowed() -> bool:
            nonlocal seen
            if (access := self._security.access) is not seen:
                with suppress(RefusedError):
                    if self._user(context) == user:
                        seen = access
            return access is seen

        return user, is_allowed

    def _refuse(self, context: grpc.ServicerContext, method: str, error: Exception) -> NoReturn:
        context.abort(*self._status(context, method, error))

    def _status(self, context: grpc.ServicerContext, method: str, error: Exception) -> tuple[grpc.StatusCode, str]:
        """Of a refusal, which is also counted and logged."""
        code = code_of(error)
        self.metrics.refusals.labels(method, code.name).inc()
        denied = code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
        facts = {"method": method, "code": code.name, "peer": context.peer(), "cause": str(error)}
        log.log(logging.WARNING if denied else logging.DEBUG, "refused a call", extra=facts)
        # The text travels in a header, which clients limit to 8 KiB once it is percent-encoded.
        return code, str(error).encode()[:2000].decode(errors="ignore")

    def _unary(self, name: str) -> Callable[[bytes, grpc.ServicerContext], bytes]:
        parse = getattr(pb, SERVICE.methods_by_name[name].input_type.name).FromString
        answer = self._plan if name == "Plan" else partial(self._answer, name)
        observe, tickets = self.metrics.call_seconds.labels(name).observe, self._calls

        def handle(data: bytes, context: grpc.ServicerContext) -> bytes:
            started = time.monotonic()
            try:
                user = self._user(context)
                try:
                    tickets.pop()
                except IndexError:
                    limit = self._limits.calls
                    raise ExhaustedError(f"{limit:,} calls are under way, which is the limit. Try again.") from None
                try:
                    if self._stopping:
                        raise UnavailableError("the server is stopping. Try again.")
                    if len(reply := answer(user, parse(data), context)) > _LARGE_REPLY_BYTES:
                        self._large_reply_at = time.monotonic()
                    return reply
                finally:
                    tickets.append(None)
                    observe(time.monotonic() - started)
            except _REFUSALS as error:
                self._refuse(context, name, error)

        return handle

    def _screen(self, name: str, request: Any) -> None:
        term = self.keeper.term
        try:
            screen(name, request, term.engine.view.state.topology.most_names)
        except InputError:
            # A retry gets its first answer, even if the cluster has shrunk since, and the limits with it.
            if not getattr(request, "request_id", "") or request.request_id not in term.receipts.calls:
                raise

    def _answer(self, name: str, user: User, request: Any, context: grpc.ServicerContext) -> bytes:
        if name not in LISTS:
            return self._begin(user, context, None, name, request).result()
        user.check_call(name)
        self._screen(name, request)
        return LISTS[name](self.keeper, request, user)

    def _begin(
        self, user: User, context: grpc.ServicerContext, only_in: Term | None, name: str, request: Any
    ) -> Pending[bytes]:
        user.check_call(name)
        self._screen(name, request)

        def command(engine: Engine) -> bytes:
            if user.tenant is None:
                return calls.answer(name, engine, request, self._limits.queue)
            user.check_jobs(name, request, engine.view.state)
            allowances.enforce(user.tenant, name, engine, request, self._limits.queue)
            with reasons_for(user.tenant):
                reply = calls.answer(name, engine, request, self._limits.queue)
            return Privacy(self.keeper.term, user.tenant).hide(_REPLY_TYPES[name], reply)

        if name == "GetJob" or (name == "Place" and request.dry_run):
            return self.keeper.begin(lambda term: command(term.engine), only_in)
        request_id, digest = request.request_id, 0
        expires_at = time.monotonic() + context.time_remaining()
        if request_id:
            checks.text("request_id", request_id)
            digest = digest_of(f"{name} {user.tenant or ''}\n", request.SerializeToString(deterministic=True))
        if name == "ApplyPlan" and request_id not in self.keeper.term.receipts.calls:  # slow, so on a copy
            plans.check(self.keeper.run(Engine.snapshot), messages.plan(request.plan))
        return self.keeper.change(request_id, digest, command, expires_at, only_in)

    def _commands(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        try:
            (user, is_allowed), term = self._while_allowed(context), self.keeper.term
            begin, describe = partial(self._begin, user, context, term), partial(self._status, context)
            with (
                one_of(self._streams, f"there are {MAX_STREAMS} streams of commands"),
                closing(commands.Inbox(requests)) as inbox,
            ):
                while (taken := inbox.take()) is not None and context.is_active():
                    if self._stopping or self.keeper.current is not term or not is_allowed():
                        raise UnavailableError(
                            "the server is stopping or reloading. Send the unanswered commands again."
                        )
                    yield from commands.answers(taken, begin, describe)
        except RefusedError as error:
            self._refuse(context, "Commands", error)

    def _plan(self, user: User, request: pb.PlanRequest, context: grpc.ServicerContext) -> bytes:
        user.check_call("Plan (advised)" if request.advised else "Plan")
        self._screen("Plan", request)
        wish = cast(Wish, {field.name: value for field, value in request.ListFields()})
        if "jobs" in wish:
            wish["jobs"] = list(map(job_of, request.jobs))
        if "keep" in wish:
            wish = cast(Wish, {**wish, "keep": list(request.keep)})
        plan = (
            self.keeper.run(lambda _: self.planner.advised)
            if request.advised
            else self.planner.plan(wish, context.is_active)
        )
        if plan is None:
            raise UnknownJobError("the server has advised no plan")
        return messages.plan_message(plan).SerializeToString()

    def _snapshot(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        try:
            self._user(context).check_call("GetSnapshot")
            with one_of(self._snapshots, f"{_MAX_SNAPSHOTS} snapshots are being made"):
                cluster = self.keeper.run(Engine.snapshot)
                if not pb.GetSnapshotRequest.FromString(request).plan_scores:
                    cluster = _without_scores(cluster)
                data, pace = bytearray(), ReadPace(self.keeper.is_busy)
                for piece in snapshot_as_json(cluster):
                    data += piece.encode()
                    pace()
        except (DecodeError, RefusedError) as error:
            self._refuse(context, "GetSnapshot", error)
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = pb.SnapshotChunk(data=bytes(data[start : start + _CHUNK_BYTES]), revision=cluster.revision)
            yield chunk.SerializeToString()

    def _watch(self, request: pb.WatchRequest, context: grpc.ServicerContext) -> Iterator[bytes]:
        try:
            user, is_allowed = self._while_allowed(context)
            with one_of(self._watchers, f"there are {MAX_WATCHERS} watchers"), self.metrics.watchers.track_inprogress():
                history, privacy = self.keeper.run_in_term(lambda term: (term.history, Privacy(term, user.tenant)))
                after, older = history.start(request.after_revision if request.HasField("after_revision") else None)
                context.add_callback(history.rouse)
                context.send_initial_metadata((("rackfit-revision", str(after)),))
                events = history.follow(
                    after, older, lambda: context.is_active() and not self._stopping and is_allowed(), user.tenant
                )
                yield from (privacy.hide(pb.Event, event) for event in takewhile(lambda _: is_allowed(), events))
        except RefusedError as error:
            self._refuse(context, "Watch", error)
        context.abort(grpc.StatusCode.UNAVAILABLE, "the server is stopping or reloading. Resume the watch.")
