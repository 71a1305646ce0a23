"""How many standbys each pool should have, and which nodes to hold back for one that lacks some."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from rackfit.cluster.occupancy import ANY_FIRM, DOWN, STANDBY
from rackfit.cluster.room import BARRED, NOBODY, PLANS, Access, needs, room_for
from rackfit.cluster.standbys import Pool, Standby, least_standbys, lost_chance, racks_of
from rackfit.cluster.state import State

_REFILL_S = 900  # about how long a standby that was used takes to be replaced
_MOST_HELD = 0.25  # of a pool's racks, however bad the faults


def wanted_by_policy(state: State) -> dict[Pool, int]:
    topology, policy, size = state.topology, state.settings.spares, state.settings.slice
    if not policy.pooled or not topology.size:
        return {}
    level = -1 if policy.level is None else topology.levels.index(policy.level)
    first = np.zeros(1, np.intp) if level < 0 else topology.first_rack[level][:-1]
    wanted = {}
    for gpu_type in topology.gpu_types:
        suits = needs(state, Access(gpu_type)) != BARRED
        if (key := (wanted_by_policy, gpu_type)) not in state.cache:
            state.cache[key] = topology.count_by_rack(suits)
        width = state.cache[key] * (state.cache[key] >= size)
        nodes = ((state.occupancy.health & DOWN).view(np.bool_) & suits).nonzero()[0]
        flaps = map(state.flaps.get, topology.names[nodes].tolist())
        lately = np.array(
            [bool(one and max(one.failed_at, default=0) > state.now - _REFILL_S) for one in flaps], np.bool_
        )
        down, recent = (
            np.bincount(topology.rack_of[some], minlength=len(width)) * (width > 0) for some in (nodes, nodes[lately])
        )
        by_rack = np.stack((width // size, width, down, width // size - (width - down) // size, recent))
        for domain, (slots, there, failed, lost, refilling) in enumerate(
            np.add.reduceat(by_rack, first, axis=1).T.tolist()
        ):
            count = policy.standby
            if slots and count is None:
                seen = max(policy.down_fraction, round(failed / there, 3))
                enough = _for_target(slots, there // slots, size, seen, policy.target)
                # The target covers racks that are lost already: their slices have moved, and used their standbys.
                count = max(enough - lost, min(enough, 1)) + min(refilling, enough)
                count = min(count, int(slots * _MOST_HELD) + 1, slots - 1)
            if slots and count:
                wanted[Pool(() if level < 0 else topology.domain_path(level, domain), gpu_type, size)] = min(
                    count, slots
                )
    return wanted


@lru_cache(4096)
def _for_target(slots: int, width: int, size: int, down_fraction: float, target: float) -> int:
    lost = lost_chance(np.array([down_fraction]), width, size)
    count = least_standbys(slots, lost, np.ones(1), target)
    return slots if count is None else count


def next_standby(state: State, pool: Pool, preferred: Collection[int] = ()) -> Standby | None:
    """Nodes that are free or only lent: in a preferred rack, else in the tightest and then the last."""
    topology, occupancy = state.topology, state.occupancy
    first, end = racks_of(topology, pool.path)
    if pool.gpu_type not in topology.gpu_types or first == end:
        return None
    heeds = PLANS if occupancy.fences else NOBODY
    access = Access(pool.gpu_type, spares=state.settings.spares.per_rack, heeds=heeds, avoids=STANDBY)
    room = room_for(state, access._replace(outlook=-np.inf, reclaims=True)).nodes[first:end]
    racks = (room >= pool.nodes).nonzero()[0][::-1]
    if not len(racks):
        return None
    lent = room_for(state, access).nodes[first:end][racks] < pool.nodes
    rack = first + int(racks[np.lexsort((room[racks], lent, ~np.isin(racks + first, list(preferred))))[0]])
    nodes = np.arange(*topology.bounds[rack : rack + 2])
    held_firmly = (state.columns().weight[occupancy.held[nodes]].astype(np.intp) & ANY_FIRM).any(axis=1)
    usable = (occupancy.health[nodes] == 0) & (occupancy.kept[nodes] & STANDBY == 0) & ~held_firmly
    nodes = nodes[usable & (needs(state, access)[nodes] != BARRED)][::-1]
    nodes = nodes[(occupancy.tally[nodes] != 0).argsort(kind="stable")[: pool.nodes]]
    return Standby(pool, np.sort(nodes)) if len(nodes) == pool.nodes else None
