"""One look at a gang: its pods and its job as they are now, and the few things that any step does with them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from rackfit.cluster import UnknownJobError
from rackfit.engine import JobState
from rackfit.service.client import Client
from rackfit.service.kube.fleet import Mirror
from rackfit.service.kube.memory import Memory
from rackfit.service.kube.notes import Notes
from rackfit.service.kube.pod import Pod
from rackfit.service.kube.ranks import nodes_by_role, ranks_in_place
from rackfit.service.kube.view import View
from rackfit.service.kube.work import Work
from rackfit.service.kube.writes import Writes

SOON_S = 2
LATER_S = 10


@dataclass(kw_only=True)
class Session:
    """What all looks share while the controller is in step with a server."""

    client: Client
    view: View
    mirror: Mirror
    writes: Writes
    notes: Notes
    work: Work
    slice: int  # the cluster's
    bind_timeout_s: float
    memories: dict[str, Memory]
    needs_in_use: set[str] = field(default_factory=set)  # since the last round
    repelling: threading.Lock = field(default_factory=threading.Lock)  # gangs with anti-affinity start one at a time


class Look:
    def __init__(self, session: Session, gang_id: str) -> None:
        self.session, self.gang_id, self.client = session, gang_id, session.client
        self.memory = session.memories.setdefault(gang_id, Memory())
        self.owner, pods = session.view.owners.of(gang_id), session.view.pods_of(gang_id)
        # Its pods are gated, then out: first running, which they are from their release, and then terminating.
        self.gated = [pod for pod in pods if pod.gated and not pod.terminating]
        self.out = [pod for pod in pods if pod.node]
        self.running = [pod for pod in self.out if not pod.terminating]
        try:
            self.see(self.client.job(gang_id))
        except UnknownJobError:
            self.see(None)

    def see(self, state: JobState | None) -> None:
        """To be given each newer state of the job."""
        self.state = state
        self.held = nodes_by_role(state.slices, state.roles) if state else {}
        self.ranks = ranks_in_place(
            self.out, self.held
        )  # by uid, of the pods that are where the job has a rank for them
        self.in_place = [pod for pod in self.running if pod.uid in self.ranks]

    @property
    def namespace(self) -> str:
        return self.gang_id.split("/")[1]

    def tell(self, reason: str, message: str, pods: Sequence[Pod] | None = None) -> None:
        """By an event on its owner, and on those of its pods that wait, or else on all."""
        self.session.notes.about_gang(
            self.owner, (self.gated or self.running) if pods is None else pods, reason, message
        )

    def again(self, seconds: float) -> None:
        self.session.work.add(self.gang_id, seconds)

    def have_left(self, pods: Sequence[Pod]) -> bool:
        """A pod that is still listed has left only if its node is dead."""
        return all(pod.terminating and self.session.writes.is_stranded(pod) for pod in pods)

    def evict(self, pods: Sequence[Pod], reason: str = "", message: str = "") -> bool:
        """All of them, or none if a budget forbids that for now."""
        if not pods:
            return True
        self.again(SOON_S)
        if refusal := self.session.writes.evict(pods):
            self.tell(
                "Blocked", f"it must leave its node, but {refusal}. It stays until the budget allows them all.", pods
            )
        elif reason:
            self.tell(reason, message, pods)
        return not refusal

    def release_job(self) -> None:
        """It does nothing until the pods have left, or their nodes would be given to others."""
        if self.state and self.have_left(self.out):
            self.client.release(self.gang_id)
            self.memory.asked = None
            self.see(None)
