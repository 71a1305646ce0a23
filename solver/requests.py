"""What a plan can be asked for."""

from collections.abc import Sequence
from typing import TypedDict

from rackfit.cluster import Job


class Wish(TypedDict, total=False):
    """The arguments of `defrag`; or `spares` and those of `plan_spares`; or `refill`."""

    slice: int
    slots: int
    jobs: Sequence[Job]
    empty_drained: bool
    budget_gpu_s: float
    assume_movable: bool
    spares: bool
    target: float
    down_fraction: float
    refill: bool
    time_limit_s: float
    work_limit: float
    seed: int
