"""TLS, and the rule that a server open to the network must have it and know its callers."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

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
        try:
            Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"{path}: can't be read: {error.strerror}") from None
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


def _bytes(path: File | None) -> bytes | None:
    return Path(path).read_bytes() if path else None


def channel_credentials(ca: File | None, cert: File | None, key: File | None) -> grpc.ChannelCredentials:
    _context(ssl.PROTOCOL_TLS_CLIENT, cert, key, ca)
    return grpc.ssl_channel_credentials(_bytes(ca), _bytes(key), _bytes(cert))


@dataclass(frozen=True)
class Security:
    grpc_tls: grpc.ServerCredentials | None = None
    http_tls: ssl.SSLContext | None = None
    access: Access | None = None
    may_be_exposed: bool = False

    @classmethod
    def of(
        cls, cert: Path | None, key: Path | None, client_ca: Path | None, access: Path | None, insecure: bool
    ) -> "Security":
        users = Access(access, has_certificates=client_ca is not None) if access else None
        context = _context(ssl.PROTOCOL_TLS_SERVER, cert, key, client_ca)
        if not cert or not key:
            if client_ca:
                raise InputError("--tls-client-ca needs --tls-cert and --tls-key")
            return cls(access=users, may_be_exposed=insecure)
        context.verify_mode = ssl.CERT_REQUIRED if client_ca else ssl.CERT_NONE
        pair = (key.read_bytes(), cert.read_bytes())
        credentials = grpc.ssl_server_credentials([pair], _bytes(client_ca), require_client_auth=bool(client_ca))
        return cls(credentials, context, users, insecure or bool(users or client_ca))

    def check_host(self, host: str) -> None:
        if not self.may_be_exposed and not is_loopback(host):
            raise InputError(
                f"{host} is open to other machines. Give --tls-cert and --tls-key, with --access or --tls-client-ca; "
                "or --insecure, if the network is to be trusted."
            )
