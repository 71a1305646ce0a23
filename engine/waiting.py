"""The two lists of waiting jobs, and what each job on them asks for."""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.closures import terms_of_entry
from rackfit.cluster.holds import FOR_PLAN, FOR_STANDBY
from rackfit.cluster.job import PodNeeds, Spec
from rackfit.cluster.kernel.capacity import ANY_TYPE, NO_QUOTA, OVER_QUOTA, UNGUARANTEED
from rackfit.cluster.kernel.summaries import recount_nodes
from rackfit.cluster.kernel.tables import NO_JOB
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.engine.sharing.charges import gpus_of_next_slice
from rackfit.engine.sharing.quotas import Quotas
from rackfit.engine.waitlist import Key, Waitlist, allows_any, as_bitmap
from rackfit.heuristics.demand import fits_if_all_ended
from rackfit.heuristics.extend import any_node
from rackfit.heuristics.kernel.budgets import NO_BUDGET
from rackfit.heuristics.kernel.waking import (
    OUT_OF_ALL,
    OUT_OF_BEGUN,
    OUT_OF_NONE,
    Turn,
    Waiter,
    wake_those_in_improved_racks,
)
from rackfit.heuristics.policy import QueueOrder
from rackfit.heuristics.repair import failed_ranks, may_change_home, rights_in_repair
from rackfit.heuristics.roles.outline import Outline, outline_of, outline_of_growth

_RANK = -3  # where a key of the queue has the rank of the job's tenant


def stay_s(spec: Spec) -> float:
    """For how long the job would be in the way on gathered room."""
    return 0.0 if spec.borrow else spec.duration_s if spec.preemptible else math.inf


class _Alike(NamedTuple):
    """Two waiters that agree in this see the same room, and cut it the same way."""

    constraints: Hashable
    terms_of_entry: Hashable
    pod: PodNeeds
    size: int
    remainder: int
    running: bool
    shared_gpus: int
    only: str  # the id of a job that takes its nodes back, and so is like no other


def _asking(state: State, record: Record, nodes: int, size: int, shared_gpus: int) -> tuple[_Alike, Waiter]:
    """For `nodes` in slices of `size`, on ordinary room and with the rights of a queued job."""
    spec, topology, running = record.spec, state.topology, record.held is not None
    anchor = any_node(record.held)
    only = record.evicted_from and record.id
    alike = _Alike(spec.constraints, terms_of_entry(spec), spec.pod, size, nodes % size, running, shared_gpus, only)
    return alike, Waiter(
        seen_at=-1,
        vain_since=0,
        short=0,
        piece=size,
        quota=NO_QUOTA,
        blocked_by_quota=False,
        priority=spec.priority,
        preempts_below=spec.preempts_below + 0.5 * bool(record.evicted_from),
        share_rank=math.inf,
        stay_s=math.inf if running else stay_s(spec),
        gpus=0,
        account=NO_BUDGET,
        limit=NO_BUDGET,
        alike=0,
        filter=0,
        slices=nodes // size,
        size=size,
        remainder=nodes % size,
        nodes_to_rehouse=0,
        anchor=anchor if spec.within >= 0 else LOST,
        gpu_type=ANY_TYPE if running or spec.gpu_type is None else topology.type_codes.get(spec.gpu_type, ANY_TYPE),
        spares=0 if spec.borrow or spec.reservation else state.settings.spares.per_rack,
        within=spec.within,
        shared_gpus=shared_gpus,
        holds=FOR_PLAN if spec.borrow else FOR_PLAN | FOR_STANDBY,
        kept_out_of=OUT_OF_NONE if spec.reservation else OUT_OF_BEGUN if spec.preemptible or running else OUT_OF_ALL,
        exclusive=spec.exclusive,
        spans_racks=spec.slice_level < topology.rack_level,
        has_roles=False,
        running=running,
        preempts=True,
        borrowers_only=not spec.may_preempt,
        repairing=False,
        must_be_within_quota=False,
    )


def _asking_in_outline(state: State, record: Record, outline: Outline | None) -> tuple[_Alike, Waiter]:
    """For a job with roles. Without an outline, anything may help it."""
    slices, size, shared_gpus = (outline.slices, outline.size, outline.shared_gpus) if outline else (0, 1, 0)
    alike, waiter = _asking(state, record, slices * size, size, shared_gpus)
    waiter.has_roles, waiter.spans_racks, waiter.gpu_type = True, False, ANY_TYPE
    return alike, waiter


def _asking_to_start(state: State, record: Record) -> tuple[_Alike, Waiter]:
    spec = record.spec
    if spec.roles:
        return _asking_in_outline(state, record, outline_of(state.topology, spec))
    return _asking(state, record, spec.min_nodes, min(spec.slice, spec.min_nodes), spec.gpus_per_node)


