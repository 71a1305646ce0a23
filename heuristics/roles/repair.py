"""Remedies for a damaged job with roles, which replace as few ranks as they can.

Failed pods get other nodes inside their innermost slice's domain. Failing that the whole slice moves, then the slice
around it, and so on outwards: the role, its group, and last the job. Each is tried only if something inside it could
not be mended, and then what was planned for the rest of it is taken back.

An outermost slice is mended on free room if it can be. Otherwise others must make way or, if that loses more, an
elastic role drops the slice.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation, gpu_columns
from rackfit.cluster.arrays import Int64s, run_starts
from rackfit.cluster.capacity import AS_IT_IS
from rackfit.cluster.closures import Closure, closures_in_turn, latest_to_go, leeway_in_repair
from rackfit.cluster.kernel.capacity import CLEARED, Outlook
from rackfit.cluster.record import Record
from rackfit.cluster.roles import LayerSpec
from rackfit.cluster.state import State
from rackfit.cluster.transaction import Transaction
from rackfit.heuristics.extend import any_node
from rackfit.heuristics.kernel.prices import LOST_WORK
from rackfit.heuristics.repair import Action, failed_ranks, loss_of_shrinking, rights_in_repair
from rackfit.heuristics.rights import tiers_of
from rackfit.heuristics.roles.evicting import Victims, victims_of
from rackfit.heuristics.roles.parts import Roles, Scope, Tie, domain_around, home_of
from rackfit.heuristics.roles.search import Search, find
from rackfit.heuristics.roles.sketch import Pick, Sketch
from rackfit.heuristics.roles.victims import VictimSearch


class Step(NamedTuple):
    """What is to be done for some ranks of one role."""

    action: Action
    role: int
    ranks: Int64s  # of the job
    pick: Pick | None = None
    waits: bool = False  # its room is not free yet
    victims: Victims | None = None  # as they are once those of the earlier steps have been told


Telling = Callable[[Victims], list[Record]]  # gives the victims' records once they have notice


def remedies(state: State, record: Record, tell: Telling) -> list[tuple[Step, Allocation | None]]:
    """Each step, with the new pods for its ranks. The state is left as it is."""
    closures = closures_in_turn(state, record.spec, leeway_in_repair(state, record))
    tried = cache(partial(_remedies_under, state, record, tell))

    def on_free_room(closure: Closure) -> list[tuple[Step, Allocation | None]] | None:
        return tried(closure) if all(pods and not step.waits for step, pods in tried(closure)) else None

    return latest_to_go(closures, on_free_room) or tried(closures[-1])


def _remedies_under(
    state: State, record: Record, tell: Telling, closure: Closure
) -> list[tuple[Step, Allocation | None]]:
    with Sketch(state) as sketch:
        mender = _Mender(sketch, record, tell, closure)
        try:
            mender.mend_tie([mender.roles.tie])
            once_all_have_left = Outlook(CLEARED, state.now, everybody=True)
            pods = iter(sketch.with_gpus(sketch.picks, once_all_have_left, gpu_columns(record.spec.roles)))
            return [(step, next(pods) if step.pick else None) for step in mender.plan.steps]
        finally:
            mender.plan.rewind(0)


class _Plan:
    """A stack of steps. Later ones see the earlier ones' picks in the sketch, and their victims as leaving."""

    def __init__(self, sketch: Sketch, tell: Telling) -> None:
        self._sketch, self._tell = sketch, tell
        self.steps: list[Step] = []
        self._notices: list[Transaction] = []
        self.in_vain: dict[tuple[object, ...], int] = {}  # searches that failed, each with the height of the stack then

    def push(self, *steps: Step) -> None:
        for step in steps:
            self.steps.append(step)
            self._sketch.push(*filter(None, [step.pick]))
            if step.victims:
                self._notices.append(Transaction(self._sketch.state))
                self._notices[-1].put(self._tell(step.victims))
                self.in_vain.clear()

    def rewind(self, height: int) -> list[Step]:
        undone, self.steps[height:] = self.steps[height:], []
        for step in undone:
            if step.victims:
                self._notices.pop().undo()
        if undone:
            self._sketch.rewind(len(self._sketch.picks) - sum(step.pick is not None for step in undone))
            self.in_vain = {search: at for search, at in self.in_vain.items() if at <= height}
        return undone


