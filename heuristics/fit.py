"""A job's Shape, and whether it fits."""

from collections.abc import Sequence

import numpy as np

from rackfit.cluster.arrays import Int32s
from rackfit.cluster.capacity import AS_IT_IS
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import Outlook, Request
from rackfit.cluster.state import State
from rackfit.heuristics.kernel import count
from rackfit.heuristics.kernel.count import BestHome
from rackfit.heuristics.kernel.shape import Shape, covers

NONE_THERE: Int32s = np.empty(0, np.int32)


def shape_of(state: State, spec: Spec, nodes: int) -> Shape:
    """For that many nodes of a job that has none yet."""
    size = min(spec.slice, nodes)
    return Shape(
        slices=nodes // size,
        size=size,
        remainder=nodes % size,
        level=spec.slice_level,
        within=spec.within,
        compact=spec.compact,
        per_rack=spec.max_slices_per_rack,
        slices_there=NONE_THERE,
        first_rack=0,
        end_rack=len(state.topology.racks),
    )


def inside(shape: Shape, racks: range) -> Shape:
    return shape._replace(first_rack=racks.start, end_rack=racks.stop)


def respecting(requests: Sequence[Request], holds: int) -> list[Request]:
    return [request._replace(holds=request.holds | holds) for request in requests]


def survey(state: State, request: Request, shape: Shape, outlook: Outlook = AS_IT_IS) -> BestHome:
    return BestHome(*count.survey(state.fleet, request, outlook, shape, False))


def fits(state: State, requests: Sequence[Request], shape: Shape, outlook: Outlook = AS_IT_IS) -> bool:
    for request in requests:
        _, slices, fits_remainder, _, _ = count.survey(state.fleet, request, outlook, shape, True)
        if covers(slices, fits_remainder, shape.slices, shape.remainder > 0):
            return True
    return False


def most_slices(state: State, requests: Sequence[Request], shape: Shape, outlook: Outlook = AS_IT_IS) -> int:
    """How many whole slices fit. Counting stops once the whole shape does."""
    return max((count.survey(state.fleet, request, outlook, shape, True)[1] for request in requests), default=0)
