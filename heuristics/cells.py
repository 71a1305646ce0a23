"""Who sits where, in few rows: runs of neighbouring nodes that look alike, and the jobs on each run."""

from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Floats, Ints, offsets, per_row, run_lengths
from rackfit.cluster.state import State

PART_BITS = 24


class Cells(NamedTuple):
    nodes: Ints  # all that the cells cover
    first: Ints  # by cell: its first node
    size: Ints  # by cell: its nodes
    # An entry is one occupant of one cell, in order of cell. Every cell has at least one, if only nobody.
    cell: Ints
    job: Ints
    part: Ints  # 1 + the slice, if the job can shrink; else 0
    leaving: Bools  # the job has notice to leave these GPUs
    gpus: Ints


def cells_of(state: State, racks: Ints, *differences: Ints) -> Cells:
    """The cells of some racks. A cell also ends where any of the `differences`, indexed by node, changes."""
    topology, occupancy = state.topology, state.occupancy
    nodes = topology.nodes_in(racks)
    layers = {"held": occupancy.held}
    if occupancy.labelled:
        layers["part"] = occupancy.part
    if occupancy.leaving_nodes:
        layers["leaving"] = occupancy.leaving
    rows = {name: layer.take(nodes, axis=0) for name, layer in layers.items()}
    new = np.zeros(len(nodes), np.bool_)
    new[offsets(topology.width[racks])] = True
    for row in rows.values():
        new[1:] |= per_row(row[1:] != row[:-1]) != 0
    for by_node in differences:
        values = by_node[nodes]
        new[1:] |= values[1:] != values[:-1]
    starts = new.nonzero()[0]
    rows = {name: row.take(starts, axis=0) for name, row in rows.items()}
    who = rows["held"].astype(np.int64) << PART_BITS | rows.get("part", 0)
    if "leaving" in rows:  # negative for one who is leaving. A promised GPU counts as its next owner's.
        who = np.where(who != 0, who, -rows["leaving"].astype(np.int64) << PART_BITS)
    is_first = np.zeros(who.shape, np.bool_)
    is_first[:, 0] = True
    if len(shared := per_row(who != who[:, :1].repeat(who.shape[1], axis=1)).nonzero()[0]):
        who[shared] = in_order = np.sort(who[shared], axis=1)
        is_first[shared, 1:] = in_order[:, 1:] != in_order[:, :-1]
    entries = is_first.ravel().nonzero()[0]
    occupant = who.ravel()[entries]
    job = np.abs(occupant >> PART_BITS)
    gpus = run_lengths(entries, who.size) * (job != 0)
    part = occupant & (1 << PART_BITS) - 1
    return Cells(
        nodes, nodes[starts], run_lengths(starts, len(nodes)), entries // who.shape[1], job, part, occupant < 0, gpus
    )


class Pieces:
    """For the whole cluster, how many nodes' worth of GPUs each job has in each rack. In no order."""

    def __init__(self, state: State) -> None:
        self.version = state.occupancy.version
        self.rack, self.job, self.nodes, self.leaving = self._read(state, np.arange(len(state.topology.racks)))

    @staticmethod
    def _read(state: State, racks: Ints) -> tuple[Ints, Ints, Floats, Bools]:
        topology = state.topology
        cells = cells_of(state, racks)
        real = cells.job.nonzero()[0]
        cell = cells.cell[real]
        first = cells.first[cell]
        nodes = cells.size[cell] * np.minimum(cells.gpus[real] / topology.gpus[first], 1)
        return topology.rack_of[first].astype(np.intp), cells.job[real], nodes, cells.leaving[real]

    def _catch_up(self, state: State, racks: Ints) -> None:
        changed = np.zeros(len(state.topology.racks), np.bool_)
        changed[racks] = True
        stale = changed.take(self.rack).nonzero()[0]
        fresh = self._read(state, racks)
        # Fill the gaps with the new rows, then from the end, so that the work is in proportion to the change.
        size, reused = len(self.rack) + len(fresh[0]) - len(stale), min(len(stale), len(fresh[0]))
        gaps = stale[reused:]
        movers = np.setdiff1d(np.arange(size, len(self.rack)), gaps, assume_unique=True) if len(gaps) else gaps
        columns = []
        for column, rows in zip((self.rack, self.job, self.nodes, self.leaving), fresh, strict=True):
            column[stale[:reused]] = rows[:reused]
            column[gaps[: len(movers)]] = column[movers]
            columns.append(np.concatenate((column, rows[reused:])) if len(rows) > reused else column[:size])
        self.rack, self.job, self.nodes, self.leaving = columns
        self.version = state.occupancy.version


def pieces_of(state: State) -> Pieces:
    pieces: Pieces | None = state.cache.get(Pieces)
    racks = state.occupancy.racks_changed_since(pieces.version) if pieces else None
    if pieces is None or racks is None:
        pieces = state.cache[Pieces] = Pieces(state)
    elif len(racks):
        pieces._catch_up(state, np.array(sorted(racks)) if isinstance(racks, set) else racks)
    return pieces
