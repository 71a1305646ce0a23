"""What the dashboard shows of the past: repairs, the plan's progress, and room over time."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from rackfit.cluster import hostlist
from rackfit.cluster.summary import RoomFigures
from rackfit.engine.answers import names_of
from rackfit.engine.events import Change, JobChanged, PlanChanged

SAMPLE_S = 10.0
_SAMPLES = 360
_REPAIRS = 30


class Recent:
    def __init__(self) -> None:
        self.repairs: deque[dict[str, Any]] = deque(maxlen=_REPAIRS)
        self.samples: deque[tuple[float, int, float]] = deque(maxlen=_SAMPLES)  # time, slots and fragmentation
        self.plan_words = ""

    def hear(self, events: Sequence[Change]) -> None:
        for event in events:
            if type(event) is JobChanged and event.remedy:
                repair = {"at": event.at, "job": event.record.id, "action": event.remedy, "role": "", "nodes": ""}
                if mended := event.mended:
                    names = dict.fromkeys(filter(None, names_of(event.topology, mended.nodes[:64])))
                    repair |= {"role": mended.role, "nodes": hostlist.compress(names)}
                self.repairs.append(repair)
            elif type(event) is PlanChanged and event.kind.startswith("plan_"):
                self.plan_words = f"{event.kind.removeprefix('plan_').capitalize()}: {event.detail}"

    def sample(self, now: float, room: RoomFigures) -> None:
        if not self.samples or now >= self.samples[-1][0] + SAMPLE_S:
            self.samples.append((now, room.slots, round(room.fragmentation, 4)))

    def copy(self) -> "Recent":
        other = Recent()
        vars(other).update(vars(self), repairs=self.repairs.copy(), samples=self.samples.copy())
        return other
