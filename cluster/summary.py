"""A cluster in figures, and what each node is doing."""

from typing import Any, NamedTuple, cast

import numpy as np

from rackfit.cluster import checks
from rackfit.cluster.arrays import Ints, offsets, per_row, running_totals
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.occupancy import ANY_FIRM, DOWN, DRAINED, SEALED, STANDBY
from rackfit.cluster.room import BARRED, Access, needs
from rackfit.cluster.state import State

NODE_STATES = ("free", "spare", "used", "shared", "borrowed", "vacating", "drained", "down", "standby")
FREE, SPARE, USED, SHARED, BORROWED, VACATING, IS_DRAINED, IS_DOWN, IS_STANDBY = range(len(NODE_STATES))


def slots_by_rack(state: State, size: int, tally: Ints | None = None) -> Ints:
    """For an ordinary job of any one GPU type. `tally` stands in for the present one."""
    topology = state.topology
    tally = state.occupancy.tally if tally is None else tally
    free = (tally == 0) & (state.occupancy.health | state.occupancy.kept & STANDBY == 0)
    types = topology.gpu_types
    suits = [needs(state, Access(gpu_type)) != BARRED for gpu_type in types] if len(types) != 1 else [np.True_]
    slots = sum((topology.count_by_rack(free & one) // size for one in suits), np.zeros(len(topology.racks), np.intp))
    slots = np.minimum(slots, _allowed(state, tally) // size)  # a rack's types share one allowance
    return cast(Ints, slots * (topology.count_by_rack(tally >= SEALED) == 0))


def _allowed(state: State, tally: Ints) -> Ints:
    firm = state.topology.count_by_rack((tally & ANY_FIRM != 0) | (state.occupancy.kept & STANDBY != 0))
    allowed: Ints = np.maximum(state.topology.width - state.settings.spares.per_rack - firm, 0)
    return allowed


def node_states(state: State, racks: Ints | None = None) -> Ints:
    """An index into NODE_STATES for each node, or for those of some racks. A rack's spares are its last free nodes."""
    topology, occupancy = state.topology, state.occupancy
    nodes = slice(None) if racks is None else topology.nodes_in(racks)
    tally, health, pooled = occupancy.tally[nodes], occupancy.health[nodes], occupancy.kept[nodes] & STANDBY != 0
    unused, firm = tally == 0, tally & ANY_FIRM != 0
    states = np.full(len(tally), USED, np.uint8)
    states[occupancy.idle[nodes] > 0] = SHARED
    states[~firm] = BORROWED
    states[unused] = FREE
    if occupancy.leaving_nodes:
        states[per_row(occupancy.leaving[nodes] != 0) > 0] = VACATING
    states[unused & pooled] = IS_STANDBY
    states[unused & (health & DRAINED != 0)] = IS_DRAINED
    states[health & DOWN != 0] = IS_DOWN
    if (spares := state.settings.spares.per_rack) and len(states):
        width = topology.width if racks is None else topology.width[racks]
        starts, free = offsets(width), states == FREE
        allowed = width - spares - np.add.reduceat(firm | pooled, starts, dtype=np.intp)
        states[free & (running_totals(free.astype(np.intp), starts, width) > allowed.repeat(width))] = SPARE
    return states


class Room(NamedTuple):
    nodes: dict[str, int]  # by state
    slots: int
    fragmentation: float  # the share of the free nodes, spares aside, that are in no slot
    lent: int  # spares and nodes of standbys on which borrowers run


def room_figures(state: State) -> Room:
    states, size, topology = node_states(state), state.settings.slice, state.topology
    nodes = dict(zip(NODE_STATES, np.bincount(states, minlength=len(NODE_STATES)).tolist(), strict=True))
    slots, borrowed, pooled = (
        int(slots_by_rack(state, size).sum()),
        states == BORROWED,
        state.occupancy.kept & STANDBY != 0,
    )
    beyond = topology.count_by_rack(borrowed & ~pooled) - _allowed(state, state.occupancy.tally)
    lent = int(np.maximum(beyond, 0).sum() + np.count_nonzero(borrowed & pooled))
    return Room(nodes, slots, 1 - slots * size / nodes["free"] if nodes["free"] else 0.0, lent)


def summary(state: State, size: int | None = None) -> dict[str, Any]:
    topology, occupancy, settings = state.topology, state.occupancy, state.settings
    size = settings.slice if size is None else checks.whole("slice", size, 1, MAX_NODES)
    by_state = np.bincount(node_states(state), minlength=len(NODE_STATES)).tolist()
    jobs: dict[str, int] = {}
    used: dict[str, int] = {}
    for record in state.jobs.values():
        jobs[record.status] = jobs.get(record.status, 0) + 1
        if record.spec.tenant:
            used[record.spec.tenant] = used.get(record.spec.tenant, 0) + state.held_gpus(record)
    lent = state.frozen().lent_gpu_s
    gpus_by_type = dict.fromkeys(topology.gpu_types, 0)
    for kind, count in zip(topology.kinds, topology.kind_counts.tolist(), strict=True):
        gpus_by_type[kind.gpu_type] += kind.gpus * count
    return {
        "nodes": topology.size,
        "racks": len(topology.racks),
        "gpus": int(topology.gpus.sum()),
        "levels": list(topology.levels),
        "domains": {name: topology.domains(level) for level, name in enumerate(topology.levels)},
        "gpu_types": gpus_by_type,
        "free_nodes": by_state[FREE] + by_state[SPARE] + by_state[IS_STANDBY],
        "free_gpus": int(occupancy.idle.sum()),
        "spare_nodes": by_state[SPARE] + by_state[IS_STANDBY],
        "standbys": sum(standby.pool.nodes >= settings.slice for standby in state.standbys.held.values()),
        "standbys_wanted": sum(count for pool, count in state.standbys.wanted.items() if pool.nodes >= settings.slice),
        "down_nodes": by_state[IS_DOWN],
        "drained_nodes": int(np.count_nonzero(occupancy.health & DRAINED)),
        "spares": str(settings.spares),
        "slice": size,
        "slots": int(slots_by_rack(state, size).sum()),
        "jobs": jobs,
        "tenants": {
            tenant: {
                "gpus": used.get(tenant, 0),
                "quota_gpus": settings.quota_gpus.get(tenant),
                "lent_gpu_hours": lent.get(tenant, 0) / 3600,
            }
            for tenant in sorted({*used, *lent, *settings.quota_gpus})
        },
        "revision": state.revision,
    }
