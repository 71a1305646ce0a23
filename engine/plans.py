"""Applying a plan, a step at a time.

A step holds its target nodes and gives its job a notice. The job keeps its old nodes until it vacates, so a step can
be called off at no cost, and a plan can stop anywhere. Each step is checked against the present state as it starts.
"""

import dataclasses
import math
from collections import Counter

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import checks, hostlist, new_input
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.limits import MAX_RACK_NODES
from rackfit.cluster.plan import Applying, Plan, Reserve, Step
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.standbys import Pool
from rackfit.cluster.state import Cluster, State
from rackfit.engine import pools
from rackfit.engine.admission import start_on_planned_room
from rackfit.engine.answers import names_of
from rackfit.engine.events import PlanChanged
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.handovers import with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.steps import move_cost, rehearse, target_of

_OVERRUN_S = 300  # how long a plan waits for a job beyond its expected end


def check(cluster: Cluster, plan: Plan) -> None:
    """Raise InputError, naming the step and the cause, unless the whole plan could be carried out now."""
    new_input.check_plan(plan, cluster.topology.most_names)
    state = State(dataclasses.replace(cluster, applying=None))
    state.put([replace(record, handover=None) for record in cluster.records if record.moving])
    rehearse(state, plan)
    for i, reserve in enumerate(plan.reserves or ()):
        with inside(f"reserves[{i}]"):
            checks.whole("nodes", reserve.nodes, 1, MAX_RACK_NODES)
            if cluster.topology.rack_at(reserve.path) is None:
                raise InputError(f"there is no rack {quote('/'.join(reserve.path))}")


def advise(ledger: Ledger, detail: str) -> None:
    ledger.commit([PlanChanged(ledger.generation, ledger.state.now, "plan_advised", detail)])


def start(ledger: Ledger, plan: Plan) -> None:
    cancel(ledger, "replaced by another")
    reserves = None if plan.reserves is None else tuple(plan.reserves)
    applying = Applying(tuple(plan.steps), (), tuple(plan.for_jobs), tuple(plan.waits_for), tuple(plan.keeps), reserves)
    detail = f"{len(plan.steps):,} steps, from {plan.slots_before:,} slots to {plan.slots_after:,}"
    ledger.commit([PlanChanged(ledger.generation, ledger.state.now, "plan_started", detail, applying)])


def cancel(ledger: Ledger, why: str) -> bool:
    state = ledger.state
    if moving := sorted(map(state.jobs.__getitem__, ledger.moving), key=lambda record: record.order):
        ledger.write("updated", [with_nodes(ledger, record, record.held, None, "plan") for record in moving])
    if running := state.applying is not None:
        ledger.commit([PlanChanged(ledger.generation, state.now, "plan_ended", why)])
        ledger.needs_pass, ledger.plan_resumes_at = True, math.inf
    return running


def call_off(ledger: Ledger, record: Record, why: str) -> None:
    """Withdraw the notice of a job's step. It stays where it is."""
    ledger.write("updated", [with_nodes(ledger, record, record.held, None, "plan")])
    applying = ledger.state.applying
    for step in applying.moving if applying else ():
        if step.job == record.id:
            _drop(ledger, step, why)


def call_off_steps_on(ledger: Ledger, nodes: Int64s, why: str) -> None:
    for record in ledger.state.jobs_on(nodes) if ledger.moving else ():
        if record.moving:
            call_off(ledger, record, why)


def _end_step(ledger: Ledger, step: Step, how: str) -> None:
    detail = f"job {quote(step.job)}: {how}"
    ledger.commit([PlanChanged(ledger.generation, ledger.state.now, "step_ended", detail, job=step.job)])


def _drop(ledger: Ledger, step: Step, why: str) -> None:
    """With it go the steps that would clear only racks which now stay blocked."""
    _end_step(ledger, step, why)
    blocked, applying = set(step.clears), ledger.state.applying
    for other in applying.pending if applying else ():
        if other.clears and blocked.issuperset(other.clears):
            _end_step(ledger, other, f"of no use without the move of {quote(step.job)}")


