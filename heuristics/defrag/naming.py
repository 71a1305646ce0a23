"""From moves between racks to steps that name nodes and GPUs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import NO_GPU, Allocation, in_role_order
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.claims import idle_gpu_indices
from rackfit.cluster.filters import selected_by
from rackfit.cluster.formats.snapshot_writer import hostlists
from rackfit.cluster.kernel.tables import IDLE
from rackfit.cluster.plan import Step
from rackfit.cluster.record import Record
from rackfit.heuristics.defrag.cutting import amounts_by_rank, excluded_names, needs_of_pods, nodes_with_gpus, ranks_by
from rackfit.heuristics.defrag.needs import closure_in_a_move
from rackfit.heuristics.defrag.ordering import Ordered, by_payoff
from rackfit.heuristics.defrag.pieces import Fate, Piece
from rackfit.heuristics.defrag.solution import Solution
from rackfit.heuristics.steps import move_cost, shrink_cost


class Named(NamedTuple):
    steps: list[Step]
    records: list[Record]  # by step: that of its job afterwards
    waits_for: list[str]
    chained_racks: set[int]  # where a job that came between two steps could spoil several


def name_nodes(ordered: Ordered, last_exchange: int = 0) -> Named:
    namer, pieces = _Namer(ordered.solution), ordered.solution.pieces
    named = Named([], [], [], set())
    for unit in by_payoff(ordered):
        if pieces.fates[unit[0]] is Fate.ENDS:
            named.waits_for.append(pieces.records[unit[0]].id)
            continue
        changed = [(job, after) for job, after in namer.carry_out(unit) if _differs(pieces.records[job].held, after)]
        last_exchange += len(changed) > 1
        for job, after in changed:
            named.steps.append(namer.step(job, after, last_exchange if len(changed) > 1 else 0))
            record = replace(pieces.records[job], held=after)
            named.records.append(record if after else replace(record, started_at=None, backfilled=False))
    named.chained_racks.update(namer.chained_racks())
    return named


def _differs(before: Allocation | None, after: Allocation | None) -> bool:
    assert before
    if after is None or len(after.nodes) < len(before.nodes) or after.nodes.item(0) != before.nodes.item(0):
        return True
    return bool(before.differing(after).any())


class _Namer:
    def __init__(self, solution: Solution) -> None:
        self.solution, self.pieces, self.problem = solution, solution.pieces, solution.problem
        self.state, self.topology = solution.problem.state, solution.pieces.topology
        self._staying = [len(together) for together in self.problem.bundles.pieces]
        for number in solution.node_of.values():
            if solution.shared[number].bundle >= 0:
                self._staying[solution.shared[number].bundle] += 1
        self._free: dict[int, list[int]] = {}  # by bin. Those that are free from the start come first.
        self._is_free: list[bool] = self.problem.bins.free.tolist()  # by node id, at the start
        self._shared: dict[int, tuple[int, list[int]]] = {}  # by the solution's number: the node and its idle GPUs
        self._added: dict[int, Any] = defaultdict(int)  # by node: the amounts that pods have brought there
        self._arrived_in = {*solution.bin_of.values(), *(solution.shared[one].bin for one in solution.node_of.values())}
        self._reused: set[int] = set()  # racks in which a piece takes nodes that another has left

    def _leavers(self, job: int) -> list[Piece]:
        return [piece for piece in self.pieces.of_job[job] if piece.number in self.solution.gone]

    def _free_in(self, number: int) -> list[int]:
        if number not in self._free:
            self._free[number] = [node for node in self.problem.bins.nodes_of(number) if self._is_free[node]]
        return self._free[number]

    def _take(self, number: int, count: int) -> list[int]:
        free = self._free_in(number)
        taken, free[:] = free[:count], free[count:]
        if taken and not self._is_free[taken[-1]]:
            self._reused.add(self.problem.bins.all[number].rack)
        return sorted(taken, key=self.topology.place_of.item)

    def carry_out(self, unit: list[int]) -> Iterator[tuple[int, Allocation | None]]:
        """Each job, with what it holds afterwards. All leave before any arrives, and one that stays in its rack
        keeps the nodes that it can."""
        solution, bundles, bins = self.solution, self.problem.bundles, self.problem.bins
        leavers = [piece for job in unit for piece in self._leavers(job)]
        for piece in leavers:
            self._staying[bundle := bundles.of_piece[piece.number]] -= 1
            if not self._staying[bundle] and (one := solution.used_bin.get(piece.rack)) in self._arrived_in:
                assert one is not None
                self._free_in(one).extend(node for node in bins.nodes_of(one) if bundles.freed_by.item(node) == bundle)
        kept: dict[int, set[int]] = defaultdict(set)  # by piece
        for piece in leavers:
            if (one := solution.bin_of.get(piece.number)) is not None and bins.all[one].rack == piece.rack:
                free = self._free_in(one)
                kept[piece.number] = set(nodes_with_gpus(self.pieces.part_of(piece)).tolist()).intersection(free)
                free[:] = [node for node in free if node not in kept[piece.number]]
        for job in unit:
            if self.pieces.fates[job] is Fate.IS_EVICTED:
                yield job, None
            else:
                yield job, self._shrunk(job) if solution.dropped_of_job[job] else self._moved(job, kept)

    def _shrunk(self, job: int) -> Allocation:
        record = self.pieces.records[job]
        assert record.held
        keep, slice_of = np.ones(len(record.held.sizes), np.bool_), record.held.slice_of()
        for piece in self._leavers(job):
            keep[slice_of[piece.ranks]] = False
        after = record.held.only_slices(keep)
        return in_role_order(record.spec.roles, after) if record.spec.roles else after

    def _moved(self, job: int, kept: dict[int, set[int]]) -> Allocation:
        solution, record = self.solution, self.pieces.records[job]
        held = record.held
        assert held
        after = replace(held, nodes=held.nodes.copy(), gpus=None if held.gpus is None else held.gpus.copy())
        for piece in self._leavers(job):
            if held.gpus is None and not kept.get(piece.number):
                after.nodes[piece.ranks] = self._take(solution.bin_of[piece.number], len(held.nodes[piece.ranks]))
                continue
            ranks = np.arange(len(held.nodes))[piece.ranks]
            by_node = [ranks[some] for some in ranks_by(held.nodes[ranks])]
            with_gpus = set(nodes_with_gpus(held.only(ranks)).tolist())
            moving = [some for some in by_node if held.nodes[some[0]] in with_gpus - kept.get(piece.number, set())]
            for some, (node, gpus) in zip(moving, self._places(piece, len(moving)), strict=True):
                self._put(record, after, some, node, gpus)
            self._move_pods_without_gpus(
                record, after, piece, [some for some in by_node if held.nodes[some[0]] not in with_gpus]
            )
        return after

    def _places(self, piece: Piece, count: int) -> list[tuple[int, list[int]]]:
        """Nodes for it, each with the GPUs that are idle there."""
        solution, gpus = self.solution, self.topology.gpus
        if not piece.shares:
            return [
                (node, list(range(gpus[node])))
                for node in (self._take(solution.bin_of[piece.number], count) if count else ())
            ]
        if (number := solution.node_of[piece.number]) not in self._shared:
            shared = solution.shared[number]
            if shared.node >= 0:
                self._shared[number] = shared.node, idle_gpu_indices(self.state.fleet, np.array([shared.node]))[0]
            else:
                (node,) = self._take(shared.bin, 1)
                self._shared[number] = node, list(range(gpus[node]))
        return [self._shared[number]]

    def _put(self, record: Record, after: Allocation, ranks: Int64s, node: int, idle_gpus: list[int]) -> None:
        after.nodes[ranks] = node
        if after.gpus is not None:
            rows = after.gpus[ranks]
            count = np.count_nonzero(rows != NO_GPU)
            rows[rows != NO_GPU], idle_gpus[:] = idle_gpus[:count], idle_gpus[count:]
            after.gpus[ranks] = rows
        if record.spec.takes_resources:
            self._added[node] = self._added[node] + amounts_by_rank(self.state, record.spec, after.only(ranks)).sum(
                axis=0
            )

    def _move_pods_without_gpus(self, record: Record, after: Allocation, piece: Piece, by_node: list[Int64s]) -> None:
        """The model keeps no room for these. They go to the piece's rack, or anywhere in its reach if it has none.

        A node with no GPUs is best, and then one of the job's own. If there is none they stay, and the step is refused.
        """
        solution, state, topology, spec = self.solution, self.state, self.topology, record.spec
        one = solution.bin_of.get(piece.number)
        racks = (
            self.pieces.reaches[solution.reach_of(piece)].racks if one is None else [self.problem.bins.all[one].rack]
        )
        for ranks in by_node:
            old, nodes = after.nodes.item(ranks[0]), topology.nodes_in(np.array(racks))
            needs = needs_of_pods(state, spec, after.only(ranks), closure_in_a_move(state, spec, record.started_at))
            allowed = selected_by(state, needs.pod._replace(exclude=excluded_names(spec))).allowed
            will_do = (
                (state.health[nodes] == 0)
                & ~state.calendar.is_booked[nodes]
                & (allowed[nodes] if len(allowed) else True)
            )
            if one is None:
                is_shut = (state.fleet.racks["exclusive_nodes"] > 0)[topology.rack_of[nodes]]
                will_do &= ~is_shut & (
                    topology.rack_of[nodes] != piece.rack
                    if solution.used_bin.get(piece.rack, piece.rack) != piece.rack
                    else nodes != old
                )
            elif old in nodes[will_do]:
                continue
            is_own = np.isin(nodes, after.nodes)
            order = np.lexsort((self.problem.bins.offered[nodes], ~is_own, topology.gpus[nodes] > 0))
            for index in order[will_do[order]].tolist():
                node = nodes.item(index)
                idle = (
                    self.problem.bins.idle_amounts
                    if node in self._added and topology.gpus[node] and is_own[index]
                    else state.fleet.amounts[IDLE]
                )[:, node]
                if (idle - self._added.get(node, 0) >= needs.amounts).all():
                    self._put(record, after, ranks, node, [])
                    racks = [topology.rack_of.item(node)]
                    break

    def step(self, job: int, after: Allocation | None, exchange: int) -> Step:
        state, topology, record = self.state, self.topology, self.pieces.records[job]
        assert record.held
        cost = move_cost(state, record)
        if after and len(after.nodes) < len(record.held.nodes):
            cost = shrink_cost(state, record, record.held.gpu_count(topology) - after.gpu_count(topology))
        cleared = {piece.rack for piece in self._leavers(job) if piece.rack in self.solution.used_bin}
        return Step(
            job=record.id,
            cost=cost,
            before=hostlists(topology, record.held),
            slices=hostlists(topology, after) if after else [],
            gpu_indices=(after and after.gpu_lists()) or (),
            clears=[topology.racks[rack].path for rack in sorted(cleared)],
            exchange=exchange,
        )

    def chained_racks(self) -> set[int]:
        """Those whose nodes are used again, and those to which their jobs go."""
        solution, bins = self.solution, self.problem.bins.all
        onward = (one for piece, one in solution.bin_of.items() if solution.gone[piece].rack in self._reused)
        return self._reused | {bins[one].rack for one in onward}
