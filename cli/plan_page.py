"""A plan as one HTML page to pass round for review. It needs no network and no scripts, and it prints."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import get_args

from rackfit.cli.output import count, span_text
from rackfit.cli.plan_figures import cost_curve, rack_maps
from rackfit.cli.plan_rehearsal import Action, Rehearsal, Rehearsed, rehearsal_of
from rackfit.cli.plan_report import compared, gpu_hours
from rackfit.cluster import Cluster, Plan, Step
from rackfit.cluster.errors import some
from rackfit.cluster.formats.text import write_text

OPEN_ROWS = 100  # of a table. The rest are folded away, and so are neither laid out nor printed until asked for.
MAX_ROWS = 20_000
_MAX_NAMES = 10
_MAX_SLICES = 8  # in the row of one step

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 66em; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere; print-color-adjust: exact }
h1 { line-height: 1.2; margin: .1em 0 .5em } h2 { margin: 1.8em 0 .3em; break-after: avoid }
h2 + p { margin-top: 0; break-after: avoid } .about { color: #57606a; margin: 0 }
.alert { border: 2px solid #c23b00; border-left-width: 10px; background: #fff4ee; padding: .7em 1em; font-size: 1.1em }
.answer { font-size: 1.1em; padding-left: 1.2em } .answer li { margin: .25em 0 }
table { border-collapse: collapse } tr, figure, dl { break-inside: avoid }
td, th { padding: .2em .7em; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
th { border-color: #888; vertical-align: bottom; overflow-wrap: normal }
.n { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.name { min-width: 6em } .word { white-space: nowrap } .total td { font-weight: bold; border-top: 1px solid #888 }
.maps td { border: 0; padding: 1px .7em; vertical-align: middle } .shapes { position: absolute; width: 0; height: 0 }
.rack { padding: 2px; border: 2px solid transparent; border-radius: 5px; vertical-align: middle;
  max-width: calc(100% - 8px) }
.slot { border-color: #00795a }
.legend { display: flex; flex-wrap: wrap; gap: .2em 1.4em; list-style: none; padding: 0; break-after: avoid }
.legend svg { vertical-align: middle; max-width: none }
figure { margin: 0 } figure svg { max-width: 100%; height: auto } summary { margin: .6em 0; cursor: pointer }
dl { display: grid; grid-template-columns: max-content auto; gap: .3em 1.2em } dt { font-weight: bold } dd { margin: 0 }
@media screen and (max-width: 48em) { table { display: block; overflow-x: auto } .rack { max-width: none } }
@media print { body { font-size: 11px; margin: 0 } nav { display: none } }
"""
_TERMS = {
    "slot": "Free room in one rack for a whole slice: the part of a large job that must share a rack.",
    "spare": "A free node that is held back for repairs, as is a standby. It is in no slot.",
    "cost": "The work that is lost: each job's GPUs, times the time that it needs to restart and to redo unsaved work. "
    "A job that shrinks also loses the work of the GPUs that it gives up, until it is expected to grow again.",
    "bound": "A proven floor: no plan that gets as far costs less, with the moves that the planner considered.",
    "greedy plan": "The quick plan that takes the cheapest rack first. It is what the search has to beat.",
    "moved": "The job stops, and starts again with some or all of its slices on other nodes.",
    "evicted": "A borrower, which runs on lent nodes, must leave them and is given no others.",
    "shrunk": "An elastic job gives up some slices, and goes on with the rest.",
    "exchange": "Jobs that stop together, to take one another's nodes. If one declines, all stay where they are.",
}


