"""Which nodes failed under which job, and what was done about it.

Like the job history that keeps it, it follows from the events alone, so a restart or a follower has the same.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest
from typing import Literal, cast

import msgspec
from msgspec.structs import replace

from rackfit.cluster import Cluster
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.record import Record
from rackfit.engine.answers import names_of
from rackfit.engine.events import Change, HealthChanged, JobChanged, NodesChanged
from rackfit.heuristics.repair import Action

MAX_REPAIRS = 10_000
_MAX_NAMES = 256  # in each list of one repair


class Repair(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Of one slice, or of a job that found no remedy. These are stored by position: a new field goes last."""

    at: float  # of the outcome
    job: str
    outcome: Action | Literal["evicted", "recovered"]
    failed: tuple[str, ...] = ()  # an empty name is for nodes that have left the cluster, or were abandoned
    failed_count: int = 0  # with those that are not named
    was_degraded: bool = False  # so they may have failed long before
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
        """When a job moves whole its sound slices have events too, and the first has all the victims.

        Those get no entry, unless no slice has a failed node: as when a node that was promised never came.
        """
        repairs = [self._repair(old, *pair) for pair in zip(events, _nodes_before(old, events), strict=True)]
        first, *others = [one for one in repairs if one.failed] or repairs[:1]
        self.repairs.extend([replace(first, victims=first.victims or repairs[0].victims), *others])

    def _repair(self, old: Record, event: JobChanged, nodes_before: Int64s) -> Repair:
        mended = event.mended
        assert mended
        before, after = names_of(event.topology, nodes_before), names_of(event.topology, mended.nodes)
        changes = [(was, now) for was, now in zip_longest(before, after) if now and now != was]
        failed, replacements = self._failed_among(before), tuple(dict.fromkeys(now for _, now in changes))
        return Repair(
            at=event.at,
            job=old.id,
            outcome=mended.action,
            failed=failed[:_MAX_NAMES],
            failed_count=len(failed),
            was_degraded=old.degraded_until is not None,
            role=mended.role,
            replacements=replacements[:_MAX_NAMES],
            replacement_count=len(replacements),
            moved=mended.action == "move" or any(failed and was not in self._failed for was, _ in changes),
            victims=(*mended.evicts, *mended.shrinks)[:_MAX_NAMES],
        )

    def _note_fate(self, old: Record | None, event: JobChanged) -> None:
        """Of a job that had no remedy. Notices and returns to the queue that have other causes are passed over."""
        new, is_degraded = event.record, event.kind == "degraded"
        if not old or not old.held:
            return
        if event.kind == "recovered":
            self.repairs.append(Repair(event.at, new.id, "recovered"))
        elif is_degraded or (not new.held and (not new.handover or new.handover.cause == "degraded")):
            failed = self._failed_among(names_of(event.topology, old.held.nodes))
            entry = Repair(event.at, new.id, "degraded", failed[:_MAX_NAMES], len(failed))
            if is_degraded:
                self.repairs.append(entry)
            elif failed:
                self.repairs.append(replace(entry, outcome="evicted", was_degraded=old.degraded_until is not None))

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
