"""Seeded workloads. They depend on the cluster's size, never on its spare policy, so all policies get the same jobs."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from rackfit.cluster import InputError, Job
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.tenants import Tenants
from rackfit.cluster.topology import Topology
from rackfit.sim.job_traces import Arrival

_SMALL_SHARE = {"mixed": 0.2, "slices": 0.0, "giant": 0.2, "blocks": 0.4}  # of the GPU-hours that arrive
WORKLOADS = tuple(_SMALL_SHARE)
HOUR_S = 3600.0
_FILLER_LOAD = 0.12
_GIANT_SHARE = 0.75  # of the slots

_Draw = Callable[[], tuple[float, Job]]  # a run time, and a job with no id


def shared_out(arrivals: Sequence[Arrival], tenants: Tenants, seed: int) -> list[Arrival]:
    """Each job that has no tenant gets one of those with none under them, with equal odds."""
    leaves = sorted(tenants.keys() - {tenant.parent for tenant in tenants.values()})
    if not leaves:
        return list(arrivals)
    drawn = np.random.default_rng([seed, 4]).integers(len(leaves), size=len(arrivals))
    return [
        arrival._replace(job=dataclasses.replace(arrival.job, tenant=arrival.job.tenant or leaves[index]))
        for arrival, index in zip(arrivals, drawn.tolist(), strict=True)
    ]


class Workload:
    """Gangs of whole slices; small jobs, except in `slices`; and fillers, which run only as borrowers."""

    def __init__(self, topology: Topology, slice: int, horizon_s: float, load: float, seed: int) -> None:
        self._topology, self._slice, self._horizon_s, self._load = topology, slice, horizon_s, load
        self._random, self._per_node = np.random.default_rng([seed, 3]), topology.most_gpus
        self._slots: Int64s = topology.count_by_rack(topology.gpus > 0) // slice  # by rack

    def arrivals(self, name: str, gang_slices: int | None, small_jobs: Sequence[Arrival] = ()) -> list[Arrival]:
        """In order of time. The small jobs are drawn from `small_jobs`, if there are any."""
        capacity, slots = float(self._topology.total_gpus), int(self._slots.sum())
        arrivals, largest, within = list[Arrival](), slots // 8, None  # of the gangs
        left = capacity  # the GPUs beside the giant
        if name == "giant":
            giant = self._gang_of(max(1, int(_GIANT_SHARE * slots)), None)
            arrivals.append(Arrival(0.0, 2 * self._horizon_s, dataclasses.replace(giant, id="giant")))
            left -= self._gpus_of(giant)
        elif name == "blocks":
            within, block_slots = self._largest_block()
            largest = min(largest, block_slots // 2)
        demand = max(capacity * self._load - (capacity - left), 0)  # in GPUs, besides the giant's
        at_start, share = min(demand, left), _SMALL_SHARE[name]
        small = self._sampler(small_jobs) if small_jobs else self._long_lived if name == "blocks" else self._small
        gang = self._gangs(gang_slices or max(1, largest), within)
        arrivals += self._stream("gang", gang, demand * (1 - share), at_start * (1 - share))
        arrivals += self._stream("small", small, demand * share, at_start * share)
        fillers = capacity * _FILLER_LOAD
        arrivals += self._stream("filler", self._filler, fillers, fillers / max(self._load, 1))
        return sorted(arrivals, key=lambda arrival: arrival.at_s)

    def _largest_block(self) -> tuple[str, int]:
        """The name of the level above the racks, and the most slots that one of its domains has."""
        topology = self._topology
        if (level := topology.rack_level - 1) < 0:
            raise InputError("the workload blocks needs a level above the racks, and the cluster has none")
        return topology.levels[level], int(np.add.reduceat(self._slots, topology.first_rack[level][:-1]).max())

    def _stream(self, prefix: str, draw: _Draw, gpus: float, gpus_at_start: float) -> list[Arrival]:
        """Arrivals at random times that bring `gpus` of demand, after a first batch that is part way through."""
        random, arrivals = self._random, list[tuple[float, float, Job]]()
        wanted = gpus * self._horizon_s
        while wanted > 0:
            seconds, job = draw()
            arrivals.append((float(random.uniform(0, self._horizon_s)), seconds, job))
            wanted -= seconds * self._gpus_of(job)
        lengths = np.cumsum([seconds for _, seconds, _ in arrivals])  # long jobs are likelier to be caught running
        while gpus_at_start > 0:
            _, seconds, job = arrivals[int(lengths.searchsorted(random.uniform(0, lengths[-1])))]
            arrivals.append((0.0, seconds * float(random.random()), job))
            gpus_at_start -= self._gpus_of(job)
        return [Arrival(at, s, dataclasses.replace(job, id=f"{prefix}{i}")) for i, (at, s, job) in enumerate(arrivals)]

    def _gpus_of(self, job: Job) -> int:
        in_roles = sum(role["pods"] * role["gpus"] for role in job.roles or ())
        return in_roles or job.gpus or (job.nodes or 0) * self._per_node

    def _run_s(self, mean_hours: float) -> float:
        """The log-normal's mean is 1."""
        return round(mean_hours * HOUR_S * self._random.lognormal(-0.32, 0.8)) + 1.0

    def _gang_of(self, slices: int, within: str | None) -> Job:
        return Job(id="", nodes=slices * self._slice, slice=self._slice, within=within, priority=1)

    def _gangs(self, largest: int, within: str | None) -> _Draw:
        sizes = [1 << power for power in range(largest.bit_length()) if 1 << power < largest] + [largest]
        odds = 1 / np.array(sizes) / (1 / np.array(sizes)).sum()  # each size brings the same GPU-hours

        def gang() -> tuple[float, Job]:
            slices = sizes[int(self._random.choice(len(sizes), p=odds))]
            return self._run_s(24), self._gang_of(slices, within)

        return gang

    def _small(self) -> tuple[float, Job]:
        gpus = [1, *(nodes * self._per_node for nodes in (1, 1, 2, 2, 2, 4, 8))]
        return self._run_s(16), Job(id="", gpus=gpus[int(self._random.integers(len(gpus)))], priority=1)

    def _long_lived(self) -> tuple[float, Job]:
        return self._run_s(7 * 24), Job(id="", nodes=int(self._random.integers(1, 9)), priority=1)

    def _sampler(self, trace: Sequence[Arrival]) -> _Draw:
        def sampled() -> tuple[float, Job]:
            one = trace[int(self._random.integers(len(trace)))]
            return one.run_s, dataclasses.replace(one.job, priority=1, beside=None, reservation=None)

        return sampled

    def _filler(self) -> tuple[float, Job]:
        return self._run_s(16), Job(id="", nodes=int(self._random.integers(1, 3)), borrow=True)
