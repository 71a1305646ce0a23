"""Reading a server's files again, and bringing each new term's settings into line with them."""

import gc
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from rackfit.cluster.errors import InputError, inside
from rackfit.cluster.settings import Settings
from rackfit.service.connection import ServerError
from rackfit.service.keeper import Term
from rackfit.service.refusals import RefusedError
from rackfit.service.security import Security
from rackfit.service.server import Server
from rackfit.service.settings_file import SettingsFile, overridden

log = logging.getLogger("rackfit")

_MOST_LOGGED = 20  # keys


class Reloader:
    def __init__(
        self, server: Server, security: Security, name: str, first: SettingsFile, read: Callable[[], SettingsFile]
    ) -> None:
        """`name` is that of the settings file, if there is one."""
        self._server, self._security, self._name, self._file, self._read = server, security, name, first, read
        self._lock = threading.Lock()  # so that a server which takes the lead during a reload ends with the new file
        server.keeper.listeners.append(self._begin)
        for what in ("users", "certificates", "settings"):
            server.metrics.reload_failed.labels(what).set(0)

    def reload(self) -> None:
        """Each by itself, so that a mistake in the settings does not keep a leaked token alive."""
        self._attempt("users", self._security.read_users)
        self._server.rouse_watchers()
        self._attempt("certificates", self._security.read_certificates)
        self._attempt("settings", self._read_settings)
        gc.collect()  # a state refers to itself, and a server's collector seldom looks

    def _attempt(self, what: str, read: Callable[[], bool]) -> None:
        try:
            if not read():
                return
        except (InputError, ServerError) as error:
            self._failed(what, error)
        else:
            self._server.metrics.reload_failed.labels(what).set(0)
            log.info(f"the {what} were read again")

    def _failed(self, what: str, error: Exception) -> None:
        self._server.metrics.reload_failed.labels(what).set(1)
        log.error(f"the {what} stay as they were", extra={"cause": str(error)})

    def _read_settings(self) -> bool:
        if not self._name:
            return False
        file = self._read()
        with self._lock:
            self._apply(file)
            self._file = file
        return True

    def _begin(self, term: Term | None) -> None:
        """A file that no longer agrees with the state must not keep a follower from taking over."""
        try:
            with self._lock:
                self._apply(self._file)
        except InputError as error:
            self._failed("settings", error)

    def _apply(self, file: SettingsFile) -> None:
        """A server that takes no changes now applies it when it next does."""

        def apply(term: Term) -> Settings:
            if not term.fault:
                file.apply(term.engine)
            return term.engine.view.state.settings

        with suppress(RefusedError), inside(self._name):
            settings = self._server.keeper.run_in_term(apply)
            if self._name and (keys := overridden(settings)):
                log.info("calls have changed these since the file did", extra={"parts": keys[:_MOST_LOGGED]})
            if self._name and _fixed(settings) != _fixed(file.settings):
                log.warning("slice, gpus_per_node, defaults and borrower_grace_s stay as they are stored")


def _fixed(settings: Settings) -> tuple[object, ...]:
    """What the stored jobs were worked out from."""
    return settings.slice, settings.gpus_per_node, settings.defaults, settings.timing.borrower_grace_s
