"""The engine's values as JSON's, and back.

Unlike a snapshot file, this is exact and unchecked, and a job's defaults are already filled in. A node goes by its
place in the topology of the day, since ids last only as long as a process.

Fields go by name, and are left out where they have their usual value. So a field that is added to a class is stored
with no more ado, and what was stored before it existed still reads. A field that is renamed needs its old name here.
"""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec.structs import astuple, fields

from rackfit.cluster import hostlist
from rackfit.cluster.allocation import LOST, Allocation, gpu_columns
from rackfit.cluster.arrays import Int64s, ranges, run_lengths, run_starts
from rackfit.cluster.job import BesideSpec, Spec
from rackfit.cluster.racks import Kind, Rack, natural
from rackfit.cluster.record import Flaps, Gathering, Handover, Record
from rackfit.cluster.reservations import Reservation
from rackfit.cluster.roles import removed_role
from rackfit.cluster.settings import Planning, Settings, Spares, Timing
from rackfit.cluster.standbys import Pool, Standby
from rackfit.cluster.tenants import Tenant
from rackfit.cluster.topology import Topology
from rackfit.service.journal import pods, version_1

# These are part of the format, so they never change, whatever becomes of a job's defaults.
_USUAL_SPEC: dict[str, Any] = {
    "within": -1, "compact": True, "exclusive": False, "max_slices_per_rack": 0, "gpu_type": None, "selector": (),
    "exclude": frozenset(), "gpus_per_node": 0, "node_gpus": 0, "priority": 0, "preemptible": True, "may_preempt": True,
    "grace_s": 30.0, "borrow": False, "movable": False, "restart_s": 300.0, "duration_s": math.inf, "tenant": "",
    "resources": (), "roles": (), "beside": None, "reservation": "", "saves_on_notice": True,
}  # fmt: skip
_USUAL_TENANT: dict[str, Any] = {"weight": 1.0}  # and None for the rest
_SPEC_FIELDS = [field.name for field in dataclasses.fields(Spec)]
_DEFAULTS = {kind: [field.default for field in fields(kind)] for kind in (Record, Handover)}
_spec_texts: dict[int, tuple[Spec, str]] = {}  # by identity, which the Spec in the entry keeps from being reused

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=lambda value: value.tolist()).encode


def of_nodes(topology: Topology, nodes: Int64s) -> Any:
    places = topology.places(nodes)
    if len(places) <= 64:
        return places.tolist()
    starts = run_starts(places - np.arange(len(places)))
    return {"first": places[starts].tolist(), "count": run_lengths(starts, len(places)).tolist()}


def nodes(topology: Topology, value: Any) -> Int64s:
    if type(value) is list:
        return topology.nodes_at(np.array(value, np.int64))
    return topology.nodes_at(ranges(np.array(value["first"], np.int64), np.array(value["count"], np.int64)))


def _of_allocation(topology: Topology, one: Allocation) -> Any:
    if one.roles is None:
        return of_nodes(topology, one.nodes), one.sizes, one.gpus, one.has_lost
    assert one.gpus is not None
    arrays = {"nodes": topology.places(one.nodes), "sizes": np.array(one.sizes), "gpus": one.gpus, "roles": one.roles}
    return {name: pods.of_array(array) for name, array in arrays.items()}


def _allocation(topology: Topology, value: Any, columns: int = 0) -> Allocation:
    """`columns` is the length of a row of GPUs. A notice whose nodes have all left the cluster has no row to tell."""
    if type(value) is dict:
        places, sizes, indices, roles = (pods.array(value[name]) for name in ("nodes", "sizes", "gpus", "roles"))
        rows = indices.reshape(-1, columns)
        return Allocation(topology.nodes_at(places), tuple(sizes.tolist()), rows, LOST in places, roles)
    places, sizes, lists, has_lost = value
    gpu_rows = np.empty((0, columns), np.int64) if lists == [] else gpus(lists)
    return Allocation(nodes(topology, places), tuple(sizes), gpu_rows, has_lost)


def gpus(value: Any) -> Int64s | None:
    return None if value is None else np.array(value, np.int64)


def _of_spec(spec: Spec) -> str:
    """As text, so that jobs which ask alike are encoded once and share one Spec again when read."""
    if (known := _spec_texts.get(id(spec))) is None:
        if len(_spec_texts) >= 1024:
            _spec_texts.clear()
        named = ((name, getattr(spec, name)) for name in _SPEC_FIELDS)
        unusual = {name: value for name, value in named if name not in _USUAL_SPEC or value != _USUAL_SPEC[name]}
        if spec.exclude:
            unusual["exclude"] = spec.given.get("exclude") or hostlist.compress(sorted(spec.exclude))
        if spec.roles:
            unusual["roles"] = list(map(pods.of_role, spec.roles, spec.given["roles"]))
        known = _spec_texts[id(spec)] = spec, dumps(unusual)
    return known[1]


