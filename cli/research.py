"""`rackfit spares`, `simulate` and `sweep`."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

from rackfit.cli import plans
from rackfit.cli.output import count, note, print_json, print_table, some
from rackfit.cli.plan_report import gpu_hours, print_steps
from rackfit.cli.source import Source, check_output
from rackfit.cluster import InputError, save, save_plan
from rackfit.cluster.errors import quote
from rackfit.cluster.formats.plan_file import document_of
from rackfit.cluster.settings import DEFAULT_DOWN_FRACTION
from rackfit.cluster.state import State
from rackfit.heuristics.steps import rehearse
from rackfit.service.planner_process import PlannerProcess
from rackfit.sim import Scenario, simulate, sweep
from rackfit.sim.faults import down_levels, read_faults
from rackfit.sim.sweeps import MAX_RUNS
from rackfit.solver import spare_risks
from rackfit.solver.requests import Wish

_SCENARIO = {field.name for field in dataclasses.fields(Scenario)}


def calculate(
    racks: int,
    down_fraction: float | None,
    faults: Path | None,
    servers: int | None,
    options: dict[str, Any],
    as_json: bool,
) -> int:
    if (down_fraction is None) == (faults is None):
        raise InputError("give either --down-fraction P or --faults TRACE")
    levels = (
        down_levels(read_faults(faults, servers), options["gpus_per_node"]) if faults else [(down_fraction or 0.0, 1.0)]
    )
    risks, mean = spare_risks(racks, levels, **options), sum(level * weight for level, weight in levels)
    standby = risks["pooled"].standby
    if as_json:
        print_json({"down_fraction": mean} | {policy: dataclasses.asdict(risk) for policy, risk in risks.items()})
    else:
        peak = f" on average, and {levels[-1][0]:.2%} at the worst" * bool(faults)
        print(f"A job of {count(racks, 'slice')} of {options['slice']} nodes, with {mean:.2%} of nodes down{peak}:\n")
        names = ("none", f"per-rack:{options['nodes_per_rack'] - options['slice']}", f"pooled:{standby or 0}")
        rows = (
            (name, f"{risk.whole_probability:.4%}", f"{risk.held_back:.2%}", f"{risk.dollars_a_year:,.0f}", "")
            for name, risk in zip(names, risks.values(), strict=True)
        )
        print_table(("policy", "whole", "held back", "dollars a year", ""), rows)
        print("\nPooling counts on taking the nodes beside a slice back from the jobs that run there.")
    if standby is None:
        note("no number of standbys meets the target")
    return int(standby is None)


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
        print_steps(plan)
        reserves, total = plan.reserves or (), plan.cost + plan.held_cost
        standbys = ["/".join(one.path) for one in reserves if one.nodes >= plan.slice]
        spares = Counter(one.nodes for one in reserves if one.nodes < plan.slice)
        share = sum(one.nodes for one in reserves) / max(cluster.topology.size, 1)
        lines = {
            "standbys": f"{len(standbys):,}" + f": {some(standbys, 8)}" * bool(standbys),
            "spares": ", ".join(f"{n} in each of {count(racks, 'rack')}" for n, racks in sorted(spares.items()))
            or "none",
            "held back": f"{share:.2%} of nodes, ${plan.held_cost / 3600 * price * 365:,.0f} a year unless lent",
            "moves": f"{len(plan.steps):,}, which lose {gpu_hours(plan.cost)}",
            "cost": f"{gpu_hours(total)} for the moves and a day; the greedy plan, {gpu_hours(plan.greedy_cost or 0)}",
            "bound": "not known" if plan.bound is None else f"{gpu_hours(plan.bound)}, if {plan.assumes}",
        }
        print("\n".join(f"{name:10} {text}" for name, text in lines.items()))
    if not plan.reached:
        note(plan.reason)
    return int(not plan.reached)


def simulate_one(source: Source, flags: dict[str, Any], as_json: bool) -> None:
    outcome = simulate(source.read(), Scenario(**{name: flags[name] for name in _SCENARIO}), warn=note)
    if as_json:
        print_json(dataclasses.asdict(outcome))
        return
    total = sum(outcome.gpu_hours.values()) or 1
    rows = (
        (name.replace("_", " "), round(hours), f"{hours / total:.2%}", "")
        for name, hours in outcome.gpu_hours.items()
        if hours or name != "reserved"
    )
    print_table(("bucket", "GPU-hours", "share", ""), rows)
    lines = {
        "goodput": f"{outcome.goodput:.2%} over {outcome.days:,.1f} days, {outcome.lent:.2%} from borrowers",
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


def _listed(flag: str, text: str, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return [kind(part.strip()) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--{flag} must be numbers with commas between, not {quote(text)}") from None


def sweep_all(source: Source, flags: dict[str, Any], as_json: bool) -> None:
    usual_rate = "0" if flags["faults"] else str(DEFAULT_DOWN_FRACTION)
    settings = {
        "jobs": flags["jobs"] or ["mixed"],
        "down_fraction": _listed("down-fraction", flags["down_fraction"] or usual_rate, float),
        "gang_slices": _listed("gang-slices", flags["gang_slices"], int) if flags["gang_slices"] else [None],
        "seed": list(range(1, flags["seeds"] + 1)),
    }
    switches = product(_listed("spares", flags["spares"], str), flags["lending"].values, flags["defrag"].values)
    policies = [{"spares": spares, "lending": lending, "defrag": defrag} for spares, lending, defrag in switches]
    policies += [{"spares": "per-rack:2", "lending": True, "defrag": False, "swap_only": True}] * flags["baseline"]
    if (runs := math.prod(map(len, settings.values())) * len(policies)) > MAX_RUNS:
        raise InputError(f"that is {runs:,} runs; the limit is {MAX_RUNS:,}")
    fixed = {name: value for name, value in flags.items() if name in _SCENARIO}
    cases = product(product(*settings.values()), policies)
    scenarios = [Scenario(**fixed | dict(zip(settings, values, strict=True)) | policy) for values, policy in cases]
    out = flags["out"]
    rows = sweep(
        source.read(), scenarios, out, workers=flags["workers"], dask=flags["dask"], warn=note,
        progress=lambda done, total: note(f"{done:,} of {total:,} runs done"),
    )  # fmt: skip
    if as_json:
        print_json({"runs": rows, "csv": str(out / "runs.csv"), "report": str(out / "report.html")})
    else:
        print(f"Wrote {out / 'runs.csv'} and {out / 'report.html'}.")
