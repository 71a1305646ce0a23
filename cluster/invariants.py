"""A slow, plain recount of everything that State keeps up to date. Tests run it after each command."""

from collections import Counter, defaultdict
from itertools import chain, pairwise
from typing import Any

import numpy as np

from rackfit.cluster.allocation import LOST, NO_GPU, Allocation, in_role_order
from rackfit.cluster.holds import FOR_PLAN, FOR_QUEUE_HEAD, FOR_STANDBY
from rackfit.cluster.kernel.tables import ALL_GPUS, IDLE, NO_CLAIM, NO_NODE, POD_SLOTS, JobRow, NodeRow, RackRow
from rackfit.cluster.moves import staying_on
from rackfit.cluster.record import Record
from rackfit.cluster.resources import GPUS, ONE
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology

_Gpu = tuple[int, int]


def check(state: State) -> None:
    """Raise AssertionError unless the records and all that follows from them agree."""
    _check_topology(state.topology)
    _check_claims(state)
    _check_resources(state)
    _check_holds(state)
    _check_against_a_fresh_state(state)
    assert [record.order for record in state.jobs.values()] == sorted(record.order for record in state.jobs.values())
    for record in state.jobs.values():
        assert state.records[state.number_of[record.id]] is record
        _check_shape(state, record)


def _check_topology(topology: Topology) -> None:
    """It is what it would be if built at once."""
    fresh, members = Topology(topology.levels, topology.racks), topology.members
    assert topology.racks == fresh.racks and topology.names[members].tolist() == fresh.all_names()
    assert (topology.hardware, topology.gpu_types, topology.even_gpus) == (
        fresh.hardware,
        fresh.gpu_types,
        fresh.even_gpus,
    )
    assert topology.rack_of[members].tolist() == fresh.rack_of.tolist() and (topology.rack_of >= 0).sum() == fresh.size
    assert topology.resources == fresh.resources
    assert topology.gpus[members].tolist() == fresh.gpus.tolist()
    assert list(map(topology.gpu_type_of, members)) == list(map(fresh.gpu_type_of, fresh.members))
    assert topology.places(members.astype(np.int64)).tolist() == list(range(fresh.size))
    for name in ("domain_of", "first_rack", "first_child"):
        assert [one.tolist() for one in getattr(topology, name)] == [one.tolist() for one in getattr(fresh, name)], name


def _chain(state: State, first: int, link: str) -> list[Any]:
    claims: list[Any] = []
    table: Any = state.fleet.claims
    while first != NO_CLAIM:
        claims.append(table[first])
        first = claims[-1][link]
    return claims


def _check_claims(state: State) -> None:
    """The records give each GPU at most one job that stays and one that leaves, and the claims say the same."""
    fleet, topology = state.fleet, state.topology
    owners: dict[bool, dict[_Gpu, int]] = {False: {}, True: {}}  # by whether they are leaving
    for record in state.jobs.values():
        under_notice = record.handover.leaving if record.handover else None
        for leaving, allocation in ((False, staying_on(state.topology, record)), (True, under_notice)):
            for gpu in _gpus(state, allocation):
                assert gpu not in owners[leaving], f"GPU {gpu} has two owners"
                owners[leaving][gpu] = state.number_of[record.id]
    found: dict[bool, dict[_Gpu, int]] = {False: {}, True: {}}
    for node in topology.members.tolist():
        claims = _chain(state, fleet.nodes["first_claim"][node], "next_on_node")
        busy = set[int]()
        for claim in claims:
            assert claim["node"] == node and not claim["gone"]
            gpus = [gpu for gpu in range(topology.gpus[node]) if claim["gpus"] == ALL_GPUS or claim["gpus"] >> gpu & 1]
            found[bool(claim["leaving"])].update({(node, gpu): claim["job"] for gpu in gpus})
            busy.update(gpus)
        idle = int(topology.gpus[node]) - len(busy) - dict(topology.kind_of(node).used).get(GPUS, 0) // ONE
        assert fleet.nodes["idle_gpus"][node] == (0 if state.health[node] else max(idle, 0))
        assert fleet.nodes["claims"][node] == len(claims)
    assert found == owners, "the claims differ from the records"
    for record in state.jobs.values():
        assert record.awaiting == state.must_wait(record.id, record.spec, record.held), f"{record.id}: awaiting"
        assert record.awaiting or owners[True].keys().isdisjoint(_gpus(state, record.held)), f"{record.id} did not wait"


def _check_resources(state: State) -> None:
    claimed = Counter[tuple[int, str]]()
    for record in state.jobs.values():
        for allocation in filter(
            None, (staying_on(state.topology, record), record.handover.leaving if record.handover else None)
        ):
            for rank, node in enumerate(allocation.nodes.tolist()):
                asker = record.spec if allocation.roles is None else record.roles[allocation.roles[rank]]
                claimed.update({(node, name): amount for name, amount in asker.resources})
    for node in state.topology.members.tolist() if state.amounts.number_of else ():
        kind = state.topology.kind_of(node)
        for name, number in state.amounts.number_of.items():
            idle = dict(kind.resources).get(name, 0) - dict(kind.used).get(name, 0) - claimed[node, name]
            assert state.fleet.amounts[IDLE, number, node] == idle, f"the idle {name}"


