"""Applying a plan, a step at a time.

A step that moves a job holds its target nodes and gives the job a notice. The job keeps its old nodes until it vacates,
and in an exchange until all have, so a step can be called off at no cost, and a plan can stop anywhere.
step_starts.py and step_endings.py see to the steps, and this to the whole.
"""

import dataclasses
import math

from msgspec.structs import replace

from rackfit.cluster import checks, new_input
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.limits import MAX_RACK_NODES
from rackfit.cluster.plan import Applying, Plan, Score, units_of
from rackfit.cluster.racks import Path
from rackfit.cluster.state import Cluster, State
from rackfit.cluster.summary import slots_by_rack
from rackfit.engine import nodes, pools, step_endings
from rackfit.engine.admission import start_on_planned_room
from rackfit.engine.events import PlanChanged
from rackfit.engine.ledger import Ledger
from rackfit.engine.step_starts import start_ready_steps
from rackfit.heuristics.steps import rehearse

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
    end(ledger, "replaced by another")
    state = ledger.state
    size = plan.slice or state.settings.slice
    slots, promised = int(slots_by_rack(state, size).sum()), plan.slots_after if plan.slice else None
    applying = Applying(
        pending=tuple(plan.steps),
        for_jobs=tuple(plan.for_jobs),
        waits_for=tuple(plan.waits_for),
        keeps=_racks_to_keep(ledger, plan),
        reserves=None if plan.reserves is None else tuple(plan.reserves),
        score=Score(len(plan.steps), size, slots, state.now, promised) if plan.steps else None,
        empties=tuple(dict.fromkeys(map(tuple, plan.empties))),
    )
    detail = f"{len(plan.steps):,} steps, from {plan.slots_before:,} slots to {plan.slots_after:,}"
    ledger.commit([PlanChanged(ledger.generation, state.now, "plan_started", detail, applying)])


def _racks_to_keep(ledger: Ledger, plan: Plan) -> tuple[Path, ...]:
    """A job that is evicted or shrunk would come straight back, or take the room that another step is to have."""
    paths = [*plan.keeps, *plan.empties]
    if not all(step.moves for step in plan.steps):
        paths += (path for step in plan.steps for path in step.clears)
        used = {rack for step in plan.steps for rack in ledger.footprints.of(step).enters}
        paths += (ledger.state.topology.racks[rack].path for rack in sorted(used))
    return tuple(dict.fromkeys(map(tuple, paths)))


def end(ledger: Ledger, why: str = "") -> bool:
    """Without `why`, it has run its course. Notices to evict or shrink still stand. False if there was no plan."""
    state = ledger.state
    step_endings.withdraw(ledger, sorted(map(state.jobs.__getitem__, ledger.moving), key=lambda record: record.order))
    if not state.applying:
        return False
    score = _final_score(state, state.applying, why)
    detail = score.in_words() if score else why or "no step is left"
    ledger.commit([PlanChanged(ledger.generation, state.now, "plan_ended", detail, score=score)])
    ledger.needs_pass, ledger.plan_resumes_at = True, math.inf
    ledger.footprints.forget()
    return True


def slots_so_far(state: State, applying: Applying) -> int:
    """A rack that the plan has opened to the queue counts with the slots that it had then, if those are more."""
    assert applying.score
    slots = slots_by_rack(state, applying.score.slice)
    for path, then in applying.opened.items():
        if (rack := state.topology.rack_at(path)) is not None:
            slots[rack] = max(slots[rack], then)
    return int(slots.sum())


def _final_score(state: State, applying: Applying, why: str) -> Score | None:
    if not (score := applying.score):
        return None
    result = "finished" if score.moved == score.steps else "partly done" if score.moved else "nothing moved"
    drained = [] if why else state.topology.racks_at(applying.empties).tolist()
    return score._replace(
        dropped=score.dropped + len(applying.pending) + len(applying.moving),
        slots_after=slots_so_far(state, applying),
        ended_at=state.now,
        ending=why or result,
        racks_drained=len(drained),
        racks_emptied=sum(not state.jobs_on(state.topology.nodes_of(rack), leavers_too=True) for rack in drained),
    )


def carry_on(ledger: Ledger) -> None:
    """Note the steps that have ended, start those that can, and end the plan when none is left."""
    state, ledger.plan_resumes_at = ledger.state, math.inf
    assert state.applying
    for _, unit in units_of(state.applying.moving):
        step_endings.review(ledger, unit)
    start_ready_steps(ledger)
    if not state.applying.pending and not state.applying.moving and not _waits(ledger, state.applying):
        _finish(ledger, state.applying)


def _finish(ledger: Ledger, applying: Applying) -> None:
    """The room goes to what it was made for, before anybody else sees it."""
    state, topology = ledger.state, ledger.state.topology
    end(ledger)
    drained = topology.nodes_in(topology.racks_at(applying.empties))
    nodes.report(ledger, down=(), drained=topology.names[drained].tolist(), up=())
    if applying.reserves is not None:
        pools.hold_back(ledger, applying.reserves)
    for record in filter(None, map(state.jobs.get, applying.for_jobs)):
        if record.status == "queued":
            start_on_planned_room(ledger, record)


def _waits(ledger: Ledger, applying: Applying) -> bool:
    """Whether room is still being kept for a queued job, until others have ended."""
    state = ledger.state
    if not any(record.status == "queued" for record in filter(None, map(state.jobs.get, applying.for_jobs))):
        return False
    ends = [record.ends_at + _OVERRUN_S for record in filter(None, map(state.jobs.get, applying.waits_for))]
    ledger.plan_resumes_at = min((end for end in ends if state.now < end < math.inf), default=math.inf)
    return ledger.plan_resumes_at < math.inf
