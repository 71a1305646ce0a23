"""Whether jobs that stop together may start again where a plan puts them. A step on its own is the case of one job.

What counts is the state afterwards, so any of them may take what any of them has now. Rules for nodes and racks hold
only where a job gains ranks: a step need not mend what was out of order before.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.capacity import allowance, due_as_spares
from rackfit.cluster.claims import idle_gpu_indices
from rackfit.cluster.closures import leeway_in_repair, own_booking
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.filters import NO_FILTER, without_booked
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import IDLE
from rackfit.cluster.moves import gpu_bits, gpu_bits_by_node, staying_on
from rackfit.cluster.record import Record
from rackfit.cluster.resources import PODS
from rackfit.cluster.roles import level_name
from rackfit.cluster.state import State
from rackfit.cluster.tenants import lineage
from rackfit.cluster.topology import Topology
from rackfit.heuristics.roles.parts import Tie, job_tie


class Move(NamedTuple):
    record: Record
    held: Allocation
    target: Allocation


def _pods(allocation: Allocation) -> Counter[tuple[int, int]]:
    """By role and node. A job without roles counts as one role."""
    roles = [0] * len(allocation.nodes) if allocation.roles is None else allocation.roles.tolist()
    return Counter(zip(roles, allocation.nodes.tolist(), strict=True))


def _domains(topology: Topology, nodes: Int64s, level: int) -> Int64s:
    return nodes if level > topology.rack_level else topology.domain_of[level][topology.rack_of[nodes]]


class Moves:
    """Call `check` for each in turn."""

    def __init__(self, state: State, moves: Sequence[Move]) -> None:
        self._state, self._moves, topology = state, moves, state.topology
        self._had = gpu_bits_by_node(topology, (move.held for move in moves))
        self._given = defaultdict[int, int](int)  # by node: the bits of the GPUs in the targets checked so far
        self._gained_gpus = Counter[str]()  # by tenant, in the same
        self._ids = {move.record.id for move in moves}
        self._more: dict[int, Int64s] = {}  # by node, then resource: what they would take, less what they take now
        self._guaranteed_now = Counter[int]()  # by node: their claims that count against the spares
        self._guaranteed_after = set[int]()
        self._in_rack = defaultdict[int, list[Record]](list)  # afterwards
        for record, held, target in moves:
            if record.spec.takes_resources:
                self._count_resources(record.spec, held, target)
            if not record.spec.borrow:
                self._guaranteed_now.update(held.with_gpus().nodes.tolist())
                self._guaranteed_after.update(target.with_gpus().nodes.tolist())
            for rack in set(topology.rack_of[target.nodes].tolist()):
                self._in_rack[rack].append(record)

    def _asks(self, spec: Spec, role: int) -> Int64s:
        asks = self._state.amounts.asked(spec.roles[role].resources if spec.roles else spec.resources)
        assert asks is not None, "the resources of a job that runs are known"
        return asks

    def _count_resources(self, spec: Spec, held: Allocation, target: Allocation) -> None:
        change, asks = _pods(target), [self._asks(spec, role) for role in range(len(spec.roles) or 1)]
        change.subtract(_pods(held))
        for (role, node), pods in change.items():
            if pods:
                self._more[node] = self._more.get(node, 0) + pods * asks[role]

    def check(self, move: Move) -> None:
        """Raises InputError with the cause."""
        state, pods = self._state, _pods(move.target)
        arrivals = list(pods - _pods(move.held))
        nodes = np.array([node for _, node in arrivals], np.int64)
        for node, fault in self._faults(move, arrivals, nodes):
            raise InputError(f"node {quote(state.topology.names[node])} {fault}")
        if move.record.spec.roles:
            _check_roles(state.topology, move, {arrival: pods[arrival] for arrival in arrivals})
        else:
            _check_slices(state.topology, move, nodes)
        _check_beside(state, move.record.spec, nodes)
        for rack in sorted(set(state.topology.rack_of[nodes].tolist())):
            self._check_rack(move, rack)
        self._check_limits(move)

    def _faults(self, move: Move, arrivals: list[tuple[int, int]], nodes: Int64s) -> Iterator[tuple[int, str]]:
        state, spec, rows = self._state, move.record.spec, self._state.fleet.nodes
        yield from ((node, "is down or drained") for node in nodes[state.health[nodes] != 0].tolist())
        yield from self._taken(move.target)
        if spec.gpus_per_node == 0 and not spec.roles:
            yield from ((node, "is not free") for node in nodes[rows["outside_gpus"][nodes] > 0].tolist())
        if state.calendar.bookings:
            closed = leeway_in_repair(state, move.record).hard
            allowed = without_booked(state, NO_FILTER, closed, own_booking(state, spec), spec.exclusive).allowed
            yield from ((node, "is reserved") for node in (nodes[~allowed[nodes]].tolist() if len(allowed) else ()))
        for role, node in arrivals:
            if fault := _why_it_does_not_suit(state.topology, move, role, node) or self._lack(spec, role, node):
                yield node, fault
            takes_gpus = not spec.roles or spec.roles[role].gpus
            if takes_gpus and rows["outside_gpus"][node] and self._has_too_few_gpus(node):
                yield node, "has too few GPUs that are not used outside rackfit"
            if takes_gpus and not spec.borrow and rows["holds"][node] & FOR_STANDBY:
                yield node, "is a standby"

    def _has_too_few_gpus(self, node: int) -> bool:
        """Afterwards. Outside use may have risen under a job, and then the GPUs that it gives up are not free."""
        state, topology, claimed = self._state, self._state.topology, [move.target for move in self._moves]
        for other in state.jobs_on(np.array([node]), leavers_too=True):
            if other.id not in self._ids:
                leaving = other.handover.leaving if other.handover else None
                claimed += filter(None, (staying_on(topology, other), leaving))
        bits = gpu_bits_by_node(topology, (one.only(one.nodes == node) for one in claimed))[node]
        return bool(bits.bit_count() + state.column("outside_gpus")[node] > topology.gpus[node])

    def _taken(self, target: Allocation) -> Iterator[tuple[int, str]]:
        state, new = self._state, defaultdict[int, int](int)
        for node, bits in zip(target.nodes.tolist(), gpu_bits(state.topology, target), strict=True):
            if bits & self._given[node]:
                yield node, "would have two owners of one GPU"
            self._given[node] |= bits
            if bits & ~self._had[node]:
                new[node] |= bits & ~self._had[node]
        idle = idle_gpu_indices(state.fleet, np.array(list(new), np.int64))
        for (node, bits), gpus in zip(new.items(), idle, strict=True):
            if state.health[node]:
                yield node, "is down or drained"
            if bits & ~sum(1 << gpu for gpu in gpus):
                yield node, "is not free"

    def _lack(self, spec: Spec, role: int, node: int) -> str:
        if not spec.takes_resources:
            return ""
        more, idle = self._more[node], self._state.fleet.amounts[IDLE, :, node]
        lacking = ((self._asks(spec, role) > 0) & (more > idle)).nonzero()[0]
        if not len(lacking):
            return ""
        name = [PODS, *self._state.amounts.number_of][lacking[0]]
        return "has no room for more pods" if name == PODS else f"has too little {name}"

    def _check_rack(self, move: Move, rack: int) -> None:
        state, spec, rows = self._state, move.record.spec, self._state.fleet.nodes
        nodes, name = state.topology.nodes_of(rack), "/".join(state.topology.racks[rack].path)
        standby = rows["holds"][nodes] & FOR_STANDBY != 0
        others = [one for one in self._in_rack[rack] if one is not move.record]
        if spec.exclusive or rows["exclusive_claims"][nodes].any():
            others += [one for one in state.jobs_on(nodes, leavers_too=True) if one.id not in self._ids]
        if (others or standby.any()) if spec.exclusive else any(one.spec.exclusive for one in others):
            raise InputError(f"rack {name} would be shared with an exclusive job")
        if spec.borrow or not state.settings.spares.per_rack:
            return
        used_now = used = 0
        claims = rows["guaranteed_claims"][nodes].tolist()
        for node, guaranteed, is_standby in zip(nodes.tolist(), claims, standby.tolist(), strict=True):
            used_now += is_standby or guaranteed > 0
            used += is_standby or guaranteed > self._guaranteed_now[node] or node in self._guaranteed_after
        if allowance(len(nodes), state.settings.spares.per_rack, used) >= 0:
            return
        if used > used_now:
            raise InputError(f"it would take spares of rack {name}")
        if not self._guaranteed_after.isdisjoint(nodes[due_as_spares(state, nodes)].tolist()):
            raise MayPassError(f"it would take spares of rack {name}")

    def _check_limits(self, move: Move) -> None:
        """While a job moves it is charged for the larger of its two places, so what one gives up helps no other."""
        state, spec, tenants = self._state, move.record.spec, self._state.settings.tenants
        limits = {name: its.limit_gpus for name, its in lineage(tenants, spec.tenant) if its.limit_gpus is not None}
        if not limits or (gain := state.charge_for(spec, move.target) - state.charge_for(spec, move.held)) <= 0:
            return
        self._gained_gpus[spec.tenant] += gain
        charged = self._gained_gpus.copy()
        for record in state.jobs.values():
            if record.spec.tenant in tenants:
                charged[record.spec.tenant] += state.charged_gpus(record)
        for name, limit in limits.items():
            if sum(gpus for tenant, gpus in charged.items() if name in dict(lineage(tenants, tenant))) > limit:
                raise MayPassError(f"it would take tenant {quote(name)} over its limit of {limit:,} GPUs")


class MayPassError(InputError):
    """A cause that the end of an earlier step may take away, even if that step leaves none of this one's racks."""