def _check_holds(state: State) -> None:
    topology, plan = state.topology, state.applying
    standbys = [node for standby in state.standbys.held.values() for node in standby.nodes.tolist()]
    assert not state.health[standbys].any(), "a standby is unhealthy"
    for record in state.jobs_on(np.array(standbys, np.int64)):
        has_gpus_there = not {node for node, _ in _gpus(state, staying_on(state.topology, record))}.isdisjoint(standbys)
        assert record.spec.borrow or not has_gpus_there, "a standby is in use"
    paths = list(chain(plan.keeps, *(step.clears for step in plan.pending + plan.moving))) if plan else []
    assert state.plan_holds.needs == Counter(map(tuple, paths))
    expected = {
        FOR_STANDBY: standbys,
        FOR_QUEUE_HEAD: state.gathering.nodes.tolist() if state.gathering else [],
        FOR_PLAN: topology.nodes_in(topology.racks_at(state.plan_holds.needs)).tolist(),
    }
    for sort, nodes in expected.items():
        assert sorted(nodes) == (state.column("holds") & sort).nonzero()[0].tolist(), f"holds of sort {sort}"


def _check_against_a_fresh_state(state: State) -> None:
    """Tables that were kept up write by write equal those made in one go."""
    fresh, members = State(state.frozen()), state.topology.members
    kept, made = state.fleet, fresh.fleet
    for field in set(NodeRow.__struct_fields__) - {"first_claim"}:
        assert (kept.nodes[field][members] == made.nodes[field][members]).all(), f"nodes' {field}"
    assert (kept.amounts[:, POD_SLOTS, members] == made.amounts[:, POD_SLOTS, members]).all(), "the slots for pods"
    for field in RackRow.__struct_fields__:
        assert (kept.racks[field] == made.racks[field]).all(), f"racks' {field}"
    for field in ("claims", "leaving_claims", "exclusive_jobs"):
        assert kept.totals[field] == made.totals[field], f"the total of {field}"
    assert np.array_equal(kept.domain_of, made.domain_of) and np.array_equal(kept.first_rack, made.first_rack)
    assert (state.failed_at[members] == fresh.failed_at[members]).all()
    numbers = [[one.number_of[job_id] for job_id in state.jobs] for one in (state, fresh)]
    for field in set(JobRow.__struct_fields__) - {"number", "roles_after"}:
        assert (kept.jobs[field][numbers[0]] == made.jobs[field][numbers[1]]).all(), f"jobs' {field}"
    for ours, theirs in zip(*numbers, strict=True):
        assert _claims_of(state, ours) == _claims_of(fresh, theirs), "a job's claims"
        assert not any(
            kept.chains[field][ours] for field in ("first_tentative", "dropped_nodes", "nodes_here", "listed")
        )
    for kept_one, made_one in zip(state.calendar.bookings, fresh.calendar.bookings, strict=True):
        assert (kept_one.reservation, kept_one.absent) == (made_one.reservation, made_one.absent), "the calendar"
        assert np.array_equal(kept_one.nodes, made_one.nodes), "a reservation's nodes"
    assert state.calendar.is_booked.nonzero()[0].tolist() == sorted(state.calendar.on_node)
    for bookings in set(state.calendar.on_node.values()):
        assert all(a.reservation.end <= b.start for a, b in pairwise(bookings)), "reservations overlap"
    labelled = defaultdict(set)
    for node in members.tolist():
        for label in state.topology.kind_of(node).labels:
            labelled[label].add(node)
    assert state.labels().as_sets() == labelled, "the index of labels"


def _claims_of(state: State, number: int) -> list[tuple[int, ...]]:
    fields = ("node", "gpus", "slice", "role", "leaving")
    claims = _chain(state, state.fleet.chains["first_claim"][number], "next_of_job")
    return [tuple(claim[field] for field in fields) if claim["node"] != NO_NODE else () for claim in claims]


def _gpus(state: State, allocation: Allocation | None) -> list[_Gpu]:
    if allocation is None:
        return []
    indices = allocation.gpu_lists()
    return [
        (node, gpu)
        for rank, node in enumerate(allocation.nodes.tolist())
        if node != LOST
        for gpu in (range(state.topology.gpus[node]) if allocation.gpus is None else indices[rank])
        if gpu != NO_GPU
    ]


def _check_shape(state: State, record: Record) -> None:
    if not (held := record.held):
        return
    topology, spec = state.topology, record.spec
    assert sum(held.sizes) == len(held.nodes) and held.has_lost == (LOST in held.nodes)
    assert spec.min_nodes <= len(held.nodes) <= spec.nodes, f"{record.id} is a partial gang"
    if spec.roles:
        _check_roles(topology, record, held)
        return
    nodes = held.present().nodes.tolist()
    assert len(set(nodes)) == len(nodes), f"{record.id} has a node twice"
    for index in range(len(held.sizes)):
        paths = {topology.path_of(n)[: spec.slice_level + 1] for n in held.only(held.ranks(index)).present().nodes}
        assert len(paths) <= 1, f"slice {index} of {record.id} has left its domain"


def _check_roles(topology: Topology, record: Record, held: Allocation) -> None:
    ordered = in_role_order(record.spec.roles, held)
    assert ordered.nodes is held.nodes and ordered.sizes == held.sizes
    for index, role in enumerate(record.spec.roles):
        pods = held.only(held.ranks_of_role(index))
        nodes = pods.nodes.tolist()
        assert role.min_pods <= len(nodes) <= role.pods and len(nodes) % role.step == 0, (
            f"{record.id} is a partial gang"
        )
        assert set(map(len, pods.gpu_lists())) == {role.gpus}
        for level, size in ((role.within, len(nodes)), *role.layers):
            for start in range(0, len(nodes), size):
                paths = {(*topology.path_of(n), n)[: level + 1] for n in nodes[start : start + size] if n != LOST}
                assert len(paths) <= 1, f"a slice of {record.id}'s {role.name} has left its domain"
