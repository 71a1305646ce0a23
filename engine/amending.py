"""Giving a known job another request. The ranks that it still asks for stay where they are, or nothing changes."""

import dataclasses
import math

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import checks
from rackfit.cluster.allocation import Allocation, renumbered
from rackfit.cluster.arrays import Bools
from rackfit.cluster.errors import InputError, counted, inside, quote, suggest
from rackfit.cluster.job import TERMS, Spec
from rackfit.cluster.record import Record
from rackfit.cluster.roles import RanksByRole, removed_role
from rackfit.engine.gathering import is_gathering_for
from rackfit.engine.growth import grow
from rackfit.engine.handovers import running_on, with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.heuristics.completion import lacking
from rackfit.heuristics.refusal import Refusal
from rackfit.heuristics.staying import kept_under, obstacle_in_place, obstacle_in_pods


def with_request(record: Record, spec: Spec) -> Record:
    """Its nodes are left as they are."""
    old = record.spec
    origin = record.origin or (old.nodes, old.min_nodes, old.priority)
    shuts_as_much = (spec.nodes, spec.roles, spec.exclusive) == (old.nodes, old.roles, old.exclusive)
    return replace(record, spec=spec, origin=origin, most_shut_gpus=record.most_shut_gpus if shuts_as_much else 0)


def change_request(ledger: Ledger, record: Record, spec: Spec, drop: RanksByRole) -> Refusal | None:
    """Returns why it can't be done, if so. The caller has checked that the job may have the new terms."""
    state, old, held = ledger.state, record.spec, record.held
    with inside(f"job {quote(record.id)}"), inside("drop", "drop"):
        stays = _staying_ranks(old, spec, held, drop) if held else None
    if spec == old:
        return None
    if dataclasses.replace(spec, **{term: getattr(old, term) for term in TERMS}) == old:  # only its terms change
        changed = with_request(record, spec)
        if record.moving and not spec.movable:
            changed = with_nodes(ledger, changed, held, None, "plan")
        ledger.write("updated", [changed])
        return None
    if refused := obstacle_in_pods(record, spec):
        return refused
    changed = _carried_over(ledger, record, spec, stays)
    if changed.held and (refused := obstacle_in_place(state, record, spec, changed.held)):
        return refused
    if not (refused := _write(ledger, record, changed)) and is_gathering_for(ledger, record.id):
        ledger.gather(None)
    return refused


def _staying_ranks(old: Spec, new: Spec, held: Allocation, drop: RanksByRole) -> Bools:
    """By rank of `held`. Roles are matched by name, and one that shrinks loses its last ranks unless `drop` says."""
    spans = held.ranks_by_name(old.roles)
    sizes = {role.name: role.pods for role in new.roles} or {"": new.nodes}
    for name in drop:
        if name not in spans:
            raise InputError(f"it has no role {quote(name)}. {suggest(name, spans)}")
    stays = np.ones(len(held.nodes), np.bool_)
    for name, span in spans.items():
        of_role, size = stays[span], sizes.get(name, 0)
        if name not in drop:
            of_role[size:] = False
            continue
        ranks = {checks.whole("a rank", rank, 0, len(of_role) - 1) for rank in drop[name]}
        if len(ranks) != (surplus := max(len(of_role) - size, 0)):
            whose = f"role {quote(name)}" if name else "it"
            raise InputError(f"{whose} shrinks by {counted(surplus, 'rank')}, not by {len(ranks):,}")
        of_role[list(ranks)] = False
    return stays


def _carried_over(ledger: Ledger, record: Record, spec: Spec, stays: Bools | None) -> Record:
    """The record under the new request, with notice for the ranks that it drops. It may lack ranks."""
    changed, held = with_request(record, spec), record.held
    if held and stays is not None:
        kept = kept_under(record.spec, spec, held, stays)
        is_same = np.array_equal(kept.nodes, held.nodes) and (spec.roles or kept.sizes == held.sizes)
        if is_same and not record.moving:  # then its generation stays
            changed = replace(changed, held=kept)
        else:
            changed = with_nodes(ledger, changed, kept, running_on(ledger, record, held.only(~stays)), "resized")
    notice = changed.handover
    if not (spec.roles and notice and notice.leaving):
        return changed
    names = {role.name for role in spec.roles}
    removed = tuple(removed_role(one.name, one.gpus, one.resources) for one in record.roles if one.name not in names)
    leaving = renumbered(notice.leaving, record.roles, spec.roles + removed)
    return replace(changed, handover=replace(notice, leaving=leaving, removed_roles=removed))


def _write(ledger: Ledger, record: Record, changed: Record) -> Refusal | None:
    """Grows it by any ranks that it lacks, and writes it. Returns why not, if there is no room or quota for that."""
    state, spec, held = ledger.state, changed.spec, changed.held
    headroom = max(ledger.quotas.terms_of(spec).headroom(), 0)
    allowed = f"the {counted(int(headroom), 'GPU')} that its tenant may still take" if headroom < math.inf else ""
    if held and (more := sum(lacking(spec, held))):
        if record.status != "placed":
            return Refusal(f"it is {record.status}, and can grow only once it is placed")
        if (shortfall := grow(ledger, changed)) is not None:
            ranks = counted(more, "more pod" if spec.roles else "more node")
            if shortfall.blocked_by_quota:
                return Refusal(f"{ranks} would need more than {allowed}")
            return Refusal(f"there is no free room for {ranks}")
    elif state.charge_for(spec, held) - state.charged_gpus(record) > headroom:
        return Refusal(f"the racks that it would shut have more than {allowed}")
    else:
        is_told = changed.handover and changed.handover.generation == ledger.generation
        ledger.write("notice" if is_told else "updated", [changed])
    return None
