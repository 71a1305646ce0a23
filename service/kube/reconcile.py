"""Bringing a gang's pods and its job into line. Each look starts afresh from both, so any may be cut short."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from rackfit.cluster import Cluster, InputError, Job, JobExistsError, UnknownJobError, hostlist
from rackfit.engine import JobState
from rackfit.service.client import Client
from rackfit.service.kube import gangs
from rackfit.service.kube.fleet import Mirror
from rackfit.service.kube.notes import Notes
from rackfit.service.kube.objects import JOB_PREFIX, RELEASED_AT, Pod
from rackfit.service.kube.pods import Pods
from rackfit.service.kube.view import View
from rackfit.service.kube.work import Work

_AVOID_S = 1800  # how long a gang stays off a node on which its pod did not bind
_LINGER_S = 30  # for the pods of a group that a plan has moved to be made again
_QUIET_S = 2  # a gang's pods are given this long to appear before any is told that it waits
_RETRY_S = 2
_REASON_S = 10


@dataclass
class Memory:
    """It mostly spares calls. Only `avoided` matters, and the server has that too, in the job's `exclude`."""

    excluded: frozenset[str] = frozenset()  # as the server has it
    avoided: dict[str, float] | None = field(default_factory=dict)  # until when; None: to be worked out from `excluded`
    submitted: Job | None = None
    lingers_until: float = 0
    unused_since: float | None = None  # when it was first seen with nodes but no pod on them
    first_seen: float = field(default_factory=time.monotonic)


@dataclass
class Shared:
    client: Client
    view: View
    mirror: Mirror
    pods: Pods
    notes: Notes
    work: Work
    bind_timeout_s: float
    memories: dict[str, Memory]


def memories_from(cluster: Cluster) -> dict[str, Memory]:
    ours = (record for record in cluster.records if record.id.startswith(JOB_PREFIX))
    return {record.id: Memory(frozenset(record.spec.exclude), None) for record in ours}


