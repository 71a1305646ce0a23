"""From a Cluster to a snapshot document. What has its default value is left out."""

import json
from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from typing import Any

from rackfit.cluster import hostlist
from rackfit.cluster.allocation import LOST, Allocation
from rackfit.cluster.calendar import booking_of
from rackfit.cluster.formats.plan_file import applying_entry, score_entry
from rackfit.cluster.formats.schema import number_or_text
from rackfit.cluster.formats.snapshot_ranks import rank_entries
from rackfit.cluster.formats.snapshot_reader import VERSION
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.resources import quantities_of
from rackfit.cluster.settings import REMEDIES, Planning, Spares, Timing
from rackfit.cluster.standbys import Pool
from rackfit.cluster.state import Cluster
from rackfit.cluster.tenants import Tenant
from rackfit.cluster.topology import Topology


def _present(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, "", [], (), {}) and value is not False}


def snapshot_of(cluster: Cluster) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, Iterator) else value for key, value in _document(cluster).items()}


def snapshot_as_json(cluster: Cluster) -> Iterator[str]:
    """In small pieces, so that a server's other threads can run in between, and nothing large is built."""
    for index, (key, value) in enumerate(_document(cluster).items()):
        yield f"{',' if index else '{'}{json.dumps(key)}:"
        if isinstance(value, Iterator):
            yield "["
            for position, item in enumerate(value):
                yield f"{',' if position else ''}{json.dumps(item)}\n"
            yield "]"
        else:
            yield json.dumps(value)
    yield "}\n"


def _document(cluster: Cluster) -> dict[str, Any]:
    """Its two long lists come as iterators."""
    topology, settings, gathering = cluster.topology, cluster.settings, cluster.gathering
    tenants, lent = settings.tenants, cluster.lent_gpu_s
    remedies = {} if settings.remedies == REMEDIES else {"remedies": list(settings.remedies)}
    document = _present(
        version=VERSION,
        now=cluster.now or None,
        revision=cluster.revision or None,
        levels=list(topology.levels),
        gpus_per_node=settings.gpus_per_node,
        slice=settings.slice,
        spares=_spares(settings.spares),
        timing=_unusual(settings.timing),
        planning=_unusual(settings.planning),
        defaults=_job_fields(topology, settings.defaults),
        tenants={
            name: _tenant(tenants.get(name)) | _present(lent_gpu_s=lent.get(name)) for name in sorted({*tenants, *lent})
        },
        fair_share=_present(half_life_s=settings.half_life_s or None),
        usage=_present(**cluster.usage._asdict()) if settings.half_life_s else None,
        nodes=_nodes(topology, settings.gpus_per_node) if topology.size else None,
        reservations=[
            _present(**vars(one), absent=hostlist.compress(sorted(booking_of(topology, one).absent)))
            for one in cluster.reservations
        ],
        down=topology.hostlist(topology.in_order((cluster.health & DOWN).nonzero()[0])),
        drained=topology.hostlist(topology.in_order((cluster.health & DRAINED).nonzero()[0])),
        failures=[
            _present(node=name, returns_at=flaps.returns_at) | {"failed_at": list(flaps.failed_at)}
            for name, flaps in sorted(cluster.flaps.items())
        ],
        gathering=gathering
        and {"job": gathering.job, "nodes": topology.hostlist(gathering.nodes), "until": gathering.until},
        applying=cluster.applying and applying_entry(cluster.applying),
        last_plan=score_entry(cluster.last_plan),
        spent=cluster.spent,
        pools=_pools(cluster),
        pools_planned=cluster.pools_planned,
        jobs=(_job(cluster, record) for record in cluster.records) if cluster.records else None,
    )
    return document | remedies


def _spares(spares: Spares) -> dict[str, Any]:
    if spares.auto:
        return _present(policy="auto", borrower_worth=spares.borrower_worth, swap_s=spares.swap_s)
    if not spares.pooled:
        return {"policy": "per-rack", "per_rack": spares.per_rack} if spares.per_rack else {"policy": "none"}
    size = {"target": spares.target, "down_fraction": spares.down_fraction} if spares.standby is None else {}
    return _present(
        policy="pooled", standby=spares.standby, **size, level=spares.level, per_rack=spares.per_rack or None
    )


def _pools(cluster: Cluster) -> list[dict[str, Any]]:
    held: dict[Pool, list[str]] = {pool: [] for pool in cluster.pools}
    for standby in sorted(cluster.standbys, key=lambda standby: cluster.topology.place_of[standby.nodes[0]]):
        held.setdefault(standby.pool, []).append(cluster.topology.hostlist(standby.nodes))
    return [
        pool._asdict() | {"path": list(pool.path), "wanted": cluster.pools.get(pool, 0), "held": held[pool]}
        for pool in sorted(held)
    ]


