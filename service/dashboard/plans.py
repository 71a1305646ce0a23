"""How the plan under way is faring, or how the last one did."""

from itertools import islice
from typing import Any

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.plan import Step
from rackfit.cluster.state import State
from rackfit.engine.plans import slots_so_far
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.paging import Page, page_of

_STEPS_DRAWN = 60
_SLICES_SHOWN = 8  # of one step


def plan_figures(state: State) -> dict[str, Any] | None:
    """The fields of a Score, and the steps that are left. Only those are known of a plan from the first release."""
    plan = state.applying
    if not plan or not (plan.score or plan.pending or plan.moving):
        return state.last_plan and state.last_plan._asdict()
    left = {"under_way": True, "with_notice": len(plan.moving), "pending": len(plan.pending)}
    return left | plan.score._asdict() | {"slots_after": slots_so_far(state, plan)} if plan.score else left


def _steps_left(state: State) -> list[tuple[Step, bool]]:
    """Each with whether it is under way."""
    plan = state.applying
    return [(step, True) for step in plan.moving] + [(step, False) for step in plan.pending] if plan else []


def _moves(step: Step) -> list[tuple[str, str]]:
    """The hostlists of each slice that moves, before and after."""
    return [(old, new) for old, new in zip(step.before, step.slices, strict=False) if old != new] if step.moves else []


def steps(mirror: Mirror, first: int) -> Page:
    state = mirror.state

    def row(step: Step, under_way: bool) -> dict[str, Any]:
        moves, record = _moves(step), state.jobs.get(step.job)
        return {
            "job": step.job,
            "does": "move" if step.moves else "shrink" if step.slices else "evict",
            "moves": moves[:_SLICES_SHOWN],
            "more_moves": max(len(moves) - _SLICES_SHOWN, 0),
            "exchange": step.exchange,
            "under_way": under_way,
            "deadline": record.handover.deadline if record and record.handover and record.handover.is_timed else None,
            "awaits_checkpoint": bool(state.applying and step.job in state.applying.waiting),
        }

    return page_of(_steps_left(state), first, lambda item: row(*item))


def arrows(state: State) -> list[tuple[int, int, bool]]:
    """For the next steps: the place of the middle of a slice, that of its new nodes, and whether it is under way."""
    topology, found = state.topology, list[tuple[int, int, bool]]()
    for step, under_way in islice(_steps_left(state), _STEPS_DRAWN):
        for move in _moves(step)[:_SLICES_SHOWN]:
            ends = [topology.node_named(names[len(names) // 2]) for names in map(hostlist.expand, move) if names]
            if len(ends) == 2 and None not in ends:
                start, end = topology.places(np.array(ends)).tolist()
                found.append((start, end, under_way))
    return found
