"""Keeping the server's tenants as the labels and annotations of Namespaces describe them.

The controller keeps no state, yet must tell its own tenants from those that an operator has set. So beside each of its
own it lists an empty one, the marker, whose name is `kube/` and the tenant's.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rackfit.cluster import Cluster, InputError, checks
from rackfit.cluster.errors import quote, suggest
from rackfit.cluster.tenants import UNLISTED, Tenant, checked_tenant
from rackfit.service.client import Client
from rackfit.service.kube.notes import Notes, Subject

TENANT_LABEL = "rackfit/tenant"
_FIELDS = {f"rackfit/{name.replace('_', '-')}": name for name in ("parent", "quota_gpus", "limit_gpus", "weight")}
_PARENT = "rackfit/parent"
_MARKER = "kube/"

_Change = tuple[str, Tenant | None]  # a name, and what to set; None removes it


class Namespace(NamedTuple):
    uid: str
    name: str
    tenant: str
    annotations: dict[str, str]  # rackfit's


class _Said(NamedTuple):
    """All that the namespaces say of tenants."""

    describing: dict[str, list[Namespace]]  # by tenant: those with annotations
    parents: set[str]  # the namespaces' tenants that are named as parents


def slim_namespace(namespace: Any) -> Namespace:
    metadata = namespace["metadata"]
    annotations = {key: text for key, text in metadata.get("annotations", {}).items() if key.startswith("rackfit/")}
    tenant = metadata.get("labels", {}).get(TENANT_LABEL) or metadata["name"]
    return Namespace(metadata["uid"], metadata["name"], tenant, annotations)


def _value(key: str, text: str) -> object:
    if key not in _FIELDS:
        advice = "It is a label." if key == TENANT_LABEL else suggest(key, _FIELDS)
        raise InputError(f"the annotation {quote(key)} is not known. {advice}")
    if key == _PARENT:
        if text.startswith(_MARKER):  # it could not be removed with its tenant
            meant = quote(text.removeprefix(_MARKER))
            raise InputError(f"{key}: {quote(text)} only marks a tenant as the controller's. Did you mean {meant}?")
        return checks.name(key, text)
    try:
        return float(text) if _FIELDS[key] == "weight" else int(text)
    except ValueError:
        kind = "number" if _FIELDS[key] == "weight" else "whole number"
        raise InputError(f"{key} must be a {kind}, not {quote(text)}") from None


def _described_by(namespaces: Sequence[Namespace]) -> Tenant:
    said: dict[str, tuple[object, str]] = {}  # by annotation: its value, and which namespace has it
    for namespace in namespaces:
        for key, text in namespace.annotations.items():
            first, where = said.setdefault(key, (value := _value(key, text), namespace.name))
            if where != namespace.name and first != value:
                raise InputError(f"the namespaces {quote(where)} and {quote(namespace.name)} differ in {key}")
    return checked_tenant({_FIELDS[key]: value for key, (value, _) in said.items()})


class Tenants:
    """Any thread may call it, and none waits for another: reading the server's tenants takes a whole snapshot."""

    def __init__(self, client: Client, notes: Notes, cluster: Cluster) -> None:
        self._client, self._notes, self._busy = client, notes, threading.Lock()
        has_markers = any(name.startswith(_MARKER) for name in cluster.settings.tenants)
        self._in_step_with: _Said | None = None if has_markers else _Said({}, set())
        self._latest = self._in_step_with
        self._has_refusals = False

    def note(self, namespaces: Collection[Namespace]) -> None:
        describing = defaultdict(list)
        for namespace in sorted((one for one in namespaces if one.annotations), key=lambda one: one.name):
            describing[namespace.tenant].append(namespace)
        parents = {one.annotations.get(_PARENT) for one in namespaces}
        self._latest = _Said(dict(describing), {one.tenant for one in namespaces if one.tenant in parents})

    def sync(self, *, retry: bool = False) -> None:
        """Brings the server into line with what was last noted. `retry` is for what it has refused before."""
        if retry and self._has_refusals:
            self._in_step_with = None
        while (said := self._latest) and said != self._in_step_with and self._busy.acquire(blocking=False):
            try:
                self._has_refusals = not self._apply(said)
                self._in_step_with = said
            finally:
                self._busy.release()

    def _apply(self, said: _Said) -> bool:
        """Returns False if a tenant is described wrongly. That one stays as it was."""
        current = self._client.snapshot().settings.tenants
        changes, causes = _changes(current, said)
        causes |= self._send_what_fits(changes)
        for name, cause in causes.items():
            for namespace in said.describing.get(name, ()):
                subject = Subject("v1", "Namespace", namespace.name, namespace.uid)
                self._notes.warn(subject, "Refused", f"the tenant {quote(name)} stays as it was: {cause}")
        return not causes

    def _send_what_fits(self, changes: Mapping[str, Tenant | None]) -> dict[str, str]:
        """Returns why the server has refused each of the others."""
        left = list(changes.items())
        while 0 < len(causes := self._send(left)) < len(left):  # one change may have made way for another
            left = [(name, changes[name]) for name in causes]
        return causes

    def _send(self, changes: Sequence[_Change]) -> dict[str, str]:
        """In one call, or if that is refused, in halves. A tenant comes and goes with its marker."""
        listed = {name: tenant for name, tenant in changes if tenant}
        listed |= {_MARKER + name: UNLISTED for name in listed}
        removed = [prefix + name for name, tenant in changes if not tenant for prefix in ("", _MARKER)]
        try:
            if changes:
                fields = {name: _fields_of(tenant) for name, tenant in listed.items()}
                self._client.update_settings(tenants=fields, remove_tenants=removed)
        except InputError as error:
            if half := len(changes) // 2:
                return self._send(changes[:half]) | self._send(changes[half:])
            return {name: str(error) for name, _ in changes}
        return {}


def _fields_of(tenant: Tenant) -> dict[str, Any]:
    return {key: value for key, value in vars(tenant).items() if value is not None}


def _changes(current: Mapping[str, Tenant], said: _Said) -> tuple[dict[str, Tenant | None], dict[str, str]]:
    """What to set or remove, and why other tenants can't be set."""
    ours = {name.removeprefix(_MARKER) for name in current if name.startswith(_MARKER)}
    wanted: dict[str, Tenant | None] = dict.fromkeys(ours)
    causes = {}
    for name, namespaces in said.describing.items():
        try:
            if name in current and name not in ours:
                raise InputError("the server has it from its settings or from a call. Remove it there first.")
            wanted[name] = _described_by(namespaces)
        except InputError as error:
            causes[name] = str(error)
            wanted.pop(name, None)
    for tenant in {**current, **wanted}.values():  # a parent must be listed, even if nothing is said of it
        if tenant and (parent := tenant.parent) and not wanted.get(parent):
            is_implied = parent in wanted or (parent in said.parents and parent not in current)
            wanted |= {parent: UNLISTED} if is_implied else {}
    return {name: tenant for name, tenant in wanted.items() if not tenant or tenant != current.get(name)}, causes
