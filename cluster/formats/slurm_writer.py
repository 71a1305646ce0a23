"""What Slurm is told: a topology, and a job's nodes."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from rackfit.cluster import hostlist
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.racks import Path
from rackfit.cluster.topology import Topology

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def slurm_hostlist(names: Iterable[str]) -> str:
    """Older releases of Slurm take nothing after a bracket. A name with a slash would be read as a file of names."""
    terms = []
    for numbered, group in groupby(names, lambda name: name[-1:].isdigit()):
        alike = list(group)
        if odd := next((name for name in alike if not _NAME.fullmatch(name)), None):
            raise InputError(f"{quote(odd)} can't be a name in Slurm, which takes letters, digits and . - _")
        terms += [hostlist.compress(alike)] if numbered else alike
    return ",".join(terms)


def nodelist_arguments(nodes: list[str], segment: int | None = None) -> str:
    arguments = [f"--nodes={len(nodes)}", f"--nodelist={slurm_hostlist(nodes)}"]
    if segment:
        arguments.append(f"--segment={segment}")
    return shlex.join(arguments)


def _switch_names(paths: list[Path]) -> dict[Path, str]:
    """In Slurm a name is unique among all switches, where a domain's is so only under its parent."""
    uses, names, taken = Counter(path[-1:] for path in paths), {}, set[str]()
    for path in paths:
        name = stem = (
            re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", "-".join(path[-1:] if uses[path[-1:]] == 1 else path)) or "top"
        )
        while name in taken:
            name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
        taken.add(name)
        names[path] = name
    return names


def topology_conf(topology: Topology, *, blocks: bool = False) -> str:
    """For the tree plugin, with a switch on top if there is none; or with `blocks`, a block for each rack."""
    if not topology.racks:
        raise InputError("the cluster has no nodes")
    if blocks:
        names = _switch_names([rack.path for rack in topology.racks])
        lines = [f"BlockName={names[rack.path]} Nodes={slurm_hostlist(rack.names)}" for rack in topology.racks]
        gpu_nodes = topology.count_by_rack(topology.gpus > 0)
        widths = gpu_nodes[gpu_nodes > 0] if gpu_nodes.any() else topology.width
        return "\n".join([*lines, f"BlockSizes={Counter(widths.tolist()).most_common(1)[0][0]}\n"])
    children: dict[Path, dict[Path, None]] = {}
    for depth in range(len(topology.levels) - 1, -1 if topology.domains(0) > 1 else 0, -1):
        for rack in topology.racks:
            children.setdefault(rack.path[:depth], {})[rack.path[: depth + 1]] = None
    names = _switch_names([*(rack.path for rack in topology.racks), *children])
    lines = [f"SwitchName={names[rack.path]} Nodes={slurm_hostlist(rack.names)}" for rack in topology.racks]
    lines += [
        f"SwitchName={names[path]} Switches={slurm_hostlist(map(names.__getitem__, below))}"
        for path, below in children.items()
    ]
    return "\n".join(lines) + "\n"
