"""The reservations that have not ended, by time and by node. closures.py says what they mean for a job."""

import math
from bisect import bisect_right, insort
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.arrays import Bools, Int64s, extended
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.reservations import Reservation, worded
from rackfit.cluster.topology import Topology

START, _ORDER = attrgetter("start"), attrgetter("start", "reservation.id")


@dataclass(frozen=True, eq=False)
class Booking:
    """A reservation, with its names looked up."""

    reservation: Reservation
    start: float
    nodes: Int64s
    absent: frozenset[str]  # names that have left the cluster. They are reserved again if they come back.


def booking_of(topology: Topology, reservation: Reservation) -> Booking:
    names = hostlist.expand(reservation.names or "")
    nodes = topology.nodes_among(unique := frozenset(names), names)
    absent = unique.difference(topology.names[nodes].tolist()) if len(nodes) < len(names) else frozenset()
    return Booking(reservation, reservation.start, nodes, absent)


class Calendar:
    def __init__(self, topology: Topology, reservations: Iterable[Reservation] = ()) -> None:
        self.bookings: list[Booking] = []  # in the order of their starts
        self.by_id: dict[str, Booking] = {}
        self.on_node: dict[int, tuple[Booking, ...]] = {}  # in the same order. A node with none is not a key.
        self.is_booked: Bools = np.zeros(len(topology.rack_of), np.bool_)  # by node id
        self.filters: dict[Any, Any] = {}  # for filters.py. It is emptied by any change of bookings or nodes.
        self._ends: list[tuple[float, str]] = []  # in order
        for reservation in reservations:
            self.add(booking_of(topology, reservation))

    def begun(self, now: float) -> int:
        """How many of `bookings` have."""
        return bisect_right(self.bookings, now, key=START)

    def first_to_end(self) -> tuple[float, str]:
        return self._ends[0] if self._ends else (math.inf, "")

    def on_any_of(self, nodes: Int64s) -> set[Booking]:
        booked = nodes[self.is_booked[nodes]].tolist()
        return {booking for bookings in set(map(self.on_node.__getitem__, booked)) for booking in bookings}

    def check_is_free(self, topology: Topology, new: Booking) -> None:
        """One reservation may start at the very time that another ends."""
        others = self.on_any_of(new.nodes).union(one for one in self.bookings if new.absent & one.absent)
        for other in sorted(others, key=_ORDER):
            if overlap(new.reservation, its := other.reservation):
                both = [*topology.names[np.intersect1d(new.nodes, other.nodes)], *(new.absent & other.absent)]
                raise InputError(
                    f"it overlaps reservation {quote(its.id)}, which has node {quote(min(both))} from "
                    f"{worded(its.start)} to {worded(its.end)}"
                )

    def add(self, booking: Booking) -> None:
        insort(self.bookings, booking, key=_ORDER)
        insort(self._ends, (booking.reservation.end, booking.reservation.id))
        self.by_id[booking.reservation.id] = booking
        nodes = booking.nodes.tolist()
        before = [self.on_node.get(node, ()) for node in nodes]
        after = {bookings: tuple(sorted((*bookings, booking), key=_ORDER)) for bookings in set(before)}
        self.on_node.update(zip(nodes, map(after.__getitem__, before), strict=True))
        self.is_booked[booking.nodes] = True
        self.filters.clear()

    def remove(self, reservation_id: str) -> None:
        booking = self.by_id.pop(reservation_id)
        self.bookings.remove(booking)
        self._ends.remove((booking.reservation.end, reservation_id))
        nodes = booking.nodes.tolist()
        before = list(map(self.on_node.pop, nodes))
        after = {bookings: tuple(one for one in bookings if one is not booking) for bookings in set(before)}
        self.on_node.update((node, after[old]) for node, old in zip(nodes, before, strict=True) if len(old) > 1)
        self.is_booked[booking.nodes] = [len(old) > 1 for old in before]
        self.filters.clear()

    def follow_nodes(self, topology: Topology, left: Int64s, came: Collection[str]) -> None:
        """`left` are the former ids of the nodes that have left."""
        stale = self.on_any_of(left).union(one for one in self.bookings if came and not one.absent.isdisjoint(came))
        for booking in stale:
            self.remove(booking.reservation.id)
        if (ids := len(topology.rack_of)) > len(self.is_booked):
            self.is_booked = extended(self.is_booked, ids + ids // 8)
        for booking in stale:
            self.add(booking_of(topology, booking.reservation))
        self.filters.clear()


def overlap(one: Reservation, other: Reservation) -> bool:
    """In time."""
    return one.start < other.end and other.start < one.end
