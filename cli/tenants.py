"""`rackfit tenants` and `configure`."""

from pathlib import Path
from typing import Any

from rackfit.cli import output
from rackfit.cli.source import Source, check_output
from rackfit.cluster.errors import InputError, inside
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.schema import SettingsChange, validated
from rackfit.cluster.formats.text import read_text
from rackfit.engine import TenantState

_HEADER = (
    "tenant", "GPUs", "quota", "limit", "weight", "share", "used", "running", "queued", "longest wait", "mean wait",
    "preempted", "",
)  # fmt: skip


def _row(tenant: TenantState, depth: int, has_counts: bool) -> tuple[object, ...]:
    return (
        "  " * depth + (tenant.name or "(none)"),
        tenant.gpus,
        output.quota_text(tenant.quota_gpus),
        "" if tenant.limit_gpus is None else tenant.limit_gpus,
        f"{tenant.weight:g}",
        f"{tenant.share:.1%}",
        f"{tenant.used_share:.1%}",
        tenant.running_jobs,
        tenant.queued_jobs,
        output.span_text(tenant.longest_wait_s) if tenant.queued_jobs else "",
        output.span_text(tenant.waited_s / tenant.starts) if has_counts and tenant.starts else "",
        tenant.preemptions if has_counts else "",
        "",
    )


def list_all(source: Source, as_json: bool) -> None:
    with source.opened() as scheduler:
        tenants = scheduler.tenants()
    if as_json:
        output.print_json({"tenants": list(map(vars, tenants))})
        return
    if not tenants:
        print("There are no tenants.")
    depths: dict[str | None, int] = {}
    for tenant in tenants:
        depths[tenant.name] = depths.get(tenant.parent, -1) + 1
    output.print_table(_HEADER, (_row(tenant, depths[tenant.name], source.is_server) for tenant in tenants))


def configure(source: Source, path: Path, as_json: bool) -> None:
    if source.out:
        check_output(source.out, path)
    with inside(str(path)):
        text = read_text(path)
        document, *more = documents.parse(text) or [None]
        if more or not document or not isinstance(document, dict):
            raise InputError("changes are one mapping, such as: tenants: {vision: {quota_gpus: 512}}")
        with documents.with_lines(text):
            change: dict[str, Any] = dict(validated(SettingsChange, document))
    with source.opened(changing=True) as scheduler, inside(str(path)), documents.with_lines(text):
        scheduler.update_settings(**change)
    if as_json:
        output.print_json({"set": list(change)})
    else:
        print(f"Done: {', '.join(change)}.")
