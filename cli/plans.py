"""`rackfit defrag` and `rackfit apply`."""

import dataclasses
import time
from contextlib import nullcontext
from itertools import combinations
from pathlib import Path
from typing import Any

from rackfit.cli.output import count, note, print_json
from rackfit.cli.plan_report import compared, gpu_hours, print_plan
from rackfit.cli.source import Source, check_output
from rackfit.cluster import Cluster, InputError, Plan, load_plan, save, save_plan
from rackfit.cluster.errors import inside
from rackfit.cluster.files import jobs_in
from rackfit.cluster.formats.plan_file import document_of
from rackfit.cluster.state import State
from rackfit.cluster.summary import summary
from rackfit.engine import Engine
from rackfit.engine.api import answer_all_notices, start_plan
from rackfit.heuristics.steps import rehearse
from rackfit.service import ServerError
from rackfit.service.planner_process import PlannerError, PlannerProcess
from rackfit.solver.effort import DEFAULT_TIME_LIMIT_S
from rackfit.solver.requests import Wish


def limits(time_limit: float | None, work_limit: float | None, seed: int | None) -> Wish:
    """A plan repeats only if the clock has no say in it."""
    seconds = DEFAULT_TIME_LIMIT_S if time_limit is None else time_limit
    if work_limit is not None:
        return {"time_limit_s": time_limit, "work_limit": work_limit, "seed": seed or 0}
    return {"time_limit_s": seconds} if seed is None else {"work_limit": seconds / 2, "seed": seed}


def defrag(
    source: Source,
    wish: Wish | None,
    jobs: Path | None,
    to: Path | None,
    report: Path | None,
    price: float,
    as_json: bool,
) -> int:
    """Without a `wish`, the plan is the one that the server advises."""
    for path in filter(None, [to, report]):
        check_output(path, Path(source.name), *filter(None, [jobs]))
    outputs = {flag: path for flag, path in (("--plan", to), ("--report", report), ("--out", source.out)) if path}
    for one, other in combinations(outputs, 2):
        if outputs[one].resolve() == outputs[other].resolve():
            raise InputError(f"{one} and {other} name the same file")
    if wish is None:
        if not source.is_server:
            raise InputError("--advised needs a server, as grpc://HOST:PORT")
        with source.client() as client:
            advised, cluster = client.advised_plan(), client.snapshot()
        if advised is None:
            note("the server advises no plan")
            return 1
        plan = advised
    else:
        with PlannerProcess() as process, jobs_in(jobs) if jobs else nullcontext() as wanted:
            cluster = source.read()
            plan = search(process, cluster, wish | {"jobs": wanted})
    after = State(cluster)
    if source.out or not as_json:
        rehearse(after, plan, assume_movable=True)
    if to:
        save_plan(plan, to)
    if report:
        from rackfit.cli.plan_page import write_report

        write_report(report, plan, cluster, price)
    if source.out:
        save(settled(after, plan), source.out)
    if as_json:
        print_json(document_of(plan))
    else:
        print_plan(plan, State(cluster), after, price)
    if not plan.reached:
        note(plan.reason)
    elif (
        not plan.steps
        and not as_json
        and not any(record.spec.movable for record in cluster.records)
        and cluster.records
    ):
        note("no job is movable. --assume-movable shows what moving them would gain.")
    return int(not plan.reached)


def search(process: PlannerProcess, cluster: Cluster, wish: Wish) -> Plan:
    best, began, shown = None, time.monotonic(), ""
    try:
        for unpack in process.plans(cluster, wish):
            best = unpack()
            line = f"{count(best.slots_after, 'slot')} for {gpu_hours(best.cost)}{compared(best) * bool(best.steps)}"
            if best.reserves is not None:
                line = f"{count(sum(reserve.nodes for reserve in best.reserves), 'node')} held back"
            if line != shown:
                note(f"{time.monotonic() - began:5.1f} s: {(shown := line)}")
    except (KeyboardInterrupt, PlannerError) as stop:
        if best is None and isinstance(stop, PlannerError):
            raise ServerError("UNAVAILABLE", f"{stop} before it had a plan") from None
        if best is None:
            raise
        note(f"{str(stop) or 'stopped'}; keeping the best plan so far")
    assert best
    return best


def settled(state: State, plan: Plan) -> Cluster:
    """From the state after a plan's steps, that after the plan and every handover have ended."""
    engine = Engine(state.frozen())
    start_plan(engine, dataclasses.replace(plan, steps=(), waits_for=()))
    answer_all_notices(engine)
    return engine.snapshot()


def apply(source: Source, path: Path, as_json: bool) -> None:
    plan = load_plan(path)
    result: dict[str, Any] = {"steps": len(plan.steps), "cost": plan.cost, "started": source.is_server}
    if source.is_server:
        with source.opened() as server, inside(str(path)):
            server.apply_plan(plan)
        text = f"Started {count(len(plan.steps), 'step')}. Follow them with: rackfit watch {source.name}"
    else:
        state = State(source.read())
        result["slots_before"] = summary(state, plan.slice or None)["slots"]
        with inside(str(path)):
            rehearse(state, plan)
        result["slots_after"] = summary(state, plan.slice or None)["slots"]
        if source.out:
            save(settled(state, plan), source.out)
        slots = f"from {count(result['slots_before'], 'slot')} to {result['slots_after']:,}"
        text = f"The plan holds: {count(len(plan.steps), 'step')}, {slots}."
        text += "" if source.out else " To keep the result, add --out FILE."
    if as_json:
        print_json(result)
    else:
        print(text)
