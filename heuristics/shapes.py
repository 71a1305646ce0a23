"""Choosing the nodes for a reservation of a shape, and others in place of those that fail.

They are placed as a job of that shape would be, among the nodes that no other reservation has at the time. Free nodes
are best, then those whose jobs may be preempted. Only before the start will it take those of any job.
"""

import math

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.allocation import LOST, Allocation, cut
from rackfit.cluster.arrays import NO_NODES, Bools, Int64s
from rackfit.cluster.calendar import overlap
from rackfit.cluster.capacity import IF_EMPTY, IF_EMPTY_AND_HEALTHY, requests_for, suited
from rackfit.cluster.closures import ALL_OPEN
from rackfit.cluster.filters import NodeFilter, selected_by, without
from rackfit.cluster.kernel.capacity import PREEMPTING, Outlook, Request
from rackfit.cluster.limits import MAX_PRIORITY
from rackfit.cluster.reservations import Reservation, spec_of_shape
from rackfit.cluster.state import State
from rackfit.heuristics.extend import any_node, shape_beside, stand_ins_for
from rackfit.heuristics.fit import fits, shape_of
from rackfit.heuristics.kernel.prices import LOST_WORK, WAITING_TIME
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.place import place_best
from rackfit.heuristics.refusal import refusal
from rackfit.heuristics.victims import Preemption, cheapest_victims


class ShapeChooser:
    """It holds only until the state changes."""

    def __init__(self, state: State, reservation: Reservation) -> None:
        assert reservation.shape
        self._state, self._reservation = state, reservation
        self._spec = spec_of_shape(state.topology, state.settings, reservation.shape)
        self._has_begun = reservation.start <= state.now
        self._suiting = requests_for(state, self._spec, closure=ALL_OPEN)

    def _unbooked(self) -> NodeFilter:
        state, own = self._state, self._reservation
        others = (one for one in state.calendar.bookings if one.reservation.id != own.id)
        taken = np.concatenate([NO_NODES, *(one.nodes for one in others if overlap(own, one.reservation))])
        return without(state, taken, selected_by(state, self._spec))

    def _requests(self, nodes: NodeFilter, like: int = LOST) -> list[Request]:
        """On the GPU type of the node `like`, unless that is LOST."""
        requests = (one for one in self._suiting if like == LOST or one.gpu_type == self._state.topology.type_of[like])
        return [one._replace(allowed=nodes.allowed, allowed_in=nodes.allowed_in) for one in requests]

    def _choose(self, requests: list[Request], shape: Shape) -> Int64s | None:
        state = self._state
        if free := place_best(state, requests, shape):
            return free.nodes
        if not fits(state, requests, shape, IF_EMPTY):
            return None
        preemptible = Outlook(PREEMPTING, state.now, MAX_PRIORITY + 1.0)
        for rights in [preemptible] if self._has_begun else [preemptible, preemptible._replace(everybody=True)]:
            objective = LOST_WORK if self._has_begun else WAITING_TIME
            if isinstance(found := cheapest_victims(state, requests, shape, rights, objective, math.inf), Preemption):
                return found.allocation.nodes
        return None

    def whole(self) -> str:
        """A hostlist, slice by slice. Empty if there are none."""
        state = self._state
        nodes = self._choose(self._requests(self._unbooked()), shape_of(state, self._spec, self._spec.nodes))
        return "" if nodes is None else state.topology.hostlist(nodes)

    def why_none(self) -> str:
        state, shape = self._state, shape_of(self._state, self._spec, self._spec.nodes)
        if not fits(state, self._suiting, shape, IF_EMPTY_AND_HEALTHY):
            return f"its shape {refusal(state, self._spec).reason}"
        if not fits(state, self._suiting, shape, IF_EMPTY):
            return "too many nodes are down, drained or used outside rackfit for its shape to fit"
        if not fits(state, self._requests(self._unbooked()), shape, IF_EMPTY):
            return "its shape does not fit beside the other reservations that overlap it in time"
        return "its shape does not fit without evicting jobs that can't be preempted. Give it a later start."

    def mended(self) -> tuple[str, bool]:
        """Its hostlist with other nodes for as many of the failed ones as can have them, and whether all could."""
        state, topology = self._state, self._state.topology
        if not (names := hostlist.expand(self._reservation.names or "")):
            return (whole := self.whole()), bool(whole)
        nodes = np.array([LOST if node is None else node for node in map(topology.node_named, names)], np.int64)
        held = Allocation(nodes, cut(len(nodes), min(self._spec.slice, len(nodes))), has_lost=LOST in nodes)
        failed = self._failed(held)
        if not failed.any():
            return hostlist.compress(names), True
        unused = without(state, nodes[nodes != LOST], self._unbooked())
        for index in np.unique(held.slice_of()[failed]).tolist():
            span = slice(start := held.starts().item(index), start + held.sizes[index])
            ranks, new = self._stand_ins(held, failed, span, unused)
            if new is not None:
                nodes[ranks], failed[ranks] = new, False
                without(state, new, unused)
                for rank, node in zip(ranks.tolist(), new.tolist(), strict=True):
                    names[rank] = topology.names[node]
        is_in_use = self._has_begun and state.jobs_on(nodes[nodes != LOST])
        if failed.any() and not is_in_use and (whole := self.whole()):
            return whole, True
        return hostlist.compress(names), not failed.any()

    def _failed(self, held: Allocation) -> Bools:
        """By rank: its node is unhealthy, gone, no longer suits, or has moved away from most of its slice."""
        state, topology = self._state, self._state.topology
        failed: Bools = held.nodes == LOST
        if failed.all():
            return failed
        nodes = np.where(failed, any_node(held), held.nodes)
        suits = max((suited(state, request, nodes) for request in self._suiting), key=np.count_nonzero, default=failed)
        failed |= (state.health[nodes] != 0) | ~suits
        racks = topology.rack_of[nodes]
        for ranks in np.split(np.arange(len(nodes)), held.starts()[1:]):
            if len(sound := racks[ranks[~failed[ranks]]]) and sound.min() != sound.max():
                failed[ranks] |= racks[ranks] != np.bincount(sound).argmax()
        return failed

    def _stand_ins(
        self, held: Allocation, failed: Bools, span: slice, unused: NodeFilter
    ) -> tuple[Int64s, Int64s | None]:
        """Some ranks of a slice and their new nodes: spares in its rack for the failed ones, or else a slot for all."""
        state, ranks = self._state, np.arange(span.start, span.stop)
        sound = Allocation(np.where(failed, LOST, held.nodes), held.sizes, has_lost=True)
        requests = self._requests(unused, like=any_node(sound))
        if (node := any_node(sound.only(span))) != LOST:
            with_spares = [request._replace(spares=0) for request in requests]
            shape = stand_ins_for(state, self._spec, node, int(failed[span].sum()))
            if (nodes := self._choose(with_spares, shape)) is not None:
                return ranks[failed[span]], nodes
        return ranks, self._choose(requests, shape_beside(state, self._spec, sound, 1, len(ranks), but=span))
