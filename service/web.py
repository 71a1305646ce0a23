"""The server's HTTP side, for metrics and the dashboard. It only reads, under the same TLS and access rules as gRPC.

Tornado serves it from one thread. A stream is a WebSocket, since a browser gives all its tabs only six plain
connections to a server. A page can't put a token in a WebSocket's headers, so it sends that, or an empty text, as its
first message. It then gets binary messages; or one of text, with the `status` and `cause` of a refusal in JSON.
"""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.web import Application, RequestHandler, StaticFileHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from rackfit.cluster.errors import InputError
from rackfit.service import address
from rackfit.service.refusals import ExhaustedError, ForbiddenError, RefusedError, UnknownCallerError
from rackfit.service.security import Security

log = logging.getLogger("rackfit")

Query = dict[str, str]
Body = Callable[[Query], Awaitable[bytes]]
Messages = Callable[[], AsyncGenerator[bytes, None]]

_MAX_CONNECTIONS = 256
_MAX_INPUT_BYTES = 64 << 10  # of a request's headers, of its body, and of a message
_PATIENCE_S = 20  # with a connection that says nothing
_STATUSES: dict[type, int] = {UnknownCallerError: 401, ForbiddenError: 403, ExhaustedError: 429}


class _Guarded(RequestHandler):
    """The rules for every request."""

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("Cache-Control", "no-store")
        self.set_header("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; form-action 'none'")
        self.set_header("X-Content-Type-Options", "nosniff")

    def prepare(self) -> None:
        security: Security = self.settings["security"]
        certificate: Any = self.request.get_ssl_certificate() if security.http_tls else None
        parts = (part for name in certificate["subject"] for part in name) if certificate else ()
        self._common_name: str | None = next((value for key, value in parts if key == "commonName"), None)
        # Or any web page could read a loopback server, by pointing a name of its own at 127.0.0.1.
        trusts_loopback = not (security.may_be_exposed or security.access or security.http_tls)
        if trusts_loopback and not address.is_loopback(self.request.host_name):
            self._refuse(ForbiddenError("this server answers only to localhost"))

    def _check_user(self, token: str = "") -> None:
        if access := self.settings["security"].access:
            authorization = f"Bearer {token}" if token else self.request.headers.get("Authorization")
            access.user(authorization, self._common_name).check_call("HTTP")

    def _refuse(self, error: InputError | RefusedError) -> None:
        self.set_status(status := self._log_refusal(error))
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        if status == 401:
            self.set_header("WWW-Authenticate", "Bearer")
        self.finish(f"{error}\n")

    def _log_refusal(self, error: InputError | RefusedError) -> int:
        """Returns its status."""
        status = _STATUSES.get(type(error), 400 if isinstance(error, InputError) else 503)
        facts = {"path": self.request.path, "status": status, "peer": self.request.remote_ip, "cause": str(error)}
        log.log(logging.WARNING if status in (401, 403) else logging.DEBUG, "refused an HTTP request", extra=facts)
        return status


class _Files(_Guarded, StaticFileHandler):
    """They tell nothing about the cluster, so they need no user."""


class _Page(_Guarded):
    def initialize(self, media_type: str, body: Body) -> None:
        self._media_type, self._body = media_type, body

    async def get(self) -> None:
        try:
            self._check_user()
            body = await self._body(dict(parse_qsl(self.request.query, keep_blank_values=True)))
        except (InputError, RefusedError) as error:
            self._refuse(error)
        else:
            self.set_header("Content-Type", self._media_type)
            self.write(body)

    def compute_etag(self) -> None:
        """Nothing is cached, so hashing the body would only hold the GIL."""


