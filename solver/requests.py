"""What a plan can be asked for."""

from collections.abc import Sequence
from typing import TypedDict

from rackfit.cluster import Job


class Wish(TypedDict, total=False):
    """The arguments of `defrag`; or `spares` and those of `plan_spares`; or `refill`. None stands for the default."""

    slice: int | None
    slots: int | None
    jobs: Sequence[Job] | None
    empty_drained: bool
    budget_gpu_s: float | None
    assume_movable: bool
    spares: bool
    target: float | None
    down_fraction: float | None
    refill: bool
    time_limit_s: float | None
    work_limit: float | None
    seed: int
