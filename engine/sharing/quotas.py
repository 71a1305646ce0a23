"""How each job stands with its tenant, kept up to date as records change. It all follows from the state.

A job is *guaranteed* if its tenant has no quota, or if the lines of budgets.py cover its least size. Those lines have
the waiting jobs too, so no start or eviction changes who is guaranteed. That is why evictions end: see docs/sharing.md.

A job is *in excess* if it is unguaranteed, and also lies beyond its tenant's quota among the jobs that have nodes.
Only that may be taken back. For an elastic job it may be just its last slices.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import NO_QUOTA, OVER_QUOTA, UNGUARANTEED, WITHIN_QUOTA
from rackfit.cluster.kernel.claims import write_standings
from rackfit.cluster.kernel.rows import table_of
from rackfit.cluster.kernel.tables import NO_JOB, WHOLE_JOB, Standing
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.tenants import Tenants
from rackfit.cluster.topology import Topology
from rackfit.engine.sharing import charges, fair_share
from rackfit.engine.sharing.budgets import Account, Budget, Budgets, ceiling, headroom
from rackfit.engine.sharing.line import BORROWER, EXTRA_SLICES, ORDINARY, UNPREEMPTIBLE, Key
from rackfit.heuristics.demand import could_ever_fit

_MOST_REMEMBERED = 4096


class Terms(NamedTuple):
    """What a Spec is held to, whether or not the job runs."""

    account: Account | None
    limit: Budget | None
    least_gpus: int
    extra_gpus: int
    must_be_within_quota: bool  # as it can't be preempted

    def headroom(self) -> float:
        """How many more GPUs it may take now."""
        own = self.account if self.must_be_within_quota else None
        return min(headroom(self.limit), own.gpus - own.used_gpus if own else math.inf)

    def ceiling(self) -> float:
        """The same, if no other job ran."""
        return min(ceiling(self.limit), self.account.gpus if self.must_be_within_quota and self.account else math.inf)


NO_TERMS = Terms(None, None, 0, 0, False)


class _Entries(NamedTuple):
    """One job's, in GPUs."""

    record: Record
    terms: Terms
    keys: tuple[Key, Key]  # of its least size, and of its extra slices
    asked: dict[Key, int]  # in the line of `terms.account`
    charged_to: Account | None  # for a job that names no GPU type, this depends on where it runs
    held: dict[Key, int]  # in the line of the running there


