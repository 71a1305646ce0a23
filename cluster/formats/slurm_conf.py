"""Slurm's `topology.conf`, and what `scontrol show topology` prints."""

import re
from collections.abc import Iterator
from pathlib import Path

from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.formats.switches import Racks, Unit, Warn, block_racks, tree_racks
from rackfit.cluster.formats.text import read_text

_LOOKS_LIKE = re.compile(
    r"(?im)^[^\S\n]*(?:(?:SwitchName|BlockName|BlockSizes|RingName)[^\S\n]*=|Include[^\S\n]+[^\s:])"
)
_PAIR = re.compile(r'\s*([A-Za-z]\w*)\s*=(?:\s*"([^"]*)"|\s+(?=[A-Za-z]\w*\s*=)|\s*((?:[^\s\[]|\[[^\[\]]*\]?)*))')
_COMMENT = re.compile(r"(?<!\\)#.*")
_KEYS = {
    "SwitchName": ("Nodes", "Switches", "LinkSpeed", "Level"),
    "BlockName": ("Nodes", "BlockIndex", "BlockSize"),
    "AggregatedBlock": ("Nodes", "BlockIndex", "BlockSize"),
    "BlockSizes": (),
}
_SPELLING = {key.lower(): key for first, rest in _KEYS.items() for key in (first, *rest)}
_MAX_INCLUDES = 1000


def is_topology_conf(text: str) -> bool:
    return bool(_LOOKS_LIKE.search(text))


def read_topology_conf(text: str, path: Path, warn: Warn) -> Racks:
    switches: list[Unit] = []
    blocks: list[Unit] = []
    sizes: list[int] = []
    shown_sizes: set[int] = set()
    where_sizes = ""
    for where, line in _lines(text, "", [path], []):
        with inside(where):
            pairs = _pairs(line)
            nodes = pairs.get("Nodes", "").replace("(null)", "")
            if "SwitchName" in pairs:
                children = pairs.get("Switches", "").replace("(null)", "")
                if nodes and children and "Level" not in pairs:
                    raise InputError(f"switch {quote(pairs['SwitchName'])} has both Nodes and Switches")
                switches.append(Unit(where, pairs["SwitchName"], "" if children else nodes, children))
            elif "BlockName" in pairs:
                blocks.append(Unit(where, pairs["BlockName"], nodes))
            if "BlockSizes" in pairs:
                if sizes:
                    raise InputError(f"BlockSizes was given already, on {where_sizes}")
                sizes, where_sizes = _sizes(pairs["BlockSizes"]), where
            elif "BlockSize" in pairs:
                shown_sizes.update(_sizes(pairs["BlockSize"]))
                where_sizes = where_sizes or where
    if switches and blocks:
        raise InputError(f"{blocks[0].where}: there are both switches and blocks. Keep those of the plugin in use.")
    if switches or not (blocks or sizes):
        return tree_racks(switches, warn)
    return block_racks(blocks, sizes or sorted(shown_sizes), where_sizes, warn)


def _lines(text: str, source: str, open_files: list[Path], included: list[Path]) -> Iterator[tuple[str, str]]:
    """Logical lines, each with its place: comments gone, continuations joined, includes followed."""
    pending, first = "", 0
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = _COMMENT.sub("", raw).replace("\\#", "#").rstrip()
        first = first or number
        if line.endswith("\\"):
            pending += line[:-1].lstrip() if pending.endswith(",") else line[:-1]
            continue
        line, where = (pending + (line.lstrip() if pending.endswith(",") else line)).strip(), f"{source}line {first}"
        pending, first = "", 0
        if include := re.fullmatch(r"(?i)include\s+(.+)", line):
            path = open_files[0].parent / include[1].strip('"')
            with inside(f"{where}: Include {quote(include[1])}"):
                if path.resolve() in map(Path.resolve, open_files):
                    raise InputError("the file includes itself")
                if len(included) >= _MAX_INCLUDES or len(open_files) > 32:
                    raise InputError(f"there are over {_MAX_INCLUDES:,} includes, or they are nested over 32 deep")
                included.append(path)
                inner = read_text(path)
            yield from _lines(inner, f"{path.name} ", [*open_files, path], included)
        elif line:
            yield where, line


def _pairs(line: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    position = 0
    while position < len(line):
        if not (match := _PAIR.match(line, position)):
            raise InputError(f"{quote(line[position:].strip())} is not Key=value. A list has no spaces, unless quoted.")
        if match[1].lower() == "ringname":
            raise InputError(f"ring {quote(match[2] or match[3])}: rings are not supported, only trees and blocks")
        if not (key := _SPELLING.get(match[1].lower())):
            raise InputError(f"unknown key {quote(match[1])}. {suggest(match[1], _SPELLING.values())}")
        if key in pairs:
            raise InputError(f"{key} is given twice")
        pairs[key], position = match[2] or match[3] or "", match.end()
    first = next((key for key in _KEYS if key in pairs), None)
    if first is None:
        raise InputError("the line has no SwitchName or BlockName. To continue a line, end it with a backslash.")
    if stray := pairs.keys() - {first, *_KEYS[first]}:
        raise InputError(f"{min(stray)} does not go with {first}")
    if not pairs[first]:
        raise InputError(f"{first} is empty")
    return pairs


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(r"-?[0-9]{1,9}(,-?[0-9]{1,9})*", text.replace(" ", "")):
        raise InputError(f"block sizes must be whole numbers with commas between, not {quote(text)}")
    return [int(size) for size in text.split(",")]
