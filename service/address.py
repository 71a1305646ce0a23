"""Addresses of servers, as HOST:PORT."""

import ipaddress
import re

from rackfit.cluster.errors import InputError, quote

DEFAULT_ADDRESS = "127.0.0.1:7272"
SCHEME, TLS_SCHEME = "grpc://", "grpcs://"


def split(address: str) -> tuple[str, int]:
    """Without a host, it is loopback."""
    match = re.fullmatch(
        r"(?:(\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?([0-9]{1,5})/?", address.removeprefix(SCHEME).removeprefix(TLS_SCHEME)
    )
    if not match or int(match[2]) > 65535:
        raise InputError(f"{quote(address)} is not an address. Use HOST:PORT, as in {DEFAULT_ADDRESS}.")
    return match[1] or "127.0.0.1", int(match[2])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def not_listening(host: str, port: int) -> InputError:
    return InputError(f"can't listen on {host}:{port}: the port is in use, or the host is not this one")
