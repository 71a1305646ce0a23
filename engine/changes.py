"""Changes that a job's owner asks for: its size, its terms, the nodes that it avoids, its checkpoint, or all of it."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import checks, new_input
from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.holds import FOR_QUEUE_HEAD
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.job import Job, Spec
from rackfit.cluster.limits import MAX_NODES, MAX_PODS
from rackfit.cluster.record import Record
from rackfit.cluster.roles import RanksByRole
from rackfit.engine.amending import change_request, with_request
from rackfit.engine.gathering import is_gathering_for
from rackfit.engine.handovers import with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.submissions import check_reservation
from rackfit.heuristics.refusal import Refusal


def _with_fields(ledger: Ledger, spec: Spec, **fields: object) -> Spec:
    return ledger.state.specs.resolve({**spec.given, **fields})


def amend(ledger: Ledger, job: Job, drop: RanksByRole) -> Refusal | None:
    """Returns why it can't be done, if so."""
    state = ledger.state
    new_input.check_job(job)
    record = ledger.record(checks.name("id", job.id))
    # What it asks already was checked against the nodes of its own day.
    if (spec := state.specs.of(job, stored=job.gpus is None or job.nodes is None)) != record.spec:
        spec = state.specs.of(job)
    if (spec.reservation, spec.tenant) != (record.spec.reservation, record.spec.tenant):
        check_reservation(state, job.id, spec)
    with inside(f"job {quote(record.id)}"):
        _check_terms(ledger, record, spec)
    return change_request(ledger, record, spec, drop)


def resize(ledger: Ledger, record: Record, nodes: int, role: str) -> Refusal | None:
    """Returns why a rigid job could not grow, if so."""
    with inside(f"job {quote(record.id)}"):
        fields = _resized_role(record.spec, nodes, role) if record.spec.roles else _resized_nodes(record, nodes, role)
        if not fields:
            return None
        spec = _with_fields(ledger, record.spec, **fields)
    return change_request(ledger, record, spec, {})


def _resized_nodes(record: Record, nodes: int, role: str) -> dict[str, object]:
    """The fields that change."""
    spec = record.spec
    if role:
        raise InputError(f"role: it has no roles, so not {quote(role)}", "role")
    if checks.whole("nodes", nodes, 1, MAX_NODES) == spec.nodes:
        return {}
    _check_size(spec, record, nodes)
    return {"nodes": nodes, **({"gpus": nodes * spec.node_gpus} if spec.node_gpus else {})}


def _resized_role(spec: Spec, pods: int, name: str) -> dict[str, object]:
    """The fields that change."""
    index = _role_to_resize(spec, name)
    role, written = spec.roles[index], list(spec.given["roles"])
    if checks.whole("nodes", pods, 1, MAX_PODS) == role.pods:
        return {}
    with inside(f"role {quote(role.name)}"):
        _check_whole_slices("pods", pods, role.step)
        if "min_pods" in written[index] and pods < role.min_pods:
            raise InputError(f"pods {pods} is under its min_pods {role.min_pods}")
    written[index] = {**written[index], "pods": pods}
    return {"roles": written}


def _role_to_resize(spec: Spec, name: str) -> int:
    names = [role.name for role in spec.roles]
    if checks.text("role", name):
        if name not in names:
            raise InputError(f"role: it has no role {quote(name)}. {suggest(name, names)}", "role")
        return names.index(name)
    meant = [i for i, role in enumerate(spec.given["roles"]) if "min_pods" in role] or range(len(names))
    if len(meant) > 1:
        raise InputError(f"role: say which to resize. {suggest('', names)}", "role")
    return meant[0]


def _check_whole_slices(field: str, count: int, size: int) -> None:
    if count % size:
        below = count - count % size
        raise InputError(
            f"{field} {count} is not whole slices of {size}. Use {f'{below} or {below + size}' if below else size}."
        )


def _check_size(spec: Spec, record: Record, nodes: int) -> None:
    _check_whole_slices("nodes", nodes, spec.slice)
    if record.held and set(record.held.sizes) != {spec.slice}:
        raise InputError(f"it can't be resized, as it is not whole slices of {spec.slice}. Give slice when placing it.")
    if "min_nodes" in spec.given and nodes < spec.min_nodes:
        raise InputError(f"nodes {nodes} is under its min_nodes {spec.min_nodes}")


