"""A plan, for people."""

import numpy as np

from rackfit.cli import rack_map
from rackfit.cli.output import console, count, print_table
from rackfit.cluster import Plan, Step
from rackfit.cluster.arrays import NO_NODES
from rackfit.cluster.errors import some
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack

_MAX_STEPS = 40
_MAX_RACKS = 48


def gpu_hours(gpu_s: float) -> str:
    return f"{gpu_s / 3600:,.{1 if gpu_s >= 3600 else 2}f} GPU-hours"


def compared(plan: Plan) -> str:
    text = ""
    if plan.greedy_cost and plan.cost < plan.greedy_cost:
        text = f", {1 - plan.cost / plan.greedy_cost:.1%} under the greedy plan"
    if not plan.reached:
        return f"{text}, and the wish is not met"
    if plan.bound is not None and plan.bound >= plan.cost:
        return f"{text}, which is the least possible"
    return text + (f", within {plan.cost / plan.bound - 1:.2%} of the bound" if plan.bound else "")


def _what_it_does(step: Step) -> str:
    if not step.slices:
        return f"evicted from {some(step.before, separator=', ')}"
    if not step.moves:
        return f"gives up {some([old for old in step.before if old not in step.slices], separator=', ')}"
    moves = [f"{old} > {new}" for old, new in zip(step.before, step.slices, strict=True) if old != new]
    return some(moves, separator=", ") + (f" (exchange {step.exchange})" if step.exchange else "")


def print_steps(plan: Plan) -> None:
    rows = []
    for index, step in enumerate(plan.steps[:_MAX_STEPS]):
        rows.append((index, step.job, f"{step.cost / 3600:,.2f}", _what_it_does(step)))
    print_table(("step", "job", "GPU-hours", "moves"), rows)
    if len(plan.steps) > _MAX_STEPS:
        print(f"and {count(len(plan.steps) - _MAX_STEPS, 'more step')}; --plan or --json has them all")


def _emptied(plan: Plan, after: State) -> str:
    """`slots_after` counts these racks' slots, though the plan's end drains them."""
    if not plan.empties:
        return ""
    racks = after.topology.racks_at(plan.empties)
    lost = int(slots_by_rack(after, plan.slice)[racks].sum())
    names = some(["/".join(path) for path in plan.empties], 5, ", ")
    return f"{names}, to be drained, which leaves {count(plan.slots_after - lost, 'slot')}"


def print_plan(plan: Plan, before: State, after: State, price: float) -> None:
    print_steps(plan)
    if plan.steps:
        _print_maps(before, after)
        print()

    def priced(gpu_s: float) -> str:
        return f"{gpu_hours(gpu_s)}, ${gpu_s / 3600 * price:,.2f}"

    waiting = f"{some(plan.waits_for, 5, ', ')}; then there will be {count(plan.slots_after_waiting, 'slot')}"
    lines = {
        "steps": f"{len(plan.steps):,}",
        "slots": f"{plan.slots_before:,} > {plan.slots_after:,} of {plan.slice} nodes "
        f"({plan.slots_after - plan.slots_before:+,})",
        "room for": some(plan.for_jobs, 5, ", "),
        "empties": _emptied(plan, after),
        "wait for": waiting * bool(plan.waits_for),
        "cost": priced(plan.cost) + compared(plan) * bool(plan.steps),
        "greedy": "does not get as far" if plan.greedy_cost is None else priced(plan.greedy_cost),
        "bound": "not known"
        if plan.bound is None
        else priced(plan.bound) + f", if {plan.assumes}" * bool(plan.assumes),
    }
    print("\n".join(f"{name:9} {text}" for name, text in lines.items() if text))


def _print_maps(before: State, after: State) -> None:
    moves = ((record.held, after.jobs[record.id].held) for record in before.jobs.values())
    nodes = [np.setxor1d(old.nodes, new.nodes if new else NO_NODES) for old, new in moves if old and old is not new]
    racks = before.topology.racks_of(np.concatenate([NO_NODES, *nodes]))
    which = f", the first {_MAX_RACKS} of {len(racks):,} racks that change" if len(racks) > _MAX_RACKS else ""
    for title, state in (("Before", before), ("After", after)):
        console.print(f"\n{title}{which}", style="bold")
        rack_map.print_racks(state, None if len(state.topology.racks) <= _MAX_RACKS else racks[:_MAX_RACKS])
