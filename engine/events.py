"""What can happen to a state. An event holds its outcome, never the command, so applying it decides nothing."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import msgspec

from rackfit.cluster.arrays import Int64s, Ints
from rackfit.cluster.plan import Applying, Score, StepEnding
from rackfit.cluster.racks import Path
from rackfit.cluster.record import Flaps, Gathering, Record
from rackfit.cluster.reservations import Reservation
from rackfit.cluster.settings import Settings
from rackfit.cluster.standbys import Pool, Standby
from rackfit.cluster.state import State
from rackfit.cluster.topology import RackChange, Topology
from rackfit.heuristics.repair import Action

JobKind = Literal[
    "queued", "preempting", "placed", "notice", "kill", "set_aside", "vacated",
    "repaired", "degraded", "recovered", "grown", "updated", "released",
]  # fmt: skip


class Mended(NamedTuple):
    """What was done for one damaged slice."""

    slice: int
    action: Action
    nodes: Int64s
    evicts: tuple[str, ...] = ()
    shrinks: tuple[str, ...] = ()
    gpus: Int64s | None = None
    role: str = ""
    ranks: tuple[int, ...] = ()  # of that role. `nodes` and `gpus` are theirs.


class JobChanged(msgspec.Struct, frozen=True, gc=False):
    revision: int
    at: float
    kind: JobKind
    record: Record  # as it is afterwards; for a release, as it last was
    topology: Topology  # which says where its nodes are
    mended: Mended | None = None

    @property
    def remedy(self) -> Action | None:
        """For an event that is the outcome of a repair."""
        return self.mended.action if self.mended else "degraded" if self.kind == "degraded" else None


class HealthChanged(NamedTuple):
    revision: int
    at: float
    nodes: Int64s
    health: Ints
    flaps: dict[str, Flaps | None]
    topology: Topology


class NodesChanged(NamedTuple):
    revision: int
    at: float
    topology: Topology
    names: tuple[str, ...]  # added, changed or removed
    change: RackChange
    ends_gathering: bool = False  # with no event of its own, as in a journal of version 1


class RoomGathered(NamedTuple):
    revision: int
    at: float
    gathering: Gathering | None


UNDER_WAY = -1


class PlanChanged(NamedTuple):
    revision: int
    at: float
    kind: Literal["plan_advised", "plan_started", "plan_ended", "step_waiting", "step_started", "step_ended"]
    detail: str
    applying: Applying | None = None  # when a plan starts
    job: str = ""  # of a step
    cost: float = 0
    place: int = UNDER_WAY  # of a step among the pending ones. Earlier releases never said.
    ending: StepEnding = "dropped"
    opened: tuple[tuple[Path, int], ...] = ()  # when a step ends: more of Applying.opened
    score: Score | None = None  # when a plan ends


class PoolsSized(NamedTuple):
    revision: int
    at: float
    wanted: dict[Pool, int]
    planned: bool


class StandbysChanged(NamedTuple):
    revision: int
    at: float
    standbys: tuple[Standby, ...]
    held: bool  # false: they are given up
    topology: Topology


class SettingsChanged(NamedTuple):
    revision: int
    at: float
    settings: Settings


class UsageAged(NamedTuple):
    revision: int
    at: float
    decayed_gpu_s: dict[str, float]  # by tenant


class ReservationChanged(NamedTuple):
    revision: int
    at: float
    kind: Literal["reserved", "reservation_mended", "reservation_ended"]
    reservation: Reservation  # as it is afterwards; if it has ended, as it last was


Change = (
    JobChanged
    | HealthChanged
    | NodesChanged
    | RoomGathered
    | PlanChanged
    | PoolsSized
    | StandbysChanged
    | SettingsChanged
    | UsageAged
    | ReservationChanged
)


def apply(state: State, events: Sequence[Change]) -> None:
    """Apply one event, or a batch of one kind and instant: about distinct jobs, or the repairs of one."""
    first = events[0]
    assert first.revision == state.revision + 1, "events are applied in order, once"
    state.revision += len(events)
    if first.at != state.now:
        state.set_time(first.at)
    if isinstance(first, JobChanged):
        records = [first.record] if first.mended else [event.record for event in cast("list[JobChanged]", events)]
        if first.kind == "released":
            state.remove([record.id for record in records])
        else:
            state.put(records)
    elif isinstance(first, HealthChanged):
        state.set_health(first.nodes, first.health, first.flaps)
    elif isinstance(first, NodesChanged):
        if first.ends_gathering:
            state.gather(None)
        state.set_topology(first.topology, first.change)
    elif isinstance(first, RoomGathered):
        state.gather(first.gathering)
    elif isinstance(first, PoolsSized):
        state.standbys.want(first.wanted, first.planned)
    elif isinstance(first, StandbysChanged):
        state.hold_standbys(first.standbys, first.held)
    elif isinstance(first, SettingsChanged):
        state.set_settings(first.settings)
    elif isinstance(first, UsageAged):
        state.age_usage(first.decayed_gpu_s)
    elif isinstance(first, ReservationChanged):
        state.set_reservation(first.reservation, first.kind != "reservation_ended")
    elif first.kind == "step_waiting":
        state.await_checkpoints(first.job)
    elif first.kind == "step_started":
        state.start_step(max(first.place, 0), first.cost)
    elif first.kind == "step_ended":
        state.end_step(first.job, first.place, first.ending, first.opened)
    elif first.kind != "plan_advised":
        state.set_plan(first.applying)
        state.last_plan = first.score or state.last_plan
