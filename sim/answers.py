"""What the runs of one case show, in words and dollars, and whether they show anything."""

import math
from dataclasses import dataclass
from itertools import product
from typing import get_args

from rackfit.cluster.errors import counted
from rackfit.sim.comparisons import Policies, Row, interval, mean_of, paired, ranked, reference_of, shared_seeds
from rackfit.sim.faults import ENOUGH_TO_JUDGE
from rackfit.sim.scenario import Part
from rackfit.solver.risk import HOURS_A_YEAR

USUAL_PRICE = 11.0  # dollars a GPU-hour


@dataclass(frozen=True, kw_only=True)
class Answer:
    best: str  # the policy with the highest mean value
    conclusive: bool  # it is ahead of every policy that differs from it, on enough evidence
    sentences: list[str]


def answer_for(policies: Policies, against: str | None, price: float) -> Answer:
    best, *others = ranked(policies, "value")
    value, doubt = f"{mean_of(policies[best], 'value'):.2%}", _doubt(policies)
    if not others:
        sentences = [f"Only {best} was run, so nothing is compared. Its value is {value}."]
        return Answer(best=best, conclusive=False, sentences=sentences)
    gaps = {other: paired(policies[best], policies[other], "value") for other in others}
    alike = [other for other in others if gaps[other] and not any(gaps[other])]
    leads = {other: interval(gaps[other]) for other in others if other not in alike}
    too_close = [other for other, (mean, half) in leads.items() if not mean > half]
    if doubt:
        sentences = [f"Inconclusive: {doubt}", f"The highest value, {value}, is that of {_quoted(best)}."]
    elif not leads:
        sentences = [f"Inconclusive: all gave the same value in every run, {value} on average."]
    elif too_close:
        sentences = [
            f"Inconclusive: {_quoted(best)} has the highest value, {value}, but {len(shared_seeds(policies)):,} seeds "
            f"can't tell it from {_quoted(*too_close)}."
        ]
    else:
        sentences = [f"{_quoted(best)} gives the most value: {value} of all GPU-hours."]
    if alike and (leads or doubt):
        sentences.append(f"{_quoted(*alike)} gave the same in every run.")
    reference, worth = reference_of(policies, against), yearly_worth(policies, price)
    for other in dict.fromkeys([*list(leads)[:1], reference]):
        if other in leads and gaps[other]:
            sentences.append(f"It leads {_quoted(other)} by {_points(*leads[other])}: {_money(*leads[other], worth)}.")
    sentences.append(_about_largest_jobs(policies, best))
    return Answer(best=best, conclusive=bool(leads) and not (doubt or too_close), sentences=sentences)


def _doubt(policies: Policies) -> str | None:
    """Why the intervals can't be trusted, however narrow they are."""
    if (seeds := len(shared_seeds(policies))) < 2:
        return f"with {counted(seeds, 'shared seed')}, luck can't be told from a real difference. Add seeds."
    if all(len({run["value"] for run in runs}) == 1 for runs in policies.values()):
        return "every seed gave the same, so these runs are one history and not a sample. Draw the faults or the jobs."
    compares_spares = len({runs[0]["spares"] for runs in policies.values()}) > 1
    if compares_spares and not any(run["faults_a_day"] for runs in policies.values() for run in runs):
        return "no faults were replayed, so spares could only cost."
    for runs, part in product(policies.values(), get_args(Part)):  # if settings are compared, each has its own faults
        if _can_fail(runs[0], part) and (faults := faults_in_all(runs, part)) < ENOUGH_TO_JUDGE:
            return (
                f"all seeds together had {counted(faults, f'{part} fault')}, and it takes {ENOUGH_TO_JUDGE} to judge "
                "by. Simulate more days."
            )
    return None


def _can_fail(run: Row, part: Part) -> bool:
    return bool(run["faults"] or run["implied_mtbf_s"] if part == "node" else run[f"{part}_mtbf_s"])


def faults_in_all(runs: list[Row], part: Part) -> int:
    """A trace of the cluster's own nodes brings the same faults with each seed, and those count once."""
    counts = [run[f"faults_replayed_{part}"] for run in runs]
    return int(counts[0] if part == "node" and runs[0]["faults"] and len(set(counts)) == 1 else sum(counts))


def _about_largest_jobs(policies: Policies, best: str) -> str:
    steadiest = ranked(policies, "largest_ettr")[0]
    mean, half = interval(paired(policies[steadiest], policies[best], "largest_ettr"))
    text = f"Under it, the largest jobs' effective training time is {mean_of(policies[best], 'largest_ettr'):.2%}"
    if mean > half:
        return f"{text}. They do best under {_quoted(steadiest)}, by {_points(mean, half)}."
    return f"{text}, and no other is clearly better for them." if half >= 0 else f"{text}."


def gpus_of(policies: Policies) -> float:
    """Those whose time the simulation booked."""
    run = next(iter(policies.values()))[0]
    gpu_hours = sum(hours for name, hours in run.items() if name.startswith("gpu_hours_"))
    return float(gpu_hours / (24 * run["days_simulated"] or 1))


def yearly_worth(policies: Policies, price: float) -> float:
    """In dollars, of all GPU-hours."""
    return gpus_of(policies) * HOURS_A_YEAR * price


def dollars_text(dollars: float) -> str:
    """To three figures, as in −$12.3M."""
    size = round(float(f"{abs(dollars):.3g}"))
    unit, letter = next((one for one in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if size >= one[0]), (1, ""))
    return f"{'−' if dollars < 0 < size else ''}${size / unit:,.10g}{letter}"


def _points(mean: float, half: float) -> str:
    return f"{100 * mean:.2f}{'' if math.isnan(half) else f' ± {100 * half:.2f}'} points"


def _money(mean: float, half: float, worth: float) -> str:
    text = f"{dollars_text(mean * worth)} a year"
    if math.isnan(half):
        return text
    return f"{text} (from {dollars_text((mean - half) * worth)} to {dollars_text((mean + half) * worth)})"


def _quoted(*policies: str) -> str:
    """Their names may have commas in them."""
    *first, last = (f'"{policy}"' for policy in policies)
    return f"{', '.join(first)} and {last}" if first else last
