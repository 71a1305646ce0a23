"""The clusters that the benchmarks run on."""

from functools import cache

from rackfit.cluster import Cluster, generate

RACKS_1M, RACKS_4M = 13_889, 55_556
FILLS = {"empty": 0.0, "70% full": 0.7}


@cache
def cluster(racks: int, fill: float) -> Cluster:
    return generate(racks, fill=fill)
