"""What only a job with roles has, as JSON's values: its roles, and arrays with an item for each of its pods."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.arrays import Int64s
from rackfit.cluster.roles import LayerSpec, RoleSpec

# These are part of the format, so they never change, whatever becomes of a role's defaults.
_USUAL_ROLE: dict[str, Any] = {
    "resources": (), "layers": (), "within": -1, "group": "", "balanced": False, "max_per_node": 0, "compact": True,
    "gpu_type": None, "selector": (), "exclude": frozenset(),
}  # fmt: skip
_MOST_LISTED = 64


def pairs(value: Any) -> tuple[Any, ...]:
    """Labels or amounts."""
    return tuple(map(tuple, value))


def of_role(one: RoleSpec, given: Mapping[str, Any]) -> Any:
    named = one._asdict().items()
    unusual = {name: value for name, value in named if name not in _USUAL_ROLE or value != _USUAL_ROLE[name]}
    return unusual | {"exclude": given["exclude"]} if one.exclude else unusual


def role(value: Any) -> RoleSpec:
    named = _USUAL_ROLE | value
    named["resources"], named["selector"] = pairs(named["resources"]), pairs(named["selector"])
    named["layers"] = tuple(LayerSpec(*layer) for layer in named["layers"])
    named["exclude"] = frozenset(hostlist.expand(named["exclude"]))
    return RoleSpec(**named)


def of_array(array: Int64s) -> Any:
    """Neighbouring pods differ in the same few ways, so a long array is kept as its differences, compressed."""
    if len(array) <= _MOST_LISTED:
        return array.tolist()
    steps = np.diff(array.astype(np.int32), axis=0)
    kind = "i1" if np.abs(steps).max(initial=0) < 128 else "<i4"
    packed = base64.b64encode(zlib.compress(steps.astype(kind).tobytes(), 1)).decode()
    return {"length": len(array), "first": array[0].tolist(), "type": kind, "steps": packed}


def array(value: Any) -> Int64s:
    if type(value) is list:
        return np.array(value, np.int64)
    first = np.array([value["first"]], np.int64)
    steps = np.frombuffer(zlib.decompress(base64.b64decode(value["steps"])), value["type"])
    whole: Int64s = np.concatenate((first, steps.reshape(value["length"] - 1, *first.shape[1:]))).cumsum(axis=0)
    return whole
