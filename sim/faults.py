"""The faults of one simulation: a trace as it is or scaled to the cluster, and those that are drawn at random."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from rackfit.cluster import Cluster, InputError, hostlist
from rackfit.cluster.arrays import Floats
from rackfit.cluster.errors import counted, inside, quote
from rackfit.cluster.topology import Topology
from rackfit.sim.bursts import Sample, sample_of
from rackfit.sim.fault_model import Rates, doubt_about, drawn
from rackfit.sim.fault_traces import DAY_S, FaultTrace, Outage, check_count, read_faults, shifted
from rackfit.sim.job_traces import Dates
from rackfit.sim.scenario import Part, Scenario, chosen_columns, distribution, fault_rates

ENOUGH_TO_JUDGE = 30  # faults. So many vary by a fifth from seed to seed.
_STREAMS: dict[Part, int] = {"node": 2, "rack": 5, "switch": 6}  # of random numbers

Warn = Callable[[str], object]


@dataclass
class Faults:
    nodes: int  # that can fail: those that are up at the start
    counts_from_s: float  # the end of the warm-up
    outages: list[Outage] = field(default_factory=list)
    starts_s: dict[Part, list[float]] = field(default_factory=dict)  # a rack's fault has one start, and many outages
    node_mtbf_s: float | None = None  # what the settings or a scaled trace imply
    expected_a_day: dict[Part, float] = field(default_factory=dict)  # likewise, in the whole cluster

    def replayed(self, until_s: float) -> dict[Part, int]:
        """How many began after the warm-up, for each part that can fail in the simulation."""
        return {part: len(self._counted(part, until_s)) for part in self.starts_s}

    def _counted(self, part: Part, until_s: float) -> list[float]:
        return [at_s for at_s in self.starts_s[part] if self.counts_from_s <= at_s < until_s]

    def rates(self, until_s: float) -> tuple[float, float | None]:
        """The faults a day, and a node's MTBF. For a trace of the cluster's own nodes, they are as replayed."""
        a_day, mtbf_s = sum(self.expected_a_day.values(), 0.0), self.node_mtbf_s
        if "node" not in self.expected_a_day and (count := self.replayed(until_s).get("node")):
            span_s = until_s - self.counts_from_s
            return a_day + count * DAY_S / span_s, self.nodes * span_s / count
        return a_day, mtbf_s

    def warn_if_few(self, until_s: float, warn: Warn) -> None:
        """Faults at one instant are one piece of evidence."""
        for part, count in self.replayed(until_s).items():
            instants = len(set(self._counted(part, until_s)))
            if instants >= ENOUGH_TO_JUDGE:
                continue
            together = f", at {counted(instants, 'instant')}" if instants < count else ""
            when = " after the warm-up" if self.counts_from_s else ""
            message = (
                f"the run replayed {counted(count, f'{part} fault')}{when}{together}. That is too few to judge a spare "
                f"policy by, which takes {ENOUGH_TO_JUDGE} or more"
            )
            if a_day := self.expected_a_day.get(part):
                message += f": on average, {counted(math.ceil(ENOUGH_TO_JUDGE / a_day), 'day')} of this cluster"
            warn(message)


def faults_of(
    cluster: Cluster, scenario: Scenario, horizon_s: float, warn: Warn, jobs_dates: Dates | None = None
) -> Faults:
    """Nodes that are down or drained at the start stay so, and have no faults."""
    topology = cluster.topology
    healthy = set(topology.names[topology.members[cluster.health[topology.members] == 0]].tolist())
    faults, rates = Faults(len(healthy), scenario.warmup_days * DAY_S), fault_rates(scenario)
    if scenario.faults:
        _add_trace(faults, topology, healthy, scenario, horizon_s, warn, jobs_dates)
    elif scenario.trace_servers:
        warn("trace_servers does nothing without a fault trace")
    if not scenario.faults and scenario.repair_s and "node" not in rates:
        warn("repair_s does nothing, since no node fails. Give mtbf_s or a fault trace.")
    elif scenario.repair_s and scenario.down_fraction and not scenario.mtbf_s:
        warn(
            f"down_fraction {scenario.down_fraction:g} with repair_s {scenario.repair_s:,.10g} means that each node "
            f"fails every {rates['node'].mtbf_s / DAY_S:,.1f} days, and a shorter repair_s would mean more faults. "
            "To see what faster repairs bring, give mtbf_s in place of down_fraction."
        )
    for part, of_part in rates.items():
        if doubt := doubt_about(of_part, part):
            warn(doubt)
        domains = [[name for name in names if name in healthy] for names in _nodes_of_each(part, topology, scenario)]
        _add_drawn(faults, part, list(filter(None, domains)), of_part, scenario, horizon_s)
    return faults


def _nodes_of_each(part: Part, topology: Topology, scenario: Scenario) -> list[list[str]]:
    names = topology.all_names()
    if part == "node":
        return [[name] for name in names]
    level = topology.rack_level
    if part == "switch" and scenario.switch_level:
        level = topology.level("switch_level", scenario.switch_level)
    elif part == "switch" and (level := level - 1) < 0:
        raise InputError("switch_mtbf_s needs a level above the racks, and the cluster has none. Use rack_mtbf_s.")
    return [names[first:end] for first, end in pairwise(topology.first_place[topology.first_rack[level]].tolist())]


def _add_drawn(
    faults: Faults, part: Part, domains: Sequence[Sequence[str]], rates: Rates, scenario: Scenario, horizon_s: float
) -> None:
    """`domains` are the nodes that each such part takes down."""
    check_count(faults.nodes * rates.faults_a_day * horizon_s / DAY_S)
    lives, repairs = distribution(scenario, "failure_distribution"), distribution(scenario, "repair_distribution")
    events = drawn(len(domains), rates, lives, repairs, horizon_s, [scenario.seed, _STREAMS[part]])
    faults.outages += (Outage(start_s, end_s, node) for start_s, end_s, which in events for node in domains[which])
    faults.starts_s[part] = [start_s for start_s, _, _ in events]
    faults.expected_a_day[part] = len(domains) * rates.faults_a_day
    if part == "node":
        faults.node_mtbf_s = rates.mtbf_s


def _add_trace(
    faults: Faults,
    topology: Topology,
    healthy: set[str],
    scenario: Scenario,
    horizon_s: float,
    warn: Warn,
    jobs_dates: Dates | None,
) -> None:
    path = Path(scenario.faults or "")
    trace = read_faults(path, scenario.trace_servers, chosen_columns(scenario))
    repairs_s = None
    if scenario.repair_s:
        repairs = distribution(scenario, "repair_distribution", "fixed")
        repairs_s = scenario.repair_s * repairs.draw(np.random.default_rng([scenario.seed, 7]), len(trace.outages))
    if _is_of_cluster(trace, topology, lambda message: warn(f"{path}: {message}")):
        outages = trace.outages
        if scenario.trace_servers:
            warn(f"{path}: it names this cluster's nodes, so it is not scaled, and trace_servers does nothing")
        if repairs_s is not None:
            outages = [o._replace(end_s=o.start_s + s) for o, s in zip(outages, repairs_s.tolist(), strict=True)]
        if jobs_dates and trace.began_at is not None:
            first_at, last_at = jobs_dates
            if first_at - trace.span_s <= trace.began_at <= last_at:  # so each fault meets the jobs of its date
                outages = shifted(outages, trace.began_at - first_at)
                outages = [outage for outage in outages if outage.start_s >= 0 or outage.end_s > 0]
            else:
                warn(f"{path}: it is of another period than the jobs, so its first fault comes with the first job")
    else:
        with inside(str(path)):
            sample, per_server = sample_of(trace), max(1, round((trace.gpus or 0) / topology.most_gpus))
            lengths_s = sample.ends_s - sample.starts_s if repairs_s is None else repairs_s
            outages = scaled(sample, lengths_s, per_server, topology.all_names(), horizon_s, scenario.seed)
        between_s = trace.servers * per_server * sample.span_s / len(lengths_s)
        faults.expected_a_day["node"] = faults.nodes * DAY_S / between_s
        faults.node_mtbf_s = max(between_s - float(lengths_s.mean()), 0)
    faults.outages += (outage for outage in outages if outage.node in healthy)
    faults.starts_s["node"] = [outage.start_s for outage in faults.outages]


def _is_of_cluster(trace: FaultTrace, topology: Topology, warn: Warn) -> bool:
    """Whether at least half of its names, or of its faults, are of the cluster's nodes."""
    counts = Counter(outage.node for outage in trace.outages)
    strays = sorted(name for name in counts if topology.node_named(name) is None)
    stray_faults = sum(counts[name] for name in strays)
    if 2 * len(strays) <= len(counts) or 2 * stray_faults <= len(trace.outages):
        if strays:
            warn(
                f"the cluster has no node {quote(hostlist.compress(strays))}. "
                f"That leaves out {stray_faults:,} of its {counted(len(trace.outages), 'fault')}."
            )
        return True
    if len(strays) < len(counts) or trace.servers_are_guessed:
        warn(
            f"{len(strays):,} of its {counted(len(counts), 'name')}, such as {quote(strays[0])}, are not in the "
            f"cluster. So it is scaled, as a sample of {counted(trace.servers, 'server')} of another."
            + (" If it covers others that never failed, give trace_servers." if trace.servers_are_guessed else "")
        )
    return False


