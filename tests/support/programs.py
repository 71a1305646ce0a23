"""What tests that run other programs share."""

import os
import socket
import time

import pytest


def missing(what_to_install):
    """A skip, except in CI, which must run everything."""
    (pytest.fail if os.environ.get("RACKFIT_NO_SKIPS") else pytest.skip)(what_to_install)


def free_port():
    """Below the range that the kernel hands out, so that nothing takes it while its server restarts."""
    while True:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 12_000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def eventually(condition, seconds=30):
    """Returns its first true value. A failed assertion counts as not yet."""
    give_up_at = time.monotonic() + seconds
    while True:
        try:
            value = condition()
            assert value, f"still {value!r} after {seconds} s"
            return value
        except AssertionError:
            if time.monotonic() > give_up_at:
                raise
        time.sleep(0.03)
