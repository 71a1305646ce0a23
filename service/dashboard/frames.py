"""What the page is sent: one snapshot, and then what has changed.

A frame is its length in four bytes and then, compressed with zlib: the length of a JSON object, that object, and
arrays. Those are little-endian: the nodes that have changed (only in a delta), their owners, and their states.
"""

import heapq
import json
import struct
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from rackfit.cluster import Cluster, hostlist
from rackfit.cluster.arrays import Int64s, Ints, ranges
from rackfit.cluster.kernel.census import NODE_STATES
from rackfit.cluster.plan import Step
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.summary import node_states, occupants, room_figures
from rackfit.engine.events import Change, JobChanged, apply
from rackfit.engine.reasons import has_reason
from rackfit.engine.view import View
from rackfit.service.dashboard.details import about_job, about_node, size_of
from rackfit.service.dashboard.recent import Recent

_SHOWN = 12  # queued jobs, and matches
_STEPS_DRAWN = 60


def _frame(head: dict[str, Any], *arrays: Ints) -> bytes:
    text = json.dumps(head, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)  # so that the arrays are aligned
    packed = zlib.compress(b"".join([struct.pack("<I", len(text)), text, *(one.tobytes() for one in arrays)]), 1)
    return struct.pack("<I", len(packed)) + packed


