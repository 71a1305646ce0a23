"""Mending one job's damaged slices, one after another in a transaction. Its record then changes once."""

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import LOST, Allocation, some
from rackfit.cluster.arrays import NO_NODES, Int64s
from rackfit.cluster.record import Cause, Record
from rackfit.cluster.transaction import Transaction
from rackfit.engine import pools
from rackfit.engine.events import Mended
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.handovers import give_notices, running_on, with_nodes, with_notices
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.repair import Mender, Remedy, another_home, failed_ranks, may_change_home


def mend_slices(ledger: Ledger, record: Record, since: int) -> tuple[list[Mended], Remedy | None]:
    """What was done for each. Only a rack that improved after `since`, on the state's clock, can have a stand-in.

    If the job will have to move whole, no slice gets new nodes first: their victims would leave for nothing.
    It then lists only the slices that were dropped or have no remedy. If nothing was changed, the new home that was
    found comes second, so that it need not be searched for again.
    """
    mending = _Mending(ledger, record)
    if len(mending.damaged) > 1 and may_change_home(record):
        trial = _Mending(ledger, record).on_trial(since)
        stuck, dropped = ([one for one in trial if one.action == action] for action in ("degraded", "shrink"))
        home = another_home(ledger.state, ledger.policy, record) if stuck else None
        if home and not (dropped and home.preemption):
            return stuck, home
        # An elastic job preempts only for the slices that it can't do without.
        shrunk = replace(record, held=mending.without(dropped))
        if stuck and dropped and another_home(ledger.state, ledger.policy, shrunk):
            mending.write(dropped)
            return dropped + stuck, None
    return mending.for_real(since), None


class _Mending:
    def __init__(self, ledger: Ledger, record: Record) -> None:
        before = record.held
        assert before
        self._ledger, self._record, self._failed = ledger, record, failed_ranks(ledger.state, record)
        # This copy is changed in place, slice by slice.
        self._held = replace(
            before, nodes=before.nodes.copy(), gpus=None if before.gpus is None else before.gpus.copy()
        )
        self._leaving: list[Allocation | None] = []
        self._was_promised = record.awaiting
        self.damaged = self._damaged_slices()

    def _damaged_slices(self) -> dict[int, slice]:
        """The ranks of each, by its index."""
        sizes, ranks = self._held.sizes, self._failed.nonzero()[0]
        if len(sizes) == 1:
            return {0: slice(0, sizes[0])} if len(ranks) else {}
        ends = np.cumsum(sizes)
        indices = ends.searchsorted(ranks, side="right").tolist()
        return {index: slice(ends.item(index) - sizes[index], ends.item(index)) for index in indices}

    def for_real(self, since: int) -> list[Mended]:
        with Transaction(self._ledger.state) as transaction:
            done = self._mend_each(transaction, since, for_real=True)
            transaction.keep(self._record.id)
            self.write(done)
        return done

    def on_trial(self, since: int) -> list[Mended]:
        """What `for_real` would do, with nobody told and nothing written."""
        with Transaction(self._ledger.state) as transaction:
            return self._mend_each(transaction, since, for_real=False)

    def _mend_each(self, transaction: Transaction, since: int, *, for_real: bool) -> list[Mended]:
        ledger, held, job_id, done = self._ledger, self._held, self._record.id, list[Mended]()
        mender = Mender(ledger.state, ledger.policy, self._record, held)
        for index, span in self.damaged.items():
            remedy = mender.remedy(span, self._failed[span], self._may_have_stand_ins(span, since))
            if remedy.action == "shrink":
                mender.droppable_nodes -= held.sizes[index]
                done.append(Mended(index, "shrink", NO_NODES))
            elif not remedy.nodes:
                done.append(Mended(index, "degraded", held.nodes[span]))
            else:
                if not for_real and remedy.preemption:
                    transaction.put(with_notices(ledger, remedy.preemption, job_id))
                evicts, shrinks = make_way(ledger, self._record, remedy) if for_real else ((), ())
                self._was_promised |= remedy.preemption is not None
                is_last = len(done) + 1 == len(self.damaged)  # then no later remedy need see this one
                self._replace_nodes(span, remedy, None if is_last else transaction)
                gpus = None if held.gpus is None else held.gpus[span]
                done.append(Mended(index, remedy.action, held.nodes[span], evicts, shrinks, gpus))
        return done

    def _may_have_stand_ins(self, span: slice, since: int) -> bool:
        state = self._ledger.state
        if since < 0 or self._record.spec.slice_level < state.topology.rack_level:
            return True
        node = self._held.nodes[span].max()  # any that is not LOST, which is negative
        return bool(node != LOST and state.fleet.times["improved_at"][state.topology.rack_of[node]] > since)

    def _survivors(self, span: slice) -> Allocation | None:
        """The healthy nodes of a slice that moves or is dropped get a notice, since processes may still run there."""
        return running_on(self._ledger, self._record, self._held.only(span).only(~self._failed[span]))

    def _replace_nodes(self, span: slice, remedy: Remedy, transaction: Transaction | None) -> None:
        held, ranks, new = self._held, remedy.ranks, remedy.nodes
        assert new and ranks is not None
        leaving = None if self._failed[ranks].all() else self._survivors(span)
        self._leaving.append(leaving)
        if transaction:
            told = leaving.nodes if leaving else NO_NODES
            dropped = set(held.nodes[ranks].tolist()).difference([LOST], told.tolist())
            transaction.move(self._record.id, np.array(sorted(dropped), np.int64), told, new)
        held.nodes[ranks] = new.nodes
        if held.gpus is not None and new.gpus is not None:
            held.gpus[ranks] = new.gpus

    def without(self, dropped: list[Mended]) -> Allocation:
        held = replace(self._held, has_lost=self._held.has_lost and LOST in self._held.nodes)
        if not dropped:
            return held
        return held.only_slices(~np.isin(np.arange(len(held.sizes)), [mended.slice for mended in dropped]))

    def write(self, done: list[Mended]) -> None:
        replaced = [mended for mended in done if mended.action not in ("shrink", "degraded")]
        dropped = [mended for mended in done if mended.action == "shrink"]
        if replaced or dropped:
            leaving = some([*self._leaving, *(self._survivors(self.damaged[mended.slice]) for mended in dropped)])
            cause: Cause = "shrunk" if dropped else "moved"
            record = replace(self._record, awaiting=self._was_promised)
            record = with_nodes(self._ledger, record, self.without(dropped), leaving, cause)
            self._ledger.write_repairs(record, replaced + dropped[::-1])  # so each index means what it did


def make_way(ledger: Ledger, record: Record, remedy: Remedy) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Tell the remedy's victims, and lift the holds on its nodes. Returns the ids of those evicted and shrunk."""
    assert remedy.nodes
    victims = give_notices(ledger, remedy.preemption, record.id) if remedy.preemption else ((), ())
    lift_holds(ledger, record, remedy.nodes.nodes)
    return victims


def lift_holds(ledger: Ledger, record: Record, nodes: Int64s) -> None:
    """From the nodes that a repair takes."""
    if not record.spec.borrow:
        pools.give_up(ledger, nodes)
    give_up_if_taken(ledger, nodes)
