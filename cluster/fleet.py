"""Making the kernel's tables for a topology, and carrying them over to the next one."""

from collections.abc import Sequence

import numpy as np

from rackfit.cluster.amounts import AmountTables
from rackfit.cluster.arrays import FloatGrids, Int32Grid, Int32s, Int64s, Ints
from rackfit.cluster.kernel.rows import new_table, reordered, with_room_for
from rackfit.cluster.kernel.summaries import recount_nodes
from rackfit.cluster.kernel.tables import (
    BOUNDED_NODES,
    ChainRow,
    ClaimRow,
    Fleet,
    Glance,
    JobRow,
    NodeRow,
    RackPrices,
    RackRow,
    RackTimes,
    RoleRow,
    Standing,
    Totals,
)
from rackfit.cluster.racks import Rack
from rackfit.cluster.topology import ABSENT, RackChange, Topology

_SORTS_OF_PRIORITY, _SORTS_OF_LOSS = 3, 2  # of bounds


def new_fleet(topology: Topology, spares: int, amounts: AmountTables) -> Fleet:
    """With no jobs or holds, and all nodes healthy."""
    racks = len(topology.racks)
    domain_of, first_rack = _domains(topology)
    fleet = Fleet(
        nodes=new_table(NodeRow, len(topology.ids.names)),  # with slack, for nodes to come
        racks=new_table(RackRow, racks),
        glances=new_table(Glance, racks),
        times=new_table(RackTimes, racks),
        racks_by_idle_nodes=_by_idle_nodes(np.zeros(racks, np.int64)),
        claims=new_table(ClaimRow, 64),
        jobs=new_table(JobRow, 64),
        chains=new_table(ChainRow, 64),
        roles=new_table(RoleRow, 0),
        asks=np.zeros((0, 0), np.int64),
        amounts=np.zeros((3, 0, 0), np.int64),
        standings=new_table(Standing, 64),
        totals=new_table(Totals, 1),
        members=topology.members,
        domain_of=domain_of,
        first_rack=first_rack,
        changed=np.zeros(racks, np.int32),
        improved=np.zeros(racks, np.int32),
        found=np.zeros(64, np.int32),
        spares=spares,
        has_bounds=np.zeros(racks, np.bool_),
        least_priority=np.zeros((_SORTS_OF_PRIORITY, BOUNDED_NODES + 1, racks)),
        least_loss=np.zeros((_SORTS_OF_LOSS, BOUNDED_NODES + 1, racks)),
        owners=np.zeros(racks, np.int64),
        prices=new_table(RackPrices, racks),
        drafts=np.zeros((2, _SORTS_OF_PRIORITY + _SORTS_OF_LOSS, BOUNDED_NODES + 1)),
    )
    return _describe(fleet, topology, topology.racks, topology.members.astype(np.int64), amounts)


def with_room_for_jobs(fleet: Fleet, jobs: int, claims: int) -> Fleet:
    if jobs <= len(fleet.jobs) and claims < len(fleet.claims):
        return fleet
    rows = with_room_for(fleet.jobs, jobs)
    return fleet._replace(
        claims=with_room_for(fleet.claims, claims + 1),
        jobs=rows,
        chains=with_room_for(fleet.chains, jobs),
        standings=with_room_for(fleet.standings, jobs),
        found=np.zeros(len(rows), np.int32),
    )


def carried_over(fleet: Fleet, before: Topology, after: Topology, change: RackChange, amounts: AmountTables) -> Fleet:
    """The tables for the topology after a change. A node that leaves its rack must have no claim or hold left."""
    fleet = fleet._replace(nodes=with_room_for(fleet.nodes, len(after.rack_of)), members=after.members)
    old_paths, new_paths = ([rack.path for rack in racks] for racks in change)
    if old_paths != new_paths or before.levels != after.levels:
        stayed = set(old_paths).intersection(new_paths)
        kept_before, kept_after = (np.ones(len(topology.racks), np.bool_) for topology in (before, after))
        kept_before[before.racks_at(path for path in old_paths if path not in stayed)] = False
        kept_after[after.racks_at(path for path in new_paths if path not in stayed)] = False
        old_number = np.full(len(after.racks), ABSENT)
        old_number[kept_after] = kept_before.nonzero()[0]
        fleet = _renumbered(fleet, after, old_number)
    return _describe(fleet, after, change.new, after.nodes_in(after.racks_at(new_paths)), amounts)


def _describe(fleet: Fleet, topology: Topology, racks: Sequence[Rack], nodes: Int64s, amounts: AmountTables) -> Fleet:
    fleet.racks["first"][:], fleet.racks["width"][:] = topology.first_place[:-1], topology.width
    fleet.totals["widest_rack"][0] = topology.widest
    for field, values in (("rack", topology.rack_of), ("gpus", topology.gpus), ("gpu_type", topology.type_of)):
        fleet.nodes[field][nodes] = values[nodes]
    fleet = amounts.describe(fleet, racks, nodes)
    recount_nodes(fleet, nodes, True)
    return fleet


def _renumbered(fleet: Fleet, topology: Topology, old_number: Int64s) -> Fleet:
    """For when racks come or go. `old_number` is indexed by the new one."""
    racks, times, glances = len(old_number), reordered(fleet.times, old_number), reordered(fleet.glances, old_number)
    fleet.nodes["rack"][: len(topology.rack_of)] = topology.rack_of
    still_improved = (times["improved_at"] > fleet.totals["improved_since"][0]).nonzero()[0]
    improved = np.zeros(racks, np.int32)
    improved[: len(still_improved)], fleet.totals["improved_racks"][0] = still_improved, len(still_improved)
    domain_of, first_rack = _domains(topology)

    def bounds(old: FloatGrids) -> FloatGrids:
        return old.take(old_number, axis=2, mode="clip") if old.size else np.zeros((*old.shape[:2], racks))

    return fleet._replace(
        racks=reordered(fleet.racks, old_number),
        glances=glances,
        times=times,
        racks_by_idle_nodes=_by_idle_nodes(glances["idle_nodes"]),
        domain_of=domain_of,
        first_rack=first_rack,
        changed=np.zeros(racks, np.int32),
        improved=improved,
        has_bounds=np.append(fleet.has_bounds, False)[old_number],
        least_priority=bounds(fleet.least_priority),
        least_loss=bounds(fleet.least_loss),
        owners=np.append(fleet.owners, 0)[old_number],
        prices=reordered(fleet.prices, old_number),
    )


def _by_idle_nodes(idle_nodes: Ints) -> Int32s:
    return np.bincount(np.minimum(idle_nodes, BOUNDED_NODES), minlength=BOUNDED_NODES + 1).astype(np.int32)


def _domains(topology: Topology) -> tuple[Int32Grid, Int32Grid]:
    racks, rows = len(topology.racks), len(topology.levels) + 1
    domain_of, first_rack = np.zeros((rows, racks), np.int32), np.full((rows, racks + 2), racks, np.int32)
    first_rack[0, 0] = 0
    for level, first in enumerate(topology.first_rack):
        domain_of[level + 1], first_rack[level + 1, : len(first)] = topology.domain_of[level], first
    return domain_of, first_rack
