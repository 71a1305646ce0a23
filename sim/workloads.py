"""Seeded workloads. They depend on the cluster's size, never on its spare policy, so all policies get the same jobs."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from rackfit.cluster import Job
from rackfit.cluster.tenants import Tenants
from rackfit.cluster.topology import Topology
from rackfit.sim.job_traces import Arrival

WORKLOADS = ("mixed", "slices")
HOUR_S = 3600.0
_SMALL_SHARE = 0.2  # of the mixed workload's GPU-hours
_FILLER_LOAD = 0.12

_Draw = Callable[[], tuple[float, Job]]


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


def generated(
    name: str, topology: Topology, size: int, horizon_s: float, load: float, gang_slices: int | None, seed: int,
    small_jobs: Sequence[Arrival] = (),
) -> list[Arrival]:  # fmt: skip
    """Gangs of whole slices; in `mixed`, small jobs too; and in both, fillers, which run only as borrowers."""
    random, per_node = np.random.default_rng([seed, 3]), topology.most_gpus
    largest = gang_slices or max(1, int(np.count_nonzero(topology.count_by_rack(topology.gpus))) // 8)
    sizes = [1 << power for power in range(largest.bit_length()) if 1 << power < largest] + [largest]

    def run_s(mean_s: float) -> float:
        return round(mean_s * random.lognormal(-0.32, 0.8)) + 1.0

    def gang() -> tuple[float, Job]:
        slices = sizes[int(random.choice(len(sizes), p=odds))]
        return run_s(24 * HOUR_S), Job(id="", nodes=slices * size, slice=size, priority=1)

    def small() -> tuple[float, Job]:
        if small_jobs:
            one = small_jobs[int(random.integers(len(small_jobs)))]
            return one.run_s, dataclasses.replace(one.job, priority=1, beside=None, reservation=None)
        gpus = [1, per_node, per_node, 2 * per_node, 2 * per_node, 2 * per_node, 4 * per_node, 8 * per_node]
        return run_s(16 * HOUR_S), Job(id="", gpus=gpus[int(random.integers(len(gpus)))], priority=1)

    def filler() -> tuple[float, Job]:
        return run_s(16 * HOUR_S), Job(id="", nodes=int(random.integers(1, 3)), borrow=True)

    def gpus_of(job: Job) -> int:
        in_roles = sum(role["pods"] * role["gpus"] for role in job.roles or ())
        return in_roles or job.gpus or (job.nodes or 0) * per_node

    def stream(prefix: str, draw: _Draw, gpus: float) -> list[Arrival]:
        """Arrivals at random times that bring `gpus` of demand, after a first batch that is part way through."""
        arrivals: list[tuple[float, float, Job]] = []
        wanted = gpus * horizon_s
        while wanted > 0:
            seconds, job = draw()
            arrivals.append((float(random.uniform(0, horizon_s)), seconds, job))
            wanted -= seconds * gpus_of(job)
        lengths = np.cumsum([seconds for _, seconds, _ in arrivals])  # long jobs are likelier to be caught running
        running = gpus / max(load, 1)
        while running > 0:
            _, seconds, job = arrivals[int(lengths.searchsorted(random.uniform(0, lengths[-1])))]
            arrivals.append((0.0, seconds * float(random.random()), job))
            running -= gpus_of(job)
        return [Arrival(at, s, dataclasses.replace(job, id=f"{prefix}{i}")) for i, (at, s, job) in enumerate(arrivals)]

    odds = 1 / np.array(sizes) / (1 / np.array(sizes)).sum()  # each size brings the same GPU-hours
    capacity, share = float(topology.total_gpus), _SMALL_SHARE * (name == "mixed")
    arrivals = stream("gang", gang, capacity * load * (1 - share)) + stream("small", small, capacity * load * share)
    return sorted(arrivals + stream("filler", filler, capacity * _FILLER_LOAD), key=lambda arrival: arrival.at_s)
