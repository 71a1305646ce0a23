"""Mending damaged jobs: higher priorities first, and among equals those already degraded.

A job's slices are mended one after another in a transaction, and its record then changes once.
"""

from itertools import groupby

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import LOST, Allocation, some
from rackfit.cluster.arrays import NO_NODES, Bools
from rackfit.cluster.record import Record
from rackfit.cluster.transaction import Transaction
from rackfit.engine import pools
from rackfit.engine.events import Mended
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.handovers import evict, give_notices, running_on, with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.waiting import repair_order
from rackfit.engine.waitlist import Key
from rackfit.heuristics.repair import Mender, Remedy, another_home, failed_ranks
from rackfit.heuristics.victims import Shortfall

Outcomes = list[tuple[str, Mended]]  # each with its job's id


def repair_damaged(ledger: Ledger) -> Outcomes:
    """Returns what was done for each slice of the newly damaged jobs, and what was mended of those degraded before."""
    jobs, outcomes = ledger.state.jobs, Outcomes()
    damaged = sorted((jobs[job_id] for job_id in ledger.damaged if job_id in jobs), key=repair_order)
    reported, ledger.damaged = ledger.damaged, set()
    for record in damaged:
        if record.degraded_until is not None:
            ledger.degraded.list.wake(record.id)
    after: Key = ()
    fresh = (record for record in damaged if record.degraded_until is None)
    for priority, records in groupby(fresh, key=lambda record: record.spec.priority):
        first_fresh: Key = (-priority, True)  # in `repair_order`, just after the degraded jobs of this priority
        _retry_degraded(ledger, after, first_fresh, reported, outcomes)
        after = first_fresh
        for record in records:
            outcomes += [(record.id, mended) for mended in _repair(ledger, jobs[record.id], since=-1)]
    _retry_degraded(ledger, after, None, reported, outcomes)
    return outcomes


def _retry_degraded(ledger: Ledger, after: Key, before: Key | None, reported: set[str], outcomes: Outcomes) -> None:
    while record := ledger.degraded.next_due(after, before):
        after = repair_order(record)
        done = _repair(ledger, record, since=ledger.degraded.list.seen_at(record.id))
        outcomes += [(record.id, mended) for mended in done if mended.action != "degraded" or record.id in reported]


def _repair(ledger: Ledger, record: Record, since: int) -> list[Mended]:
    """Nothing that happened in a rack up to `since`, on the state's clock, can give it a stand-in there."""
    if not record.held:
        return []
    state, failed = ledger.state, failed_ranks(ledger.state, record)
    with Transaction(state) as transaction:
        repair = _Repair(ledger, transaction, record, failed)
        done = repair.mend_all(since)
    is_stuck = any(mended.action == "degraded" for mended in done)
    if is_stuck and (remedy := another_home(state, ledger.policy, state.jobs[record.id])):
        done = [mended for mended in done if mended.action != "degraded"]
        done, is_stuck = done + _move_whole(ledger, state.jobs[record.id], remedy), False
    if is_stuck:
        _degrade(ledger, state.jobs[record.id], all(mended.action == "degraded" for mended in done))
    elif record.degraded_until is not None:
        ledger.write("recovered", [replace(state.jobs[record.id], degraded_until=None)])
    return done


def _move_whole(ledger: Ledger, record: Record, remedy: Remedy) -> list[Mended]:
    """Every slice moves. The first is told of any victims."""
    old, new = record.held, remedy.nodes
    assert old and new
    leaving = running_on(ledger, record, old.only(~failed_ranks(ledger.state, record)))
    evicts, shrinks = give_notices(ledger, remedy.preemption, record.id) if remedy.preemption else ((), ())
    if not record.spec.borrow:
        pools.give_up(ledger, new.nodes)
    give_up_if_taken(ledger, new.nodes)
    slices = (
        new.only(slice(start, start + size)) for start, size in zip(new.starts().tolist(), new.sizes, strict=True)
    )
    done = [Mended(index, "move", one.nodes, gpus=one.gpus) for index, one in enumerate(slices)]
    done[0] = done[0]._replace(action=remedy.action, evicts=evicts, shrinks=shrinks)
    ledger.write_repairs(with_nodes(ledger, record, new, leaving, "moved"), done)
    return done


