"""A cluster in figures, and what each node is doing."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from rackfit.cluster import checks
from rackfit.cluster.allocation import NO_GPU
from rackfit.cluster.arrays import NO_NODES, Bools, Int64s, offsets
from rackfit.cluster.capacity import capacity_of, plain_request
from rackfit.cluster.kernel.census import (
    BORROWED,
    FREE,
    IS_DOWN,
    IS_STANDBY,
    NODE_STATES,
    PROMISED,
    SHARED,
    SPARE,
    USED,
    VACATING,
    count_other_jobs_claims,
    read_occupants,
    read_states,
)
from rackfit.cluster.kernel.tables import DRAINED, IDLE, STATED
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.resources import ONE, PODS
from rackfit.cluster.state import State
from rackfit.cluster.tenants import UNLISTED, lineage


def slots_by_rack(state: State, size: int) -> Int64s:
    """For an ordinary job of any one GPU type."""
    slots, types = capacity_of(state, plain_request(state)).room // size, state.topology.gpu_types
    if len(types) <= 1:
        return slots
    # A slice never mixes types, but a rack's types share its allowance.
    by_type = np.sum([capacity_of(state, plain_request(state, one)).open // size for one in types], axis=0)
    both: Int64s = np.minimum(slots, by_type)
    return both


def node_states(state: State, racks: Int64s | None = None) -> Int64s:
    """An index into NODE_STATES for each node, or for those of some racks, rack after rack."""
    racks = np.arange(len(state.topology.racks)) if racks is None else racks
    states, (leaving, promised) = _states_by_claims(state, racks), _nodes_on_the_move(state)
    if len(leaving):
        nodes, is_claimed = state.topology.nodes_in(racks), np.isin(states, (USED, SHARED, BORROWED))
        states[is_claimed & np.isin(nodes, promised)] = PROMISED
        states[is_claimed & np.isin(nodes, leaving)] = VACATING
    return states


def _states_by_claims(state: State, racks: Int64s) -> Int64s:
    states = np.empty(int(state.topology.width[racks].sum()), np.int64)
    read_states(state.fleet, racks, states, np.zeros(len(NODE_STATES), np.int64))
    return states


def _nodes_on_the_move(state: State) -> tuple[Int64s, Int64s]:
    """Until its step ends, a job claims both places. These are the nodes to be left, and the empty ones kept for it."""
    leaving, promised_gpus = [NO_NODES], Counter[int]()
    for step in state.applying.moving if state.applying else ():
        record = state.jobs.get(step.job)
        if record and record.held and record.handover and record.handover.target:
            moves = record.held.differing(record.handover.target)
            leaving.append(record.held.only(moves).present().with_gpus().nodes)
            new = record.handover.target.only(moves)
            gpus = state.topology.gpus[new.nodes] if new.gpus is None else (new.gpus != NO_GPU).sum(axis=1)
            for node, count in zip(new.nodes.tolist(), gpus.tolist(), strict=True):
                promised_gpus[node] += count
    nodes = np.array(list(promised_gpus), np.int64)
    busy_gpus = state.topology.gpus[nodes] - state.column("idle_gpus")[nodes]
    return np.concatenate(leaving), nodes[busy_gpus == np.array(list(promised_gpus.values()))]


def racks_on_the_move(state: State) -> Int64s:
    """Those in which a step of a plan makes a difference to `node_states`."""
    return state.topology.racks_of(np.concatenate(_nodes_on_the_move(state)))


def occupants(state: State, nodes: Int64s) -> Int64s:
    """The number of a job that is on each node now, or 0."""
    numbers = np.empty(len(nodes), np.int64)
    read_occupants(state.fleet, nodes, numbers)
    return numbers


def has_several_jobs(state: State, nodes: Int64s) -> Bools:
    counts = np.empty(len(nodes), np.int64)
    count_other_jobs_claims(state.fleet, nodes, counts)
    return counts > 0


class RoomFigures(NamedTuple):
    nodes: dict[str, int]  # by state
    slots: int
    reserved: int  # of the free nodes: those that a reservation has now
    fragmentation: float  # the share of the other free nodes that are in no slot. Promised ones count as free.
    lent: int  # spares and nodes of standbys on which borrowers run


def _free_but_reserved(state: State) -> int:
    """The free nodes of racks with a reservation under way, beyond the room that those have for other jobs."""
    topology, begun = state.topology, state.calendar.bookings[: state.calendar.begun(state.now)]
    if not begun:
        return 0
    racks = topology.racks_of(np.concatenate([one.nodes for one in begun]))
    starts = offsets(topology.width[racks])
    free = np.add.reduceat(node_states(state, racks) == FREE, starts, dtype=np.int64) if len(racks) else NO_NODES
    return int(np.maximum(free - capacity_of(state, plain_request(state)).room[racks], 0).sum())


def room_figures(state: State) -> RoomFigures:
    size, totals = state.settings.slice, np.zeros(len(NODE_STATES), np.int64)
    lent = read_states(state.fleet, np.arange(len(state.topology.racks)), NO_NODES, totals)
    racks = racks_on_the_move(state)
    np.subtract.at(totals, _states_by_claims(state, racks), 1)
    np.add.at(totals, node_states(state, racks), 1)
    nodes, slots = dict(zip(NODE_STATES, totals.tolist(), strict=True)), int(slots_by_rack(state, size).sum())
    reserved = _free_but_reserved(state)
    empty = nodes["free"] - reserved + nodes["promised"]  # or notices would lower it, before anything has moved
    return RoomFigures(nodes, slots, reserved, 1 - slots * size / empty if empty else 0.0, lent)


def standby_figures(state: State) -> dict[str, int]:
    """A pool of one rack's spares is not counted."""
    standbys = state.standbys
    pools = {*standbys.wanted, *standbys.lacking}
    of_spares = {pool for pool in pools if pool.is_of_spares(state.topology, state.settings.slice)}
    return {
        "standbys": sum(standby.pool not in of_spares for standby in standbys.held.values()),
        "standbys_wanted": sum(count for pool, count in standbys.wanted.items() if pool not in of_spares),
    }