def scaled(
    sample: Sample, lengths_s: Floats, per_server: int, nodes: Sequence[str], horizon_s: float, seed: int
) -> list[Outage]:
    """Copies of a trace that cover the `nodes`. A server stands for `per_server` of them, and a fault hits one.

    The trace is played as a loop. Bursts come at the same time in all copies. The other faults don't: each server of
    each copy but the first is at a place of its own in the loop. Seed 0 starts at the beginning, and others anywhere.
    """
    random, span_s = np.random.default_rng([seed, 1]), sample.span_s
    begins_s = random.uniform(0, span_s) if seed else 0.0
    shuffled, per_copy = random.permutation(len(nodes)), sample.servers * per_server
    copies = math.ceil(len(nodes) / per_copy)
    first_lap, laps = -math.ceil(lengths_s.max() / span_s), math.ceil(horizon_s / span_s)
    check_count(copies * (laps - first_lap) * len(lengths_s))
    laps_s, outages = span_s * np.arange(first_lap, laps)[:, None], list[Outage]()
    for copy in range(copies):
        own_shift_s = random.uniform(0, span_s if copy else 0, sample.servers)[sample.server]
        at_s = (sample.starts_s - begins_s + np.where(sample.in_burst, 0, own_shift_s)) % span_s
        place = copy * per_copy + random.permutation(sample.servers)[sample.server] * per_server
        place += random.integers(per_server, size=len(place))
        starts_s = laps_s + at_s  # by lap and fault
        ends_s = starts_s + lengths_s
        is_seen = (place < len(nodes)) & (starts_s < horizon_s) & ((starts_s >= 0) | (ends_s > 0))
        hit = shuffled[place[is_seen.nonzero()[1]]].tolist()
        outages += map(Outage, starts_s[is_seen].tolist(), ends_s[is_seen].tolist(), (nodes[node] for node in hit))
    return outages
