"""Whether a step of a plan can start in the present state. The planner only proposes; this decides."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import hostlist
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Bools, Int64s
from rackfit.cluster.capacity import allowance, suited
from rackfit.cluster.claims import idle_gpu_indices
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.plan import Plan, Step
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.extend import requests_beside


def move_cost(state: State, record: Record) -> float:
    """In GPU-seconds. It is also the cost of evicting a borrower."""
    lost_s = record.spec.restart_s
    if not record.spec.saves_on_notice and record.started_at is not None:
        lost_s += max(state.now - max(record.started_at, record.checkpoint_at or 0.0), 0.0)
    return state.held_gpus(record) * lost_s


def shrink_cost(state: State, record: Record, dropped_gpus: int) -> float:
    return move_cost(state, record) + dropped_gpus * state.settings.timing.regrow_s


def why_it_stays(state: State, record: Record, *, assume_movable: bool = False) -> str:
    """Empty if a plan may move the job now."""
    if not record.spec.movable and not assume_movable:
        return "it is not movable"
    if record.moved_at is not None and state.now < record.moved_at + state.settings.planning.move_interval_s:
        cause = f"it was told to move {state.now - record.moved_at:,.0f} s ago, which is under move_interval_s"
        return _why_it_is_left_alone(state, record) or cause
    limit = state.settings.planning.cost_per_hour_gpu_s
    if limit and move_cost(state, record) > limit:
        return _why_it_is_left_alone(state, record) or "moving it costs more than cost_per_hour_gpu_s"
    return _why_it_is_left_alone(state, record)


def why_it_is_not_evicted(state: State, record: Record) -> str:
    """Empty if a plan may evict the job now."""
    return _why_it_is_left_alone(state, record) if record.spec.borrow else "it is no borrower, so no plan evicts it"


def why_it_does_not_shrink(state: State, record: Record, *, assume_movable: bool = False) -> str:
    """Empty if a plan may take some of the job's slices now."""
    if cause := why_it_stays(state, record, assume_movable=assume_movable):
        return cause
    if not record.spec.preemptible:
        return "it is not preemptible"
    return "" if record.held and len(record.held.nodes) > record.spec.min_nodes else "it is at its least size"


def _why_it_is_left_alone(state: State, record: Record) -> str:
    if beside := state.beside.get(record.id):
        return f"job {quote(min(beside))} must be beside it"
    if record.status != "placed" or (record.held and record.held.has_lost):
        return f"it is {record.status}"
    return ""


def target_of(state: State, step: Step, *, assume_movable: bool = False) -> Allocation:
    """Where the step puts its job. Raises InputError with the cause if it can't start now."""
    topology, record = state.topology, state.jobs.get(step.job)
    if record is None:
        raise InputError("there is no such job")
    if cause := why_it_stays(state, record, assume_movable=assume_movable):
        raise InputError(cause)
    held, share = record.held, record.spec.gpus_per_node
    assert held
    if not np.array_equal(topology.nodes_named(step.before), held.nodes):
        raise InputError(f"it is on {quote(topology.hostlist(held.nodes))}, not where the plan found it")
    if tuple(map(hostlist.count, step.slices)) != held.sizes:
        raise InputError("its slices would not have the sizes that they have now")
    nodes, rows = topology.nodes_named(step.slices), step.gpu_indices
    if len(set(nodes.tolist())) < len(nodes):
        raise InputError("a node is listed twice")
    if len(rows) != (len(nodes) if share else 0) or any(
        len(row) != share or len(set(row).intersection(range(topology.gpus[node]))) != share
        for node, row in zip(nodes, rows, strict=False)
    ):
        raise InputError(f"gpu_indices must name {share} distinct GPUs of each node")
    target = Allocation(nodes, held.sizes, np.array(rows, np.intp) if share else None)
    if not held.differing(target).any():
        raise InputError("nothing would move")
    _check_nodes(state, record, held, target)
    _check_racks(state, record, held, target)
    return target


def _gpus_by_rank(allocation: Allocation) -> list[tuple[int, frozenset[int]]]:
    """Each rank's node and GPUs. The set is empty for a whole node."""
    rows = [()] * len(allocation.nodes) if allocation.gpus is None else allocation.gpus.tolist()
    return list(zip(allocation.nodes.tolist(), map(frozenset, rows), strict=True))


