"""Plans by optimization. OR-Tools and scipy are loaded only when a plan needs them."""

from rackfit.solver.wishes import defrag

__all__ = ["defrag"]
