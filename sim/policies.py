"""Scheduling policies to compare: a researcher's own, and imitations of Kueue and Slurm. See docs/policies.md."""

import hashlib
import importlib
import math
import runpy
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.record import Record
from rackfit.cluster.topology import Topology
from rackfit.heuristics import policy as engine
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.ranked import Rank, RankedPlacement, RankedVictims

Key = float | tuple[float, ...]  # the lower goes first


class JobInfo(NamedTuple):
    """What a policy knows of a job."""

    id: str
    tenant: str
    priority: int
    borrow: bool
    nodes: int  # that it has, or else asks for; pods, if it has roles
    gpus: int  # the same
    submitted_at: float
    duration_s: float  # as it has told the scheduler
    started_at: float  # its latest start; inf while it waits
    loss_gpu_s: float  # what an eviction would cost now; known only for a victim


class RackInfo(NamedTuple):
    """What a policy knows of a rack that could take some of a job."""

    number: int  # in the order of the topology
    path: tuple[str, ...]
    nodes: int
    room: int  # the nodes that it can give this job


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Each function is a sort key. Where there is none, rackfit chooses as it always does."""

    order: Callable[[JobInfo], Key] | None = None  # of the waiting jobs that have the same priority
    place: Callable[[RackInfo, int], Key] | None = None  # of racks, for so many nodes
    victims: Callable[[JobInfo], Key] | None = None  # of the jobs that must give way
    keeps_room: bool = True  # for the head of the queue, so that smaller jobs can't starve it


NAMED = {
    "rackfit": Policy(),
    # BestEffortFIFO, and classic preemption.
    "kueue-like": Policy(victims=lambda job: (not job.borrow, job.priority, -job.started_at), keeps_room=False),
    # sched/backfill, and preempt/partition_prio.
    "slurm-like": Policy(victims=lambda job: (not job.borrow, job.priority, job.nodes)),
}


def policy_of(given: str | Policy) -> Policy:
    """From one of NAMED, `module:NAME` or `file.py:NAME`. The last two run the user's code."""
    policy = given if isinstance(given, Policy) else _found(given)[0]
    for name in ("order", "place", "victims"):
        if (function := getattr(policy, name)) is not None and not callable(function):
            raise InputError(f"policy: {name} must be a function, not {quote(function)}")
    return policy


def fingerprint(given: str | Policy) -> str:
    """For a sweep: it changes when the policy's file does."""
    if isinstance(given, Policy):
        raise InputError("a sweep runs in other processes, so give its policy by import path, such as mine.py:POLICY")
    file = _found(given)[1]
    return f"{given} {hashlib.sha256(Path(file).read_bytes()).hexdigest()}" if file else given


def _found(path: str) -> tuple[Policy, str | None]:
    """And the file that has it."""
    if not isinstance(path, str):
        raise InputError(f"policy must be a Policy, or the name of one, not {quote(path)}")
    if path in NAMED:
        return NAMED[path], None
    source, _, name = path.rpartition(":")
    if not source:
        raise InputError(
            f"there is no policy {quote(path)}. {suggest(path, NAMED)} Give your own as FILE.py:NAME or MODULE:NAME."
        )
    with inside(f"policy {quote(path)}"):
        try:
            names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
        except Exception as error:
            raise InputError(f"it can't be loaded: {_in_words(error)}") from error
        if not isinstance(names.get(name), Policy):
            others = [other for other, value in names.items() if isinstance(value, Policy)]
            hint = f"It has {', '.join(others)}." if others else "Make one with rackfit.sim.Policy."
            raise InputError(f"{source} has no Policy named {quote(name)}. {hint}")
    return names[name], names.get("__file__")


def _in_words(error: Exception) -> str:
    """With the innermost place in the user's code."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    theirs = [one for one in frames if not one.filename.startswith(("<frozen", *importlib.__path__))]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def for_engine(policy: Policy, topology: Topology) -> engine.Policy:
    made = engine.Policy(keeps_room=policy.keeps_room)
    rank = partial(_rank, policy)

    def of_waiting(record: Record) -> Rank:
        return *engine.by_priority(record), *rank("order", _job(topology, record))

    def of_rack(rack: int, room: int, shape: Shape) -> Rank:
        return rank("place", RackInfo(rack, topology.racks[rack].path, topology.width.item(rack), room), shape.nodes)

    def of_victim(record: Record, loss_gpu_s: float) -> Rank:
        return rank("victims", _job(topology, record, loss_gpu_s))

    return replace(
        made,
        order=of_waiting if policy.order else made.order,
        place=RankedPlacement(of_rack) if policy.place else made.place,
        choose_victims=RankedVictims(of_victim) if policy.victims else made.choose_victims,
    )


def _rank(policy: Policy, name: str, *arguments: Any) -> Rank:
    try:
        key = getattr(policy, name)(*arguments)
    except Exception as error:
        raise InputError(f"policy: {name} failed for {arguments[0]}: {_in_words(error)}") from error
    rank = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(part, Real) and not math.isnan(part) for part in rank):
        raise InputError(f"policy: {name} must give a number or a tuple of numbers, not {key!r} for {arguments[0]}")
    return rank


def _job(topology: Topology, record: Record, loss_gpu_s: float = 0.0) -> JobInfo:
    spec, held = record.spec, record.held
    if held:
        gpus = held.gpu_count(topology)
    elif spec.roles:
        gpus = sum(role.pods * role.gpus for role in spec.roles)
    else:
        gpus = spec.nodes * (spec.gpus_per_node or spec.node_gpus or topology.most_gpus)
    return JobInfo(
        id=record.id,
        tenant=spec.tenant,
        priority=spec.priority,
        borrow=spec.borrow,
        nodes=len(held.nodes) if held else spec.nodes,
        gpus=gpus,
        submitted_at=record.submitted_at,
        duration_s=spec.duration_s,
        started_at=math.inf if record.started_at is None else record.started_at,
        loss_gpu_s=loss_gpu_s,
    )
