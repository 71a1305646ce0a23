"""Comparing policies by paired differences. On one seed they get the same jobs and faults, so that luck cancels."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from rackfit.cluster.errors import InputError, quote, suggest
from rackfit.sim.scenario import Scenario

Row = Mapping[str, Any]  # a run of a sweep: its scenario's fields, and its results
Case = tuple[tuple[str, Any], ...]  # the workload and the other settings that vary, each with its name
Policies = dict[str, list[Row]]  # the runs of one case, by policy

POLICY_FIELDS = ("spares", "swap_only", "lending", "defrag", "policy")
CASE_FIELDS = tuple(f.name for f in dataclasses.fields(Scenario) if f.name not in (*POLICY_FIELDS, "seed"))
_USUAL_REFERENCE = "per-rack:2"
_LEAST_SEEDS = 5  # before an interval is believed to be narrow: fewer too often agree by chance


@dataclass(frozen=True, kw_only=True)
class Difference:
    """How far one policy is ahead of another, in one case."""

    case: dict[str, Any]  # `jobs`, and the other settings that vary in the sweep
    policy: str
    against: str
    mean: float
    half_width: float  # of the 95% confidence interval; nan for one seed
    seeds: int


def compare(rows: Iterable[Row], measure: str = "value", *, against: str | None = None) -> list[Difference]:
    """In each case of a sweep, each policy less the one named `against`, or else less the one with the highest mean."""
    rows, differences = list(rows), []
    if rows and measure not in rows[0]:
        raise InputError(f"the runs have no measure {quote(measure)}. {suggest(measure, rows[0])}")
    for case, policies in grouped(rows).items():
        base = (against and reference_of(policies, against)) or ranked(policies, measure)[0]
        for policy, runs in policies.items():
            if policy != base and (gaps := paired(runs, policies[base], measure)):
                mean, half = interval(gaps)
                differences.append(
                    Difference(
                        case=dict(case), policy=policy, against=base, mean=mean, half_width=half, seeds=len(gaps)
                    )
                )
    return differences


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of its 95% confidence interval by Student's t. That is nan for one value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return values[0] if values else math.nan, math.nan
    return float(np.mean(values)), float(stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5)


def paired(runs: Iterable[Row], others: Iterable[Row], measure: str) -> list[float]:
    """For each seed that both have, the run's measure less the other's."""
    by_seed = {other["seed"]: other[measure] for other in others}
    return [run[measure] - by_seed[run["seed"]] for run in runs if run["seed"] in by_seed]


def mean_of(runs: Iterable[Row], measure: str) -> float:
    return float(np.mean([run[measure] for run in runs]))


def ranked(policies: Policies, measure: str) -> list[str]:
    """The highest mean first."""
    return sorted(policies, key=lambda policy: -mean_of(policies[policy], measure))


def policy_name(row: Row) -> str:
    notes = {"swap only": row["swap_only"], "no lending": not row["lending"], "no defrag": not row["defrag"]}
    notes[row["policy"]] = row["policy"] != Scenario.policy
    return ", ".join([row["spares"], *(note for note, holds in notes.items() if holds)])


def settings_text(settings: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{name}: {setting_text(value)}" for name, value in settings)


def setting_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:,.10g}" if isinstance(value, float) else "none" if value is None else str(value)


def grouped(rows: Sequence[Row]) -> dict[Case, Policies]:
    """The runs of all seeds, by case and then by policy.

    If all have one policy, it is the other settings that are being compared, and so those stand in for policies.
    """
    varying = [name for name in CASE_FIELDS if name != "jobs" and len({row[name] for row in rows}) > 1]
    by_settings = bool(varying) and len(set(map(policy_name, rows))) == 1
    groups: dict[Case, Policies] = defaultdict(dict)
    for row in rows:
        jobs, settings = ("jobs", row["jobs"]), [(name, row[name]) for name in varying]
        case, policy = ((jobs,), settings_text(settings)) if by_settings else ((jobs, *settings), policy_name(row))
        groups[case].setdefault(policy, []).append(row)
    return groups


def reference_of(policies: Policies, against: str | None) -> str | None:
    """The policy named `against`; by default two spares a rack, if that was run.

    Notes such as "no defrag" may be left out of its name, if all the policies that this leaves have them.
    """
    wanted = against or _USUAL_REFERENCE
    alike = [policy for policy in policies if f"{policy}, ".startswith(f"{wanted}, ")]
    for policy in alike:
        if all(set(policy.split(", ")) <= set(other.split(", ")) for other in alike):
            return policy
    if against and alike:
        raise InputError(f"against: {quote(against)} could be {' or '.join(map(quote, alike))}. Give the whole name.")
    if against:
        raise InputError(f"no run has the policy {quote(against)}. They are {'; '.join(policies)}.")
    return alike[0] if alike else None


def shared_seeds(policies: Policies) -> set[int]:
    return set.intersection(*({run["seed"] for run in runs} for runs in policies.values()))


def widest_interval(policies: Policies) -> float:
    """The greatest half-width of a difference in value between two policies; or for a lone one, that of its value."""
    if len(shared_seeds(policies)) < 2:
        return math.inf
    samples = [paired(runs, others, "value") for runs, others in combinations(policies.values(), 2)]
    return max(interval(one)[1] for one in samples or [[run["value"] for run in runs] for runs in policies.values()])


def seeds_wanted(seeds: int, half_width: float, precision: float) -> int:
    """An interval narrows as the root of the seeds. Few seeds say little of its width, so they at most double."""
    if seeds < _LEAST_SEEDS or half_width <= precision:
        return max(seeds, _LEAST_SEEDS)
    return min(math.ceil(seeds * (half_width / precision) ** 2), 2 * seeds)
