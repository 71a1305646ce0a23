"""Running jobs as columns, indexed by job number, for choosing victims.

Plain placement never reads them, so a row is written only when the table is next asked for.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Floats, Ints
from rackfit.cluster.job import Spec
from rackfit.cluster.occupancy import CLAIM, FIRM, SEALED
from rackfit.cluster.record import Record
from rackfit.cluster.topology import Topology


class Columns(NamedTuple):
    rank: Floats  # its priority if it may be preempted now, else inf
    steady: Floats  # 1 if it runs, and is neither awaiting nodes nor moving
    weight: Floats  # what it adds to a node's tally
    priority: Floats
    tiebreak: Floats  # a trifle of GPU-seconds, so that among equal losses the lower priority is the victim
    stuck: Floats  # 1 if it never answered its notice
    gpus: Floats
    nodes: Floats
    spare_nodes: Floats  # how many it can give up by shrinking
    restart_s: Floats
    grace_s: Floats
    checkpoint_at: Floats  # inf if it has none
    started_at: Floats
    ends_at: Floats
    borrow: Floats
    guest: Floats
    movable: Floats
    tenant: Floats

    def outranked(self, jobs: Ints | slice, priority: float, reclaims: bool) -> Bools:
        """Which of the jobs must give way to this priority. With `reclaims`, every running borrower must."""
        lower: Bools = self.rank[jobs] < priority
        return lower | (self.borrow[jobs] * self.steady[jobs] > 0) if reclaims else lower

    def awaitable(self, jobs: Ints | slice, priority: float, reclaims: bool) -> Bools:
        """Which of the jobs' nodes under notice may be promised to this priority."""
        answers: Bools = self.stuck[jobs] == 0
        return answers if reclaims else answers & (self.priority[jobs] < priority)


_NOBODY = (math.inf,) + (0.0,) * (len(Columns._fields) - 1)


def tally_weight(spec: Spec) -> int:
    return CLAIM + (0 if spec.borrow else FIRM) + (SEALED if spec.exclusive else 0)


class JobTable:
    def __init__(self) -> None:
        self._values: Floats = np.array([_NOBODY] * 64).T.copy()
        self.tenants: dict[str, int] = {"": 0}

    def write(
        self, numbers: list[int], records: Iterable[Record | None], topology: Topology, now: float, min_run_s: float
    ) -> None:
        if (size := max(numbers) + 1) > self._values.shape[1]:
            self._values = np.concatenate((self._values, np.array([_NOBODY] * size).T), axis=1).copy(order="C")
        rows = [_NOBODY if record is None else self._row(record, topology, now, min_run_s) for record in records]
        self._values[:, numbers] = np.array(rows).T

    def columns(self, size: int) -> Columns:
        return Columns(*self._values[:, :size])

    def _row(self, record: Record, topology: Topology, now: float, min_run_s: float) -> tuple[float, ...]:
        spec, held, handover, started_at = record.spec, record.held, record.handover, record.started_at or 0.0
        steady = held is not None and not record.awaiting and not record.moving
        nodes = len(held.nodes) if held else 0
        sheltered = min_run_s and not spec.borrow and now < started_at + min_run_s
        return (
            spec.priority if steady and spec.preemptible and not sheltered else math.inf,
            steady,
            tally_weight(spec),
            spec.priority,
            1e-3 + 1e-4 * math.atan(spec.priority / 1024),
            handover is not None and handover.stage == "set_aside",
            held.gpu_count(topology) if held else 0,
            nodes,
            max(0, nodes - spec.min_nodes),
            spec.restart_s,
            spec.grace_s,
            math.inf if record.checkpoint_at is None else record.checkpoint_at,
            started_at,
            record.ends_at,
            spec.borrow,
            record.guest,
            steady and spec.movable,
            self.tenants.setdefault(spec.tenant, len(self.tenants)),
        )
