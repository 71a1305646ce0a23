"""Checks on an engine's own indexes. They reach into it, as nothing outside the tests may."""

import numpy as np

from rackfit.cluster.state import State
from rackfit.engine import Engine
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.kernel.bounds import catch_up_on_bounds


def check_indexes(engine):
    """They are what an engine that started from this state would have."""
    kept = engine._ledger
    state, fresh = kept.state, Ledger(State(engine.snapshot()), kept.policy)
    for name in ("queue", "degraded"):
        ours, theirs = getattr(kept, name).list, getattr(fresh, name).list
        assert (ours.key_of, ours.keys) == (theirs.key_of, theirs.keys)
        assert [ours.record_at(i).id for i in range(len(ours))] == sorted(ours.key_of, key=ours.key_of.get)
        assert ours.alikes.uses.total() == len(ours)
    assert (kept.queue.queued, kept.queue.head()) == (fresh.queue.queued, fresh.queue.head())
    assert (kept.promises.blockers, kept.promises.waiters) == (fresh.promises.blockers, fresh.promises.waiters)
    assert (kept.backfilled, kept.moving, kept.damaged) == (fresh.backfilled, fresh.moving, set())
    assert set(kept.job_timers) >= set(fresh.job_timers) and set(kept.node_timers) >= set(fresh.node_timers)
    assert kept.agenda.notice_at == fresh.agenda.notice_at
    assert (kept.quotas.in_excess, +kept.quotas.share_ranks) == (fresh.quotas.in_excess, +fresh.quotas.share_ranks)
    for job_id in state.jobs:
        ours, theirs = (one.fleet.standings[one.number_of[job_id]] for one in (state, fresh.state))
        for field in ("unguaranteed", "has_excess", "excess_from_slice", "share_rank"):
            assert ours[field] == theirs[field], f"the {field} of {job_id}"

    catch_up_on_bounds(fresh.state.fleet, state.now, len(state.topology.racks))
    known, made = state.fleet.has_bounds, fresh.state.fleet
    assert np.array_equal(state.fleet.least_priority[..., known], made.least_priority[..., known])
    assert (state.fleet.least_loss[..., known] <= made.least_loss[..., known]).all(), "losses only grow with time"


def check_no_wakeup_is_missed(engine):
    """A new engine tries every waiting job afresh, and finds nothing to do."""
    fresh, events = Engine(engine.snapshot()), []
    fresh.subscribe(events.append)
    fresh.release_batch([])  # as after any command
    assert [(event.kind, event.job and event.job.id, event.detail) for event in events] == []
