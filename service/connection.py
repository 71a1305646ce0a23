"""A client's way to the leader: channels to each server, credentials, retries and failover."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import grpc

from rackfit.cluster import InputError, JobExistsError, UnknownJobError
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import address
from rackfit.service.access import checked_token
from rackfit.service.security import File, channel_credentials

T = TypeVar("T")

_INPUT_ERRORS = {
    grpc.StatusCode.INVALID_ARGUMENT: InputError,
    grpc.StatusCode.NOT_FOUND: UnknownJobError,
    grpc.StatusCode.ALREADY_EXISTS: JobExistsError,
}


class ServerError(Exception):
    """A call failed for some other reason than bad input. `code` is gRPC's name for it, such as "UNAVAILABLE"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class _Server(NamedTuple):
    address: str
    channel: grpc.Channel
    stub: Any


def _options(host: str, has_others: bool) -> list[tuple[str, int]]:
    patience_ms = 1000 if has_others else 15_000  # a frozen server leaves its sockets open, so only pings find it
    return [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_http_proxy", int(not address.is_loopback(host))),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        ("grpc.min_reconnect_backoff_ms", patience_ms),  # this is the time allowed for connecting
        ("grpc.keepalive_time_ms", patience_ms),
        ("grpc.keepalive_timeout_ms", patience_ms),
        ("grpc.http2.ping_timeout_ms", patience_ms),
        ("grpc.http2.max_pings_without_data", 0),
    ]


class Connection:
    def __init__(
        self,
        addresses: str | Sequence[str],
        retry_s: float,
        token: str | None,
        tls: tuple[File | None, File | None, File | None],
    ) -> None:
        listed = [one.strip() for one in addresses.split(",")] if isinstance(addresses, str) else list(addresses)
        places = [address.split(one) for one in listed or [""]]
        secure = any(tls) or any(one.startswith(address.TLS_SCHEME) for one in listed)
        if token is not None and not secure and not all(address.is_loopback(host) for host, _ in places):
            raise InputError(
                "a token is sent to another machine only over TLS. Write the address as grpcs://HOST:PORT."
            )
        self.metadata = None if token is None else (("authorization", f"Bearer {checked_token(token)}"),)
        credentials = channel_credentials(*tls) if secure else None
        self._retry_s, self._leader, self._closed = retry_s, 0, False
        self._servers: list[_Server] = []
        for host, port in places:
            target, options = f"dns:///{host}:{port}", _options(host, len(places) > 1)
            channel = (
                grpc.secure_channel(target, credentials, options)
                if credentials
                else grpc.insecure_channel(target, options)
            )
            self._servers.append(_Server(f"{host}:{port}", channel, SchedulerStub(channel)))  # type: ignore[no-untyped-call]

    def close(self) -> None:
        self._closed = True
        for server in self._servers:
            server.channel.close()

    def may_retry(self, error: grpc.RpcError) -> bool:
        """A server that is stopping cancels the calls that it has not yet begun."""
        return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) and not self._closed

    def call(self, attempt: Callable[[Any], T]) -> T:
        """`attempt` is given a stub. While it finds the server unavailable, it is given each of the others in turn."""
        give_up_at, turn = None, self._leader
        failures: dict[int, str] = {}
        while True:
            server = self._servers[turn]
            try:
                result = attempt(server.stub)
            except grpc.RpcError as error:
                if not self.may_retry(error):
                    raise translated(error) from None
                failures[turn] = f"{server.address}: {error.details()}"
            else:
                self._leader = turn
                return result
            give_up_at, turn = give_up_at or time.monotonic() + self._retry_s, (turn + 1) % len(self._servers)
            if len(failures) == len(self._servers):
                if time.monotonic() >= give_up_at:
                    raise ServerError("UNAVAILABLE", f"no rackfit server answers at {'; '.join(failures.values())}")
                time.sleep(0.025)


def translated(error: grpc.RpcError) -> Exception:
    code, details = error.code(), error.details() or ""
    return _INPUT_ERRORS[code](details) if code in _INPUT_ERRORS else ServerError(code.name, details)
