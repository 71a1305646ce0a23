"""Settings, tenants and reservations: Python values to messages, and messages to Python values."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.json_format import MessageToDict

from rackfit.cluster import Reservation
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.schema import SettingsChange, validated
from rackfit.cluster.reservations import SHAPE_FIELDS, moment
from rackfit.cluster.roles import fields_of
from rackfit.engine import TenantState
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.input_messages import as_list, built


def _with_quota_apart(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A message has a field for each of the two forms of a quota. One that names no type guarantees nothing."""
    if not isinstance(quota := fields.get("quota_gpus"), Mapping):
        return dict(fields)
    return {**fields, "quota_gpus": None if quota else 0, "quota_gpus_by_type": quota}


def settings_fields(change: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an UpdateSettingsRequest, from a change in a snapshot's words."""
    fields: dict[str, Any] = dict(validated(SettingsChange, dict(change)))
    for name, tenant in fields.get("tenants", {}).items():
        with inside(f"tenant {quote(name)}"):
            fields["tenants"][name] = built(pb.Tenant, _with_quota_apart(tenant))
    return fields


def settings_change(request: pb.UpdateSettingsRequest) -> dict[str, Any]:
    """Whole numbers come as text, as they do from a file."""
    change = MessageToDict(request, preserving_proto_field_name=True)
    change.pop("request_id", None)
    for name, tenant in change.get("tenants", {}).items():
        if "quota_gpus_by_type" in tenant:
            if "quota_gpus" in tenant:
                raise InputError(f"tenant {quote(name)}: give quota_gpus or quota_gpus_by_type, not both")
            tenant["quota_gpus"] = tenant.pop("quota_gpus_by_type")
    return change


def tenant_message(tenant: TenantState) -> pb.TenantState:
    return pb.TenantState(**_with_quota_apart(vars(tenant)))


def tenant_state(message: pb.TenantState) -> TenantState:
    fields: dict[str, Any] = {"name": message.name, **{field.name: value for field, value in message.ListFields()}}
    if "quota_gpus_by_type" in fields:
        fields["quota_gpus"] = dict(sorted(fields.pop("quota_gpus_by_type").items()))
    return TenantState(**fields)


def reservation_message(reservation: Reservation) -> pb.Reservation:
    fields = vars(reservation) | {"names": as_list(reservation.names or ())}
    with inside(f"reservation {quote(reservation.id)}"):
        fields |= {field: moment(field, fields[field]) for field in ("start", "end")}
        if reservation.shape is not None:
            with inside("shape"):
                fields["shape"] = built(pb.Shape, fields_of("it", reservation.shape, SHAPE_FIELDS, ("nodes",)))
        return built(pb.Reservation, fields)


def reservation_of(message: pb.Reservation) -> Reservation:
    shape = {field.name: dict(value) if field.is_repeated else value for field, value in message.shape.ListFields()}
    return Reservation(
        id=message.id,
        start=message.start,
        end=message.end,
        tenant=message.tenant if message.HasField("tenant") else None,
        names=",".join(message.names),
        shape=shape if message.HasField("shape") else None,
    )
