"""From Slurm's switches or blocks to racks with paths. `topology.conf` and `topology.yaml` both come here."""

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from rackfit.cluster import hostlist
from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.formats.slurm_blocks import BLOCK_SIZES_LABEL
from rackfit.cluster.limits import MAX_LEVELS, MAX_NODES
from rackfit.cluster.racks import natural

Warn = Callable[[str], object]
Racks = list[dict[str, Any]]  # a snapshot's `nodes`


class Unit(NamedTuple):
    """A switch or a block."""

    where: str  # such as "line 7"
    name: str
    nodes: str | list[str] = ""
    children: str | list[str] = ""


def _expanded(units: Sequence[Unit], noun: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The nodes and the children of each unit."""
    first: dict[str, Unit] = {}
    total = 0
    for unit in units:
        with inside(f"{unit.where}: {noun} {quote(unit.name)}"):
            if first.setdefault(unit.name, unit) is not unit:
                raise InputError(f"the name is taken already, on {first[unit.name].where}")
            total += hostlist.count(unit.nodes) + hostlist.count(unit.children)
            if total > 2 * MAX_NODES:
                raise InputError(f"the file lists over {2 * MAX_NODES:,} names, which is the limit")
    return {u.name: hostlist.expand(u.nodes) for u in units}, {u.name: hostlist.expand(u.children) for u in units}


def _one_rack_each(nodes: dict[str, list[str]], warn: Warn) -> None:
    """The first to list a node keeps it."""
    home: dict[str, str] = {}
    for rack, names in nodes.items():
        clashes: dict[str, list[str]] = {}
        for name in names:
            if home.setdefault(name, rack) != rack:
                clashes.setdefault(home[name], []).append(name)
        for keeper, shared in clashes.items():
            warn(f"{hostlist.compress(shared)} is under both {keeper} and {rack}; {keeper} keeps it")
        nodes[rack] = [name for name in dict.fromkeys(names) if home[name] == rack]


def tree_racks(switches: Sequence[Unit], warn: Warn) -> Racks:
    if not switches:
        raise InputError("there are no switches")
    nodes, children = _expanded(switches, "switch")
    height = _heights(switches, children)
    merged = {name: name for name in nodes}

    def chief(name: str) -> str:
        while merged[name] != name:
            merged[name] = name = merged[merged[name]]
        return name

    rails: dict[frozenset[str], str] = {}  # leaves with the same nodes are one rack, seen once for each rail
    for name, members in nodes.items():
        if members and (first := rails.setdefault(frozenset(members), name)) != name:
            merged[name], nodes[name] = first, []
    _one_rack_each(nodes, warn)

    above: dict[str, set[str]] = {name: set() for name in nodes}
    for name, below in children.items():
        for child in below:
            above[chief(child)].add(name)
    parent: dict[str, str] = {}
    for name in sorted(nodes, key=height.__getitem__):  # switches of a tier that share a child become one
        parents = {chief(other) for other in above[name]}
        if chief(name) != name or not parents:
            continue
        tier = min(map(height.__getitem__, parents))
        parent[name], *twins = sorted((other for other in parents if height[other] == tier), key=natural)
        for twin in twins:
            merged[twin] = parent[name]
            above[parent[name]] |= above[twin]
        above[parent[name]] |= {other for other in parents if height[other] > tier}

    paths = {name: [name] for name, members in nodes.items() if members}
    if not paths:
        raise InputError("no switch has any nodes")
    for path in paths.values():
        while path[0] in parent:
            path.insert(0, chief(parent[path[0]]))
    depth = max(map(len, paths.values()))
    if len(roots := {path[0] for path in paths.values()}) > 1:
        warn(f"{len(roots)} switches have none above them; a job needs `within` to stay under one")
    return [
        {"names": nodes[name], "path": path[:-1] + path[-2:][:1] * (depth - len(path)) + path[-1:]}
        for name, path in paths.items()
    ]


def _heights(switches: Sequence[Unit], children: dict[str, list[str]]) -> dict[str, int]:
    for switch in switches:
        for child in children[switch.name]:
            if child not in children:
                raise InputError(
                    f"{switch.where}: switch {quote(switch.name)} lists {quote(child)}, which is not defined. "
                    + suggest(child, children)
                )
    height: dict[str, int] = {}
    try:
        for name in TopologicalSorter(children).static_order():
            height[name] = 1 + max(map(height.__getitem__, children[name]), default=0)
    except CycleError as error:
        cycle = error.args[1]
        where = next(switch.where for switch in switches if switch.name == cycle[0])
        raise InputError(f"{where}: switches form a cycle: {' > '.join(cycle[:12])}. List each only below.") from None
    if max(height.values()) > MAX_LEVELS:
        raise InputError(f"switches are {max(height.values())} deep; the limit is {MAX_LEVELS} levels")
    return height


def block_racks(blocks: Sequence[Unit], sizes: Sequence[int], where_sizes: str, warn: Warn) -> Racks:
    """Each further size groups blocks in file order, empty ones included, and makes a level."""
    if not blocks:
        raise InputError("there are no blocks: block sizes are given, but no block is")
    nodes, _ = _expanded(blocks, "block")
    _one_rack_each(nodes, warn)
    if not any(nodes.values()):
        raise InputError("no block has any nodes")
    for size in sizes:
        if size < 1 or size % sizes[0] or (size // sizes[0]).bit_count() != 1:
            raise InputError(
                f"{where_sizes}: block size {size} "
                + ("is under 1" if size < 1 else f"is not the first size, {sizes[0]}, times a power of two")
            )
    spans: list[int] = []
    for span in sorted({size // sizes[0] for size in sizes}) if sizes else (1, 2, 4, 8, 16):
        if not spans or spans[-1] < len(blocks):
            spans.append(span)
    base = sizes[0] if sizes else max(map(len, nodes.values()))
    # Without sizes, Slurm takes that of the first block that has nodes.
    slurms_base = sizes[0] if sizes else next(len(names) for names in nodes.values() if names)
    labels = {BLOCK_SIZES_LABEL: ",".join(str(span * slurms_base) for span in spans)}
    # The group's number comes first in its name, so that natural order is file order.
    return [
        {
            "names": nodes[block.name],
            "path": [*(f"g{i // span}x{span * base}" for span in spans[:0:-1]), block.name],
            "labels": labels,
        }
        for i, block in enumerate(blocks)
        if nodes[block.name]
    ]
