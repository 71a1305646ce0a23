"""The pool for racks that hold several slices. Such a rack may lose some and keep the rest, so no binomial will do.

The slices lost are a sum over independent racks and switches, whose generating functions multiply. An inverse FFT turns
the product back into chances. It is taken on a circle of radius under 1, which damps the tail that would wrap around.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rackfit.cluster import InputError
from rackfit.cluster.arrays import Floats

_MOST_STANDBYS = 2**18
_POINTS_FOR_EACH = 4  # on the circle, for each chance that is wanted
_DAMPING = 1e-12  # of whatever wraps around
_MOST_VALUES = 2**18  # that are worked out at once, over all levels

_Values = NDArray[np.complex128]  # of a generating function, on the circle


@dataclass(frozen=True, kw_only=True)
class WideRacks:
    """Slots fill one rack after another, and racks one switch after another."""

    width: int
    slice: int
    slots_per_rack: int
    levels: Floats  # shares of nodes down
    weights: Floats  # the share of time at each
    rack_down: float
    switch_down: float
    racks_per_switch: int

    def pool_for(self, slices: int, target: float) -> tuple[int, float] | None:
        """The fewest standbys that meet the target, and the chance that they give. None if no number does."""
        standbys, most = 0, 15
        while standbys <= 100 * slices + 100:
            chances = self._at_most_lost(slices + standbys, most)
            if chances[standbys] >= target:
                return standbys, min(float(chances[standbys]), 1.0)
            # Standbys fail too, so a pool is no smaller than what these slots already lose.
            enough = standbys + (chances[standbys:] >= target).nonzero()[0]
            standbys, most = (int(enough[0]), most) if len(enough) else (most + 1, 2 * most + 1)
            if standbys >= _MOST_STANDBYS:
                raise InputError(f"that would take {_MOST_STANDBYS:,} standbys or more, which is the limit")
        return None

    def _at_most_lost(self, slots: int, most: int) -> Floats:
        """The chance that at most 0, 1 ... `most` of so many slots are lost."""
        points = _POINTS_FOR_EACH * (most + 1)
        radius = _DAMPING ** (1 / points)
        z = radius * np.exp(-2j * np.pi * np.arange(points // 2 + 1) / points)
        mean, step = np.zeros_like(z), max(_MOST_VALUES // len(z), 1)
        for first in range(0, len(self.levels), step):
            some = slice(first, first + step)
            mean += (self.weights[some, None] * self._all_racks(slots, self.levels[some], z)).sum(axis=0)
        chances: Floats = (np.fft.irfft(mean, points)[: most + 1] / radius ** np.arange(most + 1)).cumsum()
        return chances

    def _all_racks(self, slots: int, levels: Floats, z: _Values) -> _Values:
        """The generating function of the slots that are lost, with a row for each level."""

        def switch(racks: _Values, slots: int) -> _Values:
            return (1 - self.switch_down) * racks + self.switch_down * z**slots if self.switch_down else racks

        per_switch, full_rack = self.racks_per_switch * self.slots_per_rack, self._rack(self.slots_per_rack, levels, z)
        full_switches, rest = divmod(slots, per_switch)
        last = full_rack ** (rest // self.slots_per_rack) * self._rack(rest % self.slots_per_rack, levels, z)
        return switch(full_rack**self.racks_per_switch, per_switch) ** full_switches * switch(last, rest)

    def _rack(self, slots: int, levels: Floats, z: _Values) -> _Values:
        """The same for one rack, of which so many slots are used."""
        from scipy.special import bdtr

        nodes_needed = self.slice * np.arange(slots, -1, -1)  # to lose at most 0, 1 ... of them
        at_most = bdtr(self.width - nodes_needed[:, None], self.width, levels)
        chances = (1 - self.rack_down) * np.diff(at_most, axis=0, prepend=0)
        chances[-1] += self.rack_down
        return np.asarray(np.polynomial.polynomial.polyval(z, chances), np.complex128)
