"""Plans by optimization. OR-Tools and scipy are loaded only when a plan needs them."""

from rackfit.solver.pooling import plan_spares
from rackfit.solver.risk import Risk, spare_risks
from rackfit.solver.wishes import defrag

__all__ = ["Risk", "defrag", "plan_spares", "spare_risks"]
