"""What a plan does to a cluster, step by step. It is found by carrying the plan out on a scratch state."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rackfit.cluster import Cluster, InputError, Plan, Step
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.capacity import capacity_of, plain_request
from rackfit.cluster.plan import units_of
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.heuristics.steps import rehearse

Action = Literal["moved", "evicted", "shrunk"]


class Rehearsed(NamedTuple):
    """One step, and what came of it."""

    step: Step
    action: Action
    tenant: str
    gpus: int  # all that its job has before it
    # If the plan stops after it. All the steps of an exchange have the figures for the whole exchange.
    cost_so_far: float
    slots: int


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    before: State
    after: State
    slice: int  # the size of the slots that are counted
    slots_before: Int64s  # by rack
    slots_after: Int64s  # by rack
    steps: list[Rehearsed]
    racks: list[int]  # those that change, in the order in which the steps reach them
    left: dict[int, Action]  # by node id: what happens to a job that leaves it
    entered: set[int]  # the ids of the nodes on which a job arrives

    def is_empty(self, rack: int) -> bool:
        """Whether no job is on it afterwards."""
        return not self.after.column("claims")[self.after.topology.nodes_of(rack)].any()


def rehearsal_of(plan: Plan, cluster: Cluster) -> Rehearsal:
    """Raises InputError if the plan does not suit the cluster."""
    before, state, size = State(cluster), State(cluster), plan.slice or cluster.settings.slice
    slots_before = slots_by_rack(before, size)
    slots, total, cost = slots_before.copy(), int(slots_before.sum()), 0.0
    steps: list[Rehearsed] = []
    changed: dict[int, None] = {}
    left: dict[int, Action] = {}
    entered: set[int] = set()
    for _, unit in units_of(plan.steps):
        olds = [state.jobs.get(step.job) for step in unit]
        try:
            rehearse(state, Plan(steps=unit), assume_movable=True)
        except InputError:
            rehearse(before, plan, assume_movable=True)  # its error has the step's number in the whole plan
            raise
        touched: list[int] = []
        arrivals: list[int] = []
        for step, old in zip(unit, olds, strict=True):
            was, now = _ranks_by_node(old), _ranks_by_node(state.jobs.get(step.job))
            gone, come = was - now, now - was
            left |= {node: _action(step) for node in gone if node not in entered and node not in left}
            entered.difference_update(node for node in gone if not state.column("claims")[node])
            arrivals += come
            touched += cluster.topology.rack_of[[*gone, *come]].tolist()
        entered.update(arrivals)  # only now, as the jobs of an exchange all leave before any arrives
        for rack in dict.fromkeys(touched):
            changed[rack], counted = None, _slots_in(state, size, rack)
            total, slots[rack] = total + counted - slots.item(rack), counted
        cost += sum(step.cost for step in unit)
        for step, old in zip(unit, olds, strict=True):
            assert old
            steps.append(Rehearsed(step, _action(step), old.spec.tenant, state.held_gpus(old), cost, total))
    return Rehearsal(
        before=before,
        after=state,
        slice=size,
        slots_before=slots_before,
        slots_after=slots,
        steps=steps,
        racks=list(changed),
        left=left,
        entered=entered,
    )


def _action(step: Step) -> Action:
    if step.moves:
        return "moved"
    return "shrunk" if step.slices else "evicted"


def _ranks_by_node(record: Record | None) -> Counter[int]:
    return Counter(record.held.nodes.tolist() if record and record.held else ())


def _slots_in(state: State, size: int, rack: int) -> int:
    """One rack's entry of `slots_by_rack`."""
    only, types = range(rack, rack + 1), state.topology.gpu_types
    slots: int = capacity_of(state, plain_request(state), racks=only).room.item() // size
    if not slots or len(types) <= 1:
        return slots
    by_type = [capacity_of(state, plain_request(state, one), racks=only).open // size for one in types]
    return min(slots, int(np.sum(by_type)))