class Quotas:
    def __init__(self, state: State) -> None:
        self._state, self.budgets = state, Budgets(state.settings.tenants)
        self._tenants = state.settings.tenants
        self.share_ranks = fair_share.ranks(self._tenants, state.decayed_gpu_s) if state.decayed_gpu_s else Counter()
        self._entries: dict[str, _Entries] = {}  # of the jobs that a quota, a limit or fair shares bear on
        self._elastic: set[str] = set()  # those of them that have extra slices
        self.in_excess: set[str] = set()
        self._jobs_in_excess = Counter[int]()  # by owner
        self.changes = 0  # of budgets or their use, so far
        self._some_may_gain = False  # rights, by the change under way. Most starts only use rights up.
        self._terms: dict[Hashable, Terms] = {}
        self._could_fit: dict[Hashable, tuple[Spec, bool]] = {}  # for all that wait, and perhaps others
        # The state may have rows that were written under other settings. A row with no number differs from any.
        table = state.fleet.standings
        numbers = (table["owner"] | table["share_rank"]).nonzero()[0].tolist()
        self._written = {state.record(number).id: Standing(NO_JOB) for number in numbers}
        self._write_standings(self._enter(state.jobs.values() if self.matter else (), ()).union(self._written))

    @property
    def matter(self) -> bool:
        return bool(self._tenants or self._state.settings.half_life_s)

    # Reading

    def terms_of(self, spec: Spec) -> Terms:
        if spec.tenant not in self._tenants:
            return NO_TERMS
        key = (spec.constraints, spec.tenant, spec.nodes, spec.min_nodes, spec.preemptible)
        if not (terms := self._terms.get(key)):
            account = self.budgets.account_of(spec.tenant, charges.asked_type(self._state.topology, spec))
            limit, (least, extra) = self.budgets.limit_of(spec.tenant), charges.asked_gpus(self._state, spec)
            if len(self._terms) >= _MOST_REMEMBERED + len(self._entries):
                self._terms.clear()
            terms = self._terms[key] = Terms(account, limit, least, extra, bool(account) and not spec.preemptible)
        return terms

    def standing_of(self, record: Record) -> int:
        """As in an Outlook, for a job that is about to start. A new one must be `lined_up`."""
        terms = self.terms_of(record.spec)
        if not (account := terms.account) or record.spec.borrow:
            return NO_QUOTA
        entries = self._entries.get(record.id)
        if _is_unguaranteed(entries) if entries else account.unguaranteed(_keys_of(record)[0]):
            return UNGUARANTEED
        return WITHIN_QUOTA if account.has_room_for(terms.least_gpus) else OVER_QUOTA

    def has_most_rights(self, spec: Spec) -> bool:
        """Whether, if it is within its quota, it may take all that an equal of any other tenant may."""
        account = self.terms_of(spec).account
        may_share_a_quota = self._elastic and self._state.settings.half_life_s  # with a tenant whose slices yield
        return bool(account and not self._jobs_in_excess[account.owner] and not may_share_a_quota)

    @contextmanager
    def lined_up(self, record: Record) -> Iterator[None]:
        """Let a job that is not known yet claim its guarantee for a while. Those who had the use of it lose it."""
        terms = self.terms_of(record.spec)
        if not terms.account or record.spec.borrow or record.id in self._entries:
            yield
            return
        asked = dict(zip(_keys_of(record), (terms.least_gpus, terms.extra_gpus), strict=True))
        self._write_standings({key[-1] for key in terms.account.line_up(asked)} - {record.id})
        try:
            yield
        finally:
            self._write_standings({key[-1] for key in terms.account.line_up(_removing(asked))} - {record.id})

    # Writing

    def update(self, records: Iterable[Record], ended: Iterable[Record] = ()) -> None:
        """Just after the state has."""
        if changed := self._enter(records, ended):
            self._write_standings(changed)
            self._note_change()

    def _note_change(self) -> None:
        self.changes += 1
        self._state.note_change_of_rights(self._some_may_gain)
        self._some_may_gain = False

    def nodes_changed(self, before: Topology, in_racks: Iterable[Record]) -> bool:
        """Look again at the jobs in the racks that changed, and at which of the waiting ones could ever fit.

        Returns whether the terms of any job may have changed.
        """
        state, known = self._state, self._could_fit
        self._could_fit = {key: (spec, could_ever_fit(state, spec)) for key, (spec, _) in known.items()}
        is_resized = charges.sizes_of(before) != charges.sizes_of(state.topology)
        if not is_resized and not state.topology.even_gpus:  # a selector may now leave nodes of other sizes
            selecting = {id(one.record.spec): one for one in self._entries.values() if one.record.spec.selector}
            is_resized = any(
                charges.asked_gpus(state, one.record.spec) != (one.terms.least_gpus, one.terms.extra_gpus)
                for one in selecting.values()
            )
        self._terms.clear()
        ids = self._entries if is_resized or self._could_fit != known else [record.id for record in in_racks]
        self.update([state.jobs[job_id] for job_id in ids])
        return is_resized

    def resize(self, tenants: Tenants, names: list[str]) -> None:
        """For a tree of the same shape, in which the named tenants have other figures."""
        self._tenants, changed = tenants, set[str]()
        for account in list(self.budgets.resize(tenants, names)):
            changed.update(key[-1] for key in (*account.line_up({}), *account.running.update({}, account.gpus)))
        self._write_standings(changed)
        self._some_may_gain = True
        self._note_change()

    def rank_again(self) -> bool:
        """After usage has aged, or weights have changed. Returns whether any tenant's rank has."""
        before, self.share_ranks = self.share_ranks, fair_share.ranks(self._tenants, self._state.decayed_gpu_s)
        if self.share_ranks == before:
            return False
        # Whoever has overtaken these jobs' tenants must be woken, so their rows count as changed in any case.
        self._write_standings(self._elastic, even_if_same=True)
        return True

    def _enter(self, records: Iterable[Record], ended: Iterable[Record]) -> set[str]:
        """Returns the jobs whose standing may have changed."""
        asked: dict[Account, dict[Key, int]] = defaultdict(dict)
        held: dict[Account, dict[Key, int]] = defaultdict(dict)
        changed = set()
        for record, new in (*((one, None) for one in ended), *((one, self._entries_of(one)) for one in records)):
            old = self._entries.pop(record.id, None)
            self._some_may_gain |= bool(old and old.held)
            for entries, sign in ((old, -1), (new, 1)):
                if entries:
                    changed.add(record.id)
                    if entries.terms.account:
                        asked[entries.terms.account].update(entries.asked if sign > 0 else _removing(entries.asked))
                    if entries.charged_to:
                        held[entries.charged_to].update(entries.held if sign > 0 else _removing(entries.held))
                    if gpus := sum(entries.held.values()):
                        self.budgets.charge(entries.charged_to, sign * gpus)
                        self.budgets.charge(entries.terms.limit, sign * gpus)
            if new:
                self._entries[record.id] = new
        for account, changes in asked.items():
            changed.update([key[-1] for key in account.line_up(changes)])
        for account, changes in held.items():
            changed.update([key[-1] for key in account.running.update(changes, account.gpus)])
        return changed

    def _entries_of(self, record: Record) -> _Entries | None:
        state, spec, held, terms = self._state, record.spec, record.held, self.terms_of(record.spec)
        if not (terms.account or terms.limit or (spec.elastic and state.settings.half_life_s)):
            return None
        least, extra = keys = _keys_of(record)
        charged_to, has, asked = terms.account, {}, {}
        if held:
            slices = charges.extra_slices(state.topology, spec, held) if terms.extra_gpus and not spec.borrow else ()
            extra_gpus = sum(gpus for _, gpus in slices)
            has = {least: state.charged_gpus(record) - extra_gpus, extra: extra_gpus}
            if charged_to and charged_to.gpu_type == "":
                charged_to = self.budgets.account_of(spec.tenant, charges.held_type(state.topology, held))
        if terms.account and not spec.borrow and (held or self._could_ever_fit(spec)):
            shut_gpus = max(record.most_shut_gpus, has.get(least, 0)) if spec.exclusive else 0
            asked = {least: max(terms.least_gpus, shut_gpus), extra: terms.extra_gpus}
        return _Entries(record, terms, keys, asked, charged_to, has)

    def _could_ever_fit(self, spec: Spec) -> bool:
        """One that could not must not use up its tenant's guarantee."""
        key = _fit_key(spec)
        if key not in self._could_fit:
            if len(self._could_fit) >= _MOST_REMEMBERED + 2 * len(self._entries):
                waiting = {_fit_key(one.record.spec) for one in self._entries.values() if not one.record.held}
                self._could_fit = {other: self._could_fit[other] for other in waiting & self._could_fit.keys()}
            self._could_fit[key] = spec, could_ever_fit(self._state, spec)
        return self._could_fit[key][1]

    def _write_standings(self, ids: Iterable[str], even_if_same: bool = False) -> None:
        state, rows = self._state, []
        for job_id in list(ids):
            entries, number = self._entries.get(job_id), state.number_of.get(job_id)
            row = self._standing(number, entries) if entries and number else Standing(number or 0)
            old = self._written.get(job_id)
            if number and (even_if_same or row != old):
                rows.append(row)
            if old and (old.unguaranteed > row.unguaranteed or old.has_excess > row.has_excess):
                self._some_may_gain = True
            if job_id in self.in_excess and old:
                self._jobs_in_excess[old.owner] -= 1
            if row.has_excess:
                self._jobs_in_excess[row.owner] += 1
            if entries:
                self._written[job_id] = row
            else:
                self._written.pop(job_id, None)
            (self.in_excess.add if row.has_excess else self.in_excess.discard)(job_id)
            (self._elastic.add if entries and _has_extra_slices(entries.record) else self._elastic.discard)(job_id)
        if rows:
            write_standings(state.fleet, table_of(Standing, rows))

    def _standing(self, number: int, entries: _Entries) -> Standing:
        record, account, charged_to = entries.record, entries.terms.account, entries.charged_to
        row = Standing(number, share_rank=self.share_ranks[record.spec.tenant] if _has_extra_slices(record) else 0)
        if not account or not charged_to:
            return row
        (least, extra), row.owner, row.unguaranteed = entries.keys, account.owner, _is_unguaranteed(entries)
        if not record.held:
            return row
        if row.unguaranteed and charged_to.running.uncovered(least):
            row.has_excess, row.excess_from_slice = True, WHOLE_JOB
        elif over := charged_to.running.uncovered(extra):
            over = min(over, entries.held[extra] - (entries.asked[extra] - account.unguaranteed(extra)))
            for index, gpus in reversed(charges.extra_slices(self._state.topology, record.spec, record.held)):
                if over <= 0:
                    break
                row.has_excess, row.excess_from_slice, over = True, index, over - gpus
        return row


def _keys_of(record: Record) -> tuple[Key, Key]:
    spec = record.spec
    sort = BORROWER if spec.borrow else ORDINARY if spec.preemptible else UNPREEMPTIBLE
    return (sort, -spec.priority, record.order, record.id), (EXTRA_SLICES, -spec.priority, record.order, record.id)


def _is_unguaranteed(entries: _Entries) -> bool:
    account = entries.terms.account
    return bool(account and (not entries.asked or account.unguaranteed(entries.keys[0])))


def _has_extra_slices(record: Record) -> bool:
    return bool(record.held and len(record.held.nodes) > record.spec.min_nodes)


def _fit_key(spec: Spec) -> Hashable:
    return spec.constraints, spec.min_nodes, spec.slice


def _removing(entries: Mapping[Key, int]) -> dict[Key, int]:
    return dict.fromkeys(entries, 0)