def write_report(path: Path, plan: Plan, cluster: Cluster, price: float) -> None:
    """`cluster` is as it was before the plan, and `price` is in dollars a GPU-hour."""
    rehearsal, topology = rehearsal_of(plan, cluster), cluster.topology
    sections = {}
    if plan.steps:
        sections = {
            "Racks before and after": rack_maps(rehearsal, plan),
            "Moves by tenant": _tenants(rehearsal, price),
            "Cost against slots": f"<p>{_about_the_curve(rehearsal)}</p>\n{cost_curve(rehearsal, plan, price)}",
            "Steps": _steps(rehearsal),
        }
    if plan.waits_for:
        sections["Jobs waited for"] = _waits(rehearsal, plan)
    terms = "".join(f"<dt>{term}</dt><dd>{meaning}</dd>\n" for term, meaning in _TERMS.items())
    sections["Terms"] = f"<dl>{terms}</dl>"
    title = _headline(plan, rehearsal, price)
    size = f"{count(topology.total_gpus, 'GPU')} in {count(len(topology.racks), 'rack')}"
    links = " · ".join(f'<a href="#part{i}">{heading}</a>' for i, heading in enumerate(sections))
    parts = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>rackfit plan: {title}</title><style>{_STYLE}</style>",
        f'<p class="about">A rackfit plan for {size}, at revision {cluster.revision:,}</p>\n<h1>{title}</h1>',
        *(f'<p class="alert"><b>{lead}</b> {escape(text)}</p>' for lead, text in _alerts(plan, rehearsal)),
        '<ul class="answer">',
        *(f"<li>{escape(sentence)}</li>" for sentence in _answer(plan, rehearsal, price)),
        "</ul>",
        f"<nav>{links}</nav>" if plan.steps else "",
        *(f'<h2 id="part{i}">{heading}</h2>\n{body}' for i, (heading, body) in enumerate(sections.items())),
        "</html>\n",
    ]
    write_text(path, "\n".join(parts))


def _dollars(gpu_s: float, price: float) -> str:
    return f"${gpu_s / 3600 * price:,.2f}"


def _names(names: Sequence[str]) -> str:
    return some(names, _MAX_NAMES, ", ")


def _headline(plan: Plan, rehearsal: Rehearsal, price: float) -> str:
    if not plan.steps:
        return "Nothing needs to move" if plan.reached else "No plan was found that meets the wish"
    won, gains = plan.slots_after - plan.slots_before, []
    if plan.for_jobs:
        gains.append(f"room for {count(len(plan.for_jobs), 'job')}")
    if drained := len(_drained(plan, rehearsal)[0]):
        gains.append(f"{count(drained, 'rack')} drained")
    if won > 0 and not drained:
        gains.append(count(won, "more slot"))
    text = f"{' and '.join(gains) or count(len(plan.steps), 'step')}, for {gpu_hours(plan.cost)}"
    return f"{text[0].upper()}{text[1:]} ({_dollars(plan.cost, price)})"


def _drained(plan: Plan, rehearsal: Rehearsal) -> tuple[list[int], list[int]]:
    """Of the racks that the plan is to drain, those that end up empty and those that don't."""
    racks = rehearsal.before.topology.racks_at(plan.empties).tolist()
    return [rack for rack in racks if rehearsal.is_empty(rack)], [
        rack for rack in racks if not rehearsal.is_empty(rack)
    ]


def _alerts(plan: Plan, rehearsal: Rehearsal) -> list[tuple[str, str]]:
    alerts = [] if plan.reached else [("This plan does not meet the wish.", plan.reason)]
    moved = dict.fromkeys(one.step.job for one in rehearsal.steps if one.action != "evicted")
    if fixed := [job for job in moved if not rehearsal.before.jobs[job].spec.movable]:
        text = f"It stops {count(len(fixed), 'job')} not marked movable: {_names(fixed)}."
        alerts.append(("This plan only shows what could be gained, and can't be applied.", text))
    return alerts


