"""Keeping the pools of standbys full. They come after repairs and before the queue."""

from collections.abc import Collection, Sequence

from rackfit.cluster.arrays import Ints
from rackfit.cluster.occupancy import STANDBY
from rackfit.cluster.standbys import Pool, Standby
from rackfit.engine.events import PoolsSized, StandbysChanged
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.refill import next_standby, wanted_by_policy


def _write(ledger: Ledger, standbys: Sequence[Standby], held: bool) -> None:
    if standbys:
        state = ledger.state
        ledger.commit([StandbysChanged(ledger.generation, state.now, tuple(standbys), held, state.topology)])
        ledger.waiters.health_changed(better=not held)
        ledger.stirred = ledger.stirred or not held


def resize(ledger: Ledger, planned: dict[Pool, int] | None = None) -> None:
    """To the sizes of a pooling plan; or by the policy and the faults seen, unless a plan has set them."""
    state = ledger.state
    if planned is None and (state.standbys.planned or not state.settings.spares.pooled):
        return
    wanted = wanted_by_policy(state) if planned is None else planned
    if wanted != state.standbys.wanted or (planned is not None and not state.standbys.planned):
        ledger.commit([PoolsSized(ledger.generation, state.now, wanted, planned is not None)])
        ledger.stirred = True


def give_up(ledger: Ledger, nodes: Ints) -> None:
    """A standby is over once one of its nodes fails or goes to a repair."""
    state = ledger.state
    if state.standbys.held:
        _write(ledger, state.standbys.on(nodes[state.occupancy.kept[nodes] & STANDBY != 0].tolist()), False)


def tend(ledger: Ledger) -> None:
    if ledger.pools_stale:
        ledger.pools_stale = False
        resize(ledger)
    if ledger.state.standbys.lacking:
        refill(ledger)


def refill(ledger: Ledger, preferred: Collection[int] = ()) -> None:
    state, standbys = ledger.state, ledger.state.standbys
    if surplus := {pool: -count for pool, count in standbys.lacking.items() if count < 0}:
        ending = []
        for standby in sorted(standbys.held.values(), key=lambda standby: standby.nodes[0]):
            if surplus.get(standby.pool):
                surplus[standby.pool] -= 1
                ending.append(standby)
        _write(ledger, ending, False)
    # The narrowest domains have least choice, so they go first.
    for pool in sorted(standbys.lacking, key=lambda pool: (-len(pool.path), pool)):
        while pool in standbys.lacking and (found := next_standby(state, pool, preferred)):
            _write(ledger, [found], True)
            give_up_if_taken(ledger, found.nodes)
