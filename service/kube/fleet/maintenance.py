"""Keeping a reservation on the server for each node whose annotations give a time of maintenance."""

import time
from collections.abc import Collection, Mapping
from itertools import islice

from rackfit.cluster import Cluster, InputError, Reservation
from rackfit.cluster.reservations import moment
from rackfit.service.client import Client
from rackfit.service.kube.fleet.nodes import MAINTENANCE_END, MAINTENANCE_START, Node
from rackfit.service.kube.notes import Notes

Window = tuple[float, float]  # a start and an end

_PREFIX = "kube/"  # with a node's name, a reservation's id
_AT_ONCE = 32  # each takes a call or two, which a placement may have to wait for


def _window_of(node: Node) -> Window | None:
    """None if it has none, or if that is over."""
    if not any(node.maintenance):
        return None
    if not all(node.maintenance):
        raise InputError(f"{MAINTENANCE_START} and {MAINTENANCE_END} go together: give both")
    start, end = map(moment, (MAINTENANCE_START, MAINTENANCE_END), node.maintenance)
    if end <= start:
        raise InputError(f"{MAINTENANCE_END} must be after {MAINTENANCE_START}")
    return (start, end) if end > time.time() else None


class Maintenance:
    def __init__(self, client: Client, notes: Notes, cluster: Cluster) -> None:
        self._client, self._notes = client, notes
        ours = (one for one in cluster.reservations if one.id.startswith(_PREFIX))
        self.booked = {one.id.removeprefix(_PREFIX): (one.start, one.end) for one in ours}  # by node, as are the next
        self.refused: set[str] = set()
        self._to_do: dict[str, tuple[Node, Window] | None] = {}  # None: only to cancel
        self._awaiting: set[str] = set()  # see `awaits_booking`

    def look_at(self, nodes: Mapping[str, Node | None], arriving: Collection[str]) -> None:
        """None stands for a node that the server is not to have. One with wrong annotations keeps what is booked."""
        for name, node in nodes.items():
            self.refused.discard(name)
            self._to_do.pop(name, None)
            try:
                if (window := _window_of(node) if node else None) != self.booked.get(name):
                    self._to_do[name] = (node, window) if node and window else None
            except InputError as error:
                assert node
                self._refuse(node, error)
            if self._to_do.get(name) and (name in arriving or name in self.booked):
                self._awaiting.add(name)
            elif not self._to_do.get(name):
                self._awaiting.discard(name)

    def awaits_booking(self, name: str) -> bool:
        """Of a new node, or one whose reservation is to be replaced. Until then only being drained keeps jobs off."""
        return name in self._awaiting

    def carry_out_some(self) -> list[str]:
        """Returns the nodes to look at again."""
        again = []
        for name, wanted in list(islice(self._to_do.items(), _AT_ONCE)):
            if name in self.booked:
                self._client.cancel_reservation(_PREFIX + name)
                del self.booked[name]
            if wanted:
                self._book(*wanted)
            del self._to_do[name]
            if name in self._awaiting:
                self._awaiting.remove(name)
                again.append(name)
        return [*again, *islice(self._to_do, 1)]

    def _book(self, node: Node, window: Window) -> None:
        try:
            start, end = window
            self._client.create_reservation(Reservation(id=_PREFIX + node.name, start=start, end=end, names=node.name))
            self.booked[node.name] = window
        except InputError as error:
            self._refuse(node, error)

    def _refuse(self, node: Node, error: InputError) -> None:
        self.refused.add(node.name)
        self._notes.warn(node.subject, "Refused", f"its maintenance is not booked as written: {error}")
