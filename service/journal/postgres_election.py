"""Which of the servers on one PostgreSQL database leads.

The leader is the server that holds an advisory lock. A frozen leader would hold it for ever, so the holder keeps
writing the database's time into its session's `application_name`, and a follower ends a session whose time is too old.
That name is shown whatever `track_activities` says, and setting it waits for no lock and no disk. The session does
nothing else, so a long statement of the leader's does not silence it.

Safety rests on none of this: each new leader raises the epoch, and an entry is written only under the present one.
"""

import threading
from typing import Any

from rackfit.service.journal.postgres_session import Session
from rackfit.service.journal.store import Query, StoreError

SILENCE_S = 2.0  # after which a leader is taken for dead
_BEAT_S = 0.25

# An advisory lock has two numbers. The first is one of these. The second is the table's, so that each schema is a
# cluster of its own.
LEADER_LOCK = 0x7266  # "rf"
_WRITER_LOCK = 0x7267  # shared: it only marks the session in which a leader writes
_TABLE = "'rackfit_meta'::regclass::oid"


def _holders(lock: int) -> str:
    return f"""
        SELECT pid FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND classid = {lock} AND objid = {_TABLE}
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


_BEAT = "SELECT set_config('application_name', 'rackfit beat ' || extract(epoch FROM clock_timestamp()), false)"
# A leader of the first release writes no beat, but runs a statement four times a second in the session with the lock.
# It is silent only while the database is waiting for it.
_LAST_HEARD = """coalesce(
    to_timestamp(substring(application_name FROM '^rackfit beat ([0-9.]+)$')::float8),
    CASE WHEN state <> 'active' OR wait_event_type = 'Client' THEN state_change END
)"""
_END_SILENT_LEADER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid IN ({_holders(LEADER_LOCK)}) AND clock_timestamp() - {_LAST_HEARD} > interval '{SILENCE_S} s'"""
# These two do nothing unless the given session still has the lock: its server may have been frozen since it took it.
_END_OLD_WRITERS = f"""
    SELECT pg_terminate_backend(pid) FROM ({_holders(_WRITER_LOCK)}) AS writers WHERE ? IN ({_holders(LEADER_LOCK)})"""
_RAISE_EPOCH = f"""
    UPDATE rackfit_meta SET epoch = epoch + 1, leader = ? WHERE ? IN ({_holders(LEADER_LOCK)}) RETURNING epoch"""


class Election:
    def __init__(self, given: dict[str, Any]) -> None:
        self._session = Session(given)
        self._pid = 0  # of the session, in the database
        self._lost = threading.Event()

    def try_to_win(self) -> bool:
        """If the lock is with a silent leader, that one's session is ended, so that a later try can win."""
        with self._session.used() as query:
            query(_BEAT)
            ((won, self._pid),) = query(f"SELECT pg_try_advisory_lock({LEADER_LOCK}, {_TABLE}::int), pg_backend_pid()")
            if not won:
                query(_END_SILENT_LEADER)
                return False
        self._lost = threading.Event()
        threading.Thread(target=self._beat, args=[self._lost], name="heartbeat", daemon=True).start()
        return True

    def start_epoch(self, writer: Query, address: str) -> int:
        """After a win, in the new session that will write. Returns the epoch."""
        writer(_END_OLD_WRITERS, self._pid)  # one that was frozen in a write may hold the row of the epoch
        writer(f"SELECT pg_advisory_lock_shared({_WRITER_LOCK}, {_TABLE}::int)")
        if not (raised := writer(_RAISE_EPOCH, address, self._pid)):
            raise StoreError("another server has taken the lead")
        return int(raised[0][0])

    def is_lost(self) -> bool:
        return self._lost.is_set()

    def resign(self) -> None:
        self._lost.set()
        self._session.close()

    def _beat(self, lost: threading.Event) -> None:
        """On a thread of its own, so that a long call or a long replay is not taken for death."""
        while not lost.wait(_BEAT_S):
            try:
                with self._session.used(reconnect=False) as query:
                    query(_BEAT)
            except StoreError:
                lost.set()