def _asking_to_grow(state: State, record: Record, held: Allocation) -> tuple[_Alike, Waiter]:
    spec = record.spec
    if held.roles is None:
        return _asking(state, record, spec.slice, spec.slice, spec.gpus_per_node)
    lacking = [role for role, pods in zip(spec.roles, np.bincount(held.roles), strict=True) if pods < role.pods]
    return _asking_in_outline(state, record, outline_of_growth(state.topology, lacking))


class Queue:
    """The jobs that have no nodes, and the elastic ones that could grow."""

    def __init__(self, state: State, order: QueueOrder, quotas: Quotas) -> None:
        self._state, self._order, self._quotas = state, order, quotas
        self.list = Waitlist(state, quotas.budgets)
        self._may_be_capped: set[str] = set()  # queued jobs, for which it depends on their tenants' use
        self._caps_seen_at = -1  # a count of `Quotas.changes`
        self._could_fit = ""  # a job that is known to
        self._growing: list[Key] = []  # in order
        self._head: Record | None = None
        self._head_from: Key | None = ()  # the head must be looked for, and is not before this. None: it is known.
        self._too_many_slices: dict[Hashable, int] = {}  # so many would not fit even if all other jobs ended
        self._last_head, self._head_was_over = NO_JOB, False

    @property
    def queued(self) -> int:
        """How many have no nodes at all."""
        return len(self.list) - len(self._growing)

    def growing(self) -> list[Record]:
        """In order."""
        return [self.list.record_at(bisect_left(self.list.keys, key)) for key in self._growing]

    def add(self, record: Record) -> None:
        key, terms = self._key_of(record), self._quotas.terms_of(record.spec)
        if record.held:
            alike, waiter = _asking_to_grow(self._state, record, record.held)
            waiter.preempts = False
            insort(self._growing, key)
        else:
            alike, waiter = _asking_to_start(self._state, record)
            if not self._head or key < self.list.key_of[self._head.id]:
                self._look_for_head(key)
        waiter.share_rank = key[_RANK] if self._state.settings.half_life_s else math.inf
        if terms.account or terms.limit:
            held, spec = record.held, record.spec
            waiter.gpus = gpus_of_next_slice(self._state, spec, held) if held else terms.least_gpus
            waiter.account = terms.account.row if terms.account and not spec.borrow else NO_BUDGET
            waiter.limit = terms.limit.row if terms.limit and waiter.gpus else NO_BUDGET
            waiter.must_be_within_quota = terms.must_be_within_quota and waiter.gpus > 0
            if not held and (waiter.limit or waiter.must_be_within_quota):
                self._may_be_capped.add(record.id)
        self.list.add(record, key, alike, waiter)

    def _key_of(self, record: Record) -> Key:
        rank = self._quotas.share_ranks[record.spec.tenant]
        return *self._order(record), rank, bool(record.held), record.order

    def shares_changed(self) -> None:
        ranks, jobs = self._quotas.share_ranks, self._state.jobs
        growing = set(self._growing)
        old = self.list.key_of
        new = {
            job_id: (*key[:_RANK], ranks[jobs[job_id].spec.tenant], *key[_RANK + 1 :]) for job_id, key in old.items()
        }
        self._growing = sorted(new[job_id] for job_id, key in old.items() if key in growing) if growing else []
        self.list.reorder(new)
        if self._state.settings.half_life_s:
            self.list.set_share_ranks([key[_RANK] for key in self.list.keys])
        if self._state.gathering:  # others may now come before the head
            recount_nodes(self._state.fleet, self._state.gathering.nodes, True)
        self._look_for_head(())

    def remove(self, job_id: str) -> None:
        key, alike = self.list.key_of[job_id], self.list.alike_of[job_id]
        assert isinstance(alike, _Alike)
        if alike.running:
            del self._growing[bisect_left(self._growing, key)]
        elif self._head and self._head.id == job_id:
            self._look_for_head(key)
        self.list.remove(job_id)
        self._may_be_capped.discard(job_id)
        if self._could_fit == job_id:
            self._could_fit = ""
        if alike not in self.list.alikes.uses:
            self._too_many_slices.pop(alike, None)

    def reconsider(self, record: Record) -> None:
        """Forget all that is known of what it could get."""
        self._too_many_slices.pop(self.list.alike_of[record.id], None)
        self.remove(record.id)
        self.add(record)

    def ahead_of(self, job_id: str) -> int:
        """How many queued jobs come before it."""
        key = self.list.key_of[job_id]
        return bisect_left(self.list.keys, key) - bisect_left(self._growing, key)

    def _look_for_head(self, start: Key) -> None:
        self._head, self._head_from = None, start if self._head_from is None else min(start, self._head_from)

    def nodes_changed(self, gained: Int64s) -> None:
        """What an empty cluster could hold has changed. `gained` are the nodes that may be of more use than before."""
        self._could_fit = ""
        if self._head:
            self._look_for_head(self.list.key_of[self._head.id])
        if self._too_many_slices and len(gained):
            nodes = as_bitmap(gained)
            for alike in list(self._too_many_slices):
                if isinstance(alike, _Alike) and allows_any(self._state, alike.pod, nodes):
                    del self._too_many_slices[alike]
                    self._look_for_head(())

    def count_gpus_again(self) -> None:
        """What a job would add to its tenant's use depends on the sizes of nodes, and so does an outline."""
        state = self._state
        for record in list(map(self.list.record_at, range(len(self.list)))):
            if record.spec.roles or record.spec.tenant in state.settings.tenants:
                self.reconsider(record)

    def head(self) -> Record | None:
        """The first queued job that would fit if all others ended, and whose tenant may have the GPUs."""
        if self._may_be_capped and self._caps_seen_at != self._quotas.changes:
            self._caps_seen_at = self._quotas.changes
            self._look_for_head(())
        if self._head_from is not None:
            records = self.list.uncapped(self._head_from)
            self._head, self._head_from = next(filter(self._could_start, records), None), None
        return self._head

    def _could_start(self, record: Record) -> bool:
        alike = self.list.alike_of[record.id]
        assert isinstance(alike, _Alike)
        slices = record.spec.min_nodes // alike.size
        if slices >= self._too_many_slices.get(alike, math.inf):
            return False
        if record.id == self._could_fit or fits_if_all_ended(self._state, record.spec):
            self._could_fit = record.id
            return True
        self._too_many_slices[alike] = slices
        return False

    def turn(self, any_backfilled: bool) -> Turn:
        """How the queue stands now. It also wakes those to whom a change at its head gives further rights."""
        state, head = self._state, self.head()
        number = state.number_of[head.id] if head else NO_JOB
        is_over = bool(head and state.gathering and self.is_over_quota(head))
        if head and any_backfilled and number != self._last_head:
            self.list.wake(head.id)
        if state.gathering and is_over and not self._head_was_over:
            recount_nodes(state.fleet, state.gathering.nodes, True)
        self._last_head, self._head_was_over = number, is_over
        window_s = max(state.gathering.until - state.now, 0.0) if state.gathering else 0.0
        return Turn(state.now, number, state.gathering is not None, window_s, is_over)

    def is_over_quota(self, record: Record) -> bool:
        return self._quotas.standing_of(record) in (UNGUARANTEED, OVER_QUOTA)


