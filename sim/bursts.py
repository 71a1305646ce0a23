"""Telling a fault trace's bursts from chance.

Of 400 servers that fail independently, three times the usual number are sometimes down. Of 25,000, never. So only
what chance can't explain may be carried over to a larger fleet.

The trace is searched for moments at which too many servers are down, or have failed within some window of time. If
servers are independent that count is at most binomial, and it can only peak as a fault starts, which bounds the chance
of any peak. At each peak that is too unlikely, the faults beyond the usual number are a burst. The search is then
repeated without them. The faults that are left are the background.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit.cluster import InputError
from rackfit.cluster.arrays import Bools, Floats, Int64s
from rackfit.sim.fault_traces import FaultTrace

_FALSE_ALARM = 0.01  # at most this share of traces of independent faults seem to have a burst
_SHORTEST_WINDOW_S = 60.0
_WINDOW_STEP = 4
_LEAST_WINDOWS_IN_SPAN = 8

Levels = list[tuple[float, float]]  # each share of nodes down, rising, and the share of time spent at it


class Sample(NamedTuple):
    """A trace as arrays, by fault in order of start."""

    starts_s: Floats
    ends_s: Floats  # at most `span_s`
    server: Int64s  # those that failed are numbered from 0
    in_burst: Bools
    servers: int
    span_s: float


class _Peak(NamedTuple):
    chance: float  # a bound on that of independent servers ever reaching it
    faults: Int64s  # in order of start
    usual: float  # servers at any moment


def sample_of(trace: FaultTrace) -> Sample:
    """With its bursts marked."""
    if not (span_s := trace.span_s):
        raise InputError("the fault trace covers no time")
    starts_s, ends_s, names = map(np.array, zip(*trace.outages, strict=True))
    server, in_burst = np.unique(names, return_inverse=True)[1], np.zeros(len(names), np.bool_)
    sample = Sample(starts_s, ends_s.clip(max=span_s), server, in_burst, trace.servers, span_s)
    windows_s: list[float | None] = [None]  # None counts the servers that are down
    window_s = _SHORTEST_WINDOW_S
    while window_s * _LEAST_WINDOWS_IN_SPAN <= span_s:
        windows_s.append(window_s)
        window_s *= _WINDOW_STEP
    limit = _FALSE_ALARM / len(windows_s)
    while peaks := [peak for window_s in windows_s for peak in _peaks(sample, window_s, limit)]:
        seen = np.zeros(len(names), np.bool_)
        for peak in sorted(peaks, key=lambda peak: peak.chance):
            if not seen[peak.faults].any():  # else it is a less likely peak seen through another window
                in_burst[_beyond_the_usual(server, peak)] = True
                seen[peak.faults] = True
    return sample


def _peaks(sample: Sample, window_s: float | None, limit: float) -> Iterator[_Peak]:
    """Of the background's servers that have failed within the window; or without one, that are down.

    One for each stretch of time in which that count has a chance under `limit`.
    """
    from scipy.special import bdtrc

    # A fault at time 0 may only say that the server was down when the trace began.
    faults = (~sample.in_burst & (sample.starts_s > 0 if window_s else True)).nonzero()[0]
    starts_s = sample.starts_s[faults]
    ends_s = starts_s + window_s if window_s else sample.ends_s[faults]
    rises_s, falls_s, _ = _without_overlaps(starts_s, ends_s, sample.server[faults])
    usual = float((falls_s - rises_s).sum()) / sample.span_s
    rises_s, falls_s = np.sort(rises_s), np.sort(falls_s)
    counts = rises_s.searchsorted(rises_s, "right") - falls_s.searchsorted(rises_s, "right")
    # As one server fails, the count needs only the others: P(Binomial >= count - 1).
    others = np.arange(counts.max(initial=0) + 1) - 2
    by_count = len(rises_s) * np.where(
        others < 0, 1, bdtrc(others.clip(0), sample.servers, min(usual / sample.servers, 1))
    )
    unlikely = (by_count[counts] < limit).nonzero()[0]
    for stretch in np.split(unlikely, (np.diff(unlikely) > 1).nonzero()[0] + 1) if len(unlikely) else ():
        top = stretch[counts[stretch].argmax()]
        at_peak = faults[(starts_s <= rises_s[top]) & (rises_s[top] < ends_s)]
        yield _Peak(by_count[counts[top]], at_peak, usual)


def _beyond_the_usual(server: Int64s, peak: _Peak) -> Int64s:
    """Nothing says which of a peak's servers would have failed anyway, so those are picked evenly through it."""
    servers = list(dict.fromkeys(server[peak.faults].tolist()))
    usual = min(round(peak.usual), len(servers) - 1)
    background = [servers[(2 * i + 1) * len(servers) // (2 * usual)] for i in range(usual)]
    return peak.faults[~np.isin(server[peak.faults], background)]


def _without_overlaps(starts_s: Floats, ends_s: Floats, server: Int64s) -> tuple[Floats, Floats, Int64s]:
    """The same, with a server's overlapping times joined. They must be in order of start."""
    if not len(server):
        return starts_s, ends_s, server
    order = server.argsort(kind="stable")
    starts_s, ends_s, server = starts_s[order], ends_s[order], server[order]
    apart_s = server * (ends_s.max() + 1)  # on one time line, each server comes after the last
    reached_s = np.maximum.accumulate(ends_s + apart_s)
    firsts = np.append(True, (starts_s + apart_s)[1:] > reached_s[:-1]).nonzero()[0]
    return starts_s[firsts], np.maximum.reduceat(ends_s, firsts), server[firsts]


class DownLevels:
    """The share of a large fleet that is down: the background's mean at all times, and the bursts as they came."""

    def __init__(self, sample: Sample, nodes_per_server: float) -> None:
        self._sample, self._nodes = sample, sample.servers * nodes_per_server
        self._failed = int(sample.server.max()) + 1
        burst_starts_s, burst_ends_s, burst_servers = _without_overlaps(
            sample.starts_s[sample.in_burst], sample.ends_s[sample.in_burst], sample.server[sample.in_burst]
        )
        starts_s, ends_s, servers = _without_overlaps(sample.starts_s, sample.ends_s, sample.server)
        in_bursts_s = np.bincount(burst_servers, burst_ends_s - burst_starts_s, self._failed)
        self._background_s = (np.bincount(servers, ends_s - starts_s) - in_bursts_s).clip(0)  # by server
        times_s = np.concatenate((burst_starts_s, burst_ends_s))
        order = times_s.argsort(kind="stable")
        # By start or end of a burst's outage, in order of time:
        self._step = np.repeat([1, -1], len(burst_servers))[order]
        self._server = np.tile(burst_servers, 2)[order]
        self._between_s = np.diff(times_s[order], prepend=0, append=sample.span_s)

    def as_seen(self) -> Levels:
        return self._levels(np.ones(self._failed, np.int64))

    def resampled(self, times: int) -> Iterator[Levels]:
        """As other samples of as many servers might have shown them: a bootstrap, always with the same seed."""
        random, servers = np.random.default_rng(0), self._sample.servers
        odds = np.append(np.ones(self._failed), servers - self._failed) / servers
        return (self._levels(random.multinomial(servers, odds)[:-1]) for _ in range(times))

    def _levels(self, copies: Int64s) -> Levels:
        """With each server that failed counted as often as `copies` says."""
        span_s = self._sample.span_s
        background = float(copies @ self._background_s) / span_s
        spent_s = np.bincount(np.append(0, (self._step * copies[self._server]).cumsum()), self._between_s).tolist()
        return [(min((background + down) / self._nodes, 1), s / span_s) for down, s in enumerate(spent_s) if s]
