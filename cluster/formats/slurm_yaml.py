"""Slurm's `topology.yaml`: a list of named topologies, of which one tree or set of blocks is taken."""

from typing import Any, Required

from typing_extensions import TypedDict

from rackfit.cluster.errors import InputError, quote, suggest
from rackfit.cluster.formats.schema import Names, strict_keys, validated
from rackfit.cluster.formats.switches import Racks, Unit, Warn, block_racks, tree_racks


@strict_keys
class _Switch(TypedDict, total=False):
    switch: Required[str]
    children: Names
    nodes: Names


@strict_keys
class _Block(TypedDict, total=False):
    block: Required[str]
    nodes: Names


@strict_keys
class _Tree(TypedDict, total=False):
    switches: list[_Switch]


@strict_keys
class _Blocks(TypedDict, total=False):
    block_sizes: list[int]
    blocks: list[_Block]


@strict_keys
class _Topology(TypedDict, total=False):
    topology: Required[str]
    cluster_default: bool
    tree: _Tree
    block: _Blocks
    flat: Any
    ring: Any
    torus3d: Any


def is_topology_yaml(document: Any) -> bool:
    return isinstance(document, list) and any(isinstance(entry, dict) and "topology" in entry for entry in document)


def read_topology_yaml(document: Any, name: str | None, warn: Warn) -> Racks:
    entries = validated(list[_Topology], document)
    for entry in entries:  # `scontrol show topoconf` prints every kind, and leaves the unused ones empty
        if not any(entry.get("tree", {}).values()):
            entry.pop("tree", None)
        if not any(entry.get("block", {}).values()):
            entry.pop("block", None)
    entry = _chosen(entries, name)
    where = f"topology {quote(entry['topology'])}"
    if "tree" in entry and "block" in entry:
        raise InputError(f"{where} has both tree and block")
    if "block" in entry:
        listed = enumerate(entry["block"].get("blocks", []))
        blocks = [Unit(f"{where}, blocks[{i}]", block["block"], block.get("nodes", "")) for i, block in listed]
        return block_racks(blocks, entry["block"].get("block_sizes", []), where, warn)
    switches = [
        Unit(f"{where}, switches[{i}]", switch["switch"], switch.get("nodes", ""), switch.get("children", ""))
        for i, switch in enumerate(entry["tree"].get("switches", []))
    ]
    for switch in switches:
        if any(switch.nodes) and any(switch.children):
            raise InputError(f"{switch.where}: switch {quote(switch.name)} has both nodes and children")
    return tree_racks(switches, warn)


def _chosen(entries: list[_Topology], name: str | None) -> _Topology:
    usable = [entry for entry in entries if "tree" in entry or "block" in entry]
    names = [entry["topology"] for entry in usable]
    if not usable:
        listed = ", ".join(entry["topology"] for entry in entries)
        raise InputError(f"no topology is a tree or blocks ({listed}); flat, ring and torus3d ones have no racks")
    if name is not None:
        if name not in names:
            raise InputError(f"there is no tree or block topology {quote(name)}. {suggest(name, names)}")
        return usable[names.index(name)]
    default = next((entry for entry in entries if entry.get("cluster_default")), None)
    if default is not None and default in usable:
        return default
    if len(usable) > 1:
        raise InputError(f"there are several topologies: {', '.join(names)}. Choose one with --topology.")
    return usable[0]
