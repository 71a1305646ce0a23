"""`rackfit spares --racks`: the chance that a job is whole under each policy, and what that costs."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

from rackfit.cli.output import count, note, print_json, print_table
from rackfit.cluster import InputError
from rackfit.cluster.errors import inside
from rackfit.sim.bursts import DownLevels, Levels, sample_of
from rackfit.sim.columns import parse_columns
from rackfit.sim.fault_model import doubt_about, rates_of
from rackfit.sim.fault_traces import DAY_S, FAULT_COLUMNS, read_faults
from rackfit.solver import spare_risks

_RESAMPLES = 200
_OUTSIDE = 5  # of those, on each side of the 95% interval


class _Evidence(NamedTuple):
    """What a trace shows."""

    faults: int
    faults_in_bursts: int
    servers: int
    days: float
    mtbf_s: float  # of a node
    repair_s: float
    standby_interval: tuple[int | None, int | None]  # None: no number is enough


def down_fraction_of(flags: dict[str, Any], prefix: str = "") -> float | None:
    """As given, or from the MTBF and the repair time. `prefix` is that of the flags: none, rack_ or switch_."""
    mtbf_s, repair_s, given = (flags.get(prefix + name) for name in ("mtbf_s", "repair_s", "down_fraction"))
    if mtbf_s is None:
        if repair_s is not None and (prefix or not flags["faults"]):
            flag = "--" + prefix.replace("_", "-")
            raise InputError(f"{flag}repair-s goes with {flag}mtbf-s: a down fraction already counts the repairs")
        return None if given is None else float(given)
    if given == 0:
        raise InputError(f"{prefix}down_fraction is 0, but {prefix}mtbf_s says that there are faults")
    rates = rates_of(mtbf_s, repair_s, given, prefix)
    if rates and (doubt := doubt_about(rates, prefix.rstrip("_") or "node")):
        note(doubt)
    return rates.down_fraction if rates else None


def calculate(flags: dict[str, Any]) -> int:
    racks, width, down_fraction = flags["racks"], flags["nodes_per_rack"], down_fraction_of(flags)
    if (down_fraction is None) == (flags["faults"] is None):
        raise InputError("give either --down-fraction P, or --mtbf-s S, or --faults TRACE")
    for name, needed in (("trace_servers", "faults"), ("columns", "faults"), ("racks_per_switch", "switch_mtbf_s")):
        if flags[name] and not flags[needed]:
            note(f"--{name} does nothing without --{needed}".replace("_", "-"))
    size, per_rack = min(16, width) if flags["slice"] is None else flags["slice"], flags["slices_per_rack"] or 1
    if flags["slices_per_rack"] is None and 0 < 2 * size <= width:
        note(f"a rack of {width:,} nodes could hold {width // size:,} slices. For that, give --slices-per-rack.")
    options: dict[str, Any] = {
        name: flags[name] for name in ("nodes_per_rack", "gpus_per_node", "price", "racks_per_switch")
    } | {
        "slice": size,
        "slices_per_rack": per_rack,
        "rack_down_fraction": down_fraction_of(flags, "rack_") or 0.0,
        "switch_down_fraction": down_fraction_of(flags, "switch_") or 0.0,
    }
    if flags["target"] is not None:
        options["target"] = flags["target"]
    levels, evidence = [(down_fraction or 0.0, 1.0)], None
    if flags["faults"]:
        levels, evidence = _from_trace(flags["faults"], flags, options)
    risks, mean = spare_risks(racks, levels, **options), sum(level * weight for level, weight in levels)
    standby = risks["pooled"].standby
    if flags["json"]:
        figures = {policy: dataclasses.asdict(risk) for policy, risk in risks.items()}
        print_json({"down_fraction": mean} | figures | ({"trace": evidence._asdict()} if evidence else {}))
    else:
        peak = f" on average, and {levels[-1][0]:.2%} at the worst" if len(levels) > 1 else ""
        job = f"{count(racks * per_rack, 'slice')} of {size} nodes{f', {per_rack} to a rack' if per_rack > 1 else ''}"
        print(f"A job of {job}, with {mean:.2%} of nodes down{peak}:\n")
        names = ("none", f"per-rack:{width - size * per_rack}", "pooled" if standby is None else f"pooled:{standby}")
        rows = (
            (name, f"{risk.whole_probability:.4%}", f"{risk.held_back:.2%}", f"{risk.dollars_a_year:,.0f}", "")
            for name, risk in zip(names, risks.values(), strict=True)
            if name != "per-rack:0"
        )
        print_table(("policy", "whole", "held back", "dollars a year", ""), rows)
        if size * per_rack < width:
            print("\nPooling counts on taking the nodes beside a slice back from the jobs that run there.")
        else:
            print("\nThe job takes every node of its racks, so none can be a spare. A smaller --slice leaves some.")
        if evidence:
            _print_evidence(evidence)
    if standby is None:
        note("no number of standbys meets the target")
    return int(standby is None)


def _from_trace(path: Path, flags: dict[str, Any], options: dict[str, Any]) -> tuple[Levels, _Evidence]:
    trace = read_faults(path, flags["trace_servers"], parse_columns(flags["columns"], FAULT_COLUMNS))
    with inside(str(path)):
        sample = sample_of(trace)
    if trace.servers_are_guessed:
        note(
            f"{path}: it is taken to cover only the {count(trace.servers, 'server')} that it names. "
            "If it covers others that never failed, give --trace-servers."
        )
    if flags["repair_s"] is not None:
        rates_of(None, flags["repair_s"], None)  # only to check it
        sample = sample._replace(ends_s=(sample.starts_s + flags["repair_s"]).clip(max=sample.span_s))
    per_server = (trace.gpus or options["gpus_per_node"]) / options["gpus_per_node"]
    levels, faults = DownLevels(sample, per_server), len(trace.outages)
    pools = sorted(
        (spare_risks(flags["racks"], other, **options)["pooled"].standby for other in levels.resampled(_RESAMPLES)),
        key=lambda standby: math.inf if standby is None else standby,
    )
    repair_s = float((sample.ends_s - sample.starts_s).mean())
    return levels.as_seen(), _Evidence(
        faults=faults,
        faults_in_bursts=int(sample.in_burst.sum()),
        servers=trace.servers,
        days=sample.span_s / DAY_S,
        mtbf_s=max(trace.servers * per_server * sample.span_s / faults - repair_s, 0),
        repair_s=repair_s,
        standby_interval=(pools[_OUTSIDE], pools[-1 - _OUTSIDE]),
    )


def _print_evidence(seen: _Evidence) -> None:
    least, most = seen.standby_interval
    if least is None:
        standbys = "no number is enough,"
    else:
        standbys = f"{least:,} or more" if most is None else f"{least:,} to {most:,}"
    bursts = f"{seen.faults_in_bursts:,} of the faults came in bursts that chance does not explain"
    lines = {
        "trace": f"{count(seen.faults, 'fault')} of {count(seen.servers, 'server')} in {seen.days:,.1f} days",
        "a node": f"fails every {seen.mtbf_s / DAY_S:,.1f} days, and a repair takes {seen.repair_s / 3600:,.1f} h",
        "bursts": bursts if seen.faults_in_bursts else "none beyond chance, so the faults are taken as independent",
        "standbys": f"{standbys} with 95% confidence, as the servers are only a sample",
    }
    print("\n" + "\n".join(f"{name:9} {text}" for name, text in lines.items()))
