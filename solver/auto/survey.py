"""What is at stake on the racks of one GPU type, and what it costs to hold nodes back there.

Losses and costs are in GPUs, as a mean over time: one GPU is 24 GPU-hours a day of an ordinary job's work.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Floats, Int64s
from rackfit.cluster.capacity import capacity_of, of_type, plain_request
from rackfit.cluster.kernel.capacity import PREEMPTING, Outlook
from rackfit.cluster.record import Record
from rackfit.cluster.standbys import Pool
from rackfit.cluster.state import State
from rackfit.heuristics.repair import rights_in_repair
from rackfit.solver.auto.faults_seen import FaultsSeen
from rackfit.solver.auto.gangs import gangs_on
from rackfit.solver.auto.rack_spares import spares_by_rack
from rackfit.solver.auto.shortage import Blows, idle_gpus, shortages

_DEEPEST_SHORTAGE = 1024  # slots


class Need(NamedTuple):
    """The slices of one size that must stay in one domain."""

    pool: Pool  # that domain and size
    # By slice:
    racks: Int64s
    gangs: Int64s  # numbered from 0
    stakes: Floats  # the GPUs that stop while it waits; fewer, if its gang has a cheaper way out
    moves_gpu_s: Floats  # what moving it loses beyond a hot swap
    # Of the domain:
    refills_per_s: Floats  # how fast slots come free while 1, 2, ... are short
    free_slots: int  # that nobody is likely to take
    most_standbys: int  # that leave room for its largest gang


def serves(pool: Pool, need: Pool) -> bool:
    """Whether the slices of a need can use a pool's standbys."""
    return pool.path[: len(need.path)] == need.path and pool.nodes >= need.nodes


