"""The server's HTTP side, for metrics and the dashboard. It only reads, under the same TLS and access rules as gRPC."""

import logging
import socket
import socketserver
import ssl
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from rackfit.cluster.errors import InputError, UnknownJobError
from rackfit.service import address
from rackfit.service.refusals import ExhaustedError, ForbiddenError, RefusedError, UnknownCallerError
from rackfit.service.security import Security

log = logging.getLogger("rackfit")

_MAX_CONNECTIONS = 128
_STATUSES = {UnknownCallerError: 401, ForbiddenError: 403, UnknownJobError: 404, ExhaustedError: 429}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Route(NamedTuple):
    media_type: str
    body: Callable[[dict[str, str]], bytes | Generator[bytes, None, None]]  # given the query
    public: bool = False  # it tells nothing about the cluster


class _Handler(BaseHTTPRequestHandler):
    server: "Web"
    timeout = 20
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            self._check_host()
            if (route := self.server.routes.get(path)) is None:
                raise UnknownJobError("there is no such page")
            self._check_user(route)
            body = route.body(dict(parse_qsl(query)))
            first = body if isinstance(body, bytes) else next(body)
        except (InputError, RefusedError) as error:
            status = _STATUSES.get(type(error), 400 if isinstance(error, InputError) else 503)
            self._send(status, "text/plain; charset=utf-8", f"{error}\n".encode())
            return
        if isinstance(body, bytes):
            self._send(200, route.media_type, body)
            return
        with closing(body), suppress(RefusedError):
            self._send(200, route.media_type, first, whole=False)
            for part in body:
                self._check_user(route)  # the users may have been read again
                self.wfile.write(part)

    def _check_user(self, route: Route) -> None:
        if (access := self.server.security.access) and not route.public:
            access.user(self.headers.get("Authorization"), self._common_name()).check_call("HTTP")

    def _check_host(self) -> None:
        """Or any web page could read a loopback server, by pointing a name of its own at 127.0.0.1."""
        security, host = self.server.security, self.headers.get("Host", "localhost").lower()
        host = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not (security.may_be_exposed or security.access or security.http_tls or address.is_loopback(host)):
            raise ForbiddenError("this server answers only to localhost")

    def _common_name(self) -> str | None:
        certificate: Any = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        parts = (part for name in certificate["subject"] for part in name) if certificate else ()
        return next((value for key, value in parts if key == "commonName"), None)

    def _send(self, status: int, media_type: str, body: bytes, whole: bool = True) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": media_type}.items():
            self.send_header(name, value)
        if whole:
            self.send_header("Content-Length", str(len(body)))
        if status == 401:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass  # a line for each scrape would drown the log


class Web(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, listen: str, security: Security, *, or_any_port: bool = False) -> None:
        host, port = address.split(listen)
        security.check_host(host)
        self.routes: dict[str, Route] = {}
        self.security = security
        self.address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        self._connections = threading.Semaphore(_MAX_CONNECTIONS)
        for choice in [port, 0] if or_any_port else [port]:
            try:
                super().__init__((host.strip("[]"), choice), _Handler)
                break
            except OSError:
                continue
        else:
            raise address.not_listening(host, port)
        self.url = f"{'https' if security.http_tls else 'http'}://{host}:{self.server_address[1]}"

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=[0.2], name="web", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """On the connection's own thread, so that a slow handshake holds up nobody."""
        try:
            request.settimeout(_Handler.timeout)
            tls = self.security.http_tls
            with tls.wrap_socket(request, server_side=True) if tls else request as connection:
                super().finish_request(connection, client_address)
        finally:
            self._connections.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # such as a viewer that has left
            log.exception("an HTTP request failed")
