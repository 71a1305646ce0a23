"""Nodes as users describe them, checked and sorted into racks."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_LEVELS, MAX_NODES, MAX_RACK_NODES
from rackfit.cluster.resources import GPUS, ONE, Amounts, Quantities, amounts_of, refuse_gpus

Path = tuple[str, ...]
Labels = tuple[tuple[str, str], ...]

_NUMBER = re.compile(r"([0-9]+)")
_DIGITS_ALIKE = str.maketrans("123456789", "000000000")


@dataclass(frozen=True, kw_only=True)
class Nodes:
    """Nodes that are alike and sit in one rack."""

    names: Hostlist
    path: Sequence[str]  # one name for each level, from the top
    gpus: int | None = None  # default: the cluster's gpus_per_node
    gpu_type: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    resources: Quantities = field(default_factory=dict)  # of each node
    used: Quantities = field(default_factory=dict)  # on each node, by what runs there outside rackfit


class Kind(NamedTuple):
    """What a job can ask of a node."""

    gpus: int
    gpu_type: str
    labels: Labels
    resources: Amounts = ()
    used: Amounts = ()  # it may name GPUs too


class Rack(NamedTuple):
    order: tuple[object, ...]  # a sort key
    path: Path
    names: tuple[str, ...]  # in natural order
    kinds: tuple[Kind, ...]  # of each of those


def natural(name: str) -> tuple[object, ...]:
    """A sort key that puts r2 before r10."""
    parts: list[object] = [int(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(name))]
    return tuple(parts), name


def default_levels(depth: int) -> tuple[str, ...]:
    """Names for levels that come without any."""
    return tuple(("rack", "block", "zone")[i] if i < 3 else f"level{i + 1}" for i in reversed(range(depth)))


def check_levels(levels: Sequence[str]) -> tuple[str, ...]:
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise InputError(f"levels must name 1 to {MAX_LEVELS} levels, not {len(levels)}", "levels")
    if len({checks.name("levels", level) for level in levels}) < len(levels):
        raise InputError(f"levels names one level twice: {', '.join(levels)}", "levels")
    return tuple(levels)


def sort_into_racks(levels: Sequence[str], entries: Sequence[Nodes], gpus: int) -> dict[Path, dict[str, Kind]]:
    """Check `entries` and group their nodes by rack. `gpus` is the default for a node."""
    total = 0
    for i, entry in enumerate(entries):
        with inside(f"nodes[{i}]", "nodes", i, "names"):
            total += hostlist.count(entry.names)
            if total > MAX_NODES:
                raise InputError(f"the cluster has over {MAX_NODES:,} nodes, which is the limit")
    racks: dict[Path, dict[str, Kind]] = defaultdict(dict)
    seen: set[str] = set()
    for i, entry in enumerate(entries):
        with inside(f"nodes[{i}]", "nodes", i):
            path, names = _checked_path(levels, entry.path), hostlist.expand(entry.names)
            if not names:
                raise InputError("names is empty", "names")
            before = len(seen)
            seen.update(names)
            if len(seen) < before + len(names):
                raise _listed_twice(racks, path, names)
            racks[path].update(dict.fromkeys(names, _checked_kind(entry, gpus)))
    return racks


def _checked_path(levels: Sequence[str], path: Sequence[str]) -> Path:
    if isinstance(path, str) or len(path) != len(levels):
        raise InputError(f"path {quote(path)} must list one name for each level: {', '.join(levels)}", "path")
    return tuple(checks.name("path", part) for part in path)


def _checked_kind(entry: Nodes, gpus: int) -> Kind:
    kind = Kind(
        checks.whole("gpus", gpus if entry.gpus is None else entry.gpus, 0, MAX_GPUS_PER_NODE),
        checks.text("gpu_type", entry.gpu_type),
        sorted_labels("labels", entry.labels),
        amounts_of("resources", entry.resources),
        amounts_of("used", entry.used),
    )
    refuse_gpus(kind.resources)
    for name, amount in kind.used:
        if name == GPUS and (amount % ONE or amount > kind.gpus * ONE):
            raise InputError(f"used: gpus must be a whole number, and at most the node's {kind.gpus}", "used", name)
        if name not in (stated := [GPUS, *dict(kind.resources)]):
            raise InputError(f"used: the node has no {quote(name)}. {suggest(name, stated)}", "used", name)
    return kind


def sorted_labels(field: str, labels: object) -> Labels:
    if not isinstance(labels, Mapping) or not all(isinstance(part, str) for pair in labels.items() for part in pair):
        raise InputError(f"{field} must map text to text, not {quote(labels)}", field)
    return tuple(sorted(labels.items()))


def _listed_twice(racks: Mapping[Path, Mapping[str, Kind]], path: Path, names: list[str]) -> InputError:
    home = {name: other for other, members in racks.items() for name in members}
    for name in names:
        if name in home:
            break
        home[name] = path
    if home[name] == path:
        return InputError(f"node {quote(name)} is listed twice in {'/'.join(path)}", "names")
    return InputError(f"node {quote(name)} is in two racks, {'/'.join(home[name])} and {'/'.join(path)}", "names")


def rack_with(path: Path, members: Mapping[str, Kind]) -> Rack:
    if len(members) > MAX_RACK_NODES:
        raise InputError(f"rack {'/'.join(path)} has {len(members):,} nodes; the limit is {MAX_RACK_NODES:,}")
    names = sorted(members)
    # Where digits stand in the same columns of every name, plain order is natural order, and far cheaper.
    if len(set("\n".join(names).translate(_DIGITS_ALIKE).split("\n"))) > 1:
        names.sort(key=natural)
    return Rack(tuple(map(natural, path)), path, tuple(names), tuple(map(members.__getitem__, names)))
