"""The annotations by which a workload asks for a topology, and sets its job's other fields."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from rackfit.cluster import InputError, checks
from rackfit.cluster.errors import inside, quote, suggest
from rackfit.cluster.limits import MAX_LAYERS, MAX_NODES
from rackfit.service.kube.template import KUEUE, OWN

# Each of these comes after either prefix.
_REQUIRED, _PREFERRED, _UNCONSTRAINED = (f"podset-{how}-topology" for how in ("required", "preferred", "unconstrained"))
_SLICE_LEVEL, _SLICE_SIZE, _GROUP = "podset-slice-required-topology", "podset-slice-size", "podset-group-name"
_LAYERS = f"{_SLICE_LEVEL}-constraints"
_TOPOLOGY = (_REQUIRED, _PREFERRED, _UNCONSTRAINED, _SLICE_LEVEL, _SLICE_SIZE, _GROUP, _LAYERS)
INDEPENDENT = f"{OWN}independent"  # each pod is a gang of its own, though a Job or a StatefulSet has made it
_GO_FLAGS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)


class LevelLabel(NamedTuple):
    label: str
    source: str  # what named it, for errors


class TopologyRequest(NamedTuple):
    """Of one role. As in Kueue, a role that asks for anything is cut into slices only as it asks."""

    required: LevelLabel | None = None
    preferred: LevelLabel | None = None
    compact: bool | None = None
    layers: tuple[tuple[LevelLabel, int], ...] = ()  # coarse to fine, each with its number of pods; 0 is all
    group: str = ""


def whole(key: str, text: str, least: int = 1, most: int = MAX_NODES) -> int:
    return checks.whole(key, int(text) if text.isascii() and text.isdigit() and len(text) < 16 else text, least, most)


def _flag(key: str, text: str) -> bool:
    return checks.flag(key, _GO_FLAGS.get(text.lower(), text))


def is_independent(annotations: Mapping[str, str]) -> bool:
    """A value that is no flag is refused later, with the gang's other fields."""
    return _GO_FLAGS.get(annotations.get(INDEPENDENT, "").lower(), False)


def _seconds(key: str, text: str) -> int:
    return whole(key, text, 0, 10**9)


_OF_THE_GANG: dict[str, Callable[[str, str], Any]] = {
    **dict.fromkeys((f"{OWN}{key}" for key in ("movable", "preemptible", "borrow", "exclusive")), _flag),
    **dict.fromkeys((f"{OWN}{key}" for key in ("restart-s", "duration-s", "hold-s")), _seconds),
    f"{OWN}max-slices-per-rack": whole,
    INDEPENDENT: _flag,
}
_OF_A_ROLE = tuple(f"{prefix}{key}" for prefix in (KUEUE, OWN) for key in _TOPOLOGY)


def gang_fields(of_roles: Iterable[Mapping[str, str]], of_owner: Mapping[str, str]) -> dict[str, Any]:
    """By their names in a Job, but for `hold_s` and `independent`. The owner's win: they need no new pods to change."""
    texts: dict[str, str] = {}
    for annotations in of_roles:
        for key, text in annotations.items():
            if key not in _OF_A_ROLE and texts.setdefault(key, text) != text and key not in of_owner:
                raise InputError(
                    f"{key} is for the whole gang, but its pods give {quote(texts[key])} and {quote(text)}"
                )
    fields = {}
    for key, text in (texts | {key: text for key, text in of_owner.items() if key.startswith(OWN)}).items():
        if key in _OF_A_ROLE:
            raise InputError(f"{key} belongs on the pod template, not on its owner")
        if key not in _OF_THE_GANG:
            raise InputError(f"the annotation {quote(key)} is not known. {suggest(key, [*_OF_THE_GANG, *_OF_A_ROLE])}")
        fields[key.removeprefix(OWN).replace("-", "_")] = _OF_THE_GANG[key](key, text)
    return fields


def topology_request(annotations: Mapping[str, str]) -> TopologyRequest:
    key_of: dict[str, str] = {}  # with the prefix that it was written with
    for name in _TOPOLOGY:
        keys = [key for key in (f"{OWN}{name}", f"{KUEUE}{name}") if key in annotations]
        if len({annotations[key] for key in keys}) > 1:
            raise InputError(f"{' and '.join(keys)} disagree")
        if keys:
            key_of[name] = keys[0]
    for names in ((_REQUIRED, _PREFERRED, _UNCONSTRAINED), (_LAYERS, _SLICE_LEVEL)):
        if len(given := [key_of[name] for name in names if name in key_of]) > 1:
            raise InputError(f"give only one of {' and '.join(given)}")
    if (_SLICE_LEVEL in key_of) != (_SLICE_SIZE in key_of):
        raise InputError(f"{_SLICE_LEVEL} and {_SLICE_SIZE} go together: give both")
    if _GROUP in key_of and not key_of.keys() & {_REQUIRED, _PREFERRED}:
        raise InputError(f"{key_of[_GROUP]} needs {_REQUIRED} or {_PREFERRED}")

    labels = {name: LevelLabel(annotations[key], key) for name, key in key_of.items()}
    request = TopologyRequest(required=labels.get(_REQUIRED), preferred=labels.get(_PREFERRED))
    if key := key_of.get(_UNCONSTRAINED):
        request = request._replace(compact=not _flag(key, annotations[key]))
    if key := key_of.get(_SLICE_SIZE):
        request = request._replace(layers=((labels[_SLICE_LEVEL], whole(key, annotations[key])),))
    if key := key_of.get(_LAYERS):
        request = request._replace(layers=_layers(key, annotations[key]))
    if key := key_of.get(_GROUP):
        request = request._replace(group=annotations[key])
    return request


def _layers(key: str, text: str) -> tuple[tuple[LevelLabel, int], ...]:
    try:
        listed = [(one["topology"], one["size"]) for one in json.loads(text)]
    except (ValueError, TypeError, KeyError, RecursionError):
        listed = []
    if not 1 <= len(listed) <= MAX_LAYERS:
        raise InputError(f'{key} must be a JSON list of 1 to {MAX_LAYERS} like {{"topology": "LABEL", "size": 16}}')
    with inside(key):
        return tuple(
            (LevelLabel(checks.name("topology", label), key), checks.whole("size", size, 1, MAX_NODES))
            for label, size in listed
        )