def carry_on(ledger: Ledger) -> None:
    """Note the steps that have ended, start those that can, and end the plan when none is left."""
    state, ledger.plan_resumes_at = ledger.state, math.inf
    assert state.applying
    for step in state.applying.moving:
        record = state.jobs.get(step.job)
        if not (record and record.moving):
            if not record or not record.held or _is_at(state, record, step):
                _end_step(ledger, step, "done")
            else:
                _drop(ledger, step, "it changed meanwhile")
    while state.applying.pending and len(state.applying.moving) < state.settings.planning.moves_in_flight:
        if not _start_step(ledger, state.applying.pending[0], bool(state.applying.moving)):
            break
    if not state.applying.pending and not state.applying.moving and not _waits(ledger, state.applying):
        for_jobs, reserves = state.applying.for_jobs, state.applying.reserves
        cancel(ledger, "finished")
        if reserves is not None:
            _hold_back(ledger, reserves)
        for record in filter(None, map(state.jobs.get, for_jobs)):  # before anybody else sees the room
            if record.status == "queued":
                start_on_planned_room(ledger, record)


def _hold_back(ledger: Ledger, reserves: tuple[Reserve, ...]) -> None:
    """Replace the pools with those of a pooling plan, and fill them in the racks that it chose."""
    topology = ledger.state.topology
    pools.resize(ledger, dict(Counter(Pool(one.pool, one.gpu_type, one.nodes) for one in reserves)), planned=True)
    chosen = np.zeros(len(topology.racks), np.bool_)
    chosen[topology.racks_at(one.path for one in reserves if one.pool != one.path)] = True
    pools.refill_pools(ledger, chosen)


def _is_at(state: State, record: Record, step: Step) -> bool:
    return bool(record.held and names_of(state.topology, record.held.nodes) == hostlist.expand(step.slices))


def _start_step(ledger: Ledger, step: Step, others_moving: bool) -> bool:
    """Returns False if the step must wait: for nodes that others are leaving, or under the limit on cost."""
    state, limits = ledger.state, ledger.state.settings.planning
    record = state.jobs.get(step.job)
    if not record or not record.held:
        _end_step(ledger, step, "it has left by itself")
        return True
    try:
        target = target_of(state, step)
    except InputError as error:
        if not others_moving:
            _drop(ledger, step, f"stale: {error}")
        return not others_moving
    cost, recent = move_cost(state, record), [(at, paid) for at, paid in state.spent if at + 3600 > state.now]
    if limits.cost_per_hour_gpu_s and recent and cost + sum(paid for _, paid in recent) > limits.cost_per_hour_gpu_s:
        ledger.plan_resumes_at = recent[0][0] + 3600
        return False
    ledger.commit([PlanChanged(ledger.generation, state.now, "step_started", f"job {quote(step.job)}", cost=cost)])
    deadline = state.now + max(limits.step_timeout_s, record.spec.grace_s)
    handover = Handover(cause="plan", deadline=deadline, generation=ledger.generation, target=target)
    ledger.write("notice", [replace(record, generation=ledger.generation, handover=handover, moved_at=state.now)])
    give_up_if_taken(ledger, target.nodes[target.nodes != record.held.nodes])
    return True


def _waits(ledger: Ledger, applying: Applying) -> bool:
    """Whether room is still being kept for a queued job, until others have ended."""
    state = ledger.state
    if not any(record.status == "queued" for record in filter(None, map(state.jobs.get, applying.for_jobs))):
        return False
    ends = [record.ends_at + _OVERRUN_S for record in filter(None, map(state.jobs.get, applying.waits_for))]
    ledger.plan_resumes_at = min((end for end in ends if state.now < end < math.inf), default=math.inf)
    return ledger.plan_resumes_at < math.inf