class Survey:
    """`needs` are what there is to protect, and `losses` what each is expected to lose.

    `spares` are the choices of each rack. `node_cost` is what holding a node back costs: less, if it `lends`.
    """

    def __init__(self, state: State, gpu_type: str, seen: FaultsSeen) -> None:
        topology, is_of_type = state.topology, of_type(state, gpu_type)
        self.state, self.gpu_type, self.seen = state, gpu_type, seen
        self._request = plain_request(state, gpu_type, holds=0)
        self._slots_by_preempting = cache(self._count_slots_by_preempting)
        self._victim = cache(self._typical_victim)

        may_use_type = [record for record in state.jobs.values() if record.spec.gpu_type in (None, gpu_type)]
        self._ordinary = [record for record in may_use_type if not record.spec.borrow]
        self._gangs = gangs_on(state, is_of_type)
        self._node_gpus = float(topology.gpus[is_of_type].mean()) if is_of_type.any() else 0.0
        self.lends = len(self._ordinary) < len(may_use_type)
        self.node_cost = self._node_gpus * (1 - state.settings.spares.borrower_worth * self.lends)

        # By rack. `_room` is what a repair could have, with the borrowers gone and the standbys given up.
        self._healthy = topology.count_by_rack(is_of_type & (state.health == 0))
        self._room, free_or_lent = capacity_of(state, self._request, Outlook(PREEMPTING, state.now, repairing=True))
        self.spares = spares_by_rack(
            state,
            self._gangs,
            seen,
            healthy=self._healthy,
            free_or_lent=free_or_lent,
            ordinary=self._ordinary,
            node_cost=self.node_cost,
        )

        queued_nodes = [self._nodes_of(record) for record in self._ordinary if not record.held]
        self._coming_nodes = self._gangs.nodes.max(initial=0) + sum(queued_nodes)  # the queue, and one more gang
        self._gathered_gpus = max(queued_nodes, default=0) / 2 * self._node_gpus  # idle for its head, on average
        self.needs = [self._need(pool, np.array(slices)) for pool, slices in sorted(self._slices_by_need().items())]

    def risks(self, need: Need, kept: Mapping[int, int]) -> Floats:
        """By slice: the chance that a fault makes it move, if each rack has `kept` spares."""
        by_rack = ((self.spares[rack].risks, kept.get(rack, 0)) for rack in need.racks.tolist())
        return np.array([risks[min(count, len(risks) - 1)] for risks, count in by_rack])

    def risks_now(self, need: Need) -> Floats:
        """The same, with the nodes that are free or lent at present."""
        return np.array([self.spares[rack].risk_now for rack in need.racks.tolist()])

    def cost_of_spares(self, rack: int, count: int) -> float:
        costs = self.spares[rack].costs if rack in self.spares else ()
        return costs[count] if count < len(costs) else count * self.node_cost

    def losses(self, need: Need, risks: Floats, parts: Floats) -> Floats:
        """What its gangs lose by waiting for slots and by moving.

        Row i is for the slices' `risks` times `parts[i]`. Column k is for k standbys, until more are of no use.
        """
        seen, topology, size = self.seen, self.state.topology, need.pool.nodes
        racks = len(np.unique(need.racks))
        node_chance = min(size * risks.sum() / topology.hardware.total(), 1.0)  # that a fault anywhere moves a slice
        blows = [
            Blows(seen.of_nodes, parts * node_chance),
            Blows(seen.of_racks, np.full(len(parts), racks / len(topology.racks)), slots=len(risks) // racks),
        ]
        moves_per_s = size * risks / seen.mtbf_s  # by slice
        rack_outages_per_s = sum(count * per_s for count, per_s in seen.of_racks) / len(topology.racks)
        hits_per_s = np.bincount(need.gangs, moves_per_s + rack_outages_per_s)  # by gang
        stakes = np.bincount(need.gangs, need.stakes) / np.bincount(need.gangs)
        waiting = idle_gpus(shortages(blows, need.refills_per_s), stakes, hits_per_s / (hits_per_s.sum() or 1))
        free = min(need.free_slots, waiting.shape[1] - 1)  # each is as good as a standby
        moving = parts[:, None] * (moves_per_s @ need.moves_gpu_s)
        losses: Floats = waiting[:, free : free + need.most_standbys + 1] + moving
        return losses

    def _nodes_of(self, record: Record) -> float:
        """As many whole nodes as would have the GPUs that it asks for."""
        spec, per_node = record.spec, self._node_gpus or 1
        if spec.roles:
            return sum(role.pods * role.gpus for role in spec.roles) / per_node
        return spec.nodes * (spec.gpus_per_node / per_node or 1)

    def _slices_by_need(self) -> dict[Pool, list[int]]:
        gangs, racks, slices = self._gangs, self.state.topology.racks, defaultdict(list)
        rows = zip(gangs.rack.tolist(), gangs.size.tolist(), gangs.home.tolist(), strict=True)
        for index, (rack, size, home) in enumerate(rows):
            slices[Pool(racks[rack].path[: home + 1], self.gpu_type, size)].append(index)
        return slices

    def _need(self, pool: Pool, slices: Int64s) -> Need:
        state, size = self.state, pool.nodes
        racks = state.topology.racks_under(pool.path)
        domain = slice(racks.start, racks.stop)
        members, gang_of_slice = np.unique(self._gangs.gang[slices], return_inverse=True)
        records = [self._gangs.records[gang] for gang in members.tolist()]
        refills_per_s = self._refills_per_s(size, racks, members, min(2 * len(slices) + 8, _DEEPEST_SHORTAGE))

        gpus, swap_s = np.array([state.held_gpus(record) for record in records]), state.settings.spares.swap_s
        move_over_swap_s = [0.0 if swap_s is None else max(record.spec.restart_s - swap_s, 0) for record in records]
        # Once it is evicted, it heads the queue. Its room is then gathered in place of another's, which goes to work.
        evicted_share = math.exp(-state.settings.timing.degraded_s * refills_per_s[0])  # of its wait
        idle_by_waiting = gpus - evicted_share * np.minimum(gpus, self._gathered_gpus)
        # A way out is paid for once, in place of one mean wait.
        idle_by_way_out = np.array([self._way_out_gpu_s(one, size, domain) for one in records]) * refills_per_s[0]

        slots, largest_gang = int((self._healthy[domain] // size).sum()), int(np.bincount(gang_of_slice).max())
        return Need(
            pool=pool,
            racks=self._gangs.rack[slices],
            gangs=gang_of_slice,
            stakes=np.minimum(idle_by_waiting, idle_by_way_out)[gang_of_slice],
            moves_gpu_s=(gpus * move_over_swap_s)[gang_of_slice],
            refills_per_s=refills_per_s,
            free_slots=max(int((self._room[domain] // size).sum() - self._coming_nodes // size), 0),
            most_standbys=max(slots - largest_gang, 0) if "move" in state.settings.remedies else 0,
        )

    def _refills_per_s(self, size: int, racks: range, members: Int64s, depth: int) -> Floats:
        """How fast slots come while 1 to `depth` are short in a domain. `members` are the gangs that may be short.

        A gang that ends there frees its slots. One that ends elsewhere helps if the largest member could move to its
        place whole. And each slot that was lost comes back with its repair.
        """
        gangs, short = self._gangs, np.arange(1, depth + 1)
        is_there = (gangs.rack >= racks.start) & (gangs.rack < racks.stop)
        slots_there = np.bincount(gangs.gang, is_there * (gangs.size // size))  # by gang
        by_ends_there = np.minimum(short[:, None], slots_there[slots_there > 0]) @ gangs.ends_per_s[slots_there > 0]
        is_new_home = (slots_there == 0) & (gangs.nodes >= gangs.nodes[members].max())
        is_new_home &= np.bincount(gangs.gang, gangs.size >= size) > 0
        refills: Floats = by_ends_there + gangs.ends_per_s[is_new_home].sum() + short / self.seen.repair_s
        return refills

    def _way_out_gpu_s(self, record: Record, size: int, domain: slice) -> float:
        """The least that it loses by dropping a slice or by preempting, in place of waiting; inf if it may not."""
        state, spec, least = self.state, record.spec, math.inf
        assert record.held
        if "shrink" in state.settings.remedies and len(record.held.nodes) - size >= spec.min_nodes:
            least = size * self._node_gpus * state.settings.timing.regrow_s
        if self._slots_by_preempting(rights_in_repair(state, record), size)[domain].any():
            lost_gpu_s, grace_s = self._victim(spec.priority, size)
            least = min(least, lost_gpu_s + state.held_gpus(record) * grace_s)
        return least

    def _count_slots_by_preempting(self, rights: Outlook, size: int) -> Int64s:
        """By rack."""
        return (capacity_of(self.state, self._request, rights).room // size - self._room // size).clip(0)

    def _typical_victim(self, priority: int, size: int) -> tuple[float, float]:
        """The work lost in clearing a slot, and the grace. With none of a lower priority, a quota gives the right."""
        state = self.state
        running = [record for record in self._ordinary if record.held]
        victims = [one for one in running if one.spec.preemptible and one.spec.priority < priority] or running

        def lost_gpu_s(one: Record) -> float:
            unsaved_s = 0 if one.checkpoint_at is None else max(state.now - one.checkpoint_at, 0)
            return max(state.held_gpus(one), size * self._node_gpus) * (one.spec.restart_s + unsaved_s)

        return median(map(lost_gpu_s, victims)), median(one.spec.grace_s for one in victims)