@lru_cache(maxsize=4096)
def _spec(text: str) -> Spec:
    value = json.loads(text)
    named = _USUAL_SPEC | (version_1.named_spec(value) if type(value) is list else value)
    named["selector"], named["resources"] = pods.pairs(named["selector"]), pods.pairs(named["resources"])
    named["exclude"] = frozenset(hostlist.expand(named["exclude"]))
    named["roles"] = tuple(map(pods.role, named["roles"]))
    named["beside"] = named["beside"] and BesideSpec(*named["beside"])
    return Spec(**named)


def _unusual_fields(one: Record | Handover) -> dict[str, Any]:
    named = zip(one.__struct_fields__, astuple(one), _DEFAULTS[type(one)], strict=True)
    return {name: value for name, value, default in named if value is not default and value != default}


def of_record(topology: Topology, one: Record) -> Any:
    named = _unusual_fields(one)
    named["spec"] = _of_spec(one.spec)
    if one.held:
        named["held"] = _of_allocation(topology, one.held)
    if one.handover:
        named["handover"] = {
            name: _of_allocation(topology, value) if type(value) is Allocation else value
            for name, value in _unusual_fields(one.handover).items()
        }
        if removed := one.handover.removed_roles:
            named["handover"]["removed_roles"] = [(role.name, role.gpus, role.resources) for role in removed]
    return named


def record(topology: Topology, value: Any) -> Record:
    named = version_1.named_record(value) if type(value) is list else value
    named["spec"] = spec = _spec(named["spec"])
    columns = gpu_columns(spec.roles) if spec.roles else spec.gpus_per_node
    if "held" in named:
        named["held"] = _allocation(topology, named["held"], columns)
    if handover := named.get("handover"):
        listed = handover.get("removed_roles", ())
        removed = tuple(removed_role(name, count, pods.pairs(amounts)) for name, count, amounts in listed)
        columns = gpu_columns(spec.roles + removed) if removed else columns
        allocations = {
            name: _allocation(topology, handover[name], columns) for name in ("leaving", "target") if name in handover
        }
        tuples = {"inherits": tuple(handover.get("inherits", ())), "removed_roles": removed}
        named["handover"] = Handover(**handover | allocations | tuples)
    named = {name: tuple(value) if type(value) is list else value for name, value in named.items()}
    return Record(**named)


def of_gathering(topology: Topology, one: Gathering | None) -> Any:
    return one and (one.job, _of_allocation(topology, Allocation(one.nodes, (len(one.nodes),))), one.until)


def gathering(topology: Topology, value: Any) -> Gathering | None:
    return None if value is None else Gathering(value[0], _allocation(topology, value[1]).nodes, value[2])


def of_flaps(by_node: Mapping[str, Flaps | None]) -> Any:
    return {name: one and (one.failed_at, one.returns_at) for name, one in by_node.items()}


def flaps(value: Any) -> dict[str, Any]:
    return {name: one and Flaps(tuple(one[0]), one[1]) for name, one in value.items()}


def of_pools(wanted: Mapping[Pool, int]) -> Any:
    return [(pool.path, pool.gpu_type, pool.nodes, count) for pool, count in wanted.items()]


def pools(value: Any) -> dict[Pool, int]:
    return {Pool(tuple(path), gpu_type, size): count for path, gpu_type, size, count in value}


def of_standbys(topology: Topology, held: Iterable[Standby]) -> Any:
    return [(pool.path, pool.gpu_type, pool.nodes, of_nodes(topology, numbers)) for pool, numbers in held]


def standbys(topology: Topology, value: Any) -> tuple[Standby, ...]:
    return tuple(
        Standby(Pool(tuple(path), gpu_type, size), nodes(topology, held)) for path, gpu_type, size, held in value
    )


def of_settings(one: Settings) -> Any:
    tenants = {
        name: {field: value for field, value in vars(tenant).items() if value != _USUAL_TENANT.get(field)}
        for name, tenant in one.tenants.items()
    }
    return dataclasses.asdict(dataclasses.replace(one, tenants={})) | {"tenants": tenants}


def settings(value: Any) -> Settings:
    parts = {"spares": Spares, "timing": Timing, "planning": Planning}
    nested = {name: kind(**value[name]) for name, kind in parts.items()}
    tenants = {name: Tenant(**_USUAL_TENANT | fields) for name, fields in value.get("tenants", {}).items()}
    tenants |= {name: Tenant(quota_gpus=gpus) for name, gpus in value.pop("quota_gpus", {}).items()}  # version 1
    return Settings(**value | nested | {"tenants": tenants, "remedies": tuple(value["remedies"])})


def of_reservation(one: Reservation) -> Any:
    return {name: value for name, value in vars(one).items() if value is not None}


def reservation(value: Any) -> Reservation:
    return Reservation(**value)


def of_rack(one: Rack) -> Any:
    """Nodes that are all alike have their kind written once."""
    kinds = one.kinds[:1] if one.kinds.count(one.kinds[0]) == len(one.kinds) else one.kinds
    return one.path, one.names, [kind if kind.resources or kind.used else kind[:3] for kind in kinds]


def rack(value: Any) -> Rack:
    path, names, kinds = value
    kinds = tuple(Kind(count, gpu_type, *map(pods.pairs, rest)) for count, gpu_type, *rest in kinds)
    return Rack(tuple(map(natural, path)), tuple(path), tuple(names), kinds * (len(names) // len(kinds)))
