"""The tenants' quotas and limits as trees of *budgets*, each a number of GPUs and how many of them are in use.

An *account* is the budget of a quota, or of one GPU type in it. A tenant that has tenants with quotas under it has two:
one for the whole group, and under that one for its own jobs, with what the others are not guaranteed.

A job joins the line of its own account. What that does not cover joins the line of the account above, and so on. So a
guarantee that a tenant leaves unused goes to its siblings first. What no line covers is *unguaranteed*.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field

from rackfit.cluster.kernel.rows import new_table, with_room_for
from rackfit.cluster.tenants import Quota, Tenants, heirs_of, lineage, total
from rackfit.engine.sharing.line import Key, Line
from rackfit.heuristics.kernel.budgets import NO_BUDGET, BudgetRow


@dataclass(eq=False, slots=True)
class Budget:
    row: int  # in Budgets.table
    tenant: str
    parent: "Budget | None"
    gpus: int = 0
    used_gpus: int = 0  # by the jobs under it that have nodes


@dataclass(eq=False, slots=True)
class Account(Budget):
    parent: "Account | None"
    owner: int = 0  # a number for the tenant, from 1
    gpu_type: str | None = None  # None for a quota of any type
    is_group: bool = False
    line: Line = field(default_factory=Line)  # of jobs, whether they run or wait
    running: Line = field(default_factory=Line)  # only of the jobs that have nodes, and are directly under it
    covered_below: int = 0  # GPUs, by the lines of the accounts under it
    covered: int = 0  # those, and by its own line

    def line_up(self, asked: Mapping[Key, int]) -> list[Key]:
        """Returns the entries that may have gained or lost their guarantee."""
        changed = self.line.update(asked, self.gpus - self.covered_below)
        before, self.covered = self.covered, self.covered_below + self.line.covered_gpus
        if not self.parent:
            return changed
        self.parent.covered_below += self.covered - before
        return self.parent.line_up({key: self.line.uncovered(key) for key in changed})

    def unguaranteed(self, key: Key) -> int:
        """How many of the entry's GPUs are."""
        return self.parent.unguaranteed(key) if self.parent else self.line.uncovered(key)

    def has_room_for(self, gpus: int) -> bool:
        """Itself, or else an account above, as a tenant may use what its siblings leave."""
        return self.used_gpus + gpus <= self.gpus or bool(self.parent and self.parent.has_room_for(gpus))


def headroom(limit: Budget | None) -> float:
    """Under a limit and all those above it."""
    return min(limit.gpus - limit.used_gpus, headroom(limit.parent)) if limit else math.inf


def ceiling(limit: Budget | None) -> float:
    return min(limit.gpus, ceiling(limit.parent)) if limit else math.inf


class Budgets:
    """Each is made when a job first needs it."""

    def __init__(self, tenants: Tenants) -> None:
        self.table = new_table(BudgetRow, 8)  # the same figures, for the kernel
        self._tenants, self._heirs, self._rows = tenants, heirs_of(tenants), NO_BUDGET + 1
        self._accounts: dict[str, dict[tuple[str | None, bool], Account]] = {}  # by tenant, then type and `is_group`
        self._limits: dict[str, Budget] = {}

    @property
    def owners(self) -> int:
        """The highest `Account.owner` so far."""
        return len(self._accounts)

    def holder_of(self, tenant: str | None) -> str | None:
        """The tenant or the nearest above it that has a quota."""
        found = lineage(self._tenants, tenant) if tenant is not None else ()
        return next((name for name, its in found if its.quota_gpus is not None), None)

    def account_of(self, tenant: str | None, gpu_type: str, is_group: bool = False) -> Account | None:
        """A job of no one type gives "", which no quota by type covers."""
        if (holder := self.holder_of(tenant)) is None:
            return None
        its = self._tenants[holder]
        accounts, own_type = (
            self._accounts.setdefault(holder, {}),
            None if isinstance(its.quota_gpus, int) else gpu_type,
        )
        if not (account := accounts.get((own_type, is_group))):
            owner = next(iter(accounts.values())).owner if accounts else len(self._accounts)
            above = holder if holder in self._heirs and not is_group else its.parent
            parent = self.account_of(above, gpu_type, is_group=True)
            account = accounts[own_type, is_group] = Account(
                self._new_row(parent), holder, parent, owner=owner, gpu_type=own_type, is_group=is_group
            )
            self._resize(account, self._quota_of(account))
        return account

    def limit_of(self, tenant: str | None) -> Budget | None:
        """The tenant's own, or else the nearest above it."""
        for name, its in lineage(self._tenants, tenant) if tenant is not None else ():
            if its.limit_gpus is not None:
                if name not in self._limits:
                    parent = self.limit_of(its.parent)
                    self._limits[name] = Budget(self._new_row(parent), name, parent)
                    self._resize(self._limits[name], its.limit_gpus)
                return self._limits[name]
        return None

    def charge(self, budget: Budget | None, gpus: int) -> None:
        """To it and all above it."""
        used = self.table["used_gpus"]
        while budget:
            used[budget.row] = budget.used_gpus = budget.used_gpus + gpus
            budget = budget.parent

    def resize(self, tenants: Tenants, changed: list[str]) -> Iterator[Account]:
        """For a tree of the same shape, with other figures for some tenants. Gives the accounts that are resized."""
        self._tenants = tenants
        for name in changed:
            its, above = tenants[name], self.holder_of(tenants[name].parent)
            if name in self._limits and its.limit_gpus is not None:
                self._resize(self._limits[name], its.limit_gpus)
            if above is not None and its.quota_gpus is not None:
                self._heirs[above][name] = its.quota_gpus
        for holder in dict.fromkeys(one for name in changed for one in (name, self.holder_of(tenants[name].parent))):
            for account in self._accounts.get(holder, {}).values() if holder is not None else ():
                self._resize(account, self._quota_of(account))
                yield account

    def _quota_of(self, account: Account) -> int:
        def of_its_type(quota: Quota) -> int:
            return (
                total(quota) if account.gpu_type is None or isinstance(quota, int) else quota.get(account.gpu_type, 0)
            )

        heirs = () if account.is_group else self._heirs.get(account.tenant, {}).values()
        return of_its_type(self._tenants[account.tenant].quota_gpus or 0) - sum(map(of_its_type, heirs))

    def _new_row(self, parent: Budget | None) -> int:
        row, self._rows = self._rows, self._rows + 1
        self.table = with_room_for(self.table, self._rows)
        self.table["parent"][row] = parent.row if parent else NO_BUDGET
        return row

    def _resize(self, budget: Budget, gpus: int) -> None:
        self.table["gpus"][budget.row] = budget.gpus = gpus


def has_same_shape(old: Tenants, new: Tenants, changed: list[str], have_jobs: Callable[[], Set[str]]) -> bool:
    """Whether each job stays under the same budgets: the changed tenants differ in figures, or are new and idle."""

    def shape(tenants: Tenants, name: str) -> object:
        its = tenants.get(name)
        return its and (its.parent, type(its.quota_gpus), its.limit_gpus is None)

    if any(shape(old, name) != shape(new, name) for name in changed if name in old):
        return False
    if not (added := new.keys() - old.keys()):
        return True
    # The first quota under a tenant splits its account in two.
    return added.isdisjoint(have_jobs()) and heirs_of(new).keys() - added == heirs_of(old).keys()