def idle_gpus(state: State) -> int:
    return int(state.fleet.racks["idle_gpus"].sum())


def _resource_figures(state: State) -> dict[str, dict[str, float]]:
    """In the resource's own units. Only healthy nodes have any idle. Pods are a limit on each node, and not summed."""
    nodes, figures = state.topology.members, {}
    for name in sorted(state.topology.resources.keys() - {PODS}):
        amounts = state.fleet.amounts[:, state.amounts.number_of[name]].take(nodes, axis=1) / ONE
        idle = amounts[IDLE].clip(0)[state.health[nodes] == 0]
        figures[name] = {"total": round(float(amounts[STATED].sum()), 3), "idle": round(float(idle.sum()), 3)}
    return figures


def summary(state: State, size: int | None = None) -> dict[str, Any]:
    topology, settings = state.topology, state.settings
    size = settings.slice if size is None else checks.whole("slice", size, 1, MAX_NODES)
    by_state = np.bincount(node_states(state), minlength=len(NODE_STATES)).tolist()
    jobs: dict[str, int] = {}
    used: dict[str, int] = {}
    for record in state.jobs.values():
        jobs[record.status] = jobs.get(record.status, 0) + 1
        for tenant, _ in lineage(settings.tenants, record.spec.tenant):
            used[tenant] = used.get(tenant, 0) + state.charged_gpus(record)
    lent = state.lent_gpu_s()
    gpus_by_type = dict.fromkeys(topology.gpu_types, 0)
    for (gpu_type, gpus), count in topology.hardware.items():
        gpus_by_type[gpu_type] += gpus * count
    return {
        "nodes": topology.size,
        "racks": len(topology.racks),
        "gpus": topology.total_gpus,
        "levels": list(topology.levels),
        "domains": {name: topology.domains(level) for level, name in enumerate(topology.levels)},
        "gpu_types": gpus_by_type,
        "cpu_nodes": topology.size - topology.hardware.total(),
        "resources": _resource_figures(state),
        "free_nodes": by_state[FREE] + by_state[SPARE] + by_state[IS_STANDBY],
        "free_gpus": idle_gpus(state),
        "spare_nodes": by_state[SPARE] + by_state[IS_STANDBY],
        **standby_figures(state),
        "down_nodes": by_state[IS_DOWN],
        "drained_nodes": int(np.count_nonzero(state.health & DRAINED)),
        "spares": str(settings.spares),
        "slice": size,
        "slots": int(slots_by_rack(state, size).sum()),
        "jobs": jobs,
        "tenants": {
            tenant: {
                "gpus": used.get(tenant, 0),
                "quota_gpus": settings.tenants.get(tenant, UNLISTED).quota_gpus,
                "lent_gpu_hours": lent.get(tenant, 0) / 3600,
            }
            for tenant in sorted({*filter(None, used), *lent, *settings.tenants})
        },
        "reservations": len(state.reservations),
        "reserved_nodes": sum(len(one.nodes) for one in state.calendar.bookings[: state.calendar.begun(state.now)]),
        "free_reserved_nodes": _free_but_reserved(state),
        "plan": state.applying.score._asdict() if state.applying and state.applying.score else None,
        "last_plan": state.last_plan and state.last_plan._asdict(),
        "revision": state.revision,
    }
