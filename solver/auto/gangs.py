"""The running jobs that `auto` protects, as a table with a row for each of their slices."""

import math
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import LOST
from rackfit.cluster.arrays import Bools, Floats, Int64s
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.solver.auto.faults_seen import DAY_S
from rackfit.solver.slices import Slice, slices_of


class Gangs(NamedTuple):
    # By gang:
    records: list[Record]
    nodes: Floats  # in all its slices
    ends_per_s: Floats  # one over its expected run time
    # By slice:
    gang: Int64s
    rack: Int64s
    size: Int64s  # in nodes
    home: Int64s  # the level of the domain that it can't leave; -1 for the whole cluster


def gangs_on(state: State, nodes: Bools) -> Gangs:
    """With only their slices on these nodes, which are indexed by id."""
    records, rows = list[Record](), []
    for record in state.jobs.values():
        if slices := [one for one in _slices_at_risk(state, record) if one.node != LOST and nodes[one.node]]:
            rows += [(len(records), state.topology.rack_of[one.node], one.nodes, one.home) for one in slices]
            records.append(record)
    gang, rack, size, home = np.array(rows, np.int64).reshape(-1, 4).T
    ends_per_s = np.array([_ends_per_s(state, record) for record in records])
    return Gangs(records, np.bincount(gang, size).astype(np.float64), ends_per_s, gang, rack, size, home)


def _slices_at_risk(state: State, record: Record) -> list[Slice]:
    """A job of under one whole slice has none: it loses too little, and fits too easily, to matter."""
    topology, spec, held = state.topology, record.spec, record.held
    if not held or spec.borrow or (len(held.sizes) <= 1 and len(held.nodes) < state.settings.slice):
        return []
    if spec.roles:
        return list(slices_of(topology, record))
    if spec.slice_level < topology.rack_level:  # its slices may span racks, so each node is replaced by itself
        return [Slice(node, 1, spec.slice_level) for node in held.nodes.tolist()]
    # A smaller last slice shares the others' standbys.
    return [one._replace(nodes=max(one.nodes, held.sizes[0])) for one in slices_of(topology, record)]


def _ends_per_s(state: State, record: Record) -> float:
    """A job of unknown length is taken to be half way through, and to run for a day at least."""
    if record.spec.duration_s < math.inf and record.ends_at >= state.now:
        return 1 / max(record.spec.duration_s, 60)
    return 1 / max(0 if record.started_at is None else 2 * (state.now - record.started_at), DAY_S)