def _answer(plan: Plan, rehearsal: Rehearsal, price: float) -> list[str]:
    """Sentences of plain text."""

    def racks(numbers: Sequence[int]) -> str:
        return _names(["/".join(rehearsal.before.topology.racks[rack].path) for rack in sorted(numbers)])

    def priced(gpu_s: float) -> str:
        return f"{gpu_hours(gpu_s)} ({_dollars(gpu_s, price)})"

    slots = f"Slots of {count(rehearsal.slice, 'node')}"
    if plan.slots_after == plan.slots_before:
        said = [f"{slots} stay at {plan.slots_before:,}."]
    else:
        said = [f"{slots} go from {plan.slots_before:,} to {plan.slots_after:,}."]
    if plan.waits_for:
        said[0] += f" After waiting for {count(len(plan.waits_for), 'job')} to end: {plan.slots_after_waiting:,}."
    if plan.for_jobs:
        said.append(f"There is then room for {count(len(plan.for_jobs), 'job')}: {_names(plan.for_jobs)}.")
    drained, occupied = _drained(plan, rehearsal)
    if drained:
        said.append(f"It leaves {count(len(drained), 'rack')} empty, to be drained: {racks(drained)}.")
    if lost := int(rehearsal.slots_after[drained].sum()):
        said[-1] += f" That takes away {lost:,} of the slots."
    if occupied:
        said.append(
            f"After its steps, jobs are still on {count(len(occupied), 'rack')} to be drained: {racks(occupied)}."
        )
    if emptied := list(set(filter(rehearsal.is_empty, rehearsal.racks)).difference(drained)):
        said.append(
            f"It leaves {count(len(emptied), 'other rack' if drained else 'rack')} with no job: {racks(emptied)}."
        )
    if plan.reserves:
        nodes = count(sum(reserve.nodes for reserve in plan.reserves), "node")
        said.append(
            f"From its end on, {nodes} will be held back for repairs, which counts as {priced(plan.held_cost)}."
        )
    if plan.steps:
        done = ", ".join(
            f"{count(jobs, 'job')} {action}" for action, jobs in _jobs_by_action(rehearsal.steps).items() if jobs
        )
        exchanges = len({step.exchange for step in plan.steps} - {0})
        among = f", with {count(exchanges, 'exchange')}" if exchanges else ""
        said.append(f"It takes {count(len(plan.steps), 'step')}{among}: {done}.")
        whole = replace(plan, cost=plan.cost + plan.held_cost)  # as the bound and the greedy plan count it
        cost = f"{gpu_hours(plan.cost)} of lost work{compared(whole) if plan.reached else ''}"
        said.append(f"It costs {cost}. At ${price:,.2f} a GPU-hour that is {_dollars(plan.cost, price)}.")
        if plan.bound is None:
            said.append("No bound is known, so a cheaper plan may exist.")
        elif plan.reached:
            said.append(f"The bound is {priced(plan.bound)}{f', if {plan.assumes}' if plan.assumes else ''}.")
    return said


def _jobs_by_action(steps: Sequence[Rehearsed]) -> dict[str, int]:
    return {action: len({one.step.job for one in steps if one.action == action}) for action in get_args(Action)}


def _table(columns: dict[str, str], rows: Sequence[Sequence[object]], total: Sequence[object] = ()) -> str:
    """`columns` gives each heading its class. Cells are plain text, and a column with nothing in it is left out."""
    shown = [(i, *column) for i, column in enumerate(columns.items()) if any(row[i] != "" for row in rows)]
    starts = {i: f' class="{style}"' if style else "" for i, _, style in shown}
    head = f"<thead><tr>{''.join(f'<th{starts[i]}>{heading}</th>' for i, heading, _ in shown)}</tr></thead>\n"

    def cells(row: Sequence[object]) -> str:
        texts = (f"{row[i]:,}" if isinstance(row[i], int) else escape(str(row[i])) for i in starts)
        return "".join(f"<td{start}>{text}" for start, text in zip(starts.values(), texts, strict=True))

    def body(part: Sequence[Sequence[object]]) -> str:
        return "".join(f"<tr>{cells(row)}\n" for row in part)

    last = f'<tr class="total">{cells(total)}\n' if total else ""
    text = f"<table>{head}{body(rows[:OPEN_ROWS])}{last}</table>"
    if folded := rows[OPEN_ROWS:MAX_ROWS]:
        summary = f"<summary>{count(len(folded), 'more row')}</summary>"
        text += f"\n<details>{summary}<table>{head}{body(folded)}</table></details>"
    if len(rows) > MAX_ROWS:
        text += f"\n<p>A table stops at {MAX_ROWS:,} rows, so this one lacks {len(rows) - MAX_ROWS:,}.</p>"
    return text