def _why_it_does_not_suit(topology: Topology, move: Move, role: int, node: int) -> str:
    """Ranks that have GPUs stay on the type that they have."""
    spec, held, name = move.record.spec, move.held, topology.names[node]
    selector, is_excluded, gpu_type = spec.selector, name in spec.exclude, None
    if not spec.roles:
        gpu_type = topology.gpu_type_of(held.nodes.item(0))
        if not topology.gpus[node] or spec.node_gpus not in (0, topology.gpus[node]):
            return "has the wrong GPUs or labels"
    else:
        its = spec.roles[role]
        selector, is_excluded = selector + its.selector, is_excluded or name in its.exclude
        gpu_type = topology.gpu_type_of(held.nodes.item(held.ranks_of_role(role).start)) if its.gpus else its.gpu_type
    if is_excluded:
        return "is excluded"
    has_labels = not selector or set(selector) <= set(topology.kind_of(node).labels)
    return "" if has_labels and gpu_type in (None, topology.gpu_type_of(node)) else "has the wrong GPUs or labels"


def _check_slices(topology: Topology, move: Move, arrivals: Int64s) -> None:
    spec, target = move.record.spec, move.target
    starts, domains = target.starts(), _domains(topology, target.nodes, spec.slice_level)
    if (domains != domains[starts].repeat(target.sizes)).any():
        raise InputError(f"a slice would not sit in one {topology.levels[spec.slice_level]}")
    if spec.within >= 0 and np.ptp(_domains(topology, target.nodes, spec.within)):
        raise InputError(f"it would not sit in one {topology.levels[spec.within]}")
    if spec.max_slices_per_rack:
        slices_in = Counter(topology.rack_of[target.nodes[starts]].tolist())
        for rack in sorted(set(topology.rack_of[arrivals].tolist())):
            if slices_in[rack] > spec.max_slices_per_rack:
                name = "/".join(topology.racks[rack].path)
                raise InputError(f"rack {name} would have over {spec.max_slices_per_rack} of its slices")


