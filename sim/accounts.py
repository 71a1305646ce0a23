"""Where every GPU-second goes. Jobs' time is booked run by run, and the rest from the state between events.

The two are counted apart, so that their sum checks them both.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from rackfit.cluster.capacity import capacity_of, plain_request
from rackfit.cluster.job import Spec
from rackfit.cluster.state import State
from rackfit.cluster.summary import idle_gpus

BUCKETS = (
    "useful", "lent", "lost", "degraded", "held_back", "stranded", "fragmented", "down", "no_demand", "reserved",
)  # fmt: skip


@dataclass(slots=True)
class Run:
    """One job's progress."""

    arrived_s: float
    run_s: float
    nodes: float  # at its full size. For a job with roles, as many as would have its GPUs.
    borrow: bool
    restart_s: float
    tenant: str
    left: float = 1.0  # the share of its work that is not yet saved
    first_start_s: float | None = None
    since_s: float = 0.0  # when the present stretch began
    works_from_s: float = 0.0  # the same, after the restart
    running: bool = False
    gpus: int = 0  # in the present stretch
    speed: float = 1.0
    stretch: int = 0
    ran_s: float = 0.0
    gpu_s: float = 0.0  # held while it ran

    def start(self, now: float, gpus: int, speed: float) -> float:
        """Returns when it will end if left alone."""
        self.since_s, self.works_from_s = now, now + (0 if self.first_start_s is None else self.restart_s)
        self.first_start_s = now if self.first_start_s is None else self.first_start_s
        self.running, self.gpus, self.speed, self.stretch = True, gpus, speed, self.stretch + 1
        return self.works_from_s + self.left * self.run_s / self.speed

    def stop(self, now: float, buckets: dict[str, float], checkpoint_s: float | None) -> None:
        """With `checkpoint_s`, the work since the last checkpoint is lost; without, it is saved on the way out."""
        if self.running:
            worked_s = max(now - self.works_from_s, 0)
            kept_s = worked_s - worked_s % checkpoint_s if checkpoint_s else worked_s
            self.left = max(self.left - kept_s * self.speed / self.run_s, 0) if self.run_s else 0
            buckets["lent" if self.borrow else "useful"] += kept_s * self.gpus
            buckets["lost"] += (now - self.since_s - kept_s) * self.gpus
            self.ran_s += now - self.since_s
            self.gpu_s += (now - self.since_s) * self.gpus
            self.running, self.stretch = False, self.stretch + 1


def gpus_of_roles(spec: Spec) -> int:
    """At its full size. 0 for a job without roles."""
    return sum(role.pods * role.gpus for role in spec.roles)


class Idle:
    """Books the GPUs that no running job has. Those that are used outside rackfit are not its to book."""

    def __init__(self, state: State, buckets: dict[str, float]) -> None:
        self._state, self._buckets = state, buckets
        topology, outside = state.topology, state.column("outside_gpus")
        self._gpus = topology.gpus - outside  # by node
        self.total_gpus = int(self._gpus[topology.members].sum())
        is_whole = (topology.gpus > 0) & (outside == 0)
        self._whole_nodes = topology.count_by_rack(is_whole)
        self._gpus_per_node = topology.count_by_rack(topology.gpus * is_whole) / self._whole_nodes.clip(1)
        self.waiting: Counter[int] = Counter()  # the queued jobs other than borrowers, by the size of their slices
        self.degraded: set[str] = set()
        self.down_gpus = 0
        self.recount_health()

    def recount_health(self) -> None:
        self.down_gpus = int(self._gpus[self._state.health != 0].sum())

    def _degraded_gpus(self) -> int:
        state, total = self._state, 0
        for held in filter(None, (state.jobs[job_id].held for job_id in self.degraded)):
            total += held.only(state.health[held.nodes] == 0).gpu_count(state.topology)
        return total

    def _reserved_gpus(self) -> int:
        """Those that are idle in the reservations that have begun. No two of those share a node."""
        state, calendar = self._state, self._state.calendar
        begun = calendar.bookings[: calendar.begun(state.now)]
        return sum(int(state.column("idle_gpus")[booking.nodes].sum()) for booking in begun)

    def book(self, seconds: float, wants_room: bool) -> None:
        """Unless the queue `wants_room`, those in it wait for something else, such as their tenants' limits."""
        state, buckets = self._state, self._buckets
        spares = state.settings.spares.per_rack
        reserved, held_back, stranded = self._reserved_gpus(), 0.0, 0.0
        idle = idle_gpus(state) - reserved
        size = min((size for size, count in self.waiting.items() if count and wants_room), default=0)
        for gpu_type in state.topology.gpu_types if spares or state.standbys.held or size > 1 else ():
            request = plain_request(state, gpu_type)
            room = capacity_of(state, request).room
            if spares or state.standbys.held:
                with_all = capacity_of(state, request._replace(spares=0, holds=0)).room
                held_back += float((with_all - room) @ self._gpus_per_node)
            if size > 1:  # even an empty rack would have these left over
                stranded += float(np.minimum(room % size, (self._whole_nodes - spares) % size) @ self._gpus_per_node)
        buckets["reserved"] += reserved * seconds
        buckets["held_back"] += held_back * seconds
        buckets["stranded"] += stranded * seconds
        buckets["fragmented" if size else "no_demand"] += (idle - held_back - stranded) * seconds
        buckets["down"] += self.down_gpus * seconds
        if self.degraded:
            buckets["degraded"] += self._degraded_gpus() * seconds


def check_sum(buckets: dict[str, float], total: float) -> None:
    assert math.isclose(sum(buckets.values()), total, rel_tol=1e-9, abs_tol=1e-3), f"{buckets} do not add up to {total}"
