"""All that is known about one job. A record never changes: an event replaces it with a new one."""

from typing import Literal, NamedTuple

import msgspec

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.job import Spec
from rackfit.cluster.roles import RoleSpec

Status = Literal["queued", "preempting", "placed", "degraded", "vacating", "unplaced"]
Cause = Literal["preempted", "reclaimed", "shrunk", "resized", "moved", "degraded", "plan", "reserved"]
Stage = Literal["grace", "kill", "set_aside"]


# These hold no cycles, and there are millions, so the garbage collector is told to pass them over.
class Handover(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A notice to leave some nodes."""

    cause: Cause
    deadline: float  # of the present stage
    leaving: Allocation | None = None  # None for a step of a plan: until it ends, the job keeps what it holds
    generation: int = 0  # the job's, when the notice was given
    by: str = ""  # the job that needs the nodes
    stage: Stage = "grace"
    target: Allocation | None = None  # for a step of a plan: all of the job's slices afterwards
    exchange: int = 0  # the step's
    inherits: tuple[int, ...] = ()  # in an exchange, by rank of `target`: a bit for each GPU that a member has now
    answered: bool = False  # it has vacated, and waits for the rest of its exchange. It still has its old nodes.
    removed_roles: tuple[RoleSpec, ...] = ()  # those that the job no longer has, but `leaving` may: see Record.roles

    @property
    def is_timed(self) -> bool:
        """Whether anything happens at its deadline."""
        return self.stage != "set_aside" and not self.answered


class Record(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    id: str
    spec: Spec
    submitted_at: float = 0.0
    order: int = 0  # rises with each job that is submitted, so the lower is the older. 0: it is not known.
    generation: int = 0
    held: Allocation | None = None  # its nodes once every notice is answered: promised ones included
    started_at: float | None = None
    awaiting: bool = False  # some of `held` is only promised
    handover: Handover | None = None
    checkpoint_at: float | None = None
    degraded_until: float | None = None
    backfilled: bool = False  # it sits on room that was gathered for another job
    preempts: tuple[str, ...] = ()
    shrinks: tuple[str, ...] = ()
    origin: tuple[int, int, int] | None = None  # nodes, min_nodes and priority as submitted, once one has changed
    moved_at: float | None = None  # when a plan last told it to move
    evicted_from: str = ""  # a hostlist: its nodes when failures or a reservation cost it all, until it next starts
    most_shut_gpus: int = 0  # for an exclusive job: the most that the racks which it has shut ever had

    @property
    def status(self) -> Status:
        if self.handover:
            return "preempting" if self.handover.answered else "vacating"
        if not self.held:
            return "queued"
        if self.degraded_until is not None:
            return "degraded"
        return "preempting" if self.awaiting else "placed"

    @property
    def roles(self) -> tuple[RoleSpec, ...]:
        """Those that the `roles` of its allocations index."""
        return self.spec.roles + self.handover.removed_roles if self.handover else self.spec.roles

    @property
    def moving(self) -> bool:
        """Whether its notice is a step of a plan."""
        return self.handover is not None and self.handover.target is not None

    def is_answered_by(self, generation: int) -> bool:
        """Whether it has yet to answer a notice, and an answer with this generation is about that one."""
        notice = self.handover
        return notice is not None and not notice.answered and notice.generation <= generation <= self.generation

    @property
    def ends_at(self) -> float:
        """When it is expected to end; inf if that is not known."""
        return float("inf") if self.started_at is None else self.started_at + self.spec.duration_s


class Gathering(NamedTuple):
    """The nodes being kept for the job at the head of the queue."""

    job: str
    nodes: Int64s  # in the order of the topology
    until: float  # others may use them for work that ends by then


class Flaps(NamedTuple):
    """A node's recent failures."""

    failed_at: tuple[float, ...]
    returns_at: float | None = None  # set while it is up but kept out
