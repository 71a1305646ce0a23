"""Jobs that wait for room, in the order of their turns. The queue is one such list, and the degraded jobs another.

A job on the list is either due to be tried, or asleep because it did not fit. heuristics/kernel/waking.py works out
which sleepers the latest changes could have helped.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache
from typing import Generic, TypeVar

import numpy as np
from pyroaring import BitMap

from rackfit.cluster import filters
from rackfit.cluster.arrays import Int32s, Int64s, extended
from rackfit.cluster.job import PodNeeds
from rackfit.cluster.kernel.rows import new_table, with_room_for, write_row
from rackfit.cluster.kernel.tables import NO_JOB
from rackfit.cluster.racks import Labels
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.engine.sharing.budgets import Budgets
from rackfit.heuristics.kernel import waking
from rackfit.heuristics.kernel.waking import ALL_RACKS, NO_FILTER, RACK_BITS, SORTS_OF_RIGHTS, Turn, Unreserved, Waiter
from rackfit.heuristics.victims import Shortfall

Key = tuple[float, ...]  # the lower goes first. It ends with the job's `order`, so no two are equal.
K = TypeVar("K", bound=Hashable)

_NOT_KNOWN: Int64s = np.empty(0, np.int64)
_NONE_RESERVED = Unreserved(*filters.NO_FILTER, *filters.NO_FILTER)


class _Numbering(Generic[K]):
    """Small numbers, from 1, for the values that are in use."""

    def __init__(self) -> None:
        self.number_of: dict[K, int] = {}
        self.uses: Counter[K] = Counter()
        self.end = 1
        self._unused: list[int] = []

    def add(self, value: K) -> int:
        self.uses[value] += 1
        if value not in self.number_of:
            self.number_of[value] = self._unused.pop() if self._unused else self.end
            self.end = max(self.end, self.number_of[value] + 1)
        return self.number_of[value]

    def remove(self, value: K) -> None:
        self.uses[value] -= 1
        if not self.uses[value]:
            del self.uses[value]
            self._unused.append(self.number_of.pop(value))


def allows_any(state: State, pod: PodNeeds, nodes: BitMap) -> bool:
    """Whether its selector and `exclude` leave any of the nodes."""
    left = state.labels().matching(pod.selector, nodes)
    if len(left) > len(pod.exclude) or not left:
        return bool(left)
    return not pod.exclude.issuperset(map(state.topology.names.__getitem__, left))


def as_bitmap(nodes: Int64s) -> BitMap:
    return BitMap(nodes.tolist())


class Waitlist:
    def __init__(self, state: State, budgets: Budgets) -> None:
        self._state, self._budgets = state, budgets
        self.keys: list[Key] = []  # in order
        self.key_of: dict[str, Key] = {}
        self.alike_of: dict[str, Hashable] = {}
        self._pod_of: dict[str, PodNeeds] = {}  # of those that have a filter
        self._order: Int32s = np.zeros(64, np.int32)  # job numbers; it goes with `keys`
        self.waiters = new_table(Waiter, 64)
        self.alikes, self._filters = _Numbering[Hashable](), _Numbering[PodNeeds]()
        self._in_vain = np.zeros((64, SORTS_OF_RIGHTS), np.int32)
        self._improved_at, self._owners_noted_at = np.zeros(1, np.int64), -1
        self._hits, self._hits_at = _NOT_KNOWN, -1

    def __len__(self) -> int:
        return len(self.keys)

    def __contains__(self, job_id: str) -> bool:
        return job_id in self.key_of

    def add(self, record: Record, key: Key, alike: Hashable, waiter: Waiter) -> None:
        """It starts as due. Jobs with equal `alike` may differ only as Waiter.alike says."""
        number, index, count = self._state.number_of[record.id], bisect_left(self.keys, key), len(self.keys)
        waiter.alike, waiter.filter = self.alikes.add(alike), NO_FILTER
        if record.spec.selector or record.spec.exclude:
            self._pod_of[record.id] = pod = record.spec.pod
            waiter.filter, self._hits_at = self._filters.add(pod), -1
        self.waiters = with_room_for(self.waiters, number + 1)
        write_row(self.waiters, number, waiter)
        if count + 1 >= len(self._order):
            self._order = extended(self._order, 2 * count)
            self._in_vain = np.zeros((2 * count, SORTS_OF_RIGHTS), np.int32)
        self._order[index + 1 : count + 1] = self._order[index:count]
        self._order[index] = number
        self.keys.insert(index, key)
        self.key_of[record.id], self.alike_of[record.id] = key, alike

    def remove(self, job_id: str) -> None:
        index, count = bisect_left(self.keys, self.key_of.pop(job_id)), len(self.keys)
        self._order[index : count - 1] = self._order[index + 1 : count]
        del self.keys[index]
        self.alikes.remove(self.alike_of.pop(job_id))
        if job_id in self._pod_of:
            self._filters.remove(self._pod_of.pop(job_id))

    def reorder(self, key_of: dict[str, Key]) -> None:
        """Give all other keys. Each stays due or asleep."""
        ids = sorted(key_of, key=key_of.__getitem__)
        self.keys, self.key_of = list(map(key_of.__getitem__, ids)), key_of
        self._order[: len(ids)] = list(map(self._state.number_of.__getitem__, ids))

    def set_share_ranks(self, ranks: list[float]) -> None:
        """In the order of the list."""
        self.waiters["share_rank"][self._order[: len(ranks)]] = ranks

    def uncapped(self, start: Key) -> Iterator[Record]:
        """From a key on: the jobs that have no nodes, and whose tenants may have the GPUs for them."""
        index, end = bisect_left(self.keys, start) - 1, len(self.keys)
        while index + 1 < end and (index := waking.next_uncapped(self._tables(), index + 1, end)) < end:
            yield self.record_at(index)

    def record_at(self, index: int) -> Record:
        return self._state.record(self._order.item(index))

    def wake(self, job_id: str) -> None:
        number = self._state.number_of[job_id]
        self.waiters["short"][number], self.waiters["seen_at"][number] = 0, -1

    def seen_at(self, job_id: str) -> int:
        """For a job that is due: the time up to which nothing that happened in a rack could help it."""
        return int(self.waiters["seen_at"][self._state.number_of[job_id]])

    def next_due(self, turn: Turn, after: Key = (), before: Key | None = None) -> Record | None:
        """The first job that is due, between two keys."""
        fleet, index = self._state.fleet, bisect_right(self.keys, after)
        end = len(self.keys) if before is None else bisect_left(self.keys, before)
        if self._filters.number_of and self._hits_at != fleet.totals["helpful_at"].item():
            self._hits = _NOT_KNOWN
        if self._budgets.owners and self._owners_noted_at != self._state.clock:
            if self._budgets.owners >= len(self._improved_at):
                self._improved_at = extended(self._improved_at, 2 * self._budgets.owners)
            waking.note_owners(fleet, self._improved_at, self._owners_noted_at)
            self._owners_noted_at = self._state.clock
        while index < end:
            index, is_settled = waking.next_due(fleet, self._tables(), self._unreserved(), turn, index, end)
            if is_settled:
                break
            self._find_hits()
        return self.record_at(index) if index < end else None

    def note_failure(
        self,
        job_id: str,
        shortfall: Shortfall,
        head: int = NO_JOB,
        *,
        for_alike: bool = False,
        for_any_tenant: bool = False,
    ) -> None:
        """Put the job to sleep; and with `for_alike`, those behind it that are no easier to fit."""
        index = bisect_left(self.keys, self.key_of[job_id])
        end = len(self.keys) if for_alike and self.alikes.uses[self.alike_of[job_id]] > 1 else index + 1
        waking.note_failure(self._state.fleet, self._tables(), index, end, head, for_any_tenant, *shortfall)

    def _tables(self) -> waking.WaitTables:
        in_vain = self._in_vain[: self.alikes.end]
        return waking.WaitTables(self.waiters, self._order, self._hits, in_vain, self._improved_at, self._budgets.table)

    def _unreserved(self) -> Unreserved:
        state, calendar = self._state, self._state.calendar
        if not calendar.bookings:
            return _NONE_RESERVED
        now, always = calendar.begun(state.now), len(calendar.bookings)
        return Unreserved(*filters.unbooked(state, now), *filters.unbooked(state, always))

    def _find_hits(self) -> None:
        state = self._state
        nodes = as_bitmap(state.topology.nodes_in(state.improved_racks()))
        self._hits, self._hits_at = np.full(self._filters.end, ALL_RACKS), state.fleet.totals["helpful_at"].item()

        @cache
        def racks_matching(selector: Labels) -> int:
            matching = np.frombuffer(state.labels().matching(selector, nodes).to_array(), np.int32)
            return int(np.bitwise_or.reduce(np.int64(1) << state.topology.rack_of[matching] % RACK_BITS))

        for pod, number in self._filters.number_of.items():
            if not allows_any(state, pod, nodes):
                self._hits[number] = 0
            elif pod.selector:
                self._hits[number] = racks_matching(pod.selector)
