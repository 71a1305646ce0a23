"""Which steps of a plan depend on which: a step may need any earlier one that leaves a rack which it enters."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rackfit.cluster import hostlist
from rackfit.cluster.plan import Step, units_of
from rackfit.cluster.racks import Path
from rackfit.cluster.state import State

LOOK_AHEAD = 256  # pending steps that may be passed over


class Footprint(NamedTuple):
    leaves: frozenset[int]  # rack numbers
    enters: frozenset[int]
    # Node ids, only for a job on whole nodes.
    frees: frozenset[int]
    takes: frozenset[int]


class Footprints:
    """Works out each step's once. Nodes that have left the cluster are passed over."""

    def __init__(self, state: State) -> None:
        self._state, self._topology = state, state.topology
        self._known: dict[int, tuple[Step, Footprint]] = {}  # by identity, which the entry keeps from being reused

    def forget(self) -> None:
        self._topology, self._known = self._state.topology, {}

    def of(self, step: Step) -> Footprint:
        if self._topology is not self._state.topology:
            self.forget()
        if not (known := self._known.get(id(step))):
            known = self._known[id(step)] = step, self._measure(step)
        return known[1]

    def _measure(self, step: Step) -> Footprint:
        before, after = set(step.before), set(step.slices)
        if len(step.gpu_indices):  # a slice may keep its nodes, and yet change
            enters = self._racks(self._nodes(after)) if step.moves else frozenset()
            return Footprint(self._racks(self._nodes(before)), enters, frozenset(), frozenset())
        old, new = self._nodes(before - after), self._nodes(after - before)
        return Footprint(self._racks(old - new), self._racks(new - old), old - new, new - old)

    def _nodes(self, slices: Iterable[str]) -> frozenset[int]:
        nodes = map(self._topology.node_named, hostlist.expand(list(slices)))
        return frozenset(node for node in nodes if node is not None)

    def _racks(self, nodes: Iterable[int]) -> frozenset[int]:
        return frozenset(map(self._topology.rack_of.item, nodes))


class Unfinished:
    """Steps that come earlier than those still to be looked at, and have not ended."""

    def __init__(self, footprints: Footprints, steps: Iterable[Step]) -> None:
        self._footprints, self.jobs, self._racks = footprints, set[str](), set[int]()
        self.add(steps)

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.jobs.add(step.job)
            self._racks |= self._footprints.of(step).leaves

    def may_make_room_for(self, steps: Iterable[Step]) -> bool:
        return any(not self._racks.isdisjoint(self._footprints.of(step).enters) for step in steps)


def lost_with(
    state: State, footprints: Footprints, dropped: Sequence[Step], pending: Sequence[Step]
) -> Iterator[tuple[int, str, bool]]:
    """The pending steps that go with the `dropped`: each one's place, the job to blame, and whether it is impossible.

    The others are of no use, as they would clear only racks which now stay blocked, and make room for no later step.
    An impossible one that is missed here, as on a shared node, is found to be stale in its turn.
    """
    by_job: dict[str, str] = {}  # the values of these three are the jobs to blame
    by_node: dict[int, str] = {}
    by_rack: dict[Path, str] = {}

    def note(step: Step, blamed: str) -> None:
        by_job[step.job] = blamed
        by_rack.update(dict.fromkeys(map(tuple, step.clears), blamed))
        if (record := state.jobs.get(step.job)) and not record.spec.roles:
            for has in filter(None, (record.held, record.handover.leaving if record.handover else None)):
                by_node.update(dict.fromkeys(footprints.of(step).frees.intersection(has.nodes.tolist()), blamed))

    def obstacle(step: Step) -> str | None:
        nodes = footprints.of(step).takes
        return by_job.get(step.job) or min((by_node[node] for node in nodes if node in by_node), default=None)

    for step in dropped:
        note(step, step.job)
    possible = []
    for place, unit in units_of(pending):
        if blamed := next(filter(None, map(obstacle, unit)), None):
            for offset, step in enumerate(unit):
                note(step, blamed)
                yield place + offset, blamed, True
        else:
            possible.append((place, unit))
    entered, goes_on = set[int](), set[str]()
    for place, unit in reversed(possible):
        if all(
            step.clears
            and all(tuple(path) in by_rack for path in step.clears)
            and step.job not in goes_on
            and entered.isdisjoint(footprints.of(step).leaves)
            for step in unit
        ):
            yield from ((place + offset, by_rack[tuple(step.clears[0])], False) for offset, step in enumerate(unit))
        else:
            for step in unit:
                goes_on.add(step.job)
                entered |= footprints.of(step).enters