def _check_roles(topology: Topology, move: Move, pods_where_it_gains: dict[tuple[int, int], int]) -> None:
    spec, target = move.record.spec, move.target
    nodes = [target.nodes[target.ranks_of_role(index)] for index in range(len(spec.roles))]

    def check_tie(tie: Tie, what: str) -> None:
        if tie.level >= 0 and np.ptp(_domains(topology, np.concatenate([nodes[i] for i in tie.roles]), tie.level)):
            raise InputError(f"{what} would not sit in one {level_name(topology, tie.level)}")
        for inner in tie.inner:
            first = spec.roles[inner.roles[0]]
            check_tie(inner, f"group {quote(first.group)}" if inner.inner else f"role {quote(first.name)}")

    check_tie(job_tie(spec), "it")
    for role, its_nodes in zip(spec.roles, nodes, strict=True):
        for level, size in role.layers:
            if np.ptp(_domains(topology, its_nodes, level).reshape(-1, size), axis=1).any():
                raise InputError(
                    f"a slice of role {quote(role.name)} would not sit in one {level_name(topology, level)}"
                )
    for (index, node), pods in pods_where_it_gains.items():
        if 0 < (role := spec.roles[index]).max_per_node < pods:
            name = quote(topology.names[node])
            raise InputError(f"node {name} would have over {role.max_per_node} pods of role {quote(role.name)}")


def _check_beside(state: State, spec: Spec, arrivals: Int64s) -> None:
    """A job that runs may go on without the other."""
    if spec.beside and (other := state.jobs.get(spec.beside.job)) and other.held:
        topology, level = state.topology, spec.beside.level
        near = _domains(topology, other.held.present().nodes, level)
        if len(near) and not np.isin(_domains(topology, arrivals, level), near).all():
            raise InputError(f"it would not be in the same {level_name(topology, level)} as job {quote(other.id)}")
