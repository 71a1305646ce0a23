"""Changes that a job's owner asks for: its size, its priority, the nodes that it avoids, its checkpoint."""

from msgspec.structs import replace

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, inside, quote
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


def resize(ledger: Ledger, record: Record, nodes: int) -> str:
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
    ledger: Ledger, record: Record, priority: int | None, checkpoint_at: float | None, exclude: Hostlist | None
) -> None:
    updated = record
    with inside(f"job {quote(record.id)}"):
        if priority is not None and priority != record.spec.priority:
            updated = _respecified(ledger, updated, priority=priority)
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
    if updated.spec.exclude != record.spec.exclude:
        if record.moving:  # its target may be among them
            updated = with_nodes(ledger, updated, record.held, None, "plan")
        if is_gathering_for(ledger, record.id):
            ledger.gather(None)
    if updated is not record:
        ledger.write("updated", [updated])
