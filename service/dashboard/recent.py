"""What the dashboard shows that is in no state or journal: room over time, and the planner's latest advice."""

from collections import deque
from collections.abc import Sequence

from rackfit.cluster.summary import RoomFigures
from rackfit.engine.events import Change, PlanChanged

SAMPLE_S = 10.0
_SAMPLES = 360


class Recent:
    def __init__(self) -> None:
        self.samples: deque[tuple[float, int, float]] = deque(maxlen=_SAMPLES)  # time, slots and fragmentation
        self.advice: tuple[float, str] | None = None  # with its time

    def hear(self, batch: Sequence[Change]) -> None:
        event = batch[0]
        if type(event) is PlanChanged and event.kind == "plan_advised":
            self.advice = event.at, event.detail
        elif type(event) is PlanChanged and event.applying and event.applying.pending:
            self.advice = None

    def sample(self, now: float, room: RoomFigures) -> None:
        if not self.samples or now >= self.samples[-1][0] + SAMPLE_S:
            self.samples.append((now, room.slots, round(room.fragmentation, 4)))

    def copy(self) -> "Recent":
        other = Recent()
        other.samples, other.advice = self.samples.copy(), self.advice
        return other
