"""The nodes as the server has them, and the order in which to change them.

The server takes nodes in one call and their health in another, and places jobs in between. So a node is closed before
it changes, and opened only afterwards.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rackfit.cluster import Cluster, InputError, Nodes
from rackfit.cluster.formats.node_paths import Path
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.racks import Kind
from rackfit.cluster.resources import GPUS, ONE, quantities_of
from rackfit.service.client import Client
from rackfit.service.connection import ServerError

UP = 0  # the mark of a node that is neither DOWN nor DRAINED


class Entry(NamedTuple):
    path: Path
    kind: Kind


class ServerNodes:
    def __init__(self, client: Client, levels: Sequence[str], cluster: Cluster) -> None:
        topology = cluster.topology
        self.entries = {  # by name, as is the next
            name: Entry(rack.path, kind)
            for rack in topology.racks
            for name, kind in zip(rack.names, rack.kinds, strict=True)
        }
        self._marks: dict[str, int] = dict(zip(topology.all_names(), cluster.health.tolist(), strict=True))
        self._client, self._levels = client, levels
        self._server_has_levels = tuple(levels) == topology.levels

    def update(self, entries: Mapping[str, Entry], marks: Mapping[str, int], gone: Collection[str]) -> set[str]:
        """`marks` has every node of `entries`, and may have others. Returns those that must wait for a job to leave.

        They stay as they were, and are drained.
        """
        changed = {name: entry for name, entry in entries.items() if entry != self.entries.get(name)}
        moving = {name for name in changed.keys() & self.entries.keys() if _waits(self.entries[name], changed[name])}
        early = {name: mark for name, mark in marks.items() if mark != UP or name not in changed}
        early |= {name: marks.get(name) or self._marks[name] or DRAINED for name in (*moving, *gone)}
        self._report({name: mark for name, mark in early.items() if name in self.entries})

        staying = self._held_among(moving)
        # A node that the server does not have yet can't be marked. So one that is to be closed arrives with no room.
        closed = {name: entry for name, entry in changed.items() if name not in self.entries and marks[name] != UP}
        self._put(
            {name: _full(entry) if name in closed else entry for name, entry in changed.items() if name not in staying},
            gone,
        )
        self._report({**marks, **{name: marks[name] or DRAINED for name in staying}})
        self._put(closed, ())
        return staying

    def is_down(self, name: str) -> bool:
        return bool(self._marks[name] & DOWN)

    def _held_among(self, names: set[str]) -> set[str]:
        jobs = self._client.jobs(nodes=sorted(names)) if names else []
        return names & {name for job in jobs for one in job.slices for name in one.nodes}

    def _put(self, entries: Mapping[str, Entry], gone: Collection[str]) -> None:
        if not entries and not gone and self._server_has_levels:
            return
        alike = defaultdict(list)
        for name, entry in entries.items():
            alike[entry].append(name)
        listed = [_listed(names, entry) for entry, names in alike.items()]
        self._client.update_nodes(listed, remove=list(gone), levels=self._levels)
        self._server_has_levels = True
        for name, entry in entries.items():
            self.entries[name] = entry
            self._marks.setdefault(name, UP)
        for name in gone:
            del self.entries[name], self._marks[name]

    def _report(self, marks: Mapping[str, int]) -> None:
        if changed := {name: mark for name, mark in marks.items() if mark != self._marks[name]}:
            try:
                self._client.report_nodes(
                    down=[name for name, mark in changed.items() if mark & DOWN],
                    drained=[name for name, mark in changed.items() if mark & DRAINED],
                    up=[name for name, mark in changed.items() if not mark & DOWN],  # or a drained one would stay down
                )
            except InputError as error:  # as for a lost server, the controller then starts again from a snapshot
                raise ServerError("ABORTED", f"somebody else has changed the server's nodes: {error}") from None
            self._marks |= changed


def _waits(old: Entry, new: Entry) -> bool:
    """Whether the change must wait for the node's jobs, from which the server would take it as if it had failed.

    One that has lost GPUs has failed.
    """
    is_taken = (old.path, old.kind.gpus, old.kind.gpu_type) != (new.path, new.kind.gpus, new.kind.gpu_type)
    return is_taken and new.kind.gpus >= old.kind.gpus


def _full(entry: Entry) -> Entry:
    kind = entry.kind
    return Entry(entry.path, kind._replace(used=(*kind.resources, (GPUS, kind.gpus * ONE))))


def _listed(names: list[str], entry: Entry) -> Nodes:
    kind = entry.kind
    return Nodes(
        names=names,
        path=entry.path,
        gpus=kind.gpus,
        gpu_type=kind.gpu_type,
        labels=dict(kind.labels),
        resources=quantities_of(kind.resources),
        used=quantities_of(kind.used),
    )
