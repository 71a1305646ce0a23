"""The tree of domains, as arrays.

Nodes are sorted by path and then by name, in natural order, so every domain is one range of racks and one range of
nodes. A Topology never changes: adding or removing nodes makes a new one, with new node numbers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from rackfit.cluster import checks, hostlist
from rackfit.cluster.arrays import Bools, Ints, ranges, run_lengths, run_starts
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.limits import MAX_GPUS_PER_NODE, MAX_LEVELS, MAX_NODES, MAX_RACK_NODES, MAX_RANGE_NAMES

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


class Kind(NamedTuple):
    """What a job can ask of a node."""

    gpus: int
    gpu_type: str
    labels: Labels


class Rack(NamedTuple):
    order: tuple[object, ...]
    path: Path
    names: tuple[str, ...]
    kinds: tuple[Kind, ...]


def natural(name: str) -> tuple[object, ...]:
    """A sort key that puts r2 before r10."""
    parts: list[object] = [int(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(name))]
    return parts, name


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
    return Kind(
        checks.whole("gpus", gpus if entry.gpus is None else entry.gpus, 1, MAX_GPUS_PER_NODE),
        checks.text("gpu_type", entry.gpu_type),
        sorted_labels("labels", entry.labels),
    )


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


def _rack(path: Path, members: Mapping[str, Kind]) -> Rack:
    if len(members) > MAX_RACK_NODES:
        raise InputError(f"rack {'/'.join(path)} has {len(members):,} nodes; the limit is {MAX_RACK_NODES:,}")
    names = sorted(members)
    # Where digits stand in the same columns of every name, plain order is natural order, and far cheaper.
    if len(set("\n".join(names).translate(_DIGITS_ALIKE).split("\n"))) > 1:
        names.sort(key=natural)
    return Rack(tuple(map(natural, path)), path, tuple(names), tuple(map(members.__getitem__, names)))


class Topology:
    """Arrays named `x_of` are indexed by the smaller thing; `first_x` ones end with the total."""

    def __init__(self, levels: Sequence[str], racks: Iterable[Rack] = ()) -> None:
        self.levels = check_levels(levels)
        self.rack_level = len(levels) - 1
        self.racks = sorted(racks)
        self.width: Ints = np.array([len(rack.names) for rack in self.racks], np.intp)
        self.first_node: Ints = np.concatenate(([0], self.width.cumsum()))
        self.size = int(self.first_node[-1])
        if self.size > MAX_NODES:
            raise InputError(f"the cluster would have {self.size:,} nodes; the limit is {MAX_NODES:,}")
        self.widest = int(self.width.max(initial=0))
        self.bounds: list[int] = self.first_node.tolist()
        self.rack_of: Ints = np.arange(len(self.racks), dtype=np.int32).repeat(self.width)
        names = list(chain.from_iterable(rack.names for rack in self.racks))
        self.names: Ints = np.array(names, dtype=object)
        self.number_of = dict(zip(names, range(self.size), strict=True))
        self._index_kinds()
        self._index_domains()

    @classmethod
    def of(cls, levels: Sequence[str], entries: Sequence[Nodes], gpus: int) -> "Topology":
        racks = sort_into_racks(check_levels(levels), entries, gpus)
        return cls(levels, (_rack(path, members) for path, members in racks.items()))

    def _index_kinds(self) -> None:
        numbers: dict[Kind, int] = {}
        kind_of: list[int] = []
        for rack in self.racks:
            if rack.kinds.count(rack.kinds[0]) == len(rack.kinds):
                kind_of += [numbers.setdefault(rack.kinds[0], len(numbers))] * len(rack.kinds)
            else:
                kind_of += [numbers.setdefault(kind, len(numbers)) for kind in rack.kinds]
        self.kinds = list(numbers)
        self.kind_of: Ints = np.array(kind_of, np.int32)
        self.gpus: Ints = np.array([kind.gpus for kind in self.kinds], np.uint8)[self.kind_of]
        self.gpu_types = tuple(dict.fromkeys(kind.gpu_type for kind in self.kinds))
        counts = {kind.gpus for kind in self.kinds}
        self.most_gpus = max(counts, default=1)
        self.even_gpus = self.most_gpus if len(counts) == 1 else 0  # of every node, if they all agree

    def _index_domains(self) -> None:
        """Each list is indexed by level, and each array in it by rack (`domain_of`) or by domain."""
        self.domain_of: list[Ints] = []
        self.first_rack: list[Ints] = []
        for level in range(len(self.levels)):
            numbers: dict[Path, int] = {}
            domain_of = np.array([numbers.setdefault(r.path[: level + 1], len(numbers)) for r in self.racks], np.intp)
            self.domain_of.append(domain_of)
            self.first_rack.append(np.append(run_starts(domain_of), len(self.racks)))
        self.first_child = [self.domain_of[i + 1][self.first_rack[i][:-1]] for i in range(self.rack_level)]
        self.children = [run_lengths(first, self.domains(i + 1)) for i, first in enumerate(self.first_child)]

    def changed(self, put: Mapping[Path, Mapping[str, Kind]], remove: Iterable[str]) -> "Topology":
        """This topology with some nodes added, changed or removed. Other racks are reused as they are."""
        members: dict[Path, dict[str, Kind]] = {}
        racks = {rack.path: rack for rack in self.racks}

        def opened(path: Path) -> dict[str, Kind]:
            if path not in members:
                rack = racks.pop(path, None)
                members[path] = dict(zip(rack.names, rack.kinds, strict=True)) if rack else {}
            return members[path]

        for name in chain(remove, *put.values()):
            if name in self.number_of:
                opened(self.path_of(self.number_of[name])).pop(name, None)
        for path, kinds in put.items():
            opened(path).update(kinds)
        return Topology(self.levels, [*racks.values(), *(_rack(p, kinds) for p, kinds in members.items() if kinds)])

    def domains(self, level: int) -> int:
        return len(self.first_rack[level]) - 1

    def level(self, field: str, name: str) -> int:
        if name not in self.levels:
            raise InputError(f"{field}: there is no level {quote(name)}. {suggest(name, self.levels)}", field)
        return self.levels.index(name)

    def path_of(self, node: int) -> Path:
        return cast(Path, self.racks[self.rack_of[node]].path)

    def domain_path(self, level: int, domain: int) -> Path:
        return cast(Path, self.racks[self.first_rack[level][domain]].path[: level + 1])

    def racks_around(self, rack: int, level: int) -> tuple[int, int]:
        """The range of racks in the domain of `level` that holds `rack`. Level -1 is the whole cluster."""
        if level < 0:
            return 0, len(self.racks)
        domain, first = self.domain_of[level][rack], self.first_rack[level]
        return int(first[domain]), int(first[domain + 1])

    def racks_in(self, level: int, domains: Ints) -> Ints:
        first = self.first_rack[level]
        return domains if level == self.rack_level else ranges(first[domains], first[domains + 1] - first[domains])

    def nodes_in(self, racks: Ints) -> Ints:
        return ranges(self.first_node[racks], self.width[racks])

    def count_by_rack(self, flags: Bools) -> Ints:
        """How many nodes of each rack have the flag."""
        return np.add.reduceat(flags, self.first_node[:-1], dtype=np.intp) if self.racks else self.width

    def totals(self, by_rack: Ints, level: int) -> Ints:
        """Sum a count that is indexed by rack over each domain of `level`."""
        if level == self.rack_level or not self.racks:
            return by_rack
        return np.add.reduceat(by_rack, self.first_rack[level][:-1], dtype=np.intp)

    @property
    def most_names(self) -> int:
        """The limit on a hostlist about this cluster."""
        return min(2 * self.size + MAX_RANGE_NAMES, MAX_NODES)

    def expand(self, names: Hostlist) -> list[str]:
        """A hostlist about this cluster. One that is far longer than the cluster is refused before it is expanded."""
        return hostlist.expand(names, self.most_names)

    def numbers(self, names: Hostlist) -> Ints:
        """The nodes with these names, in the order given."""
        try:
            return np.array([self.number_of[name] for name in self.expand(names)], np.intp)
        except KeyError as missing:
            raise InputError(f"there is no node {quote(missing.args[0])}") from None

    def hostlist(self, nodes: Ints) -> str:
        return hostlist.compress(self.names[nodes].tolist())

    def matching(self, gpu_type: str | None, selector: Labels) -> Bools:
        """Which kinds have this GPU type (None: any) and these labels."""
        wanted = set(selector)
        return np.array([gpu_type in (None, k.gpu_type) and wanted.issubset(k.labels) for k in self.kinds], np.bool_)

    @cached_property
    def kind_counts(self) -> Ints:
        return np.bincount(self.kind_of, minlength=len(self.kinds))

    @cached_property
    def rack_number_of(self) -> dict[Path, int]:
        return {rack.path: number for number, rack in enumerate(self.racks)}

    @cached_property
    def first_rack_under(self) -> dict[Path, int]:
        """By the path of any domain."""
        firsts = ((level, rack) for level, first in enumerate(self.first_rack) for rack in first[:-1].tolist())
        return {self.racks[rack].path[: level + 1]: rack for level, rack in firsts}

    def racks_at(self, paths: Iterable[Sequence[str]]) -> Ints:
        """Those of the racks that exist."""
        numbers = (self.rack_number_of.get(tuple(path)) for path in paths)
        return np.array([number for number in numbers if number is not None], np.intp)
