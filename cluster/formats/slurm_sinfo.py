"""Nodes, from what `sinfo` prints."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.slurm_gres import Gres, read_gres
from rackfit.cluster.formats.slurm_table import Row, rows
from rackfit.cluster.limits import MAX_GPUS_PER_NODE

SINFO = [
    "sinfo",
    "--all",
    "--Node",
    "--Format=NodeList:|,Partition:|,Available:|,StateLong:|,Gres:|,GresUsed:|,Features:|,"
    "CPUsState:|,Memory:|,AllocMem:|",
]


class NodeState(Enum):
    IDLE = auto()
    MIXED = auto()  # some of its CPUs are in use
    FULL = auto()  # all are, or a job is being cleared away
    DRAINED = auto()
    DOWN = auto()


# How the long and the short name of each state begin. The first match counts: "failing" is not "fail".
_STATES = {
    NodeState.DRAINED: (
        *("drain", "drng", "failg", "failing", "maint", "resv", "reserved"),
        *("boot", "reboot", "pow", "npc", "perfctrs", "block"),
    ),
    NodeState.DOWN: ("down", "fail", "inval", "unk", "futr", "future"),
    NodeState.FULL: ("alloc", "comp"),
    NodeState.MIXED: ("mix",),
    NodeState.IDLE: ("idle", "plnd", "planned"),
}
_TAKES_NO_JOBS = ("down", "drain", "inact")  # how these states of a partition begin
_COUNT = re.compile(r"([0-9]{1,9})\+?")  # the plus marks the least of several nodes that share a row


@dataclass
class SlurmNode:
    state: NodeState
    gres: Gres
    in_use: Gres | None  # None if that is not known
    features: list[str]
    partitions: dict[str, bool] = field(default_factory=dict)  # whether each takes jobs
    oddity: str = ""  # why the node can't be used, if it can't
    resources: dict[str, str] = field(default_factory=dict)  # cpu and memory, as far as they are shown
    used: dict[str, str] = field(default_factory=dict)  # of those, by all of Slurm's jobs
    unread: list[str] = field(default_factory=list)  # resources that are shown, but not as a whole number

    @property
    def gpus(self) -> int:
        return self.gres.whole

    @property
    def gpu_type(self) -> str:
        return "+".join(filter(None, self.gres.by_type))

    @property
    def is_cut_off(self) -> bool:
        """None of its partitions takes jobs."""
        return bool(self.partitions) and not any(self.partitions.values())

    @property
    def labels(self) -> dict[str, str]:
        partitions = [f"partition/{name}" for name, takes_jobs in self.partitions.items() if takes_jobs]
        return dict.fromkeys([*(f"feature/{name}" for name in self.features), *partitions], "")


def read_sinfo(text: str) -> dict[str, SlurmNode]:
    """By name. A node has a row for each of its partitions."""
    nodes: dict[str, SlurmNode] = {}
    for number, row in rows(text, ("NODELIST", "STATE"), SINFO):
        with inside(f"line {number}"):
            names = hostlist.expand(row["NODELIST"])
        for name in names:
            if name not in nodes:
                nodes[name] = _node(row, len(names))
            if partition := row.get("PARTITION", "").removesuffix("*"):
                nodes[name].partitions[partition] = not row.get("AVAIL", "").lower().startswith(_TAKES_NO_JOBS)
    return nodes


def _node(row: Row, nodes_in_row: int) -> SlurmNode:
    features = [name for name in row.get("AVAIL_FEATURES", "").split(",") if name]
    node = SlurmNode(NodeState.DOWN, read_gres(row.get("GRES", "")), None, features)
    try:
        node.state = _state(row["STATE"])
        checks.whole("the count of GPUs", node.gpus, 0, MAX_GPUS_PER_NODE)
        checks.text("the GPU type", node.gpu_type)
    except InputError as error:
        node.oddity = str(error)
    # A job that squeue shows on an idle node has started since sinfo ran, so the figure would be stale.
    if row.get("GRES_USED") and node.state is not NodeState.IDLE:
        node.in_use = read_gres(row["GRES_USED"])
    _read_resources(node, row, nodes_in_row)
    return node


def _read_resources(node: SlurmNode, row: Row, nodes_in_row: int) -> None:
    """Where the row does not say how much a busy node has in use, all of it is taken to be."""
    by_state = row.get("CPUS(A/I/O/T)", "").split("/")
    is_alone = nodes_in_row == 1  # or else the figures of use are sums
    used_cpus, _, _, cpus = by_state if len(by_state) == 4 and is_alone else [""] * 4
    shown = (
        ("cpu", cpus or row.get("CPUS", ""), used_cpus, ""),
        ("memory", row.get("MEMORY", ""), row.get("ALLOCMEM", "") if is_alone else "", "Mi"),
    )
    for name, total_text, used_text, unit in shown:
        if total := _COUNT.fullmatch(total_text):
            node.resources[name] = total[1] + unit
            used = _COUNT.fullmatch(used_text) or (total if node.state in (NodeState.MIXED, NodeState.FULL) else None)
            if used and int(used[1]):
                node.used[name] = used[1] + unit
        elif total_text:
            node.unread.append(name)


def _state(text: str) -> NodeState:
    """Flags follow the state as signs, or in words after a plus."""
    first, *flags = text.lower().split("+")
    state = next((state for state, starts in _STATES.items() if first.startswith(starts)), None)
    if state is None:
        raise InputError(f"{quote(text)} is not a state of a node")
    if state is NodeState.DOWN or "*" in text or "not_responding" in flags:
        return NodeState.DOWN
    if any(sign in text for sign in "$@^") or any(flag.startswith(_STATES[NodeState.DRAINED]) for flag in flags):
        return NodeState.DRAINED
    return state
