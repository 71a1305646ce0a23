"""`rackfit spares CLUSTER` and `simulate`."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from rackfit.cli import plans
from rackfit.cli.output import count, note, print_json, print_table
from rackfit.cli.plan_report import gpu_hours, print_steps
from rackfit.cli.source import Source, check_output
from rackfit.cluster import Cluster, Plan, save, save_plan
from rackfit.cluster.errors import some
from rackfit.cluster.formats.plan_file import document_of
from rackfit.cluster.state import State
from rackfit.heuristics.steps import rehearse
from rackfit.service.planner_process import PlannerProcess
from rackfit.sim import Outcome, Scenario, simulate
from rackfit.sim.fault_traces import DAY_S
from rackfit.sim.outcome import figures_of
from rackfit.sim.result_files import RUN_FILES, refuse_to_replace
from rackfit.solver.auto.reasons import reasons
from rackfit.solver.requests import Wish

_SCENARIO = {field.name for field in dataclasses.fields(Scenario)}


def plan_pools(source: Source, wish: Wish, to: Path | None, price: float, as_json: bool) -> int:
    if to:
        check_output(to, Path(source.name))
    with PlannerProcess() as process:
        cluster = source.read()
        plan = plans.search(process, cluster, wish)
    if to:
        save_plan(plan, to)
    if source.out:
        rehearse(after := State(cluster), plan)
        save(plans.settled(after, plan), source.out)
    if as_json:
        print_json(document_of(plan))
    else:
        _print_pools(cluster, plan, price, is_auto=cluster.settings.spares.auto and plan.greedy_cost is None)
    if not plan.reached:
        note(plan.reason)
    return int(not plan.reached)


def _print_pools(cluster: Cluster, plan: Plan, price: float, *, is_auto: bool) -> None:
    print_steps(plan)
    reserves, total = plan.reserves or (), plan.cost + plan.held_cost
    standbys, kept = list[str](), Counter[str]()
    for one in reserves:
        if one.nodes >= plan.slice or one.pool != one.path:
            standbys.append("/".join(one.path))
        else:
            kept["/".join(one.path)] += one.nodes
    spares = sorted(Counter(kept.values()).items())
    share = sum(one.nodes for one in reserves) / max(cluster.topology.size, 1)
    lines = {
        "standbys": f"{len(standbys):,}" + f": {some(standbys, 8)}" * bool(standbys),
        "spares": ", ".join(f"{n} in each of {count(racks, 'rack')}" for n, racks in spares) or "none",
        "held back": f"{share:.2%} of nodes, ${plan.held_cost / 3600 * price * 365:,.0f} a year unless lent",
    }
    if is_auto:
        lines["why"] = f"\n{'':11}".join(reasons(State(plans.settled(State(cluster), plan))))
    else:
        lines |= {
            "moves": f"{len(plan.steps):,}, which lose {gpu_hours(plan.cost)}",
            "cost": f"{gpu_hours(total)} for the moves and a day; the greedy plan, {gpu_hours(plan.greedy_cost or 0)}",
            "bound": "not known" if plan.bound is None else f"{gpu_hours(plan.bound)}, if {plan.assumes}",
        }
    print("\n".join(f"{name:10} {text}" for name, text in lines.items()))


def simulate_one(source: Source, flags: dict[str, Any], as_json: bool) -> None:
    scenario, out = Scenario(**{name: flags[name] for name in _SCENARIO}), flags["out"]
    if out:
        refuse_to_replace([source.name], out, RUN_FILES)
    outcome = simulate(source.read(), scenario, out=out, timeline_step_s=flags["timeline_step_s"], warn=note)
    if as_json:
        print_json(figures_of(outcome))
        return
    total = sum(outcome.gpu_hours.values()) or 1
    rows = (
        (name.replace("_", " "), round(hours), f"{hours / total:.2%}", "")
        for name, hours in outcome.gpu_hours.items()
        if hours or name not in ("reserved", "checkpointing")
    )
    print_table(("bucket", "GPU-hours", "share", ""), rows)
    lines = {
        "goodput": f"{outcome.goodput:.2%} over {_length(outcome.days * DAY_S)}, {outcome.lent:.2%} from borrowers",
        "value": f"{outcome.value:.2%}, with borrowers' work counted at {flags['borrower_worth']:g}",
        "largest": f"the largest jobs kept the work of {outcome.largest_ettr:.2%} of their time",
        "faults": _faults_text(outcome),
        "jobs": f"{outcome.finished:,} of {outcome.jobs:,} finished; {count(outcome.preemptions, 'preemption')}, "
        f"{count(outcome.plan_steps, 'planned move')}",
        "waits": f"median {outcome.wait_p50_s / 3600:,.1f} h, p99 {outcome.wait_p99_s / 3600:,.1f} h",
        "repairs": ", ".join(f"{number:,} {action}" for action, number in outcome.repairs.items() if number) or "none",
    }
    print("\n" + "\n".join(f"{name:8} {text}" for name, text in lines.items()))
    if by_tenant := outcome.tenant_gpu_hours:
        held = sum(by_tenant.values()) or 1
        print()
        rows = ((name or "(none)", round(hours), f"{hours / held:.2%}", "") for name, hours in by_tenant.items())
        print_table(("tenant", "GPU-hours", "share", ""), rows)
    if out:
        print(f"\nWrote {', '.join(RUN_FILES[:-1])} and {RUN_FILES[-1]} in {out}.")


def _faults_text(outcome: Outcome) -> str:
    if not outcome.faults_a_day:
        return "none"
    replayed = ", ".join(count(number, f"{part} fault") for part, number in outcome.faults_replayed.items() if number)
    mtbf = "" if outcome.implied_mtbf_s is None else f", and a node's MTBF {_length(outcome.implied_mtbf_s)}"
    return f"{replayed or 'none'} replayed; the rate is {outcome.faults_a_day:,.2f} a day{mtbf}"


def _length(seconds: float) -> str:
    return f"{seconds / DAY_S:,.1f} days" if seconds >= DAY_S else f"{seconds / 3600:.1f} h"
