"""A snapshot of a live Slurm cluster: its topology, with what `sinfo` and `squeue` print.

Whatever can't be put into rackfit's terms is drained or left out, so that no plan counts on it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from rackfit.cluster import hostlist
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.formats.slurm_blocks import BLOCK_SIZES_LABEL, Blocks
from rackfit.cluster.formats.slurm_sinfo import SINFO, NodeState, SlurmNode, read_sinfo
from rackfit.cluster.formats.slurm_squeue import SQUEUE, SlurmJob, read_squeue
from rackfit.cluster.formats.slurm_usage import Holding, usage
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.switches import Warn
from rackfit.cluster.state import Cluster
from rackfit.cluster.topology import Topology

__all__ = ["SINFO", "SQUEUE", "live_snapshot", "read_sinfo", "read_squeue"]

SlurmNodes = dict[str, SlurmNode]  # by name


def live_snapshot(
    topology: Topology, listed: Mapping[str, SlurmNode], running: Sequence[SlurmJob], now: float, warn: Warn
) -> Cluster:
    nodes, cpu_nodes = _usable_nodes(topology, listed, warn)
    everything = nodes | cpu_nodes
    counts = Counter(node.gpus for node in nodes.values() if node.gpus)
    usual_gpus = counts.most_common(1)[0][0] if counts else topology.most_gpus
    gpus = {name: node.gpus or usual_gpus for name, node in nodes.items()}
    holdings, unexplained = usage(nodes, gpus, running)
    cut_off = [name for name, node in everything.items() if node.is_cut_off]
    _name([name for name, node in nodes.items() if node.gres.mig], "MIG instances are not counted", warn)
    _name(
        [name for name, node in nodes.items() if len(node.gres.by_type) > 1],
        "GPUs of several types are counted together, as a type such as a+b",
        warn,
    )
    for resource in ("cpu", "memory"):
        unread = [name for name, node in everything.items() if resource in node.unread]
        _name(unread, f"{resource} is left out, as sinfo's figure is not a whole number", warn)
    _name(cut_off, "drained, as none of their partitions takes jobs", warn)
    _name(unexplained, "drained, as what runs there is hidden, or has no count of whole GPUs", warn)

    blocks = Blocks.of(topology)
    block_label = {BLOCK_SIZES_LABEL: ",".join(map(str, blocks.sizes))} if blocks else {}
    # sinfo may have been run without these columns. A partition that takes no jobs is known, but on no node.
    known_labels = {label for node in nodes.values() for label in node.labels}
    known_labels |= {f"partition/{name}" for node in nodes.values() for name in node.partitions}
    document = {
        "levels": list(topology.levels),
        "gpus_per_node": usual_gpus,
        "now": now,
        "nodes": [
            {
                "names": name,
                "path": topology.path_of(topology.ids.id_of[name]),
                "gpus": gpus.get(name, 0),
                "gpu_type": node.gpu_type,
                "labels": node.labels | block_label,
                "resources": node.resources,
                "used": node.used,  # no job states its own, since then no plan would move it
            }
            for name, node in everything.items()
        ],
        "down": [name for name, node in everything.items() if node.state is NodeState.DOWN],
        "drained": [name for name, node in everything.items() if node.state is NodeState.DRAINED]
        + cut_off
        + unexplained,
        "jobs": [_job_entry(holding, topology, blocks, nodes, known_labels, now) for holding in holdings],
    }
    return read_snapshot(document)


def _name(names: Sequence[str], what: str, warn: Warn) -> None:
    if names:
        warn(f"{what}: {quote(hostlist.compress(names))}")


def _usable_nodes(topology: Topology, listed: Mapping[str, SlurmNode], warn: Warn) -> tuple[SlurmNodes, SlurmNodes]:
    """Those with GPUs and those with only CPUs, in the topology's order.

    If sinfo shows no GPUs at all, every node is taken to have some.
    """
    _name([name for name in listed if topology.node_named(name) is None], "left out, as the topology lacks them", warn)
    shows_gpus = any(node.gres for node in listed.values())
    nodes: SlurmNodes = {}
    cpu_nodes: SlurmNodes = {}
    left_out: dict[str, list[str]] = defaultdict(list)  # by cause
    for name in topology.all_names():
        if name not in listed:
            left_out["sinfo does not list them"].append(name)
        elif listed[name].oddity:
            left_out[listed[name].oddity].append(name)
        elif shows_gpus and not listed[name].gres and "cpu" in listed[name].resources:
            cpu_nodes[name] = listed[name]
        elif shows_gpus and not listed[name].gpus:
            left_out["they have no whole GPUs"].append(name)
        else:
            nodes[name] = listed[name]
    for cause, names in left_out.items():
        _name(names, f"left out, as {cause}", warn)
    if not nodes:
        raise InputError(f"no node of the topology can be used, as {'; '.join(list(left_out)[:3]) or 'it has none'}")
    return nodes, cpu_nodes


def _job_entry(
    holding: Holding,
    topology: Topology,
    blocks: Blocks | None,
    nodes: Mapping[str, SlurmNode],
    known_labels: set[str],
    now: float,
) -> dict[str, Any]:
    job = holding.job
    names = sorted(holding.nodes, key=topology.ids.id_of.__getitem__)
    slices = [list(rack) for _, rack in groupby(names, lambda name: topology.path_of(topology.ids.id_of[name]))]
    wanted = [*(f"feature/{name}" for name in job.features), f"partition/{job.partition}"]
    types_asked = set(filter(None, job.asked.by_type))
    has_one_type = len(types_asked) == 1 and all({nodes[name].gpu_type} == types_asked for name in names)
    movable = (
        job.restartable
        and len(names) == len(job.nodes)
        and all(nodes[name].partitions.get(job.partition, True) for name in names)  # or it would not start again
        and not (job.asked.mig or job.asked.shards)
        and (has_one_type or not types_asked)
    )
    entry = {
        "id": job.id,
        "slices": slices,
        "gpus_per_node": holding.gpus_per_node or None,
        "gpu_type": min(types_asked) if has_one_type else None,
        "within": blocks.level_without_segment(names) if blocks and len(slices) > 1 else None,
        "tenant": job.account or None,
        "selector": {label: "" for label in wanted if label in known_labels} or None,
        "movable": movable,
        "preemptible": False,
        "started_at": None if job.used_s is None else max(now - job.used_s, 0),
        "duration_s": job.limit_s,
    }
    return {key: value for key, value in entry.items() if value is not None}
