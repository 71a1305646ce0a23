"""A durable server's life: load the store, follow until it may lead, lead until a write fails, and start over."""

import gc
import logging
import threading

from rackfit.cluster import Cluster
from rackfit.engine import Engine
from rackfit.service import wire
from rackfit.service.job_history import Past
from rackfit.service.journal import images
from rackfit.service.journal.compaction import Compaction
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.store import Store, StoreError
from rackfit.service.journal.writer import Writer
from rackfit.service.keeper import Keeper, Term, crashing_on_error
from rackfit.service.refusals import RefusedError

log = logging.getLogger("rackfit")

_LOOK_S = 0.05
_RETRY_S = 0.25


class Leadership:
    def __init__(self, store: Store, seed: Cluster, history: int) -> None:
        """`seed` fills an empty store."""
        self._store, self._history = store, history
        self.is_new = store.is_empty() and store.create(images.image_of(seed))
        self._replica: Replica | None = Replica(store, history)
        self.found = self._replica.state.frozen()
        self._keeper, self._address = Keeper(), ""
        self._leading: tuple[Term, Writer, Compaction] | None = None
        self.role = ""
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="leadership", daemon=True)

    def start(self, keeper: Keeper, address: str) -> None:
        self._keeper, self._address = keeper, address
        del self.found
        self._step()
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._step_down(StoreError("the server is stopping"))

    def _run(self) -> None:
        with crashing_on_error():
            while not self._stopped.wait(_LOOK_S) and (self._step() or not self._stopped.wait(_RETRY_S)):
                pass

    def _step(self) -> bool:
        """Returns False after a failure."""
        try:
            if self._leading:
                self._tend(*self._leading)
            else:
                self._seek_lead()
        except RefusedError:  # from a write that failed, as the next step will see
            return True
        except StoreError as error:
            self._recover(error)
            return False
        return True

    def _seek_lead(self) -> None:
        replica = self._replica = self._replica or self._reload()
        wire.names_for(replica.state.topology)
        if self._store.shared:
            replica.catch_up()
        if (leader := self._store.lead(self._address)) is not None:
            self._keeper.serve(None, f"this server is a follower; the leader is {leader}")
            self._become("follower", logging.INFO, leader=leader)
            return
        replica.catch_up()
        self._store.upgrade()
        cluster, writer = replica.state.frozen(), Writer(self._store, replica)
        term = Term(Engine(cluster), replica.history, replica.job_history, replica.receipts, writer)
        self._replica, self._leading = None, (term, writer, Compaction(self._store, replica, writer))
        self._keeper.serve(term)
        self._keeper.run(lambda engine: None)
        self._become("leader", logging.INFO, revision=cluster.revision)

    def _reload(self) -> Replica:
        """A state refers to itself, and a server's collector all but never looks at old objects, so free them here."""
        replica = Replica(self._store, self._history)
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        return replica

    def _tend(self, term: Term, writer: Writer, compaction: Compaction) -> None:
        if writer.failure:
            raise writer.failure
        if self._store.shared:  # so that an idle leader notices its end too, and lets its watchers go
            writer.wait(writer.add((), None))
        if compaction.is_due(len(term.engine.view.state.jobs)):
            cluster, past, seqs = self._keeper.run_in_term(_still_needed)
            compaction.run(cluster, past, *seqs)
            log.debug("compacted the journal", extra={"revision": cluster.revision})

    def _step_down(self, why: StoreError) -> None:
        self._keeper.serve(None, f"the state can't be stored: {why}")
        if self._leading:
            self._leading[1].close(why)
        self._leading = self._replica = None
        self._store.resign()

    def _recover(self, error: StoreError) -> None:
        """A server that is alone with its store can still answer questions, from what is on disk."""
        if self.role == "read-only" and self._replica:
            return
        unwritten = self._replica if not self._store.shared else None
        self._step_down(error)
        if not self._store.shared:
            try:
                replica = self._replica = unwritten or self._reload()
            except StoreError as worse:
                error = worse
            else:
                engine = Engine(replica.state.frozen())
                self._keeper.serve(Term(engine, replica.history, replica.job_history, replica.receipts, fault=error))
        self._become("read-only" if self._replica else "unavailable", logging.ERROR, cause=str(error))

    def _become(self, role: str, level: int, **facts: object) -> None:
        if role != self.role:
            self.role = role
            log.log(level, "the server's role has changed", extra={"role": role, **facts})


def _still_needed(term: Term) -> tuple[Cluster, Past, tuple[int | None, int | None]]:
    """The cluster, the job history, and the seqs from which receipts and replies must stay in the journal."""
    # Otherwise only a call with a request id drops old receipts, and without one the journal would grow for ever.
    term.receipts.forget_old(term.engine.now)
    return term.engine.snapshot(), term.job_history.frozen(), term.receipts.oldest_seqs()
