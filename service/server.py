"""The gRPC server: it ties calls to the keeper, and errors to status codes."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rackfit.cluster import Cluster, InputError, JobExistsError, UnknownJobError, checks
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import Engine, plans
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service import address, calls, messages, wire
from rackfit.service.history import MAX_EVENTS, BehindError, History
from rackfit.service.keeper import Keeper
from rackfit.service.planner import Planner, PlannerBusyError
from rackfit.service.planner_process import PlannerError
from rackfit.service.receipts import AnswerGoneError, digest_of

SERVICE = pb.DESCRIPTOR.services_by_name["Scheduler"]
MAX_REQUEST_BYTES = 64 << 20
MAX_WATCHERS = 64
_CHUNK_BYTES = 1 << 20

_UNARY: dict[str, Callable[[Engine, Any], bytes]] = {
    "Place": calls.place,
    "PlaceBatch": calls.place_batch,
    "Release": calls.release_one,
    "ReleaseBatch": calls.release_batch,
    "Vacate": calls.vacate,
    "Resize": calls.resize,
    "UpdateJob": calls.update_job,
    "ReportNodes": calls.report_nodes,
    "UpdateNodes": calls.update_nodes,
    "ApplyPlan": calls.apply_plan,
    "DeclineStep": calls.decline_step,
    "CancelPlan": calls.cancel_plan,
    "GetJob": calls.get_job,
    "ListJobs": calls.list_jobs,
}
_CODES: dict[type[Exception], grpc.StatusCode] = {
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    UnknownJobError: grpc.StatusCode.NOT_FOUND,
    JobExistsError: grpc.StatusCode.ALREADY_EXISTS,
    BehindError: grpc.StatusCode.OUT_OF_RANGE,
    PlannerError: grpc.StatusCode.UNAVAILABLE,
    PlannerBusyError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    AnswerGoneError: grpc.StatusCode.ABORTED,
}
_REFUSALS = tuple(_CODES)


def _refuse(context: grpc.ServicerContext, error: Exception) -> None:
    # The text travels in a header, which clients limit to 8 KiB once it is percent-encoded.
    context.abort(_CODES[type(error)], str(error).encode()[:2000].decode(errors="ignore"))


class Server:
    def __init__(self, cluster: Cluster, listen: str = address.DEFAULT_ADDRESS, history: int = MAX_EVENTS) -> None:
        host, port = address.split(listen)
        self.keeper = Keeper(Engine(cluster), History(cluster.revision, history))
        self.planner = Planner(self.keeper, cluster.settings.planning)
        wire.names_for(cluster.topology)
        self._watchers = threading.Semaphore(MAX_WATCHERS)
        self._stopping = False
        # With so_reuseport, a second server could take the same port unnoticed.
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]
        self.grpc = grpc.server(ThreadPoolExecutor(MAX_WATCHERS + 48), options=options)
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            name: grpc.unary_unary_rpc_method_handler(self._unary(name)) for name in _UNARY
        }
        handlers["Plan"] = grpc.unary_unary_rpc_method_handler(self._plan, pb.PlanRequest.FromString)
        handlers["GetSnapshot"] = grpc.unary_stream_rpc_method_handler(self._snapshot)
        handlers["Watch"] = grpc.unary_stream_rpc_method_handler(self._watch, pb.WatchRequest.FromString)
        self.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)])
        self._health = health.HealthServicer()
        self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        reflection.enable_server_reflection(
            [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], self.grpc
        )
        try:
            self.address = f"{host}:{self.grpc.add_insecure_port(f'{host}:{port}')}"
        except RuntimeError:
            raise InputError(
                f"can't listen on {host}:{port}: the port is in use, or the host is not this one"
            ) from None

    def start(self) -> None:
        self.keeper.start()
        self.planner.start()
        self.grpc.start()

    def stop(self, grace_s: float = 5) -> None:
        """Finish the calls under way, and end the watches."""
        self._health.enter_graceful_shutdown()
        stopped, self._stopping = self.grpc.stop(grace_s), True
        self.keeper.history.rouse()
        self.planner.stop()
        stopped.wait()
        self.keeper.stop()

    def _unary(self, name: str) -> Callable[[bytes, grpc.ServicerContext], bytes]:
        call, request_type = _UNARY[name], getattr(pb, SERVICE.methods_by_name[name].input_type.name)

        def handle(data: bytes, context: grpc.ServicerContext) -> bytes:
            try:
                request = request_type.FromString(data)
                request_id, digest = getattr(request, "request_id", ""), b""
                if request_id:
                    checks.text("request_id", request_id)
                    digest = digest_of(name, request.SerializeToString(deterministic=True))
                if name == "ApplyPlan" and not self.keeper.has_run(request_id):  # slow, so on a copy
                    plans.check(self.keeper.run(Engine.snapshot), messages.plan(request.plan))
                return self.keeper.change(request_id, digest, lambda engine: call(engine, request))
            except _REFUSALS as error:
                _refuse(context, error)
                raise

        return handle

    def _plan(self, request: pb.PlanRequest, context: grpc.ServicerContext) -> bytes:
        wish: dict[str, Any] = {field.name: value for field, value in request.ListFields()}
        if "jobs" in wish:
            wish["jobs"] = list(map(calls.job_of, request.jobs))
        try:
            plan = self.planner.advised if request.advised else self.planner.plan(wish, context.is_active)
        except _REFUSALS as error:
            _refuse(context, error)
            raise
        if plan is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "the server has advised no plan")
        return messages.plan_message(plan).SerializeToString()

    def _snapshot(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        cluster = self.keeper.run(Engine.snapshot)
        data = documents.dump(snapshot_of(cluster), as_json=True).encode()
        for start in range(0, len(data), _CHUNK_BYTES):
            yield pb.SnapshotChunk(
                data=data[start : start + _CHUNK_BYTES], revision=cluster.revision
            ).SerializeToString()

    def _watch(self, request: pb.WatchRequest, context: grpc.ServicerContext) -> Iterator[bytes]:
        if not self._watchers.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"there are {MAX_WATCHERS} watchers, which is the limit")
        history = self.keeper.history
        try:
            after = history.start(request.after_revision if request.HasField("after_revision") else None)
            context.add_callback(history.rouse)
            context.send_initial_metadata((("rackfit-revision", str(after)),))
            yield from history.follow(after, lambda: context.is_active() and not self._stopping)
            context.abort(grpc.StatusCode.UNAVAILABLE, "the server is stopping")
        except BehindError as error:
            _refuse(context, error)
        finally:
            self._watchers.release()
