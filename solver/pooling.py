"""The spare-pooling plan: which racks hold standbys, how many spares each rack keeps, and which moves free them."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rackfit.cluster import Cluster, checks
from rackfit.cluster.allocation import LOST
from rackfit.cluster.arrays import Bools
from rackfit.cluster.capacity import of_type
from rackfit.cluster.files import gc_paused
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.plan import Plan, Reserve
from rackfit.cluster.racks import Path
from rackfit.cluster.standbys import lost_chance
from rackfit.cluster.state import State
from rackfit.heuristics.defrag.goal import Goal, Rules
from rackfit.heuristics.defrag.greedy import Greedy, greedy
from rackfit.heuristics.defrag.options import costs_of
from rackfit.heuristics.defrag.ordering import in_order
from rackfit.heuristics.defrag.problem import Problem
from rackfit.heuristics.defrag.solution import Solution
from rackfit.solver.auto.plan import plan_auto
from rackfit.solver.draft import Draft
from rackfit.solver.effort import Effort, effort_within
from rackfit.solver.goals import slot_want
from rackfit.solver.slices import slices_of

if TYPE_CHECKING:
    from rackfit.solver.pool_model import Choice

HOLD_S = 86_400  # a node that is held back costs this much of its time, against the moves' one-off cost
_MOST_SPARES = 4
_ROUNDS = 4
_ONLY_MOVES = Rules(evicts=False, waits=False)
_ASSUMES = "only jobs of one piece move, each to clear one rack"


def plan_spares(
    cluster: Cluster,
    *,
    target: float | None = None,
    down_fraction: float | None = None,
    time_limit_s: float | None = None,
    work_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[Plan], object] | None = None,
) -> Plan:
    """Reserves that keep the running jobs of whole slices whole with the `target` chance, at least cost.

    By default the target is the policy's, and `down_fraction` the policy's or the share of nodes that are down now,
    whichever is more. The other arguments are as for `defrag`. Applying the plan replaces the cluster's pools.
    Under the policy `auto`, if neither is given, the reserves are those that are expected to pay.
    """
    policy, effort = cluster.settings.spares, effort_within(time_limit_s, work_limit, seed)
    if policy.auto and target is None and down_fraction is None:
        return plan_auto(cluster, effort)
    target = checks.fraction("target", policy.target if target is None else target)
    if down_fraction is None:
        topology = cluster.topology
        down_now = np.count_nonzero(cluster.health[topology.gpus > 0] & DOWN) / max(topology.hardware.total(), 1)
        down_fraction = max(policy.down_fraction, float(down_now))
    checks.fraction("down_fraction", down_fraction, closed=True)
    with gc_paused():
        draft = Draft(cluster, cluster.settings.slice)
        state = draft.state()
        running = (record for record in state.jobs.values() if not record.spec.borrow)
        guarded = {r.id for r in running if r.held and (r.spec.roles or max(r.held.sizes) >= draft.size)}
        wants = [slot_want(state, draft.size, state.topology.size, one) for one in state.topology.gpu_types]
        problem = Problem(state, Goal(wants=wants), dataclasses.replace(_ONLY_MOVES, keep=guarded))
        types = [_OneType(problem, want, guarded, target, down_fraction) for want in range(len(wants))]
        quick = _plan(draft, problem, types, Effort(0), None)
        if progress:
            progress(quick)
        best = quick if effort.spent else _plan(draft, problem, types, effort, quick.greedy_cost)
    if (best.reached, -best.cost - best.held_cost) >= (quick.reached, -quick.cost - quick.held_cost):
        return best
    return dataclasses.replace(
        quick, bound=best.bound and min(best.bound, quick.cost + quick.held_cost), assumes=best.assumes
    )


def _plan(draft: Draft, problem: Problem, types: list["_OneType"], effort: Effort, greedy_cost: float | None) -> Plan:
    mover = Greedy(Solution(problem))
    for one in types:  # no piece may go where it would spoil a free slot
        mover.grant_free_slots(one.want)
    parts = [one.solve(mover, effort.share(1 / (len(types) - i))) for i, one in enumerate(types)]
    plan = draft.plus(in_order(mover.solution)).plan(problem.state)
    reserves, held_cost = (
        [reserve for part in parts for reserve in part.reserves],
        sum(part.held_cost for part in parts),
    )
    bounds, short = [part.bound for part in parts], sorted({path for part in parts for path in part.short})
    named = ", ".join("/".join(path) or "the cluster as a whole" for path in short[:5])
    return dataclasses.replace(
        plan,
        reserves=reserves,
        held_cost=held_cost,
        greedy_cost=plan.cost + held_cost if greedy_cost is None else greedy_cost,
        bound=None if None in bounds else min(sum(filter(None, bounds)), plan.cost + held_cost),
        assumes=_ASSUMES * (None not in bounds),
        reached=not short,
        reason=f"Too few nodes can be freed to meet the target in {named}{' and more' * (len(short) > 5)}."
        * bool(short),
        keeps=sorted({*plan.keeps, *(reserve.path for reserve in reserves if reserve.nodes >= draft.size)}),
    )


class _Part(NamedTuple):
    reserves: list[Reserve]
    held_cost: float
    bound: float | None
    short: list[Path]


class _Source(NamedTuple):
    """Where a standby could be."""

    cost: float
    rack: int
    option: int | None  # that clears it; None if it is free


class _OneType:
    """The racks of one GPU type: those whose slices are at risk, and those that could hold standbys."""

    def __init__(self, problem: Problem, want: int, guarded: set[str], target: float, down_fraction: float) -> None:
        from rackfit.solver.pool_model import RISK_SCALE, Exposure

        state, topology, pieces = problem.state, problem.state.topology, problem.pieces
        self.topology, self.want, self.target, self.size = topology, want, target, state.settings.slice
        self.gpu_type = topology.gpu_types[want]
        suits, by_rack = of_type(state, self.gpu_type), topology.count_by_rack
        self.node_cost = float(round(topology.gpus[suits].sum() / max(suits.sum(), 1) * HOLD_S))
        demands, slice_nodes = self._slices(state, guarded, suits)
        well = suits & (state.health == 0)
        unclaimed = by_rack(well & (state.column("guaranteed_claims") == 0)) * (
            state.fleet.racks["exclusive_nodes"] == 0
        )
        # Neighbours that can be moved stand in as well as spares do. So will nodes that are down, once they return.
        free = by_rack(suits & (state.column("guaranteed_claims") == 0)).tolist()
        movable = Counter[int]()
        for piece in (piece for piece in pieces.all if not pieces.records[piece.job].spec.borrow):
            movable[piece.rack] += 1 if piece.shares else piece.size
        self.racks: dict[Exposure, list[int]] = defaultdict(list)
        risks: dict[tuple[int, int, int], tuple[int, ...]] = {}
        for rack, nodes in slice_nodes.items():
            spare = free[rack] - unclaimed[rack] // self.size * self.size
            key = (
                nodes,
                min(movable[rack], int(topology.width[rack]) - nodes - spare),
                min(spare, _MOST_SPARES, self.size - 1),
            )
            if key not in risks:
                lost = lost_chance(down_fraction, nodes + max(key[1], 0) + np.arange(key[2] + 1), nodes)
                risks[key] = tuple(np.ceil(-np.log1p(-np.minimum(lost, 1 - 1e-9)) * RISK_SCALE).astype(int).tolist())
            self.racks[Exposure(tuple(sorted(demands[rack])), risks[key])].append(rack)
        self.pools = {path for paths in demands.values() for path in paths}
        self.sources: list[_Source] = [
            _Source(0.0, rack, None)
            for rack in (unclaimed // self.size).nonzero()[0].tolist()[::-1]
            for _ in range(unclaimed[rack] // self.size)
        ]
        may_be_cleared = unclaimed < self.size
        may_be_cleared[list(slice_nodes)] = False
        self.sources += _cheapest_clearings(problem, want, may_be_cleared)

    def _slices(self, state: State, guarded: set[str], suits: np.ndarray) -> tuple[dict[int, set[Path]], Counter[int]]:
        """By rack: the domains that its whole slices rely on, and their nodes."""
        topology, demands, nodes = state.topology, defaultdict[int, set[Path]](set), Counter[int]()
        for record in (record for record in state.jobs.values() if record.id in guarded):
            for node, size, home in slices_of(topology, record):
                if size >= self.size and node != LOST and suits[node]:
                    rack = topology.rack_of.item(node)
                    demands[rack] |= {(), topology.racks[rack].path[: home + 1]}
                    nodes[rack] += size
        return demands, nodes

    def _pool_of(self, rack: int) -> Path:
        path = self.topology.racks[rack].path
        return next((path[:depth] for depth in range(len(path), 0, -1) if path[:depth] in self.pools), ())

    def solve(self, mover: Greedy, effort: Effort) -> _Part:
        """A rack whose jobs find no room is struck off, and the choice made again; the bound is that of the first."""
        from rackfit.solver import pool_model

        sources: dict[Path, list[_Source]] = defaultdict(list)
        for source in self.sources:
            sources[self._pool_of(source.rack)].append(source)
        exposures, bound = Counter({exposure: len(racks) for exposure, racks in self.racks.items()}), None
        for attempt in range(_ROUNDS + 1):
            supply = {pool: [cost for cost, _, _ in found] for pool, found in sources.items()}
            needs = pool_model.Needs(exposures, supply, self.node_cost, self.size, self.target)
            choice, least = pool_model.greedy_choice(needs), None
            if not effort.spent:
                choice, least = pool_model.PoolModel(needs, choice).solve(effort.share(0.6))
            bound = bound if attempt else least
            mark, struck = mover.solution.mark(), False
            for pool, found in sources.items():
                taken = 0
                while taken < min(choice.standbys[pool], len(found)):
                    if (option := found[taken].option) is None or mover.grant_by(option, self.want):
                        taken += 1
                    else:
                        del found[taken]
                        struck = True
                choice.standbys[pool] = taken
            if not struck or attempt == _ROUNDS:
                break
            mover.solution.undo(mark)
        reserves = self._reserves(choice, {pool: [rack for _, rack, _ in found] for pool, found in sources.items()})
        held_cost = self.node_cost * sum(reserve.nodes for reserve in reserves)
        return _Part(reserves, held_cost, bound, list(pool_model.excess(needs, choice)))

    def _reserves(self, choice: "Choice", sources: dict[Path, list[int]]) -> list[Reserve]:
        racks = self.topology.racks
        held = [(rack, self.size, pool) for pool, count in choice.standbys.items() for rack in sources[pool][:count]]
        for exposure, alike in self.racks.items():
            kept = [n for n in reversed(range(len(exposure.risks))) for _ in range(choice.spares[exposure, n])]
            held += [(rack, nodes, racks[rack].path) for rack, nodes in zip(alike, kept, strict=True) if nodes]
        return [
            Reserve(path=racks[r].path, nodes=nodes, gpu_type=self.gpu_type, pool=pool)
            for r, nodes, pool in sorted(held)
        ]


def _cheapest_clearings(problem: Problem, want: int, racks: Bools) -> list[_Source]:
    """For each of the racks, the cheapest option that makes one slot and moves no gang. The cheapest come first."""
    pieces, bundles, options = problem.pieces, problem.bundles, problem.options
    (way,) = problem.goal.wants[want].ways
    reach, size = pieces.reach(way.parts[0].needs, way.racks), way.parts[0].size
    has_gang = np.array([any(len(pieces.of_job[p.job]) > 1 for p in one) for one in bundles.pieces], np.int64)
    serves = np.array([reach in one.serves for one in problem.bins.all], np.bool_)
    found = (
        serves[options.bin] & racks[options.rack] & (options.room // size == 1) & (options.most_of(has_gang) == 0)
    ).nonzero()[0]
    costs = (options.leaves @ costs_of(pieces, bundles))[found].round()
    cheapest: dict[int, _Source] = {}
    for source in sorted(map(_Source, costs.tolist(), options.rack[found].tolist(), found.tolist())):
        cheapest.setdefault(source.rack, source)
    return list(cheapest.values())


def plan_refill(cluster: Cluster) -> Plan:
    """The cheapest moves found that free a slot for each standby which the pools lack."""
    draft = Draft(cluster, cluster.settings.slice)
    state = draft.state()
    wants = [
        slot_want(state, pool.nodes, count, pool.gpu_type, state.topology.racks_under(pool.path))
        for pool, count in sorted(state.standbys.lacking.items())
        if count > 0 and not pool.is_of_spares(state.topology, draft.size)
    ]
    return draft.plus(in_order(greedy(Problem(state, Goal(wants=wants), _ONLY_MOVES)))).plan(state)