class _Stream(_Guarded, WebSocketHandler):
    def initialize(self, messages: Messages) -> None:
        self._messages = messages
        self._sending: asyncio.Task[None] | None = None

    def check_origin(self, origin: str) -> bool:
        """A browser lets any site open a WebSocket, but not set its headers. A proxy may have changed `Host`."""
        if super().check_origin(origin) or origin.partition("://")[2] == self.request.headers.get("X-Forwarded-Host"):
            return True
        self._log_refusal(ForbiddenError(f"a page from {origin} may not read {self.request.host}"))
        return False

    def open(self, *_: str, **__: str) -> None:
        self.set_nodelay(True)
        asyncio.get_running_loop().call_later(_PATIENCE_S, lambda: None if self._sending else self.close())

    def on_message(self, message: str | bytes) -> None:
        if isinstance(message, str) and not self._sending:
            self._sending = asyncio.create_task(self._send(message))

    def on_close(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send(self, token: str) -> None:
        with suppress(WebSocketClosedError):
            try:
                self._check_user(token)
                async with aclosing(self._messages()) as messages:
                    async for message in messages:
                        self._check_user(token)  # the users may have been read again
                        await self.write_message(message, binary=True)
            except RefusedError as error:
                await self.write_message({"status": self._log_refusal(error), "cause": str(error)})
            finally:
                self.close()


class _Server(HTTPServer):
    def initialize(self, application: Application) -> None:  # type: ignore[override]
        self._security: Security = application.settings["security"]
        self._streams, tls = list[IOStream](), self._security.http_tls
        super().initialize(
            application,
            # A client's certificate is checked only in a handshake, and its authority may since have been removed.
            no_keep_alive=tls is not None and tls.verify_mode == ssl.CERT_REQUIRED,
            idle_connection_timeout=_PATIENCE_S,
            body_timeout=_PATIENCE_S,
            max_header_size=_MAX_INPUT_BYTES,
            max_body_size=_MAX_INPUT_BYTES,
        )

    @property
    def ssl_options(self) -> Any:
        """Tornado reads this for each new connection, which so gets the certificate that was read last."""
        return self._security.http_tls

    @ssl_options.setter
    def ssl_options(self, _: Any) -> None:
        """Tornado sets it once, to what the constructor was given."""

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        """Connections are limited, as gRPC and the store need file descriptors too."""
        self._streams = [one for one in self._streams if not one.closed()]
        if len(self._streams) >= _MAX_CONNECTIONS:
            stream.close()
        else:
            self._streams.append(stream)
            super().handle_stream(stream, address)


class Web:
    """It takes its port at once, and answers from `start` on. Bodies and messages must not block its thread."""

    def __init__(self, listen: str, security: Security, *, or_any_port: bool = False) -> None:
        host, port = address.split(listen)
        security.check_host(host)
        self._security, self._routes = security, list[Any]()
        self._socket = _listening(host, port) or (_listening(host, 0) if or_any_port else None)
        if not self._socket:
            raise address.not_listening(host, port)
        self.url = f"{'https' if security.http_tls else 'http'}://{host}:{self._socket.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()

    def add_page(self, path: str, media_type: str, body: Body) -> None:
        self._routes.insert(0, (path, _Page, {"media_type": media_type, "body": body}))

    def add_stream(self, path: str, messages: Messages) -> None:
        self._routes.insert(0, (path, _Stream, {"messages": messages}))

    def add_files(self, folder: Path) -> None:
        """For every other path."""
        self._routes.append(("/(.*)", _Files, {"path": str(folder), "default_filename": "index.html"}))

    def start(self) -> None:
        self._loop.call_soon(self._accept)
        threading.Thread(target=self._loop.run_forever, name="web", daemon=True).start()

    def stop(self) -> None:
        """Connections that are open end with the process."""
        self._loop.call_soon_threadsafe(lambda: self._server.stop())

    def _accept(self) -> None:
        assert self._socket
        application = Application(
            self._routes,
            security=self._security,
            log_function=lambda _: None,  # a line for each scrape would drown the log
            websocket_ping_interval=_PATIENCE_S,
            websocket_max_message_size=_MAX_INPUT_BYTES,
        )
        self._server = _Server(application)
        self._server.add_socket(self._socket)


def _listening(host: str, port: int) -> socket.socket | None:
    is_ipv6 = host.startswith("[")
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listening = socket.create_server((host.strip("[]"), port), family=family, dualstack_ipv6=is_ipv6)
    except (OSError, ValueError):  # the latter if the machine has no IPv6
        return None
    listening.setblocking(False)
    return listening
