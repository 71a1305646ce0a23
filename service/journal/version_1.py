"""Reading the values of a version-1 journal, which lists their fields by position. Later versions name them."""

from typing import Any

_SPEC = (
    "nodes", "min_nodes", "slice", "slice_level", "within", "compact", "exclusive", "max_slices_per_rack", "gpu_type",
    "selector", "exclude", "gpus_per_node", "node_gpus", "priority", "preemptible", "grace_s", "borrow", "movable",
    "restart_s", "duration_s", "tenant", "given",
)  # fmt: skip
_RECORD = (
    "id", "spec", "submitted_at", "order", "generation", "held", "started_at", "awaiting", "handover", "checkpoint_at",
    "degraded_until", "backfilled", "preempts", "shrinks", "origin", "moved_at",
)  # fmt: skip
_HANDOVER = ("cause", "leaving", "deadline", "generation", "by", "stage", "target")


def named_spec(values: list[Any]) -> dict[str, Any]:
    fields = dict(zip(_SPEC, values, strict=True))
    return fields | {"may_preempt": fields["given"].get("may_preempt", True)}


def named_record(values: list[Any]) -> dict[str, Any]:
    fields = _named(_RECORD, values)
    return fields | {"handover": _named(_HANDOVER, fields["handover"])} if "handover" in fields else fields


def _named(names: tuple[str, ...], values: list[Any]) -> dict[str, Any]:
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}
