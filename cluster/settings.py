"""What a cluster's operator decides: everything in a snapshot other than nodes, health and jobs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.limits import MAX_NODES, MAX_RACK_NODES
from rackfit.cluster.tenants import Tenants

DEFAULT_SLICE = 16
DEFAULT_GPUS_PER_NODE = 4
DEFAULT_TARGET = 0.9999
DEFAULT_DOWN_FRACTION = 0.0116  # half of what the InfiniteHBD trace shows for servers of 8 GPUs
DEFAULT_BORROWER_WORTH = 0.5
REMEDIES = ("swap", "reclaim", "move", "preempt", "shrink")


@dataclass(frozen=True)
class Spares:
    per_rack: int = 0
    pooled: bool = False
    standby: int | None = None  # in each pool; None: as many as the target needs
    target: float = DEFAULT_TARGET
    down_fraction: float = DEFAULT_DOWN_FRACTION
    level: str | None = None  # each of its domains has a pool; None: one for the cluster
    auto: bool = False  # plans size the pools, by what is expected to pay. The next two are for it alone.
    borrower_worth: float = DEFAULT_BORROWER_WORTH  # of a borrower's work, against an ordinary job's
    swap_s: float | None = None  # how long a hot swap stops a job; None: as long as its restart

    @classmethod
    def parse(cls, text: str) -> "Spares":
        policy, _, number = text.partition(":")
        if text in ("none", "pooled", "auto"):
            return cls(pooled=text == "pooled", auto=text == "auto")
        if policy in ("per-rack", "pooled") and number.isascii() and number.isdigit() and len(number) < 10:
            if policy == "pooled":
                return cls(pooled=True, standby=int(number))
            return cls(checks.whole("spares", int(number), 0, MAX_RACK_NODES))
        raise InputError(f"spares {quote(text)} is not a policy. Use none, per-rack:N, pooled:N, pooled or auto.")

    def __str__(self) -> str:
        if self.auto:
            return "auto"
        if self.pooled:
            return "pooled" if self.standby is None else f"pooled:{self.standby}"
        return f"per-rack:{self.per_rack}" if self.per_rack else "none"


@dataclass(frozen=True)
class Timing:
    min_run_s: float = 0.0  # a job is not preempted before it has run this long
    borrower_grace_s: float = 10.0  # the most grace that a borrower gets
    kill_s: float = 60.0  # from the order to kill until the nodes are set aside
    degraded_s: float = 600.0  # how long a degraded job keeps its nodes
    regrow_s: float = 3600.0  # how long a job that drops a slice is expected to go without it
    flap_failures: int = 3  # a node that fails this often...
    flap_window_s: float = 3600.0  # ...within this time...
    flap_hold_s: float = 1800.0  # ...is kept out for this long after it comes up


@dataclass(frozen=True)
class Planning:
    mode: Literal["off", "advise", "apply"] = "advise"  # what a server does with the plans that it makes unasked
    floor_slots: int = 0  # it plans when fewer slots are free
    time_limit_s: float = 20.0
    pause_s: float = 30.0  # between two plans for the same wish
    moves_in_flight: int = 8
    cost_per_hour_gpu_s: float = 0.0  # 0: no limit
    move_interval_s: float = 3600.0  # between two moves of one job
    step_timeout_s: float = 300.0  # or the job's grace_s, if that is longer
    exchanges: bool = False  # whether its plans may have steps that stop together
    checkpoint_wait_s: float = 3600.0  # how long a step waits for the checkpoint of a job that can't save on notice
    clear_ahead_s: float = 3600.0  # how long before a reservation it starts to move jobs off it


@dataclass(frozen=True)
class Settings:
    gpus_per_node: int = DEFAULT_GPUS_PER_NODE
    slice: int = DEFAULT_SLICE
    spares: Spares = Spares()
    timing: Timing = Timing()
    planning: Planning = Planning()
    defaults: Mapping[str, Any] = field(default_factory=dict)  # by job field
    tenants: Tenants = field(default_factory=dict)
    half_life_s: float = 0.0  # of the use that fair shares go by. 0: there are none.
    remedies: tuple[str, ...] = REMEDIES
    file_said: Mapping[str, str] = field(default_factory=dict)  # a server's notes, which no snapshot has


def default_slice(widest_rack: int, spares: Spares) -> int:
    return max(1, min(DEFAULT_SLICE, widest_rack - spares.per_rack)) if widest_rack else DEFAULT_SLICE


def checked_planning(planning: Planning) -> Planning:
    if planning.mode not in ("off", "advise", "apply"):
        raise InputError(f"mode must be off, advise or apply, not {quote(planning.mode)}", "mode")
    checks.whole("floor_slots", planning.floor_slots, 0, MAX_NODES)
    checks.whole("moves_in_flight", planning.moves_in_flight, 1, MAX_NODES)
    checks.flag("exchanges", planning.exchanges)
    for name, value in vars(planning).items():
        if name.endswith("_s"):
            checks.seconds(name, value)
    return planning
