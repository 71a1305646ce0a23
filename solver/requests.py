"""What a plan can be asked for."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

from rackfit.cluster import Job


class Wish(TypedDict, total=False):
    """The arguments of `defrag`; or `spares` and those of `plan_spares`; or one that only a server has.

    None stands for the default.
    """

    slice: int | None
    slots: int | None
    jobs: Sequence[Job] | None
    empty_drained: bool
    drain_racks: int | None
    budget_gpu_s: float | None
    assume_movable: bool
    exchanges: bool | None
    keep: Collection[str]
    by: float | None
    spares: bool
    target: float | None
    down_fraction: float | None
    time_limit_s: float | None
    work_limit: float | None
    seed: int
    # A server's own:
    refill: bool  # a slot for each standby that its pools lack
    floor_slots: int  # as `slots`, but no work is stopped for room that nobody has asked for
    clear_by: float  # no job where a reservation would evict it by then
    gains_gpu_s: Mapping[str, float]  # room for those of these waiting jobs whose gain is over the cost of it
