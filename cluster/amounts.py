"""The kernel's tables of resources: what each node has, and what a pod of each role asks for."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.rows import with_room_for
from rackfit.cluster.kernel.tables import IDLE, OUTSIDE, POD_SLOTS, STATED, Fleet
from rackfit.cluster.limits import MAX_PODS_PER_NODE
from rackfit.cluster.racks import Kind, Rack
from rackfit.cluster.record import Record
from rackfit.cluster.resources import GPUS, ONE, PODS, Amounts


class AmountTables:
    """Numbers the resources and the roles, and writes their rows. A method that may grow a table returns the Fleet."""

    def __init__(self) -> None:
        self.number_of: dict[str, int] = {}  # by resource, from 1
        self._rows_of: dict[int, range] = {}  # by job number: its rows in Fleet.roles and Fleet.asks
        self._unused_rows: dict[int, list[range]] = defaultdict(list)  # by length
        self._end_row = 1  # so that no job's `roles_after` is NO_ROWS

    def asked(self, amounts: Amounts) -> Int64s | None:
        """What a pod takes of each resource, by number. None if it asks for one that no node has ever had."""
        asked = np.zeros(len(self.number_of) + 1, np.int64)
        asked[POD_SLOTS] = 1
        for name, amount in amounts:
            if name not in self.number_of:
                return None
            asked[self.number_of[name]] = amount
        return asked

    def _with_room(self, fleet: Fleet, names: Sequence[str]) -> Fleet:
        for name in names:
            self.number_of.setdefault(name, len(self.number_of) + 1)
        resources, roles = len(self.number_of) + 1, with_room_for(fleet.roles, self._end_row)
        if fleet.amounts.shape[1:] != (resources, len(fleet.nodes)):
            amounts, (_, known, nodes) = np.zeros((3, resources, len(fleet.nodes)), np.int64), fleet.amounts.shape
            amounts[:, :known, :nodes] = fleet.amounts
            fleet = fleet._replace(amounts=amounts)
        if fleet.asks.shape != (len(roles), resources):
            asks = np.zeros((len(roles), resources), np.int64)
            asks[: len(fleet.asks), : fleet.asks.shape[1]] = fleet.asks
            fleet = fleet._replace(roles=roles, asks=asks)
        return fleet

    def describe(self, fleet: Fleet, racks: Sequence[Rack], nodes: Int64s) -> Fleet:
        """Write what the `nodes` that fill these racks have. What jobs have claimed there stays claimed."""
        index_of: dict[tuple[Amounts, Amounts], int] = {((), ()): 0}
        kinds: list[Kind] = [kind for rack in racks for kind in rack.kinds]
        indices = [
            index_of.setdefault((kind.resources, kind.used), len(index_of)) if kind.resources or kind.used else 0
            for kind in kinds
        ]
        fleet = self._with_room(fleet, [name for resources, _ in index_of for name, _ in resources])
        rows = [self._node_row(resources, used) for resources, used in index_of]
        stated, outside = np.array(rows, np.int64).transpose(1, 2, 0)[:, :, indices]
        amounts = fleet.amounts
        claimed = amounts[STATED][:, nodes] - amounts[OUTSIDE][:, nodes] - amounts[IDLE][:, nodes]
        amounts[STATED][:, nodes], amounts[OUTSIDE][:, nodes] = stated, outside
        amounts[IDLE][:, nodes] = stated - outside - claimed
        fleet.nodes["outside_gpus"][nodes] = np.array([dict(used).get(GPUS, 0) // ONE for _, used in index_of])[indices]
        return fleet

    def _node_row(self, resources: Amounts, used: Amounts) -> tuple[list[int], list[int]]:
        """What it states, and what is used there outside rackfit."""
        stated, outside = dict(resources), dict(used)
        pods = stated[PODS] // ONE if PODS in stated else MAX_PODS_PER_NODE
        slots, slots_left = (min(n, MAX_PODS_PER_NODE) for n in (pods, pods + -outside.get(PODS, 0) // ONE))
        return (
            [slots, *(stated.get(name, 0) for name in self.number_of)],
            [slots - slots_left, *(outside.get(name, 0) for name in self.number_of)],
        )

    def write_roles(self, fleet: Fleet, job: int, record: Record) -> tuple[Fleet, int]:
        """For a job that takes resources. Also returns the row before its first. A job without roles gets one row."""
        spec, held, roles = record.spec, record.held, record.roles
        each = [role.resources for role in roles] or [spec.resources]
        if (rows := self._rows_of.get(job)) is None:
            if not (unused := self._unused_rows[len(each)]):
                unused.append(range(self._end_row, self._end_row + len(each)))
                self._end_row += len(each)
            rows = self._rows_of[job] = unused.pop()
            fleet = self._with_room(fleet, [name for amounts in each for name, _ in amounts])
            fleet.asks[rows.start : rows.stop] = np.array([self.asked(amounts) for amounts in each])
        sizes, droppable = [spec.slice], [max(len(held.nodes) - spec.min_nodes, 0) if held else 0]
        first_extra = [spec.min_nodes // spec.slice]
        if spec.roles:
            pods = np.bincount(held.roles, minlength=len(each)) if held and held.roles is not None else [0] * len(each)
            sizes = [role.step if role.elastic else role.pods for role in roles]
            droppable = [max(count - role.min_pods, 0) for role, count in zip(roles, pods, strict=True)]
            if spec.elastic:
                ends = accumulate(count // size for count, size in zip(pods, sizes, strict=True))
                first_extra = [end - spare // size for end, spare, size in zip(ends, droppable, sizes, strict=True)]
        written = slice(rows.start, rows.start + len(each))  # the rows of removed roles outlast their notice
        fleet.roles["first_extra_slice"][written] = first_extra
        fleet.roles["slice_pods"][written] = sizes
        fleet.roles["droppable_pods"][written] = droppable
        return fleet, rows.start - 1

    def forget(self, job: int) -> None:
        """Its claims must be gone."""
        if rows := self._rows_of.pop(job, None):
            self._unused_rows[len(rows)].append(rows)
