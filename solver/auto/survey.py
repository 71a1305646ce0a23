"""What is at stake on the racks of one GPU type, and what it costs to hold nodes back there.

Losses and costs are in GPUs, as a mean over time: one GPU is 24 GPU-hours a day of an ordinary job's work.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import LOST
from rackfit.cluster.arrays import Floats, Int64s
from rackfit.cluster.capacity import capacity_of, of_type, plain_request
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.kernel.capacity import PREEMPTING, Outlook
from rackfit.cluster.record import Record
from rackfit.cluster.standbys import Pool
from rackfit.cluster.state import State
from rackfit.heuristics.repair import rights_in_repair
from rackfit.solver.auto.faults_seen import DAY_S, FaultsSeen
from rackfit.solver.auto.shortage import Blows, idle_gpus, shortages
from rackfit.solver.slices import Slice, slices_of

_MOST_SPARES = 4  # in one rack
_DEEPEST_SHORTAGE = 1024  # slots


class Spares(NamedTuple):
    """What one rack can keep. Both tuples are indexed by the number kept."""

    risks: tuple[float, ...]  # that a node which fails there finds no stand-in, as small jobs come and go
    costs: tuple[float, ...]
    risk_now: float  # with the nodes that are free or lent now, kept or not
    stranded: int  # the free nodes that no ordinary job could use


class Need(NamedTuple):
    """The slices of one size that must stay in one domain. Its first four arrays are indexed by slice."""

    pool: Pool
    racks: Int64s
    gangs: Int64s  # numbered from 0
    stakes: Floats  # the GPUs that stop while it waits; fewer, if its gang has a cheaper way out
    moves_gpu_s: Floats  # what moving it loses beyond a hot swap
    refills_per_s: Floats  # see `shortages`
    free_slots: int  # that nobody is likely to take
    most_standbys: int


def serves(pool: Pool, need: Pool) -> bool:
    """Whether the slices of a need can use a pool's standbys."""
    return pool.path[: len(need.path)] == need.path and pool.nodes >= need.nodes


def _gangs(state: State) -> Iterator[tuple[Record, list[Slice]]]:
    """The running jobs of a whole slice or more. A smaller one loses too little, and fits too easily, to matter."""
    topology = state.topology
    for record in state.jobs.values():
        spec, held = record.spec, record.held
        if held and not spec.borrow and (len(held.sizes) > 1 or len(held.nodes) >= state.settings.slice):
            if spec.roles or spec.slice_level >= topology.rack_level:
                slices = list(slices_of(topology, record))
                size = 0 if spec.roles else held.sizes[0]  # a smaller last slice shares the others' standbys
                slices = [one._replace(nodes=size) if one.nodes < size else one for one in slices]
            else:
                slices = [Slice(node, 1, spec.slice_level) for node in held.nodes.tolist()]
            yield record, [one for one in slices if one.node != LOST]


