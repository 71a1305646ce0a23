"""TLS, and the rule that a server open to the network must have it and know its callers."""

import os
import ssl
from collections import deque
from pathlib import Path
from typing import Any

import grpc

from rackfit.cluster.errors import InputError
from rackfit.service.access import Access
from rackfit.service.address import is_loopback

File = str | os.PathLike[str]


def _context(purpose: int, cert: File | None, key: File | None, ca: File | None) -> ssl.SSLContext:
    """Also a check of the files, as gRPC does not say what is wrong with them."""
    if (cert is None) != (key is None):
        raise InputError("a TLS certificate and its key go together: give both")
    for path in filter(None, (cert, key, ca)):
        _bytes(path)
    context = ssl.SSLContext(purpose)
    try:
        if ca:
            context.load_verify_locations(ca)
    except ssl.SSLError:
        raise InputError(f"{ca}: there is no certificate in it, in PEM") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InputError(f"{cert} and {key} are not a certificate and its key, in PEM and without a password") from None
    return context


def _bytes(path: File | None) -> bytes:
    try:
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from None


def channel_credentials(ca: File | None, cert: File | None, key: File | None) -> grpc.ChannelCredentials:
    _context(ssl.PROTOCOL_TLS_CLIENT, cert, key, ca)
    return grpc.ssl_channel_credentials(_bytes(ca) or None, _bytes(key) or None, _bytes(cert) or None)


class Security:
    """A server's users and certificates. If a file is wrong when it is read again, what was read before stays."""

    def __init__(
        self,
        cert: Path | None = None,
        key: Path | None = None,
        client_ca: Path | None = None,
        access: Path | None = None,
        insecure: bool = False,
    ) -> None:
        self._cert, self._key, self._client_ca, self._access_file = cert, key, client_ca, access
        self.access: Access | None = None
        self.http_tls: ssl.SSLContext | None = None
        self.grpc_tls: grpc.ServerCredentials | None = None
        self._unused: deque[grpc.ServerCertificateConfiguration] = deque(maxlen=1)  # gRPC asks at each handshake
        self.read_users()
        self.read_certificates()
        if self._unused:
            renewed: Any = self._renewed  # gRPC's stubs lack the None that says "as before"
            self.grpc_tls = grpc.dynamic_ssl_server_credentials(self._unused.pop(), renewed, bool(client_ca))
        elif client_ca:
            raise InputError("--tls-client-ca needs --tls-cert and --tls-key")
        self.may_be_exposed = insecure or bool(cert and (access or client_ca))

    def read_users(self) -> bool:
        """Like `read_certificates`, it returns False if the server has none."""
        if self._access_file:
            self.access = Access(self._access_file, has_certificates=self._client_ca is not None)
        return self.access is not None

    def read_certificates(self) -> bool:
        """They are for new connections."""
        context = _context(ssl.PROTOCOL_TLS_SERVER, self._cert, self._key, self._client_ca)
        if self._cert and self._key:
            context.verify_mode = ssl.CERT_REQUIRED if self._client_ca else ssl.CERT_NONE
            pair = (_bytes(self._key), _bytes(self._cert))
            self._unused.append(grpc.ssl_server_certificate_configuration([pair], _bytes(self._client_ca) or None))
            self.http_tls = context
        return self.http_tls is not None

    def _renewed(self) -> grpc.ServerCertificateConfiguration | None:
        try:
            return self._unused.pop()
        except IndexError:
            return None

    def check_host(self, host: str) -> None:
        if not self.may_be_exposed and not is_loopback(host):
            raise InputError(
                f"{host} is open to other machines. Give --tls-cert and --tls-key, with --access or --tls-client-ca; "
                "or --insecure, if the network is to be trusted."
            )
