"""Nodes that keep their place and their GPUs, and change only in their labels, resources or `used`.

Under Kubernetes that happens whenever a foreign pod starts or ends. So a step, a standby or the room that is gathered
for the head of the queue is given up only if the change takes something from it.
"""

import numpy as np

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.capacity import IF_EMPTY
from rackfit.cluster.claims import idle_gpu_indices
from rackfit.cluster.closures import Closure, lasting_leeway
from rackfit.cluster.holds import FOR_QUEUE_HEAD, racks_have_hold
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import IDLE
from rackfit.cluster.racks import Kind
from rackfit.cluster.record import Record
from rackfit.cluster.resources import GPUS, PODS
from rackfit.cluster.roles import RoleSpec
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.engine import pools, step_endings
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.demand import demand_under


def give_up_what_is_spoilt(ledger: Ledger, before: Topology, nodes: Int64s) -> None:
    """Just after the nodes have changed from how they were `before`."""
    state = ledger.state
    for record in state.jobs_on(nodes) if ledger.moving else ():
        if (step := record.handover) and step.target and record.held:
            arrivals = np.intersect1d(step.target.nodes[record.held.differing(step.target)], nodes)
            if any(_is_spoilt_for(state, record, node, before.kind_of(node)) for node in arrivals.tolist()):
                step_endings.call_off(ledger, record.id, "a node has changed")
    pools.give_up(ledger, nodes[state.column("outside_gpus")[nodes] > 0])
    if state.gathering and racks_have_hold(state.fleet, FOR_QUEUE_HEAD, nodes):
        head = state.jobs.get(state.gathering.job)
        if not head or not _fits_gathered_room(state, head):
            ledger.gather(None)


def _is_spoilt_for(state: State, record: Record, node: int, old: Kind) -> bool:
    """Whether a node that a step moves the job to has lost a label that it selects, or something that it takes."""
    spec, new = record.spec, state.topology.kind_of(node)
    askers: list[Spec | RoleSpec] = [spec, *spec.roles]
    lost_labels = set(old.labels).difference(new.labels)
    if any(lost_labels.intersection(one.selector) for one in askers):
        return True
    unclaimed_gpus = len(idle_gpu_indices(state.fleet, np.array([node]))[0])
    if _has_less(old, new, GPUS) and state.column("outside_gpus")[node] > unclaimed_gpus:
        return True
    idle = dict(zip([PODS, *state.amounts.number_of], state.fleet.amounts[IDLE, :, node].tolist(), strict=True))
    taken = [PODS, *(name for one in askers for name, _ in one.resources)] if spec.takes_resources else []
    return any(idle[name] < 0 and _has_less(old, new, name) for name in taken)


def _has_less(old: Kind, new: Kind, resource: str) -> bool:
    was, now = (dict(kind.resources).get(resource, 0) - dict(kind.used).get(resource, 0) for kind in (old, new))
    return now < was


def _fits_gathered_room(state: State, head: Record) -> bool:
    closure = Closure(lasting_leeway(state, head.spec).hard, only_gathered=True)
    return demand_under(state, head.spec, closure).fits(IF_EMPTY)
