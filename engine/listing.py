"""Choosing the jobs and the nodes that a caller wants listed, and saying what is on each node."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import get_args

import numpy as np

from rackfit.cluster import checks
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.kernel.tables import DOWN, DRAINED, IDLE, POD_SLOTS
from rackfit.cluster.record import Record, Status
from rackfit.cluster.resources import ONE, PODS, Amounts, quantity_of
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.engine.answers import NodeState, Occupant

_STATUSES = [status for status in get_args(Status) if status != "unplaced"]


def job_filter(tenant: str | None, status: str | Sequence[str]) -> Callable[[Record], bool]:
    """None, and no statuses, stand for any."""
    if tenant is not None:
        checks.text("tenant", tenant)
    statuses = {checks.text("status", one) for one in ([status] if isinstance(status, str) else status or ())}
    if unknown := statuses.difference(_STATUSES):
        raise InputError(f"status: no job is {quote(min(unknown))}. {suggest(min(unknown), _STATUSES)}", "status")
    return lambda record: tenant in (None, record.spec.tenant) and (not statuses or record.status in statuses)


def ids_of(topology: Topology, field: str, names: Hostlist) -> Int64s | None:
    """None, if no names are given, stands for no limit."""
    with inside(field, field):
        return topology.nodes_named(names) if names else None


def records_on(state: State, nodes: Int64s | None) -> list[Record]:
    """Oldest first."""
    return list(state.jobs.values()) if nodes is None else state.jobs_on(nodes, leavers_too=True)


def places_of(state: State, nodes: Int64s | None, unhealthy: bool) -> Int64s:
    """In order, and each once."""
    topology = state.topology
    is_wanted = np.full(topology.size, nodes is None)
    if nodes is not None:
        is_wanted[topology.places(nodes)] = True
    if checks.flag("unhealthy", unhealthy):
        is_wanted &= state.health.take(topology.members) != 0
    return is_wanted.nonzero()[0]


def _as_text(amounts: Iterable[tuple[str, int]]) -> dict[str, str]:
    return {name: str(quantity_of(amount)) for name, amount in amounts}


class NodeList:
    """Some nodes as they are now. Making it is quick. Reading it is not, but needs the state no longer."""

    def __init__(self, state: State, places: Int64s) -> None:
        self._topology, self._places = state.topology, places
        self._nodes = nodes = state.topology.nodes_at(places)
        self._health, self._idle_gpus = state.health[nodes], state.column("idle_gpus")[nodes]
        self._idle, self._number_of = state.fleet.amounts[IDLE].take(nodes, axis=1), dict(state.amounts.number_of)
        self._records = state.jobs_on(nodes, leavers_too=True)
        self._promised = {  # by rank, for the jobs that run but wait for some nodes
            record.id: state.blockers(record.id, record.spec, record.held).waits != 0
            for record in self._records
            if record.awaiting and record.held and record.started_at is not None
        }

    def __iter__(self) -> Iterator[NodeState]:
        topology, occupants = self._topology, self._occupants()
        columns = (self._places, self._nodes, self._health, self._idle_gpus)
        for i, (place, node, health, idle_gpus) in enumerate(zip(*(one.tolist() for one in columns), strict=True)):
            number = topology.rack_of.item(node)
            rack, index = topology.racks[number], place - topology.first_place.item(number)
            kind = rack.kinds[index]
            yield NodeState(
                name=rack.names[index],
                path=list(rack.path),
                gpus=kind.gpus,
                gpu_type=kind.gpu_type,
                labels=dict(kind.labels),
                down=bool(health & DOWN),
                drained=bool(health & DRAINED),
                idle_gpus=idle_gpus,
                jobs=occupants[node],
                resources=_as_text(kind.resources),
                used=_as_text(kind.used),
                idle=_as_text(self._idle_amounts(i, kind.resources)),
            )

    def _idle_amounts(self, index: int, stated: Amounts) -> Iterator[tuple[str, int]]:
        for name, _ in stated:
            idle = self._idle.item(self._number_of[name], index)
            if name == PODS:
                idle = min(idle, self._idle.item(POD_SLOTS, index) * ONE)
            yield name, max(idle, 0)

    def _occupants(self) -> dict[int, list[Occupant]]:
        """By node id."""
        found: dict[int, list[Occupant]] = defaultdict(list)
        is_listed = np.zeros(len(self._topology.rack_of) + 1, np.bool_)  # the last is for lost ranks
        is_listed[self._nodes] = True
        for record in self._records:
            for status, part in self._parts(record):
                listed = part.only(is_listed[part.nodes])
                gpu_lists = listed.gpu_lists()
                for rank, node in enumerate(listed.nodes.tolist()):
                    gpus = gpu_lists[rank] if gpu_lists else []
                    role = "" if listed.roles is None else record.roles[listed.roles[rank]].name
                    found[node].append(Occupant(job=record.id, status=status, gpus=gpus, role=role))
        return found

    def _parts(self, record: Record) -> Iterator[tuple[str, Allocation]]:
        """The job's nodes, by their status."""
        held, handover = record.held, record.handover
        if handover and handover.leaving:
            yield "leaving", handover.leaving
        if held and handover and handover.target:
            moves = held.differing(handover.target)
            yield "held", held.only(~moves)
            yield "leaving", held.only(moves)
            yield "promised", handover.target.only(moves)
        elif held and record.id in self._promised:
            yield "held", held.only(~self._promised[record.id])
            yield "promised", held.only(self._promised[record.id])
        elif held:
            yield "promised" if record.awaiting else "held", held
