"""Which job holds which of a node's GPUs, as far as `sinfo` and `squeue` tell."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rackfit.cluster.formats.slurm_sinfo import NodeState, SlurmNode
from rackfit.cluster.formats.slurm_squeue import SlurmJob

WHOLE_NODES = 0


class Holding(NamedTuple):
    job: SlurmJob
    nodes: list[str]  # those of its nodes that are in the snapshot
    gpus_per_node: int  # or WHOLE_NODES


class Usage(NamedTuple):
    holdings: list[Holding]
    unexplained: list[str]  # nodes with more in use than the holdings say


def usage(nodes: Mapping[str, SlurmNode], gpus: Mapping[str, int], jobs: Sequence[SlurmJob]) -> Usage:
    """`gpus` is each node's count, which is a guess where sinfo lists none."""
    jobs_on = Counter(name for job in jobs for name in job.nodes)
    without_gpus = _without_whole_gpus(nodes, jobs, jobs_on)
    held: Counter[str] = Counter()
    holdings, doubtful, hosts_others = [], set[str](), set[str]()
    # Jobs with a count go first, since one without takes what it can find whole.
    for job in sorted(jobs, key=lambda job: (not job.gpus_per_node, not job.names_whole_gpus)):
        if not (names := [name for name in job.nodes if name in nodes]):
            continue
        if job.has_shards and not job.names_whole_gpus:
            doubtful.update(names)
            continue
        if job.id in without_gpus:
            hosts_others.update(names)
            continue
        share = job.gpus_per_node
        is_alone = all(jobs_on[name] == 1 and nodes[name].state is not NodeState.MIXED for name in names)
        if is_alone or share >= max(gpus[name] for name in names):
            share = WHOLE_NODES
        taken = {name: share or gpus[name] for name in names}
        if any(held[name] + taken[name] > gpus[name] for name in names):
            doubtful.update(names)
            continue
        held.update(taken)
        holdings.append(Holding(job, names, share))
    unexplained = [
        name
        for name, node in nodes.items()
        if name in doubtful or _has_more_in_use(node, held[name], name in hosts_others)
    ]
    return Usage(holdings, unexplained)


def _without_whole_gpus(nodes: Mapping[str, SlurmNode], jobs: Sequence[SlurmJob], jobs_on: Counter[str]) -> set[str]:
    """The ids of the jobs that hold none. Naming none is not enough: `--exclusive` gets them all without asking."""
    counted: Counter[str] = Counter()
    for job in jobs:
        counted.update(dict.fromkeys(job.nodes, job.gpus_per_node))
    surely_tracked = any(job.allocated for job in jobs)
    surely_untracked = not surely_tracked and any(job.asked.whole for job in jobs)

    def has_none_on(job: SlurmJob, name: str) -> bool:
        node = nodes[name]
        if not node.gpus:  # Slurm knows of no GPUs here, so no job could name them
            return False
        if node.in_use is not None:
            return node.in_use.whole <= counted[name]
        if job.allocated is None or (surely_untracked and not job.asked.mig):
            return False
        may_be_exclusive = jobs_on[name] == 1 and node.state is not NodeState.MIXED
        return surely_tracked or not may_be_exclusive

    # A job with GPUs has some on each of its nodes, so one node settles it.
    return {
        job.id
        for job in jobs
        if not job.names_whole_gpus and any(has_none_on(job, name) for name in job.nodes if name in nodes)
    }


def _has_more_in_use(node: SlurmNode, held: int, hosts_job_without_gpus: bool) -> bool:
    if node.state not in (NodeState.MIXED, NodeState.FULL):
        return False
    if node.state is NodeState.FULL and not held:  # even if its GPUs are idle, no CPU is left to use them
        return True
    if node.in_use is not None:
        return node.in_use.whole > held or node.in_use.shards > 0
    return not held and not hosts_job_without_gpus
