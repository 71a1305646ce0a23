"""A Lease, so that of several controllers only one acts. It follows client-go's rules.

No two machines compare clocks. A standby takes the Lease once it has itself seen it unchanged for its whole duration.
The holder acts for two thirds of that, counted from before it sent its last renewal, and then ends its process. Every
write names the version that it read, so of two that race, one fails.

The `kubernetes` package's own election goes by the wall clock, gives a leader that was frozen a fresh deadline when it
wakes, and never releases the Lease.
"""

import logging
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

from rackfit.cluster.errors import InputError, quote
from rackfit.service import Client, ServerError
from rackfit.service.keeper import crashing_on_error
from rackfit.service.kube.api import Api, ApiError

log = logging.getLogger("rackfit")

LOST = 75  # the exit status: EX_TEMPFAIL
_ACTING_SHARE, _RETRY_SHARE = 10 / 15, 2 / 15  # of the duration
_NAME = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?"
_STOPPING = "the controller is stopping"


class Lease:
    def __init__(self, api: Api, name: str, duration_s: int) -> None:
        """`name` is NAMESPACE/NAME. `api` is the Lease's own, so that a renewal never waits behind other calls."""
        if not re.fullmatch(f"{_NAME}/{_NAME}", name):
            raise InputError(f"--lease: {quote(name)} is not NAMESPACE/NAME, as in rackfit/rackfit")
        namespace, self._short_name = name.split("/")
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._leases}/{self._short_name}"
        self._api, self._name, self._duration_s = api, name, duration_s
        self._identity = f"{socket.gethostname()}_{os.urandom(6).hex()}"  # a restarted process is another holder
        self._seen: dict[str, Any] | None = None  # the spec as last read; None if there was no Lease
        self._holder, self._free_at = "", 0.0  # another holder, and when its time is up, by the monotonic clock
        self._act_until = 0.0  # by the monotonic clock
        self._calls = 0  # the controller's, under way
        self._idle, self._releasing = threading.Condition(), threading.Event()

    def lead(self, work: Callable[[], None], stopped: threading.Event) -> None:
        """Waits for the Lease, does `work`, and releases it. If the Lease is lost meanwhile, the process ends."""
        if not self._acquire(stopped):
            return
        log.info("leading", extra={"lease": self._name, "identity": self._identity})
        (renewer := threading.Thread(target=self._keep_renewing, name="lease", daemon=True)).start()
        threading.Thread(target=self._watch_deadline, name="lease deadline", daemon=True).start()
        try:
            work()
        finally:
            self._release(renewer)

    @contextmanager
    def acting(self, refusal: Exception) -> Iterator[None]:
        """Goes around each call that only the holder may make. `refusal` is raised once the Lease is being released.

        After a freeze all threads wake together, so each must look at the deadline for itself.
        """
        with self._idle:
            if self._releasing.is_set():
                raise refusal
            self._check_deadline()
            self._calls += 1
        try:
            yield
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def _acquire(self, stopped: threading.Event) -> bool:
        """Returns False if it is stopped first. An error at the first try is a mistake in how it was started."""
        try:
            held = self._try_to_hold()
        except ApiError as error:
            raise InputError(f"--lease {self._name}: {error}") from None
        if not held:
            log.info("standing by", extra={"lease": self._name, "holder": self._holder})
        while not held and not stopped.wait(self._duration_s * _RETRY_SHARE):
            try:
                held = self._try_to_hold()
            except ApiError as error:
                log.warning("the lease can't be read or taken", extra={"lease": self._name, "cause": str(error)})
        return held

    def _keep_renewing(self) -> None:
        with crashing_on_error():
            while not self._releasing.wait(self._duration_s * _RETRY_SHARE):
                self._check_deadline()
                try:
                    if not self._try_to_hold() and self._holder:
                        self._give_up(f"{self._holder} has taken it")
                except ApiError as error:
                    log.warning("the lease was not renewed", extra={"lease": self._name, "cause": str(error)})

    def _watch_deadline(self) -> None:
        """On a thread of its own, as a renewal may hang for longer than the Lease lasts."""
        while not self._releasing.wait(self._act_until - time.monotonic()):
            self._check_deadline()

    def _check_deadline(self) -> None:
        if time.monotonic() >= self._act_until:
            self._give_up("it was not renewed in time")

    def _give_up(self, cause: str) -> NoReturn:
        """The controller keeps no state, so nothing is lost by ending at once."""
        self._act_until = 0.0  # no other thread makes a call while this one logs
        log.error("stopping: the lease is lost", extra={"lease": self._name, "cause": cause})
        os._exit(LOST)

    def _try_to_hold(self) -> bool:
        """Takes or renews the Lease. Returns False if another holds it, or wrote it first."""
        began = time.monotonic()
        lease = self._read()
        if time.monotonic() < self._free_at:
            return False
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = self._seen or {}
        if spec.get("holderIdentity") != self._identity:
            spec = spec | {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec = spec | {"holderIdentity": self._identity, "leaseDurationSeconds": self._duration_s, "renewTime": now}
        try:
            if lease:
                self._api.call("PUT", self._path, lease | {"spec": spec})
            else:
                self._api.call("POST", self._leases, {"metadata": {"name": self._short_name}, "spec": spec})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        self._holder, self._act_until = "", began + self._duration_s * _ACTING_SHARE
        return True

    def _read(self) -> Any:
        """The Lease, or None. Each change that another holder has made starts the wait for its end afresh."""
        try:
            lease = self._api.call("GET", self._path)
        except ApiError as error:
            if error.status != 404:
                raise
            lease = None
        spec = lease and lease.get("spec", {})
        if spec != self._seen:
            latest = (self._seen or {}) if spec is None else spec  # whoever held a deleted Lease may still be acting
            holder = latest.get("holderIdentity", "")
            self._holder = "" if holder == self._identity else holder
            wait_s = latest.get("leaseDurationSeconds", self._duration_s) if self._holder else 0
            self._seen, self._free_at = spec, time.monotonic() + wait_s
        return lease

    def _release(self, renewer: threading.Thread) -> None:
        """A standby starts as soon as it sees this, so the calls under way must end first. If they don't, it waits."""
        with self._idle:
            self._releasing.set()
            if not self._idle.wait_for(lambda: not self._calls, self._act_until - time.monotonic()):
                return
        renewer.join(self._act_until - time.monotonic())
        try:
            lease = self._api.call("GET", self._path)
            if lease["spec"].get("holderIdentity") == self._identity:
                self._api.call("PUT", self._path, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})
                log.info("released the lease", extra={"lease": self._name})
        except ApiError as error:
            log.warning("the lease was not released", extra={"lease": self._name, "cause": str(error)})


class FencedApi(Api):
    """Writes only under the Lease. The check is beneath Api's retries, whose sleeps may outlast a Lease."""

    def __init__(self, kubeconfig: Path | None, lease: Lease) -> None:
        super().__init__(kubeconfig)
        send = self._client.call_api

        def send_fenced(method: str, *arguments: Any) -> Any:
            with nullcontext() if method == "GET" else lease.acting(ApiError(0, _STOPPING)):
                return send(method, *arguments)

        self._client.call_api = send_fenced  # type: ignore[assignment]


def fenced(client: Client, lease: Lease) -> Client:
    """Makes the client call only under the Lease. The check is made anew for each server that it tries."""
    connection = client._connection
    call = connection.call

    def call_fenced(attempt: Callable[[Any], Any]) -> Any:
        return call(lambda stub: attempt_fenced(attempt, stub))

    def attempt_fenced(attempt: Callable[[Any], Any], stub: Any) -> Any:
        with lease.acting(ServerError("UNAVAILABLE", _STOPPING)):
            return attempt(stub)

    connection.call = call_fenced  # type: ignore[method-assign]
    return client
