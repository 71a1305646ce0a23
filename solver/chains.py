"""For a small cluster, a model that names every destination, and lets a step use nodes that earlier steps free."""

from ortools.sat.python import cp_model

from rackfit.cluster.capacity import suited_by_id
from rackfit.heuristics.defrag.board import Move, Outcome
from rackfit.heuristics.defrag.options import Options
from rackfit.solver.effort import Effort
from rackfit.solver.result import Result

_MAX_RACKS, _MAX_PIECES = 16, 48
_COST_SCALE = 1000


def suits(options: Options) -> bool:
    """It is small, and room is a plain count: no shared nodes, borrowers, exclusive or ending jobs, or mixed racks."""
    scene, spec = options.scene, options.goal.spec
    if scene.racks > _MAX_RACKS or not 0 < len(scene.pieces) <= _MAX_PIECES or any(options.alone):
        return False
    healthy = (scene.state.health == 0) & scene.whole
    sorts = [options.good, *(suited_by_id(scene.state, reach.pod) for reach in scene.reaches)]
    return (
        not (spec and spec.borrow)
        and all(piece.reach >= 0 and healthy[scene.nodes_of(piece)].all() for piece in scene.pieces)
        and not any(record.spec.gpus_per_node or record.spec.borrow for record in scene.records)
        and not any((scene.by_rack(healthy & sort) * scene.by_rack(healthy & ~sort)).any() for sort in sorts)
    )


