"""Which nodes failed under which job, and what was done about it.

Like the job history that keeps it, it follows from the events alone, so a restart or a follower has the same.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest
from typing import Literal, cast

import msgspec

from rackfit.cluster import Cluster
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.record import Record
from rackfit.cluster.topology import Topology
from rackfit.engine.answers import names_of
from rackfit.engine.events import Change, HealthChanged, JobChanged, NodesChanged
from rackfit.heuristics.repair import Action

MAX_REPAIRS = 10_000
_MAX_NAMES = 72  # in each list of one repair


class Repair(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Of one slice, or of a job that found no remedy. These are stored by position: a new field goes last."""

    at: float
    job: str
    outcome: Action | Literal["evicted", "recovered"]
    failed: tuple[str, ...] = ()  # "" stands for nodes that have left the cluster, or that the job abandoned
    failed_count: int = 0  # with those that are not named
    role: str = ""
    replacements: tuple[str, ...] = ()
    replacement_count: int = 0
    moved: bool = False  # ranks on healthy nodes went too
    victims: tuple[str, ...] = ()  # the jobs that must give up the replacements


class RepairLog:
    def __init__(self, cluster: Cluster, repairs: Iterable[Repair] = ()) -> None:
        """`repairs` are those until the moment of `cluster`."""
        self.repairs = deque(repairs, MAX_REPAIRS)  # oldest first
        # A lost rank has the empty name, and counts as failed too.
        self._failed = {"", *cluster.topology.names[(cluster.health & DOWN).nonzero()[0]].tolist()}

    def hear(self, batch: Sequence[Change], records: Mapping[str, Record]) -> None:
        """`records` are by id, and from just before this batch."""
        first = batch[0]
        if type(first) is JobChanged:
            events = cast("Sequence[JobChanged]", batch)
            if first.mended:
                self._note_repairs(records[first.record.id], events)
            elif first.kind in ("degraded", "recovered", "notice", "queued"):
                for event in events:
                    self._note_fate(records.get(event.record.id), event)
        elif type(first) is HealthChanged:
            for name, health in zip(names_of(first.topology, first.nodes), first.health.tolist(), strict=True):
                (self._failed.add if health & DOWN else self._failed.discard)(name)
        elif type(first) is NodesChanged:
            self._failed.difference_update(name for name in first.names if first.topology.node_named(name) is None)

    def _note_repairs(self, old: Record, events: Sequence[JobChanged]) -> None:
        """When a job moves whole, its sound slices have events too. Those are left out."""
        repairs = [
            self._repair(event, before) for event, before in zip(events, _nodes_before(old, events), strict=True)
        ]
        self.repairs.extend([one for one in repairs if one.failed or one.victims] or repairs[:1])

    def _repair(self, event: JobChanged, nodes_before: Int64s) -> Repair:
        mended = event.mended
        assert mended
        before, after = names_of(event.topology, nodes_before), names_of(event.topology, mended.nodes)
        changes = [(old, new) for old, new in zip_longest(before, after) if new and new != old]
        failed = self._failed_among(before)
        replacements = tuple(dict.fromkeys(new for _, new in changes))
        return Repair(
            at=event.at,
            job=event.record.id,
            outcome=mended.action,
            failed=failed[:_MAX_NAMES],
            failed_count=len(failed),
            role=mended.role,
            replacements=replacements[:_MAX_NAMES],
            replacement_count=len(replacements),
            moved=mended.action == "move" or any(old not in self._failed for old, _ in changes),
            victims=(*mended.evicts, *mended.shrinks)[:_MAX_NAMES],
        )

    def _note_fate(self, old: Record | None, event: JobChanged) -> None:
        """Of a job that had no remedy."""
        new = event.record
        if not old or not old.held:
            return
        lost_all = not new.held and (not new.handover or new.handover.cause == "degraded")
        if event.kind == "recovered":
            self.repairs.append(Repair(event.at, new.id, "recovered"))
        elif event.kind == "degraded":
            failed = self._failed_in(event.topology, old.held.nodes)
            self.repairs.append(Repair(event.at, new.id, "degraded", failed[:_MAX_NAMES], len(failed)))
        elif lost_all and (failed := self._failed_in(event.topology, old.held.nodes)):
            self.repairs.append(Repair(event.at, new.id, "evicted", failed[:_MAX_NAMES], len(failed)))

    def _failed_in(self, topology: Topology, nodes: Int64s) -> tuple[str, ...]:
        return self._failed_among(names_of(topology, nodes))

    def _failed_among(self, names: Iterable[str]) -> tuple[str, ...]:
        """Each once."""
        return tuple(dict.fromkeys(filter(self._failed.__contains__, names)))


def _nodes_before(old: Record, events: Sequence[JobChanged]) -> Iterator[Int64s]:
    """For each event: the nodes that the job had at the ranks that were mended."""
    held = old.held
    assert held
    starts, ranks_of = list(accumulate(held.sizes, initial=0)), held.ranks_by_name(old.spec.roles)
    for mended in (event.mended for event in events):
        assert mended
        if mended.role:
            yield held.nodes[ranks_of[mended.role]][list(mended.ranks)]
        else:
            yield held.nodes[starts[mended.slice] : starts[mended.slice + 1]]
