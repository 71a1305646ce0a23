"""Keeping the pools of standbys full. They come after repairs and before the queue."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from rackfit.cluster.arrays import NO_NODES, Bools, Int64s
from rackfit.cluster.plan import Reserve
from rackfit.cluster.standbys import Pool, Standby
from rackfit.engine.events import PoolsSized, StandbysChanged
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.refill import NO_PREFERENCE, next_standby, wanted_by_policy


def _write(ledger: Ledger, standbys: Sequence[Standby], held: bool) -> None:
    if standbys:
        state = ledger.state
        ledger.commit([StandbysChanged(ledger.generation, state.now, tuple(standbys), held, state.topology)])
        for standby in standbys:
            gained = NO_NODES if held else state.topology.nodes_in(state.topology.racks_of(standby.nodes))
            ledger.queue.nodes_changed(gained)


def resize(ledger: Ledger, wanted: dict[Pool, int], *, planned: bool) -> None:
    standbys = ledger.state.standbys
    if wanted != standbys.wanted or planned != standbys.planned:
        ledger.commit([PoolsSized(ledger.generation, ledger.state.now, wanted, planned)])
        ledger.pools_seen_at = -1


def hold_back(ledger: Ledger, reserves: Sequence[Reserve]) -> None:
    """Replace the pools with those of a pooling plan, and fill them in the racks that it chose."""
    topology = ledger.state.topology
    resize(ledger, dict(Counter(Pool(one.pool, one.gpu_type, one.nodes) for one in reserves)), planned=True)
    chosen = np.zeros(len(topology.racks), np.bool_)
    chosen[topology.racks_at(one.path for one in reserves if one.pool != one.path)] = True
    refill_pools(ledger, chosen)


def size_again(ledger: Ledger) -> None:
    """Nodes or their health have changed, so the policy may ask for other sizes."""
    if ledger.state.settings.spares.pooled:
        ledger.pools_sized_until, ledger.needs_pass = -math.inf, True


def give_up(ledger: Ledger, nodes: Int64s) -> None:
    """A standby is over once one of its nodes fails or goes to a repair."""
    if ledger.state.standbys.held:
        _write(ledger, ledger.state.standbys.on(nodes.tolist()), False)


def refill_pools(ledger: Ledger, preferred: Bools = NO_PREFERENCE) -> None:
    """Size the pools, unless a plan has; let go of any surplus; and fill those in whose domain a rack has improved."""
    state, standbys = ledger.state, ledger.state.standbys
    if state.now >= ledger.pools_sized_until:
        ledger.pools_sized_until = math.inf
        if state.settings.spares.pooled and not standbys.planned:
            wanted, ledger.pools_sized_until = wanted_by_policy(state)
            resize(ledger, wanted, planned=False)
    if not standbys.lacking:
        return
    due: Iterable[Pool] = standbys.lacking
    if ledger.pools_seen_at < 0:
        _let_go_of_surplus(ledger)
    else:
        racks = state.improved_racks(ledger.pools_seen_at).tolist()
        paths = {
            path[:depth]
            for path in (state.topology.racks[rack].path for rack in racks)
            for depth in range(len(path) + 1)
        }
        due = (pool for pool in standbys.lacking if pool.path in paths) if paths else ()
    ledger.pools_seen_at = state.clock
    # The narrowest domains have least choice, so they go first.
    for pool in sorted(due, key=lambda pool: (-len(pool.path), pool)):
        while pool in standbys.lacking and (found := next_standby(state, pool, preferred)):
            _write(ledger, [found], True)
            give_up_if_taken(ledger, found.nodes)


def _let_go_of_surplus(ledger: Ledger) -> None:
    standbys, topology = ledger.state.standbys, ledger.state.topology
    if surplus := {pool: -count for pool, count in standbys.lacking.items() if count < 0}:
        ending = []
        for standby in sorted(standbys.held.values(), key=lambda standby: topology.place_of[standby.nodes[0]]):
            if surplus.get(standby.pool):
                surplus[standby.pool] -= 1
                ending.append(standby)
        _write(ledger, ending, False)
