"""Mending damaged jobs, a slice at a time: higher priorities first, and among equals those already degraded."""

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import NONE, Bools
from rackfit.cluster.record import Record
from rackfit.engine import pools
from rackfit.engine.events import Mended
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.handovers import evict, give_notices, with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.repair import Remedy, failed_ranks, remedy


def repair_damaged(ledger: Ledger) -> list[tuple[str, Mended]]:
    jobs = ledger.state.jobs
    records = [jobs[job_id] for job_id in ledger.damaged if job_id in jobs]
    if len(records) > 1:
        records.sort(key=lambda record: (-record.spec.priority, record.degraded_until is None, record.order))
    ledger.damaged.clear()
    return [(record.id, mended) for record in records for mended in _repair(ledger, record.id)]


def _repair(ledger: Ledger, job_id: str) -> list[Mended]:
    state = ledger.state
    record = state.jobs[job_id]
    if not record.held:
        return []
    failed = failed_ranks(state, record)
    damaged = (
        [0] * bool(failed.any()) if len(record.held.sizes) == 1 else np.unique(record.held.slice_of()[failed]).tolist()
    )
    spare_nodes = len(record.held.nodes) - record.spec.min_nodes
    done: list[Mended] = []
    for index in damaged:
        record = state.jobs[job_id]
        assert record.held
        found = remedy(state, record, index, failed, spare_nodes)
        if found.nodes:
            done.append(_replace_nodes(ledger, record, index, found, failed))
        elif found.action == "shrink":
            spare_nodes -= record.held.sizes[index]
            done.append(Mended(index, "shrink", NONE))
        else:
            done.append(Mended(index, "degraded", record.held.nodes[record.held.ranks(index)]))
    for mended in reversed(done):  # from the end, so that each index still means what it did
        if mended.action == "shrink":
            _drop_slice(ledger, state.jobs[job_id], mended, failed)
    _conclude(ledger, state.jobs[job_id], any(mended.action == "degraded" for mended in done))
    return done


def _survivors(held: Allocation, ranks: slice, failed: Bools) -> Allocation:
    return held.only(ranks).only(~failed[ranks])


def _replace_nodes(ledger: Ledger, record: Record, index: int, found: Remedy, failed: Bools) -> Mended:
    assert record.held and found.nodes and found.ranks is not None
    evicts, shrinks = give_notices(ledger, found.preemption, record.id) if found.preemption else ((), ())
    span, held = record.held.ranks(index), record.held.replaced(found.ranks, found.nodes)
    gives_up = None if failed[found.ranks].all() else _survivors(record.held, span, failed)
    mended = Mended(
        index, found.action, held.nodes[span], evicts, shrinks, None if held.gpus is None else held.gpus[span]
    )
    if not record.spec.borrow:
        pools.give_up(ledger, found.nodes.nodes)
    ledger.write("repaired", [with_nodes(ledger, record, held, gives_up, "moved")], mended)
    # One whole node for another in the same rack frees nothing for anybody else.
    spec = record.spec
    plain = found.action == "swap" and not spec.gpus_per_node and spec.slice_level == ledger.state.topology.rack_level
    ledger.stirred = ledger.stirred or not plain or record.degraded_until is not None or record.handover is not None
    give_up_if_taken(ledger, found.nodes.nodes)
    return mended


def _drop_slice(ledger: Ledger, record: Record, mended: Mended, failed: Bools) -> None:
    held = record.held
    assert held
    kept = held.only_slices(np.arange(len(held.sizes)) != mended.slice)
    gives_up = _survivors(held, held.ranks(mended.slice), failed)
    ledger.write("repaired", [with_nodes(ledger, record, kept, gives_up, "shrunk")], mended)
    ledger.stirred = True


def _conclude(ledger: Ledger, record: Record, degraded: bool) -> None:
    state = ledger.state
    if not degraded:
        if record.degraded_until is not None:
            ledger.write("recovered", [record._replace(degraded_until=None)])
    elif record.started_at is None:  # it has nothing to lose by starting afresh
        evict(ledger, record, "degraded")
    elif record.degraded_until is None:
        if record.moving:
            record = with_nodes(ledger, record, record.held, None, "degraded")
            ledger.stirred = True
        ledger.write("degraded", [record._replace(degraded_until=state.now + state.settings.timing.degraded_s)])
    else:
        ledger.damaged.add(record.id)
