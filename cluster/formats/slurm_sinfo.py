"""Nodes, from what `sinfo` prints."""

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
    "--Format=NodeList:|,Partition:|,Available:|,StateLong:|,Gres:|,GresUsed:|,Features:|",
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


@dataclass
class SlurmNode:
    state: NodeState
    gres: Gres
    in_use: Gres | None  # None if that is not known
    features: list[str]
    partitions: dict[str, bool] = field(default_factory=dict)  # whether each takes jobs
    oddity: str = ""  # why the node can't be used, if it can't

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
                nodes[name] = _node(row)
            if partition := row.get("PARTITION", "").removesuffix("*"):
                nodes[name].partitions[partition] = not row.get("AVAIL", "").lower().startswith(_TAKES_NO_JOBS)
    return nodes


def _node(row: Row) -> SlurmNode:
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
    return node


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
