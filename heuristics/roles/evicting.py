"""Who must leave for some picks, which were made as if all had gone who must give way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Floats, Int64s, run_starts
from rackfit.cluster.kernel.capacity import CLEARED, Outlook, Request
from rackfit.cluster.kernel.rows import Table, new_table
from rackfit.cluster.kernel.tables import WHOLE_JOB
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.kernel import pod_victims as kernel
from rackfit.heuristics.kernel.pod_victims import Candidate
from rackfit.heuristics.roles.sketch import Pick, Sketch


class Victims(NamedTuple):
    evicts: list[Record]  # oldest first
    shrinks: list[tuple[Record, list[int]]]  # each with the slices that it drops
    loss_gpu_s: float
    price: float  # by the search's objective
    first_claims: Int64s  # for each job or slice
    claims: Int64s  # how many it has


def victims_of(sketch: Sketch, picks: Sequence[Pick], request: Request, rights: Outlook, objective: int) -> Victims:
    """The picks must be in the sketch. Nobody is among the victims whom they could do without."""
    state, taken = sketch.state, sketch.tables.nodes
    nodes = np.concatenate([pick.nodes for pick in picks])
    racks = state.topology.racks_of(nodes)
    for pick in picks:
        taken["new_pods"][pick.nodes] += pick.counts
        taken["new_gpus"][pick.nodes] += pick.counts * pick.part.gpus
    for pick in picks:
        if pick.pod.request.spares < request.spares:  # it may take spares, so the spare rule is off in its racks
            taken["new_gpus"][state.topology.nodes_in(state.topology.racks_of(pick.nodes))] = 0
    try:
        room = int(state.column("claims")[state.topology.nodes_in(racks)].sum())
        table = new_table(Candidate, room)
        count = kernel.list_candidates(state.fleet, sketch.tables, request, rights, objective, racks, table)
        return _needed_among(sketch, table, count, request, rights._replace(kind=CLEARED))
    finally:
        taken["new_pods"][nodes] = taken["new_gpus"][nodes] = 0


def _needed_among(sketch: Sketch, table: Table[Candidate], count: int, request: Request, cleared: Outlook) -> Victims:
    """An elastic job is asked for single slices at first. If too many of those are needed, it goes whole."""
    jobs, roles = table["job"][:count].astype(np.int64), table["role"][:count]
    slices = np.where(table["slices_to_spare"][:count] > 0, table["slice"][:count], WHOLE_JOB)
    while True:
        prices = np.where(slices == WHOLE_JOB, table["price"][:count], table["price_of_slice"][:count])
        rows = _needed_rows(sketch, table["claim"][:count], jobs, slices, prices, request, cleared)
        sliced = rows[slices[rows] != WHOLE_JOB]
        if not len(sliced):
            break
        _, role_of, needed = np.unique(jobs[sliced] << 16 | roles[sliced], return_inverse=True, return_counts=True)
        too_many: Bools = needed[role_of] > table["slices_to_spare"][sliced]
        too_many |= np.isin(jobs[sliced], jobs[rows[slices[rows] == WHOLE_JOB]])
        if not too_many.any():
            break
        slices[np.isin(jobs, jobs[sliced[too_many]])] = WHOLE_JOB
    return _victims(sketch.state, table, rows, slices[rows], float(prices[rows].sum()))


def _needed_rows(
    sketch: Sketch, claims: Int64s, jobs: Int64s, slices: Int64s, prices: Floats, request: Request, cleared: Outlook
) -> Int64s:
    """One row for each job or slice that must go. The dearest are the first to be spared."""
    order = np.lexsort((slices, jobs, -prices))
    starts = run_starts(jobs[order] << 32 | slices[order] + 1)
    needed, in_order = np.empty(len(starts), np.bool_), claims[order].astype(np.int64)
    fleet = sketch.state.fleet
    kernel.spare_the_needless(fleet, sketch.tables, request, cleared, in_order, np.append(starts, len(order)), needed)
    rows: Int64s = order[starts[needed]]
    return rows


def _victims(state: State, table: Table[Candidate], rows: Int64s, slices: Int64s, price: float) -> Victims:
    fleet, jobs, is_whole = state.fleet, table["job"][rows], slices == WHOLE_JOB
    evicts, dropped = [], dict[int, list[int]]()
    for job, index in zip(jobs.tolist(), slices.tolist(), strict=True):
        if index == WHOLE_JOB:
            evicts.append(state.record(job))
        else:
            dropped.setdefault(job, []).append(index)
    shrinks = [(state.record(job), sorted(indices)) for job, indices in dropped.items()]
    first_of_slice = fleet.claims["first_of_slice"][table["claim"][rows]]
    return Victims(
        evicts=sorted(evicts, key=lambda record: record.order),
        shrinks=sorted(shrinks, key=lambda pair: pair[0].order),
        loss_gpu_s=float(np.where(is_whole, table["loss_gpu_s"][rows], table["loss_of_slice_gpu_s"][rows]).sum()),
        price=price,
        first_claims=np.where(is_whole, fleet.chains["first_claim"][jobs], first_of_slice).astype(np.int64),
        claims=np.where(is_whole, fleet.jobs["staying_claims"][jobs], table["slice_size"][rows]).astype(np.int64),
    )


@contextmanager
def supposed_gone(state: State, victims: Victims, rights: Outlook) -> Iterator[Outlook]:
    """Gives the outlook under which they have left."""
    kernel.mark_gone(state.fleet, victims.first_claims, victims.claims, True)
    try:
        yield rights._replace(kind=CLEARED)
    finally:
        kernel.mark_gone(state.fleet, victims.first_claims, victims.claims, False)
