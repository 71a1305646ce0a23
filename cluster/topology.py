"""The tree of domains, and which nodes are in each rack.

Racks are sorted by path, in natural order, and numbered from 0. So every domain is one range of racks. `members` lists
the nodes rack after rack, so every domain is one range of that too; a node's index there is its *place*.

A Topology never changes, so any thread may read it. Changing nodes makes a new one, which shares all that it can with
the old. Node ids stay the same in it, but places and rack numbers may not.
"""

import copy
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from rackfit.cluster import hostlist
from rackfit.cluster.arrays import Bools, Int32s, Int64s, Ints, Names, extended, ranges
from rackfit.cluster.errors import InputError, quote, suggest
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.limits import MAX_NODES, MAX_RANGE_NAMES, MAX_RESOURCES
from rackfit.cluster.nodes import UNKNOWN, NodeIds
from rackfit.cluster.racks import Kind, Nodes, Path, Rack, check_levels, natural, rack_with, sort_into_racks

ABSENT = -1


class RackChange(NamedTuple):
    """Some racks, as they were and as they are. One that is new or gone is in only one of the lists."""

    old: Sequence[Rack]
    new: Sequence[Rack]


def _nodes_and_gpus(rack: Rack) -> tuple[object, ...]:
    return rack.path, rack.names, [(kind.gpus, kind.gpu_type) for kind in rack.kinds]


def _nodes_by_resource(racks: Iterable[Rack]) -> Counter[str]:
    nodes = Counter[str]()
    for amounts, count in Counter([kind.resources for rack in racks for kind in rack.kinds if kind.resources]).items():
        nodes.update({name: count for name, _ in amounts})
    return nodes


