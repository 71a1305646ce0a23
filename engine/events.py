"""What can happen to a state. An event holds its outcome, never the command, so applying it decides nothing."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rackfit.cluster.arrays import Ints
from rackfit.cluster.plan import Applying
from rackfit.cluster.record import Flaps, Gathering, Record
from rackfit.cluster.settings import Settings
from rackfit.cluster.standbys import Pool, Standby
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.heuristics.repair import Action

JobKind = Literal[
    "queued", "preempting", "placed", "notice", "kill", "set_aside", "vacated",
    "repaired", "degraded", "recovered", "grown", "updated", "released",
]  # fmt: skip


class Mended(NamedTuple):
    """What was done for one damaged slice."""

    slice: int
    action: Action
    nodes: Ints
    evicts: tuple[str, ...] = ()
    shrinks: tuple[str, ...] = ()
    gpus: Ints | None = None


class JobChanged(NamedTuple):
    revision: int
    at: float
    kind: JobKind
    record: Record  # as it is afterwards; for a release, as it last was
    topology: Topology  # in which its node numbers hold
    mended: Mended | None = None


class HealthChanged(NamedTuple):
    revision: int
    at: float
    nodes: Ints
    health: Ints
    flaps: dict[str, Flaps | None]
    topology: Topology


class NodesChanged(NamedTuple):
    revision: int
    at: float
    topology: Topology
    names: tuple[str, ...]  # added, changed or removed


class RoomGathered(NamedTuple):
    revision: int
    at: float
    gathering: Gathering | None


class PlanChanged(NamedTuple):
    revision: int
    at: float
    kind: Literal["plan_advised", "plan_started", "plan_ended", "step_started", "step_ended"]
    detail: str
    applying: Applying | None = None  # when a plan starts
    job: str = ""  # of a step
    cost: float = 0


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


Change = (
    JobChanged
    | HealthChanged
    | NodesChanged
    | RoomGathered
    | PlanChanged
    | PoolsSized
    | StandbysChanged
    | SettingsChanged
)


def apply(state: State, events: Sequence[Change]) -> None:
    """Apply one event, or several of one kind and instant about distinct jobs: that is quicker and ends the same."""
    first = events[0]
    assert first.revision == state.revision + 1, "events are applied in order, once"
    state.revision += len(events)
    if first.at != state.now:
        state.set_time(first.at)
    if isinstance(first, JobChanged):
        records = [event.record for event in events]  # type: ignore[union-attr]
        if first.kind == "released":
            state.remove([record.id for record in records])
        else:
            state.put(records)
    elif isinstance(first, HealthChanged):
        state.occupancy.set_health(first.nodes, first.health)
        for name, flaps in first.flaps.items():
            if flaps:
                state.flaps[name] = flaps
            else:
                del state.flaps[name]
    elif isinstance(first, NodesChanged):
        state.set_topology(first.topology)
    elif isinstance(first, RoomGathered):
        state.gather(first.gathering)
    elif isinstance(first, PoolsSized):
        state.standbys.want(first.wanted, first.planned)
    elif isinstance(first, StandbysChanged):
        state.hold(first.standbys, first.held)
    elif isinstance(first, SettingsChanged):
        state.set_settings(first.settings)
    elif first.kind == "step_started":
        state.start_step(first.cost)
    elif first.kind == "step_ended":
        state.end_step(first.job)
    elif first.kind != "plan_advised":
        state.set_plan(first.applying)