def _check_nodes(state: State, record: Record, held: Allocation, target: Allocation) -> None:
    topology, spec, has = state.topology, record.spec, set(_gpus_by_rank(held))
    new = target.only(np.array([rank not in has for rank in _gpus_by_rank(target)]))
    nodes, rows = new.nodes, state.fleet.nodes
    if new.gpus is None:
        is_taken: Bools = (rows["idle_gpus"][nodes] < rows["gpus"][nodes]) & (state.health[nodes] == 0)
    else:
        idle = idle_gpu_indices(state.fleet, nodes)
        is_taken = np.array([not set(gpus) <= set(free) for gpus, free in zip(new.gpus.tolist(), idle, strict=True)])
    (request,) = requests_beside(state, record, held.nodes.item(0))
    unsuited = ~suited(state, request, nodes)
    excluded = np.array([name in spec.exclude for name in topology.names[nodes].tolist()], np.bool_)
    faults = {
        "is down or drained": state.health[nodes] != 0,
        "is not free": is_taken,
        "has other GPUs of the job on it": np.isin(nodes, held.nodes) if spec.gpus_per_node else is_taken,
        "is reserved": unsuited & state.calendar.is_booked[nodes],
        "has the wrong GPUs or labels": unsuited & ~excluded,
        "is a standby": rows["holds"][nodes] & request.holds & FOR_STANDBY != 0,
        "is excluded": excluded,
    }
    for fault, found in faults.items():
        if found.any():
            raise InputError(f"node {quote(topology.names[nodes[found.argmax()]])} {fault}")


def _check_racks(state: State, record: Record, held: Allocation, target: Allocation) -> None:
    """Only where the job gains nodes: a step need not mend what was out of order before."""
    topology, spec = state.topology, record.spec
    racks, starts = topology.rack_of[target.nodes], target.starts()
    domains = topology.domain_of[spec.slice_level][racks]
    if (domains != domains[starts].repeat(target.sizes)).any():
        raise InputError(f"a slice would not sit in one {topology.levels[spec.slice_level]}")
    if spec.within >= 0 and np.ptp(topology.domain_of[spec.within][racks]):
        raise InputError(f"it would not sit in one {topology.levels[spec.within]}")
    slices_in, before, after = Counter(racks[starts].tolist()), set(held.nodes.tolist()), set(target.nodes.tolist())
    for rack in sorted(set(topology.rack_of[list(after - before)].tolist())):
        nodes, name = topology.nodes_of(rack), "/".join(topology.racks[rack].path)
        if slices_in[rack] > (spec.max_slices_per_rack or len(starts)):
            raise InputError(f"rack {name} would have over {spec.max_slices_per_rack} of its slices")
        rows, is_own = state.fleet.nodes, _among(nodes, before)
        standby = rows["holds"][nodes] & FOR_STANDBY != 0
        has_others = standby.any() or (rows["claims"][nodes] > is_own).any()
        if has_others if spec.exclusive else rows["exclusive_claims"][nodes].any():
            raise InputError(f"rack {name} would be shared with an exclusive job")
        guaranteed = rows["guaranteed_claims"][nodes]
        used_now = np.count_nonzero((guaranteed > 0) | standby)
        used = np.count_nonzero((guaranteed > is_own) | standby | _among(nodes, after))
        if not spec.borrow and used > used_now and allowance(len(nodes), state.settings.spares.per_rack, int(used)) < 0:
            raise InputError(f"it would take spares of rack {name}")


def _among(nodes: Int64s, some: set[int]) -> Bools:
    return np.array([node in some for node in nodes.tolist()], np.bool_)


def rehearse(state: State, plan: Plan, *, assume_movable: bool = False) -> None:
    """Carry out the plan on a scratch state, or raise InputError that names the first step which can't be."""
    for index, step in enumerate(plan.steps):
        with inside(f"step {index} (job {quote(step.job)})", "steps", index):
            target = target_of(state, step, assume_movable=assume_movable)
        state.revision += 1
        state.put([replace(state.jobs[step.job], held=target, generation=state.revision)])