class Survey:
    def __init__(self, state: State, gpu_type: str, seen: FaultsSeen) -> None:
        topology, suits = state.topology, of_type(state, gpu_type)
        self.state, self.gpu_type, self.seen = state, gpu_type, seen
        self._request = plain_request(state, gpu_type, holds=0)
        self._healthy = topology.count_by_rack(suits & (state.health == 0))
        self._room, self._open = capacity_of(state, self._request, Outlook(PREEMPTING, state.now, repairing=True))
        self._node_gpus = float(topology.gpus[suits].mean()) if suits.any() else 0.0
        may_come = [record for record in state.jobs.values() if record.spec.gpu_type in (None, gpu_type)]
        self._ordinary = [record for record in may_come if not record.spec.borrow]
        self.lends = len(self._ordinary) < len(may_come)
        self.node_cost = self._node_gpus * (1 - state.settings.spares.borrower_worth * self.lends)
        self._slots_by_preempting = cache(self._count_slots_by_preempting)
        self._victim = cache(self._typical_victim)

        self._records: list[Record] = []
        rows = []
        for record, slices in _gangs(state):
            if own := [one for one in slices if suits[one.node]]:
                rows += [(len(self._records), topology.rack_of[one.node], one.nodes, one.home) for one in own]
                self._records.append(record)
        self._gang, self._rack, self._size, homes = np.array(rows, np.int64).reshape(-1, 4).T  # by slice
        self._ends_per_s = np.array([_ends_per_s(state, record) for record in self._records])  # by gang
        self._gang_nodes = np.bincount(self._gang, self._size)
        queued = [self._nodes_of(record) for record in self._ordinary if not record.held]
        self._coming_nodes = self._gang_nodes.max(initial=0) + sum(queued)
        self._gathered_gpus = max(queued, default=0) / 2 * self._node_gpus  # idle for the queue's head, on average
        self.spares = self._spares_by_rack()
        slices_by_pool = defaultdict(list)
        for index, (rack, size, home) in enumerate(
            zip(*(a.tolist() for a in (self._rack, self._size, homes)), strict=True)
        ):
            slices_by_pool[Pool(topology.racks[rack].path[: home + 1], gpu_type, size)].append(index)
        self.needs = [self._need(pool, np.array(slices)) for pool, slices in sorted(slices_by_pool.items())]

    def risks(self, need: Need, kept: Mapping[int, int]) -> Floats:
        """By slice, if each rack has `kept` spares."""
        by_rack = ((self.spares[rack].risks, kept.get(rack, 0)) for rack in need.racks.tolist())
        return np.array([risks[min(count, len(risks) - 1)] for risks, count in by_rack])

    def risks_now(self, need: Need) -> Floats:
        return np.array([self.spares[rack].risk_now for rack in need.racks.tolist()])

    def cost_of_spares(self, rack: int, count: int) -> float:
        costs = self.spares[rack].costs if rack in self.spares else ()
        return costs[count] if count < len(costs) else count * self.node_cost

    def losses(self, need: Need, risks: Floats, parts: Floats) -> Floats:
        """By each of some `parts` of the slices' `risks`, and by the number of standbys, until more are of no use."""
        seen, topology, size = self.seen, self.state.topology, need.pool.nodes
        racks = len(np.unique(need.racks))
        hit_chance = min(size * risks.sum() / topology.hardware.total(), 1.0)
        rack_chances = np.full(len(parts), racks / len(topology.racks))
        blows = [Blows(seen.of_nodes, parts * hit_chance), Blows(seen.of_racks, rack_chances, len(risks) // racks)]
        moves_per_s = size * risks / seen.mtbf_s
        hits = np.bincount(need.gangs, moves_per_s + sum(n * per_s for n, per_s in seen.of_racks) / len(topology.racks))
        stakes = np.bincount(need.gangs, need.stakes) / np.bincount(need.gangs)
        idle = idle_gpus(shortages(blows, need.refills_per_s), stakes, hits / (hits.sum() or 1))
        first = min(need.free_slots, idle.shape[1] - 1)
        losses: Floats = idle[:, first : first + need.most_standbys + 1] + parts[:, None] * (
            moves_per_s @ need.moves_gpu_s
        )
        return losses

    def _nodes_of(self, record: Record) -> float:
        spec, per_node = record.spec, self._node_gpus or 1
        if spec.roles:
            return sum(role.pods * role.gpus for role in spec.roles) / per_node
        return spec.nodes * (spec.gpus_per_node / per_node or 1)

    def _piece_of(self, record: Record) -> int:
        """The fewest nodes of one rack that it can use."""
        spec = record.spec
        if spec.roles or spec.slice_level < self.state.topology.rack_level:
            return 1
        return spec.nodes % spec.slice or spec.slice

    def _spares_by_rack(self) -> dict[int, Spares]:
        """Only nodes that make no whole slot are spares. One saves, and costs, as far as jobs would take it."""
        state, racks = self.state, len(self._healthy)
        sizes = np.ones(racks, np.int64)
        np.maximum.at(sizes, self._rack, self._size)
        in_slices = np.bincount(self._rack, self._size, racks).astype(np.int64)
        beside = np.maximum((self._healthy - in_slices).clip(0) % sizes, self._open % sizes) * (in_slices > 0)
        is_shut = np.zeros(racks, np.bool_)
        is_shut[self._rack] = np.array([record.spec.exclusive for record in self._records], np.bool_)[self._gang]
        is_kept = state.topology.count_by_rack(state.column("holds") & FOR_STANDBY != 0) > 0
        left_to_jobs = self._open[(beside > 0) & ~is_kept & ~is_shut]
        taken = (np.count_nonzero(left_to_jobs == 0) + 1) / (len(left_to_jobs) + 1)
        smallest_piece, may_swap = (
            min(map(self._piece_of, self._ordinary), default=1),
            "swap" in state.settings.remedies,
        )

        @cache
        def spares(at_risk: int, beside: int, free: int, is_shut: bool) -> Spares:
            stranded = beside if is_shut else beside % smallest_piece
            wanted = at_risk * min(self.seen.repair_s, DAY_S) / self.seen.mtbf_s
            used_up = _erlang_loss(wanted, max(beside, free)) if may_swap else [1.0] * (max(beside, free) + 1)
            counts = range(min(beside, _MOST_SPARES) + 1 if stranded < beside and may_swap else 1)
            idle = [beside if is_shut else count + (beside - count) % smallest_piece for count in counts]
            return Spares(
                risks=tuple(taken * used_up[nodes] + (1 - taken) * used_up[beside] for nodes in idle),
                costs=tuple(self.node_cost * taken * (nodes - stranded) for nodes in idle),
                risk_now=used_up[free],
                stranded=stranded,
            )

        return {
            rack: spares(in_slices.item(rack), beside.item(rack), self._open.item(rack), is_shut.item(rack))
            for rack in in_slices.nonzero()[0].tolist()
        }

    def _need(self, pool: Pool, slices: Int64s) -> Need:
        state, size = self.state, pool.nodes
        under = state.topology.racks_under(pool.path)
        home = slice(under.start, under.stop)
        members, gangs = np.unique(self._gang[slices], return_inverse=True)
        refills_per_s = self._refills_per_s(size, under, members, min(2 * len(slices) + 8, _DEEPEST_SHORTAGE))
        records, swap_s = [self._records[gang] for gang in members.tolist()], state.settings.spares.swap_s
        gpus = np.array([state.held_gpus(record) for record in records])
        ways_out = np.array([self._way_out_gpu_s(record, size, home) for record in records])
        slower_s = [0.0 if swap_s is None else max(record.spec.restart_s - swap_s, 0) for record in records]
        # Once it is evicted, it heads the queue. Its room is then gathered in place of another's, which goes to work.
        evicted_share = math.exp(-state.settings.timing.degraded_s * refills_per_s[0])  # of its wait
        idle = gpus - evicted_share * np.minimum(gpus, self._gathered_gpus)
        slots = int((self._healthy[home] // size).sum())
        return Need(
            pool=pool,
            racks=self._rack[slices],
            gangs=gangs,
            stakes=np.minimum(idle, ways_out * refills_per_s[0])[gangs],
            moves_gpu_s=(gpus * slower_s)[gangs],
            refills_per_s=refills_per_s,
            free_slots=max(int((self._room[home] // size).sum() - self._coming_nodes // size), 0),
            most_standbys=max(slots - int(np.bincount(gangs).max()), 0) if "move" in state.settings.remedies else 0,
        )

    def _refills_per_s(self, size: int, home: range, members: Int64s, depth: int) -> Floats:
        """A gang that ends there frees its slots. One that ends elsewhere helps if a whole gang can take its place."""
        is_there = (self._rack >= home.start) & (self._rack < home.stop)
        slots = np.bincount(self._gang, is_there * (self._size // size))
        short = np.arange(1, depth + 1)
        ends = np.minimum(short[:, None], slots[slots > 0]) @ self._ends_per_s[slots > 0]
        is_new_home = (slots == 0) & (self._gang_nodes >= self._gang_nodes[members].max())
        is_new_home &= np.bincount(self._gang, self._size >= size) > 0
        refills: Floats = ends + self._ends_per_s[is_new_home].sum() + short / self.seen.repair_s
        return refills

    def _way_out_gpu_s(self, record: Record, size: int, home: slice) -> float:
        """The least that it loses by dropping a slice or by preempting, in place of waiting; inf if it may not."""
        state, spec, least = self.state, record.spec, math.inf
        assert record.held
        if "shrink" in state.settings.remedies and len(record.held.nodes) - size >= spec.min_nodes:
            least = size * self._node_gpus * state.settings.timing.regrow_s
        if self._slots_by_preempting(rights_in_repair(state, record), size)[home].any():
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


def _ends_per_s(state: State, record: Record) -> float:
    """A job of unknown length is taken to be half way through, and to run for a day at least."""
    if record.spec.duration_s < math.inf and record.ends_at >= state.now:
        return 1 / max(record.spec.duration_s, 60)
    return 1 / max(0 if record.started_at is None else 2 * (state.now - record.started_at), DAY_S)


def _erlang_loss(busy: float, most: int) -> list[float]:
    """For 0 to `most` stand-ins: the chance that all are in use, if on average `busy` are wanted."""
    chances = [1.0]
    for count in range(1, most + 1):
        chances.append(busy * chances[-1] / (count + busy * chances[-1]))
    return chances
