"""Changing the settings of an engine that runs. Nobody is disturbed by the change itself."""

from rackfit.cluster.settings import Settings
from rackfit.cluster.state import rebuilds_tables
from rackfit.engine import plans, pools
from rackfit.engine.events import SettingsChanged
from rackfit.engine.ledger import Ledger
from rackfit.engine.sharing.budgets import has_same_shape


def change(ledger: Ledger, settings: Settings) -> None:
    """Another spare policy ends any plan, and starts its pools afresh."""
    state, old = ledger.state, ledger.state.settings
    if settings == old:
        return
    if settings.spares != old.spares:
        plans.end(ledger, "the spare policy has changed")
        pools.resize(ledger, {}, planned=False)
    ledger.commit([SettingsChanged(ledger.generation, state.now, settings)])
    before, after = old.tenants, settings.tenants
    changed = [name for name, its in after.items() if its is not before.get(name) and its != before.get(name)]
    changed += before.keys() - after.keys()
    rules_changed = (settings.spares, settings.remedies) != (old.spares, old.remedies)
    is_alike = has_same_shape(before, after, changed, lambda: {one.spec.tenant for one in state.jobs.values()})
    if rules_changed or rebuilds_tables(old, settings) or not is_alike:
        ledger.reindex()
        return
    ledger.quotas.resize(after, changed)
    if any(name not in before or before[name].weight != after[name].weight for name in changed):
        ledger.rank_tenants()
    ledger.needs_pass = True
