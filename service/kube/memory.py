"""What the controller remembers of a gang between looks. If it is lost, a gang is at worst tried again too soon."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rackfit.cluster import Cluster, Job
from rackfit.service.kube.gang import Correction
from rackfit.service.kube.workloads.model import JOB_PREFIX, MAIN

AVOID_S = 1800  # how long a role stays off a node on which its pod did not bind


@dataclass
class Memory:
    """Times are by the monotonic clock."""

    first_seen: float = field(default_factory=time.monotonic)
    asked: Job | None = None  # the last request that the server took
    avoided: dict[tuple[str, str], float] = field(default_factory=dict)  # by role and node: until when
    inherited: dict[str, frozenset[str]] = field(default_factory=dict)  # by role: what a former controller excluded
    has_run: bool = False  # all of its pods have been bound since it last began
    failures: int = 0  # rollbacks since it last ran. While there are any, it preempts nobody.
    backs_off_until: float = 0
    is_protected: bool = False  # by a disruption budget, and the server has been told
    hold_s: float = 0  # from its annotation
    unused_since: float | None = None  # when it was first seen with nodes but no pod on them
    lingers_until: float = 0  # it keeps its job until then, even with no pods
    names: dict[str, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))  # of pods, by role and rank
    corrected: dict[str, Correction] = field(default_factory=dict)  # by pod set

    def avoid(self, role: str, nodes: Iterable[str], seconds: float) -> None:
        now = time.monotonic()
        self.avoided = {key: until for key, until in self.avoided.items() if until > now}
        for node in nodes:
            self.avoided[role, node] = max(self.avoided.get((role, node), 0), now + seconds)

    def avoided_by(self, role: str) -> set[str]:
        now = time.monotonic()
        return {node for (of_role, node), until in self.avoided.items() if of_role == role and until > now}


def memories_from(cluster: Cluster) -> dict[str, Memory]:
    """A job that may not preempt was perhaps rolled back, and its exclusions may be all that is left of that."""
    memories = {}
    for record in cluster.records:
        if record.id.startswith(JOB_PREFIX):
            excluded = {role.name: role.exclude for role in record.spec.roles} or {MAIN: record.spec.exclude}
            memories[record.id] = Memory(
                asked=record.spec.as_job(record.id), inherited={} if record.spec.may_preempt else excluded
            )
    return memories
