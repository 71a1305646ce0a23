"""Tenants' quotas and limits, as the queue's loops read them. engine/sharing/budgets.py keeps the rows."""

from rackfit.cluster.kernel.compiling import inlined
from rackfit.cluster.kernel.rows import Row, Table

NO_BUDGET = 0


class BudgetRow(Row):
    parent: int  # the row above, or NO_BUDGET
    gpus: int
    used_gpus: int


@inlined
def has_room(budget: BudgetRow, gpus: int) -> bool:
    return budget.used_gpus + gpus <= budget.gpus


@inlined
def any_has_room(budgets: Table[BudgetRow], row: int, gpus: int) -> bool:
    """Of a budget and those above it."""
    while row != NO_BUDGET and not has_room(budgets[row], gpus):
        row = budgets[row].parent
    return row != NO_BUDGET


@inlined
def all_have_room(budgets: Table[BudgetRow], row: int, gpus: int) -> bool:
    while row != NO_BUDGET and has_room(budgets[row], gpus):
        row = budgets[row].parent
    return row == NO_BUDGET