class _Mender:
    """Each `mend` method adds steps to the plan, and says whether they mend all that it was given."""

    def __init__(self, sketch: Sketch, record: Record, tell: Telling, closure: Closure) -> None:
        state = self._state = sketch.state
        assert record.held
        self._sketch, self._record, self._held, self._allowed = sketch, record, record.held, state.settings.remedies
        self._failed, self._rights = failed_ranks(state, record), rights_in_repair(state, record)
        self.plan, self.roles = _Plan(sketch, tell), Roles(state, record.spec, 0, state.number_of[record.id], closure)
        self._with_standbys, self._with_spares = self.roles.varied(holds=0), self.roles.varied(holds=0, spares=0)

    def _ranks_of(self, role: int) -> Int64s:
        span = self._held.ranks_of_role(role)
        return np.arange(span.start, span.stop)

    def mend_tie(self, ties: Sequence[Tie]) -> bool:
        """The last of the ties, each of which is inside the one before."""
        *outer, tie = ties
        failed = np.concatenate([self._failed[self._held.ranks_of_role(role)] for role in tie.roles])
        if not failed.any():
            return True
        height, topology = len(self.plan.steps), self._state.topology
        if tie.inner:
            is_mended = all([self.mend_tie([*ties, inner]) for inner in tie.inner])  # noqa: C419, as each must be tried
        else:
            is_mended = self._mend_role(tie.roles[0], home_of(topology, self._held, ties))
        has_other_homes = tie.level > max((one.level for one in outer), default=-1) or failed.all()
        scope = home_of(topology, self._held, outer)
        if is_mended or not has_other_homes or not scope or self._record.started_at is None:
            return is_mended
        steps = self.plan.rewind(height)
        if self._move_whole(tie, scope, False) or self._with_victims(lambda: self._move_whole(tie, scope, True)):
            return True
        self.plan.push(*steps)
        return False

    def _move_whole(self, tie: Tie, scope: Scope, may_preempt: bool) -> bool:
        assert self._held.roles is not None
        pods, sketch, start = np.bincount(self._held.roles).tolist(), self._sketch, len(self._sketch.picks)
        if may_preempt:
            gang, rights = self._with_standbys.gang_of(tie, pods), self._rights
            is_placed = VictimSearch(sketch, gang, rights, LOST_WORK).place(gang, scope)
            is_placed = is_placed or find(sketch, gang, rights, scope)
        else:
            is_placed = any(find(sketch, roles.gang_of(tie, pods), AS_IT_IS, scope) for roles in self._for_moves())
        for pick in sorted(sketch.rewind(start), key=lambda pick: pick.part.role):
            self.plan.push(Step("move", pick.part.role, self._ranks_of(pick.part.role), pick, may_preempt))
        return is_placed

    def _for_moves(self) -> Sequence[Roles]:
        if "move" not in self._allowed:
            return ()
        return (self.roles, self._with_standbys) if self._state.standbys.held else (self.roles,)

    def _mend_role(self, index: int, scope: Scope | None) -> bool:
        """`scope` is None if the nodes that would tell it have all left the cluster."""
        role, ranks, is_mended = self._record.spec.roles[index], self._ranks_of(index), True
        like, to_spare = any_node(self._held.only(ranks)), len(ranks) - role.min_pods
        wide = [layer for layer in role.layers if layer.level <= self._state.topology.rack_level]

        def mend(some: Int64s, may_preempt: bool) -> bool:
            is_known = scope is not None and (like != LOST or not role.gpus)
            return bool(scope and is_known and self._mend_slice(_Damage(index, some, like, may_preempt), wide, scope))

        for together in self._damaged_slices(index, ranks):
            is_rigid = to_spare < role.step or "shrink" not in self._allowed
            if len(together) > role.step and (
                mend(together, False) or (is_rigid and self._with_victims(partial(mend, together, True)))
            ):
                continue
            for one in together.reshape(-1, role.step):
                may_drop = role.step <= to_spare and "shrink" in self._allowed
                ceiling = loss_of_shrinking(self._state, self._record, role.step * role.gpus) if may_drop else math.inf
                if not mend(one, False) and not self._with_victims(partial(mend, one, True), ceiling):
                    self.plan.push(
                        Step("shrink", index, one) if may_drop else Step("degraded", index, one[self._failed[one]])
                    )
                    to_spare, is_mended = to_spare - may_drop * role.step, is_mended and may_drop
        return is_mended

    def _damaged_slices(self, index: int, ranks: Int64s) -> Iterator[Int64s]:
        """The ranks of each outermost slice that has a failed pod. With no layers, those of a rack are one."""
        role = self._record.spec.roles[index]
        slices = ranks.reshape(-1, role.step)
        slices = slices[self._failed[slices].any(axis=1)]
        if role.layers:
            return iter(slices)
        nodes = self._held.nodes[slices[:, 0]]
        racks = np.where(nodes == LOST, LOST, self._state.topology.rack_of[nodes] if (nodes != LOST).any() else LOST)
        return iter(np.split(slices[:, 0], run_starts(racks)[1:]))

    def _mend_slice(self, damage: "_Damage", layers: Sequence[LayerSpec], scope: Scope) -> bool:
        """`layers` are those above nodes, from the slice's own inwards. With none, a pod may go anywhere."""
        topology, ranks, height = self._state.topology, damage.ranks, len(self.plan.steps)
        node, role = any_node(self._held.only(ranks)), self._record.spec.roles[damage.role]
        on_nodes = {level: size for level, size in role.layers if level > topology.rack_level}
        sharing = ranks.reshape(-1, max(on_nodes.values(), default=1))
        failed = damage._replace(ranks=sharing[self._failed[sharing].any(axis=1)].ravel())
        if node != LOST:
            own = domain_around(topology, node, layers[0].level if layers else topology.rack_level)
            own = own if len(own.racks) < len(scope.racks) else scope
            if len(layers) > 1:
                inner = (damage._replace(ranks=one) for one in ranks.reshape(-1, layers[1].size))
                if all(self._mend_slice(one, layers[1:], own) for one in inner if self._failed[one.ranks].any()):
                    return True
                self.plan.rewind(height)
            elif self._replace(failed, on_nodes, own, node, in_place=True):
                return True
        return self._replace(damage if layers else failed, dict(layers) | on_nodes, scope, node, in_place=False)

    def _replace(self, damage: "_Damage", layers: dict[int, int], scope: Scope, near: int, *, in_place: bool) -> bool:
        """In place, pods with GPUs may take spares and any held node."""
        index, ranks, like, may_preempt = damage
        rights = self._rights if may_preempt else None
        key = (index, len(ranks), len(layers), scope.racks.item(0), len(scope.racks), in_place, rights)
        if key in self.plan.in_vain:
            return False
        sketch, start = self._sketch, len(self._sketch.picks)
        widest = self._with_spares if in_place else self._with_standbys
        widest = widest if self._record.spec.roles[index].gpus else self.roles
        on_free_room = ([widest] if "swap" in self._allowed else []) if in_place else self._for_moves()
        parts = (roles.piece(index, len(ranks), layers, like) for roles in on_free_room)
        is_free = any(Search(sketch, AS_IT_IS, near).place(part, scope) for part in parts)
        if not is_free and may_preempt:
            part = widest.piece(index, len(ranks), layers, like)
            VictimSearch(sketch, part, self._rights, LOST_WORK).place(part, scope)
        if not (picks := sketch.rewind(start)):
            self.plan.in_vain[key] = len(self.plan.steps)
            return False
        self.plan.push(Step("swap" if in_place else "move", index, ranks, picks[0], waits=not is_free))
        return True

    def _with_victims(self, attempt: Callable[[], bool], ceiling: float = math.inf) -> bool:
        """Make an attempt that may preempt, and keep its steps if they are allowed and lose no more than `ceiling`."""
        for rights in tiers_of(self._state, rights_in_repair(self._state, self._record)):
            self._rights = rights
            if self._keeps(attempt, ceiling):
                return True
        return False

    def _keeps(self, attempt: Callable[[], bool], ceiling: float) -> bool:
        height = len(self.plan.steps)
        if not attempt():
            return False
        picks = [step.pick for step in self.plan.steps[height:] if step.pick and step.waits]
        if not picks:
            return True
        victims = victims_of(self._sketch, picks, self._with_standbys.request, self._rights, LOST_WORK)
        records = [*victims.evicts, *(record for record, _ in victims.shrinks)]
        wait_s = max((record.spec.grace_s for record in records), default=0)
        steps = [step._replace(action=_action(step, records)) for step in self.plan.rewind(height)]
        loss_gpu_s = round(victims.loss_gpu_s + self._state.held_gpus(self._record) * wait_s)
        if loss_gpu_s > ceiling or any(step.action not in self._allowed for step in steps):
            return False
        first = next(i for i, step in enumerate(steps) if step.waits)
        steps[first] = steps[first]._replace(victims=victims if records else None)
        self.plan.push(*steps)
        return True


class _Damage(NamedTuple):
    role: int
    ranks: Int64s  # of the job
    like: int  # a node that tells the role's GPU type
    may_preempt: bool


def _action(step: Step, victims: Sequence[Record]) -> Action:
    if not step.waits or not victims:
        return step.action
    if not all(victim.spec.borrow for victim in victims):
        return "preempt"
    return "reclaim" if step.action == "swap" else "move"
