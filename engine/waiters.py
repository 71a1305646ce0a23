"""The jobs that wait for room, as arrays: queued ones, and elastic ones that could grow.

Order is by priority, then queued before growing, then age. Thousands may wait while a release frees room for one,
so they are sifted together, against the count of slots of each size, before any is tried.
"""

import math

import numpy as np

from rackfit.cluster.arrays import Bools, Ints
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Record
from rackfit.cluster.room import PLANS, QUEUE, access_of, room_for
from rackfit.cluster.state import State
from rackfit.heuristics.ask import ask_of
from rackfit.heuristics.prices import over_quota
from rackfit.heuristics.refusal import can_fit

_RANK, _ORDER, _GROUP, _SHAPE, _SIZE, _SLICES, _VISIT_S, _HOPELESS = range(8)
_FOREVER = 2**62


def visit_s(spec: Spec) -> float:
    """For how long the job would be in the way on gathered room."""
    return 0.0 if spec.borrow else spec.duration_s if spec.preemptible else math.inf


class Waiters:
    def __init__(self, state: State) -> None:
        self._state = state
        self._table: Ints = np.zeros((8, 64), np.int64)  # indexed by column, then row
        self.ids: list[str] = []  # by row
        self.row_of: dict[str, int] = {}
        # A group sees the same room, with or without preempting. A shape also cuts it the same way.
        self._groups: dict[object, int] = {}
        self._group_specs: list[tuple[Spec, bool]] = []
        self._shapes: dict[object, int] = {}
        self._head: str | None = None  # "" if there is none; None if it must be found again

    def queued(self) -> int:
        """How many of them have no nodes at all."""
        return int(np.count_nonzero(self._table[_RANK, : len(self.ids)] % 2 == 0))

    def add(self, record: Record) -> None:
        spec, growing, row = record.spec, record.held is not None, len(self.ids)
        if row == self._table.shape[1]:
            self._table = np.concatenate((self._table, self._table), axis=1)
        if not row:
            self._groups, self._group_specs, self._shapes = {}, [], {}
        ask = ask_of(spec, spec.slice if growing else spec.min_nodes)
        tenant = spec.tenant if spec.tenant in self._state.settings.quota_gpus else ""
        access = access_of(self._state, spec, spec.gpu_type or "", 0)
        key = (access, spec.priority, spec.borrow, spec.may_preempt, tenant, growing)
        group = self._groups.setdefault(key, len(self._groups))
        if group == len(self._group_specs):
            self._group_specs.append((spec, growing))
        cut = (group, ask.size, ask.rest, ask.level, ask.within, ask.limit, spec.exclude)
        shape = -1 if growing else self._shapes.setdefault(cut, len(self._shapes))
        # Slices that may span racks are sifted as single nodes.
        size, slices = (ask.size, ask.slices) if ask.level == self._state.topology.rack_level else (1, ask.nodes)
        visit = _FOREVER if growing else int(min(visit_s(spec), _FOREVER))
        size = min(size, self._state.topology.widest + 1)
        self._table[:, row] = (-2 * spec.priority + growing, record.order, group, shape, size, slices, visit, growing)
        self.row_of[record.id] = row
        self.ids.append(record.id)
        if not growing and (not self._head or self._key(row) < self._key(self.row_of[self._head])):
            self._head = None

    def _key(self, row: int) -> list[int]:
        return [int(self._table[_RANK, row]), int(self._table[_ORDER, row])]

    def remove(self, job_id: str) -> None:
        """The last row takes its place."""
        row, last = self.row_of.pop(job_id), self.ids.pop()
        if last != job_id:
            self._table[:, row] = self._table[:, len(self.ids)]
            self.ids[row], self.row_of[last] = last, row
        if job_id == self._head:
            self._head = None

    def health_changed(self, better: bool) -> None:
        self._head = None
        if better:
            self._table[_HOPELESS] = self._table[_RANK] & 1

    def first(self, among: Bools) -> int | None:
        rank = np.where(among, self._table[_RANK, : len(among)], _FOREVER)
        if not len(rank) or (best := rank.min()) == _FOREVER:
            return None
        tied = (rank == best).nonzero()[0]
        return int(tied[self._table[_ORDER].take(tied).argmin()])

    def head(self) -> Record | None:
        """The first queued job that would fit if the others ended. One that would not holds up nobody."""
        while self._head is None:
            table = self._table[:, : len(self.ids)]
            row = self.first(table[_HOPELESS] == 0)
            if row is None:
                self._head = ""
            elif can_fit(self._state, self._state.jobs[self.ids[row]].spec, outlook="idle"):
                self._head = self.ids[row]
            else:
                table[_HOPELESS, self.no_easier_than(row)] = 1
        return self._state.jobs[self._head] if self._head else None

    def ahead_of(self, job_id: str) -> int:
        (rank, order), table = self._key(self.row_of[job_id]), self._table[:, : len(self.ids)]
        ahead = (table[_RANK] < rank) | ((table[_RANK] == rank) & (table[_ORDER] < order))
        return int(np.count_nonzero(ahead & (table[_RANK] & 1 == 0)))

    def no_easier_than(self, row: int, *, as_guest: bool = False) -> Bools:
        """The rows that can't fit if this one can't."""
        table = self._table[:, : len(self.ids)]
        shape = table[_SHAPE, row]
        harder: Bools = (table[_SHAPE] == shape) & (table[_SLICES] >= table[_SLICES, row]) & (shape >= 0)
        if as_guest:
            harder &= table[_VISIT_S] >= table[_VISIT_S, row]
        harder[row] = True
        return harder

    def hopeful(self) -> Bools:
        """By row: false where the job can't start or grow now, even by preempting."""
        state, table = self._state, self._table[:, : len(self.ids)]
        stride = state.topology.widest + 2
        live = np.bincount(table[_GROUP], minlength=len(self._group_specs)).nonzero()[0].tolist()
        lowest = state.columns().rank.min()
        over = over_quota(state).keys()
        cell = table[_GROUP] * stride + table[_SIZE]

        def enough_slots(heeds: int) -> Bools:
            slots = np.zeros((len(self._group_specs), stride), np.intp)
            for group in live:
                spec, growing = self._group_specs[group]
                reclaims = not growing and spec.tenant in state.settings.quota_gpus and bool(over - {spec.tenant})
                preempts = not growing and (spec.clout > lowest or state.occupancy.leaving_nodes > 0)
                outlook = math.inf if reclaims else spec.clout if preempts else None
                for gpu_type in state.topology.gpu_types:
                    if spec.gpu_type in (None, gpu_type):
                        access = access_of(state, spec, gpu_type, heeds)._replace(outlook=outlook, reclaims=reclaims)
                        # A growing job may have racks to itself, so it is sifted as if it could share.
                        room = room_for(state, access._replace(exclusive=False) if growing else access)
                        by_size = _FOREVER if growing and spec.exclusive else room.slots_by_size()
                        np.maximum(slots[group], by_size, out=slots[group])
            enough: Bools = slots.ravel().take(cell) >= table[_SLICES]
            return enough

        hopeful = enough_slots(PLANS)
        gathering = state.gathering
        if gathering and gathering.job in self.row_of:
            head = self.row_of[gathering.job]
            if hopeful.any() and not state.settings.quota_gpus:
                may_enter = table[_VISIT_S] <= max(gathering.until - state.now, 0)
                may_enter |= table[_RANK] < table[_RANK, head]
                may_enter[head] = True
                hopeful &= may_enter | enough_slots(QUEUE)
        if (first := self.head()) and state.columns().guest.any():
            hopeful[self.row_of[first.id]] = True
        return hopeful
