"""Whether the pods that a job has can serve another request where they are.

A refusal with `never` says that only a fresh start gets the job that request. Any other may pass with time.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import LOST, Allocation, cut, in_role_order, renumbered
from rackfit.cluster.arrays import Bools, Int64s
from rackfit.cluster.closures import starts_on
from rackfit.cluster.errors import counted, quote
from rackfit.cluster.filters import NO_FILTER, only_beside
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import IDLE
from rackfit.cluster.record import Record
from rackfit.cluster.resources import PODS, Amounts
from rackfit.cluster.roles import level_name
from rackfit.cluster.state import State
from rackfit.cluster.topology import Topology
from rackfit.heuristics.refusal import Refusal
from rackfit.heuristics.roles.parts import job_tie


def kept_under(old: Spec, new: Spec, held: Allocation, stays: Bools) -> Allocation:
    """The ranks that stay, in the roles and slices of the new request. A last slice may be short."""
    kept = held.only(stays)
    if new.roles:
        return in_role_order(new.roles, renumbered(kept, old.roles, new.roles))
    is_uneven = held.sizes != cut(len(held.nodes), old.slice)  # as it may be in a snapshot that gives no slice
    if is_uneven and new.slice == old.slice and not new.elastic and "slice" not in new.given:
        return replace(kept, sizes=tuple(np.unique(held.slice_of()[stays], return_counts=True)[1].tolist()))
    return replace(kept, sizes=cut(len(kept.nodes), new.slice))


def obstacle_in_pods(record: Record, spec: Spec) -> Refusal | None:
    """What the pods that it has, or has yet to stop, can't be made into wherever they are."""
    old, has_notice = record.spec, record.handover is not None and not record.moving
    if (record.held or has_notice) and (field := _fixed_field(old, spec)):
        return Refusal(f"{field} can't change while it has nodes", never=record.held is not None)
    if any(
        one.name == role.name and one.gpus != role.gpus for one in record.roles for role in spec.roles if has_notice
    ):
        return Refusal("the pods of a removed role of the same name have yet to leave")
    if has_notice or record.awaiting:  # who waits for whom depends on these
        if _resources_differ(old, spec):
            return Refusal(f"resources can't change while it is {record.status}")
        if spec.exclusive != old.exclusive:
            return Refusal(f"exclusive can't change while it is {record.status}")
    return None


def obstacle_in_place(state: State, record: Record, spec: Spec, kept: Allocation) -> Refusal | None:
    """`kept` is from `kept_under`."""
    old, held = record.spec, record.held
    assert held
    # What runs is a fact, so a rule that it breaks already, as it may in a snapshot, is no obstacle.
    for rule in _broken_rules(state, spec, kept):
        if rule not in _broken_rules(state, old, held):
            return Refusal(f"where it runs, it does not have {rule}", never=True)
    if spec.exclusive and not old.exclusive and (refused := _shares_racks(state, record, spec, held)):
        return refused
    return _lacks_resources(state, record, held, spec, kept) if _resources_differ(old, spec) else None


def _fixed_field(old: Spec, new: Spec) -> str:
    """One that differs, of those which a pod keeps for life. "" if none does."""
    if bool(old.roles) != bool(new.roles):
        return "whether it has roles"
    for field in ("tenant", "borrow", "reservation", "gpus_per_node"):
        if getattr(old, field) != getattr(new, field):
            return field
    gpus = {role.name: role.gpus for role in old.roles}
    return next(
        (f"the gpus of role {quote(one.name)}" for one in new.roles if gpus.get(one.name, one.gpus) != one.gpus), ""
    )


def _resources_by_role(spec: Spec) -> dict[str, Amounts]:
    return {role.name: role.resources for role in spec.roles} or {"": spec.resources}


def _resources_differ(old: Spec, new: Spec) -> bool:
    """For any pod that both have."""
    asked, asks = _resources_by_role(old), _resources_by_role(new)
    return any(asked[role] != asks[role] for role in asked.keys() & asks.keys())


def _broken_rules(state: State, spec: Spec, held: Allocation) -> Iterator[str]:
    """Each in words, as what the job should have."""
    topology, nodes = state.topology, held.present().nodes
    if _is_split(topology, nodes, spec.within):
        yield f"all its nodes in one {level_name(topology, spec.within)}"
    if spec.beside and not only_beside(state, spec.beside, NO_FILTER, False).allowed[nodes].all():
        yield f"job {quote(spec.beside.job)} in the same {level_name(topology, spec.beside.level)}"
    if spec.roles:
        yield from _broken_rules_of_roles(topology, spec, held)
        return
    if _has_other_type(topology, nodes, spec.gpu_type):
        yield f"GPUs of type {quote(spec.gpu_type)}"
    if spec.node_gpus and (topology.gpus[nodes] != spec.node_gpus).any():
        yield f"nodes of {counted(spec.node_gpus, 'GPU')}"
    if _is_split(topology, held.nodes, spec.slice_level, held.slice_of()):
        yield f"each slice of {spec.slice} in one {level_name(topology, spec.slice_level)}"
    if spec.max_slices_per_rack:
        one_each = np.maximum.reduceat(held.nodes, held.starts())  # any node of each slice that is not lost
        if np.bincount(topology.rack_of[one_each[one_each != LOST]]).max(initial=0) > spec.max_slices_per_rack:
            yield f"at most {counted(spec.max_slices_per_rack, 'slice')} in a rack"