class Look:
    def __init__(self, shared: Shared, gang: str) -> None:
        self.shared, self.gang, self.client = shared, gang, shared.client
        self.memory = shared.memories.setdefault(gang, Memory())
        self.owner, pods = shared.view.owners.get(gang), shared.view.pods_of(gang)
        self.out = [pod for pod in pods if pod.node]  # released, and not yet gone
        self.gated = [pod for pod in pods if pod.gated and not pod.terminating]
        self.running = [pod for pod in self.out if not pod.terminating]

    def run(self) -> None:
        try:
            state = self.client.job(self.gang)
        except UnknownJobError:
            state = None
        self.shared.view.set_stray(self.gang, bool(self.out) and not state)
        held = _nodes_of(state)
        self.shared.mirror.give_up(self.gang, (), held)
        if self._is_over():
            self._end(state)
            return
        if state:
            self._update_exclusions(held)
        # A node with a running pod may be among the avoided if it was tainted, and is so no longer, across a restart.
        if failed := (self._avoided().keys() & held) - {pod.bound_to for pod in self.running}:
            self._roll_back(sorted(failed))
        elif state and state.notice:
            self._obey(state)
        elif self._has_sat_idle(state):
            self.client.release(self.gang)
        elif not state and self.out:
            self._tell("Unknown", "rackfit does not know this gang. It runs on, but is neither repaired nor moved.")
            self._evict(self.out if self.gated else [])
        else:
            self._evict([pod for pod in self.out if not _is_in_place(pod, held)])
            try:
                self._start(state, held)
            except InputError as error:
                self._tell("Refused", str(error))
                self._again(_REASON_S)

    def _tell(self, reason: str, message: str, pods: Sequence[Pod] | None = None) -> None:
        self.shared.notes.about_gang(
            self.owner, (self.gated or self.running) if pods is None else pods, reason, message
        )

    def _again(self, seconds: float) -> None:
        self.shared.work.add(self.gang, seconds)

    def _is_over(self) -> bool:
        if self.owner and not self.owner.over:
            return False
        if self.gated or self.running:
            return False
        if (left_s := self.memory.lingers_until - time.monotonic()) > 0:
            self._again(left_s)
        return left_s <= 0

    def _end(self, state: JobState | None) -> None:
        if not self._have_left(self.out):
            if state and state.notice:
                self._obey(state)
            self._again(_REASON_S)  # their node may fail first
            return
        if state:
            self.client.release(self.gang)
        self.shared.mirror.give_up(self.gang, (), ())
        self.shared.mirror.look_again_at_staying()
        self.shared.view.set_stray(self.gang, False)
        self.memory.submitted = None
        if self._avoided():
            self._again(_AVOID_S)
        else:
            del self.shared.memories[self.gang]

    def _has_sat_idle(self, state: JobState | None) -> bool:
        """A gang whose pods do not all come back must not keep its nodes."""
        memory, now = self.memory, time.monotonic()
        if not state or state.status != "placed" or self.out:
            memory.unused_since = None
            return False
        memory.unused_since = memory.unused_since or now
        self._again(memory.unused_since + self.shared.bind_timeout_s - now)
        return now >= memory.unused_since + self.shared.bind_timeout_s

    def _have_left(self, pods: Sequence[Pod]) -> bool:
        return all(pod.terminating and self.shared.pods.is_stranded(pod) for pod in pods)

    def _evict(self, pods: Sequence[Pod]) -> None:
        if not self.shared.pods.evict(pods):
            self._tell("Blocked", "it must leave its node, but a disruption budget does not allow that yet", pods)
        if pods:
            self._again(_RETRY_S)

    def _avoided(self) -> dict[str, float]:
        now = time.monotonic()
        return {node: until for node, until in (self.memory.avoided or {}).items() if until > now}

    def _exclusions(self) -> frozenset[str]:
        unsuited = self.shared.mirror.unsuited((self.gated or self.running)[0].needs)
        if self.memory.avoided is None:
            self.memory.avoided = dict.fromkeys(self.memory.excluded - unsuited, time.monotonic() + _AVOID_S)
        return unsuited | self.shared.mirror.known(self._avoided())

    def _update_exclusions(self, held: Sequence[str]) -> None:
        if self.gated or self.running:
            self._exclusions()
            unbound = {pod.node: _age_s(pod) for pod in self.running if not pod.bound_to and _is_in_place(pod, held)}
            late = [node for node, age_s in unbound.items() if age_s >= self.shared.bind_timeout_s]
            self.memory.avoided = self._avoided() | dict.fromkeys(late, time.monotonic() + _AVOID_S)
            if unbound and not late:
                self._again(self.shared.bind_timeout_s - max(unbound.values()))
            if (excluded := self._exclusions()) != self.memory.excluded:
                self.client.update_job(self.gang, exclude=sorted(excluded))
                self.memory.excluded = excluded

    def _roll_back(self, failed: Sequence[str]) -> None:
        nodes = hostlist.compress(failed)
        self._tell(
            "RolledBack", f"no pod was bound to {nodes} in time, so the gang starts again elsewhere", self.running
        )
        self._evict(self.out)
        if self._have_left(self.out):
            self.client.release(self.gang)

    def _obey(self, state: JobState) -> None:
        notice = state.notice
        assert notice
        nodes, held = set(notice.nodes), _nodes_of(state)
        leavers = [pod for pod in self.out if pod.node in nodes]
        self._evict([pod for pod in self.out if pod.node not in nodes and not _is_in_place(pod, held)])
        if notice.cause == "plan":
            if not any(pod.terminating for pod in leavers) and not self.shared.pods.evict(leavers, rehearse=True):
                self.client.decline_step(self.gang, state.generation)
                return
            self.memory.lingers_until = time.monotonic() + _LINGER_S
        why = f"{notice.cause} for {notice.by}" if notice.by else notice.cause
        self._tell("Evicting", f"it must leave its node ({why})", leavers)
        self._evict(leavers)
        if self._have_left(leavers):
            self.client.vacate(self.gang, state.generation)

    def _start(self, state: JobState | None, held: Sequence[str]) -> None:
        if not self.gated:
            if state and state.status == "degraded":
                self._tell("Degraded", state.reason)
            return
        if "/job/" in self.gang and not self.owner:
            return  # the Job is on its way, or its pods on theirs out
        in_place = [pod for pod in self.running if _is_in_place(pod, held)]
        size = gangs.size_of(self.gated[0], self.owner)
        job = gangs.job_of(self.gated + in_place, size, self.shared.mirror.levels, self.shared.mirror.widths)
        taken = gangs.completed(self.owner) | set(map(gangs.rank_of, in_place))
        ready = gangs.ranked([pod for pod in self.gated if len(pod.gates) == 1], taken, size)
        if in_place and size != len(held):
            raise InputError(f"the gang has {len(held):,} nodes, and can't change to {size:,} while it runs")
        if not in_place:
            if (there := len(ready) + len(taken)) < size:
                if time.monotonic() > self.memory.first_seen + _QUIET_S + size / 50:
                    self._tell("Incomplete", f"{there:,} of the gang's {size:,} pods are there, with no other gate")
                self._again(_QUIET_S)
                return
            if not state or job != self.memory.submitted:
                state = self._submit(job, has_nodes=bool(held))
        if state and state.status == "placed":
            self._release(state, ready, bool(in_place))
        elif state:
            self._tell("Waiting", f"job {self.gang} is {state.status}: {state.reason}")
            self._again(_REASON_S)

    def _submit(self, job: Job, *, has_nodes: bool) -> JobState | None:
        self.shared.mirror.sync()
        excluded = self._exclusions()
        try:
            state = self.client.place(dataclasses.replace(job, exclude=sorted(excluded) or None), queue=True)
        except JobExistsError:  # an earlier gang of this name asked for something else
            if has_nodes and job.may_preempt is False:  # if only that differs, the nodes are its own to keep
                return self._submit(dataclasses.replace(job, may_preempt=None), has_nodes=has_nodes)
            if self._have_left(self.out):
                self.client.release(self.gang)
            return None
        self.memory.submitted, self.memory.excluded = job, excluded
        return state

    def _release(self, state: JobState, ready: dict[int, Pod], started: bool) -> None:
        nodes, mirror = _nodes_of(state), self.shared.mirror
        unusable = {nodes[rank] for rank, pod in ready.items() if not mirror.takes(nodes[rank], pod.needs, pod.demand)}
        if started:
            mirror.give_up(self.gang, unusable, nodes)
        elif unusable:  # since they were chosen
            mirror.sync()
            if self._have_left(self.out):
                self.client.release(self.gang)
            return
        leaving = {gangs.rank_of(pod) for pod in self.out if not self._have_left([pod])}  # no rank runs twice
        if started or not leaving:
            self.shared.pods.release(
                {r: pod for r, pod in ready.items() if nodes[r] not in unusable and r not in leaving}, nodes
            )


def _nodes_of(state: JobState | None) -> list[str]:
    return [node for one in state.slices for node in one.nodes] if state else []


def _is_in_place(pod: Pod, held: Sequence[str]) -> bool:
    return 0 <= (rank := gangs.rank_of(pod)) < len(held) and held[rank] == pod.node


def _age_s(pod: Pod) -> float:
    try:
        return max(time.time() - float(pod.annotations.get(RELEASED_AT, "0")), 0.0)
    except ValueError:
        return float("inf")