class Frames:
    def __init__(self, cluster: Cluster, recent: Recent, *, live: bool) -> None:
        """Unless it is `live`, time stands still."""
        self.state, self._recent, self._live = State(cluster), recent, live
        self._view: View | None = None  # for reasons; made again after any change
        self._changed_jobs: set[str] = set()
        self._statuses = Counter[str](record.status for record in cluster.records)
        self._queued = {record.id for record in cluster.records if record.status == "queued"}
        self._read_all()

    def _read_all(self) -> None:
        state = self.state
        self._drawn, self._clock = (state.topology, state.settings), state.clock
        self._owners, self._states = self._nodes(np.arange(len(state.topology.racks)))[1:]

    def hear(self, events: Sequence[Change]) -> None:
        once_for_each_job = {event.record.id: event for event in events if type(event) is JobChanged}
        for event in once_for_each_job.values():
            record, old = event.record, self.state.jobs.get(event.record.id)
            status = "unplaced" if event.kind == "released" else record.status
            self._statuses[old.status if old else "unplaced"] -= 1
            self._statuses[status] += 1
            (self._queued.add if status == "queued" else self._queued.discard)(record.id)
            self._changed_jobs.add(record.id)
        apply(self.state, events)
        self._recent.hear(events)
        self._view = None

    def _nodes(self, racks: Int64s) -> tuple[Ints, Ints, Ints]:
        """The places of the racks' nodes, their owners and their states. An owner is whoever is there now."""
        topology = self.state.topology
        places, owners = (
            ranges(topology.first_place[racks], topology.width[racks]),
            occupants(self.state, topology.nodes_in(racks)),
        )
        return places, owners.astype("<i4"), node_states(self.state, racks).astype(np.uint8)

    def snapshot(self) -> bytes:
        """Call `delta` first, so that the next one follows on from this."""
        topology = self.state.topology
        head = {
            "kind": "snapshot",
            "states": NODE_STATES,
            "levels": topology.levels,
            "racks": [(rack.path, len(rack.names), hostlist.compress(rack.names)) for rack in topology.racks],
            "jobs": [(number, job.id, job.spec.tenant) for number, job in enumerate(self.state.records) if job],
            "panels": self._panels(),
            "samples": list(self._recent.samples),
        }
        return _frame(head, self._owners, self._states)

    def delta(self, with_panels: bool) -> bytes | None:
        state = self.state
        if state.topology.members is not self._drawn[0].members or state.settings is not self._drawn[1]:
            # Nodes have come or gone, or the settings have changed, so all is numbered anew.
            self._read_all()
            return self.snapshot()
        if not with_panels and self._clock == state.clock:
            return None
        nodes, owners, states = self._nodes(state.racks_changed_since(self._clock))
        differ = (self._owners[nodes] != owners) | (self._states[nodes] != states)
        self._owners[nodes], self._states[nodes] = owners, states
        known = (state.jobs[job_id] for job_id in self._changed_jobs if job_id in state.jobs)
        head: dict[str, Any] = {"kind": "delta", "jobs": [(state.number_of[j.id], j.id, j.spec.tenant) for j in known]}
        self._clock, self._changed_jobs = state.clock, set()
        head |= {"panels": self._panels()} if with_panels else {}
        return _frame(head, nodes[differ].astype("<i4"), owners[differ], states[differ])

    def _reason(self, record: Record) -> str:
        if self._live:
            self.state.set_time(max(self.state.now, time.time()))
        if not has_reason(record):
            return ""
        self._view = self._view or View.of(self.state)
        return self._view.reason(record).reason

    def _panels(self) -> dict[str, Any]:
        state, room, now = self.state, room_figures(self.state), time.time()
        self._recent.sample(now, room)
        waiting = map(state.jobs.__getitem__, self._queued)
        first = heapq.nsmallest(_SHOWN, waiting, key=lambda record: (-record.spec.priority, record.order))
        return {
            "at": now,
            "live": self._live,
            "revision": state.revision,
            "gpus": state.topology.total_gpus,
            "slice": state.settings.slice,
            "spares": str(state.settings.spares),
            **room._asdict(),
            "jobs": {status: count for status, count in self._statuses.items() if status != "unplaced"},
            "queue": [{"id": job.id, "size": size_of(job.spec), "reason": self._reason(job)} for job in first],
            "repairs": list(self._recent.repairs)[::-1],
            "plan": self._plan(),
        }

    def _plan(self) -> dict[str, Any]:
        plan, recent = self.state.applying, self._recent
        if not plan:
            last = self.state.last_plan
            return {"words": recent.plan_words or (f"Ended: {last.in_words()}" if last else "")}
        left = len(plan.pending) + len(plan.moving)
        steps = [
            {"job": step.job, "moving": i < len(plan.moving), "moves": self._moves(step), "words": _about(step)}
            for i, step in enumerate(islice(plan.moving + plan.pending, _STEPS_DRAWN))
        ]
        if not plan.score:
            return {"words": recent.plan_words, "total": left, "done": 0, "steps": steps}
        words = plan.score.in_words().capitalize()
        return {"words": words, "total": plan.score.steps, "done": plan.score.moved, "steps": steps}

    def _moves(self, step: Step) -> list[dict[str, Any]]:
        """Each from the middle of a slice to the middle of its new place."""
        topology, moves = self.state.topology, list[dict[str, Any]]()
        if not step.moves:
            return moves
        for old, new in islice((pair for pair in zip(step.before, step.slices, strict=False) if pair[0] != pair[1]), 8):
            ends = [topology.node_named(names[len(names) // 2]) for names in map(hostlist.expand, (old, new)) if names]
            if len(ends) == 2 and None not in ends:
                start, end = topology.places(np.array(ends)).tolist()
                moves.append({"from": start, "to": end, "words": f"{old} → {new}"})
        return moves

    def search(self, text: str) -> bytes:
        """The jobs whose id holds the text; and all about the job that has just that id, or is the only match."""
        state, wanted = self.state, text.casefold()
        matches = list(islice((job_id for job_id in state.jobs if wanted in job_id.casefold()), _SHOWN))
        record = state.jobs.get(text) or (state.jobs[matches[0]] if len(matches) == 1 else None)
        job = record and about_job(self.state.topology, record) | {"reason": self._reason(record)}
        return json.dumps({"matches": matches, "job": job}).encode()

    def node(self, name: str) -> bytes:
        return json.dumps(about_node(self.state, name)).encode()


def _about(step: Step) -> str:
    """What its arrows don't show."""
    if step.exchange:
        return f"exchange {step.exchange}"
    return "" if step.moves else "shrinks" if step.slices else "is evicted"
