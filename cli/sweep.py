"""`rackfit sweep`: from lists of settings to scenarios, and from their results to an answer."""

import dataclasses
import math
import os
import textwrap
from itertools import product
from typing import Any, get_args, get_type_hints

from rackfit.cli.output import note, print_json
from rackfit.cli.source import Source
from rackfit.cluster import InputError
from rackfit.cluster.errors import quote
from rackfit.cluster.settings import DEFAULT_DOWN_FRACTION
from rackfit.sim import Scenario, sweep
from rackfit.sim.answers import answer_for
from rackfit.sim.comparisons import CASE_FIELDS, POLICY_FIELDS, grouped, settings_text
from rackfit.sim.fault_model import USUAL_REPAIR_S
from rackfit.sim.sweeps import MAX_RUNS

_TYPES = {name: get_args(hint) or (hint,) for name, hint in get_type_hints(Scenario).items()}
_BASELINE = {"spares": "per-rack:2", "lending": True, "defrag": False, "swap_only": True}


def sweep_all(source: Source, flags: dict[str, Any], as_json: bool) -> None:
    out, scenarios = flags["out"], scenarios_of(flags)
    options = {name: flags[name] for name in ("precision", "max_seeds", "against", "price", "workers", "dask")}

    def progress(done: int, total: int) -> None:
        note(f"{done:,} of {total:,} runs done")

    rows = sweep(source.read(), scenarios, out, **options, warn=note, progress=progress)
    answers = {case: answer_for(runs, flags["against"], flags["price"]) for case, runs in grouped(rows).items()}
    if as_json:
        listed = [{"case": dict(case)} | dataclasses.asdict(answer) for case, answer in answers.items()]
        print_json({"answers": listed, "runs": rows, "csv": str(out / "runs.csv"), "report": str(out / "report.html")})
        return
    for case, answer in answers.items():
        print(settings_text(case))
        for sentence in answer.sentences:
            print(textwrap.fill(sentence, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False))
        print()
    print(f"Wrote {out / 'runs.csv'} and {out / 'report.html'}.")


def scenarios_of(flags: dict[str, Any]) -> list[Scenario]:
    """Each seed's policies come together, so that a sweep that is stopped has whole pairs."""
    settings = {name: _values(name, flags[name]) for name in CASE_FIELDS} | _usual_failure_rate(flags)
    settings["seed"] = list(range(1, flags["seeds"] + 1))
    choices = [_values(name, flags[name]) for name in POLICY_FIELDS]
    if (runs := math.prod(map(len, settings.values())) * (math.prod(map(len, choices)) + flags["baseline"])) > MAX_RUNS:
        raise InputError(f"that is {runs:,} runs; the limit is {MAX_RUNS:,}")
    policies = [dict(zip(POLICY_FIELDS, values, strict=True)) for values in product(*choices)]
    if flags["baseline"]:
        policies.append(_BASELINE)
    cases = (dict(zip(settings, values, strict=True)) for values in product(*settings.values()))
    return [Scenario(**case, **policy) for case in cases for policy in policies]


def _values(name: str, flag: Any) -> list[Any]:
    """Those that a flag gives for the field of Scenario that has its name."""
    types = _TYPES[name]
    if not flag:
        return [getattr(Scenario, name)]
    if bool in types:
        return list(flag.values)
    if name == "columns":  # whose one value has commas
        return [flag]
    parts = [part for text in flag for part in _parts(name, text)]
    kind, may_be_unset = (
        next(one for one in (float, int, str) if one in types),
        type(None) in types and name != "spares",
    )
    try:
        return [None if part == "none" and may_be_unset else kind(part) for part in parts]
    except ValueError:
        numbers = "whole numbers" if kind is int else "numbers"
        raise InputError(
            f"--{name.replace('_', '-')} must be {numbers} with commas between, not {quote(','.join(flag))}"
        ) from None


def _parts(name: str, text: str) -> list[str]:
    """A trace's path may have a comma in it."""
    if name in ("jobs", "faults", "small_jobs") and os.path.exists(text):
        return [text]
    return [part.strip() for part in text.split(",")]


def _usual_failure_rate(flags: dict[str, Any]) -> dict[str, list[Any]]:
    """If none is given. It is kept whatever `repair_s` is, so that faster repairs don't mean more faults."""
    if flags["faults"] or flags["down_fraction"] or flags["mtbf_s"]:
        return {}
    if flags["repair_s"]:
        return {"mtbf_s": [round(USUAL_REPAIR_S * (1 - DEFAULT_DOWN_FRACTION) / DEFAULT_DOWN_FRACTION)]}
    return {"down_fraction": [DEFAULT_DOWN_FRACTION]}