def _tenant(tenant: Tenant | None) -> dict[str, Any]:
    """One that is listed always states something."""
    return (_unusual(tenant) or {"weight": tenant.weight}) if tenant else {}


def _unusual(settings: Timing | Planning | Tenant) -> dict[str, Any]:
    usual = vars(type(settings)())
    return {key: value for key, value in vars(settings).items() if value != usual[key]}


def _nodes(topology: Topology, usual_gpus: int) -> Iterator[dict[str, Any]]:
    return (
        _present(
            names=hostlist.compress(map(itemgetter(0), members)),
            path=list(rack.path),
            gpus=None if kind.gpus == usual_gpus else kind.gpus,
            gpu_type=kind.gpu_type,
            labels=dict(kind.labels),
            resources=quantities_of(kind.resources),
            used=quantities_of(kind.used),
        )
        for rack in topology.racks
        for kind, members in groupby(zip(rack.names, rack.kinds, strict=True), key=itemgetter(1))
    )


def hostlists(topology: Topology, allocation: Allocation) -> list[str]:
    """One for each slice. A rank whose node has left the cluster reads `lost`."""
    if allocation.has_lost:
        names = [topology.names[node] if node != LOST else "lost" for node in allocation.nodes.tolist()]
    else:
        names = topology.names[allocation.nodes].tolist()
    if len(allocation.sizes) == 1:
        return [hostlist.compress(names)]
    return [hostlist.compress(names[start:end]) for start, end in pairwise(accumulate(allocation.sizes, initial=0))]


def _job_fields(topology: Topology, given: Mapping[str, Any]) -> dict[str, Any]:
    """Or those of a role."""
    fields = dict(given)
    if "roles" in given:
        fields["roles"] = [_job_fields(topology, role) for role in given["roles"]]
    if "resources" in given:
        fields["resources"] = {name: number_or_text(quantity) for name, quantity in given["resources"].items()}
    # Nodes may have left since `exclude` was accepted. If that puts it over the limit, their names are left out.
    if "exclude" in given and hostlist.count(given["exclude"]) > topology.most_names:
        names = dict.fromkeys(hostlist.expand(given["exclude"]))
        fields["exclude"] = hostlist.compress(name for name in names if topology.node_named(name) is not None)
    return fields


def _job(cluster: Cluster, record: Record) -> dict[str, Any]:
    topology, spec = cluster.topology, record.spec
    timeless = not cluster.now and not record.awaiting  # then a reader's own clock stands for every time
    return {"id": record.id, **_job_fields(topology, spec.given)} | _present(
        **(_where(topology, spec, record.held) if record.held else {}),
        awaiting=record.awaiting and spec.takes_resources,  # for any other job, it follows from the notices
        submitted_at=None if timeless or record.submitted_at == record.started_at else record.submitted_at,
        started_at=None if timeless else record.started_at,
        checkpoint_at=record.checkpoint_at,
        degraded_until=record.degraded_until,
        generation=record.generation or None,
        moved_at=record.moved_at,
        evicted_from=record.evicted_from,
        most_shut_gpus=record.most_shut_gpus or None,
        guest=record.backfilled,
        preempts=list(record.preempts),
        shrinks=list(record.shrinks),
        submitted_as=record.origin,
        notice=record.handover and _notice(topology, spec, record.handover),
    )


def _where(topology: Topology, spec: Spec, held: Allocation) -> dict[str, Any]:
    if spec.roles:
        return {"ranks": list(rank_entries(topology, spec.roles, held))}
    lost_ranks = held.has_lost and (held.nodes == LOST).nonzero()[0].tolist()
    return {"slices": hostlists(topology, held), "gpu_indices": _indices(held), "lost_ranks": lost_ranks}


def _indices(allocation: Allocation | None) -> Any:
    if allocation is None or allocation.gpus is None:
        return None
    gpus = allocation.gpus.copy()
    gpus[allocation.nodes == LOST] = range(gpus.shape[1])
    return gpus.tolist()


def _notice(topology: Topology, spec: Spec, handover: Handover) -> dict[str, Any]:
    pods, leaving = (handover.leaving, None) if spec.roles else (None, handover.leaving)
    target_pods, target = (handover.target, None) if spec.roles else (None, handover.target)
    return _present(
        cause=handover.cause,
        deadline=handover.deadline,
        ranks=pods and list(rank_entries(topology, spec.roles + handover.removed_roles, pods)),
        removed_roles=[
            _present(name=role.name, gpus=role.gpus, resources=quantities_of(role.resources))
            for role in handover.removed_roles
        ],
        nodes=leaving and topology.hostlist(leaving.nodes),
        moves_to=target and hostlists(topology, target),
        moves_to_ranks=target_pods and list(rank_entries(topology, spec.roles, target_pods)),
        gpu_indices=_indices(leaving or target),
        exchange=handover.exchange or None,
        answered=handover.answered,
        generation=handover.generation,
        by=handover.by,
        stage=handover.stage,
    )
