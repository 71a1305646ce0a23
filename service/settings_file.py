"""Settings come from a server's file and from calls. For each part of them, the later change wins.

A part is one tenant, one reservation, one key of `timing` or `planning`, or `spares`, `fair_share` or `remedies`. The
file changes a part only if it says something else than when it was last applied. That is what the part still is, unless
a call has changed it since: then `Settings.file_said` has a digest of it. So the rule holds through a restart or a
failover too.
"""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from rackfit.cluster import Cluster, InputError, Reservation
from rackfit.cluster.errors import shortened
from rackfit.cluster.formats.settings_reader import changed_settings
from rackfit.cluster.settings import Settings
from rackfit.cluster.tenants import check_tree
from rackfit.engine import Engine
from rackfit.engine.api import reconfigure, replace_reservations

Parts = dict[str, Any]  # by keys such as "spares", "timing.kill_s" and "tenants.vision"

_RESERVATION = "reservations."


def _parts(settings: Settings) -> Parts:
    parts: Parts = {"spares": settings.spares, "fair_share": settings.half_life_s, "remedies": settings.remedies}
    parts |= {f"timing.{key}": value for key, value in vars(settings.timing).items() if key != "borrower_grace_s"}
    parts |= {f"planning.{key}": value for key, value in vars(settings.planning).items()}
    return parts | {f"tenants.{name}": tenant for name, tenant in settings.tenants.items()}


def _with_parts(settings: Settings, parts: Parts) -> Settings:
    def under(prefix: str) -> Parts:
        return {key.removeprefix(prefix): value for key, value in parts.items() if key.startswith(prefix)}

    check_tree(tenants := under("tenants."))
    return dataclasses.replace(
        settings,
        spares=parts["spares"],
        half_life_s=parts["fair_share"],
        remedies=parts["remedies"],
        timing=dataclasses.replace(settings.timing, **under("timing.")),
        planning=dataclasses.replace(settings.planning, **under("planning.")),
        tenants=tenants,
    )


def _as_asked(reservation: Reservation) -> Reservation:
    """A saved snapshot has the nodes of a shape too, but those change as it is mended."""
    return dataclasses.replace(reservation, names=None) if reservation.shape else reservation


def _digest(part: Any) -> str:
    """Fields with their defaults are left out, so that a later release's new ones don't look like an edit."""
    if part is None:
        return ""
    if isinstance(part, Reservation):
        part = _as_asked(part)
    if dataclasses.is_dataclass(part):
        part = {
            one.name: value for one in dataclasses.fields(part) if (value := getattr(part, one.name)) != one.default
        }
    return hashlib.blake2b(json.dumps(part, sort_keys=True).encode(), digest_size=8).hexdigest()


def override(engine: Engine, change: Mapping[str, Any]) -> None:
    """`Engine.update_settings`, with a note of what the file said."""
    state = engine.view.state
    old, new = state.settings, changed_settings(state.settings, state.topology, change)
    if new.timing.borrower_grace_s != old.timing.borrower_grace_s:
        raise InputError(f"timing: borrower_grace_s stays as it was first stored, {old.timing.borrower_grace_s:g}")
    before, after, said = _parts(old), _parts(new), dict(old.file_said)
    for key in before | after:
        was, now = before.get(key), after.get(key)
        if was is not now and was != now and said.setdefault(key, _digest(was)) == _digest(now):
            del said[key]
    reconfigure(engine, dataclasses.replace(new, file_said=said))
    engine.advance(engine.now)


@dataclasses.dataclass(frozen=True)
class SettingsFile:
    """What a server's file and flags say."""

    settings: Settings
    reservations: tuple[Reservation, ...] = ()
    only: Collection[str] | None = None  # without a file: the keys of the parts that flags give

    def noted_in(self, seed: Cluster) -> Cluster:
        """For a new state that is made from the same file."""
        said = {_RESERVATION + one.id: _digest(one) for one in self.reservations}
        return dataclasses.replace(seed, settings=dataclasses.replace(seed.settings, file_said=said))

    def check(self, cluster: Cluster) -> None:
        """Raises what `apply` would."""
        self._outcome(cluster)

    def apply(self, engine: Engine) -> None:
        """All or nothing."""
        _carry_out(engine, *self._outcome(engine.snapshot()))

    def _outcome(self, cluster: Cluster) -> tuple[Settings, list[str], list[Reservation]]:
        """The settings, the ids of the reservations to cancel, and those to make."""
        settings = self._merged(cluster.settings)
        if settings.spares.level and settings.spares != cluster.settings.spares:
            cluster.topology.level("spares.level", settings.spares.level)
        if self.only is not None:
            return settings, [], []
        said, wanted = cluster.settings.file_said, {one.id: one for one in self.reservations}
        live = {one.id: _digest(one) for one in cluster.reservations}
        digests = {name: _digest(one) for name, one in wanted.items()}
        edited = [name for name in wanted if digests[name] not in (said.get(_RESERVATION + name), live.get(name))]
        dropped = [name for name in live if name not in wanted and said.get(_RESERVATION + name) == live[name]]
        notes = {key: digest for key, digest in settings.file_said.items() if not key.startswith(_RESERVATION)}
        notes |= {_RESERVATION + name: digest for name, digest in digests.items()}
        # Named nodes go first, so that no shape takes them.
        made = [_as_asked(wanted[name]) for name in edited if wanted[name].end > cluster.now]
        made.sort(key=lambda one: bool(one.shape))
        outcome = dataclasses.replace(settings, file_said=notes), dropped + edited, made
        if made:  # only an engine can tell whether they fit
            _carry_out(Engine(cluster), *outcome)
        return outcome

    def _merged(self, old: Settings) -> Settings:
        parts, wanted, said = _parts(old), _parts(self.settings), dict(old.file_said)
        noted = [key for key in said if not key.startswith(_RESERVATION)]
        for key in dict.fromkeys([*parts, *wanted, *noted] if self.only is None else self.only):
            if said.get(key) != _digest(wanted.get(key)):
                said.pop(key, None)
                parts[key] = wanted.get(key)
        try:
            merged = _with_parts(old, {key: part for key, part in parts.items() if part is not None})
        except InputError as error:  # the file is right by itself, so its reader would not see why
            names = sorted(key.removeprefix("tenants.") for key in said if key.startswith("tenants."))
            called = shortened(", ".join(names))
            raise InputError(
                f"{str(error).rstrip('.')}. This counts the tenants that calls have changed: {called}"
            ) from None
        return dataclasses.replace(merged, file_said=said)


def overridden(settings: Settings) -> list[str]:
    """The keys of the parts that are as a call left them, and not as the file says."""
    return sorted(key for key in settings.file_said if not key.startswith(_RESERVATION))


def _carry_out(engine: Engine, settings: Settings, cancelled: list[str], made: list[Reservation]) -> None:
    reconfigure(engine, settings)
    replace_reservations(engine, cancelled, made)
    engine.advance(engine.now)
