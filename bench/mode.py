"""With RACKFIT_BENCH_QUICK set, the benchmarks take minutes: fewer rounds, on a tenth of the fleet."""

import os

QUICK = bool(os.environ.get("RACKFIT_BENCH_QUICK"))


def rounds(in_full: int) -> int:
    """How often to repeat what a full run repeats `in_full` times."""
    return max(1, in_full // 5) if QUICK else in_full
