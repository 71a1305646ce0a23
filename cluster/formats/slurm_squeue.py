"""The jobs that have nodes, from what `squeue` prints."""

import re
from dataclasses import dataclass

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.slurm_gres import Gres, read_allocated, read_gres
from rackfit.cluster.formats.slurm_table import Row, rows

# JobArrayID names a task as 7_3 and a part of a heterogeneous job as 7+1. JobID would call both by a bare number.
SQUEUE = [
    "squeue",
    "--all",
    "--Format=JobArrayID:|,State:|,NodeList:|,Partition:|,TimeUsed:|,TimeLimit:|,Account:|,Requeue:|,BatchFlag:|,"
    "Reservation:|,tres-per-node:|,tres-per-job:|,tres-per-task:|,tres-per-socket:|,tres-alloc:|,Feature:|",
]
_RUNNING = ("R", "RUNNING")
_HAS_NODES = (*_RUNNING, "CF", "CONFIGURING", "CG", "COMPLETING", "S", "SUSPENDED", "ST", "STOPPED", "SI", "SIGNALING")
_REQUESTS = ("TRES_PER_NODE", "TRES_PER_JOB", "TRES_PER_TASK", "TRES_PER_SOCKET")


@dataclass(frozen=True, kw_only=True)
class SlurmJob:
    id: str
    nodes: list[str]
    asked: Gres  # all its requests together, whether they are for a node, a task or the job
    allocated: Gres | None  # None if not shown. It has GPUs only where Slurm's accounting tracks them.
    gpus_per_node: int  # whole ones; 0 if it has none, or if the count is not known
    partition: str
    features: list[str]  # those that each of its nodes must have
    account: str
    used_s: int | None
    limit_s: int | None
    restartable: bool  # it can be requeued by itself, and started on other nodes of its partition with its features

    @property
    def names_whole_gpus(self) -> bool:
        return bool(self.gpus_per_node or (self.allocated or self.asked).whole)

    @property
    def has_shards(self) -> bool:
        return bool((self.allocated or self.asked).shards or self.asked.shards)


def read_squeue(text: str) -> list[SlurmJob]:
    jobs: dict[str, SlurmJob] = {}
    for number, row in rows(text, ("JOBID", "STATE", "NODELIST"), SQUEUE):
        if row["STATE"].upper() in _HAS_NODES and row["NODELIST"] and not row["NODELIST"].startswith("("):
            with inside(f"line {number}"):
                if checks.name("JOBID", row["JOBID"]) in jobs:
                    raise InputError(f"job {quote(row['JOBID'])} is listed twice")
                jobs[row["JOBID"]] = _job(row)
    return list(jobs.values())


def _job(row: Row) -> SlurmJob:
    nodes = list(dict.fromkeys(hostlist.expand(row["NODELIST"])))
    if not nodes:
        raise InputError(f"{quote(row['NODELIST'])} names no nodes")
    asked = read_gres(",".join(row.get(column, "") for column in _REQUESTS))
    allocated = read_allocated(row["TRES_ALLOC"]) if row.get("TRES_ALLOC") else None
    constraint = row.get("FEATURES", "")
    needs_all_features = re.fullmatch(r"[\w.&,-]*", constraint) is not None
    return SlurmJob(
        id=row["JOBID"],
        nodes=nodes,
        asked=asked,
        allocated=allocated,
        gpus_per_node=_gpus_per_node(row, allocated, len(nodes)),
        partition=row.get("PARTITION", ""),
        features=[name for name in re.split("[&,]", constraint) if name] if needs_all_features else [],
        account=row.get("ACCOUNT", ""),
        used_s=_seconds(row.get("TIME", "")),
        limit_s=_seconds(row.get("TIME_LIMIT", "")),
        restartable=_requeues_alone(row) and needs_all_features and not row.get("RESERVATION"),
    )


def _requeues_alone(row: Row) -> bool:
    """Slurm requeues the parts of a heterogeneous job only all together."""
    is_running_batch = row.get("BATCH_FLAG") == "1" and row["STATE"].upper() in _RUNNING
    return is_running_batch and row.get("REQUEUE") == "1" and "+" not in row["JOBID"]


def _gpus_per_node(row: Row, allocated: Gres | None, nodes: int) -> int:
    got_mig = allocated is not None and allocated.mig > 0  # a request that names no type may be met with MIG
    if (asked := read_gres(row.get("TRES_PER_NODE", "")).whole) and not got_mig:
        return asked
    total = (allocated or read_gres(row.get("TRES_PER_JOB", ""))).whole
    return 0 if total % nodes else total // nodes


def _seconds(text: str) -> int | None:
    """From [[DAYS-]HOURS:]MINUTES:SECONDS; None from UNLIMITED and the like."""
    match = re.fullmatch(r"(?:(?:(\d{1,5})-)?(\d{1,5}):)?(\d{1,5}):(\d\d)", text)
    if not match:
        return None
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