class Topology:
    def __init__(self, levels: Sequence[str], racks: Iterable[Rack] = (), members: Int32s | None = None) -> None:
        """Each node's id is its place, unless `members` gives the ids."""
        self.levels = check_levels(levels)
        self.rack_level = len(levels) - 1
        self.racks = sorted(racks)
        self._set_widths(np.array([len(rack.names) for rack in self.racks], np.int64))
        self.members: Int32s = np.arange(self.size, dtype=np.int32) if members is None else members
        self.ids_are_places = members is None
        self.ids = NodeIds(list(chain.from_iterable(rack.names for rack in self.racks)), self.members.tolist())
        self.names: Names = self.ids.names[: self.ids.count]  # by id. It may have names of nodes that have left.
        # By id too:
        self.rack_of: Int32s = np.full(self.ids.count, ABSENT, np.int32)
        self.gpus: Ints = np.zeros(self.ids.count, np.uint8)
        self.type_of: Int32s = np.zeros(self.ids.count, np.int32)
        self.type_codes: dict[str, int] = {}
        self.hardware: Counter[tuple[str, int]] = Counter()  # of the nodes with GPUs: how many have each type and count
        self._set_resources(_nodes_by_resource(self.racks))
        self._describe(self.racks, self.members, np.arange(len(self.racks)))
        self._set_domains(np.array([self._shared_levels(rack) for rack in range(len(self.racks))], np.int64))

    @classmethod
    def of(cls, levels: Sequence[str], entries: Sequence[Nodes], gpus: int) -> "Topology":
        racks = sort_into_racks(check_levels(levels), entries, gpus)
        return cls(levels, (rack_with(path, members) for path, members in racks.items()))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Topology, (self.levels, self.racks, None if self.ids_are_places else self.members)

    def __copy__(self) -> "Topology":
        twin = object.__new__(Topology)
        vars(twin).update(vars(self))
        return twin

    def _set_widths(self, width: Int64s) -> None:
        self.width = width  # by rack
        self.first_place: Int64s = np.concatenate(([0], width.cumsum()))  # by rack, and then the total
        self.size = int(self.first_place[-1])
        if self.size > MAX_NODES:
            raise InputError(f"the cluster would have {self.size:,} nodes; the limit is {MAX_NODES:,}")
        self.widest = int(width.max(initial=0))

    def _set_resources(self, nodes_by_name: Counter[str]) -> None:
        if len(nodes_by_name) > MAX_RESOURCES:
            raise InputError(f"the nodes would name {len(nodes_by_name):,} resources; the limit is {MAX_RESOURCES}")
        self.resources = nodes_by_name  # how many nodes state each

    def _describe(self, racks: Sequence[Rack], nodes: Ints, numbers: Ints) -> None:
        """Write what is known by node, for the `nodes` that fill these racks."""
        kinds = [kind for rack in racks for kind in rack.kinds]
        types, gpus = [kind.gpu_type for kind in kinds], [kind.gpus for kind in kinds]
        self.hardware.update(zip(types, gpus, strict=True))
        for gpu_type, _ in self.hardware:
            self.type_codes.setdefault(gpu_type, len(self.type_codes))
        self.hardware = Counter({pair: count for pair, count in self.hardware.items() if pair[1]})
        self.rack_of[nodes] = numbers.repeat(self.width[numbers])
        self.gpus[nodes], self.type_of[nodes] = gpus, list(map(self.type_codes.__getitem__, types))
        sizes = {count for _, count in self.hardware}
        self.most_gpus = max(sizes, default=1)
        self.even_gpus = self.most_gpus if len(sizes) == 1 else 0  # of every node that has any, if they all agree

    def _shared_levels(self, rack: int) -> int:
        """How many levels, from the top, the rack has in common with the one before it."""
        path, before = self.racks[rack].path, self.racks[rack - 1].path
        return next(level for level, name in enumerate(path) if not rack or name != before[level])

    def _set_domains(self, shared_levels: Int64s) -> None:
        """Each list is indexed by level. `first_x` arrays are indexed by domain, and end with the total."""
        self._shared = shared_levels
        starts = [shared_levels <= level for level in range(len(self.levels))]
        self.domain_of: list[Int64s] = [new.cumsum() - 1 for new in starts]  # by rack
        self.first_rack: list[Int64s] = [np.append(new.nonzero()[0], len(new)) for new in starts]
        self.first_child: list[Int64s] = [
            np.append(self.domain_of[level + 1][self.first_rack[level][:-1]], self.domains(level + 1))
            for level in range(self.rack_level)
        ]

    def change_for(self, put: Mapping[Path, Mapping[str, Kind]], remove: Iterable[str]) -> RackChange:
        """What it does to the racks to add, change or remove these nodes."""
        old: list[Rack] = []
        members: dict[Path, dict[str, Kind]] = {}

        def opened(path: Path) -> dict[str, Kind]:
            if path not in members:
                members[path] = {}
                if (number := self.rack_at(path)) is not None:
                    old.append(rack := self.racks[number])
                    members[path].update(zip(rack.names, rack.kinds, strict=True))
            return members[path]

        for name in chain(remove, *put.values()):
            if (node := self.node_named(name)) is not None:
                opened(self.path_of(node)).pop(name, None)
        for path, kinds in put.items():
            opened(path).update(kinds)
        return RackChange(sorted(old), sorted(rack_with(path, kinds) for path, kinds in members.items() if kinds))

    def changed(self, change: RackChange) -> "Topology":
        """The work is that of copying a few arrays, and of reading the racks in the change."""
        after = copy.copy(self)
        after._set_resources(self.resources + _nodes_by_resource(change.new) - _nodes_by_resource(change.old))
        if list(map(_nodes_and_gpus, change.old)) == list(map(_nodes_and_gpus, change.new)):
            after.racks = self._merged(change, self.ids)[0]
            return after
        vars(after).pop("gpu_types", None)
        if self.ids.is_cluttered(self.size):
            after.ids = self.ids.only(self.rack_of != ABSENT)
        after.ids.add(name for rack in change.new for name in rack.names)
        count = max(after.ids.count, len(self.rack_of))
        after.names = after.ids.names[:count]
        after.racks, members, old_number = self._merged(change, after.ids)
        is_same = old_number != ABSENT
        numbers = (~is_same).nonzero()[0]
        width, shared = np.zeros((2, len(old_number)), np.int64)
        width[is_same], shared[is_same] = self.width[old_number[is_same]], self._shared[old_number[is_same]]
        width[numbers] = [len(rack.names) for rack in change.new]
        after._set_widths(width)
        if [rack[:3] for rack in change.old] != [rack[:3] for rack in change.new]:
            after.members, after.ids_are_places = np.concatenate(members), False
            vars(after).pop("place_of", None)
        after.rack_of = extended(self.rack_of, count, ABSENT)
        after.rack_of[self.nodes_in(self.racks_at(rack.path for rack in change.old))] = ABSENT
        if [rack.path for rack in change.old] != [rack.path for rack in change.new]:
            new_number = np.full(len(self.racks) + 1, ABSENT, np.int32)  # the last is for ABSENT itself
            new_number[old_number[is_same]] = is_same.nonzero()[0]
            after.rack_of = new_number.take(after.rack_of, mode="wrap")
            follows_another = np.diff(old_number, prepend=ABSENT) != 1
            follows_another[1:] |= ~is_same[:-1]
            for rack in (follows_another | ~is_same).nonzero()[0].tolist():
                shared[rack] = after._shared_levels(rack)
            after._set_domains(shared)
        after.gpus, after.type_of = extended(self.gpus, count), extended(self.type_of, count)
        after.hardware = self.hardware - Counter((k.gpu_type, k.gpus) for rack in change.old for k in rack.kinds)
        after.type_codes = dict(self.type_codes)
        after._describe(change.new, after.nodes_in(numbers), numbers)
        return after

    def _merged(self, change: RackChange, ids: NodeIds) -> tuple[list[Rack], list[Int32s], Int64s]:
        """The racks after a change, their members in pieces, and the old number of each that it leaves alone."""
        racks: list[Rack] = []
        members, old_numbers, done = [], [], 0
        by_order: dict[tuple[object, ...], Rack | None] = {rack.order: None for rack in change.old}
        by_order.update((rack.order, rack) for rack in change.new)
        for order in sorted(by_order):
            at = bisect_left(self.racks, order, key=attrgetter("order"))
            racks += self.racks[done:at]
            members.append(self.members[self.first_place[done] : self.first_place[at]])
            old_numbers.append(np.arange(done, at))
            done = at + (at < len(self.racks) and self.racks[at].order == order)
            if rack := by_order[order]:
                racks.append(rack)
                members.append(ids.look_up(rack.names).astype(np.int32))
                old_numbers.append(np.array([ABSENT]))
        racks += self.racks[done:]
        members.append(self.members[self.first_place[done] :])
        return racks, members, np.concatenate([*old_numbers, np.arange(done, len(self.racks))])

    @cached_property
    def place_of(self) -> Int32s:
        """By id. Its last item is -1, so that a lost rank has the place -1."""
        places = np.full(len(self.rack_of) + 1, ABSENT, np.int32)
        places[self.members] = np.arange(self.size, dtype=np.int32)
        return places

    @cached_property
    def gpu_types(self) -> tuple[str, ...]:
        """In the order in which they first appear."""
        types = {gpu_type for gpu_type, _ in self.hardware}
        if len(types) <= 1:
            return tuple(types)
        codes = self.type_of.take(self.members[self.gpus.take(self.members) > 0])
        return tuple(sorted(types, key=lambda gpu_type: int((codes == self.type_codes[gpu_type]).argmax())))

    @property
    def total_gpus(self) -> int:
        return sum(gpus * nodes for (_, gpus), nodes in self.hardware.items())

    def domains(self, level: int) -> int:
        return len(self.first_rack[level]) - 1

    def level(self, field: str, name: str) -> int:
        if name not in self.levels:
            raise InputError(f"{field}: there is no level {quote(name)}. {suggest(name, self.levels)}", field)
        return self.levels.index(name)

    def path_of(self, node: int) -> Path:
        return self.racks[self.rack_of.item(node)].path

    def gpu_type_of(self, node: int) -> str:
        return list(self.type_codes)[self.type_of.item(node)]

    def kind_of(self, node: int) -> Kind:
        rack = self.racks[self.rack_of.item(node)]
        return rack.kinds[rack.names.index(self.names[node])]

    def domain_path(self, level: int, domain: int) -> Path:
        return self.racks[self.first_rack[level].item(domain)].path[: level + 1]

    def racks_around(self, rack: int, level: int) -> range:
        """The racks of the domain of `level` that holds `rack`. Level -1 is the whole cluster."""
        if level < 0:
            return range(len(self.racks))
        domain, first = self.domain_of[level].item(rack), self.first_rack[level]
        return range(first.item(domain), first.item(domain + 1))

    def racks_under(self, path: Sequence[str]) -> range:
        """The racks of the domain with this path. Empty if there is no such domain."""
        first = bisect_left(self.racks, tuple(map(natural, path)), key=attrgetter("order"))
        if first == len(self.racks) or self.racks[first].path[: len(path)] != tuple(path):
            return range(0)
        return self.racks_around(first, len(path) - 1)

    def rack_at(self, path: Sequence[str]) -> int | None:
        racks = self.racks_under(path) if len(path) == len(self.levels) else None
        return racks.start if racks else None

    def racks_at(self, paths: Iterable[Sequence[str]]) -> Int64s:
        """Those of the racks that exist."""
        return np.array([number for number in map(self.rack_at, paths) if number is not None], np.int64)

    def racks_of(self, nodes: Ints) -> Int64s:
        """Each once, in order."""
        return np.unique(self.rack_of[nodes]).astype(np.int64)

    def nodes_of(self, rack: int) -> Int64s:
        return self.members[self.first_place[rack] : self.first_place[rack + 1]].astype(np.int64)

    def nodes_in(self, racks: Ints) -> Int64s:
        return self.members[ranges(self.first_place[racks], self.width[racks])].astype(np.int64)

    def places(self, nodes: Int64s) -> Int64s:
        """A negative id, as of a lost rank, stays as it is."""
        return nodes if self.ids_are_places else self.place_of[nodes].astype(np.int64)

    def nodes_at(self, places: Int64s) -> Int64s:
        """The reverse of `places`."""
        if self.ids_are_places:
            return places
        nodes = places.copy()
        nodes[places >= 0] = self.members[places[places >= 0]]
        return nodes

    def in_order(self, nodes: Int64s) -> Int64s:
        """The nodes, sorted by their places."""
        return self.nodes_at(np.sort(self.places(nodes)))

    def count_by_rack(self, by_node: Bools | Ints) -> Int64s:
        """The sum over each rack of a value that is indexed by id."""
        if not self.racks:
            return self.width
        return np.add.reduceat(by_node.take(self.members), self.first_place[:-1], dtype=np.int64)

    @property
    def most_names(self) -> int:
        """The limit on a hostlist about this cluster."""
        return min(2 * self.size + MAX_RANGE_NAMES, MAX_NODES)

    def expand(self, names: Hostlist) -> list[str]:
        """A hostlist about this cluster. One that is far longer than the cluster is refused before it is expanded."""
        return hostlist.expand(names, self.most_names)

    def node_named(self, name: str) -> int | None:
        node = self.ids.id_of.get(name, UNKNOWN)
        return node if 0 <= node < len(self.rack_of) and self.rack_of.item(node) != ABSENT else None

    def nodes_named(self, names: Hostlist) -> Int64s:
        """In the order given. Raises InputError unless all are in the cluster."""
        expanded = self.expand(names)
        nodes = list(map(self.node_named, expanded))
        if None in nodes:
            raise InputError(f"there is no node {quote(expanded[nodes.index(None)])}")
        return np.array(nodes, np.int64)

    def nodes_among(self, names: frozenset[str], listed: list[str] | None = None) -> Int64s:
        """Those that are in the cluster, in no order and perhaps repeated. For `listed`, see NodeIds.look_up_set."""
        nodes = self.ids.look_up_set(names, listed)
        nodes = nodes[(nodes != UNKNOWN) & (nodes < len(self.rack_of))]
        present: Int64s = nodes[self.rack_of[nodes] != ABSENT]
        return present

    def all_names(self) -> list[str]:
        """In order."""
        return [name for rack in self.racks for name in rack.names]

    def hostlist(self, nodes: Ints) -> str:
        return hostlist.compress(self.names[nodes].tolist())
