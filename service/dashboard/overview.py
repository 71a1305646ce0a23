"""The figures that every page shows. They come from the same functions as those of `rackfit status`."""

from itertools import islice
from typing import Any

import numpy as np

from rackfit.cluster.kernel.tables import DRAINED
from rackfit.cluster.summary import room_figures, standby_figures
from rackfit.service.dashboard.faults import repair_row
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.plans import arrows, plan_figures

_LATEST_REPAIRS = 3


def overview(mirror: Mirror) -> dict[str, Any]:
    state, room = mirror.state, room_figures(mirror.state)
    mirror.recent.sample(state.now, room)
    return {
        "at": state.now,
        "origin": mirror.origin,
        "gpus": state.topology.total_gpus,
        "slice": state.settings.slice,
        "spares": str(state.settings.spares),
        **room._asdict(),
        **standby_figures(state),
        "drained_nodes": int(np.count_nonzero(state.health & DRAINED)),
        "jobs": +mirror.statuses,
        "repairs": list(map(repair_row, islice(reversed(mirror.log.repairs), _LATEST_REPAIRS))),
        "plan": plan_figures(state),
        "advice": mirror.recent.advice,
        "arrows": arrows(state),
    }
