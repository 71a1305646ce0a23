"""Where every GPU-second goes. Jobs' time is booked run by run, and the rest from the state between events.

The two are counted apart, so that their sum checks them both.
"""

import math
from collections import Counter

import numpy as np

from rackfit.cluster.capacity import capacity_of, plain_request
from rackfit.cluster.job import Spec
from rackfit.cluster.state import State
from rackfit.cluster.summary import idle_gpus

BUCKETS = (
    "useful", "lent", "lost", "degraded", "held_back", "stranded", "fragmented", "down", "no_demand", "reserved",
    "checkpointing",
)  # fmt: skip
_IDLE_BUCKETS = ("degraded", "held_back", "stranded", "fragmented", "down", "no_demand", "reserved")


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
        self.handing_over: set[str] = set()  # the jobs that have a notice, or wait for promised nodes
        self.running_gpus = self.lent_gpus = 0  # those of all running jobs, and the borrowers' part
        self._busy_gpu_s = dict.fromkeys(("ordinary", "lent", "changing_hands"), 0.0)  # only for the timeline
        self.down_gpus = 0
        self.recount_health()

    def recount_health(self) -> None:
        self.down_gpus = int(self._gpus[self._state.health != 0].sum())

    def count_running(self, gpus: int, borrow: bool) -> None:
        """As a job starts; or with negative `gpus`, as it stops."""
        self.running_gpus += gpus
        if borrow:
            self.lent_gpus += gpus

    def so_far(self, buckets: dict[str, float]) -> dict[str, float]:
        """GPU-seconds by what they did at the time, whether or not that work was kept in the end."""
        spent = self._busy_gpu_s | {name: buckets[name] for name in _IDLE_BUCKETS}
        return {f"{name}_gpus": gpu_s for name, gpu_s in spent.items()}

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
        degraded = self._degraded_gpus() if self.degraded else 0
        buckets["degraded"] += degraded * seconds
        self._busy_gpu_s["ordinary"] += (self.running_gpus - self.lent_gpus) * seconds
        self._busy_gpu_s["lent"] += self.lent_gpus * seconds
        if self.handing_over:  # two jobs may claim one GPU then, so theirs are counted as all that is left
            changing_hands = self.total_gpus - self.running_gpus - self.down_gpus - degraded - idle - reserved
            assert changing_hands >= 0, "some GPUs are booked twice"
            buckets["lost"] += changing_hands * seconds
            self._busy_gpu_s["changing_hands"] += changing_hands * seconds


def check_sum(buckets: dict[str, float], total: float) -> None:
    assert math.isclose(sum(buckets.values()), total, rel_tol=1e-9, abs_tol=1e-3), f"{buckets} do not add up to {total}"
