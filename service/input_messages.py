"""Jobs and nodes as a caller describes them: Python values to messages, and messages to Python values."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from rackfit.cluster import InputError, Job, Nodes
from rackfit.cluster.errors import inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.resources import Quantity
from rackfit.cluster.roles import Beside, Layer, Role, fields_of
from rackfit.proto import scheduler_pb2 as pb

M = TypeVar("M")

_PLAIN_NUMBER = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})?")


def as_list(hostlist: Hostlist) -> Sequence[str]:
    return [hostlist] if isinstance(hostlist, str) else hostlist


def built(message: Callable[..., M], fields: Mapping[str, object]) -> M:
    """protobuf's own error does not say which field is to blame."""
    try:
        return message(**fields)
    except (TypeError, ValueError) as error:
        for name, value in fields.items():
            try:
                message(**{name: value})
            except (TypeError, ValueError):
                raise InputError(f"{name} can't be {quote(value)}") from None
        raise InputError(str(error)) from None


def _texts(field: str, quantities: object) -> dict[str, str]:
    if not isinstance(quantities, Mapping):
        raise InputError(f"{field} must map names to amounts, as in {{cpu: 8}}, not {quote(quantities)}")
    return {name: str(quantity) for name, quantity in quantities.items()}


def _quantities(texts: Mapping[str, str]) -> dict[str, Quantity]:
    """A number travels as text. It becomes a number again, if that is written in just the same way."""
    quantities: dict[str, Quantity] = {}
    for name, text in sorted(texts.items()):
        match = _PLAIN_NUMBER.fullmatch(text)
        number = match and (float(text) if match[1] else int(text))
        quantities[name] = number if number is not None and str(number) == text else text
    return quantities


def _listed(field: str, items: object) -> Sequence[Any]:
    if isinstance(items, str) or not isinstance(items, Sequence):
        raise InputError(f"{field} must be a list, not {quote(items)}")
    return items


def job_message(job: Job) -> pb.Job:
    fields: dict[str, Any] = {name: value for name, value in vars(job).items() if value is not None}
    try:
        _write_shared(fields)
        if "roles" in fields:
            fields["roles"] = [_role_message(i, role) for i, role in enumerate(_listed("roles", job.roles))]
        if "beside" in fields:
            with inside("beside"):
                given = fields_of("it", job.beside, Beside.__annotations__, Beside.__annotations__)
                fields["beside"] = built(pb.Beside, given)
        return built(pb.Job, fields)
    except InputError as error:
        raise InputError(f"job {quote(job.id)}: {error}") from None


def _role_message(index: int, role: object) -> pb.Role:
    name = role.get("name") if isinstance(role, Mapping) else None
    with inside(f"role {quote(name)}" if name and isinstance(name, str) else f"roles[{index}]"):
        fields = fields_of("a role", role, Role.__annotations__, ("name", "pods", "gpus"))
        _write_shared(fields)
        fields["layers"] = [_layer_message(*pair) for pair in enumerate(_listed("layers", fields.get("layers", ())))]
        return built(pb.Role, fields)


def _layer_message(index: int, layer: object) -> pb.Layer:
    with inside(f"layers[{index}]"):
        return built(pb.Layer, fields_of("a layer", layer, Layer.__annotations__, Layer.__annotations__))


def _write_shared(fields: dict[str, Any]) -> None:
    """Put the fields that both a job and a role have into the form that their messages take."""
    if "exclude" in fields:
        fields["exclude"] = as_list(fields["exclude"]) or [""]
    if "resources" in fields:
        fields["resources"] = _texts("resources", fields["resources"])


def _read_shared(message: Message) -> dict[str, Any]:
    """The fields that are set. Those that both a job and a role have are made plain values."""
    fields: dict[str, Any] = {field.name: value for field, value in message.ListFields()}
    if "selector" in fields:
        fields["selector"] = dict(fields["selector"])
    if "exclude" in fields:
        fields["exclude"] = fields["exclude"][0] if len(fields["exclude"]) == 1 else list(fields["exclude"])
    if "resources" in fields:
        fields["resources"] = _quantities(fields["resources"])
    return fields


def job_of(message: pb.Job) -> Job:
    fields = _read_shared(message)
    if "roles" in fields:
        fields["roles"] = list(map(_role_of, message.roles))
    if "beside" in fields:
        fields["beside"] = Beside(job=message.beside.job, level=message.beside.level)
    fields.setdefault("id", "")
    return Job(**fields)


def jobs_in(method: str, request: Any) -> Sequence[pb.Job]:
    """Those that a call would place or amend."""
    return [request.job] if method in ("Place", "AmendJob") else request.jobs if method == "PlaceBatch" else ()


def _role_of(message: pb.Role) -> dict[str, Any]:
    fields = {"name": message.name, "pods": message.pods} | _read_shared(message)
    if "layers" in fields:
        fields["layers"] = [Layer(level=layer.level, size=layer.size) for layer in message.layers]
    return fields


def nodes_message(index: int, nodes: Nodes) -> pb.Nodes:
    with inside(f"nodes[{index}]"):
        lists = {"names": as_list(nodes.names), "path": as_list(nodes.path)}
        amounts = {"resources": _texts("resources", nodes.resources), "used": _texts("used", nodes.used)}
        return built(pb.Nodes, vars(nodes) | lists | amounts)


def nodes_of(message: pb.Nodes) -> Nodes:
    return Nodes(
        names=list(message.names),
        path=list(message.path),
        gpus=message.gpus if message.HasField("gpus") else None,
        gpu_type=message.gpu_type,
        labels=dict(message.labels),
        resources=dict(message.resources),
        used=dict(message.used),
    )
