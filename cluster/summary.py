"""A cluster in figures, and what each node is doing."""

from typing import Any, cast

import numpy as np

from rackfit.cluster import checks
from rackfit.cluster.arrays import Ints
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.occupancy import ANY_FIRM, DOWN, DRAINED
from rackfit.cluster.room import Access, room_for
from rackfit.cluster.state import State

NODE_STATES = ("free", "spare", "used", "shared", "borrowed", "vacating", "drained", "down")
FREE, SPARE, USED, SHARED, BORROWED, VACATING, IS_DRAINED, IS_DOWN = range(len(NODE_STATES))


def room_by_type(state: State) -> list[Ints]:
    """The whole nodes that each rack can give to an ordinary job, for each GPU type."""
    spares = state.settings.spares.per_rack
    return [room_for(state, Access(gpu_type, spares=spares)).nodes for gpu_type in state.topology.gpu_types]


def slots_by_rack(state: State, size: int) -> Ints:
    """Racks that mix GPU types share one allowance of nodes among them."""
    slots = sum((room // size for room in room_by_type(state)), np.zeros(len(state.topology.racks), np.intp))
    return cast(Ints, np.minimum(slots, _allowed(state) // size))


def _allowed(state: State) -> Ints:
    topology = state.topology
    firm = np.bincount(topology.rack_of[state.occupancy.tally & ANY_FIRM != 0], minlength=len(topology.racks))
    allowed: Ints = np.maximum(topology.width - state.settings.spares.per_rack - firm, 0)
    return allowed


def node_states(state: State) -> Ints:
    """By node: an index into NODE_STATES. The spares of a rack are its last free nodes."""
    topology, occupancy = state.topology, state.occupancy
    states = np.where(occupancy.tally == 0, FREE, np.where(occupancy.idle > 0, SHARED, USED)).astype(np.uint8)
    states[(occupancy.tally != 0) & (occupancy.tally & ANY_FIRM == 0)] = BORROWED
    states[occupancy.leaving.any(axis=1)] = VACATING
    states[(occupancy.health & DRAINED != 0) & (occupancy.tally == 0)] = IS_DRAINED
    states[occupancy.health & DOWN != 0] = IS_DOWN
    free = (states == FREE).nonzero()[0]
    rack = topology.rack_of[free]
    states[free[np.arange(len(free)) - rack.searchsorted(rack) >= _allowed(state)[rack]]] = SPARE
    return states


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
        "free_nodes": by_state[FREE] + by_state[SPARE],
        "free_gpus": int(occupancy.idle.sum()),
        "spare_nodes": by_state[SPARE],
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
