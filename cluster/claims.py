"""Who has what: from jobs' records to the kernel's rows, and the questions that those rows answer."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import Allocation, gpu_columns
from rackfit.cluster.amounts import AmountTables
from rackfit.cluster.arrays import NO_NODES, Bools, Int64s
from rackfit.cluster.fleet import with_room_for_jobs
from rackfit.cluster.kernel import claims as kernel
from rackfit.cluster.kernel.census import read_busy_gpus
from rackfit.cluster.kernel.rows import table_of
from rackfit.cluster.kernel.tables import NO_ROWS, Fleet, JobRow
from rackfit.cluster.moves import staying_on
from rackfit.cluster.record import Record
from rackfit.cluster.topology import Topology


class RowContext(NamedTuple):
    """What a job's row depends on, besides its record."""

    topology: Topology
    now: float
    min_run_s: float
    amounts: AmountTables


def write_jobs(fleet: Fleet, jobs: Iterable[tuple[int, Record]], context: RowContext, job_numbers: int) -> Fleet:
    """Make the tables agree with these records, by job number. Returns the tables, which may have had to grow."""
    topology, now, min_run_s, amounts = context
    rows, nodes, gpus, roles, count = [], [], [], [], 0
    for number, record in jobs:
        spec, held, handover = record.spec, record.held, record.handover
        staying, leaving = (staying_on(topology, record), handover.leaving) if handover else (held, None)
        shared_gpus, slice_nodes, roles_after = spec.gpus_per_node, spec.slice, NO_ROWS
        if takes_resources := spec.roles or spec.resources:
            fleet, roles_after = amounts.write_roles(fleet, number, record)
        if spec.roles:
            shared_gpus = gpu_columns(record.roles)
            staying = staying and staying.with_columns(shared_gpus)
            slice_nodes = min((role.step for role in spec.roles if role.elastic), default=1)
        if handover and staying and staying.gpus is not None:
            shared_gpus = staying.gpus.shape[1]
        for claimed in (staying, leaving):
            if claimed is not None:
                nodes.append(claimed.nodes)
                count += len(claimed.nodes)
                if claimed.gpus is not None:
                    gpus.append(claimed.gpus)
                if takes_resources:
                    roles.append(np.ones_like(claimed.nodes) if claimed.roles is None else claimed.roles + 1)
        row = JobRow(
            number=number,
            shared_gpus=shared_gpus,
            slice_nodes=slice_nodes,
            roles_after=roles_after,
            order=record.order,
            priority=spec.priority,
            restart_s=spec.restart_s,
            grace_s=spec.grace_s,
            borrower=spec.borrow,
            exclusive=spec.exclusive,
        )
        if held or leaving:
            size, started_at, ends_at = len(held.nodes) if held else 0, record.started_at or 0.0, record.ends_at
            moving = record.moving
            steady = held is not None and not record.awaiting and not moving
            in_min_run_time = min_run_s > 0 and not spec.borrow and now < started_at + min_run_s
            row = replace(
                row,
                steady=steady,
                moving=moving,
                yields_to_head=steady and record.backfilled and (spec.borrow or ends_at <= now),
                unresponsive=handover is not None and handover.stage == "set_aside",
                staying_claims=len(staying.nodes) if staying else 0,
                leaving_claims=len(leaving.nodes) if leaving else 0,
                nodes=size,
                gpus=held.gpu_count(topology) if held else 0,
                droppable_nodes=size - spec.min_nodes if size > spec.min_nodes else 0,
                started_at=started_at,
                yields_above=spec.priority if steady and spec.preemptible and not in_min_run_time else math.inf,
                checkpoint_at=math.inf if record.checkpoint_at is None else record.checkpoint_at,
                ends_at=ends_at,
            )
        rows.append(row)
    fleet = with_room_for_jobs(fleet, job_numbers, fleet.totals["claims"].item() + count)
    kernel.write_jobs(fleet, table_of(JobRow, rows), _end_to_end(nodes), _end_to_end(gpus), _end_to_end(roles))
    return fleet


def _end_to_end(arrays: list[Int64s]) -> Int64s:
    if len(arrays) > 1:
        return np.concatenate(arrays, axis=None)
    return arrays[0].ravel() if arrays else NO_NODES


def gpu_indices(allocation: Allocation) -> Int64s:
    """As the kernel takes them: rank after rank, or none for whole nodes."""
    return NO_NODES if allocation.gpus is None else allocation.gpus.ravel()


def jobs_on(fleet: Fleet, nodes: Int64s, *, leavers_too: bool = False) -> list[int]:
    """The numbers of the jobs that stay on any of the nodes."""
    numbers: list[int] = fleet.found[: kernel.find_jobs_on(fleet, nodes, leavers_too)].tolist()
    return numbers


def idle_gpu_indices(fleet: Fleet, nodes: Int64s) -> list[list[int]]:
    """For each node, the GPUs that nobody has a claim on."""
    busy = np.empty(len(nodes), np.int64)
    read_busy_gpus(fleet, nodes, busy)
    sizes = fleet.nodes["gpus"][nodes].tolist()
    return [
        [gpu for gpu in range(size) if not bits >> gpu & 1] for bits, size in zip(busy.tolist(), sizes, strict=True)
    ]


class Blockers(NamedTuple):
    """The jobs that must leave before another can use some nodes."""

    numbers: list[int]
    waits: Int64s  # by rank: bits for why it waits

    @property
    def promised(self) -> Bools:
        """By rank: whether somebody has yet to leave its very GPUs."""
        promised: Bools = self.waits & kernel.FOR_ITS_GPUS != 0
        return promised

    @property
    def are_for_resources(self) -> bool:
        return bool((self.waits & kernel.FOR_ITS_RESOURCES).any())

    @property
    def never_coming(self) -> Bools:
        """By rank: whether it waits for a job that never answered its notice."""
        never: Bools = self.waits & kernel.FOR_EVER != 0
        return never


def blockers_of(fleet: Fleet, number: int, exclusive: bool, for_resources: bool, allocation: Allocation) -> Blockers:
    waits = np.empty(len(allocation.nodes), np.int64)
    shared_gpus = 0 if allocation.gpus is None else allocation.gpus.shape[1]
    count = kernel.find_blockers(
        fleet, number, exclusive, for_resources, allocation.nodes, gpu_indices(allocation), shared_gpus, waits
    )
    return Blockers(fleet.found[:count].tolist(), waits)
