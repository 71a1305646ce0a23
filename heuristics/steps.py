"""Whether a step of a plan can start in the present state. The planner only proposes; this decides."""

from collections import Counter

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.job_table import tally_weight
from rackfit.cluster.occupancy import ANY_FIRM, FIRM, SEALED, STANDBY
from rackfit.cluster.plan import Plan, Step
from rackfit.cluster.record import Record
from rackfit.cluster.room import BARRED, NOBODY, access_of, needs
from rackfit.cluster.state import State
from rackfit.heuristics.ask import excluded


def move_cost(state: State, record: Record) -> float:
    return state.held_gpus(record) * record.spec.restart_s


def why_it_stays(state: State, record: Record, *, assume_movable: bool = False) -> str:
    """Empty if a plan may move the job now."""
    limits = state.settings.planning
    if not record.spec.movable and not assume_movable:
        return "it is not movable"
    if record.status != "placed" or (record.held and record.held.has_lost):
        return f"it is {record.status}"
    if record.moved_at is not None and state.now < record.moved_at + limits.move_interval_s:
        return f"it was told to move {state.now - record.moved_at:,.0f} s ago, which is under move_interval_s"
    if limits.cost_per_hour_gpu_s and move_cost(state, record) > limits.cost_per_hour_gpu_s:
        return "moving it costs more than cost_per_hour_gpu_s"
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
    if not np.array_equal(topology.numbers(step.before), held.nodes):
        raise InputError(f"it is on {quote(topology.hostlist(held.nodes))}, not where the plan found it")
    if tuple(map(hostlist.count, step.slices)) != held.sizes:
        raise InputError("its slices would not have the sizes that they have now")
    nodes, rows = topology.numbers(step.slices), step.gpu_indices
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


def _check_nodes(state: State, record: Record, held: Allocation, target: Allocation) -> None:
    topology, occupancy, spec = state.topology, state.occupancy, record.spec
    own = occupancy.owners(occupancy.held, target) == state.number_of[record.id]
    new = target.only(~own.all(axis=1))
    gpu_type = topology.kinds[topology.kind_of[held.nodes[0]]].gpu_type
    faults = {
        "is down or drained": occupancy.health[new.nodes] != 0,
        "is not free": (occupancy.owners(occupancy.held, new) | occupancy.owners(occupancy.leaving, new)).any(axis=1),
        "has other GPUs of the job on it": (occupancy.held[new.nodes] == state.number_of[record.id]).any(axis=1),
        "has the wrong GPUs or labels": needs(state, access_of(state, spec, gpu_type, NOBODY))[new.nodes] == BARRED,
    }
    if not spec.borrow:
        faults["is a standby"] = occupancy.kept[new.nodes] & STANDBY != 0
    if spec.exclude:
        faults["is excluded"] = np.isin(new.nodes, excluded(topology, spec))
    for fault, found in faults.items():
        if np.any(found):
            raise InputError(f"node {quote(topology.names[new.nodes[np.argmax(found)]])} {fault}")


def _check_racks(state: State, record: Record, held: Allocation, target: Allocation) -> None:
    """Only where the job gains nodes: a step need not mend what was out of order before."""
    topology, occupancy, spec = state.topology, state.occupancy, record.spec
    racks, starts = topology.rack_of[target.nodes], target.starts()
    domains = topology.domain_of[spec.slice_level][racks]
    if (domains != domains[starts].repeat(target.sizes)).any():
        raise InputError(f"a slice would not sit in one {topology.levels[spec.slice_level]}")
    if spec.within >= 0 and np.ptp(topology.domain_of[spec.within][racks]):
        raise InputError(f"it would not sit in one {topology.levels[spec.within]}")
    slices_in, before, after = Counter(racks[starts].tolist()), set(held.nodes.tolist()), set(target.nodes.tolist())
    for rack in sorted(set(topology.rack_of[list(after - before)].tolist())):
        nodes, name = range(*topology.bounds[rack : rack + 2]), "/".join(topology.racks[rack].path)
        if slices_in[rack] > (spec.max_slices_per_rack or len(starts)):
            raise InputError(f"rack {name} would have over {spec.max_slices_per_rack} of its slices")
        span = slice(nodes.start, nodes.stop)
        claims = occupancy.tally[span] + FIRM * (occupancy.kept[span] & STANDBY != 0)  # as if a job sat on each standby
        tally = dict(zip(nodes, claims.tolist(), strict=True))
        others = {node: value - tally_weight(spec) * (node in before) for node, value in tally.items()}
        if any(value >= (1 if spec.exclusive else SEALED) for value in others.values()):
            raise InputError(f"rack {name} would be shared with an exclusive job")
        firm = sum(bool(others[node] & ANY_FIRM) or node in after for node in nodes)
        allowed = max(len(nodes) - state.settings.spares.per_rack, sum(bool(v & ANY_FIRM) for v in tally.values()))
        if not spec.borrow and firm > allowed:
            raise InputError(f"it would take spares of rack {name}")


def rehearse(state: State, plan: Plan, *, assume_movable: bool = False) -> None:
    """Carry out the plan on a scratch state, or raise InputError that names the first step which can't be."""
    for index, step in enumerate(plan.steps):
        with inside(f"step {index} (job {quote(step.job)})", "steps", index):
            target = target_of(state, step, assume_movable=assume_movable)
        state.revision += 1
        state.put([state.jobs[step.job]._replace(held=target, generation=state.revision)])
