"""Changes that a job's owner asks for: its size, its terms, the nodes that it avoids, its checkpoint."""

from collections.abc import Mapping

from msgspec.structs import replace

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.holds import FOR_QUEUE_HEAD
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.job import Spec
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.record import Record
from rackfit.engine.admission import grow
from rackfit.engine.gathering import is_gathering_for
from rackfit.engine.handovers import with_nodes, without_slices
from rackfit.engine.ledger import Ledger


def _respecified(ledger: Ledger, record: Record, **fields: object) -> Record:
    spec = record.spec
    origin = record.origin or (spec.nodes, spec.min_nodes, spec.priority)
    return replace(record, spec=ledger.state.specs.resolve({**spec.given, **fields}), origin=origin)


def resize(ledger: Ledger, record: Record, nodes: int, role: str) -> str:
    """Returns why a rigid job could not grow, or "" if all is well."""
    spec, held = record.spec, record.held
    with inside(f"job {quote(record.id)}"):
        if checks.whole("nodes", nodes, 1, MAX_NODES) == spec.nodes:
            return ""
        _check_size(spec, record, nodes)
        fields = {"nodes": nodes, **({"gpus": nodes * spec.node_gpus} if spec.node_gpus else {})}
        resized = _respecified(ledger, record, **fields)
    if held and len(held.nodes) > nodes:
        dropped = list(range(nodes // spec.slice, len(held.sizes)))
        resized = without_slices(ledger, resized, dropped, "resized")
        ledger.write("notice" if resized.handover is not record.handover and resized.handover else "updated", [resized])
    elif held and len(held.nodes) < resized.spec.min_nodes:
        if record.status != "placed":
            return f"did not grow: it is {record.status}, and has no min_nodes under which to wait for more"
        if not grow(ledger, resized, resized.spec, all_or_none=True):
            return f"did not grow: there is no free room for {nodes - len(held.nodes):,} more nodes"
    else:
        if record.moving:
            resized = with_nodes(ledger, resized, held, None, "resized")
        ledger.write("updated", [resized])
    if is_gathering_for(ledger, record.id):
        ledger.gather(None)
    return ""


def _check_size(spec: Spec, record: Record, nodes: int) -> None:
    if nodes % spec.slice:
        below = nodes - nodes % spec.slice
        choices = f"{below} or {below + spec.slice}" if below else spec.slice
        raise InputError(f"nodes {nodes} is not whole slices of {spec.slice}. Use {choices}.")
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
