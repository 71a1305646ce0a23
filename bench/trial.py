"""One run of one case of the worst day: the fleet that it runs on, and the times that it takes."""

import cProfile
import gc
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

from worst_day_clusters import Fleet

from rackfit.cluster import Cluster
from rackfit.engine import Engine

Result = TypeVar("Result")


@dataclass
class Measure:
    """What goes into one row of the table."""

    seconds: list[float] = field(default_factory=list)  # by round
    victims_gpu_s: list[float] = field(default_factory=list)  # by round, if it preempts: their GPUs × restart_s
    note: str = ""  # what happened, for people


@dataclass
class Trial:
    fleet: Fleet
    clock: Callable[[], float] = time.perf_counter
    profile: cProfile.Profile | None = None  # sees the timed calls, and nothing else
    measures: dict[str, Measure] = field(default_factory=lambda: defaultdict(Measure))

    def time(self, measure: str, call: Callable[..., Result], *arguments, **keywords) -> Result:
        """Makes the call, as one round of the named measure."""
        with self.profile or nullcontext():
            start = self.clock()
            result = call(*arguments, **keywords)
            seconds = self.clock() - start
        self.measures[measure].seconds.append(seconds)
        return result


def started(cluster: Cluster) -> Engine:
    """An engine with its kernel loaded and the collector calmed, as a server has before its first call."""
    engine = Engine(cluster)
    calm_the_collector()
    return engine


def calm_the_collector() -> None:
    """As `rackfit serve` does in the first release. It is written out here so that all versions are treated alike."""
    gc.unfreeze()  # the engine of the round before may go
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 50, 100)
