"""Timing, and the table that sets each measure beside its baseline and target."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from mode import rounds


@dataclass(frozen=True)
class Timing:
    p50: float
    p99: float
    slowest: float

    @classmethod
    def of(cls, seconds: list[float]) -> "Timing":
        return cls(*np.percentile(seconds, [50, 99, 100]).tolist())

    def __str__(self) -> str:
        return f"{duration(self.p50)} / {duration(self.p99)}"


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.2f} s"


@dataclass
class Case:
    """Only `run` is timed. It is given what `before` returns, and `after` is given what it returns."""

    run: Callable[..., object]
    rounds: int
    after: Callable[[object], object] = lambda result: None
    before: Callable[[], object] | None = None

    def once(self) -> float:
        arguments = [self.before()] if self.before else []
        start = time.perf_counter()
        result = self.run(*arguments)
        seconds = time.perf_counter() - start
        self.after(result)
        return seconds


def measure(*cases: Case, turns: int = 5) -> list[Timing]:
    """The cases take turns, so that a slow spell of the machine falls on all of them alike."""
    samples: list[list[float]] = [[] for _ in cases]
    for _ in range(turns):
        for case, seconds in zip(cases, samples, strict=True):
            case.once()  # warms the caches that the other cases have cooled
            seconds += [case.once() for _ in range(max(1, rounds(case.rounds) // turns))]
    return [Timing.of(seconds) for seconds in samples]


def heading(title: str) -> None:
    print(
        f"\n### {title}\n\n| measure | p50 / p99 | beside | result | target | |\n|---|---|---|---|---|---|", flush=True
    )


def row(
    name: str, measured: object, beside: str = "", result: str = "", target: str = "", met: bool | None = None
) -> None:
    verdict = "" if met is None else "met" if met else "**missed**"
    print(f"| {name} | {measured} | {beside} | {result} | {target} | {verdict} |", flush=True)


def at_most(name: str, timing: Timing, beside: str, baseline: Timing, limit: float) -> None:
    ratio = timing.p50 / baseline.p50
    row(name, timing, f"{beside}, {duration(baseline.p50)}", f"{ratio:.1f}×", f"≤ {limit:g}×", ratio <= limit)


def faster(name: str, timing: Timing, beside: str, baseline: Timing, least: float) -> None:
    ratio = baseline.p50 / timing.p50
    row(name, timing, f"{beside}, {duration(baseline.p50)}", f"{ratio:,.0f}× faster", f"≥ {least:g}×", ratio >= least)