def _tenants(rehearsal: Rehearsal, price: float) -> str:
    def row(name: str, steps: Sequence[Rehearsed]) -> tuple[object, ...]:
        gpus = {one.step.job: one.gpus for one in reversed(steps)}  # a job with two steps counts once, as it began
        cost = sum(one.step.cost for one in steps)
        jobs = (len(gpus), *_jobs_by_action(steps).values())
        return name, *jobs, sum(gpus.values()), f"{cost / 3600:,.2f}", _dollars(cost, price)

    by_tenant: dict[str, list[Rehearsed]] = defaultdict(list)
    for one in rehearsal.steps:
        by_tenant[one.tenant].append(one)
    ranked = sorted(by_tenant.items(), key=lambda item: (-sum(one.step.cost for one in item[1]), item[0]))
    columns = {"tenant": "name"} | dict.fromkeys(("jobs", *get_args(Action), "GPUs", "GPU-hours", "dollars"), "n")
    rows = [row(tenant or "(no tenant)", steps) for tenant, steps in ranked]
    table = _table(columns, rows, row("in all", rehearsal.steps) if len(rows) > 1 else ())
    return f"<p>Whoever loses most comes first. The GPUs are all that these jobs have before the plan.</p>\n{table}"


def _about_the_curve(rehearsal: Rehearsal) -> str:
    text = (
        "The plan can stop after any step, except within an exchange. The curve shows what it has cost and won by then."
    )
    start, last = int(rehearsal.slots_before.sum()), rehearsal.steps[-1]
    halfway = next((one for one in rehearsal.steps if 2 * one.slots >= start + last.slots), last)
    if start < halfway.slots < last.slots and last.cost_so_far:
        won = f"The first {halfway.slots - start:,} of the {last.slots - start:,} new slots"
        text += f" {won} can be had for {halfway.cost_so_far / last.cost_so_far:.0%} of the cost."
    return text


def _steps(rehearsal: Rehearsal) -> str:
    columns = {"step": "n", "exchange": "n", "job": "name", "tenant": "name", "action": "word", "nodes": ""}
    columns |= dict.fromkeys(("GPUs", "GPU-hours", "slots then"), "n")
    rows = [
        (index, step.exchange or "", step.job, tenant, action, _nodes(step), gpus, f"{step.cost / 3600:,.2f}", slots)
        for index, (step, action, tenant, gpus, _, slots) in enumerate(rehearsal.steps)
    ]
    return f"<p>In the order in which they start. Only the slices that change are named.</p>\n{_table(columns, rows)}"


def _nodes(step: Step) -> str:
    if not step.moves:
        dropped = Counter(step.before) - Counter(step.slices)  # pods on one node may be slices with the same name
        return f"leaves {some(list(dropped), _MAX_SLICES, '; ')}"
    moves = [f"{old} → {new}" for old, new in zip(step.before, step.slices, strict=True) if old != new]
    return some(moves, _MAX_SLICES, "; ") or "other GPUs of the same nodes"


def _waits(rehearsal: Rehearsal, plan: Plan) -> str:
    state, rows = rehearsal.before, list[Sequence[object]]()
    for job in plan.waits_for:
        if (record := state.jobs.get(job)) and record.held:
            left_s = max(record.ends_at - state.now, 0)
            ends = span_text(left_s) if left_s < float("inf") else "not known"
            nodes = state.topology.hostlist(record.held.present().nodes)
            rows.append((job, record.spec.tenant, nodes, state.held_gpus(record), ends))
        else:  # a server's plan may be older than its snapshot
            rows.append((job, "", "", "", "has ended"))
    table = _table({"job": "name", "tenant": "name", "nodes": "", "GPUs": "n", "ends in": "n"}, rows)
    return f"<p>These are expected to end soon, so the plan leaves them alone and counts on their room.</p>\n{table}"
