"""The remedy for one damaged slice: that which loses least, and on a tie the first in the order of Action.

If there is none inside the gang's `within`, the last resort is to move all of it to another domain.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation, cut
from rackfit.cluster.arrays import Bools, Int64s
from rackfit.cluster.closures import Closure, closures_in_turn, latest_to_go, leeway_in_repair
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.kernel.capacity import PREEMPTING, Outlook, Request
from rackfit.cluster.kernel.tables import DOWN
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.demand import BookedDemand, Demand, SliceDemand
from rackfit.heuristics.extend import any_node, place_near, requests_beside, shape_beside, stand_ins_for
from rackfit.heuristics.fit import shape_of
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.policy import Policy
from rackfit.heuristics.rights import companion_of, preempt, rights_while_running
from rackfit.heuristics.victims import Preemption

Action = Literal["swap", "reclaim", "move", "preempt", "shrink", "degraded"]

# The order among remedies that lose the same.
_IN_PLACE, _ELSEWHERE, _PREEMPT_IN_PLACE, _PREEMPT_ELSEWHERE, _SHRINK, _NOTHING = range(6)


class Remedy(NamedTuple):
    action: Action
    ranks: Int64s | None = None  # of the job: those that get other nodes
    nodes: Allocation | None = None
    preemption: Preemption | None = None


class _Option(NamedTuple):
    loss_gpu_s: float
    precedence: int
    remedy: Remedy


_NO_REMEDY = _Option(math.inf, _NOTHING, Remedy("degraded"))


def failed_ranks(state: State, record: Record) -> Bools:
    """Ranks whose node is down or lost, or is promised by a job that never left it."""
    held = record.held
    assert held
    if not state.topology.size:
        return np.ones(len(held.nodes), np.bool_)
    failed: Bools = state.health[held.nodes] & DOWN != 0
    if record.awaiting:
        failed |= state.blockers(record.id, record.spec, held).never_coming
    return failed | (held.nodes == LOST) if held.has_lost else failed


def rights_in_repair(state: State, record: Record) -> Outlook:
    remedies, spec = state.settings.remedies, record.spec
    reclaims = "reclaim" in remedies and not spec.borrow
    if "preempt" in remedies:
        return rights_while_running(state, record)._replace(repairing=reclaims)
    return Outlook(PREEMPTING, state.now, repairing=reclaims, companion=companion_of(state, spec))


def loss_of_shrinking(state: State, record: Record, dropped_gpus: float) -> float:
    return dropped_gpus * state.settings.timing.regrow_s + state.held_gpus(record) * record.spec.restart_s


def may_change_home(record: Record) -> bool:
    """Whether it could move whole. Its ranks keep their slices, so those must be ones that a placement can give."""
    held = record.held
    assert held
    spec, size = record.spec, held.sizes[0]
    has_several_slices = max(len(held.nodes), spec.nodes) > size  # or had, before it shrank
    may_move = spec.within >= 0 and not spec.roles and record.started_at is not None and has_several_slices
    return may_move and held.sizes == cut(len(held.nodes), size)


def another_home(state: State, policy: Policy, record: Record) -> Remedy | None:
    """New nodes for every rank: free ones, or else with standbys, or else by making others leave."""
    held, allowed = record.held, state.settings.remedies
    assert held
    if not may_change_home(record) or not ("move" in allowed or "preempt" in allowed):
        return None
    (slices, remainder), ranks = divmod(len(held.nodes), held.sizes[0]), np.arange(len(held.nodes))
    shape = shape_of(state, record.spec, len(ranks))._replace(slices=slices, size=held.sizes[0], remainder=remainder)
    closures = closures_in_turn(state, record.spec, leeway_in_repair(state, record))

    def demand(closure: Closure, holds: int = 0) -> SliceDemand:
        requests = requests_beside(state, record, any_node(held), closure=closure)
        return SliceDemand(state, policy, [request._replace(holds=holds) for request in requests], shape)

    for holds in (0 if record.spec.borrow else FOR_STANDBY, 0) if "move" in allowed else ():
        if nodes := BookedDemand(closures, partial(demand, holds=holds), is_choosy=True).on_free_room():
            return Remedy("move", ranks, nodes)
    found = preempt(state, BookedDemand(closures, demand), rights_in_repair(state, record), state.held_gpus(record))
    if not isinstance(found, Preemption):
        return None
    action: Action = "move" if all(victim.spec.borrow for victim in found.victims) else "preempt"
    return Remedy(action, ranks, found.allocation, found) if action in allowed else None


class Mender:
    """Finds remedies for one job's slices. The caller applies each, to the state and to `held`, before the next."""

    def __init__(self, state: State, policy: Policy, record: Record, held: Allocation) -> None:
        self._state, self._policy, self._record, self._held = state, policy, record, held
        self._no_slot_of: set[int] = set()  # sizes for which a search of the whole home has just failed
        self.droppable_nodes = len(held.nodes) - record.spec.min_nodes
        self._closures = closures_in_turn(state, record.spec, leeway_in_repair(state, record))
        self._anchor, self._known = LOST, dict[Closure, list[Request]]()

    def _ordinary(self, closure: Closure) -> list[Request]:
        if closure not in self._known:
            self._known[closure] = requests_beside(self._state, self._record, self._anchor, closure=closure)
        return self._known[closure]

    def _with_standbys(self, closure: Closure) -> list[Request]:
        return [request._replace(holds=0) for request in self._ordinary(closure)]

    def _with_spares(self, closure: Closure) -> list[Request]:
        return [request._replace(spares=0, holds=0) for request in self._ordinary(closure)]

    def _demand(self, requests: Callable[[Closure], list[Request]], shape: Shape) -> Demand:
        return BookedDemand(
            self._closures, lambda closure: SliceDemand(self._state, self._policy, requests(closure), shape)
        )

    def remedy(self, span: slice, failed: Bools, try_in_place: bool) -> Remedy:
        """For the slice with these ranks. `failed` is indexed by its own ranks."""
        state, place, spec = self._state, self._policy.place, self._record.spec
        if self._anchor == LOST:
            self._anchor, self._known = any_node(self._held), {}
        own = [node for node in self._held.nodes[span].tolist() if node != LOST]
        ranks, size, allowed = failed.nonzero()[0] + span.start, span.stop - span.start, state.settings.remedies
        stand_ins = stand_ins_for(state, spec, own[0], len(ranks)) if own and try_in_place else None
        slot: Shape | None = None

        def on_free_room(closure: Closure) -> Remedy | None:
            nonlocal slot
            if stand_ins and "swap" in allowed and (nodes := place(state, self._with_spares(closure), stand_ins)):
                return Remedy("swap", ranks, nodes)
            if size in self._no_slot_of:
                return None
            slot = slot or shape_beside(state, spec, self._held, 1, size, but=span)
            for requests in (self._ordinary, self._with_standbys)[: 2 if state.standbys.held else 1]:
                if "move" in allowed and (
                    nodes := place_near(state, place, requests(closure), slot, own[-1] if own else LOST)
                ):
                    self._no_slot_of.clear()
                    return Remedy("move", np.arange(span.start, span.stop), nodes)
            return None

        return latest_to_go(self._closures, on_free_room) or self._at_a_loss(span, ranks, stand_ins, slot)

    def _at_a_loss(self, span: slice, ranks: Int64s, stand_ins: Shape | None, slot: Shape | None) -> Remedy:
        """The failed `ranks` could be replaced by `stand_ins`, or the whole slice could go to a `slot`."""
        state, spec, allowed = self._state, self._record.spec, self._state.settings.remedies
        whole, size = np.arange(span.start, span.stop), span.stop - span.start
        options, rights, gpus = [_NO_REMEDY], rights_in_repair(state, self._record), state.held_gpus(self._record)
        if size <= self.droppable_nodes and "shrink" in allowed:
            loss = loss_of_shrinking(state, self._record, gpus * (size / len(self._held.nodes)))
            options.append(_Option(loss, _SHRINK, Remedy("shrink", whole)))
        if stand_ins and isinstance(
            found := preempt(state, self._demand(self._with_spares, stand_ins), rights, gpus), Preemption
        ):
            options.append(self._option(found, ranks, in_place=True))
        if slot and ("move" in allowed or "preempt" in allowed):
            ceiling = min(option.loss_gpu_s for option in options) + 1
            found = preempt(state, self._demand(self._with_standbys, slot), rights, gpus, ceiling)
            if isinstance(found, Preemption):
                options.append(self._option(found, whole, in_place=False))
            elif ceiling == math.inf and not slot.per_rack and spec.within < 0:
                self._no_slot_of.add(size)  # every slice of this size would search the same racks
        best = min(options, key=lambda option: option[:2]).remedy
        if best.preemption:
            self._no_slot_of.clear()
        return best

    def _option(self, found: Preemption, ranks: Int64s, *, in_place: bool) -> _Option:
        """Its loss is the victims' work, and the damaged gang's wait for the slowest who has to leave."""
        state, record = self._state, self._record
        victims = found.victims
        leavers = map(state.record, state.blockers(record.id, record.spec, found.allocation).numbers)
        wait_s = max((one.spec.grace_s for one in (*victims, *leavers)), default=0)
        action: Action
        if not all(victim.spec.borrow for victim in victims):
            action, precedence = "preempt", _PREEMPT_IN_PLACE if in_place else _PREEMPT_ELSEWHERE
        elif in_place:
            action, precedence = "reclaim" if victims else "swap", _IN_PLACE
        else:
            action, precedence = "move", _ELSEWHERE
        if action not in state.settings.remedies:
            return _NO_REMEDY
        loss = round(found.loss_gpu_s + state.held_gpus(record) * wait_s)
        return _Option(loss, precedence, Remedy(action, ranks, found.allocation, found))