class ChainModel:
    def __init__(self, options: Options) -> None:
        self.scene, self.goal, self.options = options.scene, options.goal, options
        scene, self.model = self.scene, cp_model.CpModel()
        self.jobs, self.racks = range(len(scene.records)), range(scene.racks)
        self.room = [
            min(free, allowed)
            for free, allowed in zip(scene.by_rack(scene.free).tolist(), scene.allowed.tolist(), strict=True)
        ]
        self.moved = [self.model.new_bool_var(f"moved {job}") for job in self.jobs]
        self.turn = [self.model.new_int_var(1, len(self.jobs), f"turn {job}") for job in self.jobs]
        self.sits = [{rack: self.model.new_bool_var("") for rack in self._racks_for(p.number)} for p in scene.pieces]
        self._a_piece_sits_in_one_rack()
        self._jobs_move_one_at_a_time()
        self._a_rack_is_never_over_full()
        self._slices_stay_spread()
        self._slots_fit_in_the_room_left()
        self._most_slots_for_least_cost()

    def _racks_for(self, number: int) -> list[int]:
        scene, piece = self.scene, self.scene.pieces[number]
        pod, _, home = scene.reaches[piece.reach]
        suited = scene.by_rack(suited_by_id(scene.state, pod) & (scene.state.health == 0) & scene.whole)
        shut = scene.shut.get(piece.job, ())
        others = (r for r in home if suited[r] >= piece.nodes and self.room[r] >= 0 and r not in shut)
        return sorted({piece.rack, *others})

    def _a_piece_sits_in_one_rack(self) -> None:
        for piece, sits in zip(self.scene.pieces, self.sits, strict=True):
            self.model.add_exactly_one(sits.values())
            self.model.add_bool_or([sits[piece.rack], self.moved[piece.job]])

    def _jobs_move_one_at_a_time(self) -> None:
        self.model.add_all_different(self.turn)

    def _a_rack_is_never_over_full(self) -> None:
        """A piece that leaves is there until its job's turn, and one that arrives from then on."""
        end = len(self.jobs) + 1
        for rack in (rack for rack in self.racks if self.room[rack] >= 0):
            stays, demands = [], []
            for piece, sits in zip(self.scene.pieces, self.sits, strict=True):
                turn = self.turn[piece.job]
                if rack in sits:
                    stays.append(self.model.new_optional_interval_var(turn, end - turn, end, sits[rack], ""))
                    demands.append(piece.nodes)
                if rack == piece.rack:
                    stays.append(self.model.new_interval_var(0, turn, turn, ""))
                    demands.append(piece.nodes)
            self.model.add_cumulative(stays, demands, self._emptied(rack))

    def _emptied(self, rack: int) -> int:
        return int(self.room[rack]) + sum(piece.nodes for piece in self.scene.pieces_in[rack])

    def _slices_stay_spread(self) -> None:
        for job, now in self.scene.slices_in.items():
            own = [piece for piece in self.scene.pieces if piece.job == job]
            for rack in self.racks:
                there = [
                    piece.slices * self.sits[piece.number][rack] for piece in own if rack in self.sits[piece.number]
                ]
                limit = self.scene.records[job].spec.max_slices_per_rack
                arrivals = [self.sits[p.number][rack] for p in own if rack in self.sits[p.number] and p.rack != rack]
                for arrives in arrivals if now[rack] > limit else ():
                    self.model.add(sum(there) <= limit).only_enforce_if(arrives)
                self.model.add(sum(there) <= max(limit, now[rack]))

    def _slots_fit_in_the_room_left(self) -> None:
        goal, model, usable = self.goal, self.model, self.scene.by_rack(self.options.good)
        limit = (goal.spec and goal.spec.max_slices_per_rack) or goal.full
        self.slots, self.odd = {}, {}
        for rack in (rack for rack in range(*(goal.racks or (0, self.scene.racks))) if usable[rack]):
            self.slots[rack] = slots = model.new_int_var(0, goal.slots, "")
            self.odd[rack] = odd = model.new_int_var(0, goal.rest > 0, "")
            there = sum(
                p.nodes * sits[rack] for p, sits in zip(self.scene.pieces, self.sits, strict=True) if rack in sits
            )
            left = self._emptied(rack) - there - slots * goal.size - odd * goal.rest
            if self.room[rack] >= 0:
                model.add(left >= 0)
            else:  # it is over its policy, and may stay so unless it is to give slots
                gives = model.new_bool_var("")
                model.add(left >= 0).only_enforce_if(gives)
                model.add(slots + odd == 0).only_enforce_if(~gives)
            model.add(slots + odd <= limit)
        model.add(sum(self.slots.values()) <= goal.slots)
        model.add(sum(self.odd.values()) <= 1)

    def _most_slots_for_least_cost(self) -> None:
        costs = [round(cost * _COST_SCALE) for cost in self.scene.cost]
        cost = cp_model.LinearExpr.weighted_sum(self.moved, costs)
        if self.goal.budget * _COST_SCALE < sum(costs):
            self.model.add(cost <= round(self.goal.budget * _COST_SCALE) + len(costs))
        self.slot_worth = sum(costs) + 1
        self.model.minimize(cost - self.slot_worth * (sum(self.slots.values()) + sum(self.odd.values())))

    def solve(self, known: Result, effort: Effort) -> Result:
        """`known`, unless this finds better. If it proves its answer the best, the bound allows chains."""
        solver, solved, optimal = effort.solve(self.model, work=5)
        if not solved:
            return known
        pieces = sorted(self.scene.pieces, key=lambda piece: solver.value(self.turn[piece.job]))
        sitting = ((p, rack) for p in pieces for rack, sits in self.sits[p.number].items() if solver.value(sits))
        moves = [Move(piece, rack) for piece, rack in sitting if rack != piece.rack]
        gives = {rack: solver.value(self.slots[rack] + self.odd[rack]) for rack in self.slots}
        cost = sum(self.scene.cost[job] for job in {move.piece.job for move in moves})
        outcome = Outcome(sum(gives.values()), cost, moves, [], [rack for rack in gives if gives[rack]], True)
        if outcome.merit <= known.outcome.merit:
            proved = optimal and outcome.merit == known.outcome.merit
            return Result(known.outcome, cost, True) if proved else known
        bound = (solver.best_objective_bound + self.slot_worth * outcome.progress) / _COST_SCALE
        return Result(outcome, min(max(bound, 0), cost), True)