def _degrade(ledger: Ledger, record: Record, nothing_was_mended: bool) -> None:
    state = ledger.state
    if record.started_at is None:  # it has nothing to lose by starting afresh
        evict(ledger, record, "degraded")
        return
    if record.degraded_until is None:
        if record.moving:
            record = with_nodes(ledger, record, record.held, None, "degraded")
        ledger.write("degraded", [replace(record, degraded_until=state.now + state.settings.timing.degraded_s)])
    if nothing_was_mended:  # else it stays due, as what a later slice gave up may help an earlier one
        quotas_matter = record.spec.tenant in state.tenant_numbers and state.fleet.totals["tenants_over_quota"].item()
        ledger.degraded.list.note_failure(record.id, Shortfall(blocked_by_quota=bool(quotas_matter)))


class _Repair:
    """The repair of one job, while it is under way."""

    def __init__(self, ledger: Ledger, transaction: Transaction, record: Record, failed: Bools) -> None:
        before = record.held
        assert before
        self._ledger, self._transaction, self._record, self._failed = ledger, transaction, record, failed
        # This copy is changed in place, slice by slice.
        self._held = replace(
            before, nodes=before.nodes.copy(), gpus=None if before.gpus is None else before.gpus.copy()
        )
        self._leaving: list[Allocation | None] = []

    def mend_all(self, since: int) -> list[Mended]:
        state, held, done = self._ledger.state, self._held, []
        damaged = self._damaged_slices()
        mender = Mender(state, self._ledger.policy, self._record, held)
        for index, span in damaged:
            remedy = mender.remedy(span, self._failed[span], self._may_have_stand_ins(span, since))
            if remedy.nodes:
                done.append(self._replace_nodes(index, span, remedy, more_to_come=index != damaged[-1][0]))
            elif remedy.action == "shrink":
                mender.droppable_nodes -= held.sizes[index]
                self._leaving.append(self._survivors(span))
                done.append(Mended(index, "shrink", NO_NODES))
            else:
                done.append(Mended(index, "degraded", held.nodes[span]))
        self._write(done)
        return done

    def _damaged_slices(self) -> list[tuple[int, slice]]:
        """Each one's index and ranks."""
        sizes, ranks = self._held.sizes, self._failed.nonzero()[0]
        if len(sizes) == 1:
            return [(0, slice(0, sizes[0]))] if len(ranks) else []
        ends = np.cumsum(sizes)
        indices = dict.fromkeys(ends.searchsorted(ranks, side="right").tolist())
        return [(index, slice(ends.item(index) - sizes[index], ends.item(index))) for index in indices]

    def _may_have_stand_ins(self, span: slice, since: int) -> bool:
        state = self._ledger.state
        if since < 0 or self._record.spec.slice_level < state.topology.rack_level:
            return True
        node = self._held.nodes[span].max()
        return bool(node != LOST and state.fleet.times["improved_at"][state.topology.rack_of[node]] > since)

    def _survivors(self, span: slice) -> Allocation | None:
        """The healthy nodes of a slice that moves or is dropped get a notice, since processes may still run there."""
        return running_on(self._ledger, self._record, self._held.only(span).only(~self._failed[span]))

    def _replace_nodes(self, index: int, span: slice, remedy: Remedy, *, more_to_come: bool) -> Mended:
        ledger, held, record, ranks, new = self._ledger, self._held, self._record, remedy.ranks, remedy.nodes
        assert new and ranks is not None
        evicts, shrinks = give_notices(ledger, remedy.preemption, record.id) if remedy.preemption else ((), ())
        leaving = None if self._failed[ranks].all() else self._survivors(span)
        self._leaving.append(leaving)
        if not record.spec.borrow:
            pools.give_up(ledger, new.nodes)
        if more_to_come:
            told = leaving.nodes if leaving else NO_NODES
            dropped = set(held.nodes[ranks].tolist()).difference([LOST], told.tolist())
            self._transaction.move(record.id, np.array(sorted(dropped), np.int64), told, new)
        held.nodes[ranks] = new.nodes
        if held.gpus is not None and new.gpus is not None:
            held.gpus[ranks] = new.gpus
        give_up_if_taken(ledger, new.nodes)
        return Mended(
            index, remedy.action, held.nodes[span], evicts, shrinks, None if held.gpus is None else held.gpus[span]
        )

    def _write(self, done: list[Mended]) -> None:
        replaced = [mended for mended in done if mended.action not in ("shrink", "degraded")]
        dropped = [mended for mended in reversed(done) if mended.action == "shrink"]  # so each index means what it did
        if not replaced and not dropped:
            return
        held = replace(self._held, has_lost=self._held.has_lost and LOST in self._held.nodes)
        if dropped:
            held = held.only_slices(~np.isin(np.arange(len(held.sizes)), [mended.slice for mended in dropped]))
        record = with_nodes(self._ledger, self._record, held, some(self._leaving), "shrunk" if dropped else "moved")
        self._transaction.keep(record.id)
        self._ledger.write_repairs(record, replaced + dropped)