def repair_order(record: Record) -> Key:
    """Higher priorities first, and among equals those that are degraded already."""
    return -record.spec.priority, record.degraded_until is None, record.order


class Degraded:
    """The jobs that have a slice with no remedy."""

    def __init__(self, state: State, quotas: Quotas) -> None:
        self._state, self._quotas = state, quotas
        self.list = Waitlist(state, quotas.budgets)
        self._own_racks_seen_at = -1

    def add(self, record: Record) -> None:
        """It sleeps until one of its own racks improves, or there may be room for a damaged slice or for all of it."""
        state, held = self._state, record.held
        assert held
        if record.spec.roles:
            self.list.add(
                record, repair_order(record), *self._with_rights(record, *_asking_in_outline(state, record, None))
            )
            return
        size, may_move_whole = min(held.sizes), may_change_home(record)
        has_a_choice = size < max(held.sizes) and not may_move_whole
        if has_a_choice and (damaged := held.slice_of()[failed_ranks(state, record)].tolist()):
            size = min(held.sizes[index] for index in damaged)
        alike, waiter = self._with_rights(record, *_asking(state, record, size, size, record.spec.gpus_per_node))
        waiter.nodes_to_rehouse = len(held.nodes) if may_move_whole else 0
        if len(held.sizes) == 1 or held.has_lost:  # then the slice may be free to go to another domain
            waiter.anchor = LOST
        if waiter.spans_racks:  # then a spare in another rack can stand in
            waiter.spares = 0
        self.list.add(record, repair_order(record), alike, waiter)

    def _with_rights(self, record: Record, alike: _Alike, waiter: Waiter) -> tuple[_Alike, Waiter]:
        rights = rights_in_repair(self._state, record)
        waiter.preempts_below, waiter.repairing, waiter.holds = rights.preempts_below, rights.repairing, 0
        if rights.quota != NO_QUOTA and (account := self._quotas.terms_of(record.spec).account):
            waiter.account = account.row
        return alike, waiter

    def next_due(self, after: Key = (), before: Key | None = None) -> Record | None:
        if not self.list:
            return None
        state = self._state
        wake_those_in_improved_racks(state.fleet, self.list.waiters, self._own_racks_seen_at)
        self._own_racks_seen_at = state.clock
        return self.list.next_due(Turn(state.now, NO_JOB, False, 0.0, False), after, before)
