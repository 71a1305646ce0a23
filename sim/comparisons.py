"""Comparing policies by paired differences. On one seed they get the same jobs and faults, so that luck cancels."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rackfit.cluster.errors import InputError, quote, suggest
from rackfit.sim.scenario import Scenario

Row = Mapping[str, Any]  # a run of a sweep: its scenario's fields, and its results
Case = tuple[tuple[str, Any], ...]  # the workload and the other settings that vary, each with its name

POLICY_FIELDS = ("spares", "swap_only", "lending", "defrag", "policy")
CASE_FIELDS = tuple(f.name for f in dataclasses.fields(Scenario) if f.name not in (*POLICY_FIELDS, "seed"))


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
        base = against or ranked(policies, measure)[0]
        if base not in policies:
            raise InputError(f"no run has the policy {quote(base)}. They are {'; '.join(policies)}.")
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
        return values[0], math.nan
    return float(np.mean(values)), float(stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5)


def paired(runs: Iterable[Row], others: Iterable[Row], measure: str) -> list[float]:
    """For each seed that both have, the run's measure less the other's."""
    by_seed = {other["seed"]: other[measure] for other in others}
    return [run[measure] - by_seed[run["seed"]] for run in runs if run["seed"] in by_seed]


def ranked(policies: Mapping[str, Sequence[Row]], measure: str) -> list[str]:
    """The highest mean first."""
    return sorted(policies, key=lambda policy: -float(np.mean([run[measure] for run in policies[policy]])))


def policy_name(row: Row) -> str:
    notes = {"swap only": row["swap_only"], "no lending": not row["lending"], "no defrag": not row["defrag"]}
    notes[row["policy"]] = row["policy"] != Scenario.policy
    return ", ".join([row["spares"], *(note for note, holds in notes.items() if holds)])


def grouped(rows: Sequence[Row]) -> dict[Case, dict[str, list[Row]]]:
    """The runs of all seeds, by case and then by policy."""
    varying = [name for name in CASE_FIELDS if name == "jobs" or len({row[name] for row in rows}) > 1]
    groups: dict[Case, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        groups[tuple((name, row[name]) for name in varying)][policy_name(row)].append(row)
    return groups
