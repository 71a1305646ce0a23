"""Faults drawn at random. Each node, rack or switch works for a time, is repaired for a time, and so on, by itself."""

import math
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats
from rackfit.cluster.errors import InputError, quote
from rackfit.sim.fault_traces import DAY_S, check_count

USUAL_REPAIR_S = DAY_S
_AGREES_WITHIN = 0.02  # so that rounded figures pass
_SHAPES = {"lognormal": (0.01, 3.0), "weibull": (0.2, 20.0)}  # the least and the most


class Distribution(NamedTuple):
    """Of times with a mean of 1."""

    family: str = "exponential"
    shape: float = 1.0  # Weibull's k, or the standard deviation of a log-normal's logarithm

    @classmethod
    def parse(cls, field: str, text: object) -> "Distribution":
        if text in ("exponential", "fixed"):
            return cls(str(text))
        family, _, number = str(text).partition(":")
        try:
            (least, most), shape = _SHAPES[family], float(number)
        except (KeyError, ValueError):
            raise InputError(
                f"{field} must be exponential, fixed, lognormal:SIGMA or weibull:SHAPE, not {quote(text)}"
            ) from None
        if not least <= shape <= most:
            raise InputError(f"{field}: the number after {family} must be from {least:g} to {most:g}, not {shape:g}")
        return cls(family, shape)

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        if self.family == "fixed":
            return np.ones(count)
        if self.family == "lognormal":
            return random.lognormal(-(self.shape**2) / 2, self.shape, count)
        return random.weibull(self.shape, count) / math.gamma(1 + 1 / self.shape)

    def draw_rest(self, random: np.random.Generator, count: int) -> Floats:
        """What is left of a time that is under way at a random moment. Long ones are likelier to be caught so."""
        if self.family == "fixed":
            caught = np.ones(count)
        elif self.family == "lognormal":
            caught = random.lognormal(self.shape**2 / 2, self.shape, count)
        else:
            power = 1 / self.shape
            caught = random.gamma(1 + power, size=count) ** power / math.gamma(1 + power)
        return caught * random.random(count)


class Rates(NamedTuple):
    mtbf_s: float  # the mean time from the end of a repair to the next fault
    repair_s: float  # the mean

    @property
    def down_fraction(self) -> float:
        return self.repair_s / (self.mtbf_s + self.repair_s)

    @property
    def faults_a_day(self) -> float:
        return DAY_S / (self.mtbf_s + self.repair_s)


def rates_of(
    mtbf_s: float | None, repair_s: float | None, down_fraction: float | None, prefix: str = ""
) -> Rates | None:
    """Any two give the third, and with only one of the others a repair takes a day. None if nothing fails.

    `prefix` goes before their names in an error.
    """
    for name, seconds in (("mtbf_s", mtbf_s), ("repair_s", repair_s)):
        if seconds is not None and not 0 < seconds <= 1e11:
            raise InputError(f"{prefix}{name} must be over 0 and at most 1e+11, not {seconds}")
    if not down_fraction:
        return Rates(mtbf_s, repair_s or USUAL_REPAIR_S) if mtbf_s else None
    if not 0 < down_fraction < 1:
        raise InputError(f"{prefix}down_fraction must be a fraction between 0 and 1, not {quote(down_fraction)}")
    odds = down_fraction / (1 - down_fraction)
    if not mtbf_s:
        return Rates((repair_s or USUAL_REPAIR_S) / odds, repair_s or USUAL_REPAIR_S)
    rates = Rates(mtbf_s, repair_s or mtbf_s * odds)
    if not math.isclose(rates.down_fraction, down_fraction, rel_tol=_AGREES_WITHIN):
        raise InputError(
            f"{prefix}mtbf_s, {prefix}repair_s and {prefix}down_fraction disagree: repair / (mtbf + repair) = "
            f"{rates.repair_s:,.10g} / ({mtbf_s:,.10g} + {rates.repair_s:,.10g}) = {rates.down_fraction:.3g}, "
            f"not {down_fraction:g}. Give any two of them."
        )
    return rates


def doubt_about(rates: Rates, part: str) -> str | None:
    """A part that is mostly down is more likely an MTBF that was given in days or hours."""
    if rates.mtbf_s >= rates.repair_s:
        return None
    return (
        f"a {part} is down {rates.down_fraction:.1%} of the time: it works for {rates.mtbf_s:,.0f} s, and a repair "
        f"takes {rates.repair_s:,.0f} s. Are both in seconds? A day is 86400."
    )


def drawn(
    parts: int, rates: Rates, lives: Distribution, repairs: Distribution, horizon_s: float, seed: list[int]
) -> list[tuple[float, float, int]]:
    """The start, the end and the part of each fault, in the steady state: some began before time 0.

    The same random numbers serve whatever the means are. So with faster repairs, the same parts fail in the same order.
    """
    check_count(parts * rates.faults_a_day * horizon_s / DAY_S)
    for_lives, for_repairs, for_start = np.random.default_rng(seed).spawn(3)
    is_down = for_start.random(parts) < rates.down_fraction
    back_s = rates.repair_s * repairs.draw_rest(for_repairs, parts)
    faults = [(-math.inf, back_s.item(part), part) for part in is_down.nonzero()[0].tolist()]
    whole_life, rest_of_life = lives.draw(for_lives, parts), lives.draw_rest(for_lives, parts)
    fails_s = np.where(is_down, back_s + rates.mtbf_s * whole_life, rates.mtbf_s * rest_of_life)
    while len(failing := (fails_s < horizon_s).nonzero()[0]):
        back_s = fails_s + rates.repair_s * repairs.draw(for_repairs, parts)
        faults += zip(fails_s[failing].tolist(), back_s[failing].tolist(), failing.tolist(), strict=True)
        fails_s = back_s + rates.mtbf_s * lives.draw(for_lives, parts)
    return faults
