"""The clusters that the benchmarks run on."""

from functools import cache

from mode import QUICK

from rackfit.cluster import Cluster, generate

RACKS_1M, RACKS_TENTH = 13_889, 1389
RACKS, SIZE, SIZE_4X = (RACKS_TENTH, "100,000 GPUs", "400,000 GPUs") if QUICK else (RACKS_1M, "1M GPUs", "4M GPUs")
GIANT = 3200 if QUICK else 50_000  # nodes
FILLS = {"empty": 0.0, "70% full": 0.7}


@cache
def cluster(racks: int, fill: float) -> Cluster:
    return generate(racks, fill=fill)
