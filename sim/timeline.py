"""A simulation as a time series. GPUs are means over each step, so nothing brief is missed and the steps add up."""

from bisect import bisect_left
from itertools import chain, pairwise
from typing import NamedTuple, TypedDict, cast

from rackfit.sim.faults import Faults

_MAX_STEPS = 1_000_000
_ROUNDING_S = 1e-6  # by which the end may miss that of the last whole step


class Step(TypedDict):
    """A row of timeline.csv. docs/simulating.md explains each column."""

    start_s: float
    end_s: float
    ordinary_gpus: float
    lent_gpus: float
    changing_hands_gpus: float
    degraded_gpus: float
    held_back_gpus: float
    stranded_gpus: float
    fragmented_gpus: float
    down_gpus: float
    no_demand_gpus: float
    reserved_gpus: float
    faults: int
    running_jobs: int
    queued_jobs: int
    degraded_jobs: int
    standbys: int


class Reading(NamedTuple):
    at_s: float
    gpu_s: dict[str, float]  # so far, by the column of a Step that it goes to
    counts: dict[str, int]  # at this moment, likewise


def step_for(wanted_s: float, span_s: float) -> float:
    return max(wanted_s, span_s / _MAX_STEPS)


def steps_between(readings: list[Reading], faults: Faults) -> list[Step]:
    faults_s, steps = sorted(chain(*faults.starts_s.values())), []
    for before, after in pairwise(readings):
        if (span_s := after.at_s - before.at_s) > _ROUNDING_S:
            gpus = {name: round((gpu_s - before.gpu_s[name]) / span_s, 4) for name, gpu_s in after.gpu_s.items()}
            began = bisect_left(faults_s, after.at_s) - bisect_left(faults_s, before.at_s)
            steps.append({"start_s": before.at_s, "end_s": after.at_s, **gpus, "faults": began, **after.counts})
    return cast(list[Step], steps)
