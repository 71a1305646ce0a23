"""Changes that a job's owner asks for: its size, its terms, the nodes that it avoids, its checkpoint."""

import math
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import checks
from rackfit.cluster.allocation import in_role_order
from rackfit.cluster.errors import InputError, counted, inside, quote, suggest
from rackfit.cluster.holds import FOR_QUEUE_HEAD
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.job import Spec
from rackfit.cluster.limits import MAX_NODES, MAX_PODS
from rackfit.cluster.record import Record
from rackfit.engine.gathering import is_gathering_for
from rackfit.engine.growth import grow
from rackfit.engine.handovers import running_on, with_nodes, without_slices
from rackfit.engine.ledger import Ledger


def _respecified(ledger: Ledger, record: Record, **fields: object) -> Record:
    spec = record.spec
    origin = record.origin or (spec.nodes, spec.min_nodes, spec.priority)
    most_shut_gpus = 0 if fields.keys() & {"nodes", "roles"} else record.most_shut_gpus
    spec = ledger.state.specs.resolve({**spec.given, **fields})
    return replace(record, spec=spec, origin=origin, most_shut_gpus=most_shut_gpus)


def resize(ledger: Ledger, record: Record, nodes: int, role: str) -> str:
    """Returns why a rigid job could not grow, or "" if all is well."""
    failure = (_resize_role if record.spec.roles else _resize_nodes)(ledger, record, nodes, role)
    if ledger.state.jobs[record.id] is not record and is_gathering_for(ledger, record.id):
        ledger.gather(None)
    return failure


def _resize_nodes(ledger: Ledger, record: Record, nodes: int, role: str) -> str:
    spec, held = record.spec, record.held
    with inside(f"job {quote(record.id)}"):
        if role:
            raise InputError(f"role: it has no roles, so not {quote(role)}", "role")
        if checks.whole("nodes", nodes, 1, MAX_NODES) == spec.nodes:
            return ""
        _check_size(spec, record, nodes)
        fields = {"nodes": nodes, **({"gpus": nodes * spec.node_gpus} if spec.node_gpus else {})}
        resized = _respecified(ledger, record, **fields)
    if held and len(held.nodes) > nodes:
        dropped = list(range(nodes // spec.slice, len(held.sizes)))
        _write_shrunk(ledger, record, without_slices(ledger, resized, dropped, "resized"))
    elif held and len(held.nodes) < resized.spec.min_nodes:
        if record.status != "placed":
            return f"did not grow: it is {record.status}, and has no min_nodes under which to wait for more"
        if grow(ledger, resized, resized.spec):
            return _no_room(ledger, spec, f"{nodes - len(held.nodes):,} more nodes")
    else:
        if record.moving:
            resized = with_nodes(ledger, resized, held, None, "resized")
        ledger.write("updated", [resized])
    return ""


def _no_room(ledger: Ledger, spec: Spec, more: str) -> str:
    why, headroom = f"did not grow: there is no free room for {more}", ledger.quotas.terms_of(spec).headroom()
    if headroom == math.inf:
        return why
    return f"{why} within the {counted(int(max(headroom, 0)), 'GPU')} that its tenant may still take"


def _write_shrunk(ledger: Ledger, before: Record, after: Record) -> None:
    ledger.write("notice" if after.handover and after.handover is not before.handover else "updated", [after])


def _resize_role(ledger: Ledger, record: Record, pods: int, name: str) -> str:
    spec, held = record.spec, record.held
    with inside(f"job {quote(record.id)}"):
        index = _role_to_resize(spec, name)
        role, written = spec.roles[index], list(spec.given["roles"])
        if checks.whole("nodes", pods, 1, MAX_PODS) == role.pods:
            return ""
        with inside(f"role {quote(role.name)}"):
            _check_whole_slices("pods", pods, role.step)
            if "min_pods" in written[index] and pods < role.min_pods:
                raise InputError(f"pods {pods} is under its min_pods {role.min_pods}")
        written[index] = {**written[index], "pods": pods}
        resized = _respecified(ledger, record, roles=written)
    if not held:
        ledger.write("updated", [resized])
        return ""
    ranks, roles = held.ranks_of_role(index), resized.spec.roles
    if (lacking := roles[index].min_pods - (ranks.stop - ranks.start)) > 0:
        if record.status != "placed":
            return f"did not grow: it is {record.status}, and has no min_pods under which to wait for more"
        return _no_room(ledger, spec, counted(lacking, "more pod")) if grow(ledger, resized, resized.spec) else ""
    is_kept = np.ones(len(held.nodes), np.bool_)
    is_kept[ranks.start + pods : ranks.stop] = False
    kept = in_role_order(roles, held.only(is_kept))
    if is_kept.all() and record.moving:
        ledger.write("updated", [with_nodes(ledger, resized, kept, None, "resized")])
    elif is_kept.all():
        ledger.write("updated", [replace(resized, held=kept)])
    else:
        leaving = running_on(ledger, record, held.only(~is_kept))
        _write_shrunk(ledger, record, with_nodes(ledger, resized, kept, leaving, "resized"))
    return ""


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
    ledger: Ledger, record: Record, checkpoint_at: float | None, exclude: Hostlist | None, terms: Mapping[str, object]
) -> None:
    """`terms` are fields of a Job that have no bearing on which nodes it may hold. None leaves one as it is."""
    updated = record
    with inside(f"job {quote(record.id)}"):
        if given := {name: value for name, value in terms.items() if value is not None}:
            if (respecified := _respecified(ledger, record, **given)).spec != record.spec:
                updated = respecified
            _check_backfill(ledger, record, updated.spec)
            _check_protection(ledger, record, updated.spec)
        if exclude is not None:
            with inside("exclude"):
                names = ledger.state.topology.names[ledger.state.topology.nodes_named(exclude)].tolist()
            if set(names) != record.spec.exclude:
                updated = _respecified(ledger, updated, exclude=names)
        if checkpoint_at is not None:
            # The reporter's clock may run ahead of ours, and reports may come out of order.
            at = min(checks.seconds("checkpoint_at", checkpoint_at), ledger.state.now)
            if record.checkpoint_at is None or at > record.checkpoint_at:
                updated = replace(updated, checkpoint_at=at)
    avoids_others = updated.spec.exclude != record.spec.exclude
    if record.moving and (avoids_others or not updated.spec.movable):  # its target may be among those
        updated = with_nodes(ledger, updated, record.held, None, "plan")
    if avoids_others and is_gathering_for(ledger, record.id):
        ledger.gather(None)
    if updated is not record:
        ledger.write("updated", [updated])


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