def _broken_rules_of_roles(topology: Topology, spec: Spec, held: Allocation) -> Iterator[str]:
    by_role = [held.nodes[held.ranks_of_role(index)] for index in range(len(spec.roles))]
    for group in job_tie(spec).inner:
        if group.inner and _is_split(topology, np.concatenate([by_role[index] for index in group.roles]), group.level):
            yield f"group {quote(spec.roles[group.roles[0]].group)} in one {level_name(topology, group.level)}"
    for role, nodes in zip(spec.roles, by_role, strict=True):
        present, whose = nodes[nodes != LOST], f"role {quote(role.name)}"
        if _has_other_type(topology, present, role.gpu_type):
            yield f"GPUs of type {quote(role.gpu_type)} for {whose}"
        if _is_split(topology, nodes, role.within):
            yield f"{whose} in one {level_name(topology, role.within)}"
        for level, size in role.layers:
            if _is_split(topology, nodes, level, np.arange(len(nodes)) // size):
                yield f"each slice of {size} of {whose} in one {level_name(topology, level)}"
        if role.max_per_node and np.unique(present, return_counts=True)[1].max(initial=0) > role.max_per_node:
            yield f"at most {counted(role.max_per_node, 'pod')} of {whose} on a node"


def _has_other_type(topology: Topology, nodes: Int64s, gpu_type: str | None) -> bool:
    return gpu_type is not None and bool((topology.type_of[nodes] != topology.type_codes.get(gpu_type, -1)).any())


def _is_split(topology: Topology, nodes: Int64s, level: int, slice_of: Int64s | None = None) -> bool:
    """Whether the nodes, or those of any one slice, are in several domains of the level."""
    if level < 0:
        return False
    is_present = nodes != LOST
    nodes = nodes[is_present]
    domains = nodes if level > topology.rack_level else topology.domain_of[level][topology.rack_of[nodes]]
    crossings = np.diff(domains) != 0
    return bool((crossings if slice_of is None else crossings & (np.diff(slice_of[is_present]) == 0)).any())


def _shares_racks(state: State, record: Record, spec: Spec, held: Allocation) -> Refusal | None:
    """For a job that becomes exclusive. The ranks that it drops shut their racks too, until they have left."""
    own = held.present().nodes
    nodes = state.topology.nodes_in(state.topology.racks_of(own))
    holds = state.column("holds")[nodes]
    is_reserved = (starts_on(state, spec, own) < starts_on(state, record.spec, own)).any()
    if len(state.jobs_on(nodes)) > 1 or is_reserved or (holds & FOR_STANDBY).any():
        return Refusal("it does not have its racks to itself", never=True)
    if len(state.jobs_on(nodes, leavers_too=True)) > 1 or holds.any():
        return Refusal("it does not have its racks to itself yet")
    return None


def _lacks_resources(state: State, record: Record, held: Allocation, spec: Spec, kept: Allocation) -> Refusal | None:
    """Only what it would take more of counts, as `used` may have risen under it."""
    old, nodes = record.spec, np.unique(held.present().nodes)
    more = _taken(state, spec, kept, nodes) - _taken(state, old, held, nodes)
    is_short = (more > 0) & (more > state.fleet.amounts[IDLE][:, nodes].T)
    if not is_short.any():
        return None
    short, resources = is_short.nonzero()
    name, node = [PODS, *state.amounts.number_of][resources[0]], state.topology.names[nodes[short[0]]]
    may_pass = record.moving or state.column("leaving_claims")[nodes[short]].all()
    return Refusal(f"node {quote(node)} has no room for more {quote(name)}", never=not may_pass)


def _taken(state: State, spec: Spec, pods: Allocation, nodes: Int64s) -> Int64s:
    """By index in `nodes`, which are sorted, and then by resource."""
    pods, taken = pods.present(), np.zeros((len(nodes), len(state.amounts.number_of) + 1), np.int64)
    if spec.takes_resources:
        asks = np.array([state.amounts.asked(amounts) for amounts in _resources_by_role(spec).values()])
        np.add.at(taken, nodes.searchsorted(pods.nodes), asks[0] if pods.roles is None else asks[pods.roles])
    return taken