def update(
    ledger: Ledger,
    record: Record,
    checkpoint_at: float | None,
    exclude: Hostlist | None,
    abandon: RanksByRole,
    terms: Mapping[str, object],
) -> None:
    """`terms` are fields of a Job that have no bearing on which nodes it may hold. None leaves one as it is."""
    updated, topology = record, ledger.state.topology
    with inside(f"job {quote(record.id)}"):
        if given := {name: value for name, value in terms.items() if value is not None}:
            if (spec := _with_fields(ledger, record.spec, **given)) != record.spec:
                updated = with_request(record, spec)
            _check_terms(ledger, record, spec)
        if exclude is not None:
            with inside("exclude"):
                names = topology.names[topology.nodes_named(exclude)].tolist()
            if set(names) != record.spec.exclude:
                updated = with_request(updated, _with_fields(ledger, updated.spec, exclude=names))
        if checkpoint_at is not None:
            # The reporter's clock may run ahead of ours, and reports may come out of order.
            at = min(checks.seconds("checkpoint_at", checkpoint_at), ledger.state.now)
            if record.checkpoint_at is None or at > record.checkpoint_at:
                updated = replace(updated, checkpoint_at=at)
    avoids_others = updated.spec.exclude != record.spec.exclude
    if abandon and (held := _having_abandoned(record, abandon)):  # it is repaired as if their nodes had left
        updated = with_nodes(ledger, updated, held, None, "moved")
        ledger.damaged.add(record.id)
        ledger.needs_pass = True
    elif record.moving and (avoids_others or not updated.spec.movable):  # its target may be among those
        updated = with_nodes(ledger, updated, record.held, None, "plan")
    if avoids_others and is_gathering_for(ledger, record.id):
        ledger.gather(None)
    if updated is not record:
        ledger.write("updated", [updated])


def _having_abandoned(record: Record, ranks: RanksByRole) -> Allocation | None:
    """None if it holds none of the ranks."""
    if not (held := record.held):
        return None
    is_lost = np.zeros(len(held.nodes), np.bool_)
    for name, span in held.ranks_by_name(record.spec.roles).items():
        is_lost[span] = np.isin(np.arange(span.stop - span.start), ranks.get(name, ()))
    return held.having_lost_ranks(is_lost) if (held.nodes[is_lost] != LOST).any() else None


def _check_terms(ledger: Ledger, record: Record, spec: Spec) -> None:
    _check_backfill(ledger, record, spec)
    _check_protection(ledger, record, spec)


def _check_backfill(ledger: Ledger, record: Record, spec: Spec) -> None:
    """Or a job could get onto gathered room with a short run time, and then keep the head waiting."""
    state, held = ledger.state, record.held
    stays_longer = record.backfilled and not spec.borrow and spec.duration_s > record.spec.duration_s
    if stays_longer and held and (state.column("holds")[held.present().nodes] & FOR_QUEUE_HEAD).any():
        raise InputError(
            f"duration_s can't be raised from {record.spec.duration_s:g}: the job was backfilled on room that is kept "
            "for the head of the queue, because it ends by then",
            "duration_s",
        )


def _check_protection(ledger: Ledger, record: Record, spec: Spec) -> None:
    """Or a tenant could go over its quota, and then keep the excess."""
    account = ledger.quotas.terms_of(spec).account
    gains_protection = record.spec.preemptible and not spec.preemptible and ledger.state.held_gpus(record)
    if gains_protection and account and (account.used_gpus > account.gpus or account.gpu_type == ""):
        raise InputError(
            f"preemptible can't become false, as it is not within the quota of tenant {quote(account.tenant)}",
            "preemptible",
        )
    before = ledger.quotas.terms_of(record.spec).account
    changes_quota = account and before and account.gpu_type != before.gpu_type
    if changes_quota and not spec.preemptible and ledger.state.held_gpus(record):
        raise InputError("gpu_type can't move a job to another quota while it is not preemptible", "gpu_type")
