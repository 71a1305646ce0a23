"""What every page is sent: one snapshot of the map, and then what has changed. Once a second the overview comes too.

A frame is compressed with zlib. It holds the length of a JSON object in four bytes, that object, and arrays. Those are
little-endian: the places of the nodes that have changed (only in a delta), their owners, and their states.
"""

import struct
import zlib
from typing import Any

import msgspec
import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.arrays import Int64s, Ints, ranges
from rackfit.cluster.kernel.census import NODE_STATES
from rackfit.cluster.summary import has_several_jobs, node_states, occupants, racks_on_the_move
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.overview import overview

SEVERAL_JOBS = 0x80  # a bit that is added to a node's state


def _frame(head: dict[str, Any], *arrays: Ints) -> bytes:
    text = msgspec.json.encode(head)
    text += b" " * (-len(text) % 4)  # so that the arrays are aligned
    return zlib.compress(b"".join([struct.pack("<I", len(text)), text, *(one.tobytes() for one in arrays)]), 1)


class Frames:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self._state = mirror, mirror.state
        self._read_all()

    def _read_all(self) -> None:
        state = self._state
        self._members, self._settings, self._clock = state.topology.members, state.settings, state.clock
        self._racks_in_steps = racks_on_the_move(state)
        _, self._owners, self._states = self._read(np.arange(len(state.topology.racks)))

    def _read(self, racks: Int64s) -> tuple[Ints, Ints, Ints]:
        """The places of the racks' nodes, their owners and their states. An owner is the number of one job there."""
        state, topology = self._state, self._state.topology
        places, nodes = ranges(topology.first_place[racks], topology.width[racks]), topology.nodes_in(racks)
        states = node_states(state, racks) | has_several_jobs(state, nodes) * SEVERAL_JOBS
        return places, occupants(state, nodes).astype("<i4"), states.astype(np.uint8)

    def _racks_to_read(self) -> Int64s:
        """Those that have changed. A step of a plan changes how its old nodes look, without a write to their racks."""
        before, self._racks_in_steps = self._racks_in_steps, racks_on_the_move(self._state)
        return np.unique(np.concatenate([self._state.racks_changed_since(self._clock), before, self._racks_in_steps]))

    def snapshot(self) -> bytes:
        """Call `delta` first, so that the next one follows on from this."""
        topology = self._state.topology
        head = {
            "kind": "snapshot",
            "states": NODE_STATES,
            "levels": topology.levels,
            "racks": [(rack.path, len(rack.names), hostlist.compress(rack.names)) for rack in topology.racks],
            "jobs": [(number, job.id, job.spec.tenant) for number, job in enumerate(self._state.records) if job],
            "overview": overview(self.mirror),
            "samples": list(self.mirror.recent.samples),
        }
        return _frame(head, self._owners, self._states)

    def delta(self, *, with_overview: bool) -> bytes | None:
        state, changed_jobs = self._state, self.mirror.changed_jobs
        if state.topology.members is not self._members or state.settings is not self._settings:
            self._read_all()  # nodes or jobs may have been numbered anew
            return self.snapshot()
        if not with_overview and self._clock == state.clock and not changed_jobs:
            return None
        places, owners, states = self._read(self._racks_to_read())
        differ = (self._owners[places] != owners) | (self._states[places] != states)
        self._owners[places], self._states[places] = owners, states
        known = (state.jobs[job_id] for job_id in changed_jobs if job_id in state.jobs)
        head: dict[str, Any] = {"kind": "delta", "jobs": [(state.number_of[j.id], j.id, j.spec.tenant) for j in known]}
        self._clock = state.clock
        changed_jobs.clear()
        if with_overview:
            head["overview"] = overview(self.mirror)
        return _frame(head, places[differ].astype("<i4"), owners[differ], states[differ])
