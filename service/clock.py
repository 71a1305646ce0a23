"""A server's time: Unix seconds, kept safe from a wall clock that jumps.

The engine's time never goes back, and a jump forward passes every deadline at once. So time is carried forward by the
monotonic clock, and the wall clock only steers it:

- Within a second of the server's time, the wall clock is followed.
- Further ahead, it is believed only once it has stayed there. A shorter fault has no effect at all.
- Behind, the server's time runs a little slow until the two meet. Deadlines still pass, a little late.
"""

import logging

from rackfit.cluster.limits import MAX_SECONDS

log = logging.getLogger("rackfit")

_TOLERANCE_S = 1.0
_BELIEVE_AFTER_S = 60.0
_SKIP_DEADLINES_AFTER_S = 900.0  # by default, a notice or a degraded job from before the jump is over by then
_SLOW_RATE = 0.9


class Clock:
    """`wall` is a reading of time.time(), and `steady` one of time.monotonic(). It is for one thread at a time."""

    def __init__(self, wall: float, steady: float) -> None:
        self._now, self._steady = wall, steady  # at the last reading
        self._ahead_since: float | None = None  # on the steady clock, while the wall clock is ahead
        self._disagrees = False

    def not_before(self, now: float) -> None:
        """Go on from a state's time, which may have been stored under a clock that was fast."""
        self._now = max(self._now, now)

    def read(self, wall: float, steady: float, deadline: float | None = None) -> float:
        """The time now. `deadline` is the next one, which a jump waits for rather than cut it short."""
        elapsed_s, self._steady = steady - self._steady, steady
        if wall <= self._now + elapsed_s + _TOLERANCE_S:
            self._ahead_since = None
            self._now = max(wall, self._now + elapsed_s * _SLOW_RATE)
        elif self._believes(wall, deadline):
            self._ahead_since = None
            self._now = wall
        else:
            self._now += elapsed_s
        self._report(wall - self._now)
        return min(self._now, MAX_SECONDS)

    def _believes(self, wall: float, deadline: float | None) -> bool:
        if self._ahead_since is None:
            self._ahead_since = self._steady
        skips_deadline = deadline is not None and deadline <= wall
        return self._steady - self._ahead_since >= (_SKIP_DEADLINES_AFTER_S if skips_deadline else _BELIEVE_AFTER_S)

    def _report(self, wall_ahead_s: float) -> None:
        disagrees = abs(wall_ahead_s) > _TOLERANCE_S
        if disagrees and not self._disagrees:
            log.warning("the wall clock differs from the server's time", extra={"wall_ahead_s": round(wall_ahead_s, 1)})
        elif self._disagrees and not disagrees:
            log.info("the wall clock and the server's time agree again")
        self._disagrees = disagrees
