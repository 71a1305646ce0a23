"""The pooling plan under `auto`. It moves nobody: pools fill as room appears, or by the plans that refill them."""

import numpy as np

from rackfit.cluster import Cluster
from rackfit.cluster.capacity import capacity_of, plain_request
from rackfit.cluster.plan import Plan, Reserve
from rackfit.cluster.standbys import Pool
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.solver.auto.faults_seen import DAY_S, faults_seen
from rackfit.solver.auto.model import best_choice, spares_of, standbys_problem, whole_problem
from rackfit.solver.auto.survey import Survey
from rackfit.solver.effort import Effort


def plan_auto(cluster: Cluster, effort: Effort) -> Plan:
    state = State(cluster)
    reserves, size = reserves_that_pay(state, effort), state.settings.slice
    slots, topology = int(slots_by_rack(state, size).sum()), state.topology
    held_gpus = sum(one.nodes for one in reserves) * topology.total_gpus / max(topology.hardware.total(), 1)
    return Plan(
        slice=size,
        slots_before=slots,
        slots_after=slots,
        slots_after_waiting=slots,
        reserves=reserves,
        held_cost=held_gpus * DAY_S,
    )


def reserves_that_pay(state: State, effort: Effort) -> list[Reserve]:
    """It only reads the state. Each spare is a reserve of its own, so that using one leaves the others held."""
    seen, racks, reserves = faults_seen(state), state.topology.racks, []
    for index, gpu_type in enumerate(state.topology.gpu_types):
        survey, share = Survey(state, gpu_type, seen), effort.share(1 / (len(state.topology.gpu_types) - index))
        problem = whole_problem(survey)
        kept = spares_of(problem, best_choice(problem, share.share(0.5))) if problem.groups else {}
        # A spare that a job still runs on is no help yet, so the standbys are chosen again, for the present.
        choice = best_choice(standbys_problem(survey), share)
        for pool, count in sorted(choice.standbys.items()):
            reserves += [
                Reserve(path=racks[rack].path, nodes=pool.nodes, gpu_type=gpu_type, pool=pool.path)
                for rack in _likeliest_racks(state, pool, count)
            ]
        for rack, count in sorted(kept.items()):
            reserves += [Reserve(path=racks[rack].path, nodes=1, gpu_type=gpu_type, pool=racks[rack].path)] * count
    return reserves


def _likeliest_racks(state: State, pool: Pool, count: int) -> list[int]:
    """One for each standby: where it is now, then where there is a free slot, and then where there is most room."""
    topology = state.topology
    racks = topology.racks_under(pool.path)
    held = [topology.rack_of.item(first) for first, standby in state.standbys.held.items() if standby.pool == pool]
    room = capacity_of(state, plain_request(state, pool.gpu_type), racks=racks).room
    free = np.repeat(racks, room // pool.nodes)[::-1]
    others = np.resize(racks.start + np.argsort(-(room % pool.nodes), kind="stable"), count)
    return [*sorted(held), *free.tolist(), *others.tolist()][:count]
